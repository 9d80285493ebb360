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
from toccf_cli.models.ranker import forest, item_similarity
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
    entries = slice(*VIEW.sequences.indptr[user : user + 2])
    return VIEW.sequences.items[entries], VIEW.sequences.times[entries]


def plain_cooccurrence(period):
    sums, visit = np.zeros((VIEW.n_items, VIEW.n_items, 4)), visit_length(VIEW)
    for items, times in map(sequence, range(VIEW.n_users)):
        for here, source in enumerate(items):
            near = np.flatnonzero(abs(np.arange(len(items)) - here) <= sequence_cooccurrence.WINDOW)
            apart, share = abs(near - here) - 1.0, np.full(len(near), len(near) ** -0.5)
            close = 0.1 + visit / (visit + 4 * abs(times[near] - times[here]))
            fresh = 2 ** -(
                (VIEW.now - times[near]) / period / item_similarity.COOCCURRENCE_HALF_LIFE
            )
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
        * sizes[:, None] ** -np.array(item_similarity.SOURCE_POWERS)
        * sizes ** -np.array(item_similarity.TARGET_POWERS)
    )


def dense_cooccurrence(taken):
    cooccurrence = np.zeros((VIEW.n_items, VIEW.n_items, 4))
    sources = np.repeat(np.arange(VIEW.n_items), np.diff(taken.neighbor_starts))
    cooccurrence[sources, taken.neighbors] = taken.cooccurrences
    return cooccurrence


def test_neighbours_are_the_strongest_of_the_plain_sums(monkeypatch):
    monkeypatch.setattr(item_similarity, "MOST_NEIGHBORS", 30)
    taken = snapshot.__wrapped__()
    found, expected = dense_cooccurrence(taken), plain_cooccurrence(taken.period)
    kept = found.any(axis=2)
    assert_allclose(found[kept], expected[kept], rtol=1e-4)
    priorities = (expected / (expected.sum(axis=1, keepdims=True) + 1e-20)).sum(axis=2)
    assert_array_equal(
        kept.sum(axis=1), np.minimum((priorities > 0).sum(axis=1), item_similarity.MOST_NEIGHBORS)
    )
    assert (priorities[~kept] > 0).any()
    assert (
        np.where(kept, priorities, np.inf).min(axis=1) > (priorities * ~kept).max(axis=1) - 1e-6
    ).all()


@pytest.mark.parametrize("keep_repeats", [False, True])
def test_candidates_and_their_matches_follow_the_history(keep_repeats):
    taken, rows = snapshot(keep_repeats), np.arange(VIEW.n_users, dtype=np.int32)
    cooccurrence, ease = dense_cooccurrence(taken), np.zeros((VIEW.n_items,) * 2)
    ease[np.ix_(taken.ease_items, taken.ease_items)] = taken.ease_matrix
    starts, items, features = taken.candidates(VIEW, rows)
    for user in rows:
        history, times = (array[::-1] for array in sequence(user))
        firsts = np.sort(np.unique(history, return_index=True)[1])
        seen, places = history[firsts], np.arange(len(firsts))
        last = candidates.POSITION_DECAY**places * (places < 29)
        visit = 1 / (1 + 2 * (times[0] - times[firsts]) / taken.period)
        counted = places < candidates.COOCCURRENCE_HISTORY
        ages = (VIEW.now - times) / taken.period
        expected = {
            "together whole": counted @ cooccurrence[seen, :, 0],
            "next last": last * counted @ cooccurrence[seen, :, 1],
            "same visit visit": visit * counted @ cooccurrence[seen, :, 2],
            "recent whole": counted @ cooccurrence[seen, :, 3],
            "ease whole": ease[seen].sum(axis=0),
            "ease recent": (last + visit) @ ease[seen],
        }
        listed, columns = (
            items[starts[user] : starts[user + 1]],
            features[:, starts[user] : starts[user + 1]],
        )
        assert len(set(listed)) == len(listed)
        assert keep_repeats == bool(set(listed) & set(seen))
        for name, values in expected.items():
            found = columns[ROW[name]]
            assert_allclose(found * abs(found), values[listed], rtol=1e-3, atol=1e-6)
            values[seen] = 0
            best = np.argsort(-values)[: candidates.PER_SOURCE - 1]
            assert set(best[values[best] > 1e-6]) <= set(listed)
        habit = np.bincount(history, 2 ** -(ages / 4), VIEW.n_items) * keep_repeats
        assert_allclose(columns[ROW["repeats 4"]], np.log1p(habit[listed]), rtol=1e-4)


def test_counts_stop_at_the_users_latest_event():
    taken, every_item, every_time = snapshot(last_out=True), VIEW.events.items, VIEW.events.times
    for user in range(5):
        rows = np.int32([user])
        _, items, features = taken.candidates(VIEW.take(rows), rows)
        latest = sequence(user)[1][-1]
        within = (every_time <= latest) & (every_time > latest - 6 * taken.period)
        counts = np.bincount(every_item[within], minlength=VIEW.n_items)
        assert_allclose(features[ROW["at last event 6"]], np.log1p(counts[items]), rtol=1e-6)
        assert not features[ROW["share 1"]].any()


def random_lists(seed, lists=300, size=9):
    rng = np.random.default_rng(seed)
    table = rng.integers(0, 9, (lists * size, 5)).astype(np.float32)
    gains = rng.random(len(table)) < table[:, 0] * table[:, 3] / 90
    return table, gains.astype(np.float32), np.arange(lists + 1) * size


def test_the_softmax_loss_and_its_gradient_are_the_plain_ones():
    table, gains, starts = random_lists(0)
    scores, (gradient, expected) = table[:, 1] / 3, np.empty((2, len(gains)), np.float32)
    loss = softmax_loss(starts, scores, gains, gradient, expected)
    logs, gains = log_softmax(scores.reshape(-1, 9), axis=1), gains.reshape(-1, 9)
    assert loss == pytest.approx(-(gains * logs).sum(), rel=1e-5)
    plain = np.exp(logs) * gains.sum(axis=1, keepdims=True)
    assert_allclose(expected, plain.ravel(), atol=1e-5)
    assert_allclose(gradient, (plain - gains).ravel(), atol=1e-5)


@pytest.mark.parametrize("lists", [20, 300])
def test_trees_as_arrays_predict_and_explain_as_the_library_does(lists):
    table, gains, starts = random_lists(1, lists)
    booster = forest.boost(table, np.zeros_like(gains), starts, gains, 0, Job(VIEW))
    grown = forest.Forest(np.zeros(5, np.float32), *forest.as_arrays(booster))
    assert (grown.thresholds[:, SPLITS // 2 :] == 0).any()  # some branches end early
    features, data = np.ascontiguousarray(table.T), xgboost.DMatrix(table)
    assert grown.scores(features).std() > 0.01
    assert_allclose(grown.scores(features), booster.predict(data, output_margin=True), atol=1e-5)
    theirs = booster.predict(data, pred_contribs=True, approx_contribs=True)[:, :-1]
    ours = grown.contributions(features, np.array([len(table)])).T
    assert_allclose(ours, theirs - theirs.mean(axis=0), atol=1e-3)
