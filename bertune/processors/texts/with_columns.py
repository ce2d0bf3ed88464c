"""What `classify`, `multilabel` and `regress` do with a table's other columns."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bertune import storage
from bertune.errors import InputError
from bertune.processors.columns import model
from bertune.processors.columns.encoding import Array
from bertune.processors.columns.links import Link
from bertune.processors.columns.options import Asked, ColumnOptions, names_in, unread_remark
from bertune.processors.columns.table import MOST_LABELS, Table
from bertune.processors.data_processor import TableExample
from bertune.processors.formats.text_rows import TextTables
from bertune.processors.inputs import Split, TaskSetup
from bertune.processors.requests import CELL
from bertune.processors.task import ColumnEvidence, Decoded, Prediction, Window
from bertune.processors.task_with_reader import TaskWithReader
from bertune.processors.text_encoder import TextEncoder

if TYPE_CHECKING:
    from bertune.processors.columns.fitting import Goal

_log = logging.getLogger(__name__)


class WithColumns(TaskWithReader):
    """It stands before the class of a task for whole texts, and is that task where no column is asked for."""

    link: Link
    reader: TextTables
    # The value of the feature `label_ids`, for a label.
    target: Callable[[Any], Any]
    reads_plain_text = True
    _table: Table | None = None

    def prepare(self, setup: TaskSetup) -> None:
        stored = (setup.saved or {}).get("table")
        given = setup.inputs.options.feature_columns
        if setup.saved and given and given != setup.saved.get("feature_columns"):
            earlier = setup.saved.get("feature_columns")
            raise InputError(
                f"The model was trained {f'with `feature_columns={earlier}`' if earlier else 'without other columns'}. "
                "Leave out `feature_columns`, or train in a new `output_dir`."
            )
        if given and not (stored or setup.is_training):
            raise InputError("Columns are learned from a table in training. Leave out `feature_columns`.")
        super().prepare(setup)
        options = setup.settled(ColumnOptions)
        if stored:
            self._table = Table.from_notes(stored)
            if setup.folder and not setup.is_training:
                self._table.fitted = model.TableModel.stored_in(setup.folder)
        elif options.feature_columns:
            self._table = self._surveyed(Asked.parse(options.feature_columns))
        if self._table:
            self.feature_columns = self._table.columns
            self.reader.read_only(self._table.names)
        if setup.is_training:
            self.mean_row_weight = self._mean_weight() if options.weight_column else None
            self._tell_of_unread_columns(options)

    def _surveyed(self, asked: Asked) -> Table:
        if len(self.describe().get("labels", ())) > MOST_LABELS:
            raise InputError(f"`feature_columns` is for up to {MOST_LABELS:,} labels. Leave it out, or merge labels.")
        examples = self.read_unchecked(Split.TRAIN, self.setup.inputs)
        kinds = dict(zip(self.reader.spelled(asked.kinds), asked.kinds.values(), strict=True))
        return Table.surveyed(examples, kinds)

    def _mean_weight(self) -> float:
        weights = np.fromiter((x.weight for _, x in self.read_unchecked(Split.TRAIN, self.setup.inputs)), float)
        if not weights.any():
            raise InputError("Every training row has the weight 0. Check `weight_column`.")
        return float(weights.mean())

    def _tell_of_unread_columns(self, options: ColumnOptions) -> None:
        if self.reader.unread and not Asked.parse(options.feature_columns).takes_all:
            _log.info("%s", unread_remark(self.reader.unread))

    def notes(self) -> dict[str, Any]:
        return super().notes() | ({"table": self._table.notes()} if self._table else {})

    def check(self, example: Any, place: str, split: Split) -> Any:
        if self._table:
            self._table.values(example, place)
        return super().check(example, place, split)

    def input_fields(self) -> Mapping[str, str]:
        return {**super().input_fields(), **{column.name: CELL for column in self.feature_columns}}

    def example_from(self, fields: Mapping[str, Any], place: str) -> Any:
        example = super().example_from(fields, place)
        if self._table:
            example = TableExample(**vars(example), cells={name: fields[name] for name in self._table.names})
            self._table.values(example, place)
        return example

    def learn_columns(self, examples: Iterable[Any]) -> None:
        if self._table:
            self._table.fit(examples, self._goal, len(self.describe().get("labels", "0")))

    def files(self) -> Mapping[str, bytes]:
        return {model.FILE_NAME: self._table.model.as_bytes()} if self._table else {}

    def _goal(self, examples: Sequence[TableExample]) -> "Goal":
        from bertune.processors.columns.fitting import Goal

        if (layer := self.create_head().linear_layer()) is None:
            raise InputError("This task has a head of its own, which cannot be joined. Leave out `feature_columns`.")
        known, targets = layer.examples(np.arange(len(examples)), np.array([self.target(x.label) for x in examples]))
        # A dev row whose label the model lacks has no loss.
        all_targets = np.zeros((len(examples), layer.units), np.float32)
        all_targets[known] = targets
        weights = np.array([1 if x.weight is None else x.weight for x in examples], np.float32)
        return Goal(layer, all_targets, weights / (weights.mean() or 1))

    def decode(self, example: Any, windows: Sequence[Window], encoder: TextEncoder) -> Prediction:
        if self._table is None:
            return super().decode(example, windows, encoder)  # type: ignore[safe-super]
        return self._answer(example, self._table.scores([example], self.link.scores(windows)[None])[0])

    def _answer(self, example: Any, scores: Array) -> Prediction:
        return super().decode(example, [Window({}, self.link.outputs(scores))], self.setup.encoder)  # type: ignore[safe-super]

    def weighed_on_dev(self, decoded: Iterator[Decoded]) -> Iterable[Decoded]:
        if self._table is None:
            return decoded
        rows = list(decoded)
        examples = [example for example, _, _ in rows]
        self._dev_scores = np.stack([self.link.scores(windows) for _, windows, _ in rows])
        digest = storage.value_digest([[x.text_a, x.text_b, x.cells, x.label] for x in examples])
        # The rows that chose the shares are never answered by them.
        if not self.setup.is_training and digest != self._table.weighed_on:
            return rows
        shares, scores = self._table.weighed(examples, self._dev_scores, self._goal(examples))
        if self.setup.is_training:
            self._table = dataclasses.replace(self._table, shares=shares, weighed_on=digest)
        return [(x, windows, old | self._answer(x, own)) for (x, windows, old), own in zip(rows, scores, strict=True)]

    def adopt(self, results: Mapping[str, float]) -> bool:
        return super().adopt(results) or (self._table is not None and self.setup.is_training)

    def report_columns(self, train: Iterable[Any] | None, dev: Sequence[Any]) -> ColumnEvidence | None:
        if (table := self._table) is None:
            return None
        without_text = None if train is None else table.scores_without_text(train, dev, self._goal)
        return ColumnEvidence(
            list(map(self._answer, dev, self._dev_scores)),
            None if without_text is None else list(map(self._answer, dev, without_text)),
            table.importances(dev, self._dev_scores, self._goal),
        )

    def cells_to_score_by(self, read: Callable[[], Iterable[Any]]) -> Mapping[str, Sequence[str]]:
        if not (names := names_in(self.setup.inputs.options.score_by)):
            return {}
        with self.reader.also_reading(names):
            rows = [[example.cells[name] for name in names] for example in read()]
        return dict(zip(names, zip(*rows, strict=True), strict=False))
