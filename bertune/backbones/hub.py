"""Brings one commit of a model from the Hugging Face hub into the hub library's cache.

Each file is asked for by its name, since a mirror or a proxy may serve a model's files and not their listing.
"""

import contextlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors

from bertune import storage
from bertune.backbones import file_names
from bertune.errors import InputError

# Of the note that is kept for each commit.
FORMAT_VERSION = 1

# The hub's own account, which converts a pickle and offers the result as a pull request.
_CONVERTER = "SFconvertbot"

_log = logging.getLogger(__name__)


class HubError(InputError):
    """`may_be_misspelled` says that what was asked for may not have been meant as a model of the hub at all."""

    def __init__(self, message: str, may_be_misspelled: bool = False) -> None:
        super().__init__(message)
        self.may_be_misspelled = may_be_misspelled


def fetch_model(repository: str, revision: str | None) -> Path:
    """The folder of its files. A model that is in the cache costs one request, or none without a connection."""
    snapshot = _Snapshot.at(repository, revision)
    if snapshot.has(file_names.CONFIG_FILE) and snapshot.fetch_all():
        snapshot.write_note()
        return snapshot.folder
    if not snapshot.conversion and snapshot.fetch(file_names.ADAPTER_CONFIG_FILE):
        # It is refused as a folder of adapters on disk is.
        return snapshot.folder

    conversion = snapshot.conversion or _find_conversion(repository, snapshot.commit)
    converted = _Snapshot.at(repository, conversion["commit"] or conversion["revision"])
    if not converted.fetch_all():
        raise _only_pickle(repository, f"Nor has its conversion, {conversion['revision']}. ")
    _log.info("%s has only a pickle, so the hub's conversion of it is used: %s.", repository, conversion["revision"])
    converted.write_note()
    snapshot.conversion = {**conversion, "commit": converted.commit}
    snapshot.write_note()
    return converted.folder


class _Snapshot:
    """The cache's folder for one commit.

    The library forgets that a file is absent if a proxy said so, and knows nothing of conversions. A note in the
    model's part of the cache keeps both.
    """

    def __init__(self, repository: str, folder: Path) -> None:
        self._repository, self.folder, self.commit = repository, folder, folder.name
        self._note_file = folder.parent.parent / ".bertune" / f"{self.commit}.json"
        self._note = self._read_note()
        self.conversion: dict[str, Any] | None = self._note.get("conversion")
        # Another server may have files that this one lacked.
        is_same_server = self._note.get("endpoint") == constants.ENDPOINT
        self._absent = set(self._note.get("absent", []) if is_same_server else [])
        self._is_hub_asked = False
        self._outage: Exception | None = None

    @classmethod
    def at(cls, repository: str, revision: str | None) -> "_Snapshot":
        """The config says which commit a branch is at. Without a connection, the library answers from its cache."""
        try:
            config = huggingface_hub.hf_hub_download(repository, file_names.CONFIG_FILE, revision=revision)
        except Exception as error:  # The hub's and its HTTP client's errors share no base class across releases.
            if _says_absent(error) and (adapter_config := _adapter_config(repository, revision)):
                return cls(repository, Path(adapter_config).parent)
            raise _not_served(file_names.CONFIG_FILE, error) from error
        return cls(repository, Path(config).parent)

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def fetch_all(self) -> bool:
        """Whether it has safetensors. They come last, so a folder that has them has the rest too."""
        if self.conversion:
            return False
        for name in file_names.TOKENIZER_FILES:
            self.fetch(name)
        if self.fetch(file_names.MODULES_FILE):
            for name in (*file_names.SENTENCE_MODEL_FILES, *_pooling_configs(self.folder / file_names.MODULES_FILE)):
                self.fetch(name)
        if self.fetch(file_names.SAFETENSORS_FILE):
            return True
        if not self.fetch(file_names.SHARD_INDEX_FILE):
            if self._outage:
                raise _not_served(file_names.SAFETENSORS_FILE, self._outage)
            return False
        for shard in file_names.shard_names(self.folder / file_names.SHARD_INDEX_FILE):
            if self.fetch(shard):
                continue
            if self._outage:
                raise _not_served(shard, self._outage)
            raise HubError(f"lacks {shard}, which its index names. Give another revision after an @, or another model.")
        return True

    def fetch(self, name: str) -> bool:
        """Whether the file is there now. Only a 404 counts as its absence: without it the model may answer wrongly."""
        if self.has(name):
            return True
        if name in self._absent or not self._is_hub_there():
            return False
        try:
            huggingface_hub.hf_hub_download(self._repository, name, revision=self.commit)
        except Exception as error:  # As above.
            if not _says_absent(error):
                raise _not_served(name, error) from error
            self._absent.add(name)
            return False
        if not self.has(name):
            raise HubError(f"the hub served {name} of another commit than {self.commit}. Try again, or another hub.")
        return True

    def _is_hub_there(self) -> bool:
        """If not, what another program left in the cache is used as it is. The library would wait for each file."""
        if not self._is_hub_asked:
            self._is_hub_asked = True
            url = huggingface_hub.hf_hub_url(self._repository, file_names.CONFIG_FILE, revision=self.commit)
            try:
                huggingface_hub.get_hf_file_metadata(url)
            except Exception as error:  # As above.
                self._outage = error
        return self._outage is None

    def _read_note(self) -> dict[str, Any]:
        """One that cannot be used only costs the requests that it would have saved."""
        try:
            note = json.loads(self._note_file.read_bytes())
        except (OSError, ValueError):
            return {}
        return note if isinstance(note, dict) and note.get("format_version") == FORMAT_VERSION else {}

    def write_note(self) -> None:
        note = {
            "format_version": FORMAT_VERSION,
            "endpoint": constants.ENDPOINT,
            "absent": sorted(self._absent),
            "conversion": self.conversion,
        }
        if note != self._note and not self._outage:
            # A cache may be read-only.
            with contextlib.suppress(OSError, InputError):
                storage.write_json(self._note_file, note)


