"""The report's section on labels: the learning curve, and what became of unlabelled rows."""

from typing import Any

from bertune.pipeline.labelling.learning_curve import read_curve
from bertune.processors.multitask.self_taught import FROM_NAMES, GUESSING
from bertune.runs.saved_run import SavedRun


def about_labels(run: SavedRun) -> dict[str, Any]:
    """`run` is the one that trained the model."""
    notes = run.notes
    return {"curve": read_curve(run.folder), GUESSING: notes.get(GUESSING), FROM_NAMES: notes.get(FROM_NAMES, False)}
