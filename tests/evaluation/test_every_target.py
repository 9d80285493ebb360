"""`--targets every`: each prefix against plain Python, and what its lists may depend on."""

import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from commands import csv_rows
from data.logs import DAY, START, prepare_in, written
from models.fitting import fit
from numpy.testing import assert_allclose, assert_array_equal

from toccf_cli.data import prefixes
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.evaluation.results import Results
from toccf_cli.models.ages import position_weights
from toccf_cli.models.base import Job
from toccf_cli.models.markov import transition_matrix
from toccf_cli.models.ranker import cuts, forest, trainer
from toccf_cli.models.ranker import sessions as walks
from toccf_cli.models.registry import MODELS
from toccf_cli.store.prepared_data import read_timeline
from toccf_cli.store.scorer_files import read_scorer, write_scorer

CUT = START + 20 * DAY
TEST_FROM = written(CUT, "%Y-%m-%d")


def sessions(size=900):
    """Times are in whole hours and in the file's order. Some users and items come only later."""
    rng = np.random.default_rng(0)
    times = np.sort(START + rng.integers(30 * 24, size=size) * 3600)
    late = np.where(times < CUT, 1, 1.2)
    users, items = ((top * late * rng.random(size) ** 3).astype(int) for top in (60, 40))
    # An item that is neither in training nor ever a target starts one session.
    users[[700, 720]], items[700] = 999, 999
    return pd.DataFrame({"user": users.astype(str), "item": items.astype(str), "time": times})


def task_of(folder, frame, **options):
    given = {"targets": "every", "test_from": TEST_FROM, "ties": "file", "repeats": "keep"}
    return read_timeline(prepare_in(folder, frame=frame, **given | options).folder).split_task(
        "test"
    )


def naive_prefixes(frame, keep_repeats):
    """Each list's name, with its target and the (item, time) of all events before it."""
    found = {}
    for user, rows in frame.groupby("user"):
        events = list(zip(rows.item, rows.time, strict=True))
        for place, (item, time) in enumerate(events):
            if place and time >= CUT and (keep_repeats or item not in dict(events[:place])):
                found[f"{user}#{place + 1}"] = item, events[:place]
    return found


