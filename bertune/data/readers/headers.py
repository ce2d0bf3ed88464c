"""Which row of a table is its header, if any is, and how wide its rows are."""

import itertools
import re
from collections.abc import Callable

from bertune.data.readers.column_roles import RoleFinder, Wanted
from bertune.data.readers.rows import Cell, Row, Table, filled_width, is_blank
from bertune.data.readers.tools.export import Export
from bertune.errors import InputError, excerpt

_MAX_TITLE_ROWS = 20
_NUMBERS = re.compile(r"[-+]?[0-9][0-9.,eE|; +-]*")


class HeaderFinder:
    def __init__(self, table: Table, wanted: Wanted, is_label: Callable[[str], bool]) -> None:
        self._table = table
        self._wanted = wanted
        self._is_label = is_label

    def find(self, sample: list[Row], given: bool | None) -> int | None:
        """The header's index in `sample`. Only rows of fewer cells than it may lie above it."""
        if given is False:
            return None
        # A data frame whose columns have no names numbers them, after the blank name of its index.
        numbers = sample[0][1][is_blank(sample[0][1][0]) :]
        if len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]:
            return 0
        counts = [sum(not is_blank(cell) for cell in cells) for _, cells in sample[:_MAX_TITLE_ROWS]]
        for index, count in enumerate(counts):
            is_below_titles = count > max(counts[:index], default=0) and (count > 1 or max(counts) == 1)
            if is_below_titles and self._has_known_name(sample[index][1], sample[index + 1 :]):
                return index
        first = next((index for index, count in enumerate(counts) if count > 1), 0)
        return first if given or self._stands_out(sample, first) else None

    def _has_known_name(self, cells: list[Cell], later: list[Row]) -> bool:
        """A label can be called "question" too, but then it recurs in its column. A lone cell is no label."""
        return any(
            self._wanted.is_header([cell])
            and not (len(cells) > 1 and self._is_label(str(cell)))
            and not any(row[column : column + 1] == [cell] and row != cells for _, row in later)
            for column, cell in enumerate(cells)
        ) and not any(len(str(cell).split()) > 8 for cell in cells)

    def _stands_out(self, sample: list[Row], index: int) -> bool:
        """Whether a first row with no known name in it is a header all the same."""
        rows = sample[index:]
        (line, first), rest = rows[0], rows[1:]
        if not rest:
            return False
        for column, cell in enumerate(first):
            below = [
                str(cells[column]).strip() for _, cells in rest if column < len(cells) and not is_blank(cells[column])
            ]
            if below and all(map(_NUMBERS.fullmatch, below)) and not is_blank(cell):
                return not _NUMBERS.fullmatch(str(cell).strip())
        if not self._wanted.needs_labels:
            return False
        width = usual_width(rest)
        column = RoleFinder(Export(self._table, []), width, padded(rows, width), self._wanted).find().labels[0]
        label = str((first + [""] * width)[column]).strip()
        parts = _label_parts(label)
        later = itertools.islice(self._table.rows(), index + 1, None)
        others = (cells[column] for _, cells in later if column < len(cells))
        if not label or self._is_label(label) or any(parts & _label_parts(str(x)) for x in others):
            return False
        raise InputError(
            f"{self._table.path}:{line}: cannot tell whether this is a header or the only example of the label "
            f"{excerpt(label)}. Pass `header=True` or `header=False`."
        )


def padded(rows: list[Row], width: int) -> list[list[Cell]]:
    return [(cells + [""] * width)[:width] for _, cells in rows]


def _label_parts(cell: str) -> set[str]:
    return set(re.split(r"\s*[,;|]\s*", cell.strip().lower()))


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells, less the columns that are empty all the way down."""
    widths = [len(cells) for _, cells in rows]
    usual = max(widths, key=widths.count, default=0)
    return max([1, *(filled_width(cells) for _, cells in rows if len(cells) == usual)])
