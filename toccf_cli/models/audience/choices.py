"""A log as what each user chose on each day, counted back from its end."""

from dataclasses import dataclass

import numpy as np

from toccf_cli.data.events import Events, run_starts
from toccf_cli.data.interactions import Array

STEPS = 7  # into which a period is cut; under a horizon of a week, a step is a day


@dataclass(frozen=True, eq=False)
class Choices:
    """An entry for each user, item and step that has events, by user, item and then time."""

    users: Array
    items: Array
    steps: Array  # how many whole steps before the end; the last period has 0 to STEPS - 1
    events: Array  # how many there were

    @classmethod
    def of(cls, events: Events, end: int, period: int) -> "Choices":
        """The events must be `in_order`. Any from `end` on count as of the last step."""
        steps = (np.maximum(end - 1 - events.times, 0) / (period / STEPS)).astype(np.int64)
        starts = run_starts(events.users, events.items, steps)
        counts = np.diff(starts, append=len(events))
        return cls(events.users[starts], events.items[starts], steps[starts], counts)

    def __len__(self) -> int:
        return len(self.users)

    def before(self, periods: int) -> "Choices":
        """Returns what was known so many periods before the end, with steps counted from then."""
        kept = self.steps >= periods * STEPS
        steps = self.steps[kept] - periods * STEPS
        return Choices(self.users[kept], self.items[kept], steps, self.events[kept])

    def latest(self, periods: int) -> "Choices":
        """Returns those of the last so many periods."""
        kept = self.steps < periods * STEPS
        return Choices(self.users[kept], self.items[kept], self.steps[kept], self.events[kept])


@dataclass(frozen=True, eq=False)
class ChoiceLog:
    """The targets and the signals of a data set, in its own codes."""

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
        """How many periods have a target before them."""
        return int(self.targets.steps.max()) // STEPS

    def before(self, periods: int) -> "ChoiceLog":
        signals = None if self.signals is None else self.signals.before(periods)
        targets = self.targets.before(periods)
        return ChoiceLog(targets, signals, self.n_users, self.n_items, self.keep_repeats)

    def chosen_after(self, periods: int) -> Choices:
        """Returns the targets of the one period that starts so many periods before the end."""
        return self.targets.before(periods - 1).latest(1)
