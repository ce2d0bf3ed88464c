"""A file as people really save it gives the examples of a clean one, or one clear message."""

import csv
import gzip
import io
import json

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from bertune.data.readers import text_files
from bertune.data.readers.text_files import TextFile
from bertune.errors import InputError
from bertune.processors import Split
from tests import support
from tests.support import prepared, write_lines

ROWS = [
    ("A café, then\nthe “film”", "ham"),
    ("NA", "spam"),
    ("null", "ham"),
    ("007", "spam"),
    ('"quoted" and; more words', "ham"),
    ("win a prize now", "spam"),
]


def delimited(rows=ROWS, header=("text", "label"), delimiter=",", ending="\n", **dialect):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator=ending, **dialect).writerows([*filter(None, [header]), *rows])
    return file.getvalue()


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets:
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet_bytes():
    file = io.BytesIO()
    parquet.write_table(pyarrow.table({"label": [y for _, y in ROWS], "text": [x for x, _ in ROWS]}), file)
    return file.getvalue()


OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
SAVED = {
    "clean.csv": delimited().encode(),
    "bom.csv": delimited().encode("utf-8-sig"),
    "crlf.csv": delimited(ending="\r\n").encode(),
    "blank_end.csv": (delimited() + "\n,\n\n").encode(),
    "no_last_newline.csv": delimited().rstrip().encode(),
    "semicolons.csv": delimited(delimiter=";").encode(),
    "hint.csv": ("sep=;\n" + delimited(delimiter=";")).encode(),
    "utf16.txt": delimited(delimiter="\t", ending="\r\n").encode("utf-16"),
    "utf32.csv": delimited().encode("utf-32"),
    "titled.csv": ("Mail, exported in May\n\n".replace(",", "") + delimited()).encode(),
    "all_quoted.tsv": delimited(delimiter="\t", quoting=csv.QUOTE_ALL).encode(),
    "no_header.csv": delimited(header=None).encode(),
    "swapped.csv": delimited([row[::-1] for row in ROWS], (" Category ", "Message")).encode(),
    "data_frame.csv": delimited([(i, *row) for i, row in enumerate(ROWS)], ("", "text", "label")).encode(),
    "joined.csv": (delimited(ROWS[:3]) + "\ufeff" + delimited(ROWS[3:])).encode(),
    "zipped.csv.gz": gzip.compress(delimited().encode()),
    "lines.jsonl": "".join(json.dumps(row) + "\n" for row in OBJECTS).encode(),
    "lines.json": "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in OBJECTS).encode("utf-8-sig"),
    "array.json": json.dumps(OBJECTS, indent=1).encode(),
    "pairs.json": json.dumps(ROWS).encode(),
    "book.xlsx": workbook(("Notes", [["Read me"]]), ("Data", [["A title"], [], ["text", "label"], *ROWS])),
    "table.parquet": parquet_bytes(),
}


def read(path, task="classify", split=Split.TRAIN, **flags):
    processor = prepared(task, **{"train_file": path} | flags)
    return list(processor.read_examples(split, processor.setup.inputs))


def rows_of(path, task="classify", **flags):
    return [(example.text_a, example.label) for example in read(path, task, **flags)]


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_examples(tmp_path, name):
    assert rows_of(saved(tmp_path, name, SAVED[name])) == ROWS


@pytest.mark.parametrize(
    ("text", "encoding", "shown"),
    [
        ("un très bon café", "cp1252", "'très café'"),
        ("już świetna łódź", "cp1250", "'już świetna łódź'"),
        ("çok şık ayakkabı", "cp1254", "'çok şık'"),
        ("да нет", "cp1251", "'да нет'"),
        ("とても良い", "cp932", "'とても良い'"),
        ("plain words", "utf-16-le", "plain words"),
    ],
)
def test_no_encoding_is_guessed_and_the_right_one_is_shown(tmp_path, text, encoding, shown):
    rows = [("fine", "a"), (text, "b")]
    path = saved(tmp_path, "x.csv", delimited(rows).encode(encoding))
    with support.refused(r"x.csv(:3)?: is not") as refusal:
        rows_of(path)
    assert any(shown in line and f"`encoding={encoding}`" in line for line in str(refusal.value).splitlines())
    assert rows_of(path, encoding=encoding) == rows


