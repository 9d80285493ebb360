"""Tune a blend: choose its parts, fit them on `train`, and weigh them on `valid`."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from toccf_cli.config.choices import KINDS, Choice, Request, choose, make_params
from toccf_cli.config.schema import Config
from toccf_cli.data.view import View
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.evaluation.ranking import rank_task
from toccf_cli.fitting.runner import Runner
from toccf_cli.fitting.workers import core_count
from toccf_cli.models.base import Grid
from toccf_cli.models.blend.logit import learn_weights
from toccf_cli.models.blend.mixture import BlendParams, Part, assemble
from toccf_cli.models.weights import time_scales
from toccf_cli.store.saved_models import Fit
from toccf_cli.store.trial_store import Trial
from toccf_cli.tuning.grids import grid_of
from toccf_cli.tuning.search import Search
from toccf_cli.workflows.train import settle

log = logging.getLogger(__name__)


def blend_components(blend: Choice, config: Config, keeps_repeats: bool) -> list[Choice]:
    """The models that must be tuned before the blend can be."""
    names = [*_params(blend).components, *(["buy-again"] if keeps_repeats else [])]
    components = [choose(name, config) for name in dict.fromkeys(names)]
    for component in components:
        if component.kind == "blend":
            raise UsageError(f"{blend.name} cannot hold the blend {component.name}; leave it out.")
    return components


def component_grid(component: Choice, config: Config, train: View) -> Grid:
    """A `tune.grid` written for other models must not displace a component's own axes."""
    if not config.tune.grid.keys() & KINDS[component.kind].default_axes:
        config = config.model_copy(update={"tune": config.tune.model_copy(update={"grid": {}})})
    return grid_of(component, config, Request(), train)


def learn_blend(runner: Runner, blend: Choice, searches: Sequence[Search], config: Config) -> Fit:
    task, threads = runner.dataset.task("valid"), core_count(config.tune)
    metric, k = config.tune.objective
    named = {search.choice.name: search.winner.trial for search in searches if search.winner}
    for name in (search.choice.name for search in searches if not search.winner):
        log.warning("%s leaves out %s, whose every trial diverged.", blend.name, name)
    named = _counts(task.train) | named
    fitted = runner.fit(list(named.values()))
    scorers = [fitted[trial] for trial in named.values()]
    cold, warm = (learn_weights(scorers, task, w, metric, k, threads) for w in (False, True))
    used = [
        (Part(name=name, kind=t.kind, params=t.params.model_dump(), cold=c, warm=w), fitted[t])
        for (name, t), c, w in zip(named.items(), cold.tolist(), warm.tolist(), strict=True)
        if c or w
    ]
    params = _params(blend).model_copy(update={"parts": [part for part, _ in used]})
    scorer = assemble(params, [scorer for _, scorer in used])
    lists = rank_task(scorer, task, min(k, task.train.n_items), threads)
    return replace(
        settle(blend, params.model_dump(), config),
        search={"method": "blend", "metric": config.tune.metric},
        valid_score=mean_metrics(lists, task, [k])[config.tune.metric],
    )


def _params(blend: Choice) -> BlendParams:
    params = blend.params()
    assert isinstance(params, BlendParams)
    return params


def _counts(train: View) -> dict[str, Trial]:
    """The parts that are the same for every user, on time scales that follow the log's span."""
    scales = time_scales(train)
    short, long = scales[max(-4, -len(scales))], scales[-2]
    counts: list[tuple[str, float | None]] = [
        ("pop", None),
        *(("trending", half_life) for half_life in scales),
        *(("newcomers", half_life) for half_life in (short, long, None)),
        *(("visits", half_life) for half_life in (short, long)),
        ("uptake", None),
    ]
    trials = {}
    for count, half_life in counts:
        kind = count if count in ("pop", "trending") else "crowd"
        given = {"count": count} if kind == "crowd" else {}
        params = make_params(kind, given | ({"half_life": half_life} if half_life else {}), count)
        trials[f"{count}@{half_life:g}d" if half_life else count] = Trial(kind, params, 0)
    return trials
