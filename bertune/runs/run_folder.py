"""The owner of an output folder: the names that commands write there, and which of them are bertune's to replace.

A command *claims* its names before it writes. A name that is in use by someone else's file is refused, and the others
are listed in the folder's `.bertune.json`, after which later commands may replace them. Names are glob patterns.
"""

import contextlib
import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bertune import storage
from bertune.errors import InputError, listing
from bertune.reports.trial_results import trial_folder
from bertune.storage import checkpoint_files

FORMAT_VERSION = 1
RUN_FILE = "run.json"

_CLAIMS_FILE = ".bertune.json"


def _of_each_task(*names: str) -> tuple[str, ...]:
    return (*names, *(f"tasks/*/{name}" for name in names))


RESULTS = _of_each_task(
    *("eval_results.txt", "report.html", "report.json", "eval_examples.jsonl", "results.txt", "results.json"),
    *("errors.csv", "calibration.json", "calibration_step_*.json", "eval_results.json"),
)
PREDICTIONS = (
    *_of_each_task(
        *("predictions.jsonl", "test_results.tsv", "predictions.conll", "predict_result.tsv", "test_result.tsv"),
        *("predictions.json", "nbest_predictions.json", "null_odds.json", "predictions.run"),
        *("scores.jsonl", "scores.info", "selected.tfrecord", "selected.info"),
        *("vectors.tfrecord", "vectors.info"),
    ),
    "glue_submission/*.tsv",
)
LESSONS = _of_each_task("distill_outputs.jsonl")
# Training moves earlier results aside, and so needs their names too.
TRAINING = (
    *("checkpoint", "train_log.jsonl", "seen_texts.npz", "training_ended.json", "eval/history.json"),
    *("guessed_labels.jsonl", "learning_curve.json", "export/best/*", "results_of_step_*/*", *RESULTS),
)
TABLE_MODELS = _of_each_task("table_model.npz")
TRIALS = ("results.txt", "results.json")
FOLDS = (*TRIALS, *_of_each_task("out_of_fold_predictions.jsonl", "likely_wrong_labels.csv"))
# A search keeps the answers of its first trial here.
FIRST_TRIAL = "first_trial"
SEARCH = ("best", FIRST_TRIAL, "trials", "tune.sqlite", "tune.json", "tune.html")
COMPARISON = ("comparison.json", "comparison.html")

# Names that no other file has, and so need no claim.
_GENERATED = (
    *("model.ckpt-*", "events.out.tfevents.*", "eval/events.out.tfevents.*", "eval_*/events.out.tfevents.*"),
    *(".lock*", _CLAIMS_FILE),
)
_MODEL_FILES = ("vocab.txt", "tokenizer.json", "bert_config.json", "config.json")
# What the original, or an Estimator of the user's own, leaves beside its checkpoints.
_OF_THE_ORIGINAL = (
    *("checkpoint", "eval_results.txt", "test_results.tsv", "predictions.json", "nbest_predictions.json"),
    *("null_odds.json", "train.tf_record", "eval.tf_record", "predict.tf_record"),
    *("eval/history.json", "training_ended.json"),
)
_KEPT_FOLDER = "before_bertune"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFolder:
    """Where each thing lies in a run's folder."""

    path: Path

    @property
    def run_file(self) -> Path:
        return self.path / RUN_FILE

    @property
    def records(self) -> Path:
        """The cache, unless a setting names another."""
        return self.path / "records"

    @property
    def caches(self) -> list[Path]:
        """Folds and trials share the one beside their folders."""
        return [self.records, RunFolder(self.path.parent).records]

    @property
    def train_log(self) -> Path:
        return self.path / "train_log.jsonl"

    @property
    def results_file(self) -> Path:
        return self.path / "eval_results.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def evaluations(self, name: str | None = None) -> Path:
        """`name` is that of a dev set other than the first."""
        return self.path / (f"eval_{name}" if name else "eval")

    def fold(self, number: int) -> "RunFolder":
        return RunFolder(self.path / f"fold_{number}")

    def trial(self, number: int) -> "RunFolder":
        return RunFolder(trial_folder(self.path, number))

    def holds_run(self) -> bool:
        return storage.fetch(self.run_file).exists()


