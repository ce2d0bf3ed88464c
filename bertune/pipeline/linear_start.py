"""`--head_init=linear`: a head's first weights, fitted on the vectors of the frozen model.

A random head sends noise back through the encoder, which on few rows spoils what pre-training taught it.
N is the number of vectors, H their size, and K the head's outputs.
"""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bertune.backbones.backbone import TOP_PARTS
from bertune.data.cache import CacheEntry
from bertune.data.features import HAS_LABEL, ROW_WEIGHT, TEACHER_OUTPUTS, TEXT_FEATURES, Feature, Record
from bertune.data.in_memory import outputs_of
from bertune.data.records import read_records
from bertune.errors import unlogged
from bertune.estimator.engine.step import as_tensors, to_numpy
from bertune.modeling import Encoder, Head, HeadResult
from bertune.modeling.heads import Tensors
from bertune.modeling.heads.linear_layers import LinearLayer, fitted_weights
from bertune.pipeline.hardware import uncompiled_runtime
from bertune.pipeline.input_fn import Batcher
from bertune.pipeline.labelling.learning_curve import learning_curve
from bertune.pipeline.model_fn import load_graph
from bertune.processors.multitask.class_names import class_texts
from bertune.processors.multitask.members import GUESSED, GUESSED_RECORDS
from bertune.runs.resolved_run import ResolvedRun

# The fit is only a start, so a large training set is sampled.
_MAX_RECORDS, _MAX_TOKEN_VECTORS, _MAX_TARGETS = 4096, 16_384, 2**23
# The fit holds a number for each row and label. With more labels than this, it has room for under two rows of each.
_MAX_LABELS = 2048
_BATCH_SIZE = 128
# The variance that is expected of a weight, where the vectors have been scaled to a mean square length of 1.
_VARIANCE = 4
_STEPS = 100
# Fine-tuning lets a start's weights grow. A fit that is scored as it is must be freer, and can be rougher.
_VARIANCE_FOR_A_CURVE, _STEPS_FOR_A_CURVE = 50, 20

_log = logging.getLogger(__name__)


class FrozenModel:
    """The model that a run starts from, under another head."""

    def __init__(self, job: ResolvedRun, head: Head) -> None:
        self._batcher = Batcher(TEXT_FEATURES, job.model.encoder.longest_record, packing=True)
        with unlogged():
            self.graph = load_graph(job, self._batcher.signature(None), uncompiled_runtime(), head)
        self._network = self.graph.plain_function(self.graph.spec.predictions)

    def outputs(self, records: Sequence[Record]) -> list[Mapping[str, Any]]:
        return outputs_of(records, self._run, _BATCH_SIZE)

    def _run(self, records: Sequence[Record]) -> Mapping[str, Any]:
        return to_numpy(self._network(*as_tensors(self._batcher.batch(records, len(records)))))


@dataclass(frozen=True)
class VectorsHead(Head):
    is_by_token: bool
    reads_stream = True

    @property
    def label_features(self) -> tuple[Feature, ...]:
        return ()

    def __call__(self, encoder: Encoder, features: Tensors) -> HeadResult:
        vectors = encoder.tokens.by_record(encoder.sequence()) if self.is_by_token else encoder.pooled()
        nothing = tf.zeros(tf.shape(vectors)[:1])
        return HeadResult({"vectors": vectors}, nothing, nothing)


class LinearStart(NamedTuple):
    """The head's variables by name, and how the fit's score grows with its rows."""

    variables: dict[str, Any]
    curve: dict[str, Any] | None = None


