"""Where a task's examples are, and the flags that tasks read."""

import dataclasses
import enum
import re
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bertune import storage
from bertune.data.readers.read_options import ColumnChoice, ReadOptions
from bertune.errors import InputError, listing
from bertune.processors.text_encoder import TextEncoder
from bertune.settings import Settings, is_declared, setting

Options = TypeVar("Options", bound=Settings)


class Split(enum.Enum):
    """The values are the stems of the original's record files."""

    TRAIN = "train"
    DEV = "eval"
    TEST = "predict"

    @property
    def title(self) -> str:
        return self.name.lower()

    @property
    def file_flag(self) -> str:
        return "predict_from_file" if self is Split.TEST else f"{self.title}_file"

    @property
    def padded_file_name(self) -> str:
        return f"{self.value}.tf_record"


_STEMS = {Split.TRAIN: "train(ing)?", Split.DEV: "dev|val|valid|validation|eval", Split.TEST: "test"}
_NOT_DATA = re.compile(r"^[.~]|\.(tf_record|py|md|log)$")


class MissingSplitError(InputError):
    """Nothing that was given holds the split."""


class TrainFilesOptions(Settings):
    """Tasks that read your own files."""

    more_train_files: str | None = setting(None, "Comma-separated files to train on too. Repeating train_file sets it.")


class TaskOptions(types.SimpleNamespace):
    """The tasks' own options that were given. One that was not is None, and `TaskSetup.settled` gives its default."""

    def __init__(self, **values: Any) -> None:
        super().__init__(**{name: value for name, value in values.items() if value is not None})

    def __getattr__(self, name: str) -> Any:
        if not is_declared(name):
            raise AttributeError(f"No task has an option called {name}.")
        return None


class TaskInputs(Settings):
    """Data."""

    data_dir: Path | None = setting(
        None, "The task's folder. With several tasks, the folder of their folders.", common=True
    )
    train_file: Path | None = setting(None, "Train on this file instead of the one in data_dir.", common=True)
    dev_file: Path | None = setting(None, "Score this file instead of the one in data_dir.", common=True)
    predict_from_file: Path | None = setting(
        None, "Predict this file instead of the test set.", aliases=["predict_file"], common=True
    )
    reading: ReadOptions = ReadOptions()
    columns: ColumnChoice = ColumnChoice()
    options: TaskOptions = dataclasses.field(default_factory=TaskOptions)

    def given_options(self) -> list[str]:
        groups = (self.reading, self.columns, self.options)
        return [name for group in groups for name, value in vars(group).items() if value is not None]

    @property
    def has_only_names(self) -> bool:
        """Whether the labels are listed, and no rows are given to learn them from."""
        return self.options.labels_file is not None and self.train_file is None and self.data_dir is None

    def given_file(self, split: Split) -> Path | None:
        return getattr(self, split.file_flag)

    def reading_from(self, split: Split, path: Path, more_train_files: Sequence[str] = ()) -> "TaskInputs":
        """Those with which the task reads another file as it would this split. The run's own stay as they are."""
        options = TaskOptions(**vars(self.options) | {"more_train_files": ",".join(more_train_files) or None})
        values: dict[str, Any] = {**vars(self), split.file_flag: path, "options": options}
        return TaskInputs(**values)

    def more_train_files(self) -> list[Path]:
        return [storage.local_path(name) for name in (self.options.more_train_files or "").split(",") if name]

    def folder(self, split: Split) -> Path:
        if self.data_dir is None:
            raise MissingSplitError(f"No {split.title} data was given. Pass `data_dir` or `{split.file_flag}`.")
        if not self.data_dir.is_dir():
            raise InputError(
                f"{self.data_dir}: no such folder. Check `data_dir`; a file is given as `{split.file_flag}`."
            )
        return self.data_dir

    def find(self, split: Split, *names: str) -> Path | None:
        """The file given for the split, or else the first of `names` that is in `data_dir`."""
        return self.given_file(split) or self.find_in_folder(split, *names)

    def find_in_folder(self, split: Split, *names: str) -> Path | None:
        """The first of `names` that is in `data_dir`, gzipped or not."""
        if self.data_dir is None:
            return None
        paths = (self.folder(split) / (name + ending) for name in names for ending in ("", ".gz"))
        return next((path for path in paths if path.exists()), None)

    def find_by_stem(self, split: Split) -> Path | None:
        """The file given, or else that of `data_dir` named for the split: `train.csv` before `my_train_2.csv`."""
        if self.given_file(split) is not None or self.data_dir is None:
            return self.given_file(split)
        paths = sorted(path for path in self.folder(split).iterdir() if not _NOT_DATA.search(path.name))
        for pattern in (rf"^({_STEMS[split]})(\.\w+)?(\.gz)?$", rf"(?<![a-z])({_STEMS[split]})(?![a-z])"):
            found = [path for path in paths if re.search(pattern, path.name.lower())]
            if len(found) > 1:
                names = listing(path.name for path in found)
                raise InputError(
                    f"{self.data_dir}: {names} could each be the {split.title} set. Pass `{split.file_flag}`."
                )
            if found:
                return found[0]
        return None

    def file(self, split: Split, *names: str) -> Path:
        """As `find`, and raises if there is none."""
        path = self.find(split, *names)
        if path is None:
            missing = self.folder(split) / names[0]
            raise MissingSplitError(f"{missing}: no such file. Check `data_dir`, or pass `{split.file_flag}`.")
        return path


@dataclass(frozen=True)
class TaskSetup:
    """What a processor is told before it reads. `saved` is its `describe()` and `notes()` from training, if any.

    `checkpoint_outputs` is the size of the classifier in `init_checkpoint`, if nothing is saved and it has one.
    `reads_files` is false when the records are ready in `records_dir`. `is_original` means that the weights are a TF1
    checkpoint that bertune did not train. `parent` is as `saved`, of the trained model that training starts from.
    `may_tune` lets the task choose a threshold on dev unasked: only training may change a model's answers.
    `published` reads what a model of sentence-transformers does to a text before it is tokenized.
    `folder` has the task's own files, where `saved` is of a trained model.
    """

    inputs: TaskInputs
    encoder: TextEncoder
    saved: Mapping[str, Any] | None = None
    is_training: bool = False
    is_evaluating: bool = False
    seed: int = 0
    checkpoint_outputs: int | None = None
    reads_files: bool = True
    is_original: bool = False
    eval_batch_size: int = 8
    parent: Mapping[str, Any] | None = None
    may_tune: bool = False
    published: Callable[[], Mapping[str, Any]] = dict
    folder: Path | None = None

    def settled(self, options_class: type[Options]) -> Options:
        """A task's options: each as it was given, or else as it was saved, or else its default."""
        values = {}
        for name, declared in options_class.declared.items():
            if (given := getattr(self.inputs.options, name)) is not None:
                values[name] = given
            elif declared.remembered and self.saved:
                saved = self.saved.get(name, declared.before)
                values[name] = storage.mapped_path(saved) if saved and declared.kind is Path else saved
        return options_class(**values)


READING_OPTIONS = frozenset(vars(ReadOptions()))
COLUMN_OPTIONS = frozenset(vars(ColumnChoice()))
