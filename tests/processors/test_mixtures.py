"""Several tasks on one encoder: their balance, their heads, their files and trials."""

import json
import re
import signal

import numpy as np
import pytest
import tensorflow as tf

from bertune import graph_keys
from bertune.data.features import TEXT_FEATURES
from bertune.data.packing import make_batch
from bertune.estimator import EstimatorSpec
from bertune.estimator.engine.model_graph import ModelGraph, flatten_batch
from bertune.modeling import ClassificationHead, RegressionHead, create_optimizer
from bertune.modeling.heads.mixture_heads import DistillingHead, MixtureHead, TaskHead
from bertune.modeling.optimizers.optimization import UpdateRule
from bertune.pipeline import model_fn_builder
from bertune.processors.multitask.task_balance import balance
from tests import processes, support
from tests.task_data import SIZES, write_task

FOLDERS = {"rte": "RTE", "mrpc": "MRPC", "sts-b": "sts"}


def write_glue(folder):
    for task, name in FOLDERS.items():
        write_task(task, folder / name)
    return folder


@pytest.fixture
def glue(job, tmp_path):
    return job | {"task_name": "rte,MRPC,sts-b", "data_dir": write_glue(tmp_path / "glue")}


def traced(head, records, mode="train"):
    """The model, and a function that fetches from it on these records."""
    records = [{"input_ids": [2, 5 + n, 3], "segment_ids": [0] * 3, **x} for n, x in enumerate(records)]
    batch = make_batch(records, (*TEXT_FEATURES, *head.label_features, *head.training_features), 8, packing=True)
    config = support.small_config(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    model_fn = model_fn_builder(config, head=head, num_train_steps=10)
    tf.random.set_seed(0)
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in batch.items()}
    model = ModelGraph(lambda features, labels: model_fn(features, labels, mode, {}), mode, specs)
    return model, lambda fetches: model.function(model.inputs, fetches)(*map(tf.constant, flatten_batch(batch)))


def test_copies_and_weights_are_those_of_bam_for_its_sizes():
    sizes = {"cola": 8551, "mnli": 392702, "mrpc": 7336, "qnli": 108436, "qqp": 363869, "sst": 67349}
    copies, weights = zip(*balance(sizes | {"sts": 11498, "rte": 2490}, 0.75, True).values(), strict=True)
    assert copies == (3, 1, 3, 1, 1, 2, 2, 4)
    assert weights == pytest.approx([0.863, 0.995, 0.897, 1.373, 1.014, 0.773, 1.203, 0.882], abs=1e-3)


@pytest.mark.parametrize("uses_copies", [True, False])
def test_a_tasks_influence_is_its_size_to_the_power(uses_copies):
    sizes = np.array([30, 1000, 77777])
    copies, weights = np.array(list(balance(dict(zip("abc", sizes, strict=True)), 0.6, uses_copies).values())).T
    influence = sizes * copies * weights
    np.testing.assert_allclose(influence / influence.sum(), sizes**0.6 / (sizes**0.6).sum())
    assert np.average(weights, weights=None if uses_copies else sizes) == pytest.approx(1)
    assert set(balance({"a": 5, "b": 500}, -1, uses_copies).values()) == {(1, 1)}


def test_the_loss_is_the_weighted_mean_and_other_heads_get_no_gradient():
    heads = [("a", ClassificationHead(2), 0.5), ("b", RegressionHead(), 3.0), ("c", ClassificationHead(3), 1.0)]
    head = MixtureHead([TaskHead(*x) for x in heads])
    records = [{"task_id": n, "a.label_ids": 1, "b.label_ids": 0.7, "c.label_ids": 2} for n in (0, 1, 0)]
    predictor, fetch = traced(head, records, "infer")
    outputs = fetch(predictor.spec.predictions)
    each = [*(0.5 * -np.log(outputs["a.probabilities"].numpy()[[0, 2], 1])), 3 * (outputs["b.value"][1] - 0.7) ** 2]
    model, fetch = traced(head, records)
    loss, gradients = fetch((model.spec.loss, model.graph.get_collection(graph_keys.GRADIENTS)))
    assert loss.numpy() == pytest.approx(np.mean(each), abs=1e-6)
    moved = {name for name, x in zip(model.trainable_variables(), gradients, strict=True) if x.numpy().any()}
    assert {name.split("/")[1] for name in moved if name.startswith("task_specific")} == {"a", "b"}


