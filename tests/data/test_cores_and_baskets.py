"""The whole log's core and the split by baskets, against plain pandas."""

import numpy as np
import pandas as pd
import pytest
from data.logs import DAY, START, events_of

from toccf_cli.data.events import PARTS
from toccf_cli.errors import ToccfError
from toccf_cli.models.ranker.cuts import cuts_by_user
from toccf_cli.report.split_notes import split_notes
from toccf_cli.store.prepared_data import read_timeline


def pandas_core(frame, k):
    while True:
        enough = frame.groupby("user").item.transform("nunique") >= k
        enough &= frame.groupby("item").user.transform("nunique") >= k
        if enough.all():
            return frame
        frame = frame[enough]


def shop(size=900):
    """Some of a customer's orders fall on one day, and their numbers pass from 9 to 10."""
    rng = np.random.default_rng(0)
    users, items = ((top * rng.random(size) ** 2).astype(int) for top in (150, 120))
    orders = rng.integers(6, 13, size)
    times = START + orders // 3 * DAY
    return pd.DataFrame({"user": users, "item": items, "time": times, "invoice": orders})


def test_the_core_is_that_of_a_loop_and_tables_say_that_it_looks_ahead(prepare):
    frame = shop()
    prepared, core = prepare(frame=frame, core=4, repeats="keep"), pandas_core(frame, 4)
    assert 0 < len(core) < len(frame)
    assert prepared.events() == events_of(core)
    assert prepared.dropped["outside the whole log's 4-core"] == len(frame) - len(core)
    assert "--core 4 looks at the future" in " ".join(split_notes(prepared.manifest, "test"))


def test_signals_do_not_count_towards_the_core(prepare):
    frame = shop().assign(kind=np.tile(["buy", "buy", "view"], 300))
    prepared = prepare(frame=frame, core=3, target="kind=buy")
    core = pandas_core(frame[frame.kind == "buy"], 3)
    assert prepared.events() == events_of(core)
    signals = (frame.kind == "view") & frame.user.isin(core.user) & frame.item.isin(core.item)
    assert len(read_timeline(prepared.folder).signals) == signals.sum()


def test_an_empty_core_names_the_largest_that_is_not(prepare):
    largest = max(k for k in range(2, 12) if len(pandas_core(shop(), k)))
    with pytest.raises(ToccfError, match=f"leaves no event.*give --core {largest} or less"):
        prepare(frame=shop(), core=10**12)


def test_the_5_cores_of_real_logs(prepare, real_data):
    beauty = prepare(from_=str(real_data / "amazon-beauty/reviews.csv.gz"), core=5).manifest
    assert (beauty.users, beauty.items, beauty.steps[-1].left) == (22_363, 12_101, 198_502)
    path = real_data / "movietweetings/ratings.dat"
    frame = pd.read_csv(path, sep=":", header=None, dtype={2: str}, usecols=[0, 2, 6])
    core = pandas_core(frame.set_axis(["user", "item", "time"], axis=1), 5)
    assert prepare(from_=str(path), core=5).events() == events_of(core)


def targets_of(task):
    truth = task.truth
    return set(zip(truth.user_ids[truth.entry_rows()], truth.item_ids[truth.items], strict=True))


def pairs_of(frame):
    return set(zip(frame.user.astype(str), frame.item.astype(str), strict=True))


def with_places(frame, column):
    """Adds each order's place from its user's end, from 1, and the user's number of orders."""
    orders = frame.groupby("user")[column]
    return frame.assign(back=orders.rank("dense", ascending=False), n=orders.transform("nunique"))


@pytest.mark.parametrize("order", ["invoice", None])
@pytest.mark.parametrize("repeats", ["keep", "drop"])
def test_last_basket_holds_out_two_orders_and_the_ranker_cuts_the_next(prepare, order, repeats):
    frame = with_places(shop(), order or "time")
    prepared = prepare(frame=shop(), split="last-basket", order=order, repeats=repeats)
    timeline = read_timeline(prepared.folder)

    def expected(frame, back, fewest):
        held = frame.n >= fewest
        known = pairs_of(frame[~held | (frame.back > back)]) if repeats == "drop" else set()
        return pairs_of(frame[held & (frame.back == back)]) - known

    assert targets_of(timeline.split_task("test")) == expected(frame, 1, 3)
    assert targets_of(timeline.split_task("valid")) == expected(frame, 2, 3)
    assert set(prepared.manifest.parts) == set(PARTS)
    train = with_places(frame[(frame.n < 3) | (frame.back > 2)], order or "time")
    cuts = cuts_by_user(timeline.at("train").view, timeline.options.task_kind)
    assert len(cuts) == train.n.max() - 1
    for cut in cuts:
        assert targets_of(cut.task()) == expected(train, cut.number, cut.number + 1)


def test_a_log_without_orders_is_told_how_to_name_them(prepare):
    frame = shop().assign(time=lambda rows: START + rows.user * DAY)
    with pytest.raises(ToccfError, match=r"no user has three orders.*--order"):
        prepare(frame=frame, split="last-basket")
    assert prepare(frame=frame, split="last-basket", order="invoice").manifest.has_valid
    single = shop().assign(time=START + np.arange(900) * 3600)
    with pytest.raises(ToccfError, match=r"one event.*--order.*last-out"):
        prepare(frame=single, split="last-basket")