def check_names(folder: Path, names: Sequence[str], inputs: Iterable[Path] = (), sign: str = RUN_FILE) -> None:
    """Refuses a command that would write over one of its `inputs`, or over a file that bertune did not write.

    `sign` names a JSON file of ours by which a folder of an earlier release is known. That has no list of claims.
    """
    storage.fetch(folder)
    sources = {path.resolve() for path in inputs}
    for path in _found(folder, names):
        if path.resolve() in sources:
            raise InputError(f"{path}: is an input, which this command would overwrite. Give another `output_dir`.")
    strangers = _strangers(folder, names, sign)
    if checkpoint_files.listed_checkpoints(folder):
        of_the_original = _found(folder, _OF_THE_ORIGINAL)
        strangers = [path for path in strangers if path not in of_the_original]
    if strangers:
        raise InputError(
            f"{folder}: has {listing((path.relative_to(folder) for path in strangers), 5)}, which bertune did not "
            "write and would replace. Move that away, or give another `output_dir`."
        )


def claim(folder: Path, names: Sequence[str], inputs: Iterable[Path] = (), sign: str = RUN_FILE) -> None:
    """As `check_names`, and from then on the names are bertune's."""
    check_names(folder, names, inputs, sign)
    claimed = _claimed(folder)
    if _is_of_earlier_release(folder, sign) or claimed >= {*names, sign}:
        return
    for path in _strangers(folder, names, sign):
        storage.copy_file(path, folder / _KEPT_FOLDER / path.relative_to(folder))
        _log.info("%s is kept in %s.", path, folder / _KEPT_FOLDER)
    _write_claims(folder, {*claimed, *names, sign})


def release_unused(folder: Path) -> None:
    """After a command's work. A file that comes later under a name which it did not use is someone else's."""
    claimed = _claimed(folder)
    if (used := {name for name in claimed if _found(folder, [name])}) != claimed:
        _write_claims(folder, used)


def set_results_aside(folder: Path) -> Path | None:
    """Moves a run's evaluation into a folder named for its step, and returns that."""
    if not (results := RunFolder(folder).results_file).is_file():
        return None
    try:
        step = storage.read_json_object(results).get("global_step", "unknown")
    except InputError:
        step = "unknown"
    aside = folder / f"results_of_step_{step}"
    # The file that shows that there is something to move goes last, in case the run is killed.
    for path in sorted(_found(folder, RESULTS), key=lambda path: path == results):
        storage.copy_file(path, aside / path.relative_to(folder))
        storage.remove(path)
    return aside


def delete_run(folder: Path) -> None:
    """Deletes what bertune wrote of a run on a disk. The folder stays if anything else is in it."""
    if not folder.is_dir():
        return
    names = _claimed(folder)
    if _is_of_earlier_release(folder, RUN_FILE):
        names = {RUN_FILE, *TRAINING, *PREDICTIONS, *_MODEL_FILES}
    for path in _found(folder, [*sorted(names), *_GENERATED]):
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    for path in [*sorted(folder.rglob("*"), reverse=True), folder]:
        with contextlib.suppress(OSError):
            path.rmdir()
    if folder.exists():
        _log.info("%s has files that bertune did not write, and they are kept.", folder)


def _found(folder: Path, names: Iterable[str]) -> list[Path]:
    return list(dict.fromkeys(path for name in names for path in sorted(folder.glob(name))))


def _claimed(folder: Path) -> set[str]:
    return set((storage.read_stored(folder / _CLAIMS_FILE, FORMAT_VERSION) or {}).get("names", ()))


def _write_claims(folder: Path, names: set[str]) -> None:
    storage.write_json(folder / _CLAIMS_FILE, {"format_version": FORMAT_VERSION, "names": sorted(names)})


def _strangers(folder: Path, names: Sequence[str], sign: str) -> list[Path]:
    if _is_of_earlier_release(folder, sign):
        return []
    claimed = _claimed(folder)
    return _found(folder, [name for name in names if name not in claimed])


def _is_of_earlier_release(folder: Path, sign: str) -> bool:
    if sign in _claimed(folder):
        return False
    try:
        return any("format_version" in storage.read_json_object(path) for path in folder.glob(sign))
    except InputError:
        return False
