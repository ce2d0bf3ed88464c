"""The layers on one flat stream of T real tokens, for devices that can run any shape.

Dense layers see no record's padding. Only attention needs rectangles: records are sorted by length and cut into a few
groups, each padded to about its own longest.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bertune.modeling import compiled, fused, masks
from bertune.modeling.layers import Pair, get_shape_list
from bertune.modeling.tokens import Tokens
from bertune.modeling.transformer import MASKED_SCORE, Layer, LayerWeights, dense

# More groups mean less padding and more operations.
_GROUPS = 3
_MIN_RECORDS_IN_A_GROUP = 8
# oneDNN and XLA compile and keep kernels for each size, so the stream is filled up to a multiple of this with unread
# tokens. The step grows by itself for each `_TOKENS_TO_A_STEP`, or long records would give hundreds of sizes.
_LENGTH_STEP = 16
_TOKENS_TO_A_STEP = 2048
# The same for attention's rectangles.
_WIDTH_STEP = 8


def count_fillers(tokens: Any) -> Any:
    """The unread tokens that follow this many real ones. It takes a number or a tensor."""
    return -tokens % (_LENGTH_STEP * (1 + tokens // _TOKENS_TO_A_STEP))


def _padded(starts: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Both [records, width]: each record's places in the stream, the last one repeated, and which are no repeat."""
    longest = tf.reduce_max(lengths)
    places = tf.range(longest + -longest % _WIDTH_STEP)
    return starts[:, None] + tf.minimum(places, lengths[:, None] - 1), places < lengths[:, None]


class _Groups:
    """Moves vectors between the stream, [T, H], and each group's [records, heads, width, head size]."""

    def __init__(
        self, starts: tf.Tensor, lengths: tf.Tensor, bounds: list[int | tf.Tensor], heads: int, fillers: tf.Tensor
    ) -> None:
        self._heads = heads
        padded = [_padded(starts[first:last], lengths[first:last]) for first, last in itertools.pairwise(bounds)]
        self.tokens = [tokens for tokens, _ in padded]
        self.score_biases = [tf.where(is_real, 0.0, MASKED_SCORE)[:, None, None] for _, is_real in padded]
        # These index rows of one head's size, so that one gather both pads and puts the heads before the tokens.
        orders = [tf.reshape(tokens[:, None] * heads + tf.range(heads)[:, None], [-1]) for tokens in self.tokens]
        is_used = tf.concat([tf.reshape(tf.repeat(is_real, heads, axis=0), [-1]) for _, is_real in padded], 0)
        used = tf.cast(tf.where(is_used)[:, 0], tf.int32)
        self._sizes = [tf.size(order) for order in orders]
        self._order, self._is_used = tf.concat(orders, 0), tf.cast(is_used, tf.float32)[:, None]
        inverse = tf.scatter_nd(tf.gather(self._order, used)[:, None], used, tf.shape(used))
        self._inverse = tf.pad(inverse, [[0, fillers * heads]])
        # One more row, which nothing reads, gives the fillers their gradient of zero.
        self._spare_order = tf.pad(self._order, [[0, 1]])
        self._spare_inverse = tf.pad(inverse, [[0, fillers * heads]], constant_values=tf.size(self._order))

    def spread(self, vectors: tf.Tensor, head_size: int) -> list[tf.Tensor]:
        """[T, H] -> each group's."""
        rows = fused.reorder(tf.reshape(vectors, [-1, head_size]), self._spare_order, self._spare_inverse)
        *parts, _ = tf.split(rows, tf.stack([*self._sizes, 1]), num=len(self._sizes) + 1)
        shapes = [[-1, self._heads, tf.shape(tokens)[1], head_size] for tokens in self.tokens]
        return list(map(tf.reshape, parts, shapes))

    def spread_one(self, vectors: tf.Tensor, head_size: int) -> tf.Tensor:
        """[T, H] -> the only group's."""
        (tokens,), rows = self.tokens, tf.gather(tf.reshape(vectors, [-1, head_size]), self._order)
        return tf.reshape(rows, [-1, self._heads, tf.shape(tokens)[1], head_size])

    def join(self, parts: list[tf.Tensor]) -> tf.Tensor:
        size = parts[0].shape[-1]
        rows = tf.concat([tf.reshape(part, [-1, size]) for part in parts], 0)
        return tf.reshape(fused.reorder(rows, self._inverse, self._order, self._is_used), [-1, self._heads * size])


