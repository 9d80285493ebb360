"""Scores settings on `valid`, and runs grid searches. No code here is given `test`."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from statistics import fmean
from typing import Literal

from toccf_cli.config.model_specs import ModelSpec
from toccf_cli.config.schema import TuneOptions
from toccf_cli.data.tasks import FitData
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.fitting.runner import Runner
from toccf_cli.models.base import Grid
from toccf_cli.models.settings import Setting
from toccf_cli.store.trial_store import Outcome, Trial
from toccf_cli.tuning.grids import clash, points_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validation:
    """Scores settings on one task, or on several periods pooled, each with a fit of its own."""

    runner: Runner
    fit_data: Sequence[FitData]  # each period's training data and task, in time order
    options: TuneOptions
    seed: int
    plans: bool = True  # whether to record the planned trials, for `status` to report on

    def trial(self, setting: Setting) -> Trial:
        """Returns the setting's trial on the latest task, whose fit is the one to keep."""
        return Trial(setting, self.fit_data[-1])

    def score(
        self, searches: Sequence["Search"], settings: Sequence[Setting]
    ) -> dict[Setting, Outcome]:
        """Returns each setting's pooled outcome, and keeps the fit of each search's best so far."""
        objective, earlier = self.options.objective, self.fit_data[:-1]
        self.runner.dataset.require_columns(objective[:1])
        if not any(self._user_counts):
            raise ToccfError(
                f"No user has a {objective[0]} in the data that tuning scores on; choose "
                "another --metric, such as ndcg@5."
            )
        on_earlier = self.runner.score(
            [Trial(s, data) for data in earlier for s in settings], objective
        )

        def pooled(trial: Trial, latest: Outcome) -> Outcome:
            return self._pooled([*(on_earlier[Trial(trial.setting, b)] for b in earlier), latest])

        def leads(trial: Trial, latest: Outcome) -> bool:
            outcome = pooled(trial, latest)
            return bool([s for s in searches if s.leads(trial.setting, outcome, self)])

        outcomes = self.runner.score(
            [self.trial(setting) for setting in settings], objective, leads
        )
        return {trial.setting: pooled(trial, latest) for trial, latest in outcomes.items()}

    @cached_property
    def _user_counts(self) -> list[int]:
        """Returns how many users in each period have a value of the objective."""
        has_value = METRICS[self.options.objective[0]].has_value
        return [int(has_value(data.tasks[0]).sum()) for data in self.fit_data]

    def _pooled(self, outcomes: Sequence[Outcome]) -> Outcome:
        """Takes the mean over all pairs of user and period."""
        if len(outcomes) == 1 or any(outcome.diverged_at for outcome in outcomes):
            return max(outcomes, key=lambda outcome: bool(outcome.diverged_at))
        values = [outcome.metrics[self.options.metric] for outcome in outcomes]
        return Outcome({self.options.metric: fmean(values, self._user_counts)})


@dataclass(frozen=True)
class Point:
    """Holds a setting that a search tried, and how it did."""

    setting: Setting
    value: float | None  # the objective's, or None if it has no score
    status: Literal["ok", "diverged", "pruned", "invalid"]


