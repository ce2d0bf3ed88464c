"""Each fused piece, and the whole stream, against its plain form."""

import numpy as np
import pytest
import tensorflow as tf

from bertune import graph_keys
from bertune.backbones.families import named_backbone
from bertune.data import plan
from bertune.data.features import TEXT_FEATURES
from bertune.data.packing import PaddingInputExample, make_batch
from bertune.estimator import Estimator, EstimatorSpec, ModeKeys, RunConfig
from bertune.estimator.engine.model_graph import ModelGraph, flatten_batch
from bertune.modeling import (
    BertConfig,
    ClassificationHead,
    GroverConfig,
    JointHead,
    compiled,
    create_optimizer,
    dropout_masks,
    fused,
    ops,
    rectangles,
)
from bertune.modeling.compute import Compute, Runtime
from bertune.modeling.heads.language_heads import NextTokenHead
from bertune.modeling.optimizers import fused_update
from bertune.pipeline import model_fn_builder
from tests import support

RANDOM = np.random.RandomState(0)
X, GAMMA, BETA = (tf.constant(3 * RANDOM.randn(*shape), tf.float32) for shape in ([7, 12], [12], [12]))
KEPT = tf.constant(RANDOM.rand(7, 12) > 0.3)
ORDER, INVERSE = [3, 0, 6, 1, 5, 2, 4], [1, 3, 5, 0, 6, 4, 2]
KEYS = (tf.constant(dropout_masks.column_keys("rows", 7)[:, None]), dropout_masks.column_keys("columns", 12))


def kernels(**changes):
    return compiled.CompiledKernels(support.small_config(hidden_size=12, intermediate_size=12, **changes)).programs


PIECES = {
    "gelu": (fused.scaled_gelu, lambda x: tf.nn.gelu(x * 2**0.5) * 2**0.5, [X]),
    "gelu by tanh": (fused.gelu_by_tanh, lambda x: tf.nn.gelu(x, True), [X]),
    "layer norm": (
        lambda x, *w: fused.normalize(x, w, 1e-12),
        lambda x, *w: ops.normalize(x, w, 1e-12),
        [X, GAMMA, BETA],
    ),
    "softmax": (lambda x: fused.softmax(x, None), tf.nn.softmax, [X]),
    "softmax and dropout": (lambda x: fused.softmax(x, KEPT), lambda x: tf.where(KEPT, tf.nn.softmax(x), 0), [X]),
    "reorder": (lambda x: rectangles.reorder(x, ORDER, INVERSE), lambda x: tf.gather(x, ORDER), [X]),
    "compiled gelu": (kernels(gelu_approximate=False).activate, lambda x, b: tf.nn.gelu(x + b), [X, BETA]),
    "compiled gelu by tanh": (kernels().activate, lambda x, b: tf.nn.gelu(x + b, True), [X, BETA]),
    "compiled bias alone": (kernels(hidden_act="linear").activate, tf.add, [X, BETA]),
    "compiled dropout and layer norm": (
        lambda h, x, b, *w: kernels(hidden_dropout_prob=0.3, layer_norm_eps=0.5).add_and_normalize(h, x, b, w, KEYS),
        lambda h, x, b, *w: ops.normalize(h + dropout_masks.drop(x + b, 0.3, *KEYS), w, 0.5),
        [tf.cos(X), X, tf.cos(BETA), GAMMA, BETA],
    ),
}


@pytest.mark.parametrize("piece", PIECES)
def test_a_fused_piece_has_the_values_and_gradients_of_its_plain_form(piece):
    *functions, inputs = PIECES[piece]
    results = []
    for function in functions:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = function(*inputs)
        results.append([output, *map(tf.convert_to_tensor, tape.gradient(output, inputs, tf.sin(X)))])
    for ours, plain in zip(*results, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5)


