"""One log, saved in many ways, gives one split or a message that names the cause."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from data.logs import ODD_IDS, START, Event, json_lines, sample, text

from toccf_cli.errors import ToccfError, UsageError

LOG = sample()
CSV = text(LOG)
LINES = CSV.splitlines(keepends=True)
RECBOLE = ("user_id:token", "item_id:token", "rating:float", "timestamp:float")


def inserted(line, extra):
    """The sample with `extra` as that line."""
    return "".join([*LINES[: line - 1], extra + "\n", *LINES[line - 1 :]])


FORMS = {
    "tabs": text(LOG, "\t"),
    "bars": text(LOG, "|"),
    "double colons": text(LOG, "::", header=None),
    "semicolons and decimal commas": text(LOG, ";").replace(".", ","),
    "quoted decimal commas": text(LOG, cell='"{}"'.format).replace(".", ","),
    "recbole": text(LOG, "\t", RECBOLE),
    "json lines": json_lines(LOG),
    "json array": pd.DataFrame(LOG).to_json(orient="records"),
    "indented json array": pd.DataFrame(LOG).to_json(orient="records", indent=2),
    "json array past a line's limit": json.dumps([e._asdict() | {"n": "x" * 8000} for e in LOG]),
    "a time twice": pd.DataFrame(LOG)
    .rename(columns={"time": "unixReviewTime"})
    .assign(reviewTime="11 15, 2023")
    .to_csv(),
    "aligned columns": text(LOG, " ", cell=lambda cell: f'"{cell}"'.rjust(22)),
    "aligned, without a header": text(LOG, "  ", None, cell=lambda cell: f'"{cell}"'.ljust(9)),
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "joined files with a bom each": "".join(["\ufeff", *LINES[:9], "\ufeff", *LINES[9:]]),
    "old mac line ends": CSV.replace("\n", "\r"),
    "mixed line ends": CSV.replace("\n", "\r\n", 40),
    "no last line end": CSV.rstrip(),
    "padding": text(LOG, cell="  {} ".format),
    "padding outside quotes": text(LOG, ", ", cell='"{}"'.format),
    "no-break padding": text(LOG, cell="{}\u00a0".format),
    "empty rows": inserted(5, "\n  \n,,,") + ",,,\n\n",
    "title": "Orders, November 2023\nExported by: shop\n\n" + CSV,
    "excel separator line": "sep=;\n" + text(LOG, ";"),
    "trailing separators": CSV.replace("\n", ",\n"),
    "no header": text(LOG, header=None),
    "shop names": text(LOG, header=("Customer ID", "StockCode", "Stars", "InvoiceDate")),
    "movielens names": text(LOG, header=("userId", "movieId", "RATING", "timestamp")),
    "pandas index": pd.DataFrame(LOG).to_csv(),
    "other column order": pd.DataFrame(LOG).iloc[:, ::-1].to_csv(index=False),
    "notes over two lines": pd.DataFrame(LOG).assign(note='a, "b"\nc').to_csv(index=False),
    "rows reversed": text(LOG[::-1]),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_resaved_log_gives_the_same_split(prepare, clean, form):
    assert prepare(FORMS[form], rating_above=4.0).fingerprint == clean


@pytest.mark.parametrize("ending", ["\n", "\r\n", ""])
def test_a_file_of_several_blocks_is_read_whole_and_left_as_it_was(prepare, ending):
    content = (CSV + "".join(LINES[1:]) * 700).removesuffix("\n") + ending
    prepared = prepare(content, repeats="keep")
    assert prepared.manifest.steps[0].left == 701 * len(LOG)
    assert (prepared.folder / "log.csv").read_bytes() == content.encode()


@pytest.mark.parametrize("late", ["\r\n", "\n\ufeff"])
def test_a_file_that_needs_changing_only_near_its_end_is_read_whole(prepare, late):
    content = CSV + "".join(LINES[1:]) * 400 + "".join(LINES[1:]).replace("\n", late, 9)
    assert prepare(content, repeats="keep").events() == sorted((*e[:2], e.time) for e in LOG * 402)


def test_the_clean_file_gives_its_own_events(prepare):
    prepared = prepare(CSV, rating_above=4.0)
    assert set(prepared.everything()) == {event[:2] for event in LOG if event.rating > 4}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_asked_for_and_then_read(prepare, clean, encoding):
    with pytest.raises(ToccfError, match="--encoding"):
        prepare(CSV.encode(encoding))
    assert prepare(CSV.encode(encoding), rating_above=4.0, encoding=encoding).fingerprint == clean


@pytest.mark.parametrize("source", [["parts"], ["parts/*.csv"], ["parts/b.csv", "parts/a.csv"]])
def test_several_files_are_one_log(prepare, clean, source):
    Path("parts").mkdir()
    Path("parts/a.csv").write_text(text(LOG[:70]), "utf-8")
    Path("parts/b.csv").write_text(text(LOG[70:], ";"), "utf-8")
    Path("parts/README.txt").write_text("Two exports.")
    assert prepare(from_=source, rating_above=4.0).fingerprint == clean


def test_unlike_tables_in_a_folder_are_not_mixed(prepare):
    Path("parts").mkdir()
    Path("parts/a.csv").write_text(CSV, "utf-8")
    Path("parts/b.csv").write_text("item,title\n7,Seven\n")
    with pytest.raises(ToccfError, match=r"a\.csv and .*b\.csv have different columns"):
        prepare(from_="parts")
    with pytest.raises(UsageError, match="named twice"):
        prepare(from_=["parts/a.csv", "parts/a.*"])


FRAMES = {
    "pandas": lambda: pd.DataFrame(LOG),
    "pandas objects": lambda: pd.DataFrame(LOG).astype(object),
    "pandas categories and zones": lambda: (
        pd.DataFrame(LOG)
        .astype({"item": "category"})
        .assign(time=lambda f: pd.to_datetime(f.time, unit="s", utc=True).dt.tz_convert("Japan"))
    ),
    "pandas nanoseconds": lambda: pd.DataFrame(LOG).assign(
        time=lambda f: pd.to_datetime(f.time * 10**9)
    ),
    "polars": lambda: pl.DataFrame(LOG, orient="row").with_columns(
        pl.from_epoch("time"), pl.col("item").cast(pl.Categorical)
    ),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_gives_the_same_split(prepare, clean, kind):
    assert prepare(frame=FRAMES[kind](), rating_above=4.0).fingerprint == clean


def test_parquet_gives_the_same_split_unless_it_is_damaged(prepare, clean):
    FRAMES["polars"]().write_parquet("log.parquet")
    whole = Path("log.parquet").read_bytes()
    assert prepare(whole, rating_above=4.0).fingerprint == clean
    for broken in (whole[:-50], whole[:8] + b"\xff" * 400 + whole[408:]):
        with pytest.raises(ToccfError, match=r"log\.csv is truncated or damaged"):
            prepare(broken)


def test_whole_ids_that_pandas_made_floats_stay_whole(prepare):
    users = [17850, None, 12, 13, 14, 15]
    frame = pd.DataFrame({"user": users, "item": range(6), "time": range(START, START + 6)})
    prepared = prepare(frame=frame)
    assert {user for user, _ in prepared.everything()} == {"17850", "12", "13", "14", "15"}
    assert prepared.dropped["no user or no item"] == 1


@pytest.mark.parametrize("form", [lambda log: pd.DataFrame(log).to_csv(), json_lines])
def test_ids_come_back_exactly(prepare, form):
    ids = [*ODD_IDS, "null", "7.0", "a,b", 'say "hi"', "=1+1", "'); DROP TABLE kept; --", "図書"]
    log = [Event(user, ids[-n], 5, START + n) for n, user in enumerate(ids)]
    assert set(prepare(form(log)).everything()) == {event[:2] for event in log}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("copies", [1, 20_000])  # so that some block ends inside a cell
def test_ids_that_differ_in_their_line_break_stay_distinct(prepare, ending, copies):
    ids = ["a\nb", "a\r\nb", "a\rb", "a b", 'a"\r\n"b']
    rows = ['u,"{}",{}'.format(item.replace('"', '""'), START + n) for n, item in enumerate(ids)]
    prepared = prepare(ending.join(["user,item,time", *rows * copies]))
    assert prepared.everything() == {("u", t): (START + n, copies) for n, t in enumerate(ids)}


def test_inch_marks_do_not_hide_windows_line_ends(prepare, clean):
    content = CSV.replace("\n", ',12" mix\r\n')
    assert prepare(content, rating_above=4.0).fingerprint == clean


def test_columns_by_name_or_position(prepare, clean):
    content = text(LOG, header=("Kunde", "Artikel", "Note", "Datum"))
    with pytest.raises(ToccfError, match=r"'Kunde', 'Artikel'.*--user, --item with"):
        prepare(content)
    chosen = {"user": "kunde", "item": "2", "rating": "Note", "time": "4"}
    assert prepare(content, rating_above=4.0, **chosen).fingerprint == clean
    with pytest.raises(ToccfError, match=r"no column 'Kunden' for --user.*'Kunde' is nearest"):
        prepare(content, user="Kunden")
    with pytest.raises(UsageError, match="--user and --item name the same column"):
        prepare(content, user="1", item="Kunde")


def test_two_columns_that_could_fit_are_listed(prepare):
    with pytest.raises(ToccfError, match=r"'user_id' \(column 1\) or 'customer' .*--user"):
        prepare(text(LOG, header=("user_id", "item", "customer", "time")))


def test_an_own_log_is_not_filtered_by_rating_unless_asked(prepare):
    assert set(prepare(CSV).everything()) == {event[:2] for event in LOG}


def test_where_keeps_alternatives_and_warns_of_one_that_no_row_has(prepare):
    kinds = ["buy", "view", "cart", "view", "Buy"] * 30
    content = pd.DataFrame(LOG).assign(event=kinds).to_csv()
    with pytest.raises(ToccfError, match="drop 30 of the rows because their event is spelt 'Buy'"):
        prepare(content, where=["event=buy", "event=cart"])
    prepared = prepare(content, where=['event="buy"', "event=cart", "event=wish"])
    kept = {event[:2] for event, kind in zip(LOG, kinds, strict=True) if kind in ("buy", "cart")}
    assert set(prepared.everything()) == kept
    assert "No row has the event 'wish'" in prepared.manifest.warnings[0]
    with pytest.raises(ToccfError, match=r"None of the 150 rows.*event holds 'view', 'Buy'"):
        prepare(content, where="event=purchase")


def test_rows_without_an_id_or_a_rating_are_counted(prepare, clean):
    rows = [",7,5,", "1, ,5,", "1,7,,", "1,7,NA,", "1,7,NaN,"]
    prepared = prepare(CSV + "".join(f"{row}{START}\n" for row in rows), rating_above=4.0)
    assert prepared.fingerprint == clean
    assert (prepared.dropped["no user or no item"], prepared.dropped["no rating"]) == (2, 3)


BAD_ROWS = {
    "1,7": "fewer than the 4 fields",
    f"1,7,5,{START},x": "more than the 4 fields",
    f"1,7,good,{START}": "the rating 'good'",
    f"1,7,inf,{START}": "the rating 'inf'",
    f'1,7,"1,234",{START}': "the rating '1,234'",
    f'1,"Heroes" live,5,{START}': "a quote that is not closed",
    "1,7,5,": "no time",
    "1,7,5,soon": "the time 'soon'",
    f"1,7,5,{START}000": f"the time '{START}000'",
    "user,item,rating,time": "the time 'time'",
}


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_malformed_row_names_its_line_or_is_counted(prepare, clean, row):
    content = "A title\n\n" + inserted(40, "\n" + row)
    message = rf"log\.csv, line 43 has {BAD_ROWS[row]}.*--skip-bad-rows"
    with pytest.raises(ToccfError, match=message):
        prepare(content, rating_above=4.0)
    skipped = prepare(content, rating_above=4.0, skip_bad_rows=True)
    assert (skipped.fingerprint, skipped.dropped["malformed"]) == (clean, 1)


def test_line_numbers_count_the_lines_inside_a_cell(prepare):
    content = FORMS["notes over two lines"] + "1,7,5,soon,\n"
    with pytest.raises(ToccfError, match="line 302 has the time 'soon'"):
        prepare(content)


REFUSED = {
    "": "is empty",
    LINES[0]: "has no rows",
    "user\n1\n2\n": "single column",
    inserted(9, f'1,"7,5,{START}'): "line 9 has a quote that is not closed",
    "".join([*LINES[1:4], *LINES]): "line 1 looks like an event",
    "# export\n" + json_lines(LOG): "line 1 is not a JSON object",
    json_lines(LOG)[:-9]: "line 150 is not a JSON object",
    json.dumps([event._asdict() for event in LOG])[:-1] + ",": "JSON array that is cut off",
    json.dumps([event._asdict() for event in LOG] + [7]): "row 151 is not a JSON object",
    "".join(f"{event._asdict()}\n" for event in LOG): "holds Python literals",
    inserted(9, "1,7\0,5,1"): "NUL characters",
    text(LOG, header=("user", "item", "time")): "line 1 names 3 columns, but the rows below it",
    text(LOG[:2]): "only 2 events",
}


@pytest.mark.parametrize("content", REFUSED, ids=REFUSED.values())
def test_the_message_names_the_cause(prepare, content):
    with pytest.raises(ToccfError, match=REFUSED[content]):
        prepare(content)


@pytest.mark.parametrize("more_rows", [0, 600_000])  # within one read buffer, and past it
def test_an_open_quote_cannot_be_skipped_as_it_swallows_other_rows(prepare, more_rows):
    with pytest.raises(ToccfError, match="line 9 has a quote"):
        prepare(inserted(9, f'1,"7,5,{START}') + LINES[1] * more_rows, skip_bad_rows=True)


@pytest.mark.parametrize("last", [11, 30])
@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("skip", [False, True])
def test_rows_between_two_stray_quotes_are_refused(prepare, place, last, skip):
    rows = [line.rstrip().split(",") for line in LINES]
    for n, row in enumerate(rows):
        row.insert(place, {10: '"note', last: 'note"'}.get(n, "note"))
    with pytest.raises(ToccfError, match="line 11 has a stray quote"):
        prepare("".join(",".join(row) + "\n" for row in rows) + "\n\n", skip_bad_rows=skip)


def test_stray_quotes_in_two_columns_cannot_be_skipped_as_one_row(prepare):
    lines = ["x," + line.rstrip() + ",y\n" for line in LINES]
    lines[10], lines[30] = lines[10].replace(",y\n", ',"y\n'), 'x"' + lines[30][1:]
    with pytest.raises(ToccfError, match="line 11 has a quote"):
        prepare("".join(lines), skip_bad_rows=True)


def test_a_cell_of_several_lines_is_no_stray_quote(prepare, clean):
    review = "Good.\nWarm, soft, big, red, 100000, new.\nIt is, so, so, so, so, nice."
    prepared = prepare(pd.DataFrame(LOG).assign(review=review).to_csv(), rating_above=4.0)
    assert prepared.fingerprint == clean
    dated = pd.DataFrame(LOG)[["time", "user", "item", "rating"]]
    dated.insert(0, "review", f"Good.\nBought at,{START}")
    assert prepare(dated.to_csv(index=False), rating_above=4.0).fingerprint == clean
    assert "300 of the lines" in str(prepared.manifest.inferred)
    assert "quoted" not in str(prepare(FORMS["padding outside quotes"] + "\n\n").manifest.inferred)


def test_numbered_columns_go_by_name_alone(prepare, clean):
    frame = pd.DataFrame(map(tuple, LOG))
    chosen = {"user": "0", "item": "1", "rating": "2", "time": "3"}
    assert prepare(frame=frame, rating_above=4.0, **chosen).fingerprint == clean
    with pytest.raises(ToccfError, match="no column '4' for --time; its columns are '0'"):
        prepare(frame=frame, user="1", item="2", time="4")


def test_true_and_false_are_ratings(prepare, clean):
    frame = pd.DataFrame(LOG).assign(rating=lambda f: f.rating > 4)
    assert prepare(frame=frame, rating_above=0.0).fingerprint == clean
