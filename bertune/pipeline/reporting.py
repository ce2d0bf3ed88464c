"""Gathers what a run knows into each task's report."""

import functools
import itertools
import logging
import statistics
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from bertune import storage
from bertune.data.cache import find_examples, read_examples
from bertune.estimator import history
from bertune.metrics.tallies import Tallies
from bertune.pipeline.evidence import columns, repeating
from bertune.pipeline.evidence.answering import Answerer
from bertune.pipeline.evidence.data_checks import check_samples, split_counts
from bertune.pipeline.evidence.explaining import explain_errors, has_whole_texts
from bertune.pipeline.evidence.few_labels import about_labels
from bertune.pipeline.evidence.untuned import untuned_baseline
from bertune.pipeline.prepared_job import Job, cache_folder
from bertune.pipeline.scoring import Evaluation, Scored
from bertune.pipeline.train_log import read_log
from bertune.processors import Split, Task
from bertune.processors.answers.word_baseline import word_baseline
from bertune.processors.lineage import example_keys
from bertune.processors.multitask.student import COUNTED
from bertune.processors.registry import is_built_in
from bertune.processors.text_encoder import LENGTH_SETTINGS
from bertune.reports import analysis, errors
from bertune.reports.baselines import Baseline, Contest, task_baseline
from bertune.reports.case_file import write_cases
from bertune.reports.diagnosis import CHOSEN_ON_DEV, Making, diagnose
from bertune.reports.pages import run_name, write_report
from bertune.reports.results import rounded_results
from bertune.reports.review import Case, Review, Sample
from bertune.runs import calibrating
from bertune.runs.saved_run import SavedRun
from bertune.settings import spelled_as_flags

_CURVE_POINTS = 400

# Each reads the samples of a split anew.
_Splits = dict[str, Callable[[], Iterable[Sample]]]

_log = logging.getLogger(__name__)


def write_reports(answerer: Answerer, evaluation: Evaluation, has_tuned: bool) -> dict[str, Contest]:
    """Returns each task's model and baselines."""
    job = answerer.job
    run = SavedRun(job.folder.path, storage.read_json_object(storage.fetch(job.folder.run_file)))
    shared, making = _about_run(job, run), _making(job, run, has_tuned)
    reports, contests, trained = {}, {}, job.seen_texts().trained
    for task in evaluation.tasks:
        own, name = task.member.folder_in(job.results_folder), task.member.name
        review, sample = _review(task)
        train = _training_examples(job, run.inputs, task)
        splits = _splits(train, task, sample)
        if _has_texts(task, review) and job.settings.evaluation.explain_errors:
            explain_errors(answerer, task, review)
        baselines = _baselines(answerer, task, review, splits, making.could_choose)
        parts, importances = columns.parts_alone(task, train() if train else None)
        report, contests[name] = _task_report(task, review, [*baselines, *parts], name, own)
        report |= {"columns": importances, "by_value": columns.scores_by_value(task, review, contests[name].measures)}
        main = report["headline"][0]["name"]
        report |= shared | {"data": _data(run.inputs, task, splits, trained)}
        report["curves"] = _curves(job, main, task.member.key)
        found = diagnose(report, making, task.member.task.is_higher_better(main))
        for finding in found:
            # A trial is not chosen yet, and the search says so of the one that is.
            if not (job.settings.kept_as and finding.kind == CHOSEN_ON_DEV):
                _log.warning("%s%s %s", f"{name}: " if job.tasks.is_mixture else "", finding.text, finding.remedy)
        found = [x._replace(text=spelled_as_flags(x.text), remedy=spelled_as_flags(x.remedy)) for x in found]
        report |= {"diagnosis": [x._asdict() for x in found], "warnings": [finding.text for finding in found]}
        is_calibrated = calibrating.can_calibrate(task.member) and _calibrate(job, task, review, report, trained)
        errors.write_errors(own / errors.FILE_NAME, errors.worst_first(review.cases), review.severity)
        write_report(own, report, error_rows=errors.page_rows(review), is_calibrated=is_calibrated)
        reports[name] = report
    if job.tasks.is_mixture:
        write_report(job.results_folder, _overview(job, evaluation, reports) | shared)
    return contests


