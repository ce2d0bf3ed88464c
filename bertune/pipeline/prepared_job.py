"""What a job knows once all its input is read, so that no mistake waits until training has ended."""

import array
import functools
import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from bertune import storage
from bertune.data.cache import CacheEntry
from bertune.data.records import AnyRecords, RepeatedRecords
from bertune.errors import InputError, listing
from bertune.pipeline.hardware import Hardware
from bertune.pipeline.progress import Progress
from bertune.pipeline.records.used_words import used_words
from bertune.pipeline.scoring import LOSS_NAMES
from bertune.pipeline.timing.forecast import Timing, within_budget, work_of
from bertune.processors import Split
from bertune.processors.lineage import SeenTexts, example_keys
from bertune.processors.multitask.members import GUESSED, GUESSED_RECORDS, Member
from bertune.processors.multitask.self_taught import copies_of_labelled
from bertune.processors.multitask.task_set import TaskSet
from bertune.reports.preview import preview
from bertune.runs.calibrating import Calibration
from bertune.runs.parents.inheritance import seen_texts
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.run_folder import RunFolder
from bertune.runs.run_settings import RunSettings
from bertune.runs.saved_run import SavedRun
from bertune.runs.timing.budget import Clock

# Counting the labels of more examples than this would delay the start.
_PREVIEWED_EXAMPLES = 20_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job(ResolvedRun):
    """`data` has the cached records of each split that the job uses."""

    hardware: Hardware
    progress: Progress
    data: Mapping[Split, CacheEntry]
    num_train_steps: int
    best_metric: str
    eval_every_n_steps: int | None
    # What an epoch of training goes through, and the examples that are answered for students.
    epoch: AnyRecords | None = None
    lessons: CacheEntry | None = None
    # Of a job that trains.
    timing: Timing | None = None
    # The latest graph that predicted, by the shapes of its input.
    kept_trace: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def eval_name(self) -> str | None:
        """Scores on another dev set cannot be compared with the first one's, so they get folders of their own."""
        own_run, dev = self.model.origin.own_run, self.data.get(Split.DEV)
        first_dev = own_run.first_dev_digest if own_run else None
        return dev.examples_digest[:8] if dev and first_dev not in (None, dev.examples_digest) else None

    @property
    def results_folder(self) -> Path:
        """Training makes a new model, whose results are the run's. A mere look at another dev set leaves those be."""
        is_a_look = self.eval_name and not self.settings.do_train
        return self.folder.evaluations(self.eval_name) if is_a_look else self.folder.path

    @property
    def best_name(self) -> str:
        return f"best_{self.eval_name}" if self.eval_name else "best"

    @property
    def scores_own_dev(self) -> bool:
        """Whether the dev set is the one that could choose the model's checkpoint and threshold."""
        run = self.model.origin.own_run or self.model.origin.parent_run
        first_dev = run.first_dev_digest if run else None
        return self.settings.do_train or first_dev == self.data[Split.DEV].examples_digest

    @functools.cached_property
    def is_training_set(self) -> bool:
        """Whether most of what is scored after training has trained the model. That is no dev set of its run."""
        if self.settings.do_train or Split.DEV not in self.data:
            return False
        return self.seen_texts().has_trained_on_most(self.keys_of(Split.DEV))

    @functools.cached_property
    def used_words(self) -> npt.NDArray[np.int64] | None:
        """The rows of the word table that this process trains. None is all of them."""
        trains = self.settings.do_train and self.hardware.role != "evaluator"
        return used_words(self, self.data[Split.TRAIN].records) if trains else None

    def seen_texts(self) -> SeenTexts:
        """Those of the model and its ancestors, as far as they are known."""
        origin = self.model.origin
        run = SavedRun.read(self.settings.output_dir) if self.settings.do_train else origin.own_run or origin.parent_run
        return seen_texts(run) if run else SeenTexts()

    @property
    def replaces_calibration(self) -> bool:
        return self.settings.do_train or self.model.origin.own_run is None

    def calibration(self, member: Member, weights: Path | None = None) -> Calibration | None:
        """An evaluation in this command has just fitted one."""
        if self.settings.do_eval:
            return Calibration.asked(self.settings.confidence, self.results_folder, member, weights)
        return super().calibration(member, weights)

    def keys_of(self, split: Split) -> npt.NDArray[np.int64]:
        """The `example_keys` of all that this command has read of the split."""
        keys = array.array("q")
        if entry := self.data.get(split):
            for member in self.tasks.members:
                for example in self.tasks.examples_of(member, entry.examples()):
                    keys.extend(example_keys(member.task, example))
        return np.array(keys, np.int64)

    def fingerprint(self) -> dict[str, Any]:
        """What the workers of one job must have in common. Their paths may differ."""
        flags = self.settings.by_flag()
        actions = {name: flags[name] for name in ("do_train", "do_eval", "gradient_accumulation_steps", "precision")}
        data = [entry.records.name for entry in self.data.values()]
        return {**self.settings.binding(), **actions, "data": data, "steps": self.num_train_steps}


