"""How well a class's probability puts its own rows above the others, whatever the threshold."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

NAMES = ("roc_auc", "average_precision")
# Each label takes two sorts of all rows, at every evaluation.
MOST_LABELS = 1000

Array = npt.NDArray[Any]


def marks(targets: Sequence[Collection[str]], labels: Sequence[str]) -> Array:
    """[N, C]: whether each example has each label. One that is not listed is passed over."""
    places, truths = {label: place for place, label in enumerate(labels)}, np.zeros([len(targets), len(labels)], bool)
    for row, target in zip(truths, targets, strict=True):
        row[[places[label] for label in target if label in places]] = True
    return truths


def averaged_places(truths: Array, has_one_label: bool) -> list[int]:
    """The classes whose mean is the score. Of two that exclude each other it is the rarer, or else the second."""
    places = _scored_places(truths)
    if has_one_label and truths.shape[1] == len(places) == 2:
        return [int(truths[:, 1].sum() <= truths[:, 0].sum())]
    return places


def _scored_places(truths: Array) -> list[int]:
    return np.flatnonzero(truths.any(0) & ~truths.all(0)).tolist()


def separation_scores(
    targets: Sequence[Collection[str]], probabilities: Array, labels: Sequence[str], has_one_label: bool
) -> dict[str, float]:
    """Each of `NAMES`, and `<name>/<label>`. A class that no row has, or that all have, has neither, and no part."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    truths = marks(targets, labels)
    if len(places := _scored_places(truths)) > MOST_LABELS or not places:
        return {}
    scores = {}
    for name, function in zip(NAMES, (roc_auc_score, average_precision_score), strict=True):
        by_place = {place: float(function(truths[:, place], probabilities[:, place])) for place in places}
        scores[name] = float(np.mean([by_place[place] for place in averaged_places(truths, has_one_label)]))
        scores |= {f"{name}/{labels[place]}": value for place, value in by_place.items()}
    return scores
