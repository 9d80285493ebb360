"""Decides how models use each column of a table of items, and parses the column for that use.

Throughout, `where` names the column and its file in errors, and `item_ids` has each cell's item.
"""

import re
import unicodedata
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.item_table import UNDATED, Terms, Use
from toccf_cli.data.read import times
from toccf_cli.data.read.amounts import SEPARATORS, readings_of
from toccf_cli.data.read.columns import USUAL_NAMES, plain
from toccf_cli.data.read.database import Database
from toccf_cli.data.read.matching import cell_values
from toccf_cli.data.words import numbered_terms, words_of
from toccf_cli.errors import ToccfError

TEXT_NAMES = set.union(*USUAL_NAMES["title"])
# If --features asks for a column with such a name, its numbers are taken for categories.
ID_NAME = re.compile(r".*(?:[a-z]I[Dd]|[\W_](?i:id|code))")
# Today's stock or sales status leaks the future, since it shows which items went on selling.
STATE_NAME = re.compile(
    r".*(stock|availab|status|state$|active|discontinu|soldout|bestsell|onsale|rank|rating|publish"
    r"ed$|visib|delet|archiv|popular|trending|sales).*"
)
YES_OR_NO = {"yes", "no", "true", "false", "y", "n"}
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
# A number such as 12 500,90. The pattern in `amounts.py` also allows groups of two digits, and so
# would take the vector 12 40 255 for one number.
GROUPED = rf"[1-9]\d?\d?(?:[{SEPARATORS}]\d\d\d)+(?:[.,]\d+)?"
AMOUNT = re.compile(rf"[$£€¥₹]?\s*([+-]?(?:{GROUPED}|[\d.,]*\d(?:[eE][+-]?\d+)?))\s*[$£€¥₹%]?")
VECTOR = re.compile(rf"[\[({{]?\s*{NUMBER}(?:(?:\s*[,;|]\s*|\s+){NUMBER})+\s*[\])}}]?")
ADDRESS = re.compile(r"\W*(\w+://|www\.).*|\S+\.(jpe?g|png|gif|webp)", re.DOTALL | re.IGNORECASE)
NO_VALUE = {"unknown", "na", "n/a", "none", "-", "?", "(no genres listed)"}
MAX_DISTINCT_SHARE = 0.75  # the largest share of distinct values in a column of categories
MAX_CATEGORY_WORDS = 6  # the most words that a category may have, on average
MAX_VECTOR_LENGTH = 4096


def column_use(name: str, sample: Sequence[str], named: bool) -> tuple[Use | None, str]:
    """Returns (how models use the column, ""), or (None, why they do not use it).

    `sample` has some of the column's filled cells. `named` says whether --features asked for it.
    """

    def mostly(pattern: re.Pattern[str]) -> bool:
        return sum(bool(pattern.fullmatch(cell)) for cell in sample) > 0.8 * len(sample)

    if not sample:
        return None, "empty"
    if plain(name) in TEXT_NAMES:
        return "words", ""
    values = [value for in_cell in map(cell_values(sample).get, sample) for value in in_cell or ()]
    is_numeric = mostly(AMOUNT) or mostly(VECTOR)
    if is_numeric and not (named and ID_NAME.fullmatch(name)):
        use: Use = "numbers" if mostly(AMOUNT) else "vectors"
        return (use, "") if named else (None, f"{use}, which count only if named")
    if not named:
        if times.are_dates(list(sample)):
            return None, "dates"
        if mostly(ADDRESS):
            return None, "addresses"
        if STATE_NAME.fullmatch(plain(name)) or {cell.lower() for cell in sample} <= YES_OR_NO:
            return None, "today's state, which counts only if named"
    repeats = len(set(values)) <= MAX_DISTINCT_SHARE * len(values)
    is_short = fmean(len(value.split()) for value in values or [""]) <= MAX_CATEGORY_WORDS
    return "categories" if is_numeric or (repeats and is_short) else "words", ""


def read_terms(cells: Array, use: Use) -> Terms:
    """Splits each cell into its words if `use` is "words", and otherwise into its categories."""
    if use == "words":
        return numbered_terms(map(words_of, cells))
    folded = {
        cell: {unicodedata.normalize("NFKC", value).casefold() for value in values} - NO_VALUE
        for cell, values in cell_values(cells).items()
    }
    return numbered_terms(folded[cell] for cell in cells)


