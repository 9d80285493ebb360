"""A horizon, which is how long a list must last, and the periods that it cuts a log into."""

import re
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.outlier_times import plausible_span
from toccf_cli.errors import UsageError

LENGTHS = {"h": DAY // 24, "d": DAY, "w": 7 * DAY}


class Period(NamedTuple):
    """The events from `cut` up to, and without, `until`."""

    cut: int
    until: int


@dataclass(frozen=True)
class Horizon:
    """A length of time, or else a share of the events."""

    length: int = 0
    share: Fraction = Fraction(0)

    @classmethod
    def parse(cls, text: str) -> "Horizon":
        """Reads a horizon such as 12h, 7d, 2w or 2%."""
        found = re.fullmatch(r"(\d{1,5}) ?([hdw])|(\d{1,2}(?:\.\d{1,6})?) ?%", text.strip().lower())
        if found and found[2] and int(found[1]):
            return cls(length=int(found[1]) * LENGTHS[found[2]])
        if found and found[3] and Fraction(found[3]):
            return cls(share=Fraction(found[3]) / 100)
        raise UsageError(
            f"--horizon {text!r} must be whole hours, days or weeks, such as 12h, 7d or 2w, or a "
            "share of the events, such as 2%."
        )


def last_periods(times: Array, horizon: Horizon, count: int, end: int | None) -> list[Period]:
    """Returns up to `count` periods in time order, counted back from `end` or the last event.

    Each has events before it, but may have none of its own.
    """
    first, last = plausible_span(times)
    if horizon.length:
        unit = DAY if horizon.length % DAY == 0 else LENGTHS["h"]
        end = (last if end is None else end) // unit * unit  # an unfinished day is left out
        count = min(count, max(0, (end - first) // horizon.length))
        cuts = [end - back * horizon.length for back in range(count, 0, -1)]
    else:
        end = last + 1 if end is None else min(end, last + 1)
        known = np.sort(times[times < end])
        size = horizon.share * len(known)
        starts = [int(len(known) - back * size) for back in range(count, 0, -1)]
        cuts = [int(known[start]) for start in starts if start > 0]
    return [Period(cut, until) for cut, until in pairwise([*cuts, end]) if cut > first]
