"""Makes a run's tasks, tells each what is known of it, and holds out their dev sets."""

import functools
import logging

from bertune.errors import InputError, listing
from bertune.processors import TaskSetup, create_processor
from bertune.processors.multitask.self_taught import SelfTaught
from bertune.processors.multitask.student import create_member
from bertune.processors.multitask.task_set import OneTask, TaskSet
from bertune.processors.registry import is_dotted_path
from bertune.runs import sentence_models
from bertune.runs.mixture_setup import create_mixture
from bertune.runs.model_source import ModelSource, Origin
from bertune.runs.parents import heads, published_heads
from bertune.runs.refusals import refuse_unfit_heads
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.run_settings import RunSettings
from bertune.runs.saved_run import SavedRun
from bertune.runs.shards import Shards
from bertune.runs.splitting import splitter

_log = logging.getLogger(__name__)

# Whatever last set the tasks up: a trained model, or the records that were made for one.
Earlier = SavedRun | Shards | None


def create_tasks(settings: RunSettings, earlier: Earlier, origin: Origin) -> tuple[str, TaskSet]:
    """With the `task_name` that stands for them."""
    mixed = {task.scope: task.notes for task in (earlier.tasks if earlier else ()) if task.scope}
    if mixed or settings.tasks or "," in (settings.task_name or ""):
        mixture = create_mixture(settings, mixed or None)
        # Those of a file are known by their names there.
        names = [x.name if settings.tasks or not is_dotted_path(x.task_name) else x.task_name for x in mixture.members]
        return ",".join(names), mixture
    name = _task_name(settings, earlier, origin)
    return name, _one_task(name, settings)


def prepare_tasks(
    settings: RunSettings, model: ModelSource, tasks: TaskSet, earlier: Earlier, trained_by: SavedRun | None
) -> ResolvedRun:
    """`trained_by` is the run whose answers the model is to give."""
    origin = model.origin
    _refuse_unread_texts(settings, tasks)
    tasks = _prepared(settings, tasks, _task_setup(settings, model, earlier), origin.parent_run)
    refuse_unfit_heads(settings, tasks, model)
    if trained_by and not settings.do_train:
        trained_by.check_same_model(model.facts(is_training=False), tasks.describe(), model.defaults())
    if settings.batches.records_dir is None:
        _divide(settings, tasks, origin)

    run = ResolvedRun(settings, model, tasks)
    if origin.parent_run is None:
        _tell_of_renamed_labels(run)
    elif settings.do_train and not origin.own_run:
        for member in tasks.members:
            heads.tell_of_heads(origin.parent_run, member)
    return run


def _refuse_unread_texts(settings: RunSettings, tasks: TaskSet) -> None:
    has_teacher = any(member.inputs.options.teachers for member in tasks.members)
    if (
        not any(x.inputs.options.unlabelled_file for x in tasks.members)
        or has_teacher
        or settings.write_distill_outputs
    ):
        return
    if not isinstance(tasks.only, SelfTaught):
        raise InputError(
            "Only classify and multilabel, each alone and without `double_unordered`, guess labels. Otherwise "
            "`unlabelled_file` is for `teachers` or `write_distill_outputs`. Leave it out, or add one."
        )
    if not settings.do_train or settings.batches.records_dir:
        raise InputError("`unlabelled_file` is for `do_train`, without `records_dir`. Leave it out.")


def _one_task(name: str, settings: RunSettings) -> OneTask:
    return OneTask(create_member(None, name, create_processor(name), settings.inputs, settings.write_distill_outputs))


def _prepared(settings: RunSettings, tasks: TaskSet, setup: TaskSetup, parent: SavedRun | None) -> TaskSet:
    """In training, each is told of the parent's task that it goes on from."""
    if parent is None or not settings.do_train:
        tasks.prepare(setup, {})
        return tasks
    found = {member.name: heads.candidates(parent, member) for member in tasks.members}
    facts = {name: own[0].facts for name, own in found.items() if len(own) == 1}
    tasks.prepare(setup, facts)
    if facts or tasks.is_mixture or tasks.only is None:
        return tasks
    if fitting := heads.counterpart(parent, tasks.only):
        # Only its labels could tell which of several that is.
        name = tasks.only.name
        tasks = _one_task(name, settings)
        tasks.prepare(setup, {name: fitting.facts})
    return tasks


