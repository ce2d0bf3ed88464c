"""Input that is made in NumPy, which an `input_fn` may return in the place of a `tf.data.Dataset`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

# The shape of each feature of a batch.
BatchShapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Feed:
    """`batches` starts a pass. Each batch maps the names of `element_spec` to arrays.

    Where that spec leaves sizes open, `shapes` lists all that the batches have, and a step's batches all have the same.
    The model is still traced once, and a TPU, which must know every shape beforehand, can take it.
    """

    element_spec: Mapping[str, tf.TensorSpec]
    batches: Callable[[], Iterator[Mapping[str, Any]]]
    shapes: Sequence[BatchShapes] = ()

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return self.batches()

    def take(self, count: int) -> "Feed":
        return dataclasses.replace(self, batches=lambda: itertools.islice(self, count))

    def shard(self, num_shards: int, index: int) -> "Feed":
        return dataclasses.replace(self, batches=lambda: itertools.islice(self, index, None, num_shards))


def listed_shapes(dataset: Any) -> list[list[Sequence[int]]]:
    """A feed's `shapes`, each in the order of the model's flat inputs. A dataset lists none."""
    shapes = dataset.shapes if isinstance(dataset, Feed) else ()
    return [[shape[name] for name in sorted(dataset.element_spec)] for shape in shapes]
