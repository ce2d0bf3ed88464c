"""What the readers of a user's own data share: finding a split's file, and counting the rows that are left out."""

import abc
import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bertune.data.readers.labelled_tables import log_left_out
from bertune.processors.inputs import MissingSplitError, Split, TaskInputs, TaskSetup
from bertune.processors.labels import LabelSet
from bertune.processors.task import Prediction, Task

# An example whose labels are not yet checked, and the file and line it came from.
Placed = tuple[str, Any]
Results = Iterable[tuple[Any, Prediction]]


class Reader(abc.ABC):
    """One format of files, for one run.

    Attributes:
        labels: The task's, once it has settled them. Some files can only be understood by them.
    """

    def __init__(self, setup: TaskSetup) -> None:
        self.setup = setup
        self.labels: LabelSet | None = None
        self._settles_doubts = setup.saved is None or setup.saved.get("settles_doubts", False)
        self._skipped: collections.Counter[str] = collections.Counter()

    @abc.abstractmethod
    def read_file(self, path: Path, split: Split) -> Iterable[Placed]:
        """Examples with their labels as the file spells them. One with no `guid` is given its number later."""

    def unlabelled_examples(self) -> Iterator[Any]:
        """Those that `read_file` has passed over in the training files, since they have no label yet."""
        return iter(())

    def find_file(self, split: Split, inputs: TaskInputs) -> Path | None:
        """The split's file or folder, if there is one."""
        return inputs.find_by_stem(split)

    def expected_name(self, split: Split) -> str:
        return f"{split.title}.*"

    def file(self, split: Split, inputs: TaskInputs) -> Path:
        """As `find_file`, and raises if there is none."""
        path = self.find_file(split, inputs)
        if path is None:
            missing = inputs.folder(split) / self.expected_name(split)
            raise MissingSplitError(f"{missing}: no such file. Check `data_dir`, or pass `{split.file_flag}`.")
        return path

    def start_pass(self, split: Split, inputs: TaskInputs) -> list[Path]:
        """All of the split's files. Training rows that are left out are counted anew."""
        paths = [self.file(split, inputs)]
        if split is Split.TRAIN:
            paths += inputs.more_train_files()
            self._skipped.clear()
        return paths

    def label_list(self) -> Path | None:
        """The file that lists the labels. Without one, they are learned."""
        return self.setup.inputs.options.labels_file

    def notes(self) -> dict[str, Any]:
        """What a later command needs in order to read files in the same way."""
        return {"settles_doubts": self._settles_doubts}

    def settles_doubts(self, split: Split) -> bool:
        """A run that began by taking every row as an example goes on with those rows, and holds out the same ones."""
        return self._settles_doubts or (split is not Split.TRAIN and not self.setup.is_training)

    def takes_pairs(self) -> bool | None:
        """Whether an example has two texts. None where that is not known."""
        return None

    def columns(self) -> Mapping[str, Sequence[str]]:
        """The training file's columns for `text`, `text_pair` and `id`, where it has them."""
        return {}

    def write_answers(self, task: Task, output_dir: Path, results: Results) -> None:  # noqa: B027
        """Writes the files of answers that belong to the format."""

    # Rows that are left out are counted by the words that follow "rows" in the report.

    def left_out_of_training(self) -> Mapping[str, int]:
        return dict(self._skipped)

    def count_skipped(self, split: Split, counts: Mapping[str, int]) -> None:
        if split is Split.TRAIN:
            self._skipped.update(counts)

    def leave_out(self, path: Path, split: Split, counts: Mapping[str, int]) -> None:
        """As `count_skipped`, for rows of which the log has not yet told."""
        self.count_skipped(split, counts)
        log_left_out(path, counts)

    @contextlib.contextmanager
    def counting_nothing(self) -> Iterator[None]:
        """For a further pass over a file, whose rows are counted by the pass that it interrupts."""
        counted = self._skipped.copy()
        yield
        self._skipped = counted
