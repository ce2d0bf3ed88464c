"""Settings that a run's tasks or its model have no use for. They are refused before any work."""

from collections.abc import Iterator
from typing import Any

from bertune.errors import InputError, listing
from bertune.processors import TextEncoder
from bertune.processors.multitask.members import Member
from bertune.processors.multitask.task_set import TaskSet
from bertune.reports.prediction_table import MOST_PROBABILITY_COLUMNS
from bertune.runs.calibrating import check_can_calibrate
from bertune.runs.model_source import ModelSource
from bertune.runs.run_settings import RunSettings


def refuse_unused(settings: RunSettings, task_name: str, tasks: TaskSet, model: ModelSource) -> None:
    _refuse_misplaced_layers(settings, model)
    if unused := [f"`{name}`" for name in settings.inputs.given_options() if name not in tasks.options]:
        raise InputError(f"The task {task_name} does not take {listing(unused)}. Leave that out, or change the task.")
    for is_refused, message in _refusals(settings, f"The task {task_name}", tasks, model.encoder):
        if is_refused:
            raise InputError(message)


def _refusals(settings: RunSettings, task: str, tasks: TaskSet, encoder: TextEncoder) -> Iterator[tuple[Any, str]]:
    """Whether each is called for, and its message."""
    each = [member.task for member in tasks.members]
    always_windows = any(own.always_windows for own in each)
    writes_padded = settings.batches.write_padded_records
    yield (
        settings.write_distill_outputs and not any(own.can_teach for own in each),
        f"{task} has no answer for a whole text. Leave out `write_distill_outputs`.",
    )
    yield (
        writes_padded and tasks.is_mixture,
        "Padded records are written for one task at a time. Leave out `write_padded_records`.",
    )
    yield (
        settings.model.sliding_windows is False and always_windows,
        f"{task} always uses windows, so that no word is lost. Leave out that flag.",
    )
    yield (
        not any(own.reads_text for own in each) and (settings.training.lora_rank or settings.training.freeze_layers),
        f"{task} does not run the encoder. Leave out `lora_rank` and `freeze_layers`.",
    )

    refused = {name for own in each for name in own.answer.refused_settings}
    ways_of_reading = {"truncation": encoder.truncation != "head", "pooled_windows": encoder.pooled_windows}
    for name, is_asked in ways_of_reading.items():
        yield is_asked and name in refused, f"{task} has no answer for a whole text. Leave out `{name}`."
        yield (
            is_asked and encoder.sliding_windows,
            f"`sliding_windows` reads all of a text, window by window. Leave out that or `{name}`.",
        )
    given = settings.given_values()
    for name in sorted(refused - ways_of_reading.keys()):
        yield given.get(name), f"{task} does not take `{name}`. Leave it out."
    yield (
        encoder.pooled_windows and writes_padded,
        "The original's records hold one window. Leave out `write_padded_records`.",
    )
    yield (
        settings.model.doc_stride and not (always_windows or encoder.sliding_windows or encoder.pooled_windows),
        "`doc_stride` is the step between windows. Add `sliding_windows`, or leave it out.",
    )


def _refuse_misplaced_layers(settings: RunSettings, model: ModelSource) -> None:
    training, numbers = settings.training, model.backbone.weights_of_layers(model.config)
    if (training.freeze_layers or 0) > len(numbers):
        raise InputError(f"`freeze_layers` is {training.freeze_layers}, and the model has {len(numbers)}. Lower it.")
    by_layer = {"freeze_layers": training.freeze_layers not in (None, 0, len(numbers)), "lr_decay": training.lr_decay}
    for name in filter(by_layer.get, by_layer):
        if len(set(numbers)) < len(numbers) and (getattr(training, name) or 0) > 0:
            raise InputError(f"This model's layers share their weights, so `{name}` cannot part them. Leave it out.")
    if training.lora_rank and settings.do_train and not (model.origin.pretrained or model.origin.own_run):
        raise InputError("`lora_rank` adapts a pre-trained model. Pass `init_checkpoint`.")


def _check_probability_columns(member: Member) -> None:
    if not member.inputs.options.predictions_file:
        raise InputError("`probability_columns` are those of `predictions_file`. Add that, or leave them out.")
    if not 0 < len(member.describe().get("labels", ())) <= MOST_PROBABILITY_COLUMNS:
        raise InputError(
            f"`probability_columns` is for a task that gives a text its labels, of up to {MOST_PROBABILITY_COLUMNS:,}. "
            "Leave it out."
        )


def refuse_unfit_heads(settings: RunSettings, tasks: TaskSet, model: ModelSource) -> None:
    """What can be told only of tasks that know their labels."""
    for member in tasks.members:
        check_can_calibrate(member, settings.confidence)
        if member.inputs.options.probability_columns:
            _check_probability_columns(member)
    starts_linearly = settings.do_train and settings.training.head_init == "linear" and not model.origin.own_run
    if starts_linearly and (model.origin.pretrained is None or tasks.create_head().linear_layer() is None):
        raise InputError(
            "`head_init=linear` is for one task of labels, numbers or tags, with `init_checkpoint` and no teacher. "
            "Leave it out."
        )
