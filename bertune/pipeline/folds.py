"""`--num_folds`: cross-validation. Each fold of the training rows is the dev set of one run."""

import dataclasses
import gc
import logging
from collections.abc import Callable
from typing import Any

from bertune import storage
from bertune.pipeline.scoring import Evaluation
from bertune.pipeline.trials import as_trial, spreads
from bertune.reports.results import write_predictions
from bertune.reports.trial_results import write_trial_results
from bertune.runs.run_settings import RunSettings

FILE_NAME = "out_of_fold_predictions.jsonl"

_log = logging.getLogger(__name__)


def run_folds(settings: RunSettings, run_one: Callable[[RunSettings], Evaluation | None]) -> dict[str, Any] | None:
    """Returns each metric's mean and deviation."""
    count, folder, trials, by_row = settings.trials.num_folds or 0, settings.output_dir, [], {}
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
            gc.collect()
        write_predictions(folder / FILE_NAME, (by_row[row] for row in sorted(by_row)))
        summary = write_trial_results(folder, trials)
        storage.sync(folder)
    _log.info("Each row's answer, from the model that did not train on it, is in %s.", folder / FILE_NAME)
    return spreads(summary)
