"""The one transformer layer, as a function of tensors. It sees T flat tokens; H is the hidden size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from bertune.modeling import dropout_masks, onnx_kernels
from bertune.modeling.bands import Bands
from bertune.modeling.kernels import Kernels, MaskKeys
from bertune.modeling.ops import Pair, dense, product, whole_kernel
from bertune.modeling.rectangles import Groups, OnnxRows, Rectangle, Rectangles

# Added to the scores of keys that a query may not see. exp() of it is exactly 0 in float32.
MASKED_SCORE = -10000.0


class LayerWeights(NamedTuple):
    """A family places its norms by which of the four it has. One after a branch takes the sum with the residual.

    `gate` multiplies the feed-forward's activations. `relative` is the table for distances, which layers share.
    """

    query: Pair
    key: Pair
    value: Pair
    attention_output: Pair
    intermediate: Pair
    output: Pair
    norm_before_attention: Pair | None = None
    norm_after_attention: Pair | None = None
    norm_before_feed_forward: Pair | None = None
    norm_after_feed_forward: Pair | None = None
    gate: Pair | None = None
    relative: tf.Tensor | None = None


# Gives what to add to a rectangle's scores, from its scaled queries and its keys.
MoreScores = Callable[[tf.Tensor, tf.Tensor, Rectangle], tf.Tensor]


@dataclass(frozen=True)
class Attention:
    """How a family's attention differs from BERT's. Vectors are a rectangle's: [n, heads, width, head size]."""

    # How many places back, and how many ahead, a query sees. None is its whole record.
    reach_back: int | None = None
    reach_ahead: int | None = None
    # Changes queries, and keys, by their positions in their records, which are [n, width].
    turn: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None
    more_scores: Callable[["Layer", LayerWeights], MoreScores] | None = None
    # How many products make a score. Their sum is divided by the root of this, and of the head size.
    terms: int = 1
    # Whether to cut rows into bands as wide as the reach, which must be the same both ways. That pays in long rows.
    in_bands: bool = False
    # Takes the new keys and values, and gives all that are attended to. Generation keeps its cache here.
    remember: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]] | None = None

    def score_bias(self, rectangle: Rectangle) -> tf.Tensor:
        """[n, 1, queries or 1, keys]."""
        visible, (queries, keys) = rectangle.visible, rectangle.places
        if self.reach_back is not None:
            visible &= queries[:, None] - keys <= self.reach_back
        if self.reach_ahead is not None:
            visible &= keys - queries[:, None] <= self.reach_ahead
        return tf.expand_dims(tf.where(visible, 0.0, MASKED_SCORE), 1)


