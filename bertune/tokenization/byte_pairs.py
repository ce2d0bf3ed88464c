"""A byte-pair vocabulary in two files, as one `tokenizer.json`."""

from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from bertune import storage
from bertune.errors import InputError
from bertune.storage.scratch import scratch_folder

END_OF_TEXT, GROVER_START, GROVER_END, GROVER_PADDING = (
    f"<|{name}|>" for name in ("endoftext", "beginarticle", "endofarticle", "padding")
)

# Each vocabulary's name, and that of its merges.
_MERGES = {"encoder.json": "vocab.bpe", "vocab.json": "merges.txt"}
GROVER_FIELDS = ("domain", "date", "authors", "title", "article", "summary")
GROVER_MARKS = (*(f"<|{edge}{field}|>" for field in GROVER_FIELDS for edge in ("begin", "endof")), "<|resetcontext|>")


def as_tokenizer_file(vocab_file: Path) -> Path:
    """`vocab.json` has GPT-2's ids, and `encoder.json` is given Grover's. Any other file is returned as it is."""
    if vocab_file.name not in _MERGES:
        return vocab_file
    merges_file = storage.fetch(vocab_file.with_name(_MERGES[vocab_file.name]))
    if not merges_file.is_file():
        raise InputError(f"{vocab_file}: needs {merges_file.name} beside it. Fetch that from the same place.")
    try:
        vocab, merges = models.BPE.read_file(str(vocab_file), str(merges_file))
        special = [END_OF_TEXT] if END_OF_TEXT in vocab else []
        if vocab_file.name == "encoder.json":
            vocab, special = _as_grover_numbers_it(vocab)
        tokenizer = Tokenizer(models.BPE(vocab, merges))
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"{vocab_file}: is not a byte-pair vocabulary with {merges_file.name} ({error}).") from None
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    path = scratch_folder() / storage.value_digest(str(vocab_file.resolve()))[:16] / "tokenizer.json"
    storage.write_lines(path, [tokenizer.to_str()])
    return path


def _as_grover_numbers_it(vocab: dict[str, int]) -> tuple[dict[str, int], list[str]]:
    """Padding is 0, so every id is one higher. The marks of an article's fields come last."""
    shifted = {GROVER_PADDING: 0, **{token: index + 1 for token, index in vocab.items() if token != END_OF_TEXT}}
    marks = {mark: index for index, mark in enumerate(GROVER_MARKS, len(shifted))}
    return shifted | marks, [GROVER_PADDING, *marks]
