"""Signals are read apart from targets, and obey every cut."""

import numpy as np
import pandas as pd
import pytest
from signal_logs import START, browsing, prepared, write_log

import toccf_cli
from toccf_cli.data.interactions import DAY
from toccf_cli.data.options import DataOptions
from toccf_cli.data.periods import Period
from toccf_cli.data.signals import KIND
from toccf_cli.errors import ToccfError
from toccf_cli.workflows.prepare import prepare

ROWS = browsing()
SPLITS = [
    {"split": "paper", "valid_as": "refit"},
    {"split": "chronological", "ties": "file"},
    {"split": "chronological", "valid_as": "history", "window": 20},
    {"split": "chronological", "valid_from": "2022-02-10", "test_from": "2022-02-20", "k_core": 2},
    {"horizon": "7d", "repeats": "drop"},
    {"split": "last-out", "valid_as": "history"},
    {"split": "last-basket", "core": 2},
    {"split": "next-item", "test_until": "2022-02-25"},
]


def events_of(task):
    """Returns each truth user's events of all kinds, as (item, time, kind)."""
    seen, view = task.histories.with_signals.sequences, task.train.all_events
    names, items = view.kind_names[seen.columns[KIND]], view.item_ids[seen.items]
    rows = list(zip(items, seen.times, names, strict=True))
    bounds = zip(seen.indptr, seen.indptr[1:], strict=False)
    return {user: rows[a:b] for user, (a, b) in zip(task.truth.user_ids, bounds, strict=True)}


@pytest.mark.parametrize(
    "options", SPLITS, ids=lambda options: "-".join(map(str, options.values()))
)
def test_the_targets_are_as_under_where_and_no_signal_passes_a_cut(tmp_path, options):
    path = write_log(tmp_path, ROWS)
    both = prepared(path, "both", target="action=buy", **options)
    alone = prepared(path, "alone", where="action=buy", **options)
    for on in ("valid", "test"):
        task, plain = both.task(on), alone.task(on)
        assert task.train.key == plain.train.key != task.train.full_key
        assert sorted(task.truth.item_ids[task.truth.items]) == sorted(
            plain.truth.item_ids[plain.truth.items]
        )
        assert np.array_equal(task.histories.items, plain.histories.items)
        wide = task.train.all_events
        assert list(wide.item_ids[: task.train.n_items]) == list(task.train.item_ids)
        assert list(wide.user_ids[: task.train.n_users]) == list(task.train.user_ids)
        firsts = np.minimum.reduceat(task.truth.times, task.truth.indptr[:-1])
        signals = 0
        for first, events in zip(firsts, events_of(task).values(), strict=True):
            times = [time for _, time, kind in events if kind]
            assert max(times, default=0) < first
            signals += len(times)
        assert signals > task.truth.n_users
        if not both.options.task_kind.last_out:
            assert wide.as_events().times[wide.columns[KIND] > 0].max() < task.truth.times.min()


def test_a_history_has_exactly_the_events_before_the_cut(tmp_path):
    timeline = prepared(write_log(tmp_path, ROWS), "shop", target="action=buy").timeline()
    fitted, cut = START + 20 * DAY, START + 40 * DAY
    task = timeline.period_task(Period(cut, cut + 7 * DAY), timeline.before(fitted), fitted)
    known = {item for _, item, _, time in ROWS if time < fitted}
    assert set(task.train.candidate_ids) == known > set(task.train.item_ids)
    for user, events in events_of(task).items():
        expected = [
            (item, time, "" if kind == "buy" else kind)
            for who, item, kind, time in ROWS
            if who == user and time < cut and item in known
        ]
        assert sorted(events) == sorted(expected)
        assert [time for _, time, _ in events] == sorted(time for _, time, _ in events)


def test_the_audit_counts_each_kind_and_a_user_with_only_signals_is_warm(tmp_path):
    path = write_log(tmp_path, ROWS)
    manifest = prepared(path, "both", target="action=buy").manifest
    counts = {kind: sum(row[2] == kind for row in ROWS) for kind in ("view", "cart", "buy")}
    assert {kind.name: (kind.targets, kind.signals) for kind in manifest.kinds} == {
        "view": (0, counts["view"]),
        "cart": (0, counts["cart"]),
        "buy": (counts["buy"], 0),
    }
    alone = prepared(path, "alone", where="action=buy").manifest
    assert manifest.parts["valid"].cold_users < alone.parts["valid"].cold_users
    everything = prepared(path, "all", target="all")
    assert len(everything.timeline().events) == len(ROWS) and not everything.manifest.has_signals


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"several kinds of event: 'view' \(\d.*`--target action=buy`"),
        ({"target": "action=order"}, r"No event meets.*action holds 'view' \(\d.*'buy' \(\d"),
        ({"target": "deed=buy"}, "no column 'deed' for --target; its columns are 'user'"),
        ({"target": "action=Buy"}, "spelt 'buy'. Add `--target action=buy`"),
        ({"target": "action>3"}, "cannot be tested on the cell"),
        ({"event": "action"}, "also say which to predict"),
    ],
)
def test_a_target_that_cannot_be_right_is_refused(tmp_path, options, message):
    with pytest.raises(ToccfError, match=message):
        prepared(write_log(tmp_path, ROWS[:300]), "shop", **options)


def test_lower_ratings_are_signals_without_a_header(tmp_path):
    stars = {"view": 2, "cart": 4, "buy": 5}
    path = tmp_path / "ratings.dat"
    path.write_text("".join(f"{u}::{i}::{stars[k]}::{t // 10**6}\n" for u, i, k, t in ROWS))
    view = prepared(path, "films", target="rating>4").view("train")
    assert list(view.all_events.kind_names) == ["", "2", "4"]


def test_a_view_needs_no_quantity_and_many_values_are_one_kind(tmp_path):
    path = tmp_path / "log.csv"
    lines = (
        f"{u},{i},{t // 10**6},{int(k == 'buy')},{n % 90 + 100 * (k == 'buy')}\n"
        for n, (u, i, k, t) in enumerate(ROWS)
    )
    path.write_text("user,item,time,quantity,seconds\n" + "".join(lines))
    (kind,) = prepared(path, "shop", target="seconds>=100").manifest.kinds
    assert kind.name == "signal" and kind.targets + kind.signals == len(ROWS)
    with pytest.raises(ToccfError, match="may have 50 kinds"):
        prepared(path, "shop", target="quantity>0", event="seconds")


def test_a_frame_and_a_given_split_have_signals_too(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["user", "item", "kind", "time"])
    frame = frame.assign(time=pd.to_datetime(frame.time, unit="us"), paid=frame.kind == "buy")
    options = {"workdir": tmp_path / "toccf-work", "target": "paid=true", "event": "kind"}
    kinds = toccf_cli.prepare("frame", frame, **options)["kinds"]
    assert [kind["name"] for kind in kinds if kind["signals"]] == ["view", "cart"]
    train, test = (
        write_log(tmp_path, rows, name)
        for name, rows in (("a.csv", ROWS[:2000]), ("b.csv", ROWS[2000:]))
    )
    given = DataOptions(name="given", train=str(train), test=str(test), target=["action=buy"])
    assert prepare(given, tmp_path / "toccf-work").view("train").all_events.counts.sum() == 2000
