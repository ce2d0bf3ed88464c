"""Fits the table model to the training rows. Whatever it chooses, it chooses on rows that a fit has not seen.

N, K and the sources are as in `model.py`.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from sklearn.ensemble import ExtraTreesRegressor
from threadpoolctl import threadpool_limits

from bertune.processors.columns.cells import TEXT
from bertune.processors.columns.encoding import Array, Encoded, Encoder
from bertune.processors.columns.model import Forest, Reading, TableModel, tree_inputs

if TYPE_CHECKING:
    from bertune.modeling.heads.linear_layers import LinearLayer

# The variances that may be expected of a word's weight, and of a category's or a ramp's.
_WORD_VARIANCES, _COLUMN_VARIANCES = (0.15, 0.6, 2.5, 10), (0.02, 0.15, 1)
# They bound the time of a fit, and the size of its file.
_MOST_TERMS, _MOST_WEIGHTS, _MOST_STEPS = 50_000, 400_000, 60
_ROWS_TO_CHOOSE, _ROWS_FOR_FEWER_FOLDS = 2000, 5000
_MOST_ROUNDS, _LEAST_GAIN = 6, 0.02
_TREES, _ROWS_OF_A_TREE, _ROWS_OF_A_LEAF, _MOST_LEAF_VALUES = 60, 10_000, 5, 4096


@dataclass(frozen=True)
class Goal:
    """The network's own loss on some rows: `targets` are [N, K], and `weights` [N]."""

    layer: "LinearLayer"
    targets: Array
    weights: Array

    def at(self, rows: Array) -> "Goal":
        return Goal(self.layer, self.targets[rows], self.weights[rows])

    def __call__(self, scores: Array) -> tuple[float, Array]:
        return self.layer.loss(scores, self.targets, self.weights)


class Belief(NamedTuple):
    """What each of some shares is expected to be, give or take its `spread`, and the most that it may be."""

    expected: Sequence[float]
    spread: Sequence[float]
    most: Sequence[float]


def best_shares(goal: Goal, offset: Array, parts: Array, belief: Belief) -> Array:
    """The share of each of `parts`, [parts, N, K], whose sum with `offset` has the least loss. None is negative."""
    expected, spread = np.array(belief.expected), np.array(belief.spread)

    def loss(shares: Array, noise: float) -> tuple[float, Array]:
        total, slopes = goal(offset + np.tensordot(shares, parts, 1))
        surprise = (shares - expected) / spread
        return total / noise + surprise @ surprise / 2, np.tensordot(parts, slopes, 2) / noise + surprise / spread

    shares, bounds = expected, [(0, most) for most in belief.most]
    # A squared error counts in units of its own size, as a likelihood does, and the first pass shows that size.
    for _ in range(2):
        noise = goal.layer.noise(goal(offset + np.tensordot(shares, parts, 1))[0], goal.weights.sum())
        shares = minimize(loss, shares, (noise,), "L-BFGS-B", jac=True, bounds=bounds).x
    return shares


def fit_table(kinds: Sequence[str], sources: Sequence[Sequence[Any]], goal: Goal, groups: Array) -> TableModel:
    """Rows of one of the `groups`, such as copies, are never on both sides of a fold."""
    # The matrices are sparse or narrow, so further threads would only wait for each other.
    with threadpool_limits(1):
        return _fit(kinds, sources, goal, groups)


