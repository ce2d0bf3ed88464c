"""Tells each column's kind from its cells, and finds the columns that a model should not learn from unasked."""

import collections
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from bertune.data.readers.column_roles import ID_ENDING, ID_NAMES, plain_name
from bertune.errors import InputError, excerpt
from bertune.processors.columns import cells
from bertune.processors.columns.cells import CATEGORY, DATE, NUMBER, TEXT, Column, Spelled
from bertune.processors.columns.options import DAY_FIRST, MONTH_FIRST

Item = TypeVar("Item")

SURVEYED_ROWS = 20_000

_NAMES_OF_IDS = re.compile(
    "|".join([*(name for tier in ID_NAMES for name in tier), "uuid", "row(number)?", "unnamed:.*"])
)
# From this share of numbers or dates on, the other cells are slips.
_NEARLY_ALL = 0.9
_ROWS_TO_TELL = 20
# Rows with like values then differ in their label by this share of what any two do.
_FIXING_SHARE = 0.005


def evenly_drawn(items: Iterable[Item], most: int) -> list[Item]:
    """All of them, or past `most` a draw that is the same each time. A file may be sorted, so its head will not do."""
    drawn, chance = list[Item](), np.random.RandomState(0)
    for count, item in enumerate(items):
        if (place := count if count < most else chance.randint(count + 1)) < most:
            drawn[place : place + 1] = [item]
    return drawn


def column_of(name: str, texts: Sequence[str], places: Sequence[str], kind: str | None = None) -> Column:
    """`texts` are its cells, and `places` their files and lines. A `kind` that is given is not doubted."""
    # Each distinct cell, with its first place.
    filled = {
        text: place for text, place in zip(texts[::-1], places[::-1], strict=True) if not cells.has_no_value(text)
    }
    kind = kind or _kind(name, texts, filled)
    if kind == NUMBER:
        return _numbers(name, {text: x for text in filled if (x := cells.spelled_number(text))}, filled)
    if kind in (DAY_FIRST, MONTH_FIRST):
        return Column(name, DATE, is_day_first=kind == DAY_FIRST)
    return Column(name, DATE, is_day_first=_is_day_first(name, filled)) if kind == DATE else Column(name, kind)


def _kind(name: str, texts: Sequence[str], filled: dict[str, str]) -> str:
    if not filled or _is_named_as_id(name):
        return CATEGORY
    counts = collections.Counter(text for text in texts if text in filled)
    numbers = {text: number for text in filled if (number := cells.spelled_number(text))}
    # Codes such as 00501 and 34B are no amounts.
    units = collections.Counter(number.unit for text, number in numbers.items() for _ in range(counts[text]))
    unit = max(units.keys() - {""}, key=units.__getitem__, default="")
    is_optional = not any(map(str.isalpha, unit))
    amounts = {text for text, number in numbers.items() if number.unit == unit or (is_optional and not number.unit)}
    plain = {text for text, number in numbers.items() if not number.unit}
    has_codes = any(re.fullmatch("0[0-9]+", text.strip()) for text in filled)
    dates = {text for text in filled if cells.spelled_date(text, is_day_first=False)}
    for kind, found in ((DATE, dates), (NUMBER, set() if has_codes else max(plain, amounts, key=len))):
        others = [text for text in filled if text not in found]
        if not others:
            return kind
        # A scale such as 1, 2, 3, many is a few categories.
        if len(found) >= _ROWS_TO_TELL and sum(counts[text] for text in found) >= _NEARLY_ALL * counts.total():
            raise InputError(
                f"{filled[others[-1]]}: {excerpt(others[-1])} is unlike the {kind}s in the column {name!r}. Mend it or "
                f"leave it blank, or name the column as {name}:category in `feature_columns`."
            )
    is_varied = len(filled) > max(_ROWS_TO_TELL, counts.total() / 3)
    is_wordy = sum(" " in text.strip() or not text.isascii() for text in filled) > len(filled) / 3
    return TEXT if is_varied and is_wordy else CATEGORY


