"""`--predictions_file`: a table for people, as CSV, xlsx or Parquet. Every text in it stays text."""

import contextlib
import csv
import itertools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.errors import InputError
from bertune.reports.results import without_formula
from bertune.storage.outputs import check_output, own_output

Rows = Iterable[Sequence[str | float]]

# The `note` of an answer that rests on nothing.
BLANK_TEXT, UNKNOWN_TEXT = "blank text", "text unknown to the model"

# A sheet has 16,384 columns, and the user's own need room too.
MOST_PROBABILITY_COLUMNS = 10_000

_XLSX_ROWS, _XLSX_CELL_CHARACTERS = 2**20, 32_767

_log = logging.getLogger(__name__)


def answer_columns(prediction: Mapping[str, Any], has_every_probability: bool = False) -> dict[str, str | float]:
    columns: dict[str, str | float] = {}
    if "label" in prediction:
        label, by_label = prediction["label"], prediction["probabilities"]
        columns["predicted_label"] = label or ""
        if "likeliest_label" in prediction:
            label = columns["likeliest_label"] = prediction["likeliest_label"]
        columns["probability"] = by_label.get(label, max(by_label.values()))
    if "labels" in prediction:
        shares = [f"{prediction['probabilities'][label]:.4f}" for label in prediction["labels"]]
        columns |= {"predicted_labels": "; ".join(prediction["labels"]), "probabilities": "; ".join(shares)}
        if "likeliest_labels" in prediction:
            columns["likeliest_labels"] = "; ".join(prediction["likeliest_labels"])
    if has_every_probability:
        columns |= {f"probability_{label}": share for label, share in prediction["probabilities"].items()}
    if "value" in prediction:
        columns["predicted_value"] = prediction["value"]
    if "entities" in prediction:
        columns["predicted_entities"] = "; ".join(f"{x['type']}: {x['text']}" for x in prediction["entities"])
        columns["entity_probabilities"] = "; ".join(f"{x['probability']:.4f}" for x in prediction["entities"])
    elif "tags" in prediction:
        columns["predicted_tags"] = " ".join(prediction["tags"])
    return columns


def note(prediction: Mapping[str, Any], is_blank: bool) -> str:
    """What a reader should know before trusting a row's answer."""
    if is_blank:
        return BLANK_TEXT
    if prediction.get("note") in (BLANK_TEXT, UNKNOWN_TEXT):
        return prediction["note"]
    remarks = {"unsure": prediction.get("abstained"), "truncated": prediction.get("truncated")}
    return "; ".join(remark for remark, holds in remarks.items() if holds)


def check_can_write(path: Path, inputs: Iterable[Path | None]) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"`predictions_file={path}` must end in .csv, .xlsx or .parquet.")
    if path.suffix.lower() == ".parquet":
        _pyarrow(path)
    check_output(path, "predictions_file", inputs, _holds_answers)


def write_answers(path: Path, names: Sequence[str], rows: Rows) -> None:
    with own_output(path, "predictions_file", _holds_answers):
        write_table(path, names, rows)


def _holds_answers(path: Path) -> bool:
    """Whether a table's header ends as ours do. A column that someone has added would come after."""
    try:
        *others, last = _header(path)
    except Exception:  # Each format's library has its own errors for a file of another kind.
        return False
    return re.fullmatch(r"note(_\d+)?", last) is not None and any(name.startswith("predicted_") for name in others)


def _header(path: Path) -> list[str]:
    if path.suffix.lower() == ".parquet":
        return _pyarrow(path).parquet.read_schema(path).names
    if path.suffix.lower() == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return next(csv.reader(file))
    import openpyxl

    with contextlib.closing(openpyxl.load_workbook(path, read_only=True)) as workbook:
        (sheet,) = workbook.worksheets
        return [str(name) for name in next(sheet.values)]


def write_table(path: Path, names: Sequence[str], rows: Rows) -> None:
    """A name that is taken already, as in a file that was predicted before, gets a number."""
    unique: list[str] = []
    for name in names:
        spellings = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        unique.append(next(spelling for spelling in spellings if spelling not in unique))
    with storage.atomic_path(path) as temporary:
        _WRITERS[path.suffix.lower()](temporary, unique, rows)


def _write_csv(path: Path, names: Sequence[str], rows: Rows) -> None:
    # Excel takes a file for UTF-8 only if it has a byte-order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        for row in itertools.chain([names], rows):
            csv.writer(file).writerow(without_formula(cell) if isinstance(cell, str) else cell for cell in row)


def _write_xlsx(path: Path, names: Sequence[str], rows: Rows) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    workbook = openpyxl.Workbook(write_only=True)
    sheet, shortened = workbook.create_sheet("Predictions"), 0

    def text_cell(text: str) -> Any:
        text = ILLEGAL_CHARACTERS_RE.sub(lambda match: f"_x{ord(match[0]):04X}_", _encodable(text))
        cell = WriteOnlyCell(sheet, text)
        # Otherwise one that begins with = would be a formula.
        cell.data_type = "s"
        return cell

    for number, row in enumerate(itertools.chain([names], rows), 1):
        if number > _XLSX_ROWS:
            raise InputError(f"A sheet holds {_XLSX_ROWS:,} rows. Give a `predictions_file` that ends in .csv.")
        shortened += sum(len(str(cell)) > _XLSX_CELL_CHARACTERS for cell in row)
        sheet.append([text_cell(cell) if isinstance(cell, str) else cell for cell in row])
    workbook.save(path)
    if shortened:
        _log.warning("%d texts are cut to the %d characters that a cell holds.", shortened, _XLSX_CELL_CHARACTERS)


def _write_parquet(path: Path, names: Sequence[str], rows: Rows) -> None:
    pyarrow, upcoming = _pyarrow(path), iter(rows)

    def tables() -> Iterable[Any]:
        while chunk := list(itertools.islice(upcoming, 2**14)):
            columns = ([_encodable(x) if isinstance(x, str) else x for x in own] for own in zip(*chunk, strict=True))
            yield pyarrow.table(list(columns), names=names)

    first = next(later := iter(tables()))
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], later):
            writer.write_table(table)


def _pyarrow(path: Path) -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{path}: writing Parquet needs pyarrow. Run: pip install pyarrow") from None
    return pyarrow


def _encodable(text: str) -> str:
    """JSON can spell half of a character, which no other format can."""
    return text.encode(errors="backslashreplace").decode()


_WRITERS = {".csv": _write_csv, ".xlsx": _write_xlsx, ".parquet": _write_parquet}
