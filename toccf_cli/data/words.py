"""Splits text in any script into words, and numbers the terms of a column."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import chain

import numpy as np

from toccf_cli.data.item_table import Terms

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words, and Korean
# joins endings and nouns.
UNSPACED = (
    "\u0e01-\u0eff\u0f40-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    "\U00020000-\U0003ffff"
)
IDEOGRAPHS = "\u3400"  # from this code point on, a single character is often a word
ASCII_WORD = re.compile(r"[a-z0-9]{2,}")


def words_of(text: str) -> list[str]:
    """Returns the words of two or more characters, in lower case.

    A script without spaces gives each pair of adjacent characters instead, and also each ideograph
    or Korean syllable by itself.
    """
    if text.isascii():
        return ASCII_WORD.findall(text.lower())
    words: list[str] = []
    for unspaced, word in _pattern().findall(unicodedata.normalize("NFKC", text).casefold()):
        words += [word] if word else [unspaced[n : n + 2] for n in range(len(unspaced) - 1)]
        words += [character for character in unspaced if character >= IDEOGRAPHS]
    return words


@cache
def _pattern() -> re.Pattern[str]:
    """Returns the pattern of a word.

    Python's `\\w` lacks the combining marks, without which a Hindi word would fall apart.
    """
    marks = "".join(c for c in map(chr, range(0x300, 0x10000)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[{marks}]){{2,}})")


def numbered_terms(rows: Iterable[Iterable[str]]) -> Terms:
    """Turns each row's words or categories into codes. A term counts once in a row."""
    code_of: dict[str, int] = {}
    coded = [[code_of.setdefault(term, len(code_of)) for term in sorted(set(row))] for row in rows]
    starts = np.cumsum([0, *map(len, coded)], dtype=np.int64)
    alphabetical = np.argsort([code_of[term] for term in sorted(code_of)]).astype(np.int32)
    return Terms(starts, alphabetical[np.fromiter(chain.from_iterable(coded), np.int64)])
