"""Which lessons each forest learns from, and the sharing of both between fits."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeVar

from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View
from toccf_cli.models.base import Job
from toccf_cli.models.composite import Component
from toccf_cli.models.parallel import run_pieces
from toccf_cli.models.ranker.cuts import Cut, affordable_cuts, cuts_by_user, cuts_in_time
from toccf_cli.models.ranker.features import FEATURES
from toccf_cli.models.ranker.forest import Forest, grow_forest
from toccf_cli.models.ranker.lessons import Lesson, draw_lesson, joined
from toccf_cli.models.ranker.simple import starting_slopes
from toccf_cli.models.ranker.snapshot import Snapshot, take_snapshot
from toccf_cli.models.scorers import Scorer

VERSION = 2
FORESTS = 4
FEWEST_USERS = 30  # with a hit, for a forest
SAMPLED_USERS = 48_000  # over all of one forest's cuts
HELD_OUT_USERS = 24_000
SIDE_BY_SIDE = 2_000_000  # the most events at which each thread can afford a cut of its own
MOST_THREADS = 4

Kept = TypeVar("Kept", Lesson, Forest)


@dataclass
class School:
    """The job's goal has a horizon."""

    job: Job
    present: Callable[[], Snapshot]
    components: Sequence[Component]
    _lessons: dict[str, Lesson | None] = field(default_factory=dict)

    @property
    def n_features(self) -> int:
        return len(FEATURES) + 2 * len(self.job.parts)

    def courses(self) -> list[list[Cut]]:
        """Each forest's cuts, latest first.

        The forests take turns to move up to a new period, so one more period regrows only one.
        """
        view, task_kind, held_out = self.job.train, self.job.task_kind, self.job.held_out
        given = [Cut(0, 0, held_out.key, lambda: held_out)] if held_out else []
        if task_kind.last_out:
            return [given + cuts_by_user(view, task_kind)] * FORESTS
        cuts, courses = cuts_in_time(view, task_kind), []
        for turn in range(FORESTS):
            last = cuts[0].number - (cuts[0].number - turn) % FORESTS if cuts else 0
            own = [cut for cut in cuts if cut.number <= last] or cuts
            courses.append(given + own[: affordable_cuts(own[0].events) if own else 0])
        return courses

    def forests(self, courses: Sequence[Sequence[Cut]]) -> list[Forest]:
        """Those that had enough to learn from."""
        keys = [
            self._key("forest", turn, *(c.key for c in cuts)) for turn, cuts in enumerate(courses)
        ]
        grown = [self._recall(Forest, key) for key in keys]
        missing = [turn for turn, forest in enumerate(grown) if forest is None]
        self._prepare([cut for turn in missing for cut in courses[turn]])

        def grow(turn: int) -> None:
            lesson = self.lesson(courses[turn])
            if lesson is not None and lesson.users.sum() >= FEWEST_USERS:
                prior = starting_slopes(self.job.task_kind, self.n_features)
                grown[turn] = forest = grow_forest(lesson, prior, turn, self.job)
                self.job.cache.keep(keys[turn], forest._asdict())

        run_pieces(grow, missing, self.job.threads, self.job.check_stop)
        return [forest for forest in grown if forest is not None]

    def lesson(self, cuts: Sequence[Cut]) -> Lesson | None:
        """Those of the cuts as one, or None if no candidate was ever chosen."""
        self._prepare(cuts)
        lessons = [own for cut in cuts if (own := self._lessons[cut.key]) and len(own.sizes)]
        return joined(lessons) if lessons else None

    def _prepare(self, cuts: Sequence[Cut]) -> None:
        new = list({cut.key: cut for cut in cuts if cut.key not in self._lessons}.values())
        small = len(self.job.train.items) <= SIDE_BY_SIDE and not self.job.parts
        threads = max(1, min(self.job.threads, MOST_THREADS, len(new))) if small else 1
        job = replace(self.job, threads=self.job.threads // threads)

        def prepare(cut: Cut) -> None:
            key = self._key("lesson", cut.key)
            lesson = self._recall(Lesson, key)
            if lesson is None and (task := cut.task()):
                lesson = self._draw(cut, task, job)
                job.cache.keep(key, lesson._asdict())
            self._lessons[cut.key] = lesson

        run_pieces(prepare, new, threads, job.check_stop)

    def _draw(self, cut: Cut, task: Task, job: Job) -> Lesson:
        if task is job.held_out:
            return draw_lesson(self.present(), task, HELD_OUT_USERS, cut.number, job)
        snapshot = take_snapshot(task.train, job.task_kind, _parts_on(task.train, job), job)
        users = (
            HELD_OUT_USERS
            if job.task_kind.last_out
            else SAMPLED_USERS // affordable_cuts(cut.events)
        )
        return draw_lesson(snapshot, task, users, cut.number, job)

    def _recall(self, kind: Callable[..., Kept], key: str) -> Kept | None:
        arrays = self.job.cache.recall(key)
        return None if arrays is None else kind(**arrays)

    def _key(self, *words: object) -> str:
        job = self.job
        parts = [part.model_dump(exclude={"name"}) for part in self.components]
        parts += [{"version": each.version} for each, _ in job.part_models]
        seed = job.seed if any(each.random for each, _ in job.part_models) else 0
        text = repr(("ranker", VERSION, job.task_kind, job.train.seed, parts, seed, words))
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def _parts_on(view: View, job: Job) -> list[Scorer]:
    """The components as they would have been fitted then."""
    parts = []
    for algorithm, params in job.part_models:
        own = Job(
            view, job.seed, job.threads, stop=job.stop, task_kind=job.task_kind, cache=job.cache
        )
        epochs = getattr(params, algorithm.epochs) if algorithm.epochs else 1
        parts.append(next(islice(algorithm.fit([params], own), epochs - 1, None)).scorer(0))
    return parts
