"""Adds the network's scores to the table model's.

The network knows its training rows by heart, so only dev rows can show how far to trust it. An answer's score is

    base + a (words - base) + b (network - words) + c (table - words)

With shares of 1, 1 and 0 that is the network alone, and with 1, 0 and 1 the table model alone.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bertune.processors.columns.encoding import Array
from bertune.processors.columns.model import Reading, TableModel

if TYPE_CHECKING:
    from bertune.processors.columns.fitting import Goal

USUAL_SHARES = (1.0, 0.6, 1.0)
# The training rows have tested the first and the last, so few dev rows move those less.
_SPREADS, _MOST = (0.2, 0.3, 0.2), (2, 2, 2)
_FOLDS = 10


def parts_of(model: TableModel, network: Array, words: Array, readings: Sequence[Reading]) -> Array:
    """[3, N, K]."""
    return np.stack([words - model.base, network - words, model.scores(readings) - words])


def blended(model: TableModel, parts: Array, shares: Sequence[float]) -> Array:
    return model.base + np.tensordot(shares, parts, 1)


def weighed(model: TableModel, parts: Array, goal: "Goal") -> tuple[list[float], Array]:
    """The best shares, and each row's scores by the shares that the other rows chose. Those flatter no metric."""
    from bertune.processors.columns.fitting import Belief, best_shares

    def best_for(rows: Array) -> list[float]:
        return best_shares(goal.at(rows), model.base, parts[:, rows], Belief(USUAL_SHARES, _SPREADS, _MOST)).tolist()

    folds, scores = np.arange(parts.shape[1]) % _FOLDS, np.zeros(parts.shape[1:])
    for fold in np.unique(folds):
        scores[folds == fold] = blended(model, parts[:, folds == fold], best_for(folds != fold))
    return best_for(folds >= 0), scores
