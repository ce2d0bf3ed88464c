"""Several batches as one set of tensors, so that a loop in the graph can go through them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

# The shape of each of a batch's flat inputs.
FlatShapes = Sequence[Sequence[int]]


def _sizes_of(shape: Any) -> Sequence[int]:
    """In TensorFlow 1's mode, a tensor's shape holds objects and not numbers."""
    return shape.as_list() if isinstance(shape, tf.TensorShape) else shape


class BatchStack(NamedTuple):
    """Each field has the same leading axes, such as [steps, batches in a step].

    A batch is one vector in each of `buffers`, which holds all its inputs of one type end to end, and then padding. So
    it reaches a device in two or three transfers, and not in one for each feature. `sizes` has each vector's length,
    and then the sizes that the model leaves open. `presence` is 0 for a batch that only fills a place where the input
    has ended.
    """

    buffers: list[Any]
    sizes: Any
    presence: Any

    def at(self, index: Any) -> "BatchStack":
        return tf.nest.map_structure(lambda tensor: tensor[index], self)


class Stacker:
    """Stacks batches for a model's `inputs`, and takes them out again.

    With `listed` shapes, a stack has a static shape, and a batch is taken out of it by a switch among those. That is
    for a device that runs a whole step as one program.
    """

    def __init__(self, inputs: Sequence[tf.Tensor], listed: Sequence[FlatShapes] = ()) -> None:
        self._shapes, self._listed = [x.shape for x in inputs], listed
        self._by_type: dict[tf.DType, list[int]] = {}
        for number, x in enumerate(inputs):
            self._by_type.setdefault(x.dtype, []).append(number)

    def learn_ranks(self, batch: Sequence[Any]) -> None:
        """A dataset from a generator need not declare them. Call this before anything else."""
        self._shapes = [shape.with_rank(len(x.shape)) for shape, x in zip(self._shapes, batch, strict=True)]

    @functools.cached_property
    def known(self) -> list[list[int]]:
        """The `sizes` of each shape that is known beforehand."""
        return [self._sizes(shapes) for shapes in (self._listed if self._open else [[*map(_sizes_of, self._shapes)]])]

    def spec(self, leading: list[int | None]) -> BatchStack:
        widths = self._widths(self.known) if self.known else [None] * len(self._by_type)
        return BatchStack(
            [tf.TensorSpec([*leading, width], dtype) for dtype, width in zip(self._by_type, widths, strict=True)],
            tf.TensorSpec([*leading, len(self._by_type) + len(self._open)], tf.int32),
            tf.TensorSpec(leading, tf.float32),
        )

    def stack(self, batches: Sequence[Sequence[Any]], presence: Sequence[bool], per_step: int) -> BatchStack:
        """Its leading axes are [steps, `per_step`]."""

        def by_step(array: Any, dtype: Any) -> tf.Tensor:
            return tf.constant(np.reshape(array, [len(batches) // per_step, per_step, *np.shape(array)[1:]]), dtype)

        sizes, buffers = [self._sizes([_sizes_of(x.shape) for x in batch]) for batch in batches], []
        widths = self._widths(self.known or sizes)
        for column, (dtype, numbers) in enumerate(self._by_type.items()):
            buffer = np.full([len(batches), widths[column]], b"" if dtype == tf.string else 0, dtype.as_numpy_dtype)
            for row, batch in zip(buffer, batches, strict=True):
                parts = [np.asarray(batch[number], buffer.dtype) for number in numbers]
                np.concatenate(parts, axis=None, out=row[: sum(part.size for part in parts)])
            buffers.append(by_step(buffer, dtype))
        return BatchStack(buffers, by_step(sizes, tf.int32), by_step(np.array(presence, np.float32), tf.float32))

    def trimmed(self, one: BatchStack) -> BatchStack:
        """One batch without its padding, which differs from stack to stack and would have XLA compile for each."""
        if self.known:
            return one
        return one._replace(buffers=[buffer[: one.sizes[column]] for column, buffer in enumerate(one.buffers)])

    def unpack(self, one: BatchStack, sizes: Sequence[int] | None = None) -> list[tf.Tensor]:
        """The values for `inputs`. Their shapes are static with `sizes`, and under XLA, which compiles for each."""
        shapes = [shape.as_list() for shape in self._shapes]
        for (number, axis), size in zip(self._open, (sizes or tf.unstack(one.sizes))[len(one.buffers) :], strict=True):
            shapes[number][axis] = size
        values: dict[int, tf.Tensor] = {}
        for buffer, numbers in zip(one.buffers, self._by_type.values(), strict=True):
            *parts, _ = tf.split(buffer, [*(math.prod(shapes[number]) for number in numbers), -1])
            values |= {number: tf.reshape(part, shapes[number]) for number, part in zip(numbers, parts, strict=True)}
        return [values[number] for number in range(len(shapes))]

    def switch(self, one: BatchStack, function: Callable[[Sequence[int] | None], Any]) -> Any:
        """`function` of the batch's `sizes` where they are among the known ones, and otherwise of None."""
        if len(self.known) <= 1:
            return function(next(iter(self.known), None))
        index = tf.argmin(tf.reduce_sum(tf.abs(self.known - one.sizes), 1), output_type=tf.int32)
        return tf.switch_case(index, [functools.partial(function, sizes) for sizes in self.known])

    @functools.cached_property
    def _open(self) -> list[tuple[int, int]]:
        """The input and the axis of each size that the model leaves open."""
        shapes = [shape.as_list() for shape in self._shapes]
        return [(n, axis) for n, shape in enumerate(shapes) for axis, size in enumerate(shape) if size is None]

    def _sizes(self, shapes: FlatShapes) -> list[int]:
        lengths = [sum(math.prod(shapes[number]) for number in numbers) for numbers in self._by_type.values()]
        # TensorFlow picks a vector out without a copy if it starts and ends at multiples of 64 bytes.
        return [length + -length % 16 for length in lengths] + [shapes[number][axis] for number, axis in self._open]

    def _widths(self, sizes: Sequence[Sequence[int]]) -> list[int]:
        return np.max(sizes, axis=0)[: len(self._by_type)].tolist()
