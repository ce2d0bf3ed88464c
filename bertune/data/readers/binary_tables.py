"""xlsx workbooks and Parquet files."""

import contextlib
import datetime
import itertools
import math
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bertune.data.readers.delimited import HeaderTest
from bertune.data.readers.json_rows import to_cell
from bertune.data.readers.rows import Cell, Row, Table, filled_rows, filled_width
from bertune.errors import InputError, listing

MAX_UNPACKED_XLSX_BYTES = 2 * 2**30
# Unlike the rows, a workbook's table of texts is read whole.
MAX_XLSX_STRINGS_BYTES = 256 * 2**20

_HEADER_ROWS = 20


def _cell(value: Any) -> Cell:
    """The value as it would be typed: 3 rather than 3.0, and a date without a time of midnight."""
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    elif isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    elif isinstance(value, bytes):
        value = value.decode("utf-8")
    return to_cell(value)


@contextlib.contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The libraries raise whatever their zip, XML or Thrift parser does.
        raise InputError(f"{path}: is not a readable {kind} file ({error}). Save it again, or as CSV.") from None


def open_xlsx(path: Path, sheet_name: str | None, is_header: HeaderTest) -> Table:
    with _reading(path, "xlsx"):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_XLSX_BYTES:
                raise InputError(f"{path}: unpacks to over {MAX_UNPACKED_XLSX_BYTES >> 30} GiB. Save it as CSV.")
            if any("sharedStrings" in x.filename and x.file_size > MAX_XLSX_STRINGS_BYTES for x in archive.infolist()):
                raise InputError(f"{path}: holds over {MAX_XLSX_STRINGS_BYTES >> 20} MiB of text. Save it as CSV.")
        with _workbook(path) as workbook:
            openings = {
                sheet.title: list(itertools.islice(filled_rows(_sheet_rows(sheet)), _HEADER_ROWS))
                for sheet in workbook.worksheets
            }
    filled = [name for name, rows in openings.items() if rows] or list(openings)[:1]
    with_header = [name for name in filled if any(is_header(cells) for _, cells in openings[name])]
    choices = [sheet_name] if sheet_name else with_header if len(with_header) == 1 else filled
    if len(choices) != 1 or choices[0] not in openings:
        raise InputError(f"{path}: has the sheets {listing(map(repr, filled))}. Name one with --sheet.")
    width = max((len(cells) for _, cells in openings[choices[0]]), default=0)

    def rows() -> Iterator[Row]:
        with _reading(path, "xlsx"), _workbook(path) as workbook:
            # A workbook does not store the empty cells at the end of a row.
            for number, cells in _sheet_rows(workbook[choices[0]]):
                yield number, cells + [""] * (width - len(cells)) if cells else []

    return Table(path, f"sheet {choices[0]!r}", rows)


@contextlib.contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    # Opened here, because openpyxl refuses a path that does not end in .xlsx.
    with path.open("rb") as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        yield workbook


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    # Some writers record a wrong size, and rows past it would be dropped.
    sheet.reset_dimensions()
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        # A workbook spells a control character as in _x000D_, which is a carriage return.
        cells = [unescape(x).replace("\r\n", "\n") if isinstance(x, str) else _cell(x) for x in values]
        yield number, cells[: filled_width(cells)]


def open_parquet(path: Path) -> Table:
    try:
        from pyarrow import parquet
    except ImportError:
        raise InputError(f"{path}: reading Parquet needs pyarrow. Run: pip install pyarrow") from None
    with _reading(path, "Parquet"):
        names = parquet.read_schema(path).names

    def rows() -> Iterator[Row]:
        with _reading(path, "Parquet"), parquet.ParquetFile(path) as file:
            values = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
            yield from ((number, [_cell(row[name]) for name in names]) for number, row in enumerate(values, 1))

    return Table(path, "Parquet", rows, names)
