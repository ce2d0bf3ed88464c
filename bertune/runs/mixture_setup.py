"""Makes a mixture from `--task_name=a,b,c`, from `--tasks_file`, or from the run that trained one."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bertune.errors import InputError, listing
from bertune.processors import Split, Task, TaskInputs, create_processor, registry
from bertune.processors.holdout import HoldoutOptions
from bertune.processors.inputs import TaskOptions
from bertune.processors.multitask.mixture import Mixture, MixtureOptions
from bertune.processors.multitask.student import create_member, student_options, teachers_by_task
from bertune.runs.run_settings import NamedTask, RunSettings

MAX_TASKS = 100

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def create_mixture(settings: RunSettings, saved_notes: Mapping[str, Any] | None) -> Mixture:
    """A flag serves each task that takes it and has no value of its own. `saved_notes` are a trained mixture's."""
    tasks, shared = _named_tasks(settings, saved_notes), settings.inputs
    if len(tasks) > 1 and (files := [f"`{split.file_flag}`" for split in Split if shared.given_file(split)]):
        raise InputError(f"{files[0]} cannot serve several tasks. Name one task, or give each its own in `tasks_file`.")
    processors = {task.name: create_processor(task.task_name) for task in tasks}
    teachable = [name for name, processor in processors.items() if student_options(processor)]
    teachers = teachers_by_task(shared.options.teachers, teachable) if shared.options.teachers else {}
    members, used = [], set(MixtureOptions.declared)
    for task in tasks:
        processor = processors[task.name]
        taken = {*processor.options, *processor.Options.declared, *HoldoutOptions.declared, *student_options(processor)}
        if unused := [f"`{name}`" for name in task.inputs.given_options() if name not in taken]:
            raise InputError(f"{settings.tasks_file}: the task {task.name} does not take {listing(unused)}. Remove it.")
        teacher = task.inputs.options.teachers or teachers.get(task.name)
        taken = _worth_sharing(processor, taken, has_teacher=teacher is not None)
        inputs = _merged(task, shared, taken, teacher, is_alone=len(tasks) == 1)
        members.append(create_member(task.name, task.task_name, processor, inputs))
        used |= taken
    return Mixture(members, used)


def _worth_sharing(processor: Task, taken: set[str], has_teacher: bool) -> set[str]:
    """Pairs are swapped only where that is known to be sound, unless a task's own entry asks for it.

    So too with a threshold between two labels, since a shared one is meant for the tasks that always have one.
    """
    unswapped = set() if getattr(processor, "is_symmetric", None) else {"double_unordered"}
    if processor.answer.is_of_whole_text and not processor.answer.has_several_labels:
        taken = taken - {"threshold", "tune_threshold"}
    return taken - unswapped - (set() if has_teacher else {"teachers", "teacher_annealing", "distill_weight"})


def _named_tasks(settings: RunSettings, saved_notes: Mapping[str, Any] | None) -> list[NamedTask]:
    chosen = [name.strip() for name in (settings.task_name or "").split(",") if name.strip()]
    if settings.tasks:
        tasks = _pick(settings.tasks, chosen, str(settings.tasks_file))
    elif saved_notes is not None and not (settings.do_train and chosen):
        saved = [NamedTask(name, notes["task_name"], TaskInputs()) for name, notes in saved_notes.items()]
        spelled = [_name_of(name) if registry.is_dotted_path(name) else name for name in chosen]
        tasks = _pick(saved, spelled, "The model")
        # A name in a file must not make us import a module.
        if own := [x.task_name for x in tasks if registry.is_dotted_path(x.task_name) and x.task_name not in chosen]:
            raise InputError(f"Name {listing(own)} again, in `task_name` or `tasks_file`.")
    else:
        tasks = [NamedTask(_name_of(name), name, TaskInputs()) for name in chosen]
    names = [task.name.casefold() for task in tasks]
    if not 0 < len(names) <= MAX_TASKS or len(set(names)) < len(names):
        raise InputError(f"Give from 1 to {MAX_TASKS} tasks, each once. For one kind twice, use `tasks_file`.")
    if odd := [task.name for task in tasks if not _NAME.fullmatch(task.name)]:
        raise InputError(f"{odd[0]!r} cannot name a task. Use up to 64 ASCII letters, digits, - and _.")
    return tasks


def _name_of(task_name: str) -> str:
    return re.split("[:.]", task_name)[-1] if registry.is_dotted_path(task_name) else task_name.lower()


def _pick(tasks: Sequence[NamedTask], names: Sequence[str], owner: str) -> list[NamedTask]:
    picked = []
    for name in names:
        found = [task for task in tasks if task.name.casefold() == name.casefold()]
        found = found or [task for task in tasks if registry.are_one_task(task.name, name)]
        if not found:
            raise InputError(f"{owner} has no task {name}. Choose from {listing(task.name for task in tasks)}.")
        picked.append(found[0])
    return picked or list(tasks)


def _merged(task: NamedTask, shared: TaskInputs, taken: set[str], teacher: str | None, is_alone: bool) -> TaskInputs:
    def filled(own: Any, common: Any, names: set[str]) -> dict[str, Any]:
        return vars(own) | {x: getattr(common, x) for x in names & vars(common).keys() if getattr(own, x) is None}

    own = task.inputs
    values = filled(own, shared, {split.file_flag for split in Split})
    for group in ("reading", "columns", "options"):
        values[group] = type(values[group])(**filled(values[group], getattr(shared, group), taken))
    values["options"] = TaskOptions(**vars(values["options"]) | {"teachers": teacher})
    if shared.data_dir and not own.data_dir:
        folder = _task_folder(task, shared.folder(Split.TRAIN)) or (shared.data_dir if is_alone else None)
        if folder is None and not any(own.given_file(split) for split in Split):
            raise InputError(f"{shared.data_dir}: has no folder called {task.name}. Add it, or check `data_dir`.")
        values["data_dir"] = folder
    return TaskInputs(**values)


def _task_folder(task: NamedTask, data_dir: Path) -> Path | None:
    folders = sorted(path for path in data_dir.iterdir() if path.is_dir())
    exact = [path for path in folders if path.name.casefold() == task.name.casefold()]
    found = exact or [path for path in folders if registry.are_one_task(path.name, task.name)]
    if len(found) > 1:
        raise InputError(f"{data_dir}: {listing(path.name for path in found)} could each be {task.name}. Keep one.")
    return found[0] if found else None
