"""The files in which an estimator gives its rows to the runner, and a run on them."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bertune import storage
from bertune.api.fitting import run_with
from bertune.api.run_files import ROWS_FOLDER
from bertune.data.readers.tools.unmarked import KEEP

_REMEDIES_IN_PYTHON = {
    "To keep them, list them in `labels_file`.": "To keep them, give some rows of each.",
    "does not take `weight_column`": "does not take sample_weight",
    "`unlabelled_file` is of no use": "Rows with a missing label are of no use",
    "also has `feature_columns`. Leave it out.": "also has `feature_columns`. Remove them.",
    "check `weight_column`": "check sample_weight",
}


class RowFile(NamedTuple):
    """A file yet to be written. It is named for its content, so it never replaces the rows of another fit."""

    name: str
    lines: list[str]

    @classmethod
    def of_rows(cls, texts: Sequence[Mapping[str, Any]], labels: Sequence[Any]) -> "RowFile":
        """A row whose label is None leaves a blank line, so that a message's line still tells its index."""
        pairs = enumerate(zip(texts, labels, strict=True))
        lines = ["" if label is None else json.dumps({"id": x, **own, "label": label}) for x, (own, label) in pairs]
        return cls(f"{storage.value_digest(lines)[:8]}.jsonl", lines)

    @classmethod
    def of_unlabelled(cls, texts: Sequence[Mapping[str, Any]], labels: Sequence[Any]) -> "RowFile":
        """The rows that `of_rows` leaves out."""
        pairs = enumerate(zip(texts, labels, strict=True))
        lines = [json.dumps({"id": index, **own}) for index, (own, label) in pairs if label is None]
        return cls(f"unlabelled-{storage.value_digest(lines)[:8]}.jsonl", lines)

    @classmethod
    def of_labels(cls, names: Sequence[str]) -> "RowFile":
        return cls(f"labels-{storage.value_digest(names)[:8]}.json", [json.dumps(names)])

    def write(self, folder: Path) -> Path:
        path = folder / ROWS_FOLDER / self.name
        storage.write_lines(path, self.lines)
        return path


def run_on(
    files: Mapping[str, Path],
    folder: Path,
    facts: Mapping[str, Any],
    settings: Mapping[str, Any],
    remarks: Sequence[str] = (),
) -> None:
    """`files` are by their flags. Messages name a row by its index, since the caller knows of no file."""

    def reword(message: str) -> str:
        for flag, path in files.items():
            name = {"dev_file": "the dev rows", "unlabelled_file": "the unlabelled rows"}.get(flag, "the rows")
            shown = re.escape(storage.shown(path))
            message = re.sub(rf"{shown}:(\d+)", lambda x, name=name: f"Index {int(x[1]) - 1} of {name}", message)  # type: ignore[misc]
            message = re.sub(shown, name.capitalize(), message)
        for of_the_command, in_python in _REMEDIES_IN_PYTHON.items():
            message = message.replace(of_the_command, in_python)
        return message

    values = {**settings, **files, "output_dir": storage.shown(folder), "task_name": facts["task_name"]}
    values |= {"text_column": "text", "label_column": "label", "id_column": "id", "footer": False}
    values["unmarked_rows"] = KEEP
    values["text_pair_column"] = "text_pair" if facts["is_pair"] else None
    verbose = values.pop("verbose")
    run_with(values, verbose, reword, remarks)
