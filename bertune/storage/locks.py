"""Keeps a second run out of a folder, without keeping out the restart of a killed one."""

import contextlib
import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from bertune.errors import FolderInUseError, InputError, RunError
from bertune.storage import mirror
from bertune.storage.buckets import Bucket
from bertune.storage.files import make_folder, pid_space
from bertune.storage.scratch import scratch_folder

FORMAT_VERSION = 1

# A bucket has no locks, so the holder keeps rewriting an object. One that stays as it is for the lease is abandoned.
LEASE_SECS = 30.0
_RENEWALS_PER_LEASE = 6

_held: set[tuple[int, Path]] = set()
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def exclusive_use(folder: Path, name: str = ".lock") -> Iterator[None]:
    """Also shows that the folder can be written. A thread may enter again what it holds."""
    make_folder(folder)
    holding = (threading.get_ident(), folder.resolve() / name)
    if holding in _held:
        yield
        return
    place = mirror.remote_place(folder / name)
    with _Lease(folder, *place) if place else _disk_lock(folder, name):
        _held.add(holding)
        try:
            yield
        finally:
            _held.remove(holding)


def _in_use(folder: Path, by: str = "") -> InputError:
    return FolderInUseError(
        f"{mirror.shown(folder)}: another run{by} is using it. Wait for that one, or use another folder."
    )


@contextlib.contextmanager
def _disk_lock(folder: Path, name: str) -> Iterator[None]:
    """The operating system frees it when its process ends, however that happens."""
    lock = filelock.FileLock(folder / name, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _in_use(folder) from None
    except PermissionError:
        raise InputError(f"{folder}: cannot be written. Change its permissions, or use another folder.") from None
    try:
        yield
    finally:
        lock.release()


class _Lease:
    def __init__(self, folder: Path, bucket: Bucket, key: str) -> None:
        self._folder = folder
        self._bucket = bucket
        self._key = key
        self._token = uuid.uuid4().hex
        self._file = scratch_folder() / self._token
        # As last read. A write succeeds only over that version, so of two runs that read the same, one loses.
        self._version: str | None = None
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> None:
        if holder := self._read():
            self._outwait(holder)
        self._write()
        if (holder := self._read()).get("token") != self._token:
            raise _in_use(self._folder, f" on {holder.get('host')}")
        mirror.forfeited.discard(self._folder)
        self._renewer.start()

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._renewer.join()
        # Left behind, it only delays the next run, which is no reason to hide why this one ended.
        with contextlib.suppress(InputError, RunError):
            if self._read().get("token") == self._token:
                self._bucket.delete(self._key)

    def _outwait(self, holder: dict[str, Any]) -> None:
        if _has_ended_here(holder):
            return
        _log.info("%s is locked. Waiting up to %d s to see if that run is alive.", self._folder, LEASE_SECS)
        deadline = time.monotonic() + LEASE_SECS
        while time.monotonic() < deadline:
            time.sleep(LEASE_SECS / _RENEWALS_PER_LEASE / 2)
            if not (now := self._read()):
                return
            if now != holder:
                raise _in_use(self._folder, f" on {now.get('host')}")

    def _renew(self) -> None:
        while not self._ended.wait(LEASE_SECS / _RENEWALS_PER_LEASE):
            # An outage that lasts also stops the run, at its next save.
            with contextlib.suppress(InputError, RunError):
                # A refused write may only have met its own first attempt, so it is the token that decides.
                if self._is_taken() or (not self._write() and self._is_taken()):
                    mirror.forfeited.add(self._folder)
                    return

    def _is_taken(self) -> bool:
        return self._read().get("token", self._token) != self._token

    def _read(self) -> dict[str, Any]:
        # The version comes first, so that it is never newer than the content.
        found = self._bucket.find(self._key)
        if found is None or not self._bucket.download(self._key, self._file):
            self._version = None
            return {}
        self._version = found.version
        try:
            holder = json.loads(self._file.read_bytes())
        except ValueError:
            holder = None
        return holder if isinstance(holder, dict) else {"host": "an unknown host"}

    def _write(self) -> bool:
        holder = {"token": self._token, "host": socket.gethostname(), "pid": os.getpid(), "pid_space": pid_space()}
        self._file.write_text(json.dumps({"format_version": FORMAT_VERSION, **holder, "renewed": time.time()}))
        return bool(self._bucket.upload(self._file, self._key, self._version is None, self._version))


def _has_ended_here(holder: dict[str, Any]) -> bool:
    space = pid_space()
    return space is not None and holder.get("pid_space") == space and not Path(f"/proc/{holder.get('pid')}").exists()
