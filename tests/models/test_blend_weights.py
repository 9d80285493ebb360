from dataclasses import dataclass

import builders
import numpy as np
import pytest

from toccf_cli.data.interactions import DAY
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import TopK
from toccf_cli.models import crowd
from toccf_cli.models.base import Job
from toccf_cli.models.blend.scorer import COUNT_PRIOR, Blend
from toccf_cli.models.blend.weights import MIN_USERS, learn_weights
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Popularity, UserFactors

ITEMS = 60


def fit(kind, train, **given):
    model = MODELS[kind]
    return next(model.fit([model.params(**given)], Job(train))).scorer(0)


@dataclass
class ValidationTasks:
    tasks: list
    k = 5

    def lists(self, scorer, task, depth):
        return rank_task(scorer, task, depth)

    def values(self, lists, task):
        return TopK(lists, task, [5]).hit_scores["ndcg"][0]


def choices(rng, utilities):
    """Each row's item under a multinomial logit."""
    return [[item] for item in np.argmax(utilities + rng.gumbel(size=utilities.shape), axis=1)]


def counts(logs):
    return Popularity(COUNT_PRIOR * np.expm1(logs))


def cold_task(truth):
    return builders.task(builders.random_interactions(0, items=ITEMS), truth, [-1] * len(truth))


def test_scores_equal_the_formula_and_explanations_add_up():
    train = builders.random_interactions(1)
    parts = [fit("trending", train), fit("ease", train), fit("fism", train, d=3)]
    cold, warm = np.array([0.5, -0.25, 1]), np.array([-0.3, 0.7, 0.2])
    blend, rows = Blend(tuple(parts), cold, warm), np.array([3, -1, 8], np.int32)
    users = train.take(rows)
    terms = [np.tile(np.log(1 + parts[0].bias / COUNT_PRIOR), (3, 1))]
    for part in parts[1:]:
        scores = part.scores(users, rows).astype(np.float64)
        z = (scores - scores.mean(1, keepdims=True)) / scores.std(1, keepdims=True)
        terms.append(z / np.sqrt(1 + np.abs(z)))
    expected = np.einsum("up,pui->ui", [warm, cold, warm], terms)
    np.testing.assert_allclose(blend.scores(users, rows), expected, atol=1e-4)

    user, items = train.take(rows[:1]), np.arange(train.n_items)
    assert np.array_equal(blend.scores(user, rows[:1])[0], blend.scores(users, rows)[0])
    shares, bias = blend.contributions(user, 3, items)
    assert np.abs(shares).max() > 0.1
    np.testing.assert_allclose(shares.sum(axis=1) + bias, expected[0], atol=1e-4)


def test_the_true_weights_are_recovered_whatever_their_sign():
    rng = np.random.default_rng(0)
    logs, true = rng.uniform(0, 3, (3, ITEMS)), np.array([1.5, -0.8, 0])
    task = cold_task(choices(rng, np.tile(true @ logs, (6000, 1))))
    weights = learn_weights(
        [[counts(log_counts) for log_counts in logs]], ValidationTasks([task]), False
    )
    np.testing.assert_allclose(weights, true, atol=0.1)


def test_periods_too_small_alone_are_pooled_each_with_its_own_fits():
    rng, true = np.random.default_rng(0), np.array([1.5, -0.8, 0])
    periods = rng.uniform(0, 3, (100, 3, ITEMS))
    tasks = [cold_task(choices(rng, np.tile(true @ logs, (MIN_USERS - 1, 1)))) for logs in periods]
    fits = [[counts(log_counts) for log_counts in logs] for logs in periods]
    np.testing.assert_allclose(learn_weights(fits, ValidationTasks(tasks), False), true, atol=0.2)


def test_warm_users_lean_on_the_part_that_knows_them():
    rng = np.random.default_rng(0)
    train = builders.random_interactions(0, users=600, items=ITEMS, longest=3)
    knows, guesses = (
        UserFactors(*(rng.normal(size=s).astype(np.float32) for s in [(600, 4), (ITEMS, 4), ITEMS]))
        for _ in range(2)
    )
    rows = np.arange(600)
    task = builders.task(train, choices(rng, knows.scores(train, rows)), rows)
    parts = [counts(rng.uniform(0, 3, ITEMS)), guesses, knows]
    *others, weight = learn_weights([parts], ValidationTasks([task]), True)
    assert weight > 5 * np.abs(others).max()


def test_on_a_small_valid_noise_seldom_displaces_the_one_good_part():
    alone = right = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        logs = rng.uniform(0, 3, (16, ITEMS))
        logs[0] = np.where(np.arange(ITEMS) < 5, 3, 0)
        task = cold_task(choices(rng, np.tile(logs[0], (40, 1))))
        weights = learn_weights(
            [[counts(log_counts) for log_counts in logs]], ValidationTasks([task]), False
        )
        alone += weights.tolist() == [1] + [0] * 15
        right += set(np.argsort(-weights @ logs)[:5]) == set(range(5))
    # The five good items tie, so a blend that merely reorders them wins about every other time.
    assert alone >= 5
    assert right == 10


@pytest.mark.parametrize("warm", [False, True])
def test_a_group_too_small_to_learn_from_gets_equal_weights(warm):
    logs = np.random.default_rng(0).uniform(0, 3, (4, ITEMS))
    task = cold_task([[0]] * (MIN_USERS - 1))
    weights = learn_weights(
        [[counts(log_counts) for log_counts in logs]], ValidationTasks([task]), warm
    )
    assert weights.tolist() == [0.25] * 4


@pytest.mark.parametrize("half_life", [None, 9.0])
@pytest.mark.parametrize("count", ["newcomers", "visits", "uptake"])
def test_crowd_equals_a_count_by_loops(count, half_life):
    train = builders.random_interactions(2, longest=25, days=40)
    pairs = list(zip(train.entry_rows(), train.items, train.times, strict=True))
    joined = {user: min(t for u, _, t in pairs if u == user) for user, _, _ in pairs}
    visits = [(user, (time - joined[user]) // DAY) for user, _, time in pairs]
    ages = train.now // DAY - train.times // DAY
    weights = 0.5 ** (ages / (half_life or np.inf))
    expected = np.zeros(train.n_items)
    for (_, item, _), visit, weight in zip(pairs, visits, weights, strict=True):
        share = visit[1] == 0 if count == "newcomers" else visits.count(visit) ** -0.5
        expected[item] += weight * share
    for item in range(train.n_items if count == "uptake" else 0):
        since = train.times >= train.times[train.items == item].min()
        expected[item] /= weights[since].sum() / weights.sum() + crowd.EXPOSURE_PRIOR
    actual = fit("crowd", train, count=count, half_life=half_life).bias
    np.testing.assert_allclose(actual, expected)
