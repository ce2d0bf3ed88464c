"""From a bad number to its cause. benchmarks/diagnosis.py does the same on Banking77."""

import csv
import random

import numpy as np
import pytest

from bertune import Predictor
from bertune.cli import main
from bertune.data.readers.tagged_text import TaggedExample
from bertune.processors.tags import span_reviews
from bertune.reports import errors
from bertune.reports.review import Case, Review, Sample
from tests import servers, support
from tests.task_data import write_task

# Counting words does not see these.
MARKS = {"ask": "?", "shout": "!", "pay": "$", "plain": ""}


def marked_rows(count, seed, wrong_share=0.0):
    """(text, label), where one mark decides the label. That share of the first rows has another."""
    chance, rows = random.Random(seed), []
    for number in range(count):
        label, words = list(MARKS)[number % len(MARKS)], chance.choices(support.LETTERS, k=chance.randint(4, 7))
        words.insert(chance.randrange(len(words)), MARKS[label])
        is_wrong = number < wrong_share * count
        rows.append((" ".join(words), chance.choice([x for x in MARKS if x != label]) if is_wrong else label))
    return [(" ".join(text.split()), label) for text, label in rows]


def flags_for(folder, model, train, dev=None, **more):
    files = {"train_file": support.write_labelled(folder / "train.tsv", train)}
    files["dev_file"] = dev and support.write_labelled(folder / "dev.tsv", dev)
    flags = {"task_name": "classify", "init_checkpoint": model, "output_dir": folder / "out", "eval_batch_size": 64}
    return (
        flags | files | {"learning_rate": 3e-3, "num_train_steps": 150, "max_seq_length": 16, "recipe": "none"} | more
    )


def findings(folder):
    return {x["kind"]: x for x in support.read_json(folder / "report.json")["diagnosis"]}


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def sound(tmp_path_factory, tiny_model):
    """A run that has learned its task. A tenth of its dev set is labelled wrongly."""
    flags = flags_for(tmp_path_factory.mktemp("sound"), tiny_model, marked_rows(300, 1), marked_rows(120, 2, 0.1))
    assert main(["run", "--do_train", "--do_eval", *support.as_flags(flags)]) == 0
    return flags["output_dir"]


def test_a_sound_run_has_no_finding_and_its_errors_say_what_moved_them(sound):
    assert findings(sound) == {}
    rows = read_table(sound / "errors.csv")
    assert {(x["text"], x["gold"]) for x in rows} == set(marked_rows(120, 2, 0.1)[:12])
    marked = [row for row in rows if row["answer"] != "plain"]
    assert [row["moved_by"][0] for row in marked] == [MARKS[row["answer"]] for row in marked] != []


def test_the_deciding_word_comes_first(sound):
    predictor, rows = Predictor.load(sound), [row for row in marked_rows(40, 3) if row[1] != "plain"]
    answers = predictor.explain(text for text, _ in rows)
    assert [(x["explained"], x["words"][0]["text"]) for x in answers] == [(x, MARKS[x]) for _, x in rows]
    against = predictor.explain("😀 a ? b", label="pay")["words"][-1]
    assert (against["text"], against["start"], against["end"], against["weight"] < 0) == ("?", 4, 5, True)
    assert predictor.explain("")["words"] == []
    assert len(predictor.explain("a " * 9000)["words"]) == 16
    for text, label, words in (("a" * 20_001, None, "over 20,000 characters"), ("a", "asks", "Did you mean 'ask'")):
        with support.refused(words):
            predictor.explain(text, label=label)


