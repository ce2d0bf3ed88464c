"""Pairs a backbone's variables with the tensors of Transformers. Import and export read the same list."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bertune.backbones.backbone import Backbone

# The variables of each part of a head, by the last word of the tensor's name in Transformers.
HEAD_PARTS = {
    "classifier": {"weight": "output_weights", "bias": "output_bias"},
    "span": {"weight": "cls/squad/output_weights", "bias": "cls/squad/output_bias"},
    "next_sentence": {"weight": "cls/seq_relationship/output_weights", "bias": "cls/seq_relationship/output_bias"},
    "masked_dense": {
        "weight": "cls/predictions/transform/dense/kernel",
        "bias": "cls/predictions/transform/dense/bias",
    },
    "masked_norm": {
        "weight": "cls/predictions/transform/LayerNorm/gamma",
        "bias": "cls/predictions/transform/LayerNorm/beta",
    },
    "masked_output": {"bias": "cls/predictions/output_bias"},
}


class Tensor(NamedTuple):
    """Its `variables` lie side by side in their last axis, after `skipped_rows` that nothing reads."""

    variables: list[str]
    is_transposed: bool
    skipped_rows: int = 0


def tensors_of(backbone: Backbone, num_layers: int, kind: str, config: Mapping[str, Any]) -> dict[str, Tensor]:
    """Each tensor that Transformers' model of this `kind` and `config` may have."""
    tensors: dict[str, Tensor] = {}
    for part, theirs in backbone.published_names(kind).items():
        for layer in range(num_layers if "{n}" in theirs else 1):
            for leaf, variable in _variables(backbone, part, layer).items():
                is_kernel = variable.endswith("/kernel") and backbone.publishes_transposed
                is_transposed = is_kernel or (variable == "output_weights" and kind == "TokenClassification")
                skipped = backbone.unused_positions(config) if part == "position_table" else 0
                tensor = tensors.setdefault(f"{theirs.format(n=layer)}.{leaf}", Tensor([], is_transposed, skipped))
                tensor.variables.append(variable)
    return tensors


def _variables(backbone: Backbone, part: str, layer: int) -> dict[str, str]:
    if part in HEAD_PARTS:
        return HEAD_PARTS[part]
    name = f"{backbone.scope}/{backbone.parts[part].format(n=layer)}"
    if part.endswith("_table"):
        return {"weight": name}
    weight, bias = ("gamma", "beta") if "norm" in part else ("kernel", "bias")
    return {"weight": f"{name}/{weight}", "bias": f"{name}/{bias}"}


def published_tensors(
    backbone: Backbone, weights: Mapping[str, Any], num_layers: int, kind: str, config: Mapping[str, Any]
) -> dict[str, Any]:
    """`weights` as Transformers loads them."""
    left, published = dict(weights), {}
    for key, tensor in tensors_of(backbone, num_layers, kind, config).items():
        if tensor.variables[0] in left:
            value = np.concatenate([left.pop(name) for name in tensor.variables], -1)
            value = np.pad(value, [(tensor.skipped_rows, 0), (0, 0)]) if tensor.skipped_rows else value
            published[key] = value.T if tensor.is_transposed else value
    # Only a model for whole texts reads the pooler, and some families have one in no other.
    if unnamed := [name for name in left if backbone.part_of(name) != "pooler"]:
        raise backbone.not_in_transformers(f"place for {unnamed[0]}")
    return published
