"""Fresh events, merged with those that a model holds."""

import numpy as np
import pytest
from commands import csv_rows
from serving.shop import EVENTS, column, without_user, write_log

from toccf_cli.data.events import Events, in_order
from toccf_cli.data.interactions import DAY
from toccf_cli.data.view import View
from toccf_cli.serving.fresh_events import FittedEvents, with_fresh_events

START = 19_000 * DAY
YEAR_2099 = 4_070_908_800


def random_log(seed):
    """Many repeats and many ties, in time order."""
    rng = np.random.default_rng(seed)
    users, items = (rng.integers(n, size=400).astype(np.int32) for n in (8, 6))
    times = START + np.sort(rng.integers(20, size=400)) * DAY
    ids = (np.array([f"{role}{n}" for n in range(8)], object) for role in "ui")
    return Events(users, items, times, np.zeros(400, np.int8), *ids)


def merged(view, events, timed=True):
    users, items = (
        np.array([known.tolist().index(each) for each in given], np.int32)
        for known, given in (
            (view.user_ids, events.user_ids[events.users]),
            (view.item_ids, events.item_ids[events.items]),
        )
    )
    rows, times = np.arange(view.n_users), events.times if timed else None
    return with_fresh_events(FittedEvents(view), view.user_ids, rows, users, items, times)[0]


def arrays(histories):
    order = histories.sequences
    pairs = (histories.indptr, histories.items, histories.times, histories.counts)
    return [array.tolist() for array in (*pairs, order.indptr, order.items, order.times)]


@pytest.mark.parametrize("file_ties", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_an_overlapping_delivery_gives_the_histories_of_the_whole_log(seed, file_ties):
    log = random_log(seed)
    view = View.of(in_order(log.select(slice(300)), seed, file_ties))
    overlap = log.select(log.times >= log.times[200])
    assert arrays(merged(view, overlap)) == arrays(View.of(in_order(log, seed, file_ties)))


def test_events_without_times_follow_the_held_ones_in_the_order_given():
    log = random_log(1)
    view, fresh = View.of(in_order(log.select(slice(300)), 0)), log.select(slice(300, None))
    sequences = merged(view, fresh, timed=False).sequences
    for row, user in enumerate(view.user_ids):
        given = fresh.item_ids[fresh.items[fresh.user_ids[fresh.users] == user]]
        before, after = (each.take(np.array([row])) for each in (view.sequences, sequences))
        assert view.item_ids[after.items].tolist() == [*view.item_ids[before.items], *given]
        assert after.times.tolist() == [*before.times, *[view.now] * len(given)]


def test_a_file_without_times_is_read_in_its_own_order(shop):
    def listed(*items):
        rows = "".join(f"new,{item}\n" for item in items)
        return shop("recommend -m markov --history -", stdin=f"user,item\n{rows}").stdout

    dated = "user,item,time\nnew,NA,1707000000\nnew,7,1707000001\n"
    assert listed("NA", "7") == shop("recommend -m markov --history -", stdin=dated).stdout
    assert listed("7", "NA") != listed("NA", "7")


def test_a_history_that_the_model_holds_changes_no_list(toccf, tmp_path):
    log = write_log(tmp_path / "log.csv")
    toccf("prepare shop --repeats keep --from", log)
    toccf("train --final -m buy-again")
    plain = toccf("recommend").stdout
    again = toccf("recommend --history", log)
    assert again.stdout == plain
    assert f"{len(EVENTS)} of the {len(EVENTS)} history events are in the model" in again.stderr
    user, item, time = EVENTS[0]
    later = write_log(tmp_path / "later.csv", [(user, item, time), (user, item, time + 1)])
    before, after = (
        float(next(row["score"] for row in rows if row["item"] == item))
        for rows in (
            toccf.rows("recommend -k 99 --user", user),
            toccf.rows("recommend -k 99 --history", later),
        )
    )
    assert after == pytest.approx(before + 1)


def test_a_stray_future_time_leaves_the_rest_of_a_history_its_weight(shop, tmp_path):
    now = max(time for _, _, time in EVENTS)
    stray, timely = (
        write_log(tmp_path / f"{time}.csv", [("NA", "item29", time)]) for time in (YEAR_2099, now)
    )
    assert "up to 2099-01-01" in shop("recommend -m ease --history", stray).stderr
    rows = [shop.rows("recommend -m ease --history", path) for path in (stray, timely)]
    assert without_user(rows[0]) == without_user(rows[1])
    assert "item29" not in column(rows[0], "item")


def test_times_far_in_the_future_keep_their_order(shop, tmp_path):
    events = [("new", "NA", YEAR_2099), ("new", "7", YEAR_2099 + 86_400)]
    forwards, backwards = (
        shop.rows("recommend -m markov --history", write_log(tmp_path / "h.csv", events[::step]))
        for step in (1, -1)
    )
    untimed = shop("recommend -m markov --history -", stdin="user,item\nnew,NA\nnew,7\n")
    assert forwards == backwards == csv_rows(untimed.stdout)