def test_one_foreign_line_in_a_utf_8_file_is_named(tmp_path):
    path = saved(tmp_path, "x.csv", delimited([("€5 off", "a"), ("ok", "b")]).encode() + "naïve,a\n".encode("cp1252"))
    with support.refused(r"x.csv:4: is not valid UTF-8. Other lines are UTF-8, which --encoding"):
        rows_of(path)


def test_the_encoding_of_one_file_does_not_garble_another_that_is_utf_8(tmp_path):
    train = saved(tmp_path, "train.csv", delimited().encode("cp1252"))
    dev = saved(tmp_path, "dev.csv", delimited())
    assert rows_of(train, encoding="cp1252") == ROWS
    assert rows_of(train, split=Split.DEV, dev_file=dev, encoding="cp1252") == ROWS


@given(st.lists(st.sampled_from(["😀", "♥", "好", "→", "é", "#@!", "lol", " ", "a|b"]), min_size=1, max_size=8))
def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, pieces):
    line = "".join(pieces) + ",1"
    assert (
        TextFile(saved(tmp_path_factory.mktemp("text"), "a.csv", f"text,label\n{line}\n".encode())).sample()[1] == line
    )


def test_an_accent_after_megabytes_of_ascii_is_read(tmp_path):
    lines = ["a good film,pos"] * 200_000 + ["un très bon café,pos"]
    path = saved(tmp_path, "late.csv", "\n".join(lines).encode("cp1252"))
    with support.refused(r"late.csv:200001: "):
        TextFile(path)
    assert [line for _, line in TextFile(path, "cp1252").lines()] == lines


def test_another_encoding_is_asked_for_and_then_read(tmp_path):
    rows = [("这部电影很好看", "好"), ("这部电影不好看", "差")]
    path = saved(tmp_path, "gb.csv", delimited(rows).encode("gb18030"))
    with support.refused(r"(?s)gb.csv:2: is not valid UTF-8.*--encoding=gb18030"):
        rows_of(path)
    assert rows_of(path, encoding="gb18030") == rows


cells = st.text(st.sampled_from("ab \"',;|\t\né北\\#"), min_size=1, max_size=12).filter(str.strip)


@given(st.lists(cells, min_size=2, max_size=8), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, delimiter, ending, quote_all):
    rows = [(text, "ab"[number % 2]) for number, text in enumerate(texts)]
    content = delimited(rows, delimiter=delimiter, ending=ending, quoting=csv.QUOTE_ALL * quote_all)
    assert rows_of(saved(tmp_path_factory.getbasetemp(), "written.csv", content), quoted=True) == rows


@given(st.lists(st.text(min_size=1), min_size=2, max_size=8), st.booleans())
def test_any_text_survives_json(tmp_path_factory, texts, as_array):
    rows = [{"text": text, "label": "ab"[number % 2]} for number, text in enumerate(texts)]
    content = json.dumps(rows) if as_array else "\n".join(map(json.dumps, rows))
    assert rows_of(saved(tmp_path_factory.getbasetemp(), "any.json", content)) == [tuple(x.values()) for x in rows]


@given(st.binary(max_size=60) | st.text(st.sampled_from('ab ,\t\n"{}[]:1'), max_size=40).map(str.encode))
@pytest.mark.parametrize("task", ["classify", "multilabel", "regress", "tagging"])
def test_any_bytes_give_examples_or_a_message(tmp_path_factory, task, content):
    try:
        assert read(saved(tmp_path_factory.getbasetemp(), "junk.txt", content), task)
    except InputError as error:
        assert "junk.txt" in str(error) or "--" in support.spelled_as_flags(str(error))


