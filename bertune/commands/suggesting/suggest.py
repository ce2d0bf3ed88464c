"""Rows that cover the texts, and among those the ones that a model is in doubt about, if there is any to ask."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bertune import storage
from bertune.commands.settings.tools import SuggestSettings
from bertune.commands.suggesting.candidates import Candidate, read_candidates
from bertune.commands.suggesting.sheets import Suggested, write_suggestions
from bertune.errors import InputError, unlogged
from bertune.pipeline.labelling.choosing import doubts, representatives, scarcities
from bertune.pipeline.labelling.guessing import MOST_LABELS, MOST_TEXTS, label_marks
from bertune.pipeline.labelling.spreading import Known, Neighbourhood, unit_vectors
from bertune.pipeline.progress import Progress
from bertune.processors import Split, Task, create_processor
from bertune.processors.lineage import text_key
from bertune.processors.multitask.class_names import class_texts
from bertune.processors.multitask.members import Member
from bertune.processors.requests import OPTIONAL_TEXT
from bertune.processors.task import Prediction
from bertune.reports.review import Sample
from bertune.runs import recipe
from bertune.runs.model_source import find_origin
from bertune.runs.parents.inheritance import seen_texts
from bertune.runs.resolve import open_model, resolve_without_model
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.run_settings import ModelSettings, RunSettings
from bertune.serving.predictor import Predictor
from bertune.storage.outputs import check_output, own_output

_TEXTS_AT_ONCE, _BATCH_SIZE = 1024, 64
_MOST_LABELLED = 10_000
# For each row that is asked for, this many of the weightiest are chosen among. Fewer would be mostly odd texts.
_CANDIDATES_A_ROW = 100

_log = logging.getLogger(__name__)


def suggest(settings: SuggestSettings, progress: Progress) -> None:
    path = storage.fetch(settings.input_file)
    done = [storage.local_path(name) for name in (settings.labelled_file or "").split(",") if name]
    check_output(settings.output_file, "output_file", [path, settings.labels_file, *done])
    trained = _trained_model(settings)
    if trained and settings.labels_file:
        raise InputError("The trained model has its labels. Leave out `labels_file`.")
    member = _labelled_task(settings, trained, done)
    labelled = [member.task.report_sample(x) for x in member.read_examples(Split.TRAIN)] if member and done else []
    keys = {text_key(sample.texts) for sample in labelled}
    if trained and (run := trained.model.origin.parent_run):
        seen = seen_texts(run)
        keys.update(seen.trained.tolist(), seen.held_out.tolist())
    candidates, left_out = read_candidates(path, settings, keys, MOST_TEXTS)
    labelled = labelled[:: len(labelled) // _MOST_LABELLED + 1]

    if trained:
        rows, is_by_doubt = _by_trained_model(settings, trained, labelled, candidates, progress)
    else:
        rows, is_by_doubt = _by_vectors(settings, member, labelled, candidates, progress)
    with own_output(settings.output_file, "output_file"):
        write_suggestions(settings.output_file, rows)
    if left_out:
        _log.info("Left out: %s.", ", ".join(f"{count:,} {reason}" for reason, count in left_out.items()))
    way = "They are unlike each other, and in doubt" if is_by_doubt else "They cover the texts"
    _log.info("Wrote %s of %s rows to %s. %s.", f"{len(rows):,}", f"{len(candidates):,}", settings.output_file, way)


def _can_be_labelled(task: Task) -> bool:
    return task.answer.is_of_whole_text or hasattr(task, "tag_probabilities")


def _refuse_pairs(task: Task) -> None:
    if [name for name, kind in task.input_fields().items() if kind != OPTIONAL_TEXT] != ["text"]:
        raise InputError("`suggest` chooses among single texts, and this task reads more, such as pairs or columns.")


def _trained_model(settings: SuggestSettings) -> ResolvedRun | None:
    """None for a model that was trained for no labels, numbers or tags. That one only gives vectors."""
    if settings.init_checkpoint is None:
        return None
    model = ModelSettings(settings.init_checkpoint, backbone=settings.backbone)
    origin = find_origin(model)
    if origin.pretrained and origin.pretrained.is_onnx:
        raise InputError("An ONNX export gives no vectors to choose rows by. Give its run as `init_checkpoint`.")
    answers = [task.answer for task in origin.parent_run.tasks] if origin.parent_run else []
    if not (origin.published or any(answer.is_of_whole_text or answer.is_by_word for answer in answers)):
        return None
    run = open_model(model, settings.task_name)
    if run.tasks.only is None:
        raise InputError("The model has several tasks. Name one with `task_name`.")
    if not _can_be_labelled(run.tasks.only.task):
        raise InputError(f"`suggest` is for labels, numbers and tags, which {run.tasks.only.task_name} lacks.")
    _refuse_pairs(run.tasks.only.task)
    return run


def _labelled_task(settings: SuggestSettings, trained: ResolvedRun | None, files: list[Path]) -> Member | None:
    """The task that would train on what is labelled so far. None where there are no rows and no names."""
    name = trained.tasks.only.task_name if trained and trained.tasks.only else settings.task_name or "classify"
    if not trained and not _can_be_labelled(task := create_processor(name)):
        raise InputError(f"`suggest` is for labels, numbers and tags, which {name} lacks. Change `task_name`.")
    if not trained and settings.labels_file and not (files or task.can_guess_labels):
        raise InputError(f"The task {name} learns nothing from names. Leave out `labels_file`.")
    if not (files or settings.labels_file):
        return None
    flags: dict[str, Any] = {"labels_file": settings.labels_file, "encoding": settings.reading.encoding}
    if files:
        flags |= {"train_file": files[0], "more_train_files": ",".join(map(storage.shown, files[1:])) or None}
        flags |= {"label_column": settings.label_column, "unmarked_rows": settings.unmarked_rows}
    run = resolve_without_model(RunSettings(output_dir=Path(), task_name=name, do_train=True).with_flags(flags))
    if run.tasks.only is None:
        raise InputError("`suggest` is for one task. Name one with `task_name`.")
    _refuse_pairs(run.tasks.only.task)
    return run.tasks.only


def _by_trained_model(
    settings: SuggestSettings,
    trained: ResolvedRun,
    labelled: list[Sample],
    candidates: list[Candidate],
    progress: Progress,
) -> tuple[Suggested, bool]:
    """With whether doubt had a part. A number comes with none."""
    (member,) = trained.tasks.members
    predictor, answer = Predictor(trained, _BATCH_SIZE), member.task.answer
    texts, weights = [row.text for row in candidates], None
    if answer.is_by_word:
        # A text is as much in doubt as its most doubtful word, which may be in no entity that the model found.
        by_word = (x["by_word"] for x in _answers(predictor, texts, "Predicting", progress, "tag_probabilities"))
        weights = np.array([doubts(own).max(initial=0) for own in by_word])
    elif "labels" in member.describe():
        shares = (list(x["probabilities"].values()) for x in _answers(predictor, texts, "Predicting", progress))
        weights = np.concatenate([doubts(np.array([own]), not answer.has_several_labels) for own in shares])
    places = _weightiest(weights, len(texts), settings.rows)
    asked = [*(texts[place] for place in places), *(sample.texts[0] for sample in labelled)]
    vectors, covered = np.split(_vectors(str(settings.init_checkpoint), settings, asked, progress), [len(places)])
    own_weights = None if weights is None else weights[places]
    chosen = places[representatives(vectors, settings.rows, settings.seed, own_weights, covered)]
    answers = predictor.predict([texts[place] for place in chosen])
    return list(zip((candidates[place] for place in chosen), answers, strict=True)), weights is not None


def _by_vectors(
    settings: SuggestSettings,
    member: Member | None,
    labelled: list[Sample],
    candidates: list[Candidate],
    progress: Progress,
) -> tuple[Suggested, bool]:
    """With whether doubt had a part. The labelled rows and the names give guesses, as in a run with unlabelled rows."""
    texts = [row.text for row in candidates]
    labels = member.describe()["labels"] if member and member.task.can_guess_labels else []
    is_exclusive = not (member and labelled and member.task.answer.has_several_labels)
    names = class_texts(labels, member.inputs) if member and is_exclusive else []
    model = settings.init_checkpoint or recipe.choose_backbone(texts[:1000], 0, "CPU", is_left_to_right=False).value
    known_texts = [*(sample.texts[0] for sample in labelled), *(text for text, _ in names)]
    vectors = _vectors(model, settings, texts + known_texts, progress)

    weights, answers = None, [Prediction()] * len(texts)
    if 1 < len(labels) <= MOST_LABELS and known_texts:
        targets = label_marks([*(sample.labels for sample in labelled), *([label] for _, label in names)], labels)
        numbers = np.arange(len(known_texts))
        known = Known(len(texts) + numbers, targets, numbers >= len(labelled))
        probabilities = Neighbourhood(vectors, texts + known_texts, is_exclusive).guesses(known)[: len(texts)]
        answers = [{"label": labels[place]} for place in probabilities.argmax(1)]
        # Doubt about mere names tells of the names, and not of the rows.
        if labelled:
            weights = doubts(probabilities, is_exclusive) * scarcities(probabilities, known.rows_a_label)
    places = _weightiest(weights, len(texts), settings.rows)
    covered, own_weights = vectors[len(texts) :][: len(labelled)], None if weights is None else weights[places]
    chosen = places[representatives(vectors[places], settings.rows, settings.seed, own_weights, covered)]
    return [(candidates[place], answers[place]) for place in chosen], weights is not None


def _weightiest(weights: Any, total: int, rows: int) -> Any:
    return np.arange(total) if weights is None else np.argsort(-weights, kind="stable")[: _CANDIDATES_A_ROW * rows]


def _vectors(model: str, settings: SuggestSettings, texts: Sequence[str], progress: Progress) -> Any:
    with unlogged():
        predictor = Predictor(open_model(ModelSettings(model, backbone=settings.backbone), "embed"), _BATCH_SIZE)
    vectors = np.vstack([own["vectors"] for own in _answers(predictor, texts, "Embedding", progress, "as_arrays")])
    return unit_vectors(vectors - vectors.mean(0))


def _answers(
    predictor: Predictor, texts: Sequence[str], title: str, progress: Progress, decode: str = "decode"
) -> Iterator[Prediction]:
    progress.start(title, "texts", len(texts))
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = texts[start : start + _TEXTS_AT_ONCE]
        yield from predictor.answer(predictor.prepare(chunk), decode)
        progress.advance(len(chunk))
    progress.finish()
