"""One cell of a feature column, as people type it. Each column has a kind, and a way of writing that it keeps to."""

import datetime
import functools
import math
import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

from dateutil import parser as date_parser

from bertune.errors import InputError, excerpt

NUMBER, CATEGORY, DATE, TEXT = "number", "category", "date", "text"

# A data frame turns these into blanks, so a file's must be read alike.
_BLANKS = frozenset(("", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none"))
# Among categories, the further ones are values like any other.
_NO_VALUE = _BLANKS | {"unknown", "?", "-", "--", "–", "—"}
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)\s?(?P<before>[A-Z]{0,2}[^\w\s.,+-]|[A-Z]{3}\s)?\s?(?P<late_sign>-?)"
    r"(?P<digits>[0-9](?:[0-9.,' ]*[0-9])?\.?|[.,][0-9]+)(?P<power>[eE][-+]?[0-9]{1,3})?(?P<times>[kKM]\b)?"
    r"\s?(?P<after>[^0-9\s.,:/-][^0-9]{0,11})?"
)
_TIMES = {None: 1, "k": 1e3, "K": 1e3, "M": 1e6}
# By whether the decimal mark is a comma. Groups of two digits are India's.
_SPELLINGS = {
    False: re.compile(r"([0-9]*|[1-9][0-9]{0,2}([,' ][0-9]{2,3})*[,' ][0-9]{3})(\.[0-9]*)?"),
    True: re.compile(r"([0-9]*|[1-9][0-9]{0,2}([.' ][0-9]{3})+)(,[0-9]+)?"),
}
# dateutil would also take "May" or "3 s" for a date.
_DATE = re.compile(
    r"[0-9]{4}([-/.][0-9]{1,2}[-/.][0-9]{1,2}|-[0-9]{2}$)|[0-9]{1,2}[-/.][0-9]{1,2}[-/.]([0-9]{4}|[0-9]{2})\b"
    r"|[0-9]{1,2}-[A-Za-z]{3}-[0-9]{2}\b|[\w\s,.-]{0,16}[A-Za-z]{3}.*\b[0-9]{4}\b"
)
_DAY_AND_MONTH = re.compile(r"([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]")
_IN_CHARACTERS = re.compile(r"([0-9]{4})[年년] ?([0-9]{1,2})[月월] ?([0-9]{1,2})[日일]")
_LONGEST_VALUE = 60
_LARGEST = 1e30


class Spelled(NamedTuple):
    """A number's value if its decimal mark is a point, and if that is a comma. None where it cannot be."""

    with_point: float | None
    with_comma: float | None
    unit: str


def tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).replace("−", "-").replace("’", "'").split())


def has_no_value(cell: str) -> bool:
    return tidy(cell).casefold() in _NO_VALUE


def spelled_number(cell: str) -> Spelled | None:
    text = tidy(cell)
    # As accountants write a negative amount.
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    if len(text) > _LONGEST_VALUE or not (match := _NUMBER.fullmatch(text)):
        return None
    factor = _TIMES[match["times"]] * (-1 if "-" in match["sign"] + match["late_sign"] else 1)

    def value(has_comma: bool) -> float | None:
        if not _SPELLINGS[has_comma].fullmatch(match["digits"]):
            return None
        plain = re.sub("[.' ]" if has_comma else "[,' ]", "", match["digits"]).replace(",", ".")
        found = float(plain + (match["power"] or "")) * factor
        return found if abs(found) < _LARGEST else None

    unit = ((match["before"] or "") + (match["after"] or "")).strip().casefold()
    spelled = Spelled(value(False), value(True), unit)
    return None if spelled.with_point is None and spelled.with_comma is None else spelled


def day_and_month(cell: str) -> tuple[int, int] | None:
    """The two numbers that begin a date such as 3/4/2020, in the cell's order."""
    match = _DAY_AND_MONTH.match(tidy(cell))
    return (int(match[1]), int(match[2])) if match else None


