"""Building blocks. Variables come from `get_variable`, so a scope decides their names, as in the original."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bertune.backbones.config import ACTIVATIONS, BertConfig
from bertune.errors import listing
from bertune.storage.merged_tensors import MERGED_TENSORS, MergedTensor
from bertune.storage.partial_tables import PARTIAL_TABLES, PartialTable, UsedRows, untouched_zeros

# A kernel and its bias, which may be None, or a layer norm's gamma and beta.
Pair = tuple[tf.Tensor, tf.Tensor]

# The variables of a LoRA adapter, beside its kernel. The scale is PEFT's `lora_alpha` over the rank.
LORA_DOWN, LORA_UP, LORA_SCALE = "lora_down", "lora_up", 2
# A checkpoint has the merged kernel as `kernel`, which is all that other programs read, and its three parts under
# these names. Older checkpoints have the parts under the variables' own names, and no merged kernel.
STORED_LORA_PARTS = {"kernel": "lora/frozen_kernel", LORA_DOWN: "lora/down", LORA_UP: "lora/up"}

# In a mixture, a head's variables are under this scope and then its task's name.
TASK_SCOPE = "task_specific"


class Adapted(NamedTuple):
    """Stands for `kernel + down @ up`. Kept apart, they need no gradient as large as the kernel."""

    kernel: tf.Tensor  # [inputs, units]
    down: tf.Tensor  # [inputs, rank]
    up: tf.Tensor  # [rank, units]


def whole_kernel(kernel: Any) -> tf.Tensor:
    return kernel.kernel + tf.matmul(kernel.down, kernel.up) if isinstance(kernel, Adapted) else kernel


def merged_kernel(kernel: Any, down: Any, up: Any) -> Any:
    """Of the three variables' arrays."""
    return kernel + down @ (up * LORA_SCALE)


def is_adapter(variable: str) -> bool:
    return variable.removesuffix(":0").endswith((f"/{LORA_DOWN}", f"/{LORA_UP}"))


def outside_task_scope(name: str) -> str:
    """The name that a head's variable has when its task is trained alone."""
    return re.sub(rf"^{TASK_SCOPE}/[^/]+/", "", name)


def create_initializer(initializer_range: float = 0.02) -> Any:
    return tf.compat.v1.truncated_normal_initializer(stddev=initializer_range)


def get_shape_list(
    tensor: tf.Tensor, expected_rank: int | list[int] | None = None, name: str | None = None
) -> list[Any]:
    """The shape, as Python integers where it is static and as scalar tensors where it is not."""
    ranks = [expected_rank] if isinstance(expected_rank, int) else expected_rank
    if ranks is not None and tensor.shape.rank not in ranks:
        raise ValueError(f"{name or 'The tensor'} has shape {tensor.shape}, and should have rank {expected_rank}.")
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape.as_list())]


def gelu(x: tf.Tensor, approximate: bool = True) -> tf.Tensor:
    return tf.nn.gelu(x, approximate=approximate)


def get_activation(activation_string: str | None, gelu_approximate: bool = True) -> Callable[[Any], Any] | None:
    """The function of that name; None for `linear`."""
    name = (activation_string or "linear").lower()
    if name not in ACTIVATIONS:
        raise ValueError(f"Activation {activation_string!r} is not one of {listing(ACTIVATIONS)}.")
    functions = {"gelu": functools.partial(gelu, approximate=gelu_approximate), "relu": tf.nn.relu, "tanh": tf.tanh}
    return functions.get(name)


def activated(values: tf.Tensor, config: BertConfig, name: str | None = None) -> tf.Tensor:
    """By the layers' own activation, unless another is named."""
    return (get_activation(name or config.hidden_act, config.gelu_approximate) or tf.identity)(values)


def dense_weights(
    name: str, inputs: int, units: int, initializer_range: float, has_bias: bool = True, lora_rank: int = 0
) -> Pair:
    with tf.compat.v1.variable_scope(name) as scope:
        kernel = _weight("kernel", [inputs, units], create_initializer(initializer_range))
        bias = _weight("bias", [units], tf.zeros_initializer()) if has_bias else None
        if lora_rank:
            down = _weight(LORA_DOWN, [inputs, lora_rank], create_initializer(inputs**-0.5))
            kernel = Adapted(kernel, down, _weight(LORA_UP, [lora_rank, units], tf.zeros_initializer()) * LORA_SCALE)
            parts = {f"{scope.name}/{own}": f"{scope.name}/{stored}" for own, stored in STORED_LORA_PARTS.items()}
            merged = MergedTensor(f"{scope.name}/kernel", parts, merged_kernel)
            tf.compat.v1.add_to_collection(MERGED_TENSORS, merged)
        return kernel, bias


