"""ALBERT runs one layer's weights many times, over narrower tables."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bertune.backbones.backbone import BERT_TOKENS, Original
from bertune.backbones.bert import Bert
from bertune.backbones.config import FactoredConfig
from bertune.errors import InputError

_TABLES = ("word_table", "segment_table", "position_table", "embedding_norm")
# Each part of a layer in the original, and in Transformers.
_LAYER = {
    "query": ("attention_1/self/query", "attention.query"),
    "key": ("attention_1/self/key", "attention.key"),
    "value": ("attention_1/self/value", "attention.value"),
    "attention_output": ("attention_1/output/dense", "attention.dense"),
    "norm_after_attention": ("LayerNorm", "attention.LayerNorm"),
    "intermediate": ("ffn_1/intermediate/dense", "ffn"),
    "output": ("ffn_1/intermediate/output/dense", "ffn_output"),
    "norm_after_feed_forward": ("LayerNorm_1", "full_layer_layer_norm"),
}


@dataclasses.dataclass
class AlbertConfig(FactoredConfig):
    num_hidden_groups: int = 1
    inner_group_num: int = 1
    classifier_dropout_prob: float = 0.1

    @property
    def head_dropout(self) -> float:
        return self.classifier_dropout_prob

    def _sizes(self) -> tuple[str, ...]:
        return (*super()._sizes(), "num_hidden_groups")

    def validate(self, source: str = "AlbertConfig") -> None:
        super().validate(source)
        if self.inner_group_num != 1:
            raise InputError(
                f"{source}: inner_group_num is {self.inner_group_num!r}; only 1 is supported. Use another model."
            )


class Albert(Bert):
    model_type = published_scope = "albert"
    class_prefix = "Albert"
    config_class = AlbertConfig
    config_defaults: Mapping[str, Any] = {"type_vocab_size": 2, "hidden_act": "gelu_new"}
    checkpoint_name, config_name = "albert_model", "albert_config.json"
    token_sets = (BERT_TOKENS._replace(unknown="<unk>", padding="<pad>"), BERT_TOKENS)
    original = Original({"layer_norm_eps": 1e-12, "pooler_act": "tanh"}, has_other_tokenizers=True)
    tidies_pieces = True
    marker = "bert/encoder/transformer/group_0/inner_group_0/LayerNorm/gamma"
    parts: Mapping[str, str] = {
        **{part: Bert.parts[part] for part in (*_TABLES, "pooler")},
        "embedding_projection": "encoder/embedding_hidden_mapping_in",
        **{part: f"encoder/transformer/group_{{n}}/inner_group_0/{x}" for part, (x, _) in _LAYER.items()},
    }
    published_parts: Mapping[str, str] = {
        **{part: Bert.published_parts[part].replace("bert.", "albert.") for part in _TABLES},
        "embedding_projection": "albert.encoder.embedding_hidden_mapping_in",
        **{part: f"albert.encoder.albert_layer_groups.{{n}}.albert_layers.0.{x}" for part, (_, x) in _LAYER.items()},
        "pooler": "albert.pooler",
        "classifier": "classifier",
        "span": "qa_outputs",
        "next_sentence": "sop_classifier.classifier",
        "masked_dense": "predictions.dense",
        "masked_norm": "predictions.LayerNorm",
        "masked_output": "predictions",
    }

    def weights_of_layers(self, config: AlbertConfig) -> list[int]:
        count = config.num_hidden_layers
        return [layer * config.num_hidden_groups // count for layer in range(count)]
