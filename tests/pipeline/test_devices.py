"""Replicas, accumulation, XLA and precision change how a step is computed, and not what."""

import dataclasses
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
import tensorflow as tf

from bertune.data import shapes
from bertune.data.features import TEXT_FEATURES
from bertune.data.packing import make_batch
from bertune.estimator import (
    CrossShardOptimizer,
    Estimator,
    EstimatorSpec,
    RunConfig,
    SessionRunArgs,
    SessionRunHook,
    TPUConfig,
    history,
)
from bertune.estimator.engine import loop_length, training_loop
from bertune.estimator.engine.train_step import TrainStep
from bertune.estimator.feed import Feed
from bertune.modeling import TaggingHead, create_optimizer
from bertune.pipeline import model_fn_builder
from bertune.pipeline.hardware import Hardware
from tests import support, tf_internals
from tests.estimator.models import Collect, cpu_replicas, endless, linear_model, saved_steps, v1

LAYOUTS = {
    "2 replicas": {"num_cpu_replicas": 2},
    "8 replicas": {"num_cpu_replicas": 8},
    "xla": {"use_xla": True},
    "accumulation": {"gradient_accumulation_steps": 2},
    "all at once": {"num_cpu_replicas": 2, "use_xla": True, "gradient_accumulation_steps": 2}
    | {"gradient_checkpointing": True},
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", support.some_long(LAYOUTS, "8 replicas", "xla"))
def test_every_layout_gives_the_original_losses(bertune, reference, reference_flags, layout):
    flags = reference_flags | LAYOUTS[layout]
    bertune("--do_train", **flags, learning_rate=1e-3, num_train_epochs=20, log_every_n_steps=1)
    expected = support.read_json(reference / "train_losses.json")
    assert support.losses(flags["output_dir"]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_xla_on_eight_replicas_trains_the_same_model(bertune, job, tmp_path):
    job |= {"num_train_steps": 12, "log_every_n_steps": 1}
    bertune("--do_train", **job)
    bertune("--do_train", "--use_xla", **job | {"output_dir": tmp_path / "eight", "num_cpu_replicas": 8})
    assert support.losses(tmp_path / "eight") == pytest.approx(support.losses(job["output_dir"]), abs=1e-4)


@pytest.mark.long
def test_with_dropout_on_every_layout_trains_the_same_model(bertune, job, tmp_path):
    def losses(name, **flags):
        bertune("--do_train", **job | flags | {"output_dir": tmp_path / name, "log_every_n_steps": 1})
        return support.losses(tmp_path / name)

    job["num_train_steps"] = 12
    expected = losses("plain")
    for name, flags in {"padded": {"packing": False}, "all": LAYOUTS["all at once"]}.items():
        assert losses(name, **flags) == pytest.approx(expected, abs=1e-4)
    for precision, tolerance in (("bfloat16", 0.05), ("float16", 0.01)):
        assert 1e-6 < np.abs(np.subtract(losses(precision, precision=precision), expected)).max() < tolerance


@pytest.mark.slow
@pytest.mark.parametrize("rows", [support.long(1), 7, support.long(13)])
def test_rows_order_and_metrics_are_the_same_on_any_replicas(bertune, trained, tmp_path, rows):
    file = support.write_labelled(tmp_path / "rows.tsv", support.sentences(rows, 5))
    folder, outcomes = trained["output_dir"], []
    for replicas in (None, 2, 8):
        for packing in (True, False):
            flags = {"dev_file": file, "predict_from_file": file, "num_cpu_replicas": replicas, "packing": packing}
            bertune("--do_eval", "--do_predict", output_dir=folder, **flags)
            outcomes.append((support.read_json(folder / "eval_results.json"), support.probabilities(folder)))
    for results, probabilities in outcomes:
        assert results["num_examples"] == len(probabilities) == rows
        assert results == pytest.approx(outcomes[0][0], abs=1e-5)
        np.testing.assert_allclose(probabilities, outcomes[0][1], atol=1e-5)


@pytest.mark.slow
def test_raw_gradients_are_the_same_whole_on_replicas_and_accumulated(tiny_model):
    generator, head = np.random.RandomState(0), TaggingHead(3)
    records = [
        {"input_ids": generator.randint(1, 30, n), "segment_ids": 0, "tag_ids": generator.randint(0, 3, n)}
        for n in (3, 3, 3, 3, 30, 30, 30, 3)
    ]
    bert = model_fn_builder(support.small_config(), init_checkpoint=tiny_model, head=head)

    def model_fn(features, mode):
        """After one step of plain descent at rate 1, a weight has moved by its raw gradient."""
        spec = bert(features, None, "eval", {})
        optimizer = CrossShardOptimizer(v1.train.GradientDescentOptimizer(1.0))
        return dataclasses.replace(spec, mode=mode, train_op=optimizer.minimize(spec.loss, v1.train.get_global_step()))

    def weights_after_a_step(parts, **config):
        size = len(records) // parts
        features = (*TEXT_FEATURES, *head.label_features)
        batches = [make_batch(records[n * size :][:size], features, 32, True) for n in range(parts)]
        spec = {name: tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in batches[0].items()}
        estimator = Estimator(model_fn, config=RunConfig(tf_random_seed=1, **config))
        estimator.train(lambda: tf.data.Dataset.from_generator(lambda: batches, output_signature=spec), steps=1)
        return support.read_checkpoint(estimator.latest_checkpoint())

    expected = weights_after_a_step(1)
    assert np.abs(expected["output_bias"]).max() > 0.01
    for config in ({"train_distribute": cpu_replicas(2)}, {"gradient_accumulation_steps": 2}):
        for name, value in weights_after_a_step(2, **config).items():
            np.testing.assert_allclose(value, expected[name], atol=1e-6, err_msg=name)


@pytest.fixture
def many_shapes(monkeypatch):
    """Toy data would never earn a second shape."""
    monkeypatch.setattr(shapes, "_MIN_SLOTS_SAVED", 0)
    monkeypatch.setattr(shapes, "MAX_SHAPES", 3)


@pytest.mark.slow
@pytest.mark.parametrize("picker", [support.long("host"), "device"])
def test_several_shapes_in_a_loop_train_the_same_model(bertune, job, tmp_path, monkeypatch, many_shapes, picker):
    job |= {"num_train_steps": 23, "iterations_per_loop": 4, "save_checkpoints_steps": 10, "log_every_n_steps": 1}
    job |= {"train_batch_size": 16, "num_cpu_replicas": 2}
    bertune("--do_train", **job | {"output_dir": tmp_path / "plain", "num_cpu_replicas": None})
    calls, call = [], TrainStep.__call__

    def recording(self, staged, requests):
        calls.append((staged.steps, staged.tensors[0].sizes.numpy()))
        return call(self, staged, requests)

    monkeypatch.setattr(TrainStep, "__call__", recording)
    # On a busy machine, compiling would otherwise make the calls shorter.
    monkeypatch.setattr(loop_length, "_MAX_SECONDS", 1e9)
    if picker == "device":
        monkeypatch.setattr(training_loop, "is_tpu", lambda strategy: True)
    log = bertune("--do_train", "--use_xla", **job)
    assert re.search(
        r"Compiling shapes? .*\d of [23]" if picker == "host" else "Compiling the step for [23] shapes", log
    )
    assert [steps for steps, _ in calls] == [4, 4, 2, 4, 4, 2, 3]
    assert len({tuple(step) for _, sizes in calls for step in sizes[:, 0]}) > 1
    assert support.losses(job["output_dir"]) == pytest.approx(support.losses(tmp_path / "plain"), abs=1e-4)


@pytest.mark.slow
@pytest.mark.long
def test_ten_evaluations_compile_each_shape_once_and_see_new_weights(job, tmp_path):
    job |= {"num_train_steps": 10, "eval_every_n_steps": 1, "do_train": True, "do_eval": True, "use_xla": True}
    # Explaining the errors has a shape of its own.
    job["explain_errors"] = False
    command = [sys.executable, "-m", "bertune", "run", "--num_cpu_replicas=2", *support.as_flags(job)]
    subprocess.run(command, env=os.environ | {"XLA_FLAGS": f"--xla_dump_to={tmp_path / 'compiled'}"}, check=True)
    # XLA writes one such file for each compilation. Each replica trains and evaluates, in one shape for each.
    programs = [x.read_text() for x in (tmp_path / "compiled").glob("*.before_optimizations.txt")]
    # The check of the compiler has a single product.
    assert sum(program.count(" dot(") > 1 for program in programs) == 4
    evaluations = history.read_history(job["output_dir"] / "eval")
    assert len({entry["eval_loss"] for entry in evaluations}) == 10


@pytest.mark.slow
@pytest.mark.parametrize("layout", [{"gradient_accumulation_steps": 2}, support.long({"num_cpu_replicas": 2})])
def test_a_step_in_parts_has_few_operations_outside_its_compiled_programs(bertune, job, tmp_path, monkeypatch, layout):
    calls, call = [], TrainStep.__call__

    def profiling_the_last(self, staged, requests):
        calls.append(staged.steps)
        if len(calls) < 3:
            return call(self, staged, requests)
        options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=3)
        with tf.profiler.experimental.Profile(str(tmp_path / "profile"), options):
            return call(self, staged, requests)

    monkeypatch.setattr(TrainStep, "__call__", profiling_the_last)
    job |= {"num_train_steps": 3, "iterations_per_loop": 1}
    bertune("--do_train", "--use_xla", **job | layout)
    assert 10 < len(tf_internals.profiled_operations(tmp_path / "profile")) < 100


def test_without_a_strategy_the_host_cuts_each_batch_out_and_the_model_is_left_to_the_device():
    model = Estimator(linear_model).trace(endless, "train")
    graph = TrainStep(model, None, True, 1)._function_for(()).get_concrete_function().graph.as_graph_def()
    (body,) = [function for function in graph.library.function if "while_body" in function.signature.name]
    assert {node.device for node in body.node_def if node.op == "StridedSlice"} == {"/device:CPU:0"}
    assert {node.device for node in body.node_def if node.op == "StatefulPartitionedCall"} == {""}


def test_the_next_calls_input_is_made_while_a_call_runs(tmp_path):
    is_asked_for = [threading.Event() for _ in range(12)]

    def batches():
        for event in is_asked_for:
            event.set()
            yield {"x": np.float32([1])}

    class WaitsForMore(SessionRunHook):
        """The loop itself is held up here, as it would be by a device."""

        def before_run(self, context):
            return SessionRunArgs("global_step")

        def after_run(self, context, values):
            found.append(is_asked_for[min(values.results + 3, 11)].wait(30))

    def model_fn(features, mode):
        loss = tf.reduce_sum(features["x"] * v1.get_variable("weight", []))
        return EstimatorSpec(mode, loss=loss, train_op=create_optimizer(loss, 0.1, 12, 0))

    found, config = [], RunConfig(tmp_path, jit_compile=True, tpu_config=TPUConfig(4))
    Estimator(model_fn, config=config).train(lambda: Feed({"x": tf.TensorSpec([1])}, batches), [WaitsForMore()], 12)
    assert found == [True] * 3


@pytest.mark.slow
def test_a_run_says_what_it_uses_and_a_stored_run_keeps_its_precision(bertune, job, tmp_path, monkeypatch):
    def said(*arguments, **flags):
        return re.findall(r"Using (.*?)\.", bertune(*arguments, **job | flags))

    assert said("--do_train") == ["the CPU, in float32"]
    monkeypatch.setattr(Hardware, "has_bfloat16", True)
    assert said("--do_train", "--do_eval", num_train_steps=5) == said("--do_eval") == ["the CPU, in float32"]
    job["output_dir"] = tmp_path / "new"
    assert said("--do_train", num_cpu_replicas=2) == ["2 CPU replicas, in bfloat16"]
    monkeypatch.setattr(Hardware, "has_bfloat16", False)
    assert said("--do_train") == ["the CPU, in bfloat16"]
    assert said("--do_eval") == ["the CPU, in float32"]


@pytest.mark.parametrize(("versions", "expected"), [([(8, 0), (9, 0)], True), ([(9, 0), (7, 5)], False)])
def test_bfloat16_is_for_gpus_that_all_have_it(monkeypatch, versions, expected):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: versions)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda version: {"compute_capability": version})
    assert Hardware(kind="GPU").has_bfloat16 == expected


