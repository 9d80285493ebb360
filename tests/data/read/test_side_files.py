"""Histories, ranked lists, titles and lists of IDs."""

import io

import polars as pl
import pytest
from data.logs import START, sample, text

from toccf_cli.data.options import DataOptions
from toccf_cli.data.read import id_lists
from toccf_cli.data.read.side_files import read_events, read_ids, read_lists, read_titles
from toccf_cli.errors import ToccfError
from toccf_cli.spreadsheet import write_csv


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save


@pytest.fixture
def warned(monkeypatch):
    lines = []
    monkeypatch.setattr(id_lists.log, "warning", lines.append)
    return lines


def parquet(**columns):
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_parquet(buffer)
    return buffer.getvalue()


LISTS = {
    "ranks": "user,rank,item\nb,1,7\na,10,NA\na,2,007\n",
    "scores": "UserID;ItemID;Score\r\na;NA;-0,5\r\nb;7;1\r\na;007;2,5\r\n",
    "file order": "a\t007\nb\t7\na\tNA\n",
    "parquet": parquet(user=["b", "a", "a"], item=["7", "NA", "007"], score=[1.0, 0.25, 0.5]),
    "json lines": '{"user":"a","item":"007"}\n{"user":"b","item":7}\n{"user":"a","item":"NA"}\n',
    "trec": "b Q0 7 1 1.0 run\na Q0 NA 1 1e-3 run\n\na\tQ0\t007\t2\t0.5\trun\n",
    "trec, percent-encoded": "a Q0 %3007 1 2 x-pct\na Q0 NA 2 1 x-pct\nb Q0 7 1 2 x-pct\n",
}


@pytest.mark.parametrize("form", LISTS)
def test_lists_come_by_user_and_best_first(saved, form):
    users, items = read_lists(saved(LISTS[form]))
    assert list(zip(users, items, strict=True)) == [("a", "007"), ("a", "NA"), ("b", "7")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,rank,item\na,1,x\na,two,y\n", "line 3 has a rank or score that is not a number"),
        ("user,rank,item\na,1,x\na,2,\n", "line 3 lacks a user or an item"),
        ("user,rank,item\na,1,x\na,2\n", "line 3 has fewer"),
        ("user,rank,item\n", "has no rows"),
        ("1,1,7\n1,2,8\n", "give it the header"),
        ("a Q0 x 1 1 run\na Q0 y 2\n", "line 2 is not `user Q0"),
    ],
)
def test_faulty_lists_are_explained(saved, content, message):
    with pytest.raises(ToccfError, match=message):
        read_lists(saved(content))


def test_lists_that_toccf_wrote_score_as_their_model_did(toccf, tmp_path):
    signs = ["=", "+a", "-a", "@", "'=", "a,", 'a"']
    log = [
        event._replace(user=signs[int(event.user) % 7] + event.user, item=signs[n % 7] + event.item)
        for n, event in enumerate(sample(size=600))
    ]
    pl.DataFrame(log, orient="row").write_csv("log.csv")
    toccf("prepare shop --from log.csv")
    toccf("evaluate -m pop --save-lists")
    lists = toccf.workdir / "shop/results/lists/pop.csv"
    assert "''=" in lists.read_text("utf-8")
    values = {"pop": [], "copy": []}
    for row in toccf.rows(f"evaluate -m pop --format csv --lists copy={lists}"):
        values[row["model"]].append(float(row["value"]))
    assert values["copy"] == values["pop"]
    assert max(values["pop"]) > 0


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
    assert read_titles(saved(TITLES[form])) == {"007": "Up, Up", "2": "Amélie"}


def test_a_file_without_titles_is_refused(saved):
    with pytest.raises(ToccfError, match="call two of them item and title"):
        read_titles(saved("movieId,genres\n1,Drama\n"))
    with pytest.raises(ToccfError, match="no row with an item and a title"):
        read_titles(saved("item,title\n1,\n"))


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
    assert read_ids(saved(IDS[form])) == ["007", "x y"]


@pytest.mark.parametrize(
    ("content", "ids", "warning"),
    [
        ("sku,name,in_stock\nA1,Mug,1\nB2,Cup,0\n", ["A1", "B2"], "has under 'in_stock'"),
        ("Stock on Monday\n\nsku\nA1\nB2\n", ["A1", "B2"], "Skipped the title 'Stock on Monday'"),
        ("Stock on Monday\nA1\nB2\n", ["Stock on Monday", "A1", "B2"], "if it is a title"),
        ("Stock\n1\n2\n", ["Stock", "1", "2"], "if it is a title"),
        ("red mug\nblue cup\nbook\n", ["red mug", "blue cup", "book"], None),
        ("user,rank,item,score,title\nu,1,A1,2,Mug\n", ["A1"], None),
    ],
)
def test_what_a_list_of_ids_may_hold_by_mistake_is_warned_of(saved, warned, content, ids, warning):
    assert read_ids(saved(content)) == ids
    assert [warning in line for line in warned] == [True] * bool(warning)


def test_guarded_ids_read_back(saved):
    ids, out = ["=1+1", "'=1+1", "-5", "@home", "'tis", "a,b"], io.StringIO()
    write_csv(out, ("user", "rank", "item"), [("u", 1, item) for item in ids])
    assert read_ids(saved(out.getvalue())) == ids


def history(path, **options):
    users, items, times = read_events([path], DataOptions(**options))
    seconds = None if times is None else (times // 10**6).tolist()
    return list(zip(users, items, strict=True)), seconds


def test_a_history_is_read_as_its_data_set_was(saved):
    shop = {"user": "Kunde", "rating": "Menge", "rating_above": 0.0, "time_format": "day-first"}
    content = "Kunde;item;Menge;date\nb;1;2;01.02.2024\na;2;-1;01.02.2024\n"
    assert history(saved(content), **shop) == ([("b", "1")], [1_706_745_600])
    assert history(saved(f"user,item,time\nb,1,{START}\n"), **shop) == ([("b", "1")], [START])


@pytest.mark.parametrize("content", ["user,item\nann,x\n", "ann,x\n"])
def test_a_history_needs_no_times(saved, content):
    assert history(saved(content), rating_above=4.0) == ([("ann", "x")], None)


def test_a_history_ignores_positions_that_were_meant_for_the_data_set(saved):
    wide = {"user": "3", "item": "1", "time": "2"}
    assert history(saved(text(sample(size=1))), **wide)[0] == [sample()[0][:2]]
