"""The weights that a job starts from, and those that it scores and predicts with."""

import logging
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.errors import InputError
from bertune.estimator import checkpoints, history
from bertune.pipeline.labelling.learning_curve import write_curve
from bertune.pipeline.linear_start import LinearStart, linear_start
from bertune.pipeline.new_labels import fitted_head
from bertune.pipeline.prepared_job import Job
from bertune.processors import Split
from bertune.runs.run_folder import set_results_aside
from bertune.runs.saved_run import SavedRun
from bertune.storage import checkpoint_files

_log = logging.getLogger(__name__)


def first_head(job: Job) -> dict[str, Any]:
    """The variables of a new head that are fitted before training, by name. That also gives a learning curve."""
    if job.model.origin.own_run:
        return {}
    is_linear = job.settings.training.head_init == "linear"
    start = linear_start(job, job.data[Split.TRAIN]) if is_linear else LinearStart(fitted_head(job))
    if job.hardware.owns_output:
        write_curve(job.folder.path, None if job.settings.inputs.has_only_names else start.curve)
    return start.variables


def check_starting_point(job: Job) -> None:
    folder = job.settings.output_dir
    checkpoint = checkpoint_files.latest_checkpoint(folder)
    if checkpoint and checkpoints.saved_step(checkpoint) < job.num_train_steps and (aside := set_results_aside(folder)):
        _log.info("The results so far are not those of the model to come, and are moved to %s.", aside)
    if checkpoint is None:
        storage.remove(job.folder.evaluations() / history.FILE_NAME)
        if job.model.origin.pretrained is None:
            _log.warning("There is no `init_checkpoint`, so the model starts from random weights.")
    elif job.model.origin.own_run is None:
        _log.warning("%s has a checkpoint and no run.json, so its data and flags cannot be checked.", folder)


def checkpoint_to_use(job: Job) -> Path | None:
    """None stands for the weights of `init_checkpoint`."""
    settings, pretrained = job.settings, job.model.origin.pretrained
    saved = SavedRun.read(settings.output_dir)
    if saved and pretrained and not settings.do_train and not pretrained.is_safetensors:
        # `find_origin` kept it because it names one of this run's own checkpoints.
        return pretrained.weights
    if saved:
        return saved.checkpoint(settings.evaluation.use_best_checkpoint)
    if settings.evaluation.use_best_checkpoint:
        raise InputError(f"{settings.output_dir} kept no best checkpoint. Leave out `use_best_checkpoint`.")
    return checkpoint_files.latest_checkpoint(settings.output_dir)


def weights_name(job: Job, checkpoint: Path | None) -> object:
    """For the log."""
    if checkpoint and checkpoint.is_relative_to(job.folder.path):
        return checkpoint.relative_to(job.folder.path)
    return checkpoint or job.settings.model.init_checkpoint