def events_in(rows, row, item_ids):
    entries = slice(*rows.indptr[row : row + 2])
    return list(zip(item_ids[rows.items[entries]], rows.times[entries] // 10**6, strict=True))


@pytest.mark.parametrize("step", [500, 4])
@pytest.mark.parametrize("repeats", ["keep", "drop"])
def test_each_event_is_predicted_from_those_before_it(tmp_path, monkeypatch, repeats, step):
    monkeypatch.setattr(prefixes, "STEP", step)
    monkeypatch.setattr(prefixes, "BLOCK_EVENTS", 300)
    task = task_of(tmp_path, sessions(), repeats=repeats)
    expected, ids, histories = (
        naive_prefixes(sessions(), repeats == "keep"),
        task.truth.item_ids,
        task.histories,
    )
    assert sorted(task.list_ids) == sorted(expected)
    lists, repeat_shares = rank_task(fit("pop", task.train), task, 5), []
    by_popularity = task.train.item_ids[np.argsort(-task.train.item_users, kind="stable")]
    for row, name in enumerate(task.list_ids):
        target, before = expected[name]
        known = [event for event in before if event[0] in task.train.item_ids]
        shown = known[max(0, len(known) // step - 1) * step :]
        assert ids[task.truth.items[row]] == target
        assert events_in(histories.sequences, row, ids) == shown
        assert dict(events_in(histories, row, ids)) == dict(shown)
        counts = histories.counts[slice(*histories.indptr[row : row + 2])]
        assert sorted(counts) == sorted(Counter(item for item, _ in shown).values())
        best = [item for item in by_popularity if repeats == "keep" or item not in dict(known)][:5]
        assert ids[lists[row][lists[row] >= 0]].tolist() == best
        repeat_shares.append(sum(item in dict(known) for item in best) / max(1, len(best)))
    measured = mean_metrics(lists, task, [5], ["repeat-share"])["repeat-share@5"]
    assert measured == pytest.approx(np.mean(repeat_shares))


def with_views(frame):
    return frame.assign(kind=np.where(np.arange(len(frame)) % 3, "buy", "view"))


def test_a_history_has_the_signals_that_are_strictly_earlier(tmp_path):
    frame = with_views(sessions())
    task = task_of(tmp_path, frame, target="kind=buy")
    known = frame[frame.item.isin(task.train.full_view.item_ids)]
    direct, by_activity = task.histories.with_signals, task.histories.activity.histories
    buys = frame[frame.kind == "buy"]
    views_first = 0
    for row, (user, number) in enumerate(zip(task.truth.user_ids, task.event_numbers, strict=True)):
        target, theirs = buys[buys.user == user].iloc[number - 1], known[known.user == user]
        is_earlier = np.where(
            theirs.kind == "buy", theirs.index < target.name, theirs.time < target.time
        )
        expected = sorted(zip(theirs.item[is_earlier], theirs.time[is_earlier], strict=True))
        for histories in (direct, by_activity):
            assert sorted(events_in(histories.sequences, row, task.truth.item_ids)) == expected
        views_first += number == 1
    assert views_first


@pytest.mark.parametrize("target", [[], ["kind=buy"]], ids=["targets", "signals"])
def test_no_list_depends_on_its_target_or_on_later_events(tmp_path, monkeypatch, target):
    monkeypatch.setattr(cuts, "MOST_CUTS", 4)
    monkeypatch.setattr(forest, "ROUNDS", 2)
    for name in ("FORESTS", "FEWEST_USERS", "PLENTY_OF_USERS"):  # so that one forest grows
        monkeypatch.setattr(trainer, name, 1)
    frame = with_views(sessions()) if target else sessions()
    changed, turn = frame.copy(), 751
    changed.loc[turn:, "item"] = frame.item[turn:].to_numpy()[::-1]
    changed.loc[turn + 1 :, "time"] += 3 * DAY
    one, other = (task_of(tmp_path, log, target=target) for log in (frame, changed[:850]))
    scored = frame[: turn + 1].query("kind == 'buy'" if target else "time > 0")
    names = set(scored.user + "#" + (scored.groupby("user").cumcount() + 1).astype(str))
    kind = cuts.TaskKind(next_event=True, keep_repeats=True, every_target=True)
    for model in ("buy-again", "recently-seen", "markov", "sknn", "tifu-knn", "ranker"):
        found = []
        for task in (one, other):
            job = Job(task.train, task_kind=kind)
            scorer = next(MODELS[model].fit([MODELS[model].params()], job)).scorer(0)
            lists = zip(task.list_ids, rank_task(scorer, task, 8).tolist(), strict=True)
            found.append({name: items for name, items in lists if name in names})
        assert len(found[0]) > 50
        assert found[0] == found[1], model
    assert len(scorer.values)


@pytest.mark.parametrize("method", ["bootstrap", "student"])
def test_copies_of_a_users_targets_add_no_certainty(tmp_path, method):
    task = task_of(tmp_path, sessions())
    lists = {name: rank_task(fit(name, task.train), task, 5) for name in ("pop", "buy-again")}
    found = []
    for copies in (1, 9):
        rows = np.repeat(np.arange(task.truth.n_users), copies)
        copied = {name: each[rows][None] for name, each in lists.items()}
        summary = Results.of(task.only(rows), copied, ["ndcg"], [5]).summary(method, baseline="pop")
        estimate = summary.estimates["all", "ndcg", 5]["pop"]
        assert summary.users["all"] == estimate.users == len(rows)
        assert estimate.low < estimate.value < estimate.high
        found.append(
            [estimate.low, estimate.high, summary.differences["all", "ndcg", 5]["buy-again"].p]
        )
    assert_allclose(*found)


def test_one_long_session_takes_memory_in_proportion(tmp_path, monkeypatch):
    monkeypatch.setattr(prefixes, "STEP", 20)
    monkeypatch.setattr(prefixes, "BLOCK_EVENTS", 20_000)
    peaks = []
    for size in (1000, 1000, 10_000):  # the first loads the kernels
        long = {"user": "bot", "item": np.arange(size) % 40, "time": CUT + np.arange(size)}
        task = task_of(tmp_path, pd.concat([sessions(), pd.DataFrame(long).astype({"item": str})]))
        tracemalloc.start()
        mean_metrics(rank_task(fit("markov", task.train), task, 5), task, [5], ["repeat-share"])
        assert task.key
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 12 * peaks[1]


def test_the_commands_count_targets_and_read_their_own_lists_back(toccf):
    sessions().to_csv("log.csv", index=False)
    dates = f"--valid-from {written(CUT - 4 * DAY, '%Y-%m-%d')} --test-from {TEST_FROM}"
    toccf(f"prepare log --from log.csv --targets every --ties file --repeats drop {dates}")
    toccf("tune -m sknn --values step_decay=0.5,0.9")
    assert "intervals resample whole users" in toccf("evaluate -m sknn --save-lists").stdout
    (saved,) = (toccf.workdir / "log" / "results").rglob("*sknn*.csv")
    assert "#" in csv_rows(saved.read_text())[0]["user"]
    toccf("evaluate -m sknn --lists", f"again={saved}")
    rows = [r for r in toccf.results("metrics.csv", "log") if r["group"] == "all"]
    ours, again = (
        [(r["users"], r["value"]) for r in rows if r["model"] == m] for m in ("sknn", "again")
    )
    assert_array_equal(ours, again)
    assert int(ours[0][0]) == len(naive_prefixes(sessions(), keep_repeats=False))
    assert "pop" in toccf("backtest -m pop -m trending --horizon 4d --folds 2").stdout


def test_repeats_within_a_day_are_kept_by_default(tmp_path):
    frame = sessions().assign(user=lambda rows: rows.user + "-" + (rows.time // DAY).astype(str))
    assert task_of(tmp_path, frame, repeats=None).keep_repeats


def test_what_has_no_prefixes_is_refused(tmp_path):
    with pytest.raises(UsageError, match="needs --split next-item"):
        task_of(tmp_path, sessions(), split="chronological")
    lone = sessions().assign(
        user=lambda rows: rows.user.where(rows.time < CUT, "u" + rows.index.astype(str))
    )
    with pytest.raises(ToccfError, match="nothing to predict"):
        task_of(tmp_path, lone)


def test_the_rankers_walk_equals_dense_products_and_survives_saving(tmp_path):
    task, model = task_of(tmp_path, sessions()), MODELS["ranker"]
    kind = cuts.TaskKind(next_event=True, keep_repeats=True, every_target=True)
    ranker = next(model.fit([model.params()], Job(task.train, task_kind=kind))).scorer(0)
    users, n_items = task.histories, task.train.n_items
    steps = transition_matrix(walks.TRANSITIONS, Job(task.train)).toarray()
    steps /= steps.sum(axis=1, keepdims=True)
    reached = [np.zeros((users.n_users, n_items))]
    reached[0][users.entry_rows(), users.items] = position_weights(users, walks.HISTORY_DECAY)
    for _ in range(3):
        reached.append(np.where(reached[-1] < walks.MIN_WALK_WEIGHT, 0, reached[-1]) @ steps)
    found = walks.SessionScores(ranker.sessions[0], ranker.walk, users)
    everything = np.arange(users.n_users + 1) * n_items, np.tile(np.arange(n_items), users.n_users)
    expected = np.log1p(np.reshape(reached, (4, -1)) / walks.MIN_WALK_WEIGHT)
    assert_allclose(found.features(*everything)[1:5], expected, atol=1e-4)

    write_scorer(tmp_path / "ranker.npz", ranker)
    loaded = read_scorer(tmp_path / "ranker.npz")
    assert_array_equal(*(each.scores(users, task.train_rows) for each in (ranker, loaded)))
    reasons = loaded.reasons(users.take(np.array([0])), -1, np.arange(3))
    assert "scored highly by similar sessions" in reasons.words
