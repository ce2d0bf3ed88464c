"""`classify`, `multilabel` and `regress`: a text or a pair from any table."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from bertune import metrics
from bertune.processors.columns import links
from bertune.processors.columns.options import ColumnOptions
from bertune.processors.data_processor import InputExample
from bertune.processors.formats.reader import Placed, Reader
from bertune.processors.formats.tables import TableOptions
from bertune.processors.formats.text_tables import NumberTables, OneLabelTables, SeveralLabelsTables
from bertune.processors.inputs import COLUMN_OPTIONS, READING_OPTIONS, TaskSetup
from bertune.processors.learned_labels import LearningOptions, SkippingOptions
from bertune.processors.registry import register
from bertune.processors.task_with_reader import TaskWithReader
from bertune.processors.texts import other_columns
from bertune.processors.texts.classification import ClassificationProcessor
from bertune.processors.texts.multilabel import MultiLabelProcessor, ThresholdOptions
from bertune.processors.texts.regression import RegressionProcessor
from bertune.processors.texts.sentence import Metric
from bertune.processors.texts.single_label import SingleLabelProcessor
from bertune.processors.texts.two_classes import TwoClassOptions
from bertune.settings import setting

# Any task with one answer for a whole text.
SentenceProcessor = ClassificationProcessor | MultiLabelProcessor | RegressionProcessor

_TABLE_OPTIONS = READING_OPTIONS | COLUMN_OPTIONS
# In deviations, and as their ratio.
_SAME_SCALE = 4


@register("classify")
class ClassifyProcessor(SingleLabelProcessor):
    """One label for each text."""

    class Options(LearningOptions, TableOptions, TwoClassOptions, ColumnOptions):
        """classify."""

    options = _TABLE_OPTIONS
    takes_recipe = True
    can_guess_labels = True
    link = links.Softmax()
    prepare_columns = other_columns.prepare_columns
    cells_to_score_by = other_columns.cells_to_score_by
    reader: OneLabelTables

    def create_reader(self, setup: TaskSetup) -> Reader:
        return OneLabelTables(setup)


@register("multilabel")
class MultilabelFileProcessor(MultiLabelProcessor):
    """Any number of labels for each text. An empty cell means none."""

    class Options(ThresholdOptions, TableOptions, ColumnOptions):
        """Several labels for a text."""

        label_separator: str | None = setting(None, "What separates the labels in a cell: a character, space or tab.")

    options = _TABLE_OPTIONS
    takes_recipe = True
    can_guess_labels = True
    link = links.Sigmoid()
    prepare_columns = other_columns.prepare_columns
    cells_to_score_by = other_columns.cells_to_score_by
    reader: SeveralLabelsTables

    def create_reader(self, setup: TaskSetup) -> Reader:
        return SeveralLabelsTables(setup)


@register("regress")
class RegressProcessor(TaskWithReader, RegressionProcessor):
    """A number for each text. Targets are standardized for training, and answers are on the labels' own scale."""

    class Options(SkippingOptions, TableOptions, ColumnOptions):
        """regress."""

    options = _TABLE_OPTIONS
    takes_recipe = True
    metric_functions: Mapping[str, Metric] = {**RegressionProcessor.metric_functions, "eval_r2": metrics.r_squared}
    link = links.Identity()
    prepare_columns = other_columns.prepare_columns
    cells_to_score_by = other_columns.cells_to_score_by
    reader: NumberTables

    def create_reader(self, setup: TaskSetup) -> Reader:
        return NumberTables(setup, self.label_rules.unwanted)

    def learn(self, examples: Iterator[Placed]) -> None:
        # Welford's running mean and sum of squares.
        count, mean, squares, lowest = 0, 0.0, 0.0, math.inf
        for count, (_, example) in enumerate(examples, 1):
            lowest = min(lowest, example.label)
            step = example.label - mean
            mean += step / count
            squares += step * (example.label - mean)
        self.offset, self.scale = mean, math.sqrt(squares / max(count, 1)) or 1.0
        # The head of a model to start from answers on that model's scale.
        earlier = self.setup.saved or self.setup.parent or {}
        if "scale" in earlier and (self.setup.saved or self._is_on_scale(earlier["offset"], earlier["scale"])):
            self.restore(earlier)
        self.reader.lowest = lowest if count else None

    def _is_on_scale(self, offset: float, scale: float) -> bool:
        """Numbers that lie far from a model's own are another quantity, and get a new head."""
        return abs(self.offset - offset) <= _SAME_SCALE * scale and 1 / _SAME_SCALE <= self.scale / scale <= _SAME_SCALE

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.offset, self.scale = saved["offset"], saved["scale"]
        self.reader.lowest = saved.get("lowest_value")

    def stratum(self, example: InputExample) -> Hashable:
        return f"{example.label:.2g}"
