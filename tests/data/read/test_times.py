import json
import os
import subprocess
from datetime import timedelta, timezone
from functools import partial
from pathlib import Path

import pytest
from commands import COMMAND
from data.logs import DAY, START, Event, sample, text, written

from toccf_cli.errors import ToccfError, UsageError

LOG = sample()
INDIA = timezone(timedelta(hours=5, minutes=30))


def as_(pattern, **more):
    return partial(written, pattern=pattern, **more)


# How to write a time, and what `prepare` says that it found.
CLOCKS = {
    "float seconds": (lambda t: f"{t}.0", "seconds"),
    "milliseconds": (lambda t: t * 10**3, "milliseconds"),
    "microseconds": (lambda t: t * 10**6, "microseconds"),
    "nanoseconds": (lambda t: t * 10**9, "nanoseconds"),
    "float nanoseconds": (lambda t: repr(t * 1e9), "nanoseconds"),
    "iso": (as_("%Y-%m-%dT%H:%M:%S"), "year first"),
    "iso in utc": (as_("%Y-%m-%dT%H:%M:%S.000Z"), "year first"),
    "iso with a zone": (as_("%Y-%m-%dT%H:%M:%S+05:30", zone=INDIA), "year first"),
    "iso minutes with a zone": (as_("%Y-%m-%dT%H:%M+05:30", zone=INDIA), "year first"),
    "iso minutes in utc": (as_("%Y-%m-%dT%H:%MZ"), "year first"),
    "a zone after a space": (as_("%Y-%m-%d %H:%M:%S %z", zone=INDIA), "year first"),
    "a named zone": (as_("%Y-%m-%d %H:%M:%S UTC"), "year first"),
    "a decimal comma": (as_('"%Y-%m-%dT%H:%M:%S,000"'), "year first"),
    "no space before pm": (as_("%Y-%m-%d %I:%M%p"), "year first"),
    "slashes": (as_("%Y/%m/%d %H:%M"), "year first"),
    "compact": (as_("%Y%m%d%H%M%S"), "%Y%m%d%H%M%S"),
    "dots": (as_("%d.%m.%Y %H:%M"), "day-first"),
    "month first": (as_("%-m/%-d/%Y %-H:%M"), "month-first"),
    "twelve hours": (as_("%m/%d/%Y %I:%M:%S %p"), "month-first"),
    "an offset from utc": (as_("%Y-%m-%d %H:%M:%S UTC+05:30", zone=INDIA), "year first"),
    "an offset and a name": (as_("%Y-%m-%d %H:%M:%S +0000 UTC"), "year first"),
    "a place": (as_("%Y-%m-%d %H:%M:%S Asia/Kolkata", zone=INDIA), "year first"),
    "summer time": (as_("%m/%d/%Y %I:%M %p EDT", zone=timezone(timedelta(hours=-4))), "month"),
    "lower case": (as_("%Y-%m-%d %H:%M cest", zone=timezone(timedelta(hours=2))), "year first"),
    "the date command": (as_("%a %b %d %H:%M:%S JST %Y", zone=timezone(timedelta(hours=9))), "wo"),
    "compact in utc": (as_("%Y%m%dT%H%M%SZ"), "in words"),
    "words in gmt": (as_('"%a, %d %b %Y %H:%M:%S GMT"'), "in words"),
    "words": (as_("%d %b %Y %H:%M"), "in words"),
    "javascript": (as_("%a %b %d %Y %H:%M:%S GMT+0530 (India Standard Time)", zone=INDIA), "wo"),
    "a narrow space, in words": (as_('"%b %d, %Y, %-I:%M:%S\u202f%p"'), "in words"),
    "a narrow space, month first": (as_('"%-m/%-d/%Y, %-I:%M:%S\u202f%p"'), "month-first"),
    "a no-break space": (as_("%Y-%m-%d\u00a0%I:%M\u00a0%p"), "year first"),
    "at": (as_('"%B %d, %Y at %-I:%M\u202f%p"'), "in words"),
    "mail": (as_("%a %d %b %Y %H:%M:%S %z", zone=INDIA), "in words"),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_every_way_of_writing_times_gives_the_same_split(prepare, clean, clock):
    time, said = CLOCKS[clock]
    prepared = prepare(text(LOG, time=time), rating_above=4.0)
    assert prepared.fingerprint == clean
    assert any(note.startswith("Times are") and said in note for note in prepared.manifest.inferred)


def times_of(prepared):
    return sorted(time for time, _ in prepared.everything().values())


def one_each(times):
    return [Event("u", str(n), 5, time) for n, time in enumerate(times)]


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%d.%m.%Y", "%Y-%m-%d", "%B %d %Y"])
def test_a_date_is_its_midnight(prepare, pattern):
    days = [START + n * DAY for n in range(20)]
    assert times_of(prepare(text(one_each(days), time=as_(pattern)))) == days


@pytest.mark.parametrize("pattern", ["%Y-%m-%d %H", "%Y-%m-%dT%H", "%d.%m.%Y %H"])
def test_an_hour_needs_no_minutes(prepare, pattern):
    hours = [START + n * 7 * 3600 for n in range(20)]
    assert times_of(prepare(text(one_each(hours), time=as_(pattern)))) == hours


def test_neighbouring_seconds_keep_their_order(prepare):
    prepared = prepare(text(one_each(range(1_700_000_001, 1_700_000_006))), split="chronological")
    assert prepared.part("valid") == {("u", "3"): (1_700_000_004, 1)}
    assert prepared.part("test") == {("u", "4"): (1_700_000_005, 1)}


def test_dates_that_could_be_swapped_are_refused(prepare):
    march = [1_709_251_200 + n * DAY for n in range(12)]
    content = text(one_each(march), time=as_("%d/%m/%Y"))
    with pytest.raises(ToccfError, match=r"day-first or month-first; .*--time-format"):
        prepare(content)
    for told in ("day-first", "%d/%m/%Y"):
        assert times_of(prepare(content, time_format=told)) == march
    assert times_of(prepare(content, time_format="month-first"))[0] == 1_704_240_000  # 3 January


def test_one_late_row_settles_day_and_month(prepare):
    content = text(one_each(["01/02/2024"] * 3000 + ["13/02/2024"]))
    assert prepare(content).manifest.parts["train"].first == "2024-02-01T00:00:00Z"


def test_mixed_orders_and_impossible_dates_are_refused(prepare):
    with pytest.raises(ToccfError, match="put day and month in different orders"):
        prepare(text(one_each(["13/02/2024", "02/13/2024"] * 3)))
    for odd in ("2024-02-30", "2024-02-01 25:00:00", "2024-06-01 10:00:00 BST", "1700000000"):
        with pytest.raises(ToccfError, match=f"line 7 has the time '{odd}'"):
            prepare(text(one_each(["2024-02-01"] * 5 + [odd])))


NEWFOUNDLAND = timezone(-timedelta(hours=3, minutes=30))


@pytest.mark.parametrize("name", ["NST", "ART", "bst", "CST"])
@pytest.mark.parametrize("clock", ["%Y-%m-%d %H:%M:%S", "%d %b %Y %H:%M", "%H.%M on %Y/%j"])
def test_an_ambiguous_zone_must_be_named(prepare, clean, name, clock):
    content = text(LOG, time=as_(f"{clock} {name}", zone=NEWFOUNDLAND))
    options = {"time_format": f"{clock} %Z"} if " on " in clock else {}
    with pytest.raises(ToccfError, match=f"line 2 .* zone {name} is ambiguous.*--time-zone"):
        prepare(content, **options)
    told = prepare(content, rating_above=4.0, time_zone="America/St_Johns", **options)
    assert told.fingerprint == clean


def test_local_times_follow_their_zone_through_the_year(prepare):
    noons = ["2024-01-15 12:00:00", "2024-07-15 12:00", "2024-07-16T12:00Z", "2024-07-17 12:00 EST"]
    content = text(one_each([*noons, "2024-07-18"]))
    shifts = {"europe/berlin": [1, 2, 0, 0, 2], "-03:30": [-3.5, -3.5, 0, 0, -3.5]}
    utc = times_of(prepare(content))
    assert utc[3] - utc[2] == DAY + 5 * 3600
    for zone, hours in shifts.items():
        local = times_of(prepare(content, time_zone=zone))
        assert [(a - b) / 3600 for a, b in zip(utc, local, strict=True)] == hours
    with pytest.raises(UsageError, match="'Europe/Berlin' is nearest"):
        prepare(content, time_zone="Europe/Berlim")
    with pytest.raises(UsageError, match="--time-zone does not apply"):
        prepare(text(LOG), time_zone="Europe/Berlin")


def test_small_numbers_need_a_unit(prepare):
    content = text(one_each(range(1, 54)))
    with pytest.raises(ToccfError, match=r"too small to be dates.*--time-unit"):
        prepare(content)
    assert times_of(prepare(content, time_unit="weeks")) == [7 * DAY * n for n in range(1, 54)]


def test_spreadsheet_serial_dates(prepare, clean):
    content = text(LOG, time=lambda t: f"{t / DAY + 25_569:.10f}")
    with pytest.raises(ToccfError, match=r"--time-unit .*excel"):
        prepare(content)
    assert prepare(content, rating_above=4.0, time_unit="excel").fingerprint == clean


def test_times_that_a_spreadsheet_rounded_are_refused(prepare):
    with pytest.raises(ToccfError, match="rounded by a spreadsheet"):
        prepare(text(LOG, time=lambda t: f"{t * 1000:.2E}"))


def test_a_bad_pattern_is_a_usage_error(prepare):
    with pytest.raises(UsageError, match="not a valid pattern"):
        prepare(text(LOG), time_format="%Q")


def test_the_machine_s_zone_and_locale_change_nothing(tmp_path, clean):
    (tmp_path / "log.csv").write_text(text(LOG, time=as_("%Y-%m-%d %H:%M")), "utf-8")
    settings = {"TZ": "America/New_York", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONHASHSEED": "7"}
    words = ["prepare", "shop", "--from", "log.csv", "--rating-above", "4", "--workdir", "w"]
    subprocess.run([*COMMAND, *words], cwd=tmp_path, env=os.environ | settings, check=True)
    manifest = json.loads(Path(tmp_path, "w/shop/data/manifest.json").read_bytes())
    assert manifest["fingerprint"] == clean
