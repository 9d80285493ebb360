"""Computes the features of (user, item) pairs for audiences, from the events before one cut.

An item's audience is the users who are likeliest to choose it in the next period. Ages are in
periods, and a period has `STEPS` steps. A visit is a step in which a user chose anything.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.events import positions, run_starts, used_codes
from toccf_cli.data.interactions import Array
from toccf_cli.models.audience.choices import STEPS, ChoiceLog, Choices

HALF_LIVES = (0.5, 2.0, 8.0, 32.0)  # in periods
SHORT, LONG = 2, 3  # indices into HALF_LIVES, for the visit rates and item shares
NEVER = 1000.0  # the age that stands for "no such event"
PRIOR_VISITS = 3.0  # a user's share of an item is smoothed with this many average visits
BLOCK_CELLS = 2_000_000  # the most cells in one table of a `Block`


@dataclass(frozen=True, eq=False)
class Counts:
    """Holds decayed counts and ages, with a column for each user, item or pair."""

    decayed: Array  # a row for each of HALF_LIVES
    total: Array
    last: Array  # the age of the latest entry
    first: Array  # the age of the earliest entry

    @classmethod
    def of(cls, keys: Array, steps: Array, size: int) -> "Counts":
        """Counts the entries of `size` keys, given each entry's key and its age in steps."""
        ages = (steps + 0.5) / STEPS
        last, first = np.full(size, NEVER), np.zeros(size)
        np.minimum.at(last, keys, ages)
        np.maximum.at(first, keys, ages)
        decayed = [np.bincount(keys, np.exp2(-ages / half_life), size) for half_life in HALF_LIVES]
        return cls(np.array(decayed), np.bincount(keys, minlength=size), last, first)

    def rate(self, which: int) -> Array:
        """Returns the entries per period since the first, decayed by `HALF_LIVES[which]`."""
        half_life = HALF_LIVES[which]
        span = half_life / np.log(2) * (1 - np.exp2(-self.first / half_life))
        rate: Array = self.decayed[which] / (span + half_life / 4)
        return rate

    def columns(self) -> list[Array]:
        """Returns the logarithms of the counts and ages, and of how overdue the next entry is."""
        gap = (self.first - self.last + 1) / np.maximum(self.total - 1, 1)
        gap = np.where(self.total > 1, gap, NEVER)
        counts = [np.log(count + 0.05) for count in (*self.decayed, self.total)]
        return [*counts, np.log(self.last + 0.5), np.log1p(self.first), np.log(self.last / gap)]


