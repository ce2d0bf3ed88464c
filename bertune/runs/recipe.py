"""`--recipe=auto`: settings as a plain function of the data, the backbone and the device."""

import math
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bertune.processors.task import DEFAULT_MAX_SEQ_LENGTH

_FEW_ROWS, _MIN_STEPS, _MOST_PASSES = 2000, 60, 12
# With this many rows, a head's start no longer matters, and the original's head is the one that Transformers has too.
_PLENTY_A_LABEL = 10_000
_LONGEST_WINDOW, _MOST_WINDOWS = 512, 8
# Below these, a dev set's noise would choose the checkpoint, or the threshold.
_DEV_ROWS_TO_STOP, _DEV_ROWS_TO_TUNE = 500, 100
# Several replicas get a larger batch, up to the usual one or this many tokens each, while a pass keeps enough steps.
_USUAL_BATCH, _TOKENS_FOR_A_REPLICA, _STEPS_IN_A_PASS = 32, 1024, 100
# The numbers that a layer keeps for the backward pass, as XLA's buffers show them: for a token, as a multiple of the
# width, and for a score of attention. In mixed precision, softmax and layer norms keep theirs in float32.
_KEPT_FOR_A_TOKEN, _KEPT_FOR_A_SCORE, _BYTES_IN_MIXED_PRECISION = 20, 2.5, 3
_USABLE_MEMORY = 0.8
# About five minutes of two cores. A long text teaches more in one pass than a short one does.
_LONG_TEXT_WORK = 3e13
# These follow from the number of steps.
BY_STEPS = ("num_train_epochs", "learning_rate", "eval_every_n_steps", "early_stopping_patience")
# These follow from the number of rows, and leave the records and the model as they are.
BY_ROWS = ("train_batch_size", "gradient_accumulation_steps", "gradient_checkpointing")
# These need evaluations, and so lapse when a run goes on without them.
NEEDING_DEV = ("eval_every_n_steps", "early_stopping_patience", "tune_threshold")


class Choice(NamedTuple):
    name: str
    value: Any
    reason: str


@dataclass(frozen=True)
class Facts:
    """`kind` is `text`, `pair`, `tags`, a `mixture` of those, or `other`.

    `lengths` are a sample of the examples' tokens.
    `dev_rows` is 0 without evaluations. `memory_bytes` are a GPU's, and `weights` counts all of the model's.
    """

    kind: str
    rows: int
    labels: int
    lengths: Sequence[int]
    dev_rows: int
    width: int
    layers: int
    positions: int
    device: str = "CPU"
    replicas: int = 1
    memory_bytes: int | None = None
    precision: str = "float32"
    heads: int = 12
    weights: int = 0
    has_threshold: bool = False
    can_start_linearly: bool = False
    has_trained_head: bool = False
    may_choose_on_dev: bool = True
    has_dropout: bool = True
    shares_layers: bool = False
    has_pairs: bool = False
    # A task that has windows of its own loses no text, whatever the length.
    has_own_windows: bool = False
    # The tokens that the model to start from was trained to read, over all its windows.
    inherited_length: int = 0

    @property
    def rows_a_label(self) -> float:
        """A number to predict counts as five labels."""
        return self.rows / (self.labels or 5)


class Advice(NamedTuple):
    """What the recipe has just chosen from."""

    facts: Facts
    given: dict[str, Any]


def choose_backbone(
    texts: Sequence[str], rows: int, device: str, is_left_to_right: bool, has_time: bool = True
) -> Choice:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    if is_left_to_right:
        return Choice("init_checkpoint", "distilbert/distilgpt2", "It is a small left-to-right model.")
    words = [word for text in texts for word in re.findall(r"[^\W\d_]+", text[:1000].lower())]
    # Other languages of the Latin script share a few of these words, and stay under a tenth.
    is_english = sum(word in ENGLISH_STOP_WORDS for word in words) >= 0.2 * len(words)
    language = "The texts look English" if is_english else "The texts do not look English"
    if device == "CPU" or rows < _FEW_ROWS or not has_time:
        name = "all-MiniLM-L6-v2" if is_english else "paraphrase-multilingual-MiniLM-L12-v2"
        return Choice(
            "init_checkpoint", f"sentence-transformers/{name}", f"{language}, and it is quick and needs few rows."
        )
    name = "roberta-base" if is_english else "xlm-roberta-base"
    return Choice("init_checkpoint", f"FacebookAI/{name}", f"{language}, and the {device} and the rows suffice for it.")


def choose(facts: Facts, given: Mapping[str, Any]) -> list[Choice]:
    """What is `given` is never chosen, and later choices build on it."""
    values, choices = dict(given), []
    for rule in (_head, _length, _batch, _memory, _duration, _rate, _evaluation):
        for choice in rule(facts, values):
            if choice.name not in values:
                values[choice.name] = choice.value
                choices.append(choice)
    return choices


def values_of(choices: Iterable[Choice]) -> dict[str, Any]:
    return {choice.name: choice.value for choice in choices}


