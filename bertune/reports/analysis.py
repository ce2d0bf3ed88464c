"""From a review to the sections of `report.json`."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bertune.metrics import calibration, class_precision, resampling
from bertune.metrics.classification import precision_recall_f1
from bertune.metrics.tallies import Measure, Tallies
from bertune.reports import errors
from bertune.reports.baselines import BETTER, Contest
from bertune.reports.review import WRONG_BOUNDARY, Case, LabelGroup, Review, shortened
from bertune.tokenization.basic import CJK_CHARACTERS

MAX_MATRIX_LABELS = 200
MAX_LISTED = 2000

_CALIBRATED_VALUES = 1_000_000
_LENGTH_GROUPS = 5
_LISTED_CONFUSIONS = 15
_WORD = re.compile(rf"[{CJK_CHARACTERS}]|[^\s{CJK_CHARACTERS}]+")

_log = logging.getLogger(__name__)


def sound_measures(
    review: Review, tallies: Tallies, results: Mapping[str, float], names: Sequence[str]
) -> dict[str, Measure]:
    """Those that give the evaluation's own result. A subclass may have changed a metric under the same name."""
    offered = {name: review.measures[name] for name in names if name in review.measures}
    sound = {}
    for name, measure in offered.items():
        if math.isclose(resampling.whole(tallies, measure), results[name], rel_tol=1e-4, abs_tol=1e-5):
            sound[name] = measure
        else:
            _log.info("%s has no interval, since the task's report_review measures another thing than its score.", name)
    return sound


