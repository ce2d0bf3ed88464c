"""What differs between two runs on the same examples: their rows, their classes and their settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bertune import storage
from bertune.metrics.tallies import Tallies
from bertune.reports.case_file import StoredCases

_LISTED_CLASSES = 100
# These say what a command did, and where, and not what the model became.
_NOT_OF_THE_MODEL = ("output_dir", "cache_dir", "do_train", "do_eval", "do_predict", "predict_from_file")


def changes(first: Sequence[StoredCases], second: Sequence[StoredCases], most_rows: int) -> dict[str, Any]:
    """Each side has its trials. Rows and settings are those of the first trials."""
    pairs = list(zip(first[0].answers, second[0].answers, strict=True))
    found: dict[str, Any] = {}
    for name, was_error in (("fixed", True), ("broken", False)):
        rows = [
            {"id": y.id, "text": y.text or x.text, "gold": y.gold, "before": x.answer, "after": y.answer}
            for x, y in pairs
            if x.is_error == was_error != y.is_error
        ]
        found[name] = {"count": len(rows), "rows": sorted(rows[:most_rows], key=lambda row: row["gold"])}
    before, after = _class_scores(first), _class_scores(second)
    classes = [
        {"label": key[1], "before": before.get(key, 0.0), "after": after.get(key, 0.0)} for key in before | after
    ]
    moved: list[Any] = [row for row in classes if row["before"] != row["after"]]
    moved.sort(key=lambda row: -abs(row["after"] - row["before"]))
    found["classes"] = {"count": len(moved), "rows": moved[:_LISTED_CLASSES]}
    return found | {"settings": _other_settings(first[0].folder, second[0].folder)}


def _class_scores(trials: Sequence[StoredCases]) -> dict[tuple[str, str], float]:
    """Each label's mean F1, by its tallies' prefix and its name."""
    scores: dict[tuple[str, str], float] = {}
    for tallies in (Tallies(cases.rows) for cases in trials):
        for prefix in ("", "tag_"):
            labels = tallies.labels(prefix)
            gold, answered, correct = (x[:, 0] for x in tallies.by_label(prefix, labels, np.ones([1, tallies.size])))
            for label, f1 in zip(labels, (2 * correct / (gold + answered)).tolist(), strict=True):
                scores[prefix, label] = scores.get((prefix, label), 0.0) + f1 / len(trials)
    return scores


def _other_settings(*folders: Path) -> list[list[Any]] | None:
    """[name, the first's, the second's]. None where a `run.json` is missing."""
    sides = []
    for folder in folders:
        # A task's results, and those on another dev set, lie below their run.
        above = folder.parent.parent if folder.parent.name == "tasks" else folder
        paths = [above / "run.json", *[above.parent / "run.json"] * above.name.startswith(("eval_", "results_of_"))]
        if (path := next(filter(Path.is_file, paths), None)) is None:
            return None
        run = storage.read_json_object(path)
        data = (run.get("training") or {}).get("training_data_sha256", "")[:8]
        sides.append({**run.get("settings", {}), "training data": data or None})
    before, after = sides
    # A setting that only one has did not exist when the other ran.
    names = [name for name in before if name in after and name not in _NOT_OF_THE_MODEL]
    return [[name, before[name], after[name]] for name in names if before[name] != after[name]]
