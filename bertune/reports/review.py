"""What a task tells the report about an evaluation."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bertune.metrics.tallies import Measure

# A gold label and the answer in its place. None is no label.
Pair = tuple[str | None, str | None]
# Stands for the answer where an entity has the right type and other words.
WRONG_BOUNDARY = "(wrong boundary)"


def shortened(text: str, most: int) -> str:
    """Its first `most` characters, and a mark if there are more."""
    return text if len(text) <= most else f"{text[:most]}…"


class Sample(NamedTuple):
    """An example as a reader sees it. `labels` count towards the balance; `gold` is its whole answer, if it has one."""

    texts: Sequence[str]
    labels: Sequence[str] = ()
    gold: str | None = None


class Mark(NamedTuple):
    """Characters of a case's last text. `side` is `gold` or `answer`."""

    start: int
    end: int
    side: str
    label: str = ""


class Fault(NamedTuple):
    """One thing that is wrong with an answer. `probability` is the model's for `label`.

    `pair` has the labels that it is a fault of, by which a page filters.
    """

    kind: str
    label: str
    probability: float | None = None
    pair: Pair = (None, None)


class AnswerPart(NamedTuple):
    text: str
    is_right: bool


@dataclass
class Case:
    """What is resampled as one: an example, or a query.

    `baseline` has the tallies of the trivial answer. `severity` orders the errors, and is None for a right answer.
    `shown` stands in for the sample's texts in their list. `confusions` are its wrong pairs of labels.
    `answer_parts` make up an answer that may be partly right.
    """

    id: Any
    sample: Sample
    tallies: dict[str, float] = field(default_factory=dict)
    baseline: Mapping[str, float] = field(default_factory=dict)
    answer: str = ""
    severity: float | None = None
    marks: Sequence[Mark] = ()
    shown: Sequence[str] | None = None
    faults: Sequence[Fault] = ()
    confusions: Sequence[Pair] = ()
    explanation: Mapping[str, Any] | None = None
    is_truncated: bool = False
    answer_parts: Sequence[AnswerPart] = ()

    def answer_in_parts(self, parts: Iterable[tuple[str, bool]], separator: str) -> None:
        """Each part is a text, and whether it is right."""
        self.answer_parts = [AnswerPart(separator + text if n else text, x) for n, (text, x) in enumerate(parts)]
        self.answer = "".join(part.text for part in self.answer_parts)


class Decisions(NamedTuple):
    """Claims that a threshold may accept. `positives` is how many true ones there are to find."""

    meaning: str
    probabilities: Any
    truths: Any
    positives: int


class Claim(NamedTuple):
    """A label that the model gave, to a text or to an entity."""

    label: str
    probability: float
    is_right: bool


class LabelGroup(NamedTuple):
    """Labels whose tallies begin with `prefix`. `confusions` counts (gold, answer), where None is no label.

    `note` stands above the matrix, and tells of a way of counting that its reader would not expect.
    """

    title: str
    prefix: str
    confusions: collections.Counter[Pair]
    note: str = ""


@dataclass
class Review:
    """`choices` are a classifier's [N, C] probabilities and [N] gold ids. `points` are a regression's (gold, value).

    `baseline` says what gave the cases' own, and follows `baseline_name` and "is". `has_untuned` says that a
    pre-trained model can do the task as it is, and so is a baseline too. With `choices`, there is one of `claims` for
    each case.
    """

    cases: list[Case]
    measures: dict[str, Measure] = field(default_factory=dict)
    baseline: str | None = None
    unit: str = "examples"
    severity: str = "Confidence"
    errors_title: str = "Errors"
    groups: Sequence[LabelGroup] = ()
    choices: tuple[Any, Any] | None = None
    decisions: Decisions | None = None
    points: Sequence[tuple[float, float]] = ()
    shows_gains: bool = False
    baseline_name: str = "the baseline"
    has_untuned: bool = False
    claims: Sequence[Claim] | None = None
