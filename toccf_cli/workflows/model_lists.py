"""Makes each selected model's ranked lists for a held-out part."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from toccf_cli.config.schema import Config
from toccf_cli.data.interactions import Array
from toccf_cli.data.timeline import HeldOut
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.fitting.workers import core_count
from toccf_cli.store.choices import Choice
from toccf_cli.store.dataset import Dataset
from toccf_cli.workflows.table_models import table_models


def rank_models(
    dataset: Dataset, config: Config, names: Sequence[str] | None, on: HeldOut, k: int
) -> list[Ranked]:
    """Returns each model's top `k` items for every user of the held-out part `on`.

    The models are the baseline and those in `names`, or the default ones if that is None.
    """
    task = dataset.task(on)
    threads, k = core_count(config.tune.workers), min(k, len(task.train.candidate_ids))
    ranked = []
    for choice, scorers in table_models(dataset, config, names, on):
        lists_by_seed = [rank_task(scorer, task, k, threads, dataset.rules) for scorer in scorers]
        model = as_ranked(choice, np.stack(lists_by_seed))
        remark = "; ".join(filter(None, [model.remark, scorers[0].remark()]))
        importance = scorers[0].feature_importance()
        ranked.append(replace(model, remark=remark, feature_importance=importance))
    return ranked


def as_ranked(choice: Choice, lists: Array) -> Ranked:
    """Wraps a choice's `lists`, an array of seeds x users x ranks, with the model's description."""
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
