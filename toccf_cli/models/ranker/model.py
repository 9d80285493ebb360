"""Declares `ranker`: its parameters, and the steps of its fit.

A cut is an earlier moment of the training events, whose next events serve as labels. A snapshot
holds the item features and similarities at one moment. A forest orders the candidates, with a
linear score and boosted trees.
"""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache, partial
from typing import Self

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import Array
from toccf_cli.data.periods import Horizon
from toccf_cli.data.view import View, without_signals
from toccf_cli.models.base import Algorithm, Job, closed_form
from toccf_cli.models.composite import Component, CompositeParams, Names, ValidationTasks
from toccf_cli.models.parallel import serial_blas
from toccf_cli.models.ranker.cuts import catalog_key
from toccf_cli.models.ranker.features import (
    FEATURES,
    GROUPS,
    ITEM_FEATURES,
    Feature,
    feature_layout,
)
from toccf_cli.models.ranker.forest import Forest, averaged
from toccf_cli.models.ranker.scorer import Ranker
from toccf_cli.models.ranker.sessions import session_sources
from toccf_cli.models.ranker.signals import commonest_kinds
from toccf_cli.models.ranker.simple_models import best_simple_model, prior_weights
from toccf_cli.models.ranker.snapshot import take_snapshot
from toccf_cli.models.ranker.table_features import feature_list
from toccf_cli.models.ranker.trainer import VERSION, Trainer
from toccf_cli.models.ranker.training_sets import TrainingSet

log = logging.getLogger(__name__)

DEFAULT_HORIZON = Horizon.parse("2%")
IMPORTANCE_CUTS, IMPORTANCE_LISTS = 4, 500  # the sample on which feature importance is measured


class RankerParams(CompositeParams):
    """Holds the ranker's options.

    `components` names other models whose candidates and scores the ranker should use. `tune` tunes
    each of them, and stores them with their parameters in `parts`.
    """

    components: Names = Field(
        default=[], description="further models to tune, for their candidates and scores"
    )
    parts: list[Component] = Field(default=[], description="those models as `tune` left them")
    signals: bool = Field(default=True, description="whether it learns from the log's signals")

    def with_parts(self, tuned: Sequence[Component], validation: ValidationTasks) -> Self:
        """Returns these parameters with the tuned components as their parts."""
        return self.model_copy(update={"parts": list(tuned)})

    def required_parts(self) -> Sequence[Component] | None:
        """Returns the models to fit before the ranker, or None if they have yet to be tuned."""
        return None if self.components and not self.parts else self.parts

    def without_signals(self) -> Self | None:
        """Returns these parameters with signals turned off, or None if they already are."""
        return self.model_copy(update={"signals": False}) if self.signals else None

    def summary(self) -> str:
        """Says in words how the parameters differ from the defaults."""
        names = ", ".join(part.name for part in self.parts)
        notes = [f"also uses {names}"] * bool(names) + ["without signals"] * (not self.signals)
        return "; ".join(notes)


def solve(params: RankerParams, job: Job) -> Ranker:
    """Fits the forest on earlier cuts, and returns it with a snapshot of all training events."""
    horizon = job.task_kind.horizon or DEFAULT_HORIZON
    job = replace(job, task_kind=replace(job.task_kind, horizon=horizon))
    source_names = [*session_sources(job.task_kind), *(part.name for part in params.parts)]
    signal_kinds = None
    if not params.signals and job.train.all_events is not None and job.train.catalog is not None:
        # Item codes put the table's unseen items after those with only signals. This fit skips
        # the latter, so it drops the launch times, which leaves out the unseen items too.
        job = replace(job, train=replace(job.train, catalog=replace(job.train.catalog, added=None)))
    if params.signals and job.train.all_events is not None:
        signal_kinds = commonest_kinds(job.train)
    elif not any(model.reads_signals(setting) for model, setting in job.part_models):
        job = replace(job, train=without_signals(job.train))
    with serial_blas():
        # This snapshot is taken lazily, so that it is not in memory beside each cut's snapshot.
        latest_snapshot = cache(
            partial(take_snapshot, job.train, job.task_kind, job.parts, job, signal_kinds)
        )
        trainer = Trainer(job, latest_snapshot, params.parts, signal_kinds)
        forest, importance, note = _learn(
            trainer, feature_layout(source_names, signal_kinds) + feature_list(job.train.catalog)
        )
        snapshot = latest_snapshot()
        prior = prior_weights(job.task_kind, len(FEATURES))[: len(ITEM_FEATURES)]
        trend = (snapshot.item_features * prior).sum(axis=1)
    return Ranker(
        **{field.name: getattr(snapshot, field.name) for field in fields(snapshot)},
        **forest._asdict(),
        trend=(trend - trend.max()).astype(np.float32),
        part_names=np.array(source_names, str),
        group_importance=importance,
        note=note,
    )


def _learn(trainer: Trainer, layout: Sequence[Feature]) -> tuple[Forest, Array, str]:
    """Returns the forest, its feature importance, and a note for the reader of a result table."""
    job, forest_cuts = trainer.job, trainer.training_cuts()
    latest_cuts = max(forest_cuts, key=lambda cuts: max((cut.number for cut in cuts), default=0))
    if trainer.is_worth_training(latest_cuts) and (forests := trainer.fit_forests(forest_cuts)):
        forest = averaged(forests)
        importance = _group_importance(
            forest, trainer.training_set(latest_cuts[:IMPORTANCE_CUTS]), layout
        )
        note = "its trees, and no other part of it, also learnt from valid" if job.held_out else ""
        return forest, importance, note
    name, forest = best_simple_model(
        trainer.training_set(latest_cuts),
        job.task_kind,
        trainer.n_features,
        trainer.kinds is not None,
    )
    note = f"too little history for trees, so it ranks by {name}"
    note += ", chosen with valid" if job.held_out else ""
    log.warning("ranker has %s.", note)
    return forest, np.zeros(len(GROUPS)), note


def _group_importance(
    forest: Forest, examples: TrainingSet | None, layout: Sequence[Feature]
) -> Array:
    """Returns the importance of each group of features, as shares that add up to 1.

    A group is important if it moves the candidates' scores far from the mean of their list.
    `layout` describes the rows of the examples' features.
    """
    if examples is None:
        return np.zeros(len(GROUPS))
    sizes = examples.sizes[:IMPORTANCE_LISTS]
    features = np.ascontiguousarray(examples.features[:, : sizes.sum()])
    contributions = forest.contributions(features, sizes)
    groups = np.array([feature.group for feature in layout])
    # A list weighs as much as the number of users that it stands for.
    weights = np.repeat(examples.users[: len(sizes)] / sizes, sizes)
    spreads = np.array(
        [np.abs(contributions[groups == group].sum(axis=0)) @ weights for group in GROUPS]
    )
    shares: Array = spreads / (spreads.sum() or 1)
    return shares


def memory(train: View, params: RankerParams) -> int:
    """Estimates the bytes that a fit needs."""
    train = train.full_view if params.signals else train
    return 160 * len(train.items) + 800 * train.n_items + min(4000 * len(train.items), 10**9)


MODEL = Algorithm(
    RankerParams,
    closed_form(solve),
    reads_task_kind=True,
    reads_signals=lambda params: params.signals,
    catalog_key=catalog_key,
    learns_from_valid=True,
    for_own_logs=True,
    memory=memory,
    version=VERSION,
)
