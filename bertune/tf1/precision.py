"""With `--precision=bfloat16`, a script's products are computed in that type. All else stays in float32."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bertune import tf_internals
from bertune.tf1 import launch

v1 = tf.compat.v1


def _is_narrowed(value: Any) -> bool:
    return launch.settings.precision == "bfloat16" and tf.is_tensor(value) and value.dtype.base_dtype == tf.float32


def _narrowing(product: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    @functools.wraps(product)
    def call(*arguments: Any, **options: Any) -> tf.Tensor:
        if sum(map(_is_narrowed, arguments)) < 2:
            return product(*arguments, **options)
        narrow = [tf.cast(x, tf.bfloat16) if _is_narrowed(x) else x for x in arguments]
        return tf.cast(product(*narrow, **options), tf.float32)

    return call


matmul, einsum, tensordot = map(_narrowing, (v1.matmul, v1.einsum, v1.tensordot))


def dense(inputs: Any, units: int, activation: Any = None, *arguments: Any, **options: Any) -> tf.Tensor:
    layer = pkgutil.resolve_name(tf_internals.LAYERS_1).dense
    if not _is_narrowed(inputs):
        return layer(inputs, units, activation, *arguments, **options)
    # Entering a scope with this getter would restart the numbering of unnamed layers.
    scope = v1.get_variable_scope()
    outer_getter = scope.custom_getter

    def get_narrowed(getter: Callable[..., Any], **details: Any) -> tf.Tensor:
        details["dtype"] = tf.float32
        return tf.cast(outer_getter(getter, **details) if outer_getter else getter(**details), tf.bfloat16)

    scope.set_custom_getter(get_narrowed)
    try:
        outputs = tf.cast(layer(tf.cast(inputs, tf.bfloat16), units, None, *arguments, **options), tf.float32)
    finally:
        scope.set_custom_getter(outer_getter)
    return pkgutil.resolve_name(tf_internals.KERAS_1).activations.get(activation)(outputs)
