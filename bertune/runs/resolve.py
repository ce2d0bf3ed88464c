"""Settles a run's settings. Each is as it was given, or else as it was saved, or the recipe's, or its default.

No other module of a run changes a setting.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.backbones.backbone import BACKBONES, BERT_TOKENS
from bertune.errors import InputError, unlogged
from bertune.processors.multitask.task_set import TaskSet
from bertune.processors.text_encoder import LENGTH_SETTINGS
from bertune.runs import recipe, recipe_facts, sentence_models
from bertune.runs.machine import Machine, choose_precision
from bertune.runs.model_source import ModelSource, Origin, find_model, find_origin
from bertune.runs.parents.inheritance import inherited_lengths
from bertune.runs.recipe import Advice, Choice
from bertune.runs.refusals import refuse_unused
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.run_folder import RunFolder
from bertune.runs.run_settings import NO_RECIPE, ModelSettings, RunSettings
from bertune.runs.saved_run import SavedRun
from bertune.runs.shards import Shards
from bertune.runs.task_setup import create_tasks, prepare_tasks
from bertune.runs.timing.budget import Clock, economies
from bertune.runs.timing.cost import Work
from bertune.storage.scratch import scratch_folder

# Adapters start at nothing, and need five times the default rate.
_LORA_LEARNING_RATE = 2.5e-4
# A default length is lowered to the model's positions.
_ALL_POSITIONS = 2**31


def resolve(given: RunSettings, machine: Machine, clock: Clock | None = None) -> ResolvedRun:
    """All that a job on this machine is to run with."""
    settings, advice = _with_recipe(_with_dev_rows(given), machine, clock) if given.do_train else (given, None)
    run = resolve_model(settings)
    precision = choose_precision(run.settings, run.model.origin, machine)
    return dataclasses.replace(run, settings=run.settings.with_flags({"precision": precision}), advice=advice)


def with_fewer_passes(run: ResolvedRun, passes: float, steps: int) -> ResolvedRun:
    """With the rate and the evaluations that the recipe has for those. The records stay as they are."""
    assert run.advice is not None
    choices = [choice for choice in run.settings.choices if choice.name not in recipe.BY_STEPS]
    choices.append(Choice("num_train_epochs", passes, "More would not fit in the time budget."))
    return _chosen_again(run, run.advice, choices, {"num_train_steps": steps})


def with_guessed_rows(run: ResolvedRun, rows: int, copies: int) -> ResolvedRun:
    """With what the recipe has for a pass of so many `rows`, in which each labelled one comes `copies` times."""
    if run.advice is None:
        return run
    advice, earlier = run.advice._replace(facts=dataclasses.replace(run.advice.facts, rows=rows)), run.settings.choices
    choices = [choice for choice in earlier if choice.name not in (*recipe.BY_STEPS, *recipe.BY_ROWS)]
    if passes := recipe.values_of(earlier).get("num_train_epochs"):
        choices.append(recipe.passes_with_guesses(passes, rows, copies))
    return _chosen_again(run, advice, choices, {})


def _chosen_again(run: ResolvedRun, advice: Advice, kept: list[Choice], assumed: Mapping[str, Any]) -> ResolvedRun:
    facts, given = advice
    choices = kept + recipe.choose(facts, {**given, **recipe.values_of(kept), **assumed})
    # What is no longer chosen goes back to its default.
    defaults = {declared.name: declared.default for declared in run.settings.all_declared()}
    values = {choice.name: defaults.get(choice.name) for choice in run.settings.choices} | recipe.values_of(choices)
    if "use_best_checkpoint" not in given:
        values["use_best_checkpoint"] = bool((given | values).get("early_stopping_patience"))
    settings = dataclasses.replace(run.settings.with_flags(values), choices=tuple(choices))
    return dataclasses.replace(run, settings=settings, advice=advice)


def resolve_model(settings: RunSettings) -> ResolvedRun:
    """As `resolve`, but for the recipe and the precision. That is enough to read and tokenize the data."""
    for path in settings.input_paths():
        storage.fetch(path)
    return _resolved(settings, find_origin(settings.model, settings.output_dir, settings.do_train))


def resolve_from_plan(settings: RunSettings) -> ResolvedRun:
    """As the record jobs in `output_dir` were planned. None of the task's files is read."""
    for path in filter(None, (settings.model.bert_config_file, settings.model.vocab_file)):
        storage.fetch(path)
    planned = settings.with_flags({"records_dir": settings.output_dir})
    return _resolved(planned, find_origin(settings.model, settings.output_dir, settings.do_train))


