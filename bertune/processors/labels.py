"""A task's labels: learned or listed, checked, and weighted."""

import collections
import functools
import json
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from bertune.data.readers.text_files import TextFile
from bertune.data.readers.tools.fasttext import FASTTEXT_PREFIX
from bertune.errors import InputError, did_you_mean, excerpt, listing
from bertune.processors.label_spellings import are_one_label, looks

MAX_LABELS = 50_000

# Gives the label that a value stands for, or raises `InputError` naming the place, which is its second argument.
LabelParser = Callable[[Any, str], Any]

_INTEGER = re.compile(r"-?[0-9]{1,18}")
# Its square must fit a float32.
_MAX_TARGET = 1e18

_log = logging.getLogger(__name__)


def tidy_label(value: Any) -> str:
    """Without outer spaces, with accents composed, and `1` for the `1.0` that a data frame makes of it."""
    label = unicodedata.normalize("NFC", str(value).strip())
    return label.partition(".")[0] if re.fullmatch(r"-?[0-9]+\.0+", label) else label


def one_label(cell: str | list[str], place: str) -> str:
    labels = [label for label in map(tidy_label, [cell] if isinstance(cell, str) else cell) if label]
    if not labels:
        raise InputError(f"{place}: has no label. Give it one, or remove the row.")
    if len(labels) > 1:
        raise InputError(f"{place}: has {len(labels)} labels. Leave one, or use `task_name=multilabel`.")
    return labels[0]


def parse_number(value: Any, place: str) -> float:
    # A decimal comma, unless it could as well be separating thousands.
    is_decimal_comma = re.fullmatch(r"-?(0,[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))", str(value).strip())
    try:
        number = float(value.replace(",", ".") if is_decimal_comma else value)
    except (TypeError, ValueError):
        number = math.nan
    if not abs(number) < _MAX_TARGET:
        raise InputError(
            f"{place}: the label {excerpt(value)} is not a number like 3.5. Correct it, or remove the row."
        )
    return number


def are_numbers(labels: Iterable[str]) -> bool:
    return all(map(_INTEGER.fullmatch, labels))


def read_label_list(path: Path, encoding: str | None) -> list[str]:
    return list(read_described_labels(path, encoding))


def read_described_labels(path: Path, encoding: str | None) -> dict[str, str]:
    """A label to a line, and perhaps a tab and its description. Or a JSON list, or an object of descriptions."""
    text = "\n".join(line for _, line in TextFile(path, encoding).lines())
    try:
        # An object's pairs are kept, so that a repeat shows.
        listed = json.loads(text, object_pairs_hook=tuple) if text.lstrip().startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        listed = None
    if listed is None:
        if re.search(r'(?m)^\s*\{\s*("|$)', text):
            raise InputError(f"{path}: has JSON in it, and is not one whole object. Mend it.")
        if re.match(r"(?i)\s*\w+[,;\t] ?description\s*\n", text):
            raise InputError(f"{path}:1: is a table's header. Remove it, and put a tab before each description.")
        pairs = [line.strip().partition("\t")[::2] for line in text.split("\n")]
    else:
        pairs = (
            [(x, "" if y is None else y) for x, y in listed] if isinstance(listed, tuple) else [(x, "") for x in listed]
        )
    if odd := [label for label, words in pairs if isinstance(label, list | tuple) or not isinstance(words, str)]:
        raise InputError(f"{path}: {excerpt(odd[0])} is not a label with a text that describes it. Mend it.")
    pairs = [(tidy_label(label).removeprefix(FASTTEXT_PREFIX), words.strip()) for label, words in pairs]
    pairs = [pair for pair in pairs if pair[0]]
    if repeated := [label for label, count in collections.Counter(x for x, _ in pairs).items() if count > 1]:
        raise InputError(f"{path}: lists {listing(map(excerpt, repeated), 3)} more than once. Remove the repeats.")
    return dict(pairs)


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """So that the order of the rows does not matter."""
    return sorted(labels, key=lambda name: (0, int(name), name) if _INTEGER.fullmatch(name) else (1, 0, name))


