"""Builds the ranker's training sets and fits its forests, with both cached between fits.

A forest is one boosted model, and the ranker's score is the mean of several. A cut is an earlier
moment of the training events, whose next events serve as labels. A snapshot holds the item features
and similarities at one moment.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TypeVar

from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View
from toccf_cli.models.base import Job
from toccf_cli.models.composite import Component
from toccf_cli.models.parallel import run_pieces
from toccf_cli.models.ranker.boosting import lightgbm_version
from toccf_cli.models.ranker.cuts import (
    Cut,
    affordable_cuts,
    catalog_key,
    cuts_by_user,
    cuts_in_time,
)
from toccf_cli.models.ranker.features import feature_layout
from toccf_cli.models.ranker.forest import Forest, fit_forest
from toccf_cli.models.ranker.sessions import session_sources
from toccf_cli.models.ranker.simple_models import is_worth_learning, prior_for
from toccf_cli.models.ranker.snapshot import Snapshot, take_snapshot
from toccf_cli.models.ranker.table_features import TABLE_VERSION, feature_list
from toccf_cli.models.ranker.training_sets import TrainingSet, build_training_set, joined
from toccf_cli.models.scorers import Scorer

VERSION = f"5, LightGBM {lightgbm_version()}"  # another release of LightGBM may grow other trees
FORESTS = 4
# A table of items adds many features, so the number of trees is multiplied by this.
TABLE_TREE_FACTOR = 1.6
# Under last-out all forests share their cuts, so fewer and larger forests do better in less time.
LAST_OUT_FORESTS, LAST_OUT_TREE_FACTOR = 2, 1.6
# These two count the users of a forest's cuts who chose one of their candidates.
FEWEST_USERS = 30  # with fewer, no forest is fitted
PLENTY_OF_USERS = 1000  # with fewer, learning is first tested against the simple models
SAMPLED_USERS = 48_000  # over all of one forest's cuts
HELD_OUT_USERS = 24_000  # sampled from `valid`, and from each cut under last-out
PARALLEL_CUT_EVENTS = 2_000_000  # with more events, memory allows only one cut at a time
MOST_AT_ONCE = 4  # cuts or forests in progress, limited because each takes memory
MANY_CANDIDATES = 100_000  # with more in its cuts, a forest uses only half of the negatives

Cached = TypeVar("Cached", TrainingSet, Forest)


@dataclass
class Trainer:
    """Builds a training set at each earlier cut, and fits forests on them.

    The job's task kind must have a horizon.
    """

    job: Job
    latest_snapshot: Callable[[], Snapshot]  # of all the job's training events
    components: Sequence[Component]  # further models, which add candidates and features
    kinds: Sequence[str] | None = None  # signal kinds with their own features; None ignores signals
    _training_sets: dict[str, TrainingSet | None] = field(default_factory=dict)  # by cut key

    @property
    def n_features(self) -> int:
        from_table = feature_list(self.job.train.catalog)
        built_in = feature_layout(session_sources(self.job.task_kind), self.kinds)
        return len(built_in) + 2 * len(self.job.parts) + len(from_table)

    @property
    def _tree_factor(self) -> float:
        for_table = TABLE_TREE_FACTOR if feature_list(self.job.train.catalog) else 1
        return for_table * (LAST_OUT_TREE_FACTOR if self.job.task_kind.last_out else 1)

    def training_cuts(self) -> list[list[Cut]]:
        """Returns the cuts that each forest learns from, latest first.

        Under last-out they all have the same cuts. Otherwise they take turns to add the newest
        periods, so when the log grows by one period, only one forest must be refitted.
        """
        view, task_kind, held_out = self.job.train, self.job.task_kind, self.job.held_out
        table_key = "" if view.catalog is None or not held_out else catalog_key(view)
        valid = [Cut(0, 0, held_out.key + table_key, lambda: held_out)] if held_out else []
        if task_kind.last_out:
            return [valid + cuts_by_user(view, task_kind)] * LAST_OUT_FORESTS
        all_cuts, forest_cuts = cuts_in_time(view, task_kind), []
        newest = all_cuts[0].number if all_cuts else 0
        for turn in range(FORESTS):
            last = newest - (newest - turn) % FORESTS
            cuts = [cut for cut in all_cuts if cut.number <= last] or all_cuts
            forest_cuts.append(valid + cuts[: affordable_cuts(cuts[0].events) if cuts else 0])
        return forest_cuts

    def is_worth_training(self, cuts: Sequence[Cut]) -> bool:
        """Tells whether forests from these cuts can be expected to beat the simple models."""
        training_sets = self._nonempty_sets(cuts)
        users = sum(int(examples.users.sum()) for examples in training_sets)
        if users >= PLENTY_OF_USERS:
            return True
        return users >= FEWEST_USERS and is_worth_learning(
            joined(training_sets), self.job, self.kinds is not None
        )

    def fit_forests(self, forest_cuts: Sequence[Sequence[Cut]]) -> list[Forest]:
        """Fits one forest per list of cuts, skipping any with too few users."""
        # A forest's `turn` is its number, which is also its seed.
        keys = [
            self._key("forest", turn, *(cut.key for cut in cuts))
            for turn, cuts in enumerate(forest_cuts)
        ]
        forests = [self._load_cached(Forest, key) for key in keys]
        missing = [turn for turn, forest in enumerate(forests) if forest is None]
        self._prepare([cut for turn in missing for cut in forest_cuts[turn]])
        threads, job = _divide_threads(self.job, len(missing))

        def fit(turn: int) -> None:
            training_sets = self._nonempty_sets(forest_cuts[turn])
            if sum(examples.users.sum() for examples in training_sets) < FEWEST_USERS:
                return
            if sum(examples.sizes.sum() for examples in training_sets) > MANY_CANDIDATES:
                training_sets = [examples.half_of_misses(turn) for examples in training_sets]
            examples, tree_factor = joined(training_sets), self._tree_factor
            del training_sets
            prior = prior_for(examples, job.task_kind, self.kinds is not None)
            forests[turn] = forest = fit_forest(examples, prior, turn, job, tree_factor)
            job.cache.keep(keys[turn], forest._asdict())

        run_pieces(fit, missing, threads, job.check_stop)
        return [forest for forest in forests if forest is not None]

    def training_set(self, cuts: Sequence[Cut]) -> TrainingSet | None:
        """Joins the cuts' training sets, or returns None if no candidate was ever chosen."""
        training_sets = self._nonempty_sets(cuts)
        return joined(training_sets) if training_sets else None

    def _nonempty_sets(self, cuts: Sequence[Cut]) -> list[TrainingSet]:
        self._prepare(cuts)
        training_sets = (self._training_sets[cut.key] for cut in cuts)
        return [examples for examples in training_sets if examples and len(examples.sizes)]

    def _prepare(self, cuts: Sequence[Cut]) -> None:
        """Loads or builds the training sets of the cuts that have none yet."""
        missing = list(
            {cut.key: cut for cut in cuts if cut.key not in self._training_sets}.values()
        )
        small = len(self.job.train.full_view.items) <= PARALLEL_CUT_EVENTS and not self.job.parts
        threads, job = _divide_threads(self.job, len(missing) if small else 1)

        def prepare(cut: Cut) -> None:
            key = self._key("training set", cut.key)
            examples = self._load_cached(TrainingSet, key)
            if examples is None and (task := cut.task()):
                examples = self._build(cut, task, job)
                job.cache.keep(key, examples._asdict())
            self._training_sets[cut.key] = examples

        run_pieces(prepare, missing, threads, job.check_stop)

    def _build(self, cut: Cut, task: Task, job: Job) -> TrainingSet:
        """Takes a snapshot at the cut, and labels the candidates of a sample of its users."""
        if task is job.held_out:
            return build_training_set(self.latest_snapshot(), task, HELD_OUT_USERS, cut.number, job)
        snapshot = take_snapshot(
            task.train, job.task_kind, _fit_parts(task.train, job), job, self.kinds
        )
        most_users = SAMPLED_USERS // affordable_cuts(cut.events)
        if job.task_kind.last_out:
            most_users = HELD_OUT_USERS
        return build_training_set(snapshot, task, most_users, cut.number, job)

    def _load_cached(self, cached_type: Callable[..., Cached], key: str) -> Cached | None:
        arrays = self.job.cache.recall(key)
        return None if arrays is None else cached_type(**arrays)

    @cached_property
    def _table_key(self) -> str:
        """Returns the cache key's part for the table's layout, and what components read of it.

        The table's rows are covered by each cut's own key.
        """
        view, models = self.job.train, self.job.part_models
        if view.catalog is None:
            return ""
        keys = [algorithm.catalog_key(view) for algorithm, _ in models if algorithm.catalog_key]
        return repr((TABLE_VERSION, view.catalog.uses, view.catalog.added is None, keys))

    def _key(self, *names: object) -> str:
        """Returns a cache key that hashes `names` and every setting that affects the result."""
        job = self.job
        parts = [part.model_dump(exclude={"name"}) for part in self.components]
        parts += [{"version": algorithm.version} for algorithm, _ in job.part_models]
        seed = job.seed if any(algorithm.random for algorithm, _ in job.part_models) else 0
        text = repr(("ranker", VERSION, job.task_kind, job.train.seed, parts, seed, names))
        text += "" if self.kinds is None else repr(self.kinds)
        text += self._table_key
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def _divide_threads(job: Job, pieces: int) -> tuple[int, Job]:
    """Returns how many pieces of work to run at once, and a job with one piece's threads."""
    at_once = max(1, min(job.threads, MOST_AT_ONCE, pieces))
    return at_once, replace(job, threads=job.threads // at_once)


def _fit_parts(view: View, job: Job) -> list[Scorer]:
    """Fits the job's components on the view of an earlier cut."""
    part_job = Job(
        view, job.seed, job.threads, stop=job.stop, task_kind=job.task_kind, cache=job.cache
    )
    parts = []
    for algorithm, params in job.part_models:
        epochs = getattr(params, algorithm.epochs) if algorithm.epochs else 1
        parts.append(next(islice(algorithm.fit([params], part_job), epochs - 1, None)).scorer(0))
    return parts