def _fit(kinds: Sequence[str], sources: Sequence[Sequence[Any]], goal: Goal, groups: Array) -> TableModel:
    count, units = goal.targets.shape
    most_terms = min(_MOST_TERMS, _MOST_WEIGHTS // units)
    limits = [most_terms, *[max(most_terms // len(kinds), 50)] * (len(kinds) - 1)]
    encoders = [Encoder.learned(*own) for own in zip(kinds, sources, limits, strict=True)]
    encoded = [encoder.encode(values) for encoder, values in zip(encoders, sources, strict=True)]
    matrices = [_as_matrix(own, encoder.size) for own, encoder in zip(encoded, encoders, strict=True)]
    folds = np.unique(groups, return_inverse=True)[1] % (3 if count > _ROWS_FOR_FEWER_FOLDS else 5)

    base = _Linear([], goal).fit([], np.arange(count))[1]
    words = _Linear(matrices[:1], goal)
    (word_variance,), word_parts = words.best([[variance] for variance in _WORD_VARIANCES], folds)
    (word_weights,), word_bias = words.fit([word_variance], np.arange(count))
    (word_share,) = best_shares(goal, base, word_parts, Belief([1], [1], [3]))

    whole = _Linear(matrices, goal)
    options = [[word_variance, *(x * 3 if kind == TEXT else x for kind in kinds[1:])] for x in _COLUMN_VARIANCES]
    variances, parts = whole.best(options, folds)
    weights, _ = whole.fit(variances, np.arange(count))
    means = np.stack([own.mean(0) @ own_weights for own, own_weights in zip(matrices, weights, strict=True)])
    # A column must earn its share, so one of noise keeps little or none.
    belief = Belief([1, *[0.5] * len(kinds[1:])], [0.5] * len(kinds), [3] * len(kinds))
    shares = best_shares(goal, base, parts, belief)
    linear = base + np.tensordot(shares, parts, 1)
    linear += (shift := _best_shift(goal, linear))

    readings = [Reading(own + mean, x.for_trees) for own, mean, x in zip(parts, means, encoded, strict=True)]
    forest = _forest(tree_inputs(readings), linear, goal)
    word_bias = base - word_share * matrices[0].mean(0) @ word_weights
    word_bias += _best_shift(goal, base + word_share * word_parts[0])
    bias = base + shift - shares @ means
    return TableModel(encoders, weights, shares, bias, forest, word_share * word_weights, word_bias, base)


def _as_matrix(encoded: Encoded, size: int) -> Any:
    shape = (len(encoded.for_trees), size)
    return sparse.csr_array((encoded.values.astype(np.float32), (encoded.rows, encoded.places)), shape)


def _fitted(inputs: Any, units: int, loss: Callable[[Array], tuple[float, Array]]) -> Array:
    # Its package loads TensorFlow.
    from bertune.modeling.heads.linear_layers import fitted_weights

    return fitted_weights(inputs, units, loss, 1, _MOST_STEPS)


def _best_shift(goal: Goal, scores: Array) -> Array:
    ones = np.ones((len(scores), 1))
    return _fitted(ones, scores.shape[1], lambda shift: goal(scores + shift))[0]


class _Linear(NamedTuple):
    """A linear model on some sources."""

    matrices: Sequence[Any]
    goal: Goal

    def fit(self, variances: Sequence[float], rows: Array) -> tuple[list[Array], Array]:
        """Each source's weights, and the bias."""
        scales = np.sqrt(np.array(variances, np.float32))
        scaled = [own[rows] * scale for own, scale in zip(self.matrices, scales, strict=True)]
        inputs = sparse.hstack([*scaled, sparse.csr_array(np.ones((len(rows), 1), np.float32))], "csr")
        found = _fitted(inputs, self.goal.layer.units, self.goal.at(rows))
        *weights, bias = np.split(found, list(itertools.accumulate(own.shape[1] for own in scaled)))
        return [(own * scale).astype(np.float32) for own, scale in zip(weights, scales, strict=True)], bias[0]

    def best(self, options: Sequence[Sequence[float]], folds: Array) -> tuple[Sequence[float], Array]:
        """The best of rising variances, and each source's centred scores, [sources, N, K], from the other folds."""
        numbers = np.unique(folds)
        choosing = numbers[: np.searchsorted(np.cumsum(np.bincount(folds)), _ROWS_TO_CHOOSE) + 1]
        best: tuple[float, Sequence[float], Array] | None = None
        for variances in options:
            parts: Array = np.zeros((len(self.matrices), *self.goal.targets.shape), np.float32)
            loss = sum(self._score_fold(variances, folds == number, parts) for number in choosing)
            if best and loss >= best[0]:
                break
            best = (loss, variances, parts)
        assert best is not None
        _, variances, parts = best
        for number in numbers[len(choosing) :]:
            self._score_fold(variances, folds == number, parts)
        return variances, parts

    def _score_fold(self, variances: Sequence[float], is_inside: Array, parts: Array) -> float:
        """Fills in the fold's rows of `parts`, and returns their loss."""
        inside, outside = np.flatnonzero(is_inside), np.flatnonzero(~is_inside)
        if not len(outside):
            return 0.0
        weights, total = self.fit(variances, outside)
        for matrix, own_weights, part in zip(self.matrices, weights, parts, strict=True):
            scores = matrix @ own_weights
            part[inside] = scores[inside] - scores[outside].mean(0)
            total = total + scores[inside]
        return self.goal.at(inside)(total)[0]


def _forest(inputs: Array, scores: Array, goal: Goal) -> Forest:
    """Boosting, in which a step is many trees, each on a draw of the rows. The rows not drawn set the step's length."""
    count, units = scores.shape
    trees, factors, usual = [], [], goal.layer.usual_step
    for number in range(_MOST_ROUNDS):
        loss, slopes = goal(scores)
        grown = ExtraTreesRegressor(
            _TREES,
            min_samples_leaf=_ROWS_OF_A_LEAF,
            max_features=0.7,
            max_leaf_nodes=min(max(_MOST_LEAF_VALUES // units, 16), 512),
            bootstrap=True,
            max_samples=min(count, _ROWS_OF_A_TREE),
            random_state=number,
        ).fit(inputs, -slopes if units > 1 else -slopes[:, 0])
        sums, counts = np.zeros_like(scores), np.zeros((count, 1))
        for tree, drawn in zip(grown.estimators_, grown.estimators_samples_, strict=True):
            is_unseen = np.bincount(drawn, minlength=count)[:, None] == 0
            sums += is_unseen * tree.predict(inputs, check_input=False).reshape(count, units)
            counts += is_unseen
        direction = sums / np.maximum(counts, 1)
        (step,) = best_shares(goal, scores, direction[None], Belief([0], [usual], [4 * usual]))
        scores = scores + step * direction
        # A step that is not taken leaves one tree, which adds nothing, so that there is always a forest.
        own = grown.estimators_[: _TREES if step else 1]
        trees += [tree.tree_ for tree in own]
        factors += [step / _TREES] * len(own)
        if goal(scores)[0] > (1 - _LEAST_GAIN) * loss:
            break
    return _as_arrays(trees, factors)


def _as_arrays(trees: Sequence[Any], factors: Sequence[float]) -> Forest:
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = []
    for tree, root in zip(trees, roots, strict=True):
        own = np.column_stack([tree.children_left, tree.children_right])
        children.append(root + np.where(own < 0, np.arange(len(own))[:, None], own))
    inputs = np.concatenate([tree.feature for tree in trees])
    values = np.concatenate([tree.value[:, :, 0] * x for tree, x in zip(trees, factors, strict=True)])
    # Only a leaf's is ever read, and zeros take no room in the file.
    values[inputs >= 0] = 0
    thresholds = np.concatenate([tree.threshold for tree in trees])
    return Forest(roots, np.concatenate(children), np.maximum(inputs, 0), thresholds, values.astype(np.float32))
