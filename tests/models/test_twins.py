"""Each closed-form model, scorer and time weight against its naive twin."""

import numpy as np
import pytest
from builders import interactions, random_interactions
from models import twins
from models.fitting import all_scores, cold_scores, fit
from numpy.testing import assert_allclose
from pydantic import ValidationError

from toccf_cli.kernels import least_squares
from toccf_cli.models import inversion
from toccf_cli.models.base import Job
from toccf_cli.models.scorers import PooledFactors, UserFactors
from toccf_cli.models.weights import TimeWeighted, pair_weights, time_scales

TRAIN = random_interactions(0)
# So sparse that the neighbour search retraces its terms instead of passing over every item.
SPARSE = random_interactions(1, users=60, items=150, longest=3)
PAIRS = twins.pair_weights(TRAIN)

WEIGHTS = [
    {"decay": "none"},
    {"decay": "inverse", "scale": 1.0},
    {"decay": "power", "scale": 5.0, "power": 1.5},
    {"decay": "exponential", "scale": 20.0},
    {"decay": "window", "scale": 60.0},
]
each_weight = pytest.mark.parametrize("time", WEIGHTS, ids=lambda time: time["decay"])


def assert_scores(scorer, train, expected, popularity=None):
    if popularity is not None:
        expected = np.where(expected.any(axis=1, keepdims=True), expected, popularity)
    assert_allclose(all_scores(scorer, train), expected, rtol=1e-4, atol=1e-5 * abs(expected).max())


@each_weight
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("days", [100, 0.5])
def test_pair_weights(time, normalize, days):
    train = random_interactions(2, days=days)
    if "scale" in time:
        time = time | {"scale": time["scale"] * days / 100}
    expected = twins.pair_weights(train, **time, normalize=normalize)
    weights = pair_weights(train, TimeWeighted(**time, normalize=normalize))
    assert_allclose(weights, expected[train.entry_rows(), train.items])


def test_the_papers_weight_counts_whole_days():
    train = interactions([[0, 1, 2, 3]], days=[[0.99, 8.01, 9.0, 9.99]])
    assert_allclose(pair_weights(train, TimeWeighted(decay="inverse")), [1 / 10, 1 / 2, 1, 1])


def test_a_decay_and_a_scale_imply_each_other():
    assert TimeWeighted(scale=7.0).decay == "exponential"
    assert TimeWeighted(decay="window").scale == 30
    assert TimeWeighted(decay="none", scale=7.0).scale is None
    with pytest.raises(ValidationError, match="greater than 0"):
        TimeWeighted(scale=0.0)


@pytest.mark.parametrize(
    ("span", "first", "last"), [(100, 1, 81), (7300, 1, 6561), (0.25, 3**-6, 3**-2)]
)
def test_time_scales_follow_the_span(span, first, last):
    scales = time_scales(interactions([[0, 1]], days=[[0, span]]))
    assert (scales[0], scales[-1]) == pytest.approx((first, last), rel=1e-5)


def test_pop_and_trending():
    assert_allclose(cold_scores(fit("pop", TRAIN), TRAIN), PAIRS.sum(axis=0))
    recent = twins.pair_weights(TRAIN, "exponential", 9.0).sum(axis=0)
    assert_allclose(all_scores(fit("trending", TRAIN, half_life=9.0), TRAIN)[7], recent)


def test_buy_again_ranks_by_own_count_and_then_by_popularity():
    train = interactions([[0, 1, 2], [2, 3], [2, 3], [4]])
    train.counts[0] = 2
    scores = all_scores(fit("buy-again", train), train)[0]
    assert np.argsort(-scores).tolist() == [0, 2, 1, 3, 4]


@each_weight
@pytest.mark.parametrize("kind", ["jaccard", "cosine"])
@pytest.mark.parametrize("train", [TRAIN, SPARSE], ids=["dense", "sparse"])
def test_icf_with_every_neighbour(train, kind, time):
    similarity = twins.icf_similarity(twins.pair_weights(train, **time), kind == "jaccard")
    scorer = fit(f"icf-{kind}", train, neighbors=1000, history_half_life=30.0, **time)
    assert_scores(scorer, train, twins.history_weights(train, 30.0) @ similarity)


@pytest.mark.parametrize("train", [TRAIN, SPARSE], ids=["dense", "sparse"])
def test_icf_keeps_the_neighbours_of_the_scored_item_with_ties_to_the_lower_index(train):
    pairs = twins.pair_weights(train)
    nearest = twins.best_of_each_row(twins.icf_similarity(pairs, jaccard=True), 2)
    scorer = fit("icf-jaccard", train, neighbors=2)
    assert_scores(scorer, train, pairs @ nearest.T)
    similarities = [scorer.similarities(item) for item in range(train.n_items)]
    assert_allclose(similarities, np.maximum(nearest, nearest.T), rtol=1e-6)


@each_weight
def test_ease(time):
    weights = twins.pair_weights(TRAIN, **time, normalize=True)
    scorer = fit("ease", TRAIN, regularization=5.0, history_half_life=30.0, **time)
    expected = twins.history_weights(TRAIN, 30.0) @ twins.ease(weights, 5.0)
    assert_scores(scorer, TRAIN, expected, weights.sum(axis=0))


