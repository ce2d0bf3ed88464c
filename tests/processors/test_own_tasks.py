"""Labels, dev sets, weights, thresholds, windows and phrases of the tasks for users' own data."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertune.processors import InputExample, Split, Window
from bertune.processors.tags.token_windows import IGNORED, token_probabilities, token_records
from bertune.runs.splitting.dealing import stratified_holdout
from tests import support
from tests.support import prepared, read_json, read_json_lines, write_lines
from tests.task_data import write_task


@pytest.fixture
def own(job, tmp_path):
    """`job` for a task on its made-up files."""
    return lambda task, **flags: job | {"task_name": task, "data_dir": write_task(task, tmp_path / task)} | flags


def test_predicting_needs_only_the_folder_and_a_file(bertune, job, tmp_path):
    rows = [f"{['spam', 'ham'][label]};{text}" for text, label in dict(support.sentences(80, 1)).items()][:60]
    train = write_lines(tmp_path / "mail.csv", ["kind;said", *rows])
    job |= {"task_name": "classify", "data_dir": None, "num_train_steps": 100}
    messages = bertune("--do_train", "--do_eval", **job, train_file=train, text_column="said", label_column="kind")
    assert "6 of the 60 training examples are held out" in messages
    assert "train: 54 examples" in messages
    folder, new = job["output_dir"], write_lines(tmp_path / "new.csv", ["id,said", "a,good", "b,bad", "c,"])
    assert "1 of the test examples have no text" in bertune("--do_predict", output_dir=folder, predict_from_file=new)
    answers = [(x["id"], x["label"]) for x in read_json_lines(folder / "predictions.jsonl")]
    assert (answers[:2], len(answers)) == ([("a", "ham"), ("b", "spam")], 3)

    results = read_json(folder / "eval_results.json")
    bertune("--do_eval", output_dir=folder)
    assert read_json(folder / "eval_results.json") == results
    write_lines(train, ["kind;said", *rows[1:]])
    assert "not the file that the dev set was taken from" in bertune("--do_eval", output_dir=folder, status=2)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=200), st.integers(0, 9))
def test_a_held_out_set_is_stratified_and_leaves_each_label_in_training(strata, seed):
    held_out = stratified_holdout(strata, 0.2, seed)
    taken = collections.Counter(np.asarray(strata)[held_out].tolist())
    for stratum, size in collections.Counter(strata).items():
        assert size * 0.2 - 2 < taken[stratum] < min(size, size * 0.2 + 1)
    assert held_out.tolist() == stratified_holdout(strata, 0.2, seed).tolist()


@pytest.mark.parametrize(("choice", "weights"), [("balanced", [2 / 3, 2]), ("b=4", [1, 4])])
def test_class_weights_weigh_the_loss(bertune, job, tmp_path, choice, weights):
    path = write_lines(tmp_path / "x.csv", ["text,label", "good,a", "fine,a", "great film,a", "bad,b"])
    files = dict.fromkeys(("train_file", "dev_file", "predict_from_file"), path)
    bertune("--do_train", "--do_eval", "--do_predict", **job | {"task_name": "classify"}, **files, class_weights=choice)
    losses = -np.log(support.probabilities(job["output_dir"])[range(4), [0, 0, 0, 1]])
    expected = np.average(losses, weights=np.take(weights, [0, 0, 0, 1]))
    assert read_json(job["output_dir"] / "eval_results.json")["eval_loss"] == pytest.approx(expected, abs=1e-5)


def test_labels_are_chosen_by_probability_in_evaluation_and_prediction_alike(tmp_path):
    processor = prepared("multilabel", train_file=write_lines(tmp_path / "x.csv", ["text,tags", "a,1|2|3"]))
    example = InputExample(0, "a", None, ["1", "3"])
    outputs = {"probabilities": 1 / (1 + np.exp(-np.array([0.3, -0.3, 2.0])))}
    prediction = processor.decode(example, [Window({}, outputs)], support.encoder())
    assert prediction["labels"] == ["1", "3"]
    assert processor.score([example], [prediction])["eval_micro_f1"] == 1.0


@pytest.mark.parametrize("flag", ["--tune_threshold", "--per_label_thresholds"])
def test_thresholds_come_from_dev_and_never_from_the_predicted_file(bertune, own, flag):
    job = own("multilabel")
    folder, data = job["output_dir"], job["data_dir"]
    # With every label right for every dev text, the best threshold lies below all of their probabilities.
    write_lines(data / "dev.tsv", ["text\ttags", *(f"{text}\tsad,glad,keen" for text, _ in support.sentences(9, 2))])
    write_lines(data / "test.tsv", ["text\ttags", *(f"{text}\t" for text, _ in support.sentences(9, 2))])
    assert "Add --do_eval" in bertune("--do_train", flag, **job, status=2)
    bertune("--do_train", "--do_eval", flag, **job)
    results = read_json(folder / "eval_results.json")
    assert results["eval_untuned_micro_f1"] < results["eval_micro_f1"] == 1.0
    bertune("--do_predict", output_dir=folder, data_dir=data)
    assert [len(x["labels"]) for x in read_json_lines(folder / "predictions.jsonl")] == [3] * 9


@given(st.integers(0, 90), st.integers(0, 30), st.integers(6, 32))
def test_windows_learn_and_answer_every_token_once(length, second_length, max_seq_length):
    encoder, ids, second = support.encoder(max_seq_length), list(range(100, 100 + length)), [9] * second_length
    records = token_records(encoder, ids, ids, second).records
    assert max(len(record["input_ids"]) for record in records) <= max_seq_length
    pairs = [pair for x in records for pair in zip(x["input_ids"], x["tag_ids"], strict=True) if pair[1] != IGNORED]
    assert pairs == [(token, token) for token in ids]
    windows = [Window(x, {"token_probabilities": np.array(x["input_ids"])[:, None]}) for x in records]
    assert token_probabilities(encoder, length, second, windows)[:, 0].tolist() == ids


def test_no_word_is_lost_to_length_or_to_the_tokenizer(bertune, own):
    job = own("tagging", num_train_steps=200, max_seq_length=32, learning_rate=5e-3)
    folder = job["output_dir"]
    long = [("good", "B-glad") if at == 190 else (support.FILLER[at % 8], "O") for at in range(200)]
    odd = [("the", "O"), ("\u200b", "O"), ("was", "O"), ("bad", "B-sad")]
    lines = [*map("\t".join, long), "", *map("\t".join, odd)]
    dev = write_lines(job["data_dir"] / "dev.conll", lines)
    with (job["data_dir"] / "train.conll").open("a") as train:
        train.write("\n".join(lines) + "\n")
    assert "0 truncated" in bertune("--do_train", "--do_eval", "--do_predict", **job, predict_from_file=dev)
    first, second = read_json_lines(folder / "predictions.jsonl")
    assert [first["tags"], second["tags"]] == [[tag for _, tag in words] for words in (long, odd)]
    results = read_json(folder / "eval_results.json")
    assert (results["eval_recall"], results["eval_support/glad"]) == (1.0, 1)
    assert (folder / "predictions.conll").read_text().splitlines() == [*lines, ""]

    text = "The  film was GOOD"
    bertune("--do_predict", output_dir=folder, predict_from_file=write_lines(folder / "raw.txt", [text]))
    (entity,) = read_json_lines(folder / "predictions.jsonl")[0]["entities"]
    assert (entity["type"], entity["text"], text[entity["start"] : entity["end"]]) == ("glad", "GOOD", "GOOD")


def test_classification_counts_truncation_or_reads_windows(bertune, own, tmp_path):
    job = own("classify")
    write_lines(job["data_dir"] / "dev.tsv", ["text\tlabel", "the " * 27 + "good\tglad", "bad\tsad"])
    assert "dev: 2 examples, 1 truncated" in bertune("--do_train", "--do_eval", **job)
    assert "2 examples in 4 windows, 0 truncated" in bertune("--do_eval", "--sliding_windows", **job)
    assert "2 examples in 3 windows" in bertune("--do_eval", "--sliding_windows", **job, doc_stride=14)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "first_lines"),
    [
        ("tag", ["sad", "glad"]),
        ("multitag", ["sad", "glad\tkeen"]),
        ("seg-phrase", ["07", "17"]),
        ("phrase-and-tag", ["sad: 00\t", "glad: 11\t"]),
    ],
)
def test_the_tag_and_phrase_tasks_write_their_own_files(bertune, own, task, first_lines):
    job = own(task, num_train_steps=120, learning_rate=5e-3)
    bertune("--do_train", "--do_predict", **job)
    assert (job["output_dir"] / "predict_result.tsv").read_text().splitlines()[:2] == first_lines
    scores = (job["output_dir"] / "test_result.tsv").read_text().splitlines()
    assert scores[:4] == ["accuracy: 1.0", "precision: 1.0", "recall: 1.0", "fscore: 1.0"]


@pytest.mark.parametrize(("task", "phrase"), [("phrase", "Café İzmir"), ("seg-phrase", "北京"), ("phrase", "=a+b")])
def test_a_phrase_is_an_exact_slice_of_its_text(tmp_path, task, phrase):
    text = f"{'the film ' * 9}他住在“{phrase}”附近。"
    write_lines(tmp_path / "train_xs_converted_tag.txt", [f"{text} | place"])
    write_lines(tmp_path / "train_ys_converted_tag.txt", [phrase])
    processor, encoder = prepared(task, data_dir=tmp_path, max_seq_length=16), support.encoder(16)
    (example,) = processor.read_examples(Split.TRAIN, processor.setup.inputs)
    records = next(processor.featurize([example], encoder)).records
    windows = [Window(x, {"token_probabilities": np.float32(x["tag_ids"])[:, None]}) for x in records]
    prediction = processor.decode(example, windows, encoder)
    assert [(x["text"], text[x["start"] : x["end"]]) for x in prediction["phrases"]] == [(phrase, phrase)]
    processor.post_process(tmp_path, [(example, prediction)])
    assert (tmp_path / "predict_result.tsv").read_text() == "'" * phrase.startswith("=") + f"{phrase}\n"


@pytest.mark.parametrize(
    ("task", "flags", "expected"),
    [
        ("sst-2", {"text_column": "a"}, "does not take --text_column"),
        ("classify", {"per_label_thresholds": True}, "does not take --per_label_thresholds"),
        ("classify", {"doc_stride": 3}, "Add --sliding_windows"),
        ("classify", {"dev_fraction": 0.3}, "there is a dev file already"),
        ("classify", {"class_weights": "gald=2"}, "'gald' is not one of: glad, sad"),
        ("tagging", {"sliding_windows": False}, "always uses windows"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(bertune, own, task, flags, expected):
    assert expected in bertune("--do_train", **own(task, **flags), status=2)
