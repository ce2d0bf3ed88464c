"""The one declaration of a feature, which drives writing, parsing, padding and packing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

Value = TypeVar("Value")

# Feature name -> a number, or a sequence of numbers with no padding.
Record = Mapping[str, Any]


@dataclass(frozen=True)
class Feature:
    """A field of a record: a value for each token if `per_token`, else one array of `shape` for the record."""

    name: str
    dtype: Literal["int32", "float32"] = "int32"
    per_token: bool = False
    shape: tuple[int, ...] = ()


# Every record has these. `segment_ids` is BERT's sentence A or B; membership of a packed row is `pack_ids`.
TEXT_FEATURES = (Feature("input_ids", per_token=True), Feature("segment_ids", per_token=True))

# Which example, from 0, a record came from. A long example may yield several records in a row.
EXAMPLE_INDEX = Feature("example_index")

# The mark of a cut text, in its prediction. Only the records of such a text have it, so it is no declared feature.
TRUNCATED = "truncated"

# In a record of several inputs, which the encoder reads apart, the places where the later ones begin. One that begins
# at the record's end is empty.
INPUT_STARTS = (Feature("second_start"), Feature("third_start"))

# The names of a mixture's and a student's features.
TASK_ID, TEACHER_OUTPUTS, HAS_LABEL = "task_id", "teacher_outputs", "has_label"
# How much a training record counts, where the mean is 1.
ROW_WEIGHT = "row_weight"
# And of a language model's.
TARGET_IDS, IS_TARGET = "target_ids", "is_target"


def prefixed(task: str, values: Mapping[str, Value]) -> dict[str, Value]:
    """A task's features, outputs, counts or results, as they are named among a mixture's."""
    return {f"{task}.{name}": value for name, value in values.items()}


def of_task(task: str, values: Mapping[str, Value]) -> dict[str, Value]:
    """The reverse of `prefixed`."""
    return {name[len(task) + 1 :]: value for name, value in values.items() if name.startswith(f"{task}.")}
