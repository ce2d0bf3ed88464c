"""Gathers what a run knows into each task's report."""

import functools
import itertools
import logging
import shlex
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
from bertune.pipeline.data_checks import check_samples, split_counts
from bertune.pipeline.preparation import PreparedRun, cache_folder
from bertune.pipeline.report_evidence import Answers, explain_errors, has_whole_texts, word_baseline
from bertune.pipeline.scoring import Evaluation, Scored
from bertune.pipeline.train_log import FILE_NAME as LOG_FILE
from bertune.pipeline.train_log import read_log
from bertune.processors import Processor, Split
from bertune.processors.lineage import example_keys
from bertune.processors.multitask.student import COUNTED
from bertune.processors.registry import is_built_in
from bertune.reports import analysis, errors
from bertune.reports.case_file import write_cases
from bertune.reports.diagnosis import diagnose
from bertune.reports.pages import write_report
from bertune.reports.results import rounded_results, task_folder
from bertune.reports.review import Case, Review, Sample
from bertune.runs import calibrating
from bertune.runs.run_folder import RUN_FILE
from bertune.runs.run_settings import NO_RECIPE, RunSettings

_CURVE_POINTS = 400

# Each reads the samples of a split anew.
_Splits = dict[str, Callable[[], Iterable[Sample]]]

_log = logging.getLogger(__name__)


def write_reports(job: PreparedRun, evaluation: Evaluation, answers: Answers, has_tuned: bool) -> None:
    folder, headlines = job.results_folder, {}
    saved = storage.read_json_object(storage.fetch(job.settings.output_dir / RUN_FILE))
    shared = {"model": saved["settings"]["init_checkpoint"], "commands": _commands(saved, job.settings)}
    findings: dict[str, list[Any]] = {}
    trained = job.seen_texts().trained
    for task in evaluation.tasks:
        own, name = task_folder(folder, task.member.name), task.member.name or evaluation.task_name
        processor, (review, sample) = task.member.task, _review(task)
        has_texts = has_whole_texts(task) and len(review.cases) == len(task.examples)
        if has_texts and job.settings.evaluation.explain_errors:
            explain_errors(job, task, review, answers)
        report, splits = _task_report(task, review, name, own) | shared, _splits(job, saved, task, sample)
        main = report["headline"][0]
        report |= {"data": _data(saved, task, splits, trained), "curves": _curves(job, task.member.name, main["name"])}
        report["word_baseline"] = None
        if has_texts and "train" in splits and main["interval"]:
            measure = review.measures[main["name"]]
            report["word_baseline"] = word_baseline(task, review, splits["train"], main["name"], measure)
        found = diagnose(
            report, saved["settings"], processor.is_higher_better(main["name"]), has_tuned or job.scores_own_dev
        )
        for finding in found:
            _log.warning("%s%s %s", f"{name}: " * bool(task.member.name), finding.text, finding.remedy)
        findings[name] = [finding._asdict() for finding in found]
        report |= {"diagnosis": findings[name], "warnings": [finding.text for finding in found]}
        is_calibrated = calibrating.can_calibrate(task.member) and _calibrate(job, task, report, trained)
        errors.write_errors(own / errors.FILE_NAME, errors.worst_first(review.cases), review.severity)
        write_report(own, report, error_rows=errors.page_rows(review), is_calibrated=is_calibrated)
        headlines[name] = report["headline"]
    if evaluation.tasks[0].member.name is not None:
        overview = {"task": ", ".join(headlines), "tasks": headlines, "results": rounded_results(evaluation.results)}
        overview |= {"diagnosis": findings, "curves": _curves(job, None, job.tasks.metric_names()[0])}
        write_report(folder, overview | shared)


def _calibrate(job: PreparedRun, task: Scored, report: dict[str, Any], trained: npt.NDArray[Any]) -> bool:
    """Saves a calibration, if there can be one. A model is too sure of its training rows, so those have no part."""
    processor, folder = task.member.task, task_folder(job.results_folder, task.member.name)
    replaces = job.settings.do_train or job.model.origin.own_run is None
    is_new = ~np.isin([example_keys(processor, example)[0] for example in task.examples], trained)
    if report["calibration"] is None or job.is_training_set or not is_new.any():
        if replaces:
            storage.remove(folder / calibrating.FILE_NAME)
        return False
    if not is_new.all():
        examples, predictions = (list(itertools.compress(own, is_new)) for own in (task.examples, task.predictions))
        report["calibration"] = analysis.of_probabilities(processor.report_review(examples, predictions))["calibration"]
    calibrating.write_calibration(folder, report["calibration"], task.results["global_step"], replaces)
    return True


