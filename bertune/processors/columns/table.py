"""A model's feature columns: which they are, what was learned from them, and its answers with them."""

import dataclasses
import logging
import statistics
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bertune.errors import LINE_WIDTH, InputError
from bertune.processors.columns import blending, survey
from bertune.processors.columns.cells import TEXT, Column
from bertune.processors.columns.encoding import Array
from bertune.processors.columns.model import Reading, TableModel
from bertune.processors.data_processor import TableExample
from bertune.processors.formats.reader import Placed
from bertune.processors.lineage import text_key

if TYPE_CHECKING:
    from bertune.processors.columns.fitting import Goal

# The loss on some examples.
GoalOf = Callable[[Sequence[TableExample]], "Goal"]

MOST_COLUMNS, MOST_LABELS = 200, 1000
# The keys that a row has for other things, in a request or in an estimator's file.
RESERVED_NAMES = ("text", "text_pair", "id", "label")
_HAS_RESERVED_NAME = "has the name of one of an input's fields"

# The fit holds some numbers for each cell, and a score for each cell and output.
_MOST_ROWS, _MOST_CELLS, _MOST_SCORES = 100_000, 2_000_000, 20_000_000
_ROWS_TO_SHUFFLE, _SHUFFLES = 2000, 3

_log = logging.getLogger(__name__)


@dataclass
class Table:
    """`shares` are those of `blending`, and `weighed_on` is the digest of the dev rows that chose them."""

    columns: Sequence[Column]
    shares: Sequence[float] = blending.USUAL_SHARES
    weighed_on: str | None = None
    fitted: TableModel | None = field(default=None, repr=False)

    @classmethod
    def surveyed(cls, examples: Iterable[Placed], kinds: Mapping[str, str | None]) -> "Table":
        """`kinds` are by the file's names of the columns that were asked for. The examples have any others too."""
        drawn = survey.evenly_drawn(examples, survey.SURVEYED_ROWS)
        names = list(drawn[0][1].cells)
        if len(names) > MOST_COLUMNS:
            raise InputError(
                f"`feature_columns` takes up to {MOST_COLUMNS} columns, and these are {len(names):,}. Name fewer."
            )
        # A text that is repeated would make any of its cells seem to fix the label.
        distinct = {(x.text_a, x.text_b, *x.cells.values()): (place, x) for place, x in drawn}
        places, rows = zip(*distinct.values(), strict=True)
        columns, left_out, labels = [], [], [row.label for row in rows]
        for name in names:
            if name in RESERVED_NAMES and name in kinds:
                raise InputError(f"The column {name!r} of `feature_columns` {_HAS_RESERVED_NAME}. Rename it.")
            texts = [row.cells.get(name, "") for row in rows]
            column = survey.column_of(name, texts, places, kinds.get(name))
            values = [column.value(text, place) for text, place in zip(texts, places, strict=True)]
            reason = (
                _HAS_RESERVED_NAME if name in RESERVED_NAMES else survey.reason_to_leave_out(column, values, labels)
            )
            if reason and name not in kinds:
                left_out.append(f"{name!r}, which {reason}")
            else:
                columns.append(column)
        said = f"`feature_columns=all` leaves out {'; '.join(left_out)}." if left_out else ""
        if not columns:
            raise InputError(
                f"{said or 'The training file has no other column.'} Leave out `feature_columns`, or name some."
            )
        if said:
            _log.info("%s", "\n".join(textwrap.wrap(said, LINE_WIDTH, subsequent_indent="  ")))
        return cls(columns)

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> "Table":
        return cls([Column(**own) for own in notes["columns"]], notes["shares"], notes["weighed_on"])

    def notes(self) -> dict[str, Any]:
        columns = list(map(dataclasses.asdict, self.columns))
        return {"columns": columns, "shares": list(self.shares), "weighed_on": self.weighed_on}

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def model(self) -> TableModel:
        assert self.fitted is not None, "It is fitted before the network trains, and stored with it."
        return self.fitted

    def values(self, example: TableExample, place: str = "") -> list[Any]:
        """Raises `InputError` for a cell that is not of its column's kind."""
        return [column.value(example.cells[column.name], place) for column in self.columns]

    def fit(self, examples: Iterable[TableExample], goal_of: GoalOf, units: int) -> None:
        self.fitted = self._fit(examples, goal_of, units, reads_text=True)

    def _fit(self, examples: Iterable[TableExample], goal_of: GoalOf, units: int, reads_text: bool) -> TableModel:
        from bertune.processors.columns.fitting import fit_table

        sources = len(self.columns) + 1
        most = min(_MOST_ROWS, _MOST_CELLS // sources, max(_MOST_SCORES // (sources * units), 2 * units))
        drawn = survey.evenly_drawn((example for example in examples if example.label is not None), most)
        if len(drawn) == most and reads_text:
            _log.info("The columns are learned from a draw of %s training rows, and the text from all.", f"{most:,}")
        groups = np.array([text_key([_text(example), *map(str, example.cells.values())]) for example in drawn])
        kinds = [TEXT, *(column.kind for column in self.columns)]
        return fit_table(kinds, self._sources(drawn, reads_text), goal_of(drawn), groups)

    def _sources(self, examples: Sequence[TableExample], reads_text: bool = True) -> list[Sequence[Any]]:
        texts = [_text(example) if reads_text else "" for example in examples]
        return [texts, *zip(*map(self.values, examples), strict=True)]

    def _parts(self, examples: Sequence[TableExample], network: Array) -> Array:
        return blending.parts_of(self.model, network, *self.model.read(self._sources(examples)))

    def scores(self, examples: Sequence[TableExample], network: Array) -> Array:
        """The whole model's, from the network's. Both are [N, K]."""
        return blending.blended(self.model, self._parts(examples, network), self.shares)

    def weighed(self, examples: Sequence[TableExample], network: Array, goal: "Goal") -> tuple[list[float], Array]:
        """As `blending.weighed`."""
        return blending.weighed(self.model, self._parts(examples, network), goal)

    def scores_without_text(self, train: Iterable[TableExample], dev: Sequence[TableExample], goal_of: GoalOf) -> Array:
        """Those of a table model that has never seen a text."""
        model = self._fit(train, goal_of, len(self.model.base), reads_text=False)
        return model.scores(model.read(self._sources(dev, reads_text=False))[1])

    def importances(self, examples: Sequence[TableExample], network: Array, goal_of: GoalOf) -> list[float]:
        """The share by which the loss grows when the rows swap their texts, and when they swap each column's cells."""
        chance = np.random.RandomState(0)
        rows = chance.permutation(len(examples))[:_ROWS_TO_SHUFFLE]
        drawn, network = [examples[row] for row in rows], network[rows]
        goal, (words, readings) = goal_of(drawn), self.model.read(self._sources(drawn))

        def loss(source: int, order: Array) -> float:
            own: list[Reading] = [x.at(order) if number == source else x for number, x in enumerate(readings)]
            of_text = (network, words) if source else (network[order], words[order])
            return goal(blending.blended(self.model, blending.parts_of(self.model, *of_text, own), self.shares))[0]

        usual = max(loss(0, np.arange(len(rows))), 1e-9)
        orders = [chance.permutation(len(rows)) for _ in range(_SHUFFLES)]
        shuffled = [statistics.fmean(loss(source, order) for order in orders) for source in range(len(readings))]
        return [own / usual - 1 for own in shuffled]


def _text(example: TableExample) -> str:
    return "\n".join(filter(None, (example.text_a, example.text_b)))
