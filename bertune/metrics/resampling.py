"""How much of a score, or of a difference between two, is the luck of the examples. The draws are seeded."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bertune.metrics.tallies import Array, Measure, Tallies

RESAMPLES = 2000
# Below this p, a difference is more than noise.
LEVEL = 0.05

_BLOCK_VALUES = 2**21
# Sums in another order differ by this much.
_ROUNDING = 1e-12

Rows = Sequence[Mapping[str, float]]


class Difference(NamedTuple):
    """The second side's score less the first's, with its 95% interval."""

    first: float
    second: float
    low: float
    high: float
    p_value: float


def _blocks(size: int, width: int) -> Iterator[int]:
    step = max(_BLOCK_VALUES // max(size, width), 1)
    return (min(step, RESAMPLES - start) for start in range(0, RESAMPLES, step))


def _bootstrap_weights(size: int, width: int) -> Iterator[Array]:
    random = np.random.RandomState(0)
    for count in _blocks(size, width):
        drawn = random.randint(size, size=(count, size)) + size * np.arange(count)[:, None]
        yield np.bincount(drawn.ravel(), minlength=count * size).reshape(count, size).astype(float)


def whole(tallies: Tallies, measure: Measure) -> float:
    return float(tallies.measure(measure, np.ones([1, tallies.size]))[0])


def intervals(tallies: Tallies, measures: Mapping[str, Measure]) -> dict[str, list[float]]:
    """The middle 95% of the bootstrap's scores, where it has one."""
    blocks = [
        [tallies.measure(x, weights) for x in measures.values()]
        for weights in _bootstrap_weights(tallies.size, tallies.width)
    ]
    return {
        name: np.nanpercentile(np.concatenate(own), [2.5, 97.5]).tolist()
        for name, *own in zip(measures, *blocks, strict=True)
    }


def difference(first: Sequence[Rows], second: Sequence[Rows], measure: Measure) -> Difference:
    """Each side has the rows of one or more trials, all of the same examples in the same order.

    One run against one is a permutation test that swaps their answers example by example. With trials, their spread is
    added to that of the examples, and the test is Welch's.
    """
    sides = [[Tallies(rows) for rows in side] for side in (first, second)]
    scores = [[whole(trial, measure) for trial in side] for side in sides]
    means, size = [float(np.mean(own)) for own in scores], len(first[0])
    differences = []
    for weights in _bootstrap_weights(size, sides[0][0].width):
        before, after = (np.mean([trial.measure(measure, weights) for trial in side], 0) for side in sides)
        differences.append(after - before)
    resampled = np.concatenate(differences)
    resampled = resampled[~np.isnan(resampled)]
    gap = means[1] - means[0]
    if len(first) == len(second) == 1:
        low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
        return Difference(means[0], means[1], low, high, permutation_p(first[0], second[0], measure, gap))
    return Difference(means[0], means[1], *_welch(scores, gap, float(np.var(resampled))))


def permutation_p(first: Rows, second: Rows, measure: Measure, gap: float) -> float:
    """How often swapping the two sides' answers at random gives a difference as large as `gap`."""
    both, random, as_large = Tallies([*first, *second]), np.random.RandomState(0), 0
    for count in _blocks(both.size, both.width):
        swapped = random.randint(2, size=(count, both.size // 2)).astype(float)
        weights = np.hstack([swapped, 1 - swapped])
        gaps = both.measure(measure, weights) - both.measure(measure, 1 - weights)
        as_large += int((np.abs(gaps) >= abs(gap) * (1 - 1e-9) - _ROUNDING).sum())
    return (as_large + 1) / (RESAMPLES + 1)


def _welch(scores: list[list[float]], gap: float, example_variance: float) -> tuple[float, float, float]:
    from scipy import stats

    # A side of one run is taken to vary as the other's trials do.
    several = [own if len(own) > 1 else max(scores, key=len) for own in scores]
    parts = [float(np.var(like, ddof=1)) / len(own) for like, own in zip(several, scores, strict=True)]
    variance = sum(parts) + example_variance
    if variance <= _ROUNDING**2:
        return gap, gap, float(abs(gap) <= _ROUNDING)
    freedom = variance**2 / max(
        sum(x**2 / (len(like) - 1) for x, like in zip(parts, several, strict=True)), variance**2 / 1e6
    )
    margin = float(stats.t.ppf(0.975, freedom)) * variance**0.5
    return gap - margin, gap + margin, float(2 * stats.t.sf(abs(gap) / variance**0.5, freedom))


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected for being several."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)[np.argsort(order)].tolist()