def test_an_undertrained_run_on_faulty_data_is_told_of_each_fault(bertune, tiny_model, tmp_path):
    train = [*support.sentences(60, 1), ("very " * 30 + "rare", "rare"), ("quite unseen", "unseen")]
    dev = [*support.sentences(60, 2), *train[:5], *[("very " * 30, "rare")] * 5]
    flags = flags_for(tmp_path, tiny_model, train, dev, learning_rate=1e-5, num_train_steps=20)
    said, found = bertune("--do_train", "--do_eval", **flags), findings(flags["output_dir"])
    expected = {"undertrained": "--learning_rate", "few dev rows": "--num_folds", "leak": "Remove"}
    expected |= {"no better than TF-IDF": "--recipe", "texts cut": "--max_seq_length"}
    expected |= {"small classes": "--class_weights", "classes not in dev": "--num_folds"}
    assert found.keys() == expected.keys()
    for kind, remedy in expected.items():
        assert remedy in found[kind]["remedy"]
        assert f"Warning: {found[kind]['text']} {found[kind]['remedy']}" in said
    assert ". TF-IDF is a linear model" in (flags["output_dir"] / "report.html").read_text()
    assert "too few to tell whether the model beats the baseline" in found["few dev rows"]["text"]
    assert "labels are never right" in found["undertrained"]["text"]
    assert found["small classes"]["text"].endswith(": 'rare'.")
    assert found["classes not in dev"]["text"].endswith(": 'unseen'.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong_share", "every", "words"), [support.long(0.35, 50, "at step"), (0.35, None, "in training")]
)
def test_a_run_that_learns_wrong_labels_by_heart_is_overfitted(
    bertune, tiny_model, tmp_path, wrong_share, every, words
):
    flags = flags_for(tmp_path, tiny_model, marked_rows(120, 1, wrong_share), marked_rows(150, 2), dropout=0)
    flags |= {"learning_rate": 5e-3, "num_train_steps": 300, "eval_every_n_steps": every, "explain_errors": False}
    bertune("--do_train", "--do_eval", **flags)
    assert words in findings(flags["output_dir"])["overfitted"]["text"]


@pytest.mark.slow
def test_folds_list_the_wrong_labels_first(bertune, tiny_model, tmp_path):
    rows = marked_rows(300, 1, 0.05)
    flags = flags_for(tmp_path, tiny_model, rows, num_folds=2, explain_errors=False)
    assert "likely_wrong_labels.csv" in (said := bertune("--do_train", **flags))
    listed = read_table(flags["output_dir"] / "likely_wrong_labels.csv")[:15]
    assert len({(x["text"], x["gold"]) for x in listed} & set(rows[:15])) >= 12

    assert "over all folds: The model is better than counting words (TF-IDF)" in said
    results = support.read_json(flags["output_dir"] / "results.json")
    assert results["baselines"]["classify"][1]["model"] == pytest.approx(
        results["tasks"]["classify"]["eval_accuracy"]["mean"], abs=0.005
    )


