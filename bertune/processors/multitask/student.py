"""A task for whole texts whose training set has more than its file: swapped pairs, unlabelled text, a teacher."""

import dataclasses
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bertune.data.features import HAS_LABEL, TEACHER_OUTPUTS
from bertune.errors import InputError, excerpt, listing
from bertune.processors.inputs import Split, TaskInputs, TaskSetup
from bertune.processors.lineage import example_keys
from bertune.processors.multitask.members import GUESSED, LESSON, Member, Row
from bertune.processors.multitask.self_taught import SelfTaught
from bertune.processors.multitask.teacher_outputs import TeacherOutputs, find_teacher
from bertune.processors.task import Featurized, Head, Task
from bertune.processors.text_encoder import TextEncoder
from bertune.processors.texts.generic import SentenceProcessor
from bertune.settings import Settings, setting

COUNTED = {
    "swapped": "of them are swapped pairs",
    "unlabelled": "of them have no label",
    GUESSED: "of them have a label that the model guessed",
}

_log = logging.getLogger(__name__)


class StudentOptions(Settings):
    """Teachers, for tasks with one answer for a text."""

    teachers: str | None = setting(
        None, "A run that had write_distill_outputs, or one for each task: rte=DIR,mrpc=DIR."
    )
    teacher_annealing: bool = setting(True, "Move the target from the teacher's outputs to the labels.")
    distill_weight: float = setting(
        0.5, "The teacher's fixed share of the target. Giving it turns annealing off.", 0, 1
    )
    unlabelled_file: Path | None = setting(None, "Texts to learn from too, by the model's own guesses or a teacher's.")
    double_unordered: bool = setting(False, "Train on each pair of a symmetric task swapped, too.")


def student_options(task: Task) -> set[str]:
    if not task.answer.is_of_whole_text:
        return set()
    return StudentOptions.declared.keys() - (
        {"double_unordered"} if getattr(task, "is_symmetric", None) is False else set()
    )


def create_member(scope: str | None, task_name: str, task: Task, inputs: TaskInputs, teaches: bool = False) -> Member:
    """One that `teaches` answers its unlabelled texts for a student, and does not learn from them."""
    asked = student_options(task) & vars(inputs.options).keys()
    if task.can_guess_labels and not (scope or teaches or asked - {"unlabelled_file"}):
        return SelfTaught(task_name, task, inputs)
    return (Student if asked else Member)(scope, task_name, task, inputs)


def teachers_by_task(flag: str, names: Sequence[str]) -> dict[str, str]:
    """`--teachers` is `rte=DIR,mrpc=DIR`, or one folder for all of `names`."""
    if not re.match(r"[\w-]+=", flag):
        return dict.fromkeys(names, flag)
    by_case = {name.casefold(): name for name in names}
    pairs = [item.split("=", 1) for item in re.split(r",(?=[\w-]+=)", flag)]
    if unknown := [name for name, _ in pairs if name.casefold() not in by_case]:
        raise InputError(f"`teachers` names {listing(unknown)}. The tasks that can be taught are: {listing(names)}.")
    return {by_case[name.casefold()]: place for name, place in pairs}


