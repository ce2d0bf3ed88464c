"""Grover and GPT-2, from BERT's attention and feed-forward. T tokens lie in R rows of width W; H is the hidden size."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from bertune.modeling import masks, transformer
from bertune.modeling.bert import Compute, Encoder, look_up
from bertune.modeling.decoder_config import GPT2, GroverConfig
from bertune.modeling.layers import Pair, create_initializer, dense_weights, norm_weights, normalize
from bertune.modeling.tokens import Tokens
from bertune.modeling.transformer import Layer, LayerWeights, dense


class DecoderWeights(NamedTuple):
    """`outer_norm` is Grover's after the embeddings, or GPT-2's after the last layer."""

    word_table: tf.Tensor
    position_table: tf.Tensor
    outer_norm: Pair
    layers: list[LayerWeights]

    @classmethod
    def create(cls, config: GroverConfig) -> "DecoderWeights":
        size, is_gpt2, initializer = (
            config.hidden_size,
            config.architecture == GPT2,
            create_initializer(config.initializer_range),
        )
        with tf.compat.v1.variable_scope(GPT2 if is_gpt2 else "newslm"):
            words, positions = (
                tf.convert_to_tensor(
                    tf.compat.v1.get_variable(f"embeddings/{x}", [rows, size], initializer=initializer)
                )
                for x, rows in (("word_embed", config.vocab_size), ("pos_embed", config.max_position_embeddings))
            )
            norm = norm_weights("LayerNorm_final" if is_gpt2 else "embeddings/LayerNorm_embed_norm", size)
            return cls(words, positions, norm, [_layer_weights(config, n) for n in range(config.num_hidden_layers)])

    def embed(self, config: GroverConfig, ids: tf.Tensor, positions: tf.Tensor, use_one_hot: bool = False) -> tf.Tensor:
        """[T] -> [T, H]."""
        summed = look_up(self.word_table, ids, use_one_hot) + look_up(self.position_table, positions)
        return summed if config.architecture == GPT2 else normalize(summed, self.outer_norm, config.layer_norm_eps)

    def finish(self, config: GroverConfig, hidden: tf.Tensor) -> tf.Tensor:
        """The last layer's output as the word table reads it."""
        hidden = tf.cast(hidden, tf.float32)
        return normalize(hidden, self.outer_norm, config.layer_norm_eps) if config.architecture == GPT2 else hidden


def _layer_weights(config: GroverConfig, number: int) -> LayerWeights:
    size, wide, spread = config.hidden_size, config.intermediate_size, config.initializer_range
    norms = ("attention", "mlp") if config.architecture == GPT2 else ("mlp_ln0", "mlp_ln1")
    with tf.compat.v1.variable_scope(f"layer{number:02}"):
        query, key, value, projection = (
            dense_weights(f"{name}_layer", size, size, spread)
            for name in ("query", "key", "value", "context_projection")
        )
        first_norm, second_norm = (norm_weights(f"LayerNorm_{name}", size) for name in norms)
        widen, narrow = dense_weights("intermediate", size, wide, spread), dense_weights("output", wide, size, spread)
    return LayerWeights(query, key, value, projection, first_norm, widen, narrow, second_norm)


@dataclass(frozen=True)
class DecoderLayer(Layer):
    config: GroverConfig

    def __call__(self, hidden: tf.Tensor, weights: LayerWeights) -> tf.Tensor:
        def attended(inputs: tf.Tensor) -> tf.Tensor:
            return self._drop(dense(self._attend(inputs, weights), weights.attention_output), self.keys, "attention")

        def fed_forward(inputs: tf.Tensor) -> tf.Tensor:
            return self._drop(self._widen_and_narrow(inputs, weights), self.keys, "output")

        first_norm, second_norm = weights.attention_norm, weights.output_norm
        if self.config.architecture == GPT2:
            hidden += attended(self._normalize(hidden, first_norm))
            return hidden + fed_forward(self._normalize(hidden, second_norm))
        hidden += attended(hidden)
        return self._normalize(hidden + fed_forward(self._normalize(hidden, first_norm)), second_norm)


class Decoder(Encoder):
    """Stands where the encoder does, for a head that reads `sequence` and `word_table`."""

    def __init__(self, config: GroverConfig, tokens: Tokens, dropout_keys: tf.Tensor | None, compute: Compute) -> None:
        config.validate()
        self.config = config = config.in_effect()
        self.tokens, self._keys, self.is_training, self.is_streamed = (
            tokens,
            dropout_keys,
            dropout_keys is not None,
            False,
        )
        places = tf.range(tf.shape(tokens.input_ids)[1])
        causal = dataclasses.replace(tokens, visible=tokens.visible & (places[None, :] <= places[:, None]))
        weights = DecoderWeights.create(config)
        ids, positions = (tf.reshape(x, [-1]) for x in (tokens.input_ids, tokens.position_ids))
        hidden = weights.embed(config, ids, positions, compute.use_one_hot_embeddings)
        if dropout_keys is not None and (rate := config.embedding_dropout_prob):
            hidden = masks.drop(
                hidden, rate, dropout_keys[:, None], masks.column_keys("embeddings", config.hidden_size)
            )
        hidden, is_recomputed = tf.cast(hidden, compute.precision), compute.gradient_checkpointing and self.is_training
        for number, own in enumerate(weights.layers):
            layer = DecoderLayer(config, f"layer_{number}", causal, dropout_keys)
            hidden = transformer.recomputed(layer, hidden, own) if is_recomputed else layer(hidden, own)
        self.word_table, self._sequence = weights.word_table, weights.finish(config, hidden)

    def pooled(self) -> tf.Tensor:
        raise ValueError("A left-to-right model has no pooled vector.")
