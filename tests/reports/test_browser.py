"""The report and the server's page, in Chromium."""

import contextlib
import csv
import itertools
import json

import pytest
from playwright.sync_api import Locator, expect

from bertune import Predictor
from bertune.cli import main
from tests import servers, support
from tests.browsers import launched_chromium
from tests.task_data import write_task

SCRIPT, FORMULA = "<script>document.title='run'</script>", "=1+1"
IMAGE = "\"'><img src=x onerror=\"document.title='run'\">"


@contextlib.contextmanager
def checked_page(chromium):
    """It fails the test if it logs an error, or asks for anything but a file or this machine."""
    with chromium.new_page() as opened:
        faults = []
        opened.on("pageerror", faults.append)
        opened.on("console", lambda x: x.type == "error" and "status of 4" not in x.text and faults.append(x.text))
        opened.on("request", lambda x: x.url.startswith(("file:", "http://127.0.0.1")) or faults.append(x.url))
        yield opened
        assert opened.title() != "run"
        assert opened.locator("img").count() == 0
    assert faults == []


@pytest.fixture
def page():
    with launched_chromium() as chromium, checked_page(chromium) as opened:
        yield opened


@pytest.mark.slow
def test_a_report_of_150_odd_labels_and_the_page_keep_them_as_text(bertune, job, page, tmp_path):
    labels = [SCRIPT, FORMULA, IMAGE, *(f"label number {n}" for n in range(147))]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((f"{label} good", label) for label in labels)])
    files = dict.fromkeys(("train_file", "dev_file"), tmp_path / "rows.csv")
    bertune("--do_train", "--do_eval", **job | files | {"task_name": "classify", "data_dir": None})
    page.goto((job["output_dir"] / "report.html").as_uri())
    accuracy = support.read_json(job["output_dir"] / "eval_results.json")["eval_accuracy"]
    expect(page.locator("[data-metric=eval_accuracy] strong")).to_have_text(f"{accuracy:.3f}")
    expect(page.locator(".warning", has_text="150 of the 150 dev examples are in the training set")).to_be_visible()
    assert page.locator("svg").count() - page.locator("#coverage-curves svg").count() == 4
    assert page.locator("#coverage-curves svg").count() > 0

    assert sorted(page.locator(".matrix tbody th").all_text_contents()) == sorted(labels)
    last = page.locator(".matrix tbody tr").last
    page.locator(".scroll:has(.matrix)").evaluate("box => { box.scrollIntoView(); box.scrollTo(1e5, 1e5); }")
    for name in (last.locator("th"), page.locator(".matrix thead th").last):
        expect(name).to_be_in_viewport()
        assert min(name.bounding_box()[side] for side in ("width", "height")) >= 14
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    rows = page.locator("#error-rows li")
    while page.is_visible("#more"):
        page.click("#more")
    assert rows.count() == round(150 * (1 - accuracy))
    page.fill("#search", "NUMBER 14 good")
    assert 0 < rows.count() == int(page.text_content("#found")) < 12
    page.fill("#search", "umber")
    assert rows.count() == 0
    page.locator(".scores a", has_text="onerror").click()
    expect(rows.get_by_text(f"{IMAGE} good")).to_be_visible()
    page.click("#clear")
    page.fill("#search", f"{FORMULA} good")
    expect(rows.get_by_text(f"{FORMULA} good")).to_be_visible()

    predictor = Predictor.load(job["output_dir"])
    with servers.running(predictor, "key", max_body_bytes=500) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        page.click("button")
        expect(page.get_by_role("alert")).to_have_text("Type the text first.")
        page.fill("[name=text]", IMAGE)
        page.click("button")
        expect(page.get_by_role("alert")).to_contain_text("API key is missing")
        page.fill("#key", "key")
        page.click("button")
        expect(page.locator("#answer h2")).to_have_text(predictor.predict(IMAGE)["label"])
        expect(page.locator("#answer .warning")).to_contain_text("part of it was left out")
        expect(page.locator(".moved-by .text")).to_have_text(IMAGE)
        expect(page.locator(".moved-by .faint")).to_contain_text(f"“{predictor.explain(IMAGE)['words'][0]['text']}”")
        page.fill("[name=text]", "good " * 200)
        page.click("button")
        expect(page.get_by_role("alert")).to_contain_text("over the limit of 500 bytes")


