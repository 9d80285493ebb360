"""How metrics, groups, numbers and lists are spelt for a reader."""

from collections.abc import Iterable, Mapping

from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.comparison import Difference
from toccf_cli.evaluation.groups import HISTORY_GROUPS
from toccf_cli.evaluation.metric_names import STANDARD_METRICS, direction

_ACRONYMS = {"ndcg": "NDCG", "map": "MAP", "mrr": "MRR"}


def metric_label(metric: str, k: int | str, display_names: Mapping[str, str] | None = None) -> str:
    """Such as "NDCG@5", "1-call@5" or "Tail NDCG@5"."""
    words = [metric] if metric in STANDARD_METRICS else metric.split("-")
    name = " ".join(_ACRONYMS.get(word, word) for word in words)
    return f"{(display_names or {}).get(metric, name[0].upper() + name[1:])}@{k}"


def metric_value(metric: str, value: float) -> str:
    return f"{value:.2f}" if metric == "novelty" else f"{value:.4f}"


def leading_values(metric: str, texts: Iterable[str]) -> tuple[str, str] | tuple[None, None]:
    """The best and the second of a column's values as they read. A column of equals has none."""
    places = sorted(set(texts), key=lambda text: -direction(metric) * float(text))
    return (places[0], places[1]) if len(places) > 1 and direction(metric) else (None, None)


def interval_text(metric: str, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return ""
    return f"[{metric_value(metric, low)}, {metric_value(metric, high)}]"


def known(task: Task) -> str:
    """The adjective for what a user's list is made from, which can be more than the fit saw."""
    return "training" if task.fresh is None else "earlier"


def group_label(group: str, users: int, adjective: str = "training") -> str:
    """Such as "28 warm users"."""
    if group in HISTORY_GROUPS:
        return f"{counted(users, 'user')} with {history_span(group)} {adjective} items"
    return counted(users, "user" if group == "all" else f"{group} user")


def history_span(group: str) -> str:
    return group.removeprefix("history-").replace("-", " to ").replace("+", " or more")


def parameter_value(value: object) -> str:
    """As `--set` takes it, with floats rounded for reading."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def significance(difference: Difference) -> str:
    """The p-value has spaces at which a line does not break."""
    if (p := difference.p_holm) is None:
        return "untested, for want of users"
    value = ("p < 0.001" if p < 0.001 else f"p = {p:.3f}").replace(" ", "\N{NO-BREAK SPACE}")
    word = "significant" if difference.verdict else "not significant"
    return f"{word} ({value} after Holm's correction)"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def listing(names: Iterable[str]) -> str:
    *most, last = names
    return f"{', '.join(most)} and {last}" if most else last
