"""A model with feature columns is one model, wherever a model can go."""

import functools
import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from bertune import Predictor, TextClassifier, TextRegressor, TokenTagger
from bertune.cli import main
from bertune.processors import create_processor, task_names
from tests import servers, support
from tests.browsers import launched_chromium
from tests.columns.tables import LABELS, shop_job, shop_rows, write_rows

NEW_ROWS = [
    *shop_rows(60, 1),
    {**shop_rows(1, 2)[0], "price": "", "Colour": "<img src=x>", "sold": "n/a"},
    {**shop_rows(1, 3)[0], "review": "", "price": "1e9"},
]


@pytest.fixture(scope="module")
def run_of(tmp_path_factory, tiny_model):
    @functools.cache
    def train(task):
        folder = tmp_path_factory.mktemp(task)
        flags = shop_job(folder, tiny_model, task) | {"score_by": "colour,price", "explain_errors": task == "classify"}
        flags["dev_file"] = write_rows(folder / "dev.csv", shop_rows(90, 4))
        flags["predict_file"] = write_rows(folder / "new.csv", NEW_ROWS, LABELS.values())
        assert main(["run", "--do_train", "--do_predict", *support.as_flags(flags)]) == 0
        return flags["output_dir"]

    return train


def without_ids(predictions):
    return [{key: x for key, x in own.items() if key != "id"} for own in predictions]


@pytest.mark.parametrize("task", LABELS)
def test_the_model_beats_each_part_and_the_report_shows_why(run_of, task):
    report = support.read_json(run_of(task) / "report.json")
    outcomes = {outcome["name"]: outcome for outcome in report["baselines"]}
    assert [outcomes[name]["verdict"] for name in ("the text alone", "the columns alone")] == ["better", "better"]
    assert [row["name"] for row in report["columns"]][-1] == "sold"
    by_colour, by_price = report["by_value"]
    assert {group["title"] for group in by_colour["groups"]} == {"red", "green", "blue"}
    assert [group["count"] for group in by_price["groups"]] == [pytest.approx(18, abs=1)] * 5
    assert all(row["interval"] for row in report["headline"])
    assert "Which columns matter" in (run_of(task) / "report.html").read_text()


@pytest.mark.parametrize("task", LABELS)
def test_the_predictor_the_server_and_onnx_answer_a_raw_row_as_the_run_does(bertune, run_of, task, tmp_path):
    expected = without_ids(support.read_json_lines(run_of(task) / "predictions.jsonl"))
    assert not any("note" in own for own in expected)
    bertune(command="export", output_dir=run_of(task), export_dir=tmp_path / "onnx", format="onnx")
    predictor = Predictor.load(tmp_path / "onnx")
    frame = pd.DataFrame(NEW_ROWS).assign(sold=lambda rows: pd.to_datetime(rows["sold"], errors="coerce"))
    support.assert_close(without_ids(predictor.predict(frame)), expected)
    with servers.running(predictor) as port:
        answers = servers.post(port, "/predict", {"inputs": NEW_ROWS})[1]["predictions"]
        support.assert_close(without_ids(answers), expected)
        status, reply = servers.post(port, "/predict", {"inputs": [{"review": "good", "price": 5}]})
        assert (status, reply["error"].startswith("Input 1 lacks 'Colour', 'sold'")) == (422, True)
        status, reply = servers.post(port, "/predict", {"inputs": [NEW_ROWS[0] | {"price": "cheap"}]})
        assert (status, "'cheap' in the column 'price' is no number" in reply["error"]) == (422, True)


@pytest.mark.slow
def test_int8_needs_neither_tensorflow_nor_what_fitted_the_columns(bertune, run_of, tmp_path):
    folder = tmp_path / "int8"
    bertune(command="export", output_dir=run_of("regress"), export_dir=folder, format="onnx", quantize="int8")
    program = (
        "import json, sys; sys.modules.update(tensorflow=None, sklearn=None, scipy=None); import bertune;"
        "print(json.dumps(bertune.Predictor.load(sys.argv[1]).predict(json.load(sys.stdin))))"
    )
    command = [sys.executable, "-c", program, folder]
    done = subprocess.run(command, input=json.dumps(NEW_ROWS), capture_output=True, text=True, cwd=support.REPOSITORY)
    assert done.returncode == 0, done.stderr
    expected = [own["value"] for own in support.read_json_lines(run_of("regress") / "predictions.jsonl")]
    assert [own["value"] for own in json.loads(done.stdout)] == pytest.approx(expected, abs=0.1)
    assert not any(b"green" in path.read_bytes() for path in folder.glob("*.json"))


