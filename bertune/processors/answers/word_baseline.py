"""A linear model on the TF-IDF of words and pairs of words. It gets whatever help the run's model had."""

import random
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from bertune.processors.multitask.members import Member
from bertune.processors.texts import text_reviews
from bertune.processors.thresholds import DEFAULT_THRESHOLD, Marks, marks_f1, two_class_f1
from bertune.reports.baselines import TF_IDF, Baseline
from bertune.reports.review import Sample
from bertune.tokenization.basic import COUNTED_WORD

# These bound the baseline's time to seconds. It has a classifier for each label.
_MOST_ROWS, _MOST_LABELS, _MOST_DECISIONS = 50_000, 1000, 3_000_000
_MOST_CHARACTERS, _TEXT_CHARACTERS = 5_000_000, 2000
# The margins from which a label may be chosen. Of equally good ones the first wins, and 0 is the untuned one.
_MARGINS = sorted((step / 50 for step in range(-60, 41)), key=abs)
_TWO_CLASS_MARGINS = sorted((step / 50 for step in range(-60, 61)), key=abs)
# One in this many training rows chooses the threshold, where dev may not.
_TUNING_PARTS = 5
_TUNED_ON_DEV = ", with its threshold tuned on dev as the model's is"
_TUNED_ON_A_PART = ", with its threshold tuned on a fifth of them"


class _Rows(NamedTuple):
    """`features` is a sparse matrix, with a row for each sample."""

    samples: Sequence[Sample]
    features: Any

    def at(self, places: npt.NDArray[Any]) -> "_Rows":
        return _Rows([self.samples[place] for place in places], self.features[places])


