"""A user's table as rows of text, second text, label and id."""

import collections
import itertools
import logging
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from bertune.data.readers.column_roles import RoleFinder, Roles, Tiers, Wanted
from bertune.data.readers.footers import Footers
from bertune.data.readers.headers import HeaderFinder, padded, usual_width
from bertune.data.readers.read_options import ColumnChoice, ReadOptions
from bertune.data.readers.rows import (
    Cell,
    LabelKind,
    LabelledRow,
    Merged,
    Nested,
    Row,
    Spans,
    Table,
    below,
    filled_width,
    is_blank,
)
from bertune.data.readers.tables import open_table
from bertune.data.readers.tools import find_export
from bertune.data.readers.tools.answers import is_nested
from bertune.data.readers.tools.export import Question
from bertune.data.readers.tools.unmarked import without_waiting
from bertune.errors import InputError, excerpt, listing

_SAMPLE_ROWS = 500
_LABELS_TO_TELL = 20
_TRUE, _FALSE = ("1", "1.0", "true", "yes", "y", "x"), ("0", "0.0", "false", "no", "n", "")

_log = logging.getLogger(__name__)


class RowRules(NamedTuple):
    """Which rows are examples.

    `keeps_places` is for a file to predict: each row is one, even a blank one, so that the answers line up with it.
    `footer` says whether a row that may be a footer is one. With False none is, and with None a doubt is refused.
    `unmarked_rows` says whether a row with no label is kept or skipped. With None the file must leave no doubt.
    `may_lack_label` takes a field that is absent or null for an empty one.
    """

    keeps_places: bool = False
    footer: bool | None = None
    unmarked_rows: str | None = None
    may_lack_label: bool = False


_USUAL_RULES = RowRules()


