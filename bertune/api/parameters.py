"""An estimator's parameters, which are made from the settings of `bertune run`."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bertune.processors import registry
from bertune.processors.holdout import HoldoutOptions
from bertune.runs.run_settings import RunSettings

OF_COLUMNS = ("text_column", "text_pair_column", "label_column")
OF_FOLDERS = ("output_dir", "cache_dir")

# The estimator writes the files, and has no use for these.
_OF_FILES = {"more_train_files", "labels_file", "predictions_file", "label_separator", "skip_labels", "dev_fold"}
_OF_FILES |= {"records_dir", "write_padded_records", "job_role", "footer", "probability_columns"}


def defaults_for(task_names: Sequence[str]) -> dict[str, Any]:
    groups = [RunSettings.groups()[name] for name in ("model", "batches", "training", "evaluation", "devices")]
    groups += [HoldoutOptions, *(registry.create_processor(name).Options for name in task_names)]
    names = [name for group in groups for name in group.declared if name not in _OF_FILES]
    return {**dict.fromkeys([*names, *OF_COLUMNS, *OF_FOLDERS]), "recipe": "auto", "keep_rows": False, "verbose": True}


def initializer(defaults: Mapping[str, Any]) -> Callable[..., None]:
    """scikit-learn and a notebook's help both find the parameters in the signature of `__init__`."""
    first, *others = (inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY, default=y) for x, y in defaults.items())
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter("self", positional), first.replace(kind=positional), *others])

    def __init__(*arguments: Any, **parameters: Any) -> None:
        values = signature.bind(*arguments, **parameters).arguments
        vars(values.pop("self")).update({**defaults, **values})

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__


def as_stored(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were given, as JSON. Folders are left out, since a model may be opened anywhere."""
    given = {name: x for name, x in parameters.items() if name not in OF_FOLDERS and x is not None}
    return json.loads(json.dumps(given, default=_as_json))


def from_stored(stored: Mapping[str, Any]) -> dict[str, Any]:
    # A parameter that was None is not stored, and the recipe's default is not None.
    return {"recipe": None, **stored}


def deciding(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The stored parameters that bear on what is trained, once the rows are known."""
    return {name: x for name, x in stored.items() if name not in (*OF_COLUMNS, "keep_rows", "verbose")}


def _as_json(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else str(value)
