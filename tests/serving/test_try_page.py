"""The page to try a model, in Chromium, on a desktop and on a phone."""

import contextlib

import pytest
from playwright.sync_api import expect

from bertune import Predictor
from bertune.cli import main
from bertune.serving.callers import Hosts
from tests import servers, support
from tests.browsers import launched_chromium
from tests.task_data import write_task

pytestmark = pytest.mark.slow

MARKUP = "<img src=x>"
GONE = "The server does not answer. Check that “bertune serve” is still running"


@pytest.fixture(scope="module")
def browser():
    with launched_chromium() as launched:
        yield launched


@pytest.fixture(params=[1280, 390])
def page(browser, request, tmp_path):
    """What it shows in the end must fit its width, and hold no markup of the user's."""
    opened, faults = browser.new_page(viewport={"width": request.param, "height": 800}), []
    opened.on("pageerror", faults.append)
    yield opened
    opened.screenshot(path=tmp_path / "page.png")
    assert opened.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert (opened.locator("img").count(), faults) == (0, [])
    opened.close()


@pytest.fixture(scope="module")
def predictor(trained_once):
    """It reads 14 tokens."""
    return Predictor.load(trained_once)


@pytest.fixture(scope="module")
def tagger(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("tagger")
    flags = {"task_name": "tagging", "data_dir": write_task("tagging", folder / "data"), "output_dir": folder / "out"}
    flags |= {"init_checkpoint": tiny_model, "num_train_steps": 40, "learning_rate": 3e-3}
    assert main(["run", "--do_train", *support.as_flags(flags)]) == 0
    return Predictor.load(folder / "out")


def ask(page, text):
    page.fill("[name=text]", text)
    page.click("button")


def test_the_part_that_was_cut_is_struck_through_and_a_missing_explanation_is_told(page, predictor):
    read = "the film was very good and the book was very bad and the film"
    with servers.running(predictor) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        ask(page, read)
        expect(page.locator(".moved-by")).to_be_visible()
        expect(page.locator("mark.unread, .warning:visible, .unexplained")).to_have_count(0)

        ask(page, f"{read} is 😀 {MARKUP} poor")
        expect(page.locator("mark.unread")).to_have_text(f"is 😀 {MARKUP} poor")
        expect(page.locator("mark.unread")).to_have_css("text-decoration-line", "line-through")
        expect(page.locator(".moved-by .text")).to_have_text(f"{read} is 😀 {MARKUP} poor")
        expect(page.locator("#answer .warning")).to_contain_text("That part is struck through below.")

        # JavaScript would count each of these twice.
        ask(page, f"good {'😀' * 19_995}")
        expect(page.locator(".moved-by")).to_be_visible()

        ask(page, f"{read}{' poor' * 4000}")
        expect(page.locator(".unexplained")).to_contain_text("up to 20,000 characters, and this has 20,061")
        expect(page.locator(".unexplained")).to_be_in_viewport()
        expect(page.locator("#answer p.text")).to_contain_text(f"{read} poor poor")
        expect(page.locator(".left-out")).to_have_text("[19,699 more characters]")
        expect(page.locator("#answer h2")).to_have_text(predictor.predict(read)["label"])


def test_a_text_of_emoji_is_called_unknown(page, predictor):
    with servers.running(predictor) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        ask(page, "\u200b")
        expect(page.locator("#answer .warning")).to_contain_text("The text is blank")
        ask(page, "😀 🎉")
        expect(page.locator("#answer .warning")).to_contain_text("knows none of this text's words")
        expect(page.locator(".moved-by")).to_have_count(0)


def test_an_unsure_answer_shows_its_likeliest_label(page, tmp_path):
    folder, text = support.copy_folder(support.REPOSITORY / "tests/stored/v1/onnx/export", tmp_path / "model"), "good"
    never_sure = {"temperature": 20, "cutoffs": [[1, 1, 0]]}
    support.write_json(folder / "calibration.json", support.read_json(folder / "calibration.json") | never_sure)
    with servers.running(Predictor.load(folder, min_precision=0.9)) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        ask(page, text)
        expect(page.locator("#answer h2")).to_have_text("Not sure enough to answer")
        likeliest = Predictor.load(folder).predict(text)["label"]
        expect(page.locator(".likeliest")).to_have_text(f"Likeliest: {likeliest}")


def test_a_missing_or_wrong_key_leads_to_its_field(page, predictor):
    with servers.running(predictor, "secret") as port:
        page.goto(f"http://127.0.0.1:{port}/")
        page.fill("#key", "secret")
        ask(page, "good")
        expect(page.locator("#answer h2")).to_be_visible()
        for key in ("", "ключ", "wrong"):
            page.fill("#key", key)
            ask(page, "good")
            expect(page.locator("#key")).to_be_focused()
            expect(page.get_by_role("alert")).to_contain_text("Type it into the field “API key” above.")


def test_a_server_that_is_gone_is_named_and_the_text_kept(page, predictor):
    with servers.running(predictor) as port:
        page.goto(f"http://127.0.0.1:{port}/")
    ask(page, "a good film")
    expect(page.get_by_role("alert")).to_contain_text(GONE)
    expect(page.locator("[name=text]")).to_have_value("a good film")
    expect(page.locator("button")).to_be_enabled()


def test_the_page_works_under_a_proxys_name_and_path_and_says_when_the_server_behind_it_is_gone(page, predictor):
    with contextlib.ExitStack() as for_the_proxy:
        with servers.running(predictor, hosts=Hosts(["models.test"])) as port:
            proxy = for_the_proxy.enter_context(servers.proxy(port, "/mood"))
            for path in ("/mood/", "/mood"):
                page.goto(f"http://models.test:{proxy}{path}")
                ask(page, "good")
                expect(page.locator("#answer h2")).to_have_text(predictor.predict("good")["label"])
        ask(page, "bad")
        expect(page.get_by_role("alert")).to_contain_text(GONE)


def test_each_entity_has_its_confidence(page, tagger):
    text = "the film was good and the book was bad"
    entities = tagger.predict(text)["entities"]
    assert len(entities) > 1
    with servers.running(tagger) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        ask(page, text)
        expect(page.locator("mark.answer")).to_have_text([x["text"] for x in entities])
        cells = [cell for x in entities for cell in (x["text"], x["type"], f"{x['probability']:.3f}")]
        expect(page.locator(".spans td")).to_have_text(cells)
        expect(page.locator(".spans td").last).to_be_in_viewport()
