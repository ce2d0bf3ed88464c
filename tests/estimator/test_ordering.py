"""What a step reads, and when a model gets its first values, are as they were in a session."""

import numpy as np
import pytest
import tensorflow as tf

from bertune.estimator import (
    CrossShardOptimizer,
    Estimator,
    EstimatorSpec,
    RunConfig,
    SessionRunHook,
    TPUConfig,
    WarmStartSettings,
    export,
)
from tests.estimator.models import Collect, cpu_replicas, dataset, endless, linear_model, v1

STEPS = 100


def slowly(value):
    """The same value, after enough work for an unordered write to come first."""
    return value + tf.cast(tf.reduce_sum(tf.random.uniform([200, 200])) < 0, value.dtype)


def plain_read(step):
    return tf.identity(step)


def read_that_waits(step):
    with tf.control_dependencies([slowly(tf.constant(0))]):
        return tf.identity(step)


def read_in_a_branch(step):
    return tf.cond(slowly(tf.constant(1)) > 0, lambda: step + 0, lambda: step - 1)


@pytest.mark.parametrize(
    ("read", "config"),
    [
        (plain_read, dict),
        (read_that_waits, dict),
        (read_in_a_branch, dict),
        (read_that_waits, lambda: {"train_distribute": cpu_replicas(2)}),
        (read_that_waits, lambda: {"jit_compile": True, "tpu_config": TPUConfig(10)}),
    ],
)
def test_the_step_is_read_before_it_is_assigned_beside_the_updates(read, config):
    def model_fn(features, labels, mode):
        step, total = v1.train.get_global_step(), v1.get_variable("total", initializer=0.0)
        # The gradient is -1, so the total gains the rate at each step.
        optimizer = CrossShardOptimizer(v1.train.GradientDescentOptimizer(tf.cast(read(step), tf.float32)))
        return EstimatorSpec(mode, loss=-total, train_op=tf.group(optimizer.minimize(-total), step.assign(step + 1)))

    losses = Collect("loss")
    estimator = Estimator(model_fn, config=RunConfig(**config())).train(endless, [losses], STEPS)
    assert estimator.get_variable_value("total") == sum(range(STEPS))
    # The gradient does not need the loss, which is still the one before the update.
    assert losses.values[-1] == -sum(range(STEPS - 1))


def test_a_tensor_that_a_hook_builds_sees_the_step_before_its_update():
    class Late(Collect):
        def begin(self):
            self.fetches = v1.train.get_global_step() + 0

    Estimator(linear_model).train(endless, [hook := Late(None)], STEPS)
    assert hook.values == list(range(STEPS))


def test_an_assignment_serves_as_a_metrics_update_and_as_a_fetch():
    def model_fn(features, labels, mode):
        count, fetched = (v1.Variable(0, False, [v1.GraphKeys.LOCAL_VARIABLES]) for _ in range(2))
        hook.fetches = fetched.assign_add(1)
        metrics = {"rows": (count, count.assign_add(tf.shape(labels)[0]))}
        return EstimatorSpec(mode, loss=tf.constant(0.0), eval_metric_ops=metrics)

    hook = Collect(None)
    assert Estimator(model_fn).evaluate(dataset, hooks=[hook])["rows"] == 24
    assert hook.values == [1, 2, 3, 4, 5, 6]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return Estimator(linear_model, tmp_path_factory.mktemp("linear")).train(endless, steps=3)


def idle(mode, **fields):
    step = v1.train.get_global_step()
    return EstimatorSpec(mode, loss=tf.constant(0.0), train_op=step.assign_add(1), **fields)


def test_a_copy_of_a_variable_starts_from_the_checkpoints_value(trained):
    def model_fn(features, labels, mode):
        weights = v1.get_variable("weights", [2])
        v1.train.init_from_checkpoint(trained.latest_checkpoint(), {"weights": "weights"})
        v1.Variable(weights * 2, name="twice")
        return idle(mode)

    estimator = Estimator(model_fn).train(endless, steps=1)
    np.testing.assert_array_equal(estimator.get_variable_value("twice"), 2 * trained.get_variable_value("weights"))


