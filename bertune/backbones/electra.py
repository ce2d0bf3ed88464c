"""ELECTRA's discriminator has BERT's layers over narrower tables, and was trained without a pooler."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from bertune.backbones.bert import Bert
from bertune.backbones.config import FactoredConfig

_HEAD_SIZE = 64


@dataclasses.dataclass
class ElectraConfig(FactoredConfig):
    gelu_approximate: bool = False
    pooler_act: str = "gelu"


class Electra(Bert):
    model_type = scope = published_scope = "electra"
    class_prefix = "Electra"
    config_class = ElectraConfig
    config_defaults: Mapping[str, Any] = {"type_vocab_size": 2, "pooler_act": "gelu"}
    fixed_config: Mapping[str, Any] = {**Bert.fixed_config, "hidden_act": "gelu"}
    marker = "electra/embeddings/word_embeddings"
    parts: Mapping[str, str] = {**Bert.parts, "embedding_projection": "embeddings_project"}
    published_parts: Mapping[str, str] = {
        **{part: Bert.published_parts[part].replace("bert.", "electra.") for part in Bert.parts if part != "pooler"},
        "embedding_projection": "electra.embeddings_project",
        "classifier": "classifier",
        "span": "qa_outputs",
        "masked_dense": "generator_predictions.dense",
        "masked_norm": "generator_predictions.LayerNorm",
        "masked_output": "generator_lm_head",
    }
    pooled_parts: Mapping[str, str] = {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}

    def has_part(self, config: ElectraConfig, part: str, layer: int) -> bool:
        is_needless = part == "embedding_projection" and config.embedding_size == config.hidden_size
        return part in self.parts and not is_needless

    def config_of(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Any]:
        def shape(part: str, leaf: str = "") -> Sequence[int]:
            return shapes.get(f"{self.scope}/{self.parts[part].format(n=0)}{leaf}", (0, 0))

        size, wide = shape("intermediate", "/kernel")
        return {
            "vocab_size": shape("word_table")[0],
            "embedding_size": shape("word_table")[1],
            "type_vocab_size": shape("segment_table")[0],
            "max_position_embeddings": shape("position_table")[0],
            "hidden_size": size,
            "intermediate_size": wide,
            "num_attention_heads": max(size // _HEAD_SIZE, 1),
            "num_hidden_layers": len(set(map(self.layer_of, shapes)) - {None}),
        }
