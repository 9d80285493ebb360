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
MAIN_GROUPS = {"all": (0, np.inf), "warm": (1, np.inf), "cold": (0, 0)}

# Below this many users, intervals of such skewed values cover less than they claim.
FEWEST_TRUSTED_USERS = 100


def expand_groups(groups: Iterable[str]) -> list[str]:
    """Returns each group once, with all of HISTORY_GROUPS in place of `history`."""
    families = [HISTORY_GROUPS if group == "history" else [group] for group in groups]
    return list(dict.fromkeys(group for family in families for group in family))


def user_groups(task: Task) -> dict[str, Array]:
    """Returns, for each group, a bool for each of the task's lists."""
    lengths = task.history_lengths
    return {
        name: (lengths >= shortest) & (lengths <= longest)
        for name, (shortest, longest) in (MAIN_GROUPS | HISTORY_GROUPS).items()
    }
