"""A model answers even a text of which it has read nothing, and may seem sure. Such an answer says so."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from bertune.processors.multitask.members import Member
from bertune.processors.task import Prediction, Window
from bertune.processors.text_encoder import TextEncoder
from bertune.reports.prediction_table import BLANK_TEXT, UNKNOWN_TEXT

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
# Unicode's categories of control and formatting characters.
_INVISIBLE = ("Cc", "Cf")


def noted(prediction: Prediction, member: Member, example: Any, windows: Sequence[Window]) -> Prediction:
    """With a `note` if one of the example's texts is blank or unknown. A model that may abstain then does."""
    if (note := _note(member, example, windows)) is None:
        return prediction
    if "abstained" in prediction:
        prediction = member.task.answer.abstaining(prediction)
    # A user's task may have a note of its own.
    return {**prediction, "note": prediction.get("note", note)}


def _note(member: Member, example: Any, windows: Sequence[Window]) -> str | None:
    # A row's other cells give an answer its meaning, whatever the text.
    if not member.task.reads_text or member.task.feature_columns:
        return None
    try:
        texts = member.task.report_sample(example).texts
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        # A user's subclass may have examples that its inherited `report_sample` cannot read. Training warns of that.
        return None
    encoder = member.encoder
    has_unknown_token = any(encoder.unknown_id in window.record["input_ids"] for window in windows)
    # Nearly all texts are thus spared being tokenized again.
    doubted = (text for text in texts if has_unknown_token or not _LETTER_OR_DIGIT.search(text))
    return next(filter(None, (_note_on(text, encoder) for text in doubted)), None)


def _note_on(text: str, encoder: TextEncoder) -> str | None:
    if all(character.isspace() or unicodedata.category(character) in _INVISIBLE for character in set(text)):
        return BLANK_TEXT
    (ids,) = encoder.first_ids([text])
    # Some vocabularies give the space before an unknown word a token of its own.
    known = {encoder.tokenizer.inv_vocab[number] for number in set(ids) - {encoder.unknown_id}} - {"▁"}
    return None if known else UNKNOWN_TEXT
