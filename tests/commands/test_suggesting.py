"""`bertune suggest`, and training on what it wrote once that is filled in."""

import csv
import json

import pytest

from bertune.processors import Split
from tests import support
from tests.task_data import write_task

TEXTS = [f"{word} {word} {word} {word} {filler}" for word in ("good", "bad", "book") for filler in support.FILLER]


def sheet_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(path, rows):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
    return path


def examples(task, path):
    return list(support.prepared(task, train_file=path).read_examples(Split.TRAIN, support.inputs(train_file=path)))


def test_rounds_cover_the_texts_repeat_none_and_leave_filled_sheets_alone(bertune, tiny_model, tmp_path):
    rows = [*((text, "") for text in (*TEXTS, TEXTS[0].upper(), "=good good", "")), ("fine film", "good")]
    flags = {
        "command": "suggest",
        "input_file": support.write_table(tmp_path / "texts.tsv", [*rows, ("fine film", "")]),
    }
    flags |= {"init_checkpoint": tiny_model, "output_file": (first := tmp_path / "first.csv")}
    log = bertune(**flags, rows=3, labels_file=support.write_lines(tmp_path / "labels.txt", ["good", "bad", "book"]))
    assert "Left out: 1 copies, 1 blank, 2 labelled already" in log
    suggested = sheet_rows(first)
    assert {(row["text"].split()[0], row["suggested_label"], row["label"]) for row in suggested} == {
        (word, word, "") for word in ("good", "bad", "book")
    }
    assert [row["text"] for row in suggested] == [TEXTS[int(row["id"]) - 1] for row in suggested]

    filled = [row | {"label": f"my {row['suggested_label']}"} for row in suggested]
    write_sheet(first, [*filled, filled[0] | {"id": "26", "text": "'=good good"}])
    assert [x.label for x in examples("classify", first)][:3] == [row["label"] for row in filled]
    assert support.prepared("classify", train_file=first).reader.unread == []
    assert "has changed since bertune wrote it" in bertune(**flags, status=2)
    bertune(**flags | {"output_file": tmp_path / "second.csv"}, labelled_file=first)
    assert sorted(row["text"] for row in suggested + sheet_rows(tmp_path / "second.csv")) == sorted(TEXTS)


def test_a_class_with_few_labelled_rows_gets_the_next_ones(bertune, tiny_model, tmp_path):
    counts = {"good": 30, "bad": 1, "book": 30}
    labelled = [(f"{word} {word} {word} {word} {n}", word) for word, count in counts.items() for n in range(count)]
    flags = {"labelled_file": support.write_table(tmp_path / "labelled.tsv", labelled), "init_checkpoint": tiny_model}
    texts = support.write_lines(tmp_path / "texts.txt", TEXTS)
    bertune(str(texts), command="suggest", **flags, rows=3, output_file=tmp_path / "next.csv")
    assert [row["text"].split()[0] for row in sheet_rows(tmp_path / "next.csv")] == ["bad"] * 3


def test_a_trained_model_leaves_out_its_rows_and_suggests_its_answers(bertune, trained, tmp_path):
    seen = [text for text, _ in support.sentences(44, 1)]
    texts = support.write_lines(tmp_path / "texts.txt", [*seen, *(f"{text} x" for text in TEXTS)])
    flags = {"init_checkpoint": trained["output_dir"], "output_file": tmp_path / "tasks.json", "rows": 12}
    assert "Wrote 12 of 24 rows" in bertune(str(texts), command="suggest", **flags)
    tasks = support.read_json(tmp_path / "tasks.json")
    assert len({task["data"]["text"] for task in tasks} & {f"{text} x" for text in TEXTS}) == 12
    # As Label Studio exports them once someone has accepted the first ten suggestions.
    done = [task | {"id": n, "annotations": task["predictions"] if n < 10 else []} for n, task in enumerate(tasks)]
    done[0]["annotations"] = [{"result": [{"from_name": "label", "value": {"choices": ["other"]}}]}]
    support.write_json(tmp_path / "export.json", done)
    chosen = [task["annotations"][0]["result"][0]["value"]["choices"][0] for task in done[:10]]
    assert [x.label for x in examples("classify", tmp_path / "export.json")] == chosen
    assert set(chosen[1:]) <= {"0", "1"}


@pytest.mark.parametrize("name", ["sheet.csv", support.long("tasks.jsonl"), support.long("tasks.json")])
def test_a_taggers_suggestions_are_spans_that_train(bertune, job, tmp_path, name):
    job |= {"task_name": "tagging", "data_dir": write_task("tagging", tmp_path / "task"), "num_train_steps": 60}
    bertune("--do_train", **job)
    texts, path = support.write_lines(tmp_path / "texts.txt", ["- 😀 the good film", "quite bad x"]), tmp_path / name
    bertune(str(texts), command="suggest", init_checkpoint=job["output_dir"], output_file=path)
    if name == "sheet.csv":
        write_sheet(path, [row | {"label": row["suggested_label"]} for row in sheet_rows(path)])
    elif name == "tasks.json":
        support.write_json(path, [task | {"annotations": task["predictions"]} for task in support.read_json(path)])
    else:
        rows = support.read_json_lines(path)
        assert [row["label"] for row in rows] == [[], []]
        more = {"id": 1, "Comments": []}
        support.write_lines(path, [json.dumps(x | more | {"label": json.loads(x["suggested_label"])}) for x in rows])
    tagged = {word for x in examples("tagging", path) for word, tag in zip(x.words, x.tags, strict=True) if tag != "O"}
    assert tagged >= {"good", "bad"} and not tagged & {"the", "quite"}


def test_what_has_nothing_to_label_is_refused(bertune, tiny_model, tmp_path):
    rows = support.write_table(tmp_path / "rows.tsv", support.sentences(6, 0))
    flags = {"command": "suggest", "input_file": rows, "init_checkpoint": tiny_model, "status": 2}
    assert "must end in .csv" in bertune(**flags, output_file=tmp_path / "next.txt")
    flags["output_file"] = tmp_path / "next.csv"
    assert "every text is labelled already" in bertune(**flags)
    assert "which squad lacks" in bertune(**flags, task_name="squad")
    pairs = support.write_table(tmp_path / "pairs.tsv", [("a b", "c", 0), ("d e", "f", 1)], "text_a\ttext_b\tlabel")
    assert "among single texts" in bertune(**flags, labelled_file=pairs)
    assert not flags["output_file"].exists()
