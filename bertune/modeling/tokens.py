"""A batch as the encoder sees it. R rows of width W hold B records."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from bertune.data.features import SECOND_START
from bertune.modeling.layers import get_shape_list


@dataclass(frozen=True)
class Tokens:
    """Packed or not."""

    input_ids: tf.Tensor  # [R, W]
    segment_ids: tf.Tensor  # [R, W]
    position_ids: tf.Tensor  # [R, W]
    visible: tf.Tensor  # [R, W or 1, W] bool: may this query attend to that key?
    first_positions: tf.Tensor  # [B], into the flattened [R * W] tokens
    pack_ids: tf.Tensor  # [R, W]: each token's record, from 1; 0 for padding
    # Whether `pack_ids` alone say what is visible.
    is_packed: bool = False
    # Where this is 2, each input counts as a record here, and a record's second follows its first.
    inputs_per_record: int = 1

    @classmethod
    def padded(cls, input_ids: tf.Tensor, input_mask: tf.Tensor | None, segment_ids: tf.Tensor | None) -> "Tokens":
        """One record to a row, as the original has them."""
        rows, width = get_shape_list(input_ids, expected_rank=2, name="input_ids")
        mask = tf.cast(tf.ones_like(input_ids) if input_mask is None else input_mask, tf.int32)
        return cls(
            input_ids=input_ids,
            segment_ids=tf.zeros_like(input_ids) if segment_ids is None else segment_ids,
            position_ids=tf.tile(tf.range(width)[None], [rows, 1]),
            visible=tf.cast(mask, tf.bool)[:, None, :],
            first_positions=tf.range(rows) * width,
            pack_ids=tf.range(1, rows + 1)[:, None] * mask,
        )

    @classmethod
    def from_features(cls, features: Mapping[str, tf.Tensor]) -> "Tokens":
        """Takes a batch of `bertune.data.packing`, or the original's `input_ids`, `input_mask` and `segment_ids`.

        A padded record's second input has a 2 after those names, and is of the same width.
        """
        if "pack_ids" not in features:
            names = ("input_ids", "input_mask", "segment_ids")
            if "input_ids2" not in features:
                return cls.padded(*(features[name] for name in names))
            width = tf.shape(features["input_ids"])[1]
            both = (tf.reshape(tf.stack([features[name], features[f"{name}2"]], 1), [-1, width]) for name in names)
            return dataclasses.replace(cls.padded(*both), inputs_per_record=2)
        pack_ids, positions, firsts = features["pack_ids"], features["position_ids"], features["first_positions"]
        if (seconds := features.get(SECOND_START.name)) is not None:
            own_second = tf.gather(seconds, tf.maximum(pack_ids - 1, 0))
            is_second = tf.cast((pack_ids > 0) & (positions >= own_second), tf.int32)
            pack_ids, positions = tf.maximum(2 * pack_ids - 1, 0) + is_second, positions - is_second * own_second
            firsts = tf.reshape(tf.stack([firsts, firsts + seconds], 1), [-1])
        visible = tf.equal(pack_ids[:, :, None], pack_ids[:, None, :])
        is_masked = "input_mask" in features
        return cls(
            input_ids=features["input_ids"],
            segment_ids=features["segment_ids"],
            position_ids=positions,
            visible=visible & (features["input_mask"][:, None] > 0) if is_masked else visible,
            first_positions=firsts,
            pack_ids=pack_ids,
            is_packed=not is_masked,
            inputs_per_record=1 if seconds is None else 2,
        )

    def lengths(self) -> tf.Tensor:
        """[B]."""
        return self.sum_by_record(tf.ones([tf.size(self.pack_ids)], tf.int32))

    def sum_by_record(self, values: tf.Tensor) -> tf.Tensor:
        """[R * W] -> [B]."""
        records = tf.shape(self.first_positions)[0]
        return tf.math.unsorted_segment_sum(values, tf.reshape(self.pack_ids, [-1]), records + 1)[1:]

    def by_record(self, values: tf.Tensor) -> tf.Tensor:
        """[R * W, ...] -> [B, W, ...]. What lies past a record's end means nothing."""
        positions = self.first_positions[:, None] + tf.range(tf.shape(self.input_ids)[1])
        return tf.gather(values, tf.minimum(positions, tf.size(self.input_ids) - 1))
