"""Lists without scoring every item, and neighbours without every pair, against the full way."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from builders import interactions, random_interactions
from models.fitting import fit
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from toccf_cli.evaluation import block_ranking
from toccf_cli.evaluation.lists import _ZerosReplaced
from toccf_cli.evaluation.ranking import top_k
from toccf_cli.models import pairs
from toccf_cli.models.buy_again import DecayedCounts
from toccf_cli.models.ials import FoldedFactors
from toccf_cli.models.item_matrices import SparseItemMatrix
from toccf_cli.models.scorers import HistoryCounts, PooledFactors, Popularity, UserFactors

N_USERS = 30


def sorted_lists(scorer, users, rows, k, keep_seen, allowed):
    table = scorer.scores(users, rows)
    table[np.isnan(table)] = -np.inf
    if not keep_seen:
        table[users.entry_rows(), users.items] = -np.inf
    if allowed is not None:
        table[:, ~allowed] = -np.inf
    table = np.pad(table, [(0, 0), (0, k)], constant_values=-np.inf)
    items = np.argsort(-table, axis=1, kind="stable")[:, :k]
    scores = np.take_along_axis(table, items, axis=1)
    return np.where(scores > -np.inf, items, -1).astype(np.int32), scores


def assert_same_lists(scorer, train, rng):
    assert scorer.shortcut is not None
    rows = rng.integers(-1, N_USERS, 50, np.int32)
    users = train.take(rows)
    for k, keep_seen, share in [(1, False, 1), (10, True, 1), (10, False, 0.6), (300, True, 0.1)]:
        allowed = None if share == 1 else rng.random(train.n_items) < share
        found = top_k(scorer, users, rows, k, keep_seen=keep_seen, allowed=allowed, threads=2)
        expected = sorted_lists(scorer, users, rows, k, keep_seen, allowed)
        for ours, theirs in zip(found, expected, strict=True):
            assert_array_equal(ours, theirs, strict=True)


def numbers(rng, *shape, tied):
    """Of either sign. Small whole ones make ties, zeros and sums that cancel."""
    return (rng.integers(-2, 3, shape) if tied else rng.normal(size=shape)).astype(np.float32)


def sparse_matrix(rng, n_items, tied):
    links = rng.random((n_items, n_items)) < rng.choice([0.3 / n_items, 3 / n_items, 0.5])
    matrix = csr_array(numbers(rng, n_items, n_items, tied=tied) * links)
    return SparseItemMatrix(
        starts=matrix.indptr.astype(np.int64),
        targets=matrix.indices.astype(np.int32),
        values=matrix.data,
        popularity=numbers(rng, n_items, tied=tied),
        falls_back=rng.random() < 0.7,
        history_decay=rng.choice([None, 1.0, 0.01]),
    )


def popularity(rng, n_items, tied):
    bias = numbers(rng, n_items, tied=tied).astype(np.float64)
    bias[rng.random(n_items) < 0.1] = rng.choice([np.nan, -np.inf])
    return Popularity(bias)


def own_counts(rng, n_items, tied):
    return HistoryCounts(numbers(rng, n_items, tied=tied).astype(np.float64) / 2)


def decayed_counts(rng, n_items, tied):
    return DecayedCounts(numbers(rng, n_items, tied=tied).astype(np.float64) / 3, 9.0)


def factors(rng, n_items, tied, d=5):
    """Of very unequal lengths, so that tiles are skipped."""
    lengths = 2.0 ** rng.integers(-4, 2, (n_items, 1))
    return (numbers(rng, n_items, d, tied=tied) * lengths).astype(np.float32)


def user_factors(rng, n_items, tied):
    bias = numbers(rng, n_items, tied=tied) * np.float32(rng.choice([0, 1, 100]))
    return UserFactors(factors(rng, N_USERS, tied), factors(rng, n_items, tied), bias)


def pooled_factors(rng, n_items, tied):
    both = factors(rng, n_items, tied), factors(rng, n_items, tied)
    return PooledFactors(*both, numbers(rng, n_items, tied=tied), np.zeros(N_USERS), 20.0)


def folded_factors(rng, n_items, tied):
    items = factors(rng, n_items, tied) * (rng.random((n_items, 1)) < rng.choice([0.05, 1]))
    return FoldedFactors(
        np.zeros((N_USERS, 5)), items, items, 3.0, numbers(rng, n_items, tied=tied)
    )


def zeros_ordered(rng, n_items, tied):
    scorer = rng.choice([sparse_matrix, popularity, own_counts])(rng, n_items, tied)
    return _ZerosReplaced(scorer, rng.integers(1, 9, n_items) * 1e-300)


KINDS = [
    zeros_ordered,
    sparse_matrix,
    popularity,
    own_counts,
    decayed_counts,
    user_factors,
    pooled_factors,
    folded_factors,
]


@pytest.fixture(autouse=True)
def _shortcuts_in_small_blocks(monkeypatch):
    monkeypatch.setattr(block_ranking, "SHORTCUT_ITEMS", 0)
    monkeypatch.setattr(block_ranking, "BLOCK_SPARSE_USERS", 20)
    monkeypatch.setattr(block_ranking, "BLOCK_FACTOR_USERS", (20, 20))


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("n_items", [1, 17, 256, 900])
def test_any_scorer_with_a_shortcut(make, n_items):
    rng = np.random.default_rng(n_items)
    for seed in range(8):
        train = random_interactions(seed, N_USERS, n_items)
        train.counts[:] = rng.integers(1, 4, len(train.counts))
        train = replace(train, event_times=np.repeat(train.times, train.counts))
        assert_same_lists(make(rng, n_items, tied=seed % 2), train, rng)


@pytest.mark.parametrize(
    "name", ["pop", "buy-again", "icf-cosine", "rp3beta", "markov", "bpr", "tsl", "ials"]
)
def test_fitted_models(name):
    train = random_interactions(0, N_USERS, 600)
    assert_same_lists(fit(name, train), train, np.random.default_rng(0))


@pytest.mark.parametrize("name", ["trending", "buy-again", "icf-cosine", "markov", "bpr", "ials"])
def test_no_user_of_a_large_catalogue_has_every_item_scored(name, monkeypatch):
    train = random_interactions(0, N_USERS, 600)
    scorer = fit(name, train)
    monkeypatch.setattr(type(scorer), "scores", None)
    assert (top_k(scorer, train, np.arange(N_USERS), 5)[0] >= 0).all()


def test_a_bound_that_rounding_passes_skips_no_tile():
    # Every item is the user's own vector, so each score is the bound but for rounding. The tiles
    # come in falling order of the tiny biases, which float32 sums lose, and ties go the other way.
    rng, train = np.random.default_rng(0), random_interactions(0, N_USERS, 600)
    for _ in range(20):
        vector = numbers(rng, 20, tied=False)
        bias = np.linspace(0, 1e-12, 600, dtype=np.float32)
        scorer = UserFactors(np.tile(vector, (N_USERS, 1)), np.tile(vector, (600, 1)), bias)
        assert_same_lists(scorer, train, rng)


def test_a_subclass_with_scores_of_its_own_is_ranked_by_them():
    @dataclass(frozen=True, eq=False)
    class Unpopularity(Popularity):
        def scores(self, users, rows):
            return -super().scores(users, rows)

    train, rows = random_interactions(0), np.arange(40)
    lists, _ = top_k(Unpopularity(np.arange(30.0)), train, rows, 2, keep_seen=True)
    assert lists.tolist() == [[0, 1]] * 40


@pytest.mark.parametrize("name", ["icf-jaccard", "icf-cosine", "rp3beta"])
@pytest.mark.parametrize("scale", [None, 20.0, 0.9])
def test_neighbours_beside_giant_users_equal_those_from_all_pairs(name, scale, monkeypatch):
    rng = np.random.default_rng(0)
    rows = [set(rng.choice(500, rng.integers(1, 6)).tolist()) for _ in range(200)]
    rows[7], rows[90], rows[150] = range(300), range(280, 500), range(0, 500, 12)
    train = interactions(rows, 500, [rng.uniform(0, 9, len(row)).tolist() for row in rows])
    expected = fit(name, train, scale=scale, neighbors=8)

    handled, beside = [], pairs.keep_nearest_with_heavy_user
    monkeypatch.setattr(pairs, "HEAVY_USER_ITEMS", 30)
    monkeypatch.setattr(pairs, "TERMS_PER_PIECE", 2000)
    monkeypatch.setattr(
        pairs,
        "keep_nearest_with_heavy_user",
        lambda *args: (handled.extend(args[1]), beside(*args)),
    )
    found = fit(name, train, threads=2, scale=scale, neighbors=8)
    assert 400 < len(handled) < 500
    everything = np.arange(500)
    assert_array_equal(*(each._entries(everything, everything) for each in (found, expected)))
