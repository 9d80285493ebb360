"""Searches with Optuna's TPE, in batches of one trial per worker, and prunes poor trials early.

A trial here is Optuna's: one sampled point, which may be scored at several numbers of epochs, its
"stops". An axis with no values in `search.grid` is sampled from a range in the config.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args
from warnings import catch_warnings

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from toccf_cli.config.schema import Range
from toccf_cli.data.events import VALUE
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.models.settings import Setting
from toccf_cli.store.encoding import Damaged, read_json
from toccf_cli.tuning.grids import clash, params_at
from toccf_cli.tuning.search import Point, Search, Validation, stalled

RANDOM_TRIALS = 5  # the first trials are random and unpruned, to give TPE something to go on
# If the number of epochs is fixed, the pruner checks a trial after 1/4 and 1/2 of them.
PROBES = (4, 2)


def search_tpe(validation: Validation, search: Search) -> None:
    """Runs a TPE search, and fills in `search.points`.

    Each batch of points is written to a journal. A search resumes by replaying its journal, which
    is quick since those trials are stored.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    runner, options = validation.runner, validation.options
    ranges = {**options.ranges, **search.spec.entry.ranges}
    space = _space(search, ranges)
    stops, probes = _stops(search)
    axes = {axis: values or dict(ranges[axis]) for axis, values in search.grid.items()}
    version = search.spec.algorithm.version  # for a user's model, the hash of its source
    code = version if isinstance(version, str) else search.spec.kind
    # A journal is replayed only by a search with the same identity.
    identity: tuple[object, ...] = (code, search.spec.fixed, axes, stops, search.metric)
    if validation.options.objective[0] == VALUE:
        identity += tuple(data.tasks[0].values_key for data in validation.fit_data)
    if metric_version := METRICS[options.objective[0]].version(validation.fit_data[-1].view):
        identity += (metric_version,)
    name = runner.store.journal_name(identity, validation.seed, validation.fit_data)
    journal: list[list[dict[str, Any]]] = []
    if not runner.force:
        with suppress(Damaged):
            journal = read_json(runner.dataset.folder / name)["batches"]
    pruner = optuna.pruners.MedianPruner(n_startup_trials=RANDOM_TRIALS)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    worst = min(map(search.signed_score, METRICS[options.objective[0]].bounds))
    replay = iter(list(journal))
    while left := options.trials - len(search.points):
        seed = (validation.seed * 10_007 + len(search.points)) % 2**32
        # `constant_liar` and `multivariate` are given, as their defaults vary by Optuna's version.
        with catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            study.sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True, multivariate=True
            )
        from_journal = next(replay, [])[:left]
        for params in from_journal:
            study.enqueue_trial(params)
        width = len(from_journal) or min(left, runner.workers.slots(0))
        batch = [study.ask(space) for _ in range(width)]
        if not from_journal:
            journal.append([asked.params for asked in batch])
            runner.store.write_note(name, {"batches": journal})
        runs = {
            asked: [
                Setting(
                    search.spec.kind, params_at(search.spec, asked.params | stop), validation.seed
                )
                for stop in stops
            ]
            for asked in batch
        }
        for asked, point in _run_batch(validation, search, runs, probes).items():
            search.points.append(point)
            if point.status == "pruned":
                study.tell(asked, state=TrialState.PRUNED)
            else:  # a point without a score counts as the worst, so that TPE steers away from it
                study.tell(
                    asked, worst if point.value is None else search.signed_score(point.value)
                )
    search.report_invalid()


def _stops(search: Search) -> tuple[list[dict[str, int]], int]:
    """Returns the stops, as parameters to set, and how many of the first serve only to prune."""
    axis = search.spec.algorithm.epochs
    if axis is None or search.grid.get(axis) == []:
        return [{}], 0
    points = [{axis: value} for value in search.grid.get(axis, [])] or [{}]
    epochs = sorted({params_at(search.spec, point).model_dump()[axis] for point in points})
    probes = sorted({epochs[0] // part for part in PROBES} - {0}) if len(epochs) == 1 else []
    return [{axis: stop} for stop in probes + epochs], len(probes)


def _run_batch(
    validation: Validation,
    search: Search,
    runs: Mapping[optuna.Trial, list[Setting]],
    probes: int,
) -> dict[optuna.Trial, Point]:
    """Runs Optuna's trials in parallel, and returns each one's best point.

    `runs` has each trial's settings, by rising epochs. The first `probes` serve only for pruning.
    """
    best = {asked: Point(stops[-1], None, "invalid") for asked, stops in runs.items()}
    alive = [asked for asked, stops in runs.items() if not clash(search.spec, stops[-1].params)]
    step, patience = 0, search.spec.algorithm.patience
    curves: dict[optuna.Trial, list[float]] = {asked: [] for asked in alive}
    while alive:
        trials = {asked: runs[asked][step] for asked in alive}
        if step >= probes:
            search.plan(list(trials.values()), validation)
        outcomes = validation.score([search], list(trials.values()))
        alive = []
        for asked, trial in trials.items():
            point, earlier = search.point(trial, outcomes[trial]), best[asked].value
            if step <= probes or search.signed_score(point.value) > search.signed_score(earlier):
                best[asked] = point
            curves[asked] += [search.signed_score(point.value)] * (step >= probes)
            if point.value is not None:
                asked.report(search.signed_score(point.value), trial.epochs)
                if stalled(curves[asked], patience):
                    continue
                if trial != runs[asked][-1] and asked.should_prune():
                    best[asked] = replace(best[asked], status="pruned")
                elif trial != runs[asked][-1]:
                    alive.append(asked)
        step += 1
    return best


def _space(search: Search, ranges: Mapping[str, Range]) -> dict[str, BaseDistribution]:
    """Returns each axis's distribution: its configured range, its numbers' span, or its values."""
    fields = search.spec.schema.model_fields
    space: dict[str, BaseDistribution] = {}
    for axis, values in search.grid.items():
        if axis == search.spec.algorithm.epochs and values:
            continue
        if values and not all(type(value) in (int, float) for value in values):
            space[axis] = CategoricalDistribution(values)
            continue
        low, high = (min(values), max(values)) if values else (ranges[axis].low, ranges[axis].high)
        log = 0 < 10 * low <= high if values else ranges[axis].log
        for end in (low, high):
            params_at(search.spec, {axis: end})  # refuses a value that the model does not allow
        if int in (fields[axis].annotation, *get_args(fields[axis].annotation)):
            space[axis] = IntDistribution(int(low), int(high), log=log)
        else:
            space[axis] = FloatDistribution(low, high, log=log)
    if not space:
        raise UsageError(
            f"TPE needs an axis other than its epochs for {search.spec.name}; name one."
        )
    return space