def resolve_without_model(settings: RunSettings) -> ResolvedRun:
    """For reading the files alone. A task is given an encoder all the same, which here knows only special tokens."""
    folder = storage.temporary_name(scratch_folder() / "no-model")
    storage.write_lines(folder / "vocab.txt", list(BERT_TOKENS[:4]))
    storage.write_json(folder / "config.json", {"vocab_size": 4})
    return resolve_model(settings.with_flags({"output_dir": folder, "do_lower_case": False}))


def open_model(
    model: ModelSettings, task_name: str | None = None, flags: Mapping[str, Any] | None = None
) -> ResolvedRun:
    """A trained model, set up as for predicting. No folder is read but its own, and nothing is written."""
    origin = find_origin(model)
    assert origin.pretrained is not None
    settings = RunSettings(output_dir=origin.pretrained.weights.parent, model=model, task_name=task_name)
    return _resolved(settings.with_flags(flags or {}), origin)


def before_training(settings: RunSettings, empty_folder: Path) -> RunSettings:
    """Those with which the model answers as it did before its run, since it then finds no checkpoint."""
    return settings.with_flags({"output_dir": empty_folder, "do_train": False})


def _with_dev_rows(settings: RunSettings) -> RunSettings:
    """Training with feature columns always evaluates, since only dev rows show how far to trust the network."""
    own_run = SavedRun.read(settings.output_dir)
    asked = [own.options.feature_columns for own in (settings.inputs, *(task.inputs for task in settings.tasks))]
    asked += [task.notes.get("feature_columns") for task in (own_run.tasks if own_run else ())]
    return settings.with_flags({"do_eval": True}) if any(asked) else settings


def _with_recipe(settings: RunSettings, machine: Machine, clock: Clock | None) -> tuple[RunSettings, Advice | None]:
    """A run that resumes keeps the choices that it began with."""
    name = settings.recipe or recipe_facts.default_recipe(settings, RunFolder(settings.output_dir))
    settings, advice = settings.with_flags({"recipe": name}), None
    if name == NO_RECIPE:
        return settings, None
    own_run = SavedRun.read(settings.output_dir)
    if own_run and own_run.choices is not None:
        lapsed = {*settings.given_values(), *(() if settings.do_eval else recipe.NEEDING_DEV)}
        choices = [choice for choice in own_run.choices if choice.name not in lapsed]
    else:
        with unlogged():
            choices, advice = _new_choices(settings, machine, clock if clock and clock.seconds is not None else None)
    return dataclasses.replace(settings.with_flags(recipe.values_of(choices)), choices=tuple(choices)), advice


def _new_choices(settings: RunSettings, machine: Machine, budget: Clock | None) -> tuple[list[Choice], Advice | None]:
    choices = []
    if not (settings.model.init_checkpoint or settings.model.bert_config_file):
        choices = [recipe_facts.choose_backbone(resolve_without_model(settings), machine, budget)]
        settings = settings.with_flags({"init_checkpoint": choices[0].value})
    run, given = resolve_model(settings), settings.given_values()
    facts = recipe_facts.find_facts(run, machine)
    if not facts.rows:
        # It is refused next, in the usual words.
        return choices, None
    advice = Advice(facts, given)
    if budget:
        speed, reads_tokens = budget.measure(facts.precision), facts.kind not in ("text", "pair")
        work = Work(run.model.config, {}, machine, speed, reads_tokens)
        choices += economies(advice, settings.with_flags, work, budget.left())
    return choices + recipe.choose(facts, given | recipe.values_of(choices)), advice