def _adapter_config(repository: str, revision: str | None) -> str | None:
    try:
        return huggingface_hub.hf_hub_download(repository, file_names.ADAPTER_CONFIG_FILE, revision=revision)
    except Exception:  # As above. The caller reports the failure that led here.
        return None


def _pooling_configs(modules_file: Path) -> list[str]:
    try:
        steps = json.loads(modules_file.read_bytes())
        folders = [Path(step["path"]).name for step in steps if step["type"].endswith(".Pooling")]
    except (ValueError, TypeError, KeyError, AttributeError):
        # Only `embed` reads this file, and it says what is wrong.
        return []
    return [f"{folder}/config.json" for folder in folders if folder]


def _find_conversion(repository: str, commit: str) -> dict[str, Any]:
    """A pull request in which the hub has converted the very pickle that `commit` has."""
    api = huggingface_hub.HfApi()

    def blobs(revision: str) -> dict[str, Any]:
        found = api.get_paths_info(repository, [file_names.PICKLE_FILE, file_names.SAFETENSORS_FILE], revision=revision)
        return {file.path: getattr(file, "blob_id", None) for file in found}

    try:
        pickle = blobs(commit).get(file_names.PICKLE_FILE)
        offers = api.get_repo_discussions(repository, author=_CONVERTER) if pickle else []
        for offer in offers:
            if offer.author != _CONVERTER or not offer.git_reference:
                continue
            offered = blobs(offer.git_reference)
            if file_names.SAFETENSORS_FILE in offered and offered.get(file_names.PICKLE_FILE) == pickle:
                return {"revision": offer.git_reference, "commit": None}
    except Exception as error:  # As above. A mirror may serve files and no discussions.
        raise _only_pickle(repository, f"The hub did not list its conversions ({_cause(error)}). ") from error
    raise _only_pickle(repository)


def _only_pickle(repository: str, detail: str = "") -> HubError:
    return HubError(
        f"has no model.safetensors, and a pytorch_model.bin is a pickle, which is never loaded. {detail}If pull "
        f"request N at https://huggingface.co/{repository}/discussions adds one, give {repository}@refs/pr/N. "
        "Otherwise save the model again with Transformers' save_pretrained."
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The library wraps a server's answer in an error about its cache."""
    while error is not None:
        yield error
        error = error.__cause__


def _response(error: Exception) -> Any:
    responses = (getattr(link, "response", None) for link in _chain(error))
    return next((response for response in responses if response is not None), None)


def _status(error: Exception) -> int | None:
    return getattr(_response(error), "status_code", None)


def _says_absent(error: Exception) -> bool:
    """The hub marks the 404 of a missing file as such, and a proxy may not."""
    is_about_more = isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError)
    return _status(error) == 404 and not is_about_more


def _cause(error: Exception) -> str:
    if (response := _response(error)) is not None:
        said = response.headers.get("X-Error-Message") or response.headers.get("X-Error-Code")
        answer = f"{constants.ENDPOINT} answered {response.status_code}"
        return f"{answer}: {said}" if said else answer
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set"
    *_, first = _chain(error)
    return f"{constants.ENDPOINT}: {type(first).__name__}: {' '.join(str(first).split()).rstrip('.')}"


def _not_served(file_name: str, error: Exception) -> HubError:
    log_in, status = "run `hf auth login` or set HF_TOKEN", _status(error)
    may_be_misspelled = False
    if isinstance(error, errors.GatedRepoError):
        remedy = f"The model is gated: ask for access on its page, then {log_in}."
    elif isinstance(error, errors.RevisionNotFoundError):
        remedy = "After the @, give one of its branches, tags or commits, or refs/pr/N."
    elif isinstance(error, errors.RepositoryNotFoundError):
        # To a stranger, a private model and a missing one look the same.
        remedy, may_be_misspelled = f"Check the spelling. For a private model, {log_in}.", True
    elif status == 401:
        remedy = f"It refused your token: {log_in}."
    elif file_name != file_names.CONFIG_FILE:
        remedy = "Check the connection, and try again."
    else:
        remedy, may_be_misspelled = "Check the spelling and the connection.", True
    problem = f"is not on disk, and the Hugging Face hub did not serve its {file_name} ({_cause(error)})"
    return HubError(f"{problem}. {remedy}", may_be_misspelled)
