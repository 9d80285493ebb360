"""Trains one segment, which is a few seconds of a fit, in this process or on a Dask worker."""

import time
from dataclasses import dataclass, field
from threading import Event
from typing import NamedTuple

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import FitData, TaskKind
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import Metric, mean_metrics
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.models.base import Cache, Job, Params
from toccf_cli.models.registry import algorithm_of
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.settings import Setting


class Scoring(NamedTuple):
    """Asks for the standard metrics and the objective on the fit's one task, without list rules."""

    ks: tuple[int, ...]
    objective: str | Metric  # a name, except that a Dask worker gets a user's metric itself


class Listing(NamedTuple):
    """Asks for the lists themselves, for every task."""

    depth: int  # the length of each list
    rules: ListRules


Output = Scoring | Listing | None  # what a fit gives when it ends, besides its scorer


@dataclass(frozen=True)
class Segment:
    """Asks to train some settings together, from `epoch` towards `until`, for about `seconds`."""

    kind: str  # the model's name in the registry
    settings: tuple[Params, ...]  # one for each lane of the fit
    seed: int
    epoch: int
    start: tuple[Scorer, ...]  # each setting's scorer after `epoch`; empty for a new fit
    until: int
    seconds: float
    output: Output
    threads: int
    parts: tuple[Scorer, ...] = ()  # a composite's fitted parts
    cache: Cache = field(default_factory=Cache)


@dataclass(frozen=True)
class Progress:
    """Holds one setting's state after a segment, and its output if the fit has ended."""

    epoch: int
    scorer: Scorer | None  # None if it diverged, in `epoch`
    metrics: dict[str, float] = field(default_factory=dict)
    lists: list[Array] = field(default_factory=list)  # for each task
    culprit: Setting | None = None  # the part that diverged, if it was not the model itself


def advance(segment: Segment, data: FitData, stop: Event) -> list[Progress]:
    """Trains a segment's settings, and returns how far each of them got. `stop` interrupts it."""
    algorithm = algorithm_of(segment.kind)
    setting = Setting(segment.kind, segment.settings[0], segment.seed)
    job = Job(
        data.view,
        segment.seed,
        segment.threads,
        segment.epoch,
        segment.start,
        stop,
        parts=segment.parts,
        part_models=[(part.algorithm, part.params) for part in setting.parts],
        # A trial's key covers the next two only if its model says that it reads them.
        task_kind=data.task_kind if algorithm.reads_task_kind else TaskKind(),
        held_out=data.held_out if algorithm.learns_from_valid else None,
        cache=segment.cache,
    )
    lanes = _fit(segment, job)
    output = segment.output
    if output is None:
        return lanes
    depth, rules = output if isinstance(output, Listing) else (max(output.ks), None)
    depth = min(depth, len(data.view.candidate_ids))
    for lane in lanes:
        if lane.scorer is None or lane.epoch < segment.until:
            continue
        for task in data.tasks:
            lists = rank_task(lane.scorer, task, depth, segment.threads, rules, job.check_stop)
            if isinstance(output, Scoring):
                lane.metrics.update(mean_metrics(lists, task, output.ks, [output.objective]))
            else:
                lane.lists.append(lists)
    return lanes


def _fit(segment: Segment, job: Job) -> list[Progress]:
    """Trains until the last epoch, the deadline or a divergence, whichever comes first."""
    if segment.epoch == segment.until:
        return [Progress(segment.epoch, scorer) for scorer in segment.start]
    deadline = time.monotonic() + segment.seconds
    lanes = range(len(segment.settings))
    diverged: dict[int, Progress] = {}
    epochs = algorithm_of(segment.kind).fit(segment.settings, job)
    for epoch in range(segment.epoch + 1, segment.until + 1):
        state = next(epochs)
        for lane in lanes:
            if lane not in diverged and state.diverged(lane):
                diverged[lane] = Progress(epoch, None)
        if diverged or time.monotonic() > deadline:
            break
    return [diverged.get(lane) or Progress(epoch, state.scorer(lane)) for lane in lanes]
