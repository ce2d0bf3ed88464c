"""A rare class, from its scores and its threshold to the rows that are handed to a person."""

import csv
import random

import numpy as np
import pytest
from sklearn import metrics

from bertune import Predictor
from bertune.cli import main
from bertune.processors.answers import ClassCutoffs, SeveralLabels
from tests import servers, support


def rows(count, seed):
    """A quarter have a mark, and three in ten of those are rare. So the likelier label never is."""
    chance, found = random.Random(seed), []
    for number in range(count):
        words = chance.choices(support.LETTERS, k=6) + ["!"] * (number % 4 == 0)
        is_rare = number % 40 in (0, 12, 24)
        found.append((" ".join(chance.sample(words, len(words))), "rare" if is_rare else "common"))
    return found


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("rare")
    for name, count, seed in (("train", 1200, 1), ("dev", 200, 2), ("test", 200, 3)):
        support.write_labelled(folder / f"{name}.tsv", rows(count, seed))
    flags = {"task_name": "classify", "data_dir": folder, "init_checkpoint": tiny_model, "output_dir": folder / "out"}
    flags |= {"learning_rate": 3e-3, "num_train_steps": 100, "max_seq_length": 16, "recipe": "none"}
    flags |= {"tune_threshold": True, "best_metric": "roc_auc", "eval_batch_size": 64, "explain_errors": False}
    assert main(["run", "--do_train", "--do_eval", "--do_predict", *support.as_flags(flags)]) == 0
    return folder / "out"


def test_the_scores_are_those_of_the_tuned_model_and_say_that_it_was_tuned(tuned):
    results, report = (support.read_json(tuned / f"{name}.json") for name in ("eval_results", "report"))
    texts, golds = zip(*rows(200, 2), strict=True)
    answers = Predictor.load(tuned).predict(texts)
    shares, is_rare = [x["probabilities"]["rare"] for x in answers], np.array(golds) == "rare"
    expected = {
        "eval_roc_auc": metrics.roc_auc_score(is_rare, shares),
        "eval_average_precision": metrics.average_precision_score(is_rare, shares),
        "eval_macro_f1": metrics.f1_score(golds, [x["label"] for x in answers], average="macro"),
    }
    assert {name: results[name] for name in expected} == pytest.approx(expected, abs=2e-3)
    assert results["eval_macro_f1"] > results["eval_untuned_macro_f1"] + 0.1
    intervals = {row["name"]: row["interval"] for row in report["headline"]}
    assert all(intervals[name][0] < results[name] < intervals[name][1] for name in expected)
    assert any("threshold was chosen on dev" in text for text in report["warnings"])
    commonest, words = report["baselines"]
    assert [commonest["scores"][f"eval_{x}"] for x in ("roc_auc", "average_precision")] == pytest.approx([0.5, 0.075])
    assert "eval_roc_auc" in words["scores"]
    assert "tuned on dev" in words["about"]
    assert all(
        (x["label"] == "rare") == (x["probabilities"]["rare"] >= results["threshold"])
        for x in support.read_json_lines(tuned / "predictions.jsonl")
    )
    page = (tuned / "report.html").read_text()
    assert "Precision against coverage" in page
    assert f"The label rare is chosen from a probability of {results['threshold']:g}." in page


