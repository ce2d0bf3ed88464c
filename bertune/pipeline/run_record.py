"""Checks a job against what its folder holds, and then writes down what it was made from."""

from typing import Any

from bertune import storage
from bertune.errors import InputError
from bertune.pipeline.prepared_job import Job
from bertune.pipeline.records.splits import SplitRecords
from bertune.processors import Split
from bertune.processors.holdout import HoldoutOptions
from bertune.processors.lineage import SeenTexts
from bertune.processors.multitask.task_set import TaskSet
from bertune.runs import run_folder
from bertune.runs.parents.inheritance import seen_texts
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.run_settings import RunSettings
from bertune.runs.saved_run import SavedRun, write_run
from bertune.runs.written_files import model_files_to_write, written_names
from bertune.storage import checkpoint_files

# Reading the texts of a corpus that many jobs have tokenized would delay the start.
_MOST_SHARDED_TEXTS = 1_000_000


class RunRecord:
    """Nothing but the cache is written until the job is known to agree with the run in its folder.

    A process that does not own that folder checks as much as it can, and writes nothing.
    """

    def __init__(self, run: ResolvedRun, owns_output: bool) -> None:
        """Refuses what it can before any record is made."""
        settings = run.settings
        if settings.do_train and not run.model.origin.own_run:
            _refuse_unknown_checkpoint(settings, run.tasks)
        self._owns_output = owns_output
        self._model_files = model_files_to_write(run) if settings.do_train and owns_output else {}
        self._names = [*written_names(run), *self._model_files]
        if owns_output:
            run_folder.check_names(settings.output_dir, self._names, settings.input_paths())

    def write(self, job: Job) -> None:
        settings, own_run, folder = job.settings, job.model.origin.own_run, job.folder.path
        content = _run_file_content(job)
        if settings.do_train and own_run:
            own_run.check_same_training(content, job.model.defaults() | job.tasks.options_before())
            _refuse_fewer_steps(own_run, job.num_train_steps)
        if not self._owns_output:
            return
        run_folder.claim(folder, self._names)
        for name, source in self._model_files.items():
            storage.copy_file(source, folder / name)
        if settings.do_train:
            _save_seen_texts(job)
            for member in job.tasks.members:
                member.write_files(member.folder_in(folder))
        write_run(folder, content)
        if settings.batches.write_padded_records:
            (member,) = job.tasks.members
            for split, entry in job.data.items():
                path = folder / member.task.padded_file_name(split)
                SplitRecords(split, job.tasks, job.model.encoder).write_padded(entry, path)


def _refuse_fewer_steps(run: SavedRun, steps: int) -> None:
    """The longer run's model would be taken for that of the shorter one."""
    checkpoint = checkpoint_files.latest_checkpoint(run.folder)
    done = checkpoint.name.rpartition("-")[2] if checkpoint else ""
    if done.isdecimal() and int(done) > steps:
        raise InputError(
            f"{run.folder} holds another run: it has trained for {int(done):,} steps, and this one is to stop at "
            f"{steps:,}. Nothing was overwritten. Use a new `output_dir`, or leave out `do_train`."
        )


def _refuse_unknown_checkpoint(settings: RunSettings, tasks: TaskSet) -> None:
    """Its head would be resumed as if it had been trained for whatever labels the data has now."""
    learns_labels = any(
        member.task.learns_labels and member.describe().keys() & {"labels", "tags", "scale"}
        for member in tasks.members
        if not member.inputs.options.labels_file
    )
    if learns_labels and (checkpoint := checkpoint_files.latest_checkpoint(settings.output_dir)):
        raise InputError(
            f"{settings.output_dir} has a checkpoint and no run.json, so its labels are unknown. Name them in "
            f"`labels_file`, or use a new `output_dir` with `init_checkpoint={checkpoint}`."
        )


def _save_seen_texts(job: Job) -> None:
    """So that a run which starts from this one holds out none of the rows that trained it."""
    folder, origin = job.settings.output_dir, job.model.origin
    # A run may resume without naming its parent, whose texts it must not lose.
    if origin.own_run and SeenTexts.read(folder):
        return
    if job.settings.batches.records_dir and job.data[Split.TRAIN].counts["examples"] > _MOST_SHARDED_TEXTS:
        seen = SeenTexts(is_whole=False)
    else:
        seen = SeenTexts(job.keys_of(Split.TRAIN), job.keys_of(Split.DEV))
    seen.joined(seen_texts(origin.parent_run) if origin.parent_run else SeenTexts()).write(folder)


def _flags_that_stand(job: Job, run: SavedRun) -> dict[str, Any]:
    """Those that a resuming command left out, and that the run has from its earlier one."""
    settings, members = job.settings, job.tasks.members
    names = ["tasks_file", *settings.model.declared, *settings.inputs.columns.declared, *HoldoutOptions.declared]
    names += [name for member in members for name, option in member.settings.declared.items() if option.remembered]
    if not (settings.inputs.options.tune_threshold or settings.inputs.options.per_label_thresholds):
        names.append("threshold")
    earlier, now = dict(run.settings), settings.by_flag()
    if not settings.do_eval and (plans := [member.division.plan for member in members if member.division.plan]):
        # It was --do_eval that held those rows out.
        earlier["dev_fraction"] = plans[0].get("fraction")
    return {name: earlier[name] for name in names if now.get(name) is None and earlier.get(name) is not None}


def _run_file_content(job: Job) -> dict[str, Any]:
    settings, model = job.settings, job.model
    saved = dict(model.origin.own_run.content) if model.origin.own_run else {}
    read: dict[str, dict[str, Any]] = {
        split.title: {"sha256": entry.examples_digest, **entry.counts} for split, entry in job.data.items()
    }
    for member in job.tasks.members if settings.do_train else ():
        read["train"][member.key("left_out")] = member.left_out_of_training()
    inputs = {**saved.get("inputs", {}), **read}
    if saved and not settings.do_train:
        first_dev = saved.get("first_dev_sha256")
        if first_dev is None and "dev" in read and not job.is_training_set:
            first_dev = read["dev"]["sha256"]
        return {**saved, "inputs": inputs, "first_dev_sha256": first_dev}
    task, flags = job.tasks.describe(), settings.by_flag()
    content = {"settings": flags, "task": task, "labels": task.get("labels", task.get("tags")), "inputs": inputs}
    content |= {"model": model.facts(is_training=True), "notes": job.tasks.notes()}
    if not settings.do_train:
        return content
    if settings.choices:
        content["recipe"] = {x.name: {"value": x.value, "reason": x.reason} for x in settings.choices}
    training = {"training_data_sha256": read["train"]["sha256"], **settings.binding()}
    training |= job.tasks.record_settings(Split.TRAIN) | job.tasks.loss_settings()
    if model.origin.pretrained:
        training["initial_checkpoint_sha256"] = model.origin.pretrained.digest()
    if model.origin.own_run:
        flags |= _flags_that_stand(job, model.origin.own_run)
    if settings.kept_as:
        content["is_searched"] = True
    return content | {
        "settings": {**flags, "num_train_steps": job.num_train_steps, "eval_every_n_steps": job.eval_every_n_steps},
        "training": {**saved.get("training", {}), **training},
        "first_dev_sha256": saved.get("first_dev_sha256") or read.get("dev", {}).get("sha256"),
        "best_name": job.best_name,
        "best_metric": job.best_metric,
    }
