"""What an epoch's steps must be, whatever the update does with them."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from builders import interactions, random_interactions
from scipy.stats import chisquare

from toccf_cli.models import bpr, fism, sgd
from toccf_cli.models.base import Job

UNLIKELY = 1e-4  # the p-value below which counts are not taken for uniform; all draws are seeded


def draw(module, train, epochs=1, **given):
    """Every turn, as its user and steps."""
    sampler = module.sampler(train, module.MODEL.params(**given), 0)
    return [
        (int(user), steps.tolist())
        for epoch in range(1, epochs + 1)
        for turns in sampler.slices(epoch)
        for user, steps in zip(turns.users, np.split(turns.steps, turns.bounds[1:]), strict=False)
    ]


def negative_pairs(turns):
    return Counter((user, step) for user, steps in turns for step in steps if step >= 0)


def assert_uniform(counts, cells):
    assert len(counts) == cells
    assert chisquare(list(counts.values())).pvalue > UNLIKELY


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("module", "given", "rho"),
    [(bpr, {}, 1), (fism, {}, 3), (fism, {"negatives": "per-user", "rho": 2}, 2)],
)
def test_an_epoch_has_each_positive_once_and_never_as_a_negative(module, given, rho, seed):
    train = random_interactions(seed, longest=50)
    assert train.lengths.min() < train.n_items / 2 < train.lengths.max() < train.n_items
    turns = draw(module, train, **given)
    assert sorted(user for user, _ in turns) == list(range(train.n_users))
    assert negative_pairs(turns).total() == rho * len(train.items)
    for user, steps in turns:
        history = train.items[train.indptr[user] : train.indptr[user + 1]].tolist()
        assert sorted(~step for step in steps if step < 0) == history
        assert not set(steps) & set(history)
        assert max(steps) < train.n_items
        if module is bpr or given.get("negatives") == "per-user":
            assert len(steps) == (1 + rho) * len(history)


@pytest.mark.parametrize("module", [bpr, fism])
def test_with_nine_of_ten_items_only_the_tenth_is_drawn(module):
    train = interactions([[0, 1, 2, 3, 5, 6, 7, 8, 9]])
    assert set(negative_pairs(draw(module, train, epochs=5))) == {(0, 4)}


@pytest.mark.parametrize("rows", [[range(3)], [range(3), [1]]])
@pytest.mark.parametrize(
    ("module", "given"), [(bpr, {}), (fism, {}), (fism, {"negatives": "per-user"})]
)
def test_a_user_with_every_item_gets_no_negatives_and_the_fit_ends(module, given, rows):
    train = interactions(rows)
    assert not [pair for pair in negative_pairs(draw(module, train, 5, **given)) if pair[0] == 0]
    assert not next(module.fit([module.MODEL.params(**given)], Job(train))).diverged(0)


def test_fism_negatives_are_uniform_over_all_unobserved_pairs():
    train = interactions([[3], range(5), range(2, 10), [0, 9]])
    assert_uniform(negative_pairs(draw(fism, train, 20, rho=100)), cells=9 + 5 + 2 + 8)


@pytest.mark.parametrize("length", [20, 45])
def test_bpr_negatives_are_uniform_over_a_users_other_items(length):
    assert_uniform(negative_pairs(draw(bpr, interactions([range(length)], 50), 200)), 50 - length)


def test_successive_negatives_are_independent():
    ((_, steps),) = draw(bpr, interactions([range(5000)], 10_000))
    quarters = (np.array(steps[:5000]) % 5000 * 4 // 5000).tolist()
    assert_uniform(Counter(zip(quarters[::2], quarters[1::2], strict=True)), 16)


def test_every_order_of_a_turn_is_as_likely():
    turns = draw(fism, interactions([[0, 1]] * 3000, 3), negatives="per-user", rho=1)
    assert_uniform(Counter(tuple(steps) for _, steps in turns), cells=4 * 3)


def test_every_order_of_users_and_of_bpr_positives_is_as_likely():
    turns = draw(bpr, interactions([range(3)] * 3, 4), 300)
    users = np.reshape([user for user, _ in turns], (-1, 3))
    assert_uniform(Counter(map(tuple, users)), 6)
    assert_uniform(Counter(tuple(steps[3:]) for _, steps in turns), 6)


@pytest.mark.parametrize("module", [bpr, fism])
def test_slices_are_bounded_and_change_no_step(module, monkeypatch):
    train = random_interactions(0)
    whole = draw(module, train)
    monkeypatch.setattr(sgd, "SLICE_WORK", 50 * 24)
    assert draw(module, train) == whole
    slices = list(module.sampler(train, module.MODEL.params(), 0).slices(1))
    assert len(slices) > 5
    assert all(turns.bounds[-2] < 50 for turns in slices)  # only the last turn may run over


@pytest.mark.parametrize("module", [bpr, fism])
def test_memory_follows_the_events_and_a_huge_history_stays_finite(module):
    size, settings = 100_000, [module.MODEL.params(alpha=0.1)]
    train = interactions([range(size // 2), *([item] for item in range(1, size))])
    next(module.fit(settings, Job(random_interactions(0))))  # compiling is not to count
    tracemalloc.start()
    try:
        state = next(module.fit(settings, Job(train)))
        scorer = state.scorer(0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert scorer.item_factors.nbytes < peak < module.MODEL.memory(train, settings[0]) < 100e6
    assert not state.diverged(0)
    assert scorer.is_finite()
