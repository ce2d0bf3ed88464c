"""Each kind of `y`: what is learned from it, and how it is written for a task.

What is learned are the *facts*, which are JSON. `classes` are labels as the caller gives them, and `listed` (for tags,
`names`) are the same labels as the run spells them.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from bertune.api.parents import Parent
from bertune.data.readers.rows import LabelKind, Spans
from bertune.errors import InputError, excerpt, listing
from bertune.metrics.entities import OUTSIDE, iob2_tag, is_chunk_tag
from bertune.processors.label_spellings import are_one_label, looks
from bertune.processors.labels import are_numbers, tidy_label
from bertune.processors.missing_labels import Meaning, meaning_among_classes
from bertune.processors.requests import column_names

SPANS = "spans"


class Targets:
    # Whether a training row's label may be missing.
    takes_unlabelled = False

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self.facts = facts

    @staticmethod
    def label_kinds(facts: Mapping[str, Any]) -> Sequence[LabelKind]:
        """What to look for in a labelling tool's rows, the likeliest first. Before a `fit` there are no facts."""
        raise NotImplementedError

    @staticmethod
    def learn(labels: list[Any], y: Any, names: Sequence[str] | None, parent: Parent) -> dict[str, Any]:
        """The facts. `labels` are the rows of `y`, and `names` are what a data set calls its numbers."""
        raise NotImplementedError

    def written(self, labels: list[Any], y: Any) -> list[Any]:
        """Each row's label as the task's file has it."""
        raise NotImplementedError


class Labels(Targets):
    """Their `form` is `one` label a row, `lists` of labels, or `marks`, which are columns of 0 and 1."""

    takes_unlabelled = True

    @staticmethod
    def label_kinds(facts: Mapping[str, Any]) -> Sequence[LabelKind]:
        if not facts:
            return LabelKind.ONE_LABEL, LabelKind.LABELS
        return [LabelKind.ONE_LABEL if facts["form"] == "one" else LabelKind.LABELS]

    @staticmethod
    def learn(labels: list[Any], y: Any, names: Sequence[str] | None, parent: Parent) -> dict[str, Any]:
        earlier = parent.task.get("labels", [])
        is_one_column = getattr(y, "shape", ())[1:] == (1,) or len(column_names(y) or ()) == 1
        is_one = is_one_column or not isinstance(labels[0], list)
        width = 0 if is_one else len(labels[0])
        if width > 1 and all(_are_marks(label, width) for label in labels):
            listed = _mark_names(column_names(y) or range(width))
            facts = {"task_name": "multilabel", "form": "marks", "classes": list(range(width)), "listed": listed}
            # Answers must have the columns of y, so only the run has these.
            kept = [] if _are_places(listed) else _lacking(earlier, listed)
            return {**facts, "kept": kept} if kept else facts

        by_class = _classes(labels, names)
        by_class = _with_more(by_class, _lacking(earlier, list(by_class.values())), names)
        facts = {"task_name": "classify", "form": "one"} if is_one else {"task_name": "multilabel", "form": "lists"}
        return {**facts, "classes": list(by_class), "listed": list(by_class.values())}

    def by_name(self) -> dict[str, Any]:
        return dict(zip(self.facts["listed"], self.facts["classes"], strict=True))

    def written(self, labels: list[Any], y: Any) -> list[Any]:
        form, by_class = self.facts["form"], dict(zip(self.facts["classes"], self.facts["listed"], strict=True))
        columns = self._columns_of_marks(labels, y)

        def spelled(label: Any) -> str:
            """A label that training lacked keeps its own spelling."""
            return by_class.get(label, str(label))

        def one_row(index: int, label: Any) -> Any:
            if columns is not None:
                if _are_marks(label, len(columns)):
                    marked = set(itertools.compress(columns, label))
                    return [name for name in self.facts["listed"] if name in marked]
            elif form == "lists":
                if isinstance(label, list):
                    return sorted(map(spelled, label))
            elif not isinstance(label, list):
                return spelled(label)
            elif len(label) == 1:
                return spelled(label[0])
            raise InputError(f"y[{index}] is {excerpt(label)}, unlike the first label of training. Give all one form.")

        return list(itertools.starmap(one_row, enumerate(labels)))

    def _columns_of_marks(self, labels: list[Any], y: Any) -> list[str] | None:
        """The label of each column of `y`, by its name where both it and training had names. None for other forms."""
        form, listed, given = self.facts["form"], self.facts["listed"], column_names(y)
        if form == "one":
            return None
        if form == "lists":
            # Lists of 0 and 1 are lists of labels where those are labels.
            may_be_marks = given is not None or not {0, 1} & set(self.facts["classes"])
            if not (may_be_marks and all(_are_marks(label, len(given or listed)) for label in labels)):
                return None
        if given is None:
            return listed
        for own in (_mark_names(given), list(map(tidy_label, given))):
            if sorted(own) == sorted(listed):
                return own
        if _are_places(_mark_names(given)) or _are_places(listed):
            return listed
        raise InputError(
            f"y has the columns {listing(given)}, and the model's labels are {listing(listed)}. Give those."
        )