@dataclass(frozen=True)
class Layer:
    """`keys` are the tokens' dropout keys, [T], or None for no dropout. `name` seeds the layer's masks."""

    kernels: Kernels
    attention: Attention
    rectangles: Rectangles
    keys: tf.Tensor | None = None
    name: str = ""

    def __call__(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        """[T, H] -> [T, H], in the type of `hidden`."""
        if self.keys is None and self.kernels.runs_op_by_op and self._is_berts(weights):
            weights = _with_fewer_biases(weights)
        context = self._attend(self.kernels.normalize(hidden, weights.norm_before_attention), weights)
        return self._finish(hidden, context, weights, self.keys)

    def first_tokens(self, hidden: tf.Tensor, weights: LayerWeights, first_positions: tf.Tensor) -> tf.Tensor:
        """[T, H] -> [B, H]: the same for each record's `[CLS]` alone, which is all that a pooled head reads."""
        inputs = self.kernels.normalize(hidden, weights.norm_before_attention)
        if isinstance(self.rectangles, Groups) and self._is_berts(weights):
            context = self._attend_from(tf.gather(inputs, first_positions), inputs, weights, self.rectangles)
        elif isinstance(rows := self.rectangles, OnnxRows) and self._is_berts(weights):
            queries = tf.expand_dims(dense(tf.gather(inputs, first_positions), weights.query), 1)  # [B, 1, H]
            keys, values = (rows.rows(dense(inputs, x)) for x in (weights.key, weights.value))
            context = tf.squeeze(onnx_kernels.attention(queries, keys, values, rows.lengths, self.heads), 1)
        else:
            context = tf.gather(self._attend(inputs, weights), first_positions)
        keys = None if self.keys is None else tf.gather(self.keys, first_positions)
        return self._finish(tf.gather(hidden, first_positions), context, weights, keys)

    def _is_berts(self, weights: LayerWeights) -> bool:
        return self.attention == Attention() and weights.key[1] is not None

    def _finish(
        self, hidden: tf.Tensor, context: tf.Tensor, weights: LayerWeights, keys: tf.Tensor | None
    ) -> tf.Tensor:
        """All that follows attention, and so treats each token by itself."""
        kernels = self.kernels

        def mask_keys(site: str) -> MaskKeys | None:
            columns = dropout_masks.column_keys(f"{self.name}/{site}", hidden.shape[1])
            return None if keys is None else (tf.expand_dims(keys, 1), columns)

        if self._rate:
            context *= 1 / (1 - self._rate)
        branch, bias = product(context, weights.attention_output), weights.attention_output[1]
        hidden = kernels.add_branch(hidden, branch, bias, mask_keys("attention"), weights.norm_after_attention)
        inputs = kernels.normalize(hidden, weights.norm_before_feed_forward)
        branch = kernels.feed_forward(inputs, weights.intermediate, weights.output, weights.gate)
        bias = weights.output[1]
        return kernels.add_branch(hidden, branch, bias, mask_keys("output"), weights.norm_after_feed_forward)

    def _attend(self, inputs: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        attention, contexts = self.attention, []
        if isinstance(rows := self.rectangles, OnnxRows) and self._is_berts(weights):
            projections = weights.query, weights.key, weights.value
            return rows.stream(onnx_kernels.self_attention(rows.rows(inputs), projections, rows.lengths, self.heads))
        # One wide product would gain less than it costs to join the three kernels and to part their gradients.
        projected = (self.queries(inputs, weights), dense(inputs, weights.key), dense(inputs, weights.value))
        spread = (self.rectangles.spread(vectors, self.heads) for vectors in projected)
        more_scores = attention.more_scores(self, weights) if attention.more_scores else None
        for rectangle, queries, keys, values in zip(self.rectangles.each, *spread, strict=True):
            if attention.turn:
                queries, keys = attention.turn(queries, rectangle.positions), attention.turn(keys, rectangle.positions)
            if attention.remember:
                keys, values = attention.remember(keys, values)
            if bands := attention.in_bands and Bands(rectangle, attention.reach_back or 1):
                rectangle, queries, keys, values = bands.rectangle, bands.own(queries), *map(bands.near, (keys, values))
            scores = tf.matmul(queries, keys, transpose_b=True)
            if more_scores:
                scores += more_scores(queries, keys, rectangle)
            context = tf.matmul(self._shares(scores, rectangle), values)
            contexts.append(bands.joined(context) if bands else context)
        return self.rectangles.join(contexts)

    def _attend_from(self, firsts: tf.Tensor, inputs: tf.Tensor, weights: LayerWeights, groups: Groups) -> tf.Tensor:
        """With one query to a record, it is cheaper to take that through the key and value weights than every token.

        That holds only while scores are plain products of queries and keys.
        """
        size = inputs.shape[1]
        (key_kernel, key_bias), (value_kernel, value_bias) = (
            [tf.reshape(tf.cast(x, inputs.dtype), [*x.shape[:-1], self.heads, size // self.heads]) for x in pair]
            for pair in ((whole_kernel(kernel), bias) for kernel, bias in (weights.key, weights.value))
        )
        queries = tf.reshape(self.queries(firsts, weights), [-1, *key_bias.shape])  # [B, heads, head size]
        folded = tf.einsum("bhs,ihs->bhi", queries, key_kernel)  # [B, heads, H]
        offsets = tf.reduce_sum(queries * key_bias, -1, keepdims=True)
        mixes, totals = [], []
        for rectangle, records, vectors in zip(groups.each, groups.records, groups.spread(inputs, 1), strict=True):
            vectors = tf.squeeze(vectors, 1)  # [n, width, H]
            scores = tf.matmul(tf.gather(folded, records), vectors, transpose_b=True) + tf.gather(offsets, records)
            shares = tf.squeeze(self._shares(tf.expand_dims(scores, 2), rectangle, is_first_only=True), 2)
            mixes.append(tf.matmul(shares, vectors))
            totals.append(tf.reduce_sum(shares, -1, keepdims=True))
        context = tf.einsum("bhi,ihs->bhs", tf.concat(mixes, 0), value_kernel) + tf.concat(totals, 0) * value_bias
        return tf.gather(tf.reshape(context, [-1, size]), groups.ranks)

    def queries(self, inputs: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        return dense(inputs, weights.query) * (1 / math.sqrt(inputs.shape[1] // self.heads * self.attention.terms))

    def _shares(self, scores: tf.Tensor, rectangle: Rectangle, is_first_only: bool = False) -> tf.Tensor:
        """Both are [n, heads, queries, keys]. `_finish` makes up for the dropped shares, on a smaller tensor."""
        is_kept = None
        if self._rate and rectangle.dropout_keys:
            rows, columns = rectangle.dropout_keys
            rows = rows[:, None, : 1 if is_first_only else None, None]
            head_keys = dropout_masks.column_keys(f"{self.name}/heads", self.heads)[:, None, None]
            is_kept = dropout_masks.is_kept(self._rate, rows * head_keys, columns[:, None, None])
        return self.kernels.shares(scores, self.attention.score_bias(rectangle), is_kept)

    @property
    def heads(self) -> int:
        return self.kernels.config.num_attention_heads

    @property
    def _rate(self) -> float:
        return 0.0 if self.keys is None else self.kernels.config.attention_probs_dropout_prob


def _with_fewer_biases(weights: LayerWeights) -> LayerWeights:
    """With no dropout a query's shares sum to 1. So the keys' bias changes nothing, and the values' can wait."""
    (kernel, bias), (value_kernel, value_bias) = weights.attention_output, weights.value
    output = (kernel, bias + tf.linalg.matvec(kernel, value_bias, transpose_a=True))
    return weights._replace(key=(weights.key[0], None), value=(value_kernel, None), attention_output=output)


def recomputed(layer: Callable[..., tf.Tensor], hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
    """`layer(hidden, weights)`, keeping only its input for the backward pass and computing the rest again there."""

    def run(inputs: tf.Tensor, *flat: tf.Tensor) -> tf.Tensor:
        tensors = iter(flat)
        return layer(inputs, tf.nest.map_structure(lambda x: None if x is None else next(tensors), weights))

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def forward(inputs: tf.Tensor, *flat: tf.Tensor) -> Any:
        def backward(upstream: Any) -> list[tf.Tensor]:
            upstream = tf.convert_to_tensor(upstream)
            # XLA ignores control dependencies, and would merge the two passes unless their inputs seem to differ.
            zero = tf.cast(tf.math.is_nan(upstream[0, 0]), inputs.dtype)
            again = [inputs + zero, *map(tf.identity, flat)]
            return tf.gradients(run(*again), again, upstream)

        return run(inputs, *flat), backward

    return forward(hidden, *(x for x in tf.nest.flatten(weights) if x is not None))