def read_numbers(cells: Array, item_ids: Array, where: str) -> Array:
    """Parses the cells as a one-column matrix, with NaN for empty cells."""
    # Maps each cell to its value under each decimal mark that fits it.
    readings = {
        cell: _readings(cell) for cell in set(cells) if cell and cell.lower() not in NO_VALUE
    }
    # A cell such as 1,234 takes the decimal mark of the cells that can be read only one way.
    marks = {mark for values in readings.values() if len(values) == 1 for mark in values} or {"."}
    numbers = np.full((len(cells), 1), np.nan, np.float32)
    for row, cell in enumerate(cells):
        if cell not in readings:
            continue
        values = set(readings[cell].values())
        if len(values) > 1:
            values = {readings[cell][mark] for mark in marks}
        if len(values) > 1:
            raise ToccfError(
                f"{where} has both decimal points and decimal commas, so {cell!r} of the item "
                f"{item_ids[row]!r} can be read in two ways; write all its numbers alike."
            )
        if not values or abs(min(values)) >= 1e38:
            raise ToccfError(
                f"{where} holds numbers, but the item {item_ids[row]!r} has {cell[:40]!r}; write "
                "a number there, or leave the cell empty."
            )
        numbers[row] = values.pop()
    return numbers


def _readings(cell: str) -> dict[str, float]:
    """Returns a cell's value under each decimal mark that fits it. Other text has no reading."""
    if not (match := AMOUNT.fullmatch(cell)):
        return {}
    sign = -1 if match[1].startswith("-") else 1
    return {mark: sign * value for mark, value in readings_of(match[1].lstrip("+-")).items()}


def read_vectors(cells: Array, item_ids: Array, where: str) -> Array:
    """Returns a row for each cell's list of numbers. All lists must have the same length."""
    filled = np.flatnonzero(cells != "")
    vectors = np.zeros((len(cells), 0), np.float32)
    for row in filled:
        try:
            vector = np.array(re.split(r"[\s,;|]+", cells[row].strip("[](){} \n")), np.float64)
        except ValueError:
            vector = np.array([np.nan])
        if not (np.abs(vector) < 1e38).all() or len(vector) > MAX_VECTOR_LENGTH:
            raise ToccfError(
                f"{where} holds vectors, but the item {item_ids[row]!r} has {cells[row][:40]!r}; "
                f"write up to {MAX_VECTOR_LENGTH:,} finite numbers there, or leave the cell empty."
            )
        if row == filled[0]:
            vectors = np.full((len(cells), len(vector)), np.nan, np.float32)
        if len(vector) != vectors.shape[1]:
            raise ToccfError(
                f"{where} holds vectors of unequal length: the item {item_ids[filled[0]]!r} has "
                f"{vectors.shape[1]:,} numbers, and {item_ids[row]!r} has {len(vector):,}. Make "
                "them all with one model, and leave the cell of an item without one empty."
            )
        vectors[row] = vector
    return vectors


def read_moments(db: Database, cells: Sequence[str], where: str, zone: str | None) -> Array:
    """Parses the cells as times, in microseconds since 1970. An empty cell gives `UNDATED`.

    `zone` is the time zone of the times that name none.
    """
    distinct = sorted(set(cells) - {""})
    remedy = "write its times as 2024-01-31 or 2024-01-31 18:00"
    if not distinct:
        raise ToccfError(f"{where} is empty; {remedy}, or leave out --added.")
    dates = sorted({found[0] for cell in distinct if (found := re.match(times.YEAR_LAST, cell))})
    try:
        time_parser = times.infer_parser(
            distinct, where, lambda: times.find_order(dates, where), zone
        )
    except ToccfError as error:
        raise ToccfError(f"{str(error).split(';')[0].rstrip('.')}; {remedy}.") from None
    db.register("moments", {"text": np.array(distinct, object)})
    query = f"""SELECT t, {time_parser.sql}
        FROM (SELECT t, {time_parser.tidied} AS s FROM (SELECT text::VARCHAR AS t FROM moments))"""
    moments = dict(db.execute(query).fetchall())
    for cell in (cell for cell in distinct if moments[cell] is None):
        raise ToccfError(f"{where} has {cell[:40]!r}, which is no time like the others; {remedy}.")
    return np.array([moments.get(cell, UNDATED) for cell in cells], np.int64)
