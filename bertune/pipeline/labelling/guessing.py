"""Gives a run's unlabelled rows the labels that its starting model guesses, where those can be trusted."""

import heapq
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bertune.errors import InputError
from bertune.pipeline.hardware import Hardware
from bertune.pipeline.labelling.guard import Check, check_guesses, follows_neighbours
from bertune.pipeline.labelling.spreading import Known, Neighbourhood, surest_of_each_class
from bertune.pipeline.linear_start import FrozenModel, VectorsHead
from bertune.pipeline.progress import Progress
from bertune.processors import InputExample, Split
from bertune.processors.lineage import example_keys, text_key
from bertune.processors.multitask.guesses import Guess, read_guesses
from bertune.processors.multitask.self_taught import SelfTaught, copies_of_labelled
from bertune.runs.resolve import with_guessed_rows
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.timing.budget import Clock

# Finding neighbours takes the square of the rows, and a guess is a number for each row and label.
MOST_TEXTS, _MOST_NUMBERS, MOST_LABELS = 30_000, 2**24, 2048
_MOST_LABELLED, _FEWEST_UNLABELLED = 5000, 20
_KEPT_SHARE, _LABELS_OF_A_GUESS = 0.9, 5
_SHARE_OF_THE_BUDGET = 0.25
_TEXTS_AT_ONCE = 1024

_log = logging.getLogger(__name__)


class _Found(NamedTuple):
    """Without `guesses`, `reason` says why."""

    guesses: Sequence[Guess] = ()
    reason: str | None = None
    check: Check | None = None


def with_guesses(run: ResolvedRun, hardware: Hardware, progress: Progress, clock: Clock | None) -> ResolvedRun:
    """A task that teaches itself gets its guesses, and the recipe's choices follow the rows that it then has."""
    member = run.tasks.only
    if not (run.settings.do_train and isinstance(member, SelfTaught)) or run.settings.batches.records_dir:
        return run
    if member.inputs.has_only_names:
        _log.info("There is no `train_file`, so the model learns from the names in `labels_file`.")
    obstacle = _obstacle(run, member, hardware)
    if obstacle and member.inputs.options.unlabelled_file:
        raise InputError(f"`unlabelled_file` is of no use: {obstacle}. Leave it out.")
    if run.model.origin.own_run:
        if sum(1 for _ in member.unlabelled_examples()) and (member.outcome or {}).get("guessed"):
            member.guesses = read_guesses(run.folder.path)
        return run
    total, texts = _new_texts(member)
    if not total:
        return run
    labelled = sum(1 for _ in member.read_examples(Split.TRAIN))
    if obstacle:
        found = _Found(reason=obstacle)
    elif labelled > _MOST_LABELLED:
        found = _Found(reason=f"with over {_MOST_LABELLED:,} labelled rows, training does better than any guess")
    elif len(texts) < max(_FEWEST_UNLABELLED, labelled / 2):
        found = _Found(reason=f"{len(texts):,} new texts are too few to help")
    else:
        found = _guess(run, member, texts, progress, clock)
    member.guesses, words = found.guesses, _in_words(found, total)
    check = found.check and found.check._asdict()
    member.outcome = {"unlabelled": total, "guessed": len(found.guesses), "check": check, "words": words}
    _log.info("%s", words)
    if not found.guesses:
        return run
    copies = copies_of_labelled(labelled, len(found.guesses))
    return with_guessed_rows(run, labelled * copies + len(found.guesses), copies)


def _obstacle(run: ResolvedRun, member: SelfTaught, hardware: Hardware) -> str | None:
    if not (run.model.origin.pretrained or run.model.origin.own_run):
        return "there is no `init_checkpoint` to guess labels with"
    if member.task.feature_columns:
        return "a guess is made from the text alone, and this model also has `feature_columns`"
    if hardware.role or hardware.workers.count > 1:
        return "labels are guessed only by one job on one host"
    if len(member.describe()["labels"]) > MOST_LABELS:
        return f"no more than {MOST_LABELS:,} labels are guessed among"
    return None


