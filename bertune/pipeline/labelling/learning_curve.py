"""Would more labels help? The linear start's fit is repeated on fewer rows, and scored on rows that it has not seen."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bertune import storage
from bertune.modeling.heads.linear_layers import LinearLayer

FORMAT_VERSION = 1
FILE_NAME = "learning_curve.json"

_FOLDS, _SHARES = 5, (1 / 8, 1 / 4, 1 / 2, 1)
_FEWEST_RECORDS = 40
# Folds are scored until they hold this many records.
_ENOUGH_SCORED = 600
_SMALL_GAIN = 0.01


def learning_curve(
    layer: LinearLayer, vectors: Any, targets: Any, owners: Any, rows: int, fit: Callable[[Any, Any], tuple[Any, Any]]
) -> dict[str, Any] | None:
    """None where there are too few records.

    Args:
        layer: The head.
        vectors: [N, H], of records or of their tokens.
        targets: [N, K].
        owners: The number of each vector's record. The records are in a random order.
        rows: How many labelled rows the run has, of which these may be a sample.
        fit: Gives weights and a bias for vectors and targets.
    """
    if len(np.unique(owners)) < _FEWEST_RECORDS:
        return None
    records = int(owners.max()) + 1
    folds = min(_FOLDS, math.ceil(_ENOUGH_SCORED * _FOLDS / records))
    is_scored, points = owners % _FOLDS < folds, []
    for share in _SHARES:
        logits = np.zeros(targets.shape, np.float32)
        for fold in range(folds):
            is_hidden = owners % _FOLDS == fold
            # Each fold takes another part of the rows, which evens out the luck of a small one.
            is_used = ~is_hidden & ((owners + fold * records // _FOLDS) % records < share * records)
            if not is_used.any():
                return None
            weights, bias = fit(vectors[is_used], targets[is_used])
            logits[is_hidden] = vectors[is_hidden] @ weights + bias
        metric, score = layer.score(logits[is_scored], targets[is_scored])
        points.append([round(share * records * (1 - 1 / _FOLDS)), round(score, 4)])
    gain = _gain_of_doubling(points, rows)
    curve = {"metric": metric, "points": points, "rows": rows, "scored_rows": len(np.unique(owners[is_scored]))}
    return curve | {"gain_of_doubling": round(gain, 4), "would_help": gain >= _SMALL_GAIN}


def _gain_of_doubling(points: list[list[Any]], rows: int) -> float:
    """An error tends to fall as a power of the rows. The last three points give that power."""
    sizes, scores = np.array(points[1:]).T
    slope, offset = np.polyfit(np.log(sizes), np.log(np.maximum(1 - scores, 1e-3)), 1)
    return max(float(np.exp(offset) * rows**slope * (1 - 2**slope)), 0.0)


def write_curve(folder: Path, curve: dict[str, Any] | None) -> None:
    if curve is None:
        storage.remove(folder / FILE_NAME)
    else:
        storage.write_json(folder / FILE_NAME, {"format_version": FORMAT_VERSION, **curve})


def read_curve(folder: Path) -> dict[str, Any] | None:
    return storage.read_stored(folder / FILE_NAME, FORMAT_VERSION)
