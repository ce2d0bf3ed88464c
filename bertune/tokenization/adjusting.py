"""Folds a published model's tokenizer settings into one `tokenizer.json`, which its runs and exports then carry.

A vocabulary that the settings add nothing to is left as it is. The file is put together here, and not by the
`tokenizers` library, so that its digest is the same with every release of that.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.storage.scratch import scratch_folder
from bertune.tokenization.published_settings import PublishedSettings
from bertune.tokenization.wordpiece import CONTINUATION

# Transformers' limit. The original's is 200.
_MAX_WORD_CHARACTERS = 100


def adjusted_word_pieces(
    settings: PublishedSettings, vocab: Mapping[str, int], lower_case: bool, ends: Sequence[str], unknown: str
) -> Path | None:
    """None if BERT's own tokenizer does the same. `ends` are the first token, the last, and any between two texts."""
    declared, added = settings.normalizer(), _numbered(settings.added_tokens(), vocab)
    strips_accents = declared.get("strip_accents")
    splits_cjk = declared.get("handle_chinese_chars") is not False
    if strips_accents in (None, lower_case) and splits_cjk and all(token["special"] for token in added):
        return None

    normalizer = {"lowercase": lower_case, "strip_accents": strips_accents, "handle_chinese_chars": splits_cjk}
    model = {
        "type": "WordPiece",
        "unk_token": unknown,
        "continuing_subword_prefix": CONTINUATION,
        "max_input_chars_per_word": _MAX_WORD_CHARACTERS,
        "vocab": dict(vocab),
    }
    ids = {**vocab, **{token["content"]: token["id"] for token in added}}
    return _written(
        {
            "version": "1.0",
            "added_tokens": added,
            "normalizer": {"type": "BertNormalizer", "clean_text": True, **normalizer},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": model,
            # A vocabulary without these is refused later, with their names.
            "post_processor": _template(ends, ids) if set(ends) <= ids.keys() else None,
            "decoder": {"type": "WordPiece", "prefix": CONTINUATION, "cleanup": True},
        }
    )


def adjusted_tokenizer_file(settings: PublishedSettings, tokenizer_file: Path) -> Path:
    """That very file if it says all that the settings do."""
    content = storage.read_json_object(tokenizer_file)
    adjusted = dict(content)
    if (content.get("normalizer") or {}).get("type") == "BertNormalizer":
        adjusted["normalizer"] = content["normalizer"] | settings.normalizer()
    if (content.get("pre_tokenizer") or {}).get("type") == "ByteLevel" and settings.adds_prefix_space():
        adjusted["pre_tokenizer"] = content["pre_tokenizer"] | {"add_prefix_space": True}

    own = {token["content"]: token for token in content.get("added_tokens") or []}
    added = settings.added_tokens()
    words = [token for token in added if not token["special"]]
    if any(token["content"] not in own or own[token["content"]]["special"] for token in words):
        # The file's own marks stay as they are.
        changed = [token for token in added if not (token["special"] and token["content"] in own)]
        merged = own | {token["content"]: token for token in changed}
        adjusted["added_tokens"] = _numbered(list(merged.values()), pieces_of(content))
    return tokenizer_file if adjusted == content else _written(adjusted)


def pieces_of(content: Mapping[str, Any]) -> dict[str, int]:
    """The vocabulary of a tokenizer.json, without its added tokens."""
    vocab = (content.get("model") or {}).get("vocab") or {}
    return dict(vocab) if isinstance(vocab, dict) else {piece: number for number, (piece, _) in enumerate(vocab)}


def _numbered(added: Sequence[Mapping[str, Any]], vocab: Mapping[str, int]) -> list[dict[str, Any]]:
    """As the library numbers them: a token of the vocabulary keeps its id, and the others follow the vocabulary."""
    in_order = sorted(added, key=lambda token: (token["id"] is None, token["id"] or 0))
    new = [token["content"] for token in in_order if token["content"] not in vocab]
    ids = {**vocab, **{content: number for number, content in enumerate(new, len(vocab))}}
    return [{**token, "id": ids[token["content"]]} for token in in_order]


def _template(ends: Sequence[str], ids: Mapping[str, int]) -> dict[str, Any]:
    def mark(token: str, segment: int) -> dict[str, Any]:
        return {"SpecialToken": {"id": token, "type_id": segment}}

    start, end, *between = ends
    single = [mark(start, 0), {"Sequence": {"id": "A", "type_id": 0}}, mark(end, 0)]
    second = [*(mark(token, 1) for token in between), {"Sequence": {"id": "B", "type_id": 1}}, mark(end, 1)]
    special = {token: {"id": token, "ids": [ids[token]], "tokens": [token]} for token in ends}
    return {"type": "TemplateProcessing", "single": single, "pair": single + second, "special_tokens": special}


def _written(content: Mapping[str, Any]) -> Path:
    path = scratch_folder() / storage.value_digest(content)[:16] / "tokenizer.json"
    storage.write_lines(path, [json.dumps(content)])
    return path
