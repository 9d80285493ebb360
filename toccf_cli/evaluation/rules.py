"""Defines the rules on what a list may hold, in terms of IDs and the catalogue's columns."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from toccf_cli.data.conditions import Condition, by_column, describe
from toccf_cli.data.interactions import Array
from toccf_cli.data.item_lists import ItemList
from toccf_cli.data.read.columns import listed, spelling
from toccf_cli.data.read.matching import cell_values, matching_cells
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.evaluation.quotas import Caps, Quotas, Reserved

log = logging.getLogger(__name__)

Catalog = Mapping[str, Mapping[str, str]]  # by column and item; "" for an empty cell
UNSEEN = "unseen"  # a column of every data set's table: yes for an item with no event in the fit


class Reservation(NamedTuple):
    """Holds one rule of --at-least: `places` items of each list must meet `condition`."""

    condition: Condition
    places: int

    def __str__(self) -> str:
        return f"{self.condition}:{self.places}"


@dataclass(frozen=True, eq=False)
class ListRules:
    """Holds the rules that every list must keep to, with the tables that they read."""

    max_repeats: int | None = None  # the most items of a user's history in their list
    only: Sequence[Condition] = ()  # the conditions that listed items must meet
    caps: Mapping[str, int] = field(default_factory=dict)  # by column: the most items per value
    catalog: Catalog = field(default_factory=dict)  # has the columns of `only` and `caps`
    constant: Sequence[str] = ()  # the catalogue's columns that never change
    allow: ItemList | None = None  # the only items that may be listed, to all or to single users
    deny: ItemList | None = None  # the items that may not
    past: bool = False  # whether the lists are for a time before the catalogue was written
    from_dataset: bool = False  # whether the catalogue is the data set's table of items
    todays_lists: bool = False  # whether `allow` and `deny` are applied to a past period
    at_least: Sequence[Reservation] = ()
    smallest_k: int | None = None  # the smallest cut-off K, within which reserved items must rank
    table_key: str = ""  # the key of the table of items, if its unseen items may be listed
    _warned: set[str] = field(default_factory=set)  # so each warning is given once, not per fit

    def __bool__(self) -> bool:
        return bool(str(self))

    def __str__(self) -> str:
        words = [] if self.max_repeats is None else [f"max-repeats {self.max_repeats}"]
        words += [f"only {phrase}" for phrase in describe(self.applied)]
        words += [f"cap {column}={n}" for column, n in sorted(self.caps.items())]
        words += [f"at-least {rule}" for rule in sorted(self.reserved)]
        when = "today's " * self.todays_lists
        words += [f"{when}{name} list" for name in self.item_lists]
        if self.set_aside:
            return f"{', '.join(words) or 'none'} (scored without {self.set_aside})"
        return ", ".join(words)

    def for_past(self) -> "ListRules":
        """Returns the rules under which past periods are scored.

        Today's catalogue leaks the future: what is in stock now is what went on selling. So a
        condition applies only if its column never changes. Caps favour no item, so they still
        apply. The allow and deny lists count as a standing policy, and the rules' description calls
        them "today's".
        """
        return replace(self, past=True, todays_lists=True)

    @property
    def item_lists(self) -> dict[str, ItemList]:
        """Returns whichever of `allow` and `deny` are given, by name."""
        return {
            name: items for name, items in (("allow", self.allow), ("deny", self.deny)) if items
        }

    @property
    def left_out(self) -> list[Condition]:
        """Returns the conditions of --only that `for_past` set aside."""
        return [condition for condition in self.only if self._leaks_future(condition)]

    @property
    def reserved(self) -> list[Reservation]:
        """Returns the rules of --at-least that `for_past` did not set aside."""
        return [rule for rule in self.at_least if not self._leaks_future(rule.condition)]

    @property
    def set_aside(self) -> str:
        """Names the flags that `for_past` set aside, or returns "" if there are none."""
        only = [f"--only {' and '.join(describe(self.left_out))}"] if self.left_out else []
        at_least = [f"--at-least {rule}" for rule in self.at_least if rule not in self.reserved]
        return " and ".join([*only, *at_least])

    @property
    def columns_set_aside(self) -> list[str]:
        """Returns the catalogue's columns whose conditions `for_past` set aside."""
        conditions = [*self.only, *(rule.condition for rule in self.at_least)]
        return [condition.column for condition in conditions if self._leaks_future(condition)]

    def _leaks_future(self, condition: Condition) -> bool:
        return self.past and condition.column not in (*self.constant, UNSEEN)

    @property
    def applied(self) -> list[Condition]:
        """Returns the conditions of --only that `for_past` did not set aside."""
        return [condition for condition in self.only if condition not in self.left_out]

    @property
    def columns(self) -> list[str]:
        """Returns the catalogue's columns that the rules read."""
        tested = by_column([*self.applied, *(rule.condition for rule in self.reserved)])
        return [column for column in {**tested, **self.caps} if column != UNSEEN]

    @cached_property
    def key(self) -> str:
        """Returns a hash of the rules, and of the catalogue cells and item lists that they read."""
        cells = {column: dict(self.catalog[column]) for column in self.columns}
        item_lists = map(vars, self.item_lists.values())
        more = [self.table_key, self.smallest_k] if self.table_key or self.reserved else []
        text = json.dumps([str(self), cells, *item_lists, *more], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def quotas_for(self, view: View) -> Quotas:
        """Returns the rules as arrays over a fit's candidates."""
        return self.quotas(view.candidate_ids, len(view.candidate_ids) - view.n_seen)

    def quotas(self, item_ids: Array, n_unseen: int = 0) -> Quotas:
        """Returns the rules as arrays over `item_ids`, whose last `n_unseen` are unseen items."""
        is_unseen = np.arange(len(item_ids)) >= len(item_ids) - n_unseen
        if self.columns:
            self._check_coverage(item_ids)
        quotas = Quotas(None, self._caps(item_ids), self.max_repeats)
        for column, matching in self._matching_cells.items():
            cells = self.catalog[column]
            quotas = quotas.within(np.array([cells.get(item) in matching for item in item_ids]))
        for wanted in {_wants_unseen(rule) for rule in self.only if rule.column == UNSEEN}:
            quotas = replace(quotas.within(is_unseen == wanted), only_unseen=wanted)
        if self.allow or self.deny:
            quotas = self._with_item_lists(quotas, item_ids)
        # A past period may well have had no unseen item, and then has empty lists.
        if not quotas.longest and not (self.past and quotas.only_unseen):
            raise ToccfError(f"The rules ({self}) leave no item that the model knows; relax one.")
        if not self.reserved:
            return quotas
        reserved = [self._reserve(rule, quotas, item_ids, is_unseen) for rule in self.reserved]
        return replace(quotas, reserved=reserved, reserved_within=self.smallest_k)

    def check_room(self, k: int) -> None:
        """Refuses to reserve more places than a list of `k` items has."""
        if (places := sum(rule.places for rule in self.reserved)) > k:
            rules = " and ".join(f"--at-least {rule}" for rule in self.reserved)
            raise UsageError(
                f"{rules} cannot be met: {places:,} places are reserved, and a list has {k:,}. "
                f"Reserve fewer, or give -k {places} or more."
            )

    def _reserve(
        self, rule: Reservation, quotas: Quotas, item_ids: Array, is_unseen: Array
    ) -> Reserved:
        """Returns a rule of --at-least with the items that meet it.

        It is no error if too few items meet the rule today, but it is if other rules exclude them.
        """
        if rule.condition.column == UNSEEN:
            items = is_unseen == _wants_unseen(rule.condition)
        else:
            cells, matching = self.catalog[rule.condition.column], self._reserved_cells[rule]
            items = np.array([cells.get(item) in matching for item in item_ids])
        count, room = int(np.count_nonzero(items)), quotas.within(items).longest
        others = str(replace(self, at_least=[other for other in self.at_least if other != rule]))
        if room < rule.places <= count and not self.past:
            raise ToccfError(
                f"--at-least {rule} cannot be met beside the other rules ({others}), which let a "
                f"list hold only {room:,} of its {count:,} items; relax one."
            )
        cause = f"only {count:,} items meet it"
        if count >= rule.places:
            cause = (
                f"the other rules ({others}) and " * bool(others) + "users' own items leave too few"
            )

        def note_shortfall() -> None:
            if str(rule) not in self._warned:
                self._warned.add(str(rule))
                log.warning(f"Some lists fall short of --at-least {rule}, since {cause}.")

        return Reserved(items, rule.places, note_shortfall)

    @cached_property
    def _reserved_cells(self) -> dict[Reservation, set[str]]:
        """Returns the catalogue cells that meet each rule of --at-least."""
        return {
            rule: _checked_cells(
                [rule.condition], self.catalog[rule.condition.column], "--at-least"
            )
            for rule in self.reserved
            if rule.condition.column != UNSEEN
        }

    def check_recipients(self, user_ids: Array) -> None:
        """Warns if a per-user allow list omits some of the users, and fails if it omits all."""
        if self.allow is None or not self.allow.by_user or self.allow.for_all:
            return
        if missing := [user for user in user_ids if user not in self.allow.by_user]:
            cause = f"--allow has a user column, and no row for {missing[0]!r}"
            if len(missing) == len(user_ids):
                raise ToccfError(
                    f"{cause} or anyone else who is to get a list. Add their rows, or remove that "
                    "column to allow its items to everyone."
                )
            log.warning(f"{len(missing):,} of {len(user_ids):,} users get no list: {cause}.")

    def _check_coverage(self, item_ids: Array) -> None:
        """Warns if the catalogue lacks some of the items, and fails if it lacks them all."""
        in_catalog = self.catalog[self.columns[0]]
        missing = [item for item in item_ids if item not in in_catalog]
        if len(missing) == len(item_ids):
            raise ToccfError(
                f"The catalogue has none of the model's items: its IDs read like "
                f"{next(iter(in_catalog), '')!r}, and the log's like {item_ids[0]!r}. "
                "Write the log's own IDs in its item column."
            )
        if missing and "missing" not in self._warned:
            self._warned.add("missing")
            fate = "are not capped" if self.past else "count as one group under --cap"
            fate = fate if self.caps else "take no reserved place"
            log.warning(
                f"{len(missing):,} of {len(item_ids):,} items are not in the catalogue, such as "
                f"{min(missing)!r}; they {'are never listed' if self._matching_cells else fate}."
            )

    @cached_property
    def _matching_cells(self) -> dict[str, set[str]]:
        """Returns the catalogue cells that meet the conditions of --only, by column."""
        return {
            column: _checked_cells(conditions, self.catalog[column], "--only")
            for column, conditions in by_column(self.applied).items()
            if column != UNSEEN
        }

    @cached_property
    def _capped_values(self) -> dict[str, dict[str, list[str]]]:
        """Returns the values in each cell of the capped columns, since a cell may list several."""
        return {column: cell_values(self.catalog[column].values()) for column in self.caps}

    def _caps(self, item_ids: Array) -> Caps:
        """Returns each item's groups, and how many places each group may take.

        An item is in the group of each of its values. Those with none share one group.
        """
        if not self.caps:
            return Caps.none(len(item_ids))
        codes: dict[tuple[int, str], int] = {}
        groups: list[list[int]] = [[] for _ in item_ids]
        for number, (column, values) in enumerate(self._capped_values.items()):
            cells = self.catalog[column]
            for item, item_groups in zip(item_ids, groups, strict=True):
                if self.past and item not in cells:
                    continue  # nobody knew then that the item would leave the catalogue
                item_values = values.get(cells.get(item, "")) or [""]
                item_groups += [
                    codes.setdefault((number, value), len(codes)) for value in item_values
                ]
        starts = np.cumsum([0, *map(len, groups)], dtype=np.int64)
        columns = np.array([number for number, _ in codes], np.int64)
        limits = np.array(list(self.caps.values()), np.int64)[columns]
        return Caps(starts, np.fromiter(chain.from_iterable(groups), np.int32), limits, columns)

    def _with_item_lists(self, quotas: Quotas, item_ids: Array) -> Quotas:
        """Returns the quotas with the allow list and the deny list applied."""
        index = {item: place for place, item in enumerate(item_ids)}

        def places(items: Iterable[str]) -> list[int]:
            return [index[item] for item in items if item in index]

        def marks(items: Iterable[str]) -> Array:
            return np.bincount(places(items), minlength=len(index)) > 0

        def by_user(item_list: ItemList) -> dict[str, list[int]] | None:
            return {user: places(items) for user, items in item_list.by_user.items()} or None

        if self.allow:
            quotas = replace(
                quotas.within(marks(self.allow.items)),
                allowed_by_user=by_user(self.allow),
                allowed_to_all=marks(self.allow.for_all),
            )
        if self.deny:
            quotas = quotas.within(~marks(self.deny.for_all))
            quotas = replace(quotas, denied_by_user=by_user(self.deny))
        return quotas


def _wants_unseen(condition: Condition) -> bool:
    """Tells whether a condition on the column UNSEEN asks for unseen items, or for the others."""
    return (condition.value.lower() == "yes") == (condition.operator == "=")


def _checked_cells(conditions: list[Condition], column: Mapping[str, str], flag: str) -> set[str]:
    """Returns the cells of a column that meet the conditions. Errors name them by `flag`."""
    cells = Counter(column.values())
    matching = matching_cells(conditions, cells, flag)
    _check_values(conditions, cells, flag, leaves_nothing=not matching)
    return matching


def _check_values(
    conditions: list[Condition], cells: Counter[str], flag: str, leaves_nothing: bool
) -> None:
    """Refuses a condition's value if it looks mistyped, and warns if merely no item has it."""
    named = {
        condition: matching_cells([replace(condition, operator="=")], cells, flag)
        for condition in conditions
        if not condition.is_ordering
    }
    if not named:
        return
    counts: Counter[str] = Counter()
    for cell, values in cell_values(cells).items():
        counts.update(dict.fromkeys(values, cells[cell]))
    commonest = listed([value for value, _ in counts.most_common(8)])
    values_named = {condition.value for condition in named}
    for condition, matches in named.items():
        cause = f"No item of the catalogue has the {condition.column} {condition.value!r}"
        if not matches and leaves_nothing and condition.operator == "=":
            raise ToccfError(f"{cause}, which leaves nothing; give {flag} one of {commonest}.")
        if flag == "--only" and condition.number is None and not condition.quoted:
            wanted = spelling(condition.value)
            if alike := [v for v in counts if spelling(v) == wanted and v not in values_named]:
                raise ToccfError(
                    f"--only {str(condition)!r} compares text exactly, but the catalogue also "
                    f"spells it {alike[0]!r}. If they mean the same, add "
                    f"--only {str(replace(condition, value=alike[0]))!r}; if not, write "
                    f"--only {str(replace(condition, quoted=True))!r}."
                )
        if not matches and (condition.operator == "=" or condition.number is None):
            log.warning("%s; it has %s.", cause, commonest)
