"""Raw input for a loaded model, checked against the fields that its task takes."""

import datetime
import decimal
import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bertune.data.readers.column_roles import PAIR_NAMES, TEXT_NAMES, plain_name
from bertune.data.readers.rows import as_list
from bertune.data.readers.tools import flat_row
from bertune.errors import InputError, excerpt, listing

# The kinds of field. Words are a text, or a list of its words.
TEXT, OPTIONAL_TEXT, WORDS, TEXTS, NUMBERS = "text", "optional text", "words", "texts", "numbers"
# That of a feature column. It may be blank, and may not be left out.
CELL = "cell"

_DESCRIPTIONS = {
    TEXT: "a text",
    OPTIONAL_TEXT: "a text",
    WORDS: "a text or a list of words",
    TEXTS: "a list of one text or more",
    NUMBERS: "a list of finite numbers",
    CELL: "a text, a finite number or null",
}
# Of a pair of texts that belong together, the first is the one to embed.
_USUAL_TEXT_NAMES = ((*TEXT_NAMES[0], "anchor"), *TEXT_NAMES[1:])
# From this likeness on, a key is a slip for a field's name.
_ALIKE = 0.8


def split_inputs(
    given: Any, kinds: Mapping[str, str], columns: Mapping[str, Sequence[str]]
) -> tuple[Iterable[Any], bool]:
    """The inputs in what a caller passed, and whether that is one input and not a collection of them."""
    if isinstance(given, str) or isinstance(flat_row(given), Mapping):
        return [given], True
    required = [name for name, kind in kinds.items() if kind != OPTIONAL_TEXT]
    # Where an input has several fields, a bare text cannot be a whole one.
    if isinstance(given, tuple) and len(required) > 1 and any(isinstance(part, str) for part in given):
        return [given], True

    if (names := column_names(given)) is not None:
        return _rows_of_table(given, _fields_by_column(names, kinds, columns)), False
    is_row_of_frame = hasattr(given, "to_dict") and hasattr(given, "index") and not callable(given.index)
    if is_row_of_frame and set(_sources(list(given.index), kinds, columns)) - {"id"}:
        return [{name: plain_cell(value) for name, value in given.items()}], True
    if isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "OU":
        return (given[:, 0] if given.shape[1] == 1 else given).tolist(), False
    return given, False


def column_names(table: Any) -> list[Any] | None:
    """None for anything but a data frame, a Hugging Face data set or a dict of columns."""
    names = table if isinstance(table, Mapping) else getattr(table, "column_names", getattr(table, "columns", None))
    return None if names is None else list(names)


def _fields_by_column(
    names: list[Any], kinds: Mapping[str, str], columns: Mapping[str, Sequence[str]]
) -> dict[Any, str]:
    """The key that each column has in an input. Those that the model has no use for, such as labels, are left out."""
    sources = _sources(names, kinds, columns)
    by_column = {name: name for own in sources.values() for name in own}
    if set(sources) - {"id"}:
        return by_column
    required = [name for name, kind in kinds.items() if kind not in (OPTIONAL_TEXT, CELL)]
    others = [name for name in names if name not in by_column]
    if len(others) == len(required):
        return by_column | dict(zip(others, required, strict=True))
    raise InputError(
        f"The table has the columns {listing(map(repr, names))}, and the model takes {listing(required)}. "
        "Give those names to the columns that it is to read, or pass only those columns."
    )


def _rows_of_table(table: Any, fields: Mapping[Any, str]) -> Iterable[dict[str, Any]]:
    if hasattr(table, "columns"):
        # Iterating over a frame gives its columns, or their names.
        rows: Iterable[Any] = zip(*(table[name] for name in fields), strict=True)
    else:
        rows = ([row[name] for name in fields] for row in table)
    return (dict(zip(fields.values(), map(plain_cell, row), strict=True)) for row in rows)


def plain_cell(cell: Any) -> Any:
    """A cell of NumPy's or of Arrow's as Python's own value."""
    if hasattr(cell, "as_py"):
        return cell.as_py()
    return cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell


def is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def cell_text(cell: Any) -> Any:
    """A table's cell as the text that its file would have. What is no such cell stays as it is."""
    if is_missing(cell):
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell) if isinstance(cell, int | float | datetime.date) else cell


def feature_cell(cell: Any) -> Any:
    """As `cell_text`, but a fraction stays a number, since its point might be misread."""
    if isinstance(cell := plain_cell(cell), list | tuple) and all(isinstance(item, str | int | float) for item in cell):
        return "; ".join(map(cell_text, cell))
    if isinstance(cell, decimal.Decimal):
        cell = float(cell)
    return cell if isinstance(cell, float) and not (is_missing(cell) or cell.is_integer()) else cell_text(cell)


