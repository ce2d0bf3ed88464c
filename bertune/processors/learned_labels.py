"""The labels that a new model gets from its training file, and from the model that it starts from."""

import collections
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bertune.errors import InputError, listing
from bertune.processors.inputs import TaskSetup, TrainFilesOptions
from bertune.processors.label_spellings import looks, settled_spellings
from bertune.processors.labels import MAX_LABELS, LabelSet, are_numbers, read_label_list, sorted_labels, tidy_label
from bertune.processors.missing_labels import MARKS, SPREADSHEET_ERRORS, Meaning, doubt, meaning_among_classes
from bertune.settings import setting

UNSEEN_REMEDY = "Correct it, or pass `allow_unseen_labels` to count it as an error."

_log = logging.getLogger(__name__)


class SkippingOptions(TrainFilesOptions):
    """Tasks that learn their labels."""

    skip_labels: str | None = setting(
        None,
        "Leave out the rows with these labels, such as -1,NA. For regress, none keeps every number.",
        remembered=True,
    )


class LabelListOptions(SkippingOptions):
    """Tasks that learn their labels."""

    labels_file: Path | None = setting(
        None,
        "The labels in order, one to a line or in JSON, perhaps described. Data may then give a label as its number "
        "from 0. With no train_file, a classifier learns from these alone.",
    )
    allow_unseen_labels: bool | None = setting(
        None, "Count a dev label that training lacks as an error, and go on. On for tagging and joint."
    )


class LearningOptions(LabelListOptions):
    """Tasks that learn their labels."""

    class_weights: str | None = setting(None, "Weights in the loss: balanced, or pairs such as spam=3,ham=1.")


def listing_remedy(label: str, listed: Path | None) -> str:
    """For a label that a list of them lacks."""
    if label in MARKS:
        return f"If it means none, pass `skip_labels={label}`. Otherwise add it to {listed or '`labels_file`'}."
    return f"Correct it, or add it to {listed or '`labels_file`'}."


class LabelRules:
    """What the flags and the saved run say of labels: which leave a row out, and whether unseen ones may stay."""

    def __init__(self, setup: TaskSetup, allows_unseen_by_default: bool) -> None:
        self._setup = setup
        skip_labels = setup.settled(SkippingOptions).skip_labels or ""
        self.unwanted = {label for label in map(tidy_label, skip_labels.split(",")) if label}
        given = setup.inputs.options.allow_unseen_labels
        self.allows_unseen = allows_unseen_by_default if given is None else given

    def learn(
        self,
        labelled: Iterable[tuple[str, Iterable[str]]],
        listed: Path | None,
        flag: str = "labels_file",
        has_one_label: bool = False,
    ) -> tuple[LabelSet, collections.Counter[str]]:
        """The labels of `listed`, or else those in the (place, labels) pairs, and how often each occurs there.

        Unless each row `has_one_label`, a mark such as `-` may as well stand for an empty list, and is not dropped.
        """
        encoding = self._setup.inputs.reading.encoding
        known = LabelSet(read_label_list(listed, encoding), numbered=True) if listed else None
        found = FoundLabels(self._setup, flag, self.unwanted)
        for place, labels in labelled:
            for label in labels:
                found.add(known.parse(label, place, listing_remedy(label, listed)) if known else label, place)
            if len(found.counts) > MAX_LABELS:
                raise InputError(
                    f"{place}: there are over {MAX_LABELS:,} labels by here, the limit. Check `label_column`."
                )
        if known:
            return LabelSet(known.names, True, self.allows_unseen), found.counts
        counts = found.settled(found.earlier("labels"), may_drop=has_one_label)
        return LabelSet(sorted_labels(counts), allow_unseen=self.allows_unseen), counts

    def restore(self, saved: Mapping[str, Any]) -> LabelSet:
        """The labels of a trained model."""
        return LabelSet(saved["labels"], saved.get("labels_are_numbered", False), self.allows_unseen)

    def mark_of_none(
        self, labels: Sequence[str], classes: LabelSet | None, place: str, settles_doubts: bool
    ) -> str | None:
        """The one of a row's `labels` for which it is left out, if any. With `classes`, the first is its class."""
        if unwanted := self.unwanted.intersection(labels):
            return min(unwanted)
        if not settles_doubts:
            return None
        if errors := SPREADSHEET_ERRORS.intersection(labels):
            return min(errors)
        if classes is None or labels[0] not in MARKS or classes.find(labels[0]):
            return None
        mark = labels[0]
        # Where labels may be given by their numbers, -1 is beside those.
        is_number = classes.numbered and mark.removeprefix("-").isdecimal()
        meaning = Meaning.DOUBTFUL if is_number else meaning_among_classes(mark, classes.names)
        if meaning is Meaning.DOUBTFUL and not self.allows_unseen:
            raise InputError(doubt(place, mark, self.unwanted, "pass `allow_unseen_labels` to count it as an error"))
        return mark if meaning is Meaning.NONE else None


