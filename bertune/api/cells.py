"""The other cells of the rows of `X`: feature columns, columns to score by, and weights."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

from bertune.api import rows
from bertune.data.readers.column_roles import plain_name
from bertune.errors import InputError, excerpt, listing
from bertune.processors.columns.options import Asked, names_in, unread_remark
from bertune.processors.columns.table import RESERVED_NAMES
from bertune.processors.requests import column_names, feature_cell

# Where the file of the rows has their weights.
WEIGHT_KEY = "sample_weight"
LISTS_OF_COLUMNS = ("feature_columns", "score_by")


def as_setting(names: Any) -> str | None:
    """A list of names, which may have commas in them, as the runner takes it."""
    if names is None or isinstance(names, str):
        return names
    csv.writer(line := io.StringIO()).writerow(names)
    return line.getvalue().strip()


def named_columns(given: Mapping[str, Any]) -> list[str]:
    """Those that an estimator's parameters name, and that are therefore not its text."""
    features = Asked.parse(as_setting(given.get("feature_columns"))).kinds
    return [*features, *filter(None, [given.get("weight_column")])]


def other_columns(table: Any, columns: rows.Columns) -> list[str]:
    """Those that are neither text nor label."""
    names = column_names(table) or []
    taken = [
        name
        for choice in columns
        for name in (choice if isinstance(choice, list | tuple) else [choice, *str(choice).split(",")])
    ]
    return [str(name) for name in names if name not in taken]


def wanted_columns(table: Any, columns: rows.Columns, given: Mapping[str, Any]) -> list[str]:
    """The columns of a training table whose cells the runner needs, as that spells them."""
    asked, others = Asked.parse(as_setting(given.get("feature_columns"))), other_columns(table, columns)
    to_score_by = names_in(as_setting(given.get("score_by")))
    if (asked.kinds or asked.takes_all or to_score_by) and column_names(table) is None:
        raise InputError("X has no named columns for `feature_columns` or `score_by`. Pass a data frame.")
    for name in (*asked.kinds, *to_score_by):
        key = _key(table, name)
        rows.column_values(table, name if key is None else key)
        if name in (*RESERVED_NAMES, WEIGHT_KEY) or (name in asked.kinds and str(key) not in others):
            raise InputError(f"{name!r} is the text or the label, or has a name that is kept for those. Leave it out.")
    named = {str(_key(table, name)) for name in (*asked.kinds, *to_score_by)}
    kept_out = (*RESERVED_NAMES, WEIGHT_KEY, given.get("weight_column"))
    if asked.takes_all:
        named.update(name for name in others if name not in kept_out)
    return [str(name) for name in column_names(table) or () if str(name) in named]


def remarks(table: Any, facts: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """The runner never sees the columns that are not read, and so cannot name them."""
    read = [*facts.get("cells", ()), given.get("weight_column")]
    unread = [name for name in other_columns(table, rows.Columns(*facts["columns"])) if name not in read]
    if not unread or "feature_columns" not in given:
        return []
    if Asked.parse(as_setting(given["feature_columns"])).takes_all:
        return [f"`feature_columns=all` leaves out {listing(map(repr, unread))}, since such a name has another use."]
    return [unread_remark(unread)]


def with_cells(texts: list[dict[str, Any]], table: Any, names: Sequence[str]) -> list[dict[str, Any]]:
    """A column that `table` lacks is left for the model to ask for, since it may not need it."""
    texts = [dict(own) for own in texts] if names else texts
    for name in names:
        if (key := _key(table, name)) is None:
            continue
        for index, (own, value) in enumerate(zip(texts, table[key], strict=True)):
            own[name] = cell = feature_cell(value)
            if not (isinstance(cell, str) or (isinstance(cell, float) and math.isfinite(cell))):
                raise InputError(
                    f"X[{index}] holds {excerpt(value)} in {name!r}, which is no finite number, date or text. Correct "
                    "it, or leave that column out."
                )
    return texts


def with_weights(texts: list[dict[str, Any]], table: Any, weights: Any, column: Any) -> list[dict[str, Any]]:
    if weights is not None and column is not None:
        raise InputError("`weight_column` and sample_weight both weigh the rows. Leave one of them out.")
    values = rows.as_list(weights, WEIGHT_KEY) if column is None else rows.column_values(table, column)
    if len(values) != len(texts):
        raise InputError(f"X has {len(texts)} rows, and sample_weight has {len(values)}. Give each row its weight.")
    return [{**own, WEIGHT_KEY: str(value)} for own, value in zip(texts, values, strict=True)]


def _key(table: Any, name: str) -> Any:
    """As in a file, letter case and spaces do not matter."""
    names = column_names(table) or []
    alike = (key for key in names if plain_name(str(key)) == plain_name(name))
    return name if name in names else next(alike, None)
