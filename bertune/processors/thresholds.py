"""Labels that are chosen where their probability reaches a threshold, and the score of such a choice."""

from typing import Any

import numpy as np
import numpy.typing as npt

DEFAULT_THRESHOLD = 0.5

Marks = npt.NDArray[np.bool_]  # [examples, labels]


def marks_f1(gold: Marks, chosen: Marks, axis: int | None = None) -> Any:
    return 2 * (gold & chosen).sum(axis) / np.maximum(gold.sum(axis) + chosen.sum(axis), 1)


def two_class_f1(gold: Marks, is_second: npt.NDArray[np.bool_]) -> float:
    """The mean of both classes' F1, where each example is answered with one of them."""
    return float(np.mean(marks_f1(gold, np.stack([~is_second, is_second], 1), axis=0)))
