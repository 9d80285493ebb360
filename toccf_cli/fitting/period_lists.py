"""Makes the lists for a backtest's periods, refitting the models at the start of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import iso
from toccf_cli.data.periods import Period
from toccf_cli.data.tasks import FitData, Task
from toccf_cli.data.timeline import Timeline
from toccf_cli.data.trimmed import sequences_key
from toccf_cli.evaluation.backtest import History
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.fitting.runner import Runner
from toccf_cli.models.parallel import run_pieces
from toccf_cli.store.choices import Choice
from toccf_cli.store.trial_store import Trial

BATCH_EVENTS = 8_000_000  # roughly the most events in all the views of one batch of cuts


class TaskKey(NamedTuple):
    """Names one of a backtest's tasks: a period, served by a fit that is `age` periods old."""

    period: Period
    age: int
    history: History  # "fresh" adds the users' events since the fit, and "as-fitted" does not


class TaskLists(NamedTuple):
    """Holds every model's lists for one task of a backtest."""

    key: TaskKey
    task: Task
    lists: dict[str, Array]  # by model: seeds x users x depth


@dataclass
class PeriodLists:
    """Iterates over the lists of every task, fitting a batch of cuts at a time.

    Each fit serves its own period and the `stale` periods after it. The first `stale` periods are
    not scored: they only supply the older fits for the periods that are.
    """

    runner: Runner
    timeline: Timeline
    choices: Sequence[Choice]
    periods: Sequence[Period]
    depth: int  # the length of each list
    stale: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # why a model diverged, by its name
    views: list[str] = field(default_factory=list)  # the keys of the views that were fitted on
    computed: int = 0  # the number of cuts at which anything had to be fitted

    def __iter__(self) -> Iterator[TaskLists]:
        """Yields the lists of each period that has a target, in order of time."""
        step = max(self.runner.workers.slots(0), BATCH_EVENTS // len(self.timeline.events))
        for first in range(0, len(self.periods), step):
            yield from self._batch(range(first, min(first + step, len(self.periods))))

    def _batch(self, numbers: range) -> Iterator[TaskLists]:
        """Fits at the cuts of the periods with these `numbers`, and yields the fits' lists."""
        tasks_by_cut: dict[int, dict[TaskKey, Task]] = {number: {} for number in numbers}
        threads = self.runner.workers.threads()
        run_pieces(lambda n: tasks_by_cut[n].update(self._tasks(n)), numbers, threads, lambda: None)
        fit_data = {
            n: self._fit_data(n, list(tasks.values())) for n, tasks in tasks_by_cut.items() if tasks
        }
        # The latest fits are kept, since the next backtest will score them on one more period.
        lasting = [data for n, data in fit_data.items() if n >= len(self.periods) - self.stale]
        by_trial = self._lists(list(fit_data.values()), lasting)
        for number, data in fit_data.items():
            self.views.append(data.view.key)
            for key, task in tasks_by_cut[number].items():
                lists = {
                    choice.name: np.stack(
                        [by_trial[trial][self._lists_key(task)] for trial in _trials(choice, data)]
                    )
                    for choice in self.choices
                    if choice.name not in self.failures
                }
                yield TaskLists(key, task, lists)

    def _tasks(self, number: int) -> dict[TaskKey, Task]:
        """Returns the tasks that the fit at one period's cut serves, if they have targets."""
        cut, timeline = self.periods[number].cut, self.timeline
        past, tasks = timeline.before(cut), {}
        for later in range(
            max(number, self.stale), min(number + self.stale + 1, len(self.periods))
        ):
            period, age = self.periods[later], later - number
            if age:
                tasks[TaskKey(period, age, "as-fitted")] = timeline.period_task(period, past)
            fresh = timeline.period_task(period, past, fresh_from=cut if age else None)
            tasks[TaskKey(period, age, "fresh")] = fresh
        # Reading `task.key` computes and caches the hash here, while several threads are at work.
        return {key: task for key, task in tasks.items() if task and task.key}

    def _fit_data(self, number: int, tasks: list[Task]) -> FitData:
        note = f"at {iso(self.periods[number].cut)}"
        return FitData(tasks[0].train, self.timeline.options.task_kind, tuple(tasks), note=note)

    def _lists_key(self, task: Task) -> str:
        return lists_key(task, self.runner.dataset.rules)

    def _lists(
        self, fit_data: list[FitData], lasting: list[FitData]
    ) -> dict[Trial, dict[str, Array]]:
        """Returns each trial's lists by their key, and makes those that are not stored.

        Costly fits on the data in `lasting` are stored for reuse.
        """
        runner, store = self.runner, self.runner.store
        choices = [choice for choice in self.choices if choice.name not in self.failures]
        by_trial: dict[Trial, dict[str, Array]] = {}
        pending: dict[Trial, Trial] = {}  # maps a trial on the missing tasks to the full trial
        for data in fit_data:
            stored = {
                trial: {} if runner.force else store.stored_lists(trial, self.depth)
                for choice in choices
                for trial in _trials(choice, data)
            }
            by_trial |= stored
            keys = {task: self._lists_key(task) for task in data.tasks}
            incomplete = [
                trial for trial, lists in stored.items() if not {*keys.values()} <= lists.keys()
            ]
            missing = [
                t for t in data.tasks if any(keys[t] not in stored[trial] for trial in incomplete)
            ]
            missing_data = replace(data, tasks=tuple(missing))
            pending |= {Trial(trial.setting, missing_data): trial for trial in incomplete}
            self.computed += bool(incomplete)

        def take(trial: Trial, lists: list[Array]) -> None:
            stored = by_trial[pending[trial]]
            stored.update(zip(map(self._lists_key, trial.data.tasks), lists, strict=True))
            store.store_lists(trial, self.depth, stored)

        kept = {trial.data for trial, whole in pending.items() if whole.data in lasting}
        for trial, divergence in runner.rank(list(pending), self.depth, take, kept).items():
            for choice in (c for c in choices if trial.setting in c.settings):
                sentence = divergence.sentence(choice.name, len(choice.seeds) > 1)
                self.failures.setdefault(choice.name, sentence)
        for data in {trial.data for trial in pending}:
            runner.workers.release_data(data)
        return by_trial


def _trials(choice: Choice, data: FitData) -> list[Trial]:
    return [Trial(setting, data) for setting in choice.settings]


def lists_key(task: Task, rules: ListRules) -> str:
    """Returns the key of a task's stored lists.

    Under list rules, it also covers the rules and the events that --window or --k-core left out.
    """
    if not rules:
        return task.key
    key = f"{task.key}-{rules.key}"
    return key if task.trimmed is None else sequences_key(task.trimmed, key)
