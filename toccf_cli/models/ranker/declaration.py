"""The parameters of `ranker`, and its fit."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache, partial
from typing import Self

import numpy as np
from pydantic import Field

from toccf_cli.data.interactions import Array
from toccf_cli.data.periods import Horizon
from toccf_cli.data.view import View
from toccf_cli.models.base import Algorithm, Job, closed_form
from toccf_cli.models.composite import Component, CompositeParams, Names, ValidationTasks
from toccf_cli.models.parallel import serial_blas
from toccf_cli.models.ranker.features import ITEM_FEATURES, THEMES, with_components
from toccf_cli.models.ranker.forest import Forest, averaged
from toccf_cli.models.ranker.lessons import Lesson
from toccf_cli.models.ranker.reranking import Ranker
from toccf_cli.models.ranker.schooling import VERSION, School
from toccf_cli.models.ranker.simple import best_simple_model, starting_slopes
from toccf_cli.models.ranker.snapshot import take_snapshot

log = logging.getLogger(__name__)

DEFAULT_HORIZON = Horizon.parse("2%")
MEASURED_CUTS, MEASURED_LISTS = 4, 2000  # on which the themes are weighed


class RankerParams(CompositeParams):
    components: Names = Field(
        default=[], description="further models to tune, for their candidates and scores"
    )
    parts: list[Component] = Field(default=[], description="those models as `tune` left them")

    def with_parts(self, tuned: Sequence[Component], validation: ValidationTasks) -> Self:
        return self.model_copy(update={"parts": list(tuned)})

    def required_parts(self) -> Sequence[Component] | None:
        return None if self.components and not self.parts else self.parts

    def summary(self) -> str:
        names = ", ".join(part.name for part in self.parts)
        return f"also uses {names}" if names else ""


def solve(params: RankerParams, job: Job) -> Ranker:
    job = replace(
        job, task_kind=replace(job.task_kind, horizon=job.task_kind.horizon or DEFAULT_HORIZON)
    )
    names = [part.name for part in params.parts]
    with serial_blas():
        # Taken as late as can be, so that it is not held beside each cut's.
        snapshot = cache(partial(take_snapshot, job.train, job.task_kind, job.parts, job))
        school = School(job, snapshot, params.parts)
        courses = school.courses()
        cuts = max(courses, key=lambda own: max((cut.number for cut in own), default=0))
        if forests := school.forests(courses):
            forest = averaged(forests)
            note = (
                "its trees, and no other part of it, also learnt from valid" if job.held_out else ""
            )
            shares = _theme_shares(forest, school.lesson(cuts[:MEASURED_CUTS]), names)
        else:
            name, forest = best_simple_model(school.lesson(cuts), job.task_kind, school.n_features)
            note, shares = (
                f"too little history for trees, so it ranks by {name}",
                np.zeros(len(THEMES)),
            )
            note += ", chosen with valid" if job.held_out else ""
            log.warning("ranker has %s.", note)
        present = snapshot()
        prior = starting_slopes(job.task_kind, school.n_features)[: len(ITEM_FEATURES)]
        trend = (present.item_features * prior).sum(axis=1)
    return Ranker(
        **{field.name: getattr(present, field.name) for field in fields(present)},
        **forest._asdict(),
        trend=(trend - trend.max()).astype(np.float32),
        part_names=np.array(names, str),
        theme_shares=shares,
        note=note,
    )


def _theme_shares(forest: Forest, lesson: Lesson | None, names: Sequence[str]) -> Array:
    """How far each theme moves a candidate from its list's mean, as a share of all four."""
    if lesson is None:
        return np.zeros(len(THEMES))
    sizes = lesson.sizes[:MEASURED_LISTS]
    credits = forest.credits(np.ascontiguousarray(lesson.features[:, : sizes.sum()]), sizes)
    themes = np.array([feature.theme for feature in with_components(names)])
    weights = np.repeat(lesson.users[: len(sizes)] / sizes, sizes)
    spreads = np.array([np.abs(credits[themes == own].sum(axis=0)) @ weights for own in THEMES])
    shares: Array = spreads / (spreads.sum() or 1)
    return shares


def memory(train: View, params: RankerParams) -> int:
    return 160 * len(train.items) + 800 * train.n_items + min(4000 * len(train.items), 10**9)


MODEL = Algorithm(
    RankerParams,
    closed_form(solve),
    reads_task_kind=True,
    learns_from_valid=True,
    for_own_logs=True,
    memory=memory,
    version=VERSION,
)