def test_a_bare_quotation_mark_merges_no_rows(tmp_path):
    rows = [('"It is good', "a"), ("not this one", "b"), ('she said so"', "a")]
    assert rows_of(write_lines(tmp_path / "x.tsv", ["text\tlabel", *map("\t".join, rows)])) == rows


def test_a_space_after_each_comma_is_not_part_of_the_text(tmp_path):
    path = write_lines(tmp_path / "x.csv", ["label, text", "a, good film", "b, bad film"])
    assert rows_of(path) == [("good film", "a"), ("bad film", "b")]


@pytest.mark.parametrize("name", ["three.txt", "three.csv", "three.tsv"])
def test_three_unlabelled_rows_are_three(tmp_path, name):
    texts = ["hello there", "win, win, win", "NA"]
    path = write_lines(tmp_path / name, texts)
    train = saved(tmp_path, "clean.csv", SAVED["clean.csv"])
    assert [x.text_a for x in read(train, split=Split.TEST, predict_from_file=path)] == texts


def test_a_dev_label_that_training_lacks_is_reported_or_allowed(tmp_path):
    train = saved(tmp_path, "clean.csv", SAVED["clean.csv"])
    dev = write_lines(tmp_path / "dev.csv", ["text,label", "a b,ham", "c d,hamm"])
    with support.refused(r"dev.csv:3: the label 'hamm' is not one of: ham, spam. Did you mean 'ham'"):
        read(train, split=Split.DEV, dev_file=dev)
    assert [x.label for x in read(train, split=Split.DEV, dev_file=dev, allow_unseen_labels=True)] == ["ham", "hamm"]


def test_pairs_and_ids_are_found_by_name_or_by_flag(tmp_path):
    path = write_lines(tmp_path / "x.csv", ["id,premise,hypothesis,label", "07,a,b,1.0", "08,c,d,0"])
    assert [tuple(vars(x).values()) for x in read(path)] == [("07", "a", "b", "1"), ("08", "c", "d", "0")]
    assert [(x.text_a, x.text_b) for x in read(path, text_column="2")] == [("b", None), ("d", None)]


def test_fasttext_labels_may_stand_anywhere(tmp_path):
    path = write_lines(tmp_path / "x.txt", ["__label__a __label__b good film", "bad film __label__b"])
    assert rows_of(path, "multilabel") == [("good film", ["a", "b"]), ("bad film", ["b"])]


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        (["text,tags", 'x y,"a,b"', "z w,"], {}),
        (["text,tags", "x y,b|a", "z w,"], {}),
        (["text,tags", "x y,a b", "z w,"], {"label_separator": "space"}),
        (["text,tags", "x y,\"['a', 'b']\"", "z w,[]"], {}),
        (["text,a,b", "x y,1,1", "z w,0,0"], {"label_column": "a,b"}),
    ],
)
def test_several_labels_and_none(tmp_path, lines, flags):
    assert rows_of(write_lines(tmp_path / "x.csv", lines), "multilabel", **flags) == [("x y", ["a", "b"]), ("z w", [])]


def test_labels_may_be_line_numbers_of_a_list(tmp_path):
    path = write_lines(tmp_path / "x.tsv", ["a b\t1", "c d\t0"])
    names = write_lines(tmp_path / "names", ["sad", "glad"])
    assert rows_of(path, labels_file=names) == [("a b", "glad"), ("c d", "sad")]


def test_labels_that_look_alike_are_joined(tmp_path):
    path = write_lines(tmp_path / "x.csv", ["text,label", "a,café", "b,cafe\u0301 ", "c,Spam", "d,spam."])
    assert [label for _, label in rows_of(path)] == ["café", "café", "Spam", "Spam"]


