"""`model_fn`s as TF1 programs wrote them."""

import functools

import numpy as np
import pytest
import tensorflow as tf
import tf_slim as slim

from bertune import modeling
from bertune.estimator import (
    Estimator,
    EstimatorSpec,
    InputPipelineConfig,
    ModeKeys,
    RunConfig,
    TPUConfig,
    TPUEstimator,
    TPUEstimatorSpec,
)
from tests import support
from tests.estimator.models import X, cpu_replicas, dataset, endless, linear_model, v1

pytestmark = pytest.mark.filterwarnings("ignore:`layer.apply` is deprecated")


def slim_classifier(features, labels, mode, params):
    hidden = slim.layer_norm(slim.fully_connected(features["x"], params["width"]))
    hidden = slim.dropout(hidden, params["keep"], is_training=mode == ModeKeys.TRAIN)
    logits = slim.fully_connected(hidden, 2, activation_fn=None)
    if mode == ModeKeys.PREDICT:
        return TPUEstimatorSpec(mode, predictions={"label": tf.argmax(logits, -1)})
    loss = v1.losses.sparse_softmax_cross_entropy(labels, logits)
    if mode == ModeKeys.TRAIN:
        return TPUEstimatorSpec(mode, loss=loss, train_op=params["optimize"](loss))

    def metric_fn(labels, logits):
        return {"accuracy": v1.metrics.accuracy(labels, tf.argmax(logits, -1))}

    return TPUEstimatorSpec(mode, loss=loss, eval_metrics=(metric_fn, [labels, logits]))


def classes(params, mode):
    rows = tf.data.Dataset.from_tensor_slices(({"x": X}, (X[:, 0] > 0).astype("int32")))
    return (rows.repeat() if mode == ModeKeys.TRAIN else rows).batch(params["batch_size"])


def bert_adam(loss):
    return modeling.create_optimizer(loss, 0.02, 60, 5, False)


def tf1_momentum(loss):
    return v1.train.MomentumOptimizer(0.1, 0.5).minimize(loss, v1.train.get_or_create_global_step())


def slim_estimator(optimize, keep=0.9, strategy=None):
    tpu_config = TPUConfig(10, 8, per_host_input_for_training=InputPipelineConfig.PER_HOST_V2)
    config = RunConfig(tf_random_seed=3, tpu_config=tpu_config, train_distribute=strategy)
    params = {"width": 16, "keep": keep, "optimize": optimize}
    return TPUEstimator(slim_classifier, None, config, params, False, 8, 5, 7)


@pytest.mark.parametrize("optimize", [bert_adam, tf1_momentum])
def test_a_tf_slim_model_trains_evaluates_and_predicts(optimize):
    estimator = slim_estimator(optimize).train(classes, max_steps=30).train(classes, max_steps=60)
    accuracy = estimator.evaluate(classes)["accuracy"]
    assert accuracy > 0.9
    assert np.mean([row["label"] for row in estimator.predict(classes)] == (X[:, 0] > 0)) == pytest.approx(accuracy)
    assert {"fully_connected/weights", "LayerNorm/gamma", "fully_connected_1/biases"} < {
        *estimator.get_variable_names()
    }


def test_a_tf_slim_model_is_the_same_on_two_replicas():
    strategy = cpu_replicas(2)
    one, two = (slim_estimator(bert_adam, 1.0, x).train(classes, steps=10).evaluate(classes) for x in (None, strategy))
    assert two == pytest.approx(one, abs=1e-5)
    with pytest.raises(ValueError, match="CrossShardOptimizer"):
        slim_estimator(tf1_momentum, 1.0, strategy).train(classes, steps=1)


