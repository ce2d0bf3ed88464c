"""MPNet has BERT's layers, whose scores all get one learned bias for each head and distance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bertune.backbones.backbone import ROBERTA_TOKENS
from bertune.backbones.bert import Bert

# The distances at which buckets begin. A logarithm would round some of them to the wrong side.
_BUCKET_STARTS = (*range(8), 8, 12, 16, 23, 32, 46, 64, 91)
_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "attention_output": "o"}
_AS_BERTS = {part: name for part, name in Bert.parts.items() if part != "segment_table"}


class Mpnet(Bert):
    model_type = scope = published_scope = "mpnet"
    class_prefix = "MPNet"
    wordpiece_class = "MPNetTokenizer"
    config_defaults: Mapping[str, Any] = {"type_vocab_size": 0}
    fixed_config: Mapping[str, Any] = {"relative_attention_num_buckets": 2 * len(_BUCKET_STARTS)}
    # Its vocabulary has BERT's special tokens too, which it was not trained with.
    token_sets = (ROBERTA_TOKENS._replace(unknown="[UNK]"),)
    parts: Mapping[str, str] = {**_AS_BERTS, "relative_bias_table": "encoder/relative_attention_bias"}
    published_parts: Mapping[str, str] = {
        **{part: Bert.published_parts[part].replace("bert.", "mpnet.") for part in _AS_BERTS},
        **{part: f"mpnet.encoder.layer.{{n}}.attention.attn.{name}" for part, name in _PROJECTIONS.items()},
        "norm_after_attention": "mpnet.encoder.layer.{n}.attention.LayerNorm",
        "relative_bias_table": "mpnet.encoder.relative_attention_bias",
        "classifier": "classifier",
        "span": "qa_outputs",
        "masked_dense": "lm_head.dense",
        "masked_norm": "lm_head.layer_norm",
        "masked_output": "lm_head",
    }
    pooled_parts: Mapping[str, str] = {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}

    def unused_positions(self, published: Mapping[str, Any]) -> int:
        return 2

    def relative_rows(self, config: Any, distances: Any) -> tuple[Any, int]:
        buckets = np.searchsorted(_BUCKET_STARTS, np.abs(distances), "right") - 1
        return buckets + len(_BUCKET_STARTS) * (distances < 0), 2 * len(_BUCKET_STARTS)
