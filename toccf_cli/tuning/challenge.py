"""Search again for a model in use, and hold the winner against its present parameters."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from toccf_cli.config.model_specs import Entries, ModelSpec, Request
from toccf_cli.config.schema import AUTO, ModelEntry, TuneOptions
from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import FitData
from toccf_cli.evaluation.metrics import per_user
from toccf_cli.evaluation.panel import Panel
from toccf_cli.evaluation.ruled_lists import rank_under
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.evaluation.statistics import LEVEL
from toccf_cli.fitting.runner import Runner
from toccf_cli.fitting.workers import core_count
from toccf_cli.models.composite import CompositeParams
from toccf_cli.store.choices import Choice
from toccf_cli.store.trial_store import Trial
from toccf_cli.tuning.grids import axis_names
from toccf_cli.tuning.search import Validation
from toccf_cli.tuning.winners import choose_winners

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    challenger: Choice
    metric: str
    present: float  # means over the pairs of user and period that the search did not use
    searched: float
    p: float | None

    @property
    def won(self) -> bool:
        return self.searched > self.present and self.p is not None and self.p < LEVEL


def challenger(
    runner: Runner,
    choice: Choice,
    fit_data: Sequence[FitData],
    options: TuneOptions,
    request: Request,
    entries: Entries,
) -> Choice | None:
    """The search's winner; None if there is nothing to search, or it finds no other setting."""
    spec = _search_of(choice, entries, options)
    if not (spec.composite or axis_names(spec, options, request)):
        log.info("%s has nothing to search.", choice.name)
        return None
    seed = choice.seeds[0]
    validation = Validation(runner, fit_data, options, seed, plans=False)
    winners = choose_winners(validation, [spec], request, entries, range(seed, seed + 1))
    for failure in winners.failures:
        log.warning("%s", failure)
    if winners.choices and winners.choices[0].params == choice.params:
        log.info("%s keeps its parameters, which the search chose again.", choice.name)
    return next((found for found in winners.choices if found.params != choice.params), None)


def searched_as_before(choice: Choice, options: TuneOptions) -> TuneOptions:
    """The method and the objective of the fit's own search, unless others are asked for."""
    before = {"search": choice.search.get("method"), "metric": choice.search.get("metric")}
    unasked = before.keys() - options.model_fields_set
    return options.model_copy(update={key: before[key] for key in unasked if before[key]})


def _search_of(choice: Choice, entries: Entries, options: TuneOptions) -> ModelSpec:
    """The config's axes, else those searched before; other parameters keep their values."""
    params, entry = choice.setting().params, entries.get(choice.name, ModelEntry.model_validate({}))
    learnt = set(params.structure) - {"components"} if isinstance(params, CompositeParams) else None
    kept = params.model_dump(exclude=learnt, exclude_defaults=True)
    grid, shared = entry.grid, {*options.grid, *options.ranges} & type(params).model_fields.keys()
    if grid is None and not entry.ranges and not shared:
        before = {axis: values or AUTO for axis, values in choice.grid.items()}
        grid = before or dict.fromkeys(params.default_axes, AUTO)
    fixed = params.overridden(kept, entry.model_extra or {})
    entry = ModelEntry.model_validate({**fixed, "grid": grid, "ranges": entry.ranges})
    return ModelSpec(choice.name, choice.kind, entry)


def contest(
    runner: Runner,
    present: Choice,
    searched: Choice,
    fit_data: Sequence[FitData],
    options: TuneOptions,
    rules: ListRules,
) -> Verdict | None:
    """Both fitted at the cut of each basis; None if either diverges."""
    (name, k), threads = options.objective, core_count(options.workers)
    metric = f"{'ndcg' if name == 'coverage' else name}@{k}"  # no user has a coverage
    values: list[list[Array]] = [[], []]
    for data in fit_data:
        trials = [Trial(choice.setting(choice.seeds[0]), data) for choice in (present, searched)]
        scorers, diverged = runner.attempt(trials)
        for divergence in diverged.values():
            log.warning("The parameters stay: %s", divergence.sentence(present.name))
            return None
        for own, trial in zip(values, trials, strict=True):
            lists = rank_under(rules, scorers[trial], data.tasks[0], k, threads)
            own.append(per_user(lists, data.tasks[0], [k])[metric])
    users = [data.tasks[0].truth.user_ids for data in fit_data]
    panel = Panel(np.concatenate(users), np.repeat(range(len(users)), list(map(len, users))))
    old, new = map(np.concatenate, values)
    p = panel.paired_test(new[None], old[None]).p
    # The score on `valid` ranks the final models against each other, so it stays comparable.
    kept = replace(present, params=searched.params, grid=searched.grid)
    kept = replace(kept, search=present.search or searched.search)
    return Verdict(kept, metric, float(old.mean()), float(new.mean()), p)
