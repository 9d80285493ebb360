"""The rules on what a list may hold, in terms of IDs and the catalogue's columns."""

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
    """One rule of --at-least."""

    condition: Condition
    places: int

    def __str__(self) -> str:
        return f"{self.condition}:{self.places}"


@dataclass(frozen=True, eq=False)
class ListRules:
    """The rules that every list must keep to, with the tables that they read."""

    max_repeats: int | None = None
    only: Sequence[Condition] = ()
    caps: Mapping[str, int] = field(default_factory=dict)
    catalog: Catalog = field(default_factory=dict)  # has the columns of `only` and `caps`
    constant: Sequence[str] = ()  # the catalogue's columns that never change
    allow: ItemList | None = None
    deny: ItemList | None = None
    past: bool = False  # whether the lists are for a time before the catalogue was written
    from_dataset: bool = False  # whether the catalogue is the data set's table of items
    todays_lists: bool = False  # whether they are for a time before `allow` and `deny` were written
    at_least: Sequence[Reservation] = ()
    shortest: int | None = (
        None  # the least K that lists are scored at, which must hold those places
    )
    table_key: str = ""  # that of the data set's table, if the rules may list its unseen items
    _warned: set[str] = field(default_factory=set)  # once is enough, however many fits there are

    def __bool__(self) -> bool:
        return bool(str(self))

    def __str__(self) -> str:
        words = [] if self.max_repeats is None else [f"max-repeats {self.max_repeats}"]
        words += [f"only {phrase}" for phrase in describe(self.applied)]
        words += [f"cap {column}={n}" for column, n in sorted(self.caps.items())]
        words += [f"at-least {each}" for each in sorted(self.reserved)]
        when = "today's " * self.todays_lists
        words += [f"{when}{name} list" for name in self.item_lists]
        if self.set_aside:
            return f"{', '.join(words) or 'none'} (scored without {self.set_aside})"
        return ", ".join(words)

    def for_past(self) -> "ListRules":
        """Returns the rules under which past periods are scored.

        Today's catalogue tells the future: what is in stock now is what went on selling. So a
        condition holds only if its column is constant. A cap chooses no item, and still holds.
        The items to allow and deny count as a standing policy, and the rules' name says so.
        """
        return replace(self, past=True, todays_lists=True)

    @property
    def item_lists(self) -> dict[str, ItemList]:
        """Those of `allow` and `deny` that are given, by name."""
        return {name: each for name, each in (("allow", self.allow), ("deny", self.deny)) if each}

    @property
    def left_out(self) -> list[Condition]:
        """The conditions that `for_past` set aside."""
        return [each for each in self.only if self._tells_future(each)]

    @property
    def reserved(self) -> list[Reservation]:
        """The rules of --at-least that `for_past` did not set aside."""
        return [each for each in self.at_least if not self._tells_future(each.condition)]

    @property
    def set_aside(self) -> str:
        """Names the flags that `for_past` set aside, or is empty."""
        only = [f"--only {' and '.join(describe(self.left_out))}"] if self.left_out else []
        at_least = [f"--at-least {each}" for each in self.at_least if each not in self.reserved]
        return " and ".join([*only, *at_least])

    @property
    def columns_set_aside(self) -> list[str]:
        """The catalogue's columns that only those flags test."""
        conditions = [*self.only, *(each.condition for each in self.at_least)]
        return [each.column for each in conditions if self._tells_future(each)]

    def _tells_future(self, condition: Condition) -> bool:
        return self.past and condition.column not in (*self.constant, UNSEEN)

    @property
    def applied(self) -> list[Condition]:
        return [condition for condition in self.only if condition not in self.left_out]

    @property
    def columns(self) -> list[str]:
        """The catalogue's columns that the rules read."""
        tested = by_column([*self.applied, *(each.condition for each in self.reserved)])
        return [column for column in {**tested, **self.caps} if column != UNSEEN]

    @cached_property
    def key(self) -> str:
        """Two sets of rules have the same key just if they read the same and hold the same IDs."""
        cells = {column: dict(self.catalog[column]) for column in self.columns}
        item_lists = map(vars, self.item_lists.values())
        more = [self.table_key, self.shortest] if self.table_key or self.reserved else []
        text = json.dumps([str(self), cells, *item_lists, *more], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def quotas_for(self, view: View) -> Quotas:
        """Returns the rules as arrays over a fit's candidates."""
        return self.quotas(view.candidate_ids, len(view.candidate_ids) - view.n_seen)

    def quotas(self, item_ids: Array, n_unseen: int = 0) -> Quotas:
        """Returns the rules as arrays over some items, of which the last few are unseen."""
        is_unseen = np.arange(len(item_ids)) >= len(item_ids) - n_unseen
        if self.columns:
            self._check_coverage(item_ids)
        quotas = Quotas(None, self._caps(item_ids), self.max_repeats)
        for column, matching in self._matching_cells.items():
            cells = self.catalog[column]
            quotas = quotas.within(np.array([cells.get(item) in matching for item in item_ids]))
        for wanted in {_wants_unseen(each) for each in self.only if each.column == UNSEEN}:
            quotas = replace(quotas.within(is_unseen == wanted), only_unseen=wanted)
        if self.allow or self.deny:
            quotas = self._with_item_lists(quotas, item_ids)
        # A past period may well have had no unseen item, and then has empty lists.
        if not quotas.longest and not (self.past and quotas.only_unseen):
            raise ToccfError(f"The rules ({self}) leave no item that the model knows; relax one.")
        if not self.reserved:
            return quotas
        reserved = [self._reserve(each, quotas, item_ids, is_unseen) for each in self.reserved]
        return replace(quotas, reserved=reserved, reserved_within=self.shortest)

    def check_room(self, k: int) -> None:
        """Refuses to reserve more places than a list of `k` items has."""
        if (places := sum(each.places for each in self.reserved)) > k:
            rules = " and ".join(f"--at-least {each}" for each in self.reserved)
            raise UsageError(
                f"{rules} cannot be met: {places:,} places are reserved, and a list has {k:,}. "
                f"Reserve fewer, or give -k {places} or more."
            )

    def _reserve(
        self, rule: Reservation, quotas: Quotas, item_ids: Array, is_unseen: Array
    ) -> Reserved:
        """Finds a rule's items. Too few today is no error, but a conflict between rules is."""
        if rule.condition.column == UNSEEN:
            items = is_unseen == _wants_unseen(rule.condition)
        else:
            cells, matching = self.catalog[rule.condition.column], self._reserved_cells[rule]
            items = np.array([cells.get(item) in matching for item in item_ids])
        count, room = int(np.count_nonzero(items)), quotas.within(items).longest
        others = str(replace(self, at_least=[each for each in self.at_least if each != rule]))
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
        """The cells that meet each rule of --at-least."""
        return {
            rule: _checked_cells(
                [rule.condition], self.catalog[rule.condition.column], "--at-least"
            )
            for rule in self.reserved
            if rule.condition.column != UNSEEN
        }

    def check_recipients(self, user_ids: Array) -> None:
        """Warns of users whom an allow list by user leaves out, and fails if that is all."""
        if self.allow is None or not self.allow.by_user or self.allow.for_all:
            return
        if others := [user for user in user_ids if user not in self.allow.by_user]:
            cause = f"--allow has a user column, and no row for {others[0]!r}"
            if len(others) == len(user_ids):
                raise ToccfError(
                    f"{cause} or anyone else who is to get a list. Add their rows, or remove that "
                    "column to allow its items to everyone."
                )
            log.warning(f"{len(others):,} of {len(user_ids):,} users get no list: {cause}.")

    def _check_coverage(self, item_ids: Array) -> None:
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
        """The cells that meet the conditions, by column."""
        return {
            column: _checked_cells(conditions, self.catalog[column], "--only")
            for column, conditions in by_column(self.applied).items()
            if column != UNSEEN
        }

    @cached_property
    def _capped_values(self) -> dict[str, dict[str, list[str]]]:
        """The values in each cell of the capped columns."""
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
                    continue  # that it would leave the catalogue was not known then
                found = values.get(cells.get(item, "")) or [""]
                item_groups += [codes.setdefault((number, value), len(codes)) for value in found]
        starts = np.cumsum([0, *map(len, groups)], dtype=np.int64)
        columns = np.array([number for number, _ in codes], np.int64)
        limits = np.array(list(self.caps.values()), np.int64)[columns]
        return Caps(starts, np.fromiter(chain.from_iterable(groups), np.int32), limits, columns)

    def _with_item_lists(self, quotas: Quotas, item_ids: Array) -> Quotas:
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
    return (condition.value.lower() == "yes") == (condition.operator == "=")


def _checked_cells(conditions: list[Condition], column: Mapping[str, str], flag: str) -> set[str]:
    """Returns the cells of a column that meet the conditions, which `flag` gave."""
    cells = Counter(column.values())
    matching = matching_cells(conditions, cells, flag)
    _check_values(conditions, cells, flag, leaves_nothing=not matching)
    return matching


def _check_values(
    conditions: list[Condition], cells: Counter[str], flag: str, leaves_nothing: bool
) -> None:
    """Refuses a value that is a slip. One that no item happens to have today gets a warning."""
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
    usual = listed([value for value, _ in counts.most_common(8)])
    values_named = {condition.value for condition in named}
    for condition, found in named.items():
        cause = f"No item of the catalogue has the {condition.column} {condition.value!r}"
        if not found and leaves_nothing and condition.operator == "=":
            raise ToccfError(f"{cause}, which leaves nothing; give {flag} one of {usual}.")
        if flag == "--only" and condition.number is None and not condition.quoted:
            wanted = spelling(condition.value)
            if alike := [v for v in counts if spelling(v) == wanted and v not in values_named]:
                raise ToccfError(
                    f"--only {str(condition)!r} compares text exactly, but the catalogue also "
                    f"spells it {alike[0]!r}. If they mean the same, add "
                    f"--only {str(replace(condition, value=alike[0]))!r}; if not, write "
                    f"--only {str(replace(condition, quoted=True))!r}."
                )
        if not found and (condition.operator == "=" or condition.number is None):
            log.warning("%s; it has %s.", cause, usual)
