"""Unlabelled rows and the classes' names, in runs and as arithmetic."""

import functools
from pathlib import Path

import numpy as np
import pytest

from bertune import Predictor, TextClassifier
from bertune.errors import InputError
from bertune.modeling.heads.linear_layers import SigmoidLayer, SoftmaxLayer, SquaredErrorLayer
from bertune.pipeline.labelling.choosing import representatives
from bertune.pipeline.labelling.guard import check_guesses, follows_neighbours
from bertune.pipeline.labelling.learning_curve import learning_curve
from bertune.pipeline.labelling.spreading import Known, Neighbourhood, unit_vectors
from bertune.pipeline.linear_start import _fit
from bertune.processors import Split
from bertune.processors.labels import read_described_labels
from bertune.processors.lineage import SeenTexts, text_key
from bertune.processors.multitask.class_names import class_texts
from tests import support

TOPICS = ("good", "bad")


def clusters(count=600, classes=6, noise=0.9):
    chance = np.random.RandomState(0)
    labels = np.arange(count) % classes
    return np.float32(chance.randn(classes, 32)[labels] + noise * chance.randn(count, 32)), labels


def known_of(labels, count, are_names=False):
    return Known(np.arange(count), np.eye(labels.max() + 1, dtype="f")[labels[:count]], np.full(count, are_names))


def wordless(vectors):
    return Neighbourhood(vectors, ["?"] * len(vectors))


def accuracies(texts, known, labels):
    """Without the unlabelled texts, and with them."""
    return [np.mean(own(known).argmax(1) == labels) for own in (texts.alone, texts.guesses)]


def test_neighbours_mend_the_answers_of_a_fit_on_few_rows():
    vectors, labels = clusters(noise=1.5)
    alone, together = accuracies(wordless(vectors), known_of(labels, 18), labels)
    assert together > max(alone + 0.03, 0.95)


@pytest.mark.parametrize("words", [["my name", "your name"], ["我的名字", "你的名字"]])
def test_wording_parts_the_classes_that_the_vectors_confuse(words):
    vectors, labels = clusters(classes=2, noise=3)
    known = known_of(labels, 10)
    _, by_vectors = accuracies(wordless(vectors), known, labels)
    _, with_words = accuracies(Neighbourhood(vectors, [words[label] for label in labels]), known, labels)
    assert with_words > max(by_vectors + 0.05, 0.97)


@pytest.mark.parametrize("are_names", [True, False])
def test_a_class_that_has_most_of_the_texts_keeps_them(are_names):
    vectors, labels = clusters(3000, noise=1.0)
    is_kept = (labels == 0) | (np.arange(3000) < 240)
    vectors, labels = vectors[is_kept], labels[is_kept]
    alone, together = accuracies(wordless(vectors), known_of(labels, 6, are_names), labels)
    assert together >= max(alone, 0.97)


def test_names_are_trusted_only_where_they_give_neighbours_one_answer():
    for noise, is_trusted in ((0.9, True), (20, False)):
        vectors, labels = clusters(noise=noise)
        assert follows_neighbours(wordless(vectors), known_of(labels, 6, are_names=True)) == is_trusted


def test_guesses_are_trusted_only_where_labels_follow_the_neighbours():
    vectors, labels = clusters()
    texts = wordless(vectors)
    assert check_guesses(texts, known_of(labels, 36)).is_passed
    assert check_guesses(texts, known_of(labels, 6)) is None
    # A direction that cuts through every cluster decides these, as a mood does among topics.
    centres = np.stack([vectors[labels == label].mean(0) for label in range(6)])
    across = np.int64((vectors - centres[labels])[:, 0] > 0)
    assert not any(check_guesses(texts, known_of(across, count)).is_passed for count in (16, 60, 300))


def test_chosen_rows_cover_the_groups_that_no_labelled_row_does():
    vectors, labels = clusters(noise=0.2)
    vectors = unit_vectors(vectors)
    assert sorted(labels[representatives(vectors, 6, seed=0)]) == [0, 1, 2, 3, 4, 5]
    assert sorted(labels[representatives(vectors, 2, seed=0, covered=vectors[:4])]) == [4, 5]
    assert len(set(representatives(np.zeros((9, 4), "f"), 5, seed=0))) == 5


@pytest.mark.parametrize("layer", [SoftmaxLayer(6), SigmoidLayer(6), SquaredErrorLayer(6)])
def test_the_learning_curve_says_whether_more_labels_would_help(layer):
    def curve(count, noise):
        vectors, labels = clusters(count, noise=noise)
        order = np.random.RandomState(1).permutation(count)
        targets = np.eye(6, dtype="f")[labels[order]]
        return learning_curve(
            layer, vectors[order], targets, np.arange(count), count, functools.partial(_fit, layer, variance=50)
        )

    rising = curve(100, noise=2.5)
    assert [rows for rows, _ in rising["points"]] == [10, 20, 40, 80]
    assert rising["would_help"] and rising["points"][-1][1] > rising["points"][0][1] + 0.1
    assert not curve(1000, noise=0.01)["would_help"]
    assert curve(30, noise=1) is None


