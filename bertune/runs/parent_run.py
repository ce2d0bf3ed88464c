"""What a new run takes over from the trained model that it starts from: its head's rows, and which texts it saw."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from bertune import storage
from bertune.errors import listing
from bertune.processors.lineage import SeenTexts, text_key
from bertune.processors.registry import are_one_task
from bertune.processors.text_encoder import LENGTH_SETTINGS
from bertune.runs.run_settings import RunSettings
from bertune.runs.saved_run import SavedRun

# Heads that are one row of weights for each label.
_HEADS_BY_LABEL = {"classification": "labels", "multilabel": "labels", "tagging": "tags"}

_log = logging.getLogger(__name__)


def label_order(parent: Mapping[str, Any], task: Mapping[str, Any]) -> list[int] | None:
    """For each of the task's labels, its place in the parent's head, or -1. None if they have no label in common."""
    key = _HEADS_BY_LABEL.get(task.get("head", ""))
    if key is None or parent.get("head") != task["head"] or key not in parent.keys() & task.keys():
        return None
    places = {label: place for place, label in enumerate(parent[key])}
    order = [places.get(label, -1) for label in task[key]]
    return order if max(order) >= 0 else None


def tell_of_changed_labels(parent: Mapping[str, Any], task: Mapping[str, Any]) -> None:
    if label_order(parent, task) is None:
        return
    before, now = (dict.fromkeys(facts[_HEADS_BY_LABEL[task["head"]]]) for facts in (parent, task))
    if added := [label for label in now if label not in before]:
        _log.info("The head keeps what it has learned of %d labels. Added: %s.", len(now) - len(added), listing(added))
    if dropped := [label for label in before if label not in now]:
        _log.warning("The model loses the labels %s. To keep them, list them in --labels_file.", listing(dropped))


def inherited_lengths(parent: SavedRun, settings: RunSettings, default_length: int) -> dict[str, Any]:
    """A run of the parent's own task reads texts as that did. One of another task reads at least as much of them."""
    flags = parent.settings
    if not are_one_task(flags["task_name"], settings.task_name or ""):
        return {"max_seq_length": flags["max_seq_length"]} if flags["max_seq_length"] > default_length else {}
    # Windows that suit one length, or one way of reading, need not suit another.
    if any(getattr(settings.model, name) is not None for name in LENGTH_SETTINGS):
        return {"max_seq_length": flags["max_seq_length"]}
    return {name: flags[name] for name in LENGTH_SETTINGS}


def seen_texts(run: SavedRun) -> SeenTexts:
    """An export has no list of them. Nor have some runs of earlier releases, whose cache may hold their examples."""
    if seen := SeenTexts.read(run.folder):
        return seen
    keys: dict[str, list[int]] = {"train": [], "dev": []}
    digests = {run.content.get("inputs", {}).get(split, {}).get("sha256"): split for split in keys}
    for path in storage.fetch(run.folder / "records").glob("*.examples.jsonl"):
        if split := digests.get(storage.file_digest(path)):
            with path.open("rb") as file:
                keys[split] = [key for line in file for key in _cached_keys(json.loads(line))]
    trained, held_out = (np.array(own, np.int64) for own in keys.values())
    return SeenTexts().joined(SeenTexts(trained, held_out, is_whole=bool(len(trained))))


def _cached_keys(row: Mapping[str, Any]) -> list[int]:
    """Its texts together, and each that a built-in task groups by."""
    fields = row["fields"] if "task" in row else row
    pair = [fields[name] for name in ("text_a", "text_b") if fields.get(name)]
    groups = [fields[name] for name in ("text", "context", "query", "question") if isinstance(fields.get(name), str)]
    return [text_key(texts) for texts in (pair, *([group] for group in groups)) if texts]
