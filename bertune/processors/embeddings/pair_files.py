"""Tables of texts that belong together, and of single texts to embed."""

import collections
import dataclasses
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bertune.data.readers.column_roles import LABEL_NAMES, PAIR_NAMES, TEXT_NAMES, Wanted
from bertune.data.readers.labelled_tables import LabelledTable, RowRules, log_left_out
from bertune.data.readers.read_options import ColumnChoice, ReadOptions
from bertune.data.readers.rows import Cell
from bertune.errors import InputError
from bertune.processors.inputs import TaskInputs
from bertune.processors.labels import tidy_label
from bertune.processors.missing_labels import Meaning, meanings_among_values
from bertune.processors.own_data import Placed
from bertune.processors.texts.sentence import parse_number

_PAIR_NAMES = (
    *(("anchor", "positive"), ("query", "positive"), ("query", "passage"), ("query", "document")),
    *(("question", "answer"), *PAIR_NAMES),
)
_NEGATIVE_NAMES = (("negative", "hardnegative"),)
_SCORE_NAMES = (("score", "similarity", "isduplicate", "quality", *LABEL_NAMES[0]),)


@dataclass
class EmbeddingExample:
    """A text alone, or with its `pair`. With a `score`, that says how alike they are. Without, they belong together."""

    guid: Any
    text: str
    pair: str | None = None
    negative: str | None = None
    score: float | None = None
    is_for_training: bool = False

    def texts(self) -> list[str]:
        return [text for text in (self.text, self.pair, self.negative) if text is not None]


def read_texts(path: Path, reading: ReadOptions, columns: ColumnChoice) -> Iterator[Placed]:
    given = ColumnChoice(columns.text_column, id_column=columns.id_column)
    wanted = Wanted(given, ColumnChoice(), False, False, text_names=((*TEXT_NAMES[0], "anchor"), *TEXT_NAMES[1:]))
    for row in LabelledTable(path, reading, wanted, lambda cell: False, RowRules(keeps_places=True)):
        yield row.place, EmbeddingExample(row.id, _text(row.text))


def read_pairs(path: Path, inputs: TaskInputs, takes_scores: bool) -> Generator[Placed, None, Mapping[str, int]]:
    """Returns how many rows are left out, by the words that follow "rows"."""
    given = dataclasses.replace(inputs.columns, label_column=None)
    wanted = Wanted(given, ColumnChoice(), needs_labels=False, is_pair=True, pair_names=_PAIR_NAMES)
    table = LabelledTable(path, inputs.reading, wanted, lambda cell: False)
    negatives = table.further_column("negative_column", inputs.options.negative_column, _NEGATIVE_NAMES)
    scores = table.further_column("label_column", inputs.columns.label_column if takes_scores else None, _SCORE_NAMES)
    if scores is not None and not takes_scores:
        raise InputError(
            f"{path}: has the column {table.column_names()[scores]!r}, and training takes every pair as belonging "
            "together. Keep only those that do, and remove that column."
        )
    meanings = {} if scores is None else meanings_among_values(tidy_label(row.cells[scores]) for row in table)
    skipped: collections.Counter[str] = collections.Counter()
    for row in table:
        example = EmbeddingExample(row.id, _text(row.text), row.pair)
        if not all(text.strip() for text in example.texts()):
            raise InputError(f"{row.place}: lacks one text of its pair. Add it, or remove the row.")
        if scores is not None:
            score = tidy_label(row.cells[scores])
            if meanings.get(score) is Meaning.DOUBTFUL:
                raise InputError(
                    f"{row.place}: cannot tell whether {score} means that the pair has no score. If it does, remove "
                    f"such rows. If not, add {score.removeprefix('-')} to every score, which changes no correlation."
                )
            if meanings.get(score) is Meaning.NONE:
                skipped[f"have the score {score!r}"] += 1
                continue
            example.score = parse_number(row.cells[scores], row.place)
        elif negatives is not None:
            if isinstance(negative := row.cells[negatives], list) and len(negative) > 1:
                raise InputError(f"{row.place}: has {len(negative)} negatives. Give each a row of its own.")
            example.negative = _text(negative) if _text(negative).strip() else None
        yield row.place, example
    log_left_out(path, skipped)
    return table.left_out + skipped


def _text(cell: Cell) -> str:
    return " ".join(cell) if isinstance(cell, list) else cell or ""
