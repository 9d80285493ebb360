"""Each kernel of `ranker` beside a plain version of its definition."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ranker.shoppers import last_task, timeline
from scipy.special import log_softmax

from toccf_cli.data.tasks import TaskKind
from toccf_cli.kernels import candidates, sequence_cooccurrence
from toccf_cli.kernels.trees import SPLITS, softmax_loss, weighted_deviations
from toccf_cli.models.base import Job
from toccf_cli.models.ranker import boosting, forest, item_similarity
from toccf_cli.models.ranker.features import ROW
from toccf_cli.models.ranker.popularity import visit_length
from toccf_cli.models.ranker.simple_models import prior_for
from toccf_cli.models.ranker.snapshot import take_snapshot
from toccf_cli.models.ranker.training_sets import TrainingSet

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


def test_deviations_are_from_each_lists_weighted_mean():
    table, _, starts = random_lists(2)
    weights = np.random.default_rng(0).random((300, 9)).astype(np.float32)
    lists = table.T.reshape(5, 300, 9)
    means = (lists * weights).sum(axis=2, keepdims=True) / weights.sum(axis=1, keepdims=True)
    plain = ((lists - means) * np.sqrt(weights))[:, 7:20].reshape(5, -1)
    found = weighted_deviations(starts[7:21], np.ascontiguousarray(table.T), weights.ravel())
    assert_allclose(found, plain, atol=1e-5)


def test_the_highest_is_that_of_each_list_of_any_length():
    values = np.random.default_rng(0).normal(-2, size=(3, 40)).astype(np.float32)
    starts = np.array([0, 0, 1, 9, 9, 40])
    lists = [each for each in np.split(values, starts[1:-1], axis=1) if each.size]
    plain = np.hstack([np.broadcast_to(each.max(axis=1)[:, None], each.shape) for each in lists])
    assert_array_equal(candidates.highest_in_lists(values, starts), plain)


@pytest.mark.parametrize("seen_is_chosen", [True, False])
def test_learning_starts_from_what_was_seen_only_where_that_foretells_targets(seen_is_chosen):
    features = np.zeros((len(ROW), 4), np.float32)
    features[ROW["events 3/2"]] = [0, 1, 0, 1]
    gains = np.float32([0, 1, 0, 1] if seen_is_chosen else [1, 0, 1, 0])
    examples = TrainingSet(np.array([2, 2]), features, gains, np.zeros_like(gains), np.ones(2, int))
    assert (prior_for(examples, TaskKind(), True)[ROW["events 3/2"]] > 0) == seen_is_chosen
    assert prior_for(examples, TaskKind(), False)[ROW["events 3/2"]] == 0


def test_the_four_halves_keep_every_hit_and_together_every_miss_twice():
    _, gains, starts = random_lists(3)
    users, places = np.append(np.ones(299, int), 5), np.arange(len(gains), dtype=np.float32)
    whole = TrainingSet(np.diff(starts), places[None], gains, np.zeros_like(gains), users)
    halves = [whole.half_of_misses(turn) for turn in range(4)]
    kept = [half.features[0].astype(int) for half in halves]
    assert len({tuple(each) for each in kept}) == 4
    stood_for = sum(
        np.bincount(each, np.exp(half.offsets), len(gains))
        for each, half in zip(kept, halves, strict=True)
    )
    assert_allclose(stood_for, 4, rtol=1e-6)
    for each, half in zip(kept, halves, strict=True):
        assert half.gains.sum() == gains.sum()
        assert_array_equal(half.sizes, np.bincount(each // 9))
        assert half.sizes[-1] == 9


def plain_contributions(node, row, contributions):
    """Follows a row down LightGBM's own tree, crediting each change of mean to its feature."""

    def totals(node):
        if "leaf_value" in node:
            return np.array([node["leaf_value"], 1]) * node["leaf_weight"]
        return totals(node["left_child"]) + totals(node["right_child"])

    while "split_feature" in node:
        feature = node["split_feature"]
        child = node["left_child" if float(row[feature]) <= node["threshold"] else "right_child"]
        contributions[feature] += np.divide(*totals(child)) - np.divide(*totals(node))
        node = child


@pytest.mark.parametrize("lists", [20, 300])
def test_trees_as_arrays_predict_and_explain_as_the_library_does(lists):
    table, gains, _ = random_lists(1, lists)
    table[:, 0] = 1 + table[:, 0] * np.finfo(np.float32).eps  # no float32 lies between these
    features = np.ascontiguousarray(table.T)
    booster = boosting.grow_trees(
        features, lambda scores: (scores - gains, np.full(len(gains), 0.3)), 20, forest.TREE_PARAMS
    )
    grown = forest.Forest(np.zeros(5, np.float32), *boosting.as_arrays(booster))
    assert (np.abs(grown.thresholds[:, SPLITS // 2 :]) < 1e-40).any()  # some branches end early
    assert grown.scores(features).std() > 0.01
    assert_allclose(grown.scores(features), booster.predict(table), atol=1e-5)
    plain = np.zeros((50, 5))
    for tree in booster.dump_model()["tree_info"]:
        for row, contributions in zip(table, plain, strict=False):
            plain_contributions(tree["tree_structure"], row, contributions)
    ours = grown.contributions(np.ascontiguousarray(features[:, :50]), np.array([50])).T
    assert_allclose(ours, plain - plain.mean(axis=0), atol=1e-3)


@pytest.mark.parametrize("size", [4, 1_000_000])  # the bins' sample misses one row in a million
def test_with_no_split_worth_making_the_trees_add_nothing(size):
    features, ones = np.eye(1, size, dtype=np.float32), np.ones(size)
    booster = boosting.grow_trees(features, lambda _: (ones, ones), 3, forest.TREE_PARAMS)
    grown = forest.Forest(np.zeros(1, np.float32), *boosting.as_arrays(booster))
    assert not grown.scores(features).any()


def test_a_fit_takes_the_thread_count_of_one_that_is_running():
    features, inner = np.float32([[0, 1, 0, 1]]), []

    def objective(_):
        inner.append(boosting.grow_trees(features, None, 0, forest.TREE_PARAMS, threads=1))
        return np.ones(4), np.ones(4)

    outer = boosting.grow_trees(features, objective, 1, forest.TREE_PARAMS, threads=2)
    later = boosting.grow_trees(features, None, 0, forest.TREE_PARAMS, threads=1)
    assert [each.params["num_threads"] for each in (outer, *inner, later)] == [2, 2, 1]
