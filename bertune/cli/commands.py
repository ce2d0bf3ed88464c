"""Chooses the command, and turns errors into messages and exit statuses."""

import contextlib
import errno
import logging
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bertune import __version__, native_logs, tpu_runtime
from bertune.backbones.pretrained import is_onnx_export
from bertune.cli import bam_settings, help_text, printing, run_flags, tf1_flags
from bertune.cli.flag_parsing import FlagSet, TerminalSettings, as_typed, refuse_strays
from bertune.cli.startup import start_tensorflow
from bertune.commands import console
from bertune.commands.settings import run_commands, tools
from bertune.commands.settings.building import build, takes_a_run
from bertune.errors import InputError, RunError, did_you_mean
from bertune.runs import tool_settings
from bertune.runs.run_settings import RunSettings
from bertune.settings import Settings, spelled_as_flags


@dataclass(frozen=True)
class Command:
    """`action` names a function of the settings and a `Progress`, which is imported once the flags are found sound.

    An argument that is no flag stands for the flag `bare`. `parse` replaces the usual way from arguments to settings.
    `default_task` is the one whose flags `--help` shows if none is named.
    """

    summary: str
    usage: str
    settings_class: type[Settings]
    action: str
    bare: str | None = None
    parse: Callable[[Sequence[str]], Any] | None = None
    default_task: str | None = None

    def flag_set(self, arguments: Sequence[str] = ()) -> FlagSet:
        if takes_a_run(self.settings_class):
            return run_flags.flag_set_for(arguments, self.settings_class)
        return FlagSet(self.settings_class)

    def settings(self, arguments: Sequence[str]) -> Any:
        if self.parse:
            return self.parse(arguments)
        flag_set = self.flag_set(arguments)
        strays = flag_set.parse(arguments)
        given = flag_set.given()
        if strays and self.bare and not given.get(self.bare):
            given[self.bare] = strays.pop(0)
        refuse_strays(strays)
        return build(self.settings_class, given)

    def __call__(self, arguments: Sequence[str], own_arguments: Sequence[str]) -> None:
        """`own_arguments` leave out those that are passed on to a script."""
        began = time.monotonic()
        settings, is_verbose = self.settings(arguments), _is_verbose(own_arguments)
        if tpu := getattr(settings, "tpu", None):
            tpu_runtime.prepare_environment(is_local=tpu == tpu_runtime.LOCAL)
        if self._needs_tensorflow(settings):
            of_devices = settings.run if isinstance(settings, run_commands.TuneSettings) else settings
            start_tensorflow(getattr(of_devices, "devices", None))
        action = pkgutil.resolve_name(f"bertune.{self.action}")
        # A script's author needs the traceback.
        wants_traceback = is_verbose or isinstance(settings, tool_settings.Tf1Settings)
        with (
            contextlib.nullcontext() if wants_traceback else _tensorflow_errors_explained(),
            console.logs_and_progress(logging.DEBUG if is_verbose else logging.INFO, spelled_as_flags) as progress,
        ):
            progress.began = began
            results = action(settings, progress)
        printing.print_results(results or {}, () if is_verbose else progress.main_metrics)

    def _needs_tensorflow(self, settings: Any) -> bool:
        if isinstance(settings, RunSettings):
            return not settings.names_onnx()
        if isinstance(settings, tool_settings.ServeSettings):
            return not is_onnx_export(settings.output_dir)
        if isinstance(settings, tools.EmbedSettings):
            return not is_onnx_export(settings.init_checkpoint)
        return not isinstance(settings, tools.ReportSettings | run_commands.InspectSettings)


@contextlib.contextmanager
def _tensorflow_errors_explained() -> Iterator[None]:
    """A library that is missing or does not suit the GPU shows as the error of whichever operation first needs it."""
    try:
        yield
    except Exception as error:
        tf = sys.modules.get("tensorflow")
        if tf is None or not isinstance(error, tf.errors.OpError):
            raise
        raise RunError(
            f"TensorFlow failed with {type(error).__name__}: {native_logs.gist(error.message)}\n"
            f"--verbose shows the traceback, and the variable {native_logs.LEVEL_VARIABLE}=0 TensorFlow's own log. If "
            "a GPU is at fault, try --nouse_xla, or the CPU with the variable CUDA_VISIBLE_DEVICES=-1."
        ) from error


