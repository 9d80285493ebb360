"""Parses conditions such as `stock>0`, which flags, config keys and Python arguments share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from toccf_cli.data.interactions import DAY
from toccf_cli.errors import UsageError

# A column's name may contain < and >, and a value may contain anything. So the operator ends at
# the first `=` or, if there is none, at the last < or >.
FORMS = (r"([^=]*?)(!==?|[<>=]?=)(.*)", r"(.*?)(<>)(.*)", r"(.*)([<>])(.*)")
SYNONYMS = {"==": "=", "!==": "!=", "<>": "!="}
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
# These look like numbers, but are IDs: 007, 12E3, and whatever has too many digits for a float.
NUMBER_LIKE_ID = r"0\d+|\d+[eE]\d+|[+-]?\d{16,}"
BOOLEANS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True, order=True)
class Condition:
    """Compares a column with a value, as in `stock>0`."""

    column: str
    operator: str
    value: str
    quoted: bool = False  # then `=` and `!=` compare the value as text, whatever it looks like

    @classmethod
    def parse(cls, text: str, flag: str) -> "Condition":
        """Parses `COLUMN OP VALUE`. `flag` is the option to mention in error messages."""
        match = next(filter(None, (re.fullmatch(form, text, re.DOTALL) for form in FORMS)), None)
        if match is None or not match[1].strip():
            raise UsageError(
                f"{flag} {text!r} must be written COLUMN=VALUE, or with !=, >, >=, < or <=. "
                f"In a shell, put it in quotes: {flag} 'stock>0'."
            )
        column, operator, value = (part.strip() for part in match.groups())
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        value = value[1:-1] if quoted else value
        condition = cls(column, SYNONYMS.get(operator, operator), value, quoted)
        if condition.is_ordering and condition.number is None and condition.start is None:
            raise UsageError(
                f"{flag} {text!r}: {operator} compares numbers, such as 2.5, and dates, such as "
                f"2024-01-31, and {value!r} is neither. Compare text with = or !=."
            )
        return condition

    def __str__(self) -> str:
        return f"{self.column}{self.operator}{self.written_value}"

    @property
    def written_value(self) -> str:
        """Returns the value as a user would type it, with its quotes if it had any."""
        return f'"{self.value}"' if self.quoted else self.value

    @property
    def is_ordering(self) -> bool:
        """Tells whether the operator is <, <=, > or >=."""
        return self.operator not in ("=", "!=")

    @property
    def number(self) -> float | None:
        """Returns the value as a number, or None if it is not compared as one."""
        if not self.is_ordering and (self.quoted or re.fullmatch(NUMBER_LIKE_ID, self.value)):
            return None
        if re.fullmatch(NUMBER, self.value, re.ASCII):
            return float(self.value)
        return BOOLEANS.get(self.value.lower())

    @property
    def start(self) -> datetime | None:
        """Returns the value as a date or time, or None if it is not compared as one."""
        if (self.quoted and not self.is_ordering) or not re.match(r"\d{4}-\d\d-\d\d", self.value):
            return None
        try:
            return datetime.fromisoformat(self.value)
        except ValueError:
            return None

    @property
    def period(self) -> tuple[int, int]:
        """Returns the half-open range of times that the value covers, in microseconds since 1970.

        A date without a time covers its whole day.
        """
        assert self.start is not None
        start = self.start.replace(tzinfo=self.start.tzinfo or UTC)
        first = (start - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
        return first, first + (DAY if len(self.value) == len("2024-01-31") else 1)


def parse_conditions(texts: Iterable[str], flag: str) -> list[Condition]:
    return [Condition.parse(text, flag) for text in texts]


def by_column(conditions: Iterable[Condition]) -> dict[str, list[Condition]]:
    columns: dict[str, list[Condition]] = {}
    for condition in conditions:
        columns.setdefault(condition.column, []).append(condition)
    return columns


def describe(conditions: Iterable[Condition]) -> list[str]:
    """Puts the conditions into words, in a fixed order: `aisle=1 or 2`, `stock>0`."""
    phrases = []
    for column, group in by_column(sorted(set(conditions))).items():
        if values := [c.written_value for c in group if c.operator == "="]:
            phrases.append(f"{column}={' or '.join(values)}")
        phrases += [str(condition) for condition in group if condition.operator != "="]
    return phrases
