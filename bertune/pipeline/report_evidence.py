"""What a report has to ask a model for: the words behind its errors, and the score of a baseline that counts words."""

import itertools
import random
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bertune.metrics import resampling
from bertune.metrics.tallies import Measure, Tallies
from bertune.pipeline.preparation import PreparedRun
from bertune.pipeline.scoring import Scored
from bertune.processors import InputExample, Split
from bertune.processors.base import Prediction
from bertune.processors.multitask.members import Row
from bertune.processors.texts import explanations, text_reviews
from bertune.reports.errors import in_fair_order
from bertune.reports.review import Review, Sample
from bertune.tokenization.basic import CJK_CHARACTERS

# The model's predictions for rows that are no part of the run's data.
Answers = Callable[[Iterable[Row]], list[Prediction]]

# Explaining reads as many tokens as the dev set has, within these bounds.
_FEWEST_TOKENS, _MOST_TOKENS = 30_000, 200_000
# Writing out this many probabilities takes about as long as reading a token.
_LABELS_FOR_A_TOKEN = 20
_SHOWN_WORDS = 3
# These bound the baseline's time to seconds. It has a classifier for each label.
_BASELINE_ROWS, _BASELINE_LABELS, _BASELINE_DECISIONS = 50_000, 1000, 3_000_000
_BASELINE_CHARACTERS, _TEXT_CHARACTERS = 5_000_000, 2000


def has_whole_texts(task: Scored) -> bool:
    """Not so for the original's records, which keep only ids, nor for a subclass's own examples or answers."""
    is_usual = type(task.examples[0]) is InputExample and task.predictions[0].keys() & {"probabilities", "value"}
    return bool(is_usual) and explanations.can_explain(task.member.task)


def explain_errors(job: PreparedRun, task: Scored, review: Review, answers: Answers) -> None:
    """Gives a like share of each class's errors their `explanation`."""
    places, chosen = {id(case): place for place, case in enumerate(review.cases)}, []
    labels = task.predictions[0].get("probabilities", ())
    left = min(max(task.member.own(job.data[Split.DEV].counts).get("tokens", 0), _FEWEST_TOKENS), _MOST_TOKENS)
    for case in in_fair_order(review.cases):
        if explanations.is_short_enough(example := task.examples[places[id(case)]]):
            own = explanations.Explanation(example, job.model.encoder)
            if (left := left - own.tokens - len(own.variants) * len(labels) // _LABELS_FOR_A_TOKEN) < 0:
                break
            chosen.append((case, own))
    if not (rows := [job.tasks.row_of(task.member, x) for _, own in chosen for x in own.variants]):
        return
    predictions = iter(answers(rows))
    for case, own in chosen:
        fault = next((x for x in case.faults if x.label in labels), None)
        of_variants = list(itertools.islice(predictions, len(own.variants)))
        found = own.found(task.predictions[places[id(case)]], of_variants, fault.label if fault else None)
        # A missed label is explained by what spoke against it.
        sign = -1 if fault and fault.kind == "missed" else 1
        telling = [x for x in found["words"][::sign] if x["weight"] * (sign if labels else x["weight"]) > 0]
        words = [{"text": x["text"][:100], "weight": x["weight"]} for x in telling[:_SHOWN_WORDS]]
        case.explanation = {"label": found["explained"], "words": words}


def word_baseline(
    task: Scored, review: Review, train: Callable[[], Iterable[Sample]], name: str, measure: Measure
) -> dict[str, Any] | None:
    """A linear model on the TF-IDF of words and pairs of words, and its paired test against the run's model."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    facts = task.member.describe()
    count = len(facts.get("labels", "0"))
    if count > _BASELINE_LABELS:
        return None
    samples = _drawn(train, min(_BASELINE_ROWS, _BASELINE_DECISIONS // count))
    words = TfidfVectorizer(
        token_pattern=rf"[{CJK_CHARACTERS}]|[^\W{CJK_CHARACTERS}]+",
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=min(200_000, 10_000_000 // count),
    )
    try:
        with warnings.catch_warnings():
            # They tell of rare labels and of slow convergence, about which a user could do nothing.
            warnings.simplefilter("ignore")
            seen = words.fit_transform(map(_joined, samples))
            unseen = words.transform(_joined(case.sample) for case in review.cases)
            tallies = _baseline_tallies(facts["head"], samples, seen, [case.sample for case in review.cases], unseen)
    except ValueError:
        # The rows have no word, or one label.
        return None
    value = resampling.whole(Tallies(tallies), measure)
    gap = task.results[name] - value
    own = [case.tallies for case in review.cases]
    p_value = resampling.permutation_p(tallies, own, measure, resampling.whole(Tallies(own), measure) - value)
    is_better = (gap > 0) == task.member.task.is_higher_better(name)
    verdict = "noise" if p_value >= resampling.LEVEL else "better" if is_better else "worse"
    return {"metric": name, "value": value, "rows": len(samples), "p_value": p_value, "verdict": verdict}


def _joined(sample: Sample) -> str:
    return "\n".join(text[:_TEXT_CHARACTERS] for text in sample.texts)


def _drawn(train: Callable[[], Iterable[Sample]], most: int) -> list[Sample]:
    """A file may be sorted by label, so its first rows would not do."""
    sizes = [len(_joined(sample)) for sample in train()]
    share, chance = min(most / len(sizes), _BASELINE_CHARACTERS / max(sum(sizes), 1)), random.Random(0)
    return [x._replace(texts=[_joined(x)]) for x in train() if chance.random() < share and x.gold is not None]


def _baseline_tallies(head: str, train: Sequence[Sample], seen: Any, dev: Sequence[Sample], unseen: Any) -> list[Any]:
    from sklearn.linear_model import Ridge
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer
    from sklearn.svm import LinearSVC

    if head == "regression":
        values = Ridge().fit(seen, [float(x.gold or 0) for x in train]).predict(unseen)
        return [text_reviews.number_tallies(float(x.gold or 0), y) for x, y in zip(dev, values, strict=True)]
    if head == "classification":
        answers = LinearSVC(random_state=0).fit(seen, [x.labels[0] for x in train]).predict(unseen)[:, None].tolist()
    else:
        marks = MultiLabelBinarizer()
        model = OneVsRestClassifier(LinearSVC(random_state=0)).fit(seen, marks.fit_transform(x.labels for x in train))
        answers = marks.inverse_transform(np.reshape(model.predict(unseen), [len(dev), -1]))
    return [text_reviews.set_tallies(x.labels, answer) for x, answer in zip(dev, answers, strict=True)]
