"""A trained model in your own program."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from bertune import native_logs, storage
from bertune.backbones.pretrained import is_onnx_export
from bertune.data.features import TRUNCATED, Record
from bertune.data.in_memory import Runner, outputs_of
from bertune.errors import InputError, did_you_mean, excerpt, listing
from bertune.processors import Window
from bertune.processors.answers.explanations import MAX_CHARACTERS, Explanation, can_explain, is_short_enough
from bertune.processors.doubtful_texts import noted
from bertune.processors.multitask.members import Member, Row
from bertune.processors.requests import CELL, checked_fields, split_inputs
from bertune.processors.task import Decoded, Prediction, check_not_nan
from bertune.runs.resolve import open_model
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.run_settings import ModelSettings
from bertune.runs.tool_settings import Sampling
from bertune.serving.onnx_runner import OnnxRunner
from bertune.serving.unread import unread_span

if TYPE_CHECKING:
    from bertune.pipeline.text_generation import Generator

_CHUNK_INPUTS = 1024

# An input's row, and what goes into its prediction.
Checked = tuple[Row, Mapping[str, Any]]


class Prepared(NamedTuple):
    """One input, checked and tokenized. `extras` go into its prediction."""

    example: Any
    records: Sequence[Record]
    extras: Mapping[str, Any]


class Predictor:
    """Gives the answers of `--do_predict` for raw text. Make one with `load`. Threads may share it.

    ```python
    predictor = Predictor.load("output/demo")
    predictor.predict("The battery died in a day.")  # {"label": "negative", "probabilities": {...}}
    ```
    """

    def __init__(
        self, task: ResolvedRun, batch_size: int = 32, runner: Runner | None = None, shares_cores: bool = False
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        self._task, self._batch_size, self._lock = task, batch_size, threading.Lock()
        self._shares_cores = shares_cores
        self._calibrations = {member.name: task.calibration(member) for member in task.tasks.members}
        if runner:
            self._runner = runner
        else:
            # Only the network that will most likely be used is loaded now.
            _ = self.generator if self.generates else self._runner

    @classmethod
    def load(
        cls,
        run_or_export: storage.PathLike,
        task_name: str | None = None,
        batch_size: int = 32,
        backbone: str | None = None,
        calibrate: bool = False,
        min_precision: float | None = None,
        pooled_precision: bool = False,
    ) -> "Predictor":
        """Opens a trained model.

        Args:
            run_or_export: Whatever `--init_checkpoint` takes.
            task_name: Is needed where the model does not name its task, or where that is a class of your own.
            batch_size: The most records that the model reads at a time.
            backbone: Your own family of models, as `my_module:MyBackbone`.
            calibrate: Correct the probabilities by the temperature that `--do_eval` fitted.
            min_precision: Calibrate, and give a label only where its class has this precision on new rows.
            pooled_precision: Hold `min_precision` over all answers together, as measured on dev.
        """
        if not is_onnx_export(os.fspath(run_or_export)):
            native_logs.start_tensorflow_as_guest()
        model = ModelSettings(os.fspath(run_or_export), backbone=backbone)
        confidence = {"calibrate": calibrate, "min_precision": min_precision, "pooled_precision": pooled_precision}
        return cls(open_model(model, task_name, confidence), batch_size)

    @property
    def name(self) -> str:
        """The last part of the name that the model was loaded by."""
        return Path(self._task.settings.model.init_checkpoint or self._task.settings.output_dir).resolve().name

    @property
    def task_name(self) -> str:
        return str(self._task.settings.task_name)

    @property
    def generates(self) -> bool:
        return not self._is_onnx and all(member.task.is_left_to_right for member in self._task.tasks.members)

    @property
    def fields(self) -> dict[str | None, Mapping[str, str]]:
        """The kind of each field of an input, by task. A task on its own goes by None."""
        return {member.scope: member.task.input_fields() for member in self._task.tasks.members}

    def describe(self) -> list[dict[str, Any]]:
        """Each task's `name`, its `fields`, the training `columns` that may stand for them, and any labels or tags.

        A model with feature columns also has `cells`, which says how each is read.
        """
        return [
            {"name": x.scope, "fields": x.task.input_fields(), "columns": x.task.input_columns()}
            | ({"cells": {c.name: c.description() for c in x.task.feature_columns}} if x.task.feature_columns else {})
            | {"explains": can_explain(x.task)}
            | {key: names for key, names in x.describe().items() if key in ("labels", "tags")}
            for x in self._task.tasks.members
        ]

    def predict(self, inputs: Any, task: str | None = None) -> Any:
        """A text, or a mapping or tuple of fields, gives one prediction. A table or an iterable of those gives a list.

        Args:
            inputs: Such as `"Fine."`, `{"question": ..., "context": ...}` or `[("a text", "its pair")]`.
            task: Which task of a mixture is to answer.
        """
        each, is_one = self._split(inputs, task)
        upcoming, predictions = iter(each), list[Prediction]()
        while chunk := list(itertools.islice(upcoming, _CHUNK_INPUTS)):
            predictions += self.answer(self.prepare(chunk, task, len(predictions)))
        return predictions[0] if is_one else predictions

    def explain(self, inputs: Any, task: str | None = None, label: str | None = None) -> Any:
        """As `predict`, for labels and numbers, with the `words` that moved each answer and the label `explained`.

        A word has its `text`, `field`, `start` and `end`, and a `weight`: what it adds to the label's log-odds, or to
        the number. The word that speaks most for the label comes first.

        Args:
            inputs: As for `predict`.
            task: Which task of a mixture is to answer.
            label: The label to explain. The likeliest unless given.
        """
        each, is_one = self._split(inputs, task)
        answers = [self.explained(x, task, label) for x in self.checked(each, task)]
        return answers[0] if is_one else answers

    def explained(self, checked: Checked, task: str | None, label: str | None = None) -> Prediction:
        tasks, member = self._task.tasks, self._member(task)
        if not can_explain(member.task):
            raise InputError(
                f"Only a label, a number or a score for a whole text is explained, which {member.task_name} lacks."
            )
        if label is not None and label not in (labels := member.describe().get("labels", ())):
            raise InputError(f"The model has no label {excerpt(label)}.{did_you_mean(str(label), labels)}")
        (example,) = tasks.examples_of(member, [checked[0]])
        if not is_short_enough(member.task, example):
            raise InputError(f"{example.guid} has over {MAX_CHARACTERS:,} characters. Explain a part of it.")
        explanation = Explanation(member.task, example, self._task.model.encoder)
        variants = [(tasks.row_of(member, variant), dict[str, Any]()) for variant in explanation.variants]
        whole, *of_variants = self.answer(self.tokenized([checked, *variants]))
        return {**whole, **explanation.found(whole, of_variants, label)}

    def generate(self, prompt: str, **sampling: Any) -> list[dict[str, Any]]:
        """Each sample's `text`, `token_ids` and `ended`.

        Args:
            prompt: The text to continue.
            **sampling: The sampling flags of `bertune generate`, such as `top_p=0.9`.
        """
        prompts = [(0, self.generator.prompt_ids(prompt))]
        return [sample._asdict() for sample in next(self.generator.generate(prompts, Sampling(**sampling)))]

    def prepare(self, inputs: Iterable[Any], task: str | None = None, counted_before: int = 0) -> list[Prepared]:
        """The half of `predict` that may refuse an input."""
        return self.tokenized(self.checked(inputs, task, counted_before))

    def checked(self, inputs: Iterable[Any], task: str | None = None, counted_before: int = 0) -> list[Checked]:
        member, found = self._member(task), list[Checked]()
        kinds, columns = member.task.input_fields(), member.task.input_columns()
        for number, given in enumerate(inputs, counted_before + 1):
            fields = checked_fields(given, kinds, f"Input {number}", columns)
            row = self._task.tasks.row_of(member, member.task.example_from(fields, f"Input {number}"))
            found.append((row, {} if fields["id"] is None else {"id": fields["id"]}))
        return found

    def tokenized(self, checked: Sequence[Checked]) -> list[Prepared]:
        with self._lock:
            featurized = list(self._task.tasks.featurize([row for row, _ in checked], self._task.model.encoder))
        return [
            Prepared(SimpleNamespace(**row), own.records, {**extra, **({TRUNCATED: True} if own.truncated else {})})
            for (row, extra), own in zip(checked, featurized, strict=True)
        ]

    def answer(self, prepared: Sequence[Prepared], decode: str = "decode") -> list[Prediction]:
        """The other half. `decode` names the task's method that makes an answer of the outputs."""
        pairs = zip(prepared, self._decoded(prepared, decode), strict=True)
        return [{**own.extras, **prediction} for own, (_, _, prediction) in pairs]

    def unread(self, given: Any, task: str | None = None) -> list[dict[str, Any]]:
        """The `field`, `start` and `end` of each part of one input that is too long for the model to read."""
        processor = self._member(task).task
        fields = checked_fields(given, processor.input_fields(), "Input 1", processor.input_columns())

        def model_input(changes: Mapping[str, str]) -> list[Any]:
            (prepared,) = self.prepare([{**fields, **changes}], task)
            return [record["input_ids"] for record in prepared.records]

        def span_in(name: str) -> tuple[int, int] | None:
            return unread_span(fields[name], self._task.model.encoder, lambda x: model_input({name: x}) == whole)

        whole = model_input({})
        texts = [
            name for name, kind in processor.input_fields().items() if kind != CELL and isinstance(fields[name], str)
        ]
        spans = {name: span_in(name) for name in texts}
        return [{"field": name, "start": span[0], "end": span[1]} for name, span in spans.items() if span]

    def twin(self) -> "Predictor":
        """One with the same weights and tokenizer, which never waits for this one to prepare or decode an input."""
        twin, encoder = copy.copy(self), self._task.model.encoder
        twin._runner = lambda records: self._runner(records)
        # A user's task may hold what cannot be copied, with any error. It is then shared, and so is its lock.
        with contextlib.suppress(Exception):
            tasks = copy.deepcopy(self._task.tasks, {id(x): x for x in (encoder, encoder.tokenizer)})
            twin._task, twin._lock = dataclasses.replace(self._task, tasks=tasks), threading.Lock()
        return twin

    def decoded(self, examples: Iterable[Any]) -> Iterator[Decoded]:
        """For the examples of a model's only task, as a run reads them."""
        upcoming, member = iter(examples), self._member(None)
        while chunk := list(itertools.islice(upcoming, _CHUNK_INPUTS)):
            prepared = self.tokenized([(self._task.tasks.row_of(member, example), {}) for example in chunk])
            for own, (example, windows, prediction) in zip(prepared, self._decoded(prepared), strict=True):
                yield example, windows, {"id": example.guid, **prediction, **own.extras}

    def _split(self, inputs: Any, task: str | None) -> tuple[Iterable[Any], bool]:
        processor = self._member(task).task
        return split_inputs(inputs, processor.input_fields(), processor.input_columns())

    def _member(self, task: str | None) -> Member:
        members = {member.scope: member for member in self._task.tasks.members}
        name = next(iter(members)) if len(members) == 1 and task in (None, self.task_name) else task
        if name not in members:
            names = listing(own or self.task_name for own in members)
            raise InputError(f"The task is {excerpt(task)}, and this model has {names}. Name one of them.")
        return members[name]

    def _decoded(self, prepared: Sequence[Prepared], decode: str = "decode") -> Iterator[Decoded]:
        outputs = iter(self._outputs([record for own in prepared for record in own.records]))
        joined = ((vars(own.example), [Window(record, next(outputs)) for record in own.records]) for own in prepared)
        for member, examples in self._task.tasks.by_member(joined):
            for example, windows in examples:
                check_not_nan(example, windows)
                with self._lock:
                    whole = member.task.with_columns(example, windows)
                    prediction = getattr(member.task, decode)(example, whole, self._task.model.encoder)
                if calibration := self._calibrations[member.name]:
                    prediction = calibration(prediction)
                yield example, windows, noted(prediction, member, example, windows)

    def _outputs(self, records: Sequence[Record]) -> list[Mapping[str, Any]]:
        return outputs_of(records, self._runner, self._batch_size)

    @property
    def _is_onnx(self) -> bool:
        pretrained = self._task.model.origin.pretrained
        return pretrained is not None and pretrained.is_onnx

    @functools.cached_property
    def _runner(self) -> Runner:
        if self._is_onnx:
            return OnnxRunner(self._task.model.origin, self._shares_cores)
        from bertune.serving.tensorflow_runner import TensorFlowRunner

        return TensorFlowRunner(self._task)

    @functools.cached_property
    def generator(self) -> "Generator":
        if self._is_onnx:
            raise InputError("An ONNX export does not generate text. Use predict, or load the run of a language model.")
        from bertune.pipeline.text_generation import Generator

        return Generator(self._task.model)
