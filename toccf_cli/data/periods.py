"""Defines the horizon, which is how long a list must last, and cuts a log into periods."""

import re
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.outlier_times import plausible_span
from toccf_cli.errors import UsageError

LENGTHS = {"h": DAY // 24, "d": DAY, "w": 7 * DAY}  # of each unit, in microseconds


class Period(NamedTuple):
    """Covers the times from `cut` up to, but not including, `until`."""

    cut: int
    until: int


@dataclass(frozen=True)
class Horizon:
    """Holds a period's size, either as a length in microseconds or as a share of the events."""

    length: int = 0
    share: Fraction = Fraction(0)

    @classmethod
    def parse(cls, text: str) -> "Horizon":
        """Reads a horizon such as 12h, 7d, 2w or 2%."""
        match = re.fullmatch(r"(\d{1,5}) ?([hdw])|(\d{1,2}(?:\.\d{1,6})?) ?%", text.strip().lower())
        if match and match[2] and int(match[1]):
            return cls(length=int(match[1]) * LENGTHS[match[2]])
        if match and match[3] and Fraction(match[3]):
            return cls(share=Fraction(match[3]) / 100)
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
        sorted_times = np.sort(times[times < end])
        size = horizon.share * len(sorted_times)
        starts = [int(len(sorted_times) - back * size) for back in range(count, 0, -1)]
        cuts = [int(sorted_times[start]) for start in starts if start > 0]
    return [Period(cut, until) for cut, until in pairwise([*cuts, end]) if cut > first]
