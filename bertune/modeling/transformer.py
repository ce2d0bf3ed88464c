"""One transformer layer, as a function of tensors. T tokens lie in R rows of width W; H is the hidden size."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from bertune.modeling import masks
from bertune.modeling.config import BertConfig
from bertune.modeling.layers import Pair, dense_weights, get_activation, get_shape_list, norm_weights, normalize
from bertune.modeling.tokens import Tokens

# Added to the scores of keys that a query may not see. exp() of it is exactly 0 in float32.
MASKED_SCORE = -10000.0


class LayerWeights(NamedTuple):
    query: Pair
    key: Pair
    value: Pair
    attention_output: Pair
    attention_norm: Pair
    intermediate: Pair
    output: Pair
    output_norm: Pair

    @classmethod
    def create(cls, config: BertConfig) -> "LayerWeights":
        size, wide, spread = config.hidden_size, config.intermediate_size, config.initializer_range
        return cls(
            dense_weights("attention/self/query", size, size, spread),
            dense_weights("attention/self/key", size, size, spread),
            dense_weights("attention/self/value", size, size, spread),
            dense_weights("attention/output/dense", size, size, spread),
            norm_weights("attention/output/LayerNorm", size),
            dense_weights("intermediate/dense", size, wide, spread),
            dense_weights("output/dense", wide, size, spread),
            norm_weights("output/LayerNorm", size),
        )


@dataclass(frozen=True)
class Layer:
    """`keys` are the tokens' dropout keys, [T], or None for no dropout. `name` seeds the layer's masks."""

    config: BertConfig
    name: str
    tokens: Tokens
    keys: tf.Tensor | None

    def __call__(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        """[T, H] -> [T, H], in the type of `hidden`."""
        return self._feed_forward(hidden, self._attend(hidden, weights), weights, self.keys)

    def first_tokens(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        """[T, H] -> [B, H]: the same for each record's `[CLS]` alone, which is all that a pooled head reads."""

        def firsts(values: tf.Tensor | None) -> tf.Tensor:
            return None if values is None else tf.gather(values, self.tokens.first_positions)

        return self._feed_forward(firsts(hidden), firsts(self._attend(hidden, weights)), weights, firsts(self.keys))

    def _feed_forward(
        self, hidden: tf.Tensor, context: tf.Tensor, weights: LayerWeights, keys: tf.Tensor | None
    ) -> tf.Tensor:
        attended = self._drop(dense(context, weights.attention_output), keys, "attention")
        hidden = self._normalize(hidden + attended, weights.attention_norm)
        output = self._drop(self._widen_and_narrow(hidden, weights), keys, "output")
        return self._normalize(hidden + output, weights.output_norm)

    def _attend(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        rows, width = get_shape_list(self.tokens.input_ids)
        heads, head_size = self.config.num_attention_heads, self._head_size

        def project(pair: Pair) -> tf.Tensor:
            by_head = tf.reshape(dense(hidden, pair), [rows, width, heads, head_size])
            return tf.transpose(by_head, [0, 2, 1, 3])  # [R, heads, W, head_size]

        queries, keys, values = project(weights.query), project(weights.key), project(weights.value)
        scores = tf.matmul(queries * (1 / math.sqrt(head_size)), keys, transpose_b=True)  # [R, heads, W, W]
        bias = tf.where(self.tokens.visible, 0.0, MASKED_SCORE)[:, None]  # [R, 1, W or 1, W]
        shares = tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32) + bias), hidden.dtype)
        if self.keys is not None and (rate := self.config.attention_probs_dropout_prob):
            row_keys = tf.reshape(self.keys, [rows, 1, width, 1]) * self._head_keys()
            shares = masks.drop(shares, rate, row_keys, tf.reshape(masks.second_keys(self.keys), [rows, 1, 1, width]))
        context = tf.transpose(tf.matmul(shares, values), [0, 2, 1, 3])  # [R, W, heads, head_size]
        return tf.reshape(context, [-1, self.config.hidden_size])

    @property
    def _head_size(self) -> int:
        return self.config.hidden_size // self.config.num_attention_heads

    def _head_keys(self) -> Any:
        """[heads, 1, 1]."""
        return masks.column_keys(f"{self.name}/heads", self.config.num_attention_heads)[:, None, None]

    def _drop(self, vectors: tf.Tensor, keys: tf.Tensor | None, site: str) -> tf.Tensor:
        if keys is None or not (rate := self.config.hidden_dropout_prob):
            return vectors
        return masks.drop(vectors, rate, keys[:, None], self._column_keys(site))

    def _column_keys(self, site: str) -> Any:
        return masks.column_keys(f"{self.name}/{site}", self.config.hidden_size)

    def _widen_and_narrow(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        activation = get_activation(self.config.hidden_act, self.config.gelu_approximate) or tf.identity
        return dense(activation(dense(hidden, weights.intermediate)), weights.output)

    def _normalize(self, inputs: tf.Tensor, norm: Pair) -> tf.Tensor:
        return normalize(inputs, norm, self.config.layer_norm_eps)


def dense(inputs: tf.Tensor, pair: Pair) -> tf.Tensor:
    kernel, bias = (tf.cast(weight, inputs.dtype) for weight in pair)
    # The check keeps TensorFlow from merging the two into a oneDNN kernel that is up to twice as slow as they are.
    return tf.nn.bias_add(tf.ensure_shape(tf.matmul(inputs, kernel), [None, kernel.shape[1]]), bias)


def recomputed(layer: Any, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
    """`layer(hidden, weights)`, keeping only its input for the backward pass and computing the rest again there."""

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def forward(inputs: tf.Tensor, *flat: tf.Tensor) -> Any:
        def backward(upstream: Any) -> list[tf.Tensor]:
            upstream = tf.convert_to_tensor(upstream)
            # XLA ignores control dependencies, and would merge the two passes unless their inputs seem to differ.
            zero = tf.cast(tf.math.is_nan(upstream[0, 0]), inputs.dtype)
            again = [inputs + zero, *map(tf.identity, flat)]
            return tf.gradients(layer(again[0], tf.nest.pack_sequence_as(weights, again[1:])), again, upstream)

        return layer(inputs, tf.nest.pack_sequence_as(weights, list(flat))), backward

    return forward(hidden, *tf.nest.flatten(weights))