def spelled_date(cell: str, is_day_first: bool) -> datetime.datetime | None:
    """By the clock of the place where it was written."""
    text = _IN_CHARACTERS.sub(r"\1-\2-\3", tidy(cell))
    return _parsed_date(text, is_day_first) if len(text) <= _LONGEST_VALUE and _DATE.match(text) else None


# A run reads its files several times, and dateutil is slow.
@functools.lru_cache(2**16)
def _parsed_date(text: str, is_day_first: bool) -> datetime.datetime | None:
    try:
        day_first = is_day_first and day_and_month(text) is not None
        return date_parser.parse(text, default=datetime.datetime(2000, 1, 1), dayfirst=day_first, ignoretz=True)
    except (ValueError, OverflowError):
        return None


def category_of(cell: str) -> str:
    """The same for `Blue ` and `blue`, and for `05` and the `5.0` that a data frame makes of it."""
    text = tidy(cell).casefold()
    if number := re.fullmatch(r"([0-9]{1,30})(\.0+)?", text):
        return str(int(number[1]))
    return "" if text in _BLANKS else text


@dataclass(frozen=True)
class Column:
    """A feature column, and how the training file wrote it.

    Attributes:
        unit: What stands beside a number, such as `$` or `kg`.
        has_comma: A number's decimal mark is a comma.
        magnitude: The size of a usual number, by which 0.76 is known for 76%.
        is_day_first: In dates such as 3/4/2020. None where the training file had none like that.
    """

    name: str
    kind: str
    unit: str = ""
    has_comma: bool = False
    magnitude: float = 1.0
    is_day_first: bool | None = None

    def value(self, cell: str | float, place: str = "") -> float | datetime.datetime | str | None:
        """A number or a date, or None for none; a category or a text as it is. A float is a number of Python's."""
        if not isinstance(cell, str):
            return self._as_column_has_it(cell, "") if self.kind == NUMBER else self.value(str(cell), place)
        if self.kind in (CATEGORY, TEXT):
            return cell
        if has_no_value(cell):
            return None
        return self._number(cell, place) if self.kind == NUMBER else self._date(cell, place)

    def _number(self, cell: str, place: str) -> float:
        if (spelled := spelled_number(cell)) is None:
            raise self._refusal(cell, place, "is no number")
        is_symbol = not any(map(str.isalpha, spelled.unit))
        if spelled.unit not in ("", self.unit) and (self.unit or not is_symbol):
            raise self._refusal(cell, place, f"is not in the column's unit, which is {self.unit or 'none'}")
        return self._as_column_has_it(self.number_in(spelled), spelled.unit)

    def number_in(self, spelled: Spelled) -> float:
        """By the column's decimal mark, unless only the other can be meant."""
        readings = [number for number in (spelled.with_point, spelled.with_comma) if number is not None]
        return readings[-1 if self.has_comma else 0]

    def _as_column_has_it(self, number: float, unit: str) -> float:
        """A workbook holds 76% as 0.76, and a person may leave the sign out."""
        if (unit == "%") == (self.unit == "%") or not number:
            return number
        readings = (number, number / 100 if unit == "%" else number * 100)
        return min(readings, key=lambda reading: abs(math.log(abs(reading)) - math.log(self.magnitude)))

    def _date(self, cell: str, place: str) -> datetime.datetime:
        if (date := spelled_date(cell, bool(self.is_day_first))) is None:
            raise self._refusal(cell, place, "is no date")
        if self.is_day_first is None and day_and_month(cell) and date != spelled_date(cell, True):
            raise self._refusal(cell, place, "may have the day first or the month, unlike a date such as 2020-03-31")
        return date

    def description(self) -> str:
        if self.kind == DATE and self.is_day_first is not None:
            return f"date, {'day' if self.is_day_first else 'month'} first"
        details = [f"in {self.unit}"] * bool(self.unit) + ["with a decimal comma"] * self.has_comma
        return " ".join([self.kind, *details])

    def _refusal(self, cell: str, place: str, problem: str) -> InputError:
        return InputError(
            f"{place}: {excerpt(cell)} in the column {self.name!r} {problem}. Mend it, or leave it blank."
        )
