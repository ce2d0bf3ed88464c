"""Cuts rows into a few *slices* by one column: its categories, or ranges of its numbers or dates."""

import collections
import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from bertune.errors import InputError
from bertune.processors.columns import survey
from bertune.processors.columns.cells import DATE, NUMBER, category_of
from bertune.reports.review import shortened

BLANK, OTHERS = "(blank)", "(all others)"

_MOST_VALUES, _RANGES = 30, 5
_MOST_NUMBERS = 12


def slices_of(name: str, cells: Sequence[str]) -> tuple[list[str], list[str]]:
    """The slices' titles in their order, and each row's."""
    # Cells that are not clearly numbers or dates are shown as they stand.
    with contextlib.suppress(InputError):
        column = survey.column_of(name, cells, [""] * len(cells))
        if column.kind in (NUMBER, DATE):
            return _ranges(cells, [column.value(cell) for cell in cells])
    keys = list(map(category_of, cells))
    spellings = dict(zip(keys[::-1], cells[::-1], strict=True))
    titles = {
        key: shortened(spellings[key], 80) or BLANK for key, _ in collections.Counter(keys).most_common(_MOST_VALUES)
    }
    of_rows = [titles.get(key, OTHERS) for key in keys]
    return list(dict.fromkeys([*titles.values(), *of_rows])), of_rows


def _ranges(cells: Sequence[str], values: Sequence[Any]) -> tuple[list[str], list[str]]:
    known = sorted((value, cell) for value, cell in zip(values, cells, strict=True) if value is not None)
    ranks = {value: rank for rank, (value, _) in enumerate(known)}
    # A value's copies all go with the last of them.
    is_few = len(ranks) <= _MOST_NUMBERS
    numbers = np.array([ranks[value] if is_few else ranks[value] * _RANGES // len(known) for value, _ in known])
    titles: dict[Any, str] = {}
    for places in np.split(np.arange(len(known)), np.flatnonzero(np.diff(numbers)) + 1):
        (low, first), (high, last) = known[places[0]], known[places[-1]]
        titles |= {known[place][0]: first if low == high else f"{first} to {last}" for place in places}
    of_rows = [titles.get(value, BLANK) for value in values]
    return list(dict.fromkeys([*titles.values(), *of_rows])), of_rows
