"""`bertune tune`: searches around the recipe's settings within a time, and keeps the best run."""

import dataclasses
import gc
import logging
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.commands.run import run
from bertune.commands.settings.run_commands import TuneSettings
from bertune.errors import InputError
from bertune.estimator import NanLossDuringTrainingError
from bertune.pipeline.hardware import find_hardware
from bertune.pipeline.job import prepare
from bertune.pipeline.prepared_job import Job
from bertune.pipeline.progress import Progress
from bertune.reports import prediction_table, search_verdict
from bertune.reports.pages import render, run_name
from bertune.runs import run_folder
from bertune.runs.recipe import NEEDING_DEV
from bertune.runs.run_folder import FIRST_TRIAL
from bertune.runs.run_settings import AUTO_RECIPE, NO_RECIPE, PREDICTING_OPTIONS, RunSettings
from bertune.settings import spelled_as_flags

try:
    import optuna
    from optuna.trial import TrialState
except ModuleNotFoundError:
    raise InputError("Searching needs Optuna. Run `pip install '.[tune]'` in bertune's folder.") from None

FORMAT_VERSION = 1
_EVALUATIONS = 4
_OUTCOMES = {"COMPLETE": "finished", "PRUNED": "stopped, as it fell behind", "FAIL": "gave no score"}
# Only the best run predicts.
_WITHOUT_PREDICTING: dict[str, Any] = dict.fromkeys(("do_predict", "calibrate", "pooled_precision"), False)
_WITHOUT_PREDICTING |= dict.fromkeys(("min_precision", *PREDICTING_OPTIONS))

_log = logging.getLogger(__name__)


class _OutOfTime(Exception):
    pass


class _Watcher(Progress):
    """Shows a trial's progress, and ends the trial where it falls behind or the time is up."""

    def __init__(self, shown: Progress, trial: optuna.Trial, deadline: float) -> None:
        self._shown, self._trial, self._deadline = shown, trial, deadline
        self.titles: list[str] = []

    def start(self, title: str, unit: str, total: int | None, done: int = 0) -> None:
        self.titles.append(title)
        self._shown.start(title, unit, total, done)
        if title == "Training":
            self._step, self._last_step = done, total or 1

    def advance(self, count: int, loss: float | None = None) -> None:
        self._shown.advance(count, loss)
        if self.titles[-1] == "Training":
            self._step += count
            if time.monotonic() > self._deadline:
                raise _OutOfTime

    def finish(self) -> None:
        self.titles.pop()
        self._shown.finish()

    def evaluated(self, score: float) -> None:
        if "Training" in self.titles:
            self._trial.report(score, round(_EVALUATIONS * self._step / self._last_step))
            if self._trial.should_prune():
                raise optuna.TrialPruned