def linear_start(job: ResolvedRun, entry: CacheEntry) -> LinearStart:
    """From the training records. It has no variables where the head has too many labels for the fit."""
    layer = job.tasks.create_head().linear_layer()
    assert layer is not None, "refuse_unfit_heads has seen to that"
    is_by_token, units = layer.is_by_token, layer.units
    if units > _MAX_LABELS:
        _log.info(
            "The linear start is left out, and the head starts as with `head_init=random`. It has %s labels, and past "
            "%s the fit's time and memory would grow with their square.",
            f"{units:,}",
            f"{_MAX_LABELS:,}",
        )
        return LinearStart({})
    records = _sample(entry, layer)
    labelled = [record for record in records if record.get(HAS_LABEL, 1)]
    guessed = [record for record in records if not record.get(HAS_LABEL, 1)]
    known = labelled + _named_labels(job, layer) * 2
    tf.random.set_seed(job.settings.training.seed)
    frozen = FrozenModel(job, VectorsHead(is_by_token))
    found = [own["vectors"] for own in frozen.outputs(known + guessed)]
    vectors, targets, owners = _examples(layer, known, found[: len(known)])

    is_row, rows = owners < len(labelled), entry.counts["examples"] - entry.counts[GUESSED]
    roughly = functools.partial(_fit, layer, variance=_VARIANCE_FOR_A_CURVE, steps=_STEPS_FOR_A_CURVE)
    curve = learning_curve(layer, vectors[is_row], targets[is_row], owners[is_row], rows, roughly)
    if guessed:
        vectors = np.concatenate([vectors, found[len(known) :]])
        targets = np.concatenate([targets, layer.soft_targets([record[TEACHER_OUTPUTS] for record in guessed])])
    row_weights = None
    if ROW_WEIGHT in records[0]:
        row_weights = np.array([*(known[x].get(ROW_WEIGHT, 1) for x in owners), *[1] * len(guessed)], np.float32)
    weights, bias = _fit(layer, vectors, targets, row_weights)
    _log.debug("The head starts from a linear fit on the frozen vectors of %s records.", f"{len(found):,}")
    # Where the checkpoint has no pooler, the fit holds only for the random one that it was made with.
    part_of = job.model.backbone.part_of
    pooler = {name: x.numpy() for name, x in frozen.graph.variables.items() if part_of(name) in TOP_PARTS}
    return LinearStart(pooler | {"output_weights": weights if is_by_token else weights.T, "output_bias": bias}, curve)


def _sample(entry: CacheEntry, layer: LinearLayer) -> list[Record]:
    """In a random order. Guessed records come last in the cache, and here fill what room the labelled ones leave."""
    numbers = np.random.RandomState(0).permutation(len(entry.records))
    is_guessed = numbers >= len(numbers) - entry.counts[GUESSED_RECORDS]
    numbers = numbers[np.argsort(is_guessed, kind="stable")][: min(_MAX_RECORDS, _MAX_TARGETS // layer.units)]
    records = list(read_records(entry.records, numbers))
    if not layer.is_by_token:
        return records
    ends = np.cumsum([len(record["input_ids"]) for record in records])
    return records[: np.searchsorted(ends, min(_MAX_TOKEN_VECTORS, _MAX_TARGETS // layer.units)) + 1]


def _examples(layer: LinearLayer, records: list[Record], found: list[Any]) -> tuple[Any, Any, Any]:
    """The vectors that have a label, their targets, and the number of each one's record."""
    owners = np.arange(len(records))
    if layer.is_by_token:
        labels = np.concatenate([record["tag_ids"] for record in records])
        vectors = np.concatenate([own[: len(record["tag_ids"])] for own, record in zip(found, records, strict=True)])
        owners = np.repeat(owners, [len(record["tag_ids"]) for record in records])
    else:
        labels, vectors = np.array([record["label_ids"] for record in records]), np.stack(found)
    places, targets = layer.examples(np.arange(len(vectors)), labels)
    return vectors[places], targets, owners[places]


def _named_labels(job: ResolvedRun, layer: LinearLayer) -> list[Record]:
    """A label such as `card_arrival` is itself a text of its class. That counts where a class has few."""
    (member,), encoder = job.tasks.members, job.model.encoder
    task = member.task
    is_pair = "text_pair" in task.input_fields() and not member.inputs.has_only_names
    if not (layer.is_exclusive and task.answer.is_of_whole_text) or is_pair:
        return []
    numbers = {label: number for number, label in enumerate(task.describe()["labels"])}
    named = class_texts(list(numbers), member.inputs)
    texts = (encoder.join(*encoder.truncate(ids, [])) for ids in encoder.first_ids([text for text, _ in named]))
    return [{**text, "label_ids": numbers[label]} for text, (_, label) in zip(texts, named, strict=True)]


def _fit(
    layer: LinearLayer,
    vectors: Any,
    targets: Any,
    row_weights: Any = None,
    variance: float = _VARIANCE,
    steps: int = _STEPS,
) -> tuple[Any, Any]:
    """The weights, [H, K], and the bias that minimize the head's own loss, with a penalty on the weights."""
    center = vectors.mean(0)
    scale = np.sqrt(np.square(vectors - center).sum(1).mean()) or 1
    inputs = np.column_stack([(vectors - center) / scale, np.ones(len(vectors), np.float32)])  # [N, H + 1]
    weights = fitted_weights(
        inputs, layer.units, lambda logits: layer.loss(logits, targets, row_weights), variance, steps
    )
    return np.float32(weights[:-1] / scale), np.float32(weights[-1] - center @ weights[:-1] / scale)
