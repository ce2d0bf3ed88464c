"""Any number of labels for a text, chosen by thresholds that can be tuned on dev."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from bertune import metrics
from bertune.backbones import TransformersHead
from bertune.errors import InputError
from bertune.processors.answers import Answer, SeveralLabels
from bertune.processors.data_processor import InputExample
from bertune.processors.formats.reader import Placed
from bertune.processors.inputs import Split, TaskSetup
from bertune.processors.learned_labels import UNSEEN_REMEDY, LearningOptions
from bertune.processors.task import Head, Prediction, Window
from bertune.processors.task_with_reader import TaskWithReader
from bertune.processors.text_encoder import TextEncoder
from bertune.processors.texts import sentence, text_reviews
from bertune.processors.texts.classification import write_probabilities
from bertune.processors.thresholds import DEFAULT_THRESHOLD, Marks, marks_f1
from bertune.reports.probabilities import probability_matrix
from bertune.reports.results import short_floats
from bertune.reports.review import Review
from bertune.settings import setting


class ThresholdOptions(LearningOptions):
    """Several labels for a text."""

    threshold: float = setting(DEFAULT_THRESHOLD, "The probability at which a label is chosen.", 0, 1)
    tune_threshold: bool | None = setting(
        None, "Choose the threshold on dev, and save it for prediction. On in training intent."
    )
    per_label_thresholds: bool = setting(False, "Tune a threshold for each label.")


class MultiLabelProcessor(TaskWithReader):
    """Examples have a list as their label. A label is chosen where its probability reaches its threshold."""

    answer: Answer = SeveralLabels()
    Options = ThresholdOptions
    reads_plain_text = True
    # Whether a pair means the same when swapped. With None, the user may say so.
    is_symmetric: bool | None = None
    tunes_by_default = False
    threshold_grid: Sequence[float] = tuple(step / 100 for step in range(1, 100))
    # Whether the likeliest label stands in when none reaches its threshold, if every training example had one.
    prefers_an_answer = False
    _log_odds: list[float] | None = None

    # As for every task with one answer for a text.
    can_teach = True
    featurize = sentence.featurize
    input_fields = sentence.input_fields
    load_example = staticmethod(sentence.load_example)
    report_sample = staticmethod(sentence.report_sample)
    example_from = sentence.example_from

    def labels_of(self, example: InputExample) -> Sequence[str]:
        return example.label

    def prepare(self, setup: TaskSetup) -> None:
        options = setup.inputs.options
        self._thresholds: list[float] = []
        super().prepare(setup)
        asked = bool(options.tune_threshold or options.per_label_thresholds)
        if asked and options.threshold is not None:
            raise InputError("`threshold` sets what `tune_threshold` would find. Leave one of them out.")
        if asked and not setup.is_evaluating and (setup.is_training or not self._thresholds):
            raise InputError("Thresholds are tuned on the dev set. Add `do_eval`.")
        is_left_open = options.tune_threshold is None and options.threshold is None
        self._tunes = asked or (self.tunes_by_default and is_left_open and setup.may_tune)
        self._was_tuned = (setup.saved or {}).get("thresholds_are_tuned", False) and options.threshold is None
        if setup.saved and setup.is_training and len(setup.saved.get("thresholds", ())) == len(self._labels):
            self._thresholds = list(setup.saved["thresholds"])
        if options.threshold is not None or not self._thresholds:
            self._thresholds = [setup.settled(ThresholdOptions).threshold] * len(self._labels)

    def learn(self, examples: Iterator[Placed]) -> None:
        total = unlabelled = 0

        def labelled() -> Iterator[tuple[str, list[str]]]:
            nonlocal total, unlabelled
            for place, example in examples:
                total += 1
                if not example.label:
                    unlabelled += 1
                yield place, example.label

        self._labels, counts = self.label_rules.learn(labelled(), self.reader.label_list())
        self.reader.labels = self._labels
        if not self._labels:
            raise InputError("No training example has a label. Check `label_column`.")
        self._weights = self._labels.weights(self.setup.inputs.options.class_weights, counts, total=total)
        self._always_answers = self.prefers_an_answer and not unlabelled
        present = np.minimum([counts[name] for name in self._labels.names], total)
        self._log_odds = np.log((present + 1) * np.asarray(self._weights or 1) / (total - present + 1)).tolist()

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._labels = self.reader.labels = self.label_rules.restore(saved)
        self._weights, self._always_answers = saved["class_weights"], saved["always_answers"]
        self._thresholds = list(saved["thresholds"])

    def describe(self) -> dict[str, Any]:
        return {"head": "multilabel", "labels": self._labels.names}

    def notes(self) -> dict[str, Any]:
        return super().notes() | {
            "labels_are_numbered": self._labels.numbered,
            "class_weights": self._weights,
            "always_answers": self._always_answers,
            "thresholds": self._thresholds,
            "thresholds_are_tuned": self._was_tuned,
        }

    def stratum(self, example: InputExample) -> Hashable:
        return min(example.label, default="")

    def check(self, example: InputExample, place: str, split: Split) -> InputExample:
        if example.label is not None:
            example.label = sorted(
                {self._labels.parse(x, place, UNSEEN_REMEDY, split is Split.TEST) for x in example.label}
            )
        return example

    def create_head(self) -> Head:
        from bertune.modeling import MultiLabelHead

        return MultiLabelHead(len(self._labels), self._weights, self._log_odds)

    def target(self, label: Any) -> Any:
        """A 0 or a 1 for each of the labels, from the list of those that hold."""
        marks = [0] * len(self._labels)
        for index in map(self._labels.index, label or ()):
            if index >= 0:
                marks[index] = 1
        return marks

    def served_outputs(self, outputs: dict[str, Any]) -> dict[str, Any]:
        import tensorflow as tf

        probabilities = outputs["probabilities"]
        chosen = probabilities >= tf.constant(self._thresholds, tf.float32)
        if self._always_answers:
            likeliest = tf.one_hot(tf.argmax(probabilities, 1), len(self._labels), True, False)
            chosen = tf.where(tf.reduce_any(chosen, 1, keepdims=True), chosen, likeliest)
        return {**outputs, "chosen": chosen}

    def transformers_head(self) -> TransformersHead:
        return TransformersHead("SequenceClassification", self._labels.names, "multi_label_classification")

    def decode(self, example: InputExample, windows: Sequence[Window], encoder: TextEncoder) -> Prediction:
        # A label holds for a long text if it holds for any part of it.
        probabilities = short_floats(np.max([window.outputs["probabilities"] for window in windows], axis=0))
        (labels,) = self._names(self._choose(np.array([probabilities]), self._thresholds))
        return {"labels": labels, "probabilities": dict(zip(self._labels.names, probabilities, strict=True))}

    def metric_names(self) -> Sequence[str]:
        return ["eval_micro_f1", "eval_macro_f1", "eval_accuracy"]

    def score(self, examples: Sequence[InputExample], predictions: Sequence[Prediction]) -> dict[str, float]:
        probabilities = probability_matrix(predictions)
        targets, thresholds = [example.label for example in examples], self._thresholds
        extras = text_reviews.separation_results(targets, predictions, self._labels.names, has_one_label=False)
        if self._tunes or self._was_tuned:
            untuned = self._names(self._choose(probabilities, DEFAULT_THRESHOLD))
            extras["eval_untuned_micro_f1"] = metrics.label_scores(targets, untuned)["micro_f1"]
        if self._tunes:
            thresholds = self._tune(np.array([self.target(target) for target in targets], bool), probabilities)
        if len(set(thresholds)) == 1:
            extras["threshold"] = thresholds[0]
        else:
            extras |= {f"threshold/{name}": x for name, x in zip(self._labels.names, thresholds, strict=True)}
        answers = self._names(self._choose(probabilities, thresholds))
        scores = {
            **metrics.label_scores(targets, answers),
            "accuracy": metrics.accuracy(targets, [sorted(x) for x in answers]),
        }
        return {f"eval_{name}": value for name, value in scores.items()} | extras

    def adopt(self, results: Mapping[str, float]) -> bool:
        if self._tunes:
            self._was_tuned = True
            self._thresholds = [
                results.get(f"threshold/{name}", results.get("threshold", 0)) for name in self._labels.names
            ]
        return self._tunes

    def report_review(self, examples: Sequence[InputExample], predictions: Sequence[Prediction]) -> Review:
        # Chosen again, since the thresholds may have been tuned in the meantime.
        probabilities = probability_matrix(predictions)
        answers = self._names(self._choose(probabilities, self._thresholds))
        return text_reviews.several_labels(self.report_samples(examples), probabilities, answers, self._labels.names)

    def post_process(self, output_dir: Path, results: Iterable[tuple[Any, Prediction]]) -> None:
        write_probabilities(output_dir, results)
        super().post_process(output_dir, results)

    def tuning_score(self, gold: Marks, chosen: Marks) -> float:
        return float(marks_f1(gold, chosen))

    def _tune(self, gold: Marks, probabilities: npt.NDArray[Any]) -> list[float]:
        # Of equally good thresholds, the one nearest the default wins.
        grid = sorted(self.threshold_grid, key=lambda threshold: abs(threshold - DEFAULT_THRESHOLD))
        shared = max(grid, key=lambda threshold: self.tuning_score(gold, self._choose(probabilities, threshold)))
        if not self.setup.inputs.options.per_label_thresholds:
            return [shared] * len(self._labels)
        grid = [shared, *grid]
        return [grid[best] for best in np.argmax([marks_f1(gold, probabilities >= x, axis=0) for x in grid], axis=0)]

    def _choose(self, probabilities: npt.NDArray[Any], thresholds: float | Sequence[float]) -> Marks:
        chosen = probabilities >= np.asarray(thresholds, probabilities.dtype)
        if self._always_answers:
            empty = np.flatnonzero(~chosen.any(axis=1))
            chosen[empty, probabilities[empty].argmax(axis=1)] = True
        return chosen

    def _names(self, chosen: Marks) -> list[list[str]]:
        return [[self._labels.names[index] for index in np.flatnonzero(row)] for row in chosen]
