"""The rules on what a list may hold, in terms of IDs and the catalogue's columns."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from toccf_cli.data.conditions import Condition, by_column, describe
from toccf_cli.data.interactions import Array
from toccf_cli.data.item_lists import ItemList
from toccf_cli.data.read.columns import listed, spelling
from toccf_cli.data.read.matching import cell_values, matching_cells
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.quotas import Caps, Quotas

log = logging.getLogger(__name__)

Catalog = Mapping[str, Mapping[str, str]]  # by column and item; "" for an empty cell


@dataclass(frozen=True, eq=False)
class ListRules:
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
    _warned: set[str] = field(default_factory=set)  # once is enough, however many fits there are

    def __bool__(self) -> bool:
        return bool(str(self))

    def __str__(self) -> str:
        words = [] if self.max_repeats is None else [f"max-repeats {self.max_repeats}"]
        words += [f"only {phrase}" for phrase in describe(self.applied)]
        words += [f"cap {column}={n}" for column, n in sorted(self.caps.items())]
        when = "today's " * self.todays_lists
        words += [f"{when}{name} list" for name in self.item_lists]
        if left_out := " and ".join(describe(self.left_out)):
            return f"{', '.join(words) or 'none'} (scored without --only {left_out})"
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
        return [each for each in self.only if self.past and each.column not in self.constant]

    @property
    def applied(self) -> list[Condition]:
        return [condition for condition in self.only if condition not in self.left_out]

    @property
    def columns(self) -> list[str]:
        """The catalogue's columns that the rules read."""
        return list({**by_column(self.applied), **self.caps})

    @cached_property
    def key(self) -> str:
        """Two sets of rules have the same key just if they read the same and hold the same IDs."""
        cells = {column: dict(self.catalog[column]) for column in self.columns}
        item_lists = map(vars, self.item_lists.values())
        text = json.dumps([str(self), cells, *item_lists], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def quotas(self, item_ids: Array) -> Quotas:
        """Returns the rules as arrays over a model's items."""
        if self.columns:
            self._check_coverage(item_ids)
        quotas = Quotas(None, self._caps(item_ids), self.max_repeats)
        for column, matching in self._matching_cells.items():
            cells = self.catalog[column]
            quotas = quotas.within(np.array([cells.get(item) in matching for item in item_ids]))
        if self.allow or self.deny:
            quotas = self._with_item_lists(quotas, item_ids)
        if not quotas.longest:
            raise ToccfError(f"The rules ({self}) leave no item that the model knows; relax one.")
        return quotas

    def check_recipients(self, user_ids: Array) -> None:
        """An allow list for single users allows nothing to the others."""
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
            log.warning(
                f"{len(missing):,} of {len(item_ids):,} items are not in the catalogue, such as "
                f"{min(missing)!r}; they {'are never listed' if self.applied else fate}."
            )

    @cached_property
    def _matching_cells(self) -> dict[str, set[str]]:
        """The cells that meet the conditions, by column."""
        matching = {}
        for column, conditions in by_column(self.applied).items():
            cells = Counter(self.catalog[column].values())
            matching[column] = matching_cells(conditions, cells, "--only")
            _check_values(conditions, cells, leaves_nothing=not matching[column])
        return matching

    @cached_property
    def _capped_values(self) -> dict[str, dict[str, list[str]]]:
        """The values in each cell of the capped columns."""
        return {column: cell_values(self.catalog[column].values()) for column in self.caps}

    def _caps(self, item_ids: Array) -> Caps:
        """An item is in the group of each of its values. Those with none share one group."""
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


def _check_values(conditions: list[Condition], cells: Counter[str], leaves_nothing: bool) -> None:
    """Refuses a value that is a slip. One that no item happens to have today gets a warning."""
    named = {
        condition: matching_cells([replace(condition, operator="=")], cells, "--only")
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
            raise ToccfError(f"{cause}, which leaves nothing; give --only one of {usual}.")
        if condition.number is None and not condition.quoted:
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
