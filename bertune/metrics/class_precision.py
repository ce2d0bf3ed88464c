"""The precision that each class's answers can be promised on new rows, by the least confidence that is taken.

What was measured on a few rows is no promise: the cutoff that just reaches a precision there misses it on new rows
about every other time. So the promise is the lower end of a one-sided interval. For two classes that is Clopper and
Pearson's. Among many, each has few rows, and the others lend it theirs as far as the classes are shown to be alike.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# The chance that a precision lies below its bound.
RISK = 0.05

# Even in log-odds, from 0.047 to 0.99995. Trying every confidence would give luck more tries.
_CUTOFFS = np.concatenate([[0], 1 / (1 + np.exp(-np.arange(-30, 101) / 10))])
# How many answers the other classes may count for.
_STRENGTHS = (1, 2, 4, 8, 16, 32, 64, 128)
_CURVE_POINTS = 20


class ClassPrecision(NamedTuple):
    """Both lists have rows of [least confidence, precision, share of the class's `answers` that reach it].

    In `measured`, the precision is that of these answers. In `promised` it is for new rows, and rises.
    """

    answers: int
    measured: list[list[float]]
    promised: list[list[float]]


def by_class(
    labels: Sequence[str], confidences: Array, truths: Array, pooled: Sequence[Sequence[float]]
) -> dict[str, ClassPrecision]:
    """From each answer's label, confidence and truth. No cutoff is below that of `pooled` for its precision."""
    names = sorted(set(labels))
    places = {name: place for place, name in enumerate(names)}
    cells = np.array([places[label] for label in labels], int), np.searchsorted(_CUTOFFS, confidences, "right") - 1
    counts = np.zeros([2, len(names), len(_CUTOFFS)])
    np.add.at(counts[0], cells, 1)
    np.add.at(counts[1], cells, truths)
    taken, right = np.cumsum(counts[..., ::-1], -1)[..., ::-1]  # each [classes, cutoffs]
    lent_right, lent_wrong = _lent(taken, right)
    starts, precisions, _ = np.transpose(pooled)
    of_all = precisions[np.searchsorted(starts, _CUTOFFS, "right") - 1]

    found = {}
    for place, name in enumerate(names):
        # A cutoff stays just under an answer that was seen, since nothing is known of less sure ones.
        at = np.flatnonzero(counts[0, place])
        own, good = taken[place, at], right[place, at]
        bounds = _lower_bounds(good, own - good, lent_right[place, at], lent_wrong[place, at])
        promised = np.floor(np.minimum(bounds, of_all[at]) * 1000) / 1000
        _, rising = np.unique(np.maximum.accumulate(promised), return_index=True)
        _, spread = np.unique(np.ceil(own / own[0] * _CURVE_POINTS), return_index=True)
        rows = (np.stack([_CUTOFFS[at], x, own / own[0]], 1) for x in (good / own, promised))
        found[name] = ClassPrecision(int(own[0]), next(rows)[spread].tolist(), next(rows)[rising].tolist())
    return found


def _lower_bounds(right: Array, wrong: Array, lent_right: Array, lent_wrong: Array) -> Array:
    """At least one more answer is taken to be wrong. No class is promised more than its own answers had."""
    from scipy.special import betaincinv

    bounds = betaincinv(np.maximum(right + lent_right, 1e-9), wrong + np.maximum(lent_wrong, 1), RISK)
    return np.minimum(bounds, right / (right + wrong))


def _lent(taken: Array, right: Array) -> tuple[Array, Array]:
    """The right and the wrong answers that the other classes count for, each [classes, cutoffs].

    The classes' precisions are taken to be drawn from one beta distribution, the one that best fits their counts.
    """
    from scipy.special import betaln

    # Each class counts alike in the mean, or a large one would speak for all the rare ones.
    is_seen, own = taken > 0, right / np.maximum(taken, 1)
    others = is_seen.sum(0) - is_seen
    mean = np.clip(own.sum(0) / np.maximum(is_seen.sum(0), 1), 1e-4, 1 - 1e-4)
    likelihoods = np.array(
        [
            (betaln(right + x * mean, taken - right + x * (1 - mean)) - betaln(x * mean, x * (1 - mean))).sum(0)
            for x in _STRENGTHS
        ]
    )
    strength = np.array(_STRENGTHS)[likelihoods.argmax(0)]
    # It takes many classes to show that they are alike, and one other shows nothing.
    lent = np.minimum(strength, np.maximum(others - 1, 0))
    of_others = (own.sum(0) - own) / np.maximum(others, 1)
    return lent * of_others, lent * (1 - of_others)