def _head(facts: Facts, values: Mapping[str, Any]) -> Iterator[Choice]:
    needs_start = not facts.has_trained_head and facts.rows_a_label < _PLENTY_A_LABEL
    if facts.kind in ("text", "mixture") and not facts.has_pairs and needs_start:
        yield Choice("pooling", "mean", "The mean of a text's tokens says more, untrained, than the first does.")
    if facts.kind in ("text", "tags") and facts.can_start_linearly and needs_start:
        yield Choice("head_init", "linear", "Training then starts from what the frozen model knows.")
    if facts.kind == "text" and facts.rows < _FEW_ROWS and facts.has_dropout:
        yield Choice("dropout", 0.2, f"With {facts.rows:,} rows, the model would soon know them by heart.")


def _length(facts: Facts, values: Mapping[str, Any]) -> Iterator[Choice]:
    if (
        facts.has_own_windows
        or facts.kind == "mixture"
        or values.keys() & {"max_seq_length", "sliding_windows", "pooled_windows"}
    ):
        return
    needed, limit = sorted(facts.lengths)[int(0.98 * len(facts.lengths))], min(facts.positions, _LONGEST_WINDOW)
    if facts.inherited_length >= min(needed, limit + 1):
        return
    length = min(max(needed + -needed % 64, DEFAULT_MAX_SEQ_LENGTH), limit)
    yield Choice("max_seq_length", length, f"98% of the examples have at most {needed:,} tokens.")
    if facts.kind in ("text", "pair") and needed > limit and not values.keys() & {"truncation", "write_padded_records"}:
        windows = min(1 + math.ceil((needed - limit) / (0.75 * (limit - 2))), _MOST_WINDOWS)
        yield Choice("pooled_windows", windows, f"The model reads only {limit} tokens at once.")


def _window(facts: Facts, values: Mapping[str, Any]) -> int:
    return int(values.get("max_seq_length", facts.inherited_length or _LONGEST_WINDOW))


def _longest(facts: Facts, values: Mapping[str, Any]) -> int:
    return _window(facts, values) * int(values.get("pooled_windows", 1))


def read_lengths(facts: Facts, values: Mapping[str, Any]) -> list[int]:
    """The sample's, as far as the model will read them."""
    longest = _longest(facts, values)
    return [min(length, longest) for length in facts.lengths]


def _batch(facts: Facts, values: Mapping[str, Any]) -> Iterator[Choice]:
    """It does not depend on a GPU's memory, so that two cards train the same model."""
    longest, tokens = _longest(facts, values), statistics.fmean(read_lengths(facts, values))
    size, reason = (32, "It suits most data.") if facts.rows > 600 else (16, "Few rows need more steps.")
    while size > 2 and size * tokens > 4096 * facts.replicas * (1 if facts.device == "CPU" else 2):
        size, reason = size // 2, f"An example has about {tokens:,.0f} tokens, which take memory."
    while (
        facts.device != "CPU"
        and size < _USUAL_BATCH * facts.replicas
        and size * tokens < _TOKENS_FOR_A_REPLICA * facts.replicas
        and facts.rows >= 2 * size * _STEPS_IN_A_PASS
    ):
        size, reason = size * 2, f"With less, {facts.replicas} replicas would mostly wait for each other."
    shares = facts.replicas * values.get("gradient_accumulation_steps", 1)
    yield Choice("train_batch_size", size + -size % shares, reason)
    if longest <= DEFAULT_MAX_SEQ_LENGTH:
        yield from (Choice(f"{x}_batch_size", 32, "It is faster, and changes no answer.") for x in ("eval", "predict"))


