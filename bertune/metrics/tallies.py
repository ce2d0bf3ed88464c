"""Metrics as functions of what each example counts, so that R resamples of N examples are one matrix product.

A measure is a JSON list of a kind and its arguments. A label's tallies are `<prefix>gold:<label>`, and likewise
`answered` and `correct`. `rank:<label>` is where the example stands among all by that label's probability.
"""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from bertune.metrics import separation

Array = npt.NDArray[np.float64]
Measure = Sequence[Any]

_MAX_EXPONENT = 88


def label_tallies(
    gold: Iterable[str], answered: Iterable[str], correct: Iterable[str], prefix: str = ""
) -> dict[str, float]:
    sides = {"gold": gold, "answered": answered, "correct": correct}
    return dict(collections.Counter(f"{prefix}{side}:{label}" for side, labels in sides.items() for label in labels))


def rank_tallies(scores: Array, labels: Sequence[str]) -> list[dict[str, float]]:
    """From [N, C] scores. Ranks, as shares of N, put any two models on one scale, so a paired test can swap them."""
    from scipy.stats import rankdata

    shares = np.round(rankdata(scores, axis=0) / len(scores), 8)
    return [{f"rank:{label}": share for label, share in zip(labels, row, strict=True)} for row in shares.tolist()]


def _divided(above: Any, below: Any) -> Array:
    return np.divide(above, below, out=np.zeros_like(above, dtype=float), where=below > 0)


class Tallies:
    """Every method takes `weights`, [R, N]: how often each resample has each example."""

    def __init__(self, rows: Sequence[Mapping[str, float]]) -> None:
        from scipy import sparse

        self._columns: dict[str, int] = {}
        cells = [
            (self._columns.setdefault(x, len(self._columns)), n, y)
            for n, row in enumerate(rows)
            for x, y in row.items()
        ]
        columns, places, values = zip(*cells, strict=True) if cells else ((), (), ())
        # The last is all zeros, for a name that no example has.
        self._matrix = sparse.csr_array(
            (np.array(values, float), (columns, places)), (len(self._columns) + 1, len(rows))
        )
        self.size, self.width = len(rows), len(self._columns)

    def measure(self, measure: Measure, weights: Array) -> Array:
        """[R]. It is NaN for a resample that has no such score."""
        kind, *arguments = measure
        if kind in separation.NAMES:
            golds, ranks = (self._rows([f"{side}:{x}" for x in arguments]).toarray() for side in ("gold", "rank"))
            by_example = np.ascontiguousarray(weights.T)
            each = np.array([_separation(kind, x > 0, y, by_example) for x, y in zip(golds, ranks, strict=True)])
            counts = np.isfinite(each).sum(0)
            return np.where(counts > 0, _divided(np.nansum(each, 0), counts), np.nan)
        if kind in ("mean", "exp"):
            above, below, scale = arguments
            mean = scale * _divided(*self._totals([above, below], weights))
            return np.exp(np.minimum(mean, _MAX_EXPONENT)) if kind == "exp" else mean
        if kind in ("pearson", "spearman"):
            first, second = (
                _ranks(x, weights) if kind == "spearman" else x[None] for x in self._rows(arguments).toarray()
            )
            return _correlation(first, second, weights)
        if kind == "r2":
            golds, squared_errors = self._rows(arguments).toarray()
            return _explained(golds, squared_errors, weights)
        prefix, *only = arguments
        gold, answered, correct = self.by_label(prefix, only or self.labels(prefix), weights)
        if kind == "macro_f1":
            return _divided(_divided(2 * correct, gold + answered).sum(0), (gold + answered > 0).sum(0))
        if kind == "mcc":
            total = gold.sum(0)
            spread = (total**2 - (gold**2).sum(0)) * (total**2 - (answered**2).sum(0))
            return _divided(correct.sum(0) * total - (gold * answered).sum(0), np.sqrt(np.maximum(spread, 0)))
        below = {"precision": answered, "recall": gold, "f1": (gold + answered) / 2}[kind]
        return _divided(correct.sum(0), below.sum(0))

    def can_measure(self, measure: Measure) -> bool:
        """A baseline may give answers and no ranks."""
        return measure[0] not in separation.NAMES or any(name.startswith("rank:") for name in self._columns)

    def labels(self, prefix: str) -> list[str]:
        starts = (f"{prefix}gold:", f"{prefix}answered:")
        return sorted({name.partition(":")[2] for name in self._columns if name.startswith(starts)})

    def by_label(self, prefix: str, labels: Sequence[str], weights: Array) -> list[Array]:
        """Gold, answered and correct, each [labels, R]."""
        return [
            self._totals([f"{prefix}{side}:{x}" for x in labels], weights) for side in ("gold", "answered", "correct")
        ]

    def _rows(self, names: Sequence[str]) -> Any:
        return self._matrix[np.array([self._columns.get(name, self.width) for name in names], int)]

    def _totals(self, names: Sequence[str], weights: Array) -> Array:
        return self._rows(names) @ weights.T


def _separation(kind: str, truths: npt.NDArray[np.bool_], ranks: Array, weights: Array) -> Array:
    """[R], from `weights` of [N, R]. Both curves turn only at the ranks that the class's own examples have."""
    from scipy import sparse

    levels = np.unique(-ranks[truths])
    # From the top: the others above the first level, the others on it, the class's own on it, and so on.
    groups = 3 * np.searchsorted(levels, -ranks) + np.isin(-ranks, levels) + truths
    grouping = sparse.csr_array(
        (np.ones(len(ranks)), (groups, np.arange(len(ranks)))), (3 * len(levels) + 1, len(ranks))
    )
    sums = grouping @ weights
    own, tied = sums[2::3], sums[1::3]
    others, positives = np.cumsum(sums[:-1:3] + tied, 0), own.sum(0)
    negatives = sums.sum(0) - positives
    if kind == "roc_auc":
        each = 1 - _divided(others - tied / 2, negatives)
    else:
        each = _divided(np.cumsum(own, 0), np.cumsum(own, 0) + others)
    return np.where(positives * negatives > 0, _divided((own * each).sum(0), positives), np.nan)


def _explained(golds: Array, squared_errors: Array, weights: Array) -> Array:
    shares = _divided(weights, weights.sum(1, keepdims=True))
    variance = (shares * (golds - (shares @ golds)[:, None]) ** 2).sum(1)
    # Rounding leaves a constant a tiny variance.
    return (1 - _divided(shares @ squared_errors, variance)) * (variance > 1e-24 * np.abs(golds).max() ** 2)


def _ranks(values: Array, weights: Array) -> Array:
    """[R, N], with ties at their mean."""
    order = np.argsort(values, kind="stable")
    _, firsts, groups = np.unique(values[order], return_index=True, return_inverse=True)
    counts = np.add.reduceat(weights[:, order], firsts, axis=1)
    return (np.cumsum(counts, axis=1) - counts / 2)[:, groups[np.argsort(order)]]


def _correlation(first: Array, second: Array, weights: Array) -> Array:
    shares = _divided(weights, weights.sum(1, keepdims=True))
    x, y = (side - (shares * side).sum(1, keepdims=True) for side in (first, second))
    spreads = [np.sqrt((shares * side**2).sum(1)) for side in (x, y)]
    # Rounding leaves a constant a tiny spread.
    varies = (spreads[0] > 1e-12 * np.abs(first).max()) & (spreads[1] > 1e-12 * np.abs(second).max())
    return _divided((shares * x * y).sum(1), spreads[0] * spreads[1] * varies)
