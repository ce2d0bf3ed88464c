"""Public data sets, straight from the files that their makers published."""

import json

import pytest

from bertune.processors import Split
from tests import support


def clinc_files(data, folder):
    lists = support.read_json(data / "clinc150/data_full.json")
    for name, rows in lists.items():
        support.write_lines(folder / f"{name}.jsonl", map(json.dumps, rows))
    return folder


SETS = {
    "wnut17": ("tagging", ["wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"], [3394, 1009, 1287]),
    "atis": ("joint", ["train", "dev", "test"], [4478, 500, 893]),
    "tnews": ("classify", ["train_few_all.json", "dev_few_all.json", "test_public.json"], [1185, 1098, 2010]),
    "thucnews-titles": ("classify", ["dev.txt", "test.txt", "test.txt"], [10000, 10000, 10000]),
    "clinc150": ("classify", ["train.jsonl", "val.jsonl", "test.jsonl"], [15000, 3000, 4500]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", support.some_long(SETS, "thucnews-titles", "clinc150"))
def test_a_short_run_reads_trains_and_predicts_every_row(bertune, shared, job, tmp_path, name):
    task, files, counts = SETS[name]
    data = clinc_files(shared / "data", tmp_path) if name == "clinc150" else shared / "data" / name
    job |= {split.file_flag: data / file for split, file in zip(Split, files, strict=True)}
    job |= {
        "task_name": task,
        "data_dir": None,
        "max_seq_length": 64,
        "eval_batch_size": 256,
        "predict_batch_size": 256,
    }
    bertune("--do_train", "--do_eval", "--do_predict", **job)
    inputs = support.read_json(job["output_dir"] / "run.json")["inputs"]
    assert [inputs[split.title]["examples"] for split in Split] == counts
    assert support.read_json(job["output_dir"] / "eval_results.json")["num_examples"] == counts[1]
    assert len(support.read_json_lines(job["output_dir"] / "predictions.jsonl")) == counts[2]


@pytest.mark.parametrize(
    ("task", "file", "rows", "labels"),
    [
        ("classify", "banking77/train.csv", 10003, 77),
        ("classify", "MRPC/dev.tsv", 408, 2),
        ("multilabel", "goemotions/dev.tsv", 5426, 28),
        ("joint", "snips/train", 13084, 7),
    ],
)
def test_quotation_marks_and_line_breaks_change_no_count(shared, task, file, rows, labels):
    processor = support.prepared(task, train_file=shared / "data" / file)
    assert sum(1 for _ in processor.read_examples(Split.TRAIN, processor.setup.inputs)) == rows
    assert len(processor.describe()["labels"]) == labels


def test_the_out_of_scope_lists_of_clinc150_load(shared, tmp_path):
    folder = clinc_files(shared / "data", tmp_path)
    for name, rows in (("oos_train", 100), ("oos_val", 100), ("oos_test", 1000)):
        files = {"train_file": folder / "val.jsonl", "dev_file": folder / f"{name}.jsonl"}
        processor = support.prepared("classify", **files, allow_unseen_labels=True)
        assert [x.label for x in processor.read_examples(Split.DEV, processor.setup.inputs)] == ["oos"] * rows
