"""Real logs, where they are at hand, against counts made with pandas or published by others."""

import pandas as pd
import pytest

from toccf_cli.errors import ToccfError


def check_against(prepared, log):
    """`log` has the positive events' user, item and Unix seconds."""
    log.columns = ["user", "item", "time"]
    assert set(prepared.everything()) == set(zip(log.user, log.item, strict=True))
    train = prepared.manifest.parts["train"]
    assert train.events == len(log) * 6 // 10
    assert pd.Timestamp(train.last).timestamp() == sorted(log.time.astype(int))[train.events - 1]


def test_ml_latest_small(prepare, real_data):
    folder = real_data / "ml-latest-small"
    log = pd.read_csv(folder / "ratings.csv", dtype={"userId": str, "movieId": str})
    prepared = prepare(name="ml-small", from_=str(folder))
    assert [step.left for step in prepared.manifest.steps[:2]] == [100_004, 22_818]
    check_against(prepared, log[log.rating > 4].drop(columns="rating"))


def test_movietweetings_keeps_its_leading_zeros(prepare, real_data):
    path = real_data / "movietweetings" / "ratings.dat"
    log = pd.read_csv(path, sep=":", header=None, dtype=str)
    assert log[2].str.startswith("0").any()
    check_against(
        prepare(from_=str(path), rating_above=7.0), log[log[4].astype(int) > 7][[0, 2, 6]]
    )


def test_online_retail_needs_no_flag(prepare, real_data):
    path = real_data / "online-retail" / "orders.csv.gz"
    prepared = prepare(from_=str(path))
    assert prepared.dropped["no user or no item"] == 135_080
    log = pd.read_csv(path, dtype=str).dropna(subset="CustomerID")
    log = log[log.Quantity.astype(int) > 0]
    seconds = pd.to_datetime(log.InvoiceDate).dt.as_unit("s").astype(int)
    check_against(prepared, log[["CustomerID", "StockCode"]].assign(time=seconds))


@pytest.mark.parametrize(
    ("file", "where", "events"),
    [
        ("amazon-beauty/reviews.csv.gz", [], 198_502),
        ("tafeng/baskets.csv.gz", [], 571_933),
        ("diginetica/views.csv.gz", [], 982_961),
        ("tmall/events.csv.gz", ["action=buy"], 6_984),
        ("retailrocket/events.csv.gz", ["event=transaction"], 9_551),
    ],
)
def test_other_logs_need_only_to_say_which_kind_counts(prepare, real_data, file, where, events):
    if where:
        with pytest.raises(ToccfError, match=f"`--where {where[0]}`"):
            prepare(from_=str(real_data / file))
    assert len(prepare(from_=str(real_data / file), where=where).events()) == events


def test_movielens_100k(prepare, ml100k):
    assert prepare(name="ml100k", from_=str(ml100k)).manifest.steps[1].left == 21_201
    files = {"train": str(ml100k / "u1.base"), "test": str(ml100k / "u1.test")}
    train, test = prepare(name="ml100k", rating_above=3.0, **files).manifest.parts.values()
    assert (train.pairs, test.pairs, test.warm_users, test.cold_users) == (44_140, 11_235, 456, 0)
