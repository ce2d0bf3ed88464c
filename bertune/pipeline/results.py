"""Writes down an evaluation: what it tuned, its scores, and its reports."""

import dataclasses

from bertune.pipeline.evidence.answering import Answerer
from bertune.pipeline.prepared_job import Job
from bertune.pipeline.reporting import write_reports
from bertune.pipeline.scoring import LOSS_NAMES, Evaluation, Scored
from bertune.processors.multitask.mixture import MEAN_SCORE
from bertune.reports.results import write_eval_results
from bertune.reports.trial_results import TaskResults, Trial, write_trial_results
from bertune.runs.saved_run import update_notes

# A task lists its metrics with those that matter most first.
_MAIN_METRICS = 3


def write_results(answerer: Answerer, evaluation: Evaluation) -> Evaluation:
    """Returns it with what the reports found of its baselines."""
    job = answerer.job
    adopted = [scored.member.task.adopt(scored.results) for scored in evaluation.tasks]
    has_new_shares = job.settings.do_train and any(member.task.joined for member in job.tasks.members)
    if any(adopted) or has_new_shares:
        update_notes(job.folder.path, job.tasks.notes())
        # The head may depend on what was adopted.
        job.kept_trace.clear()
    _write_scores(job, evaluation)
    main_metrics = [name for member in job.tasks.members for name in member.task.metric_names()[:_MAIN_METRICS]]
    job.progress.scored([*main_metrics, job.best_metric, MEAN_SCORE, "eval_loss"])
    return dataclasses.replace(evaluation, contests=write_reports(answerer, evaluation, has_tuned=any(adopted)))


def _write_scores(job: Job, evaluation: Evaluation) -> None:
    folder, always = job.results_folder, (*LOSS_NAMES, "global_step")
    overview = [MEAN_SCORE]
    for scored in evaluation.tasks:
        metrics = scored.member.task.text_metric_names()
        write_eval_results(scored.member.folder_in(folder), scored.results, [*metrics, *always])
        overview += map(scored.member.key, metrics)
    # A mixture's tasks have folders of their own, which leaves the run's folder for the results of them all.
    if job.tasks.is_mixture:
        write_eval_results(folder, evaluation.results, [*overview, *always])
        write_trial_results(folder, [as_trial(evaluation)])


def as_trial(evaluation: Evaluation) -> Trial:
    tasks = {task.member.name: TaskResults(task.results, _brief(task)) for task in evaluation.tasks}
    return Trial(evaluation.seed, tasks)


def _brief(scored: Scored) -> dict[str, float]:
    """Scores are percentages, and a squared error is on the scale of training."""
    task, listed = scored.member.task, scored.member.task.text_metric_names()
    first = task.metric_names()[0]
    brief = {}
    for metric in (*(listed if first in listed else [first]), "eval_loss"):
        factor = 100 if task.is_higher_better(metric) and not task.scores_are_percentages else 1
        scale = task.describe().get("scale", 1) if metric == "eval_mse" else 1
        brief[metric.removeprefix("eval_")] = scored.results[metric] * factor / scale**2
    return brief
