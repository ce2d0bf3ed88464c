"""Turns lists, arrays, frames and data sets into plain columns, and names a bad row by its index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bertune.data.readers.json_rows import to_cell
from bertune.data.readers.tools.answers import read_answer
from bertune.errors import InputError, excerpt, listing
from bertune.processors.requests import cell_text, column_names, is_missing, plain_cell


class Columns(NamedTuple):
    """The names of a table's columns, as far as they were given or found in training. Stored pickles name it here."""

    text: Any = None
    pair: Any = None
    label: Any = None


def as_list(values: Any, name: str) -> list[Any]:
    """Plain Python values, and a list for each row of a table."""
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
        raise InputError(f"{name} is {excerpt(values)}, and should have an item for each row. Put it in a list.")
    if (names := column_names(values)) is not None:
        return [list(row) for row in zip(*(as_list(values[x], name) for x in names), strict=True)]
    return [_plain(x) for x in (values.toarray() if hasattr(values, "toarray") else values)]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | list | tuple | set | frozenset):
        return [x.item() if isinstance(x, np.generic) else x for x in value]
    return plain_cell(value)


def column_values(table: Any, name: Any) -> list[Any]:
    if name not in (names := column_names(table) or []):
        raise InputError(f"X has no column {name!r}. It has {listing(map(repr, names)) or 'no named columns'}.")
    return as_list(table[name], "X")


def _texts_in(table: Any, choice: Any) -> list[Any]:
    """As in a file, a missing cell is a blank text, and several columns are joined."""
    is_one_name = choice in (column_names(table) or [])
    names = [choice] if is_one_name else choice.split(",") if isinstance(choice, str) else choice
    if is_one_name or not isinstance(names, list | tuple):
        return list(map(cell_text, column_values(table, choice)))
    rows = zip(*(map(cell_text, column_values(table, name)) for name in names), strict=True)
    return ["\n".join(row) if all(isinstance(cell, str) for cell in row) else list(row) for row in rows]


def texts_of(table: Any, columns: Columns, are_words: bool, name: str = "X") -> list[dict[str, Any]]:
    """Each row's `text`, and its `text_pair` if it has one. With `are_words`, a text may be a list of words."""
    if column_names(table) is None:
        rows = [x if isinstance(x, list) and not are_words else [x] for x in as_list(table, name)]
    else:
        rows = [[*row] for row in zip(*(_texts_in(table, x) for x in columns[:2] if x is not None), strict=True)]
    for index, row in enumerate(rows):
        if len(row) not in (1, 2) or len(row) != len(rows[0]):
            raise InputError(f"{name}[{index}] has {len(row)} texts. Give every row one text, or every row a pair.")
        for value in row[0] if are_words and isinstance(row[0], list) else row:
            if not isinstance(value, str):
                raise InputError(
                    f"{name}[{index}] holds {excerpt(value)}, which is not a text. Correct it, or remove the row."
                )
    return [dict(zip(("text", "text_pair"), row, strict=False)) for row in rows]


def labels_of(table: Any, y: Any, columns: Columns, texts: list[dict[str, Any]], may_lack: bool = False) -> list[Any]:
    """One that is nested, such as a list of spans or spaCy's scores, is read as a file's is.

    If rows `may_lack` a label, one that is wholly missing is None.
    """
    if y is None and columns.label is None:
        raise InputError("There are no labels. Pass y, or the name of their column in X.")
    labels = (
        column_values(table, y if isinstance(y, str) else columns.label)
        if y is None or isinstance(y, str)
        else as_list(y, "y")
    )
    if len(labels) != len(texts):
        raise InputError(f"X has {len(texts)} rows, and y has {len(labels)}. Give each row its label.")
    for index, label in enumerate(labels):
        are_missing = [is_missing(own) for own in (label if isinstance(label, list) else [label])]
        is_blank = isinstance(label, str) and not label.strip()
        if may_lack and (is_blank or (are_missing and all(are_missing))):
            labels[index] = None
        elif any(are_missing):
            raise InputError(f"y[{index}] is missing. Give it a label, or remove the row.")
    return [_unnested(label, own["text"], f"y[{x}]") for x, (label, own) in enumerate(zip(labels, texts, strict=True))]


def _unnested(label: Any, text: str | list[str], place: str) -> Any:
    if isinstance(label, list) and any(isinstance(item, list | tuple | dict) for item in label):
        # Python counts characters, as spaCy does.
        label = {"entities": label}
    cell = to_cell(label) if isinstance(label, dict) else label
    return read_answer(cell, text, place) if isinstance(cell, str) else label


def class_names(table: Any, column: Any) -> Sequence[str] | None:
    """The names that a Hugging Face data set has for the numbers in a column."""
    feature = getattr(table, "features", {}).get(column) if hasattr(table, "column_names") else None
    return getattr(getattr(feature, "feature", feature), "names", None)
