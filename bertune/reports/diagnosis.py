"""What is most likely wrong with a run, told from its report, and what mends it."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from bertune.errors import excerpt, listing
from bertune.reports import baselines
from bertune.reports.pages import number

WORRYING_UNKNOWN_SHARE = WORRYING_TRUNCATED_SHARE = 0.05
# A class with fewer training rows is small.
FEW_ROWS = 10
CHOSEN_ON_DEV = "chosen on dev"

# A few texts in both sets move no score, and most real data has some.
_WORRYING_LEAK_SHARE = _WORRYING_BLANK_SHARE = 0.01
_WORRYING_NEVER_RIGHT_SHARE = 0.2
# A model that starts below this knew the task before, and more steps would not teach it.
_LEARNED_LOSS = 0.01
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


class Making(NamedTuple):
    """How the model was made, which decides what advice is of use.

    Attributes:
        flags: Those that trained it, with the lengths at which it read the dev set.
        positions: The most tokens that it can read at once.
        could_choose: This is the dev set on which any threshold, checkpoint or trial was chosen.
        is_searched: A search chose its settings.
    """

    flags: Mapping[str, Any]
    positions: int
    could_choose: bool
    is_searched: bool

    def flag(self, name: str) -> str:
        """With its present value, if it has one."""
        value = self.flags.get(name)
        shown = f"{value:.4g}" if isinstance(value, float) else value
        return f"`{name}`" if value is None else f"`{name}` (now {shown})"

    def recipe(self) -> str:
        """The simplest remedy, but none for a run that had it, or that reads no texts for it to look at."""
        is_of_no_use = self.flags.get("recipe") == "auto" or self.is_searched or self.flags.get("records_dir")
        return "" if is_of_no_use else "Try `recipe=auto` first. "

    def duration(self) -> str:
        return self.flag("num_train_steps" if self.flags.get("num_train_steps") else "num_train_epochs")

    def stopping_sooner(self) -> str:
        if self.flags.get("early_stopping_patience"):
            return f"lower {self.duration()}"
        return "stop sooner with `early_stopping_patience=3`"


def diagnose(report: Mapping[str, Any], making: Making, is_higher_better: bool) -> list[Finding]:
    """`is_higher_better` is of the main metric."""
    return [
        *_of_training(report, making, is_higher_better),
        *_of_baselines(report, making),
        *_of_data(report, making),
        *_of_classes(report, making),
        *_of_dev_size(report, making),
        *_of_choices(report, making),
    ]


def _of_training(report: Mapping[str, Any], making: Making, is_higher_better: bool) -> Iterator[Finding]:
    if not (losses := [loss for step, loss in report["curves"]["loss"] if step <= report["results"]["global_step"]]):
        return
    first, last = losses[0], statistics.fmean(losses[-max(len(losses) // 5, 1) :])
    scores = [row for group in report["label_groups"] for row in group["scores"] if row["support"]]
    never_right, dev_loss = sum(not row["recall"] for row in scores), report["results"]["eval_loss"]
    has_dead_labels = never_right > _WORRYING_NEVER_RIGHT_SHARE * len(scores)
    is_beaten = any(outcome["verdict"] == baselines.WORSE for outcome in report["baselines"])
    is_weak = has_dead_labels or report["beats_baseline"] is False or is_beaten
    is_too_sure = dev_loss > first and (report["calibration"] or {}).get("temperature", 1) > _WORRYING_TEMPERATURE
    is_memorized = report["has_training_loss"] and dev_loss > max(_MEMORIZED_RATIO * last, _UNIMPROVED_SHARE * first)
    if last < first and (decline := _decline(report, is_higher_better)):
        remedy = f"Run `do_eval` with `use_best_checkpoint`, or train again and {making.stopping_sooner()}."
        yield Finding("overfitted", f"The model is overfitted: {decline}.", remedy, "training")
    elif (is_weak or is_too_sure) and is_memorized:
        text = f"The model is overfitted: its loss is {number(last)} in training and {number(dev_loss)} on dev."
        remedy = f"Add rows, look for wrong labels with `num_folds=5`, or {making.stopping_sooner()}."
        yield Finding("overfitted", text, remedy, "training")
    elif is_weak and last > _UNLEARNED_SHARE * first and first > _LEARNED_LOSS:
        course = f"its loss began at {number(first)} and is {number(last)}" if losses[1:] else "it took few steps"
        text = f"The model is undertrained: {course}"
        text += f", and {never_right:,} of {len(scores):,} labels are never right." if has_dead_labels else "."
        remedy = f"{making.recipe()}Raise {making.duration()} or {making.flag('learning_rate')}."
        remedy += " If the loss jumps, lower the rate."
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


def _of_baselines(report: Mapping[str, Any], making: Making) -> Iterator[Finding]:
    """Those that the model is shown not to beat."""
    for outcome in report["baselines"]:
        if outcome["verdict"] not in (baselines.WORSE, baselines.NO_BETTER):
            continue
        remedy = f"{making.recipe()}A larger `init_checkpoint` or more rows may help."
        if outcome["name"] == baselines.UNTUNED:
            remedy = f"Try another {making.flag('learning_rate')} or more rows, or use that model as it is."
        elif outcome["name"] == baselines.TEXT_ALONE:
            remedy = "The text may be all that the task needs. Without `feature_columns`, the model asks for less."
        elif outcome["name"] == baselines.COLUMNS_ALONE:
            remedy = "The text adds nothing to them. Check that each of them is known before the label is."
        elif outcome["name"] in baselines.COUNTING_WORDS:
            remedy += " Or words may be all that the task needs."
        yield Finding(f"no better than {outcome['name']}", baselines.as_verdict(outcome), remedy, "headline")


def _of_dev_size(report: Mapping[str, Any], making: Making) -> Iterator[Finding]:
    cases, sentences = f"{report['count']:,} dev {report['unit']}", []
    if report["count"] < baselines.FEW_CASES:
        sentences.append(f"With only {cases}, the intervals are too narrow to rely on.")
    if unclear := [outcome for outcome in report["baselines"] if outcome["verdict"] == baselines.UNCLEAR]:
        sentences.append(baselines.as_doubt(unclear, "The rows" if sentences else cases))
    if not sentences:
        return
    remedy = "Add dev rows, or cross-validate with `num_folds=5`, which tests on all the training rows."
    if making.flags.get("dev_fold"):
        remedy = "This is one fold. `num_folds` ends with a test on them all."
    yield Finding("few dev rows", " ".join(sentences), remedy, "headline")


def _of_choices(report: Mapping[str, Any], making: Making) -> Iterator[Finding]:
    chosen = {
        "the best trial of a search": making.is_searched,
        "the checkpoint": making.flags.get("use_best_checkpoint"),
        "the threshold": any(name.startswith("eval_untuned") for name in report["results"]),
    }
    if making.could_choose and (names := [name for name, is_chosen in chosen.items() if is_chosen]):
        subject = f"{' and '.join(names).capitalize()} {'were' if names[1:] else 'was'}"
        text = f"{subject} chosen on dev, so these scores are a little high."
        yield Finding(CHOSEN_ON_DEV, text, "Score other rows by `do_eval` and `dev_file`.", "headline")


def _of_data(report: Mapping[str, Any], making: Making) -> Iterator[Finding]:
    splits, leaked = report["data"]["splits"], (report["data"]["overlap"] or {}).get("count", 0)
    if leaked > _WORRYING_LEAK_SHARE * splits[-1]["used"]:
        text = f"{leaked:,} of the {splits[-1]['used']:,} dev examples are in the training set too."
        yield Finding("leak", text, "They flatter the scores. Remove them from one of the files.", "overlap")
    for split in splits:
        of_all = f"of the {split['used']:,} {split['name']} examples"
        blank = report["data"]["blank"].get(split["name"], 0)
        if blank > _WORRYING_BLANK_SHARE * split["used"] and not report.get("columns"):
            remedy = "Their answer can only be guessed. Fill them in, or remove them."
            yield Finding("blank texts", f"{blank:,} {of_all} are blank.", remedy, "data")
        if split["unknown_share"] > WORRYING_UNKNOWN_SHARE:
            text = f"{split['unknown_share']:.0%} of the {split['name']} tokens are unknown to the vocabulary."
            remedy = f"Give an `init_checkpoint` for this language, and check {making.flag('do_lower_case')}."
            yield Finding("unknown tokens", text, remedy, "data")
        if split["truncated"] > WORRYING_TRUNCATED_SHARE * split["used"]:
            yield Finding("texts cut", f"{split['truncated']:,} {of_all} are truncated.", _reading_more(making), "data")


def _reading_more(making: Making) -> str:
    length, windows = making.flag("max_seq_length"), making.flag("pooled_windows")
    if making.flags["max_seq_length"] < making.positions:
        return f"Raise {length}, or for labels {windows}."
    return f"{length} is all that the model can read at once. For labels, raise {windows}."


def _of_classes(report: Mapping[str, Any], making: Making) -> Iterator[Finding]:
    data = report["data"]
    weak = [row["label"] for group in report["label_groups"] for row in group["scores"] if row["f1"] < 0.5]
    if small := [label for label in weak if label in data["small_labels"]]:
        text = f"These labels are mostly wrong, and have under {FEW_ROWS} training rows: {_named(small)}."
        remedy = "Add rows of them, merge them with others, or train with `class_weights=balanced`."
        if making.flags.get("class_weights") == "balanced":
            remedy = "Add rows of them, or merge them with others."
        yield Finding("small classes", text, remedy, "balance")
    if absent := data["not_in_dev"]:
        text = f"No dev row has these labels, so the scores say nothing of them: {_named(absent)}."
        yield Finding("classes not in dev", text, "Add dev rows of them, or use `num_folds=5`.", "balance")


def _named(labels: list[str]) -> str:
    return listing(map(excerpt, labels), 5)
