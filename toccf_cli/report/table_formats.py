"""Renders tables as aligned text, Markdown and LaTeX.

It imports little, so that `status` and `prepare` start quickly.

`tabulate` has no titles or headings that span columns, which these tables need in every format. It
could replace only `_width` and `_pad`, and would need a further package for wide characters.
"""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from toccf_cli.errors import UsageError
from toccf_cli.report import escaping

LINE_WIDTH = 110
MOST_IN_ONE_COLUMN = 5  # a table with more columns spans both columns of a paper's page
ARROWS = {1: "↑", 0: "", -1: "↓"}
RULE = "\0"  # stands for a column's width of dashes; no printable cell equals it
_NUMBER = re.compile(r"[-+<]?[\d,.]+(e[-+]?\d+)?( ?(%|[kMGT]?B|s))?|-?")


class Cell(NamedTuple):
    """Holds a cell's text, and the marks that each format shows in its own way."""

    text: str
    best: bool = False
    verdict: int = 0  # 1 or -1 if significantly above or below the baseline
    spread: str = ""  # the standard deviation over seeds, shown after ±
    second: bool = False  # whether it is the second-best value


class Row(NamedTuple):
    """Holds one row of a table."""

    cells: Sequence[Cell]
    minor: bool = False  # whether it annotates the row above, and is indented or in italics
    summary: bool = False  # whether it sums up the rows above, and has a line over it


class Block(NamedTuple):
    """Holds some rows under a title."""

    title: str
    rows: Sequence[Row]


class Span(NamedTuple):
    """Holds a heading over several columns."""

    title: str
    columns: int


@dataclass(frozen=True)
class TextTable:
    """Holds a table in a form that any of the formats can render."""

    header: Sequence[str]
    blocks: Sequence[Block]
    notes: Sequence[str] = field(default_factory=list)
    spans: Sequence[Span] = ()  # if any, they cover every column but the first
    caption: str = ""
    label: str = ""  # for LaTeX's \ref
    for_paper: bool = False  # in LaTeX: the notes are comments, and the width is the page's at most

    def column(self, index: int) -> list[Cell]:
        return [row.cells[index] for block in self.blocks for row in block.rows]

    @property
    def numeric(self) -> list[bool]:
        """Tells for each column whether it holds numbers, and so is aligned to the right."""
        return [
            index > 0 and all(_NUMBER.fullmatch(cell.text) for cell in self.column(index))
            for index in range(len(self.header))
        ]

    @property
    def with_verdicts(self) -> list[bool]:
        """Tells for each column whether it needs room for a significance arrow."""
        return [any(c.verdict for c in self.column(index)) for index in range(len(self.header))]


def from_rows(rows: Sequence[Sequence[str]], title: str = "") -> TextTable:
    """Makes a table of plain text from its header and rows."""
    header, *body = rows
    return TextTable(header, [Block(title, [Row([Cell(text) for text in row]) for row in body])])


def plain_table(rows: Sequence[Sequence[str]], format: str = "table") -> str:
    """Renders rows of plain text, of which the first is the header."""
    return render(from_rows(rows), format)


def render(table: TextTable, format: str) -> str:
    """Returns the table and its notes, with no final newline."""
    writers: dict[str, Callable[[TextTable], list[str]]] = {
        "table": _text,
        "markdown": _markdown,
        "latex": _latex,
    }
    if format not in writers:
        raise UsageError(f"This table has no format {format!r}; choose from {', '.join(writers)}.")
    return "\n".join(writers[format](table))


def legend(
    format: str, baseline: str | None, second: bool = False, family: str = "the models"
) -> str:
    """Says what the marks of a format mean.

    `second` is whether the runner-up is marked, and `family` names what Holm's correction covers.
    """
    best, signs = ("* marks", "+ and -") if format == "table" else ("Bold marks", "↑ and ↓")
    best += " the best value"
    if second:
        best += f" and {'(2nd)' if format == 'table' else 'underlining'} the second"
    if baseline is None:
        return f"{best}."
    return (
        f"{best}; {signs} mark values significantly above and below {baseline} "
        f"(paired test, Holm's correction over {family}, 5% level)."
    )


