"""Makes recommendations from a fitted model, in blocks of users so that memory use is bounded.

An unseen item is one that is in the table of items, but has no event in the fit.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from toccf_cli.data.events import TEST
from toccf_cli.data.interactions import Activity, Array, Histories, late_targets
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.options import DataOptions
from toccf_cli.data.signals import TARGET, UNNAMED
from toccf_cli.data.timeline import LAST_PARTS
from toccf_cli.data.trimmed import Trimmed
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.constrained_ranking import mark_items
from toccf_cli.evaluation.lists import ListMaker
from toccf_cli.evaluation.quotas import Quotas
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.models.content import Content, content_scorer
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.together import Together
from toccf_cli.serving.explanations import can_explain, explain
from toccf_cli.serving.fresh_events import (
    FittedEvents,
    fresh_activity,
    with_entries,
    with_fresh_events,
)
from toccf_cli.serving.list_files import Columns
from toccf_cli.serving.recipients import (
    COLD_USER,
    FreshEvents,
    Recipients,
    index_of,
    look_up,
    nearest_id,
)
from toccf_cli.store.choices import Choice
from toccf_cli.store.encoding import Damaged
from toccf_cli.store.saved_models import MANIFEST, REMEDY, SavedModel

log = logging.getLogger(__name__)

BLOCK_ROWS = 50_000  # output rows in a block, each of which is one listed item
NO_ROW = np.array([-1], np.int32)  # the row of a user whom the model does not know


@dataclass(frozen=True)
class Query:
    """Tells whose lists are wanted, how long they are, and what is shown with them."""

    k: int = 10
    users: Sequence[str] | None = None  # by default those of `history`, else everyone
    history: FreshEvents | None = None
    is_basket: bool = False  # whether the items of `history` are never listed
    cold: bool = False  # whether to make only the list for a user with no history
    titles: Array | None = None  # one for each of the model's items
    explain: bool = False  # whether to add the history items or features behind each score
    rules: ListRules = field(default_factory=ListRules)
    mark_repeats: bool = False  # whether to add a column that is 1 for a user's own item


@dataclass(frozen=True)
class Recommender:
    """Makes lists from a fitted model and the events that it was fitted on."""

    choice: Choice
    final: bool  # whether it was fitted on every event
    scorer: Scorer
    train: View
    data_options: DataOptions
    threads: int = 1
    trimmed: Trimmed | None = None  # the events that --window or --k-core left out of the fit
    folder: Path | None = None  # where it is saved

    @classmethod
    def load(
        cls, saved: SavedModel, threads: int, catalog: ItemTable | None = None
    ) -> "Recommender":
        """Reads a saved model. A later table of items in `catalog` replaces the saved one."""
        try:
            stage, options = saved.record["basis"], DataOptions.model_validate(saved.record["data"])
            scorer, history = saved.scorer(saved.choice.seeds[0]).for_serving(), saved.history()
            history = replace(history, catalog=catalog or saved.catalog())
            if catalog and saved.is_final:  # so that items launched since the fit are on offer
                history = replace(history, cut=max(catalog.read_at, history.full_view.now))
            # A fit is final if its events reach past the test part.
            final, trimmed = LAST_PARTS[stage] > TEST, saved.trimmed()
        except (AttributeError, LookupError, TypeError, ValueError):
            # The arrays have checksums, so the fault is in the manifest.
            raise Damaged(saved.folder / MANIFEST, REMEDY) from None
        return cls(saved.choice, final, scorer, history, options, threads, trimmed, saved.folder)

    @cached_property
    def user_ids(self) -> Array:
        """Returns the IDs of all known users.

        The users of `train` come first, then those whose targets were all filtered out, and last
        those who have only signals.
        """
        trimmed = () if self.trimmed is None else self.trimmed.more_users
        more = dict.fromkeys([*trimmed, *self.train.full_view.user_ids[self.train.n_users :]])
        return np.append(self.train.user_ids, np.array(list(more), object))

    @cached_property
    def user_index(self) -> dict[str, int]:
        """Maps each user's ID to its position in `user_ids`."""
        return index_of(self.user_ids)

    @cached_property
    def item_index(self) -> dict[str, int]:
        """Maps the ID of each item that may be listed to its code."""
        return index_of(self.train.candidate_ids)

    @cached_property
    def _signal_index(self) -> dict[str, int]:
        """Maps each user's ID to their row in the view that has events of every kind."""
        return index_of(self.train.full_view.user_ids)

    @cached_property
    def by_content(self) -> Content:
        """Returns a `content` scorer, which can score unseen items whichever model this is."""
        return content_scorer(self.train)

    @cached_property
    def together(self) -> Together:
        """Returns a scorer by which items are similar if they are bought in the same orders."""
        return Together.of(self.train)

    @property
    def n_scored(self) -> int:
        """Returns how many items the scorer covers, counted from the start of `candidate_ids`."""
        return self._list_maker.n_scored

    @cached_property
    def _list_maker(self) -> ListMaker:
        keep_seen = self.data_options.keeps_repeats
        return ListMaker(
            self.scorer, keep_seen, zeros_in_cold_order=True, threads=self.threads, view=self.train
        )

    @cached_property
    def _quotas(self) -> WeakKeyDictionary[ListRules, Quotas]:
        return WeakKeyDictionary()

    def quotas(self, rules: ListRules) -> Quotas:
        """Returns the rules as arrays over the model's items, and caches them."""
        if rules not in self._quotas:
            self._quotas[rules] = rules.quotas_for(self.train)
        return self._quotas[rules]

    def recommend(self, query: Query) -> Iterator[Columns]:
        """Checks the query at once, and returns an iterator that computes the lists by block."""
        recipients, quotas = self._recipients(query), self.quotas(query.rules)
        if query.history and query.is_basket:
            quotas = quotas.denying(self._items_by_user(query.history))
        labels = self._labels(query)
        if query.explain and not can_explain(self.scorer):
            raise ToccfError(
                f"{self.choice.name}'s scores are no sum over history items; leave out --explain, "
                "or choose a model such as tsl or ease."
            )
        query.rules.check_room(query.k)
        query.rules.check_recipients(recipients.ids)
        k = min(query.k, quotas.longest)
        if k < query.k and query.rules:
            log.warning(
                f"The rules ({query.rules}) leave room for only {k:,} items in a list, at most."
            )

        def columns_for(block: slice) -> Columns:
            users = recipients.histories_of(block)
            rows, trimmed = recipients.model_rows[block], recipients.trimmed_of(block)
            lists, scores = self._list_maker.best(
                quotas.for_users(recipients.ids[block]), users, rows, k, trimmed
            )
            user, rank = np.nonzero(lists >= 0)
            items = lists[user, rank]
            columns = {
                "user": recipients.ids[block][user],
                "rank": rank + 1,
                "item": self.train.candidate_ids[items],
                "score": scores[user, rank],
            }
            if query.titles is not None:
                columns["title"] = labels["_title"][items]
            if query.mark_repeats:
                histories = [part for part in (users, trimmed, late_targets(users)) if part]
                repeats = mark_items(lists, histories, quotas.n_items)
                columns["repeat"] = repeats[user, rank].astype(int)
            if query.explain:
                columns |= self._explained(users, rows, lists, scores, labels)
            return columns

        step = max(1, BLOCK_ROWS // k)
        return (
            columns_for(slice(at, at + step)) for at in range(0, len(recipients.ids) or 1, step)
        )

    def _explained(
        self, users: Histories, rows: Array, lists: Array, scores: Array, labels: dict[str, Array]
    ) -> Columns:
        """Explains the lists. An item that the scorer does not cover is explained by `content`."""
        by_content = lists >= self._list_maker.n_scored
        columns = explain(self.scorer, users, rows, np.where(by_content, -1, lists), labels)
        if not by_content.any():
            return columns
        others = explain(self.by_content, users, rows, np.where(by_content, lists, -1), labels)
        explained = sum(column for name, column in others.items() if name.startswith("contrib"))
        others["bias"] = (scores[by_content] - explained - others["rest"]).astype(np.float32)
        # Put the rows of the two explanations back into the order of the lists.
        order = np.argsort(np.argsort(by_content[lists >= 0], kind="stable"))
        return {name: np.append(column, others[name])[order] for name, column in columns.items()}

    def lists_for(self, ids: Array, k: int, rules: ListRules) -> Array:
        """Returns users x k item codes, as `recommend` ranks them.

        An unknown user gets the list for a user with no history.
        """
        recipients = self._as_fitted(ids, look_up(ids, self.user_index))
        users, trimmed = (
            recipients.histories_of(slice(None)),
            recipients.trimmed_of(slice(None)),
        )
        quotas = rules.quotas_for(self.train).for_users(ids)
        k = min(k, quotas.longest or 1)  # there may have been no unseen item to list
        return self._list_maker.best(quotas, users, recipients.model_rows, k, trimmed)[0]

    def _items_by_user(self, fresh: FreshEvents) -> dict[str, list[int]]:
        by_user: dict[str, list[int]] = {}
        for user, item in zip(fresh.users, fresh.items, strict=True):
            if item in self.item_index:
                by_user.setdefault(user, []).append(self.item_index[item])
        return by_user

    def _labels(self, query: Query) -> dict[str, Array]:
        """Returns the items' IDs and any titles, by the ending of their columns' names."""
        labels = {"": self.train.candidate_ids}
        if query.titles is not None:
            labels["_title"] = query.titles
        return labels

    def _warn_of_unknown(self, unknown: Sequence[str], total: int, what: str) -> None:
        if unknown:
            log.warning(
                f"Ignoring {len(unknown):,} of {total:,} {what}, as {self.choice.name} never saw "
                f"the item: such as {unknown[0]!r}, where the nearest ID is "
                f"{nearest_id(unknown[0], self.train.full_view.item_ids)!r}."
            )

    def _recipients(self, query: Query) -> Recipients:
        """Returns the users whom the query asks for, with their histories; refuses unknown ones."""
        if query.cold:
            return Recipients(np.array([COLD_USER], object), self.train, NO_ROW, NO_ROW)
        if query.users is None and query.history is None:
            texts = self.user_ids.tolist()
            rows = np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int32)
            return self._as_fitted(self.user_ids[rows], rows)
        if query.history is not None and not self.scorer.serves_histories:
            raise ToccfError(
                f"{self.choice.name} learns a vector per user, so it cannot serve --history or "
                "--basket; train it again on the new events, or choose a model such as tsl or ease."
            )
        fresh = query.history.recipients if query.history else []
        ids = np.array(list(dict.fromkeys(fresh if query.users is None else query.users)), object)
        rows = look_up(ids, self.user_index)
        if unknown := set(ids[rows < 0]).difference(fresh):
            user = min(unknown)
            later = "" if self.final else " One who joined after `train` needs `train --final`."
            raise ToccfError(
                f"{self.choice.name} has no user {user!r}; the nearest ID is "
                f"{nearest_id(user, [*self.user_ids, *fresh])!r}. "
                f"For a new user, give --history or --cold.{later}"
            )
        if query.history is None:
            return self._as_fitted(ids, rows)
        return self._with_fresh_events(ids, rows, query.history)

    def _as_fitted(self, ids: Array, rows: Array) -> Recipients:
        """Returns recipients with their stored histories. `rows` are positions in `user_ids`."""
        in_view = np.where(rows < self.train.n_users, rows, -1)
        activity = None
        if self.train.all_events is not None:
            signal_rows = look_up(ids, self._signal_index)
            activity = Activity(self.train.all_events, signal_rows, signal_rows)
        trimmed_rows = self._trimmed_rows(rows)
        return Recipients(ids, self.train, in_view, in_view, self.trimmed, trimmed_rows, activity)

    def _trimmed_rows(self, rows: Array) -> Array:
        """Turns places in `user_ids` into rows of `trimmed`, or of `train` if there is none."""
        return np.where(rows < (self.trimmed or self.train).n_users, rows, -1)

    def _with_fresh_events(self, ids: Array, rows: Array, fresh: FreshEvents) -> Recipients:
        """Returns recipients whose stored histories are extended by the fresh events."""
        users, items = look_up(fresh.users, index_of(ids)), look_up(fresh.items, self.item_index)
        unseen = (users >= 0) & (items >= self.train.n_seen)
        unknown = fresh.items[unseen | ((users >= 0) & (items < 0))].tolist()
        self._warn_of_unknown(unknown, int((users >= 0).sum()), "history events")
        kinds = self._kind_codes(fresh)
        known = (users >= 0) & (items >= 0) & (kinds >= 0) & ~unseen

        def select(kept: Array) -> tuple[Array, Array, Array | None]:
            return users[kept], items[kept], None if fresh.times is None else fresh.times[kept]

        fitted = FittedEvents(self.train, self.trimmed, self.data_options.window)
        targets = select(known & (kinds == TARGET) & (items < self.train.n_items))
        histories, trimmed = with_fresh_events(fitted, ids, self._trimmed_rows(rows), *targets)
        # No model reads the events of unseen items, but listing such an item would be a repeat.
        if (chosen := unseen & (kinds == TARGET)).any():
            trimmed = with_entries(trimmed, len(ids), users[chosen], items[chosen])
        activity = None
        if self.train.all_events is not None:
            signal_rows = look_up(ids, self._signal_index)
            activity = fresh_activity(fitted, ids, signal_rows, select(known), kinds[known])
        user_rows, model_rows = np.arange(len(ids)), np.full(len(ids), -1, np.int32)
        return Recipients(ids, histories, user_rows, model_rows, trimmed, user_rows, activity)

    def _kind_codes(self, fresh: FreshEvents) -> Array:
        """Returns the fit's code for each event's kind, or -1 for a kind that it never saw."""
        if fresh.kinds is None:
            return np.full(len(fresh.users), TARGET)
        names = self.train.kind_names.tolist()
        # If the log's event column had too many values to name, all its signals share one kind.
        unnamed = names == ["", UNNAMED]
        kinds = (
            (fresh.kinds != "").astype(int) if unnamed else look_up(fresh.kinds, index_of(names))
        )
        if unknown := fresh.kinds[kinds < 0].tolist():
            log.warning(
                f"Ignoring {len(unknown):,} of the history events, as {self.choice.name} never saw "
                f"their kind: such as {unknown[0]!r}, where it knows {names[1:] or 'no signals'}."
            )
        return kinds
