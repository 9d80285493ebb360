"""Repeat and new, head and tail, and Gini, against plain loops."""

import math
from dataclasses import replace

import numpy as np
import pytest
from builders import interactions, random_interactions, task

from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.metrics import CATALOG_METRICS, METRICS, TopK, metric_name
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.evaluation.summary import standard_first

# `value` needs events with values, and has tests of its own.
NEED_MORE_DATA = ("value", "diversity")  # which have tests of their own
OPTIONAL_METRICS = [n for n, m in METRICS.items() if not m.standard and n not in NEED_MORE_DATA]
KS = (1, 4, 9)


def sample(seed=0, seeds=1, fresh=False, listed=30):
    rng = np.random.default_rng(seed)
    train = random_interactions(0)
    rows = [*rng.permutation(40)[:30], *[-1] * 6]
    held_out = task(train, [set(rng.choice(33, 3).tolist()) for _ in rows], rows, True)
    if fresh:
        held_out = replace(held_out, fresh=random_interactions(9).take(np.arange(len(rows))))
    lists = np.array([[rng.permutation(listed)[:6] for _ in rows] for _ in range(seeds)], np.int32)
    lists[:, 0] = lists[:, 1, 2:] = -1
    return Ranked(f"m{seed}", "tsl", lists), held_out


def evaluate(held_out, *models, metrics=OPTIONAL_METRICS):
    return Evaluation("shop", None, "test", held_out, list(models), KS, metrics, "m0")


def gini(lists, held_out, k):
    return METRICS["gini"].compute(TopK(lists, held_out, [k]))[0]


def row_items(rows, user):
    return set(rows.items[rows.indptr[user] : rows.indptr[user + 1]].tolist())


def naive(listed, held_out, user, metric, k):
    """None for a user without a target of the metric's kind."""
    users = held_out.train.item_users.tolist()
    head = {i for i, n in enumerate(users) if sum(m >= n for m in users) <= len(users) / 5}
    history, every = row_items(held_out.histories, user), set(range(held_out.truth.n_items))
    kinds = {"repeat": history, "new": every - history, "head": head, "tail": every - head}
    events = held_out.train.events.items.tolist()
    kinds |= {"unseen": every - set(events), "rare": {i for i in every if events.count(i) < 5}}
    first = [item for item in listed[:k] if item >= 0]
    kind, base = metric.split("-")
    if base == "share":
        return sum(item in kinds[kind] for item in first) / max(len(first), 1)
    targets = row_items(held_out.truth, user) & kinds[kind]
    if not targets:
        return None
    if base == "recall":
        return len(targets.intersection(first)) / len(targets)
    gain = sum(1 / math.log2(rank + 2) for rank, item in enumerate(first) if item in targets)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(k, len(targets))))


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("metric", [name for name in OPTIONAL_METRICS if "-" in name])
def test_values_means_and_counts_match_plain_loops(metric, fresh):
    ranked, held_out = sample(fresh=fresh, listed=33 if metric in CATALOG_METRICS else 30)
    measured = evaluate(held_out, ranked, metrics=[metric])
    has_value = METRICS[metric].has_value(held_out)
    for place, k in enumerate(KS):
        plain = [naive(row, held_out, u, metric, k) for u, row in enumerate(ranked.lists[0])]
        assert has_value.tolist() == [value is not None for value in plain]
        known = [value for value in plain if value is not None]
        assert measured.results.values("m0", metric)[place, 0, has_value] == pytest.approx(known)
        row = measured.summary.estimates["all", metric, k]["m0"]
        assert (row.users, row.value) == (len(known), pytest.approx(np.mean(known)))
    assert 0 <= row.low < row.value < row.high <= 1


def test_a_standard_metric_is_the_same_alone():
    ranked, held_out = sample()
    together, column = evaluate(held_out, ranked), ("all", "map", 4)
    alone = together.measure(["map"], ["all"], 4)
    assert alone.value("m0", column) == together.summary.value("m0", column)


def test_gini_is_half_the_relative_mean_difference():
    ranked, held_out = sample()
    counts = np.array([(ranked.lists[0, :, :4] == item).sum() for item in range(30)])
    expected = np.abs(counts[:, None] - counts).mean() / counts.mean() / 2
    assert evaluate(held_out, ranked).summary.value("m0", ("all", "gini", 4)) == pytest.approx(
        expected
    )
    assert gini(np.arange(30).reshape(-1, 2), held_out, 2) == 0
    assert gini(np.zeros((5, 1), np.int32), held_out, 2) == pytest.approx(29 / 30)
    assert gini(np.full((5, 1), -1), held_out, 2) == 0


def test_equally_popular_items_are_never_split_between_head_and_tail():
    held_out = task(interactions([range(10), range(3)]), [{0}, {9}], [0, 1])
    assert not METRICS["head-recall"].has_value(held_out).any()
    assert METRICS["tail-recall"].has_value(held_out).all()


def test_optional_rows_come_only_when_asked_and_last_and_are_never_nan():
    ranked, held_out = sample(seeds=2)
    standard, every = (
        standard_first(evaluate(held_out, ranked, metrics=metrics).summary.rows("m0"))
        for metrics in ([], ["ndcg", *OPTIONAL_METRICS])
    )
    assert every[: len(standard)] == standard
    assert {row["metric"] for row in every[len(standard) :]} == set(OPTIONAL_METRICS)
    assert ("cold", "repeat-recall") not in {(row["group"], row["metric"]) for row in every}
    assert all(math.isfinite(n) for row in every for n in [*row.values()][4:] if n is not None)


def test_paired_tests_leave_out_the_same_users():
    one, held_out = sample()
    models = one, sample(1)[0]
    summary = evaluate(held_out, *models).summary
    rows = standard_first(summary.difference_rows())
    standard = evaluate(held_out, *models, metrics=[]).summary.difference_rows()
    assert rows[: len(standard)] == standard
    found = {(row["group"], row["metric"], row["k"]): row["difference"] for row in rows}
    means = [summary.value(model.name, ("all", "repeat-recall", 4)) for model in models]
    assert found["all", "repeat-recall", 4] == pytest.approx(means[1] - means[0])
    assert not {("cold", "repeat-recall", 4), ("all", "gini", 4)} & found.keys()
    assert all(map(math.isfinite, found.values()))


def test_hit_and_hr_are_one_call():
    assert [metric_name(name) for name in ("hit", "HR", "ndcg")] == ["1-call", "1-call", "ndcg"]
