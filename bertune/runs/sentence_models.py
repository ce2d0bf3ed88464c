"""The files by which sentence-transformers knows how a model's tokens become a text's vector."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.backbones.pretrained import Pretrained
from bertune.errors import InputError, listing

_MODULES_FILE, _LENGTH_FILE = "modules.json", "sentence_bert_config.json"
_PROMPTS_FILE = "config_sentence_transformers.json"
_STEPS = ("Transformer", "Pooling", "Normalize")
# Older files have a key for each way of pooling.
_POOLING_KEYS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}


def is_sentence_model(pretrained: Pretrained | None) -> bool:
    return bool(pretrained and pretrained.beside(_MODULES_FILE))


def published_flags(pretrained: Pretrained | None) -> tuple[dict[str, Any], int | None]:
    """The flags with which `embed` gives the vectors that sentence-transformers does, and the most tokens read."""
    if not (pretrained and (path := pretrained.beside(_MODULES_FILE))):
        return {"pooling": "mean"}, None
    try:
        steps = {step["type"].rpartition(".")[2]: Path(step["path"]).name for step in json.loads(path.read_bytes())}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"{path}: should list steps, each with a type and a path. Fetch it again.") from None
    if tuple(steps) not in (_STEPS[:2], _STEPS):
        raise InputError(f"{path}: has {listing(steps)}; only {listing(_STEPS)} are supported. Use another model.")
    pooling = storage.read_json_object(storage.fetch(path.with_name(steps["Pooling"]) / "config.json"))
    if pooling.get("include_prompt") is False and text_settings(pretrained)["prompts"]:
        raise InputError(f"{path}: leaves prompts out of its pooling, which is not supported. Use another model.")
    modes = pooling.get("pooling_mode") or [
        _POOLING_KEYS.get(key, key) for key, is_on in pooling.items() if key.startswith("pooling_mode_") and is_on
    ]
    if (modes := [modes] if isinstance(modes, str) else modes) not in (["cls"], ["mean"]):
        raise InputError(f"{path}: pools by {listing(modes)}; only cls or mean is supported. Use another model.")
    # Newer files leave the length to the tokenizer.
    length = _settings(pretrained, _LENGTH_FILE).get("max_seq_length")
    flags = {"pooling": modes[0], "normalize_vectors": "Normalize" in steps}
    return flags, length if isinstance(length, int) and length else tokenizer_length(pretrained)


def tokenizer_length(pretrained: Pretrained | None) -> int | None:
    """Where Transformers truncates a text."""
    length = _settings(pretrained, "tokenizer_config.json").get("model_max_length")
    return length if isinstance(length, int) else None


def text_settings(pretrained: Pretrained | None) -> dict[str, Any]:
    """The model's `prompts` by name, the `prompt_name` of its default one, and whether it `lower_cases` texts."""
    settings = _settings(pretrained, _PROMPTS_FILE)
    prompts, name = settings.get("prompts") or {}, settings.get("default_prompt_name")
    is_sound = isinstance(prompts, dict) and all(isinstance(text, str) for text in prompts.values())
    if not is_sound or name not in (None, *prompts):
        raise InputError(f"The model's {_PROMPTS_FILE} should map names to prompts, and name one of them. Mend it.")
    # Newer files list empty prompts for a model that has none.
    if not any(prompts.values()):
        prompts, name = {}, None
    lower_cases = bool(_settings(pretrained, _LENGTH_FILE).get("do_lower_case"))
    return {"prompts": prompts, "prompt_name": name, "lower_cases": lower_cases}


def write_text_settings(folder: Path, notes: Mapping[str, Any]) -> None:
    """The reverse of `text_settings`, in a folder that `write_sentence_model` has written."""
    if notes.get("prompts"):
        content = {"prompts": notes["prompts"], "default_prompt_name": notes["prompt_name"]}
        storage.write_json(folder / _PROMPTS_FILE, content)
    if notes.get("lower_cases"):
        path = folder / _LENGTH_FILE
        storage.write_json(path, storage.read_json_object(path) | {"do_lower_case": True})


def _settings(pretrained: Pretrained | None, file_name: str) -> dict[str, Any]:
    path = pretrained.beside(file_name) if pretrained else None
    return storage.read_json_object(path) if path else {}


def write_sentence_model(folder: Path, pooling: str, size: int, max_seq_length: int, normalizes: bool) -> None:
    """In the older spelling, which every version reads."""
    steps = [
        {"idx": n, "name": str(n), "path": f"{n}_{name}" if n else "", "type": f"sentence_transformers.models.{name}"}
        for n, name in enumerate(_STEPS[: 2 + normalizes])
    ]
    storage.write_json(folder / _MODULES_FILE, steps)
    modes = {key: mode == pooling for key, mode in _POOLING_KEYS.items()}
    storage.write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": size, **modes})
    storage.write_json(folder / _LENGTH_FILE, {"max_seq_length": max_seq_length, "do_lower_case": False})
