"""The estimator, the input and the scorers of a prepared run."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bertune.data.cache import CacheEntry
from bertune.estimator import ModeKeys, RunConfig, TPUConfig, TPUEstimator
from bertune.estimator.engine.model_graph import ModelGraph
from bertune.estimator.estimator import InputFn
from bertune.modeling import Decay
from bertune.modeling.optimizers.optimization import UpdateRule
from bertune.pipeline.hardware import Hardware
from bertune.pipeline.input_fn import Batcher
from bertune.pipeline.model_fn import model_fn_builder
from bertune.pipeline.preparation import PreparedRun
from bertune.pipeline.progress import Progress
from bertune.pipeline.records.splits import SplitRecords
from bertune.pipeline.scoring import Scorer
from bertune.processors import Processor, Split


class _JobEstimator(TPUEstimator):
    """Our `model_fn` gives the same graph each time, so a run's evaluations and predictions share one trace.

    They so share its compilations too, for the price of a second copy of the weights while training.
    """

    def __init__(self, job: PreparedRun, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._kept = job.kept_graph

    def _trace(self, mode: str, dataset: tf.data.Dataset, input_mode: str | None = None) -> ModelGraph:
        if mode != ModeKeys.PREDICT:
            return super()._trace(mode, dataset, input_mode)
        if (shapes := repr(dataset.element_spec)) not in self._kept:
            self._kept.clear()
            self._kept[shapes] = super()._trace(mode, dataset, input_mode)
        graph: ModelGraph = self._kept[shapes]
        return graph


def create_scorer(
    job: PreparedRun, hardware: Hardware, split: Split, progress: Progress, entry: CacheEntry | None = None
) -> Scorer:
    """For the outputs on what `create_input_fn` gives. In both, `entry` stands in for the split's own records."""
    entry = entry or job.data[split]
    size = _replica_batch_size(job, hardware, split)
    order = _batcher(job, hardware, split).prediction_pass(entry.records, size, hardware.eval_replicas)
    return Scorer(job.tasks, job.model.encoder, entry, progress, order)


def _replica_batch_size(job: PreparedRun, hardware: Hardware, split: Split) -> int:
    """These sizes change no result, so they are rounded up, and need not be the user's to get right."""
    batches = job.settings.batches
    size = batches.eval_batch_size if split is Split.DEV else batches.predict_batch_size
    return math.ceil(size / hardware.eval_replicas)


def _batcher(job: PreparedRun, hardware: Hardware, split: Split) -> Batcher:
    return SplitRecords(split, job.tasks, job.model.encoder).batcher(job.settings.batches.packing, hardware.use_xla)


def create_input_fn(job: PreparedRun, hardware: Hardware, split: Split, entry: CacheEntry | None = None) -> InputFn:
    batcher = _batcher(job, hardware, split)
    if split is Split.TRAIN and job.epoch is not None:
        # Varying takes Python for each record, so it is left out for the tasks that have none.
        tasks = [inner for member in job.tasks.members for inner in member.task.inner_processors()]
        varies = any(type(task).vary_record is not Processor.vary_record for task in tasks)
        vary = job.tasks.vary_record if varies else None
        return batcher.training_input(job.epoch, job.settings.training.seed, job.num_train_steps, vary)
    return batcher.prediction_input((entry or job.data[split]).records)


def create_estimator(
    job: PreparedRun, hardware: Hardware, predicts: Split = Split.TEST, first_values: Mapping[str, Any] | None = None
) -> TPUEstimator:
    settings, model = job.settings, job.model
    training, batches, devices = settings.training, settings.batches, settings.devices
    warm_up = training.num_warmup_steps
    # A run's own checkpoints have the adapters that it trained. Those of any other are merged as they load.
    lora_rank = model.origin.own_run.settings["lora_rank"] if model.origin.own_run else None
    rule = UpdateRule(
        training.optimizer,
        training.weight_decay_rate,
        training.lr_decay or 0.0,
        model.config.num_hidden_layers,
        lora_rank=(training.lora_rank if settings.do_train else lora_rank) or 0,
        freeze_layers=training.freeze_layers,
    )
    model_fn = model_fn_builder(
        model.config,
        init_checkpoint=model.origin.pretrained.weights if model.origin.pretrained else None,
        learning_rate=training.learning_rate,
        num_train_steps=job.num_train_steps,
        num_warmup_steps=int(job.num_train_steps * training.warmup_proportion) if warm_up is None else warm_up,
        rule=rule,
        head=job.tasks.create_head(),
        decay=Decay(training.decay_type, training.decay_steps, training.decay_rate, training.staircase),
        head_sources=job.head_sources(),
        precision=devices.precision,
        gradient_checkpointing=devices.gradient_checkpointing,
        runtime=hardware.runtime,
        first_values=first_values,
        window_length=model.encoder.window_length,
        max_seq_length=model.encoder.max_seq_length,
    )
    config = RunConfig(
        model_dir=settings.output_dir,
        tf_random_seed=training.seed,
        save_summary_steps=training.log_every_n_steps,
        save_checkpoints_steps=training.save_checkpoints_steps,
        keep_checkpoint_max=training.keep_checkpoint_max,
        log_step_count_steps=None,
        # A checkpoint of step 0 would let a later command score the untrained head.
        save_initial_checkpoint=False,
        train_distribute=hardware.train_strategy,
        eval_distribute=hardware.eval_strategy,
        jit_compile=hardware.use_xla,
        overlap_predictions=True,
        # Sorted answers are written a stretch at a time, and the model should have work meanwhile.
        overlap_batches_ahead=9,
        gradient_accumulation_steps=batches.gradient_accumulation_steps,
        job_role=hardware.role,
        tpu_config=TPUConfig(devices.iterations_per_loop),
    )
    return _JobEstimator(
        job,
        model_fn,
        config=config,
        use_tpu=devices.use_tpu,
        train_batch_size=batches.train_batch_size if settings.do_train and hardware.role != "evaluator" else None,
        eval_batch_size=_replica_batch_size(job, hardware, Split.DEV) * hardware.eval_replicas,
        predict_batch_size=_replica_batch_size(job, hardware, predicts) * hardware.eval_replicas,
    )