def _overview(job: Job, evaluation: Evaluation, reports: Mapping[str, Any]) -> dict[str, Any]:
    """Of a mixture."""
    parts = {"tasks": "headline", "diagnosis": "diagnosis", "baselines": "baselines"}
    overview = {key: {name: report[part] for name, report in reports.items()} for key, part in parts.items()}
    curves = _curves(job, job.tasks.metric_names()[0])
    return {"task": ", ".join(reports), "results": rounded_results(evaluation.results), "curves": curves, **overview}


def _about_run(job: Job, run: SavedRun) -> dict[str, Any]:
    settings = job.settings
    home, dev_file = settings.kept_as or settings.output_dir, settings.inputs.dev_file
    return {
        "run": run_name(home),
        "dev_file": dev_file and dev_file.name,
        "model": run.settings["init_checkpoint"],
        "commands": repeating.commands(run, settings, home),
        "few_labels": about_labels(_training_run(job, run)),
    }


def _training_run(job: Job, own_run: SavedRun) -> SavedRun:
    origin = job.model.origin
    return own_run if job.settings.do_train else origin.own_run or origin.parent_run or own_run


def _making(job: Job, own_run: SavedRun, has_tuned: bool) -> Making:
    settings, run = job.settings, _training_run(job, own_run)
    flags = repeating.training_flags(run, settings) | {x: getattr(settings.model, x) for x in LENGTH_SETTINGS}
    if settings.evaluation.use_best_checkpoint is not None:
        flags["use_best_checkpoint"] = settings.evaluation.use_best_checkpoint
    positions, is_searched = job.model.config.max_position_embeddings, run.is_searched
    return Making(flags, positions, has_tuned or job.scores_own_dev, is_searched)


def _has_texts(task: Scored, review: Review) -> bool:
    return has_whole_texts(task) and len(review.cases) == len(task.examples)


def _baselines(answerer: Answerer, task: Scored, review: Review, splits: _Splits, could_choose: bool) -> list[Baseline]:
    found = task_baseline(review)
    if review.has_untuned:
        found += untuned_baseline(answerer, task)
    if review.measures and _has_texts(task, review) and "train" in splits:
        found += word_baseline(task.member, splits["train"], [case.sample for case in review.cases], could_choose)
    return found


def _calibrate(job: Job, task: Scored, review: Review, report: dict[str, Any], trained: npt.NDArray[Any]) -> bool:
    """Saves a calibration, if there can be one. A model is too sure of its training rows, so those have no part.

    Nor have blank texts, which are never answered under a precision unless their row has other cells.
    """
    processor, folder = task.member.task, task.member.folder_in(job.results_folder)
    replaces = job.replaces_calibration
    is_new = ~np.isin([example_keys(processor, example)[0] for example in task.examples], trained)
    if len(review.cases) == len(is_new) and not processor.feature_columns:
        is_new &= [all(map(str.strip, case.sample.texts)) for case in review.cases]
    found = report["calibration"] if is_new.any() and not job.is_training_set else None
    if found and not is_new.all():
        examples, predictions = (list(itertools.compress(own, is_new)) for own in (task.examples, task.predictions))
        found = analysis.of_probabilities(processor.report_review(examples, predictions))["calibration"]
    if found is None:
        if replaces:
            storage.remove(folder / calibrating.FILE_NAME)
        return False
    report["calibration"] = found
    calibrating.write_calibration(folder, found, task.results["global_step"], replaces)
    return True


