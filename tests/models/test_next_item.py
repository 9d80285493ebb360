"""The next-item models against literal loops over pairs of events."""

import numpy as np
import pytest
from models.fitting import all_scores, cold_scores, fit
from numpy.testing import assert_allclose, assert_array_equal

from toccf_cli.data.events import Events
from toccf_cli.data.interactions import DAY
from toccf_cli.data.view import View
from toccf_cli.models import markov, tale
from toccf_cli.models.ages import position_weights
from toccf_cli.models.base import Job
from toccf_cli.models.registry import MODELS

N_ITEMS = 25


def view_of(sequences):
    """From a list of (item, day) for each user. The order of the list settles ties."""
    flat = [(user, *event) for user, events in enumerate(sequences) for event in events]
    users, items, days = map(np.array, zip(*flat, strict=True))
    times = ((19_000 + days) * DAY).astype(np.int64)
    order = np.lexsort((times, items, users))
    columns = users[order].astype(np.int32), items[order].astype(np.int32), times[order]
    ids = (np.arange(size).astype(str).astype(object) for size in (len(sequences), N_ITEMS))
    events = Events(*columns, np.zeros(len(order), np.int8), *ids, 0, order)
    return View.of(events, item_codes=np.arange(N_ITEMS))


def random_sequences(seed):
    """With repeats and tied times."""
    rng = np.random.default_rng(seed)
    return [
        list(zip(rng.integers(0, N_ITEMS, n), np.sort(rng.integers(0, 40, n) / 4), strict=True))
        for n in [*rng.integers(1, 12, 40), 45]
    ]


SEQUENCES = random_sequences(0)
TRAIN = view_of(SEQUENCES)
N_EVENTS = np.bincount([item for events in SEQUENCES for item, _ in events])


def earlier_events(events, later, params):
    """The item, day and weight of each event that is paired with the one at place `later`."""
    for place in range(max(later - params.reach, 0), later):
        item, day = events[place]
        gap_weight = max(np.exp(-(events[later][1] - day) / params.gap_scale), params.gap_floor)
        yield item, day, params.step_decay ** (later - place - 1) * gap_weight


def naive_histories(sequences, decay):
    histories = np.zeros((len(sequences), N_ITEMS))
    for user, events in enumerate(sequences):
        for back, (item, _) in enumerate(reversed(events)):
            histories[user, item] += decay**back
    return histories


def naive_markov(params):
    sums = np.zeros((N_ITEMS, N_ITEMS))
    for events in SEQUENCES:
        for later, (target, _) in enumerate(events):
            for source, _, weight in earlier_events(events, later, params):
                sums[source, target] += weight
    sizes = N_EVENTS + 1.0
    matrix = (sums + params.backward * sums.T) / np.outer(
        sizes**params.source_beta, sizes**params.beta
    )
    for row in matrix:
        row[np.argsort(-row, kind="stable")[params.neighbors :]] = 0
    return matrix


def naive_tale(params):
    def popularity(item, day):
        if params.trend_days is None:
            return N_EVENTS[item] + 1.0
        days = np.array([when for events in SEQUENCES for other, when in events if other == item])
        return np.sum((day - params.trend_days <= days) & (days <= day)) + 1.0

    sources, targets = np.zeros((2, N_EVENTS.sum(), N_ITEMS))
    flat = [(events, later) for events in SEQUENCES for later in range(len(events))]
    for row, (events, later) in enumerate(flat):
        targets[row, events[later][0]] = popularity(*events[later]) ** -params.beta
        for item, day, weight in earlier_events(events, later, params):
            sources[row, item] += weight * popularity(item, day) ** -params.source_beta
    left_out = np.argsort(-TRAIN.item_users, kind="stable")[params.max_items :]
    sources[:, left_out] = targets[:, left_out] = 0
    ridge = sources.T @ sources + params.regularization * np.eye(N_ITEMS)
    return np.linalg.solve(ridge, sources.T @ targets)


TWINS = {"markov": naive_markov, "tale": naive_tale}
SHARED = [
    {},
    {"reach": 1, "history_decay": 1.0},
    {"reach": 4, "step_decay": 1.0, "gap_floor": 1.0},
    {"step_decay": 0.5, "gap_scale": 0.3, "gap_floor": 0.0, "beta": 0.5},
]
CASES = [
    *((name, given) for name in TWINS for given in SHARED),
    ("markov", {"backward": 1.0, "source_beta": 0.0}),
    ("markov", {"backward": 0.0, "neighbors": 4}),
    ("tale", {"trend_days": None, "source_beta": 0.3, "regularization": 2.0}),
    ("tale", {"trend_days": 1.5, "source_beta": 0.5, "beta": 0.2}),
    ("tale", {"trend_days": 1e300, "source_beta": 0.5}),
    ("tale", {"max_items": 15}),
]


@pytest.mark.parametrize(("name", "given"), CASES, ids=str)
def test_scores_equal_the_twins_for_known_and_fresh_histories(name, given, monkeypatch):
    monkeypatch.setattr(markov, "TERMS_PER_PIECE", 300)
    monkeypatch.setattr(tale, "PAIRS_AT_ONCE", 300)
    monkeypatch.setattr(tale, "BAND", 7)
    params = MODELS[name].params(**given)
    matrix, scorer = TWINS[name](params), fit(name, TRAIN, **given)
    for sequences in (SEQUENCES, random_sequences(1)):
        expected = naive_histories(sequences, params.history_decay) @ matrix
        expected[~expected.any(axis=1)] = TRAIN.item_users
        scores = scorer.scores(view_of(sequences), np.full(len(sequences), -1, np.int32))
        assert_allclose(scores, expected, rtol=1e-3, atol=1e-5 * abs(expected).max())
    assert_allclose(scorer.similarities(3), matrix[3], rtol=1e-3, atol=1e-5 * matrix.max())
    assert_array_equal(cold_scores(scorer, TRAIN), TRAIN.item_users)
    assert_array_equal(
        all_scores(fit(name, TRAIN, threads=3, **given), TRAIN), all_scores(scorer, TRAIN)
    )


def test_a_repeated_item_counts_at_each_of_its_places():
    users = view_of([[(7, 0), (2, 0), (7, 1), (4, 1)], [(1, 5)]]).take(np.array([1, -1, 0]))
    assert users.items.tolist() == [1, 2, 4, 7]
    assert position_weights(users, 0.5).tolist() == [1, 0.25, 1, 0.5 + 0.125]


@pytest.mark.parametrize("name", TWINS)
def test_the_order_of_events_decides_what_comes_next(name):
    train = view_of([[(0, 0), (1, 0), (2, 0)]] * 5 + [[(3, 0), (4, 0), (5, 0)]] * 5)
    users = view_of([[(1, 0), (4, 0)], [(4, 0), (1, 0)]])
    scores = fit(name, train).scores(users, np.array([-1, -1], np.int32))
    assert scores.argmax(axis=1).tolist() == [5, 2]


def test_tale_solves_once_for_every_history_decay():
    decays = (0.3, 0.9)
    state = next(tale.fit([tale.TaleParams(history_decay=each) for each in decays], Job(TRAIN)))
    assert state.scorer(0).matrix is state.scorer(1).matrix
    for lane, decay in enumerate(decays):
        alone = fit("tale", TRAIN, history_decay=decay)
        assert_array_equal(all_scores(state.scorer(lane), TRAIN), all_scores(alone, TRAIN))
