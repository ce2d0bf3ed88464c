"""The commands that repeat a run in a new folder."""

import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.runs.run_settings import AUTO_RECIPE, NO_RECIPE, RunSettings
from bertune.runs.saved_run import SavedRun
from bertune.settings import as_flag

# What a run is left with where these are not given. A task that always has windows would refuse to be told so.
_SETTLED = {"sliding_windows": False, "truncation": "head"}
# These would write over what the first run wrote, wait for a second job, or stop a slower machine sooner.
_NOT_REPEATED = dict.fromkeys(("cache_dir", "predictions_file", "probability_columns", "job_role", "time_budget"))
# A flag that is left out is not always at its default: the recipe chooses these, and LoRA has a rate of its own.
_OF_TRAINING = ("learning_rate", "num_train_epochs", "train_batch_size")
_OF_THE_RECIPE = ("eval_batch_size", "predict_batch_size", "head_init", "throttle_secs")


def training_flags(run: SavedRun, settings: RunSettings) -> dict[str, Any]:
    """Those that trained `run`. It stores the steps that it took, even where they came of a number of epochs."""
    flags = dict(run.settings)
    if settings.do_train:
        flags["num_train_steps"] = settings.training.num_train_steps
    elif records := run.inputs.get("train", {}).get("records"):
        steps = int(records / flags["train_batch_size"] * flags["num_train_epochs"])
        # A mixture's epoch may show a record several times.
        if steps == flags["num_train_steps"] and not any(task.scope for task in run.tasks):
            flags["num_train_steps"] = None
    return flags


def commands(run: SavedRun, settings: RunSettings, home: Path) -> list[str]:
    """The one that trained, and the one that evaluated if that was another. `home` is where the run is kept."""
    named = home if home.name not in ("", "..") else home.resolve()
    again = f"{storage.shown(named)}-again"
    if settings.do_train:
        return [_training(training_flags(run, settings), again)]

    flags, earlier = settings.by_flag() | {"recipe": None}, []
    if run.is_without_rows:
        # It cannot be trained again, so its model is scored as it is.
        flags["init_checkpoint"] = storage.shown(home)
    elif run.training:
        earlier = [_training(training_flags(run, settings), again)]
        checkpoint = storage.mapped_path(flags["init_checkpoint"] or "/").resolve()
        if checkpoint.is_relative_to(home.resolve()) and flags["init_checkpoint"] != run.settings["init_checkpoint"]:
            flags["init_checkpoint"] = f"{again}/{checkpoint.relative_to(home.resolve()).as_posix()}"
    # Any that it left out would come from the trained model.
    return [*earlier, _command(flags, again, settings.given)]


def _training(flags: dict[str, Any], folder: str) -> str:
    # A run that names none was stored before any task had one by default.
    flags["recipe"] = flags["recipe"] or NO_RECIPE
    always = [*_OF_TRAINING, *(_OF_THE_RECIPE if flags["recipe"] == AUTO_RECIPE else ())]
    if flags["num_train_steps"]:
        del flags["num_train_epochs"]
    if not (flags["early_stopping_patience"] or flags["use_best_checkpoint"]):
        del flags["use_best_checkpoint"]
    if flags["early_stopping_patience"] and not flags["eval_every_n_steps"]:
        # Or a short run would be evaluated more often.
        always.append("save_checkpoints_steps")
    return _command(flags, folder, always)


def _command(flags: Mapping[str, Any], folder: str, always: Collection[str]) -> str:
    """It names the flags of `always`, and any other that is not at its default."""
    declared = {setting.name: setting.default for setting in RunSettings.all_declared()}
    # A stored run has its flags by the alphabet, which puts the least telling first.
    in_order = dict.fromkeys(declared) | dict(flags) | _NOT_REPEATED | {"output_dir": folder}
    defaults = declared | _SETTLED
    named = {name: x for name, x in in_order.items() if x is not None and (name in always or x != defaults.get(name))}
    return " ".join(["bertune run", *(as_flag(name, shlex.quote(str(value))) for name, value in named.items())])
