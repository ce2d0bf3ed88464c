"""The report at full size: its list of wrong labels, its explanations, and a page of 100,000 dev rows.

DATA holds banking77. It needs Chromium and Playwright: python benchmarks/diagnosis.py DATA WORK
"""

import argparse
import csv
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

TINY = "google/bert_uncased_L-2_H-128_A-2"


def run(folder, *arguments, **flags):
    flags = {
        "task_name": "classify",
        "init_checkpoint": TINY,
        "output_dir": folder,
        "eval_batch_size": 64,
        "recipe": "none",
    } | flags
    command = [sys.executable, "-m", "bertune", "run", "--do_train", *arguments]
    subprocess.run([*command, *(f"--{name}={value}" for name, value in flags.items())], check=True)


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))[1:]


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text", "label"), *((n, *row) for n, row in enumerate(rows))])
    return path


def wrong_labels(data, work):
    rows, chance = read(data / "banking77/train.csv"), random.Random(0)
    labels, swapped = sorted({label for _, label in rows}), chance.sample(range(len(rows)), len(rows) // 20)
    for number in swapped:
        rows[number][1] = chance.choice([label for label in labels if label != rows[number][1]])
    flags = {"num_folds": 3, "learning_rate": 5e-4, "num_train_epochs": 5}
    run(work / "folds", train_file=write(work / "swapped.csv", rows), **flags)
    listed = {int(row[0]) for row in read(work / "folds/likely_wrong_labels.csv")[: len(swapped)]}
    print(f"Of the first {len(swapped)} rows listed, {len(listed & set(swapped))} are swapped ones.", flush=True)


def one_word(data, work):
    """Each query gets a colour at a random place, and that is its label."""
    from bertune import Predictor

    for colours in (["purple", "yellow"], ["purple", "yellow", "orange", "crimson"]):
        chance, rows, folder = random.Random(0), [], work / f"colours-{len(colours)}"
        for text, _ in chance.sample(read(data / "banking77/train.csv"), 1500):
            words, colour = text.split(), chance.choice(colours)
            words.insert(chance.randint(0, len(words)), colour)
            rows.append((" ".join(words), colour))
        run(folder, train_file=write(work / "colours.csv", rows[:1000]), learning_rate=5e-4)
        answers = Predictor.load(folder).explain(text for text, _ in rows[1000:])
        first = sum(x["words"][0]["text"] == colour for x, (_, colour) in zip(answers, rows[1000:], strict=True))
        print(f"Of {len(colours)} colours, the deciding one is first in {first} of {len(answers)} texts.", flush=True)


def large_page(data, work):
    """The worst case: nearly every row is an error, and 200 labels fill the matrix."""
    from playwright.sync_api import sync_playwright

    chance = random.Random(0)
    queries = [text for text, _ in chance.sample(read(data / "banking77/train.csv"), 200)]
    # The model learns a label for each query, so it gives all 200. The dev rows' labels are random.
    learned = [(f"{text} <b>{n}", f"label_number_{label}") for label, text in enumerate(queries) for n in range(10)]
    rows = [(f"{chance.choice(queries)} <b>{n}", f"label_number_{chance.randrange(200)}") for n in range(100_000)]
    files = {"train_file": write(work / "few.csv", learned), "dev_file": write(work / "many.csv", rows)}
    run(work / "large", "--do_eval", **files, learning_rate=5e-4, num_train_epochs=12)
    path, report = work.resolve() / "large/report.html", json.loads((work / "large/report.json").read_text())
    cells = sum(map(len, report["label_groups"][0]["matrix"]["rows"]))
    print(f"{path.stat().st_size / 1e6:.1f} MB, with {report['errors']['count']:,} errors and {cells:,} filled cells.")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        for _ in range(3):
            page, began = browser.new_page(), time.perf_counter()
            page.goto(path.as_uri())
            page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
            print(f"It opens in {time.perf_counter() - began:.2f} s, with {page.text_content('#found')} errors.")
            page.close()


PARTS = {part.__name__: part for part in (wrong_labels, one_word, large_page)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parsed = parser.parse_args()
    parsed.work.mkdir(exist_ok=True, parents=True)
    for part in parsed.parts:
        PARTS[part](parsed.data, parsed.work)
