"""Jobs of several processes over loopback."""

import json
import os
import re
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests import support, tf_internals
from tests.processes import logged_step, two_workers


def ask_for_nccl_and_print_each_sum():
    """As on GPUs. On CPUs, TensorFlow then uses its ring all the same."""
    create = tf.distribute.MultiWorkerMirroredStrategy.__init__

    def with_nccl(self, resolver, options):
        options.implementation = tf.distribute.experimental.CommunicationImplementation.NCCL
        create(self, resolver, options)

    tf.distribute.MultiWorkerMirroredStrategy.__init__ = with_nccl
    tf_internals.print_each_sum()


@pytest.mark.long
def test_two_workers_give_the_original_losses(start, reference, reference_flags):
    flags = reference_flags | {"do_train": True, "do_eval": True, "learning_rate": 1e-3, "num_train_epochs": 20}
    chief, other = (start(flags | {"log_every_n_steps": 1}, x, ask_for_nccl_and_print_each_sum) for x in two_workers())
    assert "eval_accuracy" in chief.ends_with(0)
    assert "eval_accuracy" not in other.ends_with(0)
    assert set(re.findall(r"Sum of (.*)", chief.messages())) == {"float32 by NCCL", "int64 by RING"}
    expected = support.read_json(reference / "train_losses.json")
    assert support.losses(flags["output_dir"]) == pytest.approx(expected, abs=1e-4)
    assert len(list(flags["output_dir"].glob("events.out.*"))) == 1


@pytest.mark.slow
def test_a_job_that_loses_a_worker_resumes(bertune, start, job, tmp_path):
    job |= {"do_train": True, "num_train_steps": 200, "save_checkpoints_steps": 5, "log_every_n_steps": 1}
    job |= {"learning_rate": 1e-4}
    folder = job["output_dir"]
    chief, other = (start(job, environment) for environment in two_workers())
    chief.wait_until(lambda: logged_step(folder) > 12)
    other.kill()
    assert "A worker has stopped" in chief.ends_with(1)
    assert logged_step(folder) < 200
    for run in [start(job, environment) for environment in two_workers()]:
        assert "Resuming from" in run.ends_with(0)
    bertune(**job | {"output_dir": tmp_path / "alone"})
    assert support.losses(folder) == pytest.approx(support.losses(tmp_path / "alone"), abs=1e-4)


@pytest.mark.slow
def test_a_signal_to_any_worker_saves_the_job(start, job):
    job |= {"do_train": True, "num_train_steps": 10**6, "log_every_n_steps": 1, "save_checkpoints_steps": 10**6}
    chief, other = (start(job, environment) for environment in two_workers())
    chief.wait_until(lambda: logged_step(job["output_dir"]) > 3)
    other.process.terminate()
    for run in (chief, other):
        assert "saved at step" in run.ends_with(1)
    assert (job["output_dir"] / f"model.ckpt-{logged_step(job['output_dir'])}.index").exists()


@pytest.mark.parametrize(("flag", "path"), [("output_dir", "out"), ("data_dir", "data")])
def test_a_path_that_a_worker_cannot_see_is_refused_before_tokenizing(start, job, tmp_path, flag, path):
    (tmp_path / "another_disk").mkdir()
    disks = (tmp_path, tmp_path / "another_disk")
    flags = job | {"do_train": True, flag: path}
    for run in [start(flags, x, partial(os.chdir, disk)) for x, disk in zip(two_workers(), disks, strict=True)]:
        messages = run.ends_with(2)
        assert f"Error: {path}: worker 1 cannot see it" in messages
        assert "examples" not in messages


def test_workers_with_other_flags_are_refused(start, job):
    for run in [start(job | {"do_train": True, "seed": seed}, x) for seed, x in enumerate(two_workers())]:
        assert "Worker 1 has other data or flags" in run.ends_with(2)


@pytest.mark.slow
def test_a_separate_evaluator_follows_stops_the_trainer_and_reports(start, job):
    job |= {"do_train": True, "do_eval": True, "do_predict": True, "num_train_steps": 10**6, "learning_rate": 0}
    job |= {"eval_every_n_steps": 50, "early_stopping_patience": 1, "keep_checkpoint_max": 0}
    task = {"cluster": {"chief": ["127.0.0.1:1"]}, "task": {"type": "evaluator"}}
    evaluator, trainer = start(job, {"TF_CONFIG": json.dumps(task)}), start(job | {"job_role": "trainer"})
    assert "Stopping early" in trainer.ends_with(0)
    assert "eval_accuracy" in evaluator.ends_with(0)
    assert "eval_loss" not in trainer.messages()
    folder = job["output_dir"]
    steps = [entry["global_step"] for entry in support.read_json(folder / "eval/history.json")["evaluations"]]
    assert len(steps) >= 2
    assert steps[-1] == logged_step(folder)
    # Nothing was learned, so the first checkpoint that was scored stays the best.
    assert support.read_json(folder / "eval_results.json")["global_step"] == steps[0]
    assert np.shape(support.probabilities(folder)) == (7, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{'cluster': 1}", "Write it like"),
        ('{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}', "Write it like"),
        ('{"cluster": {"worker": ["a:1"], "ps": ["b:1"]}, "task": {"type": "worker"}}', "has 'ps' tasks"),
    ],
)
def test_a_bad_tf_config_gets_one_line(bertune, job, monkeypatch, text, message):
    monkeypatch.setenv("TF_CONFIG", text)
    (line,) = bertune("--do_train", **job, status=2).splitlines()
    assert message in line
