"""`bertune.fit` and the scikit-learn estimators."""

import gc
import logging
import os
import pickle
import random
import signal
import sys

import datasets
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bertune as library
from bertune import TextClassifier, TextRegressor, TokenTagger
from bertune.errors import InputError
from bertune.settings import spelled_as_flags
from tests import support
from tests.task_data import slots, write_task

TEXTS, LABELS = map(list, zip(*support.sentences(64, 1), strict=True))


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """A linear start on this model tells the made-up rows apart, with next to no training."""
    model = support.write_model(tmp_path_factory.mktemp("wide"), hidden_size=64, initializer_range=0.05)
    return {"init_checkpoint": model, "num_train_steps": 2, "verbose": False}


def state_of_the_process():
    logger = logging.getLogger("bertune")
    logs = [(x.level, x.propagate, [*x.handlers]) for x in (logger, logging.root)]
    handlers = [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), logs, handlers, [*sys.path], random.getstate(), np.random.get_state()[1].tolist()


def test_a_classifier_learns_saves_loads_reports_and_leaves_the_process_alone(quick, tmp_path, bertune):
    tf.random.set_seed(5)
    expected = [tf.random.uniform([]).numpy() for _ in range(2)]
    tf.random.set_seed(5)
    drawn, before = [tf.random.uniform([]).numpy()], state_of_the_process()
    labels = np.array(LABELS) * 8 + 2
    model = TextClassifier(**quick).fit(np.array(TEXTS), labels)
    assert state_of_the_process() == before
    assert [*drawn, tf.random.uniform([]).numpy()] == expected

    answers, probabilities = model.predict(TEXTS), model.predict_proba(TEXTS)
    assert (model.classes_.tolist(), answers.dtype) == ([2, 10], labels.dtype)
    assert model.classes_[probabilities.argmax(1)].tolist() == answers.tolist()
    assert model.score(TEXTS, labels) == np.mean(answers == labels) > 0.8
    assert model.predict([]).shape == (0,)
    report = model.report(TEXTS[:20], labels[:20])
    assert report.results["eval_accuracy"] == pytest.approx(np.mean(answers[:20] == labels[:20]))
    assert "srcdoc" in report._repr_html_()

    model.save(tmp_path / "saved")
    copy, scratch = pickle.loads(pickle.dumps(model)), model.output_dir_
    del model
    assert not os.path.exists(scratch)  # noqa: PTH110
    loaded = TextClassifier.load(tmp_path / "saved")
    assert loaded.predict(TEXTS).tolist() == copy.predict(TEXTS).tolist() == answers.tolist()
    assert loaded.get_params()["num_train_steps"] == 2
    bertune(
        "--do_predict", output_dir=tmp_path / "saved", predict_from_file=support.write_lines(tmp_path / "a.txt", TEXTS)
    )
    np.testing.assert_allclose(support.probabilities(tmp_path / "saved"), probabilities, atol=1e-6)
    with pytest.raises(InputError, match="has the head of classify"):
        TextRegressor.load(tmp_path / "saved")


def test_a_fit_leaves_no_weights_in_memory(quick):
    def variables_alive():
        return sum(isinstance(x, tf.Variable) for x in gc.get_objects() if "Variable" in type(x).__name__)

    TextClassifier(**quick).fit(TEXTS, LABELS)
    before = variables_alive()
    TextClassifier(**quick).fit(TEXTS, LABELS)
    assert variables_alive() <= before


def test_a_run_of_the_command_loads(trained):
    assert set(TextClassifier.load(trained["output_dir"]).predict(TEXTS)) <= {"0", "1"}


def test_several_labels_come_back_in_the_form_they_were_given(quick):
    lists = [["short"] * (len(text) < 15) + ["glad"] * label for text, label in zip(TEXTS, LABELS, strict=True)]
    marks = pd.DataFrame({name: [name in own for own in lists] for name in ("glad", "short")})
    by_lists, by_marks = (TextClassifier(**quick).fit(pd.Series(TEXTS), y) for y in (lists, marks))
    answers = by_marks.predict(TEXTS)
    assert answers.tolist() == [[name in own for name in by_lists.classes_] for own in by_lists.predict(TEXTS)]
    assert by_marks.score(TEXTS, marks) == (answers == marks.to_numpy()).all(1).mean() > 0.3


def test_a_regressor_takes_pairs_from_a_frame(quick):
    frame = pd.DataFrame({"review": TEXTS, "about": "film", "stars": np.array(LABELS) * 4.0 + 1})
    model = TextRegressor(**quick, pooling="mean", head_init="linear").fit(frame, "stars", eval_set=(frame, None))
    assert model.predict(frame).tolist() == model.predict([(text, "film") for text in TEXTS]).tolist()
    assert model.score(frame) == pytest.approx(1 - model.report().results["eval_mse"] / 4, abs=1e-4)
    with pytest.raises(InputError, match="trained on pairs"):
        model.predict(TEXTS)


def test_a_tagger_takes_a_data_set_and_answers_in_its_numbers(quick):
    names = ["O", "B-sad", "B-glad"]
    words, tags = [x.split() for x in TEXTS], [[*map(names.index, slots(*x))] for x in zip(TEXTS, LABELS, strict=True)]
    rows = datasets.Dataset.from_dict({"tokens": words, "ner_tags": tags})
    rows = rows.cast_column("ner_tags", datasets.Sequence(datasets.ClassLabel(names=names)))
    model = TokenTagger(**quick).fit(rows)
    assert model.predict(words[:3]) == model.predict(TEXTS[:3]) == tags[:3]
    assert model.score(rows) > 0.9
    by_word = model.predict_proba(rows)[0]
    assert [sum(own.values()) for own in by_word] == pytest.approx([1] * len(words[0]), abs=1e-5)


