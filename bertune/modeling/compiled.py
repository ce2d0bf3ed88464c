"""What lies between a layer's dense products, compiled for training on a CPU. The products stay with oneDNN.

XLA makes one or two passes over memory where `fused` makes ten, but compiles for each number of tokens, T.
In bfloat16 the programs read and write that type, and compute in float32, so no cast is a pass of its own.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bertune.backbones.families import backbone_of
from bertune.modeling import dropout_masks, ops
from bertune.modeling.fused import FusedKernels
from bertune.modeling.kernels import MaskKeys
from bertune.modeling.ops import Pair, get_activation, with_gradient

# A narrower model would need many hundreds of steps to win back the compiling. In bfloat16 the casts are saved too.
MIN_HIDDEN_SIZE = {"float32": 512, "bfloat16": 384}


@dataclass(frozen=True)
class CompiledKernels(FusedKernels):
    precision: str = "float32"

    def feed_forward(self, inputs: tf.Tensor, widen: Pair, narrow: Pair, gate: Pair | None = None) -> tf.Tensor:
        if gate is not None:
            return ops.product(self.programs.activate(ops.dense(inputs, widen), ops.dense(inputs, gate)), narrow)
        if widen[1] is None:
            return super().feed_forward(inputs, widen, narrow)
        return ops.product(self.programs.activate(ops.product(inputs, widen), widen[1]), narrow)

    def add_branch(
        self, hidden: tf.Tensor, branch: tf.Tensor, bias: tf.Tensor, keys: MaskKeys | None, norm: Pair | None
    ) -> tf.Tensor:
        if keys is None or norm is None or bias is None:
            return super().add_branch(hidden, branch, bias, keys, norm)
        return self.programs.add_and_normalize(hidden, branch, bias, norm, keys)

    @property
    def programs(self) -> "Programs":
        config = self.config
        sizes, activation = (config.hidden_size, config.intermediate_size), (config.hidden_act, config.gelu_approximate)
        is_gated = "gate" in backbone_of(config).parts
        numbers = (config.hidden_dropout_prob, config.layer_norm_eps)
        return _shared_programs(*sizes, *activation, is_gated, *numbers, self.precision)


class Programs:
    """All layers and graphs of one config share these, and so their compilations."""

    def __init__(
        self,
        size: int,
        wide_size: int,
        activation: str,
        approximate: bool,
        is_gated: bool,
        rate: float,
        epsilon: float,
        precision: str,
    ):
        self._activation = get_activation(activation, approximate) or tf.identity
        self._is_gated, self._rate, self._epsilon = is_gated, rate, epsilon
        self._precision = precision
        wide, rows = tf.TensorSpec([None, wide_size], precision), tf.TensorSpec([None, size], precision)
        other = wide if is_gated else tf.TensorSpec([wide_size])
        weight, scale = tf.TensorSpec([size]), tf.TensorSpec([None, 1])
        keys = (tf.TensorSpec([None, 1], tf.uint32), tf.TensorSpec([size], tf.uint32))
        self._activate = _compile(self._activate_forward, wide, other)
        self._activate_back = _compile(self._activate_backward, wide, other, wide)
        self._add = _compile(self._add_forward, rows, rows, weight, weight, weight, *keys)
        self._add_back = _compile(self._add_backward, rows, scale, rows, weight, *keys)

    def activate(self, product: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        """`activation(product + other)`, or where the layer is gated `activation(product) * other`."""

        def forward(*inputs: tf.Tensor) -> Any:
            def backward(upstream: tf.Tensor) -> Any:
                gradients = self._activate_back(*inputs, upstream)
                return gradients if self._is_gated else (gradients, _sum_of_rows(gradients))

            return self._activate(*inputs), backward

        return with_gradient(forward, product, other)

    def add_and_normalize(
        self, hidden: tf.Tensor, product: tf.Tensor, bias: tf.Tensor, norm: Pair, keys: MaskKeys
    ) -> tf.Tensor:
        """`layer_norm(hidden + dropout(product + bias))`."""

        def forward(*inputs: tf.Tensor) -> Any:
            result, normal, scale = self._add(*inputs, *keys)

            def backward(upstream: tf.Tensor) -> Any:
                of_hidden, of_product, of_gamma = self._add_back(normal, scale, upstream, inputs[3], *keys)
                return of_hidden, of_product, _sum_of_rows(of_product), of_gamma, _sum_of_rows(upstream)

            return result, backward

        return with_gradient(forward, hidden, product, bias, *norm)

    def compiler(self) -> Callable[[int], None]:
        """What compiles them all for a number of tokens. Any thread may call it."""
        # From a graph, as a step calls them. TensorFlow files the compilations of an eager call under another key.
        run = tf.function(self._run_on_zeros, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))

        def compile_for(tokens: int) -> None:
            run(tf.constant(tokens))

        return compile_for

    def _run_on_zeros(self, tokens: tf.Tensor) -> list[Any]:
        results: list[Any] = []
        for function in (self._add, self._activate, self._add_back, self._activate_back):
            # One after another, to leave the other cores free.
            with tf.control_dependencies(tf.nest.flatten(results)):
                zeros = (tf.zeros([n or tokens for n in x.shape], x.dtype) for x in function.input_signature)
                results.append(function(*zeros))
        return results

    def _activate_forward(self, product: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        product, other = _exact(product), _exact(other)
        result = self._activation(product) * other if self._is_gated else self._activation(product + other)
        return tf.cast(result, self._precision)

    def _activate_backward(self, product: tf.Tensor, other: tf.Tensor, upstream: tf.Tensor) -> Any:
        sources = (product, other) if self._is_gated else product
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = self._activate_forward(product, other)
        return tape.gradient(result, sources, upstream)

    def _add_forward(
        self, hidden: tf.Tensor, product: tf.Tensor, bias: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, *keys: Any
    ) -> Any:
        summed = _exact(hidden) + dropout_masks.drop(_exact(product) + bias, self._rate, *keys)
        centered = summed - _row_means(summed)
        scale = tf.math.rsqrt(_row_means(tf.square(centered)) + self._epsilon)
        normal = centered * scale
        return tf.cast(normal * gamma + beta, self._precision), tf.cast(normal, self._precision), scale

    def _add_backward(
        self, normal: tf.Tensor, scale: tf.Tensor, upstream: tf.Tensor, gamma: tf.Tensor, *keys: Any
    ) -> Any:
        normal, upstream = _exact(normal), _exact(upstream)
        weighted = upstream * gamma
        gradient = (weighted - normal * _row_means(weighted * normal) - _row_means(weighted)) * scale
        of_product = dropout_masks.drop(gradient, self._rate, *keys)
        of_gamma = tf.reduce_sum(upstream * normal, 0)
        return tf.cast(gradient, self._precision), tf.cast(of_product, self._precision), of_gamma


_shared_programs = functools.cache(Programs)


def _compile(function: Callable[..., Any], *signature: tf.TensorSpec) -> Any:
    return tf.function(function, input_signature=signature, jit_compile=True, autograph=False)


def _exact(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)


def _row_means(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values, 1, keepdims=True)


def _sum_of_rows(values: tf.Tensor) -> tf.Tensor:
    """Of a tensor that is in memory anyway, TensorFlow's own kernel takes this faster than XLA's."""
    return _exact(tf.raw_ops.BiasAddGrad(out_backprop=values))
