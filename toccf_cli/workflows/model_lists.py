"""Every selected model's ranked lists for a held-out part."""

import logging
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from toccf_cli.config.choices import KINDS, Choice, choose, experiment_models, is_defined
from toccf_cli.config.schema import Config
from toccf_cli.data.read.side_files import read_lists
from toccf_cli.data.tasks import Task
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.evaluation.outside import from_outside
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.evaluation.ranking import rank_task
from toccf_cli.fitting.runner import Runner
from toccf_cli.fitting.workers import core_count, open_workers
from toccf_cli.models.scorers import Scorer
from toccf_cli.store import encoding as stored
from toccf_cli.store.saved_models import Fit, SavedModel, saved_models
from toccf_cli.store.workdir import Basis, Dataset, check_name, visible
from toccf_cli.workflows.train import fit_scorers, is_random, raise_failures
from toccf_cli.workflows.tune import quick_fit

log = logging.getLogger(__name__)

Part = Literal["valid", "test"]
OUTSIDE_DEPTH = 100  # outside lists are stored this deep, so that later commands may raise K


def rank_models(
    dataset: Dataset, config: Config, names: Sequence[str] | None, k: int
) -> list[Ranked]:
    """The named models and the baseline; for None, the experiment's and any other saved fit."""
    on = config.evaluate.on
    task, basis = dataset.task(on), dataset.basis_for(on)
    saved = saved_models(dataset)
    current = {name: model for name, model in saved.items() if model.is_current(dataset)}
    kinds = {name: model.fit.kind for name, model in saved.items()}
    wanted = (
        [*experiment_models(config, dataset.keeps_repeats), *saved] if names is None else [*names]
    )
    if config.evaluate.baseline in {*KINDS, *config.models, *saved}:
        wanted.append(config.evaluate.baseline)
    choices = [choose(name, config, kinds) for name in dict.fromkeys(wanted)]
    unfitted = [choice for choice in choices if choice.name not in current]
    quick = [choice for choice in unfitted if choice.quick and is_defined(choice.name, config)]
    missing = [choice.name for choice in unfitted if choice not in quick]
    _explain_unfitted(missing, saved, required=names is not None)

    threads, k = core_count(config.tune), min(k, task.train.n_items)
    ranked = []
    for fit, scorers in fit_baselines(dataset, config, quick, basis):
        ranked.append(_ranked(fit, scorers, task, k, threads))
    for choice in choices:
        if choice.name in current:
            with dataset.unchanged():
                model = SavedModel.open(current[choice.name].folder)
                scorers = [model.scorer(seed, basis) for seed in model.fit.seeds]
            ranked.append(_ranked(model.fit, scorers, task, k, threads))
    return ranked


def fit_baselines(
    dataset: Dataset, config: Config, choices: Sequence[Choice], basis: Basis
) -> list[tuple[Fit, list[Scorer]]]:
    """Fitted on the spot, and not saved: a later config may give them other parameters."""
    with open_workers(config.tune.model_copy(update={"scheduler": None})) as workers:
        runner = Runner(dataset, workers)
        fits = [quick_fit(runner, choice, config) for choice in choices]
        finished, failures = fit_scorers(runner, fits, [basis])
    raise_failures(failures)
    return [(fit, list(scorers.values())) for fit, scorers in finished]


def _explain_unfitted(names: list[str], saved: Iterable[str], required: bool) -> None:
    stale = [name for name in names if name in saved]
    for group, why in (
        (stale, "fitted on another version of the data"),
        ([name for name in names if name not in stale], "not fitted yet"),
    ):
        if group and required:
            flag = f"-m {shlex.quote(group[0])}"
            raise ToccfError(
                f"{group[0]} is {why}; run `toccf tune {flag}` or `toccf train {flag}` first."
            )
        if group:
            log.info("Left out, %s: %s. Run `toccf tune` or `toccf train`.", why, ", ".join(group))


def _ranked(fit: Fit, scorers: list[Scorer], task: Task, k: int, threads: int) -> Ranked:
    return Ranked(
        name=fit.name,
        kind=fit.kind,
        lists=np.stack([rank_task(scorer, task, k, threads) for scorer in scorers]),
        params=fit.params,
        tuned=tuple(fit.grid),
        tunable=bool(KINDS[fit.kind].default_axes),
        seeds=tuple(fit.seeds) if is_random(fit) else (),
        remark=fit.summary() if fit.kind == "blend" else "",
    )


def _own_names(dataset: Dataset, config: Config) -> set[str]:
    return {*KINDS, *config.models, *saved_models(dataset)}


def read_outside(dataset: Dataset, config: Config, name: str, k: int) -> Ranked:
    if check_name(name, "list") in _own_names(dataset, config):
        raise UsageError(f"--lists: {name!r} is the name of a toccf model; choose another.")
    task = dataset.task(config.evaluate.on)
    users, items = read_lists(config.evaluate.lists[name])
    return from_outside(name, users, items, task, max(k, OUTSIDE_DEPTH))


def _outside_folder(dataset: Dataset, on: Part) -> Path:
    return dataset.results / "stored" / f"lists-{on}"


def store_outside(dataset: Dataset, ranked: Ranked, on: Part) -> None:
    arrays = {"lists": ranked.lists, "remark": ranked.remark, "fingerprint": dataset.fingerprint}
    stored.write_arrays(_outside_folder(dataset, on) / f"{ranked.name}.npz", arrays)


def stored_outside(dataset: Dataset, config: Config) -> list[Ranked]:
    """Those scored on this version of the data, unless a model has since taken the name."""
    hidden = {*_own_names(dataset, config), *config.evaluate.lists}
    paths = visible(_outside_folder(dataset, config.evaluate.on))
    files = {path.stem: stored.read_arrays(path) for path in paths if path.stem not in hidden}
    return [
        Ranked(name, "lists", arrays["lists"], remark=str(arrays["remark"]))
        for name, arrays in files.items()
        if str(arrays["fingerprint"]) == dataset.fingerprint
    ]
