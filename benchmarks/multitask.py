"""Single tasks, a mixture and a taught mixture on GLUE, and distillation from few labels on Banking77.

DIR holds RTE/, MRPC/, STS-B/ and banking77/. Stopped, it resumes. It prints Markdown tables.
"""

import argparse
import collections
import csv
import json
import random
import subprocess
import sys
from pathlib import Path

CONFIGS = Path(__file__).parent.parent / "configs"
GLUE = {"rte": ("RTE", "eval_accuracy"), "mrpc": ("MRPC", "eval_accuracy"), "sts-b": ("STS-B", "eval_spearman")}
LABELLED_PER_CLASS = 10


def run(recipe: str, output_dir: Path, **flags: object) -> Path:
    arguments = [f"--{name}={value}" for name, value in {**flags, "output_dir": output_dir}.items()]
    command = [sys.executable, "-m", "bertune", "run", f"--flagfile={CONFIGS / recipe}.flags", *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return output_dir


def cell(folder: Path, task: str, metric: str) -> str:
    spread = json.loads((folder / "results.json").read_text())["tasks"][task][metric]
    return f"{100 * spread['mean']:.1f} ± {100 * spread['std']:.1f}"


def glue(data_dir: Path, out: Path) -> None:
    alone = {
        task: run("multitask", out / task, task_name=task, data_dir=data_dir / name, write_distill_outputs=True)
        for task, (name, _) in GLUE.items()
    }
    teachers = ",".join(f"{task}={folder}" for task, folder in alone.items())
    rows = {
        "Single-task": alone,
        "Multi-task": dict.fromkeys(GLUE, run("multitask", out / "mixed", data_dir=data_dir)),
        "Multi-task, annealed teachers": dict.fromkeys(
            GLUE, run("multitask", out / "taught", data_dir=data_dir, teachers=teachers)
        ),
    }
    print("| | RTE accuracy | MRPC accuracy | STS-B Spearman |\n|---|---|---|---|")
    for title, folders in rows.items():
        print(f"| {title} | {' | '.join(cell(folders[task], task, metric) for task, (_, metric) in GLUE.items())} |")


def banking(data_dir: Path, out: Path) -> None:
    with (data_dir / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    random.Random(0).shuffle(rows)
    seen, labelled, unlabelled = collections.Counter(), [["text", "category"]], [["text"]]
    for text, label in rows:
        seen[label] += 1
        if seen[label] <= LABELLED_PER_CLASS:
            labelled.append([text, label])
        else:
            unlabelled.append([text])
    for name, own in (("labelled", labelled), ("unlabelled", unlabelled)):
        with (out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(own)
    files = {"train_file": out / "labelled.csv", "dev_file": data_dir / "banking77/test.csv"}
    teacher = run("teacher", out / "teacher", **files, unlabelled_file=out / "unlabelled.csv")
    alone = run("student", out / "alone", **files)
    student = run("student", out / "student", **files, unlabelled_file=out / "unlabelled.csv", teachers=teacher)
    accuracy = json.loads((teacher / "eval_results.json").read_text())["eval_accuracy"]
    print(f"\n| Model | Accuracy |\n|---|---|\n| MiniLM, the teacher (one run) | {100 * accuracy:.1f} |")
    for title, folder in (("BERT-Tiny on the labels alone", alone), ("BERT-Tiny, distilled", student)):
        print(f"| {title} | {cell(folder, 'classify', 'eval_accuracy')} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, default=Path("output/multitask"))
    options = parser.parse_args()
    options.output_dir.mkdir(parents=True, exist_ok=True)
    glue(options.data_dir, options.output_dir)
    banking(options.data_dir, options.output_dir)
