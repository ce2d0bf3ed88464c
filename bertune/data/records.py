"""TFRecord files of unpadded records, with an index so that any record can be read without those before it."""

import array
import itertools
import math
import mmap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from bertune.data.features import TRUNCATED, Feature, Record
from bertune.data.plan import Numbers
from bertune.data.record_arrays import Columns

# A TFRecord frames each payload with its length (8 bytes) and a checksum (4) before, and a checksum (4) after.
_HEADER_BYTES = 12
_FOOTER_BYTES = 4
_RECORDS_READ_TOGETHER = 256
# A process may often have only 256 files open, or 1,024.
_MAX_OPEN_FILES = 128
# The parser's arguments for the other kinds of feature, which have no defaults.
_ONLY_RAGGED = {
    "num_sparse": 0,
    **dict.fromkeys(("names", "sparse_keys", "sparse_types", "dense_keys", "dense_defaults", "dense_shapes"), ()),
}


def serialize(record: Record, features: Sequence[Feature]) -> bytes:
    example = tf.train.Example()
    fields = example.features.feature
    for feature in features:
        value = record[feature.name]
        values = value if feature.per_token or feature.shape else [value]
        expected = len(record["input_ids"]) if feature.per_token else math.prod(feature.shape)
        if len(values) != expected:
            raise ValueError(f"Feature {feature.name!r} has {len(values)} values where {expected} are declared.")
        field = fields[feature.name]
        (field.float_list if feature.dtype == "float32" else field.int64_list).value.extend(values)
    if record.get(TRUNCATED):
        fields[TRUNCATED].int64_list.value.append(1)
    return example.SerializeToString(deterministic=True)


def _parse(payload: bytes, features: Sequence[Feature]) -> Record:
    fields = tf.train.Example.FromString(payload).features.feature
    record: dict[str, Any] = {TRUNCATED: True} if TRUNCATED in fields else {}
    for feature in features:
        field = fields[feature.name]
        values = (field.float_list if feature.dtype == "float32" else field.int64_list).value[:]
        record[feature.name] = values if feature.per_token or feature.shape else values[0]
    return record


def write_records(path: Path, records: Iterable[Record], features: Sequence[Feature]) -> npt.NDArray[np.int64]:
    """Streams records to `path`. Returns the index: [records + 1, 2], the bytes and the tokens before each record."""
    index = array.array("q", [0, 0])
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            payload = serialize(record, features)
            writer.write(payload)
            index.extend(
                (index[-2] + _HEADER_BYTES + len(payload) + _FOOTER_BYTES, index[-1] + len(record["input_ids"]))
            )
    return np.asarray(index, dtype=np.int64).reshape(-1, 2)


class RecordFile:
    """Reads records by number. Only their places and `lengths` are held in memory, at 12 bytes a record."""

    def __init__(self, path: Path, index: npt.NDArray[np.int64], features: Sequence[Feature]) -> None:
        self.path, self.name = path, path.name
        self.features = tuple(features)
        self.lengths = np.diff(index[:, 1]).astype(np.int32)
        self._offsets = index[:, 0].copy()
        self._content: mmap.mmap | None = None

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[Record]:
        for start in range(0, len(self), _RECORDS_READ_TOGETHER):
            yield from read_records(self, np.arange(start, min(start + _RECORDS_READ_TOGETHER, len(self))))
        self.close()

    def payloads(self, numbers: Numbers) -> list[bytes]:
        starts, ends = self._offsets[numbers] + _HEADER_BYTES, self._offsets[numbers + 1] - _FOOTER_BYTES
        # A call to the system for each record would cost more than parsing it, and so would a new map for each step.
        if (content := self._content) is None:
            with self.path.open("rb") as file:
                content = self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return [content[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def close(self) -> None:
        """It is opened again when it is next read."""
        self._content = None


class RecordShards:
    """Several files, read as one."""

    def __init__(self, files: Sequence[RecordFile]) -> None:
        self.name = " ".join(file.name for file in files)
        self.features = files[0].features
        self.lengths = np.concatenate([file.lengths for file in files])
        self._files = files
        self._starts = np.cumsum([0, *map(len, files)])

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self._files)

    def payloads(self, numbers: Numbers) -> list[bytes]:
        shards = np.searchsorted(self._starts, numbers, side="right") - 1
        found = {}
        for shard in np.unique(shards).tolist():
            found[shard] = iter(self._files[shard].payloads(numbers[shards == shard] - self._starts[shard]))
            if shard >= _MAX_OPEN_FILES:
                self._files[shard].close()
        return [next(found[shard]) for shard in shards.tolist()]


class RepeatedRecords:
    """`runs` says how many records in a row are shown how many times. Each is stored once."""

    def __init__(self, records: RecordFile | RecordShards, runs: Sequence[tuple[int, int]]) -> None:
        sizes, copies = zip(*runs, strict=True)
        self._records, self._numbers = records, np.repeat(np.arange(len(records)), np.repeat(copies, sizes))
        self.features = records.features
        self.lengths = records.lengths[self._numbers]

    def __len__(self) -> int:
        return len(self.lengths)

    def payloads(self, numbers: Numbers) -> list[bytes]:
        return self._records.payloads(self._numbers[numbers])


Records = RecordFile | RecordShards
AnyRecords = Records | RepeatedRecords


def read_records(records: AnyRecords, numbers: Numbers) -> list[Record]:
    return [_parse(payload, records.features) for payload in records.payloads(numbers)]


def read_columns(records: AnyRecords, numbers: Numbers, features: Sequence[Feature]) -> Columns:
    """The same values as `read_records` gives, parsed in one native call."""
    with tf.device("CPU:0"):
        parsed = tf.raw_ops.ParseExampleV2(
            serialized=tf.constant(records.payloads(numbers), tf.string),
            ragged_keys=[feature.name for feature in features],
            ragged_value_types=[tf.float32 if feature.dtype == "float32" else tf.int64 for feature in features],
            ragged_split_types=[tf.int32] * len(features),
            **_ONLY_RAGGED,
        )
    values = {
        feature.name: flat.numpy() if feature.per_token else flat.numpy().reshape(len(numbers), *feature.shape)
        for feature, flat in zip(features, parsed.ragged_values, strict=True)
    }
    return Columns(features, records.lengths[numbers], values)
