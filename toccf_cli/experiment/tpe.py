"""Search by Optuna's TPE, in batches as wide as the workers, pruning at the values of T."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from toccf_cli.errors import UsageError
from toccf_cli.experiment.config import Config, Range
from toccf_cli.experiment.runner import Runner
from toccf_cli.experiment.search import Point, Search, score
from toccf_cli.experiment.selection import KINDS
from toccf_cli.experiment.stored import Damaged, digest, read_json, write_json
from toccf_cli.experiment.trials import Trial

RANDOM_TRIALS = 5  # before TPE and the pruner have anything to go on


def search_tpe(runner: Runner, search: Search, config: Config) -> None:
    """Resumes by asking again for the points in its journal, whose trials are stored."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = _space(search, {**config.tune.ranges, **search.choice.entry.ranges})
    stops = search.grid.get("T") or [None]
    identity = (search.choice.kind, search.choice.fixed, repr(space), stops, search.metric)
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
        for point in known:
            study.enqueue_trial(point)
        width = len(known) or min(left, runner.workers.slots(0))
        batch = [study.ask(space) for _ in range(width)]
        if not known:
            journal.append([asked.params for asked in batch])
            write_json(journal_path, {"batches": journal})
        _run_batch(runner, search, config, study, batch, stops)


def _run_batch(
    runner: Runner,
    search: Search,
    config: Config,
    study: optuna.Study,
    batch: list[optuna.Trial],
    stops: list[Any],
) -> None:
    """Adds one point for each of Optuna's trials: its best stop."""
    choice = search.choice
    runs = {
        asked.number: sorted(
            (
                Trial(choice.kind, choice.params(asked.params | stop), config.seed)
                for stop in ({} if epochs is None else {"T": epochs} for epochs in stops)
            ),
            key=lambda trial: trial.epochs,
        )
        for asked in batch
    }
    best: dict[int, Point] = {}
    alive = list(batch)
    for step in range(len(stops)):
        trials = [runs[asked.number][step] for asked in alive]
        search.plan(trials, runner.store)
        outcomes = score(runner, [search], trials, config)
        for asked, trial in zip(list(alive), trials, strict=True):
            point = search.point(trial, outcomes[trial])
            leader = best.setdefault(asked.number, point)
            if point.value is None:
                alive.remove(asked)
                continue
            if leader.value is not None and point.value > leader.value:
                leader = best[asked.number] = point
            asked.report(point.value, trial.epochs)
            if step < len(stops) - 1 and asked.should_prune():
                best[asked.number] = Point(leader.trial, leader.value, "pruned")
                runner.store.drop_checkpoints(trial)
                alive.remove(asked)
    for asked in batch:
        point = best[asked.number]
        search.points.append(point)
        if point.status == "pruned":
            study.tell(asked, state=TrialState.PRUNED)
        else:  # a diverged trial counts as the worst, so that TPE steers away from it
            study.tell(asked, point.value or 0.0)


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
            search.choice.params({axis: end})
        if fields[axis].annotation is int:
            space[axis] = IntDistribution(int(low), int(high), log=log)
        else:
            space[axis] = FloatDistribution(low, high, log=log)
    if not space:
        raise UsageError(f"TPE needs an axis other than T for {search.choice.name}; name one.")
    return space
