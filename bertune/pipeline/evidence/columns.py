"""What a report shows of a table's other columns: each part of the model alone, what matters, and scores by value."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bertune.metrics.tallies import Measure
from bertune.pipeline.scoring import Scored
from bertune.processors import Split
from bertune.processors.columns.slices import slices_of
from bertune.processors.task import Prediction
from bertune.reports.analysis import group_score
from bertune.reports.baselines import COLUMNS_ALONE, TEXT_ALONE, Baseline
from bertune.reports.review import Review


def parts_alone(task: Scored, train: Iterable[Any] | None) -> tuple[list[Baseline], list[dict[str, Any]]]:
    """As baselines, and how much each column matters, the most first. Both are empty without feature columns."""
    processor = task.member.task
    if processor.joined is None:
        return [], []
    found = processor.joined.evidence(train, task.examples)

    def tallies(predictions: Sequence[Prediction]) -> list[dict[str, float]]:
        return [case.tallies for case in processor.report_review(task.examples, predictions).cases]

    baselines = [Baseline(TEXT_ALONE, "the same network without the columns", tallies(found.text_alone))]
    if found.columns_alone:
        about = "a linear model with trees on the feature columns"
        baselines.append(Baseline(COLUMNS_ALONE, about, tallies(found.columns_alone)))
    sources = [(None, "text"), *((column.name, column.description()) for column in processor.feature_columns)]
    rows = [
        {"name": name, "kind": kind, "importance": importance}
        for (name, kind), importance in zip(sources, found.importances, strict=True)
    ]
    return baselines, sorted(rows, key=lambda row: -row["importance"])


def scores_by_value(task: Scored, review: Review, measures: Mapping[str, Measure]) -> list[dict[str, Any]]:
    """The main metric within each slice of each column that was named."""
    cells = task.member.task.cells_to_score_by(functools.partial(task.member.read_examples, Split.DEV))
    found = []
    for name, own in cells.items():
        metric, members = next(iter(measures)), collections.defaultdict(list)
        titles, of_rows = slices_of(name, own)
        for case, title in zip(review.cases, of_rows, strict=True):
            members[title].append(case)
        groups = [{"title": x, **group_score(members[x], measures[metric])} for x in titles]
        found.append({"column": name, "metric": metric, "groups": groups})
    return found
