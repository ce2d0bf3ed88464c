"""Guesses labels from a frozen model's vectors: a linear fit, whose answers each text then shares with its neighbours.

N is the number of texts, H the size of a vector, and K the number of labels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from bertune.modeling.heads.linear_layers import LinearLayer, SigmoidLayer, SoftmaxLayer, fitted_weights
from bertune.pipeline.labelling.wording import wording_vectors

# These were chosen on held-out training rows of seven data sets, on which results change little around them.
_NEIGHBOURS, _ROUNDS_OF_SHARING, _SHARE_OF_WORDING = 12, 8, 0.2
_SHARED_OF_A_VECTOR, _SHARED_OF_AN_ANSWER = 0.7, 0.85
# A text's own vector keeps this say, since its neighbours may be like it in ways that do not matter.
_OWN_SHARE = 0.3
# A label that is known counts as this many guesses, and a class's name as this many labelled rows.
_WEIGHT_OF_KNOWN, _WEIGHT_OF_NAME = 5, 2
_VARIANCE, _STEPS_OF_A_FIT = 20, 25
# Errors add to the variance of the classes' relative sizes about this many times the share of texts in dispute.
_VARIANCE_OF_DISPUTES = 2
_MOST_EVENING = 0.7
# Where classes have only their names, the fit is repeated on this share of each one's surest guesses.
_RELEARNED_SHARES, _RELEARNED_ROWS_A_CLASS, _MOST_RELEARNED = (0.4, 0.7), 10, 3000
_TEXTS_AT_ONCE = 512


class Known(NamedTuple):
    """The texts whose labels are known: their `places` among all, their `targets`, [., K], and which are names."""

    places: Any
    targets: Any
    is_name: Any

    def without(self, numbers: Any) -> "Known":
        return Known(*(np.delete(own, numbers, axis=0) for own in self))

    @property
    def rows_a_label(self) -> Any:
        return self.targets[~self.is_name].sum(0)


def unit_vectors(vectors: Any) -> Any:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


class Neighbourhood:
    """Texts, each tied to its nearest in meaning and wording. With `is_exclusive`, a text has exactly one label."""

    def __init__(self, vectors: Any, texts: Sequence[str], is_exclusive: bool = True) -> None:
        self.is_exclusive = is_exclusive
        self._meanings = unit_vectors(np.float32(vectors - vectors.mean(0)))  # [N, H]
        wordings = unit_vectors(wording_vectors(texts))
        parts = [
            (1 - _SHARE_OF_WORDING) ** 0.5 * self._meanings,
            _SHARE_OF_WORDING**0.5 * (wordings - wordings.mean(0)),
        ]
        self._vectors = unit_vectors(np.column_stack(parts))
        self._ties = _ties(self._vectors)
        self._smoothed = unit_vectors(self._shared(self._vectors, _SHARED_OF_A_VECTOR))

    def alone(self, known: Known) -> Any:
        """The probabilities, [N, K], of a fit that makes no use of the unlabelled texts."""
        return self._fitted(self._meanings[known.places], _weighted(known, self.is_exclusive), self._meanings)

    def together(self, known: Known, alone: Any) -> Any:
        """The probabilities, [N, K], with the help of the neighbours."""
        found = self._blended(known, alone)
        return _evened(found, _evening(found, alone, known)) if self.is_exclusive else found

    def guesses(self, known: Known) -> Any:
        """As `together`, and better where some classes have no labelled row."""
        alone = self.alone(known)
        if not self.is_exclusive or known.rows_a_label.all():
            return self.together(known, alone)
        found = self._blended(known, alone)
        evening = _evening(found, alone, known)
        for number, share in enumerate(_RELEARNED_SHARES, 1):
            found = _evened(found, evening)
            surest = np.setdiff1d(surest_of_each_class(found, share), known.places)
            surest = np.random.RandomState(number).permutation(surest)[:_MOST_RELEARNED]
            targets = _likeliest(found[surest])
            targets *= number * _RELEARNED_ROWS_A_CLASS / (targets.sum(0) + 1)
            inputs = self._vectors[np.concatenate([known.places, surest])]
            fitted = self._fitted(inputs, np.concatenate([_weighted(known, True), targets]), self._vectors)
            found = self._spread(fitted, known)
        return _evened(found, evening)

    def agreement(self, probabilities: Any) -> float:
        """How often neighbours have the same answer, from 0 for chance to 1 for always."""
        answers = _likeliest(probabilities)
        same, by_chance = ((self._ties @ answers) * answers).sum(1).mean(), np.square(answers.mean(0)).sum()
        return float((same - by_chance) / max(1 - by_chance, 1e-3))

    def _blended(self, known: Known, alone: Any) -> Any:
        # A name is unlike any text, so its neighbours would only blur it.
        inputs = np.where(known.is_name[:, None], self._vectors[known.places], self._smoothed[known.places])
        shared = self._spread(self._fitted(inputs, _weighted(known, self.is_exclusive), self._smoothed), known)
        blend = shared ** (1 - _OWN_SHARE) * alone**_OWN_SHARE
        return blend / blend.sum(1, keepdims=True) if self.is_exclusive else blend

    def _fitted(self, inputs: Any, targets: Any, asked: Any) -> Any:
        layer: LinearLayer = (SoftmaxLayer if self.is_exclusive else SigmoidLayer)(targets.shape[1])
        inputs = np.column_stack([inputs, np.ones(len(inputs), np.float32)])
        weights = fitted_weights(inputs, layer.units, lambda x: layer.loss(x, targets), _VARIANCE, _STEPS_OF_A_FIT)
        logits = asked @ np.float32(weights[:-1]) + np.float32(weights[-1])
        return softmax(logits, axis=1) if self.is_exclusive else expit(logits)

    def _spread(self, probabilities: Any, known: Known) -> Any:
        weights = np.ones((len(probabilities), 1), np.float32)
        probabilities[known.places], weights[known.places] = known.targets, _WEIGHT_OF_KNOWN
        sums = self._shared(np.column_stack([probabilities * weights, weights]), _SHARED_OF_AN_ANSWER)
        return sums[:, :-1] / sums[:, -1:]

    def _shared(self, values: Any, share: float) -> Any:
        found = values
        for _ in range(_ROUNDS_OF_SHARING):
            found = share * (self._ties @ found) + (1 - share) * values
        return found


def surest_of_each_class(probabilities: Any, share: float) -> Any:
    """Their places, in order."""
    order, classes = np.argsort(-probabilities.max(1), kind="stable"), probabilities.argmax(1)
    each = [order[classes[order] == number] for number in np.unique(classes)]
    return np.sort(np.concatenate([own[: int(np.ceil(share * len(own)))] for own in each]))


def _weighted(known: Known, is_exclusive: bool) -> Any:
    """Only a softmax's targets can carry a weight."""
    return known.targets * np.float32(np.where(known.is_name[:, None] & is_exclusive, _WEIGHT_OF_NAME, 1))