@pytest.mark.parametrize("epsilon", [1e-12, 1e-5])
def test_layer_norm_in_one_pass_keeps_its_epsilon(epsilon):
    signature = [tf.TensorSpec([None, 12]), tf.TensorSpec([12]), tf.TensorSpec([12])]
    in_graph = tf.function(lambda x, *w: 2 * fused.normalize_in_one_pass(x, w, epsilon), input_signature=signature)
    small = X * 1e-3
    plain = 2 * ops.normalize(small, (GAMMA, BETA), epsilon)
    np.testing.assert_allclose(in_graph(small, GAMMA, BETA), plain, atol=1e-4)


@pytest.mark.parametrize("accumulation_steps", [1, 2])
def test_the_compiled_update_is_the_plain_one(accumulation_steps):
    merges = []

    def model_fn(features, mode, params):
        shape, initializer = [fused_update.MIN_ELEMENTS // 8, 8], ops.create_initializer(1.0)
        kernel, bias, table = (
            tf.compat.v1.get_variable(name, shape, initializer=initializer) for name in ("kernel", "bias", "table")
        )
        loss = tf.reduce_mean(tf.sin(kernel * bias)) * 1e3 + tf.reduce_sum(tf.sin(ops.look_up(table, features)))
        train_op = create_optimizer(loss, 0.1, 4, 0, fused=params["fused"])
        merges.append(sum(op.type == "Unique" for op in train_op.graph.get_operations()))
        return EstimatorSpec(mode, loss=loss, train_op=train_op)

    def input_fn():
        # Repeated rows, the fillers' row 0, rows that later steps leave out, and more rows than one compilation takes.
        batches = [[0, 5, 5, 9], [5, 7], [*range(1500), 3], [9, 9, 16000]]
        return tf.data.Dataset.from_generator(lambda: batches, output_signature=tf.TensorSpec([None], tf.int32))

    config = RunConfig(tf_random_seed=1, gradient_accumulation_steps=accumulation_steps)
    estimators = (Estimator(model_fn, config=config, params={"fused": x}) for x in (True, False))
    ours, plain = (support.read_checkpoint(x.train(input_fn).latest_checkpoint()) for x in estimators)
    assert merges == [accumulation_steps == 1, 0]
    assert ours.keys() == plain.keys()
    for name, value in plain.items():
        np.testing.assert_allclose(ours[name], value, atol=1e-4 * np.abs(value).max(), err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "changes", "checkpointing", "kernels"),
    [
        (ClassificationHead(3), {}, False, "plain"),
        (JointHead(3, 4), {}, True, "plain"),
        (ClassificationHead(3), {}, False, "fused"),
        (ClassificationHead(3), {"hidden_act": "relu"}, True, "fused"),
        (JointHead(3, 4), {"gelu_approximate": False}, False, "fused"),
        (NextTokenHead(), {"architecture": "gpt2"}, False, "fused"),
        (NextTokenHead(), {"architecture": "grover"}, False, "compiled"),
        (ClassificationHead(3), {"gelu_approximate": False}, False, "compiled"),
        (JointHead(3, 4), {"hidden_dropout_prob": 0.0}, True, "compiled"),
    ],
)
def test_with_dropout_on_the_stream_has_the_loss_and_gradients_of_padded_rows(
    monkeypatch, head, changes, checkpointing, kernels
):
    if kernels == "compiled":
        monkeypatch.setattr(compiled, "MIN_HIDDEN_SIZE", {"float32": 1, "bfloat16": 1})
    generator = np.random.RandomState(0)
    records = [
        {"input_ids": generator.randint(1, 30, n), "segment_ids": np.arange(n) > n // 2}
        | {"label_ids": n % 3, "tag_ids": generator.randint(-1, 4, n)}
        | {"target_ids": generator.randint(1, 30, n), "is_target": 1}
        for n in generator.randint(2, 31, 23)
    ]
    records.append(PaddingInputExample())
    config = (GroverConfig if "architecture" in changes else BertConfig).from_dict(
        support.small_config(num_hidden_layers=2).to_dict() | changes
    )
    results = []
    for is_streamed in (True, False):
        batch = make_batch(records, (*TEXT_FEATURES, *head.label_features), 32, packing=is_streamed, groups=3)
        batch["dropout_keys"] = plan.dropout_keys(1, 0, len(records))
        spec = {k: tf.TensorSpec([None] * x.ndim, x.dtype) for k, x in batch.items()}
        runtime = Runtime.CPU if is_streamed and kernels != "plain" else Runtime.ANY
        model_fn = model_fn_builder(
            config,
            num_train_steps=1,
            head=head,
            compute=Compute(gradient_checkpointing=checkpointing and is_streamed, runtime=runtime),
        )
        model = ModelGraph(lambda x, y, model_fn=model_fn: model_fn(x, y, ModeKeys.TRAIN, {}), ModeKeys.TRAIN, spec)
        assert ("_add_backward" in str(model.graph.as_graph_def().library)) == (is_streamed and kernels == "compiled")
        weights = np.random.RandomState(1)
        for variable in model.trainable_variables().values():
            variable.assign(0.3 * weights.randn(*variable.shape))
        fetches = [model.spec.loss, *model.graph.get_collection(graph_keys.GRADIENTS)]
        results.append(model.function(model.inputs, fetches)(*map(tf.constant, flatten_batch(batch))))
    for streamed, padded in zip(*results, strict=True):
        np.testing.assert_allclose(streamed, padded, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"gelu_approximate": False},
        *(support.long({"backbone": name}) for name in ("albert", "mpnet", "deberta-v2", "modernbert")),
        support.long({"hidden_act": "relu"}),
    ],
)
def test_predicting_in_bfloat16_with_onednn_is_as_close_to_float32_as_plain_operations_are(changes):
    generator = np.random.RandomState(0)
    records = [
        {"input_ids": generator.randint(1, 30, n), "segment_ids": np.zeros(n)} for n in generator.randint(2, 31, 23)
    ]
    sizes = {"num_hidden_layers": 2, "local_attention": 6, "position_buckets": 8, "embedding_size": 16}
    config_class = named_backbone(changes.get("backbone", "bert")).config_class
    config = config_class.from_dict(support.small_config().to_dict() | sizes | changes)
    batch = make_batch(records, TEXT_FEATURES, 32, packing=True, groups=3)
    spec = {k: tf.TensorSpec([None] * x.ndim, x.dtype) for k, x in batch.items()}

    def probabilities(precision, runtime):
        model_fn = model_fn_builder(config, head=ClassificationHead(9), compute=Compute(precision, runtime=runtime))
        model = ModelGraph(lambda x, y: model_fn(x, y, ModeKeys.PREDICT, {}), ModeKeys.PREDICT, spec)
        weights = np.random.RandomState(1)
        for variable in model.trainable_variables().values():
            variable.assign(0.3 * weights.randn(*variable.shape) + ("gamma" in variable.name))
        answer = model.function(model.inputs, model.spec.predictions["probabilities"])
        return answer(*map(tf.constant, flatten_batch(batch))).numpy()

    exact = probabilities("float32", Runtime.ANY)
    ours, plain = (np.abs(probabilities("bfloat16", x) - exact).mean() for x in (Runtime.ONEDNN, Runtime.ANY))
    assert 0 < ours < 1.5 * plain < 0.2 * exact.std(0).mean()


@pytest.mark.slow
def test_the_compiled_update_of_a_real_model_runs_on_each_replicas_own_weights(bertune, job, tmp_path):
    job |= {"init_checkpoint": support.TINY, "learning_rate": 1e-4, "log_every_n_steps": 1}
    bertune("--do_train", **job)
    bertune("--do_train", **job | {"output_dir": tmp_path / "two", "num_cpu_replicas": 2})
    assert support.losses(tmp_path / "two") == pytest.approx(support.losses(job["output_dir"]), abs=1e-5)
    name = "bert/embeddings/word_embeddings/adam_m"
    alone, together = (tf.train.load_variable(str(x), name) for x in (job["output_dir"], tmp_path / "two"))
    assert np.abs(alone).max() > 1e-4
    np.testing.assert_allclose(together, alone, atol=1e-6)
