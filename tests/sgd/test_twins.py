"""The kernels against the update rules written out literally, in float64, on the same samples."""

import os
import platform
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from builders import interactions, random_interactions
from numba import njit
from scipy.special import expit

from toccf_cli.kernels.bpr_steps import _sigmoid_of_minus
from toccf_cli.kernels.packs import pack_numbers
from toccf_cli.kernels.vectors import load, store
from toccf_cli.models import bpr, fism, sgd, tsl
from toccf_cli.models.ages import history_weights
from toccf_cli.models.base import Job
from toccf_cli.models.scorers import PooledFactors, UserFactors
from toccf_cli.models.weights import pair_weights

EPOCHS = 3
TOLERANCE = 3e-5


def turns_of(sampler):
    for epoch in range(1, EPOCHS + 1):
        for turns in sampler.slices(epoch):
            yield from zip(turns.users, np.split(turns.steps, turns.bounds[1:])[:-1], strict=True)


def literal_fism(train, params, start, sampler):
    names = ("history_factors", "item_factors", "bias", "user_bias")
    W, V, p, b = (getattr(start, name).astype(np.float64) for name in names)
    gamma, alpha = params.gamma, params.alpha
    weights = pair_weights(train, params)
    recency = history_weights(train, params.history_half_life).astype(np.float64)
    for u, steps in turns_of(sampler):
        row = slice(train.indptr[u], train.indptr[u + 1])
        history = train.items[row]
        for step in steps:
            i, r, w = (
                (step, 0, 1) if step >= 0 else (~step, 1, weights[row][history == ~step].item())
            )
            H, h = history[history != i], recency[row][history != i]
            c = (h @ h) ** -0.5 if len(H) else 0
            z, v = c * h @ W[H], V[i].copy()
            if w > 1:
                w = np.clip(1 / (gamma * (2 + z @ z + v @ v)), 1, w)
            e = w * (r - (z @ v + b[u] + p[i]))
            V[i] += gamma * (e * z - alpha * v)
            W[H] += gamma * (e * c * np.outer(h, v) - alpha * W[H])
            b[u] += gamma * (e - alpha * b[u])
            p[i] += gamma * (e - alpha * p[i])
    return dict(zip(names, (W, V, p, b), strict=True))


def literal_bpr(train, params, start, sampler):
    names = ("user_factors", "item_factors", "bias")
    U, V, p = (getattr(start, name).astype(np.float64) for name in names)
    gamma, alpha = params.gamma, params.alpha
    weights = pair_weights(train, params)
    for u, steps in turns_of(sampler):
        row = slice(train.indptr[u], train.indptr[u + 1])
        negatives, positives = np.split(steps, 2)
        for i, j in zip(~positives, negatives, strict=True):
            w = weights[row][train.items[row] == i].item()
            user, gap = U[u].copy(), V[i] - V[j]
            if w > 1:
                w = np.clip(4 / (gamma * (2 + 2 * user @ user + gap @ gap)), 1, w)
            e = w / (1 + np.exp(user @ gap + p[i] - p[j]))
            U[u] += gamma * (e * gap - alpha * user)
            V[i] += gamma * (e * user - alpha * V[i])
            V[j] += gamma * (-e * user - alpha * V[j])
            p[i] += gamma * (e - alpha * p[i])
            p[j] += gamma * (-e - alpha * p[j])
    return dict(zip(names, (U, V, p), strict=True))


def assert_twins_agree(module, train, **given):
    """From large start values: the real ones are so small that a wrong product would not show."""
    params = module.MODEL.params(**{"gamma": 0.05} | given)
    rng = np.random.default_rng(0)
    n, m, d = train.n_users, train.n_items, params.d

    def normal(*shape):
        return rng.normal(0, 0.8 * d**-0.5 if len(shape) == 2 else 0.1, shape).astype(np.float32)

    if module is bpr:
        start = UserFactors(normal(n, d), normal(m, d), normal(m))
        expected = literal_bpr(train, params, start, bpr.sampler(train, params, 5))
    else:
        start = PooledFactors(normal(m, d), normal(m, d), normal(m), normal(n))
        expected = literal_fism(train, params, start, fism.sampler(train, params, 5))
    *_, last = islice(module.MODEL.fit([params], Job(train, seed=5, start=[start])), EPOCHS)
    assert not last.diverged(0)
    for name, values in expected.items():
        assert np.abs(values - getattr(start, name)).max() > 100 * TOLERANCE
        np.testing.assert_allclose(
            getattr(last.scorer(0), name), values, atol=TOLERANCE, err_msg=name
        )