def _review(task: Scored) -> tuple[Review, Callable[[Any], Sample]]:
    """With what shows an example. A user's subclass may have answers that its inherited review cannot read."""
    processor = task.member.task
    try:
        return task.review(), processor.report_sample
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        if all(is_built_in(type(own)) for own in processor.inner_processors()):
            raise
        _log.warning("The report is a plain one, since the processor's report_review failed with %r.", error)
    sample = functools.partial(Processor.report_sample, processor)
    return Review([Case(example.guid, sample(example)) for example in task.examples]), sample


def _task_report(task: Scored, review: Review, name: str, folder: Path) -> dict[str, Any]:
    if len(review.cases) == len(task.examples) and "eval_loss" not in review.measures:
        review.measures["eval_loss"] = ["mean", "loss", "loss_weight", 1]
        for case, (loss, weight) in zip(review.cases, task.losses, strict=True):
            case.tallies |= {"loss": loss, "loss_weight": weight}
    names = [metric for metric in (*task.member.task.metric_names(), "eval_loss") if metric in task.results]
    tallies = Tallies([case.tallies for case in review.cases])
    measures = analysis.sound_measures(review, tallies, task.results, names)
    lower = [metric for metric in measures if not task.member.task.is_higher_better(metric)]
    write_cases(folder, review, {"task": name, "measures": measures, "lower_is_better": lower})
    report = {"task": name, "results": rounded_results(task.results)}
    return report | analysis.analyse(review, tallies, measures, names, lower)


def _splits(job: PreparedRun, saved: Mapping[str, Any], task: Scored, sample: Callable[[Any], Sample]) -> _Splits:
    inputs, splits = saved["inputs"], _Splits()
    # A trial's records are beside its folder.
    folder = job.settings.output_dir
    entry, caches = job.data.get(Split.TRAIN), (cache_folder(job.settings), folder.parent / "records")
    if entry:
        paths = entry.examples_paths
    else:
        paths = find_examples(caches, Split.TRAIN.value, inputs["train"]["sha256"]) if "train" in inputs else []
    if paths:
        splits["train"] = lambda: map(sample, job.tasks.examples_of(task.member, read_examples(*paths)))
    splits["dev"] = lambda: map(sample, task.examples)
    return splits


def _data(saved: Mapping[str, Any], task: Scored, splits: _Splits, trained: npt.NDArray[Any]) -> dict[str, Any]:
    inputs, processor = saved["inputs"], task.member.task
    counts = {name: task.member.own(inputs[name]) for name in ("train", "dev") if name in inputs}
    return {
        "splits": [split_counts(x, y, {**processor.counted, **COUNTED}) for x, y in counts.items()],
        **check_samples(splits, trained),
    }


def _curves(job: PreparedRun, task: str | None, metric: str) -> dict[str, Any]:
    """Neighbouring steps of a long run are averaged. A mixture's training loss is that of all its tasks."""
    folder, log = job.settings.output_dir, read_log(job.settings.output_dir / LOG_FILE)
    size = len(log) // _CURVE_POINTS + 1
    groups = [log[start : start + size] for start in range(0, len(log), size)]
    curves: dict[str, Any] = {
        name: [[own[-1]["step"], statistics.fmean(entry[name] for entry in own)] for own in groups]
        for name in ("loss", "learning_rate")
    }
    evaluations = history.read_history(folder / (f"eval_{job.eval_name}" if job.eval_name else "eval"))
    for curve, name in (("dev_loss", "eval_loss"), ("dev_score", metric)):
        key = f"{task}.{name}" if task else name
        curves[curve] = [[entry["global_step"], entry[key]] for entry in evaluations if key in entry]
    return {**curves, "metric": metric}


def _commands(saved: Mapping[str, Any], settings: RunSettings) -> list[str]:
    """The one that trained, and the one that evaluated if that was another. They write to a new folder."""
    earlier = [saved["settings"]] if saved.get("training") and not settings.do_train else []
    defaults, folder = RunSettings(output_dir=settings.output_dir).by_flag(), storage.shown(settings.output_dir)
    # A task that always has windows would refuse to be told False.
    defaults |= {"sliding_windows": False, "truncation": "head"}
    commands = []
    for flags in (*earlier, settings.by_flag()):
        own = {**flags, "output_dir": f"{folder}-again", "cache_dir": None}
        # A run that names none was stored before any task had one by default.
        own["recipe"] = (own.get("recipe") or NO_RECIPE) if own["do_train"] else None
        if own["do_train"] and not (own["use_best_checkpoint"] or own["early_stopping_patience"]):
            del own["use_best_checkpoint"]
        given = (
            f"--{x}" if y is True else f"--{x}={y}" for x, y in own.items() if y is not None and y != defaults.get(x)
        )
        commands.append(shlex.join(itertools.chain(["bertune", "run"], given)))
    return commands
