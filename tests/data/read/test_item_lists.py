"""The files of --allow and --deny."""

import io

import pandas as pd
import pytest
from data.read.side_files import items, parquet, read_ids, users

from toccf_cli.data.item_lists import ItemList
from toccf_cli.data.read import item_lists
from toccf_cli.data.read.item_lists import read_item_list
from toccf_cli.errors import ToccfError
from toccf_cli.spreadsheet import write_csv


@pytest.fixture
def warned(monkeypatch):
    lines = []
    monkeypatch.setattr(item_lists.log, "warning", lines.append)
    return lines


IDS = {
    "bare": "007\n\n x y \n007\n",
    "header and quotes": '\ufeffItem ID\r\n"007"\r\n"x y"\r\n',
    "trailing separators": "sku;\n007;\nx y;\n;\n",
    "table under a title": "Sold out\n\nreason,product_id\nold,007\nlost,x y\n",
    "json lines": '{"item": "007"}\n{"item": "x y"}\n',
    "parquet": parquet(code=["007", "x y"]),
}


@pytest.mark.parametrize("form", IDS)
def test_lists_of_ids(saved, form):
    assert read_ids(saved(IDS[form]), "007", "x y") == ["007", "x y"]


@pytest.mark.parametrize("ids", [("A1", "B2"), ("17", "230")])
@pytest.mark.parametrize(
    "form",
    [
        '["{}", "{}"]',
        '[\n  "{}",\n  "{}"\n]\n',
        "['{}', '{}']",
        "[{}, {}]",
        '{{"items": ["{}", "{}"]}}',
        '[{{"sku": "{}"}}, {{"sku": "{}"}}]',
        "{},{}",
        "{}, {},\n",
        '"{}";"{}"',
        "{} {}",
        "{}|{}",
        "sku\n{},{}\n",
        "{},\n{},\n",
        "{},Mug\n{},Big cup\n",
        "Mug\t{}\nBig cup\t{}\n",
        "id,name\n{},Mug\n{},Cup\n",
        "Nummer;Grund;Name\n{};alt;Mug\n{};alt;Cup\n",
        "# recalled\n{}\n{}\n",
        "Stock on Monday\n\nsku\n{}\n{}\n",
        ",sku\n0,{}\n1,{}\n",
    ],
)
def test_every_usual_form_gives_the_items(saved, form, ids):
    found = read_ids(saved(form.format(*ids)), *ids, "C3", "1", "4", "5", "6")
    assert found == list(ids)


@pytest.mark.parametrize("content", ["", "\n", "[]", "item\n", "item,reason\n"])
def test_a_list_may_be_empty(saved, content):
    assert read_ids(saved(content), "A1") == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A1,B2\nC3,D4\n", "called item"),
        ("1,2\n2,1\n", "called item"),
        ("A1\nB2,Cup\nC3,Mug\n", "the line of the item 'A1'"),
        ('item,why\n"A1, B2",old\n', "a line or a cell of its own"),
        ('[["ann", "A1"], ["bob", "B2"]]', "a line or a cell of its own"),
        ('{"ann": ["A1"]}', "IDs as the names"),
        ("A1,7\nB2,7\n", "may or may not hold users"),
        ("item,username\nA1,clerk\n", "remove the user column"),
        ("sku,name,in_stock\nA1,Mug,1\nB2,Cup,0\n", "--only 'in_stock!=0'"),
        ("sku,qty\nA1,12\nB2,0\n", "--only 'qty!=0'"),
        ("user,reason\nann,old\n", "has no item column"),
        ("user,item\nann,\n", "has nothing under 'item'"),
        ("a1\n", "the log spells 'A1'"),
        ("9.78000E+12\n", "rounded"),
    ],
)
def test_what_would_serve_a_denied_item_is_refused(saved, content, message):
    with pytest.raises(ToccfError, match=message):
        read_item_list(saved(content), items("A1", "B2", "C3", "D4", "1", "2"), users("ann", "7"))


@pytest.mark.parametrize(
    "content",
    [
        "customer_id,article_id\nann,A1\nann,B2\nbob,A1\n,C3\n",
        "Kunde;item\nann;A1|B2\nbob;A1\nNULL;C3\n",
        "ann,A1\nann,B2\nbob,A1\n,C3\n",
        parquet(user=["ann", "bob", None], item=[["A1", "B2"], ["A1"], ["C3"]]),
    ],
)
def test_a_row_with_a_user_is_for_that_user(saved, content):
    found = read_item_list(saved(content), items("A1", "B2", "C3"), users("ann", "bob"))
    assert found == ItemList(["C3"], {"ann": ["A1", "B2"], "bob": ["A1"]})


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("sku,status\nA1,gone\nB2,on sale\n", "has under 'status'"),
        ("sku,status\nA1,gone\nB2,gone\n", None),
        ("rank,item,score,title,repeat\n1,A1,2,Mug,0\n2,B2,1,Cup,1\n", None),
    ],
)
def test_columns_that_could_be_meant_to_choose_are_pointed_out(saved, warned, content, warning):
    assert read_ids(saved(content), "A1", "B2") == ["A1", "B2"]
    assert [warning in line for line in warned] == [True] * bool(warning)


def test_guarded_ids_read_back(saved):
    ids, out = ["=1+1", "'=1+1", "-5", "@home", "'tis", "a,b"], io.StringIO()
    write_csv(out, ("user", "rank", "item"), [("@u", 1, item) for item in ids])
    assert read_item_list(saved(out.getvalue()), items(*ids), users("@u")).by_user == {"@u": ids}


def test_ids_that_a_narrow_float_has_rounded_are_refused():
    frame = pd.DataFrame({"item": [20_000_001]})
    with pytest.raises(ToccfError, match=r"rounded.*as text or whole numbers\.$"):
        read_ids(frame.astype("float32"), "20000001")
    assert read_ids(frame, "20000001") == ["20000001"]
