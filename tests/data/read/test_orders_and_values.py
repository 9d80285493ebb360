"""The columns of --order, --value and --segment."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from data.logs import sample

from toccf_cli.data.events import Events, in_order
from toccf_cli.data.manifest import Step
from toccf_cli.data.options import DataOptions
from toccf_cli.data.orders import order_codes
from toccf_cli.data.read.amounts import products
from toccf_cli.data.read.database import session
from toccf_cli.data.read.histories import read_history
from toccf_cli.data.read.ingest import read_log
from toccf_cli.data.scoring_columns import column_keys
from toccf_cli.data.split import split_log
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.serving.fresh_events import FittedEvents, with_fresh_events

ROWS = pd.DataFrame(sample(size=60)).drop(columns="rating")
ROWS = ROWS.assign(Quantity=[1, 2, 3] * 20, Price="2.50", Land=["UK", "FR"] * 30, Bill=range(60))
SHOP = {"value": "Quantity * Price", "segment": "Land", "order": "Bill"}


@pytest.fixture
def read(tmp_path):
    def read(*frames, **options):
        for n, frame in enumerate(frames):
            frame.to_csv(tmp_path / f"{n}.csv", index=False)
        options = DataOptions(name="shop", from_=str(tmp_path / "*.csv"), ties="file", **options)
        with session() as (db, scratch):
            return read_log(db, scratch, options, None)

    return read


def numbers(cells, semicolons=False):
    return products(np.array(cells, object), ["Price"], semicolons).tolist()


def test_money_is_read_as_people_save_it(read):
    cells = {"€1,234.50": 1234.5, "1.234,50 €": 1234.5, "EUR 1\xa0234,5": 1234.5, "(12.50)": -12.5}
    cells |= {"1'234.50": 1234.5, "-€3": -3, "€-3": -3, "3-": -3, "12,-": 12, "1e-05": 1e-5}
    cells |= {"1,23,456.5": 123456.5, "0,125": 0.125, ".5": 0.5, "n/a": np.nan, "": np.nan}
    log = read(ROWS.assign(Price=[*cells, *["1"] * 45]), value="Price")
    np.testing.assert_array_equal(log.events.columns["value"][:15], list(cells.values()))
    assert any("empty for 2 of 60 events" in warning for warning in log.warnings)


def test_the_other_cells_settle_what_three_digits_mean():
    assert numbers(["1,234", "2.50"]) == numbers(["1.234", "2,50"]) == [1234, 2.5]
    assert numbers(["1,234", "2,50"]) == numbers(["1.234", "2.50"]) == [1.234, 2.5]
    assert numbers(["¥1,234", "¥980"]) == [1234, 980]
    assert numbers(["1.234"]) == numbers(["1,234"], semicolons=True) == [1.234]
    for cells in (["1,234", "7"], ["1.234 €", "7 €"], ["1.234", "2,50", "2.50"]):
        with pytest.raises(ToccfError, match=r"could be 1234 or 1\.234"):
            numbers(cells)


@pytest.mark.parametrize("cell", ["free", "€", "12%", "inf", "1,2,3", "10-20", "SKU12"])
def test_a_cell_that_is_no_amount_is_refused_with_its_line(read, cell):
    with pytest.raises(ToccfError, match=f"line 3 has '{cell}'"):
        read(ROWS.assign(Price=["1", cell] * 30), value="Quantity*Price")


def test_totals_that_would_be_wrong_are_refused_with_a_remedy_that_works(read):
    mixed = ROWS.assign(Price=["£2", "€3"] * 30)
    with pytest.raises(ToccfError, match="several currencies"):
        read(mixed, value="Price")
    assert set(read(mixed, value="Price", where="Land=UK").events.columns["value"]) == {2}
    gappy = ROWS.assign(Price=["2", ""] * 30)
    with pytest.raises(ToccfError, match=r"empty for 30 of 60 events.*--where 'Price!='"):
        read(gappy, value="Price")
    assert len(read(gappy, value="Price", where="Price!=").events) == 30
    with pytest.raises(ToccfError, match="no column 'Prize' for --value"):
        read(ROWS, value="Quantity*Prize")


def test_an_orders_total_on_each_line_is_refused_and_a_single_price_is_not(read):
    bills = ROWS.assign(Bill=ROWS.index // 2, user="u", item=[f"i{n % 12}" for n in range(60)])
    with pytest.raises(ToccfError, match="seems to be the order's total"):
        read(bills.assign(Price=10 + bills.Bill), value="Price", order="Bill")
    assert len(read(bills, value="Price", order="Bill").events) == 60


@pytest.mark.parametrize(("value", "price"), [("Quantity*Price", 2.5), ("Quantity", 1)])
def test_returns_are_dropped_though_the_quantity_is_in_the_value(read, value, price):
    events = read(ROWS.replace({"Quantity": {2: -2}}), value=value).events
    assert events.columns["value"].tolist() == [price, 3 * price] * 20


def test_an_event_with_a_new_price_or_segment_in_a_later_file_counts_once(read):
    events = read(ROWS, ROWS.assign(Price="9", Land="DE"), **SHOP).events
    assert events.columns["value"].tolist() == [2.5, 5, 7.5] * 20


def test_models_see_orders_and_neither_values_nor_segments(read):
    def view(**options):
        log = read(ROWS, split="chronological", repeats="keep", **options)
        steps = [Step(reason="read", dropped=0, left=60)]
        return split_log(log.events, log.options, steps).timeline.at("train").view

    assert view(value="Price", segment="Land").key == view().key != view(order="Bill").key
    fitted = view(**SHOP)
    assert list(fitted.columns) == list(fitted.labels) == ["order"]
    first = np.zeros(1, np.int32)
    histories, _ = with_fresh_events(
        FittedEvents(fitted), fitted.user_ids[:1], first, first, first, None
    )
    assert histories.sequences.columns["order"][-1] == -1


def test_the_order_of_the_rows_changes_no_key(read):
    twice = pd.concat([ROWS, ROWS.assign(Price="9", Land="DE", Bill=ROWS.Bill + 100)])
    one, other = (in_order(read(rows, **SHOP).events, 0) for rows in (twice, twice[::-1]))
    assert column_keys(one) == column_keys(other)
    assert View.of(one).key == View.of(other).key


def test_a_history_needs_none_of_the_columns():
    history = ROWS.drop(columns=["Quantity", "Land", "Bill"]).assign(Price="free")
    assert len(read_history(history, DataOptions(**SHOP))[0]) == 60


def test_an_order_is_a_users_events_with_one_name_or_else_at_one_time():
    users, times = np.array([1, 0, 0, 0, 0, 0, 0]), np.array([5, 7, 5, 5, 5, 3, 7])
    ids = np.array(["a", "b"], object)
    events = Events(users, users, times, users, ids, ids)
    assert order_codes(events).tolist() == [3, 2, 1, 1, 1, 0, 2]
    named = replace(
        events,
        columns={"order": np.array([2, 1, 1, 2, 0, 0, -1])},
        labels={"order": np.array(["", "10", "9"], object)},
    )
    assert order_codes(named).tolist() == [5, 3, 3, 2, 1, 0, 4]
    assert len(order_codes(named.select(users > 1))) == 0
