"""The arithmetic of a layer as ONNX Runtime's fused operations. TensorFlow can trace them, and cannot run them.

Its fused residual and layer norm is left out, since it takes over twice as long as the two apart.
"""

import json
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bertune.modeling.kernels import Kernels
from bertune.modeling.ops import Pair

# The domain of the operations that ONNX Runtime adds to the standard ones.
RUNTIME_DOMAIN = "com.microsoft"
# The TensorFlow operation that stands for any of them. Its `token` says which.
STAND_IN = "PyFuncStateless"


def _operation(name: str, inputs: list[tf.Tensor], domain: str = RUNTIME_DOMAIN, **attributes: Any) -> tf.Tensor:
    """The result is shaped as the first input."""
    token = json.dumps([name, domain, attributes])
    (result,) = tf.raw_ops.PyFuncStateless(input=inputs, token=token, Tout=[tf.float32])
    return tf.ensure_shape(result, inputs[0].shape)


def attention(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, lengths: tf.Tensor, heads: int) -> tf.Tensor:
    """BERT's. Vectors are [n, width, H], and `lengths`, [n], say how many keys are real."""
    no_bias = tf.zeros([3 * queries.shape[2]])
    is_key = tf.sequence_mask(lengths, tf.shape(keys)[1], tf.int32)
    return _operation("MultiHeadAttention", [queries, keys, values, no_bias, is_key], num_heads=heads)


def self_attention(rows: tf.Tensor, projections: Sequence[Pair], lengths: tf.Tensor, heads: int) -> tf.Tensor:
    """The same in one operation with the projections of the queries, the keys and the values."""
    kernel, bias = (tf.concat(parts, -1) for parts in zip(*projections, strict=True))
    return _operation("Attention", [rows, kernel, bias, lengths], num_heads=heads)


class OnnxKernels(Kernels):
    """For float32, without dropout."""

    def activate(self, values: tf.Tensor) -> tf.Tensor:
        if self.config.hidden_act.lower() != "gelu":
            return super().activate(values)
        return _operation("FastGelu" if self.config.gelu_approximate else "Gelu", [values])

    def _normalize(self, inputs: tf.Tensor, norm: Pair) -> tf.Tensor:
        return _operation("LayerNormalization", [inputs, *norm], "", epsilon=float(self.config.layer_norm_eps))
