"""How the models use signals, against plain loops."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from signal_logs import START, browsing, prepared, write_log

from toccf_cli.data.interactions import DAY, Histories
from toccf_cli.data.periods import Period
from toccf_cli.data.tasks import FitData
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.models.base import Job
from toccf_cli.models.ranker import forest, signals, trainer
from toccf_cli.models.ranker.features import signal_features
from toccf_cli.models.registry import MODELS
from toccf_cli.models.settings import Setting
from toccf_cli.models.signal_weight import weighted_view
from toccf_cli.models.signal_words import describe_events
from toccf_cli.models.weights import pair_weights
from toccf_cli.store.scorer_files import read_scorer, write_scorer
from toccf_cli.store.trial_store import Trial, TrialStore

ROWS = browsing()
CUT = START + 50 * DAY
WEEK = Period(CUT, CUT + 7 * DAY)
WEIGHTED = [name for name, model in MODELS.items() if "signal_weight" in model.params.model_fields]


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(trainer, "FORESTS", 1)
    monkeypatch.setattr(forest, "ROUNDS", 10)


def week_of(folder, rows, name, **options):
    """Returns the timeline, and the task of the week from CUT."""
    dataset = prepared(write_log(folder, rows), name, horizon="7d", repeats="drop", **options)
    timeline = dataset.timeline()
    return timeline, timeline.period_task(WEEK, timeline.before(CUT))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return week_of(tmp_path_factory.mktemp("shop"), ROWS, "shop", target="action=buy")


@pytest.fixture(scope="module")
def purchases(tmp_path_factory):
    return week_of(tmp_path_factory.mktemp("shop"), ROWS, "shop", where="action=buy")


def fitted(name, timeline, view, **params):
    model = MODELS[name]
    job = Job(view, task_kind=timeline.options.task_kind)
    return next(model.fit([model.params(**params)], job)).scorer(0)


def listed(name, timeline, task, **params):
    lists = rank_task(fitted(name, timeline, task.train, **params), task, 5)
    return task.train.candidate_ids[lists]


@pytest.mark.parametrize(
    ("name", "params"), [("trending", {}), ("tsl", {}), ("bpr", {}), ("ranker", {"signals": False})]
)
def test_a_model_that_reads_no_signals_lists_as_on_the_targets(shop, purchases, name, params):
    assert_array_equal(listed(name, *shop, **params), listed(name, *purchases, **params))


def test_only_the_signals_before_a_cut_shape_its_lists(shop, tmp_path):
    kept = [row for row in ROWS if row[2] == "buy" or row[3] < CUT]
    added = [(user, f"new{item}", "zoom", time) for user, item, _, time in ROWS if time >= CUT]
    other = week_of(tmp_path, [*kept, *added, ("u1", "i1", "view", CUT)], "s", target="action=buy")
    for name, params in (("ranker", {}), ("recently-seen", {}), ("ease", {"signal_weight": 0.5})):
        assert_array_equal(listed(name, *shop, **params), listed(name, *other, **params))


def test_a_trial_covers_the_signals_only_if_it_reads_them(shop, purchases, tmp_path):
    def keys(kind, **params):
        store, setting = TrialStore(tmp_path, "0" * 8), Setting.of(kind, params)
        datas = (FitData(task.train, each.options.task_kind) for each, task in (shop, purchases))
        return {store.run_key(Trial(setting, data)) for data in datas}

    assert len(keys("tsl")) == len(keys("ranker", signals=False)) == 1
    assert len(keys("tsl", signal_weight=0.1)) == len(keys("ranker")) == 2


def test_recently_seen_orders_by_decayed_count_and_then_by_trend(shop):
    timeline, task = shop
    scores = fitted("recently-seen", timeline, task.train).scores(task.histories, task.train_rows)
    items, targets = list(task.train.candidate_ids), task.train.n_items
    for user, row in zip(task.truth.user_ids, scores, strict=True):
        events = [(item, time // DAY) for who, item, _, time in ROWS if who == user and time < CUT]
        counts = Counter()
        for item, day in events:
            counts[item] += 0.5 ** ((events[-1][1] - day) / 10)
        seen = [items.index(item) for item in counts]
        assert_allclose(row[seen], 1 + np.array([*counts.values()]), atol=1e-4)
        assert np.delete(row, seen).max() < 1
    trend = fitted("trending", timeline, task.train, half_life=10.0).bias
    assert_allclose(
        row[:targets][row[:targets] < 1] * 2 * trend.max(), trend[row[:targets] < 1], 1e-5
    )


def test_a_signal_weight_multiplies_the_papers_confidence(shop):
    view = weighted_view(shop[1].train.all_events, 0.25)
    weights = pair_weights(view, MODELS["tsl"].params())
    last = {}
    for user, item, kind, time in sorted(ROWS, key=lambda row: (row[2] == "buy", row[3])):
        if time < CUT:
            last[user, item] = 1 if kind == "buy" else 0.25, time // DAY
    today = max(day for _, day in last.values())
    pairs = zip(view.user_ids[view.entry_rows()], view.item_ids[view.items], strict=True)
    assert_allclose(weights, [last[p][0] / (1 + today - last[p][1]) for p in pairs])


@pytest.mark.parametrize("name", [*WEIGHTED, "ranker", "recently-seen"])
def test_a_model_with_signals_scores_every_candidate_and_can_be_saved(shop, name, tmp_path):
    timeline, task = shop
    params = {"signal_weight": 0.5} if name in WEIGHTED else {}
    scorer, users = fitted(name, timeline, task.train, **params), task.histories
    scores = scorer.scores(users, task.train_rows)
    assert scores.shape == (users.n_users, len(task.train.candidate_ids))
    only_signals = np.flatnonzero((users.lengths == 0) & (task.history_lengths > 0))
    cold = scorer.scores(Histories.empty(), np.array([-1], np.int32))
    assert (scores[only_signals] != cold).any()
    write_scorer(tmp_path / "scorer.npz", scorer)
    some = np.array([5, only_signals[0], 2])
    again = read_scorer(tmp_path / "scorer.npz").scores(users.take(some), task.train_rows[some])
    assert_array_equal(again, scores[some])
    scores[users.entry_rows(), users.items] = -np.inf
    assert_array_equal(rank_task(scorer, task, 5), np.argsort(-scores, 1, kind="stable")[:, :5])
    if name in WEIGHTED:
        lighter = fitted(name, timeline, task.train, signal_weight=0.1)
        assert (lighter.scores(users.take(some), task.train_rows[some]) != again).any()


def test_a_fit_with_a_signal_weight_continues_exactly(shop):
    task, model = shop[1], MODELS["tsl"]
    epochs = model.fit([model.params(signal_weight=0.5)], Job(task.train))
    first, second = (next(epochs).scorer(0) for _ in range(2))
    job = Job(task.train, epoch=1, start=[first])
    resumed = next(model.fit([model.params(signal_weight=0.5)], job)).scorer(0)
    assert_array_equal(resumed.parts[0].item_factors, second.parts[0].item_factors)


def test_ranker_learns_that_a_cart_leads_to_a_purchase(shop):
    timeline, task = shop
    scorers = [fitted("ranker", timeline, task.train, signals=use) for use in (True, False)]
    scorers.append(fitted("recently-seen", timeline, task.train))
    ranker, without, seen = (
        mean_metrics(rank_task(s, task, 5), task, [5])["ndcg@5"] for s in scorers
    )
    assert ranker > seen > 3 * without
    assert scorers[0].feature_importance()["signals"] > 0.5
    assert "signals" not in scorers[1].feature_importance()


def test_an_item_bought_since_the_fit_is_not_listed_again(shop):
    timeline, fit_time = shop[0], CUT - 6 * DAY
    task = timeline.period_task(WEEK, timeline.before(fit_time), fit_time)
    assert task.histories.activity.late_targets is not None
    bought = {(user, item) for user, item, kind, time in ROWS if kind == "buy" and time < CUT}
    for name in ("recently-seen", "ease"):
        lists = zip(task.truth.user_ids, listed(name, timeline, task), strict=True)
        assert not bought & {(user, item) for user, items in lists for item in items}


def test_the_rankers_signal_features_equal_plain_counts(shop):
    task, period = shop[1], 7 * DAY
    tables = signals.signal_tables(task.train, ["cart", "view"], period, last_out=False)
    users, ids = task.histories.take(np.arange(6)), task.train.candidate_ids
    every, starts = np.tile(np.arange(len(ids)), 6), np.arange(7) * len(ids)
    values = signals.UserSignals(tables, users, period, False).features(starts, every)
    features = dict(zip((f.name for f in signal_features(["cart", "view"])), values, strict=True))
    past, now = [row for row in ROWS if row[3] < CUT], task.train.all_events.now
    for name, kinds, half_life in (
        ("seen 1/4", ("view", "cart"), 0.25),
        ("events 3/2", ("view", "cart", "buy"), 1.5),
        ("cart 8", ("cart",), 8),
        ("view 3/2", ("view",), 1.5),
    ):
        counts = Counter()
        for user, item, kind, time in past:
            counts[user, item] += (kind in kinds) * 0.5 ** ((now - time) / period / half_life)
        expected = [counts[user, item] for user in task.truth.user_ids[:6] for item in ids]
        assert_allclose(
            features[name], np.log1p(np.array(expected) / signals.NEGLIGIBLE_COUNT), atol=1e-5
        )


def test_the_targets_that_follow_signals_equal_a_plain_loop(shop, monkeypatch):
    monkeypatch.setattr(signals, "FOLLOWERS", 1000)
    view = shop[1].train
    tables, events = signals.signal_tables(view, [], 7 * DAY, False), view.all_events.sequences
    kinds, expected = events.columns["kind"], np.zeros((len(view.candidate_ids),) * 2)
    for first, stop in zip(events.indptr, events.indptr[1:], strict=False):
        for here in (n for n in range(first, stop) if kinds[n] == 0):
            weight = 0.5 ** ((view.full_view.now - events.times[here]) / (7 * DAY) / 16)
            for there in range(max(first, here - 20), here):
                if kinds[there] and events.items[there] != events.items[here]:
                    expected[events.items[there], events.items[here]] += weight
    expected /= np.sqrt(np.bincount(events.items, kinds > 0) + 5)[:, None]
    found = np.zeros_like(expected)
    rows = np.repeat(np.arange(len(found)), np.diff(tables.follower_starts))
    found[rows, tables.followers] = tables.follower_weights
    assert_allclose(found, expected, rtol=1e-5)


def test_signals_are_put_into_words(tmp_path):
    rows = [("ann", "i1", "view", CUT - n * DAY) for n in (20, 3, 2)]
    rows += [("ann", "i2", "zoom", CUT - 40 * DAY), ("ann", "i2", "cart", CUT - 10 * DAY)]
    rows += [("ann", "i1", "buy", CUT)]
    task = week_of(tmp_path, [*ROWS, *rows], "shop", target="action=buy")[1]
    user = task.histories.take(np.flatnonzero(task.truth.user_ids == "ann")).with_signals
    items = [list(task.train.candidate_ids).index(item) for item in ("i1", "i2", "i3")]
    assert describe_events(user, items, task.train.kind_names, CUT) == [
        "viewed it twice this week",
        "put it in the cart once this month, and had the event 'zoom' with it once earlier",
        "",
    ]


@pytest.mark.parametrize("split", ["last-out", "next-item"])
def test_ranker_finds_the_next_purchase_among_the_signals(tmp_path, split):
    dataset = prepared(write_log(tmp_path, ROWS), "shop", target="action=buy", split=split)
    task = dataset.task("test")
    lists = rank_task(fitted("ranker", dataset.timeline(), task.train), task, 5)
    assert mean_metrics(lists, task, [5])["recall@5"] > 0.4
