"""Scores a model over a grid of one or two parameters, and saves no model and no choice."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from toccf_cli import atomic
from toccf_cli.config.model_specs import ModelSpec, Request, select, typed_name
from toccf_cli.config.schema import Config
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import dataset_label
from toccf_cli.data.timeline import HeldOut
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.evaluation.metrics import with_standard
from toccf_cli.evaluation.results import Results
from toccf_cli.evaluation.sweep import Sweep, SweepPoint
from toccf_cli.fitting.fits import fit_data_of, make_choice, raise_failures, untuned_choice
from toccf_cli.fitting.period_lists import lists_key
from toccf_cli.fitting.runner import Runner, open_runner
from toccf_cli.models.settings import as_text, make_params
from toccf_cli.report.sweeps import figure_note, sweep_curves
from toccf_cli.report.tables import Selection
from toccf_cli.store.choices import Choice
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.result_store import Row, csv_text, rules_cell
from toccf_cli.store.saved_models import saved_models
from toccf_cli.store.trial_store import Trial
from toccf_cli.tuning.composites import refuse_structural_axes
from toccf_cli.tuning.winners import baseline_choice
from toccf_cli.workflows.choices import evaluated_choice
from toccf_cli.workflows.evaluate import shown_ks
from toccf_cli.workflows.list_rules import under_rules

log = logging.getLogger(__name__)

MAX_POINTS = 200  # limits memory, since each point holds every user's scores


def sweep(dataset: Dataset, config: Config, request: Request) -> Sweep:
    """Runs a sweep, and writes its CSV file and its figure."""
    dataset = under_rules(dataset, config.rules, ks=config.evaluate.k)
    options, on = config.evaluate, config.sweep.on
    dataset.require_columns(options.metric)
    request = _complete_request(request, config)
    saved = saved_models(dataset, needed=request.models)
    kinds = {name: model.choice.kind for name, model in saved.items()}
    (spec,) = select(config.models, request, dataset.manifest, kinds)
    if spec.composite:
        refuse_structural_axes(spec, [*request.values, *spec.assigned])
    if on == "valid" and not dataset.manifest.has_valid:
        raise UsageError(
            f"{dataset.name!r} has no `valid` part; prepare it with one, or add --on test if you "
            "will choose nothing by the sweep."
        )
    model = saved.get(spec.name)
    current = model.choice if model and model.is_current(dataset) else None
    task = dataset.task(on)
    results = Results(
        with_standard(options.metric, task.target_values is not None), sorted({*options.k})
    )
    results.add_period(0, task)  # the only period, so any cut will do as its key
    with open_runner(dataset, config.tune.workers, config.tune.scheduler, request.force) as runner:
        chosen = _chosen(runner, config, replace(spec, assigned={}), current)
        # The parameters that are not swept keep the values of `centre`.
        centre = chosen or untuned_choice(spec, config.training_seeds)
        reseeded = bool({"seed", "seeds"} & config.model_fields_set)
        seeds = config.training_seeds if reseeded else centre.seeds
        choices = dict(_points(spec, centre, request.values, seeds))
        for name, lists in _lists(runner, choices, on, max(options.k)):
            results.add_lists(0, task, {name: lists})
    finished = Sweep(
        dataset_label(options.names.get(dataset.name, dataset.name), dataset.manifest),
        spec.name,
        on,
        str(dataset.rules),
        list(request.values),
        max(len(choice.seeds) for choice in choices.values()),
        [
            SweepPoint(name, choice.params, chosen is not None and choice.params == chosen.params)
            for name, choice in choices.items()
        ],
        results.summary("bootstrap", groups=["all"], names=options.names),
    )
    if finished.seeds < len(seeds):
        log.info("%s has no randomness, so one fit stands for every seed.", spec.name)
    _write(dataset, config, finished)
    return finished


def sweep_rows(dataset: Dataset, finished: Sweep) -> list[Row]:
    """Returns the rows of the sweep's CSV file."""
    return [{"dataset": dataset.name} | row | rules_cell(dataset) for row in finished.rows()]


def shown_in_sweep(config: Config) -> Selection:
    """Returns the group, metrics and cut-offs that a sweep's table and figure show."""
    return Selection(["all"], config.evaluate.metric or ["ndcg"], shown_ks(config.evaluate))


