"""Pieces of a layer with gradients written by hand, for devices that run one operation at a time.

There each operation is a pass over memory, and automatic gradients make several times as many as are needed. Every
function here equals its plain form, which is what XLA is given, since it does this work itself.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bertune.modeling.kernels import Kernels
from bertune.modeling.ops import Pair, dense, gated, product, with_gradient

_TANH_SCALE = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715


class FusedKernels(Kernels):
    """For float32, and for bfloat16 on a CPU. Norms and GELU are computed in float32, which is faster too."""

    runs_op_by_op = True

    def _softmax(self, scores: tf.Tensor, is_kept: tf.Tensor | None) -> tf.Tensor:
        return softmax(scores, is_kept)

    def feed_forward(self, inputs: tf.Tensor, widen: Pair, narrow: Pair, gate: Pair | None = None) -> tf.Tensor:
        if self.config.hidden_act.lower() != "gelu":
            return super().feed_forward(inputs, widen, narrow, gate)
        if self.config.gelu_approximate:
            return product(gated(_in_float32(gelu_by_tanh, dense(inputs, widen)), inputs, gate), narrow)
        factor = math.sqrt(0.5)
        wide = dense(inputs * factor, (widen[0], None if widen[1] is None else widen[1] * factor))
        return product(gated(_in_float32(scaled_gelu, wide), inputs, gate), narrow) * factor

    def _normalize(self, inputs: tf.Tensor, norm: Pair) -> tf.Tensor:
        return _in_float32(normalize, inputs, norm, self.config.layer_norm_eps)


class OneDnnKernels(FusedKernels):
    """For predicting on a CPU with oneDNN."""

    def _normalize(self, inputs: tf.Tensor, norm: Pair) -> tf.Tensor:
        return _in_float32(normalize_in_one_pass, inputs, norm, self.config.layer_norm_eps)


class OneDnnHalfKernels(Kernels):
    """For predicting in bfloat16 with oneDNN, whose kernels read and write that type and compute in float32.

    TensorFlow merges the plain feed-forward's product, bias and GELU into one of them.
    """

    runs_op_by_op = True

    def shares(self, scores: tf.Tensor, bias: tf.Tensor, is_kept: tf.Tensor | None) -> tf.Tensor:
        return self._softmax(scores + tf.cast(bias, scores.dtype), is_kept)

    def _normalize(self, inputs: tf.Tensor, norm: Pair) -> tf.Tensor:
        gamma, beta = (tf.cast(x, inputs.dtype) for x in norm)
        return normalize_in_one_pass(inputs, (gamma, beta), self.config.layer_norm_eps)


def _in_float32(function: Callable[..., tf.Tensor], inputs: tf.Tensor, *more: Any) -> tf.Tensor:
    return tf.cast(function(tf.cast(inputs, tf.float32), *more), inputs.dtype)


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
            scaled, mean_weights = upstream * normal, gamma[:, None] / x.shape[1]
            along = normal * tf.matmul(scaled, mean_weights) + tf.matmul(upstream, mean_weights)
            return (upstream * gamma - along) * scale, tf.reduce_sum(scaled, 0), tf.reduce_sum(upstream, 0)

        return tf.nn.bias_add(normal * gamma, beta), backward

    return with_gradient(forward, inputs, *weights)


def softmax(scores: tf.Tensor, is_kept: tf.Tensor | None) -> tf.Tensor:
    """Softmax over the last axis, with zeros where `is_kept` is false. The backward pass needs no mask."""

    def forward(x: tf.Tensor) -> Any:
        shares = tf.nn.softmax(x)
        kept = shares if is_kept is None else shares * tf.cast(is_kept, tf.float32)

        def backward(upstream: tf.Tensor) -> tf.Tensor:
            weighted = upstream * kept
            return weighted - shares * tf.reduce_sum(weighted, -1, keepdims=True)

        return kept, backward

    return with_gradient(forward, scores)
