"""Reviews of one label, several labels or a number for a text."""

import collections
import itertools
import statistics
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from bertune.metrics import separation
from bertune.metrics.tallies import Measure, label_tallies, rank_tallies
from bertune.processors.task import Prediction
from bertune.reports.probabilities import probability_matrix
from bertune.reports.review import Case, Claim, Decisions, Fault, LabelGroup, Pair, Review, Sample

# An example's id and sample.
Shown = Sequence[tuple[Any, Sample]]

_NO_LABEL: Sequence[str | None] = (None,)
_SEVERAL_LABELS_NOTE = (
    "A missed label counts once for each extra one in its place, so a row may sum to more than “In dev”."
)
# Past this many labels, a rank for each would swell the file of examples, and the time that resampling takes.
_MOST_RANKED_LABELS = 20
_LABEL_MEASURES: dict[str, Measure] = {
    "eval_accuracy": ["mean", "right", "count", 1],
    "eval_micro_f1": ["f1", ""],
    "eval_macro_f1": ["macro_f1", ""],
}


def set_tallies(gold: Collection[str], answer: Collection[str]) -> dict[str, float]:
    return {"count": 1, "right": int(set(gold) == set(answer)), **label_tallies(gold, answer, set(gold) & set(answer))}


def separation_results(
    targets: Sequence[Collection[str]],
    predictions: Sequence[Prediction],
    labels: Sequence[str],
    has_one_label: bool = True,
    prefix: str = "eval_",
) -> dict[str, float]:
    """ROC-AUC and average precision. A user's subclass may answer with other probabilities, or none, and gets none."""
    if list(predictions[0].get("probabilities", ())) != list(labels):
        return {}
    scores = separation.separation_scores(targets, probability_matrix(predictions), labels, has_one_label)
    return {prefix + name: value for name, value in scores.items()}


def add_ranks(rows: Sequence[dict[str, float]], scores: Any, labels: Sequence[str]) -> bool:
    """To each example's tallies, from [N, C] scores, unless the labels are too many."""
    if len(labels) > _MOST_RANKED_LABELS or scores.shape[1] != len(labels):
        return False
    for row, ranks in zip(rows, rank_tallies(scores, labels), strict=True):
        row.update(ranks)
    return True


def _ranked(cases: Sequence[Case], scores: Any, labels: Sequence[str], has_one_label: bool) -> dict[str, Measure]:
    """Gives the cases their ranks, and returns the measures that read them."""
    if not add_ranks([case.tallies for case in cases], scores, labels):
        return {}
    # The trivial answer ranks all rows alike.
    tied = {f"rank:{label}": 0.5 for label in labels}
    for case in cases:
        case.baseline = {**case.baseline, **tied}
    truths = separation.marks([case.sample.labels for case in cases], labels)
    averaged = [labels[place] for place in separation.averaged_places(truths, has_one_label)]
    return {f"eval_{kind}": [kind, *averaged] for kind in separation.NAMES if averaged}


def one_label(shown: Shown, predictions: Sequence[Prediction], labels: Sequence[str]) -> Review:
    golds, places = [sample.labels[0] for _, sample in shown], {label: place for place, label in enumerate(labels)}
    choices = probability_matrix(predictions)
    commonest, cases = statistics.mode(golds), []
    for (guid, sample), gold, prediction in zip(shown, golds, predictions, strict=True):
        answer = prediction["label"]
        cases.append(
            case := Case(guid, sample, set_tallies([gold], [answer]), set_tallies([gold], [commonest]), answer)
        )
        if answer != gold:
            case.severity, case.confusions = prediction["probabilities"][answer], [(gold, answer)]
    gold_ids = np.array([places.get(gold, -1) for gold in golds])
    claims = [
        Claim(x["label"], x["probabilities"][x["label"]], x["label"] == gold)
        for x, gold in zip(predictions, golds, strict=True)
    ]
    decisions = Decisions("the answer is right", choices.max(1), choices.argmax(1) == gold_ids, len(golds))
    if len(labels) == 2:
        decisions = Decisions(f"the label is {labels[1]}", choices[:, 1], gold_ids == 1, int((gold_ids == 1).sum()))
    return Review(
        cases,
        {**_LABEL_MEASURES, "eval_mcc": ["mcc", ""], "eval_f1": ["f1", "", *labels[1:2]]}
        | _ranked(cases, choices, labels, has_one_label=True),
        f"always answering the commonest dev label, {commonest}",
        groups=[LabelGroup("Labels", "", collections.Counter(zip(golds, (x.answer for x in cases), strict=True)))],
        choices=(choices, gold_ids),
        decisions=decisions,
        claims=claims,
    )


