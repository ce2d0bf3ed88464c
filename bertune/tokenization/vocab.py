"""WordPiece vocabulary files: one token per line, whose number from 0 is its id."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from bertune import storage
from bertune.errors import InputError

Key = TypeVar("Key")
Value = TypeVar("Value")

MAX_VOCAB_BYTES = 64 * 2**20
_REMEDY = "Give the vocab.txt that came with the model."


def load_vocab(vocab_file: storage.PathLike) -> dict[str, int]:
    """Maps tokens to ids. Lines are stripped at both ends, and a repeated token keeps its last id."""
    path = storage.local_path(vocab_file)
    try:
        if path.stat().st_size > MAX_VOCAB_BYTES:
            raise InputError(f"{path}: is over {MAX_VOCAB_BYTES >> 20} MiB, too large for a vocabulary. {_REMEDY}")
        content = path.read_bytes()
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). {_REMEDY}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}:{line}: is not UTF-8 text, as a WordPiece vocabulary is. A SentencePiece model ends in .model. "
            f"{_REMEDY}"
        ) from None
    # Not splitlines(): released vocabularies hold U+2028 as a token, and splitting there would shift every later id.
    tokens = [line.strip() for line in text.removesuffix("\n").split("\n")]
    _refuse_other_schemes(str(path), tokens)
    return {token: index for index, token in enumerate(tokens)}


def _refuse_other_schemes(name: str, tokens: list[str]) -> None:
    """Those mark where a word starts, not where it goes on, so WordPiece would find almost none of their tokens."""
    continuations = sum(token.startswith("##") for token in tokens)
    for scheme, word_start in (("SentencePiece", "\u2581"), ("byte-pair", "\u0120")):
        word_starts = sum(token.startswith(word_start) for token in tokens)
        if word_starts > max(continuations, len(tokens) / 20):
            raise InputError(
                f"{name}: is a {scheme} vocabulary ({word_starts} tokens start with {word_start!r}), "
                f"and BERT needs a WordPiece one. {_REMEDY}"
            )


def convert_by_vocab(vocab: Mapping[Key, Value], items: Iterable[Key]) -> list[Value]:
    """Looks up each item; an unknown one raises KeyError."""
    return [vocab[item] for item in items]


def convert_tokens_to_ids(vocab: Mapping[str, int], tokens: Iterable[str]) -> list[int]:
    return convert_by_vocab(vocab, tokens)


def convert_ids_to_tokens(inv_vocab: Mapping[int, str], ids: Iterable[int]) -> list[str]:
    return convert_by_vocab(inv_vocab, ids)
