"""Tasks on a user's own data: labels are learned from the training file, and a dev set is made if there is none."""

import abc
import array
import collections
import hashlib
import itertools
import json
import logging
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from bertune import storage
from bertune.errors import InputError, listing
from bertune.processors.holdout import DEFAULT_DEV_FRACTION, TrainFilesOptions, stratified_fold, stratified_holdout
from bertune.processors.inputs import Split, TaskInputs, TaskSetup
from bertune.processors.labels import MAX_LABELS, LabelSet, are_numbers, read_label_list
from bertune.processors.lineage import SeenTexts, text_key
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

    @abc.abstractmethod
    def stratum(self, example: Any) -> Hashable:
        """What a dev set made from the training set should have in the same proportions."""

    def expected_name(self, split: Split) -> str:
        return f"{split.title}.*"

    def prepare(self, setup: TaskSetup) -> None:
        self.setup = setup
        self._inherited: list[str] = (setup.saved or {}).get("inherited_labels", [])
        self._skipped: collections.Counter[str] = collections.Counter()
        learns = setup.is_training or setup.saved is None
        if setup.saved is not None and not learns:
            try:
                self.restore(setup.saved)
            except KeyError:
                raise InputError(
                    f"The model has a {setup.saved['head']} head, unlike this task. Leave out --task_name."
                ) from None
        needs_dev = setup.is_evaluating and setup.reads_files and self.find_file(Split.DEV, setup.inputs) is None
        self._plan = self._plan_holdout(needs_dev)
        self._held_out: npt.NDArray[np.bool_] | None = None
        if learns or needs_dev:
            self._survey(learns)

    def notes(self) -> dict[str, Any]:
        return {**super().notes(), "held_out": self._plan, "inherited_labels": self._inherited}

    def read_examples(self, split: Split, inputs: TaskInputs) -> Iterator[Any]:
        held_out = self._held_out
        is_carved = held_out is not None and split is Split.DEV and self.find_file(split, inputs) is None
        source = Split.TRAIN if is_carved else split
        for index, (place, example) in enumerate(self._read_split(source, inputs)):
            if source is Split.TRAIN and held_out is not None and held_out[index : index + 1].any() != is_carved:
                continue
            if example.guid is None:
                example.guid = f"{source.title}-{index + 1}"
            yield self.check(example, place, split)

    def left_out_of_training(self) -> Mapping[str, int]:
        held_out = {} if self._held_out is None else {"are held out as the dev set": int(self._held_out.sum())}
        return {**self._skipped, **held_out}

    def held_out_rows(self) -> list[int]:
        """The places, among the training file's examples, of those that are the dev set."""
        return [] if self._held_out is None else np.flatnonzero(self._held_out).tolist()

    def count_skipped(self, split: Split, counts: Mapping[str, int]) -> None:
        """`read_file` tells of the rows that it left out, by the words that follow "rows"."""
        if split is Split.TRAIN:
            self._skipped.update(counts)

    def inherited(self, key: str, found: Collection[str]) -> list[str]:
        """The labels that the model to start from has under `key`, if the training file has one of them too.

        A run that resumes has those that it began with. Numbers are not inherited, since any two tasks share those.
        """
        parent = self.setup.parent
        earlier = parent.facts.get(key) or () if parent and self.setup.saved is None else ()
        shared = set(earlier) & set(found) - {"O"}
        if shared and not are_numbers(earlier) and (absent := [name for name in earlier if name not in found]):
            self._inherited = absent
            _log.info(
                "No training row has %s, which the model keeps. --labels_file would drop them.", listing(absent, 6)
            )
        return self._inherited

    def text_keys(self, examples: Iterable[Any]) -> npt.NDArray[Any]:
        return np.fromiter(map(self._key, examples), np.int64)

    def _key(self, example: Any) -> int:
        return text_key(self.report_sample(example).texts)

    def _read_split(self, split: Split, inputs: TaskInputs) -> Iterator[Placed]:
        if split is not Split.TRAIN:
            return iter(self.read_file(self._file(split, inputs), split))
        self._skipped.clear()
        return itertools.chain.from_iterable(self.read_file(path, split) for path in self._train_files(inputs))

    def _train_files(self, inputs: TaskInputs) -> list[Path]:
        is_recalled = self._plan and not self.setup.is_training and self.find_file(Split.TRAIN, inputs) is None
        more = (self._plan or {}).get("more_train_files", []) if is_recalled else inputs.more_train_files()
        return [self._file(Split.TRAIN, inputs), *map(storage.local_path, more)]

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
        if path is None and split is Split.TRAIN and self._plan and not self.setup.is_training:
            return storage.local_path(self._plan["train_file"])
        if path is None:
            missing = inputs.folder(split) / self.expected_name(split)
            raise InputError(f"{missing}: no such file. Check --data_dir, or pass --{split.file_flag}.")
        return path

    def _plan_holdout(self, needs_dev: bool) -> dict[str, Any] | None:
        """A run keeps the split it began with, so that no later command scores rows that were trained on."""
        setup, fraction = self.setup, self.setup.inputs.options.dev_fraction
        saved_plan = setup.saved.get("held_out") if setup.saved else None
        if needs_dev and not saved_plan and (setup.saved is not None or not setup.is_training):
            raise InputError(
                "There is no dev file, and no rows were held out of this model's training. Pass --dev_file."
            )
        if not setup.is_training:
            return saved_plan
        if fraction is not None and not saved_plan and self.find_file(Split.DEV, setup.inputs) is not None:
            raise InputError("--dev_fraction makes a dev set, and there is a dev file already. Leave one of them out.")
        if fold := setup.inputs.options.dev_fold:
            if fraction or self.find_file(Split.DEV, setup.inputs) is not None:
                raise InputError("A fold is the dev set. Give the rows as --train_file, with no other dev set.")
            return {"fold": fold, "seed": setup.seed}
        if not (saved_plan or needs_dev or fraction):
            return None
        plan = {"fraction": fraction or (saved_plan or {}).get("fraction", DEFAULT_DEV_FRACTION), "seed": setup.seed}
        return plan | {name: x for name, x in (saved_plan or {}).items() if name == "rows"}

    def _survey(self, learns: bool) -> None:
        """One pass over the training file, for its labels and its strata."""
        setup, plan = self.setup, self._plan
        if not setup.is_training and not plan and self.find_file(Split.TRAIN, setup.inputs) is None:
            if setup.inputs.options.labels_file is None:
                raise InputError(
                    "The checkpoint has no run.json, so its labels are unknown. Pass --labels_file or --train_file."
                )
            self.learn(iter(()))
            return
        path, digest = self._file(Split.TRAIN, setup.inputs), hashlib.sha256()
        strata, keys = array.array("i"), array.array("q")
        seen = setup.parent.seen() if plan and setup.parent and setup.saved is None else None
        numbers: dict[Hashable, int] = {}

        def examples() -> Iterator[Placed]:
            is_empty = True
            for place, example in self._read_split(Split.TRAIN, setup.inputs):
                is_empty = False
                if plan:
                    strata.append(numbers.setdefault(self.stratum(example), len(numbers)))
                    digest.update(json.dumps(vars(example)).encode())
                if seen:
                    keys.append(self._key(example))
                yield place, example
            if is_empty:
                raise InputError(f"{path}: holds no examples. Check the path and --task_name.")

        if learns:
            self.learn(examples())
        else:
            collections.deque(examples(), maxlen=0)
        if plan and seen and np.isin(keys, np.concatenate(seen)).any():
            if "fold" in plan:
                raise InputError("The model to start from has seen some of these rows, so folds would flatter it.")
            plan = {**plan, "rows": _rows_beside_parent(np.array(keys), np.array(strata), seen, plan)}
        if plan:
            self._hold_out(path, plan, strata, digest.hexdigest())

    def _hold_out(self, path: Path, plan: dict[str, Any], strata: "array.array[int]", digest: str) -> None:
        if plan.get("sha256", digest) != digest:
            raise InputError(f"{path}: is not the file that the dev set was taken from. Pass that one, or --dev_file.")
        if "fold" in plan:
            self._held_out = stratified_fold(strata, plan["fold"], plan["seed"])
        else:
            self._held_out = stratified_holdout(strata, plan["fraction"], plan["seed"])
        if "rows" in plan:
            self._held_out = np.isin(np.arange(len(strata)), plan["rows"])
        first, *more = (storage.shown(file.resolve()) for file in self._train_files(self.setup.inputs))
        self._plan = {**plan, "sha256": digest, "train_file": first, **({"more_train_files": more} if more else {})}
        if not self._held_out.any():
            raise InputError(f"{path}: has too few new examples of each label to spare a dev set. Pass --dev_file.")
        _log.info(
            "There is no dev file, so %s of the %s training examples are held out as one (stratified, seed %d).",
            f"{self._held_out.sum():,}",
            f"{len(strata):,}",
            plan["seed"],
        )


def _rows_beside_parent(keys: npt.NDArray[Any], strata: npt.NDArray[Any], seen: SeenTexts, plan: Any) -> list[int]:
    """The rows to hold out. One that the parent saw stays on its side, and only the new ones are divided."""
    is_held_out = np.isin(keys, seen.held_out)
    new = np.flatnonzero(~is_held_out & ~np.isin(keys, seen.trained))
    if len(new):
        is_held_out[new] = stratified_holdout(strata[new].tolist(), plan["fraction"], plan["seed"])
    _log.info("%d rows were seen by the model before, and stay in training or in dev.", len(keys) - len(new))
    return np.flatnonzero(is_held_out).tolist()
