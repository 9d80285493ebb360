"""Computes confidence intervals and paired tests, over users and training seeds.

Values come as seeds x users. The sample of users and the sample of seeds are independent sources of
noise. Each gets a margin of error with its own degrees of freedom, and the margins add in squares
(Banerjee's rule). Pooling the degrees of freedom, as Welch's test does, would reject too often with
three seeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special, stats

from toccf_cli.data.interactions import Array

LEVEL = 0.05  # the significance level of tests; intervals cover 1 - LEVEL
RESAMPLES = 2000
# More users than this are dealt at random into as many bundles, and the bundles are resampled:
# their mean has the same distribution, and the cost stops growing.
BUNDLES = 500

Interval = tuple[float, float]


class Noise(NamedTuple):
    """Holds one source's contribution to the variance of a mean, and its degrees of freedom."""

    variance: float
    degrees: int


class PairedTest(NamedTuple):
    """Holds the mean difference between two models, with its interval and its p-value."""

    difference: float
    low: float | None  # None, as are `high` and `p`, for a single user
    high: float | None
    p: float | None

    def reversed(self) -> "PairedTest":
        """Returns the same test for the baseline's mean less the model's."""
        low, high = (None if bound is None else 0.0 - bound for bound in (self.high, self.low))
        return PairedTest(0.0 - self.difference, low, high, self.p)


def bootstrap_intervals(
    cells: Sequence[Array], users: Array | None = None
) -> list[Interval | None]:
    """Returns a bootstrap interval for the mean of each seeds x users array in `cells`.

    All arrays must hold the same users. The interval is None if every user has the same value. If a
    user has several columns, `users` gives each column's user, and those are resampled together.
    """
    by_user = means = np.array([cell.mean(axis=0) for cell in cells])
    owners = np.arange(by_user.shape[1])
    if users is not None:
        _, owners, sizes = np.unique(users, return_inverse=True, return_counts=True)
        means = np.array([np.bincount(owners, values) / sizes for values in by_user])
    varied = np.flatnonzero(np.ptp(means, axis=1) > 1e-12).tolist()
    intervals: list[Interval | None] = [None] * len(cells)
    if varied:
        for index, low, high in zip(varied, *_bootstrap(by_user[varied], owners), strict=True):
            mean = by_user[index].mean()
            seed_margin = _margin(_seed_noise(cells[index]), LEVEL)
            intervals[index] = (
                float(mean - np.hypot(mean - low, seed_margin)),
                float(mean + np.hypot(high - mean, seed_margin)),
            )
    return intervals


def student_intervals(cells: Array) -> list[Interval | None]:
    """Returns Student's interval for the mean of each seeds x users array in `cells`.

    This is far faster than a bootstrap.
    """
    by_seed = cells.mean(axis=2)
    margins = np.hypot(_student_margins(cells.mean(axis=1)), _student_margins(by_seed))
    return [
        (mean - margin, mean + margin) if margin > 1e-12 else None
        for mean, margin in zip(by_seed.mean(axis=1).tolist(), margins.tolist(), strict=True)
    ]


def _student_margins(values: Array) -> Array:
    """Returns half the interval of each row's mean."""
    count = values.shape[1]
    if count < 2:
        return np.zeros(len(values))
    squares = np.square(values - values.sum(axis=1, keepdims=True) / count).sum(axis=1)
    errors: Array = np.sqrt(squares / count / (count - 1))
    return float(special.stdtrit(count - 1, 1 - LEVEL / 2)) * errors


def paired_test(model: Array, baseline: Array) -> PairedTest:
    """Tests the difference of two seeds x users arrays. With one seed, it is a paired t-test.

    The test is two-sided, and the difference is `model` less `baseline`.
    """
    by_user = model.mean(axis=0) - baseline.mean(axis=0)
    users = len(by_user)
    difference = float(by_user.mean())
    if users < 2:
        return PairedTest(difference, None, None, None)
    noises = [Noise(float(by_user.var(ddof=1)) / users, users - 1)]
    return _test_difference(difference, noises + _paired_seed_noise(model, baseline), users)