def _is_verbose(arguments: Sequence[str]) -> bool:
    flag_set = FlagSet(TerminalSettings)
    flag_set.parse(arguments, known_only=True)
    return bool(flag_set.given().get("verbose"))


def _report_settings(arguments: Sequence[str]) -> tools.ReportSettings:
    flag_set = FlagSet(tools.ReportSettings)
    runs = tuple(flag_set.parse(arguments))
    return build(tools.ReportSettings, flag_set.given(), runs=runs)


def _inspect_settings(arguments: Sequence[str]) -> run_commands.InspectSettings:
    if arguments and not arguments[0].startswith("-"):
        arguments = [f"--train_file={arguments[0]}", *arguments[1:]]
    return run_flags.parse(arguments, run_commands.InspectSettings)


COMMANDS = {
    "run": Command(
        "fine-tune, evaluate and predict on a task, or on several",
        "--task_name=TASK --data_dir=DIR --init_checkpoint=MODEL --output_dir=DIR --do_train ...\n"
        "--flagfile=FILE reads flags from a file, one to a line.",
        RunSettings,
        "cli.printing:run",
    ),
    "bam": Command(
        "the same, with BAM's arguments", bam_settings.USAGE, RunSettings, "cli.printing:run", parse=bam_settings.parse
    ),
    "tune": Command(
        "search for better settings within a time",
        "--time_budget=SECONDS FLAGS_OF_THE_RUN\nThe budget is for all trials, and is 1800 unless given.\n"
        "A flag that is given stays as it is. The same command resumes.",
        run_commands.TuneSettings,
        "commands.tune:tune",
    ),
    "tf1": Command(
        "run a TensorFlow 1 script unchanged",
        "[FLAGS] SCRIPT [ITS_FLAGS]\n       bertune tf1 [FLAGS] -m MODULE [ITS_FLAGS]\n"
        "       bertune tf1 --check SCRIPT_OR_FOLDER",
        tool_settings.Tf1Settings,
        "cli.printing:tf1",
        parse=tf1_flags.parse,
    ),
    "inspect": Command(
        "show how a task reads your files, and train nothing",
        "FILE [--task_name=classify] [FLAGS_OF_THE_RUN]",
        run_commands.InspectSettings,
        "cli.printing:inspect",
        parse=_inspect_settings,
        default_task=run_commands.DEFAULT_INSPECTED_TASK,
    ),
    "suggest": Command(
        "write the rows that are most worth labelling next",
        "TEXTS --output_file=SHEET.csv [--rows=100] [--labelled_file=DONE.csv] [--init_checkpoint=RUN]",
        tools.SuggestSettings,
        "commands.suggesting.suggest:suggest",
        bare="input_file",
    ),
    "report": Command(
        "compare runs, with a paired test",
        "RUN RUN...\nEach is compared with the first. A folder of trials counts as their mean; alone, as each.",
        tools.ReportSettings,
        "cli.printing:report",
        parse=_report_settings,
    ),
    "export": Command(
        "write a SavedModel, ONNX, a Hugging Face folder, a TF1 checkpoint or LoRA's adapters",
        "--output_dir=RUN --export_dir=DIR --format=saved_model|onnx|hf|tf1|peft",
        tool_settings.ExportSettings,
        "exporting.formats:export",
        bare="output_dir",
    ),
    "serve": Command(
        "answer requests over HTTP, with a page to try the model",
        "RUN",
        tool_settings.ServeSettings,
        "serving.server:serve",
        bare="output_dir",
    ),
    "generate": Command(
        "continue prompts with Grover or GPT-2",
        "--init_checkpoint=MODEL [--prompt=TEXT | --metadata_fn=PROMPTS --out_fn=JSONL]",
        tools.GenerateSettings,
        "cli.printing:generate",
    ),
    "embed": Command(
        "write a vector for each text",
        "TEXTS --init_checkpoint=MODEL --output_file=VECTORS.npy",
        tools.EmbedSettings,
        "commands.vector_files:embed_file",
        bare="input_file",
    ),
    "extract-features": Command(
        "write each token's vectors",
        "--input_file=TEXT --output_file=JSONL --init_checkpoint=MODEL",
        tools.FeaturesSettings,
        "commands.extract_features:extract_features",
    ),
    "records": Command(
        "write a task's records in numbered jobs, for a large corpus",
        "--num_jobs=N --output_dir=DIR FLAGS_OF_THE_RUN\n"
        "--do_train (the default), --do_eval and --do_predict choose the splits. A run takes --records_dir=DIR.",
        run_commands.RecordsSettings,
        "commands.record_jobs:write_records",
    ),
    "prepare-data": Command(
        "write text as a left-to-right model's records",
        "-input_fn TEXT -base_fn PREFIX -vocab_file VOCAB",
        tools.PrepareDataSettings,
        "commands.prepare_data:prepare_data",
    ),
    "create-pretraining-data": Command(
        "write text as BERT's masked pairs",
        "--input_file=TEXT --output_file=RECORDS --vocab_file=VOCAB",
        tools.PretrainingDataSettings,
        "commands.pretraining_data:create_pretraining_data",
    ),
    "tfrecord-to-hdf5": Command(
        "convert records to MLPerf's format",
        "--tf_input_dir=RECORDS --hdf5_output_dir=HDF5",
        tools.ToHdf5Settings,
        "commands.conversion:convert_to_hdf5",
    ),
    "hdf5-to-tfrecord": Command(
        "convert MLPerf's files to records",
        "--hdf5_input_dir=HDF5 --tf_output_dir=RECORDS",
        tools.ToRecordsSettings,
        "commands.conversion:convert_to_records",
    ),
    "show-records": Command(
        "show any TFRecord's features, count and first rows",
        "RECORDS [--vocab_file=VOCAB]",
        tools.ShowRecordsSettings,
        "cli.printing:show_records",
        bare="input_file",
    ),
    "tpu-check": Command(
        "compile a run's steps for a TPU, without one, and show their memory",
        "--tpu_type=v5e --num_tpu_cores=8 FLAGS_OF_THE_RUN\nNothing is trained or written.",
        run_commands.TpuCheckSettings,
        "cli.printing:tpu_check",
    ),
}
_USAGE = (
    "usage: bertune COMMAND [--flag=value ...]\n\n"
    + "".join(f"  {name:25}{command.summary}\n" for name, command in COMMANDS.items())
    + "\n`bertune COMMAND --help` lists a command's flags; `bertune --version` prints the version."
)
_HELP_FLAGS = {"-h", "-?", "-help", "--help", "--helpshort", "--helpfull"}
_RESUMABLE = ("run", "bam", "tf1", "tune")


