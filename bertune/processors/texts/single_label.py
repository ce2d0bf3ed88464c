"""One label for a text, from labels that are learned or listed."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bertune import metrics
from bertune.errors import InputError
from bertune.processors.data_processor import InputExample
from bertune.processors.formats.reader import Placed
from bertune.processors.inputs import Split, TaskSetup
from bertune.processors.labels import LabelSet
from bertune.processors.learned_labels import UNSEEN_REMEDY
from bertune.processors.task import Head, Prediction, Window
from bertune.processors.task_with_reader import TaskWithReader
from bertune.processors.text_encoder import TextEncoder
from bertune.processors.texts import text_reviews
from bertune.processors.texts.classification import ClassificationProcessor
from bertune.processors.texts.two_classes import Threshold
from bertune.reports.review import Review


class SingleLabelProcessor(TaskWithReader, ClassificationProcessor):
    """A subclass gives `create_reader`."""

    _labels: LabelSet | None = None

    @functools.cached_property
    def label_set(self) -> LabelSet:
        assert self._labels is not None, "prepare() settles the labels"
        return self._labels

    def labels_of(self, example: InputExample) -> Sequence[str]:
        return [example.label]

    def classes(self) -> LabelSet | None:
        return self._labels

    def get_labels(self) -> Sequence[str]:
        return self.label_set.names

    def prepare(self, setup: TaskSetup) -> None:
        super().prepare(setup)
        self._threshold = Threshold(setup, self.label_set.names)

    def learn(self, examples: Iterator[Placed]) -> None:
        labelled = ((place, [example.label]) for place, example in examples)
        self._labels, counts = self.label_rules.learn(labelled, self.reader.label_list(), has_one_label=True)
        self.reader.labels = self._labels
        if len(self._labels) < 2:
            raise InputError(f"Every training example has the label {self._labels.names}. Check `label_column`.")
        self._weights = self._labels.weights(self.setup.inputs.options.class_weights, counts)

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._labels = self.reader.labels = self.label_rules.restore(saved)
        self._weights = saved.get("class_weights")

    def notes(self) -> dict[str, Any]:
        own = {"labels_are_numbered": self.label_set.numbered, "class_weights": self._weights}
        return super().notes() | own | self._threshold.notes()

    def target(self, label: str | None) -> int:
        return 0 if label is None else self.label_set.index(label)

    def check(self, example: InputExample, place: str, split: Split) -> InputExample:
        if example.label is not None:
            example.label = self.label_set.parse(example.label, place, UNSEEN_REMEDY, lenient=split is Split.TEST)
        return example

    def create_head(self) -> Head:
        from bertune.modeling import ClassificationHead

        return ClassificationHead(len(self.label_set), self._weights)

    def served_outputs(self, outputs: dict[str, Any]) -> dict[str, Any]:
        import tensorflow as tf

        if self._threshold.value is None:
            return outputs
        is_second = outputs["probabilities"][:, 1] >= self._threshold.value
        return {**outputs, "chosen": tf.stack([~is_second, is_second], 1)}

    def decode(self, example: InputExample, windows: Sequence[Window], encoder: TextEncoder) -> Prediction:
        return self._threshold.applied([super().decode(example, windows, encoder)])[0]

    def metric_names(self) -> Sequence[str]:
        return ["eval_accuracy", "eval_macro_f1", "eval_micro_f1", "eval_mcc"]

    def score(self, examples: Sequence[InputExample], predictions: Sequence[Prediction]) -> dict[str, float]:
        targets = [example.label for example in examples]
        predictions, of_threshold = self._threshold.scored(targets, predictions)
        answers = [prediction["label"] for prediction in predictions]
        scores = metrics.label_scores([[target] for target in targets], [[answer] for answer in answers])
        scores |= {
            "accuracy": metrics.accuracy(targets, answers),
            "mcc": metrics.matthews_correlation(targets, answers),
        }
        separation = text_reviews.separation_results([[x] for x in targets], predictions, self.label_set.names)
        return {f"eval_{name}": value for name, value in scores.items()} | separation | of_threshold

    def adopt(self, results: Mapping[str, float]) -> bool:
        return self._threshold.adopt(results)

    def report_review(self, examples: Sequence[InputExample], predictions: Sequence[Prediction]) -> Review:
        # Chosen again, since the threshold may have been tuned in the meantime.
        return super().report_review(examples, self._threshold.applied(predictions))