def _ties(vectors: Any) -> Any:
    """A sparse [N, N] whose rows sum to 1. A tie holds both ways, and is the stronger the nearer the neighbour."""
    size, nearest = len(vectors), []
    count = min(_NEIGHBOURS, size - 1)
    for start in range(0, size, _TEXTS_AT_ONCE):
        distances = -vectors[start : start + _TEXTS_AT_ONCE] @ vectors.T
        np.fill_diagonal(distances[:, start:], np.inf)
        found = np.argpartition(distances, count - 1, axis=1)[:, :count]
        nearest.append(np.take_along_axis(found, np.take_along_axis(distances, found, 1).argsort(1), 1))
    strengths = np.tile(np.arange(1, count + 1, dtype=np.float32) ** -0.5, size)
    ties = sparse.csr_matrix((strengths, np.concatenate(nearest).ravel(), np.arange(size + 1) * count), (size, size))
    ties += ties.T
    return sparse.diags(1 / np.asarray(ties.sum(1)).ravel()) @ ties


def _likeliest(probabilities: Any) -> Any:
    """[N, K], with a 1 for each text's likeliest label."""
    return np.float32(probabilities.argmax(1)[:, None] == np.arange(probabilities.shape[1]))


def _evening(together: Any, alone: Any, known: Known) -> float:
    """How far to even out the classes' sizes, where 1 is all the way.

    Errors make even classes look uneven, the more so the more texts the two fits dispute. Sizes that differ by far
    more than errors explain are taken to be true.
    """
    shares = np.delete(_likeliest(together), known.places, axis=0).mean(0)
    variance = float(np.var(shares * len(shares), ddof=1))
    by_errors = _VARIANCE_OF_DISPUTES * float(np.mean(together.argmax(1) != alone.argmax(1)))
    return _MOST_EVENING * (by_errors / max(variance, by_errors, 1e-9)) ** 2


def _evened(probabilities: Any, evening: float) -> Any:
    """Keeps a class with a telling name, or a lucky row, from swallowing those beside it."""
    factors = np.ones(probabilities.shape[1], np.float32)
    for _ in range(10):
        shares = probabilities.T @ (1 / (probabilities @ factors)) / len(probabilities)
        factors[:] = (len(shares) * shares + 1e-12) ** -evening
    scaled = probabilities * factors
    return scaled / scaled.sum(1, keepdims=True)
