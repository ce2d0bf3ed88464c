"""`classify`, `multilabel` and `regress`: a text or a pair from any table."""

import collections
import itertools
import logging
import math
import re
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bertune.data.readers.rows import as_list
from bertune.errors import InputError, excerpt, listing
from bertune.processors.inputs import COLUMN_OPTIONS, READING_OPTIONS, Split, TrainFilesOptions
from bertune.processors.labels import tidy_label
from bertune.processors.own_data import LearningOptions, Placed
from bertune.processors.registry import register
from bertune.processors.texts.multilabel import MultiLabelProcessor, ThresholdOptions
from bertune.processors.texts.sentence import InputExample, RegressionProcessor
from bertune.processors.texts.single_label import SingleLabelProcessor
from bertune.processors.user_files import TableOptions, UserFileProcessor
from bertune.settings import setting

_TABLE_OPTIONS = READING_OPTIONS | COLUMN_OPTIONS
_SEPARATORS = (",", ";", "|")
# Whether a file's labels are lists of 0 and 1 is told from this many rows.
_FIRST_ROWS = 1000
# In deviations, and as their ratio.
_SAME_SCALE = 4

_log = logging.getLogger(__name__)


def one_label(cell: str | list[str], place: str) -> str:
    labels = [label for label in map(tidy_label, [cell] if isinstance(cell, str) else cell) if label]
    if not labels:
        raise InputError(f"{place}: has no label. Give it one, or remove the row.")
    if len(labels) > 1:
        raise InputError(f"{place}: has {len(labels)} labels. Leave one, or use --task_name=multilabel.")
    return labels[0]


@register("classify")
class ClassifyProcessor(UserFileProcessor, SingleLabelProcessor):
    """One label for each text."""

    class Options(LearningOptions, TableOptions):
        """classify."""

        skip_labels: str | None = setting(None, "Leave out the rows with these labels, such as -1,-.", remembered=True)

    options = _TABLE_OPTIONS
    takes_recipe = True

    def is_label(self, cell: str) -> bool:
        return self._labels is not None and self._labels.find(cell) is not None

    def read_file(self, path: Path, split: Split) -> Iterator[Placed]:
        unwanted, skipped = (self.setup.settled(self.Options).skip_labels or "").split(","), collections.Counter[str]()
        for place, example in self.read_sentences(path, split):
            example.label = None if example.label is None else one_label(example.label, place)
            if example.label in unwanted:
                skipped[f"have the label {example.label!r}"] += 1
            else:
                yield place, example
        self.count_skipped(split, skipped)
        for reason, count in skipped.items():
            _log.info("%s: %d rows %s, and are left out.", path, count, reason)


def _are_marks(labels: list[str], width: int) -> bool:
    return len(labels) == width and set(labels) <= {"0", "1"}


@register("multilabel")
class MultilabelFileProcessor(UserFileProcessor, MultiLabelProcessor):
    """Any number of labels for each text. An empty cell means none."""

    class Options(ThresholdOptions, TableOptions):
        """Several labels for a text."""

        label_separator: str | None = setting(None, "What separates the labels in a cell: a character, space or tab.")

    options = _TABLE_OPTIONS
    takes_recipe = True
    _separator: str | None = None

    def restore(self, saved: Mapping[str, Any]) -> None:
        super().restore(saved)
        self._separator = saved.get("label_separator")

    def notes(self) -> dict[str, Any]:
        return {**super().notes(), "label_separator": self.setup.inputs.options.label_separator or self._separator}

    def is_label(self, cell: str) -> bool:
        return hasattr(self, "_labels") and self._labels.find(cell) is not None

    def read_file(self, path: Path, split: Split) -> Iterator[Placed]:
        examples = self._with_lists(path, split)
        first = list(itertools.islice(examples, _FIRST_ROWS))
        width = len(first[0][1].label or ()) if first else 0
        is_multi_hot = width > 1 and all(_are_marks(example.label, width) for _, example in first)
        if is_multi_hot:
            _log.info(
                "%s: each list of %d zeros and ones is read as marking the labels by their positions.", path, width
            )
        for place, example in itertools.chain(first, examples):
            if is_multi_hot and not _are_marks(example.label, width):
                raise InputError(f"{place}: is not a list of {width} zeros and ones, as the rows before are. Mend it.")
            if is_multi_hot:
                example.label = [str(position) for position, mark in enumerate(example.label) if mark == "1"]
            yield place, example

    def _with_lists(self, path: Path, split: Split) -> Iterator[Placed]:
        used: set[str] = set()
        for place, example in self.read_sentences(path, split):
            if example.label is not None:
                parts = as_list(example.label)
                parts = self._split(example.label.strip(), place, used) if parts is None else parts
                example.label = [label for label in map(tidy_label, parts) if label]
            yield place, example

    def _split(self, cell: str, place: str, used: set[str]) -> list[str]:
        if cell.startswith("[") and cell.endswith("]"):
            return re.split(r"[,\s]+", cell[1:-1])
        if given := self.setup.inputs.options.label_separator or self._separator:
            return cell.split({"space": " ", "tab": "\t"}.get(given, given))
        used.update(separator for separator in _SEPARATORS if separator in cell)
        if len(used) > 1:
            raise InputError(
                f"{place}: by {excerpt(cell)}, labels have been separated by {listing(map(repr, sorted(used)))}. "
                "Say which is meant with --label_separator."
            )
        return cell.split(min(used)) if used else [cell]


@register("regress")
class RegressProcessor(UserFileProcessor, RegressionProcessor):
    """A number for each text. Targets are standardized for training, and answers are on the labels' own scale."""

    class Options(TrainFilesOptions, TableOptions):
        """regress."""

    options = _TABLE_OPTIONS
    takes_recipe = True

    def read_file(self, path: Path, split: Split) -> Iterator[Placed]:
        for place, example in self.read_sentences(path, split):
            if example.label is not None:
                example.label = self.parse_label(one_label(example.label, place), place)
            yield place, example

    def learn(self, examples: Iterator[Placed]) -> None:
        # Welford's running mean and sum of squares.
        count, mean, squares = 0, 0.0, 0.0
        for count, (_, example) in enumerate(examples, 1):
            step = example.label - mean
            mean += step / count
            squares += step * (example.label - mean)
        self.offset, self.scale = mean, math.sqrt(squares / max(count, 1)) or 1.0
        # The head of a model to start from answers on that model's scale.
        earlier = self.setup.saved or self.setup.parent or {}
        if "scale" in earlier and (self.setup.saved or self._is_on_scale(earlier["offset"], earlier["scale"])):
            self.restore(earlier)

    def _is_on_scale(self, offset: float, scale: float) -> bool:
        """Numbers that lie far from a model's own are another quantity, and get a new head."""
        return abs(self.offset - offset) <= _SAME_SCALE * scale and 1 / _SAME_SCALE <= self.scale / scale <= _SAME_SCALE

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.offset, self.scale = saved["offset"], saved["scale"]

    def check(self, example: InputExample, place: str, split: Split) -> InputExample:
        return example

    def stratum(self, example: InputExample) -> Hashable:
        return f"{example.label:.2g}"
