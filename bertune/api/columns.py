"""Which columns of a frame are the text, its pair and the label, where the caller has not said."""

import re
from collections.abc import Sequence
from typing import Any

from bertune.api.rows import Columns, as_list, column_values
from bertune.data.readers.column_roles import ID_ENDING, ID_NAMES, LABEL_NAMES, PAIR_NAMES, plain_name, plainly_longest
from bertune.errors import InputError, listing
from bertune.processors.requests import cell_text, column_names, is_missing

_TEXT_COLUMNS = ("text", "sentence", "tokens", "words")
_LABEL_COLUMNS = ("label", "labels", "tags", "ner_tags", "target", "entities", "spans")

_NAMES_OF_NO_TEXT = {plain_name(name) for tier in (*LABEL_NAMES, *ID_NAMES, _LABEL_COLUMNS) for name in tier}
# Such as label_text, ticket_id and ticketId.
_MADE_FROM_SUCH_A_NAME = re.compile(rf"^[Ll]abel[\s_A-Z-]|{ID_ENDING.pattern}")


def find_columns(table: Any, y: Any, given: Columns, further: Sequence[str] = ()) -> Columns:
    """`y` may name the column of labels. Where it is None, they are looked for in the table.

    `further` columns have another use.
    """
    names = column_names(table)
    if names is None:
        return given
    label = y if isinstance(y, str) else given.label
    if label is None and y is None:
        label = next((name for name in _LABEL_COLUMNS if name in names), None)
    if given.text is not None:
        return Columns(given.text, given.pair, label)

    if y is None or isinstance(y, str):
        labels = column_values(table, label) if label in names else None
    else:
        labels = as_list(y, "y")
    taken = {plain_name(str(name)) for name in further}
    others = [name for name in names if name not in (label, given.pair) and plain_name(str(name)) not in taken]
    texts = _choose_texts(table, others, labels, may_pair=given.pair is None)
    if not texts:
        raise InputError(f"X has the columns {listing(map(repr, names))}. Say which is the text with text_column.")
    return Columns(texts[0], texts[1] if len(texts) == 2 else given.pair, label)


def _choose_texts(table: Any, others: list[Any], labels: list[Any] | None, may_pair: bool) -> Sequence[Any]:
    """One column, the two of a pair, or none where there is doubt."""
    # A caller who passes a single column has chosen it, whatever it is called.
    is_chosen = len(column_names(table) or ()) == 1
    free = [name for name in others if is_chosen or not _is_label_or_id(name)]
    prose = [name for name in free if isinstance(_first_value(table, name), str)]
    if labels is not None:
        telling = _giving_the_label_away({name: column_values(table, name) for name in prose}, labels)
        free = [name for name in free if name not in telling]
        prose = [name for name in prose if name not in telling]

    if may_pair and len(others) == len(prose) == 2:
        return prose
    if may_pair and (usual_pair := _usual_pair(prose)):
        return usual_pair
    named = [name for name in free if name in _TEXT_COLUMNS]
    for found in (named, free, prose):
        if len(found) == 1:
            return found
    if may_pair and len(free) == len(prose) == 2:
        return prose
    texts = {name: [str(cell_text(x)) for x in column_values(table, name)] for name in prose}
    longest = plainly_longest(texts) if texts else None
    return [] if longest is None else [longest]


def _first_value(table: Any, name: Any) -> Any:
    """That is not missing. No more is read, since a data set may have a column of pictures."""
    values = (as_list([cell], "X")[0] for cell in table[name])
    return next((value for value in values if not is_missing(value)), None)


def _is_label_or_id(name: Any) -> bool:
    return plain_name(str(name)) in _NAMES_OF_NO_TEXT or bool(_MADE_FROM_SUCH_A_NAME.search(str(name)))


def _usual_pair(names: list[Any]) -> list[Any]:
    by_plain_name = {plain_name(str(name)): name for name in names}
    for first, second in PAIR_NAMES:
        if first in by_plain_name and second in by_plain_name:
            return [by_plain_name[first], by_plain_name[second]]
    return []


def _giving_the_label_away(columns: dict[Any, list[Any]], labels: list[Any]) -> list[Any]:
    # Copies of a whole row do not count, or a text that is repeated would seem to fix its label.
    distinct_rows = len({repr(row) for row in zip(*columns.values(), strict=False)})
    known_texts = (*_TEXT_COLUMNS, *_usual_pair(list(columns)))
    return [
        name
        for name, values in columns.items()
        if _equals(values, labels) or (name not in known_texts and _fixes_label(values, labels, distinct_rows))
    ]


def _equals(values: list[Any], labels: list[Any]) -> bool:
    """A list of tags or labels equals the text that spells it out."""

    def words(value: Any) -> list[str]:
        spelled = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return re.findall(r"[^\s,;|]+", spelled)

    if not values or len(values) != len(labels):
        return False
    return all(words(value) == words(label) for value, label in zip(values, labels, strict=True))


def _fixes_label(values: list[Any], labels: list[Any], distinct_rows: int) -> bool:
    """Each value has one label. That holds for any column of unique texts too, so the values must also recur."""
    spelled_values, spelled_labels = list(map(repr, values)), list(map(repr, labels))
    distinct = len(set(spelled_values))
    if not values or len(set(zip(spelled_values, spelled_labels, strict=False))) != distinct:
        return False
    has_one_value_a_label = distinct == len(set(spelled_labels)) < distinct_rows
    return has_one_value_a_label or distinct <= distinct_rows / 2
