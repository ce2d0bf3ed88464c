"""The rows of a file of texts that could be labelled next."""

import collections
import heapq
from collections.abc import Iterator
from collections.abc import Set as AbstractSet
from pathlib import Path
from typing import NamedTuple

from bertune.commands.settings.tools import SuggestSettings
from bertune.data.readers.column_roles import LABEL_NAMES, Wanted, plain_name
from bertune.data.readers.labelled_tables import LabelledTable, RowRules
from bertune.data.readers.read_options import ColumnChoice
from bertune.data.readers.rows import is_blank
from bertune.errors import InputError
from bertune.processors.lineage import text_key
from bertune.reports.results import without_formula


class Candidate(NamedTuple):
    """`id` is the row's own, or else its number from 1."""

    id: str
    text: str


def read_candidates(
    path: Path, settings: SuggestSettings, labelled: AbstractSet[int], most: int
) -> tuple[list[Candidate], collections.Counter[str]]:
    """With the rows that are left out, by the words that follow their count. `labelled` holds `text_key`s."""
    wanted = Wanted(ColumnChoice(settings.text_column, id_column=settings.id_column), ColumnChoice(), False, False)
    table = LabelledTable(path, settings.reading, wanted, lambda cell: False, RowRules(keeps_places=True))
    names = [plain_name(settings.label_column)] if settings.label_column else LABEL_NAMES[0]
    column = table.further_column("label_column", None, (tuple(names),))
    if settings.label_column and column is None and not settings.labelled_file:
        raise InputError(f"{path}: has no column {settings.label_column!r} for `label_column`. Leave that out.")

    def rows() -> Iterator[tuple[Candidate, bool]]:
        for number, row in enumerate(table, 1):
            text = " ".join(row.text) if isinstance(row.text, list) else row.text
            has_label = column is not None and not is_blank(row.cells[column]) and row.cells[column] != "[]"
            yield Candidate(row.id or str(number), text), has_label

    done = {text_key([row.text]) for row, has_label in rows() if has_label} | labelled
    left_out, seen = collections.Counter[str](), set[int]()

    def new() -> Iterator[tuple[int, Candidate]]:
        for row, _ in rows():
            key = text_key([row.text])
            if not row.text.strip():
                left_out["blank"] += 1
            # A sheet has a mark before a text that would be taken for a formula.
            elif key in done or text_key([without_formula(row.text)]) in done:
                left_out["labelled already"] += 1
            elif key in seen:
                left_out["copies"] += 1
            else:
                seen.add(key)
                yield key, row

    # By their digests, the texts are in a random order that does not depend on the file's.
    candidates = [row for _, row in heapq.nsmallest(most, new())]
    left_out[f"beyond a sample of {most:,}"] = len(seen) - len(candidates)
    if not candidates:
        problem = "every text is labelled already. Give other texts" if done else "holds no texts. Check the path"
        raise InputError(f"{path}: {problem}.")
    return candidates, +left_out
