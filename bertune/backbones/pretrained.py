"""Finds what `--init_checkpoint` names: the weights, and the config, vocabulary and casing beside them."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.errors import InputError, listing

_SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")
ONNX_FILE = "model.onnx"
# The part of a run's `run.json` that goes with an export.
EXPORT_FILE = "bertune.json"
SENTENCE_PIECE_FILES = ("spm.model", "spiece.model", "30k-clean.model")
_HUB_FILES = (
    *SENTENCE_PIECE_FILES,
    *("modules.json", "sentence_bert_config.json", "*_Pooling/config.json"),
    "config.json",
    "tokenizer_config.json",
    "vocab.txt",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    *_SAFETENSORS,
    "model-*-of-*.safetensors",
)
_MODEL_ID = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w.-]*(/\w[\w.-]*)*))?")
# The hub's own account, which converts a pickle and offers the result as a pull request.
_CONVERTER = "SFconvertbot"
_ACCEPTED = "Give a TF1 checkpoint prefix, a bertune output folder, a Hugging Face folder or a model id."

_log = logging.getLogger(__name__)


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
        settings = storage.read_json_object(path)
        lower_case = settings.get("do_lower_case")
        if settings.get("strip_accents") not in (None, lower_case) or settings.get("tokenize_chinese_chars") is False:
            _log.warning("%s sets strip_accents or tokenize_chinese_chars, which BERT's tokenizer does not have.", path)
        return lower_case if isinstance(lower_case, bool) else None

    def safetensors_files(self) -> list[Path]:
        if self.weights.suffix == ".safetensors":
            return [self.weights]
        shards = set(storage.read_json_object(self.weights).get("weight_map", {}).values())
        return [storage.fetch(self.weights.with_name(Path(shard).name)) for shard in sorted(shards)]

    def digest(self) -> str:
        """Identifies the weights wherever they lie. A TF1 index holds a checksum of every tensor."""
        files = self.safetensors_files() if self.is_safetensors else [Path(f"{self.weights}.index")]
        try:
            return storage.value_digest([storage.file_digest(file) for file in files])
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be read ({error.strerror}). Fetch the model again.") from None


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
    raise InputError(
        f"{folder}: holds no TF1 checkpoint and no model.safetensors. A pytorch_model.bin is a pickle, which is "
        "never loaded: save it again with Transformers' save_pretrained."
    )


def _on_hub(name: str, repository: str, revision: str | None) -> Pretrained:
    import huggingface_hub.utils

    class LateBar(huggingface_hub.utils.tqdm):  # type: ignore[name-defined]
        """Files that are in the cache show no bar."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "delay": 2})

    try:
        options: dict[str, Any] = {"revision": revision, "allow_patterns": list(_HUB_FILES), "tqdm_class": LateBar}
        folder = Path(huggingface_hub.snapshot_download(repository, **options))
    except Exception as error:  # The hub's and its HTTP client's errors share no base class across releases.
        raise InputError(
            f"{name}: is not on disk, and the Hugging Face hub did not serve it ({type(error).__name__}). "
            f"{_hub_remedy(error)}"
        ) from error
    if not any((folder / file).is_file() for file in _SAFETENSORS):
        if converted := _converted_revision(repository, revision):
            _log.info("%s has only a pickle, so the hub's conversion of it is used: %s.", name, converted)
            return _on_hub(name, repository, converted)
        raise InputError(
            f"{name}: has no model.safetensors, and a pytorch_model.bin is a pickle, which is never loaded. If pull "
            f"request N at https://huggingface.co/{repository}/discussions adds one, give {repository}@refs/pr/N. "
            "Otherwise save the model again with Transformers' save_pretrained."
        )
    return _in_folder(folder)


def _converted_revision(repository: str, revision: str | None) -> str | None:
    """A pull request in which the hub has converted the very pickle that `revision` has."""
    import huggingface_hub

    def files(at: str | None) -> dict[str, Any]:
        found = huggingface_hub.get_paths_info(repository, ["pytorch_model.bin", "model.safetensors"], revision=at)
        return {file.path: getattr(file, "blob_id", None) for file in found}

    try:
        pickle = files(revision).get("pytorch_model.bin")
        for offer in huggingface_hub.get_repo_discussions(repository, author=_CONVERTER) if pickle else ():
            own = files(offer.git_reference) if offer.author == _CONVERTER and offer.git_reference else {}
            if "model.safetensors" in own and own.get("pytorch_model.bin") == pickle:
                return offer.git_reference
    except Exception as error:  # As above. A mirror may serve files and no discussions.
        _log.warning("The hub did not list the conversions of %s (%s).", repository, type(error).__name__)
    return None


def _hub_remedy(error: Exception) -> str:
    from huggingface_hub import errors

    log_in = "run `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return f"The model is gated: ask for access on its page, then {log_in}."
    if isinstance(error, errors.RevisionNotFoundError):
        return "After the @, give one of its branches, tags or commits, or refs/pr/N."
    # To a stranger, a private model and a missing one look the same.
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"Check the spelling. For a private model, {log_in}. {_ACCEPTED}"
    if getattr(getattr(error, "response", None), "status_code", None) == 401:
        return f"It refused your token: {log_in}."
    return f"Check the spelling and the connection. {_ACCEPTED}"
