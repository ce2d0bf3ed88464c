"""A text or a pair as a model's input, for the tasks that give it one answer as a whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from bertune.processors.data_processor import InputExample, TableExample
from bertune.processors.formats.record_files import TokenizedExample
from bertune.processors.requests import CELL, OPTIONAL_TEXT, TEXT
from bertune.processors.task import Featurized
from bertune.processors.text_encoder import TextEncoder
from bertune.reports.review import Sample

if TYPE_CHECKING:
    from bertune.processors.columns.joined import JoinedModel

# A function of (targets, predictions).
Metric = Callable[[Sequence[Any], Sequence[Any]], float]


class _HasTarget(Protocol):
    def target(self, label: Any) -> Any:
        """The value of the feature `label_ids`; a placeholder for None."""


class _TakesText(Protocol):
    joined: "JoinedModel | None"

    def takes_pairs(self) -> bool | None:
        """None where that is not known."""


def pairs_are_unknown(task: object) -> bool | None:
    return None


def input_fields(task: _TakesText) -> Mapping[str, str]:
    of_pair = {None: {"text_pair": OPTIONAL_TEXT}, True: {"text_pair": TEXT}, False: {}}[task.takes_pairs()]
    return {"text": TEXT, **of_pair, **dict.fromkeys(task.joined.table.names if task.joined else (), CELL)}


def example_from(task: _TakesText, fields: Mapping[str, Any], place: str) -> InputExample:
    example = InputExample(place, fields["text"], fields.get("text_pair"))
    return task.joined.with_cells(example, fields) if task.joined else example


def load_example(fields: Mapping[str, Any]) -> InputExample:
    if "input_ids" in fields:
        return TokenizedExample(**fields)
    return TableExample(**fields) if "cells" in fields else InputExample(**fields)


def group(example: InputExample) -> str | None:
    """The original's records keep no text."""
    return str(example.input_ids) if isinstance(example, TokenizedExample) else None


def report_sample(example: InputExample) -> Sample:
    texts = [example.text_a, example.text_b] if example.text_b else [example.text_a]
    if example.label is None:
        return Sample(texts, [], None)
    labels = example.label if isinstance(example.label, list) else [example.label]
    names = [str(label) for label in labels]
    return Sample(texts, names, ", ".join(names))


def featurize(task: _HasTarget, examples: Sequence[InputExample], encoder: TextEncoder) -> Iterator[Featurized]:
    """With sliding windows, each window of a text is given its label."""
    ids_of = encoder.tokenizer.batch_ids if encoder.sliding_windows else encoder.first_ids
    firsts = ids_of([example.text_a for example in examples])
    pairs = iter(encoder.first_ids([example.text_b for example in examples if example.text_b]))
    for example, first in zip(examples, firsts, strict=True):
        second = next(pairs) if example.text_b else []
        if isinstance(example, TokenizedExample):
            texts, truncated = [encoder.checked(vars(example), example.text_a)], False
        elif encoder.sliding_windows:
            spans, kept = encoder.windows(len(first), second)
            texts, truncated = [encoder.join(first[span.start : span.stop], kept) for span in spans], kept != second
        elif encoder.pooled_windows:
            text, truncated = encoder.pooled_record(first, second)
            texts = [text]
        else:
            both = encoder.truncate(first, second)
            texts, truncated = [encoder.join(*both)], both != (first, second)
        target = task.target(example.label)
        yield Featurized([{**text, "label_ids": target} for text in texts], truncated)