class Student(Member):
    """Each row of its training set has a lesson: the example's kind, and the teacher's outputs for it."""

    task: SentenceProcessor

    def __init__(self, scope: str | None, task_name: str, task: Task, inputs: TaskInputs) -> None:
        super().__init__(scope, task_name, task, inputs)
        self.options |= student_options(task)
        given, self._name = inputs.options, scope or task_name.lower()
        self._teacher = teachers_by_task(given.teachers, [self._name])[self._name] if given.teachers else None
        if self._teacher is None and (given.distill_weight is not None or given.teacher_annealing is not None):
            raise InputError("`distill_weight` and `teacher_annealing` need `teachers`. Add that, or leave them out.")
        if given.distill_weight is not None and given.teacher_annealing:
            raise InputError("`distill_weight` is fixed, and `teacher_annealing` moves it. Leave one of them out.")

    def prepare(self, setup: TaskSetup) -> None:
        super().prepare(setup)
        self._lessons = setup.settled(StudentOptions)
        is_fixed = self.inputs.options.distill_weight is not None or not self._lessons.teacher_annealing
        self._teacher_weight = self._lessons.distill_weight if is_fixed else None

    def record_settings(self, split: Split) -> dict[str, Any]:
        is_taught = split is Split.TRAIN and self._teacher is not None
        return super().record_settings(split) | ({"teachers": "given"} if is_taught else {})

    def loss_settings(self) -> dict[str, Any]:
        return super().loss_settings() | {"distill_weight": self._teacher_weight}

    def read_rows(self, split: Split) -> Iterator[Row]:
        if split is not Split.TRAIN:
            yield from super().read_rows(split)
            return
        task = self.task.describe()
        teacher = TeacherOutputs(find_teacher(self._teacher, self._name), task) if self._teacher else None
        for kind, example, *likes in self._training_set(with_unlabelled=teacher is not None):
            outputs = teacher.of(example, *likes) if teacher else None
            if outputs and task["head"] == "regression":
                outputs = [self.task.target(outputs[0])]
            yield {**vars(example), LESSON: {"kind": kind, "teacher": outputs}}

    def rows_to_teach(self) -> Iterator[Row]:
        return (vars(example) for _, example, *_ in self._training_set(with_unlabelled=True))

    def _training_set(self, with_unlabelled: bool) -> Iterator[tuple[Any, ...]]:
        """Each example's kind, the example, and any other whose answer is the same."""
        for example in self.read_examples(Split.TRAIN):
            yield "read", example
            if self._lessons.double_unordered:
                if example.text_b is None:
                    raise InputError(f"The example {excerpt(example.guid)} has one text. Leave out `double_unordered`.")
                texts = {"text_a": example.text_b, "text_b": example.text_a}
                yield "swapped", dataclasses.replace(example, guid=f"{example.guid}-swapped", **texts), example
        if with_unlabelled and (path := self._lessons.unlabelled_file):
            examples = self.task.read_examples(Split.TEST, self.inputs.reading_from(Split.TEST, path))
            # A file to predict keeps its blank rows, and there is nothing to learn from those.
            examples = (example for example in examples if example.text_a.strip() or example.text_b)
            number, held_out = 0, 0
            for number, example in enumerate(examples, 1):
                if self.division.keys.isdisjoint(example_keys(self.task, example)):
                    yield "unlabelled", dataclasses.replace(example, guid=f"unlabelled-{number}", label=None)
                else:
                    held_out += 1
            if held_out:
                _log.info("%s: %d texts are in the held-out dev set, and so are not trained on.", path, held_out)
            if not number:
                raise InputError(f"{path}: holds no examples. Check `unlabelled_file`.")

    def featurize(self, rows: Sequence[Row], encoder: TextEncoder) -> Iterator[Featurized]:
        for row, featurized in zip(rows, super().featurize(rows, encoder), strict=True):
            if (lesson := row.get(LESSON)) is None:
                yield featurized
                continue
            more = {TEACHER_OUTPUTS: lesson["teacher"], HAS_LABEL: int(row["label"] is not None)}
            records = [{**record, **more} for record in featurized.records]
            yield featurized._replace(records=records, counts={**(featurized.counts or {}), lesson["kind"]: 1})

    def unweighted_head(self) -> Head:
        from bertune.modeling.heads import PooledHead
        from bertune.modeling.heads.mixture_heads import DistillingHead

        head = self.task.create_head()
        if self._teacher is None:
            return head
        if not isinstance(head, PooledHead):
            raise InputError(
                f"The task {self._name} has a head of its own, which cannot be taught. Leave out `teachers`."
            )
        return DistillingHead(head, self._teacher_weight)
