"""The scikit-learn estimators. Each knows how its labels are written for a task, and how answers come back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from bertune import metrics
from bertune.api import rows
from bertune.api.base import TextEstimator
from bertune.errors import InputError, excerpt
from bertune.metrics.entities import is_chunk_tag
from bertune.processors.labels import tidy_label


def _classes(labels: Sequence[Any], names: Sequence[str] | None) -> dict[str, Any]:
    """The distinct labels in order, as `classes`, and each as the run spells it, as `listed`."""
    first: dict[type, int] = {}
    for index, label in enumerate(labels):
        for own in label if isinstance(label, list) else [label]:
            if not isinstance(own, str | int | float) or not tidy_label(own):
                raise InputError(f"y[{index}] has {excerpt(own)}, and a label is a text or a number. Correct it.")
            first.setdefault(str if isinstance(own, str) else float, index)
    if len(first) > 1:
        raise InputError(f"y[{first[str]}] has a text, and y[{first[float]}] a number. Give all labels one type.")
    classes = sorted({own for label in labels for own in (label if isinstance(label, list) else [label])})
    is_named = names and all(own in range(len(names)) for own in classes)
    listed = [tidy_label(names[own] if names and is_named else own) for own in classes]
    if len(set(listed)) < len(listed):
        twins = [own for own, name in zip(classes, listed, strict=True) if listed.count(name) > 1]
        raise InputError(f"The labels {twins[0]!r} and {twins[1]!r} differ only in spaces or spelling. Give them one.")
    return {"classes": classes, "listed": listed}


class _WithClasses(TextEstimator):
    @property
    def classes_(self) -> Any:
        """The labels, in the order of `predict_proba`'s columns."""
        if "output_dir_" not in vars(self):
            raise AttributeError("classes_ is known only after fit.")
        return np.array(self._facts["classes"])

    def _name_of(self, label: Any) -> str:
        """A label that training lacked keeps its own spelling."""
        if vars(self).get("_names", (None,))[0] is not self._facts:
            self._names = self._facts, dict(zip(self._facts["classes"], self._facts["listed"], strict=True))
        return self._names[1].get(label, str(label))

    def _by_name(self) -> dict[str, Any]:
        return dict(zip(self._facts["listed"], self._facts["classes"], strict=True))


class TextClassifier(ClassifierMixin, _WithClasses):
    """One label for each text or pair, or several where `y` has lists of labels or columns of 0 and 1.

    ```python
    model = TextClassifier().fit(texts, labels)
    model.predict(["My card has not come."])
    ```
    """

    task_names = ("classify", "multilabel")

    def _learn_targets(self, labels: list[Any], y: Any, names: Sequence[str] | None) -> dict[str, Any]:
        is_one_column = getattr(y, "shape", ())[1:] == (1,)
        if is_one_column or not isinstance(labels[0], list):
            return {"task_name": "classify", "form": "one", **_classes(labels, names)}
        width = len(labels[0])
        if width > 1 and all(isinstance(x, list) and len(x) == width and set(x) <= {0, 1} for x in labels):
            # A name that is no number keeps a row of labels from being read as marks again.
            listed = [
                f"label_{x}" if isinstance(x, int) else tidy_label(x) for x in rows.column_names(y) or range(width)
            ]
            return {"task_name": "multilabel", "form": "marks", "classes": list(range(width)), "listed": listed}
        return {"task_name": "multilabel", "form": "lists", **_classes(labels, names)}

    def _written(self, label: Any, index: int) -> Any:
        form = self._facts["form"]
        if form == "one" and not (isinstance(label, list) and len(label) != 1):
            return self._name_of(label[0] if isinstance(label, list) else label)
        if form == "lists" and isinstance(label, list):
            return sorted(map(self._name_of, label))
        if form == "marks" and isinstance(label, list) and len(label) == len(self._facts["listed"]):
            return [name for name, mark in zip(self._facts["listed"], label, strict=True) if mark]
        raise InputError(f"y[{index}] is {excerpt(label)}, unlike the first label of training. Give all one form.")

    def predict(self, X: Any) -> Any:
        """The labels, in the form and the types that `y` had."""
        answers, by_name = self._answers(X), self._by_name()
        if self._facts["form"] == "one":
            return np.array([by_name[x["label"]] for x in answers], self.classes_.dtype)
        if self._facts["form"] == "lists":
            return [[by_name[name] for name in x["labels"]] for x in answers]
        return np.array([[name in x["labels"] for name in by_name] for x in answers], int).reshape(-1, len(by_name))

    def predict_proba(self, X: Any) -> Any:
        """[rows, labels], in the order of `classes_`."""
        answers, names = self._answers(X), self._facts["listed"]
        return np.array([[x["probabilities"][name] for name in names] for x in answers]).reshape(-1, len(names))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. With several labels, a row is right only if all of them are."""
        answers = self._answers(X)
        labels = rows.labels_of(X, y, rows.Columns(*self._facts["columns"]), len(answers))
        golds = (self._written(label, index) for index, label in enumerate(labels))
        right = [
            x["label"] == gold if "label" in x else {*x["labels"]} == {*gold}
            for x, gold in zip(answers, golds, strict=True)
        ]
        return float(np.average(right, weights=sample_weight))


class TextRegressor(RegressorMixin, TextEstimator):
    """A number for each text or pair. Like scikit-learn's regressors, it has no `predict_proba`."""

    task_names = ("regress",)

    def _learn_targets(self, labels: list[Any], y: Any, names: Sequence[str] | None) -> dict[str, Any]:
        return {"task_name": "regress"}

    def _written(self, label: Any, index: int) -> Any:
        number = label[0] if isinstance(label, list) and len(label) == 1 else label
        if not isinstance(number, int | float) or not math.isfinite(number):
            raise InputError(f"y[{index}] is {excerpt(label)}, which is not a finite number. Correct it.")
        return float(number)

    def predict(self, X: Any) -> Any:
        return np.array([answer["value"] for answer in self._answers(X)])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        count = len(self._texts(X)) if "output_dir_" in vars(self) else len(self.predict(X))
        return float(
            super().score(X, rows.labels_of(X, y, rows.Columns(*self._facts["columns"]), count), sample_weight)
        )


