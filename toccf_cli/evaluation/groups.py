"""Defines the groups of users that results are given for, as metrics.csv names them."""

from collections.abc import Iterable, Mapping

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task

# Each group's shortest and longest history, in distinct items. Every user is in exactly one.
HISTORY_GROUPS = {
    "history-0": (0, 0),
    "history-1-4": (1, 4),
    "history-5-19": (5, 19),
    "history-20-99": (20, 99),
    "history-100+": (100, np.inf),
}
# These have the same form, but overlap. A cold user has no history, and a warm one has some.
MAIN_GROUPS = {"all": (0, np.inf), "warm": (1, np.inf), "cold": (0, 0)}

# Per-user metrics are skewed, so with fewer users a 95% interval covers the mean less than 95% of
# the time.
FEWEST_TRUSTED_USERS = 100


def family(group: str) -> str:
    """Returns the word by which --group asks for a group, such as `history` for `history-1-4`.

    A group named `COLUMN=VALUE` is a `segment`.
    """
    return "segment" if "=" in group else group.partition("-")[0]


def expand_groups(groups: Iterable[str], sizes: Mapping[str, int]) -> list[str]:
    """Replaces `history` and `segment` with the groups that they stand for, and drops duplicates.

    `sizes` has the number of users in each group. The largest segment comes first.
    """
    segments = sorted((g for g in sizes if family(g) == "segment"), key=lambda g: (-sizes[g], g))
    members = {"history": [*HISTORY_GROUPS], "segment": segments}
    return list(dict.fromkeys(name for group in groups for name in members.get(group, [group])))


def user_groups(task: Task) -> dict[str, Array]:
    """Returns, for each group, a bool for each of the task's lists."""
    lengths = task.history_lengths
    groups = {
        name: (lengths >= shortest) & (lengths <= longest)
        for name, (shortest, longest) in (MAIN_GROUPS | HISTORY_GROUPS).items()
    }
    if task.segments is not None:
        numbers = {name: number for number, name in enumerate(sorted(set(task.segments)))}
        codes = np.array([numbers[name] for name in task.segments])
        groups |= {name: codes == number for name, number in numbers.items()}
    return groups
