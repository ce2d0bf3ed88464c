"""The files by which sentence-transformers knows how a model's tokens become a text's vector."""

import json
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.backbones.pretrained import Pretrained
from bertune.errors import InputError, listing

_MODULES_FILE, _LENGTH_FILE = "modules.json", "sentence_bert_config.json"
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
    modes = pooling.get("pooling_mode") or [
        _POOLING_KEYS.get(key, key) for key, is_on in pooling.items() if key.startswith("pooling_mode_") and is_on
    ]
    if (modes := [modes] if isinstance(modes, str) else modes) not in (["cls"], ["mean"]):
        raise InputError(f"{path}: pools by {listing(modes)}; only cls or mean is supported. Use another model.")
    # Newer files leave the length to the tokenizer.
    files = filter(None, map(pretrained.beside, ("tokenizer_config.json", _LENGTH_FILE)))
    found = {key: value for file in files for key, value in storage.read_json_object(file).items() if value}
    length = found.get("max_seq_length", found.get("model_max_length"))
    return {"pooling": modes[0], "normalize_vectors": "Normalize" in steps}, length if isinstance(length, int) else None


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