@pytest.mark.slow
def test_a_mixtures_reports_mark_spans_and_show_gains(bertune, job, page, tmp_path):
    for task in ("squad", "rank"):
        write_task(task, tmp_path / "tasks" / task)
    bertune(
        "--do_train",
        "--do_eval",
        **job | {"task_name": "squad,rank", "data_dir": tmp_path / "tasks", "learning_rate": 0},
    )
    page.goto((job["output_dir"] / "report.html").as_uri())
    page.click("a:text('squad')")
    row = page.locator("#error-rows li").first
    for side in ("gold", "answer"):
        assert "".join(row.locator(f"mark.{side}").all_text_contents()) == row.locator(f".{side} dd").text_content()
    page.go_back()
    page.click("a:text('rank')")
    assert sorted(page.locator("#gain-rows tbody td:first-child").all_text_contents()) == ["dev-q0", "dev-q1"]

    predictor, context = Predictor.load(job["output_dir"]), f"😀 {IMAGE} good"
    with servers.running(predictor) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        page.fill("[name=question]", "film")
        page.fill("[name=context]", context)
        page.click("button:visible")
        expect(page.locator("#answer mark")).to_have_text(predictor.predict([("film", context)], "squad")[0]["answer"])
        page.select_option("#task", "rank")
        expect(page.locator("[name=document]")).to_be_visible()


@pytest.mark.slow
def test_a_language_models_page_shows_every_sample(page, tmp_path):
    predictor = Predictor.load(support.write_decoder(tmp_path), "lm")
    options = {"samples": 4, "max_new_tokens": 14, "temperature": 0.8, "top_p": 0.9, "seed": 3}
    with servers.running(predictor) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        for name, value in {"prompt": "<b>good", **options}.items():
            page.fill(f"[name={name}]", str(value))
        page.get_by_role("button", name="Generate").click()
        samples = predictor.generate("<b>good", **options)
        cut = ["Cut off after 14 new tokens."] * sum(not sample["ended"] for sample in samples)
        assert cut
        expect(page.locator(".cut")).to_have_text(cut)
        assert page.locator(".sample").all_text_contents() == [f"<b>good{sample['text']}" for sample in samples]


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory, tiny_model):
    """Mixtures of one label, several labels and tags, of which `second` trains for longer, and their comparison."""
    folder, tasks = tmp_path_factory.mktemp("runs"), ("classify", "multilabel", "tagging")
    for task in tasks:
        write_task(task, folder / "data" / task)
    flags = {"task_name": ",".join(tasks), "data_dir": folder / "data", "init_checkpoint": tiny_model}
    flags |= {"max_seq_length": 16, "tune_threshold": True, "learning_rate": 3e-3, "recipe": "none"}
    for name, steps in (("first #1", 2), ("second", 40)):
        own = support.as_flags(flags | {"output_dir": folder / name, "num_train_steps": steps})
        assert main(["run", "--do_train", "--do_eval", *own]) == 0
    assert main(["report", str(folder / "first #1"), str(folder / "second"), f"--output_dir={folder / 'both'}"]) == 0
    return folder


