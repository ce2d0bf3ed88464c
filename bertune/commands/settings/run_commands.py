"""The settings of the commands that take a run's too: tpu-check, tune, inspect and records."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bertune import storage
from bertune.errors import InputError
from bertune.runs.run_settings import AUTO_RECIPE, NO_RECIPE, RunSettings
from bertune.settings import Settings, setting
from bertune.storage.scratch import scratch_folder

DEFAULT_INSPECTED_TASK = "classify"
_SECONDS_OF_A_SEARCH = 1800.0


class TpuType(NamedTuple):
    """`topology` is the compiler's name for a small slice. The memory is one replica's."""

    topology: str
    gibibytes: int
    replicas_in_a_vm: int = 8


# A v4 or v5p chip joins its two cores into one replica, so a v4-8 has four.
TPU_TYPES = {
    "v4": TpuType("v4:2x2x1", 32, 4),
    "v5e": TpuType("v5e:2x2", 16),
    "v5p": TpuType("v5p:2x2x1", 95, 4),
    "v6e": TpuType("v6e:2x2", 32),
}


class RunCommandSettings(Settings):
    """Those of a command that takes a run's too."""

    run: RunSettings

    @classmethod
    def implied(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        names_a_split = any(values.get(name) for name in ("do_train", "do_eval", "do_predict"))
        return {} if names_a_split else {"do_train": True}

    def check(self) -> None:
        self.run.check()


class TpuCheckSettings(RunCommandSettings):
    """The check."""

    tpu_type: str = setting("v5e", "The TPU to compile for.", choices=tuple(TPU_TYPES))
    compiler_python: str | None = setting(None, "The Python that has jax and libtpu. This one unless given.")

    @classmethod
    def implied(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {**super().implied(values), "output_dir": _unused_folder()}


class TuneSettings(RunCommandSettings):
    """The search."""

    max_trials: int = setting(100, "Stop after this many trials, if time is left.", 1, 10_000)

    @property
    def time_budget(self) -> float:
        return _SECONDS_OF_A_SEARCH if self.run.time_budget is None else self.run.time_budget

    def check(self) -> None:
        dataclasses.replace(self.run, do_train=True, do_eval=True, time_budget=None).check()
        if self.run.recipe == NO_RECIPE:
            raise InputError("A search tries settings around the recipe's. Leave out `recipe=none`.")
        if self.run.trials.num_trials or self.run.trials.num_folds or "://" in storage.shown(self.run.output_dir):
            raise InputError("A search takes an `output_dir` on a disk, and neither `num_trials` nor `num_folds`.")


class InspectSettings(RunCommandSettings):
    """Inspecting."""

    rows: int = setting(5, "The examples to show of each split.", 0, 10_000)

    @classmethod
    def implied(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        implied = {**super().implied(values), "output_dir": _unused_folder()}
        if "task_name" not in values and "tasks_file" not in values:
            implied["task_name"] = DEFAULT_INSPECTED_TASK
        return implied


class RecordsSettings(RunCommandSettings):
    """Jobs."""

    num_jobs: int = setting(1, "Each split is cut into this many jobs.", 1, 20_000)
    job_id: int | None = setting(None, "Do only this job, from 0.", 0)
    plan_only: bool = setting(False, "Read the input and write each job's share of it, and do no job.")
    from_plan: bool = setting(False, "Read only the job's share that plan_only wrote, and none of the input.")
    num_workers: int | None = setting(None, "Local processes. One for each core unless given.", 1, 1024)
    ids_per_job: int = setting(10**6, "The size of a job's block of ids, and so the most records it may write.", 1)
    use_beam: bool = setting(False, "Run the jobs as an Apache Beam pipeline.")
    beam_options: str | None = setting(None, "Beam's own flags in one string: '--runner=DataflowRunner --project=P'.")

    def check(self) -> None:
        super().check()
        if self.run.recipe == AUTO_RECIPE or self.run.trials.num_folds or self.run.time_budget is not None:
            raise InputError(
                "`recipe`, `time_budget` and `num_folds` are for a run that reads the texts itself. Leave them out."
            )
        if self.run.inputs.options.unlabelled_file and not (self.run.inputs.options.teachers or self.run.tasks):
            raise InputError("Without `teachers`, this command is not for `unlabelled_file`. Give that to a run.")
        if self.run.batches.records_dir:
            raise InputError("`records_dir` is for the run that reads the records. They are written to `output_dir`.")
        if self.job_id is not None and self.job_id >= self.num_jobs:
            raise InputError(f"`job_id` counts from 0, and must be below `num_jobs`, which is {self.num_jobs}.")
        if (self.from_plan and self.job_id is None) or (self.plan_only and (self.job_id is not None or self.use_beam)):
            raise InputError("Run once with `plan_only` alone, and then each job with `from_plan` and its `job_id`.")
        if self.beam_options and not self.use_beam:
            raise InputError("`beam_options` has an effect only with `use_beam`. Add that, or leave it out.")
        if self.use_beam and self.num_workers:
            raise InputError(
                "`num_workers` counts local processes. With `use_beam`, give Beam's own in `beam_options`."
            )


def _unused_folder() -> Path:
    """For a command that writes nothing, and must not find an earlier run to resume."""
    return storage.temporary_name(scratch_folder() / "unused")
