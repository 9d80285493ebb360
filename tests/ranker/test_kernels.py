"""Each kernel of `ranker` beside a plain version of its definition."""

from functools import cache

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from ranker.shoppers import last_task, timeline
from scipy.special import log_softmax

from toccf_cli.data.tasks import TaskKind
from toccf_cli.kernels import candidates, sequence_cooccurrence
from toccf_cli.kernels.trees import SPLITS, softmax_loss
from toccf_cli.models.base import Job
from toccf_cli.models.ranker import forest, relations
from toccf_cli.models.ranker.features import ROW
from toccf_cli.models.ranker.popularity import visit_length
from toccf_cli.models.ranker.snapshot import take_snapshot

LOG = timeline("habit", users=25, items=400, events=2200, repeats="keep")
VIEW = last_task(LOG).train


@cache
def snapshot(keep_repeats=True, last_out=False):
    task_kind = TaskKind(last_out, LOG.options.task_kind.horizon, keep_repeats, last_out)
    return take_snapshot(VIEW, task_kind, (), Job(VIEW))


def sequence(user):
    own = slice(*VIEW.sequences.indptr[user : user + 2])
    return VIEW.sequences.items[own], VIEW.sequences.times[own]


def plain_links(period):
    sums, visit = np.zeros((VIEW.n_items, VIEW.n_items, 4)), visit_length(VIEW)
    for items, times in map(sequence, range(VIEW.n_users)):
        for here, source in enumerate(items):
            near = np.flatnonzero(abs(np.arange(len(items)) - here) <= sequence_cooccurrence.WINDOW)
            apart, share = abs(near - here) - 1.0, np.full(len(near), len(near) ** -0.5)
            close = 0.1 + visit / (visit + 4 * abs(times[near] - times[here]))
            fresh = 2 ** -((VIEW.now - times[near]) / period / relations.LINK_HALF_LIFE)
            kinds = [
                share,
                sequence_cooccurrence.NEXT_DECAY**apart * (near > here),
                sequence_cooccurrence.VISIT_DECAY**apart * close,
                share * fresh,
            ]
            np.add.at(sums[source], items[near], np.transpose(kinds))
    sums[np.arange(VIEW.n_items), np.arange(VIEW.n_items)] = 0
    sizes = np.bincount(VIEW.sequences.items)[:, None] + 1.0
    return (
        sums
        * sizes[:, None] ** -np.array(relations.SOURCE_POWERS)
        * sizes ** -np.array(relations.TARGET_POWERS)
    )


def dense_links(taken):
    links = np.zeros((VIEW.n_items, VIEW.n_items, 4))
    sources = np.repeat(np.arange(VIEW.n_items), np.diff(taken.link_starts))
    links[sources, taken.link_targets] = taken.link_strengths
    return links


def test_links_are_the_strongest_of_the_plain_sums(monkeypatch):
    monkeypatch.setattr(relations, "MOST_LINKS", 30)
    taken = snapshot.__wrapped__()
    found, expected = dense_links(taken), plain_links(taken.period)
    kept = found.any(axis=2)
    assert_allclose(found[kept], expected[kept], rtol=1e-4)
    claims = (expected / (expected.sum(axis=1, keepdims=True) + 1e-20)).sum(axis=2)
    assert_array_equal(kept.sum(axis=1), np.minimum((claims > 0).sum(axis=1), relations.MOST_LINKS))
    assert (claims[~kept] > 0).any()
    assert (np.where(kept, claims, np.inf).min(axis=1) > (claims * ~kept).max(axis=1) - 1e-6).all()


