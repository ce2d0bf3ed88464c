"""The arithmetic of a layer, in its plain form. `fused` and `compiled` have faster forms for single devices."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bertune.backbones.config import BertConfig
from bertune.modeling import dropout_masks
from bertune.modeling.ops import Pair, activated, dense, gated, normalize, product, with_bias

# The keys of a dropout mask's rows, [T, 1], and of its columns, [H].
MaskKeys = tuple[tf.Tensor, Any]


@dataclass(frozen=True)
class Kernels:
    """For exports, and for XLA, which fuses operations itself. Vectors are [T, n], in any float type."""

    config: BertConfig
    # Whether each operation is a pass over memory, so that a little algebra on the weights is worth saving one.
    runs_op_by_op = False

    def normalize(self, inputs: tf.Tensor, norm: Pair | None) -> tf.Tensor:
        return inputs if norm is None else self._normalize(inputs, norm)

    def shares(self, scores: tf.Tensor, bias: tf.Tensor, is_kept: tf.Tensor | None) -> tf.Tensor:
        """The softmax of `scores + bias` over the last axis, with zeros where `is_kept` is false."""
        return tf.cast(self._softmax(tf.cast(scores, tf.float32) + bias, is_kept), scores.dtype)

    def feed_forward(self, inputs: tf.Tensor, widen: Pair, narrow: Pair, gate: Pair | None = None) -> tf.Tensor:
        """Without `narrow`'s bias, which is for `add_branch`."""
        return product(gated(self.activate(dense(inputs, widen)), inputs, gate), narrow)

    def activate(self, values: tf.Tensor) -> tf.Tensor:
        return activated(values, self.config)

    def add_branch(
        self, hidden: tf.Tensor, branch: tf.Tensor, bias: tf.Tensor, keys: MaskKeys | None, norm: Pair | None
    ) -> tf.Tensor:
        """`normalize(hidden + dropout(branch + bias))`."""
        branch = with_bias(branch, bias)
        if keys is not None and (rate := self.config.hidden_dropout_prob):
            branch = dropout_masks.drop(branch, rate, *keys)
        return self.normalize(hidden + branch, norm)

    def _softmax(self, scores: tf.Tensor, is_kept: tf.Tensor | None) -> tf.Tensor:
        shares = tf.nn.softmax(scores)
        return shares if is_kept is None else tf.where(is_kept, shares, 0.0)

    def _normalize(self, inputs: tf.Tensor, norm: Pair) -> tf.Tensor:
        return normalize(inputs, norm, self.config.layer_norm_eps)
