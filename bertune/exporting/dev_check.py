"""Scores an export beside the run that it came from, on that run's dev set."""

import logging
from typing import Any

from bertune import storage
from bertune.data.cache import find_examples, read_examples
from bertune.errors import InputError, RunError
from bertune.processors import Processor, Split
from bertune.reports.probabilities import compact
from bertune.runs.saved_run import SavedRun
from bertune.runs.task_setup import ReadyTask
from bertune.runs.tool_settings import ExportSettings
from bertune.serving.predictor import Predictor

_log = logging.getLogger(__name__)


def dev_examples(settings: ExportSettings, run: SavedRun, task: ReadyTask) -> list[Any]:
    """Those that the run was last scored on. Only an export that is not quantized may do without them unasked."""
    if settings.score_on_dev is False:
        return []
    dev, cache = run.content["inputs"].get("dev"), run.settings["cache_dir"]
    # A trial's records are beside its folder.
    folders = [run.folder / "records", run.folder.parent / "records", *([storage.fetch(cache)] if cache else [])]
    paths = find_examples(folders, Split.DEV.value, dev["sha256"]) if dev else []
    examples = list(task.tasks.examples_of(task.tasks.members[0], read_examples(*paths)))
    if not examples and (settings.quantize or settings.score_on_dev):
        raise InputError(
            f"{run.folder} keeps no dev set to score the export on. Run it with --do_eval, or add --noscore_on_dev."
        )
    return examples


def check_loss(
    settings: ExportSettings, original: Predictor, exported: Predictor, task: Processor, examples: list[Any]
) -> dict[str, Any] | None:
    """The main metric of both. A loss is in points of 100, or in percent where a lower value is better."""
    if not examples:
        _log.info("The export has not been scored on a dev set.")
        return None
    metric = task.metric_names()[0]
    before, after = (
        task.score(examples, [compact(prediction) for _, _, prediction in side.decoded(examples)])[metric]
        for side in (original, exported)
    )
    if task.is_higher_better(metric):
        loss, unit = (before - after) * (1 if task.scores_are_percentages else 100), "points"
    else:
        loss, unit = 100 * (after - before) / max(abs(before), 1e-12), "percent"
    found = f"On {len(examples):,} dev examples, {metric} is {before:.4f} for the run and {after:.4f} for the export"
    found += f": a {'gain' if loss < 0 else 'loss'} of {abs(loss):.2f} {unit}."
    # Rounded, so that one example of a hundred is exactly one point.
    if not round(loss, 6) <= settings.max_loss:
        remedy = "Raise that" + ", or leave out --quantize" * bool(settings.quantize)
        raise RunError(f"{found} Nothing is written, since --max_loss is {settings.max_loss:g}. {remedy}.")
    _log.info("%s", found)
    return {"metric": metric, "examples": len(examples), "run": before, "export": after}