@pytest.mark.parametrize(
    "text", ["a\tthe first\nb\n", '{"a": "the first", "b": ""}', "\ufeff a \t the first \r\n\r\nb\t\r\n"]
)
def test_a_label_may_have_a_description(tmp_path, text):
    (path := tmp_path / "labels").write_text(text, encoding="utf-8")
    assert read_described_labels(path, None) == {"a": "the first", "b": ""}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"a": "x", "a": "y"}', "more than once"),
        ('{"a": 0}', "a text that describes"),
        ('```json\n{"a": "x"}\n```', "whole object"),
        ("label,description\na,x", "table's header"),
    ],
)
def test_a_faulty_list_of_labels_is_refused(tmp_path, text, problem):
    with support.refused(problem):
        read_described_labels(support.write_lines(tmp_path / "labels", [text]), None)


def test_names_are_read_as_words_unless_most_are_codes():
    def texts(*labels):
        return [text for text, _ in class_texts(list(labels), support.inputs())]

    assert texts("card_arrival", "PlayMusic", "w2") == ["card arrival", "Play Music", "w2"]
    assert texts("c1", "c2", "other") == texts("spam", "ham", "3") == []


def test_the_header_of_a_file_of_texts_is_no_text_though_a_class_has_its_name(tmp_path):
    task = support.prepared(
        "classify",
        train_file=support.write_table(tmp_path / "x.tsv", [("a", "call"), ("b", "text")], "sentence\tlabel"),
    )
    inputs = support.inputs(predict_from_file=support.write_lines(tmp_path / "texts.csv", ["text", "ring my sister"]))
    assert [example.text_a for example in task.read_examples(Split.TEST, inputs)] == ["ring my sister"]


def topical(numbers):
    """Texts that even a random model's vectors tell apart, each with its label."""
    return [
        (f"{f'{TOPICS[n % 2]} ' * 6}{support.FILLER[n // 2 % 8]} {'abcdefghij'[n // 16]}", TOPICS[n % 2])
        for n in numbers
    ]


@pytest.fixture
def flags(job, tmp_path):
    own = {"task_name": "classify", "data_dir": None, "recipe": None, "train_batch_size": None}
    return (
        job | own | {"unlabelled_file": support.write_lines(tmp_path / "more.txt", [x for x, _ in topical(range(90))])}
    )


def test_unlabelled_rows_train_as_guesses_and_are_never_scored(bertune, flags, tmp_path):
    blank = [(text, "") for text, _ in topical(range(90, 100))]
    flags["train_file"] = support.write_table(tmp_path / "train.tsv", topical(range(20)) + blank)
    log, folder = bertune("--do_train", "--do_eval", **flags, dev_fraction=0.2), flags["output_dir"]
    assert "10 rows have an empty label, and count as unlabelled" in log
    assert "72 of the 100 unlabelled rows train with guessed labels" in log
    guesses = support.read_json_lines(folder / "guessed_labels.jsonl")
    assert [next(iter(x["guessed"])) for x in guesses] == [x["text"].split()[0] for x in guesses]
    # Neither a row that trains with its label, nor one that is held out, is guessed too.
    assert not {x["text"] for x in guesses} & {text for text, _ in topical(range(20))}
    assert not np.isin([text_key([x["text"]]) for x in guesses], SeenTexts.read(folder).trained).any()

    report = support.read_json(folder / "report.json")
    assert (report["results"]["num_examples"], report["results"]["eval_accuracy"]) == (4, 1.0)
    assert sum(row["train"][0] for row in report["data"]["balance"]) == 16
    assert "guessed_labels.jsonl" in (folder / "report.html").read_text()

    flags["num_train_steps"] = 6
    assert "Reading unlabelled" not in bertune("--do_train", **flags | {"init_checkpoint": None})
    assert (folder / "model.ckpt-6.index").exists()
    support.write_lines(flags["unlabelled_file"], ["another text"])
    assert "the unlabelled rows changed" in bertune("--do_train", **flags, status=2)


