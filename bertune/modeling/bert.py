"""The BERT encoder. R rows of width W hold B records; H is the hidden size."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from bertune.modeling import fused, masks, transformer
from bertune.modeling.config import BertConfig
from bertune.modeling.layers import (
    create_initializer,
    dense_weights,
    get_activation,
    get_shape_list,
    norm_weights,
    normalize,
)
from bertune.modeling.stream import Stream, StreamLayer
from bertune.modeling.tokens import Tokens


@dataclass(frozen=True)
class Compute:
    """How the layers are computed. Weights, embeddings, layer norms, softmax and heads are always in float32."""

    precision: str = "float32"
    gradient_checkpointing: bool = False
    use_one_hot_embeddings: bool = False

    def __post_init__(self) -> None:
        if self.precision not in ("float32", "bfloat16", "float16"):
            raise ValueError(f"precision is {self.precision!r}; it must be float32, bfloat16 or float16.")


class Encoder:
    """Runs BERT over `tokens`. `dropout_keys` come from `masks.token_keys`; None means no dropout."""

    def __init__(
        self,
        config: BertConfig,
        tokens: Tokens,
        dropout_keys: tf.Tensor | None,
        compute: Compute,
        scope: str | None = None,
    ) -> None:
        config.validate()
        self.config = config
        self.tokens = tokens
        self.is_training = dropout_keys is not None
        self._keys = dropout_keys
        self._compute = compute
        self._pooled: tf.Tensor | None = None
        self._sequence: tf.Tensor | None = None
        # Static shapes are there for XLA or for `--nopacking`, and a stream would undo them.
        self.is_streamed = (
            tokens.is_packed and not tokens.input_ids.shape.is_fully_defined() and compute.precision == "float32"
        )
        self._stream = (
            Stream(tokens, config.num_attention_heads, dropout_keys is not None) if self.is_streamed else None
        )
        keys = None if dropout_keys is None else self._flat(dropout_keys)
        self._layers: list[tuple[transformer.Layer, transformer.LayerWeights]] = []
        with tf.compat.v1.variable_scope(scope, default_name="bert") as self._scope:
            with tf.compat.v1.variable_scope("embeddings"):
                self._inputs = [tf.cast(self._embed(keys), compute.precision)]  # of each layer
            for number in range(config.num_hidden_layers):
                parts = (config, f"layer_{number}", tokens, keys)
                layer = StreamLayer(*parts, self._stream) if self._stream else transformer.Layer(*parts)
                with tf.compat.v1.variable_scope(f"encoder/layer_{number}"):
                    self._layers.append((layer, transformer.LayerWeights.create(config)))
                    # The last layer waits until a head says which tokens it reads.
                    if number + 1 < config.num_hidden_layers:
                        self._inputs.append(self._run_latest(layer))

    def sequence(self) -> tf.Tensor:
        """[R * W, H] of the last layer. A head that also wants `pooled` saves work by asking for this first."""
        if self._sequence is None:
            self._sequence = self._in_slots(self._run_latest(self._layers[-1][0]))
        return self._sequence

    def hidden_states(self) -> list[tf.Tensor]:
        """[R * W, H] of the embeddings and of each layer."""
        return [*map(self._in_slots, self._inputs), self.sequence()]

    def pooled(self) -> tf.Tensor:
        """[B, H]. Built on demand, so that a head that reads only tokens needs no pooler in its checkpoint."""
        if self._pooled is None:
            if self._sequence is None:
                first_tokens = tf.cast(self._run_latest(self._layers[-1][0].first_tokens), tf.float32)
            else:
                first_tokens = tf.gather(self._sequence, self.tokens.first_positions)
            size = self.config.hidden_size
            with tf.compat.v1.variable_scope(self._scope):
                pooler = dense_weights("pooler/dense", size, size, self.config.initializer_range)
                activation = get_activation(self.config.pooler_act, self.config.gelu_approximate) or tf.identity
                self._pooled = activation(transformer.dense(first_tokens, pooler))
        return self._pooled

    def drop_tokens(self, vectors: tf.Tensor, site: str = "tokens") -> tf.Tensor:
        """Dropout on [R * W, n]. Two calls with one `site` share their mask."""
        return vectors if self._keys is None else self._drop(vectors, self._keys, site)

    def drop_records(self, vectors: tf.Tensor, site: str = "records") -> tf.Tensor:
        """Dropout on [B, n]."""
        if self._keys is None:
            return vectors
        return self._drop(vectors, tf.gather(self._keys, self.tokens.first_positions), site)

    def as_rows(self, hidden: tf.Tensor) -> tf.Tensor:
        """[R * W, H] -> [R, W, H]."""
        return tf.reshape(hidden, [*get_shape_list(self.tokens.input_ids), self.config.hidden_size])

    def _drop(self, vectors: tf.Tensor, keys: tf.Tensor, site: str) -> tf.Tensor:
        rate = self.config.hidden_dropout_prob
        return masks.drop(vectors, rate, keys[:, None], masks.column_keys(site, vectors.shape[-1])) if rate else vectors

    def _run_latest(self, function: Callable[..., tf.Tensor]) -> tf.Tensor:
        hidden, weights = self._inputs[-1], self._layers[-1][1]
        is_recomputed = self._compute.gradient_checkpointing and self._keys is not None
        return transformer.recomputed(function, hidden, weights) if is_recomputed else function(hidden, weights)

    def _flat(self, values: tf.Tensor) -> tf.Tensor:
        """[R, W] -> the layers' [T]."""
        return self._stream.take(values) if self._stream else tf.reshape(values, [-1])

    def _in_slots(self, hidden: tf.Tensor) -> tf.Tensor:
        """The layers' [T, H] -> [R * W, H]."""
        return self._stream.put_back(hidden) if self._stream else tf.cast(hidden, tf.float32)

    def _embed(self, keys: tf.Tensor | None) -> tf.Tensor:
        config, tokens = self.config, self.tokens
        self.word_table = self._table("word_embeddings", config.vocab_size)
        summed = look_up(self.word_table, self._flat(tokens.input_ids), self._compute.use_one_hot_embeddings)
        if config.type_vocab_size:
            table = self._table("token_type_embeddings", config.type_vocab_size)
            summed += look_up(table, self._flat(tokens.segment_ids)) if config.type_vocab_size > 1 else table
        table = self._table("position_embeddings", config.max_position_embeddings)
        summed += look_up(table, self._flat(tokens.position_ids))
        normalizer = fused.normalize if self._stream else normalize
        embedded = normalizer(summed, norm_weights("LayerNorm", config.hidden_size), config.layer_norm_eps)
        return embedded if keys is None else self._drop(embedded, keys, "embeddings")

    def _table(self, name: str, entries: int) -> tf.Variable:
        initializer = create_initializer(self.config.initializer_range)
        return tf.compat.v1.get_variable(name, [entries, self.config.hidden_size], initializer=initializer)