@pytest.mark.parametrize(("teacher_weight", "step", "share"), [(None, 0, 0), (None, 3, 0.3), (0.25, 3, 0.75)])
def test_the_target_moves_from_the_teacher_to_the_label(teacher_weight, step, share):
    teacher = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]])
    records = [{"label_ids": 2, "teacher_outputs": x, "has_label": 1 - n} for n, x in enumerate(teacher)]
    head = DistillingHead(ClassificationHead(3), teacher_weight)
    predictor, fetch = traced(head, records, "infer")
    answers = fetch(predictor.spec.predictions["probabilities"]).numpy()
    target = [share * np.eye(3)[2] + (1 - share) * teacher[0], teacher[1]]
    model, fetch = traced(head, records)
    model.global_step.assign(step)
    assert fetch(model.spec.loss).numpy() == pytest.approx(-(target * np.log(answers)).sum(1).mean(), abs=1e-6)


def test_each_layer_has_its_rate():
    depths = {"bert/embeddings/word_embeddings": 0, "bert/encoder/layer_0/x": 1, "bert/encoder/layer_11/x": 12}
    depths |= {"bert/pooler/dense/kernel": 13, "task_specific/bias-test/output_weights": 14}

    def build(features, labels):
        variables = [tf.compat.v1.get_variable(name, [], initializer=tf.ones_initializer()) for name in depths]
        loss, rule = 0.1 * tf.add_n(variables), UpdateRule(weight_decay_rate=0.2, layer_decay=0.8, num_layers=12)
        return EstimatorSpec("train", loss=loss, train_op=create_optimizer(loss, 0.01, 10, 0, rule=rule))

    model = ModelGraph(build, "train", {})
    model.function([], model.spec.train_op)()
    change = 0.1 * 0.1 / (np.sqrt(0.001 * 0.1**2) + 1e-6) + 0.2
    expected = [1 - 0.01 * 0.8 ** (14 - depth) * change for depth in depths.values()]
    assert [model.variables[name].numpy() for name in depths] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("task", ["mrpc", "tagging"])
def test_a_mixture_of_one_task_equals_the_task_alone(bertune, job, tmp_path, task):
    job |= {"task_name": task, "data_dir": write_task(task, tmp_path / "task"), "log_every_n_steps": 1}
    bertune("--do_train", **job)
    bertune("--do_train", **job | {"task_name": f"{task},", "output_dir": tmp_path / "mixed"})
    assert support.losses(tmp_path / "mixed") == pytest.approx(support.losses(job["output_dir"]), abs=1e-5)
    alone, mixed = (support.read_checkpoint(x / "model.ckpt-4") for x in (job["output_dir"], tmp_path / "mixed"))
    for name, value in mixed.items():
        np.testing.assert_allclose(value, alone[name.removeprefix(f"task_specific/{task}/")], atol=1e-5)