class TokenTagger(_WithClasses):
    """A tag for each word. A row of `X` is a list of words, or a text. Entities are answered with `B-` and `I-`."""

    task_names = ("tagging",)
    reads_words = True

    def _learn_targets(self, labels: list[Any], y: Any, names: Sequence[str] | None) -> dict[str, Any]:
        found = _classes([self._tags(label, index) for index, label in enumerate(labels)], names)
        return {"task_name": "tagging", "classes": found["classes"], "names": found["listed"]}

    @staticmethod
    def _tags(label: Any, index: int) -> list[Any]:
        if not isinstance(label, list | str):
            raise InputError(f"y[{index}] is {excerpt(label)}. Give each row a list of tags, one for each word.")
        return label.split() if isinstance(label, str) else label

    def _spellings(self) -> dict[Any, str]:
        return dict(zip(self._facts["classes"], self._facts.get("names") or self._facts["classes"], strict=True))

    def _written(self, label: Any, index: int) -> Any:
        spellings = self._spellings()
        return [spellings.get(tag, str(tag)) for tag in self._tags(label, index)]

    def _own(self, tags: Sequence[str]) -> list[Any]:
        """Tags that were given with no `B-` or `I-` come back without."""
        by_name = {name: tag for tag, name in self._spellings().items()}
        return [by_name.get(tag, by_name.get(tag[2:], tag)) for tag in tags]

    def predict(self, X: Any) -> list[list[Any]]:
        """A list of tags for each row."""
        return [self._own(answer["tags"]) for answer in self._answers(X)]

    def predict_proba(self, X: Any) -> list[list[dict[Any, float]]]:
        """For each word of each row, the probability of each tag."""
        found: list[list[dict[Any, float]]] = []
        for answer in self._answers(X, decode="tag_probabilities"):
            own, by_word = self._own(answer["tags"]), answer["by_word"]
            found.append([dict.fromkeys(own, 0.0) for _ in by_word])
            for word, probabilities in zip(found[-1], by_word.tolist(), strict=True):
                for tag, probability in zip(own, probabilities, strict=True):
                    word[tag] += probability
        return found

    def score(self, X: Any, y: Any = None) -> float:
        """The F1 of whole entities, or for other tags the share of words that are right."""
        answers = [self._written(tags, index) for index, tags in enumerate(self.predict(X))]
        labels = rows.labels_of(X, y, rows.Columns(*self._facts["columns"]), len(answers))
        golds = [self._written(label, index) for index, label in enumerate(labels)]
        for index, (gold, answer) in enumerate(zip(golds, answers, strict=True)):
            if len(gold) != len(answer):
                raise InputError(f"y[{index}] has {len(gold)} tags for {len(answer)} words. Give each word one tag.")
        if all(map(is_chunk_tag, self._spellings().values())):
            return metrics.entity_scores(golds, answers)["micro_f1"]
        return metrics.accuracy(*([tag for tags in side for tag in tags] for side in (golds, answers)))