def look_up(table: tf.Variable | tf.Tensor, ids: tf.Tensor, use_one_hot: bool = False) -> tf.Tensor:
    """[T] -> [T, H]."""
    if use_one_hot:
        return tf.matmul(tf.one_hot(ids, table.shape[0]), table)
    # Gathering from the variable itself would switch it to a mode in which every later read copies the whole table.
    return tf.gather(tf.convert_to_tensor(table), ids)


class BertModel:
    """The original's class, for a `model_fn` of your own. Inputs are [batch, length]."""

    def __init__(
        self,
        config: BertConfig,
        is_training: bool,
        input_ids: tf.Tensor,
        input_mask: tf.Tensor | None = None,
        token_type_ids: tf.Tensor | None = None,
        use_one_hot_embeddings: bool = False,
        scope: str | None = None,
    ) -> None:
        tokens = Tokens.padded(input_ids, input_mask, token_type_ids)
        keys = masks.token_keys(tokens, None) if is_training else None
        encoder = Encoder(config, tokens, keys, Compute(use_one_hot_embeddings=use_one_hot_embeddings), scope)
        self.embedding_table = encoder.word_table
        self.embedding_output, *self.all_encoder_layers = map(encoder.as_rows, encoder.hidden_states())
        self.sequence_output = self.all_encoder_layers[-1]
        self.pooled_output = encoder.pooled()

    def get_pooled_output(self) -> tf.Tensor:
        """[batch, H]."""
        return self.pooled_output

    def get_sequence_output(self) -> tf.Tensor:
        """[batch, length, H] of the last layer."""
        return self.sequence_output

    def get_all_encoder_layers(self) -> list[tf.Tensor]:
        return self.all_encoder_layers

    def get_embedding_output(self) -> tf.Tensor:
        """[batch, length, H]: the normalized sum of the word, segment and position embeddings."""
        return self.embedding_output

    def get_embedding_table(self) -> tf.Variable:
        """[vocab_size, H]."""
        return self.embedding_table
