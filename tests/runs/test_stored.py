"""What earlier releases wrote still opens. Never write these folders again: add one for each new format."""

import numpy as np
import pytest

from bertune import Predictor
from bertune.processors import Split, TaskSetup, create_processor
from tests import support

STORED_HEADS = support.REPOSITORY / "tests/stored/v1/heads"
# They are named here, and not found on the disk, so that a lost folder fails its test.
HEADS = [
    *("classification", "regression", "multi-label", "tagging", "marking", "joint", "span", "candidate-spans"),
    *("ranking-pointwise", "ranking-pairwise", "ranking-joined", "stacked-vectors"),
    *("next-token-grover", "next-token-gpt2", "masked-token", "pretraining", "student", "mixture"),
]
STORED_HOLD_OUTS = support.REPOSITORY / "tests/stored/v1/hold-outs"
HOLD_OUTS = [
    *("classify", "recipe", "fold", "child", "regress", "multilabel", "tagging"),
    *("embed", "mlm", "squad", "rank", "mixture"),
]


@pytest.fixture
def stored(tmp_path):
    return support.copy_folder(support.REPOSITORY / "tests/stored/v1", tmp_path / "v1")


def test_a_stored_run_predicts_as_it_did(bertune, stored):
    before = support.probabilities(stored / "out")
    bertune("--do_eval", "--do_predict", output_dir=stored / "out", data_dir=stored / "data")
    np.testing.assert_allclose(support.probabilities(stored / "out"), before, atol=1e-5)


def test_a_stored_onnx_export_answers_and_is_calibrated_as_it_was():
    folder = support.REPOSITORY / "tests/stored/v1/onnx"
    release = support.read_json(folder / "release.json")
    predictor = Predictor.load(folder / "export", min_precision=release["min_precision"])
    # The release gave a blank text a label. Its probabilities still stand.
    for_a_blank = {"label": None, "abstained": True, "note": "blank text"}
    pairs = zip(release["inputs"], release["answers"], strict=True)
    expected = [answer | for_a_blank if given == "" else answer for given, answer in pairs]
    answers = predictor.predict(release["inputs"])
    assert all(x.pop("likeliest_label") == max(x["probabilities"], key=x["probabilities"].get) for x in answers)
    support.assert_close(answers, expected)


def test_a_stored_run_trains_on_from_stored_shards(bertune, stored):
    flags = {"num_train_steps": 6, "train_batch_size": 8, "learning_rate": 0.01, "records_dir": stored / "shards"}
    assert "model.ckpt-4." in bertune("--do_train", output_dir=stored / "out", log_every_n_steps=1, **flags)
    # These are the release's losses at steps 5 and 6. The log's first line was stored with the run.
    assert support.losses(stored / "out")[1:] == pytest.approx([0.7128744, 0.7015581], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("head", HEADS)
def test_a_stored_head_answers_and_resumes_as_at_its_release(bertune, tmp_path, monkeypatch, head):
    release = support.read_json(STORED_HEADS / head / "release.json")
    run = support.copy_folder(STORED_HEADS / head / "run", tmp_path / "run")
    export = support.copy_folder(STORED_HEADS / head / "export", tmp_path / "export")
    # The stored flags name their files from the current folder.
    support.copy_folder(STORED_HEADS / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)

    predictor = Predictor.load(export)
    for call in release["export_calls"]:
        support.assert_close(predictor.predict(call["inputs"], call["task"]), call["answers"])

    bertune("--do_eval", "--do_predict", output_dir=run, **release["data_flags"])
    results = support.read_json(run / "eval_results.json")
    # A later release may add metrics.
    support.assert_close({name: results[name] for name in release["eval_results"]}, release["eval_results"])
    for name, predictions in release["predictions"].items():
        unmarked = [
            {key: x for key, x in own.items() if key != "truncated"} for own in support.read_json_lines(run / name)
        ]
        support.assert_close(unmarked, predictions)

    # The first loss depends on the batch and the dropout masks, and the later ones on the optimizer's state too.
    bertune("--do_train", output_dir=run, **release["data_flags"], **release["training_flags"])
    assert support.losses(run) == pytest.approx(release["resumed_losses"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", HOLD_OUTS)
def test_a_stored_run_keeps_its_held_out_rows_and_its_settings(bertune, tmp_path, monkeypatch, name):
    release = support.read_json(STORED_HOLD_OUTS / name / "release.json")
    run = support.copy_folder(STORED_HOLD_OUTS / name / "run", tmp_path / "run")
    support.copy_folder(STORED_HOLD_OUTS / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)

    bertune("--do_eval", output_dir=run, **release["data_flags"])
    assert support.read_json(run / "run.json")["inputs"]["dev"]["sha256"] == release["first_dev_sha256"]
    results = support.read_json(run / "eval_results.json")
    # The release chose this task's threshold anew whenever it scored.
    names = ["eval_loss", "num_examples"] if name == "squad" else release["eval_results"]
    support.assert_close(*({name: own[name] for name in names} for own in (results, release["eval_results"])))

    bertune("--do_train", "--do_eval", output_dir=run, **release["training_flags"])
    assert support.losses(run) == pytest.approx(release["resumed_losses"], abs=1e-4)


@pytest.mark.parametrize(
    ("task", "file", "labels", "expected"),
    [
        ("multilabel", "hash-joined-labels/export.csv", ["device#billing"], ("label", ["device#billing"])),
        ("multilabel", "label-studio-choices/export.csv", [], ("label", ['"billing"]}', '{"choices": ["device"'])),
        ("multilabel", "xlsx-merged-labels/train.xlsx", [], ("label", [])),
        ("tagging", "span-second-label/export.json", [], ("tags", ["O", "O", "O", "B-LOC", "O"])),
        ("embed", "embed-unread-negatives/train.csv", [], ("negative", None)),
        ("embed", "embed-positive-lists/train.jsonl", [], ("text", "Can I pay later?")),
    ],
)
def test_a_run_of_an_earlier_release_goes_on_with_the_rows_that_it_had(shared, task, file, labels, expected):
    inputs, processor = support.inputs(train_file=shared / "cases" / file), create_processor(task)
    processor.prepare(TaskSetup(inputs, support.encoder(), {"head": task, "labels": labels}, True, False))
    third = list(processor.read_examples(Split.TRAIN, inputs))[2]
    assert getattr(third, expected[0]) == expected[1]
