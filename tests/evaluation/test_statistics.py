from math import sqrt

import numpy as np
import pytest
from evaluation.simulation import coverage_rate, rejection_rate
from scipy import stats

from toccf_cli.evaluation.statistics import LEVEL, bootstrap_intervals, holm, paired_test

TRIALS = 1000
SLACK = 3 * sqrt(LEVEL * (1 - LEVEL) / TRIALS)  # three standard errors of a simulated rate
# Users, seeds, seed noise. 700 users are enough to be resampled in bundles.
CASES = [(100, 1, 0), (700, 1, 0), (700, 3, 0), (700, 3, 0.3), (700, 5, 0.1)]


@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_at_the_stated_rate(case):
    assert coverage_rate(TRIALS, *case) == pytest.approx(1 - LEVEL, abs=SLACK)


@pytest.mark.parametrize("case", CASES)
def test_tests_reject_equal_models_at_the_stated_rate(case):
    assert rejection_rate(TRIALS, *case) == pytest.approx(LEVEL, abs=SLACK)


@pytest.mark.parametrize("baseline_seeds", [3, 5])
def test_a_noisy_baseline_does_not_raise_the_rate(baseline_seeds):
    assert rejection_rate(TRIALS, 300, 3, 0.3, baseline_seeds=baseline_seeds) < LEVEL + SLACK


def test_one_seed_does_not_cover_seed_noise_as_the_tables_warn():
    assert rejection_rate(300, 700, 1, 0.3) > 4 * LEVEL


def test_holm_holds_the_rate_over_six_models():
    assert LEVEL / 3 < rejection_rate(TRIALS, 300, 1, 0, models=6) < LEVEL + SLACK


def test_a_real_gain_is_found():
    assert rejection_rate(100, 2000, 5, 0.1, gain=0.5) > 0.9


def test_holm_worked_out():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.7, 0.8]) == [1, 1]


def test_one_seed_is_scipys_paired_t_test():
    model, baseline = np.random.default_rng(0).random((2, 1, 50))
    theirs = stats.ttest_rel(model[0], baseline[0])
    assert paired_test(model, baseline)[1:] == pytest.approx(
        (*theirs.confidence_interval(), theirs.pvalue)
    )


def test_a_test_rejects_exactly_when_its_interval_leaves_out_zero():
    rng = np.random.default_rng(0)
    tests = [
        paired_test(rng.random((3, 40)) + rng.normal(0.15, 0.05, (3, 1)), rng.random((1, 40)))
        for _ in range(100)
    ]
    rejected = [test.p < LEVEL for test in tests]
    assert rejected == [not test.low <= 0 <= test.high for test in tests]
    assert 10 < sum(rejected) < 90


def test_values_without_any_spread_claim_no_certainty():
    ones, zeros = np.ones((1, 3)), np.zeros((1, 3))
    assert bootstrap_intervals([zeros]) == [None]
    assert paired_test(ones, ones).p == 1
    assert paired_test(ones, zeros).p == stats.binomtest(3, 3).pvalue
