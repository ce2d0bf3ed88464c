"""Heads made of other heads, which weigh rows, learn from a teacher, or serve several tasks."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import tensorflow as tf

from bertune.data.features import HAS_LABEL, ROW_WEIGHT, TASK_ID, TEACHER_OUTPUTS, Feature, Record, of_task, prefixed
from bertune.modeling.encoder import Encoder
from bertune.modeling.heads import TRAINING_PROGRESS, Head, HeadResult, PooledHead, Tensors
from bertune.modeling.heads.linear_layers import LinearLayer
from bertune.modeling.ops import TASK_SCOPE


@dataclass(frozen=True)
class _AroundHead(Head):
    """Is `head`, but for how it trains."""

    head: Head

    @property
    def reads_stream(self) -> bool:  # type: ignore[override]
        return self.head.reads_stream

    @property
    def reads_word_table(self) -> bool:  # type: ignore[override]
        return self.head.reads_word_table

    @property
    def label_features(self) -> tuple[Feature, ...]:
        return self.head.label_features

    def weight_of(self, record: Record) -> float:
        return self.head.weight_of(record)


@dataclass(frozen=True)
class WeightedHead(_AroundHead):
    """Multiplies each training record's loss by its weight. A step is not evened out, or a heavy row would not tell."""

    reads_stream = _AroundHead.reads_stream

    @property
    def training_features(self) -> tuple[Feature, ...]:
        return (*self.head.training_features, Feature(ROW_WEIGHT, "float32"))

    def linear_layer(self) -> LinearLayer | None:
        return self.head.linear_layer()

    def __call__(self, encoder: Encoder, features: Tensors) -> HeadResult:
        result = self.head(encoder, features)
        return result._replace(losses=result.losses * features[ROW_WEIGHT]) if encoder.is_training else result


@dataclass(frozen=True)
class DistillingHead(_AroundHead):
    """Trains `head` towards `g * gold + (1 - g) * teacher`, and towards the teacher alone where there is no label.

    `g` is `1 - teacher_weight`, or with None the share of the steps that are done (Clark et al., 2019).
    """

    head: PooledHead
    teacher_weight: float | None = None
    reads_stream = _AroundHead.reads_stream

    @property
    def training_features(self) -> tuple[Feature, ...]:
        return (Feature(TEACHER_OUTPUTS, "float32", shape=(self.head.units,)), Feature(HAS_LABEL))

    def linear_layer(self) -> LinearLayer | None:
        """Only where a labelled row has its label alone as its target."""
        return self.head.linear_layer() if self.teacher_weight == 0 else None

    def __call__(self, encoder: Encoder, features: Tensors) -> HeadResult:
        if not encoder.is_training:
            return self.head(encoder, features)
        share = features[TRAINING_PROGRESS] if self.teacher_weight is None else 1 - self.teacher_weight
        share *= tf.cast(features[HAS_LABEL], tf.float32)[:, None]
        return self.head.towards(encoder, share * self.head.gold(features) + (1 - share) * features[TEACHER_OUTPUTS])


@dataclass(frozen=True)
class TaskHead:
    """`mean_weight` is that of the task's records in its own loss: for a mean over tokens, their number.

    Its records have `training_inputs` inputs in training, and otherwise `inputs`.
    """

    name: str
    head: Head
    loss_weight: float = 1.0
    mean_weight: float = 1.0
    training_inputs: int = 1
    inputs: int = 1


@dataclass(frozen=True)
class MixtureHead(Head):
    """Every head reads every record, and only that of the record's `task_id` counts.

    A task's features and outputs have its name before theirs, and its variables are under `task_specific/<name>/`.
    """

    tasks: Sequence[TaskHead]

    @property
    def reads_stream(self) -> bool:  # type: ignore[override]
        return all(task.head.reads_stream for task in self.tasks)

    @property
    def reads_word_table(self) -> bool:  # type: ignore[override]
        return any(task.head.reads_word_table for task in self.tasks)

    @property
    def label_features(self) -> tuple[Feature, ...]:
        return (Feature(TASK_ID), *self._named({task.name: task.head.label_features for task in self.tasks}))

    @property
    def training_features(self) -> tuple[Feature, ...]:
        return self._named({task.name: task.head.training_features for task in self.tasks})

    @property
    def input_features(self) -> tuple[Feature, ...]:
        return self._named({task.name: task.head.input_features for task in self.tasks})

    @staticmethod
    def _named(by_task: Mapping[str, Sequence[Feature]]) -> tuple[Feature, ...]:
        return tuple(dataclasses.replace(x, name=f"{name}.{x.name}") for name, own in by_task.items() for x in own)

    def __call__(self, encoder: Encoder, features: Tensors) -> HeadResult:
        if any(task.head.reads_tokens for task in self.tasks):
            encoder.sequence()
        outputs: dict[str, tf.Tensor] = {}
        losses, weights = [], []
        for number, task in enumerate(self.tasks):
            own = encoder.with_inputs(task.training_inputs if encoder.is_training else task.inputs)
            with tf.compat.v1.variable_scope(f"{TASK_SCOPE}/{task.name}"):
                result = task.head(own, {**features, **of_task(task.name, features)})
            # In training a record of any task weighs 1 on average, so that the balance is `loss_weight`'s alone.
            scale, balance = (1 / task.mean_weight, task.loss_weight) if encoder.is_training else (1.0, 1.0)
            is_own = features[TASK_ID] == number
            losses.append(tf.where(is_own, result.losses * (scale * balance), 0.0))
            weights.append(tf.where(is_own, result.weights * scale, 0.0))
            outputs |= prefixed(task.name, result.outputs)
        return HeadResult(outputs, tf.add_n(losses), tf.add_n(weights))
