"""The programs in the docs run."""

import doctest
import importlib
import json
import re
import runpy
import shlex

import pytest

from bertune.cli import main
from docs.write_flags_page import flags_page
from tests import serving, support
from tests.support import programs


@pytest.mark.filterwarnings("ignore:`layer.apply` is deprecated")
def test_the_estimator_example_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(programs("estimator.md")[0])
    assert runpy.run_path("example.py")["results"]["accuracy"] == 1.0


@pytest.mark.parametrize(
    ("number", "task", "name", "line"),
    [(0, "my_task:SpamProcessor", "{}.tsv", "good film\tham"), (1, "ratings:Ratings", "{}.txt", "7 good film")],
)
def test_the_processor_examples_run(bertune, job, tmp_path, monkeypatch, number, task, name, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"{task.split(':')[0]}.py").write_text(programs("processors.md")[number])
    for split in ("train", "dev", "test"):
        support.write_lines(job["data_dir"] / name.format(split), [line] * 9)
    bertune("--do_train", "--do_eval", "--do_predict", **job | {"task_name": task})
    assert len(support.probabilities(job["output_dir"])) == 9


def test_the_data_id_example_joins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(programs("ranking.md")[0])
    assert runpy.run_path("example.py")["joined"] == [
        {"query_id": "1", "doc_id": "a", "logits": [0.2], "data_id": 3_000_000}
    ]


def test_links_between_pages_lead_somewhere():
    pages = [support.REPOSITORY / "README.md", *(support.REPOSITORY / "docs").glob("*.md")]
    prose = {page: re.sub(r"(?s)```.*?```", "", page.read_text()) for page in pages}
    targets = [page.parent / link for page in pages for link in re.findall(r"\]\((?!https:)([^)#]+)", prose[page])]
    assert targets
    assert [target for target in targets if not target.exists()] == []


def test_the_predictor_example_answers(trained, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text("".join(programs("serving.md")))
    found = runpy.run_path("example.py")
    assert (set(found["answer"]), found["answers"][1]["id"]) == ({"label", "probabilities"}, 7)
    assert {word["text"] for word in found["explained"]["words"]} == {"a", "very", "good", "film"}


def test_the_flags_page_is_that_of_the_settings():
    assert (support.REPOSITORY / "docs/flags.md").read_text() == flags_page(), "Run `make docs`."


def test_the_examples_in_docstrings_hold():
    files = [x for x in (support.REPOSITORY / "bertune").rglob("*.py") if ">>> " in x.read_text()]
    names = [".".join(x.relative_to(support.REPOSITORY).with_suffix("").parts).removesuffix(".__init__") for x in files]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert results
    assert all(result.attempted and not result.failed for result in results)


@pytest.mark.slow
def test_the_tutorial_leads_from_its_csv_to_a_served_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(support.REPOSITORY / "examples")
    train, predict, _, curl = (shlex.split(x.replace("\\\n", "")) for x in programs("tutorial.md", "sh"))
    assert (main(train[1:]), main(predict[1:])) == (0, 0)
    assert support.read_json(tmp_path / "output/reviews/eval_results.json")["eval_accuracy"] > 0.8
    first = support.read_json_lines(tmp_path / "output/reviews/predictions.jsonl")[0]
    assert (first["id"], first["label"]) == ("0", "positive")

    (tmp_path / "example.py").write_text(programs("tutorial.md")[0])
    with serving.running(runpy.run_path("example.py")["predictor"]) as port:
        status, reply = serving.post(port, "/predict", json.loads(curl[curl.index("-d") + 1]))
    assert (status, reply["predictions"][0]["label"]) == (200, "positive")
