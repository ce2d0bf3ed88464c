"""TFRecord files of unpadded records, with an index so that any record can be read without those before it."""

import array
import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from bertune.data.features import Feature, Record

# A TFRecord frames each payload with its length (8 bytes) and a checksum (4) before, and a checksum (4) after.
_HEADER_BYTES = 12
_FOOTER_BYTES = 4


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
    return example.SerializeToString(deterministic=True)


def _parse(payload: bytes, features: Sequence[Feature]) -> Record:
    fields = tf.train.Example.FromString(payload).features.feature
    record = {}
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

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[Record]:
        return self.read(range(len(self)))

    def read(self, numbers: Iterable[int]) -> Iterator[Record]:
        with self.path.open("rb") as file:
            for number in numbers:
                start, end = self._offsets[number : number + 2].tolist()
                file.seek(start + _HEADER_BYTES)
                yield _parse(file.read(end - start - _HEADER_BYTES - _FOOTER_BYTES), self.features)


class RecordShards:
    """Several files, read as one."""

    def __init__(self, files: Sequence[RecordFile]) -> None:
        self.name = " ".join(file.name for file in files)
        self.lengths = np.concatenate([file.lengths for file in files])
        self._files = files
        self._starts = [0, *itertools.accumulate(map(len, files))]

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self._files)

    def read(self, numbers: Iterable[int]) -> Iterator[Record]:
        for number in numbers:
            shard = bisect.bisect_right(self._starts, number) - 1
            yield from self._files[shard].read([number - self._starts[shard]])


class RepeatedRecords:
    """`runs` says how many records in a row are shown how many times. Each is stored once."""

    def __init__(self, records: RecordFile | RecordShards, runs: Sequence[tuple[int, int]]) -> None:
        sizes, copies = zip(*runs, strict=True)
        self._records, self._numbers = records, np.repeat(np.arange(len(records)), np.repeat(copies, sizes))
        self.lengths = records.lengths[self._numbers]

    def __len__(self) -> int:
        return len(self.lengths)

    def read(self, numbers: Iterable[int]) -> Iterator[Record]:
        return self._records.read(self._numbers[list(numbers)].tolist())


Records = RecordFile | RecordShards
AnyRecords = Records | RepeatedRecords
