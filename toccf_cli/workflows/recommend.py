"""Reads what is asked of a model: the users, their histories, the rules and the titles."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral

from toccf_cli.config.schema import RuleOptions
from toccf_cli.data.item_lists import ItemList
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read.side_tables import Source
from toccf_cli.errors import UsageError
from toccf_cli.serving.list_files import Columns
from toccf_cli.serving.recommender import COLD_USER, Query, Recommender
from toccf_cli.workflows.given_ids import (
    History,
    Ids,
    Items,
    Titles,
    as_known,
    given_history,
    given_items,
    given_titles,
)
from toccf_cli.workflows.list_rules import (
    note_idle_rules,
    read_rules,
    table_column,
    without_catalog,
)
from toccf_cli.workflows.served_rules import remember_catalog


def make_lists(recommender: Recommender, query: Query) -> Iterator[Columns]:
    """Returns the blocks of lists, and keeps their catalogue for the refresh record."""
    blocks = recommender.recommend(query)
    remember_catalog(recommender.folder, query.rules)
    return blocks


def make_query(
    recommender: Recommender,
    k: int,
    users: Ids | None = None,
    *,
    history: History | None = None,
    cold: bool = False,
    allow: Items | None = None,
    deny: Items | None = None,
    titles: Titles | None = None,
    explain: bool = False,
    rules: RuleOptions | None = None,
    catalog: Source | None = None,
    mark_repeats: bool = False,
) -> Query:
    """Checks what is asked of the model, and reads those arguments that are files."""
    if not isinstance(k, Integral) or k < 1:
        raise UsageError(f"k is {k!r}; ask for a whole number of items, at least one.")
    if cold and (users is not None or history is not None):
        raise UsageError("--cold is for a user with no history; leave out --user and --history.")
    rules = rules or RuleOptions.model_validate({})
    like, encoding = recommender.data_options, rules.encoding
    if encoding:
        like = like.model_copy(update={"encoding": encoding})
    known_items = KnownIds("item", recommender.item_index, like.item)
    known_users = KnownIds("user", recommender.user_index, like.user)
    fresh = None if history is None else given_history(history, known_users, known_items, like)
    newcomers = dict.fromkeys([COLD_USER, *(fresh.recipients if fresh else ())], -1)
    known_users = replace(known_users, ids=ChainMap(recommender.user_index, newcomers))

    def item_list(given: Items | None, flag: str) -> ItemList | None:
        if given is None:
            return None
        return given_items(given, flag, known_items, known_users, encoding)

    table = recommender.train.catalog
    list_rules = replace(
        read_rules(rules, known_items, catalog, table),
        allow=item_list(allow, "--allow"),
        deny=item_list(deny, "--deny"),
    )
    note_idle_rules(list_rules, like.keeps_repeats)
    if titles is None and rules.title_column:
        titles = rules.catalog if catalog is None else catalog
        if titles is None and table is None:
            raise without_catalog(rules.title_column)
    if titles is not None:
        titles = given_titles(titles, known_items, rules.title_column, encoding)
    elif table is not None and (name := rules.title_column or table.title):
        if (name := table_column(table, name, "--title-column")) not in table.cells:
            raise UsageError(table.conflicts[name])
        titles = table.by_item(name)
    return Query(
        k=int(k),
        users=None if users is None else as_known(users, recommender.user_index),
        history=fresh,
        cold=cold,
        titles=titles,
        explain=explain,
        rules=list_rules,
        mark_repeats=mark_repeats,
    )