@pytest.mark.parametrize(("hidden", "is_warned"), [(None, True), ("", False)])
def test_a_gpu_that_tensorflow_cannot_use_is_warned_of(bertune, trained, tmp_path, monkeypatch, hidden, is_warned):
    support.write_lines(tmp_path / "bin/nvidia-smi", ["#!/bin/sh", "echo 'GPU 0: NVIDIA H100'"]).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    if hidden is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
    assert ("pip install '.[gpu]'" in bertune("--do_predict", **trained)) == is_warned


def test_a_loop_gives_the_weights_of_single_steps_and_calls_hooks_between_loops(tmp_path):
    seen = Collect("global_step")
    config = RunConfig(tmp_path, save_checkpoints_steps=7, jit_compile=True, tpu_config=TPUConfig(3))
    looped = Estimator(linear_model, config=config).train(endless, [seen], steps=11)
    assert (seen.values, saved_steps(tmp_path)) == ([3, 6, 7, 10, 11], [0, 7, 11])
    expected = Estimator(linear_model).train(endless, steps=11).get_variable_value("weights")
    np.testing.assert_allclose(looped.get_variable_value("weights"), expected, atol=1e-5)


@pytest.mark.parametrize("config", [{}, {"gradient_accumulation_steps": 2}, {"jit_compile": True}])
def test_input_of_undeclared_ranks_and_mixed_types_reaches_the_model_whole(config):
    def batches():
        for size in (3, 1, 20, 2):
            words = {} if config.get("jit_compile") else {"words": ["ab\0"] * size}
            yield {"grid": np.ones([size, 2], np.float32), "count": np.int64(size), **words}

    def input_fn():
        types = {"grid": tf.float32, "count": tf.int64, "words": tf.string}
        signature = {name: tf.TensorSpec(None, types[name]) for name in next(batches())}
        return tf.data.Dataset.from_generator(batches, output_signature=signature)

    def model_fn(features, mode):
        total = tf.reduce_sum(features["grid"]) + tf.cast(features["count"], tf.float32)
        if "words" in features:
            total *= tf.cast(tf.reduce_min(tf.strings.length(features["words"])), tf.float32) / 3
        loss = v1.get_variable("weight", initializer=0.0) * total
        train_op = CrossShardOptimizer(v1.train.GradientDescentOptimizer(1.0)).minimize(
            loss, v1.train.get_global_step()
        )
        return EstimatorSpec(mode, loss=loss, train_op=train_op, loss_weight=1.0)

    weight = Estimator(model_fn, config=RunConfig(**config)).train(input_fn).get_variable_value("weight")
    assert weight == -3 * 26 / config.get("gradient_accumulation_steps", 1)


