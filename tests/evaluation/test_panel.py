import numpy as np
import pytest
from evaluation.panel_simulation import rates
from scipy import stats

from toccf_cli.evaluation.statistics import Panel


@pytest.mark.parametrize("period_noise", [0, 0.2])
def test_intervals_and_tests_keep_their_level_where_plain_ones_do_not(period_noise):
    covered, rejected = rates(400, 400, 12, period_noise)
    assert 0.92 <= covered <= 0.985
    assert 0.01 <= rejected <= 0.075
    assert rates(400, 400, 12, period_noise, independent=True)[0] < 0.9


def test_one_period_of_distinct_users_is_a_paired_t_test():
    model, baseline = np.random.default_rng(0).random((2, 1, 30))
    found = Panel(np.arange(30), np.zeros(30)).paired_test(model, baseline)
    assert found.p == pytest.approx(stats.ttest_rel(model[0], baseline[0]).pvalue)


def test_one_user_or_equal_values_give_no_interval():
    lonely, values = Panel(np.zeros(3), np.arange(3)), np.array([[0.0, 0.5, 1.0]])
    assert lonely.interval(values) is None
    assert lonely.paired_test(values, values / 2).p is None
    assert Panel(np.arange(3), np.arange(3)).interval(0 * values) is None
