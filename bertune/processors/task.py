"""A task: what it must say, and the defaults of all that it may. The runner pads, packs, batches and caches."""

import abc
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bertune.backbones import TransformersHead
from bertune.data.data_ids import DataIDManager
from bertune.data.features import Record
from bertune.errors import InputError, RunError
from bertune.processors.answers import Answer
from bertune.processors.answers import Prediction as Prediction
from bertune.processors.inputs import MissingSplitError, Split, TaskInputs, TaskSetup
from bertune.processors.text_encoder import TextEncoder
from bertune.reports.review import Case, Review, Sample
from bertune.settings import Settings

# Tasks name this type from here, since importing the real class would load TensorFlow.
if TYPE_CHECKING:
    from bertune.modeling import Head as Head
    from bertune.processors.columns.cells import Column
    from bertune.processors.columns.joined import JoinedModel
else:
    Head = Any

DEFAULT_MAX_SEQ_LENGTH = 128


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
    """A subclass gives the eight abstract methods. Its examples are dataclasses of JSON values, each with a `guid`.

    Attributes:
        answer: The kind of answer that it gives, which decides what the runner can do with that.
        Options: The task's own settings, each of which becomes a flag.
        options: The names of the other flags for reading files that it honours. The rest are refused.
        default_length: `--max_seq_length` unless given.
        always_windows: It cuts long texts into windows, whatever `--sliding_windows` says.
        counted: What `featurize` counts, by name, and the words that follow each count in the log.
        scores_are_percentages: Its scores run to 100, and not to 1.
        is_left_to_right: It needs a model such as GPT-2, whose tokens see only those before them.
        reads_text: Its records hold text, so an empty one is worth a warning.
        reads_padded_records: `read_examples` also takes the original's `.tf_record` files.
        reads_plain_text: Its texts are only tokenized and joined, which a SavedModel can do too. A subclass that has
            its own `featurize` or `example_from` does not inherit this.
        learns_labels: Its labels come from the training file, and are lost with the run's `run.json`.
        can_guess_labels: It learns from unlabelled rows and from its labels' names, without a teacher.
        takes_recipe: A new run has `--recipe=auto` unless told otherwise. A subclass does not inherit this.
        joined: What adds its feature columns to the network's outputs, if it has any.
        mean_row_weight: That of the `weight` of its training examples, if they have one.
    """

    answer = Answer()
    Options: type[Settings] = Settings
    options: frozenset[str] = frozenset()
    default_length = DEFAULT_MAX_SEQ_LENGTH
    always_windows = False
    counted: Mapping[str, str] = {}
    scores_are_percentages = False
    is_left_to_right = False
    reads_text = True
    reads_padded_records = False
    learns_labels = False
    can_guess_labels = False
    takes_recipe = False
    reads_plain_text = False
    joined: "JoinedModel | None" = None
    mean_row_weight: float | None = None

    def __init_subclass__(cls) -> None:
        if vars(cls).keys() & {"featurize", "example_from"} and "reads_plain_text" not in vars(cls):
            cls.reads_plain_text = False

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

    # Saving what the task found out for itself. Its declared options are saved without these.

    def notes(self) -> dict[str, Any]:
        """JSON that is saved with the run, and given back in `TaskSetup.saved`. A later command may differ in it."""
        return {}

    def record_settings(self, split: Split) -> dict[str, Any]:
        """Values that `featurize` reads. Others make new records, and do not resume a run."""
        return {}

    def loss_settings(self) -> dict[str, Any]:
        """Values that only the loss reads. Others do not resume a run."""
        return {}

    # What the runner needs in order to hold a dev set out of the training set, or to cut that into folds.

    def group(self, example: Any) -> str | None:
        """A text, such as a passage, whose examples must all be on one side. Those with equal texts always are."""
        return None

    def stratum(self, example: Any) -> Hashable:
        """What both sides should have in the same proportions, such as the label."""
        return None

    def find_file(self, split: Split, inputs: TaskInputs) -> Path | None:
        """The split's file or folder, if the task can name it. The run remembers that of the training set."""
        return inputs.given_file(split)

    def has_own_rows(self, split: Split, inputs: TaskInputs) -> bool:
        """Whether the flags lead to rows of this split. Without any for dev, some are held out."""
        if inputs.given_file(split) or inputs.data_dir:
            return True
        try:
            next(iter(self.read_examples(split, inputs)), None)
        except MissingSplitError:
            return False
        return True

    def for_training(self, examples: Iterable[Any]) -> Iterable[Any]:
        """What is made of the examples that are not held out. Sampling belongs here, so that dev has every one."""
        return examples

    # Learning something, such as a threshold, from the dev set's results.

    def adopt(self, results: Mapping[str, float]) -> bool:
        """Takes what was tuned on dev from the final results. True if `notes` are to be saved again."""
        return False

    # A table's other columns.

    @property
    def feature_columns(self) -> Sequence["Column"]:
        return self.joined.table.columns if self.joined else ()

    def with_columns(self, example: Any, windows: Sequence[Window]) -> Sequence[Window]:
        """The windows for `decode`."""
        return self.joined.windows(example, windows) if self.joined else windows

    def cells_to_score_by(self, read: Callable[[], Iterable[Any]]) -> Mapping[str, Sequence[str]]:
        """The cells of each column by whose values the report gives scores. `read` reads the dev examples anew."""
        return {}

    # How records reach the model.

    def inputs_per_record(self, split: Split) -> int:
        """1, or up to 3 for records that `joined_inputs` has made."""
        return 1

    def take_counts(self, counts: Mapping[str, float]) -> None:  # noqa: B027
        """Is given what was counted in the training set, before the head that trains on it is made."""

    def vary_record(self, record: Record, key: int) -> Record:
        """A training record as one step sees it, of the same length. `key` is random, and the same after a resume."""
        return record

    @property
    def varies_records(self) -> bool:
        """Varying takes Python for each record, so it is left out for a task that has no `vary_record`."""
        return type(self).vary_record is not Task.vary_record

    # Outputs that another model can learn from.

    @property
    def can_teach(self) -> bool:
        return False

    def examples_to_teach(self, inputs: TaskInputs) -> Iterable[Any]:
        """Those for which `--write_distill_outputs` writes the model's outputs."""
        return self.read_examples(Split.TRAIN, inputs)

    # The results and the report.

    @staticmethod
    def is_higher_better(metric_name: str) -> bool:
        return not metric_name.endswith(("loss", "mse", "error", "perplexity"))

    def text_metric_names(self) -> Sequence[str]:
        """The metrics that go into `eval_results.txt` beside the loss. `eval_results.json` has them all."""
        return self.metric_names()

    def report_sample(self, example: Any) -> Sample:
        """For the report. Unless a task says otherwise, an example's texts are its strings."""
        return Sample([x for name, x in vars(example).items() if isinstance(x, str) and name not in ("guid", "label")])

    def report_review(self, examples: Sequence[Any], predictions: Sequence[Prediction]) -> Review:
        """For the report, after `score` and `adopt`. With this one, only the loss has an interval."""
        return Review([Case(*pair) for pair in self.report_samples(examples)])

    def report_samples(self, examples: Sequence[Any]) -> list[tuple[Any, Sample]]:
        return [(example.guid, self.report_sample(example)) for example in examples]

    def unlabelled_examples(self) -> Iterable[Any]:
        """With `can_guess_labels`, the training file's rows that have no label, which `read_examples` has left out."""
        return ()

    def left_out_of_training(self) -> Mapping[str, int]:
        """Rows that were read and are not trained on, by the words that follow "rows" in the report."""
        return {}

    # Raw input, through `Predictor` and the server.

    def input_fields(self) -> Mapping[str, str]:
        """What `Predictor` takes: each field's name, and its kind from `bertune.processors.requests`."""
        raise InputError(f"{type(self).__name__} cannot take raw input. Give it input_fields and example_from.")

    def input_columns(self) -> Mapping[str, Sequence[str]]:
        """For a field or `id`, the training file's columns that an input may give in its place."""
        return {}

    def example_from(self, fields: Mapping[str, Any], place: str) -> Any:
        """The example of checked `fields`. `place` serves as its guid."""
        raise NotImplementedError

    # Files of the task's own, beside `predictions.jsonl`.

    def post_process(self, output_dir: Path, results: Iterable[tuple[Any, Prediction]]) -> None:  # noqa: B027
        """Writes the task's own files from (example, prediction) pairs. `results` can be iterated more than once."""

    def write_submission(self, folder: Path, predictions: Iterable[Prediction]) -> None:  # noqa: B027
        """Writes the task's file for GLUE's leaderboard, if it has one."""

    def keep_outputs(self, output_dir: Path, decoded: Iterator[Decoded]) -> Iterator[Prediction]:
        """Passes each prediction on. A task can write here what is too large for `predictions.jsonl`."""
        return (prediction for _, _, prediction in decoded)

    def padded_file_name(self, split: Split) -> str:
        return split.padded_file_name

    def write_padded(
        self, path: Path, split: Split, examples: WithRecords, encoder: TextEncoder, ids: DataIDManager
    ) -> None:
        """Writes the records as the task's original program had them."""
        from bertune.data.padded_records import pad_text, write_examples

        features, length = self.create_head().label_features, encoder.max_seq_length

        def padded(record: Record) -> dict[str, Any]:
            padding = [0] * (length - len(record["input_ids"]))
            labels = {x.name: [*record[x.name], *padding] if x.per_token else record[x.name] for x in features}
            return {**pad_text(record, length), **labels, "is_real_example": 1}

        write_examples(path, (padded(record) for _, records in examples for record in records))

    # What an exported model gives.

    def served_outputs(self, outputs: dict[str, Any]) -> dict[str, Any]:
        """A SavedModel's outputs, made from the head's tensors. It does in the graph what `decode` would."""
        return outputs

    def transformers_head(self) -> TransformersHead | None:
        """The head as Transformers knows it, or None if that has no such model."""
        facts, kind = self.describe(), self.answer.transformers_kind
        return TransformersHead(kind, facts.get("labels") or facts.get("tags") or []) if kind else None


# The original's word for it.
Processor = Task