class Numbers(Targets):
    @staticmethod
    def label_kinds(facts: Mapping[str, Any]) -> Sequence[LabelKind]:
        return [LabelKind.NUMBER]

    @staticmethod
    def learn(labels: list[Any], y: Any, names: Sequence[str] | None, parent: Parent) -> dict[str, Any]:
        return {"task_name": "regress"}

    def written(self, labels: list[Any], y: Any) -> list[Any]:
        numbers = [label[0] if isinstance(label, list) and len(label) == 1 else label for label in labels]
        for index, number in enumerate(numbers):
            if not isinstance(number, int | float) or not math.isfinite(number):
                raise InputError(f"y[{index}] is {excerpt(labels[index])}, which is not a finite number. Correct it.")
        return list(map(float, numbers))


class Tags(Targets):
    """A tag for each word, or with the `form` `spans`, entities by their characters."""

    @staticmethod
    def label_kinds(facts: Mapping[str, Any]) -> Sequence[LabelKind]:
        return [LabelKind.SPANS]

    @staticmethod
    def learn(labels: list[Any], y: Any, names: Sequence[str] | None, parent: Parent) -> dict[str, Any]:
        has_spans = _are_spans(labels)
        if has_spans:
            types = [[tidy_label(kind) for kind in label] for label in labels]
            labels = [[OUTSIDE, *(iob2_tag(letter, kind) for kind in own for letter in "BI")] for own in types]
        by_class = _classes([_tags(label, index) for index, label in enumerate(labels)], names)
        earlier, own = parent.task.get("tags", []), list(by_class.values())
        # The run keeps whole kinds of entity. They are spelled here as the new rows spell theirs.
        kinds = _lacking(list(map(_kind, earlier)), list(map(_kind, own)))
        has_prefixes = any(_kind(tag) != tag for tag in own)
        lacking = [tag for tag in earlier if _kind(tag) in kinds] if has_prefixes else kinds
        by_class = _with_more(by_class, lacking, names)
        facts = {"task_name": "tagging", "classes": list(by_class), "names": list(by_class.values())}
        return {**facts, "form": SPANS} if has_spans else facts

    def spellings(self) -> dict[Any, str]:
        return dict(zip(self.facts["classes"], self.facts.get("names") or self.facts["classes"], strict=True))

    def written(self, labels: list[Any], y: Any) -> list[Any]:
        if _are_spans(labels) or (self.facts.get("form") == SPANS and not any(labels)):
            # spaCy's form, which says that it counts characters.
            return [{"entities": label.spans if label else []} for label in labels]
        spellings = self.spellings()
        return [[spellings.get(tag, str(tag)) for tag in _tags(label, index)] for index, label in enumerate(labels)]

    def as_given(self, tags: Sequence[str]) -> list[Any]:
        """Tags that were given with no `B-` or `I-` come back without."""
        by_name = {name: tag for tag, name in self.spellings().items()}
        return [by_name.get(tag, by_name.get(tag[2:], tag)) for tag in tags]


