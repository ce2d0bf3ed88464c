"""Files on a disk or in a bucket, written so that no half-written one ever has its final name."""

from bertune.storage.files import (
    atomic_folder,
    atomic_path,
    check_format_version,
    copy_file,
    file_digest,
    make_folder,
    publish,
    read_json_object,
    read_stored,
    remove,
    remove_drafts,
    temporary_name,
    value_digest,
    write_json,
    write_lines,
)
from bertune.storage.locks import exclusive_use
from bertune.storage.mirror import PathLike, fetch, fetch_parts, local_path, mapped_path, shown, sync

__all__ = [
    "PathLike",
    "atomic_folder",
    "atomic_path",
    "check_format_version",
    "copy_file",
    "exclusive_use",
    "fetch",
    "fetch_parts",
    "file_digest",
    "local_path",
    "make_folder",
    "mapped_path",
    "publish",
    "read_json_object",
    "read_stored",
    "remove",
    "remove_drafts",
    "shown",
    "sync",
    "temporary_name",
    "value_digest",
    "write_json",
    "write_lines",
]
