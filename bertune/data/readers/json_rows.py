"""JSON Lines and JSON arrays, of objects or of lists. Numbers keep their spelling."""

import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from bertune.data.readers.labelling_tools import FlatRow, find_tool
from bertune.data.readers.rows import Cell, Row, Spans, Table
from bertune.data.readers.text_files import MAX_LINE_CHARACTERS, TextFile
from bertune.errors import InputError, listing

# An array is held in memory while it is read. JSON Lines has no such limit.
MAX_ARRAY_CHARACTERS = 500_000_000

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None, strict=False)
_SPACE = re.compile(r"\s*")
_NAME_SAMPLE_ROWS = 1000


def json_values(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Each line's value, or each item of an array, with its line number."""
    return (_line_values if _is_json_lines(file) else _document_values)(file)


def open_json(file: TextFile) -> Table:
    is_lines = _is_json_lines(file)

    def values() -> Iterator[tuple[int, Any]]:
        return _line_values(file, MAX_LINE_CHARACTERS) if is_lines else _document_values(file)

    sample = [value for _, value in itertools.islice(values(), _NAME_SAMPLE_ROWS)]
    if tool := find_tool(sample):
        table = _tool_table(file, values, tool)
        return _with_blank_lines(table) if is_lines else table
    if len(sample) == 1 and isinstance(sample[0], dict) and (nested := _lists_of_rows(sample[0])):
        raise InputError(f"{file.path}: holds its rows inside {listing(nested)}. Save each list as a file of its own.")
    has_names = bool(sample) and isinstance(sample[0], dict)
    names = list(dict.fromkeys(key for value in sample if isinstance(value, dict) for key in value))

    def rows() -> Iterator[Row]:
        for line, value in values():
            if isinstance(value, dict) != has_names:
                raise InputError(
                    f"{file.path}:{line}: rows must be all objects or all lists. Make this one like the first."
                )
            if has_names:
                yield line, [to_cell(value[name]) if name in value else None for name in names]
            else:
                yield line, [to_cell(item) for item in (value if isinstance(value, list) else [value])]

    table = Table(file.path, "JSON", rows, names if has_names else None)
    return _with_blank_lines(table) if is_lines else table


def _with_blank_lines(table: Table) -> Table:
    """In JSON Lines, each line that has no value is a blank row."""

    def rows() -> Iterator[Row]:
        previous = 0
        for line, cells in table.all_rows():
            yield from ((blank, []) for blank in range(previous + 1, line))
            # An empty list is a row that lacks its cells, and no blank line.
            yield line, cells or [None]
            previous = line

    return dataclasses.replace(table, all_rows=rows)


def _tool_table(
    file: TextFile, values: Callable[[], Iterator[tuple[int, Any]]], tool: Callable[[Any], FlatRow]
) -> Table:
    def flat_rows() -> Iterator[tuple[int, FlatRow]]:
        for number, (line, value) in enumerate(values(), 1):
            try:
                yield line, tool(value)
            except (AttributeError, IndexError, KeyError, TypeError, ValueError):
                raise InputError(f"{file.path}:{line}: row {number} is not of the first rows' form. Mend it.") from None

    names = list(dict.fromkeys(x for _, row in itertools.islice(flat_rows(), _NAME_SAMPLE_ROWS) for x in row.fields))

    def rows() -> Iterator[Row]:
        for line, (fields, reason) in flat_rows():
            yield line, [*(to_cell(fields[name]) if name in fields else None for name in names), reason]

    return Table(file.path, "a labelling tool's JSON", rows, names, has_reasons=True)


def to_cell(value: Any) -> Cell:
    """None for a nested value, which no task can use."""
    if isinstance(value, Spans):
        return value
    if isinstance(value, list):
        return None if any(isinstance(item, list | dict) for item in value) else [str(to_cell(item)) for item in value]
    if isinstance(value, dict):
        return None
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _lists_of_rows(value: dict[str, Any]) -> list[str]:
    """The keys of a wrapper such as {"train": [...], "test": [...]}. A real row has some text of its own."""
    nested = [
        key for key, item in value.items() if isinstance(item, list) and item and isinstance(item[0], list | dict)
    ]
    return nested if nested and not any(isinstance(item, str) and " " in item for item in value.values()) else []


def _is_json_lines(file: TextFile) -> bool:
    lines = list(itertools.islice((line for _, line in file.lines(MAX_ARRAY_CHARACTERS) if line.strip()), 2))
    try:
        first = _DECODER.decode(lines[0].rstrip().removesuffix(",")) if lines else {}
    except (json.JSONDecodeError, RecursionError):
        return False
    return len(lines) > 1 or not isinstance(first, list) or (file.suffix != ".json" and to_cell(first) is not None)


def _line_values(file: TextFile, max_characters: int = MAX_ARRAY_CHARACTERS) -> Iterator[tuple[int, Any]]:
    for number, line in file.lines(max_characters):
        if text := line.strip().removesuffix(","):
            value, end = _decode(file, text, 0, number)
            if end < len(text):
                raise InputError(f"{file.path}:{number}: has more than one JSON value. Put each on a line of its own.")
            yield number, value


def _document_values(file: TextFile) -> Iterator[tuple[int, Any]]:
    """The items of an array, or else values that follow one another over several lines each."""
    text = _whole_text(file)
    position = _skip_space(text, 0)
    in_array = text.startswith("[", position)
    position, line, counted = _skip_space(text, position + in_array), 1, 0
    while position < len(text) and not (in_array and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        value, position = _decode(file, text, position, 1)
        yield line, value
        position = _skip_space(text, position)
        if text.startswith(",", position):
            position = _skip_space(text, position + 1)
    if in_array and text[position:].strip() != "]":
        line = text.count("\n", 0, position) + 1
        raise InputError(f"{file.path}:{line}: the JSON array should end here, with one ]. Is the file cut short?")


def _whole_text(file: TextFile) -> str:
    if file.size > MAX_ARRAY_CHARACTERS:
        raise InputError(f"{file.path}: is over {MAX_ARRAY_CHARACTERS:,} characters. Save it as JSON Lines.")
    # A list of all its lines would take several times the memory of the text.
    lines = (line for _, line in file.lines(MAX_ARRAY_CHARACTERS))
    return "\n".join(map("\n".join, iter(lambda: list(itertools.islice(lines, 10_000)), [])))


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _decode(file: TextFile, text: str, position: int, first_line: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, position)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{file.path}:{line}: is not valid JSON ({error.msg}). Mend that line.") from None
    except RecursionError:
        line = first_line + text.count("\n", 0, position)
        raise InputError(f"{file.path}:{line}: is nested hundreds of levels deep. Rows should be flat.") from None
