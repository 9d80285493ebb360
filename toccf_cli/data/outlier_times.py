"""Finds the times that lie far from the rest of a log, such as a mistyped year or a placeholder."""

import time

import numpy as np

from toccf_cli.data.interactions import DAY, Array

Rules = tuple[tuple[float, int], ...]

# Each rule is (share, days). Events beyond a gap that is longer than the rest of the log are
# outliers if they are at most that share of the log, and the gap exceeds that many days. A larger
# share needs a longer gap, since it is more likely to follow a real pause.
OUTLIER_RULES = ((0.01, 30), (0.1, 365), (0.5, 3650))
# In days: a gap must exceed the first to set outliers apart, and no log resumes after the second.
SHORTEST_SILENCE, LONGEST_PAUSE = OUTLIER_RULES[0][1], OUTLIER_RULES[-1][1]
BUSY_DAY = 0.25  # a day is busy if it has this share of the median day's events
MIN_EVENTS_AFTER_PAUSE = 20  # with fewer, the log does not count as having resumed
CLOCK_SLACK = 2 * DAY  # for time zones, and for clocks that run fast
CHUNK = 1 << 20  # events counted at a time


def present_time() -> int:
    """Returns the clock's time, in microseconds since 1970."""
    return time.time_ns() // 1000


def plausible_span(
    times: Array, rules: Rules = OUTLIER_RULES, allow_pauses: bool = True
) -> tuple[int, int]:
    """Returns the log's first and last time, ignoring outliers that lie beyond a long gap.

    With `allow_pauses`, a log that resumes at about its usual rate is taken to go on, as when a
    shop reopens. The result depends on the times alone, and never on the clock.
    """
    first, last = int(times.min()), int(times.max())
    if last - first <= SHORTEST_SILENCE * DAY:
        return first, last
    origin, counts = first // DAY, _daily_counts(times)
    if late := _outlier_days(counts, rules, allow_pauses):
        last = int(times[times < (origin + len(counts) - late) * DAY].max())
    if early := _outlier_days(counts[: len(counts) - late][::-1], rules, allow_pauses=False):
        first = int(times[times >= (origin + early) * DAY].min())
    return first, last


def last_real_time(times: Array, clock: int) -> int:
    """Returns the last time that is neither in the future nor far after the rest of the log.

    `clock` is the present time.
    """
    last = last_before_future(times, clock)
    return plausible_span(times if last == times.max() else times[times <= last])[1]


def last_before_future(times: Array, clock: int) -> int:
    """Returns the last time that is not in the future, where `clock` is the present time.

    A log whose times count from an arbitrary day may lie wholly in the future, or run on through
    the present at its usual rate. The clock then says nothing, and the log's last time is returned.
    """
    if times.max() <= clock + CLOCK_SLACK:
        return int(times.max())
    past, future = times[times <= clock + CLOCK_SLACK], times[times > clock + CLOCK_SLACK]
    if len(past) <= 0.1 * len(times) or _continues(past, future):
        return int(times.max())
    return int(past.max())


def _continues(past: Array, future: Array) -> bool:
    """Tells whether `future` follows `past` without an unusual gap or a collapse in rate."""
    before, after = _daily_counts(past), _daily_counts(future)
    usual_gap = np.median(np.diff(np.flatnonzero(before))) if len(before) > 1 else 1
    allowed_gap = SHORTEST_SILENCE if len(future) > 0.1 * len(past) else 7
    if future.min() - past.max() > max(allowed_gap, 3 * usual_gap) * DAY:
        return False
    return bool(after[after > 0][:7].mean() >= BUSY_DAY * np.median(before[before > 0][-28:]))


def _daily_counts(times: Array) -> Array:
    """Counts the events of each day from the first to the last, in pieces to spare memory."""
    origin = int(times.min()) // DAY
    counts = np.zeros(int(times.max()) // DAY - origin + 1, np.int64)
    for start in range(0, len(times), CHUNK):
        counts += np.bincount(times[start : start + CHUNK] // DAY - origin, minlength=len(counts))
    return counts


def _outlier_days(counts: Array, rules: Rules, allow_pauses: bool) -> int:
    """Returns how many days at the end of these daily counts are beyond the log's real end."""
    days = np.flatnonzero(counts)
    shares = np.cumsum(counts[days]) / counts.sum()
    # Spans skip the first tenth of the events, so that outliers there do not stretch them.
    spans = days[:-1] - days[np.searchsorted(shares, 0.1)]
    gaps, shares_beyond = np.diff(days), 1 - shares[:-1]
    is_long = np.any([(shares_beyond < share + 1e-9) & (gaps > least) for share, least in rules], 0)
    for end in np.flatnonzero(is_long & (gaps > spans) & (shares[:-1] > 0.5)):
        if not (allow_pauses and gaps[end] <= LONGEST_PAUSE and _resumes(counts, days[end + 1])):
            return len(counts) - 1 - int(days[end])
    return 0


def _resumes(counts: Array, day: int) -> bool:
    """Tells whether the month from `day` on has several days that are as busy as real ones.

    A placeholder falls on one day, and mistyped years are spread thinly.
    """
    earlier, month = counts[:day], counts[day : day + SHORTEST_SILENCE]
    busy = month[month >= BUSY_DAY * np.median(earlier[earlier > 0])]
    return bool(len(busy) > 1 and busy.sum() >= MIN_EVENTS_AFTER_PAUSE)
