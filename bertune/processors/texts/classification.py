"""One label for a text or a pair of texts."""

import abc
import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bertune import metrics, storage
from bertune.errors import InputError
from bertune.processors.answers import Answer, OneLabel
from bertune.processors.data_processor import InputExample
from bertune.processors.labels import LabelSet
from bertune.processors.task import Head, Prediction, Task, Window
from bertune.processors.text_encoder import TextEncoder
from bertune.processors.texts import sentence, text_reviews
from bertune.processors.texts.sentence import Metric
from bertune.reports.results import short_floats
from bertune.reports.review import Review


def write_probabilities(output_dir: Path, results: Iterable[tuple[Any, Prediction]]) -> None:
    lines = ("\t".join(map(str, prediction["probabilities"].values())) for _, prediction in results)
    storage.write_lines(output_dir / "test_results.tsv", lines)


def decode_label(labels: LabelSet, windows: Sequence[Window]) -> Prediction:
    each = [window.outputs["probabilities"] for window in windows]
    probabilities = each[0] if len(each) == 1 else np.mean(each, axis=0)
    by_label = dict(zip(labels.names, short_floats(probabilities), strict=True))
    return {"label": max(by_label, key=by_label.__getitem__), "probabilities": by_label}


class ClassificationProcessor(Task):
    """One label for each example. A subclass gives `get_labels` and `read_examples`."""

    answer: Answer = OneLabel()
    metric_functions: Mapping[str, Metric] = {"eval_accuracy": metrics.accuracy}
    reads_plain_text = True
    # Whether a pair means the same when swapped. With None, the user may say so.
    is_symmetric: bool | None = None

    # As for every task with one answer for a text.
    can_teach = True
    featurize = sentence.featurize
    input_fields = sentence.input_fields
    takes_pairs = sentence.pairs_are_unknown
    load_example = staticmethod(sentence.load_example)
    group = staticmethod(sentence.group)
    report_sample = staticmethod(sentence.report_sample)
    example_from = sentence.example_from

    @abc.abstractmethod
    def get_labels(self) -> Sequence[Any]:
        """The labels, in the order of their ids."""

    @functools.cached_property
    def label_set(self) -> LabelSet:
        labels = LabelSet(self.get_labels())
        if len(labels) < 2:
            raise InputError(f"A classifier needs two labels or more, and has {labels.names}.")
        return labels

    def describe(self) -> dict[str, Any]:
        return {"head": "classification", "labels": self.label_set.names}

    def stratum(self, example: InputExample) -> Hashable:
        return example.label

    def create_head(self) -> Head:
        from bertune.modeling import ClassificationHead

        return ClassificationHead(len(self.label_set))

    def parse_label(self, value: Any, place: str) -> str:
        """The label that a file's cell stands for. Raises `InputError` naming `place` if there is none."""
        return self.label_set.parse(value, place)

    def target(self, label: Any) -> int:
        return 0 if label is None else self.label_set.index(self.parse_label(label, type(self).__name__))

    def label_of_target(self, target: float, place: str) -> str:
        """The reverse of `target`."""
        if target not in range(len(self.label_set)):
            raise InputError(
                f"{place} has label id {target}, and the task has {len(self.label_set)}. Check `task_name`."
            )
        return self.label_set.names[int(target)]

    def decode(self, example: InputExample, windows: Sequence[Window], encoder: TextEncoder) -> Prediction:
        return decode_label(self.label_set, windows)

    def metric_names(self) -> Sequence[str]:
        return list(self.metric_functions)

    def text_metric_names(self) -> Sequence[str]:
        return ["eval_accuracy"]

    def score(self, examples: Sequence[InputExample], predictions: Sequence[Prediction]) -> dict[str, float]:
        targets = [self.target(example.label) for example in examples]
        answers = [self.target(prediction["label"]) for prediction in predictions]
        functions = {"eval_accuracy": metrics.accuracy, **self.metric_functions}
        names = self.label_set.names
        separation = text_reviews.separation_results([[names[target]] for target in targets], predictions, names)
        return separation | {name: function(targets, answers) for name, function in functions.items()}

    def report_review(self, examples: Sequence[InputExample], predictions: Sequence[Prediction]) -> Review:
        return text_reviews.one_label(self.report_samples(examples), predictions, self.label_set.names)

    def post_process(self, output_dir: Path, results: Iterable[tuple[Any, Prediction]]) -> None:
        write_probabilities(output_dir, results)
