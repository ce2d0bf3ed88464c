"""`--calibrate` and `--min_precision`: what an evaluation found out about confidence, applied to later answers."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bertune import storage
from bertune.errors import InputError, listing
from bertune.processors.answers import Answer, ClassCutoffs, Cutoff
from bertune.processors.multitask.members import Member
from bertune.processors.task import Prediction
from bertune.runs.run_settings import ConfidenceSettings

# 2 has cutoffs for each class. A file of 1 holds a precision over all answers together.
FORMAT_VERSION = 2
FILE_NAME = "calibration.json"

_log = logging.getLogger(__name__)


def can_calibrate(member: Member) -> bool:
    return member.task.answer.claims(member.describe()) is not None


def check_can_calibrate(member: Member, settings: ConfidenceSettings) -> None:
    if settings.is_asked and not can_calibrate(member):
        raise InputError(
            f"`calibrate` and `min_precision` are for labels and entities, which {member.task_name} does not "
            "give. Leave them out."
        )


def write_calibration(folder: Path, found: Mapping[str, Any], step: int, replaces: bool) -> None:
    """Unless it `replaces`, each checkpoint keeps the first that it was given, and so its answers."""
    path = folder / FILE_NAME
    first = None if replaces else storage.read_stored(path, FORMAT_VERSION)
    if first and first["global_step"] != step:
        path = _of_step(folder, step)
    if not (first and path.exists()):
        content = {"temperature": found["temperature"], "cutoffs": found["cutoffs"], "global_step": step}
        if found["classes"] is not None:
            content["class_cutoffs"] = {label: own["promised"] for label, own in found["classes"].items()}
            content["class_answers"] = {label: own["answers"] for label, own in found["classes"].items()}
        storage.write_json(path, content | {"format_version": FORMAT_VERSION})


def stored_calibration(folder: Path, member: Member, weights: Path | None) -> Mapping[str, Any] | None:
    """That of the run or export in `folder`, unless it was fitted to another checkpoint than `weights`."""
    folder = member.folder_in(folder)
    stored = storage.read_stored(folder / FILE_NAME, FORMAT_VERSION)
    step = weights.name.partition("model.ckpt-")[2] if weights else ""
    if stored is None or step in ("", str(stored["global_step"])):
        return stored
    return storage.read_stored(_of_step(folder, step), FORMAT_VERSION)


def _of_step(folder: Path, step: object) -> Path:
    return folder / f"calibration_step_{step}.json"


@dataclass(frozen=True)
class Calibration:
    """Below `cutoff`, the model makes no claim."""

    answer: Answer
    temperature: float
    cutoff: Cutoff | None

    @classmethod
    def asked(
        cls, settings: ConfidenceSettings, folder: Path, member: Member, weights: Path | None
    ) -> "Calibration | None":
        settings.check()
        if not settings.is_asked:
            return None
        check_can_calibrate(member, settings)
        if (stored := stored_calibration(folder, member, weights)) is None:
            raise InputError(
                f"{folder}: has no calibration of these weights. Run `do_eval` on them with rows that did not train "
                "them, before any export is made."
            )
        if settings.min_precision is None:
            return cls(member.task.answer, stored["temperature"], None)
        if settings.pooled_precision or "class_cutoffs" not in stored:
            cutoff: Cutoff = _pooled_cutoff(stored, member, settings.min_precision)
            if not settings.pooled_precision:
                _log.warning(
                    "This calibration holds the precision over all answers together, and a rare class may fall short. "
                    "To hold it for each class, delete the run's %s and run `do_eval`.",
                    FILE_NAME,
                )
        else:
            cutoff = _class_cutoffs(stored, member, settings.min_precision)
        return cls(member.task.answer, stored["temperature"], cutoff)

    def __call__(self, prediction: Prediction) -> Prediction:
        return self.answer.calibrated(prediction, self.temperature, self.cutoff)


def _first_with(rows: Sequence[Sequence[float]], precision: float) -> Sequence[float] | None:
    """Each row is a cutoff, its precision, and the share of answers that reach it."""
    return next((row for row in rows if row[1] >= precision), None)


def _pooled_cutoff(stored: Mapping[str, Any], member: Member, wanted: float) -> float:
    if (row := _first_with(stored["cutoffs"], wanted)) is None:
        best = np.floor(stored["cutoffs"][-1][1] * 1000) / 1000
        raise InputError(f"No confidence gives a precision over {best:.3f} on dev. Lower `min_precision`.")
    cutoff, precision, share = row
    taken = f"{share:.1%} of the {member.task.answer.claims(member.describe())}"
    _log.info("On dev, %s reached a confidence of %.3f, with a precision of %.3f.", taken, cutoff, precision)
    return cutoff


def _class_cutoffs(stored: Mapping[str, Any], member: Member, wanted: float) -> ClassCutoffs:
    """Says which classes cannot be promised the precision, before any row is answered."""
    promised, answers = stored["class_cutoffs"], stored["class_answers"]
    reached = {label: row for label, rows in promised.items() if (row := _first_with(rows, wanted))}
    best = {label: rows[-1][1] for label, rows in promised.items()}
    remedy = "Lower `min_precision`, calibrate on more dev rows, or hold it over all answers with `pooled_precision`."
    if not reached:
        most = max(best.values(), default=0)
        raise InputError(f"The dev rows promise no class a precision over {most:.3f} on new rows. {remedy}")
    share = sum(row[2] * answers[label] for label, row in reached.items()) / sum(answers.values())
    _log.info("With a precision of %g for each class, %.1f%% of the dev answers are given.", wanted, 100 * share)
    if short := [x for x in member.task.answer.classes(member.describe()) if x not in reached]:
        reasons = (
            f"{x!r} ({best[x]:.3f} at most, from {answers[x]:,} dev answers)" if x in best else f"{x!r} (no dev answer)"
            for x in short
        )
        _log.warning(
            "%sA precision of %g cannot be promised for %s. Such a label is never given: its rows abstain, for a "
            "person to decide. %s",
            f"{member.name}: " if member.scope else "",
            wanted,
            listing(reasons),
            remedy,
        )
    return ClassCutoffs({label: row[0] for label, row in reached.items()})
