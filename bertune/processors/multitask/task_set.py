"""The tasks of a run. The runner always holds a set of them, which is often a set of one."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any, ClassVar, NamedTuple

from bertune.data.features import Record
from bertune.processors.answers import Answer, stored_answer
from bertune.processors.inputs import Split, TaskSetup
from bertune.processors.multitask.members import GUESSED, LESSON, Joined, Member, Row
from bertune.processors.task import Featurized, Head
from bertune.processors.text_encoder import TextEncoder

MIXTURE_HEAD = "mixture"


class StoredTask(NamedTuple):
    """One task of a trained model. `described` and `notes` are its `describe()` and `notes()`."""

    scope: str | None
    task_name: str
    described: Mapping[str, Any]
    notes: Mapping[str, Any]

    @property
    def answer(self) -> Answer:
        return stored_answer(self.described)

    @property
    def facts(self) -> dict[str, Any]:
        return {**self.described, **self.notes}


def stored_tasks(task_name: str, described: Mapping[str, Any], notes: Mapping[str, Any]) -> list[StoredTask]:
    """From a set's `describe()` and `notes()`, in the order in which they were trained."""
    if described.get("head") != MIXTURE_HEAD:
        return [StoredTask(None, task_name, described, notes)]
    own_notes = notes["task_notes"]
    names = [name for name in notes["task_order"] if name in described["tasks"]]
    return [StoredTask(name, own_notes[name]["task_name"], described["tasks"][name], own_notes[name]) for name in names]


class TaskSet(abc.ABC):
    """Does for all its members what a `Task` does for itself. `options` are the flags that one or more take.

    The two kinds differ in how they store rows, records and weights: a mixture puts each under its task's name.
    """

    is_mixture: ClassVar[bool]
    members: Sequence[Member]
    options: AbstractSet[str]

    @property
    def only(self) -> Member | None:
        """Its member, if it has no other."""
        return self.members[0] if len(self.members) == 1 else None

    def options_before(self) -> dict[str, Any]:
        """The value of each of the tasks' options in runs that were stored before it existed."""
        return {name: x.before for member in self.members for name, x in member.task.Options.declared.items()}

    @abc.abstractmethod
    def prepare(self, setup: TaskSetup, parents: Mapping[str, Mapping[str, Any]]) -> None:
        """`parents` has the `TaskSetup.parent` of each member that has one, by its name."""

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def notes(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def record_settings(self, split: Split) -> dict[str, Any]: ...

    @abc.abstractmethod
    def loss_settings(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def read_rows(self, split: Split) -> Iterator[Row]:
        """The split's examples as the cache stores them."""

    @abc.abstractmethod
    def rows_to_teach(self) -> Iterator[Row]: ...

    @abc.abstractmethod
    def row_of(self, member: Member, example: Any) -> Row: ...

    @abc.abstractmethod
    def examples_of(self, member: Member, rows: Iterable[Row]) -> Iterator[Any]: ...

    @abc.abstractmethod
    def featurize(self, rows: Sequence[Row], encoder: TextEncoder) -> Iterable[Featurized]: ...

    @abc.abstractmethod
    def copies(self, counts: Mapping[str, float]) -> list[int]:
        """How often an epoch shows each member's records."""

    @abc.abstractmethod
    def take_counts(self, counts: Mapping[str, float]) -> None: ...

    @abc.abstractmethod
    def create_head(self) -> Head: ...

    @abc.abstractmethod
    def vary_record(self, record: Record, key: int) -> Record: ...

    @abc.abstractmethod
    def by_member(self, joined: Joined) -> Iterator[tuple[Member, Joined]]:
        """Turns the run's rows into each member's examples, with the windows that it would have had on its own."""

    @abc.abstractmethod
    def metric_names(self) -> Sequence[str]: ...

    @abc.abstractmethod
    def is_higher_better(self, metric_name: str) -> bool: ...

    @abc.abstractmethod
    def joined_results(self, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """The run's results, from each member's."""


class OneTask(TaskSet):
    """Its weights and records have the original's names."""

    is_mixture = False

    def __init__(self, member: Member) -> None:
        self._member = member
        self.members = [member]
        self.options = member.options

    def prepare(self, setup: TaskSetup, parents: Mapping[str, Mapping[str, Any]]) -> None:
        self._member.prepare(dataclasses.replace(setup, parent=parents.get(self._member.name)))

    def describe(self) -> dict[str, Any]:
        return self._member.describe()

    def notes(self) -> dict[str, Any]:
        return self._member.notes()

    def record_settings(self, split: Split) -> dict[str, Any]:
        return self._member.record_settings(split)

    def loss_settings(self) -> dict[str, Any]:
        return self._member.loss_settings()

    def read_rows(self, split: Split) -> Iterator[Row]:
        return self._member.read_rows(split)

    def rows_to_teach(self) -> Iterator[Row]:
        return self._member.rows_to_teach()

    def row_of(self, member: Member, example: Any) -> Row:
        return vars(example)

    def examples_of(self, member: Member, rows: Iterable[Row]) -> Iterator[Any]:
        # A guess is nobody's label: no report counts it, and its row may yet be labelled and scored.
        return (member.load_example(row) for row in rows if row.get(LESSON, {}).get("kind") != GUESSED)

    def featurize(self, rows: Sequence[Row], encoder: TextEncoder) -> Iterable[Featurized]:
        return self._member.featurize(rows, encoder)

    def copies(self, counts: Mapping[str, float]) -> list[int]:
        return [1]

    def take_counts(self, counts: Mapping[str, float]) -> None:
        self._member.take_counts(counts)

    def create_head(self) -> Head:
        return self._member.create_head()

    def vary_record(self, record: Record, key: int) -> Record:
        return self._member.vary_record(record, key)

    def by_member(self, joined: Joined) -> Iterator[tuple[Member, Joined]]:
        yield self._member, ((self._member.load_example(row), windows) for row, windows in joined)

    def metric_names(self) -> Sequence[str]:
        return self._member.task.metric_names()

    def is_higher_better(self, metric_name: str) -> bool:
        return self._member.task.is_higher_better(metric_name)

    def joined_results(self, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        (own,) = results
        return own