def test_predictions_are_calibrated_and_held_back_as_dev_says(bertune, sound, trained, tmp_path):
    run, dev = support.copy_folder(sound, tmp_path / "run"), marked_rows(120, 2, 0.1)
    texts, stored = [text for text, _ in dev], support.read_json(sound / "calibration.json")
    plain, calibrated = (Predictor.load(run, calibrate=x).predict(texts) for x in (False, True))
    losses = [
        -np.mean([np.log(x["probabilities"][y]) for x, (_, y) in zip(own, dev, strict=True)])
        for own in (plain, calibrated)
    ]
    assert losses[1] < losses[0]

    _, precision, share = stored["cutoffs"][len(stored["cutoffs"]) // 2]
    flags = {"predict_from_file": sound.with_name("dev.tsv"), "predictions_file": tmp_path / "answers.csv"}
    flags["pooled_precision"] = True
    bertune("--do_predict", output_dir=run, min_precision=precision, **flags)
    answers = support.read_json_lines(run / "predictions.jsonl")
    given = [x["label"] == label for x, (_, label) in zip(answers, dev, strict=True) if not x["abstained"]]
    assert (np.mean(given), len(given) / 120) == pytest.approx((precision, share))
    assert share < 1
    unsure = [(row["predicted_label"], row["note"]) == ("", "unsure") for row in read_table(tmp_path / "answers.csv")]
    assert unsure == [x["label"] is None for x in answers]

    bertune(command="export", output_dir=run, export_dir=tmp_path / "hf", format="hf")
    with servers.running(Predictor.load(tmp_path / "hf", min_precision=precision, pooled_precision=True)) as port:
        served = servers.post(port, "/predict", {"inputs": texts})[1]["predictions"]
    assert [x["label"] for x in served] == [x["label"] for x in answers]

    support.write_json(run / "calibration.json", stored | {"cutoffs": [[0.5, 0.9, 1.0]]})
    assert "a precision over 0.900" in bertune("--do_predict", output_dir=run, min_precision=0.95, **flags, status=2)
    support.write_json(run / "calibration.json", stored | {"global_step": 100})
    for folder in (run, trained["output_dir"]):
        with support.refused("has no calibration of these weights"):
            Predictor.load(folder, calibrate=True)


def test_several_labels_are_given_at_a_precision_and_phrases_are_refused(bertune, job, tmp_path):
    job |= {"task_name": "phrase", "data_dir": write_task("phrase", tmp_path / "tags"), "min_precision": 0.9}
    assert "which phrase does not give" in bertune("--do_train", "--do_eval", "--do_predict", **job, status=2)
    job |= {"task_name": "multilabel", "data_dir": write_task("multilabel", tmp_path / "task"), "num_train_steps": 60}
    (dev,) = job["data_dir"].glob("dev.*")
    # So few dev rows promise no class that much.
    bertune("--do_train", "--do_eval", "--do_predict", "--pooled_precision", **job, predict_from_file=dev)
    answers, (_, *cases) = (
        support.read_json_lines(job["output_dir"] / f"{x}.jsonl") for x in ("predictions", "eval_examples")
    )
    given = [label in case["gold"].split(", ") for x, case in zip(answers, cases, strict=True) for label in x["labels"]]
    assert np.mean(given) >= 0.9
    by_class = Predictor.load(job["output_dir"], min_precision=0.5).predict(case["text"] for case in cases)
    assert [set(x["labels"]) for x in by_class] == [set(case["gold"].split(", ")) for case in cases]


def test_a_boundary_error_is_one_error():
    gold = ["B-a", "I-a", "I-a", "O", "B-b", "O", "B-a", "I-a", "O", "B-b", "O"]
    tags = ["B-a", "O", "B-a", "O", "B-a", "O", "O", "B-b", "O", "O", "B-b"]
    example = TaggedExample("1", "w " * 11, [[2 * n, 2 * n + 1] for n in range(11)], gold)
    review = span_reviews.tags([("1", Sample([example.text]))], [example], [{"tags": tags}], True)
    kinds = ["wrong boundary", "wrong type", "wrong type and boundary", "missed", "invented"]
    assert [fault.kind for fault in review.cases[0].faults] == kinds
    pairs = [("a", "(wrong boundary)"), ("b", "a"), ("a", "b"), ("b", None), (None, "b")]
    assert review.groups[0].confusions == dict.fromkeys(pairs, 1)


def test_a_full_page_keeps_a_like_share_of_each_class_and_the_file_keeps_all(tmp_path, monkeypatch):
    pairs = [("common", "x")] * 900 + [("common", "y")] * 3 + [("rare", "x")] * 20
    cases = [
        Case(n, Sample(["=1+1"], gold=x), answer=y, severity=-n, confusions=[(x, y)]) for n, (x, y) in enumerate(pairs)
    ]
    monkeypatch.setattr(errors, "MAX_PAGE_BYTES", 20_000)
    kept = [(row["gold"], row["answer"]) for row in errors.page_rows(Review(cases))]
    assert (len(kept) < 100, kept.count(("common", "y")), kept.count(("rare", "x"))) == (True, 3, 20)
    errors.write_errors(tmp_path / "errors.csv", cases, "Confidence")
    assert [row["text"] for row in read_table(tmp_path / "errors.csv")] == ["'=1+1"] * 923
