"""Puts groups, numbers, tests and lists into words for a reader."""

from collections.abc import Iterable

from toccf_cli.data.interactions import DAY
from toccf_cli.data.periods import Horizon
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS, HISTORY_GROUPS, family
from toccf_cli.evaluation.metrics import Metric
from toccf_cli.evaluation.summary import Difference


def leading_values(metric: Metric, texts: Iterable[str]) -> tuple[str, str] | tuple[None, None]:
    """Returns the best and the second-best of a column's formatted values.

    Both are None if all values are equal, or if the metric has no better direction.
    """
    ranked = sorted(set(texts), key=lambda text: -metric.direction * float(text))
    return (ranked[0], ranked[1]) if len(ranked) > 1 and metric.direction else (None, None)


def interval_text(metric: Metric, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return ""
    return f"[{metric.format(low)}, {metric.format(high)}]"


def history_adjective(task: Task) -> str:
    """Returns "training", or "earlier" if the users' histories have more than the fit saw."""
    return "training" if task.fresh is None else "earlier"


def group_label(group: str, users: int, adjective: str = "training") -> str:
    """Returns words such as "28 warm users". `adjective` is one from `history_adjective`."""
    if group in HISTORY_GROUPS:
        return f"{counted(users, 'user')} with {history_span(group)} {adjective} items"
    if family(group) == "segment":
        return f"{counted(users, 'user')} with {group}"
    return counted(users, "user" if group == "all" else f"{group} user")


def segment_name(group: str) -> str:
    """Returns `France` for the group `Country=France`."""
    return group.partition("=")[2] or "(empty)"


def time_span(horizon: str, periods: int) -> str:
    """Returns the length of `periods` periods of `horizon` each, such as "4 weeks" for 4 of 7d."""
    length = Horizon.parse(horizon).length
    for unit, size in (("week", 7 * DAY), ("day", DAY), ("hour", DAY // 24)):
        if length and length % size == 0:
            return counted(periods * length // size, unit)
    return counted(periods, "period")


def history_span(group: str) -> str:
    """Returns words such as "5 to 19" for the group `history-5-19`."""
    return group.removeprefix("history-").replace("-", " to ").replace("+", " or more")


def parameter_value(value: object) -> str:
    """Spells a value as `--set` takes it, with floats rounded for reading."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def significance(difference: Difference, users: int) -> str:
    """Returns the words that follow "That gain is", for a test on that many `users`."""
    if (p := difference.p_holm) is None or users < FEWEST_TRUSTED_USERS:
        return f"uncertain, since a test on {counted(users, 'user')} cannot be trusted"
    value = ("p < 0.001" if p < 0.001 else f"p = {p:.3f}").replace(" ", "\N{NO-BREAK SPACE}")
    word = "significant" if difference.verdict else "not significant"
    return f"{word} ({value} after Holm's correction)"


def counted(count: int, noun: str) -> str:
    """Returns words such as "1 user" or "1,200 users"."""
    return f"{count:,} {noun}" + "s" * (count != 1)


def listing(names: Iterable[str]) -> str:
    """Returns words such as "a, b and c"."""
    *most, last = names
    return f"{', '.join(most)} and {last}" if most else last
