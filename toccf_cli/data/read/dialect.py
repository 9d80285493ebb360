"""Finds how a delimited text file is laid out: its separator, any title, and its header.

DuckDB's `sniff_csv` is not used. It never tries `::` or spaces, and one ragged row makes it fail
or see a single column, where that row should be named in an error.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from io import StringIO

from toccf_cli.data.read.columns import ALL_USUAL_NAMES, plain
from toccf_cli.errors import ToccfError, UsageError

SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # an earlier one wins a tie
MAX_COLUMNS = 2_000
SAMPLE_LINES = 200

Row = list[str]


@dataclass(frozen=True)
class Layout:
    """Describes how a text file is divided into rows and cells."""

    separator: str
    quoted: bool  # whether double quotes enclose cells, or are ordinary characters
    width: int  # the number of columns
    names: list[str]  # empty without a header
    skip: int = 0  # lines above the first row of data
    titles: int = 0  # how many of the skipped lines are neither empty nor the header
    aligned: bool = False  # whether a run of spaces is one separator


def split_line(line: str, separator: str, quoted: bool) -> Row:
    """Returns a line's trimmed cells. If `quoted`, double quotes may enclose a cell."""
    if not (quoted and '"' in line):
        return [cell.strip() for cell in line.split(separator)]
    text = line[: csv.field_size_limit()].replace(separator, "\x1f")
    cells = next(csv.reader(StringIO(text), delimiter="\x1f", skipinitialspace=True), [])
    return [cell.replace("\x1f", separator).strip() for cell in cells]


def unquoted(cell: str) -> str:
    quoted = re.fullmatch(r'"(?:[^"]|"")*"', cell)
    return cell[1:-1].replace('""', '"') if quoted else cell


def squeezed(line: str) -> str:
    """Returns the line with single spaces between its cells."""
    return " ".join(re.findall(r'(?:"[^"]*"|[^ ])+', line))


def find_layout(
    lines: list[str],
    label: str,
    separator: str | None,
    named: list[str],
    quotes: bool = True,
) -> Layout:
    """Finds the layout of a file that starts with `lines`. `named` are the user's column names.

    `label` names the file in errors. A `separator` of None is inferred. Without `quotes`, double
    quotes are ordinary characters.
    """
    if not any(line.strip() for line in lines):
        raise ToccfError(f"{label} is empty; name a file with one event on each line.")
    known_names = ALL_USUAL_NAMES | {plain(name) for name in named if not name.isdigit()} - {""}
    # RecBole and the `::` formats have no quoting, so a quote in them is an ordinary character.
    recbole = any(":token" in line for line in lines[:1])
    starts_quoted = any(line.startswith('"') for line in lines)
    layouts: list[tuple[tuple[int, int], Layout]] = []  # each with its score from `_fit`
    for candidate in [_given(separator)] if separator is not None else SEPARATORS:
        # Times and titles hold spaces too, so try a space only if nothing else divides most lines.
        if candidate == " " and any(score[1] > sum(map(bool, lines)) for score, _ in layouts):
            break
        if not any(candidate in line for line in lines):
            continue
        quoted = quotes and (starts_quoted or not (recbole or candidate == "::"))
        if candidate == " " and any("  " in line or line.startswith(" ") for line in lines):
            rows = [split_line(squeezed(line), candidate, quoted) for line in lines]
            if scored := _fit(rows, known_names, candidate, quoted):
                layouts.append((scored[0], replace(scored[1], aligned=True)))
        rows = [split_line(line, candidate, quoted) for line in lines]
        if scored := _fit(rows, known_names, candidate, quoted):
            layouts.append(scored)
    if not layouts:
        raise ToccfError(
            f"{label} seems to have a single column; if it has more, name their --separator."
        )
    layout = max(layouts, key=lambda scored: scored[0])[1]
    if layout.width > MAX_COLUMNS:
        raise ToccfError(f"{label} has over {MAX_COLUMNS:,} columns; keep only those needed.")
    if layout.names:
        lines = list(map(squeezed, lines)) if layout.aligned else lines
        _check_nothing_above(lines, layout, label)
        _check_header_fits(lines, layout, label)
    return layout


