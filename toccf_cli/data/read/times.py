"""Finds how a column writes its times, and gives the SQL for them as microseconds since 1970.

A sample decides the format. A row in any other format gives NULL. Throughout, `zone` is the
time zone of the times that name none, or None for UTC.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from statistics import median

from toccf_cli.data.interactions import DAY
from toccf_cli.data.read.database import literal
from toccf_cli.data.read.zones import local_time, zoned_time
from toccf_cli.errors import ToccfError

EARLIEST, LATEST = -135_140 * DAY, 193_579 * DAY  # the years 1600 and 2500

# The microseconds in each unit.
UNITS = {"us": 1, "ms": 1_000, "s": 1_000_000, "minutes": DAY // 1440, "hours": DAY // 24}
UNITS |= {"days": DAY, "weeks": 7 * DAY}
UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# A Unix time from this size to 100 times it has that unit. Each range covers 1973 to 2286.
MAGNITUDES = {"s": 1e8, "ms": 1e11, "us": 1e14, "ns": 1e17}
# The formats of dates that are written as digits alone, by their length.
COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
ORDERS = ("day-first", "month-first")

NUMBER = r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?"
YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b"
CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
TIME_OF_DAY = r"\d\d?:\d\d?(?::\d\d?(?:[.,]\d*)?)?(?: ?[AP]M\b)?"
DATE_AND_CLOCK = rf"(?i)^({YEAR_FIRST}(?:,?[T ]+{TIME_OF_DAY})?)"
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
IN_WORDS = rf"(\w+,? )?(\d\d?[ -]{MONTH}[ ,-]+|{MONTH} +\d\d?,? ([\d:]+ (\S+ )?)?)\d\d(\d\d)?"
DATE = rf"({YEAR_FIRST}|{YEAR_LAST}|{IN_WORDS})"
ZONE_NAME = r" ((?:UTC|GMT)?[+-][\d:]+|[A-Za-z][\w/+-]*)( \d{4})?$"
NAMED_MONTHS = [
    day.replace("%b", month) + clock
    for day in ("%d %b %Y", "%b %d %Y", "%d-%b-%Y", "%a %d %b %Y", "%a %b %d %Y", "%A %b %d %Y")
    for month in ("%b", "%B")
    for clock in CLOCKS
] + ["%a %b %d %H:%M:%S %Y", "%Y%m%dT%H%M%S", "%Y%m%d %H:%M:%S", "%Y%m%d %H:%M"]


@dataclass(frozen=True)
class TimeParser:
    """Holds one way of parsing times, as SQL that gives microseconds since 1970.

    `sql` may use `t`, which is the cell, and `s`, which is the result of the SQL in `tidied`.
    """

    sql: str
    description: str
    tidied: str = "t"
    is_local: bool = True  # whether --time-zone applies to these times


def are_dates(cells: list[str | None]) -> bool:
    """Says whether a column holds dates written as text, with or without a time of day."""
    return _nearly_all(cells, rf"(?i){DATE}([T,\s].*)?")


def are_bare_dates(cells: list[str | None]) -> bool:
    """Says whether a column holds dates with no time of day, or only midnight."""
    return _nearly_all(cells, rf"(?i)({DATE}|\d{{8}})([ T]00:00:00)?")


def are_times_of_day(cells: list[str | None]) -> bool:
    return _nearly_all(cells, rf"(?i){TIME_OF_DAY}(\s[AP]M)?( ?(Z|UTC|[+-][\d:]+))?")


def are_unix_times(cells: list[str | None]) -> bool:
    """Says whether a column holds Unix times from 1989 to 2036, or dates such as 20240131."""
    unix = r"([6-9]|1\d|20)\d{8}(\d{3}){0,3}(\.\d*)?"
    return _nearly_all(cells, rf"{unix}|(19|20)\d\d(0\d|1[012])[0-3]\d(\d{{4}}|\d{{6}})?")


def _nearly_all(cells: list[str | None], pattern: str) -> bool:
    """Says whether over 90% of the first 200 filled cells match the pattern."""
    filled = [cell for cell in cells if cell][:200]
    return sum(bool(re.fullmatch(pattern, cell)) for cell in filled) > 0.9 * len(filled)


def by_unit(unit: str, zone: str | None = None) -> TimeParser:
    """Returns the parser for times that are numbers, such as seconds since 1970."""
    number = "coalesce(try_cast(t AS DOUBLE), try_cast(replace(t, ',', '.') AS DOUBLE))"
    if unit == "excel":  # days since 30 December 1899, whose decimals blur below a millisecond
        sql = f"try(round(({number} - 25569) * {DAY // 1000})::BIGINT * 1000)"
        return TimeParser(local_time(sql, zone), "spreadsheet serial dates")
    if unit == "ns":  # too many digits for a double
        sql = "try_cast(t AS BIGINT) // 1000"
    else:
        sql = f"try_cast({number} * {UNITS[unit]} AS BIGINT)"
    return TimeParser(sql, f"{UNIT_NAMES.get(unit, unit)} since 1970", is_local=False)


def by_format(pattern: str, zone: str | None) -> TimeParser:
    """Returns the parser for times that are text in a strptime pattern."""

    def parsed(text: str) -> str:
        return f"epoch_us(try_strptime({text}, {literal(pattern)}))"

    description = f"written as {pattern}"
    if "%Z" in pattern:
        as_utc = parsed(rf"regexp_replace(t, '{ZONE_NAME}', ' UTC\2')")
        return TimeParser(
            zoned_time(as_utc, f"regexp_extract(t, '{ZONE_NAME}', 1)", zone), description
        )
    if "%z" in pattern:
        return TimeParser(parsed("t"), description, is_local=False)
    return TimeParser(local_time(parsed("t"), zone), description)


def infer_parser(
    sample: list[str], label: str, order: Callable[[], str], zone: str | None
) -> TimeParser:
    """Returns the parser that fits a sample of times. `label` names their file in errors.

    `order` returns one of `ORDERS`. It looks through every row, so it is called only if needed.
    """

    def most(pattern: str) -> list[str]:
        """Returns the times that match, or none unless they are at least half of the sample."""
        matches = [text for text in sample if re.fullmatch(pattern, text, re.ASCII)]
        return matches if 2 * len(matches) >= len(sample) else []

    zone_note = f"in {zone or 'UTC'} unless they name a zone"
    if numbers := most(NUMBER):
        return _numeric(numbers, label, zone)
    if most(YEAR_FIRST + ".*"):
        return TimeParser(_year_first(zone), f"dates with the year first, {zone_note}")
    if most(YEAR_LAST + ".*"):
        date_order = order()
        return TimeParser(
            _year_first(zone), f"{date_order} dates, {zone_note}", _reordered(date_order)
        )
    if most(r"(.*[A-Za-z]{3}.*\b\d{4}\b.*|\d{8}T\d{6}Z?|\d{8} [\d:]+)"):
        # JavaScript names the zone again after its offset, in brackets.
        tidied = rf"regexp_replace({_with_plain_spaces('t')}, ',| at\b| \(.*\)$', '', 'g')"
        tidied = rf"regexp_replace({tidied}, '(\d)Z$', '\1 Z')"
        return TimeParser(_in_words(zone), f"dates in words, {zone_note}", tidied)
    raise ToccfError(
        f"The times in {label}, such as {sample[0][:40]!r}, are in no form that toccf knows; "
        "describe them with --time-format (such as '%d %b %y %H:%M'), or pick another --time."
    )


def _numeric(numbers: list[str], label: str, zone: str | None) -> TimeParser:
    """Returns the parser for times that are numbers: dates such as 20240131, or Unix times."""
    for length, pattern in COMPACT.items():
        if sum(len(n) == length and _is_compact(n, pattern) for n in numbers) > 0.9 * len(numbers):
            parser = by_format(pattern, zone)
            return TimeParser(
                f"CASE WHEN length(t) = {length} THEN {parser.sql} END", parser.description
            )
    typical = median(float(number.replace(",", ".")) for number in numbers)
    unit = next(
        (unit for unit, least in MAGNITUDES.items() if least <= typical < 100 * least), None
    )
    if all(re.fullmatch(r"\d([.,]\d{1,5})?E\+\d+", number) for number in numbers):
        raise ToccfError(
            f"The times in {label}, such as {numbers[0]}, were rounded by a spreadsheet; export "
            f"them with all their digits, or accept the loss with `--time-unit {unit or 's'}`."
        )
    if unit:
        return by_unit(unit)
    size = "too small to be dates" if typical < MAGNITUDES["s"] else "not dates in any usual unit"
    raise ToccfError(
        f"The times in {label}, such as {numbers[0][:40]}, are {size}; say what they count, as in "
        "`--time-unit days`, `--time-unit weeks` or `--time-unit excel` for a spreadsheet's "
        "serial dates. Or else give a --time-format, or pick another --time."
    )


def _is_compact(text: str, pattern: str) -> bool:
    """Says whether digits such as 20240131 are a date in this pattern, from 1900 to 2099."""
    try:
        return 1900 <= datetime.strptime(text, pattern).year < 2100
    except ValueError:
        return False


def _with_plain_spaces(text: str) -> str:
    """Returns SQL that replaces no-break spaces that browsers and Java put before AM and PM."""
    return f"replace(replace({text}, chr(8239), ' '), chr(160), ' ')"


def _year_first(zone: str | None) -> str:
    """Returns SQL that parses `s` as a date such as 2024-01-31, with any time of day and zone."""
    # A plain timestamp cast is fast but ignores whatever follows, such as a zone or PM.
    spaced = _with_plain_spaces("s")
    tidy = f"regexp_extract({spaced}, '{DATE_AND_CLOCK}')"
    tidy = rf"regexp_replace({tidy}, '^(\d+)[-/.](\d+)[-/.](\d+),?', '\1-\2-\3')"
    tidy = f"replace({tidy}, ',', '.')"
    twelve_hours = [
        f"%Y-%m-%d %I:%M{seconds}{gap}%p" for gap in (" ", "") for seconds in ("", ":%S", ":%S.%f")
    ]
    clock = rf"""epoch_us(CASE WHEN regexp_matches(s, '(?i)\d\pZ?[AP]M\b')
        THEN try_strptime({tidy}, {twelve_hours}) ELSE try_cast({tidy} AS TIMESTAMP) END)"""
    written_zone = f"trim(regexp_replace({spaced}, '{DATE_AND_CLOCK}', ''))"
    plain = local_time("epoch_us(try_cast(s AS TIMESTAMP))", zone)
    whole_hour = local_time("epoch_us(try_cast(s || ':00' AS TIMESTAMP))", zone)
    return rf"""coalesce(CASE
        WHEN s LIKE '____-__-__' THEN {local_time("epoch_us(try_cast(s AS DATE))", zone)}
        WHEN s LIKE '____-__-_____:__:__' THEN {plain}
        WHEN regexp_full_match(s, '{YEAR_FIRST}[T ][\d:.]+(Z| UTC|[+-]\d\d(:?\d\d)?)')
            THEN epoch_us(try_cast(s AS TIMESTAMPTZ))
        WHEN regexp_full_match(s, '{YEAR_FIRST}[T ]\d\d?') THEN {whole_hour}
        WHEN regexp_full_match(s, '{YEAR_FIRST}([T ][\d:.]+)?') THEN {plain}
        WHEN regexp_full_match(s, '{YEAR_FIRST} [\d:.]+ [+-]\d{{4}}')
            THEN epoch_us(try_cast(s[:-7] || s[-5:] AS TIMESTAMPTZ))
        END, {zoned_time(clock, written_zone, zone)})"""


def _in_words(zone: str | None) -> str:
    """Returns SQL that parses `s` as a date such as 31 Jan 2024, with any time of day and zone."""

    def parsed(text: str) -> str:
        return f"epoch_us(try_strptime({text}, [{', '.join(map(literal, NAMED_MONTHS))}]))"

    clock = parsed(rf"regexp_replace(s, '{ZONE_NAME}', '\2')")
    zoned = zoned_time(clock, f"regexp_extract(s, '{ZONE_NAME}', 1)", zone)
    return f"coalesce({local_time(parsed('s'), zone)}, {zoned})"


def _reordered(order: str) -> str:
    """Returns SQL that rewrites a day-first or month-first date in `t` with the year first."""
    month_day = r"\2-\1" if order == "day-first" else r"\1-\2"
    date_ = r"^(\d\d?)[-/.](\d\d?)[-/.]"
    text = "t"
    # Two-digit years follow POSIX: 69 to 99 are in the 1900s.
    for year, century in ((r"(\d{4})\b", ""), (r"(69|[7-9]\d)\b", "19"), (r"(\d\d)\b", "20")):
        text = rf"regexp_replace({text}, '{date_}{year}', '{century}\3-{month_day}')"
    return text


def find_order(dates: list[str], label: str) -> str:
    """Returns the one order of day and month under which all of these dates exist, or refuses.

    `label` names the dates' file or column in the error.
    """
    readings: dict[str, set[str]] = {"day-first": set(), "month-first": set(), "year-first": set()}
    for text in dates:
        a, b, c = re.split("[-/.]", text)
        for reading, parts in zip(readings, ((c, b, a), (c, a, b), (a, b, c)), strict=True):
            year, month, day = map(int, parts)
            try:
                date(year + 2000 * (year < 100), month, day)
            except ValueError:
                continue
            readings[reading].add(text)
    possible = set().union(*readings.values())
    fitting = [reading for reading, valid in readings.items() if valid == possible]
    if len(fitting) == 1 and fitting[0] in ORDERS:
        return fitting[0]
    if fitting:
        cause = f"{min(possible or dates)} could be read {' or '.join(fitting)}"
    else:
        examples = (min(possible - readings[order]) for order in ORDERS)
        cause = f"{' and '.join(examples)} put day and month in different orders"
    raise ToccfError(
        f"In {label}, {cause}; write dates as 2024-01-31, or give `prepare` "
        "`--time-format day-first`, `--time-format month-first` or a pattern such as '%d/%m/%Y'."
    )
