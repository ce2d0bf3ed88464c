"""Continues B prompts in one loop, with a key-value cache of S places whose shape never changes.

Prompts are padded on the left to P tokens, so that every row writes to the same place of the cache at each step.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bertune.backbones.config import BertConfig
from bertune.modeling import dropout_masks, sampling
from bertune.modeling.kernels import Kernels
from bertune.modeling.layer import Layer
from bertune.modeling.network import Network
from bertune.modeling.ops import get_shape_list
from bertune.modeling.rectangles import Rectangle, Rows
from bertune.modeling.tokens import Tokens

# A layer's keys and values, both [B, heads, S, head size].
Cache = tuple[tf.Tensor, tf.Tensor]

INPUTS = {
    "prompt_ids": tf.TensorSpec([None, None], tf.int32),
    "prompt_lengths": tf.TensorSpec([None], tf.int32),
    # How many of a prompt's tokens were drawn by an earlier call, so that this one draws as that would have.
    "first_steps": tf.TensorSpec([None], tf.int32),
    # The most new tokens of each row, and its random key.
    "budgets": tf.TensorSpec([None], tf.int32),
    "keys": tf.TensorSpec([None], tf.uint32),
    # [S]. Only its shape is read.
    "places": tf.TensorSpec([None], tf.int32),
    # [V]: 0, or very low for a token that is never to be drawn.
    "bias": tf.TensorSpec([None], tf.float32),
    **dict.fromkeys(("end_id", "min_len", "top_k"), tf.TensorSpec([], tf.int32)),
    **dict.fromkeys(("top_p", "temperature"), tf.TensorSpec([], tf.float32)),
}
NEVER = -1e30


def _written(cache: tf.Tensor, new: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
    """`cache` with one token's keys or values, [B, heads, 1, head size], at `place`."""
    rows, heads, _, size = get_shape_list(new)
    slots = tf.range(rows * heads)
    where = tf.stack([slots // heads, slots % heads, tf.fill([rows * heads], place)], 1)
    updated = tf.tensor_scatter_nd_update(cache, where, tf.reshape(new, [-1, size]))
    return tf.ensure_shape(updated, [None, heads, None, size])


def generate(config: BertConfig, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """`token_ids`, [B, S], and `lengths`, [B]: each row's new tokens, its end token among them if it drew that."""
    weights, prompts, prompt_lengths = Network(config), inputs["prompt_ids"], inputs["prompt_lengths"]
    (rows, width), places = tf.unstack(tf.shape(prompts)), tf.range(tf.size(inputs["places"]))
    starts, kernels = width - prompt_lengths, Kernels(weights.config)
    is_end = tf.cast(tf.range(config.vocab_size) == inputs["end_id"], tf.float32)

    def forward(ids: tf.Tensor, at: tf.Tensor, seen: tf.Tensor, caches: list[Cache] | None) -> Any:
        """The logits after `ids`, [B, n], which lie `at` n places and attend to those of `seen` up to their own."""
        positions = tf.clip_by_value(at - starts[:, None], 0, config.max_position_embeddings - 1)
        hidden = weights.embed(kernels, dataclasses.replace(Tokens.padded(ids, None, None), position_ids=positions))
        updated: list[Cache] = []

        def remember(keys: tf.Tensor, values: tf.Tensor) -> Cache:
            if caches:
                old_keys, old_values = caches[len(updated)]
                keys, values = _written(old_keys, keys, at[0]), _written(old_values, values, at[0])
            updated.append((keys, values))
            return keys, values

        rectangle = Rectangle(seen >= starts[:, None, None], (at, seen), positions)
        for number, own in enumerate(weights.layers):
            attention = dataclasses.replace(weights.attention(number), remember=remember)
            hidden = Layer(kernels, attention, Rows(rectangle))(hidden, own)
        newest = hidden if caches else tf.reshape(hidden, [rows, -1, config.hidden_size])[:, -1]
        return tf.matmul(weights.finish(kernels, newest), weights.word_table, transpose_b=True), updated

    def choose(logits: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        is_held = tf.cast(prompt_lengths + step < inputs["min_len"], tf.float32)[:, None]
        logits, heat = logits + inputs["bias"] + NEVER * is_held * is_end, inputs["temperature"]

        def drawn() -> tf.Tensor:
            scaled = (logits - tf.reduce_max(logits, 1, keepdims=True)) / heat
            keys = dropout_masks.mixed(inputs["keys"], inputs["first_steps"] + step)
            return sampling.draw(scaled, keys, inputs["top_p"], inputs["top_k"])

        return tf.reshape(tf.cond(heat > 0, drawn, lambda: tf.argmax(logits, 1, tf.int32)), [-1])

    def goes_on(ids: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        return (ids != inputs["end_id"]) & (lengths < inputs["budgets"])

    def advance(step: tf.Tensor, ids: tf.Tensor, written: tf.Tensor, lengths: tf.Tensor, caches: list[Cache]) -> Any:
        is_open = goes_on(ids, lengths)
        logits, caches = forward(ids[:, None], (width + step - 1)[None], places, caches)
        ids = tf.where(is_open, choose(logits, step), ids)
        return (
            step + 1,
            ids,
            tf.where(places == step, ids[:, None], written),
            lengths + tf.cast(is_open, tf.int32),
            caches,
        )

    logits, caches = forward(prompts, tf.range(width), tf.range(width), None)
    room = [[0, 0], [0, 0], [0, tf.size(places) - width], [0, 0]]
    first, caches = choose(logits, tf.constant(0)), tf.nest.map_structure(lambda x: tf.pad(x, room), caches)
    start = (tf.constant(1), first, tf.where(places == 0, first[:, None], 0), tf.ones_like(first), caches)
    loose = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), start)
    _, _, written, lengths, _ = tf.while_loop(
        lambda _, ids, __, lengths, ___: tf.reduce_any(goes_on(ids, lengths)),
        advance,
        start,
        loose,
        parallel_iterations=1,
    )
    return {"token_ids": written, "lengths": lengths}
