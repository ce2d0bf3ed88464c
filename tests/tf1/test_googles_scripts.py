"""The scripts of the package bert-tensorflow, unchanged, against the outputs that they gave on the real Estimator."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

from tests import support
from tests.pipeline.test_reference_classifier import assert_same_results, read_examples, read_results

pytestmark = pytest.mark.slow

DRIVER = Path(__file__).with_name("as_the_reference.py")
TRAINING = {"do_train": True, "learning_rate": 1e-3, "num_train_epochs": 20, "warmup_proportion": 0.1}


@pytest.fixture
def model(shared):
    folder = shared / "reference/model"
    files = {"vocab_file": "vocab.txt", "bert_config_file": "bert_config.json", "init_checkpoint": "bert_model.ckpt"}
    return {flag: folder / name for flag, name in files.items()}


@pytest.fixture
def script(start):
    return lambda name, **flags: start(flags, command=["tf1", "-m", f"bert.{name}"]).ends_with(0)


def losses(log):
    return [float(x) for x in re.findall(r"The loss of step \d+ is (\S+)", log)]


def assert_reference_outputs(folder, reference):
    assert_same_results(folder, reference)
    np.testing.assert_allclose(support.probabilities(folder), support.probabilities(reference / "output"), atol=1e-4)


def test_the_classifier_is_killed_resumes_and_gives_the_reference(bertune, start, reference_flags, reference):
    flags = reference_flags | TRAINING | {"do_eval": True, "do_predict": True, "save_checkpoints_steps": 5}
    killed = start(flags, {"HOLD_AT": "12"}, command=["tf1", DRIVER])
    killed.wait_until(lambda: "step 12 is" in killed.messages())
    killed.kill()
    resumed = start(flags, command=["tf1", DRIVER]).ends_with(0)
    expected = support.read_json(reference / "train_losses.json")
    assert losses(killed.messages()) + losses(resumed) == pytest.approx(expected[:12] + expected[10:], abs=1e-4)
    assert "20/20" in resumed
    assert resumed.count("Running training") == 1
    folder = reference_flags["output_dir"]
    assert_reference_outputs(folder, reference)
    ours, theirs = (support.read_checkpoint(x / "model.ckpt-20") for x in (folder, reference / "output"))
    assert ours.keys() == theirs.keys()

    for name in ("eval_results.txt", "test_results.tsv"):
        (folder / name).unlink()
    bertune("--do_eval", "--do_predict", **reference_flags)
    assert_reference_outputs(folder, reference)
    bertune("--do_train", **reference_flags, num_train_steps=22, log_every_n_steps=1)
    assert max(support.losses(folder)) < 0.05


@pytest.mark.long
def test_the_classifier_gives_the_reference_on_two_replicas(start, reference_flags, reference):
    flags = reference_flags | TRAINING | {"do_eval": True, "do_predict": True}
    log = start(flags, command=["tf1", "--num_cpu_replicas", 2, DRIVER]).ends_with(0)
    assert "shape = (16, 64)" in log
    assert losses(log) == pytest.approx(support.read_json(reference / "train_losses.json"), abs=1e-4)
    assert_reference_outputs(reference_flags["output_dir"], reference)


def test_the_classifier_goes_on_from_a_run_of_bertune(bertune, start, reference_flags, reference):
    bertune("--do_train", **reference_flags, learning_rate=1e-3, num_train_steps=10, num_warmup_steps=2)
    folder = reference_flags["output_dir"]
    bertune("--do_predict", **reference_flags)
    expected = support.probabilities(folder)
    # By its path, which lies among the installed packages.
    path = Path(importlib.util.find_spec("bert").origin).with_name("run_classifier.py")
    flags = reference_flags | {"init_checkpoint": folder / "model.ckpt-10", "output_dir": folder.with_name("other")}
    start(flags | {"do_predict": True}, command=["tf1", path]).ends_with(0)
    np.testing.assert_allclose(support.probabilities(flags["output_dir"]), expected, atol=1e-5)
    log = start(reference_flags | TRAINING | {"num_train_epochs": 12}, command=["tf1", DRIVER]).ends_with(0)
    assert re.findall(r"loss of step (\d+)", log) == ["11", "12"]


def test_squad(script, model, shared, tmp_path):
    reference = shared / "reference/squad"
    flags = model | {"max_seq_length": 128, "doc_stride": 48, "max_query_length": 32, "n_best_size": 5}
    script("run_squad", **flags, do_predict=True, predict_file=reference / "dev.json", output_dir=tmp_path)
    assert support.read_json(tmp_path / "predictions.json") == support.read_json(reference / "predictions.json")
    ours, theirs = (support.read_json(x / "nbest_predictions.json") for x in (tmp_path, reference))
    assert ours == {question: [pytest.approx(x, abs=1e-4) for x in best] for question, best in theirs.items()}


def test_pretraining(script, model, shared, tmp_path):
    reference, records = shared / "reference/pretraining", tmp_path / "records.tfrecord"
    sizes = {"max_seq_length": 64, "max_predictions_per_seq": 10}
    files = {"input_file": reference / "corpus.txt", "output_file": records, "vocab_file": model.pop("vocab_file")}
    script("create_pretraining_data", **sizes, **files, dupe_factor=1)
    assert read_examples(records) == read_examples(reference / "records.tfrecord")
    script("run_pretraining", **model, **sizes, input_file=records, output_dir=tmp_path, do_eval=True, max_eval_steps=6)
    assert read_results(tmp_path) == pytest.approx(read_results(reference), abs=1e-4)


def test_extract_features(script, model, shared, tmp_path):
    reference, output = shared / "reference/features", tmp_path / "output.jsonl"
    flags = {"input_file": reference / "input.txt", "output_file": output, "layers": "-1,-2", "max_seq_length": 32}
    script("extract_features", **model, **flags)
    ours, theirs = (
        [token for line in support.read_json_lines(x) for token in line["features"]]
        for x in (output, reference / "output.jsonl")
    )
    assert [x["token"] for x in ours] == [x["token"] for x in theirs]
    vectors = [[layer["values"] for token in tokens for layer in token["layers"]] for tokens in (ours, theirs)]
    np.testing.assert_allclose(*vectors, atol=1e-4)
