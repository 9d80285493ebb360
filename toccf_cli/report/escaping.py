"""Escapes names and IDs for the terminal, Markdown and LaTeX. Jinja escapes HTML."""

import html
import re
import unicodedata

_NO_BREAK = "\N{NO-BREAK SPACE}"
_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    # After a row's \\, brackets and * would be read as its arguments; ` forms ligatures.
    **{char: "{" + char + "}" for char in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    _NO_BREAK: "~",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "†": r"\dag{}",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
    "²": r"\textsuperscript{2}",
    "³": r"\textsuperscript{3}",
    # Models and parameters are often named by Greek letters. TeX has no command for omicron.
    **{
        char: f"$\\{unicodedata.name(char).split()[-1].lower().replace('lamda', 'lambda')}$"
        for char in map(chr, range(0x3B1, 0x3CA))
        if char not in "\N{GREEK SMALL LETTER OMICRON}\N{GREEK SMALL LETTER FINAL SIGMA}"
    },
}
# Grave, acute, circumflex, tilde, diaeresis, ring, caron, cedilla: what every font encoding sets.
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"


def printable(text: str) -> str:
    """Spells out control characters, which could break a row or steer a terminal."""
    return "".join(c if c.isprintable() or c == _NO_BREAK else ascii(c)[1:-1] for c in text)


def markdown(text: str) -> str:
    """Escapes text so that Markdown shows it literally."""
    escaped = re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", printable(text))
    no_list = re.sub(r"^(\d+(?=[.)] )|(?=[-+] ))", r"\g<0>\\", escaped)
    return html.escape(no_list, quote=False)


def latex(text: str) -> str:
    """Escapes text for plain pdflatex. A character that it lacks becomes its code point."""
    return re.sub(r"-(?=-)", "-{}", "".join(map(_latex_character, printable(text))))


def _latex_character(char: str) -> str:
    if char in _LATEX:
        return _LATEX[char]
    accented = char < "\u0180" and unicodedata.normalize("NFD", char)[-1] in _ACCENTS
    if char.isascii() or accented or char in "ßæÆøØœŒłŁ":
        return char
    return f"{{[}}U+{ord(char):04X}{{]}}"