def breaks_within_short_words(page):
    """The words of up to 12 letters that lie on two lines."""
    return page.evaluate(
        r"""() => {
        const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), broken = [];
        for (let node; (node = walker.nextNode()); )
            for (const word of node.data.matchAll(/\b[a-z0-9]{2,12}\b/gi)) {
                const range = new Range();
                range.setStart(node, word.index), range.setEnd(node, word.index + word[0].length);
                if (range.getClientRects().length > 1 && node.parentElement.closest("td, dd")) broken.push(word[0]);
            }
        return broken;
    }"""
    )


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1280])
def test_a_label_a_pair_and_a_cell_lead_to_their_errors_and_a_comparison_to_its_rows(page, two_runs, tmp_path, width):
    def by_keyboard(target):
        target.focus()
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Tab")
        expect(target).to_be_focused()
        page.keyboard.press("Enter")

    def look(name):
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert breaks_within_short_words(page) == []
        page.screenshot(path=tmp_path / f"{name}.png")

    page.set_viewport_size({"width": width, "height": 800})
    rows = page.locator("#error-rows li")
    for follow, task in itertools.product((Locator.click, by_keyboard), ("classify", "multilabel", "tagging")):
        folder = two_runs / "first #1/tasks" / task
        report = support.read_json(folder / "report.json")
        (group,), errors = report["label_groups"], report["errors"]["rows"]
        page.goto((folder / "report.html").as_uri())
        expect(page.locator("[data-kind=undertrained]")).to_be_in_viewport()

        follow(page.locator(".scores a").first)
        expect(page.locator("#errors")).to_be_focused()
        weakest = group["scores"][0]["label"]
        wanted = [x["id"] for x in errors if any(weakest in pair for pair in x["confusions"])]
        assert sorted(rows.locator(".id dd").all_text_contents()) == sorted(wanted) != []
        *pair, _ = group["confused"][0]
        follow(page.locator(".confused a").first)
        assert rows.count() == sum(pair in x["confusions"] for x in errors) > 0
        follow(cell := page.locator(".matrix a").last)
        pair = [json.loads(page.input_value(f"[name={side}]")) for side in ("gold", "answer")]
        assert [*pair, int(cell.text_content())] in group["confused"] or len(group["confused"]) == 15
        assert rows.count() == sum(pair in x["confusions"] for x in errors) > 0
        follow(page.locator("#clear"))
        expect(rows).to_have_count(len(errors))
        if task != "classify":
            page.focus("[name=kind]")
            page.keyboard.press("ArrowDown")
            kind = json.loads(page.input_value("[name=kind]"))
            assert rows.count() == rows.filter(has=page.locator(".faults b", has_text=kind)).count() > 0
        if task == "multilabel":
            expect(page.locator("#about-errors")).to_contain_text(f"probability of {report['results']['threshold']}")
        if follow is by_keyboard:
            look(task)

    fixed = support.read_json(two_runs / "both/comparison.json")["tasks"][0]["runs"][1]["fixed"]
    for follow in (Locator.click, by_keyboard):
        page.goto((two_runs / "both/comparison.html").as_uri())
        assert page.locator(".settings").first.locator("td").all_text_contents() == ["num_train_steps", "2", "40"]
        expect(page.locator(".classes td.better").first).to_be_visible()
        follow(page.locator(".fixed summary").first)
        expect(page.locator(".fixed li:visible .id dd")).to_have_text([row["id"] for row in fixed["rows"]])
        assert all(row["before"] != row["gold"] == row["after"] and row["text"] for row in fixed["rows"])
        look("comparison")
        follow(page.get_by_role("link", name="first #1").first)
        expect(page.locator("h1")).to_have_text(f"{two_runs.name}/first #1 · classify")


@pytest.mark.slow
def test_a_taggers_page_says_when_it_finds_nothing(page, two_runs):
    with servers.running(Predictor.load(two_runs / "second", "tagging")) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        page.fill("[name=text]", "the")
        page.click("button")
        expect(page.locator("#answer")).to_contain_text("No entity was found.")
        assert (
            "Only a label, a number or a score"
            in servers.post(port, "/predict", {"inputs": ["a"], "explain": True})[1]["error"]
        )
