"""BERT normalizes its embeddings, and each branch's sum with the residual."""

from collections.abc import Mapping
from typing import Any

from bertune.backbones.backbone import Backbone, Original


class Bert(Backbone):
    model_type = "bert"
    class_prefix = "Bert"
    config_defaults: Mapping[str, Any] = {"type_vocab_size": 2}
    fixed_config: Mapping[str, Any] = {"position_embedding_type": "absolute", "is_decoder": False}
    original = Original({"layer_norm_eps": 1e-12, "pooler_act": "tanh"})
    scope = published_scope = "bert"
    parts: Mapping[str, str] = {
        "word_table": "embeddings/word_embeddings",
        "segment_table": "embeddings/token_type_embeddings",
        "position_table": "embeddings/position_embeddings",
        "embedding_norm": "embeddings/LayerNorm",
        "query": "encoder/layer_{n}/attention/self/query",
        "key": "encoder/layer_{n}/attention/self/key",
        "value": "encoder/layer_{n}/attention/self/value",
        "attention_output": "encoder/layer_{n}/attention/output/dense",
        "norm_after_attention": "encoder/layer_{n}/attention/output/LayerNorm",
        "intermediate": "encoder/layer_{n}/intermediate/dense",
        "output": "encoder/layer_{n}/output/dense",
        "norm_after_feed_forward": "encoder/layer_{n}/output/LayerNorm",
        "pooler": "pooler/dense",
    }
    published_parts: Mapping[str, str] = {
        **{part: "bert." + name.replace("layer_", "layer.").replace("/", ".") for part, name in parts.items()},
        "classifier": "classifier",
        "span": "qa_outputs",
        "next_sentence": "cls.seq_relationship",
        "masked_dense": "cls.predictions.transform.dense",
        "masked_norm": "cls.predictions.transform.LayerNorm",
        "masked_output": "cls.predictions",
    }
