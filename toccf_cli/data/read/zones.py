"""Writes the SQL for time zones: the user's zone for local times, and zones written in a cell.

DuckDB converts named zones, such as Europe/London. Abbreviations and offsets are read here, because
DuckDB takes BST for Bangladesh and drops the minutes of UTC+05:30, and `zoneinfo` has no zone
called PST or CEST.
"""

import re

from toccf_cli.data.read.database import Database, fetch, literal
from toccf_cli.errors import UsageError, nearest

HOUR = 3_600_000_000  # microseconds
# Abbreviations by hours east of UTC. Those with two common meanings, such as BST, CST and IST,
# are left out.
ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    0: "UTC UT GMT Z WET",
    1: "CET WEST",
    2: "CEST EET SAST",
    3: "EEST",
    8: "HKT SGT AWST",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
OFFSETS = {name: hours for hours, names in ABBREVIATIONS.items() for name in names.split()}
ABBREVIATION = "[A-Za-z]{2,5}"
# Matches an offset such as +05:30. A zone name after it is ignored, since the offset is exact.
OFFSET = r"(?i)^(?:UTC|GMT)? ?([+-])([01]?\d)(?::?([0-5]\d))?(?: [a-z]+| ?\(.*\)|\[.*\])?$"


def checked_zone(db: Database, zone: str) -> str:
    """Returns the zone as `local_time` takes it, or refuses an unknown one."""
    if re.match(OFFSET, zone):
        return zone
    names = [name for name in fetch(db, "SELECT name FROM pg_timezone_names()")[0] if "/" in name]
    for name in ("UTC", *names):
        if name.lower() == zone.lower():
            return str(name)
    raise UsageError(
        f"--time-zone {zone!r} must be an area and a city, of which {nearest(zone, names)!r} is "
        "nearest, or an offset such as +05:30."
    )


def local_time(clock: str, zone: str | None) -> str:
    """Returns SQL that converts `clock`, a local time in `zone` as microseconds, to UTC."""
    if zone is None:
        return clock
    if re.match(OFFSET, zone):
        return f"(({clock}) - {_offset(literal(zone))})"
    return f"try(epoch_us(timezone({literal(zone)}, make_timestamp({clock}))))"


def zoned_time(clock: str, written: str, zone: str | None) -> str:
    """Returns SQL that converts `clock`, a local time, to UTC by the zone `written` after it.

    `clock` and `written` are SQL. If the written zone is empty or an unknown abbreviation, the
    user's `zone` applies.
    """
    shifts = [int(hours * HOUR) for hours in OFFSETS.values()]
    known = f"{shifts}[list_position({list(OFFSETS)}, upper(v.zone))]"
    unknown = f"regexp_full_match(v.zone, '{ABBREVIATION}')" if zone else "false"
    # The lambda names the two values. Written out at each use, DuckDB would compute them for every
    # row beforehand, even where a quicker reading of the time succeeds.
    return f"""list_transform([{{clock: {clock}, zone: {written}}}], lambda v: CASE
        WHEN v.zone = '' THEN {local_time("v.clock", zone)}
        WHEN regexp_full_match(v.zone, '\\w+/[\\w/+-]+') THEN epoch_us(try_cast(
            try(make_timestamp(v.clock))::VARCHAR || ' ' || v.zone AS TIMESTAMPTZ))
        ELSE coalesce(v.clock - coalesce({known}, {_offset("v.zone")}),
            CASE WHEN {unknown} THEN {local_time("v.clock", zone)} END) END)[1]"""


def _offset(written: str) -> str:
    """Returns SQL for an offset such as +05:30 in microseconds."""
    parts = f"regexp_extract({written}, '{OFFSET}', ['sign', 'hours', 'minutes'])"
    return f"""list_transform([{parts}], lambda o: try_cast(o.sign || '1' AS BIGINT)
        * (try_cast(o.hours AS BIGINT) * 60 + coalesce(try_cast(o.minutes AS BIGINT), 0))
        * {HOUR // 60})[1]"""


def unknown_zone(time: str) -> str | None:
    """Returns the abbreviation in a time, if it is one that needs --time-zone."""
    without_year = re.sub(r"(:\d\d \w+) \d{4}$", r"\1", time)
    found = re.search(rf"(?i)\d(?: ?[AP]M\b)?+ ?({ABBREVIATION})$", without_year)
    return found[1] if found and found[1].upper() not in OFFSETS else None
