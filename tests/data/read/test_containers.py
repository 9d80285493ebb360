"""Workbooks, folders of parts and Parquet's types give the events that plain text gives."""

from datetime import UTC, datetime
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from arro3.core import Array, DataType, Table
from arro3.io import write_parquet
from data.logs import DAY, HEADER, START, sample, text, workbook, written, zipped
from data.read.side_files import items, read_ids

from toccf_cli.data.read.catalogs import read_titles
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.store.prepared_data import read_timeline

LOG = sample()


def as_cells(events):
    """Items that look like numbers are numbers, and times are dates, as Excel makes them."""
    return [HEADER] + [
        (
            event.user,
            int(event.item) if len(event.item) == 2 and event.item.isdigit() else event.item,
            event.rating,
            datetime.fromtimestamp(event.time, UTC),
        )
        for event in events
    ]


BOOK = workbook(Orders=as_cells(LOG))
WORKBOOKS = {
    "plain": BOOK,
    "zipped": zipped({"Online shop.xlsx": BOOK}),
    "beside its export": zipped({"log.xlsx": BOOK, "log.csv": text(LOG)}),
    "an empty and a hidden sheet": workbook(Empty=[], Orders=as_cells(LOG), hidden=[[1, 2]]),
    "a sheet of notes": workbook(About=[["Exported", "today"]], Orders=as_cells(LOG)),
    "a title and a note": workbook((3, 1), [("A1", "Orders"), ("H9", "hm")], Orders=as_cells(LOG)),
    "no header": workbook((1, 1), Orders=as_cells(LOG)[1:]),
}


@pytest.mark.parametrize("form", WORKBOOKS)
def test_a_workbook_gives_the_same_split(prepare, clean, form):
    assert prepare(WORKBOOKS[form], rating_above=4.0).fingerprint == clean


def test_sheets_are_chosen_by_name(prepare, clean):
    book = workbook(Notes=[["Exported"]], Early=as_cells(LOG[:70]), Late=as_cells(LOG[70:]))
    with pytest.raises(ToccfError, match=r"sheets 'Notes', 'Early', 'Late'; .* --sheet"):
        prepare(book)
    assert prepare(book, sheet=["early", "Late"], rating_above=4.0).fingerprint == clean
    with pytest.raises(ToccfError, match=r"no sheet 'Lat'.*'Late' is nearest"):
        prepare(book, sheet="Lat")
    with pytest.raises(UsageError, match="--sheet does not apply"):
        prepare(text(LOG), sheet="Late")


def test_a_workbook_s_fault_is_placed_in_its_row(prepare):
    book = workbook((2, 0), [("D40", "soon"), ("B9", "two\nlines")], Orders=as_cells(LOG))
    with pytest.raises(ToccfError, match=r"sheet 'Orders' of .*, row 40 has the time 'soon'"):
        prepare(book)


@pytest.mark.parametrize(
    ("book", "cause"),
    [
        (workbook(cells=[("XFD1048576", 1)], Orders=as_cells(LOG)), "reaches column 16,384"),
        (workbook(cells=[("AZ1000000", 1)], Orders=as_cells(LOG)), "and row 1,000,000"),
        (zipped({"xl/workbook.xml": bytes(90 << 20)}), "expands to over 200 times"),
        (zipped({"xl/workbook.xml": "<"}), "damaged"),
        (BOOK[:-300], "damaged"),
        (workbook(Orders=[]), "is empty"),
    ],
    ids=range(6),
)
def test_a_workbook_that_cannot_be_read_is_refused(prepare, book, cause):
    with pytest.raises(ToccfError, match=cause):
        prepare(book)


def test_side_files_may_be_workbooks(tmp_path):
    path = tmp_path / "items.xlsx"
    path.write_bytes(workbook(Items=[("sku", "name"), (17850, "Mug"), ("007", 'A "cup"')]))
    assert read_titles(path, items("17850", "007")) == {"17850": "Mug", "007": 'A "cup"'}
    assert read_ids(path, "17850", "007") == ["17850", "007"]
    path.write_bytes(workbook(Items=[("sku",), (17850,), ('12" mix',)]))
    assert read_ids(path, "17850") == ["17850", '12" mix']


@pytest.mark.parametrize("source", ["out", "out/[p_][aS]*"])
def test_a_job_s_empty_parts_and_markers_are_passed_over(prepare, clean, source):
    parts = {"part-0": "", "part-1": text(LOG[:70]), "part-2": text([]), "part-3": text(LOG[70:])}
    parts |= {"_SUCCESS": "", ".part-1.crc": "crc", "_temporary/0/part-1": text(LOG[:9])}
    for name, content in parts.items():
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_text(content, "utf-8")
    assert prepare(from_=source, rating_above=4.0).fingerprint == clean


