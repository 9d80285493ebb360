"""Repeat and new, head and tail, and Gini, against plain loops."""

import math
from dataclasses import replace

import numpy as np
import pytest
from builders import interactions, random_interactions, task

from toccf_cli.evaluation.comparison import Comparison, difference_rows
from toccf_cli.evaluation.measures import measure
from toccf_cli.evaluation.metric_names import ON_TARGETS, OPTIONAL_METRICS, SHARES, metric_name
from toccf_cli.evaluation.metrics import gini, judged_users, per_user, user_values
from toccf_cli.evaluation.ranked import Ranked

KS = (1, 4, 9)


def sample(seed=0, seeds=1, fresh=False):
    rng = np.random.default_rng(seed)
    train = random_interactions(0)
    rows = [*rng.permutation(40)[:30], *[-1] * 6]
    held_out = task(train, [set(rng.choice(33, 3).tolist()) for _ in rows], rows, True)
    if fresh:
        held_out = replace(held_out, fresh=random_interactions(9).take(np.arange(len(rows))))
    lists = np.array([[rng.permutation(30)[:6] for _ in rows] for _ in range(seeds)], np.int32)
    lists[:, 0] = lists[:, 1, 2:] = -1
    return Ranked(f"m{seed}", "tsl", lists), held_out


def row_items(rows, user):
    return set(rows.items[rows.indptr[user] : rows.indptr[user + 1]].tolist())


def naive(listed, held_out, user, metric, k):
    """None for a user without a target of the metric's kind."""
    users = held_out.train.item_users.tolist()
    head = {i for i, n in enumerate(users) if sum(m >= n for m in users) <= len(users) / 5}
    own, every = row_items(held_out.histories, user), set(range(held_out.truth.n_items))
    kinds = {"repeat": own, "new": every - own, "head": head, "tail": every - head}
    first = [item for item in listed[:k] if item >= 0]
    if metric in SHARES:
        return sum(item in kinds[SHARES[metric]] for item in first) / max(len(first), 1)
    kind, base = ON_TARGETS[metric]
    targets = row_items(held_out.truth, user) & kinds[kind]
    if not targets:
        return None
    if base == "recall":
        return len(targets.intersection(first)) / len(targets)
    gain = sum(1 / math.log2(rank + 2) for rank, item in enumerate(first) if item in targets)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(k, len(targets))))


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("metric", [*SHARES, *ON_TARGETS])
def test_values_means_and_counts_match_plain_loops(metric, fresh):
    ranked, held_out = sample(fresh=fresh)
    measured = measure(ranked, held_out, KS)
    for k in KS:
        plain = [naive(row, held_out, u, metric, k) for u, row in enumerate(ranked.lists[0])]
        assert judged_users(held_out, metric).tolist() == [value is not None for value in plain]
        known = [value for value in plain if value is not None]
        assert measured.values("all", metric, k)[0] == pytest.approx(known)
        row = measured.row("all", metric, k)
        assert (row.users, row.value) == (len(known), pytest.approx(np.mean(known)))
    assert 0 <= row.low < row.value < row.high <= 1


def test_a_standard_metric_is_the_same_alone():
    ranked, held_out = sample()
    together = per_user(ranked.lists[0], held_out, KS)["map@4"]
    assert np.array_equal(user_values(ranked.lists[0], held_out, "map", KS)[1], together)


def test_gini_is_half_the_relative_mean_difference():
    ranked, held_out = sample()
    counts = np.array([(ranked.lists[0, :, :4] == item).sum() for item in range(30)])
    expected = np.abs(counts[:, None] - counts).mean() / counts.mean() / 2
    assert measure(ranked, held_out, KS).row("all", "gini", 4).value == pytest.approx(expected)
    assert gini(np.arange(30).reshape(-1, 2), held_out, 2) == 0
    assert gini(np.zeros((5, 1), np.int32), held_out, 2) == pytest.approx(29 / 30)
    assert gini(np.full((5, 1), -1), held_out, 2) == 0


def test_equally_popular_items_are_never_split_between_head_and_tail():
    held_out = task(interactions([range(10), range(3)]), [{0}, {9}], [0, 1])
    assert not judged_users(held_out, "head-recall").any()
    assert judged_users(held_out, "tail-recall").all()


def test_optional_rows_come_only_when_asked_and_last_and_are_never_nan():
    measured = measure(*sample(seeds=2), KS)
    standard, every = measured.rows(), measured.rows(["ndcg", *OPTIONAL_METRICS])
    assert every[: len(standard)] == standard
    assert {row.metric for row in every[len(standard) :]} == set(OPTIONAL_METRICS)
    assert not [row for row in every if (row.group, row.metric) == ("cold", "repeat-recall")]
    assert all(math.isfinite(n) for row in every for n in row[4:] if n is not None)


def test_paired_tests_leave_out_the_same_users():
    one, held_out = sample()
    models = [measure(ranked, held_out, KS) for ranked in (one, sample(1)[0])]
    comparison = Comparison("shop", None, "test", held_out, KS, models, "m0")
    rows = difference_rows(comparison, OPTIONAL_METRICS)
    assert rows[: len(difference_rows(comparison))] == difference_rows(comparison)
    found = {(row["group"], row["metric"], row["k"]): row["difference"] for row in rows}
    means = [model.row("all", "repeat-recall", 4).value for model in models]
    assert found["all", "repeat-recall", 4] == pytest.approx(means[1] - means[0])
    assert not {("cold", "repeat-recall", 4), ("all", "gini", 4)} & found.keys()
    assert all(map(math.isfinite, found.values()))


def test_hit_and_hr_are_one_call():
    assert [metric_name(name) for name in ("hit", "HR", "ndcg")] == ["1-call", "1-call", "ndcg"]
