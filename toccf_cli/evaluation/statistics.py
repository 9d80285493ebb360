"""Intervals and paired tests over users and, where there are several, training seeds.

Values come as seeds x users. Which users were drawn and which seeds were drawn are independent
sources of noise. Each gets a margin of its own, with its own degrees of freedom, and the margins
add in squares (Banerjee's rule). Pooling the degrees of freedom, as Welch's test does, would
reject too often with three seeds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special, stats

from toccf_cli.data.interactions import Array

LEVEL = 0.05  # tests reject below it, and intervals miss as often
RESAMPLES = 2000
# More users than this are dealt at random into as many bundles, and the bundles are resampled:
# their mean has the same distribution, and the cost stops growing.
BUNDLES = 500


class Noise(NamedTuple):
    """One source's share in the variance of a mean."""

    variance: float
    degrees: int


class PairedTest(NamedTuple):
    difference: float
    low: float | None  # None, as are `high` and `p`, for a single user
    high: float | None
    p: float | None


def intervals(cells: Sequence[Array]) -> list[tuple[float, float] | None]:
    """The interval of each cell's mean; all cells hold the same users.

    None where every user has the same value, which leaves a bootstrap nothing to go on.
    """
    by_user = np.array([cell.mean(axis=0) for cell in cells])
    varied = np.flatnonzero(np.ptp(by_user, axis=1) > 1e-12).tolist()
    found: list[tuple[float, float] | None] = [None] * len(cells)
    if varied:
        for index, low, high in zip(varied, *_bootstrap(by_user[varied]), strict=True):
            mean = by_user[index].mean()
            seeds = margin_of(seed_noise(cells[index]), LEVEL)
            found[index] = (
                float(mean - np.hypot(mean - low, seeds)),
                float(mean + np.hypot(high - mean, seeds)),
            )
    return found


def paired_test(model: Array, baseline: Array) -> PairedTest:
    """Two-sided, for the mean of `model` less that of `baseline`: a paired t-test at one seed."""
    by_user = model.mean(axis=0) - baseline.mean(axis=0)
    users = len(by_user)
    difference = float(by_user.mean())
    if users < 2:
        return PairedTest(difference, None, None, None)
    noises = [Noise(float(by_user.var(ddof=1)) / users, users - 1)]
    return judge_difference(difference, noises + paired_seed_noise(model, baseline), users)


def paired_seed_noise(model: Array, baseline: Array) -> list[Noise]:
    if model.shape == baseline.shape:  # one seed can move two related models alike
        return seed_noise(model - baseline)
    return seed_noise(model) + seed_noise(baseline)


def judge_difference(difference: float, noises: Sequence[Noise], users: int) -> PairedTest:
    margin = margin_of(noises, LEVEL)
    if margin < 1e-12:
        if abs(difference) < 1e-12:
            return PairedTest(0.0, 0.0, 0.0, 1.0)
        # Every user gains the same. A t-test would be certain even of two; a sign test is not.
        return PairedTest(difference, None, None, 0.5 ** (users - 1))
    p = _p_value(abs(difference), noises)
    return PairedTest(difference, difference - margin, difference + margin, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust a family of p-values so that the chance of any false rejection stays at the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]


def _bootstrap(values: Array) -> tuple[Array, Array]:
    """BCa bounds for the mean of each row of cells x users."""
    rng = np.random.default_rng(0)
    users = values.shape[1]
    count = min(users, BUNDLES)
    bundle = rng.permutation(users) % count
    sizes = np.bincount(bundle)
    totals = np.column_stack([sizes, *(np.bincount(bundle, row) for row in values)])

    def means(drawn: Array, axis: int) -> Array:
        # One sparse product serves all cells, and unlike BLAS it adds in a fixed order.
        starts = np.arange(0, drawn.size + 1, drawn.shape[axis])
        picks = sparse.csr_array(
            (np.ones(drawn.size), drawn.ravel(), starts), shape=(len(starts) - 1, count)
        )
        sums = picks @ totals
        return np.reshape((sums[:, 1:] / sums[:, :1]).T, (len(values), *drawn.shape[:-1]))

    result = stats.bootstrap(
        (np.arange(count),), means, n_resamples=RESAMPLES, confidence_level=1 - LEVEL, rng=rng
    )
    return result.confidence_interval.low, result.confidence_interval.high


def seed_noise(values: Array) -> list[Noise]:
    """What retraining adds to the noise of drawing users; nothing is known from one seed."""
    seeds, users = values.shape
    if seeds < 2:
        return []
    by_seed = values.mean(axis=1)
    # Noise that strikes single users under single seeds is already in the users' variance.
    residuals = values - values.mean(axis=0) - (by_seed - by_seed.mean())[:, None]
    counted = np.square(residuals).sum() / ((seeds - 1) * (users - 1) * users)
    return [Noise(max(0.0, float(by_seed.var(ddof=1) - counted)) / seeds, seeds - 1)]


def margin_of(noises: Sequence[Noise], level: float) -> float:
    squares = (special.stdtrit(n.degrees, level / 2) ** 2 * n.variance for n in noises)
    return float(np.sqrt(sum(squares)))


def _p_value(distance: float, noises: Sequence[Noise]) -> float:
    """The level at which the margin is just `distance`, so that test and interval agree."""
    t = distance / np.sqrt(sum(noise.variance for noise in noises))
    # It lies between the t-tests with the sources' most and fewest degrees of freedom.
    bounds = [2 * special.stdtr(noise.degrees, -t) for noise in noises if noise.variance]
    least, most = float(min(bounds)), float(max(bounds))

    def excess(log_level: float) -> float:
        return margin_of(noises, np.exp(log_level)) - distance

    if most <= max(least, 1e-100):
        return most
    least = max(least, 1e-100)  # beyond that, t quantiles overflow
    if excess(np.log(least)) <= 0:
        return least
    if excess(np.log(most)) >= 0:
        return most
    return float(np.exp(optimize.brentq(excess, np.log(least), np.log(most))))
