"""The decayed count against a plain loop over the events."""

import numpy as np
import pytest
from models.fitting import all_scores, cold_scores, fit
from numpy.testing import assert_allclose, assert_array_equal

from toccf_cli.data.events import Events
from toccf_cli.data.interactions import DAY
from toccf_cli.data.view import View
from toccf_cli.store.scorer_files import read_scorer, write_scorer

USERS, ITEMS = 12, 15
RNG = np.random.default_rng(0)
LOG = sorted(map(tuple, RNG.integers(0, (USERS, ITEMS, 90 * DAY), (250, 3)).tolist()))


def view():
    users, items, times = map(np.array, zip(*LOG, strict=True))
    ids = [np.array([str(n) for n in range(count)], object) for count in (USERS, ITEMS)]
    parts = np.zeros(len(LOG), np.int8)
    return View.of(Events(users.astype(np.int32), items.astype(np.int32), times, parts, *ids))


TRAIN = view()


def naive_counts(half_life):
    counts = np.zeros((USERS, ITEMS))
    for user, item, time in LOG:
        last = max(when for who, _, when in LOG if who == user)
        age = last // DAY - time // DAY if half_life >= 1 else (last - time) / DAY
        counts[user, item] += 0.5 ** (age / half_life)
    return counts


@pytest.mark.parametrize("half_life", [0.5, 9.0, 81.0])
def test_every_event_counts_by_its_own_age(half_life):
    assert TRAIN.counts.max() > 2
    counts, popularity = naive_counts(half_life), cold_scores(fit("buy-again", TRAIN), TRAIN)
    scores = all_scores(fit("buy-again", TRAIN, half_life=half_life), TRAIN)
    assert_allclose(scores, (counts > 0) + counts + popularity, rtol=1e-12)


def test_an_endless_half_life_ranks_as_the_plain_count_does():
    plain, endless = (all_scores(fit("buy-again", TRAIN, half_life=h), TRAIN) for h in (None, 1e30))
    assert_array_equal(np.argsort(plain, kind="stable"), np.argsort(endless, kind="stable"))


def test_it_is_saved_sliced_and_explained(tmp_path):
    scorer = fit("buy-again", TRAIN, half_life=9.0)
    expected = np.vstack([all_scores(scorer, TRAIN), cold_scores(scorer, TRAIN)])
    write_scorer(tmp_path / "scorer.npz", scorer)
    loaded = read_scorer(tmp_path / "scorer.npz")
    for rows in map(np.int32, ([3, -1, 3, 0, -1], [-1], [])):
        assert_array_equal(loaded.scores(TRAIN.take(rows), rows), expected[rows])
    items = np.arange(ITEMS)[::-1]
    for row in (-1, 4):
        parts, bias = loaded.contributions(TRAIN.take(np.int32([row])), row, items)
        assert_allclose(parts.sum(axis=1) + bias, expected[row, items], rtol=1e-14)
