"""The files of TF1 checkpoints, which a `checkpoint` file lists. Finding them needs no TensorFlow.

Beside each, `<prefix>.json` holds what TF1 had no place for: a format version, the files' sizes and the input position.
"""

import json
import logging
import os
import re
import shutil
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.errors import InputError

FORMAT_VERSION = 1

_LIST_FILE = "checkpoint"
DATA, NOTES, INDEX = ".data-00000-of-00001", ".json", ".index"
# The folder of a SavedModel that holds files which TensorFlow does not read.
EXTRA_ASSETS = "assets.extra"

_log = logging.getLogger(__name__)


def listed_checkpoints(folder: Path) -> list[Path]:
    """The folder's checkpoint prefixes, oldest first."""
    try:
        listed = storage.fetch(folder / _LIST_FILE).read_text(encoding="utf-8", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        listed = ""
    # Only the name is used: a copied folder may still list the absolute paths of the folder it came from.
    names = [Path(name).name for name in re.findall(r'^all_model_checkpoint_paths: "(.+)"', listed, re.MULTILINE)]
    if newest := re.search(r'^model_checkpoint_path: "(.+)"', listed, re.MULTILINE):
        newest_name = Path(newest[1]).name
        return [folder / name for name in (*(name for name in names if name != newest_name), newest_name)]
    found = [index.with_suffix("") for index in folder.glob("model.ckpt-*.index") if index.stem[11:].isdecimal()]
    return sorted(found, key=lambda prefix: int(prefix.name[11:]))


def latest_checkpoint(folder: Path) -> Path | None:
    """The newest whole checkpoint."""
    listed = listed_checkpoints(folder)
    for prefix in reversed(listed):
        if _is_whole(prefix):
            return prefix
        _log.warning("%s is incomplete, and is passed over.", prefix)
    if any(files_of(prefix) for prefix in listed):
        raise InputError(f"{folder}: none of its checkpoints is whole. Restore one, or use another folder.")
    return None


def _is_whole(prefix: Path) -> bool:
    storage.fetch_parts(prefix)
    try:
        if Path(f"{prefix}{NOTES}").exists() and not Path(f"{prefix}{NOTES}").read_bytes().endswith(b"}\n"):
            return False
        sizes = read_notes(prefix).get("bytes", {})
        return Path(f"{prefix}{INDEX}").exists() and all(
            Path(f"{prefix}{suffix}").stat().st_size == size for suffix, size in sizes.items()
        )
    except FileNotFoundError:
        return False


def files_of(prefix: Path) -> list[Path]:
    """Index last, which is the order to publish them in."""
    pattern = re.compile(re.escape(prefix.name) + r"\.(data-\d+-of-\d+|meta|json|index)")
    return sorted((x for x in prefix.parent.iterdir() if pattern.fullmatch(x.name)), key=lambda x: x.suffix == INDEX)


def read_notes(prefix: Path) -> dict[str, Any]:
    """Empty for a checkpoint that the original wrote."""
    path = Path(f"{prefix}{NOTES}")
    if not path.exists():
        return {}
    notes = storage.read_json_object(path)
    storage.check_format_version(path, notes, FORMAT_VERSION)
    return notes


def write_list(folder: Path, prefixes: list[Path]) -> None:
    lines = [f"all_model_checkpoint_paths: {json.dumps(prefix.name)}" for prefix in prefixes]
    storage.write_lines(folder / _LIST_FILE, [f"model_checkpoint_path: {json.dumps(prefixes[-1].name)}", *lines])


def delete(prefix: Path) -> None:
    """A whole checkpoint that has no notes is the original's, and is left on the disk."""
    if Path(f"{prefix}{INDEX}").exists() and not Path(f"{prefix}{NOTES}").exists():
        return
    # The data in a bucket need not have been downloaded.
    for file in dict.fromkeys([*reversed(files_of(prefix)), Path(f"{prefix}{DATA}")]):
        storage.remove(file)


def keep_only_copy(prefix: Path, folder: Path) -> None:
    """Makes a copy of the checkpoint the only one in `folder`. Hard links are used where the disk has them."""
    storage.make_folder(storage.fetch(folder))
    previous = [old for old in listed_checkpoints(folder) if old.name != prefix.name]
    for file in files_of(prefix):
        with storage.atomic_path(folder / file.name) as temporary:
            try:
                os.link(file, temporary)
            except OSError:
                shutil.copyfile(file, temporary)
    write_list(folder, [folder / prefix.name])
    for old in previous:
        delete(old)
