"""A head that is one linear layer, in NumPy, so that it can be fitted on frozen vectors.

N is the number of vectors, and K the layer's outputs.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from threadpoolctl import ThreadpoolController

# Below this many multiplications for a product, threads mostly wait for each other, and on a busy machine for long.
_WORTH_THREADS = 2**28

# It looks through the process's libraries, which takes longer than a small fit.
_thread_pools = functools.cache(ThreadpoolController)


class LinearLayer(abc.ABC):
    """With `is_by_token`, it reads each token's vector and not the pooled one."""

    # Whether each vector has exactly one of the labels.
    is_exclusive = False
    # How far a logit should move for a slope of 1. A probability's loss is at most a quarter as curved as a number's.
    usual_step = 4.0

    def __init__(self, units: int, class_weights: Sequence[float] | None = None, is_by_token: bool = False) -> None:
        self.units = units
        self.is_by_token = is_by_token
        self._class_weights = np.array(class_weights or [1] * units, np.float32)

    def examples(self, vectors: Any, labels: Any) -> tuple[Any, Any]:
        """The vectors that have a label, and their targets, [N, K]."""
        return vectors, np.float32(labels).reshape(-1, self.units)

    def soft_targets(self, outputs: Any) -> Any:
        """Those for a teacher's outputs, [N, K]."""
        return np.float32(outputs) * (self._class_weights if self.is_exclusive else 1)

    def loss(self, logits: Any, targets: Any, row_weights: Any = None) -> tuple[float, Any]:
        """Its sum, and its slope at each of the logits, [N, K]."""
        losses, slopes = self._losses(logits, targets)
        if row_weights is not None:
            losses, slopes = losses * row_weights[:, None], slopes * row_weights[:, None]
        return float(losses.sum(dtype=float)), slopes

    @abc.abstractmethod
    def _losses(self, logits: Any, targets: Any) -> tuple[Any, Any]:
        """With their slopes, each [N, K]."""

    def noise(self, loss: float, rows: float) -> float:
        """What a summed loss is divided by to be a negative log-likelihood."""
        return 1.0

    @abc.abstractmethod
    def score(self, logits: Any, targets: Any) -> tuple[str, float]:
        """A metric's name and value, which is 1 where nothing is wrong."""


class SoftmaxLayer(LinearLayer):
    is_exclusive = True

    def examples(self, vectors: Any, labels: Any) -> tuple[Any, Any]:
        is_known = labels >= 0
        return vectors[is_known], (labels[is_known, None] == np.arange(self.units)) * self._class_weights

    def _losses(self, logits: Any, targets: Any) -> tuple[Any, Any]:
        logs = log_softmax(logits, axis=1)
        return -(targets * logs), np.exp(logs) * targets.sum(1, keepdims=True) - targets

    def score(self, logits: Any, targets: Any) -> tuple[str, float]:
        answers, golds = logits.argmax(1), targets.argmax(1)
        if not self.is_by_token:
            return "accuracy", float(np.mean(answers == golds))
        # Most words have the tag of nothing, which is left out of the count.
        usual = np.bincount(golds).argmax()
        found = np.sum((answers == golds) & (golds != usual))
        return "F1 of words", float(2 * found / max(np.sum(answers != usual) + np.sum(golds != usual), 1))


class SigmoidLayer(LinearLayer):
    def _losses(self, logits: Any, targets: Any) -> tuple[Any, Any]:
        present, absent = targets * self._class_weights, 1 - targets
        losses = present * np.logaddexp(0, -logits) + absent * np.logaddexp(0, logits)
        return losses, (present + absent) * expit(logits) - present

    def score(self, logits: Any, targets: Any) -> tuple[str, float]:
        # The threshold is the one that chooses as many labels as there are, since a fit on few rows is timid.
        surest = np.argsort(-logits, axis=None, kind="stable")[: int(targets.sum())]
        return "micro-F1", float(targets.ravel()[surest].sum() / max(len(surest), 1))


class SquaredErrorLayer(LinearLayer):
    usual_step = 1.0

    def _losses(self, logits: Any, targets: Any) -> tuple[Any, Any]:
        return np.square(logits - targets) / 2, logits - targets

    def noise(self, loss: float, rows: float) -> float:
        return max(2 * loss / max(rows, 1), 1e-4)

    def score(self, logits: Any, targets: Any) -> tuple[str, float]:
        return "R²", float(1 - np.square(logits - targets).mean() / (targets.var() or 1))


def fitted_weights(
    inputs: Any, units: int, loss: Callable[[Any], tuple[float, Any]], variance: float, most_steps: int
) -> Any:
    """Those that minimize the loss of `inputs @ weights`, [H + 1, K]. The last column of `inputs` is all ones.

    `variance` is what is expected of a weight, and so sets the penalty on its square.
    """
    # The bias is held only enough to stay finite for a label that no row has.
    penalty = np.array([*[1 / variance] * (inputs.shape[1] - 1), 0.01], inputs.dtype)[:, None]

    def loss_and_gradient(flat: Any) -> tuple[float, Any]:
        weights = flat.reshape(-1, units).astype(inputs.dtype)
        total, slopes = loss(inputs @ weights)
        gradient = inputs.T @ slopes + penalty * weights
        return total + float((penalty * weights**2).sum()) / 2, gradient.ravel().astype(float)

    start = np.zeros(penalty.size * units)
    with _thread_pools().limit(limits=1 if inputs.size * units < _WORTH_THREADS else None, user_api="blas"):
        found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": most_steps})
    return found.x.reshape(-1, units)