def word_baseline(
    member: Member, train: Callable[[], Iterable[Sample]], dev: Sequence[Sample], could_choose: bool
) -> list[Baseline]:
    """None where one cannot be fitted. `could_choose` says that a tuned model was tuned on these dev rows."""
    facts = member.describe()
    count = len(facts.get("labels", "0"))
    if count > _MOST_LABELS:
        return []
    samples, remark = _drawn(train, min(_MOST_ROWS, _MOST_DECISIONS // count)), ""
    try:
        with warnings.catch_warnings():
            # They tell of rare labels and of slow convergence, about which a user could do nothing.
            warnings.simplefilter("ignore")
            seen, unseen = _as_rows(samples, list(map(_cut, dev)), min(200_000, 10_000_000 // count))
            if "labels" not in facts:
                tallies = _numbers(seen, unseen)
            elif not member.task.answer.has_several_labels:
                tallies, remark = _one_label(member, seen, unseen, could_choose)
            else:
                tallies, remark = _several_labels(member, seen, unseen, could_choose)
    except ValueError:
        # The rows have no word, or one label.
        return []
    return [Baseline(TF_IDF, f"a linear model on the words of {len(samples):,} training rows{remark}", tallies)]


def _cut(sample: Sample) -> Sample:
    return sample._replace(texts=[text[:_TEXT_CHARACTERS] for text in sample.texts])


def _drawn(train: Callable[[], Iterable[Sample]], most: int) -> list[Sample]:
    """A file may be sorted by label, so its first rows would not do."""
    sizes = [sum(map(len, _cut(sample).texts)) for sample in train()]
    share, chance = min(most / len(sizes), _MOST_CHARACTERS / max(sum(sizes), 1)), random.Random(0)
    return [_cut(sample) for sample in train() if chance.random() < share and sample.gold is not None]


def _as_rows(train: Sequence[Sample], dev: Sequence[Sample], most_features: int) -> tuple[_Rows, _Rows]:
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    words = TfidfVectorizer(
        token_pattern=COUNTED_WORD,
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=most_features,
    )
    seen = words.fit_transform("\n".join(sample.texts) for sample in train)
    unseen = words.transform("\n".join(sample.texts) for sample in dev)
    if all(len(sample.texts) < 2 for sample in train):
        return _Rows(train, seen), _Rows(dev, unseen)

    def with_overlap(samples: Sequence[Sample], features: Any) -> _Rows:
        """The model sees which words a pair's texts share, and one bag of them all would hide that."""
        firsts = words.transform(sample.texts[0] for sample in samples)
        seconds = words.transform("\n".join(sample.texts[1:]) for sample in samples)
        return _Rows(samples, sparse.hstack([features, firsts.multiply(seconds).sum(1)], "csr"))

    return with_overlap(train, seen), with_overlap(dev, unseen)


def _numbers(train: _Rows, dev: _Rows) -> list[dict[str, float]]:
    from sklearn.linear_model import Ridge

    values = Ridge().fit(train.features, [float(x.gold or 0) for x in train.samples]).predict(dev.features)
    return [text_reviews.number_tallies(float(x.gold or 0), y) for x, y in zip(dev.samples, values, strict=True)]


def _one_label(member: Member, train: _Rows, dev: _Rows, could_choose: bool) -> tuple[list[dict[str, float]], str]:
    """With what there is to say of its threshold."""
    from sklearn.svm import LinearSVC

    def fitted(rows: _Rows) -> Any:
        return LinearSVC(random_state=0).fit(rows.features, [sample.labels[0] for sample in rows.samples])

    def best_cutoff(model: Any, rows: _Rows) -> float:
        gold = np.array([[label in sample.labels for label in labels] for sample in rows.samples])
        own = model.decision_function(rows.features)
        return max(_TWO_CLASS_MARGINS, key=lambda cutoff: two_class_f1(gold, own > cutoff))

    model, notes = fitted(train), member.task.notes()
    margins, labels = model.decision_function(dev.features), model.classes_.tolist()
    cutoff, remark = 0.0, ""
    if notes.get("thresholds_are_tuned") and could_choose:
        cutoff, remark = best_cutoff(model, dev), _TUNED_ON_DEV
    elif notes.get("second_label_threshold", DEFAULT_THRESHOLD) != DEFAULT_THRESHOLD:
        tuning, rest = _parted(train)
        cutoff, remark = best_cutoff(fitted(rest), tuning), _TUNED_ON_A_PART
    margins = margins if margins.ndim == 2 else np.stack([cutoff - margins, margins - cutoff], 1)
    return _tallies(dev, [[labels[place]] for place in margins.argmax(1)], margins, labels), remark


def _parted(train: _Rows) -> tuple[_Rows, _Rows]:
    """Those that choose a threshold, and the rest."""
    order = np.random.RandomState(0).permutation(len(train.samples))
    tuning, rest = map(train.at, np.split(order, [len(order) // _TUNING_PARTS]))
    return tuning, rest


def _tallies(
    dev: _Rows, answers: Sequence[Sequence[str]], margins: npt.NDArray[Any], labels: Sequence[str]
) -> list[dict[str, float]]:
    tallies = [text_reviews.set_tallies(x.labels, answer) for x, answer in zip(dev.samples, answers, strict=True)]
    text_reviews.add_ranks(tallies, margins, labels)
    return tallies


def _several_labels(member: Member, train: _Rows, dev: _Rows, could_choose: bool) -> tuple[list[dict[str, float]], str]:
    """With what there is to say of its threshold."""
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer
    from sklearn.svm import LinearSVC

    notes, marks = member.notes(), MultiLabelBinarizer().fit(sample.labels for sample in train.samples)
    thresholds = set(notes.get("thresholds", [DEFAULT_THRESHOLD]))
    rule = _Rule(notes.get("always_answers", False), len(thresholds) > 1)

    def gold(rows: _Rows) -> Marks:
        return marks.transform(sample.labels for sample in rows.samples).astype(bool)

    def margins(seen: _Rows, unseen: _Rows) -> npt.NDArray[Any]:
        model = OneVsRestClassifier(LinearSVC(random_state=0)).fit(seen.features, gold(seen))
        found = np.reshape(model.decision_function(unseen.features), [len(unseen.samples), -1])
        # scikit-learn gives 0 for a label that no row has, which any lower threshold would choose.
        return np.where(gold(seen).any(0), found, -np.inf)

    of_dev, is_tuned = margins(train, dev), notes.get("thresholds_are_tuned", False)
    cutoffs, remark = np.zeros(1), ""
    if is_tuned and could_choose:
        cutoffs, remark = rule.best_cutoffs(gold(dev), of_dev), _TUNED_ON_DEV
    elif is_tuned or thresholds != {DEFAULT_THRESHOLD} or notes.get("class_weights"):
        # The model's was set without these dev rows, and a probability has no like among margins.
        tuning, rest = _parted(train)
        cutoffs, remark = rule.best_cutoffs(gold(tuning), margins(rest, tuning)), _TUNED_ON_A_PART
    answers = marks.inverse_transform(rule.chosen(of_dev, cutoffs))
    return _tallies(dev, answers, of_dev, marks.classes_.tolist()), remark


class _Rule(NamedTuple):
    """How the run's model chooses its labels."""

    always_answers: bool
    is_by_label: bool

    def chosen(self, margins: npt.NDArray[Any], cutoffs: Any) -> Marks:
        chosen = margins > cutoffs
        if self.always_answers:
            chosen |= ~chosen.any(1, keepdims=True) & (margins == margins.max(1, keepdims=True))
        return chosen

    def best_cutoffs(self, gold: Marks, margins: npt.NDArray[Any]) -> npt.NDArray[Any]:
        shared = max(_MARGINS, key=lambda cutoff: marks_f1(gold, self.chosen(margins, cutoff)))
        if not self.is_by_label:
            return np.array([shared])
        cutoffs = np.array([shared, *_MARGINS])
        return cutoffs[np.argmax([marks_f1(gold, margins > cutoff, axis=0) for cutoff in cutoffs], axis=0)]
