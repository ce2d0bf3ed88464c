"""`bertune.fit`: a run, by the settings that the command takes as flags."""

import contextlib
import ctypes
import gc
import logging
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bertune import native_logs, storage, tf_internals, tpu_runtime
from bertune.api.flag_files import read_flag_file
from bertune.commands import console
from bertune.commands.run_or_predict import run_or_predict
from bertune.commands.settings.building import build
from bertune.errors import InputError, RunError
from bertune.pipeline.progress import Progress
from bertune.runs.run_settings import AUTO_RECIPE, NO_RECIPE, DeviceSettings, RunSettings
from bertune.serving.predictor import Predictor

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """What `fit` gives. `results` are those of the dev set, if it was scored."""

    output_dir: str
    results: Mapping[str, Any]

    def predictor(self, **options: Any) -> Predictor:
        """The trained model. It takes the options of `Predictor.load`."""
        return Predictor.load(self.output_dir, **options)


def fit(*, verbose: int = True, flagfile: storage.PathLike | None = None, **settings: Any) -> Run:
    """Trains any task, as `bertune run --do_train --recipe=auto` does.

    ```python
    run = bertune.fit(task_name="squad", train_file="questions.json", do_eval=True, output_dir="out")
    ```

    Args:
        verbose: Show progress and the log, and with 2 all that `--verbose` shows. Warnings are shown in any case.
        flagfile: A flag file of the command's. `settings` outrank it.
        **settings: The flags of `bertune run`, by name. None leaves one out, and `recipe=None` means no recipe.
    """
    if flagfile is not None:
        settings = read_flag_file(flagfile) | settings
    settings = {"do_train": True, "do_eval": settings.get("dev_file") is not None, "recipe": AUTO_RECIPE, **settings}
    return run_with(settings, verbose)


def run_with(
    values: Mapping[str, Any], verbose: int, reword: Callable[[str], str] = str, remarks: Sequence[str] = ()
) -> Run:
    """`reword` is applied to every message, and the log begins with the `remarks`."""
    if "recipe" in values and values["recipe"] is None:
        values = {**values, "recipe": NO_RECIPE}
    with _messages_shown(verbose, reword) as progress:
        for remark in remarks:
            _log.info("%s", remark)
        settings = build(RunSettings, values)
        results = run_or_predict(settings, progress, around_tensorflow=_tensorflow_as_guest(settings.devices))
    _release_freed_memory()
    return Run(storage.shown(settings.output_dir), results)


@contextlib.contextmanager
def _messages_shown(verbose: int, reword: Callable[[str], str]) -> Iterator[Progress]:
    lowest = logging.WARNING if not verbose else logging.INFO if verbose == 1 else logging.DEBUG
    try:
        with console.logs_and_progress(lowest, reword) as bars:
            yield bars if verbose else Progress()
    except (InputError, RunError) as error:
        error.args = (reword(storage.shown(error)),)
        raise


@contextlib.contextmanager
def _tensorflow_as_guest(devices: DeviceSettings) -> Iterator[None]:
    """The process is the user's, so its random seed stays as it was. So does its environment, but for a TPU's needs."""
    if devices.use_tpu and "tensorflow" not in sys.modules:
        tpu_runtime.prepare_environment(is_local=devices.tpu_address == tpu_runtime.LOCAL)
    native_logs.start_tensorflow_as_guest()
    with tf_internals.random_seed_kept():
        yield


def _release_freed_memory() -> None:
    """Gives the system what a finished run has freed, which glibc would otherwise hold in its threads' heaps."""
    # A graph refers to itself. The first pass lets go of its gradient functions, and the second frees its weights.
    gc.collect()
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