class Stream:
    """The real tokens of a packed batch, shortest record first."""

    def __init__(self, tokens: Tokens, heads: int, is_training: bool) -> None:
        (records,), self._tokens = get_shape_list(tokens.first_positions), tokens
        # A padding record borrows one token, so that it has a vector like any other.
        lengths = tf.maximum(tokens.lengths(), 1)
        by_length = tf.argsort(lengths, stable=True)
        lengths, self.ranks = tf.gather(lengths, by_length), tf.math.invert_permutation(by_length)  # both [B]
        self.starts = tf.cumsum(lengths, exclusive=True)
        shifts = tf.gather(tokens.first_positions, by_length) - self.starts
        slots = tf.range(tf.reduce_sum(lengths)) + tf.repeat(shifts, lengths)
        fillers = count_fillers(tf.size(slots))
        self._slots = tf.pad(slots, [[0, fillers]])  # [T], into [R * W]
        # Batches to predict come sorted, so theirs are of about one length already.
        is_mixed = is_training and isinstance(records, int)
        groups = max(min(_GROUPS, records // _MIN_RECORDS_IN_A_GROUP), 1) if is_mixed else 1
        bounds = [records * number // groups for number in range(groups + 1)]
        self.lengths, self.groups = lengths, _Groups(self.starts, lengths, bounds, heads, fillers)

    def take(self, values: tf.Tensor) -> tf.Tensor:
        """[R, W] -> [T]."""
        return tf.gather(tf.reshape(values, [-1]), self._slots)

    def put_back(self, vectors: tf.Tensor) -> tf.Tensor:
        """[T, H] -> [R * W, H]. What lands on padding means nothing."""
        starts = tf.gather(tf.gather(self.starts, self.ranks), tf.maximum(self._tokens.pack_ids - 1, 0))
        return tf.gather(vectors, tf.reshape(starts + self._tokens.position_ids, [-1]))


@dataclass(frozen=True)
class StreamLayer(Layer):
    """`Layer` on a stream, from fused pieces. Its dropout masks are the same."""

    stream: Stream

    def __call__(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        if self.keys is not None:
            return super().__call__(hidden, weights)
        # With no dropout a query's shares sum to 1. So the keys' bias changes nothing, and the values' can wait.
        (kernel, bias), groups = weights.attention_output, self.stream.groups
        projected = (dense(hidden, weights.query), hidden @ weights.key[0], hidden @ weights.value[0])
        queries, keys, values = (groups.spread_one(x, self._head_size) for x in projected)
        scores = tf.matmul(queries, keys, transpose_b=True) * (1 / math.sqrt(self._head_size)) + groups.score_biases[0]
        output = (kernel, bias + tf.linalg.matvec(kernel, weights.value[1], transpose_a=True))
        context = groups.join([tf.nn.softmax(scores) @ values])
        return self._feed_forward(hidden, context, weights._replace(attention_output=output), None)

    def first_tokens(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        """With one query to a record, it is cheaper to take that through the key and value weights than every token."""
        stream, by_head = self.stream, [self.config.num_attention_heads, self._head_size]
        (key_kernel, key_bias), (value_kernel, value_bias) = (
            (tf.reshape(kernel, [-1, *by_head]), tf.reshape(bias, by_head))
            for kernel, bias in (weights.key, weights.value)
        )
        tokens, is_real = _padded(stream.starts, stream.lengths)
        firsts, records = tf.gather(hidden, stream.starts), tf.gather(hidden, tokens)  # [B, H] and [B, width, H]
        own_keys, is_kept = None if self.keys is None else tf.gather(self.keys, stream.starts), None
        if self._rate:
            columns = tf.gather(masks.second_keys(self.keys), tokens)[:, None]
            is_kept = masks.is_kept(self._rate, tf.reshape(own_keys, [-1, 1, 1]) * self._head_keys()[:, 0], columns)

        queries = tf.reshape(dense(firsts, weights.query), [-1, *by_head]) * (1 / math.sqrt(self._head_size))
        scores = tf.matmul(tf.einsum("bhs,ihs->bhi", queries, key_kernel), records, transpose_b=True)
        scores += tf.reduce_sum(queries * key_bias, -1, keepdims=True) + tf.where(is_real, 0.0, MASKED_SCORE)[:, None]
        shares = fused.softmax(scores, is_kept) * (1 / (1 - self._rate))  # [B, heads, width]
        context = tf.einsum("bhi,ihs->bhs", tf.matmul(shares, records), value_kernel)
        context = tf.reshape(context + tf.reduce_sum(shares, -1, keepdims=True) * value_bias, [-1, hidden.shape[1]])
        return tf.gather(self._feed_forward(firsts, context, weights, own_keys), stream.ranks)

    @property
    def _rate(self) -> float:
        return 0.0 if self.keys is None else self.config.attention_probs_dropout_prob

    def _attend(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        groups, rate = self.stream.groups, self._rate
        # One wide product would gain less than it costs to join the three kernels and to part their gradients.
        pairs = (weights.query, weights.key, weights.value)
        queries, keys, values = (groups.spread(dense(hidden, pair), self._head_size) for pair in pairs)
        second_keys, contexts = masks.second_keys(self.keys) if rate else None, []
        for number, tokens in enumerate(groups.tokens):
            is_kept = None
            if rate:
                rows = tf.gather(self.keys, tokens)[:, None, :, None] * self._head_keys()
                is_kept = masks.is_kept(rate, rows, tf.gather(second_keys, tokens)[:, None, None])
            scores = tf.matmul(queries[number] * (1 / math.sqrt(self._head_size)), keys[number], transpose_b=True)
            shares = fused.softmax(scores + groups.score_biases[number], is_kept)  # [records, heads, width, width]
            contexts.append(tf.matmul(shares, values[number]))
        return groups.join(contexts) * (1 / (1 - rate)) if rate else groups.join(contexts)

    def _feed_forward(
        self, hidden: tf.Tensor, context: tf.Tensor, weights: LayerWeights, keys: tf.Tensor | None
    ) -> tf.Tensor:
        if keys is None or not compiled.is_worthwhile(self.config):
            return super()._feed_forward(hidden, context, weights, keys)
        kernels = compiled.kernels_for(self.config)

        def add(residual: tf.Tensor, inputs: tf.Tensor, pair: Pair, norm: Pair, site: str) -> tf.Tensor:
            mask_keys = (keys[:, None], self._column_keys(site))
            return kernels.add_and_normalize(residual, inputs @ pair[0], pair[1], norm, mask_keys)

        hidden = add(hidden, context, weights.attention_output, weights.attention_norm, "attention")
        wide = kernels.activate(hidden @ weights.intermediate[0], weights.intermediate[1])
        return add(hidden, wide, weights.output, weights.output_norm, "output")

    def _widen_and_narrow(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        if self.config.hidden_act.lower() != "gelu":
            return super()._widen_and_narrow(hidden, weights)
        if self.config.gelu_approximate:
            return dense(fused.gelu_by_tanh(dense(hidden, weights.intermediate)), weights.output)
        (kernel, bias), (output_kernel, output_bias), factor = weights.intermediate, weights.output, math.sqrt(0.5)
        wide = fused.scaled_gelu(dense(hidden * factor, (kernel, bias * factor)))
        return tf.nn.bias_add(tf.matmul(wide, output_kernel) * factor, output_bias)

    def _normalize(self, inputs: tf.Tensor, norm: Pair) -> tf.Tensor:
        normalize = fused.normalize_in_one_pass if self.keys is None and fused.has_onednn() else fused.normalize
        return normalize(inputs, norm, self.config.layer_norm_eps)
