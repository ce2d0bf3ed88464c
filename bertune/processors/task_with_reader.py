"""A task on a user's own data: its reader gives examples, and it learns its labels from those for training."""

import abc
import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bertune.errors import InputError
from bertune.processors.formats.reader import Placed, Reader, Results
from bertune.processors.inputs import Split, TaskInputs, TaskSetup
from bertune.processors.labels import LabelSet
from bertune.processors.learned_labels import LabelRules
from bertune.processors.task import Task


class TaskWithReader(Task):
    """A subclass gives `create_reader`. If its examples have labels, it also gives `learn`, `restore` and `check`."""

    learns_labels = True
    allows_unseen_labels = False

    @abc.abstractmethod
    def create_reader(self, setup: TaskSetup) -> Reader:
        """That of the task's files."""

    def learn(self, examples: Iterator[Placed]) -> None:
        """Settles the labels from the whole training file."""

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Takes the labels of a trained model instead."""

    def check(self, example: Any, place: str, split: Split) -> Any:
        """The example with its labels as the task spells them."""
        return example

    def labels_of(self, example: Any) -> Sequence[str]:
        """As the file has them. `skip_labels` leaves an example out by these."""
        return ()

    def classes(self) -> LabelSet | None:
        """If an example's first label is its one class, all the classes, once they are settled."""
        return None

    def prepare(self, setup: TaskSetup) -> None:
        self.setup = setup
        self.label_rules = LabelRules(setup, self.allows_unseen_labels)
        self.reader = self.create_reader(setup)
        if setup.is_training or setup.saved is None:
            self.learn(self._examples_to_learn_from())
        else:
            try:
                self.restore(setup.saved)
            except KeyError:
                raise InputError(
                    f"The model has a {setup.saved['head']} head, unlike this task. Leave out `task_name`."
                ) from None
        self.prepare_columns()

    def prepare_columns(self) -> None:
        """Settles which other columns it reads, once it knows its labels."""

    def notes(self) -> dict[str, Any]:
        return self.reader.notes() | ({"table": self.joined.table.notes()} if self.joined else {})

    def find_file(self, split: Split, inputs: TaskInputs) -> Path | None:
        return self.reader.find_file(split, inputs)

    def has_own_rows(self, split: Split, inputs: TaskInputs) -> bool:
        return self.find_file(split, inputs) is not None

    def left_out_of_training(self) -> Mapping[str, int]:
        return self.reader.left_out_of_training()

    def unlabelled_examples(self) -> Iterator[Any]:
        return self.reader.unlabelled_examples()

    def takes_pairs(self) -> bool | None:
        return self.reader.takes_pairs()

    def input_columns(self) -> Mapping[str, Sequence[str]]:
        fields = (*self.input_fields(), "id")
        return {field: names for field, names in self.reader.columns().items() if field in fields}

    def post_process(self, output_dir: Path, results: Results) -> None:
        super().post_process(output_dir, results)
        self.reader.write_answers(self, output_dir, results)

    def read_examples(self, split: Split, inputs: TaskInputs) -> Iterator[Any]:
        for number, (place, example) in enumerate(self.read_unchecked(split, inputs), 1):
            if example.guid is None:
                example.guid = f"{split.title}-{number}"
            if self.joined:
                self.joined.table.values(example, place)
            yield self.check(example, place, split)

    def read_unchecked(self, split: Split, inputs: TaskInputs) -> Iterator[Placed]:
        """Without the rows whose label means none. A file to predict keeps them all."""
        for path in self.reader.start_pass(split, inputs):
            if split is Split.TEST:
                yield from self.reader.read_file(path, split)
            else:
                yield from self._labelled(path, split)

    def _labelled(self, path: Path, split: Split) -> Iterator[Placed]:
        skipped: collections.Counter[str] = collections.Counter()
        settles_doubts = self.reader.settles_doubts(split)
        for place, example in self.reader.read_file(path, split):
            mark = self.label_rules.mark_of_none(self.labels_of(example), self.classes(), place, settles_doubts)
            if mark is None:
                yield place, example
            else:
                skipped[f"have the label {mark!r}"] += 1
        self.reader.leave_out(path, split, skipped)

    def _examples_to_learn_from(self) -> Iterator[Placed]:
        inputs = self.setup.inputs
        if self.can_guess_labels and inputs.has_only_names:
            return iter(())
        if not self.setup.is_training and self.find_file(Split.TRAIN, inputs) is None:
            if inputs.options.labels_file is None:
                raise InputError(
                    "The checkpoint has no run.json, so its labels are unknown. Pass `labels_file` or `train_file`."
                )
            return iter(())
        examples = self.read_unchecked(Split.TRAIN, inputs)
        if (first := next(examples, None)) is None:
            path = self.reader.file(Split.TRAIN, inputs)
            raise InputError(f"{path}: holds no examples. Check the path and `task_name`.")
        return itertools.chain([first], examples)