def _complete_request(request: Request, config: Config) -> Request:
    """Takes the model and the values from the config where no flag gives them, and checks both."""
    models = request.models or ([config.sweep.model] if config.sweep.model else [])
    values = request.values or config.sweep.values
    if len(models) != 1:
        raise UsageError("A sweep varies one model; name it with -m.")
    if not (1 <= len(values) <= 2 and all(values.values())):
        raise UsageError("A sweep varies one or two parameters; give each as --values KEY=A,B,C.")
    if (count := math.prod(map(len, values.values()))) > MAX_POINTS:
        raise UsageError(f"The sweep has {count:,} points; give values for at most {MAX_POINTS}.")
    return replace(request, models=models, values=values)


def _chosen(runner: Runner, config: Config, spec: ModelSpec, saved: Choice | None) -> Choice | None:
    """Returns the choice that `evaluate` would show, if there is one."""
    if choice := evaluated_choice(runner.dataset, config, spec, saved):
        return choice
    if spec.algorithm.quick:
        return baseline_choice(runner, spec, config.tune, config.training_seeds)
    remedy = f"run `toccf tune -m {typed_name(spec)}` first"
    if untuned_choice(spec, [config.seed]).setting().needs_tuning:
        raise ToccfError(f"{spec.name} learns its weights on `valid`; {remedy}.")
    log.info(
        f"{spec.name} has no chosen parameters on this data, so the others keep their defaults, or "
        f"the config's values. To sweep around tuned ones, {remedy}."
    )
    return None


def _points(
    spec: ModelSpec, centre: Choice, values: Mapping[str, list[Any]], seeds: Sequence[int]
) -> Iterator[tuple[str, Choice]]:
    """Yields the parameters at each point, under a name that is the same for equal points."""
    for point in product(*values.values()):
        changes = {**spec.assigned, **dict(zip(values, point, strict=True))}
        overridden = spec.schema.overridden(centre.params, changes)
        params = make_params(spec.kind, overridden, spec.name).model_dump()
        words = [f"{axis}={as_text(params[axis])}" for axis in values]
        yield " ".join([spec.name, *words]), make_choice(spec, params, seeds)


def _lists(
    runner: Runner, choices: Mapping[str, Choice], on: HeldOut, depth: int
) -> Iterator[tuple[str, Array]]:
    """Yields the lists of each point that does not diverge, as seeds x users x depth.

    The lists are stored, as in a backtest, so adding a metric or more values repeats no fit.
    """
    dataset, store, task = runner.dataset, runner.store, runner.dataset.task(on)
    data = replace(fit_data_of(dataset, next(iter(choices.values())), on), tasks=(task,))
    trials = {name: [Trial(s, data) for s in choice.settings] for name, choice in choices.items()}
    key = lists_key(task, dataset.rules)
    # Each trial's stored lists, by a key that covers the task and the list rules.
    stored = {
        trial: store.stored_lists(trial, depth)
        for seed_trials in trials.values()
        for trial in seed_trials
    }

    def store_result(trial: Trial, lists: list[Array]) -> None:
        stored[trial][key] = lists[0]
        store.store_lists(trial, depth, stored[trial])

    missing = [trial for trial, lists in stored.items() if runner.force or key not in lists]
    diverged, failures = runner.rank(missing, depth, store_result), []
    for name, by_seed in trials.items():
        if failed := [diverged[trial] for trial in by_seed if trial in diverged]:
            failures.append(failed[0].sentence(name, len(by_seed) > 1))
        else:
            yield name, np.stack([stored[trial][key] for trial in by_seed])
    if len(failures) == len(trials):
        raise_failures(failures)
    for sentence in failures:
        log.warning("%s", sentence)


def _write(dataset: Dataset, config: Config, finished: Sweep) -> None:
    from toccf_cli.report.drawing import save  # Matplotlib loads slowly

    rows, shown = sweep_rows(dataset, finished), shown_in_sweep(config)
    # Draw the first metric that any user has a value for.
    columns = [("all", metric, shown.ks[0]) for metric in [*shown.metrics, "ndcg"]]
    chart = sweep_curves(finished, next(filter(finished.summary.count, columns)))
    chart = chart._replace(title="") if config.report.untitled else chart
    stem = dataset.results / "sweeps" / finished.model
    with dataset.lock_if_unchanged():
        text = csv_text(list(rows[0]), rows, config.evaluate.raw)
        atomic.write_text(stem.with_name(f"{stem.name}.csv"), text)
        save(chart, stem, footnote=figure_note(chart, finished.seeds))
    log.info("Sweep: %s.csv, with its figure as .png and .pdf", stem)
