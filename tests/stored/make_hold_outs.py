"""Stores a tiny run for each way in which a release held a dev set out, with the numbers that it gives.

Run it at a release's commit, from the repository's root, and name a folder that is not there yet:

    python -m tests.stored.make_hold_outs tests/stored/v1/hold-outs

As in `make_heads`, each folder has a `run/` that stopped short of its last step, and `release.json`. The files in
`data/` have what a later release may read or divide otherwise: copies of rows, a footer, and labels that look alike.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests import support
from tests.stored.make_heads import SIZES, STORED_STEP, TRAINING, bertune, stop_early
from tests.task_data import FILES, MOODS, slots

ROWS = support.sentences(40, 7)
# Each of the first ten is there twice.
WITH_COPIES = ROWS + ROWS[:10]
LABELS = ["sad", "glad", "Glad", "-1"]

RUNS = {
    "classify": {"task_name": "classify", "train_file": "data/labels.tsv"},
    "recipe": {"task_name": "classify", "train_file": "data/labels.tsv", "recipe": "auto"},
    "fold": {"task_name": "classify", "train_file": "data/labels.tsv", "dev_fold": "2/3"},
    "child": {"task_name": "classify", "train_file": "data/more.tsv", "init_checkpoint": "classify/run"},
    "regress": {"task_name": "regress", "train_file": "data/numbers.tsv"},
    "multilabel": {
        "task_name": "multilabel",
        "train_file": "data/marks.tsv",
        "labels_file": "data/marks.txt",
        "tune_threshold": True,
    },
    "tagging": {"task_name": "tagging", "train_file": "data/bare.conll"},
    "embed": {"task_name": "embed", "train_file": "data/embed/train.tsv"},
    "mlm": {"task_name": "mlm", "train_file": "data/lines.txt"},
    "squad": {"task_name": "squad", "train_file": "data/questions.json", "dev_fraction": 0.3},
    "rank": {"task_name": "rank", "data_dir": "data/rank", "dev_fraction": 0.3, "loss_type": "pairwise"},
    "mixture": {"tasks_file": "data/tasks.json"},
}


def write_table(name, header, rows):
    support.write_lines(Path("data", name), [header, *(f"{text}\t{label}" for text, label in rows)])


def write_questions():
    (whole,) = FILES["squad"]("train", WITH_COPIES)["train.json"]
    content = json.loads(whole)
    for paragraph in content["data"][0]["paragraphs"][::3]:
        paragraph["qas"][0] |= {"answers": [], "is_impossible": True}
    support.write_json(Path("data/questions.json"), content)


def write_data():
    labelled = [(text, LABELS[label + 2 * (n % 5 == 0)]) for n, (text, label) in enumerate(WITH_COPIES)]
    write_table("labels.tsv", "text\tlabel", labelled)
    write_table("more.tsv", "text\tlabel", [*labelled, *((x, MOODS[y]) for x, y in support.sentences(30, 8))])
    write_table("numbers.tsv", "text\tscore", [*WITH_COPIES, ("Total", sum(label for _, label in WITH_COPIES))])
    write_table("marks.tsv", "text\ttags", [(x, ["0", "1,2", "0,2"][y + len(x) % 2]) for x, y in WITH_COPIES])
    support.write_lines(Path("data/marks.txt"), ["sad", "keen", "glad"])
    bare = (
        [*(f"{a}\t{b.removeprefix('B-')}" for a, b in zip(x.split(), slots(x, y), strict=True)), ""] for x, y in ROWS
    )
    support.write_lines(Path("data/bare.conll"), [line for sentence in bare for line in sentence])
    support.write_lines(Path("data/lines.txt"), [text for text, _ in WITH_COPIES])
    write_questions()
    for task, rows in (("embed", WITH_COPIES), ("rank", support.sentences(64, 1))):
        for name, lines in FILES[task]("train", rows).items():
            support.write_lines(Path("data", task, name), lines)
    Path("data/rank/train.tsv").rename("data/rank/queries.tsv")
    support.write_json(Path("data/tasks.json"), {"moods": RUNS["classify"], "slots": RUNS["tagging"]})


def write_run(name, flags):
    run = Path(name, "run")
    training = {"init_checkpoint": "bert/bert_model.ckpt", **TRAINING, "throttle_secs": 10**6, **flags}
    bertune("--do_train", "--do_eval", output_dir=run, **training)
    seen = Path(run, "seen_texts.npz").read_bytes() if Path(run, "seen_texts.npz").exists() else None
    stop_early(run)
    if seen:
        Path(run, "seen_texts.npz").write_bytes(seen)
    # A run names its training files from the root of the disk.
    Path(run, "run.json").write_text(Path(run, "run.json").read_text().replace(f"{Path.cwd()}/", ""))

    copy = support.copy_folder(run, Path("copies", name))
    data = {flag: flags[flag] for flag in ("data_dir", "tasks_file") if flag in flags}
    bertune("--do_eval", output_dir=copy, **data)
    release = {"data_flags": data, "eval_results": support.read_json(copy / "eval_results.json")}
    release["first_dev_sha256"] = support.read_json(copy / "run.json")["inputs"]["dev"]["sha256"]
    del training["init_checkpoint"]
    bertune("--do_train", "--do_eval", output_dir=copy, **training)
    release |= {"training_flags": training, "resumed_losses": support.losses(copy)}
    assert len(release["resumed_losses"]) == TRAINING["num_train_steps"] - STORED_STEP
    Path(name, "release.json").write_text(json.dumps(release, indent=1) + "\n")


def make(target):
    if target.exists():
        raise SystemExit(f"{target} is there already, and stored folders are never written again. Name a new one.")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_data()
        support.write_model(Path("bert"), **SIZES | {"num_hidden_layers": 1})
        for name, flags in RUNS.items():
            write_run(name, flags)
        for name in ("data", *RUNS):
            shutil.copytree(name, target / name)


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
