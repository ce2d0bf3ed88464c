"""Splitting text into words and punctuation, by Python's Unicode tables as the original does."""

import enum
import functools
import string
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from bertune.tokenization.text import convert_to_unicode

Span = tuple[int, int]

_CJK_RANGES = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)
# The same, for a character class of a regular expression.
CJK_CHARACTERS = "".join(f"{chr(first)}-{chr(last)}" for first, last in _CJK_RANGES)
# A word for the models that count them. Chinese has no spaces, so each of its characters is one.
COUNTED_WORD = rf"[{CJK_CHARACTERS}]|[^\W{CJK_CHARACTERS}]+"


class Word(NamedTuple):
    """A normalized word, and for each of its characters the slice of the source text that it came from."""

    text: str
    sources: list[Span]


class _Role(enum.Enum):
    DELETED = enum.auto()
    SPACE = enum.auto()
    CJK = enum.auto()
    KEPT = enum.auto()


@functools.lru_cache(maxsize=2**16)
def _role(character: str) -> _Role:
    if character in "\t\n\r":
        return _Role.SPACE
    if character == "\ufffd" or unicodedata.category(character) in ("Cc", "Cf"):
        return _Role.DELETED
    if character.isspace():
        return _Role.SPACE
    is_cjk = any(first <= ord(character) <= last for first, last in _CJK_RANGES)
    return _Role.CJK if is_cjk else _Role.KEPT


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")


def fold(text: str) -> str:
    """Lower-cases text and deletes its accents."""
    decomposed = unicodedata.normalize("NFD", text.lower())
    return "".join(character for character in decomposed if unicodedata.category(character) != "Mn")


class BasicTokenizer:
    """Cleans text, and splits it at whitespace, around punctuation and around CJK characters."""

    def __init__(self, do_lower_case: bool = True) -> None:
        self.do_lower_case = do_lower_case

    def tokenize(self, text: str | bytes) -> list[str]:
        return [word.text for word in self.words(convert_to_unicode(text))]

    def words(self, text: str) -> Iterator[Word]:
        for positions in _unbroken_runs(text):
            run = Word("".join(text[at] for at in positions), [(at, at + 1) for at in positions])
            yield from _split_at_punctuation(_fold_word(run) if self.do_lower_case else run)


def _unbroken_runs(text: str) -> Iterator[list[int]]:
    """The positions of the characters that are kept, grouped by the spaces and CJK characters between them."""
    run: list[int] = []
    for position, character in enumerate(text):
        role = _role(character)
        if role is _Role.KEPT:
            run.append(position)
        elif role is not _Role.DELETED:
            if run:
                yield run
                run = []
            if role is _Role.CJK:
                yield [position]
    if run:
        yield run


def _fold_word(word: Word) -> Word:
    if word.text.isascii():
        return Word(word.text.lower(), word.sources)
    sources: list[Span] = []
    for character, source in zip(word.text, word.sources, strict=True):
        if length := len(fold(character)):
            sources += [source] * length
        elif sources:
            # A deleted accent belongs to the letter before it, so that a slice of the source keeps it.
            sources[-1] = (sources[-1][0], source[1])
    # Folded as a whole, because a capital sigma's small form depends on its neighbours. The length does not.
    return Word(fold(word.text), sources)


def _split_at_punctuation(word: Word) -> Iterator[Word]:
    start = 0
    for position, character in enumerate(word.text):
        if _is_punctuation(character):
            if start < position:
                yield Word(word.text[start:position], word.sources[start:position])
            yield Word(character, [word.sources[position]])
            start = position + 1
    if start < len(word.text):
        yield Word(word.text[start:], word.sources[start:])
