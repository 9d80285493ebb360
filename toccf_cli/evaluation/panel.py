"""Intervals and paired tests for a mean over pairs of user and period.

Such pairs are not independent: a user recurs, and a period can suit a model. Users and periods are
each resampled as wholes, by the jackknife, and the noise of single pairs, which both then hold, is
counted once (two-way clustering). The margins add in squares, with that of any seeds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.evaluation.statistics import (
    LEVEL,
    Noise,
    PairedTest,
    judge_difference,
    margin_of,
    paired_seed_noise,
    seed_noise,
)


@dataclass(frozen=True, eq=False)
class Panel:
    """Whose and when each pair is. Values come as seeds x pairs."""

    users: Array
    periods: Array

    @cached_property
    def _clusters(self) -> list[tuple[Array, Array]]:
        """For users and for periods: each pair's cluster, and the clusters' sizes."""
        return [
            np.unique(labels, return_inverse=True, return_counts=True)[1:]
            for labels in (self.users, self.periods)
        ]

    @property
    def n_users(self) -> int:
        return len(self._clusters[0][1])

    def interval(self, values: Array) -> tuple[float, float] | None:
        """None for one user, or where all pairs have the same value."""
        by_pair = values.mean(axis=0, dtype=np.float64)
        if self.n_users < 2 or np.ptp(by_pair) <= 1e-12:
            return None
        margin = margin_of([*self._noises(by_pair), *seed_noise(values)], LEVEL)
        return float(by_pair.mean() - margin), float(by_pair.mean() + margin)

    def paired_test(self, model: Array, baseline: Array) -> PairedTest:
        by_pair = model.mean(axis=0) - baseline.mean(axis=0)
        difference = float(by_pair.mean())
        if self.n_users < 2:
            return PairedTest(difference, None, None, None)
        noises = [*self._noises(by_pair), *paired_seed_noise(model, baseline)]
        return judge_difference(difference, noises, self.n_users)

    def _noises(self, values: Array) -> list[Noise]:
        residuals, pairs = values - values.mean(), len(values)

        def jackknife(cluster: Array, sizes: Array) -> Noise:
            shifts = np.bincount(cluster, residuals) / (pairs - sizes)
            return Noise(float(np.square(shifts).sum()) * (1 - 1 / len(sizes)), len(sizes) - 1)

        users, periods = self._clusters
        noises = [jackknife(*users)]
        if len(periods[1]) > 1:
            between = jackknife(*periods)
            counted = float(np.square(residuals).sum()) / (pairs * (pairs - 1))
            noises.append(Noise(max(0.0, between.variance - counted), between.degrees))
        return noises
