"""Times that lie far from the rest of a log: a mistyped year, a placeholder, another unit."""

import numpy as np

from toccf_cli.data.interactions import DAY, Array

Rules = tuple[tuple[float, int], ...]

# Events beyond a silence longer than the rest of the log are stray if they are at most this share
# and the silence is over this many days. The more they are, the likelier it was a real pause.
STRAY_RULES = ((0.01, 30), (0.1, 365), (0.5, 3650))
CHUNK = 1 << 20


def plausible_span(times: Array, rules: Rules = STRAY_RULES) -> tuple[int, int]:
    """The first and the last time that is not stray."""
    first, last = int(times.min()), int(times.max())
    if last - first <= STRAY_RULES[0][1] * DAY:
        return first, last
    origin = first // DAY
    counts = np.zeros(last // DAY - origin + 1, np.int64)
    for start in range(0, len(times), CHUNK):
        counts += np.bincount(times[start : start + CHUNK] // DAY - origin, minlength=len(counts))
    if late := _stray_days(counts, rules):
        last = int(times[times < (origin + len(counts) - late) * DAY].max())
    if early := _stray_days(counts[: len(counts) - late][::-1], rules):
        first = int(times[times >= (origin + early) * DAY].min())
    return first, last


def _stray_days(counts: Array, rules: Rules) -> int:
    """How many days at the end of these daily counts are beyond the log's real end."""
    days = np.flatnonzero(counts)
    shares = np.cumsum(counts[days]) / counts.sum()
    # From the first tenth on, so that strays at the other end do not stretch the span.
    spans = days[:-1] - days[np.searchsorted(shares, 0.1)]
    gaps, beyond = np.diff(days), 1 - shares[:-1]
    long = np.any([(beyond < share + 1e-9) & (gaps > least) for share, least in rules], 0)
    ends = days[:-1][long & (gaps > spans) & (shares[:-1] > 0.5)]
    return len(counts) - 1 - int(ends[0]) if len(ends) else 0
