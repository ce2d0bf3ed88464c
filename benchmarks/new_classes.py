"""What a Banking77 model loses of its 75 classes when two are added with ten rows of each of the 77.

python benchmarks/new_classes.py FOLDER, where that holds train.csv and test.csv.
"""

import collections
import csv
import sys
import tempfile
from pathlib import Path

from bertune import Predictor
from bertune.cli import main

MODEL = "google/bert_uncased_L-2_H-128_A-2"
ROWS_OF_EACH = 10


def train(folder: Path, rows: list[list[str]], *flags: str) -> Predictor:
    with folder.with_suffix(".csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text", "label"], *rows])
    command = [
        "run",
        "--do_train",
        "--task_name=classify",
        "--recipe=none",
        f"--train_file={file.name}",
        f"--output_dir={folder}",
    ]
    assert main([*command, *flags]) == 0
    return Predictor.load(folder)


def accuracy(predictor: Predictor, rows: list[list[str]]) -> float:
    answers = predictor.predict([text for text, _ in rows])
    return sum(answer["label"] == label for answer, (_, label) in zip(answers, rows, strict=True)) / len(rows)


def measure(data: Path, folder: Path) -> None:
    rows, test = (list(csv.reader((data / name).open(newline="")))[1:] for name in ("train.csv", "test.csv"))
    by_label = collections.defaultdict(list)
    for row in rows:
        by_label[row[1]].append(row)
    new = list(by_label)[-2:]
    old_rows = [row for row in rows if row[1] not in new]
    parent = train(
        folder / "parent", old_rows, f"--init_checkpoint={MODEL}", "--learning_rate=5e-4", "--num_train_epochs=5"
    )
    few = [row for own in by_label.values() for row in own[:ROWS_OF_EACH]]
    child = train(
        folder / "child", few, f"--init_checkpoint={folder / 'parent'}", "--learning_rate=2e-4", "--num_train_epochs=5"
    )
    old_test, new_test = ([row for row in test if (row[1] in new) == is_new] for is_new in (False, True))
    print(f"Old classes: {accuracy(parent, old_test):.3f} before, and {accuracy(child, old_test):.3f} after.")
    print(f"New classes: {accuracy(child, new_test):.3f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1]), Path(scratch))