class LabelSet:
    """Labels in the order of their ids. If `numbered`, a file may give a label as its id."""

    def __init__(self, names: Iterable[Any], numbered: bool = False, allow_unseen: bool = False) -> None:
        self.names = [str(name) for name in names]
        self.numbered = numbered and not any(map(_INTEGER.fullmatch, self.names))
        self._allow_unseen = allow_unseen
        self._ids = {name: index for index, name in enumerate(self.names)}
        self._unseen: set[str] = set()
        self._respelled: set[str] = set()
        if len(self._ids) != len(self.names):
            raise InputError(f"The labels must all differ, and are: {listing(self.names)}.")
        if len(self.names) > MAX_LABELS:
            raise InputError(
                f"There are {len(self.names):,} labels, and the limit is {MAX_LABELS:,}. Check `label_column`."
            )

    @functools.cached_property
    def _by_looks(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(looks(name), []).append(name)
        return groups

    def __len__(self) -> int:
        return len(self.names)

    def find(self, value: Any) -> str | None:
        """The label that a cell stands for, in any spelling that can mean only one."""
        if (label := self.find_exactly(value)) is not None:
            return label
        label = tidy_label(value)
        alike = self._by_looks.get(looks(label), [])
        return alike[0] if len(alike) == 1 and are_one_label([label, *alike]) else None

    def find_exactly(self, value: Any) -> str | None:
        if str(value) in self._ids:
            return str(value)
        label = tidy_label(value)
        if self.numbered and _INTEGER.fullmatch(label) and 0 <= int(label) < len(self.names):
            return self.names[int(label)]
        if label.lower() in ("true", "false") and label not in self._ids:
            # Each format that a table is saved in spells these its own way.
            return next((name for name in self.names if name.lower() == label.lower()), None)
        return label if label in self._ids else None

    def parse(
        self, value: Any, place: str, remedy: str = "Correct it, or remove the row.", lenient: bool = False
    ) -> str:
        """The label that a cell stands for. An unseen one, where allowed, is kept as it is and can only be missed."""
        if (label := self.find_exactly(value)) is not None:
            return label
        if (label := self.find(value)) is not None:
            if str(value) not in self._respelled:
                _log.info("%s: %r is read as %r, here and wherever else it occurs.", place, str(value), label)
                self._respelled.add(str(value))
            return label
        problem = f"{place}: the label {excerpt(value)} is not one of: {listing(self.names)}."
        if not (self._allow_unseen or lenient):
            raise InputError(f"{problem}{did_you_mean(str(value), self.names)} {remedy}")
        if str(value) not in self._unseen and len(self._unseen) < 5:
            _log.warning("%s It counts as an error wherever it occurs, as does any other unseen label.", problem)
        self._unseen.add(str(value))
        return tidy_label(value)

    def index(self, label: str) -> int:
        """-1 for an unseen label."""
        return self._ids.get(label, -1)

    def weights(self, choice: str | None, counts: Mapping[str, int], total: int | None = None) -> list[float] | None:
        """`balanced` evens out the labels; with `total` examples, it evens each label's presence with its absence."""
        if choice is None:
            return None
        if choice == "balanced":
            present = [counts.get(name, 0) for name in self.names]
            mean = sum(present) / sum(map(bool, present))
            return [(mean if total is None else max(total - count, 1)) / count if count else 1.0 for count in present]
        weights = dict.fromkeys(self.names, 1.0)
        for item in choice.split(","):
            name, _, number = item.rpartition("=")
            weight = float(number) if re.fullmatch(r"\s*[0-9]*\.?[0-9]+\s*", number) else math.nan
            if not name or not 0 < weight < 1e9:
                raise InputError(f"`class_weights`: {item!r} is not like spam=2.5. Give such pairs, or 'balanced'.")
            if (label := self.find(name)) is None:
                raise InputError(f"`class_weights`: {name!r} is not one of: {listing(self.names)}.")
            weights[label] = weight
        return list(weights.values())