@pytest.mark.slow
def test_the_page_has_a_field_for_each_column(run_of):
    predictor = Predictor.load(run_of("classify"))
    with launched_chromium() as browser, servers.running(predictor) as port:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto(f"http://127.0.0.1:{port}/")
        page.fill("[name=text]", "the film was good")
        for price, colour, answer in (("$1,900", "Red", "high"), ("3", "", "low")):
            page.get_by_label("price").fill(price)
            page.get_by_label("Colour").fill(colour)
            page.click("button")
            expect(page.locator("#answer h2")).to_have_text(answer)
            expect(page.locator(".moved-by")).to_contain_text("speak for")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.goto((run_of("classify") / "report.html").as_uri())
        expect(page.locator("#importances tbody tr")).to_have_count(4)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_scoring_again_gives_the_same_results_and_changes_no_answer(bertune, run_of, tmp_path):
    folder = support.copy_folder(run_of("regress"), tmp_path / "copy")
    before, notes = support.read_json(folder / "eval_results.json"), support.read_json(folder / "run.json")["notes"]
    bertune("--do_eval", output_dir=folder, dev_file=run_of("regress").with_name("dev.csv"), score_by="sold")
    support.assert_close(support.read_json(folder / "eval_results.json"), before)
    assert support.read_json(folder / "report.json")["by_value"][0]["column"] == "sold"
    assert support.read_json(folder / "run.json")["notes"] == notes


def test_what_cannot_work_is_refused_by_name(bertune, run_of, tmp_path):
    folder = support.copy_folder(run_of("classify"), tmp_path / "copy")
    lacking = write_rows(tmp_path / "lacking.csv", NEW_ROWS, ["price"])
    said = bertune("--do_predict", output_dir=folder, predict_file=lacking, status=2)
    assert "lacking.csv: has no column 'price' for --feature_columns" in said
    said = bertune("--do_predict", output_dir=folder, predict_file=lacking, feature_columns="sold", status=2)
    assert "The model was trained with --feature_columns=all" in said
    for name in ("saved_model", "hf", "tf1", "peft"):
        said = bertune(command="export", output_dir=folder, export_dir=tmp_path / name, format=name, status=2)
        assert "this model reads other columns too. Use --format=onnx" in said
    with support.refused("Input 1 lacks 'price', 'Colour', 'sold'"):
        Predictor.load(folder).predict("the film was good")

    np.savez(folder / "table_model.npz", format_version=2)
    with support.refused("table_model.npz: has format version 2"):
        Predictor.load(folder)
    (folder / "table_model.npz").unlink()
    with support.refused("table_model.npz: is missing or damaged"):
        Predictor.load(folder)


def test_other_tasks_and_record_jobs_refuse_before_any_work(bertune, job, tmp_path, tiny_model):
    options = {"feature_columns", "weight_column", "score_by"}
    assert {name for name in task_names() if options & create_processor(name).Options.declared.keys()} == set(LABELS)
    for name in options:
        assert f"does not take --{name}" in bertune("--do_train", **job, **{name: "a"}, status=2)
    flags = shop_job(tmp_path, tiny_model)
    assert "has no column 'size' for --score_by" in bertune("--do_train", **flags, score_by="size", status=2)
    of_records = {
        name: flags[name] for name in ("task_name", "train_file", "label_column", "init_checkpoint", "output_dir")
    }
    said = bertune("--do_train", command="records", **of_records, feature_columns="price", status=2)
    assert "for a run that reads the table itself" in said
    assert not list(tmp_path.rglob("model.ckpt*"))


def test_each_fold_learns_its_columns_from_its_own_training_rows(bertune, tmp_path, tiny_model):
    # Only its own row could tell what a code means.
    rows = [row | {"code": f"c{n}", "worth": n * 7919 % 101} for n, row in enumerate(shop_rows(100, 0))]
    flags = shop_job(tmp_path, tiny_model, "regress", rows) | {"feature_columns": "code", "num_train_steps": 2}
    assert "the columns alone" in bertune("--do_train", **flags, num_folds=2)
    answers = pd.read_json(tmp_path / "out/out_of_fold_predictions.jsonl", lines=True)
    assert (len(answers), answers["value"].corr(answers["gold"]) < 0.3) == (100, True)


