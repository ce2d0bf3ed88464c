"""What a task may do besides. Each role is a `Task` with a few more methods, and a default for each."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from bertune.backbones import TransformersHead
from bertune.data.data_ids import DataIDManager
from bertune.data.features import Record
from bertune.errors import InputError
from bertune.processors.base import Decoded, Prediction, Task, WithRecords
from bertune.processors.inputs import MissingSplitError, Split, TaskInputs
from bertune.processors.text_encoder import TextEncoder
from bertune.reports.review import Case, Review, Sample

# Transformers' kind of model for each `head` that a task may describe.
_TRANSFORMERS_KINDS = {
    "classification": "SequenceClassification",
    "tagging": "TokenClassification",
    "phrase tagging": "TokenClassification",
    "span": "QuestionAnswering",
    "masked tokens": "MaskedLM",
    "next token": "CausalLM",
}


class SavingNotes(Task):
    """Keeps what the task found out for itself. Its declared options are saved without this."""

    def notes(self) -> dict[str, Any]:
        """JSON that is saved with the run, and given back in `TaskSetup.saved`. A later command may differ in it."""
        return {}

    def record_settings(self, split: Split) -> dict[str, Any]:
        """Values that `featurize` reads. Others make new records, and do not resume a run."""
        return {}

    def loss_settings(self) -> dict[str, Any]:
        """Values that only the loss reads. Others do not resume a run."""
        return {}


class Splitting(Task):
    """Says what the runner needs in order to hold a dev set out of the training set, or to cut that into folds."""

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


class TuningOnDev(Task):
    """Learns something, such as a threshold, from the dev set's results."""

    def adopt(self, results: Mapping[str, float]) -> bool:
        """Takes what was tuned on dev from the final results. True if `notes` are to be saved again."""
        return False


class VaryingRecords(Task):
    """Has a say in how records reach the model."""

    def inputs_per_record(self, split: Split) -> int:
        """1, or up to 3 for records that `joined_inputs` has made."""
        return 1

    def take_counts(self, counts: Mapping[str, float]) -> None:
        """Is given what was counted in the training set, before the head that trains on it is made."""

    def vary_record(self, record: Record, key: int) -> Record:
        """A training record as one step sees it, of the same length. `key` is random, and the same after a resume."""
        return record

    def inner_processors(self) -> list["Processor"]:
        """Those whose code shapes the records."""
        return [cast("Processor", self)]


class Teaching(Task):
    """Writes outputs that another model can learn from."""

    @property
    def can_teach(self) -> bool:
        return False

    def examples_to_teach(self, inputs: TaskInputs) -> Iterable[Any]:
        """Those for which `--write_distill_outputs` writes the model's outputs."""
        return self.read_examples(Split.TRAIN, inputs)


class Reviewing(Task):
    """Shapes the results and the report."""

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

    def left_out_of_training(self) -> Mapping[str, int]:
        """Rows that were read and are not trained on, by the words that follow "rows" in the report."""
        return {}


class TakingRequests(Task):
    """Answers raw input, through `Predictor` and the server."""

    def input_fields(self) -> Mapping[str, str]:
        """What `Predictor` takes: each field's name, and its kind from `bertune.processors.requests`."""
        raise InputError(f"{type(self).__name__} cannot take raw input. Give it input_fields and example_from.")

    def input_columns(self) -> Mapping[str, Sequence[str]]:
        """For a field or `id`, the training file's columns that an input may give in its place."""
        return {}

    def example_from(self, fields: Mapping[str, Any], place: str) -> Any:
        """The example of checked `fields`. `place` serves as its guid."""
        raise NotImplementedError


class WritingFiles(Task):
    """Writes files of its own, beside `predictions.jsonl`."""

    def post_process(self, output_dir: Path, results: Iterable[tuple[Any, Prediction]]) -> None:
        """Writes the task's own files from (example, prediction) pairs. `results` can be iterated more than once."""

    def write_submission(self, folder: Path, predictions: Iterable[Prediction]) -> None:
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


class Exporting(Task):
    """Says what an exported model gives."""

    def served_outputs(self, outputs: dict[str, Any]) -> dict[str, Any]:
        """A SavedModel's outputs, made from the head's tensors. It does in the graph what `decode` would."""
        return outputs

    def transformers_head(self) -> TransformersHead | None:
        """The head as Transformers knows it, or None if that has no such model."""
        facts = self.describe()
        kind = _TRANSFORMERS_KINDS.get(facts.get("head", ""))
        return TransformersHead(kind, facts.get("labels") or facts.get("tags") or []) if kind else None


class Processor(
    SavingNotes, Splitting, TuningOnDev, VaryingRecords, Teaching, Reviewing, TakingRequests, WritingFiles, Exporting
):
    """A `Task` with every role."""


def with_every_role(cls: type[Task]) -> Any:
    """A subclass that has the defaults of the roles that `cls` lacks."""
    missing = [role for role in Processor.__bases__ if not issubclass(cls, role)]
    if not missing:
        return cls

    # Record jobs are pickled, and this class cannot be found by its name.
    def reduce(task: Task) -> Any:
        return _blank_task, (cls,), vars(task)

    return type(cls.__name__, (cls, *missing), {"__module__": cls.__module__, "__reduce__": reduce})


def _blank_task(cls: type[Task]) -> Any:
    return object.__new__(with_every_role(cls))