def _divide(settings: RunSettings, tasks: TaskSet, origin: Origin) -> None:
    if settings.do_train:
        seed, is_resuming = settings.training.seed_of_data, origin.own_run is not None
        splitter.divide_for_training(tasks.members, seed, settings.do_eval, is_resuming, origin.parent_run)
    elif settings.do_eval:
        for member in tasks.members:
            splitter.find_dev_rows(member, origin.own_run or origin.parent_run)


def _task_setup(settings: RunSettings, model: ModelSource, earlier: Earlier) -> TaskSetup:
    origin, inputs = model.origin, settings.inputs
    saved = {**earlier.task, **earlier.notes} if earlier else None
    if origin.published and not (saved or settings.do_train or inputs.options.labels_file):
        saved = published_heads.as_saved(origin.published.kind, origin.published.labels)
    outputs = None
    if origin.pretrained and not earlier:
        from bertune.modeling.weight_loading import classifier_outputs

        outputs = classifier_outputs(origin.pretrained, model.backbone)
    # With shards there are no files to learn from or to hold rows out of.
    reads_files = settings.batches.records_dir is None
    is_published = origin.pretrained is not None and origin.pretrained.is_safetensors
    return TaskSetup(
        inputs,
        model.encoder,
        saved,
        is_training=settings.do_train and reads_files,
        is_evaluating=settings.do_eval,
        seed=settings.training.seed_of_data,
        checkpoint_outputs=outputs,
        reads_files=reads_files,
        eval_batch_size=settings.batches.eval_batch_size,
        published=functools.partial(sentence_models.text_settings, origin.pretrained),
        may_tune=settings.may_choose_on_dev(),
        folder=earlier.folder if isinstance(earlier, SavedRun) else None,
        is_original=not (settings.do_train or origin.own_run or origin.parent_run or is_published),
    )


def _tell_of_renamed_labels(task: ResolvedRun) -> None:
    head, facts, sources = task.model.origin.published, task.tasks.describe(), task.head_sources()
    if head and sources and (order := sources[0].label_order):
        pairs = zip(facts.get("labels") or facts["tags"], (head.labels[place] for place in order), strict=True)
        if renamed := [f"{theirs} as {ours}" for ours, theirs in pairs if ours.casefold() != theirs.casefold()]:
            _log.info("The model's labels are read in their order: %s.", listing(renamed, 6))


def _task_name(settings: RunSettings, earlier: Earlier, origin: Origin) -> str:
    given, saved = settings.task_name, earlier.settings["task_name"] if earlier else None
    if not (given or saved or settings.do_train) and origin.pretrained:
        return _published_task(origin)
    if given is None and (saved is None or is_dotted_path(saved)):
        # A name in a file must not make us import a module.
        raise InputError(f"Pass `task_name={saved}`." if saved else "Pass `task_name`.")
    if given and saved and given.lower() != saved.lower() and not settings.do_train:
        _log.info("The model was trained on the task %s, and is used for %s.", saved, given)
    return str(given or saved)


def _published_task(origin: Origin) -> str:
    assert origin.pretrained is not None
    if origin.published:
        return published_heads.DEFAULT_TASKS[origin.published.kind]
    if sentence_models.is_sentence_model(origin.pretrained):
        return "embed"
    if task_name := published_heads.task_without_labels(origin.pretrained.beside("config.json")):
        return task_name
    raise InputError(
        "The model does not say what it was trained for. Pass `task_name`: embed for its vectors, mlm or lm for its "
        "guesses, or the task of its head. For labels of your own, fine-tune it first with `do_train`."
    )
