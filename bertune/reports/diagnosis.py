"""What is most likely wrong with a run, told from its report, and what mends it."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from bertune.errors import excerpt, listing
from bertune.reports.pages import number

WORRYING_UNKNOWN_SHARE = WORRYING_TRUNCATED_SHARE = 0.05
# A class with fewer training rows is small.
FEW_ROWS = 10

_FEW_CASES = 50
# A few texts in both sets move no score, and most real data has some.
_WORRYING_LEAK_SHARE = 0.01
_WORRYING_NEVER_RIGHT_SHARE = 0.2
# Training that ends above this share of its first loss has left much unlearned.
_UNLEARNED_SHARE = 0.4
# A model that knows its rows by heart has a dev loss of several times its training loss, and near where that began.
_MEMORIZED_RATIO, _UNIMPROVED_SHARE = 4, 0.7
_RISEN_RATIO = _WORRYING_TEMPERATURE = 2


class Finding(NamedTuple):
    """`section` is the part of the page that shows it."""

    kind: str
    text: str
    remedy: str
    section: str


def diagnose(
    report: Mapping[str, Any], settings: Mapping[str, Any], is_higher_better: bool, could_choose: bool
) -> list[Finding]:
    """`settings` are those that trained the model, and `is_higher_better` is of the main metric.

    `could_choose` says that this is the dev set on which any threshold or checkpoint was chosen.
    """
    # The recipe is the simplest remedy, but none for a run that had it.
    recipe = "" if settings.get("recipe") == "auto" else "Try --recipe=auto first. "
    found = [*_of_training(report, is_higher_better, recipe), *_of_baselines(report, recipe)]
    found += [*_of_data(report), *_of_classes(report)]
    if report["count"] < _FEW_CASES:
        text = f"With only {report['count']} {report['unit']}, the intervals are too narrow to rely on."
        found.append(Finding("few dev rows", text, "Label more, or cross-validate with --num_folds=5.", "headline"))
    is_tuned = any(name.startswith("eval_untuned") for name in report["results"])
    if could_choose and (is_tuned or settings["use_best_checkpoint"]):
        text = f"The {'threshold' if is_tuned else 'checkpoint'} was chosen on dev, so these scores are a little high."
        remedy = "Score other rows by --do_eval and --dev_file."
        found.append(Finding("chosen on dev", text, remedy, "headline"))
    return found


def _of_training(report: Mapping[str, Any], is_higher_better: bool, recipe: str) -> Iterator[Finding]:
    if not (losses := [loss for step, loss in report["curves"]["loss"] if step <= report["results"]["global_step"]]):
        return
    first, last = losses[0], statistics.fmean(losses[-max(len(losses) // 5, 1) :])
    scores = [row for group in report["label_groups"] for row in group["scores"] if row["support"]]
    never_right, dev_loss = sum(not row["recall"] for row in scores), report["results"]["eval_loss"]
    has_dead_labels = never_right > _WORRYING_NEVER_RIGHT_SHARE * len(scores)
    is_weak = has_dead_labels or report["beats_baseline"] is False or _verdict(report) == "worse"
    is_too_sure = dev_loss > first and (report["calibration"] or {}).get("temperature", 1) > _WORRYING_TEMPERATURE
    if last < first and (decline := _decline(report, is_higher_better)):
        remedy = "Run --do_eval with --use_best_checkpoint, or train again with --early_stopping_patience=3."
        yield Finding("overfitted", f"The model is overfitted: {decline}.", remedy, "training")
    elif (is_weak or is_too_sure) and dev_loss > max(_MEMORIZED_RATIO * last, _UNIMPROVED_SHARE * first):
        text = f"The model is overfitted: its loss is {number(last)} in training and {number(dev_loss)} on dev."
        remedy = "Add rows, look for wrong labels with --num_folds=5, or stop sooner with --early_stopping_patience=3."
        yield Finding("overfitted", text, remedy, "training")
    elif is_weak and last > _UNLEARNED_SHARE * first:
        course = f"its loss began at {number(first)} and is {number(last)}" if losses[1:] else "it took few steps"
        text = f"The model is undertrained: {course}"
        text += f", and {never_right:,} of {len(scores):,} labels are never right." if has_dead_labels else "."
        remedy = f"{recipe}Raise --num_train_epochs or --learning_rate. If the loss jumps, lower the rate."
        yield Finding("undertrained", text, remedy, "training")


def _decline(report: Mapping[str, Any], is_higher_better: bool) -> str | None:
    """In words, if an earlier checkpoint was better: by more than noise, or with a far lower dev loss."""
    curves, results, main = report["curves"], report["results"], report["headline"][0]
    sign, score = 1 if is_higher_better else -1, results[main["name"]]
    earlier = [point for point in curves["dev_score"] if point[0] < results["global_step"]]
    step, best = max(earlier, key=lambda point: sign * point[1], default=(0, score))
    if sign * best <= sign * score or not step:
        return None
    is_clear = main["interval"] and not main["interval"][0] <= best <= main["interval"][1]
    if is_clear or results["eval_loss"] > _RISEN_RATIO * dict(curves["dev_loss"]).get(step, results["eval_loss"]):
        return f"{main['name']} was {number(best)} at step {step:,}, and is {number(score)}"
    return None


def _verdict(report: Mapping[str, Any]) -> str | None:
    return (report["word_baseline"] or {}).get("verdict")


def _of_baselines(report: Mapping[str, Any], recipe: str) -> Iterator[Finding]:
    remedy = f"{recipe}A larger --init_checkpoint or more rows may help."
    if report["beats_baseline"] is False:
        text = "The model does not beat the baseline by more than noise, in a paired test."
        yield Finding("no better than the baseline", text, remedy, "headline")
    if _verdict(report) in ("noise", "worse"):
        words, relation = report["word_baseline"], "worse" if _verdict(report) == "worse" else "no better"
        scores = f"{words['metric']} is {number(report['results'][words['metric']])} against {number(words['value'])}"
        text = f"The model is {relation} than counting words (TF-IDF): {scores}, p = {words['p_value']:.2g}."
        yield Finding("no better than TF-IDF", text, f"{remedy} Or words may be all that the task needs.", "headline")


def _of_data(report: Mapping[str, Any]) -> Iterator[Finding]:
    splits, leaked = report["data"]["splits"], (report["data"]["overlap"] or {}).get("count", 0)
    if leaked > _WORRYING_LEAK_SHARE * splits[-1]["used"]:
        text = f"{leaked:,} of the {splits[-1]['used']:,} dev examples are in the training set too."
        yield Finding("leak", text, "They flatter the scores. Remove them from one of the files.", "overlap")
    for split in splits:
        if split["unknown_share"] > WORRYING_UNKNOWN_SHARE:
            text = f"{split['unknown_share']:.0%} of the {split['name']} tokens are unknown to the vocabulary."
            remedy = "Give an --init_checkpoint for this language, and check --do_lower_case."
            yield Finding("unknown tokens", text, remedy, "data")
        if split["truncated"] > WORRYING_TRUNCATED_SHARE * split["used"]:
            text = f"{split['truncated']:,} of the {split['used']:,} {split['name']} examples are truncated."
            yield Finding("texts cut", text, "Raise --max_seq_length, or for labels --pooled_windows.", "data")


def _of_classes(report: Mapping[str, Any]) -> Iterator[Finding]:
    data = report["data"]
    weak = [row["label"] for group in report["label_groups"] for row in group["scores"] if row["f1"] < 0.5]
    if small := [label for label in weak if label in data["small_labels"]]:
        text = f"These labels are mostly wrong, and have under {FEW_ROWS} training rows: {_named(small)}."
        remedy = "Add rows of them, merge them with others, or train with --class_weights=balanced."
        yield Finding("small classes", text, remedy, "balance")
    if absent := data["not_in_dev"]:
        text = f"No dev row has these labels, so the scores say nothing of them: {_named(absent)}."
        yield Finding("classes not in dev", text, "Add dev rows of them, or use --num_folds=5.", "balance")


def _named(labels: list[str]) -> str:
    return listing(map(excerpt, labels), 5)
