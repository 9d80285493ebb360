"""Measures how much a log's signals help, by fitting a model again without them."""

import logging
from dataclasses import replace

import numpy as np

from toccf_cli.config.schema import Config
from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.fitting.workers import core_count
from toccf_cli.store.choices import Choice
from toccf_cli.store.dataset import Dataset
from toccf_cli.workflows.model_lists import as_ranked
from toccf_cli.workflows.table_models import fit_now

log = logging.getLogger(__name__)


def with_and_without_signals(
    dataset: Dataset, config: Config, evaluation: Evaluation
) -> Evaluation | None:
    """Compares a model with a twin that is fitted without signals and serves as the baseline.

    It takes the first model whose use of signals can be switched off, or returns None if there is
    none. The twin's fit is cached, but it is not saved as a model and appears in no other table.
    """
    task = evaluation.task
    for model in evaluation.models if task.train.all_events is not None else ():
        if model.algorithm is None:
            continue
        choice = Choice(model.name, model.kind, model.params, list(model.seeds or [0]))
        if (params := choice.setting().params.without_signals()) is None:
            continue
        twin = replace(choice, name=f"{model.name} without signals", params=params.model_dump())
        if twin.setting().reads_signals:  # a composite may still read them through a component
            continue
        log.info("Scoring %s, to tell what they were worth.", twin.name)
        ((_, scorers),) = fit_now(dataset, config, [twin], [], evaluation.split)
        depth, threads = model.lists.shape[2], core_count(config.tune.workers)
        lists = [rank_task(scorer, task, depth, threads, dataset.rules) for scorer in scorers]
        names = {twin.name: f"{evaluation.display(model.name)} without signals"}
        return replace(
            evaluation,
            models=[as_ranked(twin, np.stack(lists)), model],
            baseline=twin.name,
            names={**evaluation.names, **names},
        )
    return None
