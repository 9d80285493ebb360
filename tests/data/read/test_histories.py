"""A history is read with the options of its log."""

import pytest
from data.logs import START, sample, text

from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.histories import read_history
from toccf_cli.errors import ToccfError


def history(path, **options):
    users, items, times, _ = read_history([path], DataOptions(**options))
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


def test_a_history_keeps_to_the_log_s_conditions(saved):
    content = "user,item,Quantity,land\nann,x,2,FR\nann,y,-1,FR\nann,z,1,UK\n"
    assert history(saved(content), where=["Quantity>0", "land!=UK"])[0] == [("ann", "x")]


@pytest.mark.parametrize(
    ("rows", "advice", "mended"),
    [
        (
            'a,x,2024-01-05,"Dune\na,y,2024-01-06,12"\n',
            "double those inside",
            'a,x,2024-01-05,"""Dune"\na,y,2024-01-06,"12"""\n',
        ),
        (
            'a,x,2024-01-05,"Dune" mug\na,y,2024-01-06,cup\n',
            "double those inside",
            'a,x,2024-01-05,"""Dune"" mug"\na,y,2024-01-06,cup\n',
        ),
        (
            "a,x,01/05/2024,\na,y,01/06/2024,\n",
            "write its times as 2024-01-31 18:00",
            "a,x,2024-01-05 00:00,\na,y,2024-01-06 00:00,\n",
        ),
    ],
)
def test_advice_on_a_history_needs_no_flag_of_prepare(saved, rows, advice, mended):
    header = "user,item,time,note\n"
    with pytest.raises(ToccfError, match=advice) as refusal:
        history(saved(header + rows))
    assert " --" not in str(refusal.value)
    assert history(saved(header + mended)) == ([("a", "x"), ("a", "y")], [1704412800, 1704499200])


@pytest.mark.parametrize(
    ("kinds", "where"), [(["buy", "view"], []), (["buy", "Buy"], ["event=buy"])]
)
def test_it_must_be_clear_which_rows_of_a_history_count(saved, kinds, where):
    rows = [f"ann,{n},{kind}\n" for n, kind in enumerate(kinds)]
    with pytest.raises(ToccfError, match="keep only the rows that count") as refusal:
        history(saved("user,item,event\n" + "".join(rows)), where=where)
    assert "`--" not in str(refusal.value)
    assert history(saved("user,item,event\n" + rows[0]), where=where)[0] == [("ann", "0")]


def test_a_history_loses_its_returns_and_missing_users_as_a_log_does(saved):
    content = "user,item,quantity\nann,x,1\nann,y,-1\nNULL,z,1\n"
    assert history(saved(content))[0] == [("ann", "x")]
