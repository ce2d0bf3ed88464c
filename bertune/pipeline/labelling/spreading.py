"""Guesses labels from a frozen model's vectors: a linear fit, whose answers each text then shares with its neighbours.

N is the number of texts, H the size of a vector, and K the number of labels.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from bertune.modeling.heads.linear_layers import LinearLayer, SigmoidLayer, SoftmaxLayer, fitted_weights

# These were chosen on held-out training rows of six data sets, on which results change little around them.
_NEIGHBOURS, _ROUNDS_OF_SHARING = 12, 8
_SHARED_OF_A_VECTOR, _SHARED_OF_AN_ANSWER = 0.7, 0.85
# A text's own vector keeps this say, since its neighbours may be like it in ways that do not matter.
_OWN_SHARE = 0.3
# A label that is known counts as this many guesses, and a class's name as this many labelled rows.
_WEIGHT_OF_KNOWN, _WEIGHT_OF_NAME = 5, 2
_VARIANCE, _STEPS_OF_A_FIT = 20, 25
# How far the classes' sizes are moved towards those expected, where 1 is all the way.
_BALANCING = 0.7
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
    """Texts, each tied to its nearest. With `is_exclusive`, a text has exactly one label."""

    def __init__(self, vectors: Any, is_exclusive: bool = True) -> None:
        self.vectors = unit_vectors(np.float32(vectors - vectors.mean(0)))  # [N, H]
        self.is_exclusive = is_exclusive
        self._ties = _ties(self.vectors)
        self.smoothed = unit_vectors(self._shared(self.vectors, _SHARED_OF_A_VECTOR))

    def alone(self, known: Known) -> Any:
        """The probabilities, [N, K], of a fit that makes no use of the unlabelled texts."""
        return self._fitted(self.vectors[known.places], _weighted(known, self.is_exclusive), self.vectors)

    def together(self, known: Known) -> Any:
        """The probabilities, [N, K], with the help of the neighbours."""
        # A name is unlike any text, so its neighbours would only blur it.
        inputs = np.where(known.is_name[:, None], self.vectors[known.places], self.smoothed[known.places])
        shared = self._spread(self._fitted(inputs, _weighted(known, self.is_exclusive), self.smoothed), known)
        blend = shared ** (1 - _OWN_SHARE) * self.alone(known) ** _OWN_SHARE
        return blend / blend.sum(1, keepdims=True) if self.is_exclusive else blend

    def guesses(self, known: Known) -> Any:
        """As `together`, and better where some classes have no labelled row."""
        found = self.together(known)
        if not self.is_exclusive or known.rows_a_label.all():
            return found
        found = _balanced(found, known.rows_a_label)
        for number, share in enumerate(_RELEARNED_SHARES, 1):
            surest = np.setdiff1d(surest_of_each_class(found, share), known.places)
            surest = np.random.RandomState(number).permutation(surest)[:_MOST_RELEARNED]
            targets = np.float32(found[surest].argmax(1)[:, None] == np.arange(found.shape[1]))
            targets *= number * _RELEARNED_ROWS_A_CLASS / (targets.sum(0) + 1)
            inputs = self.vectors[np.concatenate([known.places, surest])]
            fitted = self._fitted(inputs, np.concatenate([_weighted(known, True), targets]), self.vectors)
            found = _balanced(self._spread(fitted, known), known.rows_a_label)
        return found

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


def _balanced(probabilities: Any, rows_a_label: Any) -> Any:
    """Keeps a class with a telling name, or a lucky row, from swallowing those beside it."""
    expected = rows_a_label + _WEIGHT_OF_NAME
    expected, factors = expected / expected.sum(), np.ones(len(expected), np.float32)
    for _ in range(10):
        shares = probabilities.T @ (1 / (probabilities @ factors)) / len(probabilities)
        factors[:] = (expected / (shares + 1e-12)) ** _BALANCING
    scaled = probabilities * factors
    return scaled / scaled.sum(1, keepdims=True)
