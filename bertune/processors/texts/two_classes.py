"""A threshold between two classes, in the place of answering the likelier."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bertune.errors import InputError
from bertune.processors.inputs import TaskSetup
from bertune.processors.task import Prediction
from bertune.processors.thresholds import DEFAULT_THRESHOLD, two_class_f1
from bertune.reports.probabilities import probability_matrix
from bertune.settings import Settings, setting

# Of equally good thresholds, the one nearest the default wins.
_GRID = sorted((step / 100 for step in range(1, 100)), key=lambda threshold: abs(threshold - DEFAULT_THRESHOLD))

_log = logging.getLogger(__name__)


class TwoClassOptions(Settings):
    """One of two labels."""

    threshold: float = setting(DEFAULT_THRESHOLD, "The probability from which the second label is the answer.", 0, 1)
    tune_threshold: bool | None = setting(None, "Choose it on dev, for the best macro-F1, and save it for prediction.")


class Threshold:
    """`value` is on the second label's probability. With None, the likeliest label is the answer."""

    def __init__(self, setup: TaskSetup, labels: Sequence[str]) -> None:
        inputs, saved = setup.inputs, setup.saved or {}
        given, self._labels = inputs.options.threshold, labels
        self.value: float | None = saved.get("second_label_threshold") if given is None else given
        self._is_tuned = given is None and saved.get("thresholds_are_tuned", False)
        self._tunes = bool(inputs.options.tune_threshold)
        if (self._tunes or given is not None) and len(labels) != 2:
            raise InputError(
                f"`threshold` and `tune_threshold` part two labels, and there are {len(labels):,}. Leave that out."
            )
        if self._tunes and given is not None:
            raise InputError("`threshold` sets what `tune_threshold` would find. Leave one of them out.")
        if self._tunes and not setup.is_evaluating and (setup.is_training or not self._is_tuned):
            raise InputError("Thresholds are tuned on the dev set. Add `do_eval`.")
        if self._tunes and inputs.dev_file is not None and inputs.dev_file == inputs.predict_from_file:
            raise InputError("`tune_threshold` would choose on the rows that are predicted. Give another `dev_file`.")

    def notes(self) -> dict[str, Any]:
        if self.value is None:
            return {}
        return {"second_label_threshold": self.value, "thresholds_are_tuned": self._is_tuned}

    def applied(self, predictions: Sequence[Prediction], value: float | None = None) -> Sequence[Prediction]:
        """With the labels that its own value gives, or another."""
        if (value := self.value if value is None else value) is None:
            return predictions
        second = self._labels[1]
        return [{**x, "label": self._labels[int(x["probabilities"][second] >= value)]} for x in predictions]

    def scored(
        self, targets: Sequence[str], predictions: Sequence[Prediction]
    ) -> tuple[Sequence[Prediction], dict[str, float]]:
        """The predictions to score, at the threshold that is best for them if it tunes, and the results about it."""
        if self.value is None and not self._tunes:
            return predictions, {}
        shares = probability_matrix(predictions)[:, 1]
        gold = np.array([[target == label for label in self._labels] for target in targets])
        value = self.value if self.value is not None and not self._tunes else self._best(gold, shares)
        results = {"threshold": value}
        if self._tunes or self._is_tuned:
            results["eval_untuned_macro_f1"] = two_class_f1(gold, shares > DEFAULT_THRESHOLD)
        return self.applied(predictions, value), results

    def _best(self, gold: Any, shares: Any) -> float:
        if not gold.any(0).all():
            _log.warning("The dev rows lack one of the two labels, so the threshold stays at %g.", DEFAULT_THRESHOLD)
            return DEFAULT_THRESHOLD
        return max(_GRID, key=lambda threshold: two_class_f1(gold, shares >= threshold))

    def adopt(self, results: Mapping[str, float]) -> bool:
        if self._tunes:
            self.value, self._is_tuned = results["threshold"], True
        return self._tunes
