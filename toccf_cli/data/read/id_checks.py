"""Finds suspect IDs: missing values, rounded numbers, lists, and two spellings of one ID.

Throughout, `role` is "user" or "item", `ids` are the distinct IDs in that column, and `counts` has
each ID's number of events. `table` and `column` say where the IDs were read.
"""

import re
import unicodedata

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import share
from toccf_cli.data.read.columns import advice, spelling
from toccf_cli.data.read.tables import RawTable
from toccf_cli.errors import ToccfError

# Databases and spreadsheets write these for a missing value, and nobody has them as an ID.
NULL_MARKERS = ("\\N", "NULL", "(null)", "#N/A", "<NA>")
# Programs write these for a missing value. One counts as missing if all other IDs have digits.
NULL_WORDS = ("null", "none", "nan", "undefined")
# These can be real IDs, so they are missing values only where they have far too many events.
PLACEHOLDERS = {"null", "none", "nan", "na", "n/a", "#n/a", "\\n", "nil", "-", "?", "-1"}
PLACEHOLDERS |= {"unknown", "guest", "anonymous", "undefined", "(not set)"}
SCIENTIFIC = re.compile(r"-?\d(?:[.,](\d+))?([eE])\+(\d+)")
MANY_TWINS = 3  # `refuse_respelt_ids` refuses this many pairs or more
VERBATIM = "If the IDs are right as they are, give `prepare` `--verbatim-ids`."


def missing_ids(role: str, ids: Array, counts: Array, by_count: bool) -> list[str]:
    """Returns the IDs that stand for a missing value.

    With `by_count`, one of the `PLACEHOLDERS` is missing too if it has unusually many events.
    """
    missing = [text for text in ids if text in NULL_MARKERS]
    words = [text for text in ids if text.isalpha() and text not in missing]
    if len(words) == 1 and words[0].lower() in NULL_WORDS and _are_coded(ids, words + missing):
        missing += words
    if by_count:
        busy = (ids[code] for code in _most_frequent(counts, 3 if role == "user" else 10))
        missing += [text for text in busy if spelling(text) in PLACEHOLDERS and text not in missing]
    return sorted(missing)


def _are_coded(ids: Array, exceptions: list[str]) -> bool:
    """Says whether there are many IDs, and all but the exceptions have a digit."""
    return len(ids) >= 10 and _are_codes([text for text in ids if text not in exceptions])


def _most_frequent(counts: Array, factor: int) -> Array:
    """Returns the indices of the three largest counts, if over `factor` times the median."""
    if not len(counts):
        return counts
    third = np.sort(counts)[-3:][0]
    return np.flatnonzero((counts >= third) & (counts > factor * np.median(counts)))


def refuse_rounded_ids(role: str, ids: Array, table: RawTable, column: int) -> None:
    """Refuses long IDs that were rounded as floats, which merges different IDs."""
    limit = table.float_limits.get(column)  # if it is stored as floats, they round from here up
    numbers = [text for text in ids if limit or "+" in text or text.endswith(".0")]
    rounded = [text for text in numbers if _has_lost_digits(text)]
    if not rounded:
        whole = [text for text in numbers if re.fullmatch(r"-?\d+(\.0|\.\d+e\+\d+)?", text)]
        large = [text for text in whole if (limit or 2**24) <= abs(float(text)) < 1e38]
        # Text does not tell its former type, but many IDs do not all fit a float32 by chance.
        were_float32 = sum(float(t) % 10 > 0 for t in large) >= 20 and all(map(_is_float32, large))
        rounded = large if limit or were_float32 else []
    if rounded:
        raise ToccfError(
            f"The {role} {min(rounded)!r} in {table.title(column)} is a long ID that was rounded "
            f"as a number, which merges different {role}s; export the column again, as text or "
            f"whole numbers. {VERBATIM}"
        )


def _has_lost_digits(text: str) -> bool:
    """Says whether the text is in scientific notation with digits missing, as in `1.23E+11`."""
    if not (match := SCIENTIFIC.fullmatch(text)):
        return False
    decimals, exponent = len(match[1] or ""), int(match[3])
    # R writes the exact ID 1200000 as 1.2e+06.
    is_round = match[2] == "e" and decimals < 3 and exponent < 11
    return decimals < exponent and not is_round