def _memory(facts: Facts, values: Mapping[str, Any]) -> Iterator[Choice]:
    """Neither choice changes a result."""
    if facts.memory_bytes is None:
        return
    lengths, window = read_lengths(facts, values), _window(facts, values)
    # A weight has its two moments, its gradient, the sum of those, and a copy for evaluating.
    free = _USABLE_MEMORY * facts.memory_bytes - facts.weights * 4 * (2 if values.get("lora_rank") else 7)
    numbers = _KEPT_FOR_A_TOKEN * facts.width + _KEPT_FOR_A_SCORE * facts.heads * min(max(lengths), window)
    layer_bytes = numbers * (4 if facts.precision == "float32" else _BYTES_IN_MIXED_PRECISION)
    records = max(values["train_batch_size"] // facts.replicas, 1)

    def fits(parts: int, kept_layers: float) -> bool:
        # The longest of a run's batches is some deviations above the usual one.
        count = records // parts
        tokens = count * statistics.fmean(lengths) + 4 * math.sqrt(count) * statistics.pstdev(lengths)
        return min(tokens, count * max(lengths)) * layer_bytes * kept_layers <= free

    reason = f"More at once would not fit in {facts.memory_bytes / 2**30:.0f} GiB."
    given_parts = values.get("gradient_accumulation_steps")
    options = [given_parts] if given_parts else [parts for parts in range(1, records + 1) if records % parts == 0]
    kept_layers: float = facts.layers
    if values.get("gradient_checkpointing", not fits(options[-1], kept_layers)):
        yield Choice("gradient_checkpointing", True, reason)
        # One layer is held whole, with its gradients, and of the others only the input.
        kept_layers = 2 + facts.layers / _KEPT_FOR_A_TOKEN
    if (parts := next((x for x in options if fits(x, kept_layers)), options[-1])) > 1:
        yield Choice("gradient_accumulation_steps", parts, reason)


def _duration(facts: Facts, values: Mapping[str, Any]) -> Iterator[Choice]:
    if "num_train_steps" in values:
        return
    epochs, reason = 3, "It is usual for this task."
    if facts.kind != "other":
        epochs = round(min(max(12 * math.sqrt(130 / facts.rows_a_label), 3), _MOST_PASSES))
        reason = f"There are {facts.rows_a_label:,.0f} rows for a label, and the fewer, the more passes they need."
    tokens = statistics.fmean(read_lengths(facts, values))
    operations = 6 * 12 * facts.width**2 * facts.layers * tokens * facts.rows
    if facts.device == "CPU" and tokens > DEFAULT_MAX_SEQ_LENGTH and max(_LONG_TEXT_WORK / operations, 3) < epochs:
        epochs = max(int(_LONG_TEXT_WORK / operations), 3)
        reason = f"An example has about {tokens:,.0f} tokens, and more passes would take a CPU long."
    fewest_rows = _MIN_STEPS * values["train_batch_size"]
    # A document or a passage may be many records, so its rows say little of the steps.
    has_long_rows = facts.kind == "other" and facts.has_own_windows
    if epochs * facts.rows < fewest_rows and not has_long_rows:
        epochs, reason = math.ceil(fewest_rows / facts.rows), "Fewer steps teach little."
    yield Choice("num_train_epochs", float(epochs), reason)


def passes_with_guesses(passes_without: float, rows: int, copies: int) -> Choice:
    """A pass has `rows`, and shows each labelled one `copies` times."""
    # A little over one pass reaches the rows of a last batch that is not full.
    passes = max(min(passes_without, _MOST_PASSES) / copies, _MIN_STEPS * _USUAL_BATCH / rows, 1.02)
    return Choice("num_train_epochs", round(passes, 2), "A labelled row is then seen as often as without guesses.")


def count_steps(facts: Facts, values: Mapping[str, Any]) -> int:
    return values.get("num_train_steps") or max(
        int(values["num_train_epochs"] * facts.rows / values["train_batch_size"]), 1
    )


def _rate(facts: Facts, values: Mapping[str, Any]) -> Iterator[Choice]:
    # This is 3e-5 for BERT-base, and 4e-4 for BERT-Tiny.
    rate, steps = 0.08 / (facts.width * math.sqrt(facts.layers)), count_steps(facts, values)
    if facts.kind in ("text", "pair"):
        # The original's Adam corrects no bias, so its early steps are larger than the rate by about this much.
        rate *= math.sqrt(1 - 0.999 ** (steps / 2))
        rate *= min((500 / facts.rows_a_label) ** 0.25, 1)
    reason = f"It suits {facts.layers} layers of width {facts.width}, over about {steps:,} steps."
    if facts.device != "CPU" and (growth := values["train_batch_size"] / _USUAL_BATCH) > 1:
        rate, reason = rate * math.sqrt(growth), f"{reason} It grows with the root of a larger batch."
    if facts.shares_layers:
        rate, reason = rate / 2, f"{reason} They share their weights, which halves it."
    if values.get("lora_rank"):
        rate, reason = rate * 20, f"{reason} Adapters need twenty times as much."
    yield Choice("learning_rate", float(f"{rate:.1e}"), reason)


def _evaluation(facts: Facts, values: Mapping[str, Any]) -> Iterator[Choice]:
    choosing_rows = facts.dev_rows * facts.may_choose_on_dev
    if facts.has_threshold and not values.keys() & {"threshold", "tune_threshold", "per_label_thresholds"}:
        if choosing_rows >= _DEV_ROWS_TO_TUNE:
            yield Choice("tune_threshold", True, "The dev set is large enough to choose it.")
        else:
            yield Choice("threshold", 0.3, "F1 is usually best well below 0.5.")
    if not facts.dev_rows or "throttle_secs" in values:
        return
    # Scoring a row costs about a third of training on it.
    steps = count_steps(facts, values)
    count = int(min(0.1 * steps * values["train_batch_size"] / (facts.dev_rows / 3), steps / 50, 8))
    if count > 1:
        yield Choice("eval_every_n_steps", math.ceil(steps / count), f"{count} evaluations take little of the time.")
    if count > 4 and choosing_rows >= _DEV_ROWS_TO_STOP:
        yield Choice("early_stopping_patience", 3, f"{facts.dev_rows:,} dev rows can tell which checkpoint is best.")
