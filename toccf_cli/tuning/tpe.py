"""Search by Optuna's TPE, in batches as wide as the workers, pruning as the epochs go by."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from toccf_cli.config.choices import KINDS
from toccf_cli.config.schema import Config, Range
from toccf_cli.errors import UsageError
from toccf_cli.fitting.runner import Runner
from toccf_cli.store.encoding import Damaged, digest, read_json, write_json
from toccf_cli.store.trial_store import Trial
from toccf_cli.tuning.grids import clash, params_at
from toccf_cli.tuning.search import Point, Search, score

RANDOM_TRIALS = 5  # before TPE and the pruner have anything to go on
PROBES = (4, 2)  # with one value of T, the pruner looks after a quarter and a half of it


def search_tpe(runner: Runner, search: Search, config: Config) -> None:
    """Resumes by asking again for the points in its journal, whose trials are stored."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    ranges = {**config.tune.ranges, **search.choice.entry.ranges}
    space = _space(search, ranges)
    stops, probes = _stops(search)
    axes = {axis: values or dict(ranges[axis]) for axis, values in search.grid.items()}
    identity = (search.choice.kind, search.choice.fixed, axes, stops, search.metric)
    name = f"{runner.dataset.fingerprint[:8]}-{digest(identity, config.seed)}.json"
    journal_path = runner.dataset.folder / "searches" / "tpe" / name
    journal: list[list[dict[str, Any]]] = []
    if not runner.force:
        with suppress(Damaged):
            journal = read_json(journal_path)["batches"]
    pruner = optuna.pruners.MedianPruner(n_startup_trials=RANDOM_TRIALS)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    replay = iter(list(journal))
    while left := config.tune.trials - len(search.points):
        seed = (config.seed * 10_007 + len(search.points)) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        known = next(replay, [])[:left]
        for params in known:
            study.enqueue_trial(params)
        width = len(known) or min(left, runner.workers.slots(0))
        batch = [study.ask(space) for _ in range(width)]
        if not known:
            journal.append([asked.params for asked in batch])
            write_json(journal_path, {"batches": journal})
        runs = {
            asked: [
                Trial(
                    search.choice.kind, params_at(search.choice, asked.params | stop), config.seed
                )
                for stop in stops
            ]
            for asked in batch
        }
        for asked, point in _run_batch(runner, search, config, runs, probes).items():
            search.points.append(point)
            if point.status == "pruned":
                study.tell(asked, state=TrialState.PRUNED)
            else:  # a point without a score counts as the worst, so that TPE steers away from it
                study.tell(asked, point.value or 0.0)
    search.report_invalid()


def _stops(search: Search) -> tuple[list[dict[str, int]], int]:
    """Where each fit is scored, and how many of those stops are only probes, which cannot win."""
    if "T" not in search.choice.keys or search.grid.get("T") == []:
        return [{}], 0
    points = [{"T": value} for value in search.grid.get("T", [])] or [{}]
    epochs = sorted({params_at(search.choice, point).model_dump()["T"] for point in points})
    probes = sorted({epochs[0] // part for part in PROBES} - {0}) if len(epochs) == 1 else []
    return [{"T": stop} for stop in probes + epochs], len(probes)


def _run_batch(
    runner: Runner,
    search: Search,
    config: Config,
    runs: Mapping[optuna.Trial, list[Trial]],
    probes: int,
) -> dict[optuna.Trial, Point]:
    """One point for each of Optuna's trials: its best stop."""
    best = {asked: Point(stops[-1], None, "invalid") for asked, stops in runs.items()}
    alive = [asked for asked, stops in runs.items() if not clash(search.choice, stops[-1].params)]
    step = 0
    while alive:
        trials = {asked: runs[asked][step] for asked in alive}
        if step >= probes:
            search.plan(list(trials.values()), runner.store)
        outcomes = score(runner, [search], list(trials.values()), config)
        alive = []
        for asked, trial in trials.items():
            point, earlier = search.point(trial, outcomes[trial]), best[asked].value
            if step <= probes or (point.value or 0) > (earlier or 0):
                best[asked] = point
            if point.value is not None:
                asked.report(point.value, trial.epochs)
                if trial != runs[asked][-1] and asked.should_prune():
                    best[asked] = replace(best[asked], status="pruned")
                elif trial != runs[asked][-1]:
                    alive.append(asked)
        step += 1
    return best


def _space(search: Search, ranges: Mapping[str, Range]) -> dict[str, BaseDistribution]:
    """A configured range, else the span of the axis's numbers, else a choice of its values."""
    fields = KINDS[search.choice.kind].model_fields
    space: dict[str, BaseDistribution] = {}
    for axis, values in search.grid.items():
        if axis == "T" and values:
            continue
        if values and not all(type(value) in (int, float) for value in values):
            space[axis] = CategoricalDistribution(values)
            continue
        low, high = (min(values), max(values)) if values else (ranges[axis].low, ranges[axis].high)
        log = 0 < 10 * low <= high if values else ranges[axis].log
        for end in (low, high):
            params_at(search.choice, {axis: end})
        if int in (fields[axis].annotation, *get_args(fields[axis].annotation)):
            space[axis] = IntDistribution(int(low), int(high), log=log)
        else:
            space[axis] = FloatDistribution(low, high, log=log)
    if not space:
        raise UsageError(f"TPE needs an axis other than T for {search.choice.name}; name one.")
    return space
