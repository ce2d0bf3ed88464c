"""Pieces of a layer with gradients written by hand, for devices that run one operation at a time.

There each operation is a pass over memory, and automatic gradients make several times as many as are needed. Every
function here equals its plain form, which is what XLA is given, since it does this work itself.
"""

import math
import os
from typing import Any

import tensorflow as tf

from bertune.modeling.layers import Pair

_TANH_SCALE = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715


def with_gradient(function: Any, *inputs: tf.Tensor) -> tf.Tensor:
    """`function` returns its result and what maps the result's gradient to those of `inputs`."""

    def dense_upstream(*arguments: tf.Tensor) -> Any:
        result, backward = function(*arguments)

        def in_its_turn(upstream: Any) -> Any:
            upstream = tf.convert_to_tensor(upstream)
            # Or the parts that do not need `upstream` would run in the forward pass, and be held until now.
            with tf.control_dependencies([upstream]):
                return backward(upstream)

        return result, in_its_turn

    return tf.custom_gradient(dense_upstream)(*inputs)


def scaled_gelu(inputs: tf.Tensor) -> tf.Tensor:
    """`gelu(x * sqrt(2)) * sqrt(2)`. The caller puts both factors on tensors that are a quarter as wide."""

    def forward(x: tf.Tensor) -> Any:
        share = tf.math.erf(x) + 1

        def backward(upstream: tf.Tensor) -> tf.Tensor:
            return (tf.exp(math.log(2 / math.sqrt(math.pi)) - tf.square(x)) * x + share) * upstream

        return x * share, backward

    return with_gradient(forward, inputs)


def gelu_by_tanh(inputs: tf.Tensor) -> tf.Tensor:
    def forward(x: tf.Tensor) -> Any:
        # (1 + tanh(u)) / 2 is sigmoid(2 u).
        share = tf.sigmoid((tf.square(x) * (2 * _TANH_SCALE * _TANH_CUBIC) + 2 * _TANH_SCALE) * x)

        def backward(upstream: tf.Tensor) -> tf.Tensor:
            slope = (tf.square(x) * (6 * _TANH_SCALE * _TANH_CUBIC) + 2 * _TANH_SCALE) * x
            return (tf.raw_ops.SigmoidGrad(y=share, dy=slope) + share) * upstream

        return x * share, backward

    return with_gradient(forward, inputs)


def has_onednn() -> bool:
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and not tf.config.get_visible_devices("GPU")


def normalize_in_one_pass(inputs: tf.Tensor, weights: Pair, epsilon: float) -> tf.Tensor:
    """Layer norm of [T, H], for predicting. TensorFlow turns just this form into one kernel of oneDNN."""
    (gamma, beta), shape = weights, tf.shape(inputs)
    normal = tf.raw_ops.FusedBatchNormV3(
        x=tf.reshape(inputs, [1, shape[0], inputs.shape[1], 1]),
        scale=tf.fill(shape[:1], 1.0),
        offset=tf.fill(shape[:1], 0.0),
        mean=tf.zeros([0]),
        variance=tf.zeros([0]),
        epsilon=epsilon,
        data_format="NCHW",
    ).y
    return tf.reshape(normal, shape) * gamma + beta


def normalize(inputs: tf.Tensor, weights: Pair, epsilon: float) -> tf.Tensor:
    """Layer norm of [T, H]."""

    def forward(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> Any:
        centered = x - tf.reduce_mean(x, 1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centered), 1, keepdims=True) + epsilon)
        normal = centered * scale

        def backward(upstream: tf.Tensor) -> Any:
            product, mean_weights = upstream * normal, gamma[:, None] / x.shape[1]
            along = normal * tf.matmul(product, mean_weights) + tf.matmul(upstream, mean_weights)
            return (upstream * gamma - along) * scale, tf.reduce_sum(product, 0), tf.reduce_sum(upstream, 0)

        return tf.nn.bias_add(normal * gamma, beta), backward

    return with_gradient(forward, inputs, *weights)


def softmax(scores: tf.Tensor, is_kept: tf.Tensor | None) -> tf.Tensor:
    """Softmax over the last axis, with zeros where `is_kept` is false. The backward pass needs no mask."""

    def forward(x: tf.Tensor) -> Any:
        shares = tf.nn.softmax(x)
        kept = shares if is_kept is None else shares * tf.cast(is_kept, tf.float32)

        def backward(upstream: tf.Tensor) -> tf.Tensor:
            product = upstream * kept
            return product - shares * tf.reduce_sum(product, -1, keepdims=True)

        return kept, backward

    return with_gradient(forward, scores)


def reorder(rows: tf.Tensor, order: tf.Tensor, inverse: tf.Tensor, is_used: tf.Tensor | None = None) -> tf.Tensor:
    """`tf.gather(rows, order)`, whose gradient is a gather too, by `inverse`.

    A row that `order` repeats must matter in one place only. `is_used`, [rows, 1], is 0 for those that it leaves out.
    """

    def forward(x: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            return tf.gather(upstream, inverse) if is_used is None else tf.gather(upstream, inverse) * is_used

        return tf.gather(x, order), backward

    return with_gradient(forward, rows)
