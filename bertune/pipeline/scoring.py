"""Joins the model's outputs back to examples. Evaluation and prediction both go through here."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bertune.data import plan
from bertune.data.cache import CacheEntry
from bertune.data.features import EXAMPLE_INDEX, TRUNCATED
from bertune.pipeline.progress import Progress
from bertune.processors import Task, TextEncoder, Window
from bertune.processors.multitask.members import Joined, Member
from bertune.processors.multitask.task_set import TaskSet
from bertune.processors.multitask.teacher_outputs import write_teacher_outputs
from bertune.processors.prediction_files import write_prediction_files
from bertune.processors.task import Decoded, Prediction, check_not_nan
from bertune.reports.baselines import Contest
from bertune.reports.probabilities import compact
from bertune.reports.review import Review
from bertune.runs.calibrating import Calibration

Outputs = Iterator[Mapping[str, Any]]

# Every evaluation reports these beside the task's metrics.
LOSS_NAMES = ("eval_loss", "loss")


@dataclass(frozen=True)
class Scored:
    """One task's evaluation. `losses` has each example's sum and weight."""

    member: Member
    examples: list[Any]
    predictions: list[Prediction]
    losses: list[tuple[float, float]]
    results: dict[str, Any]

    def review(self) -> Review:
        review = self.member.task.report_review(self.examples, self.predictions)
        if len(review.cases) == len(self.predictions):
            for case, prediction in zip(review.cases, self.predictions, strict=True):
                case.is_truncated = TRUNCATED in prediction
        return review


@dataclass(frozen=True)
class Evaluation:
    results: dict[str, Any]
    tasks: list[Scored]
    seed: int
    # What the report found of each task's baselines, by the task's name. Folds are tested on theirs together.
    contests: Mapping[str, Contest] = field(default_factory=dict)

    def at_step(self, step: int) -> "Evaluation":
        for results in (self.results, *(task.results for task in self.tasks)):
            results["global_step"] = step
        return self


@dataclass(frozen=True)
class Scorer:
    tasks: TaskSet
    encoder: TextEncoder
    entry: CacheEntry
    progress: Progress
    order: plan.Pass

    def score(self, outputs: Outputs) -> tuple[dict[str, Any], list[Scored]]:
        """The run's results, and each task's."""
        scored = [self._score_task(*part) for part in self._by_member(outputs, "Evaluating")]
        return self.tasks.joined_results([own.results for own in scored]), scored

    def _score_task(self, member: Member, decoded: Iterator[Decoded]) -> Scored:
        examples, predictions, losses, joined = [], [], [], member.task.joined
        for example, windows, prediction in joined.weighed_on_dev(decoded) if joined else decoded:
            examples.append(example)
            predictions.append(compact(prediction))
            loss, weight = (sum(float(window.outputs[x]) for window in windows) for x in ("loss", "loss_weight"))
            losses.append((loss, weight))
        loss_sum, weight_sum = map(sum, zip(*losses, strict=True))
        results = {
            "eval_loss": loss_sum / weight_sum if weight_sum else 0.0,
            **member.task.score(examples, predictions),
        }
        results |= {"loss": results["eval_loss"], "num_examples": len(examples)}
        return Scored(member, examples, predictions, losses, results)

    def predictions(self, outputs: Outputs, title: str) -> list[Prediction]:
        return [compact(x) for _, decoded in self._by_member(outputs, title) for _, _, x in decoded]

    def write_predictions(
        self, outputs: Outputs, folder: Path, calibrations: Mapping[str, Calibration | None]
    ) -> list[Path]:
        paths = []
        for member, decoded in self._by_member(outputs, "Predicting"):
            if calibration := calibrations[member.name]:
                decoded = ((example, windows, calibration(x)) for example, windows, x in decoded)
            paths.append(write_prediction_files(member, folder, decoded, functools.partial(self._examples, member)))
        return paths

    def _examples(self, member: Member) -> Iterator[Any]:
        return self.tasks.examples_of(member, self.entry.examples())

    def write_teacher_outputs(self, outputs: Outputs, folder: Path) -> None:
        for member, decoded in self._by_member(outputs, "Predicting for students"):
            results = ((example, prediction) for example, _, prediction in decoded)
            write_teacher_outputs(member.folder_in(folder), member.describe(), results)

    def _by_member(self, outputs: Outputs, title: str) -> Iterator[tuple[Member, Iterator[Decoded]]]:
        for member, joined in self.tasks.by_member(self._join(outputs, title)):
            yield member, self._decoded(member.task, joined)

    def _decoded(self, task: Task, joined: Joined) -> Iterator[Decoded]:
        for example, windows in joined:
            check_not_nan(example, windows)
            prediction = {"id": example.guid, **task.decode(example, task.with_columns(example, windows), self.encoder)}
            if windows[0].record.get(TRUNCATED):
                prediction[TRUNCATED] = True
            yield example, windows, prediction

    def _join(self, outputs: Outputs, title: str) -> Joined:
        """Each row with its windows. The strict zips mean that no row can go missing unnoticed."""
        real_outputs = self.order.in_file_order(self._counted(outputs, title))
        windows = itertools.starmap(Window, zip(self.entry.records, real_outputs, strict=True))
        groups = itertools.groupby(windows, key=lambda window: window.record[EXAMPLE_INDEX.name])
        for row, (_, group) in zip(self.entry.examples(), groups, strict=True):
            yield row, list(group)

    def _counted(self, outputs: Outputs, title: str) -> Outputs:
        self.progress.start(title, "records", len(self.entry.records))
        for output in outputs:
            if output["is_real_example"]:
                self.progress.advance(1)
                yield output
        self.progress.finish()
