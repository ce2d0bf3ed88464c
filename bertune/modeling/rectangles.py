"""Moves vectors between the flat tokens that dense layers see, [T, H], and the rectangles that attention needs.

A rectangle is n rows, padded to one width. Its vectors are [n, heads, width, head size].
"""

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bertune.modeling import dropout_masks
from bertune.modeling.ops import get_shape_list, with_gradient
from bertune.modeling.tokens import Tokens


@dataclass(frozen=True)
class Rectangle:
    """`places` say how far apart a row's tokens are, and `positions` where each is in its record."""

    visible: tf.Tensor  # [n, queries or 1, keys] bool
    places: tuple[tf.Tensor, tf.Tensor]  # [queries] and [keys]
    positions: tf.Tensor  # [n, queries]
    # The tokens' dropout keys as queries and as keys, both [n, width].
    dropout_keys: tuple[tf.Tensor, tf.Tensor] | None = None


class Rectangles(abc.ABC):
    each: Sequence[Rectangle]

    @abc.abstractmethod
    def spread(self, vectors: tf.Tensor, heads: int) -> list[tf.Tensor]:
        """[T, H] -> each rectangle's."""

    @abc.abstractmethod
    def join(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """The reverse."""


class Rows(Rectangles):
    """Tokens that lie in one rectangle already."""

    def __init__(self, rectangle: Rectangle) -> None:
        self.each = [rectangle]

    @classmethod
    def of(cls, tokens: Tokens, dropout_keys: tf.Tensor | None) -> "Rows":
        shape = get_shape_list(tokens.input_ids)
        places, keys = tf.range(shape[1]), _both_keys(dropout_keys, lambda x: tf.reshape(x, shape))
        return cls(Rectangle(tokens.visible, (places, places), tokens.position_ids, keys))

    def spread(self, vectors: tf.Tensor, heads: int) -> list[tf.Tensor]:
        return [_split_heads(vectors, get_shape_list(self.each[0].positions), heads)]

    def join(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return _merge_heads(parts[0])


class OnnxRows(Rectangles):
    """A stream's records as rows of one width, as ONNX Runtime's fused attention takes them."""

    def __init__(self, tokens: Tokens) -> None:
        ((_, places),) = tokens.groups
        self._slots = tokens.by_record(tf.range(tf.size(tokens.input_ids)))  # [n, width]
        self._inverse = (tokens.pack_ids[0] - 1) * tokens.record_width + tokens.position_ids[0]  # [T]
        self.lengths = tokens.lengths()
        self.each = [
            Rectangle(places < self.lengths[:, None, None], (places, places), self._slots - self._slots[:, :1])
        ]

    def rows(self, vectors: tf.Tensor) -> tf.Tensor:
        """[T, H] -> [n, width, H]."""
        return tf.gather(vectors, self._slots)

    def stream(self, rows: tf.Tensor) -> tf.Tensor:
        """The reverse."""
        return tf.gather(tf.reshape(rows, [-1, rows.shape[-1]]), self._inverse)

    def spread(self, vectors: tf.Tensor, heads: int) -> list[tf.Tensor]:
        return [_split_heads(tf.gather(vectors, tf.reshape(self._slots, [-1])), get_shape_list(self._slots), heads)]

    def join(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.stream(_merge_heads(parts[0]))


class Groups(Rectangles):
    """A stream's records, in a few groups by length. `records` are each group's, [n].

    If `moves_heads`, a head's part of a vector is moved by itself, so that one gather both pads and puts the heads
    before the tokens. That saves a pass over memory. A compiler saves it anyway, and prefers to move whole vectors.
    """

    def __init__(self, tokens: Tokens, dropout_keys: tf.Tensor | None, moves_heads: bool) -> None:
        self._tokens, self._moves_heads = tokens, moves_heads
        self._routes = functools.cache(self._route)
        self.records = [records for records, _ in tokens.groups]
        self._slots, self._is_real, self.each = [], [], []
        all_lengths = tokens.lengths()
        for records, places in tokens.groups:
            starts, lengths = (tf.gather(x, records)[:, None] for x in (tokens.first_positions, all_lengths))
            is_real = places < lengths  # [n, width]
            slots = tf.where(is_real, starts + places, 0)
            is_key = is_real if tokens.is_key is None else is_real & tf.gather(tokens.is_key[0], slots)
            keys = _both_keys(dropout_keys, functools.partial(tf.gather, indices=slots))
            self.each.append(Rectangle(is_key[:, None], (places, places), tf.where(is_real, places, 0), keys))
            self._slots.append(slots)
            self._is_real.append(is_real)

    def spread(self, vectors: tf.Tensor, heads: int) -> list[tf.Tensor]:
        parts, size = heads if self._moves_heads else 1, vectors.shape[1]
        order, inverse, _ = self._routes(parts)
        # One more row, which nothing reads, gives the stream's fillers their gradient of zero.
        rows = reorder(tf.reshape(vectors, [-1, size // parts]), tf.pad(order, [[0, 1]]), inverse)
        *by_group, _ = tf.split(rows, [*(tf.size(slots) * parts for slots in self._slots), 1])
        pairs = zip(by_group, map(get_shape_list, self._slots), strict=True)
        if parts == heads:
            return [tf.reshape(own, [count, heads, width, size // heads]) for own, (count, width) in pairs]
        return [_split_heads(own, shape, heads) for own, shape in pairs]

    def join(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        _, heads, _, size = parts[0].shape
        order, inverse, is_used = self._routes(heads if self._moves_heads else 1)
        rows = tf.concat([tf.reshape(x, [-1, size]) if self._moves_heads else _merge_heads(x) for x in parts], 0)
        joined = reorder(rows, tf.minimum(inverse, tf.size(order) - 1), order, is_used)
        return tf.reshape(joined, [-1, heads * size])

    @functools.cached_property
    def ranks(self) -> tf.Tensor:
        """[B]: where each record is among those of all the groups."""
        records = tf.concat(self.records, 0)
        return tf.scatter_nd(records[:, None], tf.range(tf.size(records)), tf.shape(records))

    def _route(self, parts: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For vectors cut into `parts` rows: the stream's row for each of the groups' rows, and the reverse.

        A filler's row points one past the groups' last. The third result is 0 for the groups' rows of padding.
        """
        part_numbers = tf.range(parts)[:, None]
        order = _flat([slots[:, None] * parts + part_numbers for slots in self._slots])
        is_used = _flat([tf.tile(is_real[:, None], [1, parts, 1]) for is_real in self._is_real])

        tokens = self._tokens
        widths = _flat([tf.fill(tf.shape(records), tf.size(places)) for records, places in tokens.groups])  # [B]
        ranks = tf.gather(self.ranks, tf.maximum(tokens.pack_ids[0] - 1, 0))  # [T]
        firsts = tf.gather(tf.cumsum(widths, exclusive=True), ranks) * parts + tokens.position_ids[0]
        inverse = firsts[:, None] + tf.gather(widths, ranks)[:, None] * tf.range(parts)  # [T, parts]
        inverse = tf.where(tokens.pack_ids[0, :, None] > 0, inverse, tf.size(order))
        return order, tf.reshape(inverse, [-1]), tf.cast(is_used, tf.float32)[:, None]


def reorder(rows: tf.Tensor, order: tf.Tensor, inverse: tf.Tensor, is_used: tf.Tensor | None = None) -> tf.Tensor:
    """`tf.gather(rows, order)`, whose gradient is a gather too, by `inverse`. A scatter is slow on every device.

    A row that `order` repeats must matter in one place only. `is_used`, [rows, 1], is 0 for those that it leaves out.
    """

    def forward(x: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            gradient = tf.gather(upstream, inverse)
            return gradient if is_used is None else gradient * tf.cast(is_used, gradient.dtype)

        return tf.gather(x, order), backward

    return with_gradient(forward, rows)


def _both_keys(keys: tf.Tensor | None, arrange: Callable[[tf.Tensor], tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor] | None:
    return None if keys is None else (arrange(keys), arrange(dropout_masks.second_keys(keys)))


def _flat(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def _split_heads(vectors: tf.Tensor, shape: Sequence[Any], heads: int) -> tf.Tensor:
    """[n * width, H] -> [n, heads, width, head size]."""
    return tf.transpose(tf.reshape(vectors, [*shape, heads, vectors.shape[1] // heads]), [0, 2, 1, 3])


def _merge_heads(vectors: tf.Tensor) -> tf.Tensor:
    """The reverse."""
    _, heads, _, size = vectors.shape
    return tf.reshape(tf.transpose(vectors, [0, 2, 1, 3]), [-1, heads * size])
