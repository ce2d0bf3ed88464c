"""A folder of this process's own on the local disk, under `TMPDIR`."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import weakref
from pathlib import Path

import filelock

PREFIX = "bertune-scratch-"

_OWNER_FILE = "owner.lock"


class _OwnerLock(filelock.FileLock):
    def __del__(self, *arguments: object) -> None:
        """A forked child shares the lock, and some releases of filelock would free it when that child ends."""


@functools.cache
def scratch_folder() -> Path:
    """It is deleted at exit. Those of killed processes, which may hold checkpoints and rows, are deleted here."""
    _sweep()
    while True:
        folder = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
        lock = _OwnerLock(folder / _OWNER_FILE, thread_local=False)
        # Workers that start together sweep together, and one may find this folder just before it is locked.
        with contextlib.suppress(FileNotFoundError, filelock.Timeout):
            lock.acquire(timeout=0)
        if lock.is_locked and (folder / _OWNER_FILE).exists():
            atexit.register(_at_exit, folder, lock, os.getpid())
            return folder


if hasattr(os, "register_at_fork"):
    # A forked child may outlive its parent, whose folder then goes.
    os.register_at_fork(after_in_child=scratch_folder.cache_clear)


class TemporaryFolder:
    """An empty folder in the scratch folder, which lasts as long as this object does."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(dir=scratch_folder()))
        self.delete = weakref.finalize(self, _delete, self.path, os.getpid())


def _sweep() -> None:
    for owner in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{_OWNER_FILE}"):
        with contextlib.suppress(OSError), filelock.FileLock(owner, timeout=0):
            shutil.rmtree(owner.parent, ignore_errors=True)


def _delete(folder: Path, owner_pid: int) -> None:
    # A forked child inherits its parent's objects and exit handlers, and not its folders.
    if os.getpid() == owner_pid:
        shutil.rmtree(folder, ignore_errors=True)


def _at_exit(folder: Path, lock: filelock.BaseFileLock, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)
        # The workers of a pool end without their exit handlers.
        _sweep()
