"""What `ranker` learns, and what its fit may depend on."""

import sys
from dataclasses import fields, replace
from functools import cache
from threading import Event

import lightgbm
import numpy as np
import pytest
from builders import interactions
from numpy.testing import assert_allclose, assert_array_equal
from ranker.shoppers import START, MemoryCache, fit, last_task, timeline

from toccf_cli.data.interactions import DAY
from toccf_cli.data.periods import Horizon
from toccf_cli.data.tasks import FitData, TaskKind
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.evaluation.ranking import top_k
from toccf_cli.models import trending
from toccf_cli.models.base import Cancelled, Job
from toccf_cli.models.ranker import cuts, forest, item_similarity, trainer
from toccf_cli.models.ranker.trainer import PLENTY_OF_USERS
from toccf_cli.models.settings import Setting
from toccf_cli.store.scorer_files import read_scorer, write_scorer
from toccf_cli.store.trial_store import Trial, TrialStore

OPTIONS = {"trend": {}, "sequence": {"split": "next-item"}, "habit": {"repeats": "keep"}}


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(forest, "ROUNDS", 8)
    monkeypatch.setattr(cuts, "MOST_CUTS", 6)
    monkeypatch.setattr(trainer, "PLENTY_OF_USERS", trainer.FEWEST_USERS)  # so that trees grow


@cache
def fitted(signal):
    log = timeline(signal, items=300 if signal == "habit" else 120, **OPTIONS[signal])
    task = last_task(log)
    return fit(task.train, log.options.task_kind), task, log


def ndcg(scorer, task):
    return mean_metrics(rank_task(scorer, task, 5), task, [5])["ndcg@5"]


def assert_same(one, other):
    for field in fields(one):
        assert_array_equal(getattr(one, field.name), getattr(other, field.name), field.name)


@pytest.mark.parametrize("signal", OPTIONS)
def test_it_finds_the_signal_and_names_it(signal):
    scorer, task, _ = fitted(signal)
    baseline = trending.solve(trending.TrendingParams(), Job(task.train))
    assert ndcg(scorer, task) > 2 * ndcg(baseline, task)
    feature_importance = scorer.feature_importance()
    assert max(feature_importance, key=feature_importance.get) == signal
    assert sum(feature_importance.values()) == pytest.approx(1)
    assert scorer.remark() == ""


def test_forests_on_half_of_the_misses_find_it_too_with_any_threads(monkeypatch, capfd):
    whole, task, log = fitted("habit")
    monkeypatch.setattr(trainer, "MANY_CANDIDATES", 0)
    halved = fit(task.train, log.options.task_kind)
    assert not np.array_equal(halved.weights, whole.weights)
    assert ndcg(halved, task) > 0.95 * ndcg(whole, task)
    assert_same(fit(task.train, log.options.task_kind, threads=8), halved)  # two for each forest
    assert capfd.readouterr().out == ""


def test_threads_and_the_cache_change_nothing(monkeypatch):
    scorer, task, log = fitted("habit")
    monkeypatch.setattr(item_similarity, "EVENTS_PER_PIECE", 300)
    cache = MemoryCache()
    fit(last_task(log, back=3).train, log.options.task_kind, cache=cache)
    assert_same(fit(task.train, log.options.task_kind, cache=cache, threads=3), scorer)


@pytest.mark.parametrize("horizon", ["7d", "5%"])
def test_one_more_period_costs_a_training_set_or_two_and_their_forests(horizon):
    log, cache = timeline("trend", horizon=horizon), MemoryCache()
    fit(last_task(log, back=2).train, log.options.task_kind, cache=cache)
    earlier = set(cache.kept)
    later = fit(last_task(log).train, log.options.task_kind, cache=cache)
    new = ["weights" in cache.kept[key] for key in cache.kept.keys() - earlier]
    assert 1 <= new.count(True) == new.count(False) <= 1 + (horizon != "7d")
    assert_same(later, fit(last_task(log).train, log.options.task_kind))


def test_a_changed_past_is_not_taken_from_the_cache():
    log, cache = timeline("trend"), MemoryCache()
    fit(last_task(log).train, log.options.task_kind, cache=cache)
    times = log.events.times.copy()
    times[times.argmin()] -= DAY
    view = last_task(replace(log, events=replace(log.events, times=times))).train
    assert_same(fit(view, log.options.task_kind, cache=cache), fit(view, log.options.task_kind))


@pytest.mark.parametrize("horizon", ["7d", "5%"])
def test_no_cut_sees_its_own_period(horizon):
    log = timeline("habit", horizon=horizon, repeats="keep")
    view = last_task(log).train
    tasks = [cut.task() for cut in cuts.cuts_in_time(view, log.options.task_kind)]
    assert len(tasks) > 10
    for later, task in zip([view, *(task.train for task in tasks)], tasks, strict=False):
        assert task.train.now < task.truth.times.min()
        assert task.train.counts.sum() + task.truth.counts.sum() <= later.counts.sum()