def _new_texts(member: SelfTaught) -> tuple[int, list[InputExample]]:
    """The number of unlabelled rows, and a sample of those that are no copy of another, a labelled or a dev row."""
    total, task = 0, member.task

    def new() -> Iterator[InputExample]:
        nonlocal total
        taken: set[int] = set()
        for total, example in enumerate(member.unlabelled_examples(), 1):
            if total == 1:
                has_dev = task.has_own_rows(Split.DEV, member.inputs)
                for split in (Split.TRAIN, Split.DEV) if has_dev else (Split.TRAIN,):
                    taken.update(key for x in member.read_examples(split) for key in example_keys(task, x))
                taken |= member.division.keys
            if example.text_a.strip() and taken.isdisjoint(keys := example_keys(task, example)):
                taken.update(keys)
                yield example

    most = min(MOST_TEXTS, _MOST_NUMBERS // len(member.describe()["labels"]))
    # By their digests, the texts are in a random order that does not depend on the file's.
    texts = heapq.nsmallest(most, new(), key=lambda x: text_key([x.text_a, x.text_b or ""]))
    return total, texts


def _guess(
    run: ResolvedRun, member: SelfTaught, texts: list[InputExample], progress: Progress, clock: Clock | None
) -> _Found:
    labels, is_from_names = member.describe()["labels"], member.inputs.has_only_names
    # A row of weight 0 is to teach nothing. Other weights count only in training.
    labelled = [] if is_from_names else [x for x in member.read_examples(Split.TRAIN) if vars(x).get("weight") != 0]
    # A name says which label a text has most of, and nothing of the others that it may have.
    is_exclusive = is_from_names or not member.task.answer.has_several_labels
    names = member.named_examples() if is_exclusive and not texts[0].text_b else []
    examples = [*labelled, *names]
    vectors = _vectors(run, examples, texts, progress, clock)
    targets = label_marks((member.task.report_sample(example).labels for example in examples), labels)
    known = Known(np.arange(len(examples)), targets, np.arange(len(examples)) >= len(labelled))

    worded = [f"{x.text_a} {x.text_b or ''}" for x in [*examples, *texts][: len(vectors)]]
    neighbourhood = Neighbourhood(vectors, worded, is_exclusive)
    check = check_guesses(neighbourhood, known)
    if check is None and not (names and np.count_nonzero(known.rows_a_label) < len(labels) / 2):
        return _Found(reason="too few rows are labelled to check guesses on")
    if check is None and not follows_neighbours(neighbourhood, known):
        return _Found(reason="the classes' names put like texts into different classes too often. Label some rows")
    if check and not check.is_passed:
        return _Found(reason="guesses were not surely good enough", check=check)
    probabilities = neighbourhood.guesses(known)[len(examples) :]
    if member.task.answer.has_several_labels:
        shares = _as_marks(probabilities, 1 if is_exclusive else targets.sum(1).mean(), is_exclusive)
    else:
        shares = _sharpened(probabilities)
    kept = surest_of_each_class(probabilities, _KEPT_SHARE)
    return _Found([_as_guess(texts[place], shares[place], labels) for place in kept], check=check)


def label_marks(rows: Iterable[Sequence[str]], labels: Sequence[str]) -> Any:
    """[rows, labels], with a 1 for each label that a row has."""
    return np.array([np.isin(labels, own) for own in rows], np.float32).reshape(-1, len(labels))


def _vectors(
    run: ResolvedRun, known: list[InputExample], texts: list[InputExample], progress: Progress, clock: Clock | None
) -> Any:
    """Those of all the `known` examples, and then of as many `texts` as a time budget has room for."""
    (member,), examples, vectors = run.tasks.members, [*known, *texts], list[Any]()
    tf.random.set_seed(run.settings.training.seed)
    frozen = FrozenModel(run, VectorsHead(is_by_token=False))
    deadline = clock.spent() + _SHARE_OF_THE_BUDGET * clock.left() if clock and clock.seconds is not None else math.inf
    progress.start("Reading unlabelled rows", "texts", len(examples))
    for start in range(0, len(examples), _TEXTS_AT_ONCE):
        if clock and clock.spent() > deadline and start >= len(known) + _FEWEST_UNLABELLED:
            break
        featurized = member.task.featurize(examples[start : start + _TEXTS_AT_ONCE], run.model.encoder)
        vectors += [own["vectors"] for own in frozen.outputs([own.records[0] for own in featurized])]
        progress.advance(len(vectors) - start)
    progress.finish()
    return np.stack(vectors)


def _sharpened(probabilities: Any) -> Any:
    """Sharing among neighbours leaves a little of every label everywhere."""
    least = np.sort(probabilities, 1)[:, -_LABELS_OF_A_GUESS:][:, :1]
    squares = np.square(probabilities) * (probabilities >= least)
    return squares / squares.sum(1, keepdims=True)


def _as_marks(probabilities: Any, labels_a_row: float, is_exclusive: bool) -> Any:
    """The guessed rows get as many labels, on average, as the labelled ones have."""
    if is_exclusive:
        return np.float32(probabilities == probabilities.max(1, keepdims=True))
    return np.float32(probabilities >= np.quantile(probabilities, 1 - labels_a_row / probabilities.shape[1]))


def _as_guess(example: InputExample, shares: Any, labels: Sequence[str]) -> Guess:
    places = sorted(np.flatnonzero(shares >= 0.001).tolist(), key=lambda place: -shares[place])
    guessed = {labels[place]: round(float(shares[place]), 3) for place in places}
    return Guess(str(example.guid), example.text_a, example.text_b, guessed)


def _in_words(found: _Found, total: int) -> str:
    if found.guesses:
        words = f"{len(found.guesses):,} of the {total:,} unlabelled rows train with guessed labels."
    else:
        words = f"The {total:,} unlabelled rows are not used: {found.reason}."
    if check := found.check:
        words += (
            f" Of {check.rows:,} hidden labels, {check.together:.0%} were found with them, {check.alone:.0%} without."
        )
    return words