@pytest.mark.parametrize("keep_repeats", [False, True])
def test_candidates_and_their_matches_follow_the_history(keep_repeats):
    taken, rows = snapshot(keep_repeats), np.arange(VIEW.n_users, dtype=np.int32)
    links, regression = dense_links(taken), np.zeros((VIEW.n_items,) * 2)
    regression[np.ix_(taken.regressed, taken.regressed)] = taken.regression
    starts, items, features = taken.shortlists(VIEW, rows)
    for user in rows:
        history, times = (array[::-1] for array in sequence(user))
        firsts = np.sort(np.unique(history, return_index=True)[1])
        own, places = history[firsts], np.arange(len(firsts))
        last = candidates.POSITION_DECAY**places * (places < 29)
        visit = 1 / (1 + 2 * (times[0] - times[firsts]) / taken.period)
        linked = places < candidates.COOCCURRENCE_HISTORY
        ages = (VIEW.now - times) / taken.period
        expected = {
            "together whole": linked @ links[own, :, 0],
            "next last": last * linked @ links[own, :, 1],
            "same visit visit": visit * linked @ links[own, :, 2],
            "lately whole": linked @ links[own, :, 3],
            "regression whole": regression[own].sum(axis=0),
            "regression recent": (last + visit) @ regression[own],
        }
        listed, columns = (
            items[starts[user] : starts[user + 1]],
            features[:, starts[user] : starts[user + 1]],
        )
        assert len(set(listed)) == len(listed)
        assert keep_repeats == bool(set(listed) & set(own))
        for name, values in expected.items():
            found = columns[ROW[name]]
            assert_allclose(found * abs(found), values[listed], rtol=1e-3, atol=1e-6)
            values[own] = 0
            best = np.argsort(-values)[: candidates.PER_SOURCE - 1]
            assert set(best[values[best] > 1e-6]) <= set(listed)
        habit = np.bincount(history, 2 ** -(ages / 4), VIEW.n_items) * keep_repeats
        assert_allclose(columns[ROW["own 4"]], np.log1p(habit[listed]), rtol=1e-4)


def test_counts_stop_at_the_users_latest_event():
    taken, every_item, every_time = snapshot(last_out=True), VIEW.events.items, VIEW.events.times
    for user in range(5):
        rows = np.int32([user])
        _, items, features = taken.shortlists(VIEW.take(rows), rows)
        latest = sequence(user)[1][-1]
        within = (every_time <= latest) & (every_time > latest - 6 * taken.period)
        counts = np.bincount(every_item[within], minlength=VIEW.n_items)
        assert_allclose(features[ROW["then 6"]], np.log1p(counts[items]), rtol=1e-6)
        assert not features[ROW["share 1"]].any()


def random_lists(seed, lists=300, size=9):
    rng = np.random.default_rng(seed)
    table = rng.integers(0, 9, (lists * size, 5)).astype(np.float32)
    gains = rng.random(len(table)) < table[:, 0] * table[:, 3] / 90
    return table, gains.astype(np.float32), np.arange(lists + 1) * size


def test_softmax_slopes_are_the_gradient_of_the_loss():
    table, gains, starts = random_lists(0)
    scores, (slopes, expected) = table[:, 1] / 3, np.empty((2, len(gains)), np.float32)
    loss = softmax_loss(starts, scores, gains, slopes, expected)
    logs, gains = log_softmax(scores.reshape(-1, 9), axis=1), gains.reshape(-1, 9)
    assert loss == pytest.approx(-(gains * logs).sum(), rel=1e-5)
    plain = np.exp(logs) * gains.sum(axis=1, keepdims=True)
    assert_allclose(expected, plain.ravel(), atol=1e-5)
    assert_allclose(slopes, (plain - gains).ravel(), atol=1e-5)


@pytest.mark.parametrize("lists", [20, 300])
def test_trees_as_arrays_predict_and_credit_as_the_library_does(lists):
    table, gains, starts = random_lists(1, lists)
    booster = forest.boost(table, np.zeros_like(gains), starts, gains, 0, Job(VIEW))
    grown = forest.Forest(np.zeros(5, np.float32), *forest.as_arrays(booster))
    assert (grown.thresholds[:, SPLITS // 2 :] == 0).any()  # some branches end early
    features, data = np.ascontiguousarray(table.T), xgboost.DMatrix(table)
    assert grown.scores(features).std() > 0.01
    assert_allclose(grown.scores(features), booster.predict(data, output_margin=True), atol=1e-5)
    theirs = booster.predict(data, pred_contribs=True, approx_contribs=True)[:, :-1]
    ours = grown.credits(features, np.array([len(table)])).T
    assert_allclose(ours, theirs - theirs.mean(axis=0), atol=1e-3)
