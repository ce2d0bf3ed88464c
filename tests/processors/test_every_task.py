"""What every registered task must do."""

import numpy as np
import pytest

from bertune.processors import Split, Window, task_names
from tests import servers, support
from tests.task_data import LIKE_OTHERS, SAME_HEAD, SIZES, write_task

STEPS = 150
# Their first metrics are losses.
LANGUAGE_METRICS = {"lm": "eval_accuracy", "mlm": "masked_lm_accuracy", "pretraining": "masked_lm_accuracy"}


@pytest.mark.parametrize("task_name", SAME_HEAD)
def test_a_classifier_scores_and_writes_the_answers_of_a_perfect_model(tmp_path, task_name):
    task, encoder = support.prepared(task_name, data_dir=write_task(task_name, tmp_path / "task")), support.encoder()
    inputs, labels = support.inputs(data_dir=tmp_path / "task"), task.describe()["labels"]
    read = {split: list(task.read_examples(split, inputs)) for split in Split}
    assert [len(read[split]) for split in Split] == [SIZES[split.title][0] for split in Split]

    examples = [task.load_example(vars(example)) for example in read[Split.DEV]]
    predictions = []
    for example, featurized in zip(examples, task.featurize(examples, encoder), strict=True):
        (record,) = featurized.records
        window = Window(record, {"probabilities": np.eye(len(labels))[record["label_ids"]]})
        predictions.append({"id": example.guid, **task.decode(example, [window], encoder)})
    assert [prediction["label"] for prediction in predictions] == [example.label for example in examples]
    assert len({example.label for example in examples}) > 1
    assert task.score(examples, predictions)[task.metric_names()[0]] == pytest.approx(1)
    assert len(task.report_review(examples, predictions).cases) == len(examples)
    task.post_process(tmp_path, list(zip(examples, predictions, strict=True)))
    assert len(support.probabilities(tmp_path)) == len(examples)


@pytest.mark.slow
@pytest.mark.parametrize("task", support.some_long([x for x in task_names() if x not in SAME_HEAD], *LIKE_OTHERS))
def test_a_task_learns_resumes_reloads_serves_and_ignores_batching(bertune, job, saved_models, tmp_path, task):
    data, folder = write_task(task, tmp_path / "task"), job["output_dir"]
    job |= {"task_name": task, "data_dir": data, "num_train_steps": STEPS, "learning_rate": 2e-3}
    job |= {"train_batch_size": 32, **({"learning_rate": 1e-2} if task in LANGUAGE_METRICS else {})}
    if task == "lm":
        job["init_checkpoint"] = support.write_decoder(tmp_path / "decoder")
    job |= {"save_checkpoints_steps": STEPS - 3, "eval_batch_size": 1, "predict_batch_size": 1}

    def outcome():
        return support.read_json(folder / "eval_results.json"), support.read_json_lines(folder / "predictions.jsonl")

    bertune("--do_train", **job)
    weights = support.read_checkpoint(folder / f"model.ckpt-{STEPS}")
    for file in folder.glob(f"model.ckpt-{STEPS}.*"):
        file.unlink()
    assert f"model.ckpt-{STEPS - 3}." in bertune("--do_train", "--do_eval", "--do_predict", **job)
    np.testing.assert_equal(support.read_checkpoint(folder / f"model.ckpt-{STEPS}"), weights)

    results, predictions = outcome()
    main_metric = LANGUAGE_METRICS.get(task) or support.read_json(folder / "run.json")["best_metric"]
    assert results[main_metric] > (90 if task in ("squad", "openqa") else 0.9)
    assert (results["num_examples"], len(predictions)) == (SIZES["dev"][0], SIZES["test"][0])

    for packing in (True, False):
        batching = {"eval_batch_size": 8, "predict_batch_size": 8, "packing": packing}
        bertune("--do_eval", "--do_predict", output_dir=folder, data_dir=data, **batching)
        support.assert_close(outcome(), (results, predictions))

    report = support.read_json(folder / "report.json")
    assert report["results"] == outcome()[0]
    assert all(row["interval"] and row["baseline"] is not None for row in report["headline"][:-1])
    servers.check_every_way_of_serving(bertune, saved_models, folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "flags"), [("openqa", {"loss_type": "hard-em", "tau": 1}), ("rank", {"loss_type": "pairwise"})]
)
@pytest.mark.long
def test_span_and_two_input_heads_compile_and_run_on_replicas(bertune, job, tmp_path, task, flags):
    job |= {"task_name": task, "data_dir": write_task(task, tmp_path / "task"), "log_every_n_steps": 1, **flags}
    bertune("--do_train", **job)
    bertune("--do_train", "--use_xla", **job | {"output_dir": tmp_path / "two", "num_cpu_replicas": 2})
    assert support.losses(tmp_path / "two") == pytest.approx(support.losses(job["output_dir"]), abs=1e-4)