def checked_fields(
    given: Any, kinds: Mapping[str, str], place: str, columns: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """`given` is a row by its columns' names, the fields' values in their order, or the first one's alone.

    A row is read as in a file to predict: a field is found by its name, by the `columns` that it was trained on, or
    by a usual name. Other columns are passed over, and an `id` is kept.
    """
    given = flat_row(given)
    if isinstance(given, Mapping):
        fields = _from_row(given, kinds, columns or {}, place)
    elif isinstance(given, list | tuple) and _are_positions(columns or {}) and len(given) > len(kinds):
        fields = _from_row({str(number): cell for number, cell in enumerate(given)}, kinds, columns or {}, place)
    else:
        is_in_order = isinstance(given, list | tuple) and len(kinds) > 1
        if is_in_order and len(given) > len(kinds):
            raise InputError(f"{place} has {len(given)} parts. Give {listing(kinds)}.")
        fields = dict(zip(kinds, given if is_in_order else [given], strict=False))
    if not isinstance(fields.get("id"), str | int | None):
        raise InputError(f"{place}: its id should be a text or a whole number.")
    if lacking := [name for name, kind in kinds.items() if kind == CELL and name not in fields]:
        raise InputError(
            f"{place} lacks {listing(map(repr, lacking))}, which the model reads. Give each, if only as null."
        )
    fields |= {name: feature_cell(fields[name]) for name, kind in kinds.items() if kind == CELL}
    for name, kind in kinds.items():
        if not _fits(fields.get(name), kind):
            raise InputError(f"{place}: {name} should be {_DESCRIPTIONS[kind]}, and is missing or is not.")
    return {name: fields.get(name) for name in ("id", *kinds)}


def _are_positions(columns: Mapping[str, Sequence[str]]) -> bool:
    """As those of a training file with no header are."""
    return bool(columns) and all(name.isdecimal() for names in columns.values() for name in names)


def _sources(
    keys: Sequence[Any], kinds: Mapping[str, str], columns: Mapping[str, Sequence[str]]
) -> dict[str, list[Any]]:
    """The keys that each field is read from, if there are any."""
    if set(keys) <= {*kinds, "id"}:
        return {key: [key] for key in keys}
    by_plain_name = {plain_name(str(key)): key for key in keys}

    def present(names: Sequence[str]) -> list[Any]:
        found = (name if name in keys else by_plain_name.get(plain_name(name)) for name in names)
        return [key for key in found if key is not None]

    sources = {}
    for field in (*kinds, "id"):
        trained = columns.get(field, ())
        # A name may have a comma in it, as a list of names has.
        sources[field] = present([",".join(trained)] if trained else []) or present(trained) or present([field])
    if "text_pair" in kinds and not sources["text_pair"]:
        pair = next((found for names in PAIR_NAMES if len(found := present(names)) == 2), None)
        sources |= {"text": pair[:1], "text_pair": pair[1:]} if pair and not sources["text"] else {}
    # No one column stands for several that were joined.
    lacks_text = "text" in kinds and not sources["text"] and len(columns.get("text", ())) < 2
    taken = [key for field in kinds for key in sources[field]]
    for tier in _USUAL_TEXT_NAMES if lacks_text else ():
        if found := [key for key in present(tier) if key not in taken]:
            sources["text"] = found if len(found) == 1 else []
            break
    return {field: own for field, own in sources.items() if own}


def _from_row(
    row: Mapping[Any, Any], kinds: Mapping[str, str], columns: Mapping[str, Sequence[str]], place: str
) -> dict[str, Any]:
    """Several columns of one field are joined, as they were in training."""
    sources = _sources(list(row), kinds, columns)
    _check_other_keys(
        [key for key in row if not any(key in own for own in sources.values())], sources, kinds, columns, place
    )
    fields: dict[str, Any] = {}
    for field, keys in sources.items():
        cells = [row[key] for key in keys]
        if field == "id":
            fields[field] = (
                None if is_missing(cells[0]) else cells[0] if isinstance(cells[0], int) else cell_text(cells[0])
            )
        elif len(joined := columns.get(field, ())) > 1 and keys not in ([field], [",".join(joined)]):
            texts = [_as_kind(cell, TEXT) for cell in cells]
            if len(texts) < len(joined) or not all(isinstance(text, str) for text in texts):
                raise InputError(
                    f"{place}: each of {listing(joined)} should be a text or null, and one is missing or is not."
                )
            fields[field] = "\n".join(texts)
        else:
            fields[field] = _as_kind(cells[0], kinds[field])
    return fields


def _check_other_keys(
    others: list[Any],
    sources: Mapping[str, list[Any]],
    kinds: Mapping[str, str],
    columns: Mapping[str, Sequence[str]],
    place: str,
) -> None:
    """A row may have any column beside its fields, unless that was plainly meant to be read."""
    lacking = [field for field in kinds if field not in sources and kinds[field] != CELL]
    lacks_required = any(kinds[field] != OPTIONAL_TEXT for field in lacking)
    for key in others:
        if key in kinds and key not in columns.get(key, ()) and len(columns.get(key, ())) > 1:
            raise InputError(f"{place} has both {key} and {listing(columns[key])}. Give one of them.")
        is_misspelt = isinstance(key, str) and difflib.get_close_matches(key[:200], lacking, cutoff=_ALIKE)
        if lacks_required or is_misspelt or (key == "text_pair" and key not in kinds):
            names = [name for own in columns.values() for name in own]
            wanted = listing(kinds)
            if set(names) - {*kinds, "id"}:
                wanted += f"; or the columns {listing(names)}"
            raise InputError(f"{place} has {excerpt(key)}, which this model does not take. Give {wanted}.")


def _as_kind(cell: Any, kind: str) -> Any:
    if kind == OPTIONAL_TEXT and is_missing(cell):
        return None
    if kind in (TEXT, OPTIONAL_TEXT) and isinstance(cell, list) and all(isinstance(word, str) for word in cell):
        return " ".join(cell)
    if kind == WORDS and isinstance(cell, str):
        # As a data frame's CSV has a list of words.
        return as_list(cell) or cell
    return cell_text(cell) if kind in (TEXT, OPTIONAL_TEXT, WORDS) else cell


def _fits(value: Any, kind: str) -> bool:
    if kind == CELL and isinstance(value, float):
        return math.isfinite(value)
    if kind == NUMBERS:
        try:
            numbers = np.asarray(value)
        except ValueError:
            return False
        return numbers.dtype.kind in "iuf" and numbers.size > 0 and bool((np.abs(numbers) < 1e18).all())
    is_list = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    if kind == TEXTS:
        return is_list and bool(value)
    return isinstance(value, str) or (kind == WORDS and is_list) or (kind == OPTIONAL_TEXT and value is None)
