"""Loads a fitted model and makes its lists, and finds the likely buyers of items."""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Unpack

from toccf_cli.api.arguments import (
    Models,
    Rows,
    RuleArguments,
    as_models,
    as_names,
    checked,
    config_from,
    rules_of,
)
from toccf_cli.config.loading import load_named_plugins
from toccf_cli.config.schema import RuleOptions
from toccf_cli.models.plugins.definition import Definition
from toccf_cli.serving.destinations import list_writer
from toccf_cli.serving.list_files import Columns
from toccf_cli.serving.recommender import Query, Recommender
from toccf_cli.serving.similar import similar_to, similar_to_all
from toccf_cli.workflows.argument_cache import ArgumentCache
from toccf_cli.workflows.audience import audience as find_audience
from toccf_cli.workflows.datasets import open_dataset
from toccf_cli.workflows.given_ids import File, History, Id, Ids, Titles, as_known
from toccf_cli.workflows.recommend import make_lists, make_query
from toccf_cli.workflows.serving_model import open_recommender


class ItemOptions(RuleArguments, total=False):
    """Lists the keyword arguments of every method that returns items."""

    titles: Titles | None
    title_column: str | None


class ListOptions(ItemOptions, total=False):
    """Adds the keyword arguments of the methods that make lists for users."""

    history: History | None  # new events: a file, a data frame, or each user's items
    basket: History | Ids | None  # likewise, or one new user's items; they are never listed
    cold: bool  # whether to make only the list for a user with no history
    explain: bool  # whether to add the history items or features behind each score
    mark_repeats: bool  # whether to add a column that is 1 for an item that the user has had


class Model:
    """Holds a fitted model in memory, and makes lists with it. `load_model` returns one."""

    def __init__(self, recommender: Recommender, rules: RuleOptions) -> None:
        self._recommender, self._rules = recommender, rules
        self._cache = ArgumentCache()
        self.name: str = recommender.choice.name
        self.params: dict[str, Any] = dict(recommender.choice.params)
        self.final: bool = recommender.final  # whether it was fitted on every event

    def __repr__(self) -> str:
        users, items = len(self._recommender.user_ids), len(self._recommender.item_index)
        fit = "final" if self.final else "evaluated"
        return f"<Model {self.name} ({fit}): {users:,} users, {items:,} items>"

    @checked(ListOptions.__annotations__)
    def recommend(
        self, users: Ids | None = None, k: int = 10, **options: Unpack[ListOptions]
    ) -> Rows:
        """Returns each user's top `k` items, as rows of user, rank, item and score."""
        query = self._query(k, users, options)
        return _rows(make_lists(self._recommender, query, self._cache))

    @checked(ListOptions.__annotations__)
    def recommend_to_file(
        self,
        out: File,
        users: Ids | None = None,
        k: int = 10,
        *,
        table: str | None = None,
        raw: bool = False,
        **options: Unpack[ListOptions],
    ) -> int:
        """Streams the rows to a file, or to a database's `table`, and returns their number.

        With `raw`, CSV cells that a spreadsheet would run as formulas are not escaped.
        """
        write = list_writer(fspath(out), table, None, raw)
        query = self._query(k, users, options)
        return write(make_lists(self._recommender, query, self._cache))

    @checked(ItemOptions.__annotations__)
    def similar(
        self,
        item: Id | None = None,
        k: int = 10,
        *,
        together: bool = False,
        **options: Unpack[ItemOptions],
    ) -> Rows:
        """Returns the `k` items most like `item`, as rows of item, rank, similar and score.

        Without `item`, it does so for every item. With `together`, it returns the items that are
        chosen together with `item` instead.
        """
        query = self._query(k, None, options)
        if item is None:
            return _rows(similar_to_all(self._recommender, query, together))
        texts = as_known(item, self._recommender.item_index)
        text = texts[0] if len(texts) == 1 else str(item)
        return _rows([similar_to(self._recommender, text, query, together)])

    def _query(self, k: int, users: Ids | None, options: Mapping[str, Any]) -> Query:
        rule_arguments = {
            key: value for key, value in options.items() if key in RuleOptions.model_fields
        }
        query_arguments = {
            key: value for key, value in options.items() if key not in rule_arguments
        }
        rules, in_memory = rules_of(self._rules, rule_arguments)
        query_arguments |= in_memory
        return make_query(
            self._recommender, k, users, rules=rules, cache=self._cache, **query_arguments
        )


def load_model(
    model: File | Definition | None = None,
    *,
    code: Models = (),
    evaluated: bool = False,
    workers: int | None = None,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> Model:
    """Loads a model by its name in the work directory, or from a saved model's folder.

    `code` names your own models, and so allows their custom scorers to run. `evaluated` asks for
    the fit that `evaluate` scores, in place of the fit on every event.
    """
    name = str(Path(model).absolute()) if isinstance(model, PathLike) else model
    settings = config_from(config, workdir, tune={"workers": workers})
    load_named_plugins(settings, as_models(code))
    settings, labels = load_named_plugins(settings, [] if name is None else [name])
    label = labels[0] if labels else None
    recommender = open_recommender(settings, as_names(dataset), label, evaluated)
    return Model(recommender, settings.rules)


@checked(ListOptions.__annotations__)
def recommend(
    model: File | Definition | None = None,
    users: Ids | None = None,
    k: int = 10,
    *,
    evaluated: bool = False,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **options: Unpack[ListOptions],
) -> Rows:
    """Does `load_model(...).recommend(...)` in one call."""
    loaded = load_model(model, evaluated=evaluated, dataset=dataset, workdir=workdir, config=config)
    return loaded.recommend(users, k, **options)


def audience(
    items: Ids,
    k: int | None = None,
    *,
    horizon: str | None = None,
    evaluated: bool = False,
    workers: int | None = None,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> Rows:
    """Returns rows of item, rank, user and score: who is most likely to choose each item next.

    `k` is the number of users for each item, and `horizon` the length of the period, such as "7d".
    With `evaluated`, only the events from before `test` are used.
    """
    options = {"k": k, "horizon": horizon}
    settings = config_from(config, workdir, audience=options, tune={"workers": workers})
    opened = open_dataset(settings, as_names(dataset))
    return _rows(find_audience(opened, settings, items, evaluated))


def _rows(blocks: Iterable[Columns]) -> Rows:
    """Turns blocks of columns into a dict for each row."""
    return [
        dict(zip(block, row, strict=True))
        for block in blocks
        for row in zip(*(column.tolist() for column in block.values()), strict=True)
    ]
