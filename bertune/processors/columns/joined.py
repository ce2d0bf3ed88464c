"""A task's network and its table model, as the one model that the runner scores, stores and serves."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bertune import storage
from bertune.errors import InputError
from bertune.processors.columns import model
from bertune.processors.columns.encoding import Array
from bertune.processors.columns.links import Link
from bertune.processors.columns.table import Table
from bertune.processors.data_processor import TableExample
from bertune.processors.inputs import TaskSetup
from bertune.processors.task import Decoded, Prediction, Task, Window

if TYPE_CHECKING:
    from bertune.processors.columns.fitting import Goal


class Evidence(NamedTuple):
    """The dev rows' answers from each part of the model. `importances` begin with the text's."""

    text_alone: Sequence[Prediction]
    columns_alone: Sequence[Prediction] | None
    importances: Sequence[float]


@dataclasses.dataclass
class JoinedModel:
    """`target` gives the value of the feature `label_ids` for a label."""

    task: Task
    target: Callable[[Any], Any]
    link: Link
    setup: TaskSetup
    table: Table
    # The network's, for the dev rows that were scored last.
    _dev_scores: Array = dataclasses.field(init=False)

    def learn(self, examples: Iterable[TableExample]) -> None:
        """From the examples that train the network."""
        self.table.fit(examples, self._goal, len(self.task.describe().get("labels", "0")))

    def write(self, folder: Path) -> None:
        with storage.atomic_path(folder / model.FILE_NAME) as temporary:
            temporary.write_bytes(self.table.model.as_bytes())

    def with_cells(self, example: Any, fields: Mapping[str, Any]) -> TableExample:
        """For a raw input, whose guid is its place."""
        whole = TableExample(**vars(example), cells={name: fields[name] for name in self.table.names})
        self.table.values(whole, example.guid)
        return whole

    def windows(self, example: TableExample, windows: Sequence[Window]) -> list[Window]:
        """One with the whole model's outputs, for the task to decode in the place of the network's."""
        (scores,) = self.table.scores([example], self.link.scores(windows)[None])
        return [Window(windows[0].record, self.link.outputs(scores))]

    def weighed_on_dev(self, decoded: Iterable[Decoded]) -> list[Decoded]:
        """In training it takes its shares from these rows. Those that chose the shares are never answered by them."""
        rows = list(decoded)
        examples = [example for example, _, _ in rows]
        self._dev_scores = np.stack([self.link.scores(windows) for _, windows, _ in rows])
        digest = storage.value_digest([[x.text_a, x.text_b, x.cells, x.label] for x in examples])
        if not self.setup.is_training and digest != self.table.weighed_on:
            return rows
        shares, scores = self.table.weighed(examples, self._dev_scores, self._goal(examples))
        if self.setup.is_training:
            self.table.shares, self.table.weighed_on = shares, digest
        return [(x, windows, old | self._answer(x, own)) for (x, windows, old), own in zip(rows, scores, strict=True)]

    def evidence(self, train: Iterable[TableExample] | None, dev: Sequence[TableExample]) -> Evidence:
        """Of the dev rows that were scored last."""
        without_text = None if train is None else self.table.scores_without_text(train, dev, self._goal)
        return Evidence(
            list(map(self._answer, dev, self._dev_scores)),
            None if without_text is None else list(map(self._answer, dev, without_text)),
            self.table.importances(dev, self._dev_scores, self._goal),
        )

    def _answer(self, example: TableExample, scores: Array) -> Prediction:
        return self.task.decode(example, [Window({}, self.link.outputs(scores))], self.setup.encoder)

    def _goal(self, examples: Sequence[TableExample]) -> "Goal":
        from bertune.processors.columns.fitting import Goal

        if (layer := self.task.create_head().linear_layer()) is None:
            raise InputError("This task has a head of its own, which cannot be joined. Leave out `feature_columns`.")
        known, targets = layer.examples(np.arange(len(examples)), np.array([self.target(x.label) for x in examples]))
        # A dev row whose label the model lacks has no loss.
        all_targets = np.zeros((len(examples), layer.units), np.float32)
        all_targets[known] = targets
        weights = np.array([1 if x.weight is None else x.weight for x in examples], np.float32)
        return Goal(layer, all_targets, weights / (weights.mean() or 1))
