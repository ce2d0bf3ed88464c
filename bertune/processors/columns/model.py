"""The table model: a linear model on the text's words and the columns, and trees that correct it.

N is the number of rows, K that of the network's outputs, and P that of the columns. A *score* is a logit, or a
standardized number. The text counts as the first of P + 1 *sources*.
"""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bertune import storage
from bertune.errors import InputError
from bertune.processors.columns.encoding import Array, Encoder

FORMAT_VERSION = 1
FILE_NAME = "table_model.npz"

# With more outputs, the trees are not shown each source's scores.
_MOST_SCORES_FOR_TREES = 8
_ROWS_AT_ONCE = 256


class Forest(NamedTuple):
    """The nodes of all its trees. A leaf's two `children`, [nodes, 2], are itself. `values` are [nodes, K]."""

    roots: Array
    children: Array
    inputs: Array
    thresholds: Array
    values: Array

    def scores(self, inputs: Array) -> Array:
        """[N, inputs] -> [N, K]."""
        if len(inputs) > _ROWS_AT_ONCE:
            return np.concatenate(
                [self.scores(own) for own in np.array_split(inputs, len(inputs) // _ROWS_AT_ONCE + 1)]
            )
        rows, nodes = np.arange(len(inputs))[:, None], np.tile(self.roots, (len(inputs), 1))
        while True:
            goes_right = inputs[rows, self.inputs[nodes]] > self.thresholds[nodes]
            if np.array_equal(nodes, lower := self.children[nodes, goes_right.astype(int)]):
                return self.values[nodes].sum(1, dtype=float)
            nodes = lower


class Reading(NamedTuple):
    """What one source says of N rows: its `scores`, [N, K], and its inputs of the trees."""

    scores: Array
    for_trees: Array

    def at(self, rows: Array) -> "Reading":
        return Reading(self.scores[rows], self.for_trees[rows])


def tree_inputs(readings: Sequence[Reading]) -> Array:
    """A category's score tells the trees of all its values at once. scikit-learn's trees compare in float32."""
    parts = [reading.for_trees for reading in readings]
    if readings[0].scores.shape[1] <= _MOST_SCORES_FOR_TREES:
        scores = [reading.scores for reading in readings]
        parts += [*scores, np.sum(scores, 0)]
    return np.column_stack([np.zeros(len(parts[0])), *parts]).astype(np.float32)


@dataclass(frozen=True)
class TableModel:
    """`weights` are each source's, [size, K], and `shares` say how far each held on rows that it was not fitted to.

    `word_weights` and `word_bias` are those of a linear model on the text alone. `base` has the scores of no input.
    """

    encoders: Sequence[Encoder]
    weights: Sequence[Array]
    shares: Array
    bias: Array
    forest: Forest
    word_weights: Array
    word_bias: Array
    base: Array

    def read(self, sources: Sequence[Sequence[Any]]) -> tuple[Array, list[Reading]]:
        """The scores of the words alone, and each source's reading. `sources` has each one's values for N rows."""
        encoded = [encoder.encode(values) for encoder, values in zip(self.encoders, sources, strict=True)]
        readings = [Reading(own.times(x), own.for_trees) for own, x in zip(encoded, self.weights, strict=True)]
        return encoded[0].times(self.word_weights) + self.word_bias, readings

    def scores(self, readings: Sequence[Reading]) -> Array:
        linear = sum(share * reading.scores for share, reading in zip(self.shares, readings, strict=True))
        return self.bias + linear + self.forest.scores(tree_inputs(readings))

    def as_bytes(self) -> bytes:
        arrays: dict[str, Any] = {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        arrays |= {f"forest/{name}": x for name, x in self.forest._asdict().items()}
        for number, (encoder, weights) in enumerate(zip(self.encoders, self.weights, strict=True)):
            arrays |= {f"{number}/{name}": x for name, x in (*encoder._asdict().items(), ("weights", weights))}
        np.savez_compressed(file := io.BytesIO(), format_version=FORMAT_VERSION, **arrays)
        return file.getvalue()

    @classmethod
    def stored_in(cls, folder: Path) -> "TableModel":
        path = storage.fetch(folder / FILE_NAME)
        try:
            with np.load(path, allow_pickle=False) as stored:
                storage.check_format_version(path, {"format_version": int(stored["format_version"])}, FORMAT_VERSION)
                numbers = range(len(stored["shares"]))
                fields = [[stored[f"{number}/{name}"] for name in Encoder._fields] for number in numbers]
                return cls(
                    encoders=[Encoder(str(kind), *arrays) for kind, *arrays in fields],
                    weights=[stored[f"{number}/weights"] for number in numbers],
                    forest=Forest(*(stored[f"forest/{name}"] for name in Forest._fields)),
                    **{name: stored[name] for name in ("shares", "bias", "word_weights", "word_bias", "base")},
                )
        except InputError:
            raise
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, KeyError, ValueError):
            raise InputError(
                f"{path}: is missing or damaged, and holds what the model learned from its columns. Restore it."
            ) from None
