"""The estimator that tells `input_fn` and `model_fn` their batch size."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bertune import storage
from bertune.errors import InputError
from bertune.estimator import devices
from bertune.estimator.engine import user_functions
from bertune.estimator.engine.replicas import is_tpu
from bertune.estimator.estimator import Estimator, InputFn
from bertune.estimator.run_config import RunConfig
from bertune.estimator.specs import ModeKeys
from bertune.estimator.warm_start import WarmStartSettings


class TPUEstimator(Estimator):
    """The batch sizes given here are global; `params["batch_size"]` is what one replica takes at a time."""

    def __init__(
        self,
        model_fn: Callable[..., Any],
        model_dir: storage.PathLike | None = None,
        config: RunConfig | None = None,
        params: dict[str, Any] | None = None,
        use_tpu: bool = True,
        train_batch_size: int | None = None,
        eval_batch_size: int | None = None,
        predict_batch_size: int | None = None,
        batch_axis: Any = None,
        eval_on_tpu: bool = True,
        export_to_tpu: bool = True,
        export_to_cpu: bool = True,
        warm_start_from: storage.PathLike | WarmStartSettings | None = None,
        embedding_config_spec: None = None,
        export_saved_model_api_version: Any = None,
    ) -> None:
        if config is None:
            raise ValueError("TPUEstimator needs a RunConfig.")
        if batch_axis is not None:
            raise ValueError("batch_axis is not supported: batches are split along their first axis.")
        if embedding_config_spec is not None:
            raise InputError("embedding_config_spec is not supported. Keep the table in an ordinary variable.")
        if reserved := {"batch_size", "context"} & set(params or ()):
            raise ValueError(f"params may not hold {', '.join(sorted(reserved))}: the estimator sets it.")
        if "params" not in user_functions.argument_names(model_fn):
            raise ValueError("TPUEstimator's model_fn must take an argument called params.")
        if use_tpu:
            config = _on_tpu(config, eval_on_tpu)
        super().__init__(model_fn, model_dir, config, params, warm_start_from)
        self._use_tpu = use_tpu
        self._batch_sizes = {
            ModeKeys.TRAIN: train_batch_size,
            ModeKeys.EVAL: eval_batch_size,
            ModeKeys.PREDICT: predict_batch_size,
        }
        for mode, size in self._batch_sizes.items():
            if size is not None:
                check_batch_size(size, self._replicas(mode), self._shares(mode) // self._replicas(mode))

    def _params_for(self, mode: str) -> Any:
        size = self._batch_sizes[mode]
        batch_size = {} if size is None else {"batch_size": size // self._shares(mode)}
        return {**self.params, **batch_size, "use_tpu": self._use_tpu}

    def _params_for_export(self) -> Any:
        return {**self.params, "use_tpu": False}

    def _dataset(self, input_fn: InputFn, mode: str, start_step: int = 0) -> tf.data.Dataset:
        if "params" not in user_functions.argument_names(input_fn):
            raise ValueError("TPUEstimator's input_fn must take an argument called params, for its batch_size.")
        return super()._dataset(input_fn, mode, start_step)


def check_batch_size(size: int, replicas: int, accumulation_steps: int) -> None:
    shares = replicas * accumulation_steps
    if size < 1 or size % shares:
        parts = f" with {accumulation_steps} accumulation steps" if accumulation_steps > 1 else ""
        raise InputError(
            f"A batch size of {size} cannot be shared evenly by {replicas} replicas{parts}. Use a multiple of {shares}."
        )


def _on_tpu(config: RunConfig, eval_on_tpu: bool) -> RunConfig:
    if config.evaluation_master not in (None, config.master):
        raise ValueError("evaluation_master is not supported. Evaluate in a job of its own, with that as its master.")
    strategy = config.train_distribute
    if not is_tpu(strategy):
        strategy = devices.tpu_strategy(config.cluster, config.master)
    assert strategy is not None
    if config.tpu_config.num_shards not in (None, cores := strategy.num_replicas_in_sync):
        raise InputError(f"num_shards is {config.tpu_config.num_shards}, and the TPU has {cores} cores. Leave it out.")
    return config.replace(
        train_distribute=strategy, eval_distribute=strategy if eval_on_tpu else None, jit_compile=True
    )
