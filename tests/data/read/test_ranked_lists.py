"""The ranked lists of other tools."""

import polars as pl
import pytest
from data.logs import sample
from data.read.side_files import parquet

from toccf_cli.data.read.ranked_lists import read_lists
from toccf_cli.errors import ToccfError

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
        ("user,rank,item\na,1,9.78E+12\n", "is a long ID that was rounded"),
        ("user,rank,item\na,1,NULL\n", "line 2 lacks a user or an item"),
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


def test_stray_quotes_swallow_no_list(saved):
    content = 'user,item,title\na,1,"Dune mug\na,2,Cup\nb,3,Plate 12"\n'
    assert read_lists(saved(content))[1].tolist() == ["1", "2", "3"]