def _text(table: TextTable) -> list[str]:
    mark_widths = [
        max(len(_text_marks(c)) for c in table.column(n) or [Cell("")])
        for n in range(len(table.header))
    ]

    def texts(cells: Sequence[Cell]) -> list[str]:
        return [
            escaping.printable(cell.text) + _text_marks(cell).ljust(width and max(width, 2))
            for cell, width in zip(cells, mark_widths, strict=True)
        ]

    # A list is a row of cells; a string spans the table.
    body: list[list[str] | str] = []
    for block in table.blocks:
        if len(table.blocks) > 1:
            body += [""] * bool(body) + [escaping.printable(block.title)]
        for row in block.rows:
            first, *others = texts(row.cells)
            body += [[RULE] * len(row.cells)] * row.summary
            body.append(["  " * row.minor + first, *others])
            if any(cell.spread for cell in row.cells):  # too wide to go beside the values
                body.append(texts([Cell(cell.spread and f"±{cell.spread}") for cell in row.cells]))
    header = [escaping.printable(text) for text in table.header]
    grid = [header, *(line for line in body if isinstance(line, list))]
    widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]
    numeric = table.numeric
    headings = _text_spans(table.spans, widths)

    def aligned(cells: list[str]) -> str:
        ruled = [
            "-" * width if text == RULE else text for text, width in zip(cells, widths, strict=True)
        ]
        return "  ".join(map(_pad, ruled, widths, numeric)).rstrip()

    lines = _wrap(table.caption) + (_wrap(table.blocks[0].title) if len(table.blocks) == 1 else [])
    lines += [*headings, aligned(header), aligned([RULE] * len(header))]
    lines += [line if isinstance(line, str) else aligned(line) for line in body]
    notes = [line for note in table.notes for line in _wrap(note)]
    return [*lines, "", *notes] if notes else lines


def _text_spans(spans: Sequence[Span], widths: list[int]) -> list[str]:
    """Returns the line of headings, if any, and widens the columns under one that is too long."""
    parts, start = [" " * widths[0]], 1
    for title, columns in spans:
        text = escaping.printable(title)
        room = sum(widths[start : start + columns]) + 2 * (columns - 1)
        widths[start] += max(0, _width(text) - room)
        parts.append(_pad(text, room, right=False))
        start += columns
    return ["  ".join(parts).rstrip()] if spans else []


def _text_marks(cell: Cell) -> str:
    return "*" * cell.best + {1: "+", 0: "", -1: "-"}[cell.verdict] + " (2nd)" * cell.second


def _wrap(text: str) -> list[str]:
    return textwrap.wrap(
        escaping.printable(text),
        LINE_WIDTH,
        subsequent_indent="  ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def _width(text: str) -> int:
    """Returns the number of terminal columns that the text takes."""
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def _pad(text: str, width: int, right: bool) -> str:
    gap = " " * (width - _width(text))
    return gap + text if right else text + gap


def _markdown(table: TextTable) -> list[str]:
    # Markdown has no cell that spans columns, so titles get a column of their own.
    titled = len(table.blocks) > 1

    def line(title: str, cells: Sequence[str]) -> str:
        return "| " + " | ".join([*[title] * titled, *cells]) + " |"

    above = [table.caption, "" if titled else table.blocks[0].title]
    lines = [line for text in above if text for line in (escaping.markdown(text), "")]
    span_titles = ["", *(f"{span.title} " for span in table.spans for _ in range(span.columns))]
    header = map("".join, zip_longest(span_titles, table.header, fillvalue=""))
    lines.append(line("users" if table.spans else "data", list(map(escaping.markdown, header))))
    lines.append(line("---", ["---:" if right else "---" for right in table.numeric]))
    for block in table.blocks:
        for place, row in enumerate(block.rows):
            title = "" if place else escaping.markdown(block.title)
            cells = [_markdown_cell(cell, row.minor) for cell in row.cells]
            lines.append(line(title, cells))
    notes = [f"- {escaping.markdown(note)}" for note in table.notes]
    return [*lines, "", *notes] if notes else lines


def _markdown_cell(cell: Cell, minor: bool) -> str:
    text = escaping.markdown(cell.text)
    text = f"<ins>{text}</ins>" if cell.second else text  # GitHub strips <u>
    emphasis = "**" if cell.best else "*" if minor and text else ""
    spread = cell.spread and f"±{cell.spread}"
    return " ".join(filter(None, [emphasis + text + emphasis, spread, ARROWS[cell.verdict]]))


def _latex(table: TextTable) -> list[str]:
    narrow = table.for_paper and len(table.header) <= MOST_IN_ONE_COLUMN
    environment = "table" if narrow else "table*"
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{{environment}}}"]
    lines += [rf"\caption{{{escaping.latex(table.caption)}}}\smallskip"] * bool(table.caption)
    lines += [rf"\label{{{table.label}}}"] * bool(table.label)
    lines.append(r"\centering\footnotesize\setlength{\tabcolsep}{3pt}")
    if table.for_paper:
        *tabular, end = _latex_tabular(table)
        lines += [
            r"\providecommand{\resizebox}[3]{#3}% with graphicx, too wide a table shrinks to fit",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *tabular,
            end + "}",
            *(f"% {line}" for note in table.notes for line in _wrap(note)),
        ]
    else:
        lines += _latex_tabular(table)
        if table.notes:
            notes = [escaping.latex(note) + r"\par" for note in table.notes]
            lines += [r"\par\smallskip\begin{minipage}{\linewidth}\raggedright", *notes]
            lines.append(r"\end{minipage}")
    return [*lines, rf"\end{{{environment}}}"]


