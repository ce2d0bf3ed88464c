"""The files of an estimator's run, and the copies of them that a pickle and `save` hold."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from bertune import storage
from bertune.backbones.backbone import BACKBONES
from bertune.errors import InputError
from bertune.runs.run_folder import RUN_FILE
from bertune.runs.saved_run import SavedRun
from bertune.storage import checkpoint_files

FORMAT_VERSION = 1
ESTIMATOR_FILE = "estimator.json"
ROWS_FOLDER = "rows"

# These hold no text of a row. A file that is not listed is never copied, so a new kind of output cannot leak.
_OF_THE_MODEL = (
    *(RUN_FILE, ESTIMATOR_FILE, "vocab.txt", "tokenizer.json", *{x.config_name for x in BACKBONES.values()}),
    *("checkpoint", "model.ckpt-*", "export/best*/checkpoint", "export/best*/model.ckpt-*", "export/best*/best.json"),
    *("seen_texts.npz", "table_model.npz", "calibration*.json", "eval_results.json", "eval_results.txt"),
    *("train_log.jsonl", "eval/history.json", "learning_curve.json"),
)
# These hold the rows, or quote them, or name the machine.
_WITH_THE_ROWS = (
    *(f"{ROWS_FOLDER}/*", "records/*", "report.html", "report.json", "errors.csv", "eval_examples.jsonl"),
    *("events.out.*", "eval/events.out.*", f"eval_{'[0-9a-f]' * 8}/*", "results_of_step_*/*", "guessed_labels.jsonl"),
)
_SETTINGS_OF_ROWS = ("train_file", "dev_file", "labels_file", "unlabelled_file")


def write_description(folder: Path, facts: Mapping[str, Any], parameters: Mapping[str, Any]) -> None:
    content = {"format_version": FORMAT_VERSION, "facts": facts, "parameters": parameters}
    storage.write_json(folder / ESTIMATOR_FILE, content)


def read_description(folder: Path) -> dict[str, Any] | None:
    """None for a run of the command."""
    return storage.read_stored(folder / ESTIMATOR_FILE, FORMAT_VERSION)


def trained_run(folder: Path) -> SavedRun:
    saved = SavedRun.read(folder)
    if saved is None:
        raise InputError(f"{storage.shown(folder)}: holds no trained run. Give a folder that save or a run wrote.")
    return saved


def entries_of_a_run(folder: Path) -> list[Path]:
    """The files and folders directly in `folder` that have a name which a run uses."""
    names = {pattern.partition("/")[0] for pattern in (*_OF_THE_MODEL, *_WITH_THE_ROWS)}
    return [path for name in sorted(names) for path in folder.glob(name)]


def copied_files(folder: Path, keep_rows: bool) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file of a copy. Its `run.json` names no folder until `write_copy` places it."""
    run = trained_run(folder)
    # A bucket's weights are downloaded only when asked for.
    for own in (folder, *folder.glob("export/best*")):
        for prefix in checkpoint_files.listed_checkpoints(own):
            storage.fetch_parts(prefix)
    patterns = (*_OF_THE_MODEL, *_WITH_THE_ROWS) if keep_rows else _OF_THE_MODEL
    for path in sorted({path for pattern in patterns for path in folder.glob(pattern)}):
        if not path.is_file() or path.name.startswith("."):
            continue
        name = path.relative_to(folder).as_posix()
        if name == RUN_FILE:
            content = _with_rows_in(Path(), run.content, folder) if keep_rows else _without_rows(run.content)
            yield name, _as_bytes(content)
        elif name == ESTIMATOR_FILE:
            description = storage.read_json_object(path)
            description["parameters"]["keep_rows"] = keep_rows
            yield name, _as_bytes(description)
        else:
            yield name, path.read_bytes()


def write_copy(files: Iterable[tuple[str, bytes]], target: Path) -> None:
    """`target` is absent or empty."""
    with storage.atomic_folder(target) as draft:
        for name, content in files:
            storage.make_folder((draft / name).parent)
            (draft / name).write_bytes(content)
        run = storage.read_json_object(draft / RUN_FILE)
        if not run.get("without_rows"):
            (draft / RUN_FILE).write_bytes(_as_bytes(_with_rows_in(target.resolve(), run, draft)))


def _with_rows_in(home: Path, content: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """A `run.json` that looks in `home` for those of its files that `source` has among its rows."""

    def moved(path: str) -> str:
        if PurePath(path).parent.name != ROWS_FOLDER:
            return path
        inside = Path(ROWS_FOLDER, PurePath(path).name)
        return storage.shown(home / inside) if (source / inside).is_file() else path

    settings = {**content["settings"], "output_dir": storage.shown(home)}
    settings |= {name: moved(settings[name]) for name in _SETTINGS_OF_ROWS if settings.get(name)}
    return {**content, "settings": settings, "notes": _with_plan_paths(content["notes"], moved)}


def _without_rows(content: Mapping[str, Any]) -> dict[str, Any]:
    """A `run.json` that names no place on this machine, but for the model that the user chose to start from."""
    settings = dict(content["settings"])
    for name, value in content["settings"].items():
        is_absolute = isinstance(value, str) and any(PurePath(part).is_absolute() for part in value.split(","))
        if name in (*_SETTINGS_OF_ROWS, "cache_dir") or (is_absolute and name != "init_checkpoint"):
            settings[name] = None
    settings["output_dir"] = "."

    # The plan stays, so that a command which is given those files again holds out the same rows.
    notes = _with_plan_paths(content["notes"], lambda path: PurePath(path).name)
    return {**content, "settings": settings, "notes": notes, "without_rows": True}


def _with_plan_paths(notes: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The only paths among a run's notes are those of the files that its dev set was held out of."""
    plan = dict(notes.get("held_out") or {})
    if plan.get("train_file"):
        plan["train_file"] = change(plan["train_file"])
    if plan.get("more_train_files"):
        plan["more_train_files"] = list(map(change, plan["more_train_files"]))
    return {**notes, "held_out": plan} if plan else dict(notes)


def _as_bytes(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=2, sort_keys=True) + "\n").encode()
