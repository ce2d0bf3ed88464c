"""What a task must say, and no more: the runner pads, packs, batches and caches."""

import abc
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from bertune.data.features import Record
from bertune.errors import RunError
from bertune.processors.inputs import Split, TaskInputs, TaskSetup
from bertune.processors.text_encoder import TextEncoder
from bertune.settings import Settings

# Tasks name this type from here, since importing the real class would load TensorFlow.
if TYPE_CHECKING:
    from bertune.modeling import Head as Head
else:
    Head = Any

DEFAULT_MAX_SEQ_LENGTH = 128

# A line of predictions.jsonl: JSON values by name.
Prediction = dict[str, Any]


class Featurized(NamedTuple):
    """An example's records: one, or one for each window of a long text. `counts` are named in `Task.counted`.

    `task` is set by a mixture.
    """

    records: Sequence[Record]
    truncated: bool = False
    counts: Mapping[str, float] | None = None
    task: str | None = None


class Window(NamedTuple):
    """A record, and the head's outputs for it as NumPy values."""

    record: Record
    outputs: Mapping[str, Any]


Decoded = tuple[Any, Sequence[Window], Prediction]
WithRecords = Iterator[tuple[Any, Sequence[Record]]]


def check_not_nan(example: Any, windows: Sequence[Window]) -> None:
    if any(math.isnan(window.outputs["loss"]) for window in windows):
        raise RunError(f"The model's output for {example.guid!r} is NaN, so its weights are damaged.")


class Task(abc.ABC):
    """What every task says. Its examples are dataclasses of JSON values, each with a `guid`.

    Attributes:
        Options: The task's own settings, each of which becomes a flag.
        options: The names of the other flags for reading files that it honours. The rest are refused.
        default_length: `--max_seq_length` unless given.
        always_windows: It cuts long texts into windows, whatever `--sliding_windows` says.
        counted: What `featurize` counts, by name, and the words that follow each count in the log.
        scores_are_percentages: Its scores run to 100, and not to 1.
        is_left_to_right: It needs a model such as GPT-2, whose tokens see only those before them.
        reads_text: Its records hold text, so an empty one is worth a warning.
        reads_padded_records: `read_examples` also takes the original's `.tf_record` files.
        takes_recipe: A new run has `--recipe=auto` unless told otherwise. A subclass does not inherit this.
    """

    Options: type[Settings] = Settings
    options: frozenset[str] = frozenset()
    default_length = DEFAULT_MAX_SEQ_LENGTH
    always_windows = False
    counted: Mapping[str, str] = {}
    scores_are_percentages = False
    is_left_to_right = False
    reads_text = True
    reads_padded_records = False
    takes_recipe = False

    def prepare(self, setup: TaskSetup) -> None:  # noqa: B027
        """Is called before anything else. `setup.settled(self.Options)` gives the options' values."""

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """What gives the outputs their meaning, such as `labels`. A trained model is used only where it is the same."""

    @abc.abstractmethod
    def read_examples(self, split: Split, inputs: TaskInputs) -> Iterable[Any]:
        """Raises `InputError`, naming the file and line, for a row that cannot be used."""

    @abc.abstractmethod
    def load_example(self, fields: Mapping[str, Any]) -> Any:
        """The example whose `vars()` these are."""

    @abc.abstractmethod
    def create_head(self) -> Head:
        """Import the head here, so that listing the tasks does not load TensorFlow."""

    @abc.abstractmethod
    def featurize(self, examples: Sequence[Any], encoder: TextEncoder) -> Iterable[Featurized]:
        """One result for each example. Examples come in chunks, so that they can be tokenized on all cores."""

    @abc.abstractmethod
    def decode(self, example: Any, windows: Sequence[Window], encoder: TextEncoder) -> Prediction:
        """The answer for one example."""

    @abc.abstractmethod
    def metric_names(self) -> Sequence[str]:
        """The main metrics of `score`. The first chooses the best checkpoint, unless `--best_metric` is given."""

    @abc.abstractmethod
    def score(self, examples: Sequence[Any], predictions: Sequence[Prediction]) -> dict[str, float]:
        """Metrics by name."""