def _latex_tabular(table: TextTable) -> list[str]:
    def spanning(text: str) -> str:
        # The box has no width, so that a long line cannot stretch the last column.
        box = rf"\makebox[0pt][l]{{\parbox[t]{{\linewidth}}{{\raggedright {text}\strut}}}}"
        return rf"\multicolumn{{{len(table.header)}}}{{l}}{{{box}}} \\"

    has_arrows = table.with_verdicts
    header = list(map(escaping.latex, table.header))
    if table.spans:  # the names of the metrics are centred under that of their data set
        header[1:] = [rf"\multicolumn{{1}}{{c}}{{{text}}}" for text in header[1:]]
    lines = [
        rf"\begin{{tabular}}{{{''.join('r' if right else 'l' for right in table.numeric)}}}",
        r"\toprule",
        *_latex_spans(table.spans),
        " & ".join(header) + r" \\",
    ]
    for block in table.blocks:
        lines.append(r"\midrule")
        if block.title:
            lines.append(spanning(rf"\textit{{{escaping.latex(block.title)}}}"))
        for row in block.rows:
            cells = [
                _latex_cell(*pair, row.minor) for pair in zip(row.cells, has_arrows, strict=True)
            ]
            lines += [r"\midrule"] * row.summary
            lines.append(r"\quad" * row.minor + " & ".join(cells) + r" \\")
            if any(cell.spread for cell in row.cells):
                spreads = [Cell(cell.spread and f"±{cell.spread}") for cell in row.cells]
                cells = [
                    _latex_cell(*pair, False) for pair in zip(spreads, has_arrows, strict=True)
                ]
                lines.append(" & ".join(cell and rf"{{\scriptsize {cell}}}" for cell in cells))
                lines[-1] += r" \\"
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def _latex_spans(spans: Sequence[Span]) -> list[str]:
    titles, rules, start = [""], [], 2
    for title, columns in spans:
        titles.append(rf"\multicolumn{{{columns}}}{{c}}{{{escaping.latex(title)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + columns - 1}}}")
        start += columns
    return [" & ".join(titles) + r" \\", " ".join(rules)] if spans else []


def _latex_cell(cell: Cell, marked_column: bool, minor: bool) -> str:
    text = escaping.latex(cell.text)
    if not text:
        return ""
    if re.fullmatch(r"-([\d.]+%)?", cell.text):  # a loss, or no value
        text = "$-$" + text[1:]
    if cell.second:
        text = rf"\underline{{{text}}}"
    if cell.best or minor:
        text = rf"\textbf{{{text}}}" if cell.best else rf"\textit{{{text}}}"
    if cell.verdict:
        return text + escaping.latex(ARROWS[cell.verdict])
    return text + r"\phantom{$\uparrow$}" * marked_column  # keeps the digits in line