@pytest.mark.slow
def test_scikit_learn_clones_pipes_cross_validates_and_searches(quick):
    model = TextClassifier(**quick, learning_rate=1e-4)
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        model.predict(TEXTS)
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), model)
    assert min(cross_val_score(pipeline, np.array(TEXTS), LABELS, cv=2, scoring="roc_auc")) > 0.6
    halves = [(range(32), range(32, 64))]
    grid = {"head_init": ["random", "linear"], "train_batch_size": np.array([8])}
    search = GridSearchCV(model, grid, cv=halves, refit=False, error_score="raise").fit(TEXTS, LABELS)
    assert search.best_params_["head_init"] == "linear"


@pytest.mark.parametrize(
    "settings",
    [
        {"warmup_proportion": 1.5},
        {"pooling": "max"},
        {"decay_steps": 5},
        {"early_stopping_patience": 2},
        {"doc_stride": 4},
        {"max_seq_length": 999},
        {"train_batch_size": "many"},
    ],
)
def test_python_and_the_command_refuse_the_same_each_in_its_own_spelling(bertune, job, settings):
    said = bertune("--do_train", **job | settings, status=2).splitlines()[-1].removeprefix("Error: ")
    with pytest.raises(InputError) as refusal:
        library.fit(**job | settings)
    assert "--" not in str(refusal.value)
    assert spelled_as_flags(str(refusal.value)) == said
    assert settings.keys() <= set(refusal.value.settings)


def test_fit_predicts_with_an_onnx_export_as_the_command_does(bertune, trained, tmp_path):
    export, texts = tmp_path / "onnx", support.write_lines(tmp_path / "texts.tsv", ["sentence", *TEXTS[:5]])
    bertune("--noscore_on_dev", command="export", output_dir=trained["output_dir"], export_dir=export, format="onnx")
    settings = {"init_checkpoint": export, "predict_from_file": texts}
    bertune("--do_predict", **settings, output_dir=tmp_path / "command")
    library.fit(**settings, do_train=False, do_predict=True, output_dir=tmp_path / "python")
    probabilities = support.probabilities(tmp_path / "python")
    assert len(probabilities) == 5
    np.testing.assert_array_equal(probabilities, support.probabilities(tmp_path / "command"))
    with pytest.raises(InputError, match="only predicts") as refusal:
        library.fit(**settings, output_dir=tmp_path / "python")
    assert refusal.value.settings == ["do_train"]


@pytest.mark.parametrize(
    ("kind", "X", "y", "said"),
    [
        (TextClassifier, ["a", None], [0, 1], r"X\[1\] holds None"),
        (TextClassifier, pd.Series(["a", "b", np.nan]), [0, 1, 1], r"X\[2\] holds nan"),
        (TextClassifier, ["a", "b"], [[0, 1], [1, np.nan]], r"y\[1\] is missing"),
        (TextRegressor, ["a", "b"], [0, np.nan], r"y\[1\] is missing"),
        (TextClassifier, ["a", "b"], [0, "1"], r"y\[1\] has a text"),
        (TextClassifier, ["a", "b"], ["x", "x "], "differ only"),
        (TextClassifier, ["a", ("b", "c")], [0, 1], r"X\[1\] has 2 texts"),
        (TextClassifier, ["a", "b"], [0], "y has 1"),
        (TextClassifier, "a text", [0], "Put it in a list"),
        (TextClassifier, pd.DataFrame({"a": ["x"], "b": ["x"], "c": ["x"]}), [0], "text_column"),
        (TextRegressor, ["a", "b"], [1, "two"], r"y\[1\] is 'two'"),
        (TokenTagger, ["a b", "c d"], [["O", "B-x"], ["O"]], "Index 1 of the rows: has 1 tags for 2 words"),
    ],
)
def test_a_bad_row_is_named_by_its_index(quick, kind, X, y, said):
    with pytest.raises(InputError, match=said):
        kind(**quick).fit(X, y)


def test_fit_trains_any_task(quick, tmp_path):
    data = write_task("squad", tmp_path / "data")
    run = library.fit(**quick, task_name="squad", data_dir=data, do_eval=True, output_dir=tmp_path / "out")
    assert run.results["num_examples"] == 13
    assert "learning_rate" in support.read_json(tmp_path / "out/run.json")["recipe"]
    assert run.predictor().task_name == "squad"
    with pytest.raises(InputError, match=r"no setting 'learning_rat'. Did you mean 'learning_rate'"):
        library.fit(learning_rat=1, output_dir=tmp_path)


@pytest.mark.slow
def test_the_example_notebook_runs_and_draws_one_bar(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")  # noqa: PTH120
    folder = support.copy_folder(support.REPOSITORY / "examples", tmp_path)
    notebook = nbformat.read(folder / "quickstart.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    written = "".join(output.get("text", "") for output in outputs)
    assert "\rTraining: 100%" in written
    assert "\x1b[" not in written
    assert any("srcdoc" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert float(outputs[-1]["data"]["text/plain"]) > 0.8
