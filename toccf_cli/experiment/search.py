"""Searches on `valid`. Nothing here is handed `test`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from toccf_cli.experiment.config import Config
from toccf_cli.experiment.grids import points_of
from toccf_cli.experiment.runner import Runner
from toccf_cli.experiment.selection import Choice
from toccf_cli.experiment.stored import write_json
from toccf_cli.experiment.trials import Outcome, Trial, TrialStore
from toccf_cli.models.base import Grid


@dataclass(frozen=True)
class Point:
    trial: Trial
    value: float | None
    status: Literal["ok", "diverged", "pruned"]


@dataclass
class Search:
    """One model's search. It follows the leader, so that only the leader's fit is kept."""

    choice: Choice
    grid: Grid
    metric: str
    points: list[Point] = field(default_factory=list)
    _order: dict[Trial, int] = field(default_factory=dict)
    _leader: tuple[float, int, Trial] | None = None

    def plan(self, trials: Sequence[Trial], store: TrialStore) -> None:
        """Enter trials in the order that settles ties, and leave word of them for `status`."""
        for trial in trials:
            self._order.setdefault(trial, len(self._order))
        keys = [store.key(trial) for trial in self._order]
        plan = {"fingerprint": store.dataset.fingerprint, "trials": keys}
        write_json(store.dataset.folder / "searches" / f"{self.choice.name}.json", plan)

    def leads(self, trial: Trial, outcome: Outcome, store: TrialStore) -> bool:
        if trial not in self._order or outcome.diverged_at:
            return False
        standing = (outcome.metrics[self.metric], -self._order[trial])
        if self._leader and standing < self._leader[:2]:
            return False
        if self._leader and self._leader[2] != trial:
            store.release(self._leader[2])
        self._leader = (*standing, trial)
        return True

    def point(self, trial: Trial, outcome: Outcome) -> Point:
        if outcome.diverged_at:
            return Point(trial, None, "diverged")
        return Point(trial, outcome.metrics[self.metric], "ok")

    @property
    def winner(self) -> Point | None:
        """The first of the best points."""
        scored = [point for point in self.points if point.value is not None]
        return max(scored, key=lambda p: -math.inf if p.value is None else p.value, default=None)


def score(
    runner: Runner, searches: Sequence[Search], trials: Sequence[Trial], config: Config
) -> dict[Trial, Outcome]:
    def leads(trial: Trial, outcome: Outcome) -> bool:
        led = [search for search in searches if search.leads(trial, outcome, runner.store)]
        return bool(led)

    return runner.score(trials, config.tune.objective[1], leads)


def search_grids(runner: Runner, searches: Sequence[Search], config: Config) -> None:
    """Score every point of every grid, all side by side."""
    plans = [
        [Trial(s.choice.kind, params, config.seed) for params in points_of(s.choice, s.grid)]
        for s in searches
    ]
    for search, trials in zip(searches, plans, strict=True):
        search.plan(trials, runner.store)
    outcomes = score(runner, searches, [trial for plan in plans for trial in plan], config)
    for search, trials in zip(searches, plans, strict=True):
        search.points = [search.point(trial, outcomes[trial]) for trial in trials]
