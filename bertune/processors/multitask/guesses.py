"""`guessed_labels.jsonl`: the unlabelled rows that a run trains on, each with the label that was guessed for it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bertune import storage
from bertune.errors import InputError

FORMAT_VERSION = 1
FILE_NAME = "guessed_labels.jsonl"


class Guess(NamedTuple):
    """`guessed` is the target of training: a share for each label that has one, the likeliest first."""

    id: str
    text: str
    text_pair: str | None
    guessed: dict[str, float]


def write_guesses(folder: Path, guesses: Sequence[Guess]) -> None:
    rows = ({**guess._asdict(), "format_version": FORMAT_VERSION} for guess in guesses)
    storage.write_lines(folder / FILE_NAME, map(json.dumps, rows))


def read_guesses(folder: Path) -> list[Guess]:
    """Another machine would guess a little otherwise, and a run must go on with the rows that it began with."""
    path, guesses = storage.fetch(folder / FILE_NAME), []
    try:
        for line in path.read_bytes().splitlines():
            row = json.loads(line)
            guesses.append(Guess(row["id"], row["text"], row["text_pair"], dict(row["guessed"])))
            storage.check_format_version(path, row, FORMAT_VERSION)
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{path}: is missing or damaged, and the run trains on it. Restore it, or use a new `output_dir`."
        ) from None
    return guesses
