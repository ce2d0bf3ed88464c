"""Unlabelled rows, the classes' names and `bertune suggest`, with MiniLM and no tuning flag.

    python benchmarks/few_labels.py DATA WORK rows:banking77:5:1 names:clinc150:1 suggested:banking77:385:1

DATA holds banking77/, clinc150/, SST-2/, tnews/, atis/ and snips/. A case is one of these, and ends in its draw:

    rows:SET:K:DRAW        K labelled rows of each class
    names:SET:DRAW         no labelled row
    suggested:SET:N:DRAW   N rows that `suggest` chose in three rounds
    random:SET:N:DRAW      N random rows

The other training rows are unlabelled. `rows-alone` and the like leave them out, and the two then get a paired test.
A run is given the test texts only to predict. Finished cases in WORK are kept, and all are shown at the end.
"""

import argparse
import collections
import csv
import json
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

from scipy.stats import binomtest

MINILM, MULTILINGUAL = "all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"
# SST-2's 67,349 phrases are sampled.
_MOST_ROWS = {"SST-2": 5000}


def table(path, **options):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, **options))[1:]


def intents(folder):
    """Less ATIS's few rows that have two intents, and the prefix that all of its intents have."""
    rows = zip(*((folder / name).read_text().splitlines() for name in ("seq.in", "label")), strict=True)
    return [(text, label.removeprefix("atis_")) for text, label in rows if "#" not in label]


def read(data, name):
    """The training rows and the test rows, each a text and its label."""
    folder = data / name
    if name == "banking77":
        return table(folder / "train.csv"), table(folder / "test.csv")
    if name == "clinc150":
        splits = json.loads((folder / "data_full.json").read_text())
        return splits["train"], splits["test"]
    if name == "SST-2":
        return [table(folder / f"{x}.tsv", delimiter="\t", quoting=csv.QUOTE_NONE) for x in ("train", "dev")]
    if name in ("atis", "snips"):
        return [intents(folder / split) for split in ("train", "test")]
    files = (["train_few_all", "dev_few_all"], ["test_public"])
    rows = ([json.loads(line) for x in own for line in (folder / f"{x}.json").open()] for own in files)
    return [[(row["sentence"], row["label_desc"]) for row in own] for own in rows]


def write(path, header, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def bertune(folder, command, *arguments, **flags):
    """Returns the seconds that it took, by the clock and of the processor."""
    arguments = [*arguments, *(f"--{name}={value}" for name, value in flags.items())]
    began = os.times()
    with (folder / "log").open("a") as log:
        subprocess.run([sys.executable, "-m", "bertune", command, *arguments], check=True, stdout=log, stderr=log)
    took = os.times_result(now - then for now, then in zip(os.times(), began, strict=True))
    return {"seconds": took.elapsed, "cpu_seconds": took.children_user + took.children_system}


def suggested_rows(folder, texts, train, count, flags):
    """The data set's labels stand in for the person who fills the sheets."""
    answers, rows = {text.strip(): label for text, label in train}, []
    folder.mkdir(exist_ok=True)
    for number in range(3):
        sheet, more = folder / f"sheet_{number}.csv", (count - len(rows)) // (3 - number)
        done = {"labelled_file": write(folder / "labelled.csv", ["text", "label"], rows)} if rows else {}
        if not sheet.exists():
            bertune(folder, "suggest", texts, output_file=sheet, rows=more, **flags, **done)
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            rows += [(row["text"], answers[row["text"].strip()]) for row in csv.DictReader(file)]
    return rows


def run_case(data, folder, model, kind, name, *numbers):
    *size, draw = map(int, numbers)
    kind, is_alone, _ = kind.partition("-alone")
    train, test = read(data, name)
    train = random.Random(draw).sample(train, len(train))[: _MOST_ROWS.get(name)]
    labels = sorted({label for _, label in train})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "labels.txt").write_text("\n".join(labels))
    model = model or (MULTILINGUAL if name == "tnews" else MINILM)
    flags = {"init_checkpoint": f"sentence-transformers/{model}", "labels_file": folder / "labels.txt", "seed": draw}
    texts = write(folder / "texts.csv", ["text"], [row[:1] for row in train])
    rows = []
    if kind == "rows":
        rows = [row for label in labels for row in [x for x in train if x[1] == label][: size[0]]]
    elif kind == "random":
        rows = train[: size[0]]
    elif kind == "suggested":
        rows = suggested_rows(folder.with_name(folder.name.replace("-alone", "")), texts, train, size[0], flags)
    elif kind != "names":
        sys.exit(f"There is no case {kind}.")
    if rows:
        flags["train_file"] = write(folder / "train.csv", ["text", "label"], rows)
    if not is_alone:
        flags["unlabelled_file"] = texts
    flags["predict_from_file"] = write(folder / "test.csv", ["text"], [row[:1] for row in test])
    times = bertune(
        folder, "run", "--do_train", "--do_predict", task_name="classify", output_dir=folder / "run", **flags
    )
    answers = [json.loads(line)["label"] for line in (folder / "run/predictions.jsonl").open()]
    guessing = json.loads((folder / "run/run.json").read_text())["notes"].get("guessing", {})
    is_right = [answer == label for answer, (_, label) in zip(answers, test, strict=True)]
    (folder / "result.json").write_text(json.dumps({**times, "is_right": is_right, **guessing}))


def show(work):
    results = {path.parent.name: json.loads(path.read_text()) for path in sorted(work.glob("*/result.json"))}
    by_case = collections.defaultdict(list)
    for name, result in results.items():
        by_case[name.rpartition("_")[0]].append(result)
    for case, own in by_case.items():
        scores = [statistics.fmean(result["is_right"]) for result in own]
        each, guessed = ", ".join(f"{score:.4f}" for score in scores), [result.get("guessed") for result in own]
        seconds = [(round(result["seconds"]), round(result.get("cpu_seconds", 0))) for result in own]
        print(f"{case}: {statistics.fmean(scores):.4f} ({each}); seconds and CPU seconds {seconds}; guessed {guessed}")
    for alone_name, alone in results.items():
        if "-alone" in alone_name and (result := results.get(name := alone_name.replace("-alone", ""))):
            pairs = collections.Counter(zip(result["is_right"], alone["is_right"], strict=True))
            won, lost = pairs[True, False], pairs[False, True]
            chance = binomtest(won, won + lost).pvalue if won + lost else 1
            print(f"{name}: the unlabelled rows win {won} answers and lose {lost}, p = {chance:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--model", help="another of sentence-transformers, such as all-mpnet-base-v2")
    options = parser.parse_intermixed_args()
    for case in options.cases:
        folder = options.work / "_".join(filter(None, [options.model, *case.split(":")]))
        if not (folder / "result.json").exists():
            run_case(options.data, folder, options.model, *case.split(":"))
    show(options.work)


if __name__ == "__main__":
    main()
