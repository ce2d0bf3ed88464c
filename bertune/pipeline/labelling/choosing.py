"""Chooses rows to label: one from the middle of each of as many groups of like texts."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import kmeans_plusplus

from bertune.pipeline.labelling.spreading import unit_vectors

_ROUNDS = 15
_TEXTS_AT_ONCE = 2048


def doubts(probabilities: Any, is_exclusive: bool = True) -> Any:
    """For each row of [N, K], 1 where the model cannot choose, and 0 where it is sure."""
    if not is_exclusive:
        return 2 * np.minimum(probabilities, 1 - probabilities).max(1)
    best_two = np.sort(probabilities, 1)[:, -2:]
    return 2 * best_two[:, 0] / best_two.sum(1)


def scarcities(probabilities: Any, rows_a_label: Any) -> Any:
    """For each row of [N, K], the more the fewer labelled rows its likely labels have."""
    return probabilities @ (1 / (rows_a_label + 0.5)) / probabilities.sum(1)


def representatives(vectors: Any, count: int, seed: int, weights: Any = None, covered: Any = None) -> Any:
    """The places of `count` rows, that of the weightiest group first. This is k-means by cosines.

    Args:
        vectors: [N, H], each of length 1.
        count: How many to choose.
        seed: Seeds the first centres.
        weights: How much each row matters.
        covered: The vectors of labelled rows. They are centres that stay, so that the new ones go elsewhere.
    """
    weights = np.ones(len(vectors)) if weights is None else weights + 1e-9
    if count >= len(vectors):
        return np.argsort(-weights, kind="stable")
    has_covered = covered is not None and len(covered) > 0
    of_covered = _nearest(vectors, covered)[1] if has_covered else np.full(len(vectors), -1, np.float32)
    first_weights = weights * np.maximum(1 - of_covered, 1e-6)
    centres, _ = kmeans_plusplus(vectors, count, sample_weight=first_weights, random_state=seed % 2**32)
    for _ in range(_ROUNDS):
        groups, cosines = _nearest(vectors, centres)
        shares = np.float32(weights * (cosines >= of_covered))
        members = sparse.csr_matrix((shares, (groups, np.arange(len(vectors)))), (count, len(vectors)))
        # A centre that has lost all its rows stays where it is.
        centres = unit_vectors(members @ vectors + 1e-12 * centres)
    chosen: list[int] = []
    for centre in centres[np.argsort(-np.bincount(groups, shares, count), kind="stable")]:
        cosines = vectors @ centre
        cosines[chosen] = -np.inf
        chosen.append(int(cosines.argmax()))
    return np.array(chosen)


def _nearest(vectors: Any, centres: Any) -> tuple[Any, Any]:
    """Each vector's nearest centre, and their cosine."""
    parts = (vectors[start : start + _TEXTS_AT_ONCE] @ centres.T for start in range(0, len(vectors), _TEXTS_AT_ONCE))
    groups, cosines = zip(*((part.argmax(1), part.max(1)) for part in parts), strict=True)
    return np.concatenate(groups), np.concatenate(cosines)
