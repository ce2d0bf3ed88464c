"""The settings that name a table's other columns."""

import csv
from collections.abc import Sequence
from typing import NamedTuple

from bertune.errors import InputError, listing
from bertune.processors.columns.cells import CATEGORY, DATE, NUMBER, TEXT
from bertune.settings import Settings, setting

ALL = "all"
DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
KINDS = (NUMBER, CATEGORY, DATE, TEXT, DAY_FIRST, MONTH_FIRST)


class ColumnOptions(Settings):
    """A table's other columns."""

    feature_columns: str | None = setting(
        None, "Also learn from these columns, as price,zip:category, or from all.", remembered=True
    )
    weight_column: str | None = setting(None, "The column that says how much a training row counts.", remembered=True)
    score_by: str | None = setting(None, "Report the score for each value of these columns.")


class Asked(NamedTuple):
    """The columns that a setting names, each with its kind if that is given, and whether it takes all the others."""

    kinds: dict[str, str | None]
    takes_all: bool

    @classmethod
    def parse(cls, value: str | None) -> "Asked":
        kinds: dict[str, str | None] = {}
        for item in names_in(value):
            name, _, kind = item.rpartition(":")
            kinds |= {name.strip(): kind.strip()} if name and kind.strip() in KINDS else {item: None}
        alls = [name for name, kind in kinds.items() if name.casefold() == ALL and kind is None]
        return cls({name: kind for name, kind in kinds.items() if name not in alls}, bool(alls))


def names_in(value: str | None) -> list[str]:
    """As in a line of CSV, a name with a comma stands in quotation marks."""
    try:
        return [name.strip() for name in next(csv.reader([value or ""], skipinitialspace=True)) if name.strip()]
    except csv.Error:
        raise InputError(f"{value!r} is no list of columns. Put commas between their names, on one line.") from None


def unread_remark(names: Sequence[str]) -> str:
    return f"Not read: {listing(map(repr, names), 6)}. To learn from those too, pass `feature_columns=all`."
