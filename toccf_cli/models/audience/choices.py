"""Reduces a log to what each user chose in each step of time, counted back from the log's end.

A period is the span of time that is predicted, such as a week, and it has `STEPS` steps.
"""

from dataclasses import dataclass

import numpy as np

from toccf_cli.data.events import Events, run_starts
from toccf_cli.data.interactions import Array

STEPS = 7  # steps per period; with a horizon of a week, a step is a day


@dataclass(frozen=True, eq=False)
class Choices:
    """Holds an entry for each user, item and step with events, sorted by user, item and time."""

    users: Array
    items: Array
    steps: Array  # how many whole steps before the end; the last period has 0 to STEPS - 1
    events: Array  # the entry's number of events

    @classmethod
    def of(cls, events: Events, end: int, period: int) -> "Choices":
        """Groups events into steps, counted back from the time `end`. `period` is a duration.

        The events must be sorted by user, item and time. Any at or after `end` join the last step.
        """
        steps = (np.maximum(end - 1 - events.times, 0) / (period / STEPS)).astype(np.int64)
        starts = run_starts(events.users, events.items, steps)
        counts = np.diff(starts, append=len(events))
        return cls(events.users[starts], events.items[starts], steps[starts], counts)

    def __len__(self) -> int:
        return len(self.users)

    def before(self, periods: int) -> "Choices":
        """Drops the last `periods` periods, and counts the steps back from the new end."""
        kept = self.steps >= periods * STEPS
        steps = self.steps[kept] - periods * STEPS
        return Choices(self.users[kept], self.items[kept], steps, self.events[kept])

    def latest(self, periods: int) -> "Choices":
        """Returns the choices of the last `periods` periods."""
        kept = self.steps < periods * STEPS
        return Choices(self.users[kept], self.items[kept], self.steps[kept], self.events[kept])


@dataclass(frozen=True, eq=False)
class ChoiceLog:
    """Holds a data set's targets and signals, with the data set's codes for users and items."""

    targets: Choices
    signals: Choices | None
    n_users: int
    n_items: int
    keep_repeats: bool  # whether a user who has an item is a candidate for it

    @property
    def kinds(self) -> list[Choices]:
        """The targets, and then any signals."""
        return [self.targets] if self.signals is None else [self.targets, self.signals]

    @property
    def periods(self) -> int:
        """How many whole periods the log can be cut back by, and still have a target."""
        return int(self.targets.steps.max()) // STEPS

    def before(self, periods: int) -> "ChoiceLog":
        """Returns the log without its last `periods` periods."""
        signals = None if self.signals is None else self.signals.before(periods)
        targets = self.targets.before(periods)
        return ChoiceLog(targets, signals, self.n_users, self.n_items, self.keep_repeats)

    def chosen_after(self, periods: int) -> Choices:
        """Returns the targets of the one period that starts `periods` periods before the end."""
        return self.targets.before(periods - 1).latest(1)