def several_labels(shown: Shown, probabilities: Any, answers: Sequence[list[str]], labels: Sequence[str]) -> Review:
    """A missed label is confused with each label that was wrongly given in its place."""
    counts = collections.Counter(label for _, sample in shown for label in sample.labels)
    commonest, places = [label for label, _ in counts.most_common(1)], {label: n for n, label in enumerate(labels)}
    truths, cases = np.zeros(probabilities.shape, bool), []
    confusions, claims = collections.Counter[Pair](), list[Claim]()
    for (guid, sample), answer, own, row in zip(shown, answers, probabilities, truths, strict=True):
        gold = sample.labels
        row[[places[label] for label in gold if label in places]] = True
        missed, spurious = [x for x in gold if x not in answer], [x for x in answer if x not in gold]
        confusions.update((label, label) for label in gold if label in answer)
        claims += [Claim(label, float(own[places[label]]), label in gold) for label in answer]
        cases.append(case := Case(guid, sample, set_tallies(gold, answer), set_tallies(gold, commonest)))
        case.answer_in_parts(((label, label in gold) for label in answer), ", ")
        if missed or spurious:
            case.confusions = list(itertools.product(missed or _NO_LABEL, spurious or _NO_LABEL))
            confusions.update(case.confusions)
            faults = [Fault("extra", x, float(own[places[x]]), (None, x)) for x in spurious]
            faults += [Fault("missed", x, float(own[places[x]]) if x in places else 0.0, (x, None)) for x in missed]
            case.faults = sorted(faults, key=_distance, reverse=True)
            case.severity = _distance(case.faults[0])
    return Review(
        cases,
        _LABEL_MEASURES | _ranked(cases, probabilities, labels, has_one_label=False),
        f"always answering the commonest dev label, {''.join(commonest) or 'none'}",
        groups=[LabelGroup("Labels", "", confusions, _SEVERAL_LABELS_NOTE)],
        decisions=Decisions("a label applies", probabilities.ravel(), truths.ravel(), counts.total()),
        claims=claims,
        severity="Off by",
    )


def _distance(fault: Fault) -> float:
    """Of a label's probability from the truth."""
    return abs((fault.kind == "missed") - (fault.probability or 0.0))


def number_tallies(gold: float, value: float) -> dict[str, float]:
    return {"count": 1, "gold": gold, "value": value, "squared_error": (gold - value) ** 2}


def one_number(shown: Shown, golds: Sequence[float], values: Sequence[float]) -> Review:
    mean, tallies = statistics.fmean(golds), number_tallies
    return Review(
        [
            Case(guid, sample, tallies(gold, value), tallies(gold, mean), f"{value:.4g}", abs(gold - value) or None)
            for (guid, sample), gold, value in zip(shown, golds, values, strict=True)
        ],
        {
            **{f"eval_{kind}": [kind, "gold", "value"] for kind in ("pearson", "spearman")},
            "eval_mse": ["mean", "squared_error", "count", 1],
            "eval_r2": ["r2", "gold", "squared_error"],
        },
        f"always answering the mean of dev, {mean:.4g}",
        severity="Off by",
        errors_title="The largest errors",
        points=list(zip(golds, values, strict=True)),
    )
