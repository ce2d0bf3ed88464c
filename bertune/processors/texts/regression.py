"""One number for a text or a pair of texts."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bertune import metrics, storage
from bertune.backbones import TransformersHead
from bertune.processors.answers import Answer, Number
from bertune.processors.data_processor import InputExample
from bertune.processors.labels import parse_number
from bertune.processors.task import Head, Prediction, Task, Window
from bertune.processors.text_encoder import TextEncoder
from bertune.processors.texts import sentence, text_reviews
from bertune.processors.texts.sentence import Metric
from bertune.reports.results import short_float
from bertune.reports.review import Review, Sample


class RegressionProcessor(Task):
    """One number for each example, trained as `(label - offset) / scale`. A subclass gives `read_examples`."""

    answer: Answer = Number()
    metric_functions: Mapping[str, Metric] = {
        "eval_pearson": metrics.pearson,
        "eval_spearman": metrics.spearman,
        "eval_mse": metrics.mean_squared_error,
    }
    reads_plain_text = True
    # Whether a pair means the same when swapped. With None, the user may say so.
    is_symmetric: bool | None = None
    offset = 0.0
    scale = 1.0

    # As for every task with one answer for a text.
    can_teach = True
    featurize = sentence.featurize
    input_fields = sentence.input_fields
    takes_pairs = sentence.pairs_are_unknown
    load_example = staticmethod(sentence.load_example)
    group = staticmethod(sentence.group)
    example_from = sentence.example_from

    def describe(self) -> dict[str, Any]:
        return {"head": "regression", "offset": self.offset, "scale": self.scale}

    def create_head(self) -> Head:
        from bertune.modeling import RegressionHead

        return RegressionHead()

    def parse_label(self, value: Any, place: str) -> float:
        """The label that a file's cell stands for. Raises `InputError` naming `place` if there is none."""
        return parse_number(value, place)

    def target(self, label: Any) -> float:
        return 0.0 if label is None else (self.parse_label(label, type(self).__name__) - self.offset) / self.scale

    def label_of_target(self, target: float, place: str) -> float:
        """The reverse of `target`."""
        return self.parse_label(target, place) * self.scale + self.offset

    def decode(self, example: InputExample, windows: Sequence[Window], encoder: TextEncoder) -> Prediction:
        value = float(np.mean([window.outputs["value"] for window in windows]))
        return {"value": short_float(value * self.scale + self.offset)}

    def served_outputs(self, outputs: dict[str, Any]) -> dict[str, Any]:
        return {"value": outputs["value"] * self.scale + self.offset}

    def transformers_head(self) -> TransformersHead:
        return TransformersHead("SequenceClassification", ["value"], "regression", self.scale, self.offset)

    def metric_names(self) -> Sequence[str]:
        return list(self.metric_functions)

    def score(self, examples: Sequence[InputExample], predictions: Sequence[Prediction]) -> dict[str, float]:
        targets = [float(example.label) for example in examples]
        answers = [prediction["value"] for prediction in predictions]
        return {name: function(targets, answers) for name, function in self.metric_functions.items()}

    def report_sample(self, example: InputExample) -> Sample:
        return sentence.report_sample(example)._replace(labels=())

    def report_review(self, examples: Sequence[InputExample], predictions: Sequence[Prediction]) -> Review:
        golds, values = [float(x.label) for x in examples], [prediction["value"] for prediction in predictions]
        return text_reviews.one_number(self.report_samples(examples), golds, values)

    def post_process(self, output_dir: Path, results: Iterable[tuple[Any, Prediction]]) -> None:
        storage.write_lines(output_dir / "test_results.tsv", (str(prediction["value"]) for _, prediction in results))
