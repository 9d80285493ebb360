"""Scores the final models on the events that came after their fit, beside the baseline.

The final models are those fitted on every event, which a refresh is about to replace. One is
current if it was fitted on the data as stored before this refresh, and with the present code. The
scores go to refresh.csv, the record of all refreshes.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from toccf_cli.config.model_specs import ModelSpec, find_spec, is_defined
from toccf_cli.config.schema import Config
from toccf_cli.data.events import VALUE, Events
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import iso
from toccf_cli.data.periods import Period
from toccf_cli.data.tasks import FitData, Task
from toccf_cli.data.timeline import Timeline
from toccf_cli.data.view import View
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.groups import MAIN_GROUPS
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.evaluation.results import Results
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.evaluation.summary import BEST
from toccf_cli.fitting.fits import untuned_choice
from toccf_cli.fitting.runner import open_runner
from toccf_cli.fitting.workers import core_count
from toccf_cli.models.plugins.custom_scorer import CodeNeeded
from toccf_cli.models.registry import MODELS
from toccf_cli.serving.recipients import index_of, look_up
from toccf_cli.serving.recommender import Recommender
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged
from toccf_cli.store.result_store import Row
from toccf_cli.store.saved_models import SavedModel
from toccf_cli.store.trial_store import Trial
from toccf_cli.tuning.winners import baseline_choice
from toccf_cli.workflows.choices import model_flags

log = logging.getLogger(__name__)


def baseline_spec(config: Config, finals: Mapping[str, SavedModel]) -> ModelSpec:
    """Returns the baseline for refresh.csv, which must have a final fit or be quick to fit."""
    name = config.evaluate.baseline
    if name is None or name == BEST:
        name = next(kind for kind, algorithm in MODELS.items() if algorithm.default_baseline)
    spec = find_spec(name, config.models, {key: model.choice.kind for key, model in finals.items()})
    if name not in finals and not (spec.algorithm.quick and is_defined(name, config.models)):
        raise UsageError(
            f"The baseline {name} has no final fit; run "
            f"`toccf train --final {model_flags(config, spec)}` first, or "
            "name a count such as trending with --baseline."
        )
    return spec


def score_previous_models(
    old: Dataset,
    known_until: int,
    new: Timeline,
    finals: Mapping[str, SavedModel],
    baseline: ModelSpec,
    config: Config,
) -> list[Row]:
    """Scores the final models on the events after their fit, and returns rows of refresh.csv.

    `old` is the data before this refresh, whose last event is at `known_until`, and `new` is the
    log as it has just been read.
    """
    end, tasks, rows = new.last_time(), dict[int, Task | None](), list[Row]()
    for name, model, current in _load_finals(old, finals, core_count(config.tune.workers)):
        cut = 1 + (known_until if current else model.train.full_view.now)
        scored = [model]
        if cut not in tasks:
            tasks[cut] = _task(_with_outliers_redated(new, model.train), Period(cut, end + 1))
            if tasks[cut] and baseline.name not in finals:
                scored.append(_fit_baseline(model, baseline, old, current, config))
        if (task := tasks[cut]) is None:
            log.info("No new event is a target for the previous %s, so it is not scored.", name)
            continue
        period = {"cut": iso(cut), "until": iso(end), "baseline": baseline.name}
        shared = {"dataset": old.name, **period, "rules": str(old.rules)}
        for recommender in scored:
            rows += [
                shared | row for row in _scores(recommender, task, old.rules, config.evaluate.k)
            ]
    return sorted(rows, key=lambda row: (row["cut"], row["model"] != baseline.name))


def _load_finals(
    old: Dataset, finals: Mapping[str, SavedModel], threads: int
) -> Iterator[tuple[str, Recommender, bool]]:
    """Yields each final model's name, the loaded model, and whether it is current."""
    for name, saved in finals.items():
        try:
            with old.lock_if_unchanged(events=True):
                model = Recommender.load(SavedModel.open_as_named(saved.folder), threads)
        except (Damaged, CodeNeeded) as error:
            log.warning("The previous %s is not scored: %s", name, error)
        else:
            yield name, model, saved.is_current(old)


def _with_outliers_redated(timeline: Timeline, view: View) -> Timeline:
    """Gives events dated implausibly late the time that the fit gave them, which is `view.now`.

    Otherwise an event that the model has learnt from would count as a later target.
    """
    if not view.outliers:
        return timeline

    def pairs(events: Events, rows: Array) -> list[tuple[str, str]]:
        users, items = events.user_ids[events.users[rows]], events.item_ids[events.items[rows]]
        return list(zip(users, items, strict=True))

    fitted, events, times = view.as_events(), timeline.events, timeline.events.times.copy()
    unmatched = Counter(pairs(fitted, fitted.times == view.now))
    rows = np.flatnonzero(times >= view.now)  # by pair, and then by time
    for row, pair in zip(rows, pairs(events, rows), strict=True):
        if unmatched[pair] > 0:
            unmatched[pair] -= 1
            times[row] = view.now
    return replace(timeline, events=replace(events, times=times))


def _task(timeline: Timeline, period: Period) -> Task | None:
    """Returns the task of predicting a period, or None if there is nothing to predict.

    Every later event is a target, whatever the split: the model's lists were in use until now.
    """
    if not (timeline.events.times < period.cut).any():
        return None
    options = timeline.options.model_copy(update={"split": "chronological", "k_core": 0})
    timeline = replace(timeline, options=options)
    return timeline.period_task(period, timeline.before(period.cut))


def _fit_baseline(
    model: Recommender, spec: ModelSpec, old: Dataset, current: bool, config: Config
) -> Recommender:
    """Fits the baseline on the same view as `model`.

    It is tuned only if the model is `current`, since otherwise tuning would see later events.
    """
    seeds = range(config.seed, config.seed + 1)
    with open_runner(old, config.tune.workers) as runner:
        choice = (
            baseline_choice(runner, spec, config.tune, seeds)
            if current
            else untuned_choice(spec, seeds)
        )
        trial = Trial(choice.setting(config.seed), FitData(model.train, old.options.task_kind))
        return replace(model, choice=choice, scorer=runner.fit([trial])[trial].for_serving())


def _scores(model: Recommender, task: Task, rules: ListRules, ks: list[int]) -> list[Row]:
    """Scores a model's lists on the task, and returns a row for each group, metric and K."""
    choice, lists = model.choice, model.lists_for(task.truth.user_ids, max(ks), rules)
    # Map the model's item codes to the task's. An item that the new log lacks counts as a miss.
    codes = np.append(
        look_up(model.train.candidate_ids, index_of(task.truth.item_ids)), np.int32(-1)
    )
    metrics = [name for name, metric in METRICS.items() if metric.standard and metric.accuracy]
    metrics += [VALUE] * (task.target_values is not None)
    results = Results.of(task, {choice.name: codes[lists][None]}, metrics, ks)
    groups = {*MAIN_GROUPS, *(() if task.segments is None else task.segments)}
    rows = results.summary("bootstrap", groups=groups).rows(choice.name)
    return [{"model": choice.name, "params": choice.params} | row for row in rows]
