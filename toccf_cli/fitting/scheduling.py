"""Groups trials into runs, and picks the runs to advance next."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from toccf_cli.models.scorers import Scorer
from toccf_cli.models.settings import Setting
from toccf_cli.store.encoding import canonical
from toccf_cli.store.trial_store import Trial, TrialStore


@dataclass(eq=False)
class Run:
    """Tracks the one fit that is shared by trials that differ only in their number of epochs."""

    waiting: list[Trial]  # the unfinished trials, with the fewest epochs first
    memory: int = 0  # bytes, while it is being fitted
    epoch: int = 0  # the epochs trained so far
    scorer: Scorer | None = None
    looked_up: bool = False  # whether the store was searched for a checkpoint for the next trial
    pace: float = math.inf  # seconds per epoch
    parts: tuple[Scorer, ...] = ()  # a composite's fitted parts

    @property
    def next(self) -> Trial:
        """Returns the unfinished trial with the fewest epochs."""
        return self.waiting[0]

    @property
    def setting(self) -> Setting:
        return self.next.setting

    @property
    def seconds_left(self) -> float:
        """Estimates the time to the last epoch, which is infinite until the pace is known."""
        return self.pace * (self.waiting[-1].setting.epochs - self.epoch + 1)


def gather_runs(trials: Iterable[Trial], store: TrialStore) -> list[Run]:
    """Joins the trials that differ only in their epochs into one run each."""
    by_run = defaultdict(list)
    for trial in dict.fromkeys(trials):
        by_run[store.run_key(trial), trial.data].append(trial)
    runs = [Run(sorted(sharing, key=lambda t: t.setting.epochs)) for sharing in by_run.values()]
    for run in runs:
        run.memory = run.setting.algorithm.memory(run.next.data.view, run.setting.params)
    return runs


def next_groups(ready: Sequence[Run], free: int) -> list[list[Run]]:
    """Picks up to `free` groups of runs to advance together, those with most left to do first.

    `ready` has the runs that are not being trained, and `free` is the number of idle workers.
    """
    alike = defaultdict(list)
    for run in ready:
        setting = run.setting
        shared = canonical(setting.params.model_dump(exclude=set(setting.algorithm.lane_params)))
        alike[setting.kind, setting.seed, run.next.data, run.epoch, shared].append(run)
    groups = []
    for runs in alike.values():
        count = math.ceil(len(runs) / runs[0].setting.algorithm.max_lanes)
        groups += [runs[first::count] for first in range(count)]
    # Training runs together saves work, but groups are split rather than leave a core idle.
    while len(groups) < min(free, len(ready)):
        widest = max(groups, key=len)
        groups.remove(widest)
        groups += [widest[::2], widest[1::2]]
    groups.sort(key=lambda group: -sum(run.seconds_left for run in group))
    return groups[: max(free, 0)]
