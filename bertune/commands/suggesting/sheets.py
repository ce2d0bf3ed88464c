"""Writes rows to label. A suggestion never stands where an answer is read from, so none trains unchosen."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.commands.suggesting.candidates import Candidate
from bertune.data.readers.column_roles import SUGGESTED_LABEL
from bertune.processors.task import Prediction
from bertune.reports.prediction_table import write_table
from bertune.reports.results import without_formula

# Each row, with an answer that may be empty.
Suggested = Sequence[tuple[Candidate, Prediction]]


def write_suggestions(path: Path, rows: Suggested) -> None:
    kind = path.suffix.lower()
    if kind == ".json":
        tasks = [_label_studio_task(row, answer) for row, answer in rows]
        storage.write_lines(path, [json.dumps(tasks, indent=1)])
    elif kind == ".jsonl":
        # doccano shows a field that it does not know beside the text.
        lines = (
            {"text": x.text, "label": [], "row": x.id, SUGGESTED_LABEL: _cell(x.text, answer)} for x, answer in rows
        )
        storage.write_lines(path, map(json.dumps, lines))
    else:
        marked = without_formula if kind == ".csv" else str
        cells = ([x.id, x.text, _cell(x.text, answer, len(marked(x.text)) - len(x.text)), ""] for x, answer in rows)
        write_table(path, ["id", "text", SUGGESTED_LABEL, "label"], cells)


def _cell(text: str, answer: Prediction, shift: int = 0) -> str:
    """In a form that would be read as that answer. `shift` counts what the file puts before the text."""

    def place(characters: int) -> int:
        # Spans of this form count as JavaScript does.
        return shift + len(text[:characters].encode("utf-16-le", "surrogatepass")) // 2

    if "entities" in answer:
        spans = [[place(x["start"]), place(x["end"]), x["type"]] for x in answer["entities"]]
        return json.dumps(spans, ensure_ascii=False)
    if "tags" in answer:
        return " ".join(answer["tags"])
    return str(answer["value"]) if "value" in answer else "; ".join(_labels(answer))


def _labels(answer: Prediction) -> list[str]:
    return [answer["label"]] if answer.get("label") else answer.get("labels", [])


def _label_studio_task(row: Candidate, answer: Prediction) -> dict[str, Any]:
    results = [{"from_name": "label", "to_name": "text", "type": kind, "value": x} for kind, x in _values(answer)]
    predictions = [{"model_version": "bertune", "result": results}] if results else []
    return {"data": {"text": row.text, "row": row.id}, "predictions": predictions}


def _values(answer: Prediction) -> Iterator[tuple[str, dict[str, Any]]]:
    if "entities" in answer:
        for x in answer["entities"]:
            yield "labels", {"start": x["start"], "end": x["end"], "text": x["text"], "labels": [x["type"]]}
    elif "value" in answer:
        yield "number", {"number": answer["value"]}
    elif labels := _labels(answer):
        yield "choices", {"choices": labels}
