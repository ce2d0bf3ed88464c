"""Compiles a CPU's training kernels while the weights load and the graph is built, which keep only one core busy."""

import contextlib
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bertune.data import plan
from bertune.modeling import GroverConfig, compiled, stream
from bertune.pipeline.hardware import Hardware
from bertune.pipeline.preparation import PreparedRun

# These bring the common sizes. Any other is compiled when a step first has it.
_STEPS_LOOKED_AT = 100


@contextlib.contextmanager
def compiling_early(job: PreparedRun, hardware: Hardware) -> Iterator[None]:
    pool = ThreadPoolExecutor(1, "bertune-compiler")
    try:
        if sizes := _stream_sizes(job, hardware):
            compile_for = compiled.kernels_for(job.model.config).compiler()
            # No result is read: what fails here fails again in the step that needs it, and is reported there.
            for size in sizes:
                pool.submit(compile_for, size)
        yield
    finally:
        pool.shutdown(cancel_futures=True)


def _stream_sizes(job: PreparedRun, hardware: Hardware) -> list[int]:
    """In the order of their first use, and none where the kernels are not used or each replica compiles its own."""
    settings, config, batches = job.settings, job.model.config, job.settings.batches
    is_streamed = batches.packing and not hardware.use_xla and settings.devices.precision == "float32"
    is_one_trainer = not hardware.train_strategy and hardware.role != "evaluator"
    is_compiled = not isinstance(config, GroverConfig) and compiled.is_worthwhile(config)
    if job.epoch is None or not (is_streamed and is_one_trainer and is_compiled):
        return []
    steps = plan.training_steps(len(job.epoch), batches.train_batch_size, settings.training.seed)
    lengths = (job.epoch.lengths[x] for x in itertools.islice(steps, min(job.num_train_steps, _STEPS_LOOKED_AT)))
    counts = (int(x[own].sum()) for x in lengths for own in plan.deal(x, batches.gradient_accumulation_steps))
    return list(dict.fromkeys(count + stream.count_fillers(count) for count in counts))