@pytest.mark.long
def test_a_mixture_keeps_each_tasks_columns_and_a_run_resumes(bertune, tmp_path, tiny_model):
    path = write_rows(tmp_path / "all.csv", [row | {"count": n % 3} for n, row in enumerate(shop_rows(120, 0))])
    own = {"train_file": str(path), "text_column": "review"}
    tasks = {"grade": own | {"task_name": "classify", "label_column": "grade", "feature_columns": "price,Colour"}}
    tasks["worth"] = own | {"task_name": "regress", "label_column": "worth", "weight_column": "count"}
    support.write_json(tmp_path / "tasks.json", tasks)
    flags = {"tasks_file": tmp_path / "tasks.json", "init_checkpoint": tiny_model, "output_dir": tmp_path / "out"}
    bertune("--do_train", **flags, num_train_steps=4)
    answers = Predictor.load(tmp_path / "out").predict(NEW_ROWS, "grade")
    bertune("--do_train", **flags, num_train_steps=4)
    bertune(command="export", output_dir=tmp_path / "out", export_dir=tmp_path / "x", format="onnx", task_name="grade")
    support.assert_close(Predictor.load(tmp_path / "x").predict(NEW_ROWS), answers)


SMALL = {"max_seq_length": 16, "train_batch_size": 16, "recipe": None, "explain_errors": False, "learning_rate": 3e-3}


def test_an_estimator_takes_a_frame_with_its_own_types(tiny_model, tmp_path):
    def frame(rows):
        table = pd.DataFrame(rows).rename(columns={"price": "price, net"})
        amounts = table["price, net"].str.replace("[$,]", "", regex=True).astype(float) / 8
        return table.assign(**{"price, net": amounts, "sold": pd.to_datetime(table["sold"])})

    train, test = frame(shop_rows(240, 0)), frame(shop_rows(60, 1))
    model = TextRegressor(tiny_model, feature_columns=["price, net", "colour", "sold"], num_train_steps=8, **SMALL)
    model.fit(train.drop(columns=["grade", "tags"]), "worth", sample_weight=np.arange(240) % 3)
    assert 0.9 < model.score(test, "worth") == pytest.approx(model.report(test, "worth").results["eval_r2"])
    assert pickle.loads(pickle.dumps(model)).predict(test) == pytest.approx(model.predict(test))
    with support.refused("lacks 'sold'"):
        model.predict(test.drop(columns="sold"))
    with support.refused("X has no named columns"):
        model.fit(list(train["review"]), train["worth"])


def test_an_estimator_opens_a_run_of_the_command(run_of):
    expected = [own["label"] for own in support.read_json_lines(run_of("classify") / "predictions.jsonl")]
    assert TextClassifier.load(run_of("classify")).predict(pd.DataFrame(NEW_ROWS)).tolist() == expected


@pytest.mark.parametrize("head_init", ["random", "linear"])
def test_a_row_counts_by_its_weight(tiny_model, head_init):
    # Each text has both labels, so its weights alone decide.
    texts, labels, weights = ["good", "good", "bad", "bad"] * 40, [1, 0, 1, 0] * 40, [40, 10, 0, 30] * 40
    steps = {"num_train_steps": 150} if head_init == "random" else {"num_train_steps": 1, "learning_rate": 1e-9}
    model = TextClassifier(tiny_model, head_init=head_init, dropout=0, **SMALL | steps)
    model.fit(texts, labels, sample_weight=weights)
    assert model.predict_proba(["good", "bad"])[:, 1] == pytest.approx([0.8, 0], abs=0.08)


def test_weights_that_cannot_serve_are_refused(tiny_model):
    model = TextClassifier(tiny_model, **SMALL)
    for weights, message in (
        ([1], "sample_weight has 1"),
        ([1, -1], "Index 1 of the rows: the weight '-1' is no number from 0 up"),
        ([0, 0], "Every training row has the weight 0"),
    ):
        with support.refused(message):
            model.fit(["good", "bad"], [1, 0], sample_weight=weights)
    with support.refused("does not take sample_weight"):
        TokenTagger(tiny_model).fit([["good"]], [["B-X"]], sample_weight=[1])


def test_an_estimator_names_the_columns_that_it_does_not_read(tiny_model, capsys):
    table = pd.DataFrame(shop_rows(20, 0))[["review", "price", "grade"]]
    TextClassifier(tiny_model, text_column="review", num_train_steps=1, **SMALL).fit(table, "grade")
    assert "Not read: 'price'. To learn from those too, pass `feature_columns=all`." in capsys.readouterr().err
