"""Reads what is asked of a model: the users, their histories, the rules and the titles."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np

from toccf_cli.config.schema import RuleOptions
from toccf_cli.data.interactions import Array
from toccf_cli.data.item_lists import ItemList
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read.side_tables import Source
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.serving.list_files import Columns
from toccf_cli.serving.recipients import COLD_USER
from toccf_cli.serving.recommender import Query, Recommender
from toccf_cli.workflows.argument_cache import ArgumentCache
from toccf_cli.workflows.given_ids import (
    History,
    Ids,
    Items,
    Titles,
    as_history,
    as_known,
    given_history,
    given_items,
    given_titles,
)
from toccf_cli.workflows.list_rules import (
    item_list_sources,
    note_idle_rules,
    read_rules,
    table_column,
    without_catalog,
)
from toccf_cli.workflows.served_rules import remember_catalog, remember_item_lists


def make_lists(
    recommender: Recommender, query: Query, cache: ArgumentCache | None = None
) -> Iterator[Columns]:
    """Returns the lists in blocks.

    It also saves the catalogue and the allowed and denied items with a final model, so that the
    next `refresh` can score the lists as they were sent. `cache` keeps the catalogue from being
    saved at every call.
    """
    blocks = recommender.recommend(query)
    remember = partial(remember_catalog, recommender.folder, query.rules)
    (cache or ArgumentCache()).get("remembered", remember, query.rules)
    # In a call for only some users, --allow and --deny may be one-offs, so they are not saved.
    if query.users is None and query.history is None and not query.cold:
        remember_item_lists(recommender.folder, query.rules, recommender.user_index)
    return blocks


def make_query(
    recommender: Recommender,
    k: int,
    users: Ids | None = None,
    *,
    history: History | None = None,
    basket: History | Ids | None = None,
    cold: bool = False,
    allow: Items | None = None,
    deny: Items | None = None,
    titles: Titles | None = None,
    explain: bool = False,
    rules: RuleOptions | None = None,
    catalog: Source | None = None,
    mark_repeats: bool = False,
    cache: ArgumentCache | None = None,
) -> Query:
    """Checks what is asked of the model, and reads those arguments that are files.

    `history` holds new events, and so does `basket`, whose items are never listed. `cold` asks for
    the list of a user with no history. `allow`, `deny` and `catalog` replace the files in `rules`.
    """
    if not isinstance(k, Integral) or k < 1:
        raise UsageError(f"k is {k!r}; ask for a whole number of items, at least one.")
    if basket is not None:
        if history is not None:
            raise UsageError("--basket is a history too; give either it or --history.")
        history = as_history(basket)
    if cold and (users is not None or history is not None):
        raise UsageError(
            "--cold is for a user with no history; leave out --user, --history and --basket."
        )
    rules = rules or RuleOptions.model_validate({})
    data_options, encoding = recommender.data_options, rules.encoding
    if encoding:
        data_options = data_options.model_copy(update={"encoding": encoding})
    known_items = KnownIds("item", recommender.item_index, data_options.item)
    known_users = KnownIds("user", recommender.user_index, data_options.user)
    fresh = (
        None if history is None else given_history(history, known_users, known_items, data_options)
    )
    cache = cache or ArgumentCache()
    catalog_source = rules.catalog_source() if catalog is None else catalog
    sources = item_list_sources(rules, allow, deny)

    def catalog_rules() -> ListRules:
        parsed = read_rules(rules, known_items, catalog, recommender.train.catalog)
        note_idle_rules(parsed, data_options.keeps_repeats)
        return parsed

    def item_list(name: str) -> ItemList | None:
        if name not in sources:
            return None
        newcomers = dict.fromkeys([COLD_USER, *(fresh.recipients if fresh else ())], -1)
        users = replace(known_users, ids=ChainMap(recommender.user_index, newcomers))
        read = partial(given_items, sources[name], f"--{name}", known_items, users, encoding)
        return cache.get(name, read, encoding, [sources[name]])

    # The parts are cached separately, so that new items to deny do not reread the catalogue.
    settings = rules.model_dump(exclude={"allow", "deny"})
    base_rules = cache.get("catalog", catalog_rules, settings, [catalog_source])
    allowed, denied = item_list("allow"), item_list("deny")
    join = partial(replace, base_rules, allow=allowed, deny=denied)
    list_rules = cache.get("rules", join, (base_rules, allowed, denied))
    titles = catalog_source if titles is None and rules.title_column else titles
    read_titles = partial(_titles, recommender, titles, known_items, rules)
    item_titles = cache.get("titles", read_titles, (rules.title_column, encoding), [titles])
    return Query(
        k=int(k),
        users=None if users is None else as_known(users, recommender.user_index),
        history=fresh,
        is_basket=basket is not None,
        cold=cold,
        titles=item_titles,
        explain=explain,
        rules=list_rules,
        mark_repeats=mark_repeats,
    )


def titles_by_item(
    source: Titles | None, table: ItemTable | None, items: KnownIds, rules: RuleOptions
) -> dict[str, str] | None:
    """Returns the titles in `source`, or else those in a data set's table of items, if any."""
    if source is not None:
        return given_titles(source, items, rules.title_column, rules.encoding)
    if table is not None and (name := rules.title_column or table.title):
        if (name := table_column(table, name, "--title-column")) not in table.cells:
            raise UsageError(table.conflicts[name])
        return table.by_item(name)
    if rules.title_column:
        raise without_catalog(rules.title_column)
    return None


def _titles(
    recommender: Recommender, source: Titles | None, items: KnownIds, rules: RuleOptions
) -> Array | None:
    """Returns a title for each of the model's items, from `source` or the data set's table."""
    if (titles := titles_by_item(source, recommender.train.catalog, items, rules)) is None:
        return None
    return np.array([titles.get(item, "") for item in recommender.train.candidate_ids], object)
