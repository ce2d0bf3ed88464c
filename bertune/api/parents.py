"""What a fit needs to know beforehand of the model that it starts from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.errors import InputError
from bertune.runs.model_source import find_weights
from bertune.runs.saved_run import SavedRun


@dataclass(frozen=True)
class Parent:
    """`digest` is that of the weights. `task` is as in `run.json`, if bertune trained them."""

    digest: str | None = None
    task: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def find(cls, init_checkpoint: Any) -> "Parent":
        """Knows nothing of a model on the hub, which only the run fetches."""
        if not isinstance(init_checkpoint, str | os.PathLike) or not init_checkpoint:
            return cls()
        try:
            path = storage.local_path(init_checkpoint)
            if not (path.exists() or storage.fetch(Path(f"{path}.index")).exists()):
                return cls()
            weights = find_weights(init_checkpoint)
            run = SavedRun.holding(weights.weights)
            return cls(weights.digest(), run.task if run else {})
        except InputError:
            # The run refuses it next, in the words that Python's callers get.
            return cls()
