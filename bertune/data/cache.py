"""A cache of records that cannot go stale.

The key is made from the examples themselves, not from their files' names or dates, so it also holds for a
processor whose files we cannot know. An entry is four files that share the stem `<split>-<key>`; the manifest is
published last and holds the others' digests.
"""

import collections
import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bertune import storage
from bertune.data.features import Feature, Record
from bertune.data.records import RecordFile, Records, write_records
from bertune.errors import InputError

FORMAT_VERSION = 1

_RECORDS, _INDEX, _EXAMPLES, _MANIFEST = ".tf_record", ".index.npy", ".examples.jsonl", ".manifest.json"

_log = logging.getLogger(__name__)

# An example's fields, as JSON values.
Fields = Mapping[str, Any]
# Turns examples into records, and adds whatever it counts on the way to the counter.
Converter = Callable[[Iterator[Fields], collections.Counter[str]], Iterable[Record]]


@dataclass(frozen=True)
class CacheEntry:
    """A split's records, with the examples they were made from as those were when the run began."""

    records: Records
    examples_paths: Sequence[Path]
    examples_digest: str
    counts: collections.Counter[str]
    reused: bool

    def examples(self) -> Iterator[Fields]:
        return read_examples(*self.examples_paths)


@dataclass(frozen=True)
class EntryFiles:
    folder: Path
    stem: str

    @classmethod
    def keyed(cls, folder: Path, name: str, key: Mapping[str, Any]) -> "EntryFiles":
        return cls(folder, f"{name}-{storage.value_digest([FORMAT_VERSION, key])[:20]}")

    @property
    def examples(self) -> Path:
        return self._path(_EXAMPLES)

    def fetch(self) -> None:
        storage.fetch_parts(self.folder / self.stem)

    def counts_if_whole(self) -> collections.Counter[str] | None:
        if not self._path(_MANIFEST).exists():
            return None
        try:
            manifest = storage.read_json_object(self._path(_MANIFEST))
            if manifest["sha256"] == self._digests():
                return collections.Counter(manifest["counts"])
        except (InputError, KeyError, FileNotFoundError):
            pass
        _log.warning("%s or a file beside it is damaged, and must be written again.", self._path(_RECORDS))
        return None

    def write_records(self, features: Sequence[Feature], convert: Converter) -> collections.Counter[str]:
        """From `examples`, which must be there. The entry is not whole until it is sealed."""
        counts: collections.Counter[str] = collections.Counter()
        with storage.atomic_path(self._path(_RECORDS)) as temporary:
            index = write_records(temporary, convert(read_examples(self.examples), counts), features)
        with storage.atomic_path(self._path(_INDEX)) as temporary, temporary.open("wb") as file:
            np.save(file, index)
        return counts

    def seal(self, key: Mapping[str, Any], counts: Mapping[str, int]) -> None:
        manifest = {"format_version": FORMAT_VERSION, **key, "counts": counts, "sha256": self._digests()}
        storage.write_json(self._path(_MANIFEST), manifest)

    def records(self, features: Sequence[Feature]) -> RecordFile:
        return RecordFile(self._path(_RECORDS), np.load(self._path(_INDEX), allow_pickle=False), features)

    def _path(self, suffix: str) -> Path:
        return self.folder / (self.stem + suffix)

    def _digests(self) -> dict[str, str]:
        return {suffix: storage.file_digest(self._path(suffix)) for suffix in (_RECORDS, _INDEX, _EXAMPLES)}


def entry_key(examples_digest: str, recipe: Mapping[str, Any], features: Sequence[Feature]) -> dict[str, Any]:
    return {"examples": examples_digest, "recipe": recipe, "features": [vars(feature) for feature in features]}


def cached_records(
    folder: Path,
    split: str,
    examples: Iterable[Fields],
    recipe: Mapping[str, Any],
    features: Sequence[Feature],
    convert: Converter,
    reuse: bool = True,
    facts: Callable[[collections.Counter[str]], Mapping[str, Any]] = lambda counts: {},
) -> CacheEntry:
    """Returns the records of `examples`. `recipe` must hold all else that `convert` and the manifest's `facts` need."""
    storage.make_folder(folder)
    spool = storage.temporary_name(folder / split)
    try:
        examples_digest = write_examples(spool, examples)
        key = entry_key(examples_digest, recipe, features)
        files = EntryFiles.keyed(folder, split, key)
        counts = files.counts_if_whole() if reuse else None
        reused = counts is not None
        if counts is None:
            storage.publish(spool, files.examples)
            counts = files.write_records(features, convert)
            files.seal({**key, **facts(counts)}, counts)
    finally:
        spool.unlink(missing_ok=True)
    return CacheEntry(files.records(features), [files.examples], examples_digest, counts, reused)


def write_examples(path: Path, examples: Iterable[Fields]) -> str:
    """One to a line. Returns the file's digest."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for fields in examples:
            line = json.dumps(fields).encode() + b"\n"
            digest.update(line)
            file.write(line)
    return digest.hexdigest()


def read_examples(*paths: Path) -> Iterator[Fields]:
    for path in paths:
        with path.open("rb") as file:
            yield from map(json.loads, file)


def find_examples(folders: Sequence[Path], split: str, digest: str) -> list[Path]:
    """The file of the examples with this digest, if one of the caches still has it."""
    paths = (path for folder in folders for path in sorted(folder.glob(f"{split}-*{_EXAMPLES}")))
    return next(([path] for path in paths if storage.file_digest(path) == digest), [])
