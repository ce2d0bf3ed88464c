"""Tables of texts or pairs, each with one label, several labels, or a number."""

import collections
import functools
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from bertune.data.readers.rows import LabelKind, as_list
from bertune.data.readers.tools.doccano import is_hash_joined, split_at_hashes
from bertune.errors import InputError, excerpt, listing
from bertune.processors.data_processor import InputExample
from bertune.processors.formats.reader import Placed
from bertune.processors.formats.text_rows import TextTables
from bertune.processors.inputs import Split, TaskSetup
from bertune.processors.labels import are_numbers, one_label, parse_number, tidy_label
from bertune.processors.learned_labels import SkippingOptions
from bertune.processors.missing_labels import MARKS, Meaning, doubt, meanings_among_values

_SEPARATORS = (",", ";", "|")
_NAMED_SEPARATORS = {"space": " ", "tab": "\t"}
# Whether a file's labels are lists of 0 and 1 is told from this many rows.
_FIRST_ROWS = 1000
# As `skip_labels`, it says that every number is a value.
_KEEP_ALL = "none"

_log = logging.getLogger(__name__)


class OneLabelTables(TextTables):
    """A cell with several labels is refused. So is one with none, except in training, where the row is unlabelled."""

    takes_unlabelled_rows = True

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        self._partly_labelled: list[Path] = []

    def read_file(self, path: Path, split: Split) -> Iterator[Placed]:
        labelled = unlabelled = 0
        for place, example in self.read_sentences(path, split):
            if split is Split.TRAIN and _has_no_label(example):
                unlabelled += 1
                continue
            if example.label is not None:
                example.label = one_label(example.label, place)
            labelled += 1
            yield place, example
        if unlabelled and not labelled:
            raise InputError(
                f"{path}: no row has a label. Label some, or check `label_column`. To start from the names in "
                "`labels_file`, give this file as `unlabelled_file`."
            )
        if unlabelled:
            self._partly_labelled = list(dict.fromkeys([*self._partly_labelled, path]))
            self.count_skipped(split, {"have no label": unlabelled})
            _log.info("%s: %d rows have an empty label, and count as unlabelled.", path, unlabelled)

    def unlabelled_examples(self) -> Iterator[InputExample]:
        for path in self._partly_labelled:
            with self.counting_nothing():
                examples = [x for _, x in self.read_sentences(path, Split.TRAIN) if _has_no_label(x)]
            yield from examples


def _has_no_label(example: InputExample) -> bool:
    cells = example.label if isinstance(example.label, list) else [example.label or ""]
    return not any(map(str.strip, cells))


def _are_marks(labels: list[str], width: int) -> bool:
    return len(labels) == width and set(labels) <= {"0", "1"}


class SeveralLabelsTables(TextTables):
    """A cell is a list, a list of zeros and ones, or labels with a separator between them."""

    label_kind = LabelKind.LABELS

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        self._separator: str | None = setup.inputs.options.label_separator or None
        if self._separator is None and setup.saved and not setup.is_training:
            self._separator = setup.saved.get("label_separator")

    def notes(self) -> dict[str, Any]:
        return {**super().notes(), "label_separator": self._separator}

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
        lone_labels = functools.cache(lambda: self._lone_labels(path, split))
        for place, example in self.read_sentences(path, split):
            if example.label is not None:
                parts = as_list(example.label)
                if parts is None:
                    parts = self._split(example.label.strip(), place, used, lone_labels)
                example.label = [label for label in map(tidy_label, parts) if label]
            yield place, example

    def _lone_labels(self, path: Path, split: Split) -> set[str]:
        """Those that stand alone in a cell, if the file joins them with # in others. That takes a pass over it."""
        if not self.settles_doubts(split):
            return set()
        with self.counting_nothing():
            cells = {x.label.strip() for _, x in self.read_sentences(path, split) if isinstance(x.label, str)}
        joined = set(filter(is_hash_joined, cells))
        known = self.labels.names if self.labels and split is not Split.TRAIN else []
        lone = (cells - joined).union(known)
        # Labels such as FOOD#PRICE have no part that is a label too.
        of_labels = [cell for cell in joined if not lone.isdisjoint(split_at_hashes(cell, lone))]
        is_whole_label = any(map(is_hash_joined, known))
        return lone if len(of_labels) >= len(joined) / 2 and not is_whole_label else set()

    def _split(self, cell: str, place: str, used: set[str], lone_labels: Callable[[], set[str]]) -> list[str]:
        if cell.startswith("[") and cell.endswith("]"):
            return re.split(r"[,\s]+", cell[1:-1])
        if self._separator:
            return cell.split(_NAMED_SEPARATORS.get(self._separator, self._separator))
        is_hashed = "#" in cell and is_hash_joined(cell) and not any(separator in cell for separator in _SEPARATORS)
        if is_hashed and not used - {"#"} and lone_labels():
            used.add("#")
            return split_at_hashes(cell, lone_labels())
        used.update(separator for separator in _SEPARATORS if separator in cell)
        if len(used) > 1:
            raise InputError(
                f"{place}: by {excerpt(cell)}, labels have been separated by {listing(map(repr, sorted(used)))}. "
                "Say which is meant with `label_separator`."
            )
        return cell.split(min(used)) if used - {"#"} else [cell]


class NumberTables(TextTables):
    """Leaves out the rows whose number means none, and those with one of the `unwanted` labels.

    Attributes:
        lowest: The least value that the model was trained on, once the task knows it.
    """

    label_kind = LabelKind.NUMBER

    def __init__(self, setup: TaskSetup, unwanted: Collection[str]) -> None:
        super().__init__(setup)
        self._unwanted = unwanted
        self._skip_labels = setup.settled(SkippingOptions).skip_labels
        self.lowest: float | None = None

    def notes(self) -> dict[str, Any]:
        return {**super().notes(), "lowest_value": self.lowest}

    def read_file(self, path: Path, split: Split) -> Iterator[Placed]:
        meanings: dict[str, Meaning] = {}
        skipped: collections.Counter[str] = collections.Counter()
        for place, example in self.read_sentences(path, split):
            if example.label is None:
                yield place, example
                continue
            label = one_label(example.label, place)
            is_suspect = self._may_mean_none(label, split)
            if is_suspect and not meanings:
                meanings = self._meanings(path, split)
            meaning = meanings[label] if is_suspect else Meaning.REAL
            if meaning is Meaning.DOUBTFUL and self._skip_labels is None:
                plain = [mark for mark in meanings if meanings[mark] is Meaning.NONE]
                doubtful = [mark for mark in meanings if meanings[mark] is Meaning.DOUBTFUL]
                otherwise = f"pass `skip_labels={','.join(sorted(plain)) or _KEEP_ALL}` to keep them"
                raise InputError(doubt(place, label, doubtful, otherwise))
            if meaning is Meaning.NONE or label in self._unwanted:
                skipped[f"have the label {label!r}"] += 1
                continue
            example.label = parse_number(label, place)
            yield place, example
        self.leave_out(path, split, skipped)

    def _may_mean_none(self, label: str, split: Split) -> bool:
        if label not in MARKS or not self.settles_doubts(split):
            return False
        if not are_numbers([label]):
            return True
        was_trained_on = split is Split.DEV and self.lowest is not None and self.lowest <= float(label)
        return self._skip_labels != _KEEP_ALL and not was_trained_on

    def _meanings(self, path: Path, split: Split) -> dict[str, Meaning]:
        """It takes a pass over the file, which few files need."""
        with self.counting_nothing():
            return meanings_among_values(one_label(x.label, place) for place, x in self.read_sentences(path, split))
