"""Tests cells against conditions such as `price<20`, with one SQL for logs and tables of items."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toccf_cli.data.conditions import NUMBER, NUMBER_LIKE_ID, Condition
from toccf_cli.data.read import times
from toccf_cli.data.read.database import Database, fetch, literal, session
from toccf_cli.data.read.id_checks import NULL_MARKERS
from toccf_cli.data.read.zones import local_time
from toccf_cli.errors import ToccfError

# A gap is a cell that counts as empty. `EMPTY` holds the same texts as an SQL list.
GAPS = ("", *NULL_MARKERS, "null", "NaN", "nan", "[]")
EMPTY = f"({', '.join(map(literal, GAPS))})"
# These can be real text, such as Namibia's code, but among numbers or dates they are gaps.
NOT_AVAILABLE = "('na', 'n/a', 'none', 'nat', '<na>', '-')"
# Currency signs, and the spaces and apostrophes that some countries put between thousands
NOT_DIGITS = r"[\p{Sc}\p{Z}''\x{2019}]"
SAMPLE_DATES = 2_000
THOUSANDS = r"[+-]?[1-9]\d?\d?(,\d\d\d)+(\.\d*)?"
DECIMAL_COMMA = r"[+-]?(\d+|[1-9]\d?\d?(\.\d\d\d)+),\d+"


def condition_sql(
    db: Database,
    conditions: Sequence[Condition],
    cell: str,
    column: str,
    moment: str | None = None,
    zone: str | None = None,
) -> str:
    """Returns SQL for whether `cell` meets the conditions on its column.

    It gives NULL for a cell that `<` or `>` cannot compare. The values are bound in `db`.
    `column` is a query for all the column's cells, as `t`, which shows how it writes dates. For a
    log's time column, `moment` is the time as it was read. `zone` is that of local times.
    """
    cell = f"coalesce({cell}, '')"
    alternatives, required = [], []  # any one `=` condition is enough, and all others must hold
    for condition in conditions:
        if moment is not None and condition.start:  # only a date or a time has a `start`
            test = f"coalesce({_compare_times(db, condition, moment, zone)}, false)"
        else:
            value_test = _value_test(db, condition, column, zone)
            test = _for_any_value(cell, value_test, not condition.is_ordering)
        if condition.operator == "=":
            alternatives.append(test)
        else:
            required.append(f"NOT {test}" if condition.operator == "!=" else test)
    if alternatives:
        required.append(f"({' OR '.join(alternatives)})")
    return f"({' AND '.join(required)})"


def matching_cells(conditions: Sequence[Condition], cells: Iterable[str], flag: str) -> set[str]:
    """Returns those cells of one column that meet the conditions on it.

    `flag` is the option that gave the conditions, such as --where, and is named in errors.
    """
    with session() as (db, _):
        distinct = _load(db, cells)
        test = condition_sql(db, conditions, "cell", "SELECT cell AS t FROM cells")
        verdicts = _for_each(db, test, distinct)
    for cell, verdict in verdicts.items():
        if verdict is None:
            raise not_comparable(conditions, cell, flag)
    return {cell for cell, verdict in verdicts.items() if verdict}


def cell_values(cells: Iterable[str]) -> dict[str, list[str]]:
    """Returns the distinct values that each cell holds: `Tea|Home` has two, and a gap has none."""
    with session() as (db, _):
        filled = f"list_filter({_values('cell')}, lambda v: v NOT IN {EMPTY})"
        values = _for_each(db, filled, _load(db, cells))
    return {cell: list(dict.fromkeys(in_cell)) for cell, in_cell in values.items()}


def not_comparable(conditions: Sequence[Condition], cell: str, flag: str) -> ToccfError:
    """Returns the error for a cell that cannot be compared with a condition's number or date."""
    ordering = next(condition for condition in conditions if condition.is_ordering)
    kind = "a date such as 2024-01-31" if ordering.number is None else "a number such as 1234.5"
    return ToccfError(
        f"{flag} {str(ordering)!r} cannot be tested on the cell {cell[:40]!r}, which is not "
        f"clearly {kind}. Rewrite such cells, or leave their rows out by adding "
        f"{flag} {f'{ordering.column}!={cell[:40]}'!r}."
    )


def _load(db: Database, cells: Iterable[str]) -> list[str]:
    """Puts the distinct cells into the table `cells`, and returns them."""
    distinct = list(dict.fromkeys(cells))
    db.register("given", {"text": np.array(distinct, object)})
    db.execute("CREATE TABLE cells AS SELECT text::VARCHAR AS cell FROM given")
    return distinct


def _for_each(db: Database, sql: str, distinct: list[str]) -> dict[str, Any]:
    """Evaluates `sql` on each row of the table `cells`, and returns the results by cell."""
    rows = db.execute(f"SELECT {sql} FROM cells").fetchall()
    return {cell: row[0] for cell, row in zip(distinct, rows, strict=True)}


def _bind(db: Database, value: str | float) -> str:
    """Stores the value in a DuckDB variable, so that it needs no escaping, and returns its SQL."""
    name = "value_" + hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
    db.execute(f"SET VARIABLE {name} = ?", [value])
    return f"getvariable('{name}')"