@dataclass(frozen=True, eq=False)
class Panel:
    """Computes intervals and tests for a mean over user-period pairs, given as seeds x pairs.

    The pairs are not independent: a user recurs, and a period can suit a model. So the jackknife
    leaves out whole users, and then whole periods. Both variances include the noise of single
    pairs, which is counted only once (two-way clustering).
    """

    users: Array  # each pair's user
    periods: Array  # each pair's period

    @cached_property
    def _clusters(self) -> list[tuple[Array, Array]]:
        """Returns each pair's cluster and the clusters' sizes, by user and then by period."""
        return [
            np.unique(labels, return_inverse=True, return_counts=True)[1:]
            for labels in (self.users, self.periods)
        ]

    @property
    def n_users(self) -> int:
        return len(self._clusters[0][1])

    def interval(self, values: Array) -> Interval | None:
        """Returns the mean's interval, or None for one user or if all values are equal."""
        by_pair = values.mean(axis=0, dtype=np.float64)
        if self.n_users < 2 or np.ptp(by_pair) <= 1e-12:
            return None
        margin = _margin([*self._noises(by_pair), *_seed_noise(values)], LEVEL)
        return float(by_pair.mean() - margin), float(by_pair.mean() + margin)

    def paired_test(self, model: Array, baseline: Array) -> PairedTest:
        """Tests the mean of `model` less `baseline`, which are both seeds x pairs."""
        by_pair = model.mean(axis=0) - baseline.mean(axis=0)
        difference = float(by_pair.mean())
        if self.n_users < 2:
            return PairedTest(difference, None, None, None)
        noises = [*self._noises(by_pair), *_paired_seed_noise(model, baseline)]
        return _test_difference(difference, noises, self.n_users)

    def _noises(self, values: Array) -> list[Noise]:
        """Returns the variance of the mean due to users and, if there are several, to periods."""
        residuals, pairs = values - values.mean(), len(values)

        def jackknife(cluster: Array, sizes: Array) -> Noise:
            shifts = np.bincount(cluster, residuals) / (pairs - sizes)
            return Noise(float(np.square(shifts).sum()) * (1 - 1 / len(sizes)), len(sizes) - 1)

        users, periods = self._clusters
        noises = [jackknife(*users)]
        if len(periods[1]) > 1:
            between = jackknife(*periods)
            pair_noise = float(np.square(residuals).sum()) / (pairs * (pairs - 1))
            noises.append(Noise(max(0.0, between.variance - pair_noise), between.degrees))
        return noises


def _paired_seed_noise(model: Array, baseline: Array) -> list[Noise]:
    if model.shape == baseline.shape:  # one seed can move two related models alike
        return _seed_noise(model - baseline)
    return _seed_noise(model) + _seed_noise(baseline)


def _test_difference(difference: float, noises: Sequence[Noise], users: int) -> PairedTest:
    """Returns the interval and p-value of a mean difference, given its sources of noise."""
    margin = _margin(noises, LEVEL)
    if margin < 1e-12:
        if abs(difference) < 1e-12:
            return PairedTest(0.0, 0.0, 0.0, 1.0)
        # Every user gains the same, so a t-test would give p = 0 even for two. Use a sign test.
        return PairedTest(difference, None, None, 0.5 ** (users - 1))
    p = _p_value(abs(difference), noises)
    return PairedTest(difference, difference - margin, difference + margin, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Returns Holm's adjusted p-values, which control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]


def _bootstrap(values: Array, owners: Array) -> tuple[Array, Array]:
    """Returns the lower and upper BCa bounds of each row's mean.

    `owners` gives each column's user, numbered from 0.
    """
    rng = np.random.default_rng(0)
    users = int(owners.max()) + 1
    count = min(users, BUNDLES)
    bundle = rng.permutation(users)[owners] % count
    sizes = np.bincount(bundle)
    totals = np.column_stack([sizes, *(np.bincount(bundle, row) for row in values)])

    def means(drawn: Array, axis: int) -> Array:
        # One sparse product serves all rows of `values`, and unlike BLAS it adds in a fixed order.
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


def _seed_noise(values: Array) -> list[Noise]:
    """Returns the variance that training seeds add to the mean, or nothing for a single seed."""
    seeds, users = values.shape
    if seeds < 2:
        return []
    by_seed = values.mean(axis=1)
    # The user-by-seed interaction is already in the users' variance, so it is subtracted.
    residuals = values - values.mean(axis=0) - (by_seed - by_seed.mean())[:, None]
    interaction = np.square(residuals).sum() / ((seeds - 1) * (users - 1) * users)
    return [Noise(max(0.0, float(by_seed.var(ddof=1) - interaction)) / seeds, seeds - 1)]


def _margin(noises: Sequence[Noise], level: float) -> float:
    """Returns the half-width of the interval that covers 1 - `level`."""
    squares = (special.stdtrit(n.degrees, level / 2) ** 2 * n.variance for n in noises)
    return float(np.sqrt(sum(squares)))


def _p_value(distance: float, noises: Sequence[Noise]) -> float:
    """Finds the level at which the margin is `distance`, so that test and interval agree."""
    t = distance / np.sqrt(sum(noise.variance for noise in noises))
    # The p-value lies between the t-tests with the sources' most and fewest degrees of freedom.
    bounds = [2 * special.stdtr(noise.degrees, -t) for noise in noises if noise.variance]
    least, most = float(min(bounds)), float(max(bounds))

    def excess(log_level: float) -> float:
        return _margin(noises, np.exp(log_level)) - distance

    if most <= max(least, 1e-100):
        return most
    least = max(least, 1e-100)  # beyond that, t quantiles overflow
    if excess(np.log(least)) <= 0:
        return least
    if excess(np.log(most)) >= 0:
        return most
    return float(np.exp(optimize.brentq(excess, np.log(least), np.log(most))))
