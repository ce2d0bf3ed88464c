"""The steps that a WordPiece `tokenizer.json` takes before its word pieces, in TensorFlow's own operations.

What becomes of each character is found by trying it on the `tokenizers` library.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from tokenizers import normalizers, pre_tokenizers

from bertune.tokenization.tokenizer_json import WordPieceSteps

# The normalizer deletes both. So the first can set added tokens apart, once a text's own have become the second.
_EDGE, _NO_EDGE = "\x01", "\x02"
_UNCHANGED = "\0"
_SURROGATES = range(0xD800, 0xE000)

# [N] strings -> [N, ids].
ToIds = Callable[[tf.Tensor], tf.RaggedTensor]


class _Normalizing(NamedTuple):
    """Two patterns of one character each, and what the other characters that change become."""

    deleted: str
    set_apart: str
    spellings: dict[str, str]


class _Added(NamedTuple):
    pattern: str
    ids: Any


def lookup_table(entries: Mapping[str, Any], default: Any) -> Any:
    initializer = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()))
    return tf.lookup.StaticHashTable(initializer, default)


class PublishedSplitter:
    """Turns texts, [B], into their ids. `word_pieces` does so for words. `tables` must be saved with the model."""

    def __init__(self, steps: WordPieceSteps, word_pieces: ToIds) -> None:
        self._word_pieces = word_pieces
        self._normalizing = _normalizing(steps.lowercase, steps.strip_accents, steps.handle_chinese_chars)
        self._spellings = lookup_table(self._normalizing.spellings, _UNCHANGED)
        self._raw, self._normalized = _added(steps.raw_tokens), _added(steps.normalized_tokens)
        self.tables = [self._spellings, *(added.ids for added in (self._raw, self._normalized) if added)]

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return _around(self._raw, tf.strings.regex_replace(texts, _EDGE, _NO_EDGE), self._ids_of_raw)

    def _ids_of_raw(self, texts: tf.Tensor) -> tf.RaggedTensor:
        texts = tf.strings.regex_replace(texts, self._normalizing.deleted, "")
        if self._normalizing.set_apart:
            texts = tf.strings.regex_replace(texts, self._normalizing.set_apart, r" \0 ")
        characters = tf.strings.unicode_split(texts, "UTF-8")
        spelled = self._spellings.lookup(characters.values)
        spelled = characters.with_values(tf.where(spelled == _UNCHANGED, characters.values, spelled))
        return _around(self._normalized, tf.strings.reduce_join(spelled, 1), self._ids_of_normalized)

    def _ids_of_normalized(self, texts: tf.Tensor) -> tf.RaggedTensor:
        words = tf.strings.split(tf.strings.regex_replace(texts, _punctuation(), r" \0 "))
        return words.with_values(self._word_pieces(words.values)).merge_dims(1, 2)


def _around(added: _Added | None, texts: tf.Tensor, rest: ToIds) -> tf.RaggedTensor:
    """Each added token becomes its id, and `rest` gives the ids of what lies between them."""
    if added is None:
        return rest(texts)
    parts = tf.strings.split(tf.strings.regex_replace(texts, added.pattern, rf"{_EDGE}\0{_EDGE}"), _EDGE)
    is_added = tf.ragged.range(parts.row_lengths()).values % 2 == 1
    own = tf.RaggedTensor.from_row_lengths(added.ids.lookup(parts.values[is_added]), tf.cast(is_added, tf.int64))
    others = rest(tf.where(is_added, "", parts.values))
    return parts.with_values(tf.concat([own, others], 1)).merge_dims(1, 2)


def _added(ids: Mapping[str, int]) -> _Added | None:
    if not ids:
        return None
    # Of tokens that start at one place, a pattern takes the first, and the library the longest.
    longest_first = sorted(ids, key=len, reverse=True)
    pattern = "|".join("".join(_escaped(ord(character)) for character in token) for token in longest_first)
    return _Added(pattern, lookup_table(ids, -1))


@functools.cache
def _normalizing(lowercase: bool, strip_accents: bool | None, handle_chinese_chars: bool) -> _Normalizing:
    normalizer = normalizers.BertNormalizer(True, handle_chinese_chars, strip_accents, lowercase)
    deleted, set_apart, spellings = [], [], {}
    for number in _code_points(sys.maxunicode + 1):
        spelled = normalizer.normalize_str(chr(number))
        if not spelled:
            deleted.append(number)
            continue
        if len(spelled) > 2 and spelled[0] == spelled[-1] == " ":
            set_apart.append(number)
            spelled = spelled[1:-1]
        if spelled != chr(number):
            spellings[chr(number)] = spelled
    return _Normalizing(_one_of(deleted), _one_of(set_apart), spellings)


@functools.cache
def _punctuation() -> str:
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    # Unicode has punctuation only in its first two planes.
    return _one_of(number for number in _code_points(0x20000) if len(split(f"a{chr(number)}a")) == 3)


def _code_points(end: int) -> Iterable[int]:
    return itertools.chain(range(_SURROGATES.start), range(_SURROGATES.stop, end))


def _one_of(numbers: Iterable[int]) -> str:
    """A pattern for any of these code points, which are in order. Empty if there are none."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    ranges = "".join(f"{_escaped(first)}-{_escaped(last)}" for first, last in runs)
    return f"[{ranges}]" if ranges else ""


def _escaped(number: int) -> str:
    return rf"\x{{{number:x}}}"