def _given(separator: str) -> str:
    """Returns the separator that --separator names, or refuses an invalid one."""
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
    if not 1 <= len(separator.encode()) <= 4 or set(separator) & set('"\r\n\0\\'):
        raise UsageError(
            f"--separator {separator!r} must be tab, space, or up to four plain characters."
        )
    return separator


def _fit(
    rows: list[Row], known: set[str], separator: str, quoted: bool
) -> tuple[tuple[int, int], Layout] | None:
    """Returns the score and the layout under one separator, or None if it divides no row.

    The score is the number of `known` names in the header, and then the number of cells in rows of
    the usual width, counting at most three in each row.
    """
    tabular = [n for n, row in enumerate(rows) if sum(map(bool, row)) >= 2]
    if not tabular:
        return None
    usual_width, count = Counter(len(rows[n]) for n in tabular).most_common(1)[0]
    recognised = {n: len({plain(cell) for cell in rows[n]} & known) for n in tabular}
    if separator == " ":  # a title is words with spaces too
        recognised = {n: k * (len(rows[n]) == usual_width) for n, k in recognised.items()}
    start = max(tabular, key=lambda n: recognised[n])
    has_header = recognised[start] >= 2
    score = (recognised[start] * has_header, count * min(usual_width, 3))
    if not has_header:
        # A short row of numbers is a malformed event, not a title.
        start = next(n for n in tabular if len(rows[n]) == usual_width or rows[n][0][:1].isdigit())
        # Every event has a time, and so digits; pandas numbers columns that have no names.
        has_header = not any(re.search(r"^\d|\d\d", cell) for cell in rows[start])
        has_header &= usual_width > 2 or recognised[start] > 0
        has_header |= rows[start] == [str(n) for n in range(max(usual_width, 3))]
    if has_header:
        width = _used_width(rows[start])
    else:
        width = max(_used_width(rows[n]) for n in tabular if len(rows[n]) == usual_width)
    names = rows[start][:width] if has_header else []
    titles = sum(map(any, rows[:start]))
    return score, Layout(separator, quoted, width, names, start + has_header, titles)


def _used_width(row: Row) -> int:
    """Counts a row's columns. A separator at the end of a line adds none."""
    return max(n for n, cell in enumerate(row, 1) if cell)


def _check_header_fits(lines: list[str], layout: Layout, label: str) -> None:
    """Refuses a header that fits no row. DuckDB would take minutes to reject them one by one."""
    below = lines[layout.skip :]
    if any(line.count('"') % 2 for line in below):
        return  # a row may span lines
    rows = [row for line in below if any(row := split_line(line, layout.separator, layout.quoted))]
    if len(rows) >= 100 and not any(_used_width(row) <= layout.width <= len(row) for row in rows):
        raise ToccfError(
            f"{label}, line {layout.skip} names {layout.width} columns, but the rows below it have "
            f"{len(rows[0])}; mend the header."
        )


def _check_nothing_above(lines: list[str], layout: Layout, label: str) -> None:
    """Refuses events above the header, which would be lost if they were taken for a title."""

    def shape(line: str) -> list[str]:
        """Returns the cells with each run of digits as 0, and each other word as 9."""
        cells = split_line(line, layout.separator, layout.quoted)
        return [re.sub(r"\w+", lambda word: "90"[word[0].isdigit()], cell) for cell in cells]

    if not layout.titles:
        return
    below = [shape(line) for line in lines[layout.skip :] if any(shape(line))]
    for number, line in enumerate(lines[: layout.skip - 1], 1):
        if sum(map(bool, shape(line))) >= 2 and shape(line) in below:
            raise ToccfError(
                f"{label}, line {number} looks like an event, but the header is on line "
                f"{layout.skip}; move the header to the top."
            )
