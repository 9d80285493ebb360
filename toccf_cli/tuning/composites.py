"""Settling a composite: its components are tuned first, and then it says how to join them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from toccf_cli.config.choices import Choice, Entries, choose
from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.metrics import per_user
from toccf_cli.evaluation.ranking import rank_task
from toccf_cli.fitting.workers import core_count
from toccf_cli.models.composite import Component, CompositeParams
from toccf_cli.models.registry import repeat_baselines
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.settings import Setting
from toccf_cli.store.trial_store import Trial
from toccf_cli.tuning.search import Judge, Search

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JudgesBench:
    judge: Judge

    @property
    def tasks(self) -> list[Task]:
        return [basis.tasks[0] for basis in self.judge.bases]

    @property
    def k(self) -> int:
        return self.judge.options.objective[1]

    def fit(self, components: Sequence[Component]) -> list[list[Scorer]]:
        settings = [Setting.of(part.kind, part.params, self.judge.seed) for part in components]
        trials = [[Trial(setting, basis) for setting in settings] for basis in self.judge.bases]
        fitted = self.judge.runner.fit([trial for own in trials for trial in own])
        return [[fitted[trial] for trial in own] for own in trials]

    def lists(self, scorer: Scorer, task: Task, depth: int) -> Array:
        return rank_task(scorer, task, depth, core_count(self.judge.options.workers))

    def values(self, lists: Array, task: Task) -> Array:
        values = per_user(lists, task, [self.k])
        return values.get(self.judge.options.metric, values[f"ndcg@{self.k}"])  # as for coverage


def components_of(composite: Choice, entries: Entries, keeps_repeats: bool) -> list[Choice]:
    """The models that must be tuned before it can be."""
    names = _params(composite).wanted(repeat_baselines() if keeps_repeats else [])
    components = [choose(name, entries) for name in dict.fromkeys(names)]
    for component in components:
        if component.composite:
            raise UsageError(
                f"{composite.name} cannot hold {component.name}, which is itself built from "
                "other models; leave it out."
            )
    return components


def settled_choice(judge: Judge, composite: Choice, searches: Sequence[Search]) -> Choice:
    """The composite with its parts fixed, given the finished searches of its components."""
    tuned = []
    for search in searches:
        name, kind = search.choice.name, search.choice.kind
        if search.winner:
            params = search.winner.setting.params.model_dump()
            tuned.append(Component(name=name, kind=kind, params=params))
        else:
            log.warning("%s leaves out %s, whose every trial diverged.", composite.name, name)
    settled = _params(composite).settled(tuned, JudgesBench(judge))
    structure = settled.model_dump(include=set(settled.structure))
    return replace(composite, assigned={**composite.assigned, **structure})


def refuse_structural_axes(composite: Choice, axes: Sequence[str]) -> None:
    for axis in set(axes) & set(_params(composite).structure):
        raise UsageError(f"{composite.name} has no axis {axis!r}; define a variant for each value.")


def _params(composite: Choice) -> CompositeParams:
    params = composite.params()
    assert isinstance(params, CompositeParams)
    return params
