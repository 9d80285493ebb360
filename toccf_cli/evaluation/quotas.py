"""Holds list rules as arrays over one model's items, which is how the ranking code takes them."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, cast

import numpy as np

from toccf_cli.data.interactions import Array, Sequences


@dataclass(frozen=True, eq=False)
class Caps:
    """Holds groups of items, such as categories, and how many of each a list may have."""

    starts: Array  # int64; item i is in the groups `groups[starts[i] : starts[i + 1]]`
    groups: Array  # int32
    limits: Array  # int64, by group
    columns: Array  # by group, the index of the catalogue column that the group comes from

    @classmethod
    def none(cls, n_items: int) -> "Caps":
        """Returns caps that limit nothing."""
        nothing = np.zeros(0, np.int64)
        return cls(np.zeros(n_items + 1, np.int64), nothing.astype(np.int32), nothing, nothing)

    @cached_property
    def items(self) -> Array:
        """Returns the item of each entry of `groups`."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def most_listed(self, allowed: Array) -> int:
        """Returns an upper bound on the length of a list of the allowed items."""
        bounds = [int(allowed.sum())]
        for column in np.unique(self.columns):
            entries = allowed[self.items] & (self.columns[self.groups] == column)
            sizes = np.bincount(self.groups[entries], minlength=len(self.limits))
            in_no_group = bounds[0] - np.count_nonzero(np.bincount(self.items[entries]))
            bounds.append(int(np.minimum(sizes, self.limits).sum() + in_no_group))
        return min(bounds)


@dataclass(frozen=True, eq=False)
class Reserved:
    """Holds how many places in each list are reserved, and for which items."""

    items: Array  # a bool per item
    places: int
    note_shortfall: Callable[[], None]  # tells the user that a list could not fill them


@dataclass(frozen=True, eq=False)
class Quotas:
    """Holds the list rules as arrays: those for every list, and those for single users."""

    allowed: Array | None  # a bool per item: whether any user may get it; None allows all
    caps: Caps
    max_repeats: int | None = None  # the most items of a user's history in their list
    denied_by_user: Mapping[str, Sequence[int]] | None = None  # item codes, by user ID
    allowed_by_user: Mapping[str, Sequence[int]] | None = None
    allowed_to_all: Array | None = None  # marks what is allowed on top of `allowed_by_user`
    user_ids: Array | None = None  # whose lists are being made, in order
    reserved: Sequence[Reserved] = ()
    reserved_within: int | None = None  # reserved items rank at least this high; None for anywhere
    only_unseen: bool = False  # whether the rules allow only items with no event in the fit

    @classmethod
    def none(cls, n_items: int) -> "Quotas":
        """Returns quotas that allow every list."""
        return cls(None, Caps.none(n_items))

    @property
    def n_items(self) -> int:
        return len(self.caps.starts) - 1

    def within(self, allowed: Array | None) -> "Quotas":
        """Returns the quotas narrowed to the items that `allowed` marks, if it is given."""
        if allowed is None:
            return self
        return replace(self, allowed=allowed if self.allowed is None else allowed & self.allowed)

    @cached_property
    def longest(self) -> int:
        """Returns an upper bound on the length of any list."""
        everything = np.ones(self.n_items, bool)
        return self.caps.most_listed(everything if self.allowed is None else self.allowed)

    def for_users(self, user_ids: Array) -> "Quotas":
        """Returns the quotas for making these users' lists, which per-user rules need to know."""
        if self.denied_by_user is None and self.allowed_by_user is None:
            return self
        return self._with_same_items(user_ids=user_ids)

    def denying(self, by_user: Mapping[str, Sequence[int]]) -> "Quotas":
        """Returns the quotas with further items denied, given as item codes by user ID."""
        earlier = self.denied_by_user or {}
        both = {user: [*earlier.get(user, ()), *items] for user, items in by_user.items()}
        return self._with_same_items(denied_by_user=ChainMap(both, cast(Any, earlier)))

    def _with_same_items(self, **changes: Any) -> "Quotas":
        """Returns a copy with changed per-user fields, which keeps the cached `longest`."""
        changed = replace(self, **changes)
        vars(changed)["longest"] = self.longest
        return changed

    def take(self, users: Array) -> "Quotas":
        """Returns the quotas for some of the users, given by their indices in `user_ids`."""
        return self if self.user_ids is None else self.for_users(self.user_ids[users])

    @cached_property
    def denied_rows(self) -> Sequences | None:
        """Returns the items denied to each of `user_ids`."""
        return self._rows(self.denied_by_user)

    @cached_property
    def allowed_rows(self) -> Sequences | None:
        """Returns the items allowed to each of `user_ids`, on top of `allowed_to_all`."""
        return self._rows(self.allowed_by_user)

    def _rows(self, by_user: Mapping[str, Sequence[int]] | None) -> Sequences | None:
        if by_user is None:
            return None
        assert self.user_ids is not None, "call for_users first"
        rows = [by_user.get(user, ()) for user in self.user_ids]
        indptr = np.cumsum([0, *map(len, rows)], dtype=np.int64)
        items = np.fromiter(chain.from_iterable(rows), np.int32, indptr[-1])
        return Sequences(indptr, items, np.zeros(len(items), np.int64))
