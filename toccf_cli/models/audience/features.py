"""Describes every known user's tie to some items, from the events before one cut.

Ages are in periods. A visit is a step in which a user chose anything.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.events import positions, run_starts, used_codes
from toccf_cli.data.interactions import Array
from toccf_cli.models.audience.choices import STEPS, ChoiceLog, Choices

HALF_LIVES = (0.5, 2.0, 8.0, 32.0)  # in periods
SHORT, LONG = 2, 3  # the places in HALF_LIVES of those that rates and shares use
NEVER = 1000.0  # the age of what never happened
PRIOR_VISITS = 3.0  # a user's share of an item starts as if from so many average visits
BLOCK_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Counts:
    """Decayed counts and ages, with a column for each user, item or pair."""

    decayed: Array  # a row for each of HALF_LIVES
    total: Array
    last: Array  # the age of the latest entry
    first: Array

    @classmethod
    def of(cls, keys: Array, steps: Array, size: int) -> "Counts":
        ages = (steps + 0.5) / STEPS
        last, first = np.full(size, NEVER), np.zeros(size)
        np.minimum.at(last, keys, ages)
        np.maximum.at(first, keys, ages)
        decayed = [np.bincount(keys, np.exp2(-ages / each), size) for each in HALF_LIVES]
        return cls(np.array(decayed), np.bincount(keys, minlength=size), last, first)

    def rate(self, which: int) -> Array:
        """Returns the entries per period since the first, with the recent ones counting more."""
        half_life = HALF_LIVES[which]
        span = half_life / np.log(2) * (1 - np.exp2(-self.first / half_life))
        rate: Array = self.decayed[which] / (span + half_life / 4)
        return rate

    def columns(self) -> list[Array]:
        """Returns the logarithms of the counts and ages, and of how overdue the next entry is."""
        gap = (self.first - self.last + 1) / np.maximum(self.total - 1, 1)
        gap = np.where(self.total > 1, gap, NEVER)
        counts = [np.log(each + 0.05) for each in (*self.decayed, self.total)]
        return [*counts, np.log(self.last + 0.5), np.log1p(self.first), np.log(self.last / gap)]


class Activity:
    """Counts one kind of events by user, by item and by pair."""

    def __init__(self, choices: Choices, rows: Array, n_users: int, n_items: int) -> None:
        """`rows` has the row of each of the data set's users."""
        users, steps = rows[choices.users], choices.steps
        starts = run_starts(users, choices.items)
        pairs = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(choices)))
        width = int(steps.max(initial=0)) + 1
        visits = np.unique(users.astype(np.int64) * width + steps)
        self.visits = Counts.of(visits // width, visits % width, n_users)
        self.users = Counts.of(users, steps, n_users)
        self.items = Counts.of(choices.items, steps, n_items)
        firsts = Counts.of(choices.items[starts], steps[starts], n_items)
        self.first_choices = firsts.decayed  # of each item, by users who were new to it
        # The last column stands for any pair that has no event.
        self.pairs = Counts.of(pairs, steps, len(starts) + 1)
        self.pair_events = np.bincount(pairs, choices.events, len(starts) + 1)
        self.pair_users, self.pair_items = users[starts], choices.items[starts]
        self.shape = n_users, n_items
        self._numbers = self.matrix(np.arange(1, len(starts) + 1)).T.tocsr()

    def matrix(self, values: Array) -> csr_array:
        """Returns users x items, with a value for each pair."""
        return csr_array((values, (self.pair_users, self.pair_items)), self.shape)

    def pair_numbers(self, items: Array) -> Array:
        """Returns items x users, with each pair's column in `pairs`, or -1 for the last."""
        numbers: Array = self._numbers[items].toarray() - 1
        return numbers


class Snapshot:
    """Holds what is known at a cut. Its users are all who have an event, however long ago."""

    def __init__(self, log: ChoiceLog) -> None:
        kinds = log.kinds
        self.users = used_codes(np.concatenate([each.users for each in kinds]), log.n_users)
        self.keep_repeats = log.keep_repeats
        self.rows = positions(self.users, log.n_users)
        self.kinds = [Activity(each, self.rows, len(self.users), log.n_items) for each in kinds]
        self.targets = targets = self.kinds[0]
        visits, pairs = targets.visits, targets.pairs
        # The share of recent visits in which each item was chosen.
        self.shares = (targets.items.decayed + 0.1) / (visits.decayed.sum(axis=1)[:, None] + 1)
        self.visit_rate = visits.rate(SHORT) + visits.rate(LONG) + 1e-3
        self.basket = (targets.users.decayed[LONG] + 0.1) / (visits.decayed[LONG] + 0.1)
        self.usual_basket = targets.users.total.sum() / visits.total.sum()
        holders = np.bincount(targets.pair_items, minlength=log.n_items)
        repeats = (targets.items.total - holders + 0.1) / (holders + 1)
        self.user_features = _table(
            [np.log(self.visit_rate), np.log(self.basket), *visits.columns()],
            [np.log(each + 0.05) for each in targets.users.decayed[1:]],
            *(each.visits.columns() for each in self.kinds[1:]),
        )
        self.item_features = _table(
            [*np.log(self.shares), np.log(repeats), np.log1p(np.minimum(targets.items.first, 16))],
            [np.log(targets.items.last + 0.5)],
            *(np.log(each.items.decayed[:2] + 0.05) for each in self.kinds[1:]),
        )
        self.pair_features = [_table(each.pairs.columns()) for each in self.kinds]
        self.tastes = [
            _unit_rows(targets.matrix(np.sqrt(pairs.decayed[which, :-1])))
            for which in (SHORT, LONG)
        ]

    def blocks(self, items: Array) -> Iterator["Block"]:
        """Cuts the items into groups whose tables of users fit in memory."""
        step = max(1, BLOCK_CELLS // max(self.targets.shape))
        return (Block(self, items[at : at + step]) for at in range(0, len(items), step))


class Block:
    """Holds items x users tables for a few items. A cell is a place in one, when flattened."""

    def __init__(self, snapshot: Snapshot, items: Array) -> None:
        self.snapshot, self.items = snapshot, items
        self.pairs = [each.pair_numbers(items) for each in snapshot.kinds]
        targets = snapshot.targets
        usual = np.sqrt(snapshot.basket / snapshot.usual_basket) * snapshot.shares[1, items, None]
        # The share of the user's visits in which they chose the item.
        self.shares = (targets.pairs.decayed[LONG][self.pairs[0]] + PRIOR_VISITS * usual) / (
            targets.visits.decayed[LONG] + PRIOR_VISITS
        )
        self.expected = self.shares * snapshot.visit_rate / 2  # a rough number of choices
        had = self.pairs[0] >= 0
        firsts = targets.first_choices[:, items]
        repeats = targets.items.decayed[:, items] - firsts
        # How far each item's recent choices exceed the rough numbers, apart for the users who are
        # new to it and those who have it. This follows a season faster than the users' rates do.
        spans = np.reshape(HALF_LIVES, (-1, 1, 1)) / np.log(2)
        rough = np.stack([(self.expected * each).sum(axis=1) for each in (~had, had)], axis=1)
        recent = np.stack((firsts, repeats), axis=2) / spans
        self.demand = np.log((recent[:LONG] + 0.3) / (rough + 0.3))
        self.candidates = ~had | snapshot.keep_repeats
        self.likeness = [_likeness(tastes, items) for tastes in snapshot.tastes]

    def features(self, cells: Array) -> Array:
        """Returns a column for each cell. The first row is the logarithm of `expected`."""
        snapshot, targets = self.snapshot, self.snapshot.targets
        places, users = np.divmod(cells, len(snapshot.users))
        pairs = [each.ravel()[cells] for each in self.pairs]
        recent_share = targets.pairs.decayed[SHORT][pairs[0]] / (
            targets.visits.decayed[SHORT][users] + 1
        )
        return _table(
            [np.log(each.ravel()[cells]) for each in (self.expected, self.shares)],
            [np.log(each.ravel()[cells] + 0.1) for each in self.likeness],
            self.demand[:, places, (pairs[0] >= 0).astype(int)],
            [recent_share, pairs[0] >= 0, np.log1p(targets.pair_events[pairs[0]])],
            [targets.pairs.last[pairs[0]] == targets.visits.last[users]],
            *(table[:, each] for table, each in zip(snapshot.pair_features, pairs, strict=True)),
            snapshot.user_features[:, users],
            snapshot.item_features[:, self.items[places]],
        )

    def marks(self, choices: Choices) -> Array:
        """Returns items x users, which is True where the user has one of the choices."""
        places = positions(self.items, self.snapshot.targets.shape[1])[choices.items]
        users = self.snapshot.rows[choices.users]
        known = (places >= 0) & (users >= 0)
        marks = np.zeros(self.expected.shape, bool)
        marks[places[known], users[known]] = True
        return marks


def _table(*groups: Array | list[Array]) -> Array:
    return np.array([row for group in groups for row in group], np.float32)


def _unit_rows(matrix: csr_array) -> csr_array:
    lengths = np.sqrt((matrix * matrix).sum(axis=1))
    return csr_array(matrix / (lengths[:, None] + 1e-3), dtype=np.float32)


def _likeness(tastes: csr_array, items: Array) -> Array:
    """Returns how much each user's other items go with each of `items`, against the average user.

    Two items go together as far as the same users have both, measured by a cosine.
    """
    norms = np.sqrt((tastes * tastes).sum(axis=0)) + 1e-3
    together = (tastes.T @ tastes[:, items]).toarray() / norms[:, None]
    together[items, np.arange(len(items))] = 0
    together *= together  # so that a few close items outweigh many loose ones
    sums = (tastes @ together).T / (tastes.sum(axis=1) + 1e-3)
    likeness: Array = sums / (sums.mean(axis=1, keepdims=True) + 1e-12)
    return likeness
