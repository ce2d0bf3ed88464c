"""The job that bertune is named for, as the original's `main` has it.

    examples -> features -> cached records -> model_fn -> TPUEstimator -> train, evaluate, predict -> files

Locks and workers wrap it, and folds, trials and searches call it. They are in `bertune.commands`.
"""

import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bertune.data.cache import CacheEntry
from bertune.errors import InputError, listing
from bertune.estimator import BestCheckpointKeeper, EvalSpec, TPUEstimator, TrainSpec, checkpoints, train_and_evaluate
from bertune.pipeline import job_settings, job_weights
from bertune.pipeline.early_compiling import compiling_early
from bertune.pipeline.evidence.answering import Answerer
from bertune.pipeline.evidence.dev_rows import check_dev_rows
from bertune.pipeline.feeding import batch_size, create_scorer, input_fn_builder
from bertune.pipeline.hardware import Hardware, check_shares
from bertune.pipeline.labelling.guessing import with_guesses
from bertune.pipeline.model_fn import Start, model_fn_builder
from bertune.pipeline.prepared_job import Job, best_metric, cache_folder, planned_job
from bertune.pipeline.progress import Progress
from bertune.pipeline.records.splits import SplitRecords
from bertune.pipeline.results import write_results
from bertune.pipeline.run_record import RunRecord
from bertune.pipeline.scoring import Evaluation, Outputs
from bertune.processors import Split
from bertune.reports.results import headline
from bertune.runs import recipe_facts
from bertune.runs.resolve import resolve
from bertune.runs.run_folder import RunFolder
from bertune.runs.run_settings import RunSettings
from bertune.runs.timing.budget import Clock
from bertune.storage.scratch import scratch_folder

_log = logging.getLogger(__name__)


def prepare(
    given: RunSettings,
    progress: Progress,
    owns_output: bool = True,
    hardware: Hardware | None = None,
    clock: Clock | None = None,
) -> Job:
    """Reads every example and caches its records. A process that does not own the folder has a cache of its own."""
    hardware = hardware or Hardware()
    # This opens the model's config and vocabulary, prepares the tasks, and holds out a dev set if there is none.
    run = resolve(given, hardware.machine, clock)
    settings, tasks, encoder = run.settings, run.tasks, run.model.encoder
    # These are refused now, and not once all is tokenized.
    best_metric(settings, tasks)
    check_shares(settings, hardware)
    record = RunRecord(run, owns_output)
    # Unlabelled rows join the training set here, if the model's guesses for them can be trusted.
    run = with_guesses(run, hardware, progress, clock)

    cache = cache_folder(settings) if owns_output else scratch_folder() / "records"
    data: dict[Split, CacheEntry] = {}
    for split in settings.splits():
        records = SplitRecords(split, tasks, encoder)
        if settings.batches.records_dir:
            data[split] = records.sharded(settings.batches.records_dir)
            continue
        examples = tasks.read_rows(split)
        # The tasks turn them into features, unless the cache has those of the same examples and settings.
        data[split] = records.cached_examples(split.value, examples, settings, cache, progress)
        records.report(data[split].counts, data[split].reused)
    lessons = None
    if settings.write_distill_outputs:
        records = SplitRecords(Split.TEST, tasks, encoder)
        lessons = records.cached_examples("distill", tasks.rows_to_teach(), settings, cache, progress)

    for member in tasks.members:
        # A column that the report is to score by is looked for now.
        if settings.do_eval:
            member.task.cells_to_score_by(functools.partial(member.read_examples, Split.DEV))
        if settings.do_train and member.task.joined:
            member.task.joined.learn(tasks.examples_of(member, data[Split.TRAIN].examples()))

    job = planned_job(run, hardware, progress, data, lessons, clock)
    check_dev_rows(job)
    recipe_facts.tell(job.settings.choices)
    record.write(job)
    return job


def run_job(job: Job) -> Evaluation | None:
    """Returns the evaluation, if this process made one."""
    settings, evaluation = job.settings, None
    if settings.do_train:
        with compiling_early(job):
            evaluation = train(job)
    if not job.hardware.reports:
        return None
    checkpoint = job_weights.checkpoint_to_use(job)
    if settings.do_eval:
        evaluation = evaluate(job, checkpoint, evaluation)
    if settings.do_predict:
        write_predictions(job, checkpoint)
    if job.lessons:
        write_lessons(job, job.lessons, checkpoint)
    return evaluation


