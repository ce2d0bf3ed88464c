"""Which column is the text, the second text, the label and the id: by flag, by name, or else by content."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar

from bertune.data.readers.read_options import ColumnChoice
from bertune.data.readers.rows import Cell, LabelKind, Nested, as_list, is_blank
from bertune.data.readers.tools.answers import holds_spans, is_nested
from bertune.data.readers.tools.export import Export
from bertune.errors import InputError, did_you_mean, listing

# In tiers: a name of the first outranks any of the second, and two of one tier leave doubt.
Tiers = tuple[tuple[str, ...], ...]

TEXT_NAMES: Tiers = (
    ("text", "sentence", "texta", "tokens", "words"),
    (
        *("content", "review", "reviewtext", "comment", "commenttext", "utterance", "query", "question", "message"),
        *("tweet", "body", "title", "headline", "description", "document", "input", "phrase", "文本", "内容"),
    ),
)
LABEL_NAMES: Tiers = (
    ("label", "labels", "goldlabel"),
    (
        *("category", "categories", "class", "intent", "target", "sentiment", "topic", "tag", "tags", "score"),
        *("rating", "stars", "quality", "isduplicate", "emotion", "emotions", "y", "标签", "类别"),
    ),
)
ID_NAMES: Tiers = (("id", "guid", "uid"), ("idx", "index"))
PAIR_NAMES: Tiers = (
    *(("sentence1", "sentence2"), ("texta", "textb"), ("text1", "text2"), ("text", "textpair")),
    *(("premise", "hypothesis"), ("question1", "question2"), ("1string", "2string"), ("question", "sentence")),
)
# The column of `bertune suggest` that has a model's answer. It is nothing to learn from.
SUGGESTED_LABEL = "suggested_label"
# Such as ticket_id, Ticket ID and ticketId.
ID_ENDING = re.compile(r"[\s_-](id|Id|ID)$|[a-z](Id|ID)$")

# A column whose texts are on average so many times as long as any other's is plainly the text.
_PLAINLY_LONGER = 3
# These name the text only where nothing is plainly longer.
_HEADING_NAMES = ("title", "headline")
_CELLS_TO_TELL = 20

_Key = TypeVar("_Key")


class Roles(NamedTuple):
    """Positions from 0. `labels` has several where each label has a column of its own.

    `more_texts` are joined to the text. `unused_texts` look like texts, have no role, and do not give the label away.
    `others` are all that have no role.
    """

    text: int
    pair: int | None
    labels: tuple[int, ...]
    id: int | None
    more_texts: tuple[int, ...] = ()
    unused_texts: tuple[int, ...] = ()
    others: tuple[int, ...] = ()


@dataclass(frozen=True)
class Wanted:
    """What a task asks of a table. `remembered` are the columns it trained on, used where this file has them too.

    `is_earlier_run` is for a run that an earlier release began. It must go on with the rows that it had, so nothing
    that was learned about files since then applies. `further` are names of columns that the task reads too, and that
    are therefore not taken for the text or the label. With `reads_others` it reads all that are left.
    """

    given: ColumnChoice
    remembered: ColumnChoice
    needs_labels: bool
    is_pair: bool | None = None
    label_names: Tiers = LABEL_NAMES
    text_names: Tiers = TEXT_NAMES
    pair_names: Tiers = PAIR_NAMES
    label_kind: LabelKind = LabelKind.ONE_LABEL
    is_earlier_run: bool = False
    further: Sequence[str] = ()
    reads_others: bool = False

    def is_header(self, cells: Sequence[Any]) -> bool:
        names = {plain_name(cell) for cell in cells if isinstance(cell, str)}
        chosen = [getattr(x, field.name) or "" for x in (self.given, self.remembered) for field in fields(ColumnChoice)]
        chosen += [part for choice in chosen for part in choice.split(",")]
        groups = (*self.text_names, *self.label_names, *self.pair_names)
        known = [*chosen, *self.further, *(name for group in groups for name in group)]
        return any(plain_name(name) in names for name in known if name and not _is_position(name))


def plain_name(name: str) -> str:
    return re.sub(r"[\s_#-]+", "", name.casefold())


def plainly_longest(columns: Mapping[_Key, Sequence[str]]) -> _Key | None:
    """The column of prose that dwarfs the others, as a review does its title."""
    lengths = {key: statistics.fmean([len(text) for text in texts if text] or [0]) for key, texts in columns.items()}
    longest, *others = sorted(lengths, key=lengths.__getitem__, reverse=True)
    is_filled = sum(map(bool, columns[longest])) > len(columns[longest]) / 2
    return longest if is_filled and all(lengths[longest] >= _PLAINLY_LONGER * lengths[x] for x in others) else None


def _is_position(choice: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,6}", choice) is not None


class RoleFinder:
    """The `export` of a file with no header has no names. `sample` holds the first data rows, each `width` wide."""

    def __init__(self, export: Export, width: int, sample: list[list[Cell]], wanted: Wanted) -> None:
        self._place = export.table.path
        self._names = names = export.names
        self._plain = [plain_name(name) for name in names]
        self._wanted = wanted
        self._is_of_tool = export.tool is not None
        self._width = width
        self._cells = [[cells[column] for cells in sample if not is_blank(cells[column])] for column in range(width)]
        self._values = [[_as_text(cells[column]) for cells in sample] for column in range(width)]
        # A column with no name is padding or an index; without a header, one with no content is padding.
        self._free = [x for x in range(width) if (self._plain[x] if names else any(self._values[x]))] or [0]
        self._take(*(column for column, name in enumerate(names) if export.is_bookkeeping(name)))
        if SUGGESTED_LABEL in names and "label" in names:
            self._take(names.index(SUGGESTED_LABEL))
        self._answers = [names.index(name) for name in export.answer_columns(wanted.label_kind)]
        self._spans = [column for column in self._free if any(map(holds_spans, self._cells[column][:_CELLS_TO_TELL]))]
        self._take(*self._spans, *(names.index(name) for kind in LabelKind for name in export.answer_columns(kind)))

    def find(self) -> Roles:
        return self._roles()._replace(others=tuple(self._free))

    def by_name(self, flag: str, name: str) -> int:
        """Never by position, since a file to predict has no label, and so other positions."""
        position = self._position(name) if name in self._names or not _is_position(name) else None
        if position is None:
            hint = did_you_mean(name, self._names) if self._names else " Give the file a header."
            raise InputError(f"{self._place}: has no column {name!r} for `{flag}`. It has {self._columns()}.{hint}")
        return position

    def _roles(self) -> Roles:
        given, wanted = self._wanted.given, self._wanted
        is_lone = len(self._free) == 1 and not wanted.needs_labels
        further = set(map(plain_name, wanted.further))
        self._take(*(column for column, name in enumerate(self._plain) if name in further and not is_lone))
        text, *more_texts = self._free if is_lone else self._chosen_texts() or [None]
        self._take(*more_texts)
        pair = self._flagged("text_pair_column", given.text_pair_column)
        identifier = None if is_lone else self._flagged("id_column", given.id_column)
        labels = self._flagged_labels()
        self._take(text, pair, identifier, *labels)
        labels = labels or self._answer_column()
        if text is None:
            text, found_pair = self._texts_by_name(may_pair=pair is None)
            pair = found_pair if pair is None else pair
        elif pair is None and wanted.is_pair:
            pair = self._remembered(wanted.remembered.text_pair_column)
        self._take(text, pair)
        if identifier is None:
            identifier = self._remembered(wanted.remembered.id_column, by_position=False)
            identifier = self._named(ID_NAMES) if identifier is None else identifier
            identifier = self._id_by_ending(text) if identifier is None else identifier
            self._take(identifier)
        if not labels and (wanted.needs_labels or self._names):
            labels = self._labels_by_name()
            self._take(*labels)
        if text is None:
            text = self._text_by_content()
            self._take(text)
        if wanted.is_pair and pair is None:
            raise self._doubt("the second text, which the model was trained with", "text_pair_column")
        if not wanted.needs_labels:
            unused = tuple(column for column in self._free if self._is_prose(column) and self._is_wordy(column))
            return Roles(text, pair, (), identifier, tuple(more_texts), unused)
        # To a task that reads no spans, they are their labels, unless the tool has another answer beside them.
        spans = () if self._is_of_tool and self._free else tuple(self._spans[:1])
        labels = labels or spans or (self._label_by_content(),)
        self._take(*labels)
        if given.text_column is not None:
            return Roles(text, pair, labels, identifier, tuple(more_texts))
        others = [column for column in self._free if self._is_prose(column) and not self._fixes(column, labels)]
        is_named_text = bool(self._names) and self._plain[text] in (*wanted.text_names[0], *TEXT_NAMES[0])
        is_settled = is_named_text or pair is not None or wanted.remembered.text_column is not None
        if (
            not is_settled
            and self._fixes(text, labels)
            and not self._is_varied(text)
            and any(map(self._is_varied, others))
        ):
            raise self._doubt("the text, as the likeliest one gives the label away", "text_column")
        unused = tuple(filter(self._is_wordy, others))
        return Roles(text, pair, labels, identifier, tuple(more_texts), unused)

    def further(self, flag: str, choice: str | None, names: Tiers, taken: Sequence[int | None]) -> int | None:
        self._take(*taken)
        return self._named(names) if choice is None else self._flagged(flag, choice)

    def _answer_column(self) -> tuple[int, ...]:
        """The one that a labelling tool has its answers in, or for a task of spans the one that has spans."""
        has_plain_text = any(self._is_prose(column) and not self._is_list(column) for column in self._free)
        spans = self._spans if self._wanted.label_kind is LabelKind.SPANS and has_plain_text else []
        columns = self._answers or spans
        if len(columns) < 2 or not self._wanted.needs_labels:
            return tuple(columns[:1])
        names = [self._names[column] if self._names else str(column) for column in columns]
        if (remembered := self._wanted.remembered.label_column) in names:
            return (columns[names.index(str(remembered))],)
        if not self._answers and (named := self._named(self._wanted.label_names, columns)) is not None:
            return (named,)
        raise InputError(f"{self._place}: has answers in {listing(map(repr, names))}. Choose with `label_column`.")

    def _id_by_ending(self, text: int | None) -> int | None:
        """The first such as `review_id` whose values all differ, unless it may be the label."""
        if self._wanted.is_earlier_run:
            return None
        labels = {name for tier in self._wanted.label_names for name in tier}
        needed = (text is None) + (self._wanted.needs_labels and not self._answers and not self._spans)
        for column in self._free if self._names and len(self._free) > needed else ():
            values = self._values[column]
            is_unique = all(values) and len(set(values)) == len(values)
            if ID_ENDING.search(self._names[column]) and self._plain[column][:-2] not in labels and is_unique:
                return column
        return None

    def _chosen_texts(self) -> list[Any]:
        """Those of the flag, or else those that were joined in training, which a later file must have too."""
        remembered = self._wanted.remembered.text_column or ""
        choice = self._wanted.given.text_column or (remembered if "," in remembered else None)
        if choice is None:
            return []
        parts = [choice] if self._position(choice) is not None else choice.split(",")
        return [self._flagged("text_column", part) for part in parts]

    def _fixes(self, column: int, labels: tuple[int, ...]) -> bool:
        """Whether its values tell the label, as `label_text` does. Texts that all differ do so only trivially."""
        if self._names and "label" in self._plain[column]:
            return True
        answers = list(zip(*(self._values[own] for own in labels), strict=True))
        pairs = [(value, answer) for value, answer in zip(self._values[column], answers, strict=True) if value]
        values = {value for value, _ in pairs}
        if len(set(pairs)) > len(values):
            return False
        return len(values) < 0.9 * len(pairs) or len(values) == len(set(answers))

    def _is_prose(self, column: int) -> bool:
        """Dates and times have spaces too."""
        if self._is_nested(column):
            return False
        return sum(map(_has_letter, self._values[column])) > len(self._values[column]) / 3

    def _is_nested(self, column: int) -> bool:
        cells = self._cells[column][:_CELLS_TO_TELL]
        return sum(map(is_nested, cells)) > len(cells) / 2

    def _is_list(self, column: int) -> bool:
        return any(as_list(cell or "") for cell in self._cells[column][:1])

    def _take(self, *columns: int | None) -> None:
        self._free = [column for column in self._free if column not in columns]

    def _position(self, choice: str) -> int | None:
        if self._names and choice in self._names:
            matches = [column for column, name in enumerate(self._names) if name == choice]
        elif _is_position(choice):
            return int(choice) % self._width if -self._width <= int(choice) < self._width else None
        else:
            matches = [column for column, name in enumerate(self._plain) if name == plain_name(choice)]
        if len(matches) > 1:
            raise InputError(f"{self._place}: has {len(matches)} columns called {choice!r}. Give a position from 0.")
        return matches[0] if matches else None

    def _flagged(self, flag: str, choice: str | None) -> int | None:
        position = None if choice is None else self._position(choice)
        if choice is not None and position is None:
            hint = did_you_mean(choice, self._names or ())
            raise InputError(f"{self._place}: has no column {choice!r} for `{flag}`. It has {self._columns()}.{hint}")
        return position

    def _flagged_labels(self) -> tuple[int, ...]:
        choice = self._wanted.given.label_column
        if choice is None:
            return ()
        parts = [choice] if self._position(choice) is not None else choice.split(",")
        found = [self._flagged("label_column", x) if self._wanted.needs_labels else self._position(x) for x in parts]
        return tuple(column for column in found if column is not None and self._wanted.needs_labels)

    def _remembered(self, choice: str | None, by_position: bool = True) -> int | None:
        """A position is trusted only in a file that has no header either, and whose other columns are all there."""
        if choice is None:
            return None
        if _is_position(choice):
            positions = [int(x) for x in vars(self._wanted.remembered).values() if x and _is_position(x)]
            if self._names or not by_position or max(positions) >= self._width:
                return None
        position = self._position(choice)
        return position if position in self._free else None

    def _named(self, tiers: Tiers, among: Sequence[int] | None = None) -> int | None:
        for tier in tiers if self._names else ():
            if matches := [
                column for column in (self._free if among is None else among) if self._plain[column] in tier
            ]:
                return matches[0] if len(matches) == 1 else None
        return None

    def _texts_by_name(self, may_pair: bool) -> tuple[int | None, int | None]:
        remembered = self._wanted.remembered
        if (text := self._remembered(remembered.text_column)) is not None:
            return text, self._remembered(remembered.text_pair_column)
        if may_pair and self._wanted.is_pair is not False:
            for first, second in self._wanted.pair_names:
                if first in self._plain and second in self._plain:
                    return self._plain.index(first), self._plain.index(second)
            if self._wanted.is_pair and not self._names and len(self._free) == 2:
                return self._free[0], self._free[1]
        # Spans count the characters of a text, so a list of its words will not do.
        counts_characters = self._wanted.label_kind is LabelKind.SPANS and bool(self._spans)
        plain = [x for x in self._free if not (counts_characters and self._is_list(x))] or self._free
        text = self._named(self._wanted.text_names, [x for x in plain if not self._is_table_of_its_own(x)])
        if text is not None and self._plain[text] in _HEADING_NAMES and not self._wanted.is_earlier_run:
            longer = self._plainly_longest([text, *(x for x in self._free if x != text and self._is_wordy(x))])
            text = text if longer is None else longer
        return text, None

    def _is_table_of_its_own(self, column: int) -> bool:
        """A text may itself be JSON, where the file has it as a string."""
        return any(isinstance(cell, Nested) for cell in self._cells[column][:1])

    def _plainly_longest(self, columns: list[int]) -> int | None:
        longest = plainly_longest({column: self._values[column] for column in columns})
        return longest if longest is not None and self._is_varied(longest) else None

    def _labels_by_name(self) -> tuple[int, ...]:
        choice = self._wanted.remembered.label_column or ""
        for parts in ([choice], choice.split(",")) if choice else ():
            found = [self._remembered(part) for part in parts]
            if None not in found:
                return tuple(column for column in found if column is not None)
        column = self._named(self._wanted.label_names)
        return () if column is None else (column,)

    def _is_varied(self, column: int) -> bool:
        return len(set(self._values[column])) > len(self._values[column]) / 2

    def _is_wordy(self, column: int) -> bool:
        """Has spaces in it, or is in a script that needs none."""
        values = [] if self._is_nested(column) else self._values[column]
        return sum(" " in value or (len(value) > 3 and not value.isascii()) for value in values) > len(values) / 3

    def _text_by_content(self) -> int:
        if len(self._free) == 1:
            return self._free[0]
        wordy = [column for column in self._free if self._is_wordy(column)]
        if len(wordy) > 1 and self._wanted.needs_labels:
            wordy = [column for column in wordy if self._is_varied(column)]
        if not wordy:
            wordy = [
                column
                for column in self._free
                if self._is_varied(column) and any(map(_has_letter, self._values[column]))
            ]
        if len(wordy) > 1 and not self._wanted.is_pair:
            called_text = [x for x in wordy if self._names and self._plain[x].endswith("text")]
            plain = called_text[0] if len(called_text) == 1 else self._plainly_longest(wordy)
            wordy = wordy if plain is None else [plain]
        if len(wordy) != 1:
            raise self._doubt("the text", "text_column")
        return wordy[0]

    def _label_by_content(self) -> int:
        candidates = self._free
        if len(candidates) > 1 and not self._names:
            candidates = [
                x for x in candidates if self._is_wordy(x) or len(set(self._values[x])) < len(self._values[x])
            ]
        if len(candidates) != 1:
            raise self._doubt("the label", "label_column")
        return candidates[0]

    def _columns(self) -> str:
        if self._names:
            return f"the columns {listing(map(repr, self._names))}"
        return "one column, with no header" if self._width == 1 else f"columns 0 to {self._width - 1}, with no header"

    def _doubt(self, role: str, flag: str) -> InputError:
        more = " If its columns were not told apart, pass `delimiter` or `input_format`." if self._width == 1 else ""
        return InputError(
            f"{self._place}: cannot tell which column is {role}. It has {self._columns()}. Pass `{flag}`.{more}"
        )


def _as_text(cell: Cell) -> str:
    return "" if is_blank(cell) else " ".join(cell) if isinstance(cell, list) else str(cell).strip()


def _has_letter(value: str) -> bool:
    return any(map(str.isalpha, value))
