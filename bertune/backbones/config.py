"""A model's sizes and other numbers. A new field needs a default, which is its value in runs that predate it."""

import copy
import dataclasses
import json
from collections.abc import Mapping
from typing import Any, cast

from typing_extensions import Self

from bertune import storage
from bertune.errors import InputError, listing

ACTIVATIONS = ("gelu", "relu", "tanh", "linear")
POOLINGS = ("cls", "mean")

_SIZES = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "max_position_embeddings",
)
_FRACTIONS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range", "layer_norm_eps")


@dataclasses.dataclass
class BertConfig:
    """Mutable and open to extra keys, like the original's, because programs set its attributes.

    `gelu` is the tanh approximation unless `gelu_approximate` is false. That is a key of its own, rather than another
    `hidden_act`, so that the original can still read the files we write. With a `type_vocab_size` of 1 or 0, as in
    RoBERTa and DistilBERT, segment ids are not read. With a `pooling` of `mean`, a text's vector is the mean of its
    tokens', and the pooler is not used.

    >>> BertConfig(vocab_size=30522, num_hidden_layers=2).hidden_size
    768
    """

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 16
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    gelu_approximate: bool = True
    pooler_act: str = "tanh"
    pooling: str = "cls"

    # The name of its family, where the file that it came from said so. It is no field, so two configs that differ
    # only in this are equal.
    backbone = cast("str | None", None)

    @property
    def embedding_dropout(self) -> float:
        return self.hidden_dropout_prob

    @property
    def head_dropout(self) -> float:
        return self.hidden_dropout_prob

    @property
    def embedding_width(self) -> int:
        return self.hidden_size

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> Self:
        config = cls(vocab_size=0)
        vars(config).update(json_object)
        return config

    @classmethod
    def from_json_file(cls, json_file: storage.PathLike) -> "BertConfig":
        """Reads the original's config, or a Hugging Face `config.json`."""
        from bertune.backbones.families import read_config

        return read_config(json_file, is_left_to_right=issubclass(cls, GroverConfig))

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(vars(self))

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"

    def _sizes(self) -> tuple[str, ...]:
        """The fields that are whole numbers above 0."""
        return _SIZES

    def validate(self, source: str = "BertConfig") -> None:
        for name in self._sizes():
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise InputError(f"{source}: {name} is missing or wrong ({value!r}). Set it to a whole number above 0.")
        for name in _FRACTIONS:
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 <= value < 1:
                raise InputError(f"{source}: {name} is {value!r}. Set it to a number from 0 to below 1.")
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"{source}: hidden_size {self.hidden_size} must be a multiple of "
                f"num_attention_heads {self.num_attention_heads}."
            )
        if not isinstance(self.type_vocab_size, int) or self.type_vocab_size < 0:
            raise InputError(f"{source}: type_vocab_size is {self.type_vocab_size!r}. Set it to a whole number.")
        if self.pooling not in POOLINGS:
            raise InputError(f"{source}: pooling {self.pooling!r} is not one of {listing(POOLINGS)}.")
        for name in ("hidden_act", "pooler_act"):
            if str(getattr(self, name)).lower() not in ACTIVATIONS:
                raise InputError(f"{source}: {name} {getattr(self, name)!r} is not one of {listing(ACTIVATIONS)}.")


@dataclasses.dataclass
class FactoredConfig(BertConfig):
    """Of a model whose tables are `embedding_size` wide, and are widened by a dense layer."""

    embedding_size: int = 128

    @property
    def embedding_width(self) -> int:
        return self.embedding_size

    def _sizes(self) -> tuple[str, ...]:
        return (*_SIZES, "embedding_size")


@dataclasses.dataclass
class GroverConfig(BertConfig):
    """The config of a left-to-right model, whose `architecture` is `grover` or `gpt2`."""

    type_vocab_size: int = 0
    layer_norm_eps: float = 1e-5
    gelu_approximate: bool = False
    architecture: str = "grover"
    embedding_dropout_prob: float = 0.0

    @property
    def embedding_dropout(self) -> float:
        return self.embedding_dropout_prob

    def in_effect(self) -> BertConfig:
        from bertune.backbones.families import backbone_of

        return backbone_of(self).in_effect(self)

    def validate(self, source: str = "GroverConfig") -> None:
        super().validate(source)
        if self.architecture not in ("grover", "gpt2"):
            raise InputError(f"{source}: architecture is {self.architecture!r}. Set it to grover or gpt2.")
