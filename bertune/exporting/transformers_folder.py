"""Writes a model as the folder that Transformers loads."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from bertune import storage
from bertune.backbones import TransformersHead
from bertune.backbones.backbone import BARE_KIND, TOP_PARTS
from bertune.backbones.tensor_names import published_tensors
from bertune.runs.model_source import ModelSource
from bertune.runs.sentence_models import write_sentence_model
from bertune.tokenization import FullTokenizer


def write_transformers_folder(
    source: ModelSource, weights: Mapping[str, Any], head: TransformersHead, folder: Path
) -> None:
    backbone, encoder = source.backbone, source.encoder
    if "cls/seq_relationship/output_bias" in weights:
        if "next_sentence" not in backbone.published_parts:
            raise backbone.not_in_transformers("next-sentence head")
        head = head._replace(kind="PreTraining")
    settings = backbone.write_config(source.config, head, encoder.pad_id, encoder.sep_id)
    if head.kind == BARE_KIND:
        # A model of another task may have been opened to embed.
        weights = {x: y for x, y in weights.items() if backbone.owns(x) and backbone.part_of(x) not in TOP_PARTS}
        size, length = source.config.hidden_size, encoder.max_seq_length
        write_sentence_model(folder, source.config.pooling, size, length, head.normalizes)
    storage.write_json(folder / "config.json", settings)
    tensors = published_tensors(backbone, weights, source.config.num_hidden_layers, head.kind, settings)
    write_tensors(folder / "model.safetensors", tensors, like=folder / "config.json")
    storage.write_json(folder / "tokenizer_config.json", _tokenizer_config(source))
    source.save_vocabulary(folder)


def write_tensors(path: Path, tensors: Mapping[str, Any], like: Path) -> None:
    contiguous = {name: np.ascontiguousarray(value, np.float32) for name, value in tensors.items()}
    safetensors.numpy.save_file(contiguous, path, {"format": "pt"})
    # The library leaves its file readable by its owner alone.
    shutil.copymode(like, path)


def _tokenizer_config(source: ModelSource) -> dict[str, Any]:
    backbone, tokenizer, special = source.backbone, source.encoder.tokenizer, source.encoder.special
    found: dict[str, Any] = {"model_max_length": source.encoder.max_seq_length}
    if isinstance(tokenizer, FullTokenizer):
        usual = "BertTokenizer" if source.config.type_vocab_size or backbone.is_left_to_right else "DistilBertTokenizer"
        return found | {"tokenizer_class": backbone.wordpiece_class or usual, "do_lower_case": tokenizer.do_lower_case}
    is_gpt2s = backbone.is_left_to_right and not tokenizer.has_word_pieces
    if is_gpt2s or (special == backbone.token_sets[0] and not tokenizer.empty_pair):
        return found
    # Transformers would otherwise make the family's usual tokenizer, and pass over most of the file.
    names = {
        "cls": special.start,
        "sep": special.end,
        "unk": special.unknown,
        "pad": special.padding,
        "mask": special.mask,
    }
    found |= {f"{name}_token": token for name, token in names.items() if token in tokenizer.vocab}
    inputs = ["input_ids", "attention_mask", *(["token_type_ids"] if source.config.type_vocab_size > 1 else [])]
    return found | {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}