def _is_float32(text: str) -> bool:
    narrow = np.float32(text)
    return float(text) in (float(narrow), float(str(narrow)))


def refuse_lists(role: str, ids: Array, table: RawTable, column: int) -> None:
    """Refuses a column whose cells hold several IDs each, such as `[7, 9]` or `P7 P9`."""
    texts = sorted(text for text in ids if not text.isalnum())
    bracketed = [text for text in texts if text[0] + text[-1] in ("[]", "{}") and "," in text]
    # A title may stand in brackets too. So unless a tenth of the IDs do, each part of a list must
    # have a digit or a quote.
    lists = [t for t in bracketed if 10 * len(bracketed) >= len(ids) or _are_codes(t.split(","))]
    lists = lists or next(
        filter(None, (_lists_split_by(texts, mark, len(ids)) for mark in " ,;|")), []
    )
    if lists:
        raise ToccfError(
            f"The {role} {lists[0][:40]!r} in {table.title(column)} is a list in one cell; give "
            f"each {role} a row of its own. {VERBATIM}"
        )


def _are_codes(parts: list[str]) -> bool:
    """Says whether every part has a digit or starts with a quote, unlike an ordinary word."""
    return all(re.search(r"\d|^\W*['\"]", part) for part in parts)


def _lists_split_by(texts: list[str], mark: str, distinct: int) -> list[str]:
    """Returns the texts that `mark` divides, if they are lists and not names or compound keys.

    `distinct` is the number of IDs in the whole column.
    """
    lists = {text: [part.strip() for part in text.split(mark)] for text in texts if mark in text}
    coded = {t: parts for t, parts in lists.items() if _are_codes(parts)}
    if mark == " ":  # names have spaces too
        lists = coded
    if len(lists) < max(5, distinct / 10):
        return []
    # A list's members turn up in any place, or alone. The parts of a key keep their places.
    firsts = {parts[0] for parts in lists.values()}
    elsewhere = {part for parts in lists.values() for part in parts[1:]}
    varies = len(set(map(len, coded.values()))) >= 3 and 2 * len(coded) > len(lists)
    return list(lists) if varies or 2 * len(firsts & elsewhere) > len(firsts) else []


def refuse_busy_zero(role: str, ids: Array, counts: Array, table: RawTable, column: int) -> None:
    """Refuses an ID of 0 with very many events, since it may stand for a missing value."""
    for code in _most_frequent(counts, 10):
        if spelling(ids[code]) != "0":
            continue
        # Where IDs count from 0, the most popular often comes first.
        counts_from_zero = (ids == ids[code].replace("0", "1", 1)).any()
        if not counts_from_zero or counts[code] > 5 * np.sort(counts)[-2]:
            raise ToccfError(
                f"The {role} {ids[code]!r} in {table.title(column)} has "
                f"{share(counts[code], counts.sum(), 'events')}, and may stand for a missing "
                f"value; drop its rows with {advice('where', f'{table.name(column)}!=0')}. "
                f"{VERBATIM}"
            )


def twins(ids: Array) -> list[tuple[str, str]]:
    """Returns the pairs of IDs that differ only in case, Unicode form or a final `.0`."""
    if all(map(str.isdigit, ids)):
        return []
    firsts: dict[str, str] = {}
    pairs = ((firsts.setdefault(spelling(text), text), text) for text in sorted(ids))
    return sorted((first, text) for first, text in pairs if first != text)


def refuse_respelt_ids(role: str, pairs: list[tuple[str, str]]) -> None:
    """Refuses many pairs of `twins` that differ only in Unicode form or a final `.0`.

    Programs introduce those differences. A difference in case is allowed, since real codes have it.
    """

    def normalised(text: str) -> str:
        return unicodedata.normalize("NFC", text).removesuffix(".0")

    respelt = [pair for pair in pairs if normalised(pair[0]) == normalised(pair[1])]
    if len(respelt) >= MANY_TWINS:
        raise ToccfError(
            "{!a} and {!a}".format(*respelt[0]) + f" would count as different {role}s, and so "
            f"would {len(respelt) - 1:,} more pairs; write the IDs in one way. {VERBATIM}"
        )