def test_numbers_may_have_a_decimal_comma(tmp_path):
    path = write_lines(tmp_path / "x.csv", ["text;score", "a b;2,5", "c d;-1e1", "Total;-7,5"])
    assert [label for _, label in rows_of(path, "regress")] == [2.5, -10.0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", "text,label\na b,x\nc, d,y\n", r"x.csv:3: has 3 cells, not 2 .*quotation marks"),
        ("x.csv", 'text,label\n"a, b",x\n"c, d,y\ne,x\n', r"x.csv:3: .*not properly closed"),
        ("x.csv", "text,label\na b,\nc d,\n", r"x.csv: no row has a label"),
        ("x.csv", "text,label\na b,x\nc d,x\n", r"Every training example has the label"),
        ("x.csv", "text,foo,bar\na b,x,y\nc d,y,x\n", r"which column is the label.*--label_column"),
        ("x.csv", "words said,kind\na b,x\nc d,y\ne f,x\n", r"x.csv:1: .*--header or --noheader"),
        ("x.csv", "text,label\n", r"x.csv: holds no examples"),
        ("x.csv", gzip.compress(b"text,label\n" * 99)[:-9], r"gzip file is corrupt or cut short"),
        ("x.jsonl", '{"text": "a", "label": "x"}\n{"label": "y"}\n', r"x.jsonl:2: 'text' is missing"),
        ("x.jsonl", '{"text": "a", "label": "x"}\n{"text": "b\n', r"x.jsonl:2: is not valid JSON"),
        ("x.json", '[\n{"text": "a", "label": "x"},\n', r"cut short"),
        ("x.json", '{"train": [["a", "x"]], "test": [["b", "y"]]}', r"rows inside train, test"),
        ("x.json", "[" * 100_000, r"nested hundreds of levels"),
        ("x.xls", b"\xd0\xcf\x11\xe0 old", r"Excel's old format"),
        ("x.xlsx", SAVED["book.xlsx"][:500], r"not a readable xlsx"),
        ("x.xlsx", workbook(*((x, [["text", "label"], *ROWS]) for x in "AB")), r"'A', 'B'. Name one with --sheet"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_a_fault_is_named_with_its_place_and_remedy(tmp_path, name, content, message):
    with support.refused(message):
        rows_of(saved(tmp_path, name, content))


def test_a_line_past_the_limit_is_refused(tmp_path):
    path = write_lines(tmp_path / "x.csv", ["text,label", "a" * text_files.MAX_LINE_CHARACTERS + ",x"])
    with support.refused(r"x.csv:2: the line is over the limit"):
        rows_of(path)


WORDS = ["Ada", "Lovelace", "Bo", "visits", "Oslo"]
IOB2 = ["B-PER", "I-PER", "B-PER", "O", "B-LOC"]


def conll(tags, between="\t"):
    return "".join(f"{word}{between}{tag}\n" for word, tag in zip(WORDS, tags, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        conll(IOB2) + "\n" + conll(IOB2),
        (conll(IOB2) + "\t\n") * 2,
        "-DOCSTART- -X- O\n\n" + (conll(["I-PER", "I-PER", "B-PER", "O", "I-LOC"], " NN ") + "\n\n") * 2,
        (conll(["B-PER", "E-PER", "S-PER", "O", "S-LOC"], " ") + "\n").replace("\n", "\r\n") * 2,
        (json.dumps({"tokens": WORDS, "ner_tags": IOB2}) + "\n") * 2,
        "text,tags\n" + f"{' '.join(WORDS)},{' '.join(IOB2)}\n" * 2,
    ],
)
def test_every_scheme_and_layout_of_tags_is_read_as_iob2(tmp_path, content):
    assert [(x.words, x.tags) for x in read(saved(tmp_path, "tags.txt", content), "tagging")] == [(WORDS, IOB2)] * 2


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (["O B-x"], r"seq.in has 2 lines and .*seq.out has 1 lines"),
        (["O B-x", "O"], r"seq.out:2: has 1 tags for 2 words"),
        (["B-y B-x", "B-x Bx"], r"seq.out:2: 'Bx' is not O or a tag like B-PER"),
    ],
)
def test_faults_in_line_aligned_files(tmp_path, tags, message):
    write_lines(tmp_path / "seq.in", ["a  b", "c d"])
    write_lines(tmp_path / "seq.out", tags)
    with support.refused(message):
        read(tmp_path, "tagging")
