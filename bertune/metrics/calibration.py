"""Whether probabilities mean what they say, and what a threshold on them buys."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

_BINS = 10
_SMALLEST = 1e-12
# The temperature is looked for within this factor of 1.
_RANGE = 20


def heated(probabilities: Array, temperature: float) -> Array:
    """[N, C], as if the logits had been divided by `temperature`."""
    logits = np.log(np.maximum(probabilities, _SMALLEST)) / temperature
    shares = np.exp(logits - logits.max(1, keepdims=True))
    return shares / shares.sum(1, keepdims=True)


def fit_temperature(probabilities: Array, gold: Array) -> float:
    """The one with the least cross-entropy. A `gold` of -1 is left out."""
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    logits, known = np.log(np.maximum(probabilities[gold >= 0], _SMALLEST)), gold[gold >= 0]
    if not len(known):
        return 1.0
    own = logits[np.arange(len(known)), known]

    def loss(log_temperature: float) -> float:
        return float(np.mean(logsumexp(logits / np.exp(log_temperature), axis=1) - own / np.exp(log_temperature)))

    bounds = (-np.log(_RANGE), np.log(_RANGE))
    return float(np.exp(minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-3}).x))


def reliability(confidences: Array, truths: Array) -> dict[str, Any]:
    """`bins` of [mean confidence, share that is true, count], and their expected calibration `error`."""
    numbers = np.minimum((confidences * _BINS).astype(int), _BINS - 1)
    masks = [numbers == number for number in np.unique(numbers)]
    bins = [[float(confidences[mask].mean()), float(truths[mask].mean()), int(mask.sum())] for mask in masks]
    return {"bins": bins, "error": sum(abs(said - true) * count for said, true, count in bins) / len(truths)}


def cutoffs(confidences: Array, truths: Array) -> list[list[float]]:
    """[least confidence, precision, share taken], rising. No lower confidence gives that precision, in thousandths."""
    order = np.argsort(confidences)
    values, firsts = np.unique(confidences[order], return_index=True)
    taken = len(order) - firsts
    precisions = np.cumsum(truths[order][::-1])[::-1][firsts] / taken
    _, places = np.unique(np.maximum.accumulate(np.floor(precisions * 1000 + 1e-9)), return_index=True)
    # Halfway to the next lower one, since another batch may round a confidence otherwise.
    values = np.concatenate([[0], (values[:-1] + values[1:]) / 2])
    return np.stack([values, precisions, taken / len(order)], 1)[places].tolist()


def by_threshold(confidences: Array, truths: Array, positives: int) -> list[dict[str, float]]:
    """Of taking all that reach each threshold. `positives` may be more than the truths that were offered."""
    rows = []
    for threshold in (step / 20 for step in range(20)):
        if taken := int((is_taken := confidences >= threshold).sum()):
            right = int(truths[is_taken].sum())
            scores = {
                "precision": right / taken,
                "recall": right / max(positives, 1),
                "f1": 2 * right / (taken + positives),
            }
            rows.append({"threshold": threshold, "taken": taken, **scores})
    return rows


def heated_claims(claimed: Array, temperature: float, choices: Array | None = None) -> Array:
    """[N] probabilities, each from its row of the [N, C] `choices`, or without those of a claim that stands alone."""
    from scipy.special import logsumexp

    def logits(shares: Array) -> Array:
        return np.log(np.maximum(shares.astype(float), _SMALLEST)) / temperature

    rows = np.stack([1 - claimed, claimed], 1) if choices is None else choices
    # In parts, since 10,000 labels make a large matrix.
    totals = [logsumexp(logits(part), axis=1) for part in np.array_split(rows, rows.size // 2**22 + 1) if len(part)]
    return np.exp(logits(claimed) - np.concatenate(totals or [[]]))
