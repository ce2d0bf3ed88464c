"""One pass over the input, for metrics or for predictions."""

import collections
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from bertune.estimator.engine.model_graph import ModelGraph
from bertune.estimator.engine.step import InferenceStep, as_tensors, is_plain, to_numpy
from bertune.estimator.hooks import HookRunner
from bertune.estimator.summaries import HostCallHook

# Without XLA, one batch's small operations, and the Python around it, leave cores idle. Each more takes memory.
_BATCHES_AT_ONCE = 2


@dataclass(frozen=True)
class Placement:
    """Where inference runs. With `batches_ahead`, batches overlap and input is read that far ahead."""

    strategy: Any = None
    jit_compile: bool = False
    batches_ahead: int = 0


def _run(
    model: ModelGraph, outputs: Any, dataset: tf.data.Dataset, hooks: Sequence[Any], placement: Placement
) -> Iterator[tuple[Any, Any]]:
    """Each batch with its outputs, in order."""
    step = InferenceStep.kept_with(model, outputs, placement.strategy, placement.jit_compile)
    runner = HookRunner(model, [*hooks, *([HostCallHook(model)] if model.spec.host_call else [])], step)
    batches = iter(dataset)
    upcoming = iter(lambda: list(itertools.islice(batches, step.replicas.count)), [])
    if placement.batches_ahead and not runner.has_hooks:
        yield from _run_overlapped(step, upcoming, placement)
        return
    while not runner.stop_requested and (shares := next(upcoming, None)):
        for batch, (results, fetched) in zip(shares, step(shares, runner.before_run()), strict=True):
            runner.after_run(fetched)
            yield batch, results
    runner.end()


def _run_overlapped(step: InferenceStep, upcoming: Iterator[list[Any]], placement: Placement) -> Iterator[Any]:
    """The device computes while this thread makes the next batches and its caller reads the outputs."""

    def run(shares: list[Any]) -> list[tuple[Any, Any]]:
        return [(batch, results) for batch, (results, _) in zip(shares, step(shares, {}), strict=True)]

    # The first step builds the function, which must be done once and by one thread.
    for shares in itertools.islice(upcoming, 1):
        yield from run(shares)
    pending: collections.deque[Future[list[tuple[Any, Any]]]] = collections.deque()
    pool = ThreadPoolExecutor(_BATCHES_AT_ONCE if is_plain(placement.strategy, placement.jit_compile) else 1)
    try:
        for shares in upcoming:
            pending.append(pool.submit(run, shares))
            if len(pending) >= placement.batches_ahead:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def compute_metrics(
    model: ModelGraph, dataset: tf.data.Dataset, hooks: Sequence[Any], placement: Placement
) -> dict[str, Any]:
    """The spec's metrics, and `loss` as a weighted mean, which does not depend on where the batches are cut."""
    metrics = model.spec.eval_metric_ops or {}
    updates, cut = model.metric_updates, model.metric_inputs
    on_host = None
    if cut is None or is_plain(placement.strategy, placement.jit_compile):
        # A plain spec's metrics cannot be told apart from its model, and their counters are on one device.
        placement, results = Placement(), updates
    else:
        on_host, results = model.function([*model.inputs, *cut], updates) if updates else None, cut
    outputs = (model.named["loss"], model.named["loss_weight"], results)
    loss_sum = weight_sum = 0.0
    for batch, (loss, weight, tensors) in _run(model, outputs, dataset, hooks, placement):
        if on_host:
            on_host(*as_tensors(batch), *map(tf.constant, tensors))
        if weight:
            loss_sum += float(loss) * float(weight)
            weight_sum += float(weight)
    if not weight_sum:
        raise ValueError("input_fn gave nothing to evaluate.")
    with model.graph.as_default():
        values = {name: tf.convert_to_tensor(value) for name, (value, _) in metrics.items()}
    final = to_numpy(model.function([], values)()) if values else {}
    return {**final, "loss": np.float32(loss_sum / weight_sum)}


def compute_predictions(
    model: ModelGraph,
    dataset: tf.data.Dataset,
    hooks: Sequence[Any],
    placement: Placement,
    keys: Collection[str] | None = None,
    single_examples: bool = True,
) -> Iterator[Any]:
    predictions = model.spec.predictions
    if keys is not None:
        if not isinstance(predictions, Mapping):
            raise ValueError("predict_keys needs predictions to be a dict.")
        if not (predictions := {key: value for key, value in predictions.items() if key in keys}):
            raise ValueError(f"None of predict_keys {list(keys)} is among {list(model.spec.predictions)}.")
    with model.graph.as_default():
        predictions = tf.nest.map_structure(tf.convert_to_tensor, predictions)
    for _, batch in _run(model, predictions, dataset, hooks, placement):
        if not single_examples:
            yield batch
            continue
        arrays = tf.nest.flatten(batch)
        if len({np.shape(array)[:1] for array in arrays}) != 1 or not np.ndim(arrays[0]):
            raise ValueError("Predictions must share a first dimension, or use yield_single_examples=False.")
        if type(batch) is dict and not any(map(tf.nest.is_nested, batch.values())):
            # The usual case, spared `tf.nest`, whose cost for each row shows beside a small model's.
            yield from (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))
        else:
            yield from (tf.nest.pack_sequence_as(batch, row) for row in zip(*arrays, strict=True))
