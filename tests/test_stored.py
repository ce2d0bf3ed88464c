"""What earlier releases wrote still opens. Never write these folders again: add one for each new format."""

import numpy as np
import pytest

from tests import support


@pytest.fixture
def stored(tmp_path):
    return support.copy_folder(support.REPOSITORY / "tests/stored/v1", tmp_path / "v1")


def test_a_stored_run_predicts_as_it_did(bertune, stored):
    before = support.probabilities(stored / "out")
    bertune("--do_eval", "--do_predict", output_dir=stored / "out", data_dir=stored / "data")
    np.testing.assert_allclose(support.probabilities(stored / "out"), before, atol=1e-5)


def test_a_stored_run_trains_on_from_stored_shards(bertune, stored):
    flags = {"num_train_steps": 6, "train_batch_size": 8, "learning_rate": 0.01, "records_dir": stored / "shards"}
    assert "model.ckpt-4." in bertune("--do_train", output_dir=stored / "out", **flags)
