"""ModernBERT normalizes before each branch, rotates by position, gates its feed-forward, and mostly attends nearby."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bertune.backbones.backbone import BERT_TOKENS, AttentionKind, Backbone, TransformersHead
from bertune.backbones.config import BertConfig
from bertune.errors import InputError

# Version 5 of Transformers names a layer's type, where version 4 had a key for each theta.
_THETAS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}


@dataclasses.dataclass
class ModernBertConfig(BertConfig):
    global_attn_every_n_layers: int = 3
    local_attention: int = 128
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    embedding_dropout_prob: float = 0.0
    classifier_dropout_prob: float = 0.0

    @property
    def embedding_dropout(self) -> float:
        return self.embedding_dropout_prob

    @property
    def head_dropout(self) -> float:
        return self.classifier_dropout_prob

    def _sizes(self) -> tuple[str, ...]:
        return (*super()._sizes(), "global_attn_every_n_layers", "local_attention")


def _layer_types(count: int, period: int) -> list[str]:
    return ["sliding_attention" if layer % period else "full_attention" for layer in range(count)]


class ModernBert(Backbone):
    model_type = scope = "modernbert"
    published_scope = "model"
    class_prefix = "ModernBert"
    config_class = ModernBertConfig
    token_sets = (BERT_TOKENS,)
    has_biases = False
    config_keys: Mapping[str, str] = {
        "norm_eps": "layer_norm_eps",
        "hidden_activation": "hidden_act",
        "attention_dropout": "attention_probs_dropout_prob",
        "mlp_dropout": "hidden_dropout_prob",
        "embedding_dropout": "embedding_dropout_prob",
        "classifier_dropout": "classifier_dropout_prob",
        "classifier_pooling": "pooling",
    }
    config_defaults: Mapping[str, Any] = {
        "type_vocab_size": 0,
        "norm_eps": 1e-5,
        "attention_dropout": 0.0,
        "mlp_dropout": 0.0,
    }
    fixed_config: Mapping[str, Any] = {
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
        **dict.fromkeys(("hidden_activation", "classifier_activation"), "gelu"),
        "rope_scaling": None,
    }
    parts: Mapping[str, str] = {
        "word_table": "embeddings/word_embeddings",
        "embedding_norm": "embeddings/norm",
        "norm_before_attention": "layer_{n}/attention/norm",
        **{part: f"layer_{{n}}/attention/{part}" for part in ("query", "key", "value")},
        "attention_output": "layer_{n}/attention/output",
        "norm_before_feed_forward": "layer_{n}/mlp/norm",
        **{part: f"layer_{{n}}/mlp/{part}" for part in ("intermediate", "gate", "output")},
        "final_norm": "final_norm",
        "head_dense": "head/dense",
        "head_norm": "head/norm",
    }
    published_parts: Mapping[str, str] = {
        "word_table": "model.embeddings.tok_embeddings",
        "embedding_norm": "model.embeddings.norm",
        "norm_before_attention": "model.layers.{n}.attn_norm",
        **dict.fromkeys(("query", "key", "value"), "model.layers.{n}.attn.Wqkv"),
        "attention_output": "model.layers.{n}.attn.Wo",
        "norm_before_feed_forward": "model.layers.{n}.mlp_norm",
        **dict.fromkeys(("intermediate", "gate"), "model.layers.{n}.mlp.Wi"),
        "output": "model.layers.{n}.mlp.Wo",
        "final_norm": "model.final_norm",
        "head_dense": "head.dense",
        "head_norm": "head.norm",
        "masked_output": "decoder",
    }

    def published_names(self, kind: str) -> Mapping[str, str]:
        return {**self.published_parts, "span" if kind == "QuestionAnswering" else "classifier": "classifier"}

    def read_config(self, source: str, published: Mapping[str, Any]) -> dict[str, Any]:
        found = super().read_config(source, published)
        for layer_type, key in _THETAS.items():
            rope = (published.get("rope_parameters") or {}).get(layer_type) or {}
            if rope.get("rope_type", "default") != "default":
                raise InputError(f"{source}: rope_type {rope['rope_type']!r} is not supported. Use another model.")
            found |= {key: rope["rope_theta"]} if "rope_theta" in rope else {}
        if found.get("local_rope_theta", 0) is None:
            found["local_rope_theta"] = found.get("global_rope_theta", ModernBertConfig.global_rope_theta)
        if types := published.get("layer_types"):
            period = [*types, "full_attention"].index("full_attention", 1)
            if types != _layer_types(len(types), period):
                raise InputError(f"{source}: layer_types must repeat, from full_attention on. Use another model.")
            found["global_attn_every_n_layers"] = period
        return found

    def write_config(self, config: Any, head: TransformersHead, pad_id: int, end_id: int) -> dict[str, Any]:
        found = super().write_config(config, head, pad_id, end_id)
        del found["rope_scaling"]
        return found | {
            **dict.fromkeys(("sep_token_id", "eos_token_id"), end_id),
            "layer_types": _layer_types(config.num_hidden_layers, config.global_attn_every_n_layers),
            "rope_parameters": {x: {"rope_theta": found[key], "rope_type": "default"} for x, key in _THETAS.items()},
        }

    def has_part(self, config: Any, part: str, layer: int) -> bool:
        """The first layer reads the embeddings, which have just been normalized."""
        return part in self.parts and (part, layer) != ("norm_before_attention", 0)

    def attention(self, config: ModernBertConfig, layer: int) -> AttentionKind:
        if layer % config.global_attn_every_n_layers:
            return AttentionKind(config.local_attention // 2, config.local_rope_theta)
        return AttentionKind(None, config.global_rope_theta)