def norm_weights(name: str | None, size: int, has_bias: bool = True) -> Pair:
    with tf.compat.v1.variable_scope(name, default_name="LayerNorm"):
        beta = _weight("beta", [size], tf.zeros_initializer()) if has_bias else tf.zeros([size])
        return _weight("gamma", [size], tf.ones_initializer()), beta


def _weight(name: str, shape: list[int], initializer: Any) -> tf.Tensor:
    return tf.convert_to_tensor(tf.compat.v1.get_variable(name, shape, initializer=initializer))


def table_weights(name: str, shape: list[int], config: BertConfig) -> tf.Variable:
    return tf.compat.v1.get_variable(name, shape, initializer=create_initializer(config.initializer_range))


def partial_table(name: str, shape: list[int], config: BertConfig, rows: UsedRows) -> tuple[tf.Variable, tf.Tensor]:
    """A variable with only those rows of the table, and each row's place in it."""
    with tf.init_scope(), tf.device("CPU:0"):
        # Even one number uses up the table's seed, so that later variables start as they would beside the whole.
        drawn = create_initializer(config.initializer_range)([1] if rows.will_be_loaded else shape, tf.float32)
    whole = untouched_zeros(tuple(shape)) if rows.will_be_loaded else drawn.numpy()
    table = PartialTable(f"{tf.compat.v1.get_variable_scope().name}/{name}", whole, rows.numbers)
    tf.compat.v1.add_to_collection(PARTIAL_TABLES, table)
    first_value = tf.constant_initializer(table.first_value())
    variable = tf.compat.v1.get_variable(name, [len(rows.numbers) + 1, shape[1]], initializer=first_value)
    return variable, tf.constant(table.places())


def look_up(table: tf.Variable | tf.Tensor, ids: tf.Tensor, use_one_hot: bool = False) -> tf.Tensor:
    """T ids, in any shape -> [T, H]."""
    ids = tf.reshape(ids, [-1])
    if use_one_hot:
        return tf.matmul(tf.one_hot(ids, table.shape[0]), table)
    # Gathering from the variable itself would switch it to a mode in which every later read copies the whole table.
    return tf.gather(tf.convert_to_tensor(table), ids)


def product(inputs: tf.Tensor, pair: Pair) -> tf.Tensor:
    """Every projection of tokens goes through here. It leaves out the bias, which some kernels add on their way."""
    if isinstance(pair[0], Adapted):
        frozen, down, up = ((x, None) for x in pair[0])
        return product(inputs, frozen) + product(product(inputs, down), up)
    kernel = tf.cast(pair[0], inputs.dtype)
    outputs = tf.matmul(inputs, kernel)
    if inputs.dtype == tf.bfloat16:
        return outputs
    # The check keeps TensorFlow from merging product and bias into one oneDNN kernel, in float32 up to twice as slow.
    return tf.ensure_shape(outputs, [None, kernel.shape[1]])


def dense(inputs: tf.Tensor, pair: Pair) -> tf.Tensor:
    return with_bias(product(inputs, pair), pair[1])


def with_bias(outputs: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    return outputs if bias is None else tf.nn.bias_add(outputs, tf.cast(bias, outputs.dtype))


def gated(values: tf.Tensor, inputs: tf.Tensor, gate: Pair | None) -> tf.Tensor:
    return values if gate is None else values * dense(inputs, gate)


def with_gradient(function: Any, *inputs: tf.Tensor) -> tf.Tensor:
    """`function` returns its result and what maps the result's gradient to those of `inputs`."""

    def dense_upstream(*arguments: tf.Tensor) -> Any:
        result, backward = function(*arguments)

        def in_its_turn(upstream: Any) -> Any:
            upstream = tf.convert_to_tensor(upstream)
            # Or the parts that do not need `upstream` would run in the forward pass, and be held until now.
            with tf.control_dependencies([upstream]):
                return backward(upstream)

        return result, in_its_turn

    return tf.custom_gradient(dense_upstream)(*inputs)


def normalize(inputs: tf.Tensor, weights: Pair, epsilon: float) -> tf.Tensor:
    """Normalizes the last axis, in float32 whatever the type of `inputs`."""
    (gamma, beta), exact = weights, tf.cast(inputs, tf.float32)
    centered = exact - tf.reduce_mean(exact, axis=-1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centered), axis=-1, keepdims=True)
    return tf.cast(centered * tf.math.rsqrt(variance + epsilon) * gamma + beta, inputs.dtype)


def layer_norm(input_tensor: tf.Tensor, name: str | None = None, epsilon: float = 1e-12) -> tf.Tensor:
    return normalize(input_tensor, norm_weights(name, input_tensor.shape[-1]), epsilon)


def dropout(input_tensor: tf.Tensor, dropout_prob: float | None) -> tf.Tensor:
    return tf.nn.dropout(input_tensor, rate=dropout_prob) if dropout_prob else input_tensor
