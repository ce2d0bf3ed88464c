"""The estimators that earlier releases pickled and saved still open. `tests/stored/make_estimators.py` stored them."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bertune as library
from tests import support

STORED = support.REPOSITORY / "tests/stored/v1/estimators"
# They are named here, and not found on the disk, so that a lost folder fails its test.
NAMES = ["one-label", "held-out", "marks", "regressor", "tagger"]

pytestmark = pytest.mark.filterwarnings("ignore:These are the training rows")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    """The stored parameters name their files from the current folder."""
    monkeypatch.chdir(support.copy_folder(STORED, tmp_path))


def unpickled(name):
    return pickle.loads(gzip.decompress((STORED / name / "model.pickle.gz").read_bytes()))


def release_of(name):
    release = support.read_json(STORED / name / "release.json")
    if isinstance(release["y"], dict):
        release["y"] = pd.DataFrame(release["y"])
    return release


def assert_answers_as_at_release(model, release):
    for method, expected in release["answers"].items():
        found = getattr(model, method)(release["new_texts"])
        support.assert_close(found.tolist() if isinstance(found, np.ndarray) else found, expected)
    assert model.score(release["X"], release["y"]) == pytest.approx(release["score"], abs=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_estimator_answers_as_at_its_release_and_after_saving(name):
    release, model = release_of(name), unpickled(name)
    kind = getattr(library, release["class"])
    model.save("again")
    for opened in (model, kind.load(f"{name}/saved"), kind.load("again")):
        assert_answers_as_at_release(opened, release)


def test_a_stored_estimator_keeps_its_dev_results_and_reports_on_other_rows():
    release = release_of("held-out")
    for model in (unpickled("held-out"), library.TextClassifier.load("held-out/saved")):
        assert model.report().results == release["dev_results"]
    X, y = release["X"][1:], release["y"][1:]
    assert model.report(X, y).results["eval_accuracy"] == pytest.approx(model.score(X, y))


def test_a_stored_pickle_is_saved_with_rows_that_the_command_finds(bertune):
    unpickled("held-out").set_params(keep_rows=True).save("again")
    Path("again/eval_results.json").unlink()
    bertune("--do_eval", output_dir="again")
    results, earlier = support.read_json(Path("again/eval_results.json")), release_of("held-out")["dev_results"]
    support.assert_close({name: results[name] for name in earlier}, earlier)


def test_the_same_fit_resumes_in_a_stored_output_dir():
    release = release_of("regressor")
    model = unpickled("regressor").fit(release["X"], release["y"])
    assert model.output_dir_ == "regressor/saved"
    assert_answers_as_at_release(model, release)


@pytest.mark.parametrize("name", ["tagger", *map(support.long, ["one-label", "held-out", "marks", "regressor"])])
def test_a_stored_estimator_reports_on_its_training_rows_and_is_trained_on_from(name):
    release, model = release_of(name), unpickled(name)
    assert model.report().results["num_examples"] == (6 if name == "held-out" else 24)

    # At a rate of 0, the answers show that the whole model was taken over.
    model.save("parent")
    model.set_params(init_checkpoint="parent", learning_rate=0.0, output_dir="child")
    assert_answers_as_at_release(model.fit(release["X"], release["y"]), release)