def test_an_overflow_halves_the_loss_scale_and_changes_no_weight(tmp_path, caplog):
    def model_fn(features, mode, params):
        weight = v1.get_variable("weight", initializer=1.0)
        loss = tf.cast(tf.cast(weight, tf.float16) * 6, tf.float32)
        return EstimatorSpec(mode, loss=loss, train_op=create_optimizer(loss, 0.1, 100, 0, loss_scaling=params["on"]))

    estimator = Estimator(model_fn, tmp_path, params={"on": True}).train(lambda: tf.data.Dataset.range(9), steps=2)
    # 6 times 2^15 and 2^14 is past the largest float16, and 6 times 2^13 is not.
    assert [estimator.get_variable_value(x) for x in ("weight", "weight/adam_m", "loss_scale/scale")] == [1, 0, 2**13]
    assert "2 of 2 steps overflowed" in caplog.text
    estimator.train(lambda: tf.data.Dataset.range(9), steps=1)
    assert estimator.get_variable_value("weight/adam_m") == pytest.approx(0.1)
    for is_on in (False, True):
        resumed = Estimator(model_fn, tmp_path, params={"on": is_on}).train(lambda: tf.data.Dataset.range(9), steps=1)
    assert resumed.get_variable_value("global_step") == 5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"num_cpu_replicas": 3}, "8 cannot be shared evenly by 3 replicas. Use a multiple of 3"),
        ({"num_cpu_replicas": 2, "gradient_accumulation_steps": 3}, "Use a multiple of 6"),
        ({"use_tpu": True}, "stock TensorFlow"),
        ({"use_tpu": True, "use_xla": False}, "does not go with"),
        ({"master": "grpc://127.0.0.1:1"}, "Give it with --use_tpu"),
        ({"job_role": "evaluator"}, "--do_train --do_eval"),
    ],
)
def test_a_mistake_gets_one_line_before_tokenizing(bertune, job, flags, message):
    (line,) = bertune("--do_train", **job | flags, status=2).splitlines()
    assert message in line