@pytest.mark.parametrize(
    ("folder", "options"),
    [
        ("date=%Y-%m-%d", {}),
        ("shop=a%%20b/sold=%Y%m%d", {"time": "sold", "where": "shop=a b"}),
        ("year=%Y/month=%-m/day=%-d", {}),
        ("%Y-%m-%d", {}),
    ],
)
def test_folders_date_their_files(prepare, folder, options):
    log = sample(size=40, step=DAY, steps=3)
    for day, rows in pd.DataFrame(log).groupby("time"):
        path = Path("out", written(day, folder), "part.csv")
        path.parent.mkdir(parents=True)
        rows[["user", "item"]].to_csv(path, index=False)
    assert prepare(from_="out", **options).fingerprint == prepare(text(log)).fingerprint


def test_a_file_s_own_times_come_before_its_folder_s(prepare, clean):
    Path("out/date=2001-01-01").mkdir(parents=True)
    Path("out/date=2001-01-01/part.csv").write_text(text(LOG), "utf-8")
    assert prepare(from_="out", rating_above=4.0).fingerprint == clean


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("zoned", [True, False])
def test_every_kind_of_parquet_time(prepare, clean, unit, zoned):
    times = pl.from_epoch("time").cast(pl.Datetime(unit, "UTC")).dt.convert_time_zone("Asia/Tokyo")
    frame = pl.DataFrame(LOG, orient="row")
    frame.with_columns(times if zoned else times.dt.replace_time_zone(None)).write_parquet("log")
    zone = {} if zoned else {"time_zone": "Asia/Tokyo"}
    assert prepare(from_="log", rating_above=4.0, **zone).fingerprint == clean


def numbers(texts, kind):
    return Array(texts, DataType.string()).cast(kind)


LONG = [str(10**44 + n) for n in range(6)]
PARQUET_IDS = {
    "bytes": (
        Array([bytes([250 + n]) for n in range(6)], DataType.binary()),
        [f"0x{250 + n:x}" for n in range(6)],
    ),
    "decimals": (numbers([*"01234", "100"], DataType.decimal128(38, 10)), [*"01234", "100"]),
    "long decimals": (numbers(LONG, DataType.decimal256(50, 0)), LONG),
    "long, with a scale": (numbers(LONG, DataType.decimal256(76, 20)), LONG),
    "unsigned": (
        Array(np.arange(2**64 - 7, 2**64 - 1, dtype=np.uint64)),
        [str(2**64 - 7 + n) for n in range(6)],
    ),
}


@pytest.mark.parametrize("kind", PARQUET_IDS)
def test_every_kind_of_parquet_id_is_exact(prepare, kind):
    users, expected = PARQUET_IDS[kind]
    times = Array(np.arange(START, START + 6)).cast(DataType.timestamp("s"))
    columns = {"user": users, "item": Array(np.arange(6)), "time": times}
    write_parquet(Table.from_pydict(columns), "log")
    events = {(user, str(n)): (START + n, 1) for n, user in enumerate(expected)}
    assert prepare(from_="log").everything() == events


def save_parquet(frame, path):
    duckdb.from_df(frame).write_parquet(path, row_group_size=len(frame) // 7)


def save_in_parts(frame, path):
    Path(path).mkdir()
    for n, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
        frame.iloc[rows].to_csv(
            f"{path}/part-{n}.csv.gz",
            index=False,
            compression={"method": "gzip", "compresslevel": 1},
        )


# Each file spans several of DuckDB's buffers or row groups, which its threads read side by side.
SAVERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "json lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json array": lambda frame, path: frame.to_json(path, orient="records"),
    "parquet": save_parquet,
    "parts": save_in_parts,
    "workbook": lambda frame, path: Path(path).write_bytes(
        workbook(Log=[list(frame)[:3], *frame.iloc[:, :3].to_numpy().tolist()])
    ),
}


@pytest.mark.parametrize("container", [*SAVERS, "frame", "filled down"])
def test_ties_keep_the_file_s_order(prepare, container):
    size = {"workbook": 500, "parquet": 300_000, "frame": 300_000}.get(container, 40_000)
    items = np.random.default_rng(0).permutation(size)
    note = "x" * (1000 if size == 40_000 else 1)
    frame = pd.DataFrame({"user": items % 50, "item": items, "time": START, "note": note})
    if container == "frame":
        prepared = prepare(frame=frame, ties="file")
    else:
        SAVERS.get(container, SAVERS["csv"])(frame, "log")
        options = {"fill_down": "user"} if container == "filled down" else {}
        prepared = prepare(from_="log", ties="file", **options)
    events = read_timeline(prepared.folder).events
    in_file_order = events.item_ids[events.items[np.argsort(events.places)]]
    assert (in_file_order.astype(int) == items).all()
