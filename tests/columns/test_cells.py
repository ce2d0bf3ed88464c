"""Cells as people type them."""

import datetime
import functools
import math
import re

import hypothesis
import pandas as pd
import pytest
from hypothesis import strategies

from bertune.cli import main
from bertune.processors.columns.cells import category_of
from bertune.processors.columns.slices import slices_of
from bertune.processors.columns.survey import column_of
from bertune.processors.requests import CELL, TEXT, checked_fields, feature_cell
from tests import support
from tests.columns.tables import shop_rows, write_rows


def column(cells, kind=None):
    return column_of("x", cells, [f"f.csv:{line}" for line in range(2, len(cells) + 2)], kind)


def read(cells, kind=None):
    return list(map(column(cells, kind).value, cells))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["76%", "70 %", "", "N/A"], [76, 70, None, None]),
        (["76%", "70%", "0.6", "55"], [76, 70, 60, 55]),
        (["1,200", "15", "1,234,567.5"], [1200, 15, 1234567.5]),
        (["$5", "$1,200.50", "-$3", "$-4", "($7)", "8"], [5, 1200.5, -3, -4, -7, 8]),
        (["1.200,50 €", "3,5 €", "1.300 €"], [1200.5, 3.5, 1300]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1\u00a0200", "1'300", "12,34,567"], [1200, 1300, 1234567]),
        (["5 kg", "7.5KG", "?"], [5, 7.5, None]),
        (["1.2k", "900", "3M"], [1200, 900, 3e6]),
        (["1e-3", "−2", "+.5", "１２"], [0.001, -2, 0.5, 12]),
        (["USD 5", "USD 1,000"], [5, 1000]),
    ],
)
def test_numbers(cells, values):
    assert read(cells) == pytest.approx(values)


@pytest.mark.parametrize(
    "cells",
    [
        ["2021-03-04", "2021-03-14"],
        ["04/03/2021", "14/03/2021"],
        ["3/4/21", "3/14/21"],
        ["4.3.2021", "14.03.2021"],
        ["March 4, 2021", "14 Mar 2021"],
        ["04-Mar-21", "2021/3/14"],
        ["2021年3月4日", "2021-03-14T00:00:00Z"],
    ],
)
def test_dates(cells):
    assert read([*cells, ""]) == [datetime.datetime(2021, 3, 4), datetime.datetime(2021, 3, 14), None]


@pytest.mark.parametrize(
    "cells",
    [["00501", "10001"], ["34B", "36C"], ["1", "2", "many"], ["May", "June"], ["5 kg", "5 lb"], ["1.2.3", "1.10.0"]],
)
def test_codes_are_categories(cells):
    assert column(cells).kind == "category"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*map(str, range(30)), "twelve"], "f.csv:32: 'twelve' is unlike the numbers .* x:category"),
        (["1/2/2020", "3/4/2020"], "f.csv:2: '1/2/2020' .* may have the day first or the month.* x:dmy or x:mdy"),
        (["1,5", "2.5", "1,200"], "f.csv:4: '1,200' .* has two readings"),
    ],
)
def test_a_doubt_names_its_cause(cells, message):
    with support.refused(message):
        read(cells)


def test_a_category_is_the_same_after_a_data_frame_has_read_it():
    cells = ["00501", "NA", "None", "Blue ", "TRUE"]
    assert list(map(category_of, cells)) == [
        category_of(feature_cell(x)) for x in (501.0, math.nan, None, "blue", True)
    ]


def test_a_feature_column_never_stands_in_for_the_text():
    with support.refused("text should be a text, and is missing"):
        checked_fields({"title": "Fine"}, {"text": TEXT, "title": CELL}, "Input 1", {"text": ["body"]})
    with support.refused("has 'other', which this model does not take"):
        checked_fields({"title": "Fine", "other": 1}, {"text": TEXT, "title": CELL}, "Input 1", {"text": ["body"]})


@pytest.mark.parametrize("ending", ["xlsx", "parquet", "jsonl"])
def test_typed_cells_are_read_as_those_of_a_csv(tmp_path, capsys, ending):
    frame = pd.DataFrame(shop_rows(30, 0))[["review", "grade", "sold"]]
    frame = frame.assign(
        sold=pd.to_datetime(frame["sold"]), size=[None, *(x / 8 for x in range(29))], is_new=[True, False, False] * 10
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    writers = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}
    write = writers.get(ending, functools.partial(frame.to_json, orient="records", lines=True, date_format="iso"))
    write(tmp_path / f"t.{ending}", index=False)
    said = [
        inspected(capsys, tmp_path / f"t.{x}", "--label_column=grade", "--feature_columns=all") for x in ("csv", ending)
    ]
    of_csv, typed = (
        re.sub(r" \('.*?'\)", "", x.partition("The feature columns")[2].partition(str(tmp_path))[0]) for x in said
    )
    assert "'size': number; from 0 to 3.5; 1 blank" in of_csv == typed


def test_a_kind_that_is_given_settles_a_doubt():
    assert [read(["1/2/2020"], kind)[0].month for kind in ("dmy", "mdy")] == [2, 1]
    assert read(["10001", "94016"], "category") == ["10001", "94016"]


