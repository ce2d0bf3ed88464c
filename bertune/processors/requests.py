"""Raw input for a loaded model, checked against the fields that its task takes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bertune.errors import InputError, excerpt, listing

# The kinds of field. Words are a text, or a list of its words.
TEXT, OPTIONAL_TEXT, WORDS, TEXTS, NUMBERS = "text", "optional text", "words", "texts", "numbers"

_DESCRIPTIONS = {
    TEXT: "a text",
    OPTIONAL_TEXT: "a text",
    WORDS: "a text or a list of words",
    TEXTS: "a list of one text or more",
    NUMBERS: "a list of finite numbers",
}


def split_inputs(
    given: Any, kinds: Mapping[str, str], columns: Mapping[str, Sequence[str]]
) -> tuple[Iterable[Any], bool]:
    """The inputs in what a caller passed, and whether that is one input and not a collection of them."""
    if isinstance(given, str | Mapping):
        return [given], True
    required = [name for name, kind in kinds.items() if kind != OPTIONAL_TEXT]
    # Where an input has several fields, a bare text cannot be a whole one.
    if isinstance(given, tuple) and len(required) > 1 and any(isinstance(part, str) for part in given):
        return [given], True

    known = [*kinds, *(name for field in kinds for name in columns.get(field, ()))]
    ids = ["id", *columns.get("id", ())]
    if (names := column_names(given)) is not None:
        return _rows_of_table(given, _fields_by_column(names, known, ids, required)), False
    is_row_of_frame = hasattr(given, "to_dict") and any(name in known for name in getattr(given, "index", ()))
    if is_row_of_frame:
        return [{name: plain_cell(value) for name, value in given.items() if name in (*known, *ids)}], True
    if isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "OU":
        return (given[:, 0] if given.shape[1] == 1 else given).tolist(), False
    return given, False


def column_names(table: Any) -> list[Any] | None:
    """None for anything but a data frame, a Hugging Face data set or a dict of columns."""
    names = table if isinstance(table, Mapping) else getattr(table, "column_names", getattr(table, "columns", None))
    return None if names is None else list(names)


def _fields_by_column(names: list[Any], known: list[str], ids: list[str], required: list[str]) -> dict[Any, str]:
    """The key that each column has in an input. Those that the model has no use for, such as labels, are left out."""
    by_column = {name: name for name in names if name in ids}
    others = [name for name in names if name not in ids]
    if any(name in known for name in others):
        return by_column | {name: name for name in others if name in known}
    if len(others) == len(required):
        return by_column | dict(zip(others, required, strict=True))
    raise InputError(
        f"The table has the columns {listing(map(repr, names))}, and the model takes {listing(required)}. "
        "Give those names to the columns that it is to read, or pass only those columns."
    )


def _rows_of_table(table: Any, fields: Mapping[Any, str]) -> Iterable[dict[str, Any]]:
    if hasattr(table, "columns"):
        # Iterating over a frame gives its columns, or their names.
        rows: Iterable[Any] = zip(*(table[name] for name in fields), strict=True)
    else:
        rows = ([row[name] for name in fields] for row in table)
    return (dict(zip(fields.values(), map(plain_cell, row), strict=True)) for row in rows)


def plain_cell(cell: Any) -> Any:
    """A cell of NumPy's or of Arrow's as Python's own value."""
    if hasattr(cell, "as_py"):
        return cell.as_py()
    return cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell


def checked_fields(
    given: Any, kinds: Mapping[str, str], place: str, columns: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """`given` is a mapping, the fields' values in their order, or the first one's alone. A mapping may add an `id`.

    One that has other keys than the fields is read by the names of their `columns`.
    """
    if columns and isinstance(given, Mapping) and not given.keys() <= {*kinds, "id"}:
        given = _from_columns(given, columns, place)
    if not isinstance(given, Mapping):
        is_in_order = isinstance(given, list | tuple) and len(kinds) > 1
        if is_in_order and len(given) > len(kinds):
            raise InputError(f"{place} has {len(given)} parts. Give {listing(kinds)}.")
        given = dict(zip(kinds, given if is_in_order else [given], strict=False))
    if unknown := [name for name in given if name not in kinds and name != "id"]:
        names = [name for own in (columns or {}).values() for name in own]
        wanted = listing(kinds) + f"; or the columns {listing(names)}" * bool(set(names) - {*kinds, "id"})
        raise InputError(f"{place} has {excerpt(unknown[0])}, which this model does not take. Give {wanted}.")
    if not isinstance(given.get("id"), str | int | None):
        raise InputError(f"{place}: its id should be a text or a whole number.")
    for name, kind in kinds.items():
        if not _fits(given.get(name), kind):
            raise InputError(f"{place}: {name} should be {_DESCRIPTIONS[kind]}, and is missing or is not.")
    return {name: given.get(name) for name in ("id", *kinds)}


def _from_columns(given: Mapping[str, Any], columns: Mapping[str, Sequence[str]], place: str) -> dict[str, Any]:
    """Several columns of one field are joined, as they were in training."""
    found = {field: names for field, names in columns.items() if any(name in given for name in names)}
    fields = {key: value for key, value in given.items() if not any(key in names for names in found.values())}
    for field, names in found.items():
        if field in fields:
            raise InputError(f"{place} has both {field} and {listing(names)}. Give one of them.")
        if len(names) > 1 and not all(isinstance(given.get(name), str) for name in names):
            raise InputError(f"{place}: each of {listing(names)} should be a text, and one is missing or is not.")
        fields[field] = "\n".join(given[name] for name in names) if len(names) > 1 else given[names[0]]
    return fields


def _fits(value: Any, kind: str) -> bool:
    if kind == NUMBERS:
        try:
            numbers = np.asarray(value)
        except ValueError:
            return False
        return numbers.dtype.kind in "iuf" and numbers.size > 0 and bool((np.abs(numbers) < 1e18).all())
    is_list = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    if kind == TEXTS:
        return is_list and bool(value)
    return isinstance(value, str) or (kind == WORDS and is_list) or (kind == OPTIONAL_TEXT and value is None)