def test_a_scaffold_restores_with_a_saver_only_when_there_is_nothing_to_resume(trained):
    calls = []

    def model_fn(features, labels, mode):
        saver = v1.train.Saver({"weights": v1.get_variable("loaded", [2])})

        def init_fn(scaffold, session):
            calls.append(mode)
            saver.restore(session, trained.latest_checkpoint())

        return idle(mode, scaffold=v1.train.Scaffold(init_fn=init_fn))

    estimator = Estimator(model_fn)
    # It does not refuse the weights as untrained.
    assert estimator.evaluate(dataset)["global_step"] == 0
    estimator.train(endless, steps=1).train(endless, steps=1)
    assert calls == ["eval", "train"]
    np.testing.assert_array_equal(estimator.get_variable_value("loaded"), trained.get_variable_value("weights"))


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_hook_can_feed_an_assignment(replicas):
    class Load(SessionRunHook):
        def begin(self):
            self.value = v1.placeholder(tf.float32, [2])
            self.assign = v1.trainable_variables()[0].assign(self.value)

        def after_create_session(self, session, coord):
            assert session.run(self.assign, {self.value.name: [2, -1]}).tolist() == [2, -1]

    config = RunConfig(train_distribute=cpu_replicas(2) if replicas > 1 else None)
    Estimator(linear_model, config=config).train(endless, [Load(), losses := Collect("loss")], 1)
    assert losses.values == [pytest.approx(0, abs=1e-10)]


def test_a_warm_start_can_rename(trained):
    def model_fn(features, labels, mode):
        v1.get_variable("renamed", [2])
        return idle(mode)

    settings = WarmStartSettings(trained.model_dir, var_name_to_prev_var_name={"renamed": "weights"})
    estimator = Estimator(model_fn, warm_start_from=settings).train(endless, steps=1)
    np.testing.assert_array_equal(estimator.get_variable_value("renamed"), trained.get_variable_value("weights"))


def test_tables_are_filled_before_the_first_step_and_go_into_an_export(tmp_path, saved_models):
    (words := tmp_path / "words.txt").write_text("good\nbad\n")

    def model_fn(features, mode):
        lines = tf.lookup.TextFileIndex
        from_file = tf.lookup.TextFileInitializer(str(words), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER)
        ids = tf.lookup.StaticHashTable(from_file, -1).lookup(features["word"])
        scores = tf.lookup.KeyValueTensorInitializer(tf.constant([0, 1], tf.int64), [5.0, 1.0])
        return EstimatorSpec(mode, {"score": tf.lookup.StaticHashTable(scores, 3.0).lookup(ids)})

    estimator, batch = Estimator(model_fn), {"word": ["bad", "good", "odd"]}
    assert [row["score"] for row in estimator.predict(lambda: tf.data.Dataset.from_tensors(batch))] == [1, 5, 3]
    receiver_fn = export.build_raw_serving_input_receiver_fn({"word": tf.TensorSpec([None], tf.string)})
    folder = estimator.export_savedmodel(tmp_path / "export", receiver_fn)
    words.unlink()
    assert saved_models(folder, batch)["score"].tolist() == [1, 5, 3]


def test_the_old_arguments_are_taken_and_an_idle_one_is_named(caplog):
    session_config = v1.ConfigProto(allow_soft_placement=True, gpu_options={"allow_growth": True})
    tpu_config = TPUConfig(2, 8, None, True, "worker", None, None, eval_training_input_configuration=2)
    config = RunConfig(None, 1, 100, 5, None, session_config, 3, device_fn=None, protocol=None, tpu_config=tpu_config)
    assert Estimator(linear_model, config=config).config.keep_checkpoint_max == 3
    assert not caplog.text
    Estimator(linear_model, config=RunConfig(session_config=v1.ConfigProto(inter_op_parallelism_threads=3)))
    assert "inter_op_parallelism_threads has no effect" in caplog.text
    with pytest.raises(ValueError, match="device_fn"):
        RunConfig(device_fn=print)


def test_an_estimator_can_be_built_on_anothers_model_fn(trained):
    def model_fn(features, labels, mode, config):
        return trained.model_fn(features, labels, mode, config)._replace(eval_metric_ops={"y": v1.metrics.mean(labels)})

    assert set(Estimator(model_fn, trained.model_dir).evaluate(dataset)) == {"y", "loss", "global_step"}