class FoundLabels:
    """Counts labels as they are written. `flag` is the one that would list them, and `skipped` are left out already."""

    def __init__(self, setup: TaskSetup, flag: str, skipped: Collection[str]) -> None:
        self._setup, self._flag, self._skipped = setup, flag, skipped
        self.counts: collections.Counter[str] = collections.Counter()
        self._places: dict[str, str] = {}

    def add(self, label: str, place: str, count: int = 1) -> None:
        self.counts[label] += count
        self._places.setdefault(label, place)

    def earlier(self, key: str) -> list[str]:
        """The labels that the run began with if it resumes, or else those of the model that it starts from."""
        return list((self._setup.saved or self._setup.parent or {}).get(key) or ())

    def settled(self, earlier: list[str], may_drop: bool, is_listed: bool = False) -> collections.Counter[str]:
        """Each label in one spelling, and with a count of 0 those that only the `earlier` model has.

        With `may_drop`, one that plainly means none is not among them. With `is_listed`, each stays as it is.
        """
        is_resuming = self._setup.saved is not None
        if not is_resuming and not self._is_same_task(earlier):
            earlier = []
        trusted = set(earlier if is_resuming or _were_chosen(self._setup.parent or {}) else ())
        trusted.update(self.counts if is_listed else ())
        spellings = settled_spellings(self.counts, self._places, earlier, trusted, self._flag)
        counts: collections.Counter[str] = collections.Counter()
        for label, count in self.counts.items():
            counts[spellings[label]] += count
        in_file = set(map(looks, counts))
        absent = []
        for label in earlier:
            is_settled_away = label not in trusted and (looks(label) in in_file or label in MARKS)
            if label not in counts and not is_settled_away:
                absent.append(label)
        if not is_resuming:
            absent = [] if are_numbers(earlier) else [label for label in absent if label not in self._skipped]
        if absent and not is_resuming:
            _log.info(
                "No training row has %s, which the model keeps. `%s` would drop them.", listing(absent, 6), self._flag
            )
        counts.update(dict.fromkeys(absent, 0))
        for mark in self._marks_of_none(counts, trusted, may_drop):
            del counts[mark]
        return counts

    def _is_same_task(self, earlier: list[str]) -> bool:
        """Any two tasks share some numbers."""
        if are_numbers(earlier):
            return set(self.counts) <= set(earlier)
        theirs = LabelSet(earlier)
        return any(theirs.find(label) for label in self.counts.keys() - MARKS)

    def _marks_of_none(self, counts: collections.Counter[str], trusted: set[str], may_drop: bool) -> list[str]:
        marks = []
        for label in sorted(MARKS.intersection(self.counts).intersection(counts) - trusted):
            meaning = meaning_among_classes(label, counts)
            if meaning is Meaning.REAL:
                continue
            # What most rows have may well be the class of all that is nothing else.
            if meaning is Meaning.DOUBTFUL or not may_drop or counts[label] > counts.total() / 2:
                otherwise = f"list it with the other labels in `{self._flag}`"
                raise InputError(doubt(self._places[label], label, self._skipped, otherwise))
            marks.append(label)
        return marks


def _were_chosen(model: Mapping[str, Any]) -> bool:
    """Whether a model has twins or marks among its labels only if the user listed them."""
    return any(model.get(key) for key in ("settles_doubts", "labels_are_numbered", "tag_names"))
