"""Between a head's outputs and its scores, [K], which can be added up."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from bertune.processors.columns.encoding import Array
from bertune.processors.task import Window

# Past these, float32 has too few digits for two runtimes to agree on a logit, and a network is merely too sure.
_LEAST, _MOST = 1e-6, 0.999


class Link(abc.ABC):
    """It joins a long text's windows as the task's `decode` does."""

    @abc.abstractmethod
    def scores(self, windows: Sequence[Window]) -> Array: ...

    @abc.abstractmethod
    def outputs(self, scores: Array) -> dict[str, Any]: ...


class Softmax(Link):
    def scores(self, windows: Sequence[Window]) -> Array:
        return np.log(np.mean([window.outputs["probabilities"] for window in windows], 0, float) + _LEAST)

    def outputs(self, scores: Array) -> dict[str, Any]:
        return {"probabilities": np.float32(np.exp(scores - np.logaddexp.reduce(scores)))}


class Sigmoid(Link):
    def scores(self, windows: Sequence[Window]) -> Array:
        shares = np.max([window.outputs["probabilities"] for window in windows], 0).astype(float).clip(_LEAST, _MOST)
        return np.log(shares / (1 - shares))

    def outputs(self, scores: Array) -> dict[str, Any]:
        return {"probabilities": np.float32(np.exp(-np.logaddexp(0, -scores)))}


class Identity(Link):
    def scores(self, windows: Sequence[Window]) -> Array:
        return np.mean([[window.outputs["value"]] for window in windows], 0, float)

    def outputs(self, scores: Array) -> dict[str, Any]:
        return {"value": scores[0]}
