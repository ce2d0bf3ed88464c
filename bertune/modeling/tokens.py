"""A batch as the encoder sees it. R rows of width W hold B records. A stream is a single row that holds them all."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bertune.data.features import INPUT_STARTS
from bertune.data.packing import group_names
from bertune.modeling.ops import get_shape_list


@dataclass(frozen=True)
class Tokens:
    """Packed or not."""

    input_ids: tf.Tensor  # [R, W]
    segment_ids: tf.Tensor  # [R, W]
    position_ids: tf.Tensor  # [R, W]
    first_positions: tf.Tensor  # [B], into the flattened [R * W] tokens
    pack_ids: tf.Tensor  # [R, W]: each token's record, from 1; 0 for padding
    # [R, W] bool, where records bring padding of their own that attention must not see.
    is_key: tf.Tensor | None = None
    # Whether a row may hold several records.
    is_packed: bool = False
    # For each of a stream's groups: its records, [n], and their places up to its width, [width].
    groups: tuple[tuple[tf.Tensor, tf.Tensor], ...] = ()
    # Where this is above 1, each input counts as a record here, and those of one record follow each other.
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
        given = itertools.takewhile(lambda names: names[0] in features, map(group_names, itertools.count()))
        tokens = cls(
            input_ids=features["input_ids"],
            segment_ids=features["segment_ids"],
            position_ids=features["position_ids"],
            first_positions=features["first_positions"],
            pack_ids=features["pack_ids"],
            is_key=features["input_mask"] > 0 if "input_mask" in features else None,
            is_packed=True,
            groups=tuple((features[records], features[places]) for records, places in given),
        )
        starts = [features[x.name] for x in INPUT_STARTS if x.name in features]
        return tokens._split_at(tf.stack([tf.zeros_like(starts[0]), *starts], 1)) if starts else tokens

    def _split_at(self, starts: tf.Tensor) -> "Tokens":
        """`starts` are [B, inputs]."""
        count, is_real = starts.shape[1], self.pack_ids > 0
        own = tf.gather(starts, tf.maximum(self.pack_ids - 1, 0))  # [R, W, inputs]
        has_begun = tf.cast((own <= self.position_ids[:, :, None]) & is_real[:, :, None], tf.int32)
        firsts = tf.minimum(self.first_positions[:, None] + starts, tf.size(self.input_ids) - 1)
        return dataclasses.replace(
            self,
            position_ids=self.position_ids - tf.reduce_max(own * has_begun, 2),
            first_positions=tf.reshape(firsts, [-1]),
            pack_ids=tf.maximum(self.pack_ids - 1, 0) * count + tf.reduce_sum(has_begun, 2),
            groups=tuple((tf.reshape(x[:, None] * count + tf.range(count), [-1]), y) for x, y in self.groups),
            inputs_per_record=count,
        )

    def first_inputs(self, count: int) -> "Tokens":
        """With each record's later inputs as padding. It is for heads: attention cannot use its groups."""
        record, place = (self.pack_ids - 1) // self.inputs_per_record, (self.pack_ids - 1) % self.inputs_per_record
        return dataclasses.replace(
            self,
            first_positions=self.of_first_inputs(self.first_positions, count),
            pack_ids=tf.where((self.pack_ids > 0) & (place < count), record * count + place + 1, 0),
            inputs_per_record=count,
        )

    def of_first_inputs(self, values: tf.Tensor, count: int) -> tf.Tensor:
        """[records * inputs, ...] -> [records * count, ...]."""
        by_record = tf.reshape(values, [-1, self.inputs_per_record, *values.shape[1:]])
        return tf.reshape(by_record[:, :count], [-1, *values.shape[1:]])

    def in_windows(self, length: int) -> "Tokens":
        """Each `length` tokens of a record as a record of their own. All get K windows, of which some may be empty."""
        count = (self.record_width + length - 1) // length
        numbers, starts = tf.range(count), self.first_positions[:, None]
        return dataclasses.replace(
            self,
            position_ids=self.position_ids % length,
            first_positions=tf.minimum(tf.reshape(starts + numbers * length, [-1]), tf.size(self.input_ids) - 1),
            pack_ids=tf.where(self.pack_ids > 0, (self.pack_ids - 1) * count + self.position_ids // length + 1, 0),
            groups=tuple(
                (tf.reshape(x[:, None] * count + numbers, [-1]), places[:length]) for x, places in self.groups
            ),
            is_packed=True,
        )

    @property
    def visible(self) -> tf.Tensor:
        """[R, W or 1, W] bool: may this query attend to that key? It is for rows, as a stream's would be huge."""
        keys = self.pack_ids[:, None, :]
        visible = tf.equal(self.pack_ids[:, :, None], keys) if self.is_packed else keys > 0
        return visible if self.is_key is None else visible & self.is_key[:, None, :]

    @property
    def record_width(self) -> Any:
        """No record is longer."""
        return get_shape_list(self.groups[-1][1] if self.groups else self.input_ids)[-1]

    def lengths(self) -> tf.Tensor:
        """[B]."""
        return self.sum_by_record(tf.ones([tf.size(self.pack_ids)], tf.int32))

    def sum_by_record(self, values: tf.Tensor) -> tf.Tensor:
        """[R * W, ...] -> [B, ...]."""
        records = tf.shape(self.first_positions)[0]
        return tf.math.unsorted_segment_sum(values, tf.reshape(self.pack_ids, [-1]), records + 1)[1:]

    def by_record(self, values: tf.Tensor) -> tf.Tensor:
        """[R * W, ...] -> [B, record_width, ...]. What lies past a record's end means nothing."""
        positions = self.first_positions[:, None] + tf.range(self.record_width)
        return tf.gather(values, tf.minimum(positions, tf.size(self.input_ids) - 1))

    def as_rows(self, feature: tf.Tensor) -> tf.Tensor:
        """[R, W] -> [B, record_width], with zeros past each record's end."""
        rows = self.by_record(tf.reshape(feature, [-1]))
        return tf.where(tf.sequence_mask(self.lengths(), self.record_width), rows, tf.zeros_like(rows))

    def in_rows(self) -> "Tokens":
        """The same records, one to a row."""
        mask = self.as_rows(tf.ones_like(self.pack_ids))
        return dataclasses.replace(
            Tokens.padded(self.as_rows(self.input_ids), mask, self.as_rows(self.segment_ids)),
            position_ids=self.as_rows(self.position_ids),
            is_key=None if self.is_key is None else self.as_rows(self.is_key),
            is_packed=True,
            inputs_per_record=self.inputs_per_record,
        )


def as_stream(padded: Mapping[str, tf.Tensor], per_token: Collection[str]) -> dict[str, tf.Tensor]:
    """Packs rows that are padded on the right. `per_token` names the features that move with the text's."""
    mask = padded["input_mask"]
    rows, width = get_shape_list(mask)
    slots = tf.cast(tf.where(tf.reshape(mask, [-1]) > 0)[:, 0], tf.int32)[None]  # [1, T]
    moved = {
        name: tf.gather(tf.reshape(padded[name], [-1]), slots) for name in ("input_ids", "segment_ids", *per_token)
    }
    records = slots // width
    return {
        **{name: values for name, values in padded.items() if name != "input_mask"},
        **moved,
        "position_ids": slots - records * width,
        "pack_ids": records + 1,
        "first_positions": tf.cumsum(tf.reduce_sum(mask, 1), exclusive=True),
        **dict(zip(group_names(0), (tf.range(rows), tf.range(width)), strict=True)),
    }
