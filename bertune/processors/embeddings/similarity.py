"""Scores vectors by retrieval, or by how well their cosines follow given scores."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from bertune.metrics.tallies import Measure
from bertune.processors.embeddings.pair_files import EmbeddingExample
from bertune.processors.texts.text_reviews import Shown, one_number
from bertune.reports.review import Case, Review

# What cosines are multiplied by in the loss, as in sentence-transformers.
SCALE = 20.0
RETRIEVAL_METRICS = ("eval_recall_at_1", "eval_recall_at_10", "eval_mrr")
CORRELATION_METRICS = ("eval_spearman", "eval_pearson")

_SCORES_AT_ONCE = 2**23


def correlation(shown: Shown, examples: Sequence[EmbeddingExample], vectors: Sequence[Any]) -> Review:
    """`vectors` have an array for each example, [texts, H], whose rows are of length 1."""
    golds, cosines = np.array([x.score for x in examples]), np.array([own[0] @ own[1] for own in vectors], float)
    # Put on the scale of the scores, the cosines keep their correlation, and their errors can be read.
    values = (cosines - cosines.mean()) / (cosines.std() or 1) * golds.std() + golds.mean()
    review = one_number(shown, golds.tolist(), values.tolist())
    review.measures["eval_loss"] = review.measures["eval_mse"]
    return review


def retrieval(shown: Shown, examples: Sequence[EmbeddingExample], vectors: Sequence[Any]) -> Review:
    """Each anchor ranks all distinct positives and negatives. Any positive that it has in some row is right."""
    from scipy.special import logsumexp

    pool: dict[str, Any] = {}
    for example, rows in zip(examples, vectors, strict=True):
        pool.update(zip(example.texts()[1:], rows[1:], strict=True))
    texts, candidates, places = list(pool), np.stack(list(pool.values())), {text: n for n, text in enumerate(pool)}
    rights: dict[str, set[int]] = collections.defaultdict(set)
    for example in examples:
        rights[example.text].add(places[example.pair or ""])
    count, cases = len(texts), []
    chance = {"count": 1, **_tallies(np.arange(1, count + 1))}
    for start in range(0, len(examples), size := max(_SCORES_AT_ONCE // count, 1)):
        block = np.stack([own[0] for own in vectors[start : start + size]]) @ candidates.T  # [anchors, texts]
        for number, cosines in enumerate(block, start):
            anchor, right = examples[number].text, list(rights[examples[number].text])
            if anchor in places and places[anchor] not in right:
                # It is another row's positive, and would always find itself.
                cosines[places[anchor]] = -2
            best, first = cosines[right].max(), int(cosines.argmax())
            # A tie counts against the model.
            rank = 1 + int((cosines >= best).sum() - (cosines[right] >= best).sum())
            loss = float(logsumexp(SCALE * cosines) - logsumexp(SCALE * cosines[right]))
            tallies = {"count": 1, "contrast": loss, **_tallies(np.array([rank]))}
            cases.append(Case(*shown[number], tallies, chance, texts[first], rank if rank > 1 else None))
    measures: dict[str, Measure] = {name: ["mean", name, "count", 1] for name in RETRIEVAL_METRICS}
    measures["eval_loss"] = ["mean", "contrast", "count", 1]
    baseline = f"a random order of the {count:,} texts"
    return Review(cases, measures, baseline, severity="Rank", errors_title="The pairs that were ranked lowest")


def _tallies(ranks: Any) -> dict[str, float]:
    """The means of the metrics over these ranks of the right text."""
    return dict(zip(RETRIEVAL_METRICS, (float(x.mean()) for x in (ranks <= 1, ranks <= 10, 1 / ranks)), strict=True))
