"""Several files as one log: what they share, what they differ in, and what lies beside them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from data.logs import events_of, sample, workbook, zipped

from toccf_cli.errors import ToccfError

ROWS = pd.DataFrame(sample(size=120)).drop(columns="rating").sort_values("time")
EARLY, LATE = ROWS[:80], ROWS[80:]


def folder(files):
    for name, content in files.items():
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        Path("log", name).parent.mkdir(parents=True, exist_ok=True)
        Path("log", name).write_bytes(content.encode() if isinstance(content, str) else content)
    return "log"


@pytest.mark.parametrize("ties", ["hash", "file"])
def test_an_event_in_several_files_counts_once_and_copies_in_one_file_stay(prepare, ties):
    log = ROWS.iloc[sorted([*range(120), 5, 70, 70, 79])]
    # The first export stops between the two copies of an event.
    files = {"a.csv": log[:83], "b.csv": log[60:], "c.csv": log[70:100]}
    prepared = prepare(from_=folder(files), ties=ties)
    assert prepared.events() == events_of(log)
    assert prepared.dropped["also in an earlier file"] == 53
    assert prepared.fingerprint == prepare(log.to_csv(), ties=ties).fingerprint


def test_the_parts_of_a_given_split_keep_what_they_share(prepare):
    folder({"a.csv": ROWS, "b.csv": LATE})
    prepared = prepare(train="log/a.csv", test="log/b.csv", repeats="keep")
    assert prepared.manifest.parts["test"].events == len(LATE)


@pytest.mark.parametrize(
    ("early", "late"),
    [({}, {"note": "x"}), ({"Net": 3}, {"Gross": 4, "Tax": 1}), ({}, {"quantity": 2})],
)
def test_files_may_differ_in_spare_columns(prepare, early, late):
    files = {"a.csv": EARLY.assign(**early), "b.csv": LATE.assign(**late)}
    assert prepare(from_=folder(files)).events() == events_of(ROWS)


@pytest.mark.parametrize(("one", "two"), [("rating", "tag"), ("price", "review")])
def test_other_tables_with_users_and_items_are_not_mixed_in(prepare, one, two):
    files = {"a.csv": ROWS[::2].assign(**{one: 5}), "b.csv": ROWS[1::2].assign(**{two: "ok"})}
    with pytest.raises(ToccfError, match="have different columns"):
        prepare(from_=folder(files))
    assert prepare(from_=["log/a.csv", "log/b.csv"]).events() == events_of(ROWS)


ARRIVALS = {
    "week.zip": zipped({"week.csv": LATE.to_csv(index=False)}),
    "whole.zip": zipped({"whole.csv": ROWS.to_csv(index=False)}),
    "week.xlsx": workbook(Week=[list(LATE), *LATE.to_numpy().tolist()]),
    "log.csv.1": LATE,
}


@pytest.mark.parametrize("name", ARRIVALS)
def test_a_file_of_another_type_is_read_with_the_rest(prepare, name):
    prepared = prepare(from_=folder({"a.csv": EARLY, name: ARRIVALS[name]}), strict=True)
    assert prepared.events() == events_of(ROWS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("week.xls", b"\xd0\xcf\x11\xe0" + bytes(600), "an old or encrypted Excel file"),
        ("week.csv.zst", b"\x28\xb5\x2f\xfd" + bytes(9), "a Zstandard"),
        ("items.zip", zipped({"items.csv": "item,title\n7,Seven\n"}), "different columns"),
        ("week.export", LATE, "Left out 'week.export'"),
    ],
    ids=range(4),
)
def test_no_file_that_may_hold_events_is_left_out_in_silence(prepare, name, content, cause):
    with pytest.raises(ToccfError, match=cause):
        prepare(from_=folder({"a.csv": EARLY, "notes.md": "Hi", name: content}), strict=True)


@pytest.mark.parametrize(
    ("kind", "marker"),
    [
        ("Delta Lake", "_delta_log/00000000000000000000.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_a_table_whose_files_keep_deleted_rows_is_refused(prepare, kind, marker):
    files = {"table/data/part-0.csv": ROWS.to_csv(), f"table/{marker}": "{}"}
    folder(files)
    Path("log.zip").write_bytes(zipped(files))
    for source in ("log", "log/table", "log/table/data", "log/table/*/*.csv", "log.zip"):
        with pytest.raises(ToccfError, match=f"a table in {kind} format"):
            prepare(from_=source)
    assert prepare(from_="log/table/data/part-0.csv").events() == events_of(ROWS)


@pytest.mark.parametrize(("kind", "library"), [("an SQLite", sqlite3), ("a DuckDB", duckdb)])
def test_a_database_is_called_one(prepare, kind, library):
    with closing(library.connect("shop.db")) as database:
        database.execute("CREATE TABLE orders (item TEXT)")
    with pytest.raises(ToccfError, match="is a database; choose its rows with --table NAME"):
        prepare(from_="shop.db")
    Path("shop.zip").write_bytes(zipped({"shop.db": Path("shop.db").read_bytes()}))
    with pytest.raises(ToccfError, match=f"is {kind} database, .*give its own path"):
        prepare(from_="shop.zip")