def test_where_guesses_fail_their_check_the_model_is_the_same_as_without(bertune, flags, tmp_path):
    rows = [(text, f"kind {number // 2 % 3}") for number, (text, _) in enumerate(topical(range(48)))]
    flags["train_file"] = support.write_table(tmp_path / "train.tsv", rows)
    assert "The 90 unlabelled rows are not used: guesses were not" in bertune("--do_train", **flags)
    bertune("--do_train", **flags | {"unlabelled_file": None, "output_dir": tmp_path / "alone"})
    assert support.losses(flags["output_dir"]) == support.losses(tmp_path / "alone")
    assert support.read_json(tmp_path / "alone/learning_curve.json")["rows"] == 48


def test_python_guesses_missing_labels_beside_weights_and_saves_no_guess(tiny_model, tmp_path):
    texts, labels = zip(*topical(range(80)), strict=True)
    y = [*(TOPICS.index(label) for label in labels[:20]), *[None, np.nan] * 30]
    model = TextClassifier(init_checkpoint=tiny_model, num_train_steps=2, verbose=False)
    model.fit(texts, y, sample_weight=[1, 2] * 40)
    assert model.predict(texts[-2:]).tolist() == [0, 1]
    assert len(support.read_json_lines(Path(model.output_dir_, "guessed_labels.jsonl"))) == 54
    model.save(tmp_path / "saved")
    assert not (tmp_path / "saved/guessed_labels.jsonl").exists()
    assert model.output_dir_ not in (tmp_path / "saved/run.json").read_text()
    with pytest.raises(InputError, match="Every label is missing"):
        model.fit(texts[:2], [None, None])
    with pytest.raises(InputError, match=r"y\[20\] is missing"):
        model.score(texts, y)


def test_several_labels_are_guessed_too(bertune, flags, tmp_path):
    rows = [(text, "good;film" if label == "good" else "bad") for text, label in topical(range(20))]
    bertune(
        "--do_train", **flags | {"task_name": "multilabel"}, train_file=support.write_table(tmp_path / "x.tsv", rows)
    )
    guesses = support.read_json_lines(flags["output_dir"] / "guessed_labels.jsonl")
    assert {(x["text"].split()[0], *sorted(x["guessed"])) for x in guesses} == {
        ("good", "film", "good"),
        ("bad", "bad"),
    }


@pytest.mark.parametrize(("task", "has_texts"), [("classify", False), support.long("multilabel", True)])
def test_descriptions_alone_make_a_model(bertune, flags, tmp_path, task, has_texts):
    flags["labels_file"] = support.write_lines(tmp_path / "labels.txt", ["7\tgood good good", "8\tbad bad bad"])
    flags |= {"task_name": task, "learning_rate": None} | ({} if has_texts else {"unlabelled_file": None})
    assert "the model learns from the names" in bertune("--do_train", **flags)
    answers = Predictor.load(flags["output_dir"]).predict([text for text, _ in topical(range(4))])
    assert [max(x["probabilities"], key=x["probabilities"].get) for x in answers] == ["7", "8", "7", "8"]


def test_names_that_say_nothing_of_the_texts_train_as_without_them(bertune, flags, tmp_path):
    chance = np.random.RandomState(0)
    support.write_lines(flags["unlabelled_file"], [" ".join(chance.choice(support.FILLER, 6)) for _ in range(60)])
    flags["labels_file"] = support.write_lines(tmp_path / "labels.txt", support.FILLER)
    assert "rows are not used: the classes' names put like texts into" in bertune("--do_train", **flags)
    assert not (flags["output_dir"] / "guessed_labels.jsonl").exists()


def test_what_cannot_be_guessed_or_scored_is_refused_before_any_work(bertune, flags, tmp_path):
    def refusal(*more, **changes):
        return bertune("--do_train", *more, **flags | changes, status=2)

    names, numbers = (support.write_lines(tmp_path / x[0], x) for x in (TOPICS, ("0", "1")))
    rows = support.write_table(tmp_path / "train.tsv", support.sentences(8, 0))
    assert "no labelled rows to hold out" in refusal("--do_eval", labels_file=names)
    assert "each label needs a name or a description" in refusal(labels_file=numbers)
    assert "No train data was given" in refusal(labels_file=names, task_name="tagging", unlabelled_file=None)
    assert "Only classify and multilabel" in refusal(train_file=rows, task_name="regress")
    assert "no row has a label" in refusal(train_file=support.write_table(tmp_path / "x.tsv", [("a b", ""), ("c", "")]))
    wide = [(*row, number) for number, row in enumerate(support.sentences(40, 0))]
    wide = support.write_table(tmp_path / "wide.tsv", wide, "text\tlabel\tprice")
    assert "from the text alone" in refusal(train_file=wide, feature_columns="price")
    assert "--weight_column=price needs --train_file" in refusal(labels_file=names, weight_column="price")
    assert "is not for --unlabelled_file" in refusal(train_file=rows, command="records", num_jobs=1)
    assert not list(flags["output_dir"].glob("*.ckpt*"))