def test_ease_on_the_most_active_items(caplog):
    popularity = PAIRS.sum(axis=0)
    kept = twins.top_k(popularity, set(), 8)
    matrix = np.zeros((TRAIN.n_items,) * 2)
    matrix[np.ix_(kept, kept)] = twins.ease(PAIRS[:, kept], 5.0)
    scorer = fit("ease", TRAIN, regularization=5.0, max_items=8)
    assert_scores(scorer, TRAIN, PAIRS @ matrix, popularity)
    assert "the 8 most active of 30 items" in caplog.text


@pytest.mark.parametrize("size", [1, 7, 8, 9, 50])
def test_inversion_in_bands(size, monkeypatch):
    monkeypatch.setattr(inversion, "BAND", 8)
    monkeypatch.setattr(inversion, "TILE_WIDTH", 12)
    tall = np.random.default_rng(size).normal(size=(2 * size, size))
    matrix = (tall.T @ tall + np.eye(size)).astype(np.float32)
    expected = np.linalg.inv(matrix.astype(np.float64))
    inversion.invert(matrix, Job(TRAIN, threads=2))
    assert_allclose(matrix, expected, atol=1e-6)


@each_weight
@pytest.mark.parametrize("train", [TRAIN, SPARSE], ids=["dense", "sparse"])
def test_rp3beta(train, time):
    weights, pairs = twins.pair_weights(train, **time), twins.pair_weights(train)
    matrix = twins.rp3beta(weights, pairs.sum(axis=0), 0.6, 0.75)
    scorer = fit("rp3beta", train, beta=0.6, walk_exponent=0.75, **time)
    assert_scores(scorer, train, pairs @ matrix, weights.sum(axis=0))


def test_rp3beta_keeps_the_likeliest_ends_of_each_history_item():
    weights = twins.pair_weights(TRAIN, "exponential", 20.0)
    matrix = twins.best_of_each_row(twins.rp3beta(weights, PAIRS.sum(axis=0), 0.3, 1), 3)
    scorer = fit("rp3beta", TRAIN, neighbors=3, scale=20.0)
    assert_scores(scorer, TRAIN, PAIRS @ matrix, weights.sum(axis=0))


@each_weight
def test_ials(time):
    weights = twins.pair_weights(TRAIN, **time, normalize=True)
    given = {"d": 5, "regularization": 2.0, "cg_steps": 20, "history_half_life": 30.0, **time}
    before, after = fit("ials", TRAIN, T=1, **given), fit("ials", TRAIN, T=2, **given)
    users = twins.least_squares(weights, before.item_factors, 3.0, 2.0)
    items = twins.least_squares(weights.T, users, 3.0, 2.0)
    assert_allclose(after.user_factors, users, atol=1e-4)
    assert_allclose(after.item_factors, items, atol=1e-4)
    folded = twins.least_squares(twins.history_weights(TRAIN, 30.0), after.item_factors, 3.0, 2.0)
    assert_scores(after, TRAIN, folded @ after.item_factors.T, weights.sum(axis=0))


def test_ials_with_histories_around_the_solvers_batch():
    batch, rng = int(least_squares.BATCH), np.random.default_rng(0)
    lengths = [1, batch - 1, batch, batch + 1, 2 * batch, 3 * batch]
    train = interactions([sorted(rng.permutation(3 * batch)[:n]) for n in lengths], 3 * batch)
    given = {"d": 5, "regularization": 2.0, "cg_steps": 20, "decay": "none"}
    before, after = fit("ials", train, T=1, **given), fit("ials", train, T=2, **given)
    users = twins.least_squares(twins.pair_weights(train), before.item_factors, 3.0, 2.0)
    assert_allclose(after.user_factors, users, atol=1e-4)


@pytest.mark.parametrize(
    ("users", "items", "d"), [(1, 1, 1), (6, 16, 3), (13, 50, 20), (5, 15, 70)]
)
def test_user_factors_at_the_edges_of_their_panels(users, items, d):
    rng = np.random.default_rng(d)
    left, right, bias = (rng.random(size, np.float32) for size in ((users, d), (items, d), items))
    train = interactions([[0]] * users, items)
    scorer = UserFactors(left, right, bias)
    assert_scores(scorer, train, left.astype(np.float64) @ right.T + bias)
    assert_allclose(cold_scores(scorer, train), bias)


# At a half-life of one day, a user's latest item outweighs the others a million times.
@pytest.mark.parametrize("half_life", [None, 30.0, 1.0])
@pytest.mark.parametrize("d", [3, 20])
def test_pooled_factors_leave_the_target_out_of_the_history(d, half_life):
    rng = np.random.default_rng(d)
    history, target = rng.standard_normal((2, TRAIN.n_items, d), np.float32)
    bias = rng.standard_normal(TRAIN.n_items, np.float32)
    scorer = PooledFactors(history, target, bias, np.zeros(TRAIN.n_users, np.float32), half_life)
    weights = twins.history_weights(TRAIN, half_life)
    assert_scores(scorer, TRAIN, twins.pooled_scores(weights, history, target, bias))
    assert_allclose(scorer.similarities(4), target @ history[4], rtol=1e-5)
