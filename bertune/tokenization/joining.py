"""Word pieces back into running text. They keep no spaces, so those are put where English and Chinese have them."""

import re
from collections.abc import Iterable

from bertune.tokenization.basic import CJK_CHARACTERS
from bertune.tokenization.wordpiece import CONTINUATION

_SPECIAL = re.compile(r"\[(PAD|UNK|CLS|SEP|MASK|unused\d+)\]")
_UNSPACED = f"[{CJK_CHARACTERS}\u3000-\u30ff\uff00-\uffef]"
# Each matches the spaces that should not be there.
_TIGHT = re.compile(
    "|".join(
        (
            rf"(?<={_UNSPACED}) | (?={_UNSPACED})",
            r" (?=[.,!?;:%)\]}”…])|(?<=[(\[{“$]) ",
            r"(?<=\w) (?=['’] (?:s|t|d|m|ll|re|ve)\b)|(?<=\w ['’]) (?=(?:s|t|d|m|ll|re|ve)\b)",
            r"(?<=\w) (?=[-/] \w)|(?<=\w [-/]) (?=\w)",
            r"(?<=\d [.:]) (?=\d)|(?<=\d ,) (?=\d{3}\b)",
        )
    )
)


def join_pieces(tokens: Iterable[str]) -> str:
    words = " ".join(token for token in tokens if not _SPECIAL.fullmatch(token))
    text = _TIGHT.sub("", re.sub(rf"(^| ){CONTINUATION}(?=\S)", "", words))
    # Straight quotation marks open and close in turn.
    return re.sub(r'" ?([^"]*?) ?("|$)', r'"\1\2', text)
