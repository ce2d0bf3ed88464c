"""Runs programs side by side, one at a time, so that a machine whose speed drifts slows them all alike."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

_POLL_SECONDS = 0.005


class Finished(NamedTuple):
    """`seconds` are those of its own turns."""

    printed: str
    seconds: float


def take_turns(commands: dict[str, list], longest_turn: float = float("inf")) -> dict[str, Finished]:
    """A turn ends when the program stops itself, as `common.Stopwatch` does, or after `longest_turn` seconds."""
    # Or TensorFlow would take all of a GPU's memory from the others.
    environment = {**os.environ, "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    processes, seconds, finished = {}, dict.fromkeys(commands, 0.0), {}
    with contextlib.ExitStack() as stack:
        files = {name: [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)] for name in commands}
        while waiting := [name for name in commands if name not in finished]:
            for name in waiting:
                began, (output, errors) = time.time(), files[name]
                if name in processes:
                    os.kill(processes[name].pid, signal.SIGCONT)
                else:
                    environment["BENCH_BEGAN"] = str(began)
                    processes[name] = subprocess.Popen(commands[name], stdout=output, stderr=errors, env=environment)
                    stack.callback(processes[name].kill)
                status = _end_of_turn(processes[name].pid, began + longest_turn)
                seconds[name] += time.time() - began
                if not os.WIFSTOPPED(status):
                    processes[name].returncode = os.waitstatus_to_exitcode(status)
                    if status:
                        sys.exit(f"{_text(errors)}{name} ended with code {processes[name].returncode}.")
                    finished[name] = Finished(_text(output), seconds[name])
    return finished


def _end_of_turn(pid: int, deadline: float) -> int:
    while time.time() < deadline < float("inf"):
        if (changed := os.waitpid(pid, os.WUNTRACED | os.WNOHANG))[0]:
            return changed[1]
        time.sleep(_POLL_SECONDS)
    if deadline < float("inf"):
        os.kill(pid, signal.SIGSTOP)
    return os.waitpid(pid, os.WUNTRACED)[1]


def _text(file) -> str:
    file.seek(0)
    return file.read()
