"""How each feature column was read, for `bertune inspect`."""

import collections
import datetime
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bertune.errors import excerpt, listing
from bertune.processors.columns.cells import DATE, NUMBER, Column, category_of
from bertune.processors.columns.survey import SURVEYED_ROWS, evenly_drawn
from bertune.processors.data_processor import TableExample


def as_read(columns: Sequence[Column], examples: Iterable[TableExample]) -> Iterator[str]:
    rows = evenly_drawn((example.cells for example in examples), SURVEYED_ROWS)
    yield f"The feature columns of {len(rows):,} training rows are read like this:"
    for column in columns:
        cells = [row[column.name] for row in rows]
        filled = [(value, cell) for cell in cells if (value := column.value(cell)) is not None and category_of(cell)]
        parts = [column.description()]
        if column.kind not in (NUMBER, DATE):
            commonest = collections.Counter(category_of(cell) for _, cell in filled).most_common()
            parts.append(f"{len(commonest):,} values: {listing((excerpt(x, 24) for x, _ in commonest[:3]))}")
        elif filled:
            parts.append(f"from {_shown(*min(filled))} to {_shown(*max(filled))}")
        if blank := len(cells) - len(filled):
            parts.append(f"{blank:,} blank")
        yield f"  {excerpt(column.name)}: {'; '.join(parts)}"


def _shown(value: Any, cell: str) -> str:
    read = value.date().isoformat() if isinstance(value, datetime.datetime) else f"{value:.15g}"
    return read if read == cell else f"{read} ({excerpt(cell)})"
