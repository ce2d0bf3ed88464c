"""Ways of telling a layer where tokens are, other than a table of positions.

Vectors are a rectangle's, [n, heads, W, head size]. A distance is the query's place less the key's. `rows` has the
relative table's row for each distance from -D to D.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from bertune.modeling.layer import Layer, LayerWeights, MoreScores
from bertune.modeling.ops import Pair, dense, get_shape_list, product, with_bias
from bertune.modeling.rectangles import Rectangle


def rotated(theta: float, vectors: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """ModernBERT's: each element of a head's first half turns with its twin in the second."""
    half = vectors.shape[-1] // 2
    speeds = np.tile(theta ** (-np.arange(half) / half), 2).astype(np.float32)
    angles = tf.cast(positions, tf.float32)[:, None, :, None] * speeds  # [n, 1, W, head size]
    cosines, sines = tf.cos(angles), tf.sin(angles) * np.repeat(np.array([-1, 1], np.float32), half)
    twins = tf.concat(tf.split(vectors, 2, 3)[::-1], 3)
    return vectors * tf.cast(cosines, vectors.dtype) + twins * tf.cast(sines, vectors.dtype)


def relative_bias(rows: Any, layer: Layer, weights: LayerWeights) -> MoreScores:
    """MPNet's: the table has a number for each head."""
    table: tf.Tensor = weights.relative

    def more_scores(queries: tf.Tensor, keys: tf.Tensor, rectangle: Rectangle) -> tf.Tensor:
        own = _rows_at(rows, rectangle.places[0][:, None] - rectangle.places[1])  # [W, W]
        # A product's gradient is another product, where a gather's would be a slow scatter.
        return tf.cast(tf.einsum("qkr,rh->hqk", tf.one_hot(own, table.shape[0]), table), queries.dtype)

    return more_scores


def relative_vectors(rows: Any, layer: Layer, weights: LayerWeights) -> MoreScores:
    """DeBERTa's: a distance's vector serves as a key to the query, and as a query to the key."""
    widest = get_shape_list(layer.rectangles.each[-1].positions)[1]
    vectors = tf.gather(weights.relative, _rows_at(rows, tf.range(-widest, widest + 1)))
    shape = [-1, layer.heads, vectors.shape[1] // layer.heads]
    # Both are [distances, heads, head size].
    # The distance falls along a query's keys, and rises along a key's queries.
    as_keys = tf.reshape(dense(tf.reverse(vectors, [0]), weights.key), shape)
    as_queries = tf.reshape(layer.queries(vectors, weights), shape)

    def against(own: tf.Tensor, by_distance: tf.Tensor) -> tf.Tensor:
        count, heads, width, _ = get_shape_list(own)
        scores = tf.einsum("nhws,dhs->nhwd", own, by_distance[widest - width + 1 : widest + width + 1])
        # Read in rows that are one shorter, each token's 2W scores slide into line with the other tokens.
        flat = tf.reshape(scores, [count, heads, 2 * width * width])[:, :, width - 1 : -1]
        return tf.reshape(flat, [count, heads, width, 2 * width - 1])[:, :, :, :width]

    return lambda queries, keys, _: against(queries, as_keys) + tf.linalg.matrix_transpose(against(keys, as_queries))


def _rows_at(rows: Any, distances: tf.Tensor) -> tf.Tensor:
    """Tokens that are more than D apart are of two records, and do not see each other."""
    return tf.gather(rows, tf.clip_by_value(distances + len(rows) // 2, 0, len(rows) - 1))


def convolved(vectors: tf.Tensor, records: tf.Tensor, weights: Pair) -> tf.Tensor:
    """DeBERTa-v2's, along [T, H] and within each token's record, [T]. The kernel is [places, H, H]."""
    kernels, count = tf.unstack(weights[0]), tf.shape(vectors)[0]
    margin = [len(kernels) // 2] * 2
    padded, owners, products = tf.pad(vectors, [margin, [0, 0]]), tf.pad(records, [margin]), []
    for place, kernel in enumerate(kernels):
        is_own = tf.cast(owners[place : place + count] == records, vectors.dtype)[:, None]
        products.append(product(padded[place : place + count] * is_own, (kernel, None)))
    return with_bias(tf.add_n(products), weights[1])
