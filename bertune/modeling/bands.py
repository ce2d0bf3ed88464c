"""Attention that reaches L places to either side, at a cost in proportion to the length.

A rectangle of n rows is cut into bands of L queries. Each is a row of a new rectangle, with the 3L keys around it.
"""

import tensorflow as tf

from bertune.modeling.ops import get_shape_list
from bertune.modeling.rectangles import Rectangle


class Bands:
    def __init__(self, whole: Rectangle, reach: int) -> None:
        self._reach, (self._rows, self._width) = reach, get_shape_list(whole.positions)
        self._count = (self._width + reach - 1) // reach
        # Two tokens of a row are of one record if that starts at one place. 0 is left for what no query may see.
        starts = whole.places[0] - whole.positions + 1
        keys = tf.where(tf.reduce_any(whole.visible, 1), starts, 0)
        visible = self._numbers(starts, False)[:, :, None] == self._numbers(keys, True)[:, None]
        dropout_keys = None
        if whole.dropout_keys:
            dropout_keys = self._numbers(whole.dropout_keys[0], False), self._numbers(whole.dropout_keys[1], True)
        places = tf.range(reach), tf.range(-reach, 2 * reach)
        self.rectangle = Rectangle(visible, places, self._numbers(whole.positions, False), dropout_keys)

    def own(self, vectors: tf.Tensor) -> tf.Tensor:
        """[n, heads, width, size] -> [n * bands, heads, L, size]."""
        return _as_rows(self._cut(vectors, 0))

    def near(self, vectors: tf.Tensor) -> tf.Tensor:
        """[n, heads, width, size] -> [n * bands, heads, 3L, size]."""
        bands = self._cut(vectors, 1)
        return _as_rows(tf.concat([bands[:, :-2], bands[:, 1:-1], bands[:, 2:]], 3))

    def joined(self, vectors: tf.Tensor) -> tf.Tensor:
        """The reverse of `own`."""
        _, heads, _, size = vectors.shape
        bands = tf.reshape(vectors, [self._rows, self._count, heads, self._reach, size])
        rows = tf.reshape(tf.transpose(bands, [0, 2, 1, 3, 4]), [self._rows, heads, self._count * self._reach, size])
        return rows[:, :, : self._width]

    def _cut(self, vectors: tf.Tensor, margin: int) -> tf.Tensor:
        """[n, bands, heads, L, size], with `margin` more bands of zeros at either end."""
        _, heads, _, size = vectors.shape
        ends = [margin * self._reach, (self._count + margin) * self._reach - self._width]
        padded = tf.pad(vectors, [[0, 0], [0, 0], ends, [0, 0]])
        bands = tf.reshape(padded, [self._rows, heads, self._count + 2 * margin, self._reach, size])
        return tf.transpose(bands, [0, 2, 1, 3, 4])

    def _numbers(self, values: tf.Tensor, are_near: bool) -> tf.Tensor:
        """[n, width] -> [n * bands, L or 3L]. Not every device can pad unsigned numbers."""
        if values.dtype != tf.int32:
            return tf.bitcast(self._numbers(tf.bitcast(values, tf.int32), are_near), values.dtype)
        return (self.near if are_near else self.own)(values[:, None, :, None])[:, 0, :, 0]


def _as_rows(bands: tf.Tensor) -> tf.Tensor:
    return tf.reshape(bands, [-1, *bands.shape[2:]])
