"""Tables of items: their titles, and the columns that rules test."""

import pytest
from data.read.side_files import items, parquet

from toccf_cli.data.read.catalogs import read_catalog, read_titles
from toccf_cli.errors import ToccfError

ITEMS = items("A1", "B2", "C3", "D4")

TITLES = {
    "movielens": 'movieId,title,genres\n007,"Up, Up",Comedy|Drama\n2,Amélie,Drama\n',
    "double colons": "007::Up, Up::Comedy|Drama\n2::Amélie::Drama\n",
    "bars": "007|Up, Up|01-Jan-1995||0|1\n2|Amélie|01-Jan-1995||1|0\n",
    "id and name": "Catalogue\n\nid;name\n007;Up, Up\n2;Amélie\n",
    "order lines": "StockCode\tDescription\n007\t?\n007\tUp, Up\n007\tUp, Up\n2\tAmélie\n2\t\n",
    "a year first, and commas unquoted": "007,2003,Up, Up\n2,NULL,Amélie\n2,2001,Amélie\n",
    "a year first": '007,2003,"Up, Up"\n2,2001,Amélie\n',
    "a header, and commas unquoted": "item,title\n007,Up, Up\n2,Amélie\n",
    "parquet": parquet(item=["007", "2"], title=["Up, Up", "Amélie"]),
}


@pytest.mark.parametrize("form", TITLES)
def test_titles(saved, form):
    assert read_titles(saved(TITLES[form]), items("007", "2")) == {"007": "Up, Up", "2": "Amélie"}


def test_a_file_without_titles_is_refused(saved):
    with pytest.raises(ToccfError, match="choose with --title-column"):
        read_titles(saved("movieId,genres\n1,Drama\n"), items("1"))
    with pytest.raises(ToccfError, match="no row with an item and a title"):
        read_titles(saved("item,title\n1,\n"), items("1"))


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize(
    "titles",
    [
        ["Mug", '"Dune mug', "Cup", 'Plate 12"'],
        ["Mug", '"Dune mug', 'Plate 12"', "Cup"],
        ["Mug", '"Dune" the mug', "Cup", "Plate"],
        ["Mug", "Cup", '"Dune mug', "Plate"],
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_stray_quotes_are_part_of_a_title(saved, separator, titles, order):
    rows = [("item", "title"), *zip(ITEMS.ids, titles, strict=True)]
    content = "".join(separator.join(row[::order]) + "\n" for row in rows)
    assert read_titles(saved(content), ITEMS) == dict(rows[1:])


def test_a_cell_that_is_quoted_on_purpose_may_have_line_breaks(saved):
    content = 'item,title\nA1,"Mug\nred, like B2"\nB2,Cup\n'
    assert read_titles(saved(content), ITEMS) == {"A1": "Mug\nred, like B2", "B2": "Cup"}


def test_stray_quotes_among_such_cells_are_refused_with_advice_that_works(saved):
    content = 'item,title,note\nA1,Mug,"one\ntwo"\nB2,{},\nC3,Cup,\nD4,{},\n'
    with pytest.raises(ToccfError, match="double those inside"):
        read_titles(saved(content.format('"Dune', '12"')), ITEMS)
    titles = read_titles(saved(content.format('"""Dune"', '"12"""')), ITEMS)
    assert list(map(titles.get, ITEMS.ids)) == ["Mug", '"Dune', "Cup", '12"']


def test_without_a_header_the_column_of_titles_is_asked_for(saved):
    path = saved("A1\tnews\tFair opens\nB2\tsport\tCup won\n")
    with pytest.raises(ToccfError, match=r"--title-column: 2 for 'news'.* 3 for 'Cup won'"):
        read_titles(path, ITEMS)
    assert read_titles(path, ITEMS, "3") == {"A1": "Fair opens", "B2": "Cup won"}


def test_a_first_row_of_words_is_no_header_if_it_has_an_item(saved):
    path = saved("tea,Green tea,drink\njam,Plum jam,food\n")
    assert read_titles(path, items("tea", "jam"), "2") == {"tea": "Green tea", "jam": "Plum jam"}


@pytest.mark.parametrize(
    "content",
    [
        "article_id,product_code,name\n11,7000,Mug\n12,7000,Cup\n",
        "article_id,product_code,name\n7000,11,Mug\n7001,12,Cup\n",
        "sku,ean,name\nx,11,Mug\ny,12,Cup\n",
        "Artikel,stock,name\n11,11,Mug\n12,0,Cup\n",
        "id,sku,name\n12,11,Mug\n11,12,Cup\n",
        "sku,name\n11.0,Mug\n12.0,Cup\n",
    ],
)
def test_a_table_is_joined_on_the_column_that_holds_the_log_s_items(saved, content):
    path, expected = saved(content), {"11": "Mug", "12": "Cup"}
    assert read_titles(path, items("11", "12")) == expected
    assert read_catalog(path, {"name": "--cap"}, items("11", "12")) == {"name": expected}


def test_two_columns_that_both_hold_the_items_are_settled_by_name(saved):
    content = "{},product_code,name\n1,2,Mug\n2,1,Cup\n"
    with pytest.raises(ToccfError, match="the right one is called item"):
        read_titles(saved(content.format("article_id")), items("1", "2"))
    assert read_titles(saved(content.format("item")), items("1", "2"))["1"] == "Mug"
    as_in_the_log = items("1", "2", column="product_code")
    assert read_titles(saved(content.format("article_id")), as_in_the_log)["1"] == "Cup"


def test_rows_of_one_item_must_agree(saved):
    rows = "item,day,stock\nA1,1,yes\nA1,2,yes\nA1,3,\nB2,1,no\n"
    expected = {"stock": {"A1": "yes", "B2": "no"}}
    assert read_catalog(saved(rows), {"stock": "--only"}, ITEMS) == expected
    with pytest.raises(ToccfError, match="'A1' with the stock 'yes' and with 'no'"):
        read_catalog(saved(rows + "A1,4,no\n"), {"stock": "--only"}, ITEMS)


@pytest.mark.parametrize(
    ("written", "message"),
    [("9.78E+12", "rounded"), ("7", "the log spells '007'"), ("a1", "the log spells 'A1'")],
)
def test_damaged_ids_are_refused(saved, written, message):
    with pytest.raises(ToccfError, match=message):
        read_titles(saved(f"item,title\nB2,Cup\n{written},Mug\n"), items("007", "A1", "B2"))


def test_a_marker_for_a_gap_is_no_title(saved):
    assert read_titles(saved("item,title\nA1,NULL\nA1,NULL\nA1,Mug\n"), ITEMS) == {"A1": "Mug"}
