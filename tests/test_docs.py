"""The programs in the docs run."""

import re
import runpy

import pytest

from tests import support


def programs(page):
    return re.findall(r"```python\n(.*?)```", (support.REPOSITORY / "docs" / page).read_text(), re.DOTALL)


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
    targets = [page.parent / link for page in pages for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())]
    assert targets
    assert [target for target in targets if not target.exists()] == []


def test_the_predictor_example_answers(trained, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(programs("serving.md")[0])
    found = runpy.run_path("example.py")
    assert (set(found["answer"]), found["answers"][1]["id"]) == ({"label", "probabilities"}, 7)