@pytest.mark.slow
def test_tasks_of_every_kind_learn_together_and_serve_one_by_one(bertune, job, tmp_path):
    kinds = {"moods": "classify", "slots": "tagging", "answers": "squad", "stars": "regress", "tags": "multilabel"}
    tasks = {name: {"task_name": x, "data_dir": str(write_task(x, tmp_path / name))} for name, x in kinds.items()}
    tasks["tags"]["tune_threshold"], folder = True, job["output_dir"]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks))
    job |= {"task_name": None, "data_dir": None, "tasks_file": tmp_path / "tasks.json", "train_batch_size": 64}
    bertune("--do_train", "--do_eval", "--do_predict", **job | {"num_train_steps": 250, "learning_rate": 3e-3})
    results = support.read_json(folder / "eval_results.json")
    assert results["eval_mean_score"] > 0.9
    assert [results[f"{name}.num_examples"] for name in kinds] == [SIZES["dev"][0]] * len(kinds)
    assert results["slots.eval_f1"] == support.read_json(folder / "tasks/slots/eval_results.json")["eval_f1"]
    assert len(support.read_json(folder / "tasks/answers/predictions.json")) == SIZES["test"][0]

    together = support.probabilities(folder / "tasks/tags")
    flags = {"task_name": "tags", "predict_from_file": tmp_path / "tags/test.tsv", "init_checkpoint": folder}
    bertune("--do_predict", **flags, output_dir=tmp_path / "one")
    np.testing.assert_allclose(support.probabilities(tmp_path / "one/tasks/tags"), together, atol=1e-5)


@pytest.mark.long
def test_batches_mix_tasks_on_replicas_and_the_manifest_has_the_sizes(bertune, glue, tmp_path):
    rows = (glue["data_dir"] / "RTE/train.tsv").read_text().splitlines()[:9]
    support.write_lines(glue["data_dir"] / "RTE/train.tsv", rows)
    glue |= {"log_every_n_steps": 1, "double_unordered": True, "num_train_steps": None, "num_train_epochs": 0.1}
    bertune("--do_train", **glue)
    (manifest,) = map(support.read_json, glue["output_dir"].glob("records/train-*.manifest.json"))
    assert (manifest["n_examples"], manifest["sizes"]) == (272, {"rte": 2 * 8, "mrpc": 128, "sts-b": 128})
    bertune("--do_train", "--use_xla", **glue | {"output_dir": tmp_path / "two", "num_cpu_replicas": 2})
    assert len(support.losses(tmp_path / "two")) == int(272 / 8 * 0.1)
    assert support.losses(tmp_path / "two") == pytest.approx(support.losses(glue["output_dir"]), abs=1e-4)

    assert "task_weight_exponent was 0.75" in bertune("--do_train", **glue, task_weight_exponent=0.5, status=2)
    alone = {"task_name": "rte", "data_dir": glue["data_dir"] / "RTE", "init_checkpoint": glue["output_dir"]}
    assert "New: none" in bertune("--do_train", **alone, output_dir=tmp_path / "on", num_train_steps=1)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"task_name": "rte,rte"}, "each once"),
        ({"task_name": "rte,cola"}, "has no folder called cola"),
        ({"task_name": "rte,mprc"}, "Did you mean 'mrpc'"),
        ({"train_file": "x.tsv"}, "cannot serve several tasks"),
        ({"n_best_size": 3}, "does not take --n_best_size"),
        ({"distill_weight": 0.3}, "does not take --distill_weight"),
        ({"teachers": "qqp=x"}, "--teachers names qqp"),
        ({"task_name": "rte", "task_weight_exponent": 1}, "does not take --task_weight_exponent"),
        ({"task_name": "rte", "double_unordered": True}, "does not take --double_unordered"),
        ({"tasks_file": {"../x": {"task_name": "rte"}}}, "cannot name a task"),
        ({"tasks_file": {"rte": {"learning_rate": 1}}}, "is not a flag of a single task"),
        ({"tasks_file": {"rte": {"header": "maybe"}}}, "tasks.json: rte: "),
        ({"tasks_file": {"rte": ["x"]}}, "should be an object"),
    ],
)
def test_a_wrong_mixture_is_refused(bertune, glue, tmp_path, flags, expected):
    if "tasks_file" in flags:
        flags = {"tasks_file": support.write_lines(tmp_path / "tasks.json", [json.dumps(flags["tasks_file"])])}
        flags["task_name"] = None
    assert expected in bertune("--do_train", **glue | flags, status=2)