def _resolved(settings: RunSettings, origin: Origin) -> ResolvedRun:
    records_dir = settings.batches.records_dir
    shards = Shards.read(records_dir, settings.splits()[0]) if records_dir else None
    trained_by = origin.own_run or (None if settings.do_train else origin.parent_run)
    # Settings that are left out come from whatever last set the task up: the records when training, else the model.
    earlier = (shards or trained_by) if settings.do_train else (trained_by or shards)
    task_name, tasks = create_tasks(settings, earlier, origin)

    length = max(member.task.default_length for member in tasks.members)
    if origin.published and not settings.do_train:
        length = sentence_models.tokenizer_length(origin.pretrained) or _ALL_POSITIONS
    if not tasks.is_mixture and all(member.task.answer.is_vector for member in tasks.members):
        settings, length = _as_sentence_model(settings, origin, length)
        if trained_by and not origin.own_run and not _gives_vectors(trained_by):
            if origin.pretrained and origin.pretrained.is_onnx:
                raise InputError("An ONNX export gives only the answers of its own task. Export one for embed.")
            # Vectors need no head, so a model that was trained for anything gives them.
            earlier = trained_by = None

    lengths = _earlier_lengths(settings, shards or trained_by, origin.parent_run, length)
    model = find_model(settings.model, origin, lengths, length, _is_left_to_right(tasks, trained_by))
    refuse_unused(settings, task_name, tasks, model)
    settings = settings.with_flags({"task_name": task_name, **_left_out(settings, model, tasks)})
    return prepare_tasks(settings, model, tasks, earlier, trained_by)


def _gives_vectors(run: SavedRun) -> bool:
    return all(task.answer.is_vector and not task.scope for task in run.tasks)


def _as_sentence_model(settings: RunSettings, origin: Origin, length: int) -> tuple[RunSettings, int]:
    """With the pooling of a model that bertune has not trained to embed, and the length that is then the default."""
    run = origin.parent_run if origin.pretrained else origin.own_run
    if run and _gives_vectors(run):
        return settings, length
    flags, published_length = sentence_models.published_flags(origin.pretrained)
    if settings.do_train:
        flags, published_length = {"pooling": flags["pooling"]}, None
    given = settings.by_flag()
    left_out = {name: value for name, value in flags.items() if given[name] is None}
    return settings.with_flags(left_out), published_length or length


def _earlier_lengths(
    settings: RunSettings, own: SavedRun | Shards | None, parent: SavedRun | None, default_length: int
) -> Mapping[str, Any] | None:
    """How texts were read by the run or the records, or else by the model to start from."""
    if own:
        return own.settings
    if parent is None:
        return None
    return inherited_lengths(parent, settings, default_length) if settings.do_train else parent.settings


def _is_left_to_right(tasks: TaskSet, trained_by: SavedRun | None) -> bool:
    """The other tasks of a mixture with lm were trained on its model, and may be used without it."""
    family = BACKBONES.get(trained_by.model.get("backbone", "")) if trained_by else None
    return any(member.task.is_left_to_right for member in tasks.members) or bool(family and family.is_left_to_right)


def _left_out(settings: RunSettings, model: ModelSource, tasks: TaskSet) -> dict[str, Any]:
    """The settings whose values follow from the model and from other settings."""
    encoder, inputs, own_run = model.encoder, settings.inputs, model.origin.own_run
    values = {name: getattr(encoder, name) for name in LENGTH_SETTINGS}
    values["do_lower_case"] = encoder.tokenizer.do_lower_case
    if settings.do_train and settings.evaluation.use_best_checkpoint is None:
        values["use_best_checkpoint"] = bool(settings.evaluation.early_stopping_patience)
    if settings.training.lora_rank and "learning_rate" not in settings.given_values():
        # A stored run may have begun with another default.
        values["learning_rate"] = own_run.settings["learning_rate"] if own_run else _LORA_LEARNING_RATE

    reads_padded = not tasks.is_mixture and all(member.task.reads_padded_records for member in tasks.members)
    if reads_padded and settings.batches.data_converted and inputs.data_dir is None:
        # With no text to be stale against, the original's records in output_dir can stand in for it.
        for split in settings.splits():
            if inputs.given_file(split) is None and (path := settings.output_dir / split.padded_file_name).is_file():
                values[split.file_flag] = path
    return values
