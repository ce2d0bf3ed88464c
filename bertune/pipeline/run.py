"""One run of one task: prepare, train, evaluate, predict."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from bertune import storage
from bertune.errors import InputError, RunError
from bertune.estimator import (
    BestCheckpointKeeper,
    EvalSpec,
    TrainSpec,
    checkpoints,
    history,
    stop_if_no_improvement_hook,
    train_and_evaluate,
)
from bertune.estimator.train_and_evaluate import EVALUATOR_LOCK
from bertune.pipeline.hardware import Hardware, find_hardware
from bertune.pipeline.job_estimator import create_estimator, create_input_fn, create_scorer
from bertune.pipeline.preparation import PreparedRun, prepare
from bertune.pipeline.progress import Progress
from bertune.pipeline.saved_run import SavedRun, update_notes
from bertune.pipeline.scoring import LOSS_NAMES, higher_is_better
from bertune.pipeline.settings import RunSettings
from bertune.pipeline.train_log import TrainLogHook
from bertune.processors import Split
from bertune.reports.results import headline, write_eval_results

Results = dict[str, Any]

_log = logging.getLogger(__name__)


def run(settings: RunSettings, progress: Progress | None = None) -> Results | None:
    """Returns the evaluation's results, if this process made one."""
    progress, hardware, folder = progress or Progress(), find_hardware(settings), settings.output_dir
    workers = hardware.workers
    with contextlib.ExitStack() as stack:
        stack.enter_context(_explained_exhaustion())
        if workers.is_chief:
            stack.enter_context(storage.exclusive_use(folder, ".lock" if hardware.owns_output else EVALUATOR_LOCK))
        storage.fetch(folder)
        workers.check_shared(folder, [storage.fetch(path) for path in settings.input_paths()])
        job = prepare(settings, progress, hardware.owns_output)
        workers.check_same(job.fingerprint(), "data or flags")
        last_results = _train(job, hardware, progress) if settings.do_train else None
        results = _report(job, hardware, progress, last_results) if hardware.reports else None
        if workers.is_chief:
            storage.sync(folder)
    workers.wait_for_all()
    return results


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
            "The device is out of memory. Raise --gradient_accumulation_steps, add --gradient_checkpointing, or lower "
            "--eval_batch_size and --predict_batch_size. None of them changes the results."
        ) from error


def _report(job: PreparedRun, hardware: Hardware, progress: Progress, results: Results | None) -> Results | None:
    settings, checkpoint = job.settings, _checkpoint_to_use(job)
    weights_name = checkpoint or settings.model.init_checkpoint

    def outputs(split: Split) -> Iterator[Any]:
        estimator = create_estimator(job, hardware, split)
        return estimator.predict(create_input_fn(job, hardware, split), checkpoint_path=checkpoint)

    if settings.do_eval:
        step = checkpoints.saved_step(checkpoint) if checkpoint else 0
        if results is None or results["global_step"] != step:
            results = {
                **create_scorer(job, hardware, Split.DEV, progress).score(outputs(Split.DEV)),
                "global_step": step,
            }
        text_keys = [*job.processor.text_metric_names(), *LOSS_NAMES, "global_step"]
        write_eval_results(settings.output_dir, results, text_keys)
        _log.info("Evaluated %s.", weights_name)
        if job.processor.adopt(results):
            update_notes(settings.output_dir, job.processor.notes())
    if settings.do_predict:
        path = create_scorer(job, hardware, Split.TEST, progress).write_predictions(
            outputs(Split.TEST), settings.output_dir
        )
        count = job.data[Split.TEST].counts["examples"]
        _log.info("Wrote %s predictions of %s to %s.", f"{count:,}", weights_name, path)
    return results


def _train(job: PreparedRun, hardware: Hardware, progress: Progress) -> Results | None:
    """Returns the results of the last checkpoint, if the run evaluates."""
    settings, evaluation, estimator = job.settings, job.settings.evaluation, create_estimator(job, hardware)
    input_fn, hooks = create_input_fn(job, hardware, Split.TRAIN), []
    if hardware.owns_output:
        _check_starting_point(job)
        log_file, batch_size = settings.output_dir / "train_log.jsonl", settings.batches.train_batch_size
        hooks.append(
            TrainLogHook(log_file, settings.training.log_every_n_steps, job.num_train_steps, batch_size, progress)
        )
    if not settings.do_eval:
        estimator.train(input_fn, hooks, max_steps=job.num_train_steps)
        return None

    metric, is_higher = job.best_metric, higher_is_better(job.best_metric)
    if hardware.owns_output and (patience := evaluation.early_stopping_patience):
        hooks.append(
            stop_if_no_improvement_hook(estimator, metric, patience, is_higher, estimator.eval_dir(job.eval_name))
        )
    latest: Results = {}

    def score_fn(outputs: Iterator[Any]) -> Results:
        # Per-label scores would swamp the history and the summaries.
        latest.clear()
        latest.update(create_scorer(job, hardware, Split.DEV, progress).score(outputs))
        return headline(latest)

    eval_spec = EvalSpec(
        create_input_fn(job, hardware, Split.DEV),
        name=job.eval_name,
        exporters=BestCheckpointKeeper(metric, is_higher, job.best_name),
        start_delay_secs=0,
        throttle_secs=evaluation.throttle_secs,
        every_n_steps=evaluation.eval_every_n_steps,
        score_fn=score_fn,
    )
    results, _ = train_and_evaluate(estimator, TrainSpec(input_fn, job.num_train_steps, hooks), eval_spec)
    return latest | results


def _check_starting_point(job: PreparedRun) -> None:
    folder = job.settings.output_dir
    if checkpoints.latest_checkpoint(folder) is None:
        storage.remove(folder / "eval" / history.FILE_NAME)
        if job.model.origin.pretrained is None:
            _log.warning("There is no --init_checkpoint, so BERT starts from random weights.")
    elif job.model.origin.own_run is None:
        _log.warning("%s has a checkpoint and no run.json, so its data and flags cannot be checked.", folder)


def _checkpoint_to_use(job: PreparedRun) -> Path | None:
    """None stands for the weights of `init_checkpoint`."""
    settings, pretrained = job.settings, job.model.origin.pretrained
    saved = SavedRun.read(settings.output_dir)
    if saved and pretrained and not settings.do_train and not pretrained.is_safetensors:
        # `find_origin` kept it because it names one of this run's own checkpoints.
        return pretrained.weights
    if saved:
        return saved.checkpoint(settings.evaluation.use_best_checkpoint)
    if settings.evaluation.use_best_checkpoint:
        raise InputError(f"{settings.output_dir} kept no best checkpoint. Leave out --use_best_checkpoint.")
    return checkpoints.latest_checkpoint(settings.output_dir)
