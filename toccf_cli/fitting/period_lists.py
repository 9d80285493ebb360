"""Makes the lists of successive periods, from fits that are made anew at every cut."""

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

BATCH_EVENTS = 8_000_000  # the cuts that are worked on together hold about this many


class TaskKey(NamedTuple):
    """Names one of a backtest's tasks: a period, served by a fit that is `age` periods old."""

    period: Period
    age: int
    history: History


class TaskLists(NamedTuple):
    """Every model's lists for one task of a backtest."""

    key: TaskKey
    task: Task
    lists: dict[str, Array]  # by model: seeds x users x depth


@dataclass
class PeriodLists:
    """Iterates over the lists of every task, fitting a batch of cuts at a time.

    The first `stale` of the periods are not scored, and only lend their cuts to older fits.
    """

    runner: Runner
    timeline: Timeline
    choices: Sequence[Choice]
    periods: Sequence[Period]
    depth: int
    stale: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # a sentence on each that diverged
    views: list[str] = field(default_factory=list)  # the keys of those that were used
    computed: int = 0  # cuts at which anything had to be fitted

    def __iter__(self) -> Iterator[TaskLists]:
        """Yields the lists of each period that has a target, in order of time."""
        step = max(self.runner.workers.slots(0), BATCH_EVENTS // len(self.timeline.events))
        for first in range(0, len(self.periods), step):
            yield from self._batch(range(first, min(first + step, len(self.periods))))

    def _batch(self, numbers: range) -> Iterator[TaskLists]:
        cuts: dict[int, dict[TaskKey, Task]] = {number: {} for number in numbers}
        threads = self.runner.workers.threads()
        run_pieces(lambda n: cuts[n].update(self._tasks(n)), numbers, threads, lambda: None)
        fit_data = {
            n: self._fit_data(n, list(tasks.values())) for n, tasks in cuts.items() if tasks
        }
        # Next week's backtest will ask the latest fits about one more period.
        lasting = [data for n, data in fit_data.items() if n >= len(self.periods) - self.stale]
        found = self._lists(list(fit_data.values()), lasting)
        for number, data in fit_data.items():
            self.views.append(data.view.key)
            for key, task in cuts[number].items():
                lists = {
                    choice.name: np.stack(
                        [found[trial][self._lists_key(task)] for trial in _trials(choice, data)]
                    )
                    for choice in self.choices
                    if choice.name not in self.failures
                }
                yield TaskLists(key, task, lists)

    def _tasks(self, number: int) -> dict[TaskKey, Task]:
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
        # Asking for the key hashes it here, on this thread.
        return {key: task for key, task in tasks.items() if task and task.key}

    def _fit_data(self, number: int, tasks: list[Task]) -> FitData:
        note = f"at {iso(self.periods[number].cut)}"
        return FitData(tasks[0].train, self.timeline.options.task_kind, tuple(tasks), note=note)

    def _lists_key(self, task: Task) -> str:
        return lists_key(task, self.runner.dataset.rules)

    def _lists(
        self, fit_data: list[FitData], lasting: list[FitData]
    ) -> dict[Trial, dict[str, Array]]:
        """Returns each trial's lists by their key, and makes those that are not stored."""
        runner, store = self.runner, self.runner.store
        choices = [choice for choice in self.choices if choice.name not in self.failures]
        found: dict[Trial, dict[str, Array]] = {}
        pending: dict[Trial, Trial] = {}  # from one with only the missing tasks, to the whole
        for data in fit_data:
            stored = {
                trial: {} if runner.force else store.stored_lists(trial, self.depth)
                for choice in choices
                for trial in _trials(choice, data)
            }
            found |= stored
            keys = {task: self._lists_key(task) for task in data.tasks}
            short = [
                trial for trial, lists in stored.items() if not {*keys.values()} <= lists.keys()
            ]
            missing = [
                t for t in data.tasks if any(keys[t] not in stored[trial] for trial in short)
            ]
            rest = replace(data, tasks=tuple(missing))
            pending |= {Trial(trial.setting, rest): trial for trial in short}
            self.computed += bool(short)

        def take(trial: Trial, lists: list[Array]) -> None:
            stored = found[pending[trial]]
            stored.update(zip(map(self._lists_key, trial.data.tasks), lists, strict=True))
            store.store_lists(trial, self.depth, stored)

        kept = {trial.data for trial, whole in pending.items() if whole.data in lasting}
        for trial, divergence in runner.rank(list(pending), self.depth, take, kept).items():
            for choice in (each for each in choices if trial.setting in each.settings):
                sentence = divergence.sentence(choice.name, len(choice.seeds) > 1)
                self.failures.setdefault(choice.name, sentence)
        for data in {trial.data for trial in pending}:
            runner.workers.forget(data)
        return found


def _trials(choice: Choice, data: FitData) -> list[Trial]:
    return [Trial(setting, data) for setting in choice.settings]


def lists_key(task: Task, rules: ListRules) -> str:
    """Names a task's stored lists. Under rules they depend on the trimmed events too."""
    if not rules:
        return task.key
    key = f"{task.key}-{rules.key}"
    return key if task.trimmed is None else sequences_key(task.trimmed, key)
