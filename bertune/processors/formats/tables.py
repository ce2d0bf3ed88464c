"""A user's tables, in any format and with any columns, and the same rows written back with their answers."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.data.readers.column_roles import LABEL_NAMES, TEXT_NAMES, Tiers, Wanted
from bertune.data.readers.labelled_tables import LabelledTable, RowRules
from bertune.data.readers.read_options import ColumnChoice
from bertune.data.readers.rows import LabelKind
from bertune.data.readers.tools.brat import is_brat
from bertune.data.readers.tools.unmarked import KEEP, SKIP
from bertune.errors import InputError
from bertune.processors.formats.reader import Reader, Results
from bertune.processors.inputs import Split, TaskSetup
from bertune.processors.task import Task
from bertune.reports import prediction_table
from bertune.settings import Settings, setting

WORDS_FILE, TAGS_FILE, LABEL_FILE = "seq.in", "seq.out", "label"

_log = logging.getLogger(__name__)


def aligned_files(path: Path, *names: str) -> list[Path] | None:
    """The named files of a `seq.in` folder, given as the folder or as its `seq.in`. None for any other path."""
    if (not path.is_dir() and path.name.removesuffix(".gz") != WORDS_FILE) or is_brat(path):
        return None
    folder = path if path.is_dir() else storage.fetch(path.parent)
    return [folder / f"{name}.gz" if (folder / f"{name}.gz").exists() else folder / name for name in names]


class TableOptions(Settings):
    """Tasks that read your own files."""

    predictions_file: str | None = setting(
        None, "Also write the predicted rows and answers to this .csv, .xlsx or .parquet."
    )
    probability_columns: bool = setting(False, "Give that file a column for the probability of each label.")
    footer: bool | None = setting(
        None,
        "Whether a last row that may be an example or a footer is a footer. With `footer=False` no row is.",
        remembered=True,
    )
    unmarked_rows: str | None = setting(
        None,
        "Whether a row with no label or span is learned as having none, or is left out as not labelled yet.",
        choices=(KEEP, SKIP),
        remembered=True,
    )


class Tables(Reader):
    """Remembers the training file's columns, so that predicting needs no flags for them."""

    label_kind = LabelKind.ONE_LABEL
    label_names: Tiers = LABEL_NAMES
    text_names: Tiers = TEXT_NAMES
    # Whether a training row may lack its label.
    takes_unlabelled_rows = False

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        self._columns = ColumnChoice()
        self._is_pair: bool | None = None
        if setup.saved and "columns" in setup.saved:
            self._remember(ColumnChoice(**setup.saved["columns"]))
        if name := setup.inputs.options.predictions_file:
            prediction_table.check_can_write(storage.mapped_path(name), map(setup.inputs.find_by_stem, Split))

    def _remember(self, columns: ColumnChoice) -> None:
        self._columns = columns
        self._is_pair = columns.text_pair_column is not None

    def notes(self) -> dict[str, Any]:
        return {**super().notes(), "columns": vars(self._columns)}

    def columns(self) -> Mapping[str, Sequence[str]]:
        chosen = self._columns
        by_field = {"text": chosen.text_column, "text_pair": chosen.text_pair_column, "id": chosen.id_column}
        return {field: names.split(",") for field, names in by_field.items() if names}

    def takes_pairs(self) -> bool | None:
        return self._is_pair

    def further_columns(self, split: Split) -> tuple[Sequence[str], bool]:
        """The names of the other columns that it reads, and whether it reads all that are left."""
        return (), False

    def open_table(self, path: Path, split: Split) -> LabelledTable:
        inputs = self.setup.inputs
        # The training file is read twice, and must be read the same way each time.
        is_source = split is Split.TRAIN
        if is_source and self.setup.is_training:
            remembered, is_pair = ColumnChoice(), None
        else:
            remembered, is_pair = self._columns, self._is_pair
        options = self.setup.settled(TableOptions)
        is_earlier_run = not self.settles_doubts(split)
        further, reads_others = self.further_columns(split)
        wanted = Wanted(
            inputs.columns,
            remembered,
            needs_labels=split is not Split.TEST,
            is_pair=is_pair,
            label_names=self.label_names,
            text_names=self.text_names,
            label_kind=self.label_kind,
            is_earlier_run=is_earlier_run,
            further=further,
            reads_others=reads_others,
        )
        rules = RowRules(split is Split.TEST, False if is_earlier_run else options.footer, options.unmarked_rows)
        rules = rules._replace(may_lack_label=is_source and self.takes_unlabelled_rows)
        labels = None if is_source else self.labels

        def is_label(cell: str) -> bool:
            """Helps to tell a header from an example."""
            return labels is not None and labels.find_exactly(cell) is not None

        table = LabelledTable(path, inputs.reading, wanted, is_label, rules)
        if is_source:
            self._remember(table.chosen())
        return table

    def own_rows(self, path: Path) -> LabelledTable | None:
        """The file to predict, if it has a row for each example."""
        return None if aligned_files(path) is not None else self.open_table(path, Split.TEST)

    def write_answers(self, task: Task, output_dir: Path, results: Results) -> None:
        if not (name := self.setup.inputs.options.predictions_file):
            return
        path = self.file(Split.TEST, self.setup.inputs)
        table = self.own_rows(path)
        names = ["id", "text"] if table is None else table.column_names()

        has_all = bool(self.setup.inputs.options.probability_columns)

        def rows() -> Iterator[Sequence[str | float]]:
            # The file is read anew for its other columns, and may have been edited while the model trained.
            again = task.read_examples(Split.TEST, self.setup.inputs)
            if any(now != then for now, then in itertools.zip_longest(again, (example for example, _ in results))):
                raise InputError(f"{path}: changed during the run. Run `do_predict` again for `predictions_file`.")
            for (example, prediction), row in zip(results, table or itertools.repeat(None), strict=False):
                texts = task.report_sample(example).texts
                cells = [example.guid, texts[-1]] if row is None else row.cells[: len(names)]
                own = ["; ".join(cell) if isinstance(cell, list) else cell or "" for cell in cells]
                is_blank = not (task.feature_columns or all(map(str.strip, texts)))
                note = prediction_table.note(prediction, is_blank)
                yield [*own, *prediction_table.answer_columns(prediction, has_all).values(), note]

        answers = prediction_table.answer_columns(next(iter(results))[1], has_all)
        prediction_table.write_answers(storage.mapped_path(name), [*names, *answers, "note"], rows())
        _log.info("Wrote the rows with their answers to %s.", name)