def tune(settings: TuneSettings, progress: Progress) -> dict[str, Any]:
    """Returns the best trial's score and settings."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    asked, folder = settings.run.with_flags({"time_budget": None}), settings.run.output_dir
    with storage.exclusive_use(folder):
        # A search that was killed in its first trial has only that trial's file.
        is_unfinished = (folder / "tune.sqlite").exists() and not (folder / "tune.json").exists()
        sign = "trials/*/run.json" if is_unfinished else "tune.json"
        run_folder.check_names(folder, run_folder.SEARCH, asked.input_paths(), sign)
        first = asked.with_flags(
            {**_WITHOUT_PREDICTING, "output_dir": folder / "trials", "do_train": True, "do_eval": True}
        )
        job = prepare(dataclasses.replace(first, recipe=AUTO_RECIPE), progress, False, find_hardware(first))
        chosen = {x.name: x.value for x in job.settings.choices if x.name not in NEEDING_DEV[:2]}
        base = first.with_flags({**chosen, "recipe": NO_RECIPE, "cache_dir": asked.cache_dir or folder / "records"})
        base = dataclasses.replace(base, kept_as=folder / "best")
        space = _space(chosen, job.settings.batches.gradient_accumulation_steps)
        if name := asked.inputs.options.predictions_file:
            prediction_table.check_can_write(storage.mapped_path(name), asked.input_paths())
        run_folder.claim(folder, run_folder.SEARCH, sign=sign)
        study = _open_study(folder, job, space, chosen)
        while (spent := _spent(study)) < settings.time_budget and len(_ended(study)) < settings.max_trials:
            # Seeded for each trial, so that a search which was killed goes on as an unbroken one does.
            seed = (job.settings.training.seed + len(_ended(study))) % 2**32
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=seed)
            seconds = settings.time_budget - spent if _has_best(study) else math.inf
            _try(study, study.ask(space), base, job, progress, seconds)
            _keep_best(study, folder)
            _write_page(study, folder, job.best_metric)
        if not _has_best(study):
            raise InputError(
                f"No trial finished; {folder / 'tune.html'} says why. Raise `time_budget` or `max_trials`."
            )
        _keep_best(study, folder)
        verdicts = _write_page(study, folder, job.best_metric)
    if asked.do_predict:
        best = {"output_dir": folder / "best", "cache_dir": base.cache_dir, "do_train": False, "do_eval": False}
        run(asked.with_flags(best), progress)
    for verdict in verdicts:
        _log.info("%s", verdict["words"])
    _log.info(
        "The best trial was chosen on dev, so its score is a little high. `do_eval` and `dev_file` score other rows."
    )
    _log.info("The best run is %s, and the search is shown in %s.", folder / "best", folder / "tune.html")
    return {job.best_metric: study.best_value, **study.best_params}


def _space(chosen: Mapping[str, Any], shares: int) -> dict[str, Any]:
    """Only what the recipe chose is searched, so a flag that was given stays as it is."""
    numbers, options = optuna.distributions.FloatDistribution, optuna.distributions.CategoricalDistribution
    ranges: dict[str, Callable[[Any], Any]] = {
        "learning_rate": lambda rate: numbers(rate / 4, rate * 4, log=True),
        "num_train_epochs": lambda epochs: numbers(max(epochs / 3, 1), epochs * 2, log=True),
        "train_batch_size": lambda size: options(
            [size, size * 2] if size % (16 * shares) else [size, size * 2, size // 2]
        ),
        "dropout": lambda _: options([0.1, 0.2, 0.3]),
        "pooling": lambda _: options(["mean", "cls"]),
        "head_init": lambda _: options(["linear", "random"]),
    }
    if not ranges.keys() & chosen.keys():
        raise InputError("Every setting that is searched was given. Leave out `learning_rate`, or use `bertune run`.")
    return {name: around(chosen[name]) for name, around in ranges.items() if name in chosen}


def _open_study(folder: Path, job: Job, space: Mapping[str, Any], chosen: Mapping[str, Any]) -> optuna.Study:
    """The first trial has the recipe's settings, and one that was interrupted is tried again."""
    study = optuna.create_study(
        storage=f"sqlite:///{str(folder.resolve() / 'tune.sqlite').replace('%', '%25').replace('?', '%3F')}",
        study_name="bertune",
        direction="maximize" if job.tasks.is_higher_better(job.best_metric) else "minimize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=2),
        load_if_exists=True,
    )
    data = [entry.examples_digest for entry in job.data.values()]
    model = [job.settings.model.init_checkpoint, job.model.facts(is_training=True)]
    inputs = storage.value_digest([job.settings.binding(), data, model, job.best_metric, sorted(space)])
    if not study.trials:
        study.set_user_attr("format_version", FORMAT_VERSION)
        study.set_user_attr("inputs_sha256", inputs)
        study.enqueue_trial({name: chosen[name] for name in space})
    storage.check_format_version(folder / "tune.sqlite", study.user_attrs, FORMAT_VERSION)
    if study.user_attrs["inputs_sha256"] != inputs:
        raise InputError(f"{folder} holds a search with other data or flags. Use a new `output_dir`.")
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)
        study.enqueue_trial(trial.params)
    return study


def _ended(study: optuna.Study) -> list[optuna.trial.FrozenTrial]:
    """One that was killed has no time noted. It is not counted, since the next takes it up."""
    return [trial for trial in study.trials if trial.state.is_finished() and "seconds" in trial.user_attrs]


def _has_best(study: optuna.Study) -> bool:
    return any(trial.state == TrialState.COMPLETE for trial in study.trials)


def _spent(study: optuna.Study) -> float:
    return sum(trial.user_attrs.get("seconds", 0) for trial in study.trials)