@dataclass
class Search:
    """Holds one model's search, and tracks its leader (best setting), whose fit alone is kept."""

    spec: ModelSpec
    grid: Grid  # each axis's values; none if TPE samples it from a configured range
    metric: str  # the objective, such as ndcg@5
    points: list[Point] = field(default_factory=list)
    _order: dict[Setting, int] = field(default_factory=dict)  # the earlier setting wins a tie
    _keys: list[str] = field(default_factory=list)  # of the planned trials
    _leader: tuple[float, int, Setting] | None = None  # (signed score, -order, setting)

    def signed_score(self, value: float | None) -> float:
        """Returns a value of the objective, negated if lower is better. None gives -inf."""
        return -math.inf if value is None else METRICS[self.metric.partition("@")[0]].sign * value

    def plan(self, settings: Sequence[Setting], validation: Validation) -> None:
        """Registers settings in the order that breaks ties, and records them for `status`."""
        store = validation.runner.store
        for setting in settings:
            if setting not in self._order:
                self._order[setting] = len(self._order)
                self._keys += [store.key(Trial(setting, data)) for data in validation.fit_data]
        if validation.plans:
            plan = {"fingerprint": store.fingerprint, "trials": self._keys}
            store.write_note(f"searches/{self.spec.name}.json", plan)

    def leads(self, setting: Setting, outcome: Outcome, validation: Validation) -> bool:
        """Tells whether the setting is the best so far, and if so deletes the last leader's fit."""
        if setting not in self._order or outcome.diverged_at:
            return False
        standing = (self.signed_score(outcome.metrics[self.metric]), -self._order[setting])
        if self._leader and standing < self._leader[:2]:
            # The store evicts the least recently used fits, so mark the leader's as used.
            validation.runner.store.hold(validation.trial(self._leader[2]))
            return False
        if self._leader and self._leader[2] != setting:
            validation.runner.store.release(validation.trial(self._leader[2]))
        self._leader = (*standing, setting)
        return True

    def point(self, setting: Setting, outcome: Outcome) -> Point:
        """Returns a scored setting as a point of this search."""
        if outcome.diverged_at:
            return Point(setting, None, "diverged")
        return Point(setting, outcome.metrics[self.metric], "ok")

    def report_invalid(self) -> None:
        """Warns of points that the model refuses. It is an error if it refuses them all."""
        invalid = [point.setting.params for point in self.points if point.status == "invalid"]
        if invalid and (error := clash(self.spec, invalid[0])):
            if len(invalid) == len(self.points):
                raise error
            count = f"{len(invalid)} of {len(self.points)}"
            log.warning("%s points are invalid and were not run. %s", count, error)

    @property
    def winner(self) -> Point | None:
        """Returns the best point (the first, in a tie), or None if no point has a score."""
        scored = [point for point in self.points if point.status == "ok"]
        return max(scored, key=lambda point: self.signed_score(point.value), default=None)


def search_grids(validation: Validation, searches: Sequence[Search]) -> None:
    """Scores the points of all the searches' grids in parallel, and fills in `Search.points`."""
    plans = [
        [Setting(s.spec.kind, params, validation.seed) for params in points_of(s.spec, s.grid)]
        for s in searches
    ]
    allowed = [
        [setting for setting in settings if not clash(search.spec, setting.params)]
        for search, settings in zip(searches, plans, strict=True)
    ]
    outcomes: dict[Setting, Outcome] = {}
    while any(
        due := [
            _next_settings(s, grid, outcomes) for s, grid in zip(searches, allowed, strict=True)
        ]
    ):
        for search, settings in zip(searches, due, strict=True):
            search.plan(settings, validation)
        outcomes |= validation.score(searches, [setting for batch in due for setting in batch])
    for search, settings, runnable in zip(searches, plans, map(set, allowed), strict=True):
        search.points = [
            search.point(setting, outcomes[setting])
            if setting in runnable
            else Point(setting, None, "invalid")
            for setting in settings
            if setting in outcomes or setting not in runnable
        ]
        search.report_invalid()


def _next_settings(
    search: Search, settings: Sequence[Setting], outcomes: Mapping[Setting, Outcome]
) -> list[Setting]:
    """Returns the settings to score next, which is normally all that have no outcome yet.

    With early stopping, it is the next number of epochs of each run that has not stalled.
    """
    algorithm = search.spec.algorithm
    if not (algorithm.epochs and algorithm.patience):
        return [setting for setting in settings if setting not in outcomes]
    runs = defaultdict(list)
    for setting in sorted(settings, key=lambda setting: setting.epochs):
        runs[setting.params.model_dump_json(exclude={algorithm.epochs})].append(setting)
    due = []
    for stops in runs.values():  # one run's settings, by rising epochs
        scored = takewhile(outcomes.__contains__, stops)
        values = [search.signed_score(search.point(stop, outcomes[stop]).value) for stop in scored]
        if not stalled(values, algorithm.patience):
            due += stops[len(values) :][:1]
    return due


def stalled(merits: Sequence[float], patience: int | None) -> bool:
    """Tells whether a run has diverged, or has gone `patience` scores without improving.

    `merits` has `Search.signed_score` at each number of epochs that has been scored so far.
    """
    if -math.inf in merits:  # it diverged
        return True
    return bool(patience and merits and len(merits) - merits.index(max(merits)) > patience)