def _values(cell: str) -> str:
    """Returns SQL for the values in `a|b`, or in a list as JSON, Python or DuckDB writes it."""
    as_list = f"""CASE WHEN {cell} LIKE '[%]' THEN coalesce(
        try_cast(try_cast({cell} AS JSON) AS VARCHAR[]), try_cast({cell} AS VARCHAR[])) END"""
    values = f"coalesce({as_list}, string_split({cell}, '|'))"
    return f"list_transform({values}, lambda v: trim(coalesce(v, '')))"


def _for_any_value(cell: str, test: Callable[[str], str], or_whole: bool) -> str:
    """Returns SQL for whether any value in the cell passes, or with `or_whole`, the cell itself."""
    values = f"list_filter({_values(cell)}, lambda v: v NOT IN {EMPTY})"
    verdicts = f"list_transform({values}, lambda v: {test('v')})"
    several = f"coalesce(list_bool_or({verdicts}), if(len({values}) = 0, false, NULL))"
    return f"""(CASE WHEN contains({cell}, '|') OR {cell} LIKE '[%]'
        THEN {several} {f"OR {test(cell)}" if or_whole else ""} ELSE {test(cell)} END)"""


def _value_test(
    db: Database, condition: Condition, column: str, zone: str | None
) -> Callable[[str], str]:
    """Returns a function that writes the SQL to test one value. The caller must negate `!=`."""
    text, number = _bind(db, condition.value), condition.number
    time_parser = _time_parser(db, condition, column, zone) if condition.start else None

    def test(value: str) -> str:
        if number is not None:
            bound, bare = _bind(db, number), f"regexp_replace({value}, '{NOT_DIGITS}', '', 'g')"
            verdict = f"""coalesce({_compare_numbers(condition, value, bound)},
                {_let("bare", bare, _compare_numbers(condition, "bare", bound))})"""
        elif time_parser is not None:
            time = _let("t", value, _let("s", time_parser.tidied, time_parser.sql))
            verdict = _compare_times(db, condition, time, zone)
        else:
            verdict = f"{value} IN {EMPTY}" if condition.value in GAPS else "false"
        if condition.is_ordering:
            is_gap = f"{value} IN {EMPTY} OR lower({value}) IN {NOT_AVAILABLE}"
            return f"coalesce({verdict}, CASE WHEN {is_gap} THEN false END)"
        return f"({value} = {text} OR coalesce({verdict}, false))"

    return test


def _let(name: str, value: str, sql: str) -> str:
    """Returns `sql` with `name` standing for `value`."""
    return f"list_transform([{value}], lambda {name}: {sql})[1]"


def _time_parser(
    db: Database, condition: Condition, column: str, zone: str | None
) -> times.TimeParser:
    """Finds how a column writes its dates, as for a log's times."""
    values = f"""SELECT t FROM (SELECT unnest({_values("t")}) AS t FROM ({column}))
        WHERE t NOT IN {EMPTY} AND lower(t) NOT IN {NOT_AVAILABLE}"""
    if not (sample := list(fetch(db, f"{values} LIMIT {SAMPLE_DATES}")[0])):
        return times.TimeParser("NULL::BIGINT", "missing")

    def order() -> str:
        date = f"regexp_extract(t, '^{times.YEAR_LAST}')"
        dates = fetch(db, f"SELECT DISTINCT {date} AS d FROM ({values}) WHERE d <> ''")[0]
        return times.find_order(sorted(dates), condition.column)

    try:
        return times.infer_parser(sample, condition.column, order, zone)
    except ToccfError:
        as_text = f", or compare text with {str(replace(condition, quoted=True))!r}"
        raise ToccfError(
            f"{str(condition)!r} compares dates, but cells such as {sample[0][:40]!r} are not "
            f"clearly dates; write them as 2024-01-31{as_text * (not condition.is_ordering)}."
        ) from None


def _compare_numbers(condition: Condition, value: str, number: str) -> str:
    """Returns SQL that tests a cell against a number.

    `1,234` may be a thousand or a little over one. It gives NULL unless both readings agree.
    """
    test = f"{condition.operator if condition.is_ordering else '='} {number}"
    thousands = f"replace({value}, ',', '')::DOUBLE {test}"
    decimal = f"replace(replace({value}, '.', ''), ',', '.')::DOUBLE {test}"

    def like(pattern: str) -> str:
        return f"regexp_full_match({value}, '{pattern}')"

    return f"""CASE WHEN {"false" if condition.is_ordering else like(NUMBER_LIKE_ID)} THEN false
        WHEN {like(NUMBER + "|[+-]?(?i)inf(inity)?")} THEN try_cast({value} AS DOUBLE) {test}
        WHEN {like(THOUSANDS)} AND {like(DECIMAL_COMMA)}
            THEN CASE WHEN ({thousands}) = ({decimal}) THEN {decimal} END
        WHEN {like(THOUSANDS)} THEN {thousands}
        WHEN {like(DECIMAL_COMMA)} THEN {decimal}
        WHEN lower({value}) IN ('true', 'false') THEN (lower({value}) = 'true')::INTEGER {test}
        END"""


def _compare_times(db: Database, condition: Condition, time: str, zone: str | None) -> str:
    """Returns SQL that tests a time. `zone` applies if the condition's value names none."""
    zone = None if condition.start and condition.start.tzinfo else zone
    first, end = (local_time(_bind(db, bound), zone) for bound in condition.period)
    tests = {">=": f">= {first}", ">": f">= {end}", "<": f"< {first}", "<=": f"< {end}"}
    return f"({time}) {tests.get(condition.operator, f'BETWEEN {first} AND {end} - 1')}"