def cut_tasks(log):
    """The training tasks of a fit on the whole log, earliest first."""
    view, task_kind = log.at("everything").view, log.options.task_kind
    return [cut.task() for cut in cuts.cuts_in_time(view, task_kind)][::-1]


@pytest.mark.parametrize("options", [{}, {"k_core": 3}, {"repeats": "keep"}], ids=str)
def test_a_cuts_events_are_in_the_order_that_a_sort_gives(options):
    log = timeline("habit", **options)
    days = replace(log, events=replace(log.events, times=log.events.times // DAY * DAY))
    for task in filter(None, cut_tasks(days)):
        assert_array_equal(task.train.time_order, task.train.as_events().time_order())


def test_later_events_do_not_decide_who_is_in_an_earlier_cuts_core():
    log = timeline("trend", k_core=8)
    shorter = replace(log, events=log.events.select(log.events.times < START + 100 * DAY))
    early, whole = cut_tasks(shorter), cut_tasks(log)
    assert [task and task.key for task in early] == [
        task and task.key for task in whole[: len(early)]
    ]
    assert early[0] is None  # its core is empty
    assert early[-1] is not None
    for task in filter(None, whole):
        assert min(task.train.lengths.min(), task.train.item_users.min()) >= 8


def test_each_users_earlier_cuts_have_cores_of_their_own_too():
    log = timeline("trend", split="last-out", horizon=None, k_core=14)
    view = log.at("everything").view
    tasks = [cut.task() for cut in cuts.cuts_by_user(view, log.options.task_kind)]
    assert tasks[0].truth.n_users > view.n_users > tasks[0].train.n_users
    for task in filter(None, tasks):
        assert min(task.train.lengths.min(), task.train.item_users.min()) >= 14


def test_the_cuts_keep_to_the_window():
    log = timeline("trend", k_core=2, window=60.0)
    earliest = min(task.train.events.times[0] for task in cut_tasks(log))
    assert log.events.times.max() - 60 * DAY < earliest < log.events.times.max() - 59 * DAY


def test_the_events_outside_the_core_are_in_the_key_of_its_fit_alone(tmp_path):
    log, store = timeline("trend", k_core=13), TrialStore(tmp_path, "")
    outside = np.flatnonzero(~log.at("everything").learnt)
    other = replace(log, events=log.events.select(np.arange(len(log.events)) != outside[0]))
    data = [FitData(each.at("everything").view, log.options.task_kind) for each in (log, other)]
    for kind, distinct in (("pop", 1), ("ranker", 2)):
        assert len({store.run_key(Trial(Setting.of(kind, {}), each)) for each in data}) == distinct


def test_the_version_of_lightgbm_is_part_of_the_models():
    assert lightgbm.__version__ in Setting.of("ranker", {}).algorithm.version


def test_under_last_out_valid_teaches_only_the_trees():
    log = timeline("sequence", split="last-out", horizon=None)
    events, parts = log.events, log.events.parts.copy()
    parts[events.last_of_users(np.arange(len(events)))] = 1
    task = replace(log, events=replace(events, parts=parts)).split_task("valid")
    alone, taught = (fit(task.train, log.options.task_kind, held_out=held) for held in (None, task))
    assert ndcg(alone, task) > 0.5
    for field in fields(trainer.Snapshot):
        assert_array_equal(getattr(alone, field.name), getattr(taught, field.name))
    assert not np.array_equal(alone.weights, taught.weights)
    assert ("valid" in alone.remark(), "valid" in taught.remark()) == (False, True)


def test_a_users_scores_do_not_depend_on_who_else_is_scored_or_on_saving(tmp_path):
    scorer, task, _ = fitted("habit")
    write_scorer(tmp_path / "ranker.npz", scorer)
    loaded, everyone = read_scorer(tmp_path / "ranker.npz"), np.int32([*range(150), -1])
    expected = scorer.scores(task.train.take(everyone), everyone)
    assert np.isfinite(expected).all()
    for rows in map(np.int32, ([5], [69, -1, 3, 3, 149], [-1], [])):
        assert_array_equal(loaded.scores(task.train.take(rows), rows), expected[rows])
    assert (loaded.feature_importance(), loaded.remark()) == (
        scorer.feature_importance(),
        scorer.remark(),
    )


@pytest.mark.parametrize("keep_seen", [False, True])
@pytest.mark.parametrize("every", [1, 7, 100])
def test_lists_fill_and_are_those_of_the_full_scores(keep_seen, every):
    scorer, task, _ = fitted("habit")
    rows = np.int32([-1, *range(150)])
    users, allowed = task.train.take(rows), np.arange(task.train.n_items) % every == 0
    scores = np.where(allowed, scorer.scores(users, rows), -np.inf)
    if not keep_seen:
        scores[users.entry_rows(), users.items] = -np.inf
    for k in (3, 250):
        order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        best = np.take_along_axis(scores, order, 1)
        found = top_k(scorer, users, rows, k, keep_seen=keep_seen, allowed=allowed, threads=2)
        assert_array_equal(found, (np.where(best > -np.inf, order, -1), best))


def test_reasons_add_up_to_the_score_and_name_the_habit():
    scorer, task, _ = fitted("habit")
    items, leading = np.arange(task.train.n_items), []
    for row in range(-1, 20):
        user = task.train.take(np.int32([row]))
        words, parts, bias = scorer.reasons(user, row, items)
        scores = scorer.scores(user, np.int32([row]))[0]
        assert_allclose(parts.sum(axis=1) + bias, scores, atol=1e-4)
        assert "fill the list" in words[parts[scores.argmin()].argmax()]
        leading.append(words[parts[scores.argmax()].argmax()])
    assert sum("the user cho" in words for words in leading) > 15


def test_an_items_reasons_do_not_depend_on_its_place_in_the_list():
    scorer, task, _ = fitted("habit")
    user, items = task.train.take(np.int32([0])), np.arange(task.train.n_items)
    forwards, backwards = (scorer.reasons(user, 0, order) for order in (items, items[::-1]))
    assert len(np.unique(forwards.parts[:, -1])) > 2  # those that only fill the list
    assert_allclose(backwards.parts[::-1], forwards.parts, atol=1e-9)


@pytest.mark.parametrize(
    "task_kind",
    [
        TaskKind(),
        TaskKind(True),
        TaskKind(True, None, True, True),
        TaskKind(horizon=Horizon.parse("1h")),
    ],
)
@pytest.mark.parametrize("rows", [[[0]], [[0, 1, 2]], [[0], [1], [2]], [[0, 1], [0, 1]]], ids=str)
def test_the_smallest_logs_fall_back_and_say_so(rows, task_kind):
    train = interactions(rows)
    scorer = fit(train, task_kind)
    assert np.isfinite(scorer.scores(train, np.arange(len(rows), dtype=np.int32))).all()
    assert scorer.remark().startswith("too little history")
    assert scorer.feature_importance() == {}


def test_the_fallback_is_the_simple_model_that_did_best(monkeypatch):
    monkeypatch.setattr(trainer, "FEWEST_USERS", 10**6)
    for signal, words in (("habit", "own items"), ("trend", "recent popularity")):
        log = timeline(signal, repeats="keep")
        assert fit(last_task(log).train, log.options.task_kind).remark().endswith(words)


@pytest.mark.parametrize("seed", range(3))
def test_with_few_users_it_stays_with_a_simple_model_that_learning_does_not_beat(monkeypatch, seed):
    monkeypatch.setattr(trainer, "PLENTY_OF_USERS", PLENTY_OF_USERS)
    log = timeline("habit", users=40, items=300, events=900, seed=seed, repeats="keep")
    task = last_task(log)
    scorer = fit(task.train, log.options.task_kind)
    assert scorer.remark().startswith("too little history")
    assert len(scorer.split_features) == 0
    monkeypatch.setattr(trainer, "PLENTY_OF_USERS", trainer.FEWEST_USERS)
    assert fit(task.train, log.options.task_kind).remark() == ""  # it had enough for a forest


def test_with_few_users_it_learns_all_the_same_where_no_simple_model_comes_close(monkeypatch):
    log = timeline("sequence", users=400, events=2400)
    view = last_task(log).train
    expected = fit(view, log.options.task_kind)
    monkeypatch.setattr(trainer, "PLENTY_OF_USERS", 10**6)
    assert_same(fit(view, log.options.task_kind), expected)
    assert expected.remark() == ""


def test_with_few_users_it_learns_where_popularity_is_the_best_simple_model(monkeypatch):
    monkeypatch.setattr(trainer, "PLENTY_OF_USERS", 10**6)
    log = timeline("trend", users=60, events=700)
    assert fit(last_task(log).train, log.options.task_kind).remark() == ""


def test_a_fit_can_be_stopped():
    stop = Event()
    stop.set()
    with pytest.raises(Cancelled):
        fit(last_task(timeline("trend")).train, TaskKind(), stop=stop)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    log = timeline("trend")
    with pytest.raises(ToccfError, match="pip install lightgbm"):
        fit(last_task(log).train, log.options.task_kind)


def test_a_missing_openmp_is_named(monkeypatch, tmp_path):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open it')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm")
    log = timeline("trend")
    with pytest.raises(ToccfError, match=r"libgomp\.so\.1.*apt install libgomp1"):
        fit(last_task(log).train, log.options.task_kind)
