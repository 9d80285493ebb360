import logging
from dataclasses import replace

import numpy as np
import pytest
from builders import interactions, task

from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.evaluation.outside import cut_to, from_outside

TRAIN = interactions([[0, 1], [2, 3, 4]])
TASK = task(TRAIN, [[2, 5], [0], [1]], [0, 1, -1])


def read(lists, held_out=TASK, k=3):
    rows = [(user, item) for user, items in lists.items() for item in items]
    users, items = np.array(rows, object).reshape(-1, 2).T
    return from_outside("als", users, items, held_out, k)


def test_seen_unknown_and_repeated_items_are_removed_and_counted(caplog):
    caplog.set_level(logging.INFO)
    # i5 is held out for u0, but training never saw it, so no model of ours could list it.
    ranked = read({"u2": ["i1"], "x": ["i1"], "u0": ["i0", "i3", "i5", "i3", "?", "i2", "i4"]}, k=2)
    assert ranked.lists.tolist() == [[[3, 2], [-1, -1], [1, -1]]]
    assert ranked.remark == "1 user without a list; items removed: 1 seen, 2 unknown, 1 repeated"
    assert ranked.remark in caplog.text
    assert cut_to(ranked, 2, 2).remark.endswith("; lists shorter than 2: 1")
    assert cut_to(ranked, 2, 1).remark == ranked.remark
    assert "held out: 1." in caplog.text


def test_a_missing_user_counts_as_zero():
    assert mean_metrics(read({"u1": ["i0"]}).lists[0], TASK, [1])["ndcg@1"] == 1 / 3


def test_lists_for_warm_users_only_get_a_hint(caplog):
    caplog.set_level(logging.INFO)
    read({"u0": ["i2"], "u2": ["i0"]})
    assert "--group warm" not in caplog.text
    read({"u0": ["i2"], "u1": ["i0"]})
    assert "--group warm" in caplog.text


def test_seen_items_stay_when_repeats_count():
    ranked = read({"u0": ["i0"], "u1": ["i2"], "u2": ["i2"]}, replace(TASK, keep_repeats=True))
    assert (ranked.lists.tolist(), ranked.remark) == ([[[0], [2], [2]]], "")


def test_lists_of_seen_items_only_are_empty():
    assert (read({"u0": ["i0", "i1"]}).lists == -1).all()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["=x", "'=x", "007", "7"], [0, 1, 2, 3]),  # raw
        (["'=x", "''=x", "007", "'-y"], [0, 1, 2, 4]),  # guarded throughout
        (["'=x"], [1]),  # nothing shows that it is guarded, so the exact match wins
    ],
)
def test_ids_match_exactly_or_as_guarded(given, expected):
    train = replace(TRAIN, item_ids=np.array(["=x", "'=x", "007", "7", "-y"], object))
    assert read({"u2": given}, replace(TASK, train=train), 5).lists[0, 2].tolist() == expected


@pytest.mark.parametrize(
    ("lists", "message"),
    [({}, "no rows"), ({"0": ["i1"]}, "No user.*'0'.*'u0'"), ({"u0": ["1"]}, "No item.*'1'.*'i0'")],
)
def test_lists_that_match_nothing_are_an_error_and_not_a_zero(lists, message):
    with pytest.raises(ToccfError, match=message):
        read(lists)
