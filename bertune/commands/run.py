"""`bertune run`: finds the devices, locks the folder, and runs the job once, or once for each fold or trial."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from bertune import storage
from bertune.commands.folds import run_folds
from bertune.commands.trials import run_trials
from bertune.errors import InputError, RunError
from bertune.estimator import checkpoints
from bertune.estimator.train_and_evaluate import EVALUATOR_LOCK
from bertune.pipeline.hardware import Hardware, check_shares, find_hardware, job_role
from bertune.pipeline.job import prepare, run_job
from bertune.pipeline.prepared_job import Job
from bertune.pipeline.progress import Progress
from bertune.pipeline.scoring import Evaluation
from bertune.pipeline.timing.probe import measured_speed
from bertune.runs.recipe_facts import default_recipe
from bertune.runs.run_folder import RunFolder, release_unused
from bertune.runs.run_settings import RunSettings
from bertune.runs.saved_run import SavedRun
from bertune.runs.timing.budget import Clock
from bertune.storage import checkpoint_files

Results = dict[str, Any]

_CHANGING_NO_RESULT = {
    "output_dir",
    "do_train",
    "do_eval",
    "do_predict",
    "predict_from_file",
    "predictions_file",
    "probability_columns",
    "recipe",
}

_log = logging.getLogger(__name__)


def run(settings: RunSettings, progress: Progress | None = None) -> Results | None:
    """Returns the evaluation's results, if this process made one."""
    settings.check()
    progress = progress or Progress()
    began = progress.began or time.monotonic()
    # Starting a TPU resets it, so a second command must be refused before that can end the first.
    with _locked(settings.output_dir, job_role(settings)) if settings.devices.use_tpu else contextlib.nullcontext():
        return _run_on(find_hardware(settings), settings, progress, began)


def _locked(folder: Path, role: str | None) -> contextlib.AbstractContextManager[None]:
    return storage.exclusive_use(folder, EVALUATOR_LOCK if role == "evaluator" else ".lock")


def _run_on(hardware: Hardware, settings: RunSettings, progress: Progress, began: float) -> Results | None:
    folder, clocks = settings.output_dir, _clocks(settings, hardware, began)
    # The recipe may yet choose a batch that is left out. One that is given is refused before any model is fetched.
    if "train_batch_size" in settings.given_values():
        check_shares(settings, hardware)
    first_fold, first_trial = RunFolder(folder).fold(1), RunFolder(folder).trial(1)
    if settings.do_train and not settings.recipe and (settings.trials.num_folds or settings.trials.num_trials):
        # The later ones are as the first began.
        first = first_fold if settings.trials.num_folds else first_trial
        settings = settings.with_flags({"recipe": default_recipe(settings, first)})
    if settings.trials.num_folds:
        if SavedRun.read(folder) or not (hardware.owns_output and hardware.reports and hardware.workers.count == 1):
            raise InputError("`num_folds` needs an `output_dir` that holds no single run, and one job on one host.")
        return run_folds(settings, lambda fold: _run_once(fold, hardware, progress, next(clocks)))
    if first_fold.holds_run():
        raise InputError(f"{folder} holds folds. Pass `num_folds`, or `output_dir={first_fold.path}`.")
    if settings.trials.num_trials:
        if SavedRun.read(folder):
            raise InputError(f"{folder} holds a single run. Give the trials another `output_dir`.")
        return run_trials(settings, hardware, lambda trial: _run_once(trial, hardware, progress, next(clocks)))
    if first_trial.holds_run():
        raise InputError(f"{folder} holds trials. Pass `num_trials`, or `output_dir={first_trial.path}`.")
    if kept := _kept_results(settings):
        if settings.do_predict:
            _run_once(dataclasses.replace(settings, do_eval=False), hardware, progress, next(clocks))
        return kept
    evaluation = _run_once(settings, hardware, progress, next(clocks))
    return evaluation.results if evaluation else None


def _clocks(settings: RunSettings, hardware: Hardware, began: float) -> Iterator[Clock]:
    """One for each fold or trial, which starts when it is asked for. They share the budget equally."""
    runs, seconds = settings.trials.num_folds or settings.trials.num_trials or 1, settings.time_budget
    if seconds is not None and (hardware.role or hardware.workers.count > 1):
        raise InputError("`time_budget` is for one job on one host, since each would time itself. Leave it out.")
    measure = functools.partial(measured_speed, hardware.kind)
    if runs == 1:
        yield Clock(began, seconds, measure)
        return
    share = None if seconds is None else (seconds - (time.monotonic() - began)) / runs
    for _ in range(runs):
        yield Clock(time.monotonic(), share, measure, runs)


def _kept_results(settings: RunSettings) -> Results | None:
    """An estimator that was saved without its rows cannot score them again, but has what they scored."""
    inputs, path = settings.inputs, RunFolder(settings.output_dir).results_file
    names_rows = inputs.dev_file or inputs.train_file or inputs.data_dir or settings.batches.records_dir
    if settings.do_train or not settings.do_eval or names_rows:
        return None
    saved = SavedRun.read(settings.output_dir)
    if not (saved and saved.is_without_rows):
        return None
    if settings.given_values().keys() - _CHANGING_NO_RESULT or not path.is_file():
        raise InputError(f"{settings.output_dir} was saved without its rows. Pass `dev_file`.")
    _log.info("The model was saved without its dev rows, and these are their results. `dev_file` scores others.")
    return storage.read_json_object(path)


def _run_once(settings: RunSettings, hardware: Hardware, progress: Progress, clock: Clock) -> Evaluation | None:
    folder = settings.output_dir
    workers = hardware.workers
    with contextlib.ExitStack() as stack:
        stack.enter_context(_explained_exhaustion())
        if workers.is_chief:
            stack.enter_context(_locked(folder, hardware.role))
        storage.fetch(folder)
        for own in (folder, RunFolder(folder).records):
            storage.remove_drafts(own)
        workers.check_shared(folder, [storage.fetch(path) for path in settings.input_paths()])
        job = prepare(settings, progress, hardware.owns_output, hardware, clock)
        workers.check_same(job.fingerprint(), "data or flags")
        _log.info("%s", " ".join([hardware.describe(job.settings.devices.precision), *_announcement(job)]))
        evaluation = run_job(job)
        # Where another job evaluates, its files may be yet to come.
        if hardware.owns_output and hardware.reports:
            release_unused(folder)
        if workers.is_chief:
            storage.sync(folder)
    workers.wait_for_all()
    return evaluation


def _announcement(job: Job) -> list[str]:
    """Nothing where this process has no step to take."""
    if job.timing is None or job.hardware.role == "evaluator":
        return []
    checkpoint = checkpoint_files.latest_checkpoint(job.folder.path)
    steps = job.num_train_steps - (checkpoints.saved_step(checkpoint) if checkpoint else 0)
    return [job.timing.announcement(job.settings, steps)] if steps > 0 else []


@contextlib.contextmanager
def _explained_exhaustion() -> Iterator[None]:
    """TensorFlow has one error for a full disk and for full memory."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        problem = " ".join(error.message.split())
        if any(words in problem for words in ("No space left", "File too large", "quota exceeded")):
            raise RunError(f"The disk is full ({problem[:300]}). Make room, and the same command resumes.") from error
        raise RunError(
            "The device is out of memory. Raise `gradient_accumulation_steps`, add `gradient_checkpointing`, or lower "
            "`eval_batch_size` and `predict_batch_size`. None of them changes the results."
        ) from error
