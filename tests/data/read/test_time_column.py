"""The time is found by its cells where no name gives it away, and may stand in two columns."""

import pandas as pd
import pytest
from data.logs import DAY, events_of, sample, written

from toccf_cli.errors import ToccfError

ROWS = pd.DataFrame(sample(size=120)).drop(columns="rating")
IDS = ROWS[["user", "item"]]


def times(pattern):
    return [written(time, pattern) for time in ROWS.time]


COLUMNS = {
    "date_created": times("%Y-%m-%d %H:%M:%S"),
    "TRANSACTION_DT": times("%m/%d/%Y %H:%M"),
    "last_watch_dt": times("%d %b %Y %H:%M"),
    "utcTimestamp": times("%a %b %d %H:%M:%S +0000 %Y"),
    "showTime": ROWS.time * 1000,
    "stored": pd.to_datetime(ROWS.time, unit="s"),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_the_only_column_of_dates_is_the_time(prepare, name):
    others = {"order_id": ROWS.time + 5, "title": "May 12 Street (1995)", "version": "1.2.10.4"}
    prepared = prepare(frame=IDS.assign(**others, **{name: COLUMNS[name]}))
    assert prepared.events() == events_of(ROWS)
    assert prepared.manifest.options.time == name


def test_a_log_without_dates_is_refused(prepare):
    with pytest.raises(ToccfError, match="none is clearly the time"):
        prepare(IDS.assign(price=ROWS.index).to_csv())


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("name", ["date_created", "showTime"])
def test_without_a_header_the_time_may_be_any_column(prepare, place, name):
    frame = IDS.assign(category=0)
    frame.insert(place, "time", COLUMNS[name])
    content = frame.to_csv(header=False, index=False)
    assert prepare(content).events() == events_of(ROWS)
    assert prepare(content, time=str(place + 1)).events() == events_of(ROWS)


@pytest.mark.parametrize(
    ("header", "date", "clock"),
    [
        (["Date", "Time"], "%Y-%m-%d", "%H:%M:%S"),
        (["Order Date", "Order Time"], "%m/%d/%Y", "%I:%M %p"),
        (["Datum", "Uhrzeit"], "%d.%m.%Y", "%H:%M"),
        (["date", "time"], "%Y%m%d", "%H:%M:%S"),
        (["date", "hour"], "%Y-%m-%d 00:00:00", "%H:%M"),
        (None, "%Y-%m-%d", "%H:%M"),
    ],
)
def test_a_date_and_a_time_of_day_are_joined(prepare, header, date, clock):
    frame = IDS.assign(date=times(date), clock=times(clock))
    content = frame.to_csv(index=False, header=bool(header) and ["user", "item", *header])
    prepared = prepare(content)
    assert prepared.events() == events_of(ROWS)
    assert prepared.manifest.options.time == "+".join(header or "34")
    assert prepare(content, time=prepared.manifest.options.time).events() == events_of(ROWS)


def test_a_duration_is_no_time_of_day_and_a_named_date_stands_alone(prepare):
    days = events_of(ROWS.assign(time=ROWS.time // DAY * DAY))
    frame = IDS.assign(date=times("%Y-%m-%d"))
    assert prepare(frame.assign(watch_time=times("%H:%M:%S")).to_csv()).events() == days
    assert prepare(frame.assign(time=times("%H:%M:%S")).to_csv(), time="date").events() == days
