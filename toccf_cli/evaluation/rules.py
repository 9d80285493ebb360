"""What a list may hold: the rules as they were asked for, and as they fall on a model's items."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from toccf_cli.data.conditions import Condition, by_column, describe
from toccf_cli.data.interactions import Array
from toccf_cli.data.read.matching import matching_cells
from toccf_cli.errors import ToccfError

log = logging.getLogger(__name__)

Catalog = Mapping[str, Mapping[str, str]]  # by column and item; "" for an empty cell


@dataclass(frozen=True, eq=False)
class Quotas:
    """Rules in terms of one view's item indices."""

    allowed: Array | None  # a bool per item
    groups: Array  # int32, items x caps: indices into `limits`
    limits: Array  # int64; how many items of each group a list may hold
    max_own: int | None = None

    @classmethod
    def none(cls, n_items: int) -> "Quotas":
        return cls(None, np.zeros((n_items, 0), np.int32), np.zeros(0, np.int64))

    @property
    def n_items(self) -> int:
        return len(self.groups)

    def within(self, allowed: Array | None) -> "Quotas":
        if allowed is None:
            return self
        return replace(self, allowed=allowed if self.allowed is None else allowed & self.allowed)

    @cached_property
    def longest(self) -> int:
        """No list can be longer than this."""
        groups = self.groups if self.allowed is None else self.groups[self.allowed]
        sizes = (np.bincount(cap, minlength=len(self.limits)) for cap in groups.T)
        return min([len(groups), *(int(np.minimum(own, self.limits).sum()) for own in sizes)])


@dataclass(frozen=True, eq=False)
class ListRules:
    max_repeats: int | None = None
    only: Sequence[Condition] = ()
    caps: Mapping[str, int] = field(default_factory=dict)
    catalog: Catalog = field(default_factory=dict)  # has the columns of `only` and `caps`
    _warned: set[str] = field(default_factory=set)  # once is enough, however many fits there are

    def __bool__(self) -> bool:
        return self.max_repeats is not None or bool(self.only or self.caps)

    def __str__(self) -> str:
        words = [] if self.max_repeats is None else [f"max-repeats {self.max_repeats}"]
        words += [f"only {phrase}" for phrase in describe(self.only)]
        return ", ".join(words + [f"cap {column}={n}" for column, n in sorted(self.caps.items())])

    @property
    def columns(self) -> list[str]:
        """The catalogue's columns that the rules read."""
        return list({**by_column(self.only), **self.caps})

    @cached_property
    def key(self) -> str:
        """Equal for two sets of rules just if they read the same and have the same cells."""
        cells = {column: dict(self.catalog[column]) for column in self.columns}
        text = json.dumps([str(self), cells], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def quotas(self, item_ids: Array) -> Quotas:
        """An item that the catalogue lacks fails `only`, and shares the group of empty cells."""
        quotas = replace(Quotas.none(len(item_ids)), max_own=self.max_repeats)
        if self.only or self.caps:
            self._check_coverage(item_ids)
        for column, conditions in by_column(self.only).items():
            quotas = quotas.within(self._matching(column, conditions, item_ids))
        groups: list[Array] = []
        limits: list[int] = []
        for column, limit in self.caps.items():
            cells = [self.catalog[column].get(item, "") for item in item_ids]
            codes = {value: len(limits) + code for code, value in enumerate(dict.fromkeys(cells))}
            groups.append(np.array([codes[cell] for cell in cells], np.int32))
            limits += [min(limit, len(item_ids))] * len(codes)
        if groups:
            quotas = replace(quotas, groups=np.stack(groups, 1), limits=np.array(limits, np.int64))
        if not quotas.longest:
            raise ToccfError(f"The rules ({self}) leave no item that the model knows; relax one.")
        return quotas

    def _check_coverage(self, item_ids: Array) -> None:
        listed = self.catalog[self.columns[0]]
        missing = [item for item in item_ids if item not in listed]
        if len(missing) == len(item_ids):
            raise ToccfError(
                f"The catalogue has none of the model's items: its IDs read like "
                f"{next(iter(listed), '')!r}, and the log's like {item_ids[0]!r}. "
                "Write the log's own IDs in its item column."
            )
        if missing and "missing" not in self._warned:
            self._warned.add("missing")
            fate = "are never listed" if self.only else "count as one group under --cap"
            log.warning(
                f"{len(missing):,} of {len(item_ids):,} items are not in the catalogue, such as "
                f"{min(missing)!r}; they {fate}."
            )

    def _matching(self, column: str, conditions: Sequence[Condition], item_ids: Array) -> Array:
        cells = [self.catalog[column].get(item) for item in item_ids]
        found = Counter(cell for cell in cells if cell is not None)
        matching = matching_cells(conditions, found, "--only")
        wanted = [condition for condition in conditions if condition.operator == "="]
        if absent := [c.value for c in wanted if not matching_cells([c], found, "--only")]:
            usual = ", ".join(repr(value[:40]) for value, _ in found.most_common(8))
            cause = f"No item that the model knows has the {column} {absent[0]!r}"
            if not matching:
                raise ToccfError(f"{cause}, which leaves nothing; give --only one of {usual}.")
            log.warning("%s; the catalogue has %s.", cause, usual)
        return np.array([cell in matching for cell in cells])