def test_a_later_cell_is_read_as_the_training_file_wrote_its_own():
    assert [column(["70%", "85%"]).value(cell) for cell in ("0.76", "76", 0.76)] == pytest.approx([76] * 3)
    assert column(["0.7", "0.85"]).value("76%") == pytest.approx(0.76)
    assert [column(["1,5", "2.000,5"]).value(cell) for cell in ("1.234", 1.234, "2.5")] == [1234, 1.234, 2.5]
    for trained, cell, problem in (
        ("$5", "€5", "is not in the column's unit"),
        ("5", "five", "is no number"),
        ("2020-01-31", "3/4/2020", "may have the day first"),
        ("2020-01-31", "2020-02-31", "is no date"),
    ):
        with support.refused(f"row 7: '{cell}' in the column 'x' {problem}"):
            column([trained]).value(cell, "row 7")


@hypothesis.given(
    strategies.lists(strategies.integers(-(10**11), 10**11), min_size=1, max_size=5),
    strategies.sampled_from([(",", "."), (".", ","), (" ", ","), ("", "."), ("'", ".")]),
    strategies.sampled_from(["{}", "${}", "{} €", "{}%", "{} kg"]),
)
def test_any_amount_is_read_back(cents, marks, form):
    cells = [form.format(f"{x / 100:,.2f}".translate(str.maketrans({",": marks[0], ".": marks[1]}))) for x in cents]
    assert read(cells) == pytest.approx([x / 100 for x in cents])


@hypothesis.given(strategies.lists(strategies.text("0123456789.,/-: e%$kMar()T+", max_size=14), min_size=1, max_size=6))
def test_any_cells_are_cut_into_slices(cells):
    titles, of_rows = slices_of("x", cells)
    assert len(of_rows) == len(cells) and set(of_rows) == set(titles)


def test_numbers_are_sliced_by_range_and_categories_by_value():
    titles, _ = slices_of("x", [*(f"${x}" for x in range(100, 0, -1)), ""])
    assert (len(titles), titles[0].startswith("$1 to $"), titles[-2].endswith(" to $100")) == (6, True, True)
    assert slices_of("x", ["Red", "blue", "red ", ""]) == (
        ["Red", "blue", "(blank)"],
        ["Red", "blue", "Red", "(blank)"],
    )


def inspected(capsys, path, *flags, status=0):
    assert main(["inspect", f"--train_file={path}", "--text_column=review", *flags]) == status
    return " ".join("".join(capsys.readouterr()).split())


def test_all_leaves_out_ids_and_what_fixes_the_label_and_inspect_shows_the_rest(tmp_path, capsys):
    rows = [row | {"line": n, "stars": len(row["grade"]), "shop": "one"} for n, row in enumerate(shop_rows(120, 0))]
    rows[3]["price"] = ""
    path = write_rows(tmp_path / "t.csv", sorted(rows, key=lambda row: row["grade"]), ["tags"])
    said = inspected(capsys, path, "--label_column=grade", "--feature_columns=all")
    for words in (
        "'worth', which fixes the label by itself; 'line', which is an id; 'stars', which fixes the label by itself",
        "'shop', which has one value",
        "'price': number in $; from ",
        "1 blank",
        "'Colour': category; 3 values",
        "'sold': date; from 2020-",
    ):
        assert words in said
    assert "'order_id':" not in said
    named = inspected(capsys, path, "--label_column=grade", "--feature_columns=stars, colour,line:category")
    assert "'stars': number" in named and "'line': category" in named and "'Colour': category" in named


def test_a_multiple_of_a_number_fixes_it(tmp_path, capsys):
    rows = [row | {"cents": round(row["worth"] * 100) + 0.5} for row in shop_rows(200, 0)]
    path = write_rows(tmp_path / "t.csv", rows, ["tags", "grade"])
    said = inspected(capsys, path, "--task_name=regress", "--label_column=worth", "--feature_columns=all")
    assert "leaves out 'cents', which fixes the label by itself." in said


def test_columns_are_not_used_unasked_and_are_named(tmp_path, capsys):
    path = write_rows(tmp_path / "t.csv", shop_rows(20, 0), ["tags", "worth"])
    said = inspected(capsys, path, "--label_column=grade")
    assert "Not read: 'price', 'Colour', 'sold'. To learn from those too, pass --feature_columns=all." in said
    assert "feature columns of" not in said


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--feature_columns=prize", "has no column 'prize' for --feature_columns"),
        ("--feature_columns=grade", "'grade' is the label. Take it out of --feature_columns"),
        ("--feature_columns=review", "'review' is the text"),
        ("--feature_columns=Colour:number", "t.csv:2: 'green' in the column 'Colour' is no number"),
        ("--weight_column=Colour", "t.csv:2: the weight 'green' is no number from 0 up"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(tmp_path, capsys, flag, message):
    path = write_rows(tmp_path / "t.csv", [row | {"Colour": "green"} for row in shop_rows(20, 0)])
    assert message in inspected(capsys, path, "--label_column=grade", flag, status=2)
