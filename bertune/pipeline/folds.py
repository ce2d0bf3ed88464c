"""`--num_folds`: cross-validation. Each fold of the training rows is the dev set of one run."""

import dataclasses
import gc
import logging
from collections.abc import Callable
from typing import Any

from bertune import storage
from bertune.pipeline.scoring import Evaluation
from bertune.pipeline.trials import as_trial, spreads
from bertune.reports.errors import worst_first, write_errors
from bertune.reports.results import write_predictions
from bertune.reports.review import Case, Review
from bertune.reports.trial_results import write_trial_results
from bertune.runs.run_settings import RunSettings

FILE_NAME = "out_of_fold_predictions.jsonl"
DOUBTS_FILE = "likely_wrong_labels.csv"

_log = logging.getLogger(__name__)


def run_folds(settings: RunSettings, run_one: Callable[[RunSettings], Evaluation | None]) -> dict[str, Any] | None:
    """Returns each metric's mean and deviation."""
    count, folder, trials, by_row = settings.trials.num_folds or 0, settings.output_dir, [], {}
    doubted: list[Case] = []
    with storage.exclusive_use(folder):
        for number in range(1, count + 1):
            _log.info("Fold %d of %d.", number, count)
            own = {"output_dir": folder / f"fold_{number}", "cache_dir": settings.cache_dir or folder / "records"}
            own_settings = settings.with_flags({**own, "dev_fold": f"{number}/{count}", "num_folds": None})
            evaluation = run_one(dataclasses.replace(own_settings, do_eval=True))
            assert evaluation is not None
            trials.append(as_trial(evaluation))
            (scored,) = evaluation.tasks
            task: Any = scored.member.task
            for row, example, prediction in zip(task.held_out_rows(), scored.examples, scored.predictions, strict=True):
                by_row[row] = {**prediction, "fold": number, "gold": task.report_sample(example).gold}
            doubted += _doubted(review := task.report_review(scored.examples, scored.predictions))
            gc.collect()
        write_predictions(folder / FILE_NAME, (by_row[row] for row in sorted(by_row)))
        write_errors(folder / DOUBTS_FILE, worst_first(doubted), "Doubt" if review.choices else review.severity)
        summary = write_trial_results(folder, trials)
        storage.sync(folder)
    _log.info("Each row's answer, from the model that did not train on it, is in %s.", folder / FILE_NAME)
    _log.info("%s lists the %s rows that it got wrong, the likeliest wrong label first.", DOUBTS_FILE, len(doubted))
    return spreads(summary)


def _doubted(review: Review) -> list[Case]:
    """With one label, a row is doubted by how much likelier the answer is than its own label."""
    if review.choices:
        for case, shares, gold in zip(review.cases, *review.choices, strict=True):
            if case.severity is not None:
                case.severity -= float(shares[gold]) if gold >= 0 else 0.0
    return worst_first(review.cases)
