"""The groups of users that results are given for. Their names are in metrics.csv."""

from collections.abc import Iterable

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task

# Each group's shortest and longest training history. Every user is in exactly one.
HISTORY_GROUPS = {
    "history-0": (0, 0),
    "history-1-4": (1, 4),
    "history-5-19": (5, 19),
    "history-20-99": (20, 99),
    "history-100+": (100, np.inf),
}
GROUPS = {"all": (0, np.inf), "warm": (1, np.inf), "cold": (0, 0), **HISTORY_GROUPS}

# Below this many users, intervals of such skewed values cover less than they claim.
FEWEST_TRUSTED_USERS = 100


def expand_groups(groups: Iterable[str]) -> list[str]:
    """Each once, with `history` standing for all of HISTORY_GROUPS."""
    families = [HISTORY_GROUPS if group == "history" else [group] for group in groups]
    return list(dict.fromkeys(group for family in families for group in family))


def user_groups(task: Task) -> dict[str, Array]:
    """The truth rows of each group that has any."""
    lengths = task.history_lengths
    members = {
        name: np.flatnonzero((lengths >= shortest) & (lengths <= longest))
        for name, (shortest, longest) in GROUPS.items()
    }
    return {name: rows for name, rows in members.items() if len(rows)}