def planned_job(
    run: ResolvedRun,
    hardware: Hardware,
    progress: Progress,
    data: Mapping[Split, CacheEntry],
    lessons: CacheEntry | None,
    clock: Clock | None,
) -> Job:
    """With the steps that its records take, and that the clock leaves time for."""
    epoch, steps, timing = None, 0, None
    if run.settings.do_train:
        _log_preview(run.tasks, data[Split.TRAIN])
        epoch = _epoch(run.tasks, data[Split.TRAIN])
        if clock:
            records: dict[Split, AnyRecords] = {split: entry.records for split, entry in data.items()}
            if lessons and len(lessons.records) > len(records.get(Split.TEST, ())):
                records[Split.TEST] = lessons.records
            timing = Timing(clock, work_of(run, records | {Split.TRAIN: epoch}, hardware, clock))
            run = within_budget(run, timing)
        steps = _count_steps(run.settings, len(epoch))
    settings = run.settings
    metric, every = best_metric(settings, run.tasks), _steps_between_evaluations(settings, steps)
    return Job(settings, run.model, run.tasks, hardware, progress, data, steps, metric, every, epoch, lessons, timing)


def cache_folder(settings: RunSettings) -> Path:
    return storage.fetch(settings.cache_dir) if settings.cache_dir else RunFolder(settings.output_dir).records


def _epoch(tasks: TaskSet, entry: CacheEntry) -> AnyRecords:
    tasks.take_counts(entry.counts)
    if guessed := entry.counts[GUESSED_RECORDS]:
        times = copies_of_labelled(entry.counts["examples"] - entry.counts[GUESSED], entry.counts[GUESSED])
        return RepeatedRecords(entry.records, [(len(entry.records) - guessed, times), (guessed, 1)])
    copies = tasks.copies(entry.counts)
    if max(copies) == 1:
        return entry.records
    sizes = [member.own(entry.counts)["records"] for member in tasks.members]
    return RepeatedRecords(entry.records, list(zip(sizes, copies, strict=True)))


def best_metric(settings: RunSettings, tasks: TaskSet) -> str:
    separation = [member.key(name) for member in tasks.members for name in member.task.answer.separation_metrics]
    names = [*tasks.metric_names(), *separation, *LOSS_NAMES]
    wanted = settings.evaluation.best_metric or names[0]
    for name in (wanted, f"eval_{wanted}", wanted.replace(".", ".eval_")):
        if name in names:
            return name
    raise InputError(f"`best_metric={wanted}` is not a metric of this task. Choose from {listing(names)}.")


def _count_steps(settings: RunSettings, records: int) -> int:
    training, batch_size = settings.training, settings.batches.train_batch_size
    steps = training.num_train_steps or int(records / batch_size * training.num_train_epochs)
    if not steps:
        raise InputError(
            f"{records} examples for {training.num_train_epochs:g} epochs do not fill one batch of {batch_size}. "
            "Lower `train_batch_size`, or raise `num_train_epochs`."
        )
    if steps * batch_size < records:
        _log.warning("%d steps reach only %d of the %d training records.", steps, steps * batch_size, records)
    return steps


def _steps_between_evaluations(settings: RunSettings, steps: int) -> int | None:
    """A short run would otherwise end before it had been evaluated often enough to lose patience."""
    patience, timing = settings.evaluation.early_stopping_patience, {"eval_every_n_steps", "save_checkpoints_steps"}
    is_short = 0 < steps <= settings.training.save_checkpoints_steps * ((patience or 0) + 1)
    if not (patience and is_short) or settings.given_values().keys() & timing:
        return settings.evaluation.eval_every_n_steps
    every = max(steps // (3 * (patience + 1)), 1)
    _log.info("So that early stopping can act, `eval_every_n_steps=%d`.", every)
    return every


def _log_preview(tasks: TaskSet, entry: CacheEntry) -> None:
    for member in tasks.members:
        examples = itertools.islice(tasks.examples_of(member, entry.examples()), _PREVIEWED_EXAMPLES)
        are_all = member.own(entry.counts)["examples"] <= _PREVIEWED_EXAMPLES
        try:
            samples, is_brief = map(member.task.report_sample, examples), not _log.isEnabledFor(logging.DEBUG)
            _log.info(
                "%s",
                "\n".join(preview(member.title(Split.TRAIN), samples, are_all=are_all, is_brief=is_brief)),
                extra={"is_verbatim": True},
            )
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            # A user's subclass may have examples that its inherited `report_sample` cannot read.
            _log.warning("The examples are not shown, since the task's report_sample failed with %r.", error)
