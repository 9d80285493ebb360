"""The trial function: a few seconds of one fit, the same here and on a cluster's worker."""

import time
from dataclasses import dataclass
from threading import Event

from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.evaluation.ranking import rank_task
from toccf_cli.models.base import Job, Params
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Scorer


@dataclass(frozen=True)
class Segment:
    """Settings that advance together from `epoch` towards `until`, for about `seconds`."""

    kind: str
    settings: tuple[Params, ...]
    seed: int
    epoch: int
    start: tuple[Scorer, ...]
    until: int
    seconds: float
    ks: tuple[int, ...]  # where the data is a Task: the cut-offs to score at on reaching `until`
    threads: int


@dataclass(frozen=True)
class Progress:
    """Where one setting stands after a segment."""

    epoch: int
    scorer: Scorer | None  # None if it diverged, in `epoch`
    metrics: dict[str, float]


def advance(segment: Segment, data: View | Task, stop: Event) -> list[Progress]:
    train = data.train if isinstance(data, Task) else data
    job = Job(train, segment.seed, segment.threads, segment.epoch, segment.start, stop)
    lanes = _fit(segment, job)
    for lane in lanes:
        if isinstance(data, Task) and lane.scorer and lane.epoch == segment.until:
            k = min(max(segment.ks), train.n_items)
            lists = rank_task(lane.scorer, data, k, segment.threads, job.check_stop)
            lane.metrics.update(mean_metrics(lists, data, segment.ks))
    return lanes


def _fit(segment: Segment, job: Job) -> list[Progress]:
    if segment.epoch == segment.until:
        return [Progress(segment.epoch, scorer, {}) for scorer in segment.start]
    deadline = time.monotonic() + segment.seconds
    lanes = range(len(segment.settings))
    diverged: dict[int, Progress] = {}
    epochs = MODELS[segment.kind].fit(segment.settings, job)
    for epoch in range(segment.epoch + 1, segment.until + 1):
        state = next(epochs)
        for lane in lanes:
            if lane not in diverged and state.diverged(lane):
                diverged[lane] = Progress(epoch, None, {})
        if diverged or time.monotonic() > deadline:
            break
    return [diverged.get(lane) or Progress(epoch, state.scorer(lane), {}) for lane in lanes]
