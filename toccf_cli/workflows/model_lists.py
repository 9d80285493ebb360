"""Every selected model's ranked lists for a held-out part."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from toccf_cli.config.model_specs import (
    ModelSpec,
    experiment_models,
    find_spec,
    is_defined,
    typed_name,
)
from toccf_cli.config.schema import Config
from toccf_cli.data.interactions import Array
from toccf_cli.data.timeline import HeldOut
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.evaluation.ruled_lists import rank_under
from toccf_cli.fitting.fits import fit_data_of, fit_scorers, raise_failures
from toccf_cli.fitting.runner import open_runner
from toccf_cli.fitting.workers import core_count
from toccf_cli.models.plugins.custom_scorer import CodeNeeded
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged
from toccf_cli.store.saved_models import Choice, SavedModel, Use, note_skipped, saved_models
from toccf_cli.tuning.winners import baseline_choice

log = logging.getLogger(__name__)


def rank_models(
    dataset: Dataset, config: Config, names: Sequence[str] | None, on: HeldOut, k: int
) -> list[Ranked]:
    """The named models and the baseline; for None, the experiment's and any other saved fit."""
    task, entries, baseline = dataset.task(on), config.models, config.evaluate.baseline
    needed = {*(names or ()), baseline}
    saved = saved_models(dataset, needed=needed)
    current = {name: model for name, model in saved.items() if model.is_current(dataset)}
    kinds = {name: model.choice.kind for name, model in saved.items()}
    wanted = (
        [*experiment_models(entries, dataset.keeps_repeats), *saved] if names is None else [*names]
    )
    if baseline in {*MODELS, *entries, *saved}:
        wanted.append(baseline)
    specs = [find_spec(name, entries, kinds) for name in dict.fromkeys(wanted)]
    unfitted = [spec for spec in specs if spec.name not in current]
    quick = [c for c in unfitted if c.algorithm.quick and is_defined(c.name, entries)]
    missing = [spec for spec in unfitted if spec not in quick]
    _explain_unfitted(missing, saved, required=names is not None)

    threads, k = core_count(config.tune.workers), min(k, task.train.n_items)

    def ranked_by(choice: Choice, scorers: list[Scorer]) -> Ranked:
        layers = [rank_under(dataset.rules, each, task, k, threads) for each in scorers]
        own = as_ranked(choice, np.stack(layers))
        remark = "; ".join(filter(None, [own.remark, scorers[0].remark()]))
        return replace(own, remark=remark, feature_importance=scorers[0].feature_importance())

    ranked = [ranked_by(*fitted) for fitted in fit_baselines(dataset, config, quick, on)]
    for name in (spec.name for spec in specs if spec.name in current):
        try:
            with dataset.unchanged():
                model = SavedModel.open_as_named(current[name].folder)
                scorers = [model.scorer(seed, on) for seed in model.choice.seeds]
        except CodeNeeded as error:
            if name in needed:
                raise
            log.info("Left out: %s. %s", name, error)
        except Damaged as error:
            if name in needed:
                raise
            note_skipped(current[name].folder, error)
        else:
            ranked.append(ranked_by(model.choice, scorers))
    return ranked


def fit_baselines(
    dataset: Dataset, config: Config, specs: Sequence[ModelSpec], use: Use
) -> list[tuple[Choice, list[Scorer]]]:
    """Fitted on the spot, and not saved: a later config may give them other parameters."""
    with open_runner(dataset, config.tune.workers) as runner:
        choices = [
            baseline_choice(runner, spec, config.tune, config.training_seeds) for spec in specs
        ]
        finished, failures = fit_scorers(
            runner, choices, lambda choice: {use: fit_data_of(dataset, choice, use)}
        )
    raise_failures(failures)
    return [(choice, list(scorers.values())) for choice, scorers in finished]


def _explain_unfitted(
    specs: list[ModelSpec], saved: Mapping[str, SavedModel], required: bool
) -> None:
    names = {spec.name: spec for spec in specs}
    edited = [name for name in names if name in saved and saved[name].is_edited()]
    stale = [name for name in names if name in saved and name not in edited]
    for group, why in (
        (stale, "fitted on another version of the data"),
        (edited, "fitted with another version of its code"),
        ([name for name in names if name not in saved], "not fitted yet"),
    ):
        if group and required:
            flag = f"-m {shlex.quote(typed_name(names[group[0]]))}"
            raise ToccfError(
                f"{group[0]} is {why}; run `toccf tune {flag}` or `toccf train {flag}` first."
            )
        if group:
            log.info("Left out, %s: %s. Run `toccf tune` or `toccf train`.", why, ", ".join(group))


def as_ranked(choice: Choice, lists: Array) -> Ranked:
    """`lists` has a layer for each of the fit's seeds."""
    setting = choice.setting()
    return Ranked(
        name=choice.name,
        kind=choice.kind,
        lists=lists,
        params=choice.params,
        tuned=tuple(choice.grid),
        tunable=bool(setting.params.default_axes),
        seeds=tuple(choice.seeds) if setting.random else (),
        remark=setting.params.summary(),
    )
