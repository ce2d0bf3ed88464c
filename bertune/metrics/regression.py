"""Metrics of one number per example. A correlation with a constant is undefined, and given as 0."""

from collections.abc import Sequence

import numpy as np


def mean_squared_error(targets: Sequence[float], predictions: Sequence[float]) -> float:
    return float(np.mean(np.square(np.subtract(targets, predictions))))


def pearson(targets: Sequence[float], predictions: Sequence[float]) -> float:
    if np.ptp(targets) == 0 or np.ptp(predictions) == 0:
        return 0.0
    return float(np.corrcoef(targets, predictions)[0, 1])


def r_squared(targets: Sequence[float], predictions: Sequence[float]) -> float:
    """The share of the targets' variance that is explained."""
    return 1 - mean_squared_error(targets, predictions) / float(np.var(targets)) if np.ptp(targets) else 0.0


def spearman(targets: Sequence[float], predictions: Sequence[float]) -> float:
    from scipy.stats import rankdata

    return pearson(rankdata(targets), rankdata(predictions))