@pytest.mark.parametrize("module", [bpr, fism, tsl])
@pytest.mark.parametrize("alpha", [0.0, 0.001, 0.1])
def test_default_width(module, alpha):
    assert_twins_agree(module, random_interactions(1, days=5), alpha=alpha)


@pytest.mark.parametrize("module", [bpr, tsl])
@pytest.mark.parametrize("d", [1, 8, 67])
def test_other_sizes(module, d):
    assert_twins_agree(module, random_interactions(2, days=5), d=d)


@pytest.mark.parametrize("module", [bpr, fism])
def test_users_with_one_item_nearly_all_and_all(module):
    assert_twins_agree(module, interactions([[3], range(10), range(9), [0], [1, 2]]))


def test_tsl_gives_the_kernel_the_papers_weights():
    train = interactions([[0, 1], [0, 2]], days=[[0.9, 8.1], [9.0, 9.9]])
    (weights,) = sgd.lane_weights(train, [tsl.TslParams()])
    np.testing.assert_allclose(weights, [1 / 10, 1 / 2, 1, 1], rtol=1e-6)


def test_per_user_negatives():
    train = interactions([[3], range(10), range(9), [0], [1, 2]])
    assert_twins_agree(fism, train, negatives="per-user", rho=2)


@pytest.mark.parametrize("half_life", [None, 50.0])
def test_a_turn_long_enough_for_the_scale_to_underflow(half_life):
    assert np.float32(0.75) ** 400 == 0
    train = interactions([range(400), [5, 450]], days=[[i % 99 for i in range(400)], [0, 1]])
    assert_twins_agree(fism, train, alpha=5.0, history_half_life=half_life)


def test_a_long_turn_whose_factors_survive_it():
    train = interactions([range(500), range(300, 700), [5, 600]], n_items=1000)
    assert_twins_agree(fism, train, gamma=0.01, alpha=0.01)


@pytest.mark.parametrize("half_life", [0.01, 2.0, 30.0])
def test_history_recency(half_life):
    """The short half-lives leave most histories with one item that dwarfs the others."""
    assert_twins_agree(fism, random_interactions(3), history_half_life=half_life)


@pytest.mark.parametrize("module", [bpr, fism])
@pytest.mark.parametrize("normalize", [False, True])
def test_time_weights(module, normalize):
    train = random_interactions(4)
    given = {"decay": "exponential", "scale": 1.0, "normalize": normalize}
    assert (pair_weights(train, module.MODEL.params(**given)).max() > 40) == normalize
    assert_twins_agree(module, train, **given)


@njit
def sigmoids(margins):
    for row in range(len(margins.values)):
        store(margins, row, _sigmoid_of_minus(load(margins, row)))


@pytest.mark.parametrize("lanes", [1, 4])
def test_the_sigmoid_within_its_table_and_beyond(lanes):
    margins = np.random.default_rng(0).normal(0, 12, (lanes, 500)).astype(np.float32)
    margins[0, :5] = -1e30, 1e30, -16, 16, np.nan
    table = pack_numbers(list(margins))
    sigmoids(table)
    np.testing.assert_allclose(table.values.T, expit(-margins), atol=5e-6)


AVX2 = "+sse,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma"


@pytest.mark.parametrize(("cpu", "features"), [("generic", ""), ("x86-64", AVX2)])
def test_other_processors(cpu, features):
    if features:
        from llvmlite.binding import get_host_cpu_features

        if platform.machine() not in ("x86_64", "AMD64") or not get_host_cpu_features()["avx2"]:
            pytest.skip("this processor cannot run AVX2")
    chosen = "not other_processors and not other_sizes"
    packed = __file__.replace("test_twins.py", "test_fits.py::")
    packed += "test_a_turn_that_one_lane_must_cut_is_not_cut_for_its_pack"
    selection = [__file__, packed, "-k", chosen]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *selection],
        env=os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
