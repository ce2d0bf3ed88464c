"""The names of `tf.estimator.export`: what a SavedModel takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

__all__ = [
    "ClassificationOutput",
    "PredictOutput",
    "RegressionOutput",
    "ServingInputReceiver",
    "TensorServingInputReceiver",
    "build_parsing_serving_input_receiver_fn",
    "build_raw_serving_input_receiver_fn",
]


def _named(value: Any, default_name: str) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else {default_name: value}


class TensorServingInputReceiver:
    """`receiver_tensors` are placeholders, and `features` what `model_fn` is given."""

    def __init__(self, features: Any, receiver_tensors: Any, receiver_tensors_alternatives: Any = None) -> None:
        if receiver_tensors_alternatives is not None:
            raise ValueError("receiver_tensors_alternatives is not supported. Export once for each kind of input.")
        self.features, self.receiver_tensors = features, _named(receiver_tensors, "input")


class ServingInputReceiver(TensorServingInputReceiver):
    """The same, and one tensor reaches `model_fn` as `{"feature": tensor}`."""

    def __init__(self, features: Any, receiver_tensors: Any, receiver_tensors_alternatives: Any = None) -> None:
        super().__init__(_named(features, "feature"), receiver_tensors, receiver_tensors_alternatives)


def build_raw_serving_input_receiver_fn(
    features: Mapping[str, Any], default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    """`features` are tensors or `tf.TensorSpec`s, whose first axis is the batch."""

    def receiver_fn() -> ServingInputReceiver:
        inputs = {x: tf.compat.v1.placeholder(y.dtype, [default_batch_size, *y.shape[1:]]) for x, y in features.items()}
        return ServingInputReceiver(inputs, inputs)

    return receiver_fn


def build_parsing_serving_input_receiver_fn(
    feature_spec: Mapping[str, Any], default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    """The model takes serialized `tf.train.Example`s, as `examples`."""

    def receiver_fn() -> ServingInputReceiver:
        examples = tf.compat.v1.placeholder(tf.string, [default_batch_size])
        return ServingInputReceiver(tf.io.parse_example(examples, feature_spec), {"examples": examples})

    return receiver_fn


@dataclass(frozen=True, eq=False)
class PredictOutput:
    outputs: Any
    method_name = tf.saved_model.PREDICT_METHOD_NAME

    def tensors(self) -> dict[str, Any]:
        return _named(self.outputs, "output")


@dataclass(frozen=True, eq=False)
class ClassificationOutput:
    scores: Any = None
    classes: Any = None
    method_name = tf.saved_model.CLASSIFY_METHOD_NAME

    def tensors(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, eq=False)
class RegressionOutput:
    value: Any
    method_name = tf.saved_model.REGRESS_METHOD_NAME

    def tensors(self) -> dict[str, Any]:
        return {"outputs": self.value}
