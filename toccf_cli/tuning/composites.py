"""Tunes a composite model: its components are tuned first, and then it learns how to join them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from toccf_cli.config.model_specs import Entries, ModelSpec, find_spec
from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import METRICS, TopK
from toccf_cli.fitting.workers import core_count
from toccf_cli.models.composite import Component, CompositeParams
from toccf_cli.models.registry import repeat_baselines
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.settings import Setting
from toccf_cli.store.trial_store import Trial
from toccf_cli.tuning.search import Search, Validation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _ValidationTasks:
    """Lets a composite fit and score its parts on the tasks that tuning uses."""

    validation: Validation

    @property
    def tasks(self) -> list[Task]:
        """Returns the tasks to score on, one for each period."""
        return [data.tasks[0] for data in self.validation.fit_data]

    @property
    def k(self) -> int:
        """Returns the cut-off of the metric that is being tuned for."""
        return self.validation.options.objective[1]

    def fit(self, components: Sequence[Component]) -> list[list[Scorer]]:
        """Fits the components on each task's training events, and returns the scorers by task."""
        settings = [Setting.of(part.kind, part.params, self.validation.seed) for part in components]
        trials = [
            [Trial(setting, data) for setting in settings] for data in self.validation.fit_data
        ]
        fitted = self.validation.runner.fit([trial for on_task in trials for trial in on_task])
        return [[fitted[trial] for trial in on_task] for on_task in trials]

    def lists(self, scorer: Scorer, task: Task, depth: int) -> Array:
        """Returns the scorer's top `depth` items for each user of the task."""
        return rank_task(scorer, task, depth, core_count(self.validation.options.workers))

    def values(self, lists: Array, task: Task) -> Array:
        """Returns each user's objective, or NDCG if it is not per user, so that more is better."""
        metric = METRICS[self.validation.options.objective[0]]
        metric = metric if metric.per_user else METRICS["ndcg"]
        values: Array = metric.compute(TopK(lists, task, [self.k]))[0]
        return metric.sign * np.where(metric.has_value(task), values, 0)


def components_of(composite: ModelSpec, entries: Entries, keeps_repeats: bool) -> list[ModelSpec]:
    """Returns the models that must be tuned before the composite can be.

    `entries` is the config's `models`. If the data keeps repeats (`keeps_repeats`), the models that
    list a user's earlier items are offered as components too.
    """
    names = _params(composite).component_names(repeat_baselines() if keeps_repeats else [])
    components = [find_spec(name, entries) for name in dict.fromkeys(names)]
    for component in components:
        if component.composite:
            raise UsageError(
                f"{composite.name} cannot hold {component.name}, which is itself built from "
                "other models; leave it out."
            )
    return components


def settled_spec(
    validation: Validation, composite: ModelSpec, searches: Sequence[Search]
) -> ModelSpec:
    """Returns the composite's spec with its parts fixed, from its components' finished searches."""
    tuned = []
    for search in searches:
        name, kind = search.spec.name, search.spec.kind
        if search.winner:
            params = search.winner.setting.params.model_dump()
            tuned.append(Component(name=name, kind=kind, params=params))
        else:
            log.warning("%s leaves out %s, whose every trial diverged.", composite.name, name)
    settled = _params(composite).with_parts(tuned, _ValidationTasks(validation))
    structure = settled.model_dump(include=set(settled.structure))
    return replace(composite, assigned={**composite.assigned, **structure})


def refuse_structural_axes(composite: ModelSpec, axes: Sequence[str]) -> None:
    """Refuses a search over a parameter that says what the composite is built from."""
    for axis in set(axes) & set(_params(composite).structure):
        raise UsageError(f"{composite.name} has no axis {axis!r}; define a variant for each value.")


def _params(composite: ModelSpec) -> CompositeParams:
    params = composite.params()
    assert isinstance(params, CompositeParams)
    return params
