"""Runs trials to their end in segments, keeping every worker busy and every result stored."""

import logging
import time
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm

from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import iso
from toccf_cli.data.tasks import FitData
from toccf_cli.errors import ToccfError
from toccf_cli.fitting.scheduling import Run, gather_runs, next_groups
from toccf_cli.fitting.segments import Listing, Output, Progress, Scoring, Segment
from toccf_cli.fitting.workers import Workers, open_workers
from toccf_cli.models.base import Cache
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.trial_store import CHECKPOINT_BYTES, Outcome, Trial, TrialStore

log = logging.getLogger(__name__)

SEGMENT_SECONDS = 5.0  # also the most work that a kill can cost each worker
STANDARD_KS = (5, 10, 15)  # always scored, so that another objective reuses the trials
# A slot is room to train one segment at a time. This limits the started runs for each slot,
# because each of them has a model in memory and on disk.
OPEN_RUNS_PER_SLOT = 12

Finished = Callable[[Trial, Progress], None]  # called when a trial ends or diverges


@dataclass(frozen=True)
class Divergence:
    """Describes a trial whose learnt weights grew without bound."""

    trial: Trial
    progress: Progress

    def sentence(self, name: str, several_seeds: bool = False) -> str:
        """Says which fit of the model `name` diverged, and what to change.

        With `several_seeds`, it names the seed too.
        """
        culprit = self.progress.culprit
        details = [f"its {culprit.kind} part"] if culprit else []
        details += [f"seed {self.trial.setting.seed}"] * several_seeds
        details += filter(None, [self.trial.data.note])
        which = f"{name} ({', '.join(details)})" if details else name
        remedy = (culprit or self.trial.setting).params.divergence_advice
        return f"{which} diverged in epoch {self.progress.epoch}; {remedy} with --set."


