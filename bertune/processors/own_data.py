"""Tasks on a user's own data, whose labels are learned from the training file."""

import abc
import collections
import itertools
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bertune.errors import InputError, listing
from bertune.processors.inputs import MissingSplitError, Split, TaskInputs, TaskSetup, TrainFilesOptions
from bertune.processors.labels import MAX_LABELS, LabelSet, are_numbers, read_label_list
from bertune.processors.roles import Processor
from bertune.settings import setting

# An example whose labels are not yet checked, and the file and line it came from.
Placed = tuple[str, Any]

UNSEEN_REMEDY = "Correct it, or pass --allow_unseen_labels to count it as an error."

_log = logging.getLogger(__name__)


class LabelListOptions(TrainFilesOptions):
    """Tasks that learn their labels."""

    labels_file: Path | None = setting(
        None, "The labels in order, one to a line or as a JSON list. Data may then give a label as its number from 0."
    )
    allow_unseen_labels: bool | None = setting(
        None, "Count a dev label that training lacks as an error, and go on. On for tagging and joint."
    )


class LearningOptions(LabelListOptions):
    """Tasks that learn their labels."""

    class_weights: str | None = setting(None, "Weights in the loss: balanced, or pairs such as spam=3,ham=1.")


class OwnDataProcessor(Processor):
    """A subclass finds and reads files, learns its labels from the training examples, and checks examples by them."""

    allows_unseen_labels = False

    @abc.abstractmethod
    def find_file(self, split: Split, inputs: TaskInputs) -> Path | None:
        """The split's file or folder, if there is one."""

    @abc.abstractmethod
    def read_file(self, path: Path, split: Split) -> Iterable[Placed]:
        """An example with no `guid` is given its number."""

    @abc.abstractmethod
    def learn(self, examples: Iterator[Placed]) -> None:
        """Settles the labels from the whole training file."""

    @abc.abstractmethod
    def restore(self, saved: Mapping[str, Any]) -> None:
        """Takes the labels of a trained model instead."""

    @abc.abstractmethod
    def check(self, example: Any, place: str, split: Split) -> Any:
        """The example with its labels as the task spells them."""

    def expected_name(self, split: Split) -> str:
        return f"{split.title}.*"

    def prepare(self, setup: TaskSetup) -> None:
        self.setup = setup
        self._skipped: collections.Counter[str] = collections.Counter()
        if setup.is_training or setup.saved is None:
            self.learn(self._examples_to_learn_from())
            return
        try:
            self.restore(setup.saved)
        except KeyError:
            raise InputError(
                f"The model has a {setup.saved['head']} head, unlike this task. Leave out --task_name."
            ) from None

    def has_own_rows(self, split: Split, inputs: TaskInputs) -> bool:
        return self.find_file(split, inputs) is not None

    def read_examples(self, split: Split, inputs: TaskInputs) -> Iterator[Any]:
        for number, (place, example) in enumerate(self.read_unchecked(split, inputs), 1):
            if example.guid is None:
                example.guid = f"{split.title}-{number}"
            yield self.check(example, place, split)

    def read_unchecked(self, split: Split, inputs: TaskInputs) -> Iterator[Placed]:
        paths = [self._file(split, inputs)]
        if split is Split.TRAIN:
            paths += inputs.more_train_files()
            self._skipped.clear()
        return itertools.chain.from_iterable(self.read_file(path, split) for path in paths)

    def left_out_of_training(self) -> Mapping[str, int]:
        return dict(self._skipped)

    def count_skipped(self, split: Split, counts: Mapping[str, int]) -> None:
        """`read_file` tells of the rows that it left out, by the words that follow "rows"."""
        if split is Split.TRAIN:
            self._skipped.update(counts)

    def inherited(self, key: str, found: Collection[str]) -> list[str]:
        """The labels that the model to start from has under `key`, if the training file has one of them too.

        A run that resumes has those that it began with. Numbers are not inherited, since any two tasks share those.
        """
        if self.setup.saved is not None:
            return [name for name in self.setup.saved.get(key) or () if name not in found]
        earlier = (self.setup.parent or {}).get(key) or ()
        if are_numbers(earlier) or not set(earlier) & set(found) - {"O"}:
            return []
        if absent := [name for name in earlier if name not in found]:
            _log.info(
                "No training row has %s, which the model keeps. --labels_file would drop them.", listing(absent, 6)
            )
        return absent

    def learn_labels(
        self, labelled: Iterable[tuple[str, Iterable[str]]], listed: Path | None
    ) -> tuple[LabelSet, collections.Counter[str]]:
        """The labels of `listed`, or else those in the (place, labels) pairs, and how often each occurs there."""
        known = LabelSet(read_label_list(listed, self.setup.inputs.reading.encoding), numbered=True) if listed else None
        counts: collections.Counter[str] = collections.Counter()
        for place, labels in labelled:
            for label in labels:
                counts[known.parse(label, place, f"Correct it, or add it to {listed}.") if known else label] += 1
            if len(counts) > MAX_LABELS:
                raise InputError(
                    f"{place}: there are over {MAX_LABELS:,} labels by here, the limit. Check --label_column."
                )
        if known:
            return LabelSet(known.names, True, self.unseen_labels_allowed()), counts
        with_inherited = dict.fromkeys(self.inherited("labels", counts), 0) | counts
        can_skip = hasattr(self.Options, "skip_labels")
        return LabelSet.learned(with_inherited, self.unseen_labels_allowed(), can_skip), counts

    def unseen_labels_allowed(self) -> bool:
        given = self.setup.inputs.options.allow_unseen_labels
        return self.allows_unseen_labels if given is None else given

    def _file(self, split: Split, inputs: TaskInputs) -> Path:
        path = self.find_file(split, inputs)
        if path is None:
            missing = inputs.folder(split) / self.expected_name(split)
            raise MissingSplitError(f"{missing}: no such file. Check --data_dir, or pass --{split.file_flag}.")
        return path

    def _examples_to_learn_from(self) -> Iterator[Placed]:
        inputs = self.setup.inputs
        if not self.setup.is_training and self.find_file(Split.TRAIN, inputs) is None:
            if inputs.options.labels_file is None:
                raise InputError(
                    "The checkpoint has no run.json, so its labels are unknown. Pass --labels_file or --train_file."
                )
            return iter(())
        examples = self.read_unchecked(Split.TRAIN, inputs)
        if (first := next(examples, None)) is None:
            raise InputError(f"{self._file(Split.TRAIN, inputs)}: holds no examples. Check the path and --task_name.")
        return itertools.chain([first], examples)