def _help_text(name: str, arguments: Sequence[str]) -> str:
    command = COMMANDS[name]
    flag_set = command.flag_set(arguments)
    if "--helpfull" in arguments or not takes_a_run(command.settings_class):
        flags = help_text.of_all_flags(flag_set)
    else:
        task_names = run_flags.named_tasks(arguments, command.settings_class)
        if not task_names and command.default_task:
            task_names = [command.default_task]
        flags = help_text.of_common_flags(flag_set, task_names)
    return f"usage: bertune {name} {command.usage}\n{flags}"


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """So that a terminated run gives up its lock and deletes its temporary files, as an interrupted one does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 when done, 2 for wrong flags or input, 1 for anything else."""
    printing.print_any_text()
    command, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    own_arguments = tf1_flags.own_arguments(arguments) if command == "tf1" else arguments
    try:
        if command in _HELP_FLAGS or command == "help":
            print(_USAGE)
        elif command == "--version":
            print(f"bertune {__version__}")
        elif command in COMMANDS and _HELP_FLAGS & set(own_arguments):
            print(_help_text(command, arguments))
        elif command in COMMANDS:
            with _sigterm_as_interrupt():
                COMMANDS[command](arguments, own_arguments)
        else:
            problem = (
                f"There is no command {command!r}.{did_you_mean(command, COMMANDS)}" if command else "Give a command."
            )
            raise InputError(f"{problem}\n{_USAGE}")
    except BrokenPipeError:
        # A reader such as `head` has seen enough.
        return 1
    except (InputError, RunError, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = ". The disk is full: make room, and the same command resumes." if is_full else ""
        print(f"Error: {as_typed(error)}{remedy}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interrupt:
        remedy = " The same command resumes from the last checkpoint." if command in _RESUMABLE else ""
        print(f"{str(interrupt) or 'Interrupted'}.{remedy}", file=sys.stderr)
        return 1
    return 0
