"""What a task tells the report about an evaluation."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bertune.metrics.tallies import Measure

# A gold label and the answer in its place. None is no label.
Pair = tuple[str | None, str | None]
# Stands for the answer where an entity has the right type and other words.
WRONG_BOUNDARY = "(wrong boundary)"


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
    """One thing that is wrong with an answer. `probability` is the model's for `label`."""

    kind: str
    label: str
    probability: float | None = None


@dataclass
class Case:
    """What is resampled as one: an example, or a query.

    `baseline` has the tallies of the trivial answer. `severity` orders the errors, and is None for a right answer.
    `shown` stands in for the sample's texts in their list. `confusions` are its wrong pairs of labels.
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


class Decisions(NamedTuple):
    """Claims that a threshold may accept. `positives` is how many true ones there are to find."""

    meaning: str
    probabilities: Any
    truths: Any
    positives: int


class LabelGroup(NamedTuple):
    """Labels whose tallies begin with `prefix`. `confusions` counts (gold, answer), where None is no label."""

    title: str
    prefix: str
    confusions: collections.Counter[Pair]


@dataclass
class Review:
    """`choices` are a classifier's [N, C] probabilities and [N] gold ids. `points` are a regression's (gold, value)."""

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