def _review(task: Scored) -> tuple[Review, Callable[[Any], Sample]]:
    """With what shows an example. A user's subclass may have answers that its inherited review cannot read."""
    processor = task.member.task
    try:
        return task.review(), processor.report_sample
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        if is_built_in(type(processor)):
            raise
        _log.warning("The report is a plain one, since the processor's report_review failed with %r.", error)
    sample = functools.partial(Task.report_sample, processor)
    return Review([Case(example.guid, sample(example)) for example in task.examples]), sample


def _task_report(
    task: Scored, review: Review, baselines: list[Baseline], name: str, folder: Path
) -> tuple[dict[str, Any], Contest]:
    # A task with a dev loss of its own, such as one over all of dev's texts, has none to set beside training's.
    has_training_loss = "eval_loss" not in review.measures
    if len(review.cases) == len(task.examples) and has_training_loss:
        review.measures["eval_loss"] = ["mean", "loss", "loss_weight", 1]
        for case, (loss, weight) in zip(review.cases, task.losses, strict=True):
            case.tallies |= {"loss": loss, "loss_weight": weight}
    offered = (*task.member.task.metric_names(), *task.member.task.answer.separation_metrics, "eval_loss")
    names = [metric for metric in dict.fromkeys(offered) if metric in task.results]
    tallies = Tallies([case.tallies for case in review.cases])
    measures = analysis.sound_measures(review, tallies, task.results, names)
    lower = [metric for metric in measures if not task.member.task.is_higher_better(metric)]
    write_cases(folder, review, {"task": name, "measures": measures, "lower_is_better": lower})
    report = {"task": name, "results": rounded_results(task.results), "has_training_loss": has_training_loss}
    contest = Contest(measures, lower, review.unit, [case.tallies for case in review.cases], baselines)
    return report | analysis.analyse(review, tallies, contest, names), contest


def _training_examples(job: Job, inputs: Mapping[str, Any], task: Scored) -> Callable[[], Iterable[Any]] | None:
    """What reads them anew, if the cache still has them."""
    entry = job.data.get(Split.TRAIN)
    caches = [cache_folder(job.settings), *job.folder.caches]
    if entry:
        paths = entry.examples_paths
    else:
        paths = find_examples(caches, Split.TRAIN.value, inputs["train"]["sha256"]) if "train" in inputs else []
    return (lambda: job.tasks.examples_of(task.member, read_examples(*paths))) if paths else None


def _splits(train: Callable[[], Iterable[Any]] | None, task: Scored, sample: Callable[[Any], Sample]) -> _Splits:
    splits: _Splits = {"train": lambda: map(sample, train())} if train else {}
    return splits | {"dev": lambda: map(sample, task.examples)}


def _data(inputs: Mapping[str, Any], task: Scored, splits: _Splits, trained: npt.NDArray[Any]) -> dict[str, Any]:
    processor = task.member.task
    counts = {name: task.member.own(inputs[name]) for name in ("train", "dev") if name in inputs}
    return {
        "splits": [split_counts(x, y, {**processor.counted, **COUNTED}) for x, y in counts.items()],
        **check_samples(splits, trained),
    }


def _curves(job: Job, metric: str, key_of: Callable[[str], str] = str) -> dict[str, Any]:
    """Neighbouring steps of a long run are averaged. A mixture's training loss is that of all its tasks."""
    log = read_log(job.folder.train_log)
    size = len(log) // _CURVE_POINTS + 1
    groups = [log[start : start + size] for start in range(0, len(log), size)]
    curves: dict[str, Any] = {
        name: [[own[-1]["step"], statistics.fmean(entry[name] for entry in own)] for own in groups]
        for name in ("loss", "learning_rate")
    }
    evaluations = history.read_history(job.folder.evaluations(job.eval_name))
    for curve, name in (("dev_loss", "eval_loss"), ("dev_score", metric)):
        key = key_of(name)
        curves[curve] = [[entry["global_step"], entry[key]] for entry in evaluations if key in entry]
    return {**curves, "metric": metric}
