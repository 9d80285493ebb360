"""Searches on `valid`. Nothing here is handed `test`."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from toccf_cli.config.choices import Choice
from toccf_cli.config.schema import Config
from toccf_cli.fitting.runner import Runner
from toccf_cli.models.base import Grid
from toccf_cli.store.encoding import write_json
from toccf_cli.store.trial_store import Outcome, Trial, TrialStore
from toccf_cli.tuning.grids import clash, points_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Point:
    trial: Trial
    value: float | None
    status: Literal["ok", "diverged", "pruned", "invalid"]


@dataclass
class Search:
    """One model's search. It follows the leader, so that only the leader's fit is kept."""

    choice: Choice
    grid: Grid
    metric: str
    points: list[Point] = field(default_factory=list)
    _order: dict[Trial, int] = field(default_factory=dict)
    _keys: list[str] = field(default_factory=list)
    _leader: tuple[float, int, Trial] | None = None

    def plan(self, trials: Sequence[Trial], store: TrialStore) -> None:
        """Enter trials in the order that settles ties, and leave word of them for `status`."""
        for trial in trials:
            if trial not in self._order:
                self._order[trial] = len(self._order)
                self._keys.append(store.key(trial))
        plan = {"fingerprint": store.dataset.fingerprint, "trials": self._keys}
        write_json(store.dataset.folder / "searches" / f"{self.choice.name}.json", plan)

    def leads(self, trial: Trial, outcome: Outcome, store: TrialStore) -> bool:
        if trial not in self._order or outcome.diverged_at:
            return False
        standing = (outcome.metrics[self.metric], -self._order[trial])
        if self._leader and standing < self._leader[:2]:
            store.hold(self._leader[2])
            return False
        if self._leader and self._leader[2] != trial:
            store.release(self._leader[2])
        self._leader = (*standing, trial)
        return True

    def point(self, trial: Trial, outcome: Outcome) -> Point:
        if outcome.diverged_at:
            return Point(trial, None, "diverged")
        return Point(trial, outcome.metrics[self.metric], "ok")

    def report_invalid(self) -> None:
        """Some points that the model refuses are a warning; nothing but those, an error."""
        invalid = [point.trial.params for point in self.points if point.status == "invalid"]
        if invalid and (error := clash(self.choice, invalid[0])):
            if len(invalid) == len(self.points):
                raise error
            count = f"{len(invalid)} of {len(self.points)}"
            log.warning("%s points are invalid and were not run. %s", count, error)

    @property
    def winner(self) -> Point | None:
        """The first of the best points."""
        scored = [point for point in self.points if point.status == "ok"]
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
    runnable: list[Trial] = []
    for search, trials in zip(searches, plans, strict=True):
        valid = [trial for trial in trials if not clash(search.choice, trial.params)]
        search.plan(valid, runner.store)
        runnable += valid
    outcomes = score(runner, searches, runnable, config)
    for search, trials in zip(searches, plans, strict=True):
        search.points = [
            search.point(trial, outcomes[trial])
            if trial in outcomes
            else Point(trial, None, "invalid")
            for trial in trials
        ]
        search.report_invalid()
