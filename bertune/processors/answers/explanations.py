"""Which words moved an answer: each is left out in turn, and the model is asked again."""

import math
import re
from collections.abc import Sequence
from typing import Any

from bertune.processors.requests import TEXTS
from bertune.processors.task import Prediction, Task
from bertune.processors.text_encoder import TextEncoder
from bertune.tokenization.basic import CJK_CHARACTERS

MAX_CHARACTERS = 20_000
# Neighbouring words of a longer text are left out together.
MAX_PARTS = 48

# A word keeps its accents and vowel signs, which `\w` would cut off, and loses the punctuation around it.
_STOPS = rf"\s{CJK_CHARACTERS}!-/:-@\[-`{{-~\u2010-\u2027\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
_WORD = re.compile(rf"[^{_STOPS}]+(?:['’_][^{_STOPS}]+)*|\S")


def can_explain(task: Task) -> bool:
    """The answer of a tagger or a reader lies in the text already."""
    if not task.answer.explained_fields:
        return False
    # The variants are made from those fields alone.
    return all(kind != TEXTS for kind in task.input_fields().values())


def is_short_enough(task: Task, example: Any) -> bool:
    return sum(map(len, _texts(task, example).values())) <= MAX_CHARACTERS


def _texts(task: Task, example: Any) -> dict[str, str]:
    texts = {field: getattr(example, name) for field, name in task.answer.explained_fields.items()}
    return {field: text for field, text in texts.items() if text is not None}


def word_spans(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in _WORD.finditer(text)]


class Explanation:
    """`variants` are the example, each without one of its parts. About `tokens` are read in answering them."""

    def __init__(self, task: Task, example: Any, encoder: TextEncoder) -> None:
        self._task = task
        self._texts = _texts(task, example)
        words = {field: word_spans(text) for field, text in self._texts.items()}
        if not (encoder.sliding_windows or task.always_windows):
            # A word is at least one token, so the model has not read the rest.
            words = {field: encoder.cut(spans, encoder.longest_record) for field, spans in words.items()}
        count = sum(map(len, words.values()))
        size = max(math.ceil(count / MAX_PARTS), 1)
        self._parts = [
            (field, spans[first][0], spans[first : first + size][-1][1])
            for field, spans in words.items()
            for first in range(0, len(spans), size)
        ]
        self.variants = [self._without(example, *part) for part in self._parts]
        self.tokens = len(self.variants) * (count + 2)

    def _without(self, example: Any, field: str, start: int, end: int) -> Any:
        text = self._texts[field]
        cells = {column.name: example.cells[column.name] for column in self._task.feature_columns}
        return self._task.example_from({**cells, **self._texts, field: f"{text[:start]} {text[end:]}"}, example.guid)

    def found(self, prediction: Prediction, of_variants: Sequence[Prediction], label: str | None = None) -> Any:
        """The `explained` label, which is the likeliest unless given, and its `words`, the most in favour first.

        A word's `weight` is what it adds to that label's log-odds. For a number it is what it adds to that, and the
        words that move it most, in either direction, come first.
        """
        if label is None and "probabilities" in prediction:
            shares = prediction["probabilities"]
            # A threshold may choose the less likely of two.
            label = prediction.get("label") or prediction.get("likeliest_label") or max(shares, key=shares.__getitem__)
        support = self._task.answer.support
        whole = support(prediction, label)
        words: list[dict[str, Any]] = [
            {"text": self._texts[field][start:end], "field": field, "start": start, "end": end}
            | {"weight": float(f"{whole - support(own, label):.4g}")}
            for (field, start, end), own in zip(self._parts, of_variants, strict=True)
        ]
        words.sort(key=lambda word: abs(word["weight"]) if label is None else word["weight"], reverse=True)
        return {"explained": label, "words": words}
