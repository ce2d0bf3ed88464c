"""Finds what `--init_checkpoint` names: the weights, and the config, vocabulary and casing beside them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bertune import storage
from bertune.backbones import file_names
from bertune.errors import InputError, listing

_SAFETENSORS = (file_names.SAFETENSORS_FILE, file_names.SHARD_INDEX_FILE)
ONNX_FILE = "model.onnx"
# The part of a run's `run.json` that goes with an export.
EXPORT_FILE = "bertune.json"
_MODEL_ID = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w.-]*(/\w[\w.-]*)*))?")
_ACCEPTED = "Give a TF1 checkpoint prefix, a bertune output folder, a Hugging Face folder or a model id."


@dataclass(frozen=True)
class Pretrained:
    """`weights` is a TF1 checkpoint's prefix, a safetensors file, the JSON index of several, or our ONNX file."""

    weights: Path

    @property
    def is_safetensors(self) -> bool:
        return self.weights.name.endswith((".safetensors", ".safetensors.index.json"))

    @property
    def is_onnx(self) -> bool:
        return self.weights.name == ONNX_FILE

    def beside(self, *names: str) -> Path | None:
        """The first of these files that lies in the weights' folder."""
        paths = (storage.fetch(self.weights.with_name(name)) for name in names)
        return next((path for path in paths if path.is_file()), None)

    def declared_lower_case(self) -> bool | None:
        path = self.beside("tokenizer_config.json")
        if path is None:
            return None
        lower_case = storage.read_json_object(path).get("do_lower_case")
        return lower_case if isinstance(lower_case, bool) else None

    def safetensors_files(self) -> list[Path]:
        if self.weights.suffix == ".safetensors":
            return [self.weights]
        return [storage.fetch(self.weights.with_name(name)) for name in file_names.shard_names(self.weights)]

    def digest(self) -> str:
        """Identifies the weights wherever they lie. A TF1 index holds a checksum of every tensor."""
        files = self.safetensors_files() if self.is_safetensors else [Path(f"{self.weights}.index")]
        try:
            return storage.value_digest([storage.file_digest(file) for file in files])
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be read ({error.strerror}). Fetch the model again.") from None


class HeadSource(NamedTuple):
    """Where a checkpoint has the weights of a head, or of one layer of it.

    Attributes:
        task: The task of a mixture that takes them, or None for a task on its own.
        stored_task: The same in the checkpoint.
        scope: What the layer's names begin with, within the head.
        stored_scope: The same in the checkpoint.
        label_order: Each label's place in the stored layer, or -1 for a new one. None takes the weights as they are.
    """

    task: str | None = None
    stored_task: str | None = None
    scope: str = ""
    stored_scope: str = ""
    label_order: Sequence[int] | None = None


def is_onnx_export(name: storage.PathLike) -> bool:
    """Another program's ONNX file has no `bertune.json` to say what it takes and gives."""
    path = storage.local_path(name)
    folder = storage.fetch(path.parent) if path.name == ONNX_FILE else path
    is_ours = (folder / EXPORT_FILE).is_file() and not (folder / _SAFETENSORS[0]).exists()
    return is_ours and (folder / ONNX_FILE).is_file()


def find_pretrained(name: storage.PathLike) -> Pretrained:
    """Looks on disk first, then on the Hugging Face hub."""
    path = storage.local_path(name)
    prefix = path.parent / re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path.name)
    storage.fetch_parts(prefix)
    if Path(f"{prefix}.index").is_file():
        return Pretrained(prefix)
    if is_onnx_export(path):
        return Pretrained(path / ONNX_FILE if path.is_dir() else path)
    if path.is_dir():
        return _in_folder(path)
    if path.is_file():
        if path.stem == "adapter_model":
            raise _adapters_only(path.parent)
        if Pretrained(path).is_safetensors:
            return Pretrained(path)
        raise InputError(f"{path}: is neither a TF1 checkpoint nor safetensors; pickles are never loaded. {_ACCEPTED}")
    if (model_id := _MODEL_ID.fullmatch(str(name))) and ".ckpt" not in str(name):
        return _on_hub(str(name), model_id["repository"], model_id["revision"])
    raise InputError(f"{path}: no such checkpoint or folder. {_ACCEPTED}")


def _in_folder(folder: Path) -> Pretrained:
    for name in _SAFETENSORS:
        if (folder / name).is_file():
            return Pretrained(folder / name)
    pattern = "variables/variables.index" if (folder / "saved_model.pb").is_file() else "*.index"
    prefixes = sorted(index.with_suffix("") for index in folder.glob(pattern))
    if len(prefixes) == 1:
        storage.fetch_parts(prefixes[0])
        return Pretrained(prefixes[0])
    if prefixes:
        raise InputError(f"{folder}: holds several checkpoints. Name one: {listing(prefixes)}.")
    if (folder / file_names.ADAPTER_CONFIG_FILE).is_file():
        raise _adapters_only(folder)
    raise InputError(
        f"{folder}: holds no TF1 checkpoint and no model.safetensors. A pytorch_model.bin is a pickle, which is "
        "never loaded: save it again with Transformers' save_pretrained."
    )


def _adapters_only(folder: storage.PathLike) -> InputError:
    return InputError(
        f"{folder}: holds PEFT's adapters, and not a whole model. Merge them into their base model with PEFT's "
        "merge_and_unload, and save that with save_pretrained. If bertune trained them, give the run's folder instead."
    )


def _on_hub(name: str, repository: str, revision: str | None) -> Pretrained:
    # The hub's library takes a while to import, and most commands that are given a folder never need it.
    from bertune.backbones import hub

    try:
        folder = hub.fetch_model(repository, revision)
    except hub.HubError as error:
        raise InputError(f"{name}: {error} {_ACCEPTED}" if error.may_be_misspelled else f"{name}: {error}") from error
    if not any((folder / file).is_file() for file in _SAFETENSORS):
        raise _adapters_only(name)
    return _in_folder(folder)
