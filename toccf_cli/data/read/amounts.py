"""Reads amounts of money as people save them, such as `£1,234.50`, `1.234,50 €` or `(12.50)`.

Whether `1,234` is a thousand or a little over one depends on the rest of its column. So the SQL
that scans the log only checks each cell's form, and the cells become numbers once all are known.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.read.database import literal
from toccf_cli.data.read.id_checks import NULL_MARKERS
from toccf_cli.errors import ToccfError

# Cells that count as empty, in lower case.
GAPS = {"", "na", "n/a", "nan", "none", "-", *(marker.lower() for marker in NULL_MARKERS)}
BETWEEN_FACTORS = "*"  # joins the cells of a product, such as `--value 'Quantity*Price'`
# These patterns are used by both Python and DuckDB. SIGNS are currency symbols, such as £ and €.
SIGNS = "[\xa2-\xa5\u058f\u09f3\u0e3f\u20a0-\u20c0\ufdfc\uff04\uffe0-\uffe6\u5143\u5186]"
CODES = (
    "AED ARS AUD BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KRW "
    "MXN MYR NGN NOK NZD PEN PHP PKR PLN RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR "
    "kr[.]? zł Kč Ft lei Fr[.] Rs[.]? Rp RM TL"
)
CURRENCY = f"[A-Z]{{0,3}}[$]|{SIGNS}|{'|'.join(CODES.split())}"
SPACE, MINUS = "[ \xa0\u202f]", "[-\u2212]"
SEPARATORS = " \xa0\u202f'\u2019"  # between thousands, whatever the decimal mark is
# Indian amounts group their digits in twos, except for the last three, as in 12,34,567.
WITH_POINT = (
    f"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[,{SEPARATORS}][0-9]{{2,3}})*[,{SEPARATORS}][0-9]{{3}})"
    "(?:[.][0-9]+)?"
)
WITH_COMMA = f"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[.{SEPARATORS}][0-9]{{3}})+)(?:,[0-9]+)?"
DIGITS = f"{WITH_POINT}|{WITH_COMMA}|[0-9]+(?:[.][0-9]+)?[eE][-+]?[0-9]{{1,2}}"
# `before` and `after` capture the currency, and `whole` the ending of a whole amount, as in `12,-`.
AMOUNT = (
    f"[(+]?{MINUS}?{SPACE}?(?P<before>{CURRENCY})?{SPACE}*[(]?{MINUS}?(?P<digits>{DIGITS})"
    f"(?P<whole>[.,]-)?{MINUS}?[)]?{SPACE}*(?P<after>{CURRENCY})?[)]?"
)
# Where these are the currency, a comma is never the decimal mark.
POINT_CURRENCIES = {"£", "¥", "\uffe5", "\u5186", "\u5143", "₩", "₹", "GBP", "JPY", "KRW", "INR"}
SAME_CURRENCY = {"EUR": "€", "GBP": "£", "USD": "$", "US$": "$", "JPY": "¥", "INR": "₹"}


class Amount(NamedTuple):
    """Holds a cell's currency, and its value under each decimal mark that its digits allow."""

    currency: str
    readings: dict[str, float]


def malformed(cell: str) -> str:
    """Returns SQL that gives the cell if it is neither empty nor an amount, and otherwise NULL."""
    gaps = ", ".join(map(literal, sorted(GAPS)))
    return f"""CASE WHEN lower(trim({cell})) IN ({gaps}) THEN NULL
        WHEN NOT regexp_full_match(trim({cell}), {literal(AMOUNT)})
            OR NOT regexp_matches({cell}, '[0-9]') OR length({cell}) > 60 THEN {cell} END"""


def joined(cells: list[str]) -> str:
    """Returns SQL that joins the cells of a product's factors into one text, such as `2*9.99`."""
    return f" || '{BETWEEN_FACTORS}' || ".join(f"coalesce(trim({cell}), '')" for cell in cells)


def products(texts: Array, names: list[str], semicolons: bool) -> Array:
    """Returns the product of the factors in each text from `joined`, or NaN if one is empty.

    `names` are those of the factors' columns. Files with `semicolons` tend to have decimal commas.
    """
    result = np.ones(len(texts))
    cells_by_factor = zip(*(text.split(BETWEEN_FACTORS) for text in texts), strict=True)
    for name, cells in zip(names, cells_by_factor, strict=False):
        numbers = _numbers(sorted(set(cells)), name, semicolons)
        result *= [numbers.get(cell, math.nan) for cell in cells]
    return result


def _numbers(cells: list[str], name: str, semicolons: bool) -> dict[str, float]:
    """Reads the distinct cells of one column, and leaves out the empty ones."""
    amounts = {cell: _amount(cell) for cell in cells if cell.lower() not in GAPS}
    currencies = {amount.currency: cell for cell, amount in amounts.items() if amount.currency}
    if len({SAME_CURRENCY.get(currency, currency) for currency in currencies}) > 1:
        raise ToccfError(
            f"{name!r} has amounts in several currencies, such as "
            f"{' and '.join(map(repr, list(currencies.values())[:3]))}, which cannot be added up; "
            "convert them to one currency, or keep the rows of one with --where."
        )
    # These decimal marks are certain, since some cell can be read in no other way.
    marks = {mark for a in amounts.values() if len(a.readings) == 1 for mark in a.readings}
    numbers = {}
    for cell, (_, readings) in amounts.items():
        if len(set(readings.values())) > 1:
            likely = marks or _usual_marks(cell, set(currencies), semicolons)
            if len(likely) != 1:
                small, large = sorted(readings.values(), key=abs)
                raise ToccfError(
                    f"{cell!r} in {name!r} could be {large:g} or {small:g}, and the column's other "
                    "cells do not settle it; save the column with two decimals, as in 1234.00."
                )
            readings = {mark: readings[mark] for mark in likely}
        numbers[cell] = next(iter(readings.values()))
    return numbers


def _usual_marks(cell: str, currencies: set[str], semicolons: bool) -> set[str]:
    """Returns the likely decimal marks of `1,234` or `1.234`, when no other cell settles it."""
    if currencies & POINT_CURRENCIES:
        return {"."}
    if "," in cell:
        return {","} if semicolons and not currencies else {".", ","}
    return {".", ","} if semicolons or currencies else {"."}


def _amount(cell: str) -> Amount:
    """Parses a cell that matches `AMOUNT`."""
    match = re.fullmatch(AMOUNT, cell)
    assert match is not None  # the scan has refused or dropped any other cell
    digits = match["digits"]
    around = cell.replace(match["whole"] or digits, "").replace(digits, "")
    sign = -1 if re.search(f"{MINUS}|[(]", around) else 1
    readings = {mark: sign * value for mark, value in readings_of(digits).items()}
    return Amount(match["before"] or match["after"] or "", readings)


def readings_of(digits: str) -> dict[str, float]:
    """Returns the value of unsigned digits under each decimal mark that their grouping allows."""
    readings = {}
    if re.fullmatch(f"{WITH_POINT}|[0-9]*[.]?[0-9]+[eE][-+]?[0-9]+", digits):
        readings["."] = float(re.sub(f"[,{SEPARATORS}]", "", digits))
    if re.fullmatch(WITH_COMMA, digits):
        readings[","] = float(re.sub(f"[.{SEPARATORS}]", "", digits).replace(",", "."))
    return readings