class LabelledTable:
    """Finds the header and the columns, or raises with the flag that would settle them."""

    def __init__(
        self,
        source: Path | Table,
        options: ReadOptions,
        wanted: Wanted,
        is_label: Callable[[str], bool],
        rules: RowRules = _USUAL_RULES,
    ) -> None:
        if not isinstance(source, Table):
            source = open_table(source, options, wanted.is_header, may_be_one_column=not wanted.needs_labels)
        self._table, path = source, source.path
        self._wanted, self._is_label, self._rules = wanted, is_label, rules
        sample = list(itertools.islice(self._table.rows(), _SAMPLE_ROWS))
        self.names, self._first_data_row, self._header_cells = self._table.names, 0, 0
        has_rows_to_tell = self.names is None and bool(sample)
        header = HeaderFinder(source, wanted, is_label).find(sample, options.header) if has_rows_to_tell else None
        if header is not None:
            if header:
                _log.info(
                    "%s: lines %d to %d, above the header, are passed over.", path, sample[0][0], sample[header - 1][0]
                )
            cells = sample[header][1]
            self._header_cells = len(cells)
            self.names, self._first_data_row = [str(cell).strip() for cell in cells[: filled_width(cells)]], header + 1
        data = sample[self._first_data_row :]
        # Footers, and the rows that a labelling tool marks as having no label, by the reason, in the latest pass.
        self.left_out: collections.Counter[str] = collections.Counter()
        self._width = len(self.names) if self.names else usual_width(data)
        self.export = find_export(self._table, self.names or [], padded(data, self._width))
        if wanted.needs_labels and data and all(self.export.is_waiting(x) for x in padded(data, self._width)):
            data = self._first_with_answers() or data
        self._roles = RoleFinder(self.export, self._width, padded(data, self._width), wanted).find() if data else None
        if self._roles is not None:
            self._tell_of_columns()

    def _first_with_answers(self) -> list[Row]:
        rows = below(self._table.rows(), self._first_data_row)
        done = (row for row in rows if not self.export.is_waiting(padded([row], self._width)[0]))
        return list(itertools.islice(done, _SAMPLE_ROWS))

    def _tell_of_columns(self) -> None:
        path, chosen = self._table.path, self.chosen()
        flags = [f"`{flag}={excerpt(column)}`" for flag, column in vars(chosen).items() if column is not None]
        kinds = dict.fromkeys(filter(None, [self.export.tool, self._table.kind, None if self.names else "no header"]))
        _log.info("%s (%s) is read as %s.", path, ", ".join(kinds), " ".join(flags))
        tells_of_texts = self._wanted.needs_labels and not self._wanted.reads_others
        if tells_of_texts and (unread := [self._name(column) for column in self.unread_texts()]):
            joined = shlex.quote(",".join([str(chosen.text_column), *unread]))
            _log.warning(
                "%s: the text in %s is not read. To use it, pass `text_column=%s`.",
                path,
                listing(map(repr, unread)),
                joined,
            )

    def _name(self, column: int) -> str:
        return (self.names[column] if self.names else "") or str(column)

    def further_column(self, flag: str, choice: str | None, names: Tiers) -> int | None:
        """The one that the flag has chosen, or else one of these names that has no other role."""
        if (roles := self._roles) is None:
            return None
        finder = RoleFinder(self.export, self._width, [], self._wanted)
        return finder.further(flag, choice, names, (roles.text, roles.pair, roles.id, *roles.more_texts))

    def named_column(self, flag: str, name: str, may_have_role: bool = False) -> int:
        column = RoleFinder(self.export, self._width, [], self._wanted).by_name(flag, name)
        if (roles := self._roles) and not may_have_role:
            for role, columns in {"label": roles.labels, "text": (roles.text, roles.pair, *roles.more_texts)}.items():
                if column in columns:
                    raise InputError(f"{self._table.path}: {name!r} is the {role}. Take it out of `{flag}`.")
        return column

    def other_columns(self) -> dict[str, int]:
        """Those with a name and no role."""
        return {self.names[column]: column for column in self._roles.others} if self._roles and self.names else {}

    def has_rows(self) -> bool:
        return self._roles is not None

    def unread_texts(self) -> tuple[int, ...]:
        return self._roles.unused_texts if self._roles else ()

    def pair_cell(self, row: LabelledRow) -> Cell:
        """As the file has it, where `row.pair` has a list's items joined."""
        return None if self._roles is None or self._roles.pair is None else row.cells[self._roles.pair]

    def column_names(self) -> list[str]:
        return self.names or [f"column_{number}" for number in range(self._width)]

    def chosen(self) -> ColumnChoice:
        if (roles := self._roles) is None:
            return ColumnChoice()
        columns = ((roles.text, *roles.more_texts), [roles.pair], roles.labels, [roles.id])
        return ColumnChoice(*(",".join(self._name(x) for x in own if x is not None) or None for own in columns))

    def further_answer(self, row: LabelledRow, column: int) -> str | list[str]:
        """As the row's label is read, for a task that has a second one."""
        return self.export.answer(row._replace(label=row.cells[column]), LabelKind.ONE_LABEL)

    def __iter__(self) -> Iterator[LabelledRow]:
        if (roles := self._roles) is None:
            return
        self.left_out.clear()
        yield from self._answered(roles) if self._wanted.needs_labels else self._rows(roles)
        log_left_out(self._table.path, self.left_out)

    def _answered(self, roles: Roles) -> Iterator[LabelledRow]:
        """The rows that someone has labelled, with nested answers as labels or spans."""
        wanted = self._wanted
        question = Question(
            wanted.label_kind, self._name(roles.labels[0]), self._rules.unmarked_rows, wanted.is_earlier_run
        )
        rows = self.export.labelled(lambda: self._rows(roles), question, self.left_out)
        has_spans = wanted.label_kind is LabelKind.SPANS and self._has_spans(roles)
        answered = (row._replace(label=self._answer(row, roles, has_spans)) for row in rows)
        return answered if wanted.is_earlier_run else without_waiting(answered, self.export, question, self.left_out)

    def _has_spans(self, roles: Roles) -> bool:
        """Otherwise the labels are tags for words, and an empty cell lacks them."""
        labels = (row.label for row in self._rows(roles))
        filled = (label for label in labels if not is_blank(label) and label != "[]")
        first = list(itertools.islice(filled, _LABELS_TO_TELL))
        return any(map(is_nested, first)) if first else self.export.tool is not None

    def _answer(self, row: LabelledRow, roles: Roles, has_spans: bool) -> str | list[str]:
        if row.label is None and self.export.tool is None and not (has_spans or self._rules.may_lack_label):
            raise self._missing(row.place, roles.labels[0])
        if has_spans and (is_blank(row.label) or row.label == "[]"):
            return Spans([])
        if self._wanted.is_earlier_run and not isinstance(row.label, Nested):
            return [] if row.label is None else row.label
        answer = self.export.answer(row, self._wanted.label_kind)
        if isinstance(answer, Spans) and roles.more_texts:
            raise InputError(f"{row.place}: its spans count within one text. Give `text_column` only that column.")
        if isinstance(answer, Spans) and self._wanted.is_earlier_run:
            # It was trained on the first of a span's labels.
            answer = Spans(list({span[:2]: span for span in reversed(answer.spans)}.values()))
        if has_spans and answer and not isinstance(answer, Spans):
            raise InputError(
                f"{row.place}: {excerpt(row.label)} is no list of spans. Mend it, or check `label_column`."
            )
        return Spans([]) if has_spans and not answer else answer

    def _rows(self, roles: Roles) -> Iterator[LabelledRow]:
        path, width = self._table.path, self._width
        overflowing = []
        for number, cells in self._data_rows(roles):
            place = f"{path}:{number}"
            if not cells:
                yield LabelledRow(place, "", None if roles.pair is None else "", None, None, [""] * width)
                continue
            if self._wanted.is_earlier_run:
                cells = ["" if isinstance(cell, Merged) else cell for cell in cells]
            if width < len(cells) <= self._header_cells and filled_width(cells) > width:
                self._refuse_cut_text(place, cells)
                overflowing.append(number)
            elif len(cells) != width and (len(cells) < width or filled_width(cells) > width):
                raise InputError(
                    f"{place}: {self._table.wrong_width(len(cells), width)}. Mend the row, and put text that holds the "
                    "delimiter or a line break in quotation marks; or pass `delimiter`."
                )
            if self._table.names is None and cells[:width] == self.names and width > 1 and not self._rules.keeps_places:
                _log.info("%s: repeats the header, and is passed over.", place)
                continue
            if isinstance(cells[roles.text], Merged):
                self._refuse_merged_text(place, cells, roles)
            text = self._cell(cells, roles.text, place)
            if roles.more_texts:
                text = "\n".join(self._text(cells, column, place) for column in (roles.text, *roles.more_texts))
            pair = None if roles.pair is None else self._text(cells, roles.pair, place)
            identifier = None if roles.id is None else cells[roles.id]
            identifier = identifier.strip() or None if isinstance(identifier, str) else None
            is_answered = len(roles.labels) > 1 and not all(is_blank(cells[column]) for column in roles.labels)
            yield LabelledRow(
                place, text, pair, self._label(cells, roles.labels, place), identifier, cells, is_answered
            )
        if overflowing:
            lines = f"{'lines' if overflowing[1:] else 'line'} {listing(overflowing, 5)}"
            _log.warning(
                "%s: %d rows have text in unnamed columns, which is not read: %s.", path, len(overflowing), lines
            )

    def _data_rows(self, roles: Roles) -> Iterator[Row]:
        rows = below(self._table.rows(keeps_blanks=self._rules.keeps_places), self._first_data_row)
        is_labelled = self._wanted.needs_labels or roles.pair is not None
        if (
            self._rules.keeps_places
            or self._rules.footer is False
            or self._is_straight_from_a_tool()
            or not is_labelled
        ):
            yield from rows
            return
        footers = Footers(self._table.path, roles, self._is_label, takes_doubtful=bool(self._rules.footer))
        yield from footers.without(rows)
        if footers.lines:
            _log.info("%s: the footer is on line %s.", self._table.path, listing(footers.lines, 5))
            self.left_out["are the table's footer"] = len(footers.lines)

    def _is_straight_from_a_tool(self) -> bool:
        """A CSV or a workbook may have been given a footer since."""
        return self.export.tool is not None and self._table.names is not None

    def _refuse_merged_text(self, place: str, cells: list[Cell], roles: Roles) -> None:
        columns = [column for column in (roles.text, roles.pair, *roles.more_texts) if column is not None]
        texts = [cells[column] for column in columns]
        merged = [text for text in texts if isinstance(text, Merged)]
        if self._wanted.needs_labels and len(merged) == len(texts):
            raise InputError(
                f"{place}: its text is in the merged cells {merged[0].cells}, so it would be learned once for each of "
                "their rows. Give the text one row, with all its labels."
            )

    def _refuse_cut_text(self, place: str, cells: list[Cell]) -> None:
        """A delimiter in a text that is not quoted cuts it, and moves the cells after it. A workbook has none."""
        is_delimited = self._table.kind.endswith("-separated")
        if is_delimited and not self._wanted.is_earlier_run and self._wanted.given.text_column is None:
            extra = next(cell for cell in cells[self._width :] if not is_blank(cell))
            raise InputError(
                f"{place}: {excerpt(extra)} is in a column with no name, so the text may have been cut at a delimiter. "
                "Put the text in quotation marks, or name that column. To read the named columns as they are, pass "
                f"`text_column={shlex.quote(str(self.chosen().text_column))}`."
            )

    def _text(self, cells: list[Cell], column: int, place: str) -> str:
        cell = self._cell(cells, column, place)
        return " ".join(cell) if isinstance(cell, list) else cell

    def _cell(self, cells: list[Cell], column: int, place: str) -> str | list[str]:
        cell = cells[column]
        if cell is None or isinstance(cell, Nested):
            raise self._missing(place, column)
        return str(cell) if isinstance(cell, Merged) else cell

    def _missing(self, place: str, column: int) -> InputError:
        name = self.names[column] if self.names else column
        return InputError(f"{place}: {name!r} is missing, or is nested deeper than a list. Mend the row.")

    def _label(self, cells: list[Cell], columns: tuple[int, ...], place: str) -> str | list[str] | None:
        if len(columns) < 2:
            return cells[columns[0]] if columns else None
        marks = {column: str(self._cell(cells, column, place)).strip().lower() for column in columns}
        if odd := [mark for mark in marks.values() if mark not in _TRUE + _FALSE]:
            raise InputError(f"{place}: {excerpt(odd[0])} is in a label's own column, which must hold 0 or 1.")
        return [self.names[x] if self.names else str(x) for x, mark in marks.items() if mark in _TRUE]


def log_left_out(path: Path, counts: Mapping[str, int]) -> None:
    """`counts` are by the words that follow "rows"."""
    for reason, count in counts.items():
        _log.info("%s: %d rows %s, and are left out.", path, count, reason)