def analyse(review: Review, tallies: Tallies, contest: Contest, names: Sequence[str]) -> dict[str, Any]:
    measures = contest.measures
    ranges, main = resampling.intervals(tallies, measures), next(iter(measures), "")
    outcomes = contest.outcomes(ranges.get(main))
    own = outcomes[0] if outcomes and review.baseline else {"scores": {}}
    return {
        "unit": review.unit,
        "count": len(review.cases),
        "baselines": outcomes,
        "headline": [{"name": x, "interval": ranges.get(x), "baseline": own["scores"].get(x)} for x in names],
        "beats_baseline": own["verdict"] == BETTER if "verdict" in own else None,
        "label_groups": [_label_group(group, tallies) for group in review.groups],
        **of_probabilities(review),
        "points": [list(point) for point in review.points[:: len(review.points) // MAX_LISTED + 1]],
        "by_length": {"metric": main, "groups": _by_length(review.cases, measures[main])} if main else None,
        "gains": _gains(review, main, measures[main]) if main and review.shows_gains else None,
        "errors": errors.summary(review),
    }


def _label_group(group: LabelGroup, tallies: Tallies) -> dict[str, Any]:
    labels = tallies.labels(group.prefix)
    gold, answered, correct = (
        x[:, 0].astype(int).tolist() for x in tallies.by_label(group.prefix, labels, np.ones([1, tallies.size]))
    )
    rows = [
        {"label": label, "support": own[2], "answered": own[1], **precision_recall_f1(*own)}
        for label, *own in zip(labels, correct, answered, gold, strict=True)
    ]
    confused = [(pair, count) for pair, count in group.confusions.most_common() if pair[0] != pair[1]]
    return {
        "title": group.title,
        "note": group.note,
        "count": len(rows),
        "scores": sorted(rows, key=lambda row: (row["f1"], -row["support"]))[:MAX_LISTED],
        "confused": [[*pair, count] for pair, count in confused[:_LISTED_CONFUSIONS]],
        "matrix": _matrix(group, labels, [label for pair, _ in confused for label in pair]),
    }


def _matrix(group: LabelGroup, labels: list[str], most_confused: list[str | None]) -> dict[str, Any]:
    """Labels that are taken for one another stand together, so that their cells are near the diagonal."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    others = [WRONG_BOUNDARY, None]
    kept = sorted(
        [x for x in dict.fromkeys([*most_confused, *labels]) if x is not None and x not in others][:MAX_MATRIX_LABELS]
    )
    places = {label: place for place, label in enumerate([*kept, *others])}
    counts = np.zeros([len(places)] * 2, int)
    for (gold, answer), count in group.confusions.items():
        if gold in places and answer in places:
            counts[places[gold], places[answer]] = count
    order = list(range(len(kept)))
    if len(kept) > 12:
        shares = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[: len(kept), : len(kept)]
        order = hierarchy.leaves_list(
            hierarchy.linkage(squareform(2 - shares - shares.T, checks=False), "average")
        ).tolist()
    order += [places[x] for x in others if counts[places[x]].any() or counts[:, places[x]].any()]
    return {
        "labels": [[*kept, *others][place] for place in order],
        "left_out": len(set(labels) - set(kept)),
        "rows": [[[int(at), int(row[at])] for at in np.flatnonzero(row)] for row in counts[np.ix_(order, order)]],
    }


def of_probabilities(review: Review) -> dict[str, Any]:
    decisions = review.decisions
    if decisions is None or not len(decisions.truths):
        return {"calibration": None, "thresholds": None}
    all_said, all_truths = np.asarray(decisions.probabilities), np.asarray(decisions.truths, bool)
    # A temperature is one number, so with very many labels a sample settles it, in far less memory.
    width = review.choices[0].shape[1] if review.choices else 2
    sample: Any = slice(None)
    if len(all_said) * width > _CALIBRATED_VALUES:
        sample = np.random.RandomState(0).randint(len(all_said), size=_CALIBRATED_VALUES // width)
    said, truths = all_said[sample].astype(float), all_truths[sample]
    choices, gold = (
        (x[sample] for x in review.choices) if review.choices else (np.stack([1 - said, said], 1), truths * 1)
    )
    temperature = calibration.fit_temperature(choices, gold)
    claims = [
        (x.max(1), x.argmax(1) == gold) if review.choices else (x[:, 1], truths)
        for x in (choices, calibration.heated(choices, temperature))
    ]
    before, after = (calibration.reliability(*own) for own in claims)
    meaning = "the answer is right" if review.choices else decisions.meaning
    return {
        "calibration": {"meaning": meaning, "temperature": temperature, "before": before, "after": after}
        | _cutoffs(review, temperature, calibration.cutoffs(*claims[1])),
        "thresholds": {
            "meaning": decisions.meaning,
            "rows": calibration.by_threshold(all_said, all_truths, decisions.positives),
        },
    }


def _cutoffs(review: Review, temperature: float, pooled: list[list[float]]) -> dict[str, Any]:
    """Those of all answers together, and of each class that has answers. A user's review may name no classes."""
    if review.claims is None:
        return {"cutoffs": pooled, "classes": None}
    said = np.array([claim.probability for claim in review.claims], float)
    truths = np.array([claim.is_right for claim in review.claims], bool)
    confidences = calibration.heated_claims(said, temperature, review.choices[0] if review.choices else None)
    if review.choices:
        # Under a threshold, the answer is not always the likeliest label.
        pooled = calibration.cutoffs(confidences, truths)
    found = class_precision.by_class([claim.label for claim in review.claims], confidences, truths, pooled)
    return {"cutoffs": pooled, "classes": {label: own._asdict() for label, own in found.items()}}


def _by_length(cases: Sequence[Case], measure: Measure) -> list[dict[str, Any]]:
    lengths = np.array([sum(1 for text in case.sample.texts for _ in _WORD.finditer(text)) for case in cases])
    cuts = np.unique(np.quantile(lengths, np.arange(1, _LENGTH_GROUPS) / _LENGTH_GROUPS, method="lower"))
    numbers, groups = np.searchsorted(cuts, lengths), []
    for members in (np.flatnonzero(numbers == number) for number in np.unique(numbers)):
        words = [int(lengths[members].min()), int(lengths[members].max())]
        groups.append({"words": words, **group_score([cases[member] for member in members.tolist()], measure)})
    return groups


def group_score(cases: Sequence[Case], measure: Measure) -> dict[str, Any]:
    tallies = Tallies([case.tallies for case in cases])
    interval = resampling.intervals(tallies, {"": measure})[""]
    return {"count": len(cases), "value": resampling.whole(tallies, measure), "interval": interval}


def _gains(review: Review, name: str, measure: Measure) -> dict[str, Any]:
    """`measure` is the mean of one tally."""
    rows = [
        {
            "id": x.id,
            "text": shortened(" ".join(x.sample.texts), 200),
            "before": x.baseline[measure[1]],
            "after": x.tallies[measure[1]],
        }
        for x in review.cases
    ]
    rows.sort(key=lambda row: row["before"] - row["after"])
    counts = {
        "gained": sum(x["after"] > x["before"] for x in rows),
        "lost": sum(x["after"] < x["before"] for x in rows),
    }
    kept = rows if len(rows) <= MAX_LISTED else [*rows[: MAX_LISTED // 2], *rows[-MAX_LISTED // 2 :]]
    return {"metric": name, **counts, "same": len(rows) - sum(counts.values()), "rows": kept}