def _numbers(name: str, numbers: dict[str, Spelled], places: dict[str, str]) -> Column:
    with_comma = [text for text, number in numbers.items() if number.with_point is None]
    with_point = [text for text, number in numbers.items() if number.with_comma is None]
    doubtful = [text for text, x in numbers.items() if None not in x and x.with_comma != x.with_point]
    if with_comma and with_point and doubtful:
        raise InputError(
            f"{places[doubtful[-1]]}: {excerpt(doubtful[-1])} in the column {name!r} has two readings, since "
            f"{excerpt(with_comma[-1])} has a decimal comma and {excerpt(with_point[-1])} a point. Use one of them."
        )
    has_comma = len(with_comma) > len(with_point)
    units = collections.Counter(number.unit for number in numbers.values() if number.unit)
    unit = units.most_common(1)[0][0] if units else ""
    column = Column(name, NUMBER, unit, has_comma)
    sizes = [abs(column.number_in(number)) for number in numbers.values() if number.unit == unit]
    return Column(name, NUMBER, unit, has_comma, statistics.median([size for size in sizes if size] or [1]))


def _is_day_first(name: str, places: dict[str, str]) -> bool | None:
    starts = {text: own for text in places if (own := cells.day_and_month(text))}
    day_first, month_first = ([text for text, own in starts.items() if own[side] > 12] for side in (0, 1))
    if bool(day_first) != bool(month_first):
        return bool(day_first)
    if not (
        doubtful := [text for text, (first, second) in starts.items() if first != second and max(first, second) < 13]
    ):
        return None
    # No one writes the month first between points.
    if not month_first and all("." in text[:3] for text in starts):
        return True
    raise InputError(
        f"{places[doubtful[-1]]}: {excerpt(doubtful[-1])} in the column {name!r} may have the day first or the month. "
        f"Name the column as {name}:{DAY_FIRST} or {name}:{MONTH_FIRST} in `feature_columns`."
    )


def _is_named_as_id(name: str) -> bool:
    return bool(_NAMES_OF_IDS.fullmatch(plain_name(name)) or ID_ENDING.search(name))


def reason_to_leave_out(column: Column, values: Sequence[Any], labels: Sequence[Any]) -> str | None:
    """In the words that follow its name. No two of the rows are copies."""
    if column.kind in (CATEGORY, TEXT):
        values = list(map(cells.category_of, values))
    distinct = set(values)
    if _is_named_as_id(column.name) or (len(distinct) == len(values) >= _ROWS_TO_TELL and _are_ids(column, distinct)):
        return "is an id"
    if len(distinct) < 2:
        return "has one value"
    return "fixes the label by itself" if _fixes_label(column, values, labels) else None


def _are_ids(column: Column, values: set[Any]) -> bool:
    """Of values that all differ: codes, or the numbers of the rows."""
    if column.kind != NUMBER:
        return column.kind == CATEGORY
    return None not in values and all(x == int(x) for x in values) and max(values) - min(values) < 2 * len(values)


def _fixes_label(column: Column, values: Sequence[Any], labels: Sequence[Any]) -> bool:
    """Whether the label hardly changes from one row to the next, once the rows are sorted by the column."""
    ranks = {value: rank for rank, value in enumerate(sorted(set(values) - {None}))}
    sorting = np.array([ranks.get(value, -1) for value in values])
    are_numbers = isinstance(labels[0], float)
    targets = np.array(labels) if are_numbers else np.unique(list(map(str, labels)), return_inverse=True)[1]
    shuffled = np.random.RandomState(0).permutation(len(values))
    order = shuffled[np.argsort(sorting[shuffled], kind="stable")]

    def changes(rows: Any) -> Any:
        return np.diff(targets[rows]) ** 2 if are_numbers else np.diff(targets[rows]) != 0

    found, usual = changes(order), changes(shuffled).mean()
    is_twin = np.diff(sorting[order]) == 0
    if is_twin.sum() >= max(len(values) / 2, _ROWS_TO_TELL / 2):
        return bool(usual) and bool(found[is_twin].mean() <= _FIXING_SHARE * usual)
    # Along a number or a date, the label must change once for each further class.
    borders = 0 if are_numbers else targets.max()
    is_ordered = column.kind in (NUMBER, DATE) and len(values) >= _ROWS_TO_TELL + 2 * borders
    return is_ordered and bool(usual) and bool(found.sum() - borders <= _FIXING_SHARE * usual * len(found))
