"""Vectors of the words that texts use. They part what a frozen model confuses, as "my name" and "your name"."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.utils.extmath import randomized_svd

from bertune.tokenization.basic import COUNTED_WORD

_SIZE, _MOST_TERMS, _MOST_CHARACTERS = 256, 50_000, 2000


def wording_vectors(texts: Sequence[str]) -> Any:
    """[texts, up to 256]: the main directions of the TF-IDF of the words, and pairs of words, that texts share."""
    counter = HashingVectorizer(
        token_pattern=COUNTED_WORD, ngram_range=(1, 2), alternate_sign=False, norm=None, dtype=np.float32
    )
    counts = counter.transform(text[:_MOST_CHARACTERS] for text in texts)
    texts_a_term = counts.getnnz(axis=0)
    commonest = np.argsort(-texts_a_term, kind="stable")[:_MOST_TERMS]
    shared = commonest[texts_a_term[commonest] > 1]
    if not len(shared):
        return np.zeros((len(texts), 1), np.float32)
    weights = TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, shared])
    _, _, directions = randomized_svd(weights, min(_SIZE, *weights.shape), n_iter=2, random_state=0)
    return np.float32(weights @ directions.T)