def _are_spans(labels: list[Any]) -> bool:
    has_spans = any(isinstance(label, Spans) for label in labels)
    for index, label in enumerate(labels if has_spans else ()):
        if label != [] and not isinstance(label, Spans):
            raise InputError(f"y[{index}] is {excerpt(label)}, and other rows have spans. Give all one form.")
    return has_spans


def _classes(labels: Sequence[Any], names: Sequence[str] | None) -> dict[Any, str]:
    """The distinct labels in order, each with the run's spelling of it."""
    first: dict[type, int] = {}
    for index, label in enumerate(labels):
        for own in label if isinstance(label, list) else [label]:
            if not isinstance(own, str | int | float) or not tidy_label(own):
                raise InputError(f"y[{index}] has {excerpt(own)}, and a label is a text or a number. Correct it.")
            first.setdefault(str if isinstance(own, str) else float, index)
    if len(first) > 1:
        raise InputError(f"y[{first[str]}] has a text, and y[{first[float]}] a number. Give all labels one type.")
    classes = sorted({own for label in labels for own in (label if isinstance(label, list) else [label])})
    is_named = names and all(own in range(len(names)) for own in classes)
    listed = [tidy_label(names[own] if names and is_named else own) for own in classes]
    by_looks: dict[str, list[int]] = {}
    for place, name in enumerate(listed):
        by_looks.setdefault(looks(name), []).append(place)
    for places in by_looks.values():
        spellings = {listed[place] for place in places}
        # Those that are plainly one, such as Spam and spam, would be two classes that no model can tell apart.
        if len(spellings) < len(places) or (len(spellings) > 1 and are_one_label(spellings)):
            one, other = (classes[place] for place in places[:2])
            raise InputError(f"The labels {one!r} and {other!r} differ only in spaces or spelling. Give them one.")
    for own in classes:
        if isinstance(own, str) and meaning_among_classes(own, listed) is Meaning.NONE:
            raise InputError(f"y has {own!r}, which stands for no label. Remove those rows, or rename the class.")
    return dict(zip(classes, listed, strict=True))


def _lacking(earlier: Sequence[str], now: Sequence[str]) -> list[str]:
    """The parent's labels that the new rows lack. As with the command, mere numbers do not show a common task."""
    known = set(now)
    if are_numbers(earlier) or not (known & set(earlier)) - {OUTSIDE}:
        return []
    return [name for name in dict.fromkeys(earlier) if name not in known]


def _with_more(by_class: dict[Any, str], more: Sequence[str], names: Sequence[str] | None) -> dict[Any, str]:
    """With the labels that the run spells as `more`, in the type that the others have."""
    if all(isinstance(own, str) for own in by_class):
        added: dict[Any, str] = {name: name for name in more}
    elif names:
        # One that the data set does not name gets a number after those that it does.
        numbered = list(dict.fromkeys([*map(tidy_label, names), *more]))
        added = {numbered.index(name): name for name in more}
    else:
        added = {}
    return dict(sorted((added | by_class).items()))


def _are_marks(label: Any, width: int) -> bool:
    return isinstance(label, list) and len(label) == width and all(mark in (0, 1) for mark in label)


def _mark_names(columns: Sequence[Any]) -> list[str]:
    # A name that is no number keeps a row of labels from being read as marks again.
    return [f"label_{name}" if isinstance(name, int) else tidy_label(name) for name in columns]


def _are_places(names: list[str]) -> bool:
    return names == _mark_names(range(len(names)))


def _tags(label: Any, index: int) -> list[Any]:
    if not isinstance(label, list | str):
        raise InputError(f"y[{index}] is {excerpt(label)}. Give each row a list of tags, one for each word.")
    return label.split() if isinstance(label, str) else label


def _kind(tag: str) -> str:
    return tag[2:] if is_chunk_tag(tag) and len(tag) > 2 else tag
