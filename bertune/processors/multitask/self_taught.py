"""A task that is its own teacher: it trains on guesses for unlabelled rows, or on its labels' names."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bertune.data.features import HAS_LABEL, TEACHER_OUTPUTS
from bertune.errors import InputError
from bertune.processors.data_processor import InputExample
from bertune.processors.inputs import Split, TaskInputs, TaskSetup
from bertune.processors.labels import read_label_list
from bertune.processors.multitask.class_names import class_texts
from bertune.processors.multitask.guesses import Guess, write_guesses
from bertune.processors.multitask.members import GUESSED, GUESSED_RECORDS, LESSON, Member, Row
from bertune.processors.task import Featurized, Head, Task
from bertune.processors.text_encoder import TextEncoder

# The keys of a run's notes that say what became of its unlabelled rows, and that it had no labelled ones.
GUESSING, FROM_NAMES = "guessing", "is_from_names"

_MOST_COPIES = 12


def copies_of_labelled(labelled: int, guessed: int) -> int:
    """How often a pass shows each labelled row, so that the guesses do not drown them."""
    return min(max(round(guessed / labelled), 1), _MOST_COPIES)


class SelfTaught(Member):
    """Until it is given `guesses`, its rows, its records and its head are the task's own.

    Attributes:
        outcome: What the guessing found, in JSON values.
    """

    def __init__(self, task_name: str, task: Task, inputs: TaskInputs) -> None:
        super().__init__(None, task_name, task, inputs)
        self.options |= {"unlabelled_file"}
        self.guesses: Sequence[Guess] = ()
        self.outcome: dict[str, Any] | None = None
        self._unlabelled_digest: str | None = None

    def prepare(self, setup: TaskSetup) -> None:
        is_new_from_names = setup.is_training and setup.inputs.has_only_names
        if is_new_from_names:
            _refuse_what_needs_rows(setup)
        super().prepare(setup)
        saved = setup.saved or {}
        self.outcome, self.is_from_names = saved.get(GUESSING), is_new_from_names or saved.get(FROM_NAMES, False)
        if is_new_from_names and not self.named_examples():
            raise InputError(
                f"{setup.inputs.options.labels_file}: with no `train_file`, each label needs a name or a description "
                "in words. Write one after the label and a tab."
            )

    def notes(self) -> dict[str, Any]:
        own = {GUESSING: self.outcome, FROM_NAMES: self.is_from_names}
        return super().notes() | {name: value for name, value in own.items() if value}

    def write_files(self, folder: Path) -> None:
        super().write_files(folder)
        if self.guesses:
            write_guesses(folder, self.guesses)

    def loss_settings(self) -> dict[str, Any]:
        digest = self._unlabelled_digest
        return super().loss_settings() | ({"unlabelled_rows_sha256": digest} if digest else {})

    def named_examples(self) -> list[InputExample]:
        has_lists = self.task.answer.has_several_labels
        return [
            InputExample(f"name-{number}", text, label=[label] if has_lists else label)
            for number, (text, label) in enumerate(class_texts(self.describe()["labels"], self.inputs), 1)
        ]

    def read_examples(self, split: Split) -> Iterable[Any]:
        if split is Split.TRAIN and self.inputs.has_only_names:
            return self.named_examples()
        return super().read_examples(split)

    def unlabelled_examples(self) -> Iterator[InputExample]:
        """Those of the training files that have no label, and those of `unlabelled_file`."""
        digest, number = hashlib.sha256(), 0
        examples = itertools.chain(self.task.unlabelled_examples(), self._of_unlabelled_file())
        for number, example in enumerate(examples, 1):
            digest.update(json.dumps([example.text_a, example.text_b]).encode())
            yield InputExample(f"unlabelled-{number}", example.text_a, example.text_b)
        self._unlabelled_digest = digest.hexdigest() if number else None

    def _of_unlabelled_file(self) -> Iterator[InputExample]:
        if (path := self.inputs.options.unlabelled_file) is None:
            return
        has_text = False
        for example in self.task.read_examples(Split.TEST, self.inputs.reading_from(Split.TEST, path)):
            if example.text_b and self.inputs.has_only_names:
                raise InputError(f"{path}: has pairs, and a name tells only of one text. Pass `train_file`.")
            has_text = has_text or bool(example.text_a.strip())
            yield example
        if not has_text:
            raise InputError(f"{path}: holds no examples. Check `unlabelled_file`.")

    def read_rows(self, split: Split) -> Iterator[Row]:
        if split is not Split.TRAIN or not self.guesses:
            yield from super().read_rows(split)
            return
        yield from ({**row, LESSON: {"kind": "read", "teacher": {}}} for row in super().read_rows(split))
        for guess in self.guesses:
            example = InputExample(guess.id, guess.text, guess.text_pair)
            yield {**vars(example), LESSON: {"kind": GUESSED, "teacher": guess.guessed}}

    def featurize(self, rows: Sequence[Row], encoder: TextEncoder) -> Iterator[Featurized]:
        for row, featurized in zip(rows, super().featurize(rows, encoder), strict=True):
            if (lesson := row.get(LESSON)) is None:
                yield featurized
                continue
            is_guessed, targets = lesson["kind"] == GUESSED, lesson["teacher"]
            outputs = [targets.get(label, 0.0) for label in self.describe()["labels"]]
            records = [{**x, TEACHER_OUTPUTS: outputs, HAS_LABEL: int(not is_guessed)} for x in featurized.records]
            counts = {GUESSED: 1, GUESSED_RECORDS: len(records)} if is_guessed else {}
            yield featurized._replace(records=records, counts={**(featurized.counts or {}), **counts})

    def unweighted_head(self) -> Head:
        from bertune.modeling.heads import PooledHead
        from bertune.modeling.heads.mixture_heads import DistillingHead

        head = self.task.create_head()
        return DistillingHead(head, teacher_weight=0.0) if self.guesses and isinstance(head, PooledHead) else head


def _refuse_what_needs_rows(setup: TaskSetup) -> None:
    options = setup.inputs.options
    for name in ("more_train_files", "feature_columns", "weight_column", "class_weights"):
        if getattr(options, name) and (name != "class_weights" or options.class_weights == "balanced"):
            raise InputError(f"`{name}={getattr(options, name)}` needs `train_file`. Add that, or leave it out.")
    if options.dev_fraction or options.dev_fold or (setup.is_evaluating and setup.inputs.dev_file is None):
        raise InputError("With no `train_file` there are no labelled rows to hold out. To score, pass `dev_file`.")
    if len(read_label_list(options.labels_file, setup.inputs.reading.encoding)) < 2:
        raise InputError(f"{options.labels_file}: lists fewer than two labels. Put each on a line of its own.")
