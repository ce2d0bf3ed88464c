"""Whether guessed labels can be trusted, as told by hiding the labels of rows that have one.

Where classes do not follow what texts are about, a text's neighbours say nothing of its label.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bertune.pipeline.labelling.spreading import Known, Neighbourhood

_FOLDS = 5
_FEWEST_CHECKED = 10
# How much of the way from chance to no error the guesses must surely go.
_LEAST_AGREEMENT = 0.5
# With more rows for a label, fine-tuning does better than any frozen model, and so a gain must be beyond doubt.
_MANY_ROWS_A_LABEL = 32


class Check(NamedTuple):
    """The scores on `rows` hidden labels, without the unlabelled texts and with them."""

    rows: int
    alone: float
    together: float
    is_passed: bool


def check_guesses(texts: Neighbourhood, known: Known) -> Check | None:
    """None where too few labels can be hidden. A score is the accuracy, or for several labels the R-precision."""
    numbers = np.random.RandomState(0).permutation(np.flatnonzero(~known.is_name))
    # Dealt in turn, the rows of a class go to different folds.
    numbers = numbers[np.argsort(known.targets[numbers].argmax(1), kind="stable")]
    scores: list[Any] = []
    for fold in range(min(_FOLDS, len(numbers) - 1)):
        hidden = numbers[fold::_FOLDS]
        rest = known.without(hidden)
        # A row is asked about only if it has a label that can still be learned.
        hidden = hidden[(known.targets[hidden] * rest.targets.any(0)).any(1)]
        gold, places = known.targets[hidden], known.places[hidden]
        usual = np.broadcast_to(rest.targets.mean(0), gold.shape)
        unhelped = texts.alone(rest)
        answers = (usual, unhelped[places], texts.together(rest, unhelped)[places])
        scores += zip(*(_found_shares(own, gold) for own in answers), strict=True)
    if len(scores) < _FEWEST_CHECKED:
        return None
    chance, alone, together = np.array(scores).T
    base = max(chance.mean(), 1 / known.targets.shape[1])
    is_right_enough = _surely(together, 1) >= base + _LEAST_AGREEMENT * (1 - base)
    has_many_rows = len(numbers) > _MANY_ROWS_A_LABEL * known.targets.shape[1]
    gains = _surely(together - alone, 2) > 0 if has_many_rows else together.sum() >= alone.sum()
    return Check(len(scores), float(alone.mean()), float(together.mean()), bool(is_right_enough and gains))


def follows_neighbours(texts: Neighbourhood, known: Known) -> bool:
    """The check where no label can be hidden: whether the names give like texts the same answer."""
    return texts.agreement(texts.alone(known)) >= _LEAST_AGREEMENT


def _found_shares(probabilities: Any, gold: Any) -> Any:
    """For each row that has R labels, the share of them that are among its R likeliest."""
    ranks, counts = np.argsort(np.argsort(-probabilities, 1, kind="stable"), 1), gold.sum(1)
    return (gold * (ranks < counts[:, None])).sum(1) / counts


def _surely(values: Any, errors: int) -> float:
    """Their mean, less that many standard errors."""
    return float(values.mean() - errors * values.std(ddof=1) / math.sqrt(len(values)))
