"""Runs trials to their end in segments, keeping every worker busy and every result stored."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from tqdm import tqdm

from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.fitting.segments import Progress, Segment
from toccf_cli.fitting.workers import Workers
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.encoding import canonical
from toccf_cli.store.trial_store import CHECKPOINT_BYTES, Outcome, Trial, TrialStore
from toccf_cli.store.workdir import Dataset

SEGMENT_SECONDS = 5.0  # also the most work that a kill can cost each worker
STANDARD_KS = (5, 10, 15)  # always scored, so that another objective reuses the trials
OPEN_RUNS_PER_SLOT = 12  # at most; each open run holds its model in memory and in a checkpoint

Finished = Callable[[Trial, Progress], None]


@dataclass(eq=False)
class Run:
    """Trials that differ only in T, in order, and how far their one fit has come."""

    waiting: list[Trial]
    memory: int = 0  # bytes, while it is being fitted
    epoch: int = 0
    scorer: Scorer | None = None
    looked_up: bool = False  # whether a checkpoint on the way to its next trial has been sought
    pace: float = math.inf  # seconds per epoch

    @property
    def next(self) -> Trial:
        return self.waiting[0]

    @property
    def seconds_left(self) -> float:
        return self.pace * (self.waiting[-1].epochs - self.epoch + 1)


class Runner:
    def __init__(self, dataset: Dataset, workers: Workers, force: bool = False) -> None:
        self.dataset = dataset
        self.workers = workers
        self.store = TrialStore(dataset)
        self.force = force
        self.forgotten: set[str] = set()
        self.reused = self.computed = 0
        self._next_check = 0.0

    def score(
        self,
        trials: Sequence[Trial],
        k: int,
        leads: Callable[[Trial, Outcome], bool] = lambda trial, outcome: False,
    ) -> dict[Trial, Outcome]:
        """Each trial's outcome on `valid`. One that `leads` when it ends has its fit kept."""
        self._forget_if_forced(trials)
        outcomes = {}
        for trial in dict.fromkeys(trials):
            outcome = self.store.outcome(trial)
            if outcome and (outcome.diverged_at or f"ndcg@{k}" in outcome.metrics):
                outcomes[trial] = outcome
                self.reused += 1
                leads(trial, outcome)

        def finished(trial: Trial, progress: Progress) -> None:
            outcome = Outcome(progress.metrics, None if progress.scorer else progress.epoch)
            if progress.scorer and leads(trial, outcome):
                self.store.keep(trial, progress.scorer)
            self.store.record(trial, outcome)
            outcomes[trial] = outcome
            self.computed += 1

        missing = [trial for trial in trials if trial not in outcomes]
        self._run(missing, tuple(sorted({*STANDARD_KS, k})), finished)
        return outcomes

    def fit(self, trials: Sequence[Trial]) -> dict[Trial, Scorer]:
        """Each trial's scorer; divergence is an error."""
        scorers, diverged = self.attempt(trials)
        for trial, epoch in diverged.items():
            raise ToccfError(divergence(trial.kind, trial, epoch))
        return scorers

    def attempt(self, trials: Sequence[Trial]) -> tuple[dict[Trial, Scorer], dict[Trial, int]]:
        """The scorers of the trials that ended well, and the epoch in which each other diverged."""
        self._forget_if_forced(trials)
        scorers, diverged = {}, {}
        for trial in dict.fromkeys(trials):
            _, scorer = self.store.latest_checkpoint(trial, after=trial.epochs - 1)
            if scorer:
                scorers[trial] = scorer

        def finished(trial: Trial, progress: Progress) -> None:
            if progress.scorer is None:
                diverged[trial] = progress.epoch
                return
            scorers[trial] = progress.scorer
            if not trial.iterative and not MODELS[trial.kind].quick:
                self.store.keep(trial, progress.scorer)

        self._run([trial for trial in trials if trial not in scorers], (), finished)
        return scorers, diverged

    def _forget_if_forced(self, trials: Sequence[Trial]) -> None:
        if self.force:
            # A run's checkpoints go once only: later ones are this command's own work.
            for trial in trials:
                run, key = self.store.run_key(trial), self.store.key(trial)
                if run not in self.forgotten:
                    self.store.drop_checkpoints(trial)
                if key not in self.forgotten:
                    self.store.drop_outcome(trial)
                self.forgotten |= {run, key}

    def _data(self, trial: Trial, ks: tuple[int, ...]) -> View | Task:
        return self.dataset.task("valid") if ks else self.dataset.events(trial.basis)

    def _run(self, trials: Sequence[Trial], ks: tuple[int, ...], finished: Finished) -> None:
        if not trials:
            return
        runs = _gather_runs(trials, self.store)
        for run in runs:
            data = self._data(run.next, ks)
            train = data.train if isinstance(data, Task) else data
            run.memory = MODELS[run.next.kind].memory(train, run.next.params)
        busy: dict[Future[list[Progress]], tuple[list[Run], float]] = {}
        total = sum(run.waiting[-1].epochs for run in runs)
        label = "tuning" if ks else "fitting"
        with tqdm(total=total, desc=label, unit="epoch", disable=None, leave=False) as bar:
            while runs:
                self._check_data()
                slots, opened = self._capacity(runs)
                taken = {run for group, _ in busy.values() for run in group}
                ready = [run for run in opened if run not in taken]
                for run in ready:
                    bar.update(self._catch_up(run))
                threads = max(1, self.workers.threads() // min(slots, len(runs)))
                for group in next_groups(ready, slots - len(busy)):
                    segment = _segment(group, ks, threads)
                    future = self.workers.submit(segment, self._data(group[0].next, ks))
                    busy[future] = group, time.monotonic()
                for future in wait(busy, timeout=1, return_when=FIRST_COMPLETED).done:
                    group, started = busy.pop(future)
                    seconds = (time.monotonic() - started) / len(group)
                    for run, progress in zip(group, self.workers.result(future), strict=True):
                        bar.update(progress.epoch - run.epoch)
                        self._note_progress(run, progress, seconds, finished)
                runs = [run for run in runs if run.waiting]

    def _check_data(self) -> None:
        """Stop soon if a `prepare` has replaced the data, not hours later on saving."""
        if time.monotonic() > self._next_check:
            with self.dataset.unchanged():
                self._next_check = time.monotonic() + SEGMENT_SECONDS

    def _capacity(self, runs: Sequence[Run]) -> tuple[int, Sequence[Run]]:
        """How many segments may run at once, and the runs that take turns in them."""
        near = runs[: OPEN_RUNS_PER_SLOT * self.workers.slots(0)]
        slots = self.workers.slots(
            max(run.memory * MODELS[run.next.kind].max_lanes for run in near)
        )
        lanes = max(MODELS[run.next.kind].max_lanes for run in near)
        affordable = CHECKPOINT_BYTES // max(1, *(run.memory for run in near))
        return slots, near[: max(slots * lanes, min(OPEN_RUNS_PER_SLOT * slots, affordable))]

    def _catch_up(self, run: Run) -> int:
        """Skip to a checkpoint that an earlier command left, and return the epochs saved."""
        before = run.epoch
        if not run.looked_up:
            run.looked_up = True
            epoch, scorer = self.store.latest_checkpoint(run.next, after=run.epoch)
            if scorer:
                run.epoch, run.scorer = epoch, scorer
        return run.epoch - before

    def _note_progress(
        self, run: Run, progress: Progress, seconds: float, finished: Finished
    ) -> None:
        # The checkpoint comes first: an outcome that a kill then loses costs no epochs.
        if progress.scorer and run.next.iterative and progress.epoch > run.epoch:
            self.store.move_checkpoint(run.next, run.epoch, progress.epoch, progress.scorer)
            run.pace = seconds / (progress.epoch - run.epoch)
        while run.waiting and (progress.scorer is None or run.next.epochs == progress.epoch):
            finished(run.waiting.pop(0), progress)
            run.looked_up = False
        run.epoch, run.scorer = progress.epoch, progress.scorer if run.waiting else None


def divergence(name: str, trial: Trial, epoch: int) -> str:
    remedy = "lower gamma" if hasattr(trial.params, "gamma") else "regularise it more"
    return f"{name} diverged in epoch {epoch}; {remedy} with --set."


def _gather_runs(trials: Iterable[Trial], store: TrialStore) -> list[Run]:
    by_run = defaultdict(list)
    for trial in dict.fromkeys(trials):
        by_run[store.run_key(trial)].append(trial)
    return [Run(sorted(stops, key=lambda trial: trial.epochs)) for stops in by_run.values()]


def next_groups(ready: Sequence[Run], free: int) -> list[list[Run]]:
    """Up to `free` groups to advance in lockstep, those with most left to do first."""
    alike = defaultdict(list)
    for run in ready:
        trial = run.next
        shared = canonical(trial.params.model_dump(exclude=set(MODELS[trial.kind].lockstep)))
        alike[trial.kind, trial.seed, trial.basis, run.epoch, shared].append(run)
    groups = []
    for runs in alike.values():
        count = math.ceil(len(runs) / MODELS[runs[0].next.kind].max_lanes)
        groups += [runs[first::count] for first in range(count)]
    # Lockstep saves work, but never at the price of an idle core.
    while len(groups) < min(free, len(ready)):
        widest = max(groups, key=len)
        groups.remove(widest)
        groups += [widest[::2], widest[1::2]]
    groups.sort(key=lambda group: -sum(run.seconds_left for run in group))
    return groups[: max(free, 0)]


def _segment(group: Sequence[Run], ks: tuple[int, ...], threads: int) -> Segment:
    trial = group[0].next
    return Segment(
        kind=trial.kind,
        settings=tuple(run.next.params for run in group),
        seed=trial.seed,
        epoch=group[0].epoch,
        start=tuple(run.scorer for run in group if run.scorer),
        until=trial.epochs,
        seconds=SEGMENT_SECONDS,
        ks=ks,
        threads=threads,
    )
