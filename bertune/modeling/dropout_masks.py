"""Dropout whose masks are a function of the record, the position and the place in the model.

They do not depend on how a batch is packed or shared among replicas, and a resumed run or a recomputed layer draws the
same ones. Each token has a random odd 32-bit key, and so has each column of each site; an element is dropped when the
product of the two, modulo 2^32, is small. That is one multiplication, where a random generator takes dozens of steps.
"""

import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from bertune.modeling.tokens import Tokens

_GOLDEN_RATIO = 0x9E3779B9


def _scramble(keys: tf.Tensor) -> tf.Tensor:
    """MurmurHash3's finalizer, made odd."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        keys = tf.bitwise.bitwise_xor(keys, tf.bitwise.right_shift(keys, np.uint32(shift))) * np.uint32(factor)
    return tf.bitwise.bitwise_or(keys, np.uint32(1))


def column_keys(site: str, count: int) -> Any:
    """[count] uint32."""
    return np.random.RandomState(zlib.crc32(site.encode())).randint(0, 2**32, count, np.uint32) | np.uint32(1)


def token_keys(tokens: Tokens, record_keys: tf.Tensor | None) -> tf.Tensor:
    """[R * W] uint32, from a random key for each record, [B] uint32."""
    if record_keys is None:
        record_keys = _keys_of_this_step(tokens)
    elif tokens.inputs_per_record > 1:
        by_input = [record_keys]
        while len(by_input) < tokens.inputs_per_record:
            by_input.append(second_keys(by_input[-1]))
        record_keys = tf.reshape(tf.stack(by_input, 1), [-1])
    own = tf.gather(record_keys, tf.maximum(tokens.pack_ids - 1, 0))
    return _scramble(tf.reshape(own + tf.cast(tokens.position_ids, tf.uint32) * np.uint32(_GOLDEN_RATIO), [-1]))


def second_keys(keys: tf.Tensor) -> tf.Tensor:
    """Unrelated keys for the same tokens, for where they are the columns: as the keys of attention."""
    return _scramble(keys + np.uint32(_GOLDEN_RATIO))


def mixed(keys: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    """Unrelated keys for each `number`."""
    return _scramble(keys + tf.cast(number + 1, tf.uint32) * np.uint32(_GOLDEN_RATIO))


def _keys_of_this_step(tokens: Tokens) -> tf.Tensor:
    """For input that brings no keys. With a seed set, they come from it, the step and the records' own tokens."""
    records = tf.shape(tokens.first_positions)[0]
    seed = None if tf.executing_eagerly() else tf.compat.v1.get_seed(None)[0]
    step = None if seed is None else tf.compat.v1.train.get_global_step()
    if step is None:
        return tf.cast(tf.random.uniform([records], 0, 2**32, tf.int64), tf.uint32)
    # Two encoders over one batch must not share their masks.
    site = tf.compat.v1.get_default_graph().unique_name("dropout")
    weighted_ids = tf.cast(tokens.input_ids, tf.int64) * tf.cast(tokens.position_ids + 1, tf.int64)
    keys = tf.constant(column_keys(f"{site}/{seed}", 1))
    for part in (step, tf.range(records), tokens.sum_by_record(tf.reshape(weighted_ids, [-1]))):
        keys = _scramble(keys + tf.cast(part, tf.uint32))
    return keys


def is_kept(rate: float, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """`rows` and `columns` are keys whose product broadcasts to the mask's shape."""
    return rows * columns >= np.uint32(rate * 2**32)


def drop(values: tf.Tensor, rate: float, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    return values * (tf.cast(is_kept(rate, rows, columns), values.dtype) * (1 / (1 - rate)))
