"""Single functions of `tf.contrib` that no library kept."""

import functools
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bertune import tf_internals

v1 = tf.compat.v1


def streaming_concat(values: Any, axis: int = 0, name: str | None = None) -> tuple[tf.Tensor, tf.Operation]:
    """A metric whose value is all batches joined. tf-slim's calls functions that TensorFlow has lost."""
    values = tf.convert_to_tensor(values)
    shape = values.shape.as_list()
    shape[axis] = None
    empty = np.zeros([size or 0 for size in shape], values.dtype.as_numpy_dtype)
    local = [v1.GraphKeys.LOCAL_VARIABLES]
    joined = v1.Variable(empty, False, local, name=name or "streaming_concat", shape=shape, use_resource=True)
    so_far = joined.read_value()
    # The sizes of the other axes may be known only once there is a batch.
    longer = tf.cond(tf.size(so_far) > 0, lambda: tf.concat([so_far, values], axis), lambda: values)
    return joined.read_value(), joined.assign(longer, read_value=False)


def sequence_loss(
    logits: Any,
    targets: Any,
    weights: Any,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """The cross-entropy of [batch, length, classes], as a weighted mean over the axes that are asked for."""
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits) * weights
    axes = [axis for axis, is_wanted in enumerate([average_across_batch, average_across_timesteps]) if is_wanted]
    return tf.math.divide_no_nan(tf.reduce_sum(losses, axes), tf.reduce_sum(weights, axes), name) if axes else losses


def LSTMBlockCell(num_units: int, forget_bias: float = 1.0, use_peephole: bool = False, **options: Any) -> Any:
    """It was a faster kernel for the same weights."""
    cells = pkgutil.resolve_name(tf_internals.RNN_CELLS_1)
    return cells.LSTMCell(num_units, use_peephole, forget_bias=forget_bias, **options)


def stack_bidirectional_dynamic_rnn(
    cells_fw: Sequence[Any],
    cells_bw: Sequence[Any],
    inputs: Any,
    initial_states_fw: Sequence[Any] | None = None,
    initial_states_bw: Sequence[Any] | None = None,
    scope: Any = None,
    **options: Any,
) -> tuple[tf.Tensor, tuple[Any, ...], tuple[Any, ...]]:
    """Each layer reads the outputs of both directions of the one below."""
    unset, last_states = [None] * len(cells_fw), []
    layers = zip(cells_fw, cells_bw, initial_states_fw or unset, initial_states_bw or unset, strict=True)
    with v1.variable_scope(scope or "stack_bidirectional_rnn"):
        for number, (forward, backward, forward_state, backward_state) in enumerate(layers):
            starts = {"initial_state_fw": forward_state, "initial_state_bw": backward_state}
            with v1.variable_scope(f"cell_{number}"):
                outputs, states = v1.nn.bidirectional_dynamic_rnn(forward, backward, inputs, **starts, **options)
            inputs = tf.concat(outputs, 2)
            last_states.append(states)
    forward_states, backward_states = zip(*last_states, strict=True)
    return inputs, forward_states, backward_states


def _from_mapping(function_name: str, mapping: Any, *arguments: Any, **options: Any) -> Any:
    return getattr(pkgutil.resolve_name(tf_internals.LOOKUP_1), function_name)(mapping, *arguments, **options)


# Only in `tf.contrib` was the first argument called `mapping`.
LOOKUP = {
    name: functools.partial(_from_mapping, name)
    for name in ("index_table_from_tensor", "index_to_string_table_from_tensor")
}


class SavedModelPredictor:
    """Calls an export with a dict of its inputs, and gives a dict of arrays."""

    def __init__(self, export_dir: Any, signature_def_key: str | None = None, config: Any = None) -> None:
        self.graph = tf.Graph()
        self.session = v1.Session(graph=self.graph, config=config)
        with self.graph.as_default():
            signatures = v1.saved_model.load(self.session, [tf.saved_model.SERVING], export_dir).signature_def
        key = signature_def_key or tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
        if key not in signatures:
            raise ValueError(f"The export has no signature {key!r}; it has {', '.join(signatures)}.")
        self.feed_tensors, self.fetch_tensors = (
            {name: self.graph.get_tensor_by_name(x.name) for name, x in tensors.items()}
            for tensors in (signatures[key].inputs, signatures[key].outputs)
        )

    def __call__(self, input_dict: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := input_dict.keys() - self.feed_tensors.keys():
            raise ValueError(f"The export takes {sorted(self.feed_tensors)}, and not {sorted(unknown)}.")
        return self.session.run(self.fetch_tensors, {self.feed_tensors[name]: x for name, x in input_dict.items()})