def create_estimator(job: Job, predicts: Split = Split.TEST, first_head: dict[str, Any] | None = None) -> TPUEstimator:
    settings, pretrained = job.settings, job.model.origin.pretrained
    model_fn = model_fn_builder(
        job.model.config,
        init_checkpoint=pretrained.weights if pretrained else None,
        learning_rate=settings.training.learning_rate,
        num_train_steps=job.num_train_steps,
        num_warmup_steps=job_settings.warmup_steps(job),
        head=job.tasks.create_head(),
        training=job_settings.training(job),
        start=Start(head_sources=job.head_sources(), first_values=first_head or {}),
        compute=job_settings.compute(job),
    )
    trains = settings.do_train and job.hardware.role != "evaluator"
    # Without a TPU, this runs on the GPUs or the CPU.
    return TPUEstimator(
        model_fn,
        config=job_settings.run_config(job),
        use_tpu=settings.devices.use_tpu,
        train_batch_size=settings.batches.train_batch_size if trains else None,
        eval_batch_size=batch_size(job, Split.DEV),
        predict_batch_size=batch_size(job, predicts),
    )


def train(job: Job) -> Evaluation | None:
    """Returns the evaluation of the last checkpoint, if this process made one."""
    estimator = create_estimator(job, first_head=job_weights.first_head(job))
    if job.hardware.owns_output:
        job_weights.check_starting_point(job)
    train_input_fn, hooks = input_fn_builder(job, Split.TRAIN), job_settings.training_hooks(job, estimator)
    if not job.settings.do_eval:
        estimator.train(train_input_fn, hooks, max_steps=job.num_train_steps)
        return None

    metric = job.best_metric
    latest: Evaluation | None = None

    # Evaluation is prediction, and then the task's own scoring on the host.
    def score_fn(outputs: Iterator[Any]) -> dict[str, Any]:
        nonlocal latest
        latest = _scored(job, outputs)
        if metric not in latest.results:
            raise InputError(f"These dev rows give no {metric}. Choose another `best_metric`.")
        job.progress.evaluated(latest.results[metric])
        # Per-label scores would swamp the history and the summaries.
        return headline(latest.results)

    train_spec = TrainSpec(train_input_fn, job.num_train_steps, hooks)
    eval_spec = EvalSpec(
        input_fn_builder(job, Split.DEV),
        name=job.eval_name,
        exporters=BestCheckpointKeeper(metric, job.tasks.is_higher_better(metric), job.best_name),
        start_delay_secs=0,
        throttle_secs=job.settings.evaluation.throttle_secs,
        every_n_steps=job.eval_every_n_steps,
        score_fn=score_fn,
        logged_metrics=(metric, "eval_loss"),
    )
    results, _ = train_and_evaluate(estimator, train_spec, eval_spec)
    return latest.at_step(results["global_step"]) if latest else None


def predict(job: Job, split: Split, checkpoint: Path | None, entry: CacheEntry | None = None) -> Outputs:
    """The head's outputs for each record. `PaddingInputExample`s fill the last batch, and the scorer drops them."""
    estimator = create_estimator(job, split)
    return estimator.predict(input_fn_builder(job, split, entry), checkpoint_path=checkpoint)


def evaluate(job: Job, checkpoint: Path | None, latest: Evaluation | None) -> Evaluation:
    """`latest` is training's last evaluation, which will do if it is of this checkpoint."""
    step = checkpoints.saved_step(checkpoint) if checkpoint else 0
    if latest is None or latest.results["global_step"] != step:
        latest = _scored(job, predict(job, Split.DEV, checkpoint)).at_step(step)
    evaluation = write_results(Answerer(job, predict, checkpoint), latest)
    report = RunFolder(job.results_folder).report
    _log.info("Evaluated %s. The report is %s.", job_weights.weights_name(job, checkpoint), report)
    return evaluation


def write_predictions(job: Job, checkpoint: Path | None) -> None:
    """Each task decodes its outputs into answers, and post-processes those into its own files."""
    calibrations = {member.name: job.calibration(member, checkpoint) for member in job.tasks.members}
    outputs = predict(job, Split.TEST, checkpoint)
    paths = create_scorer(job, Split.TEST).write_predictions(outputs, job.folder.path, calibrations)
    count, weights = job.data[Split.TEST].counts["examples"], job_weights.weights_name(job, checkpoint)
    _log.info("Wrote %s predictions of %s to %s.", f"{count:,}", weights, listing(paths))


def write_lessons(job: Job, lessons: CacheEntry, checkpoint: Path | None) -> None:
    outputs = predict(job, Split.TEST, checkpoint, lessons)
    create_scorer(job, Split.TEST, lessons).write_teacher_outputs(outputs, job.folder.path)
    count = lessons.counts["examples"]
    _log.info("Wrote %s outputs for a student, which takes `teachers=%s`.", f"{count:,}", job.folder.path)


def _scored(job: Job, outputs: Outputs) -> Evaluation:
    results, tasks = create_scorer(job, Split.DEV).score(outputs)
    return Evaluation(results, tasks, job.settings.training.seed)
