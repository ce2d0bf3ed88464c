"""A table's rows as examples: a text or a pair, the label's cell, and any other cells that were asked for."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bertune.data.readers.labelled_tables import LabelledTable
from bertune.data.readers.rows import Cell
from bertune.data.readers.text_files import read_aligned
from bertune.errors import InputError, excerpt
from bertune.processors.columns.cells import spelled_number
from bertune.processors.columns.options import Asked, ColumnOptions
from bertune.processors.data_processor import InputExample, TableExample
from bertune.processors.formats.reader import Placed
from bertune.processors.formats.tables import LABEL_FILE, WORDS_FILE, Tables, aligned_files
from bertune.processors.inputs import Split, TaskSetup


class TextTables(Tables):
    """Until `read_only` is called, its examples have the cells of all columns that may become features.

    Attributes:
        unread: The columns of the training file that nothing reads.
    """

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        options = setup.settled(ColumnOptions)
        asked = Asked.parse(options.feature_columns)
        self._features, self._takes_all, self._is_settled = list(asked.kinds), asked.takes_all, False
        self._weight_column = options.weight_column
        self._to_score_by: Sequence[str] = ()
        self._spellings: dict[str, str] = {}
        self.unread: list[str] = []

    def read_only(self, features: Sequence[str]) -> None:
        self._features, self._takes_all, self._is_settled = list(features), False, True

    def spelled(self, names: Iterable[str]) -> list[str]:
        """Those of the setting, as the training file has them."""
        return [self._spellings[name] for name in names]

    @contextlib.contextmanager
    def also_reading(self, names: Sequence[str]) -> Iterator[None]:
        self._to_score_by = names
        try:
            yield
        finally:
            self._to_score_by = ()

    def further_columns(self, split: Split) -> tuple[Sequence[str], bool]:
        return [*self._features, *filter(None, [self._weight_column])], self._takes_all or self._is_settled

    def read_sentences(self, path: Path, split: Split) -> Iterator[Placed]:
        """Examples whose `label` is the cell as it stands: a text, a list, or None in a file to predict."""
        weight_column = self._weight_column if split is Split.TRAIN else None
        reads_more = bool(self._features or self._takes_all or self._to_score_by or weight_column)
        names = (WORDS_FILE,) if split is Split.TEST else (WORDS_FILE, LABEL_FILE)
        if files := aligned_files(path, *names):
            if reads_more:
                raise InputError(f"{path}: has no columns beside its text and its label. Give a table.")
            for number, (text, *label) in read_aligned(files, self.setup.inputs.reading.encoding, split is Split.TEST):
                yield f"{files[-1]}:{number}", InputExample(None, text, None, label[0] if label else None)
            return
        if not (table := self.open_table(path, split)).has_rows():
            return
        columns = self._cell_columns(table, split)
        of_weight = table.named_column("weight_column", weight_column) if weight_column else None
        for row in table:
            text = " ".join(row.text) if isinstance(row.text, list) else row.text
            if not reads_more:
                yield row.place, InputExample(row.id, text, row.pair, row.label)
                continue
            cells = {name: _as_text(row.cells[column]) for name, column in columns.items()}
            weight = None if of_weight is None else _weight(_as_text(row.cells[of_weight]), row.place)
            yield row.place, TableExample(row.id, text, row.pair, row.label, cells, weight)
        self.count_skipped(split, table.left_out)

    def _cell_columns(self, table: LabelledTable, split: Split) -> dict[str, int]:
        columns = {}
        for name in self._features:
            column = table.named_column("feature_columns", name)
            spelled = name if self._is_settled else self._spellings.setdefault(name, table.column_names()[column])
            columns[spelled] = column
        if split is Split.TRAIN:
            self.unread = list(table.other_columns())
        if self._takes_all:
            columns = dict(sorted((columns | table.other_columns()).items(), key=lambda item: item[1]))
        return columns | {x: table.named_column("score_by", x, may_have_role=True) for x in self._to_score_by}


def _as_text(cell: Cell) -> str:
    return "; ".join(cell) if isinstance(cell, list) else str(cell or "").strip()


def _weight(cell: str, place: str) -> float:
    spelled = spelled_number(cell)
    weight = spelled and (spelled.with_comma if spelled.with_point is None else spelled.with_point)
    if spelled is None or not isinstance(weight, float) or weight < 0 or spelled.unit not in ("", "%"):
        raise InputError(
            f"{place}: the weight {excerpt(cell)} is no number from 0 up. Mend it, or check `weight_column`."
        )
    return weight / 100 if spelled.unit else weight
