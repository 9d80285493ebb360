"""`sknn` and `tifu-knn` against naive twins that follow their papers step by step."""

import math

import numpy as np
import pytest
from models.fitting import all_scores, fit
from numpy.testing import assert_allclose

from toccf_cli.data.events import Events, in_order
from toccf_cli.data.interactions import DAY
from toccf_cli.data.view import View
from toccf_cli.models.sknn import SknnParams
from toccf_cli.models.tifu_knn import TifuParams

USERS, ITEMS = 40, 25


def view_of(users, items, times, orders=None):
    ids = (np.array([f"{n}" for n in range(count)], object) for count in (USERS, ITEMS))
    columns, labels = {}, {}
    if orders is not None:
        names, codes = np.unique(orders, return_inverse=True)
        columns, labels = {"order": codes.astype(np.int32)}, {"order": names.astype(object)}
    parts = np.zeros(len(users), np.int8)
    arrays = np.int32(users), np.int32(items), np.int64(times)
    return View.of(in_order(Events(*arrays, parts, *ids, columns=columns, labels=labels), 0))


def rows_of(view):
    """Each user's (item, time) in order."""
    rows = [[] for _ in range(view.n_users)]
    for user, item, time in zip(
        view.events.users, view.events.items, view.events.times, strict=True
    ):
        rows[user].append((item, time))
    return rows


def naive_stan(view, p):
    sessions = rows_of(view)
    places = [{item: place for place, (item, _) in enumerate(row)} for row in sessions]
    newest = sorted(range(len(sessions)), key=lambda s: -sessions[s][-1][1])
    finds = {i: [s for s in newest if i in places[s]][: p.sample] for i in range(view.n_items)}
    scores = np.zeros((view.n_users, view.n_items))
    for user, history in enumerate(places):
        back = {item: len(sessions[user]) - 1 - place for item, place in history.items()}
        similar = []
        for other, theirs in enumerate(places):
            shared = [item for item in history if back[item] < p.reach and other in finds[item]]
            if shared:
                cosine = sum(p.history_decay ** back[item] for item in shared)
                cosine /= math.sqrt(len(history) * len(theirs))
                age = (view.now - sessions[other][-1][1]) / DAY
                similarity = cosine * 0.5 ** (age / (p.half_life or math.inf))
                similar.append((-similarity, other, min(shared, key=back.get)))
        for negative, other, anchor in sorted(similar)[: p.neighbors]:
            for item, place in places[other].items():
                if (steps := abs(place - places[other][anchor])) <= p.reach:
                    scores[user, item] -= negative * p.step_decay**steps
    return scores


def naive_tifu(view, p):
    vectors = np.zeros((view.n_users, view.n_items))
    for user, row in enumerate(rows_of(view)):
        times = sorted({time for _, time in row})
        baskets = [np.isin(range(view.n_items), [i for i, t in row if t == at]) for at in times]
        size, groups = math.ceil(len(baskets) / p.groups), []
        while baskets:
            group, baskets = baskets[-size:], baskets[:-size]
            groups.append(np.mean([b * p.basket_decay**n for n, b in enumerate(group[::-1])], 0))
        vectors[user] = np.mean([g * p.group_decay**n for n, g in enumerate(groups)], 0)
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : p.neighbors]
    return p.history_share * vectors + (1 - p.history_share) * vectors[nearest].mean(axis=1)


def assert_scores(name, view, given, expected):
    """An item without a score follows all others, by its number of users."""
    expected = np.where(expected > 0, expected, -1 / (1 + view.item_users))
    assert_allclose(all_scores(fit(name, view, **given), view), expected, rtol=1e-5)


def random_log(times):
    rng = np.random.default_rng(0)
    return rng.integers(USERS, size=700), rng.integers(ITEMS, size=700), rng.integers(0, times, 700)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"history_decay": 1.0, "step_decay": 1.0},
        {"neighbors": 5, "half_life": 3.0},
        {"neighbors": 9, "half_life": 20.0, "reach": 3, "sample": 4},
    ],
    ids=str,
)
def test_sknn_equals_its_twin(given):
    view = view_of(*random_log(60 * DAY))
    assert_scores("sknn", view, given, naive_stan(view, SknnParams(**given)))


@pytest.mark.parametrize(
    "given",
    [{}, {"neighbors": 4, "groups": 3}, {"neighbors": 7, "groups": 1, "history_share": 0.0}],
    ids=str,
)
def test_tifu_knn_equals_its_twin(given):
    view = view_of(*random_log(12))
    assert_scores("tifu-knn", view, given, naive_tifu(view, TifuParams(**given)))


def test_order_numbers_make_the_same_baskets_as_times():
    users, items, times = random_log(12)
    by_number = view_of(users, items, np.zeros_like(times), orders=times.astype(str))
    expected = naive_tifu(view_of(users, items, times), TifuParams(neighbors=4))
    assert_scores("tifu-knn", by_number, {"neighbors": 4}, expected)
