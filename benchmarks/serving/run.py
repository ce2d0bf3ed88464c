"""MiniLM as an ONNX export: what int8 loses, its speed beside the peers, the serving install, and a server under load.

DATA holds banking77, MRPC and snips. WORK keeps the runs, so that a part can be repeated.
python benchmarks/serving/run.py DATA WORK --peer_python=.venv-peer/bin/python
"""

import argparse
import asyncio
import contextlib
import csv
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from clients import as_bodies, load

REPOSITORY = Path(__file__).parents[2]
CLIENTS = 64


def bertune(*arguments, **flags):
    subprocess.run([sys.executable, "-m", "bertune", *arguments, *(f"--{x}={y}" for x, y in flags.items())], check=True)


def banking_texts(options):
    with (options.data / "banking77/test.csv").open(encoding="utf-8", newline="") as file:
        return [text for text, _ in list(csv.reader(file))[1:]]


def quality(options):
    data, shared = options.data, {"init_checkpoint": "sentence-transformers/all-MiniLM-L6-v2", "eval_batch_size": 32}
    runs = {
        "banking77": ("classify", data / "banking77/train.csv", data / "banking77/test.csv", 2e-4, 4),
        "MRPC": ("MRPC", data / "MRPC/train.tsv", data / "MRPC/dev.tsv", 5e-5, 2),
        "snips": ("tagging", data / "snips/train", data / "snips/test", 2e-4, 2),
    }
    for name, values in runs.items():
        own = dict(
            zip(("task_name", "train_file", "dev_file", "learning_rate", "num_train_epochs"), values, strict=True)
        )
        bertune("run", "--do_train", "--do_eval", "--recipe=none", output_dir=options.work / name, **shared, **own)
        shutil.rmtree(export := options.work / f"{name}-int8", ignore_errors=True)
        bertune("export", output_dir=options.work / name, export_dir=export, format="onnx", quantize="int8")
        scores = json.loads((export / "bertune.json").read_text())["onnx"]["dev"]
        print(name, scores, f"{(export / 'model.onnx').stat().st_size / 1e6:.0f} MB", flush=True)


@contextlib.contextmanager
def side(python, name, folder):
    """Yields a function of a list of calls, each a list of texts, that gives their seconds and labels."""
    command = [python, Path(__file__).with_name("sides.py"), name, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(calls):
            print(json.dumps(calls), file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            # Its threads may spin for a while, and would slow the next side.
            time.sleep(0.1)
            return reply

        ask([["Warm up."] * 40, ["Again."]])
        yield ask


def speed(options):
    if not (published := options.work / "banking77-hf").exists():
        bertune("export", output_dir=options.work / "banking77", export_dir=published, format="hf")
    texts = banking_texts(options)
    kinds = {
        "texts a second": [[texts[n::3]] for n in range(3)],
        "one text": [[[x] for x in texts[n::61]] for n in range(9)],
    }
    with contextlib.ExitStack() as stack:
        sides = {"bertune": stack.enter_context(side(sys.executable, "bertune", options.work / "banking77-int8"))}
        sides |= {
            x: stack.enter_context(side(options.peer_python, x, published)) for x in ("transformers", "onnx", "fused")
        }
        for kind, turns in kinds.items():
            found = [{name: ask(calls) for name, ask in sides.items()} for calls in turns * options.rounds]
            for name in sides:
                rate = statistics.median(len(turn[name][1]) / turn[name][0] for turn in found)
                ratio = statistics.median(turn[name][0] / turn["bertune"][0] for turn in found)
                same = statistics.fmean(
                    x == y for own in found for x, y in zip(own[name][1], own["transformers"][1], strict=True)
                )
                figure = f"{1000 / rate:.2f} ms" if kind == "one text" else f"{rate:.0f}"
                print(f"{kind}, {name}: {figure}; ours is {ratio:.2f} times as fast; {same:.3f} agree", flush=True)


def megabytes(process, kind):
    return int(re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


@contextlib.contextmanager
def server(python, options):
    command = [python, "-m", "bertune", "serve", options.work.resolve() / "banking77-int8", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=options.work) as process:
        try:
            yield process, int(re.search(r":(\d+)/", process.stderr.readline())[1])
        finally:
            process.terminate()


def install(options):
    """As docs/exports.md has it."""
    python = (folder := options.work.resolve() / "serving-venv") / "bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    for arguments in (["-r", "requirements-serving.txt"], ["--no-deps", "."]):
        subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True, cwd=REPOSITORY)
    size = sum(path.lstat().st_size for path in folder.rglob("*"))
    print(f"The environment, with pip: {size / 1e6:.0f} MB", flush=True)
    for _ in range(5):
        began = time.perf_counter()
        with server(python, options) as (process, port):
            (body,) = as_bodies(["Where is my card?"], 1)
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/predict", body, {"Content-Type": "application/json"}
            )
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
            print(
                f"First answer: {time.perf_counter() - began:.2f} s, {megabytes(process, 'VmHWM'):.0f} MB", flush=True
            )


def under_load(options):
    from bertune import Predictor

    texts, export = banking_texts(options), options.work / "banking77-int8"
    predictor = Predictor.load(export)
    alone = [predictor.predict(text) for text in texts]
    # The file is sorted by label, and real requests are not.
    order = [number for start in range(77) for number in range(start, len(texts), 77)]
    texts, alone = [texts[number] for number in order], [alone[number] for number in order]
    with server(sys.executable, options) as (process, port), side(sys.executable, "bertune", export) as in_batches:
        for size in (1, 8):
            shares, gaps, changed = [], [], []
            for _ in range(3 * options.rounds):
                batch_seconds, began = in_batches([texts])[0], time.perf_counter()
                replies, lost = asyncio.run(load(port, as_bodies(texts, size), CLIENTS))
                shares.append(batch_seconds / (seconds := time.perf_counter() - began))
                answers = [x for _, reply in sorted(replies) for x in json.loads(reply)["predictions"]]
                for answer, own in zip(answers, alone, strict=True):
                    gaps.append(max(abs(x - own["probabilities"][name]) for name, x in answer["probabilities"].items()))
                    changed.append(answer["label"] != own["label"])
                memory = megabytes(process, "VmRSS")
                print(f"  {len(texts) / seconds:.0f} a second, {shares[-1]:.2f}, {memory:.0f} MB, {lost} lost")
            print(f"{size} to a request: {statistics.median(shares):.2f} of batch throughput.", end=" ")
            print(f"Probabilities differ by {statistics.fmean(gaps):.4f}, at most {max(gaps):.3f}.", end=" ")
            print(f"{statistics.fmean(changed):.2%} of the labels differ.", flush=True)
        replies, lost = asyncio.run(load(port, as_bodies(texts * 9, 1), CLIENTS, during=process.terminate))
        print(f"SIGTERM: {len(replies)} answered, {lost} lost, exit status {process.wait()}")


PARTS = {part.__name__: part for part in (quality, speed, install, under_load)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer_python", help="for speed: it needs PyTorch, Transformers, onnx and onnxruntime")
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    parsed = parser.parse_args()
    for part in parsed.parts:
        PARTS[part](parsed)
