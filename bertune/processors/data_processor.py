"""The original's `InputExample` and `DataProcessor`."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bertune import storage
from bertune.data.readers.text_files import TextFile


@dataclass
class InputExample:
    """A text or a pair. `label` is None where it is not known."""

    guid: Any
    text_a: str
    text_b: str | None = None
    label: Any = None


@dataclass
class TableExample(InputExample):
    """With other `cells` of its row, by their columns' names, and how much it counts in training."""

    cells: dict[str, Any] = field(default_factory=dict)
    weight: float | None = None


class DataProcessor:
    """A classification data set, as google-research/bert describes one."""

    def get_train_examples(self, data_dir: str) -> Sequence[InputExample]:
        raise NotImplementedError

    def get_dev_examples(self, data_dir: str) -> Sequence[InputExample]:
        raise NotImplementedError

    def get_test_examples(self, data_dir: str) -> Sequence[InputExample]:
        raise NotImplementedError

    def get_labels(self) -> Sequence[Any]:
        raise NotImplementedError

    def get_examples_from_file(self, path: str, set_type: str) -> Sequence[InputExample]:
        """Optional: serves `--train_file`, `--dev_file` and `--predict_from_file`. `set_type` is train, dev or test."""
        raise NotImplementedError

    @classmethod
    def _read_tsv(cls, input_file: storage.PathLike, quotechar: str | None = None) -> list[list[str]]:
        """The file's rows, header included. Blank lines are left out."""
        lines = (line for _, line in TextFile(storage.local_path(input_file)).lines())
        if quotechar is None:
            return [line.split("\t") for line in lines if line]
        return [row for row in csv.reader((line + "\n" for line in lines), delimiter="\t", quotechar=quotechar) if row]