@pytest.mark.slow
@pytest.mark.long
def test_trials_killed_in_the_second_resume_there_with_the_same_results(bertune, start, job, tmp_path):
    job |= {"task_name": "classify", "data_dir": None, "train_file": job["data_dir"] / "train.tsv", "num_trials": 3}
    job |= {"do_train": True, "do_eval": True, "num_train_steps": 60, "save_checkpoints_steps": 20}
    job |= {"dev_fraction": 0.3, "log_every_n_steps": 1, "throttle_secs": 10**6}
    whole, broken = job["output_dir"], tmp_path / "broken"
    killed = start(job | {"output_dir": broken})
    killed.wait_until(lambda: processes.logged_step(broken / "trial_2") > 22)
    killed.send(signal.SIGKILL)
    killed.ends_with(-signal.SIGKILL)
    assert support.read_json(broken / "results.json")["num_trials"] == 1
    first = {path: path.stat().st_mtime_ns for path in broken.glob("trial_1/model.ckpt*")}
    assert re.search(r"Resuming from \S+trial_2/model.ckpt-[24]0", bertune(**job | {"output_dir": broken}))
    assert first == {path: path.stat().st_mtime_ns for path in first}

    bertune(**job)
    assert (broken / "results.txt").read_text() == (whole / "results.txt").read_text()
    results = support.read_json(whole / "results.json")
    assert results == support.read_json(broken / "results.json")
    loss = results["tasks"]["classify"]["eval_loss"]
    assert len(set(loss["values"])) == len(set(results["seeds"])) == 3
    expected = np.mean(loss["values"]), np.std(loss["values"], ddof=1), np.median(loss["values"])
    assert (loss["mean"], loss["std"], loss["median"]) == pytest.approx(expected)
    assert len(list(whole.rglob("*.tf_record"))) == 2
    assert "holds trials" in bertune(**job | {"num_trials": None}, status=2)


@pytest.mark.slow
def test_bams_arguments_train_teachers_and_their_student(bertune, tiny_model, tmp_path):
    write_glue(tmp_path / "glue_data")
    support.copy_folder(tiny_model.parent, tmp_path / "pretrained_models/uncased_L-12_H-768_A-12")
    small = {"max_seq_length": 16, "num_train_epochs": 0.3, "train_batch_size": 16}

    def bam(name, status=0, **settings):
        return bertune(name, str(tmp_path), json.dumps(small | settings), command="bam", status=status)

    bam("sts-model", task_names=["sts"], write_test_outputs=False)
    bam("all", task_names=["rte", "sts"], distill=True, teachers={"sts": "sts-model"}, write_distill_outputs=False)
    lines = (tmp_path / "models/all/results.txt").read_text().splitlines()
    assert [re.sub(r"-?\d+\.\d\d", "N", line) for line in lines] == [
        "rte: accuracy: N - loss: N",
        "sts: pearson: N - spearman: N - mse: N - loss: N",
    ]
    for name, answer in (("RTE", "(not_)?entailment"), ("STS-B", r"[0-5]\.\d{3}")):
        rows = "".join(f"{number}\t{answer}\n" for number in range(SIZES["test"][0]))
        submission = tmp_path / f"models/all/trial_1/glue_submission/{name}.tsv"
        assert re.fullmatch(f"index\tprediction\n{rows}", submission.read_text())
    assert "Did you mean 'lr_decay'" in bam("x", lr_decai=1, status=2)
    assert "Give one like" in bam("x", task_names="rte", status=2)
    assert "debug is not offered" in bam("x", debug=True, status=2)


def test_a_task_named_twice_in_the_file_is_refused(bertune, tmp_path):
    path = support.write_lines(tmp_path / "tasks.json", ['{"a": {"task_name": "rte"}, "a": {"task_name": "mrpc"}}'])
    assert "has 'a' twice" in bertune("--do_train", tasks_file=path, output_dir=tmp_path / "out", status=2)