def _trial_folder(folder: Path, params: Mapping[str, Any]) -> Path:
    """It is named for the settings, so that a trial which is tried again resumes."""
    return folder / "trials" / storage.value_digest(sorted(params.items()))[:8]


def _try(
    study: optuna.Study, trial: optuna.Trial, base: RunSettings, job: Job, progress: Progress, seconds: float
) -> None:
    _log.info("Trial %d: %s.", len(_ended(study)) + 1, _in_words(trial.params))
    own = base.with_flags({**trial.params, "output_dir": _trial_folder(base.output_dir.parent, trial.params)})
    records, training = len(job.epoch or ()), own.training
    steps = training.num_train_steps or int(records / own.batches.train_batch_size * training.num_train_epochs)
    if not steps:
        # A run would refuse epochs that fill no batch.
        own = own.with_flags({"num_train_steps": 1})
    every = own.evaluation.eval_every_n_steps or max(math.ceil(steps / _EVALUATIONS), 1)
    own = own.with_flags({"eval_every_n_steps": every, "keep_checkpoint_max": 1})
    began, score = time.monotonic(), None
    watcher = _Watcher(progress, trial, began + seconds)
    try:
        score, state = float((run(own, watcher) or {})[job.best_metric]), TrialState.COMPLETE
    except optuna.TrialPruned:
        state = TrialState.PRUNED
    except (_OutOfTime, NanLossDuringTrainingError) as error:
        trial.set_user_attr("outcome", "out of time" if isinstance(error, _OutOfTime) else "diverged")
        state = TrialState.FAIL
    while watcher.titles:
        watcher.finish()
    trial.set_user_attr("seconds", time.monotonic() - began)
    # A correlation is NaN where all answers are the same.
    study.tell(trial, *((None, TrialState.FAIL) if score is not None and math.isnan(score) else (score, state)))
    gc.collect()


def _keep_best(study: optuna.Study, folder: Path) -> None:
    """Moves the best run to `best/`, and deletes the others. Doing it again after a crash finishes the work."""
    if _has_best(study):
        _keep_first_answers(study, folder)
        newest = _trial_folder(folder, study.best_params)
        if newest.exists() and (folder / "best").exists():
            (folder / "best").rename(newest.with_name(f"before-{newest.name}"))
        if newest.exists():
            newest.rename(folder / "best")
    for beaten in (folder / "trials").glob("before-*"):
        run_folder.delete_run(beaten)
    for trial in _ended(study):
        run_folder.delete_run(_trial_folder(folder, trial.params))


def _keep_first_answers(study: optuna.Study, folder: Path) -> None:
    """The best trial is tested against them. While the first is the best, it may have been moved already."""
    first = _ended(study)[0]
    places = [_trial_folder(folder, first.params)]
    if first.number == study.best_trial.number:
        places.append(folder / "best")
    if first.state == TrialState.COMPLETE and (place := next(filter(Path.exists, places), None)):
        search_verdict.keep_answers(place, folder / FIRST_TRIAL)


def _in_words(params: Mapping[str, Any]) -> str:
    return " ".join(f"`{name}={x:.3g}`" if isinstance(x, float) else f"`{name}={x}`" for name, x in params.items())


def _write_page(study: optuna.Study, folder: Path, metric: str) -> list[dict[str, Any]]:
    """Returns the verdicts on the best trial."""
    ended = _ended(study)
    trials = [
        {
            "number": number,
            "score": trial.value,
            "outcome": trial.user_attrs.get("outcome", _OUTCOMES[trial.state.name]),
            "seconds": round(trial.user_attrs.get("seconds", 0)),
            "settings": trial.params,
        }
        for number, trial in enumerate(ended, 1)
    ]
    best = study.best_trial if any(trial["outcome"] == "finished" for trial in trials) else None
    number = [trial.number for trial in ended].index(best.number) + 1 if best else None
    verdicts = search_verdict.verdicts(folder / FIRST_TRIAL, folder / "best", trials, number, metric) if number else []
    content = {
        "metric": metric,
        "trials": trials,
        "best": number,
        "flags": best and spelled_as_flags(_in_words(best.params)),
        "verdicts": verdicts,
    }
    storage.write_json(folder / "tune.json", {"format_version": FORMAT_VERSION, **content})
    storage.write_lines(folder / "tune.html", [render("tune", **content, search=run_name(folder))])
    return verdicts
