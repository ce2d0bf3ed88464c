"""What is asked of the dev rows and that they cannot give. It is refused before any training or scoring."""

import numpy as np

from bertune.errors import InputError
from bertune.pipeline.prepared_job import Job
from bertune.processors import Split
from bertune.processors.lineage import example_keys
from bertune.runs.calibrating import stored_calibration
from bertune.runs.parents.inheritance import seen_texts


def check_dev_rows(job: Job) -> None:
    if job.settings.do_eval:
        _check_best_metric(job)
        if job.settings.confidence.is_asked:
            _check_calibration(job)


def _check_best_metric(job: Job) -> None:
    for member in job.tasks.members:
        if job.best_metric in map(member.key, member.task.answer.separation_metrics):
            examples = job.tasks.examples_of(member, job.data[Split.DEV].examples())
            if len({frozenset(member.task.report_sample(example).labels) for example in examples}) < 2:
                raise InputError(
                    f"Every dev row has the same label, so there is no {job.best_metric}. Give other dev rows, or "
                    "another `best_metric`."
                )


def _check_calibration(job: Job) -> None:
    origin = job.model.origin
    run = origin.own_run or origin.parent_run
    trained = np.concatenate([job.keys_of(Split.TRAIN), seen_texts(run).trained if run else np.zeros(0, np.int64)])
    for member in job.tasks.members:
        if not job.replaces_calibration and stored_calibration(job.results_folder, member, None):
            continue
        examples = job.tasks.examples_of(member, job.data[Split.DEV].examples())
        is_trained = np.isin([example_keys(member.task, example)[0] for example in examples], trained)
        if is_trained.all() or job.is_training_set:
            raise InputError(
                f"{is_trained.sum():,} of the {len(is_trained):,} {member.title(Split.DEV)} rows are training rows, "
                "and `calibrate` and `min_precision` need others. Give those as `dev_file`."
            )
