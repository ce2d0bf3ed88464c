"""DeBERTa-v2 and v3 embed no positions. Each layer scores queries and keys against a vector for their distance."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from bertune.backbones.backbone import BERT_TOKENS
from bertune.backbones.bert import Bert
from bertune.backbones.config import BertConfig
from bertune.errors import InputError

_AS_BERTS = {part: name for part, name in Bert.parts.items() if part != "position_table"}
_OWN = {
    "relative_table": "encoder/rel_embeddings",
    "relative_norm": "encoder/LayerNorm",
    "convolution": "encoder/conv/conv",
    "convolution_norm": "encoder/conv/LayerNorm",
}


@dataclasses.dataclass
class DebertaConfig(BertConfig):
    position_buckets: int = 256
    max_relative_positions: int = -1
    conv_kernel_size: int = 0
    conv_act: str = "tanh"

    def _sizes(self) -> tuple[str, ...]:
        return (*super()._sizes(), "position_buckets")

    def validate(self, source: str = "DebertaConfig") -> None:
        super().validate(source)
        if self.conv_kernel_size and (self.num_hidden_layers < 2 or self.conv_act not in ("gelu", "tanh")):
            raise InputError(f"{source}: a convolution needs a second layer, and gelu or tanh. Use another model.")


class Deberta(Bert):
    name = model_type = "deberta-v2"
    scope = published_scope = "deberta"
    class_prefix = "DebertaV2"
    config_class = DebertaConfig
    token_sets = (BERT_TOKENS,)
    # Transformers' defaults are those of no published model.
    config_defaults: Mapping[str, Any] = {
        "type_vocab_size": 0,
        "layer_norm_eps": 1e-7,
        "pooler_act": "gelu",
        "position_buckets": -1,
        "relative_attention": False,
        "position_biased_input": True,
        "share_att_key": False,
        "norm_rel_ebd": "none",
    }
    fixed_config: Mapping[str, Any] = {
        "relative_attention": True,
        "position_biased_input": False,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "pos_att_type": "c2p|p2c",
        "hidden_act": "gelu",
        "pooler_hidden_act": "gelu",
        "conv_groups": 1,
    }
    parts: Mapping[str, str] = _AS_BERTS | _OWN
    published_parts: Mapping[str, str] = {
        **{part: Bert.published_parts[part].replace("bert.", "deberta.") for part in _AS_BERTS},
        **{part: f"deberta.encoder.layer.{{n}}.attention.self.{part}_proj" for part in ("query", "key", "value")},
        **{part: f"deberta.{name.replace('/', '.')}" for part, name in _OWN.items()},
        **{part: name for part, name in Bert.published_parts.items() if part.startswith("masked")},
        "pooler": "pooler.dense",
        "classifier": "classifier",
        "span": "qa_outputs",
    }

    def read_config(self, source: str, published: Mapping[str, Any]) -> dict[str, Any]:
        terms = published.get("pos_att_type") or ""
        terms = terms if isinstance(terms, list) else str(terms).split("|")
        spelled = "|".join(sorted(str(term).strip().lower() for term in terms))
        return super().read_config(source, {**published, "pos_att_type": spelled})

    def has_part(self, config: DebertaConfig, part: str, layer: int) -> bool:
        return part in self.parts and (config.conv_kernel_size > 0 or not part.startswith("convolution"))

    def relative_rows(self, config: DebertaConfig, distances: Any) -> tuple[Any, int]:
        """Near distances have a row each, and far ones share rows on a logarithmic scale."""
        buckets, near = config.position_buckets, config.position_buckets // 2
        farthest = max(config.max_relative_positions, 0) or config.max_position_embeddings
        sizes = np.abs(distances)
        far = near + np.ceil(np.log(np.maximum(sizes, near) / near) / np.log((farthest - 1) / near) * (near - 1))
        rows = np.sign(distances) * np.where(sizes <= near, sizes, far) + buckets
        return np.clip(rows, 0, 2 * buckets - 1), 2 * buckets