@pytest.mark.parametrize("in_scaffold", [False, True])
def test_init_from_checkpoint_runs_once_and_yields_to_a_checkpoint(tmp_path, tiny_model, in_scaffold):
    name, seen = "bert/pooler/dense/kernel", []

    def model_fn(features, mode, params):
        model = modeling.BertModel(support.small_config(), True, features)
        assignment_map, _ = modeling.get_assignment_map_from_checkpoint(v1.trainable_variables(), tiny_model)

        def scaffold_fn():
            v1.train.init_from_checkpoint(str(tiny_model), assignment_map)
            return v1.train.Scaffold()

        if not in_scaffold:
            scaffold_fn()
        loss = tf.reduce_mean(model.get_pooled_output())
        kernel = next(x for x in v1.trainable_variables() if x.name == f"{name}:0")
        with tf.control_dependencies([loss]):
            train_op = tf.group(kernel.assign_add(tf.ones_like(kernel)), v1.train.get_global_step().assign_add(1))
        scaffold = scaffold_fn if in_scaffold else None
        return TPUEstimatorSpec(
            mode, loss=loss, train_op=train_op, scaffold_fn=scaffold, host_call=(seen.append, [loss])
        )

    estimator = TPUEstimator(model_fn, tmp_path, RunConfig(), use_tpu=False)
    for _ in range(2):
        estimator.train(lambda params: tf.data.Dataset.from_tensors([[2, 5, 3]]).repeat(), steps=3)
    np.testing.assert_allclose(
        estimator.get_variable_value(name), support.read_checkpoint(tiny_model)[name] + 6, atol=1e-5
    )
    assert len(seen) == 6


def test_plain_variables_sparse_features_and_a_variable_as_train_op():
    def model_fn(features, mode):
        first, second = tf.Variable(tf.fill([2], 3.0) * 2), tf.Variable(1.0)
        loss = tf.sparse.reduce_sum(features) + tf.reduce_sum(first) * second
        return EstimatorSpec(mode, loss=loss, train_op=v1.assign_add(v1.train.get_global_step(), 1))

    def sparse():
        return tf.data.Dataset.from_tensors(tf.sparse.from_dense([[0.0, 5.0]]))

    estimator = Estimator(model_fn).train(sparse)
    assert estimator.get_variable_names() == ["Variable", "Variable_1", "global_step"]
    assert estimator.evaluate(sparse) == {"loss": 17.0, "global_step": 1}


def test_arguments_are_matched_by_name_and_params_are_copied():
    seen = []

    def model_fn(config, params, labels, features, mode, scale):
        seen.append((dict(params), config.tf_random_seed, scale))
        params["list"].append(1)
        return linear_model(features, labels, mode)

    estimator = TPUEstimator(functools.partial(model_fn, scale=2), None, RunConfig(None, 7), {"list": []}, False, 4)
    estimator.train(lambda params: dataset(params["batch_size"]))
    assert seen == [({"list": [1], "batch_size": 4, "use_tpu": False}, 7, 2)]
    assert estimator.params == {"list": []}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Estimator(lambda x: None), "features"),
        (lambda: Estimator(lambda features, extra: None), "takes extra"),
        (lambda: Estimator(linear_model, params={"a": 1}), "no argument called params"),
        (lambda: Estimator(linear_model, "a", RunConfig("b")), "Give one"),
        (lambda: Estimator(lambda features: None).train(endless), "no argument called labels"),
        (lambda: Estimator(lambda features, labels: None).train(endless), "must return an EstimatorSpec"),
        (lambda: Estimator(linear_model).train(lambda: next(iter(endless()))), "must return a tf.data.Dataset"),
        (lambda: EstimatorSpec(ModeKeys.TRAIN, loss=tf.constant(1.0)), "needs train_op"),
        (lambda: EstimatorSpec(ModeKeys.EVAL, loss=tf.ones(2)), "scalar"),
        (lambda: EstimatorSpec(ModeKeys.EVAL, loss=1.0, eval_metric_ops={"loss": (1, 2)}), "may not be called"),
        (lambda: EstimatorSpec(ModeKeys.EVAL, loss=1.0, scaffold=v1.train.Scaffold(saver=object())), "saver"),
        (
            lambda: TPUEstimatorSpec("eval", loss=1.0, eval_metrics=(lambda a: {}, [])).as_estimator_spec(),
            "do not match",
        ),
        (lambda: TPUEstimator(slim_classifier, None, RunConfig(), {"batch_size": 1}, False), "batch_size"),
        (lambda: TPUEstimator(linear_model, None, RunConfig(), None, False), "params"),
        (lambda: RunConfig(save_checkpoints_steps=1, save_checkpoints_secs=1), "not both"),
        (lambda: RunConfig(master="a", cluster=object()), "not both"),
    ],
)
def test_misuse_is_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


def test_run_config_defaults_and_replace():
    config = RunConfig()
    assert (config.save_checkpoints_secs, config.save_checkpoints_steps, config.keep_checkpoint_max) == (600, None, 5)
    changed = config.replace(save_checkpoints_steps=10)
    assert (changed.save_checkpoints_secs, changed.save_checkpoints_steps, config.save_checkpoints_secs) == (
        None,
        10,
        600,
    )
