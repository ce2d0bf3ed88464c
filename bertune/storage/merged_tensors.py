"""How a model tells the estimator that a checkpoint should hold several variables as one tensor too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

# The graph collection that holds each `MergedTensor`.
MERGED_TENSORS = "bertune_merged_tensors"


@dataclass(frozen=True)
class MergedTensor:
    """It is written as `name` for other programs, and is never read back: training resumes from its parts.

    `parts` has each variable's name, and the name that it is stored under. `merge` takes their arrays in that order.
    """

    name: str
    parts: Mapping[str, str]
    merge: Callable[..., Any]
