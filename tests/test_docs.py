"""The programs in the docs run."""

import csv
import doctest
import importlib
import json
import re
import runpy
import shlex

import pytest

from bertune import Predictor
from bertune.cli import main
from docs.write_flags_page import flags_page
from tests import servers, support
from tests.support import programs


@pytest.mark.filterwarnings("ignore:`layer.apply` is deprecated")
def test_the_estimator_example_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(programs("estimator.md")[0])
    assert runpy.run_path("example.py")["results"]["accuracy"] == 1.0


@pytest.mark.parametrize(
    ("page", "task", "name", "line"),
    [
        ("processors.md", "my_task:SpamProcessor", "{}.tsv", "good film\tham"),
        ("code.md", "ratings:Ratings", "{}.txt", "7 good film"),
    ],
)
def test_the_processor_examples_run(bertune, job, tmp_path, monkeypatch, page, task, name, line):
    monkeypatch.chdir(tmp_path)
    file = f"{task.split(':')[0]}.py"
    (tmp_path / file).write_text(next(program for program in programs(page) if program.startswith(f"# {file}")))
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
    pages = [page for pattern in ("*.md", "docs/*.md", "examples/*.md") for page in support.REPOSITORY.glob(pattern)]
    prose = {page: re.sub(r"(?s)```.*?```", "", page.read_text()) for page in pages}
    targets = [page.parent / link for page in pages for link in re.findall(r"\]\((?!https:)([^)#]+)", prose[page])]
    assert targets
    assert [target for target in targets if not target.exists()] == []


def test_the_contents_list_every_page():
    folder = support.REPOSITORY / "docs"
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", (folder / "index.md").read_text()))
    assert listed == {page.name for page in folder.glob("*.md")} - {"index.md"}


def test_the_extras_of_the_install_page_and_the_image_are_the_packages():
    project = (support.REPOSITORY / "pyproject.toml").read_text()
    table = project.partition("[project.optional-dependencies]")[2].partition("\n\n")[0]
    extras = set(re.findall(r"(?m)^(\w+) = \[", table))
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", (support.REPOSITORY / "docs/install.md").read_text())) == extras
    named = re.findall(r"EXTRAS=([\w,]+)", (support.REPOSITORY / "Dockerfile").read_text())
    assert set(",".join(named).split(",")) <= extras


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(support.REPOSITORY / "examples")


def commands(page):
    """The words of each shell block, after the program's name."""
    return [shlex.split(block.replace("\\\n", ""))[1:] for block in programs(page, "sh")]


@pytest.fixture(scope="module")
def roomy_model(tmp_path_factory):
    """The tests' vocabulary spells most words letter by letter, so the samples need many positions."""
    return support.write_model(tmp_path_factory.mktemp("model"), max_position_embeddings=512)


@pytest.mark.parametrize(
    ("number", "sample", "scored", "predicted", "answer"),
    [(0, "trips", 10, 3, "entities"), (1, "town", 6, 2, "start"), (2, "howto", 12, 48, "score")],
)
@pytest.mark.usefixtures("in_a_clone")
def test_the_samples_train_score_and_predict(roomy_model, tmp_path, number, sample, scored, predicted, answer):
    assert main([*commands("samples.md")[number], f"--init_checkpoint={roomy_model}", "--num_train_steps=2"]) == 0
    folder = tmp_path / "output" / sample
    assert support.read_json(folder / "eval_results.json")["num_examples"] == scored
    assert [answer in line for line in support.read_json_lines(folder / "predictions.jsonl")] == [True] * predicted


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
@pytest.mark.usefixtures("in_a_clone")
def test_the_page_on_tables_leads_from_its_csv_to_a_served_model(tmp_path, capsys):
    inspect, train, export, curl = commands("tables.md")
    assert main(inspect) == 0
    assert programs("tables.md", "text")[1] in capsys.readouterr().out
    assert main([*train, "--num_train_steps=40", "--noexplain_errors"]) == 0
    assert main([*export[: export.index("&&")], "--max_loss=10"]) == 0

    (tmp_path / "example.py").write_text(programs("tables.md")[0])
    found = runpy.run_path("example.py")
    assert [answer["label"] for answer in found["answers"]] == ["yes", "no"]
    with servers.running(found["predictor"]) as port:
        status, reply = servers.post(port, "/predict", json.loads(curl[curl.index("-d") + 1]))
    assert (status, reply["predictions"][0]["label"]) == (200, "yes")


@pytest.mark.slow
@pytest.mark.usefixtures("in_a_clone")
def test_the_tutorial_leads_from_its_csv_to_a_served_model(tmp_path):
    train, predict, _, curl = commands("tutorial.md")[:4]
    assert (main(train), main(predict)) == (0, 0)
    assert support.read_json(tmp_path / "output/reviews/eval_results.json")["eval_accuracy"] > 0.8
    first = support.read_json_lines(tmp_path / "output/reviews/predictions.jsonl")[0]
    assert (first["id"], first["label"]) == ("0", "positive")

    (tmp_path / "example.py").write_text(programs("tutorial.md")[0])
    with servers.running(runpy.run_path("example.py")["predictor"]) as port:
        status, reply = servers.post(port, "/predict", json.loads(curl[curl.index("-d") + 1]))
    assert (status, reply["predictions"][0]["label"]) == (200, "positive")


@pytest.mark.slow
@pytest.mark.usefixtures("in_a_clone")
@pytest.mark.parametrize("more", [[f"--init_checkpoint={support.TINY}", "--num_train_steps=8"], support.long([])])
def test_the_tutorial_leads_from_no_labels_to_a_served_model(tmp_path, more):
    from_names, suggest, train, serve = commands("tutorial.md")[4:]
    assert (main(from_names + more), main(suggest)) == (0, 0)
    with (sheet := tmp_path / "output/sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert len(rows) == 18

    def topic(text):
        if re.search("charge|invoice|refund|pay|paid|bill|money|price|receipt|credit", text):
            return "billing"
        return (
            "account" if re.search("account|password|log|sign|name|email|link|code|profile|secur", text) else "delivery"
        )

    with sheet.open("w", newline="") as file:
        csv.writer(file).writerows([header, *([*row[:3], topic(row[1])] for row in rows)])
    assert main(train + more) == 0

    texts = [
        "The invoice has a charge that I paid already",
        "The parcel was lost",
        "I forgot the password of my account",
    ]
    with servers.running(Predictor.load(serve[1])) as port:
        status, reply = servers.post(port, "/predict", {"inputs": texts})
    assert (status, [x["label"] for x in reply["predictions"]]) == (200, ["billing", "delivery", "account"])