class Runner:
    """Runs trials to get their scores, scorers or lists, reusing what the trial store has."""

    def __init__(self, dataset: Dataset, workers: Workers, force: bool = False) -> None:
        self.dataset = dataset
        self.workers = workers
        self.store = TrialStore(dataset.folder, dataset.fingerprint)
        self.force = force  # --force: whether to compute again what is already stored
        self._dropped: set[str] = set()  # the keys of the runs and trials that --force has cleared
        self.reused = self.computed = 0  # counts of the trials that `score` was asked for
        self._next_check = 0.0

    def score(
        self,
        trials: Sequence[Trial],
        objective: tuple[str, int],
        leads: Callable[[Trial, Outcome], bool] = lambda trial, outcome: False,
    ) -> dict[Trial, Outcome]:
        """Returns each trial's outcome on its one task. `objective` is a metric and its cut-off.

        `leads` tells whether a finished trial is the best so far, in which case its fit is kept.
        """
        metric, k = objective
        self._begin(trials)
        outcomes = {}
        for trial in dict.fromkeys(trials):
            outcome = self.store.outcome(trial)
            if outcome and (outcome.diverged_at or f"{metric}@{k}" in outcome.metrics):
                outcomes[trial] = outcome
                self.reused += 1
                leads(trial, outcome)

        def finished(trial: Trial, progress: Progress) -> None:
            outcome = Outcome(progress.metrics, None if progress.scorer else progress.epoch)
            if progress.scorer and leads(trial, outcome) and trial.setting.algorithm.checkpointed:
                self.store.keep_fit(trial, progress.scorer)
            self.store.record(trial, outcome)
            outcomes[trial] = outcome
            self.computed += 1

        missing = [trial for trial in trials if trial not in outcomes]
        self._run(missing, finished, Scoring(tuple(sorted({*STANDARD_KS, k})), metric))
        return outcomes

    def fit(self, trials: Sequence[Trial]) -> dict[Trial, Scorer]:
        """Returns each trial's scorer. A divergence is an error."""
        scorers, diverged = self.try_fit(trials)
        for trial, divergence in diverged.items():
            raise ToccfError(divergence.sentence(trial.setting.kind))
        return scorers

    def try_fit(
        self, trials: Sequence[Trial]
    ) -> tuple[dict[Trial, Scorer], dict[Trial, Divergence]]:
        """Fits the trials, and returns the scorers of those that succeed, and the divergences."""
        self._begin(trials)
        scorers, diverged = {}, {}
        for trial in dict.fromkeys(trials):
            _, scorer = self.store.latest_checkpoint(trial, after=trial.setting.epochs - 1)
            if scorer:
                scorers[trial] = scorer

        def finished(trial: Trial, progress: Progress) -> None:
            if progress.scorer is None:
                diverged[trial] = Divergence(trial, progress)
            else:
                scorers[trial] = progress.scorer
                self._keep_if_costly(trial, progress.scorer)

        self._run([trial for trial in trials if trial not in scorers], finished)
        return scorers, diverged

    def rank(
        self,
        trials: Sequence[Trial],
        depth: int,
        take: Callable[[Trial, list[Array]], None],
        lasting: Container[FitData] = (),
    ) -> dict[Trial, Divergence]:
        """Fits each trial, and calls `take` with a users x `depth` array for each of its tasks.

        Returns the trials that diverged. Costly fits on the data in `lasting` are stored for reuse.
        """
        self._begin(trials)
        parts = {Trial(part, trial.data) for trial in trials for part in trial.setting.parts}
        diverged = {}

        def finished(trial: Trial, progress: Progress) -> None:
            if progress.scorer is None:
                diverged[trial] = Divergence(trial, progress)
                return
            if trial in parts or trial.data in lasting:
                self._keep_if_costly(trial, progress.scorer)
            take(trial, progress.lists)

        self._run(trials, finished, Listing(depth, self.dataset.rules))
        return diverged

    def _keep_if_costly(self, trial: Trial, scorer: Scorer) -> None:
        """Stores a slow fit, unless it has epochs, since its last checkpoint then holds it."""
        algorithm = trial.setting.algorithm
        if algorithm.checkpointed and not (algorithm.epochs or algorithm.quick):
            self.store.keep_fit(trial, scorer)

    def _begin(self, trials: Sequence[Trial]) -> None:
        """Warns of outlier times and, under --force, drops what is stored for the trials."""
        for view in {trial.data.view for trial in trials}:
            if view.outliers:
                log.warning(
                    f"{view.outliers:,} of the events lie far after the rest, so the fit counts "
                    f"them as of {iso(view.now)[:10]}; mend their times if that is wrong."
                )
        for trial in trials if self.force else ():
            # A run's checkpoints are dropped only once, since later ones are this command's own.
            run, key = self.store.run_key(trial), self.store.key(trial)
            if run not in self._dropped:
                self.store.drop_checkpoints(trial)
            if key not in self._dropped:
                self.store.drop_outcome(trial)
            self._dropped |= {run, key, self.store.key(trial)}

    def _run(self, trials: Sequence[Trial], finished: Finished, output: Output = None) -> None:
        """Runs the trials to their end. `output` asks for their scores, their lists or neither."""
        runs = gather_runs(trials, self.store)
        # Composites come last, so that parts which are also asked for are fitted once.
        composites = [run for run in runs if run.setting.parts]
        self._advance([run for run in runs if not run.setting.parts], finished, output)
        # Only a few views are fitted at a time, since all their parts are held in memory.
        fit_data = list(dict.fromkeys(run.next.data for run in composites))
        step = self.workers.slots(0) if fit_data else 1
        for first in range(0, len(fit_data), step):
            batch = [
                run
                for run in composites
                if run.waiting and run.next.data in fit_data[first:][:step]
            ]
            self._supply_parts(batch, finished)
            self._advance([run for run in batch if run.waiting], finished, output)

    def _supply_parts(self, runs: Sequence[Run], finished: Finished) -> None:
        """Fits the models that each composite is built from."""
        needs = {run: [Trial(part, run.next.data) for part in run.setting.parts] for run in runs}
        scorers, diverged = self.try_fit([trial for parts in needs.values() for trial in parts])
        for run, parts in needs.items():
            if failed := next((trial for trial in parts if trial in diverged), None):
                progress = Progress(diverged[failed].progress.epoch, None, culprit=failed.setting)
                self._note_progress(run, progress, 0, finished)
            else:
                run.parts = tuple(scorers[trial] for trial in parts)

    def _advance(self, runs: list[Run], finished: Finished, output: Output) -> None:
        """Keeps the workers busy with segments until every run has ended."""
        if not runs:
            return
        busy: dict[Future[list[Progress]], tuple[list[Run], float]] = {}
        total = sum(run.waiting[-1].setting.epochs for run in runs)
        views = {run.next.data.view for run in runs}
        label = "tuning" if isinstance(output, Scoring) else "fitting"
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
                    segment = self._segment(group, output, threads)
                    future = self.workers.submit(segment, group[0].next.data)
                    busy[future] = group, time.monotonic()
                for future in wait(busy, timeout=1, return_when=FIRST_COMPLETED).done:
                    group, started = busy.pop(future)
                    seconds = (time.monotonic() - started) / len(group)
                    for run, progress in zip(group, self.workers.result(future), strict=True):
                        bar.update(progress.epoch - run.epoch)
                        self._note_progress(run, progress, seconds, finished)
                runs = [run for run in runs if run.waiting]
                if slots < self.workers.slots(0):  # memory is short
                    for view in views - {run.next.data.view for run in runs}:
                        view.release_order()

    def _check_data(self) -> None:
        """Fails early if `prepare` has replaced the data, instead of hours later on saving."""
        if time.monotonic() > self._next_check:
            with self.dataset.lock_if_unchanged():
                self._next_check = time.monotonic() + SEGMENT_SECONDS

    def _capacity(self, runs: Sequence[Run]) -> tuple[int, Sequence[Run]]:
        """Returns how many segments may run at once, and the runs that take turns in them."""
        upcoming = runs[: OPEN_RUNS_PER_SLOT * self.workers.slots(0)]
        slots = self.workers.slots(
            max(run.memory * run.setting.algorithm.max_lanes for run in upcoming)
        )
        lanes = max(run.setting.algorithm.max_lanes for run in upcoming)
        affordable = CHECKPOINT_BYTES // max(1, *(run.memory for run in upcoming))
        return slots, upcoming[: max(slots * lanes, min(OPEN_RUNS_PER_SLOT * slots, affordable))]

    def _catch_up(self, run: Run) -> int:
        """Skips to a checkpoint that an earlier command left, and returns the epochs skipped."""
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
        """Checkpoints a run after a segment, and calls `finished` for each trial that has ended."""
        # The checkpoint is stored before the outcome, so that a kill in between costs no epochs.
        if progress.scorer and run.setting.algorithm.epochs and progress.epoch > run.epoch:
            self.store.move_checkpoint(run.next, run.epoch, progress.epoch, progress.scorer)
            run.pace = seconds / (progress.epoch - run.epoch)
        while run.waiting and (progress.scorer is None or run.setting.epochs == progress.epoch):
            finished(run.waiting.pop(0), progress)
            run.looked_up = False
        run.epoch, run.scorer = progress.epoch, progress.scorer if run.waiting else None
        run.parts = run.parts if run.waiting else ()

    def _segment(self, group: Sequence[Run], output: Output, threads: int) -> Segment:
        """Returns the next segment of a group of runs that are trained together."""
        setting = group[0].setting
        return Segment(
            kind=setting.kind,
            settings=tuple(run.setting.params for run in group),
            seed=setting.seed,
            epoch=group[0].epoch,
            start=tuple(run.scorer for run in group if run.scorer),
            until=setting.epochs,
            seconds=SEGMENT_SECONDS,
            output=output,
            threads=threads,
            parts=group[0].parts,
            cache=Cache() if self.force else self.store,
        )


@contextmanager
def open_runner(
    dataset: Dataset, workers: int | None, scheduler: str | None = None, force: bool = False
) -> Iterator[Runner]:
    """Opens a runner on `workers` threads, or on the Dask cluster at the address `scheduler`.

    With `force`, it computes again what is already stored.
    """
    with open_workers(workers, scheduler) as opened:
        yield Runner(dataset, opened, force)
