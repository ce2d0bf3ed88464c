"""One task of a run, with its inputs, its settings and its hold-out."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.data.features import ROW_WEIGHT, Record, of_task
from bertune.processors.holdout import Division, HoldoutOptions
from bertune.processors.inputs import Split, TaskInputs, TaskSetup
from bertune.processors.task import Featurized, Head, Task, Window
from bertune.processors.text_encoder import TextEncoder
from bertune.reports.results import task_folder
from bertune.settings import as_json

# An example as the cache stores it.
Row = Mapping[str, Any]
# Rows or examples, each with its windows.
Joined = Iterator[tuple[Any, list[Window]]]
# The key of a row that holds what a student is told about the example.
LESSON = "lesson"
# The kind of lesson, and the counts, of the rows whose label is the model's own guess. They come after all others.
GUESSED, GUESSED_RECORDS = "guessed", "guessed_records"


class Member:
    """`scope` is what its weights, counts and results are stored under in a mixture. A task on its own has none."""

    def __init__(self, scope: str | None, task_name: str, task: Task, inputs: TaskInputs) -> None:
        self.scope = scope
        self.name = scope or task_name
        self.task_name = task_name
        self.task = task
        self.inputs = inputs
        # The flags that it takes. Any other is refused.
        self.options = task.options | task.Options.declared.keys() | HoldoutOptions.declared.keys()
        self.division = Division()

    def title(self, split: Split) -> str:
        return f"{self.scope} {split.title}" if self.scope else split.title

    def key(self, name: str) -> str:
        """What one of its counts or results is called among the run's."""
        return f"{self.scope}.{name}" if self.scope else name

    def folder_in(self, folder: Path) -> Path:
        return task_folder(folder, self.scope)

    def prepare(self, setup: TaskSetup) -> None:
        self.inputs, self.encoder, self.settings = setup.inputs, setup.encoder, setup.settled(self.task.Options)
        self.division = Division((setup.saved or {}).get("held_out"))
        self.task.prepare(dataclasses.replace(setup, folder=setup.folder and self.folder_in(setup.folder)))

    def write_files(self, folder: Path) -> None:
        """What it has learned beside the network. `folder` is the task's own."""
        if self.task.joined:
            self.task.joined.write(folder)

    def describe(self) -> dict[str, Any]:
        return self.task.describe()

    def notes(self) -> dict[str, Any]:
        remembered = [name for name, option in self.settings.declared.items() if option.remembered]
        options = {name: as_json(getattr(self.settings, name)) for name in remembered}
        return options | {"held_out": self.division.plan} | self.task.notes()

    def record_settings(self, split: Split) -> dict[str, Any]:
        weight = self.task.mean_row_weight if split is Split.TRAIN else None
        of_weights = {"mean_row_weight": weight} if weight else {}
        return self._options_that_shape("records") | of_weights | self.task.record_settings(split)

    def loss_settings(self) -> dict[str, Any]:
        return self._options_that_shape("training") | self.task.loss_settings()

    def _options_that_shape(self, what: str) -> dict[str, Any]:
        values = {name: getattr(self.settings, name) for name, x in self.settings.declared.items() if x.shapes == what}
        # It is a file's content that matters, and not its place.
        files = {name: x for name, x in values.items() if isinstance(x, Path) and storage.fetch(x).is_file()}
        return {name: storage.file_digest(x) if name in files else as_json(x) for name, x in values.items()}

    def read_examples(self, split: Split) -> Iterable[Any]:
        """The task's, as the splitter has divided them."""
        task, division = self.task, self.division
        if split is Split.TRAIN:
            return task.for_training(division.side(task.read_examples(split, self.inputs), is_dev=False))
        if split is Split.DEV and division.dev_source:
            return division.side(task.read_examples(Split.TRAIN, division.dev_source), is_dev=True)
        return task.read_examples(split, self.inputs)

    def left_out_of_training(self) -> Mapping[str, int]:
        held_out = len(self.division.held_out_rows())
        return {**self.task.left_out_of_training(), **({"are held out as the dev set": held_out} if held_out else {})}

    def read_rows(self, split: Split) -> Iterator[Row]:
        return map(vars, self.read_examples(split))

    def rows_to_teach(self) -> Iterator[Row]:
        if self.division.is_held_out is not None:
            return self.read_rows(Split.TRAIN)
        return map(vars, self.task.examples_to_teach(self.inputs))

    def load_example(self, row: Row) -> Any:
        return self.task.load_example({name: value for name, value in row.items() if name != LESSON})

    def featurize(self, rows: Sequence[Row], encoder: TextEncoder) -> Iterable[Featurized]:
        featurized = self.task.featurize([self.load_example(row) for row in rows], encoder)
        return map(self._weighted, rows, featurized) if self.task.mean_row_weight else featurized

    def _weighted(self, row: Row, featurized: Featurized) -> Featurized:
        """A row that has no weight, such as an unlabelled one, counts as much as the average one does."""
        weight = 1.0 if row.get("weight") is None else row["weight"] / self.task.mean_row_weight
        return featurized._replace(records=[{**record, ROW_WEIGHT: weight} for record in featurized.records])

    def create_head(self) -> Head:
        if not self.task.mean_row_weight:
            return self.unweighted_head()
        from bertune.modeling.heads.mixture_heads import WeightedHead

        return WeightedHead(self.unweighted_head())

    def unweighted_head(self) -> Head:
        return self.task.create_head()

    def vary_record(self, record: Record, key: int) -> Record:
        return self.task.vary_record(record, key)

    def take_counts(self, counts: Mapping[str, float]) -> None:
        self.task.take_counts(counts)

    def own(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Its part of a run's counts, results or tensors."""
        return of_task(self.scope, values) if self.scope else dict(values)