class Activity:
    """Counts the targets, or the signals, by user, by item and by (user, item) pair."""

    def __init__(self, choices: Choices, rows: Array, n_users: int, n_items: int) -> None:
        """Counts the choices. `rows` maps each user's code in the data set to their row here."""
        users, steps = rows[choices.users], choices.steps
        starts = run_starts(users, choices.items)
        pairs = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(choices)))
        width = int(steps.max(initial=0)) + 1
        visits = np.unique(users.astype(np.int64) * width + steps)
        self.visits = Counts.of(visits // width, visits % width, n_users)
        self.users = Counts.of(users, steps, n_users)
        self.items = Counts.of(choices.items, steps, n_items)
        first_counts = Counts.of(choices.items[starts], steps[starts], n_items)
        self.first_choices = first_counts.decayed  # counts only each user's first choice of an item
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
        """Returns items x users, with each pair's column in `pairs`, or -1 if it has no event."""
        numbers: Array = self._numbers[items].toarray() - 1
        return numbers


class Snapshot:
    """Holds what is known at a cut. Its users are all who have an event, however long ago."""

    def __init__(self, log: ChoiceLog) -> None:
        kinds = log.kinds
        self.users = used_codes(np.concatenate([kind.users for kind in kinds]), log.n_users)
        self.keep_repeats = log.keep_repeats
        self.rows = positions(self.users, log.n_users)
        self.kinds = [Activity(kind, self.rows, len(self.users), log.n_items) for kind in kinds]
        self.targets = targets = self.kinds[0]
        visits, pairs = targets.visits, targets.pairs
        # The share of recent visits in which each item was chosen, with a row per half-life.
        self.shares = (targets.items.decayed + 0.1) / (visits.decayed.sum(axis=1)[:, None] + 1)
        self.visit_rate = visits.rate(SHORT) + visits.rate(LONG) + 1e-3  # twice the mean rate
        self.basket_size = (targets.users.decayed[LONG] + 0.1) / (visits.decayed[LONG] + 0.1)
        self.mean_basket_size = targets.users.total.sum() / visits.total.sum()
        item_users = np.bincount(targets.pair_items, minlength=log.n_items)
        repeats = (targets.items.total - item_users + 0.1) / (item_users + 1)
        self.user_features = _table(
            [np.log(self.visit_rate), np.log(self.basket_size), *visits.columns()],
            [np.log(count + 0.05) for count in targets.users.decayed[1:]],
            *(kind.visits.columns() for kind in self.kinds[1:]),
        )
        self.item_features = _table(
            [*np.log(self.shares), np.log(repeats), np.log1p(np.minimum(targets.items.first, 16))],
            [np.log(targets.items.last + 0.5)],
            *(np.log(kind.items.decayed[:2] + 0.05) for kind in self.kinds[1:]),
        )
        self.pair_features = [_table(kind.pairs.columns()) for kind in self.kinds]
        self.user_vectors = [
            _unit_rows(targets.matrix(np.sqrt(pairs.decayed[which, :-1])))
            for which in (SHORT, LONG)
        ]

    def blocks(self, items: Array) -> Iterator["Block"]:
        """Cuts the items into groups whose tables of users fit in memory."""
        step = max(1, BLOCK_CELLS // max(self.targets.shape))
        return (Block(self, items[first : first + step]) for first in range(0, len(items), step))


class Block:
    """Holds items x users tables for a few items. A cell is an index into a flattened table.

    `pairs` has the table from `Activity.pair_numbers` for the targets, and then for any signals.
    """

    def __init__(self, snapshot: Snapshot, items: Array) -> None:
        self.snapshot, self.items = snapshot, items
        self.pairs = [kind.pair_numbers(items) for kind in snapshot.kinds]
        targets = snapshot.targets
        prior_share = (
            np.sqrt(snapshot.basket_size / snapshot.mean_basket_size)
            * snapshot.shares[1, items, None]
        )
        # The share of the user's visits in which they chose the item.
        self.shares = (targets.pairs.decayed[LONG][self.pairs[0]] + PRIOR_VISITS * prior_share) / (
            targets.visits.decayed[LONG] + PRIOR_VISITS
        )
        self.expected = self.shares * snapshot.visit_rate / 2  # a rough forecast of the choices
        has_item = self.pairs[0] >= 0
        firsts = targets.first_choices[:, items]
        repeats = targets.items.decayed[:, items] - firsts
        # `demand` compares each item's recent choices with `expected`, separately for first and
        # repeat choices. It follows a season faster than the users' rates do.
        spans = np.reshape(HALF_LIVES, (-1, 1, 1)) / np.log(2)
        expected_totals = np.stack(
            [(self.expected * mask).sum(axis=1) for mask in (~has_item, has_item)], axis=1
        )
        recent = np.stack((firsts, repeats), axis=2) / spans
        self.demand = np.log((recent[:LONG] + 0.3) / (expected_totals + 0.3))
        self.candidates = ~has_item | snapshot.keep_repeats
        self.affinity = [_affinity(user_vectors, items) for user_vectors in snapshot.user_vectors]

    def features(self, cells: Array) -> Array:
        """Returns features x cells. The first feature is the logarithm of `expected`."""
        snapshot, targets = self.snapshot, self.snapshot.targets
        item_rows, users = np.divmod(cells, len(snapshot.users))
        pairs = [numbers.ravel()[cells] for numbers in self.pairs]
        recent_share = targets.pairs.decayed[SHORT][pairs[0]] / (
            targets.visits.decayed[SHORT][users] + 1
        )
        return _table(
            [np.log(table.ravel()[cells]) for table in (self.expected, self.shares)],
            [np.log(table.ravel()[cells] + 0.1) for table in self.affinity],
            self.demand[:, item_rows, (pairs[0] >= 0).astype(int)],
            [recent_share, pairs[0] >= 0, np.log1p(targets.pair_events[pairs[0]])],
            [targets.pairs.last[pairs[0]] == targets.visits.last[users]],
            *(
                table[:, columns]
                for table, columns in zip(snapshot.pair_features, pairs, strict=True)
            ),
            snapshot.user_features[:, users],
            snapshot.item_features[:, self.items[item_rows]],
        )

    def marks(self, choices: Choices) -> Array:
        """Returns an items x users mask, which is True for the pairs that occur in `choices`."""
        item_rows = positions(self.items, self.snapshot.targets.shape[1])[choices.items]
        users = self.snapshot.rows[choices.users]
        known = (item_rows >= 0) & (users >= 0)
        marks = np.zeros(self.expected.shape, bool)
        marks[item_rows[known], users[known]] = True
        return marks


def _table(*groups: Array | list[Array]) -> Array:
    """Stacks the rows of all the groups into one float32 array."""
    return np.array([row for group in groups for row in group], np.float32)


def _unit_rows(matrix: csr_array) -> csr_array:
    lengths = np.sqrt((matrix * matrix).sum(axis=1))
    return csr_array(matrix / (lengths[:, None] + 1e-3), dtype=np.float32)


def _affinity(user_vectors: csr_array, items: Array) -> Array:
    """Returns items x users: how similar each user's other items are to each of `items`.

    The average user gets 1. Two items' similarity is the cosine of their columns of `user_vectors`.
    """
    norms = np.sqrt((user_vectors * user_vectors).sum(axis=0)) + 1e-3
    similarities = (user_vectors.T @ user_vectors[:, items]).toarray() / norms[:, None]
    similarities[items, np.arange(len(items))] = 0
    similarities *= similarities  # so that a few close items outweigh many loose ones
    sums = (user_vectors @ similarities).T / (user_vectors.sum(axis=1) + 1e-3)
    affinity: Array = sums / (sums.mean(axis=1, keepdims=True) + 1e-12)
    return affinity