def test_a_class_that_cannot_be_promised_is_named_and_its_rows_show_the_likeliest(bertune, tuned, tmp_path):
    sheet, onnx = tmp_path / "answers.csv", tmp_path / "onnx"
    bertune(command="export", output_dir=tuned, export_dir=onnx, format="onnx", score_on_dev=False)
    flags = {"init_checkpoint": onnx, "output_dir": tmp_path / "new", "predict_file": tuned.with_name("test.tsv")}
    said = bertune("--do_predict", "--probability_columns", **flags, min_precision=0.7, predictions_file=sheet)
    assert said.index("0.7 cannot be promised for 'rare' (") < said.index("Wrote")
    table = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert [x["likeliest_label"] for x in table] == [
        x["label"] for x in support.read_json_lines(tuned / "predictions.jsonl")
    ]
    assert {(x["predicted_label"], x["note"]) for x in table if x["likeliest_label"] == "rare"} == {("", "unsure")}
    assert np.mean([x["label"] == "common" for x in table if x["predicted_label"]]) > 0.9
    assert all(x["probability"] == x[f"probability_{x['likeliest_label']}"] for x in table)

    with servers.running(Predictor.load(onnx, min_precision=0.7)) as port:
        served = servers.post(port, "/predict", {"inputs": [x["sentence"] for x in table]})[1]["predictions"]
    assert [(x["label"] or "", x["likeliest_label"]) for x in served] == [
        (x["predicted_label"], x["likeliest_label"]) for x in table
    ]
    # Over all answers that precision holds, and so the rare class gets through.
    pooled = Predictor.load(onnx, min_precision=0.7, pooled_precision=True).predict([x["sentence"] for x in table])
    assert np.mean([y["label"] == "rare" for x, y in zip(pooled, table, strict=True) if x["label"] == "rare"]) < 0.5
    with support.refused("promise no class a precision over 0.9"):
        Predictor.load(onnx, min_precision=0.999)


@pytest.mark.long
def test_a_saved_model_and_a_folder_for_transformers_keep_the_threshold(bertune, tuned, tmp_path):
    import tensorflow as tf

    texts = [text for text, _ in rows(40, 3)]
    labels = [x["label"] for x in Predictor.load(tuned).predict(texts)]
    assert set(labels) == {"common", "rare"}
    for kind in ("hf", "saved_model"):
        bertune(command="export", output_dir=tuned, export_dir=tmp_path / kind, format=kind)
        assert [x["label"] for x in Predictor.load(tmp_path / kind).predict(texts)] == labels
    (path,) = (tmp_path / "saved_model").rglob("saved_model.pb")
    model = tf.saved_model.load(str(path.parent))
    chosen = model.signatures["text"](text=tf.constant(texts))["chosen"]
    assert chosen.numpy().tolist() == [[x == "common", x == "rare"] for x in labels]


def test_of_several_labels_each_has_its_cutoff_and_a_row_that_loses_one_abstains():
    given = {"labels": ["a", "b", "c"], "probabilities": {"a": 0.7, "b": 0.7, "c": 0.99, "d": 0.4}}
    held = SeveralLabels().calibrated(given, 1, ClassCutoffs({"a": 0.6, "b": 0.8, "d": 0.3}))
    assert (held["labels"], held["likeliest_labels"], held["abstained"]) == (["a"], ["a", "b", "c"], True)


def test_what_the_rows_cannot_give_is_refused_before_training(bertune, job, tmp_path):
    train = support.write_labelled(tmp_path / "train.tsv", rows(40, 1))
    three = support.write_labelled(tmp_path / "three.tsv", [*rows(40, 1), ("a b", "third")])
    common = support.write_labelled(tmp_path / "common.tsv", rows(10, 2)[1:])
    job |= {"task_name": "classify", "data_dir": None, "train_file": train, "dev_file": common, "predict_file": train}
    for flags, words in (
        ({"dev_file": train, "min_precision": 0.9}, "40 of the 40 dev rows are training rows"),
        ({"best_metric": "average_precision"}, "Every dev row has the same label"),
        ({"predict_file": common, "tune_threshold": True}, "would choose on the rows that are predicted"),
        ({"train_file": three, "threshold": 0.3}, "part two labels, and there are 3"),
        ({"probability_columns": True}, "are those of --predictions_file"),
        ({"pooled_precision": True}, "says how --min_precision is held"),
    ):
        assert words in bertune("--do_train", "--do_eval", "--do_predict", **job | flags, status=2)
        assert not list(job["output_dir"].glob("model.ckpt*"))
