from types import SimpleNamespace

import numpy as np
import pytest
from builders import interactions, task

from toccf_cli.evaluation.groups import HISTORY_GROUPS
from toccf_cli.evaluation.metrics import METRICS, mean_metrics, with_standard
from toccf_cli.evaluation.results import Results

LENGTHS = [1, 4, 5, 19, 20, 99, 100, 120]


def sample(seeds, cold=12):
    rng = np.random.default_rng(0)
    train = interactions([range(length) for length in LENGTHS * 3])
    train_rows = [*range(24), *[-1] * cold]
    held_out = task(train, [set(rng.choice(12, 4).tolist()) for _ in train_rows], train_rows)
    lists = [[rng.permutation(12)[:5] for _ in train_rows] for _ in range(seeds)]
    return np.array(lists, np.int32), held_out


def measure(lists, held_out, ks):
    summary = Results.of(held_out, {"m": lists}, with_standard(), ks).summary("bootstrap")
    return [SimpleNamespace(**row) for row in summary.rows("m")]


def test_groups_split_at_their_stated_lengths_and_add_up():
    rows = measure(*sample(2), [2, 5])
    assert {row.group: row.users for row in rows} == {
        "all": 36,
        "warm": 24,
        "cold": 12,
        "history-0": 12,
        "history-1-4": 6,
        "history-5-19": 6,
        "history-20-99": 6,
        "history-100+": 6,
    }
    assert len(rows) == 8 * len(with_standard()) * 2
    for whole in (row for row in rows if row.group == "all" and row.metric != "coverage"):
        cell = whole.metric, whole.k
        for family in (HISTORY_GROUPS, ("warm", "cold")):
            parts = [r for r in rows if r.group in family and (r.metric, r.k) == cell]
            assert sum(r.users * r.value for r in parts) == pytest.approx(36 * whole.value)


def test_an_empty_group_has_no_rows():
    groups = {row.group for row in measure(*sample(1, cold=0), [5])}
    assert groups & {"warm", "cold", "history-0"} == {"warm"}


def test_one_seed_gives_exactly_the_tuners_figure_and_no_spread():
    layers, held_out = sample(1)
    rows = [row for row in measure(layers, held_out, [5]) if row.group == "all"]
    assert {f"{r.metric}@5": r.value for r in rows} == mean_metrics(layers[0], held_out, [5])
    assert {row.spread for row in rows} == {None}


def test_several_seeds_give_their_mean_and_standard_deviation():
    layers, held_out = sample(3)
    by_seed = [mean_metrics(lists, held_out, [5])["ndcg@5"] for lists in layers]
    row = next(row for row in measure(layers, held_out, [5]) if row.metric == "ndcg")
    assert (row.value, row.spread) == pytest.approx((np.mean(by_seed), np.std(by_seed, ddof=1)))


def test_intervals_hold_the_value_and_stay_in_range():
    rows = [row for row in measure(*sample(2), [1, 5]) if METRICS[row.metric].accuracy]
    with_interval = [row for row in rows if row.low is not None]
    assert len(with_interval) > 0.9 * len(rows)
    assert all(0 <= row.low <= row.value <= row.high <= 1 for row in with_interval)


def test_a_row_does_not_depend_on_what_else_is_measured():
    alone = measure(*sample(2), [5])
    assert alone == [row for row in measure(*sample(2), [1, 5]) if row.k == 5]


def test_periods_are_pooled_over_their_lists_and_a_user_who_recurs_counts_once():
    periods = {10: sample(1), 20: sample(1, cold=0)}
    results = Results(["ndcg", "coverage"], [5])
    for cut, (lists, held_out) in periods.items():
        results.add_period(cut, held_out)
        results.add_lists(cut, held_out, {"m": lists})
    pooled = results.summary("jackknife")
    assert (pooled.users["all"], pooled.count(("all", "ndcg", 5))) == (36, 60)
    assert pooled.count(("cold", "ndcg", 5)) == 12
    for metric in results.metrics:
        alone = [
            mean_metrics(lists[0], task, [5])[f"{metric}@5"] for lists, task in periods.values()
        ]
        column = "all", metric, 5
        assert [
            results.in_period(c).summary("student").value("m", column) for c in periods
        ] == alone
        assert pooled.value("m", column) == pytest.approx(np.average(alone, weights=[36, 24]))
