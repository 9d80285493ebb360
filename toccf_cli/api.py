"""The Python API: the same functions as the commands, with the flags as arguments."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from toccf_cli.config.choices import Request
from toccf_cli.config.loading import load_config, name_models
from toccf_cli.config.schema import Config, RuleOptions
from toccf_cli.data.read.frames import Frame
from toccf_cli.errors import UsageError
from toccf_cli.models.own.definition import Definition
from toccf_cli.serving.list_files import Columns, output_format, write_blocks
from toccf_cli.serving.recommender import Query, Recommender
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.result_store import METRIC_COLUMNS, columns_of, rules_cell
from toccf_cli.store.saved_models import Fit
from toccf_cli.store.workdir import find_workdir
from toccf_cli.validation import validated
from toccf_cli.workflows import backtest as backtesting
from toccf_cli.workflows import evaluate as evaluating
from toccf_cli.workflows import prepare as preparing
from toccf_cli.workflows import refresh as refreshing
from toccf_cli.workflows import report as reporting
from toccf_cli.workflows import train as training
from toccf_cli.workflows import tune as tuning
from toccf_cli.workflows.backtest_record import COLUMNS
from toccf_cli.workflows.given_ids import File, History, Id, Ids, Items, Titles, as_known, as_texts
from toccf_cli.workflows.list_rules import under_rules
from toccf_cli.workflows.opening import open_dataset, open_datasets, open_to_score
from toccf_cli.workflows.recommend import make_query, open_recommender

Names = str | Sequence[str]
Models = str | Definition | Sequence[str | Definition]
Rows = list[dict[str, Any]]


class RuleArguments(TypedDict, total=False):
    max_repeats: int | None
    catalog: File | Frame | None
    only: Mapping[str, Any] | Names | None  # {"stock": "yes"}, or as the flag is written
    cap: Mapping[str, int] | Names | None


def prepare(
    name: str | None = None,
    source: File | Sequence[File] | Frame | None = None,
    *,
    workdir: File | None = None,
    config: File | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Prepare a data set, and return its manifest.

    `source` is a path, a list of paths, or a pandas or Polars frame. `options` are the config's
    `data` keys, with `as_` for `as`.
    """
    paths, frame = _paths_or_frame(source)
    data = {key.rstrip("_"): value for key, value in options.items()}
    if paths is not None:
        data["from"] = paths
    settings = _config(config, workdir, data={"name": name, **data})
    if len(settings.data) > 1:
        raise UsageError("The config has several data sets; name the one to prepare.")
    dataset = preparing.prepare(settings.data[0], find_workdir(settings.workdir), frame)
    return dataset.manifest.model_dump(by_alias=True)


def train(
    models: Models = (),
    *,
    params: Mapping[str, Any] | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    final: bool = False,
    workers: int | None = None,
    force: bool = False,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> dict[str, dict[str, Any]]:
    """Fit and save models, and describe each by name. `params` is `--set`."""
    settings = _config(config, workdir, seed=seed, seeds=seeds, tune={"workers": workers})
    settings, names = name_models(settings, _listed(models), params or {})
    request = Request(names, _plain(params or {}), force=force)
    fits = training.train(open_dataset(settings, _names(dataset)), settings, request, final)
    return _described(fits)


def tune(
    models: Models = (),
    *,
    grid: Names = (),
    values: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    metric: str | None = None,
    search: Literal["grid", "tpe"] | None = None,
    trials: int | None = None,
    periods: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> dict[str, dict[str, Any]]:
    """Choose parameters on `valid`, save the winners, and describe each by name."""
    how = {"metric": metric, "search": search, "trials": trials, "periods": periods}
    where = {"workers": workers, "scheduler": scheduler}
    settings = _config(config, workdir, seed=seed, seeds=seeds, tune=how | where)
    settings, names = name_models(settings, _listed(models), params or {})
    request = Request(names, _plain(params or {}), as_texts(grid), _axes(values), force)
    fits = tuning.tune(open_dataset(settings, _names(dataset)), settings, request)
    return _described(fits)


def evaluate(
    models: Models = (),
    *,
    k: int | Sequence[int] | None = None,
    on: Literal["test", "valid"] | None = None,
    metrics: Names = (),
    baseline: str | None = None,
    lists: Mapping[str, File] | None = None,
    save_lists: bool | None = None,
    dataset: Names | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **rules: Unpack[RuleArguments],
) -> Rows:
    """Score the fitted models, and return their rows of metrics.csv.

    `metrics` names any to measure besides the standard ones, such as "new-recall".
    """
    options = {
        "k": k,
        "on": on,
        "metric": as_texts(metrics) or None,
        "baseline": baseline,
        "lists": lists,
        "save_lists": save_lists,
    }
    settings, names = name_models(_config(config, workdir, evaluate=options), _listed(models))
    datasets = _ruled(open_to_score(settings, _names(dataset)), settings, rules)
    rows = [row for own in datasets for row in evaluating.evaluate(own, settings, names)[1]]
    return [{column: row[column] for column in columns_of(METRIC_COLUMNS, rows)} for row in rows]


def refresh(
    source: File | Sequence[File] | Frame | None = None,
    *,
    code: Models = (),
    retune: bool = False,
    rollback: bool = False,
    force: bool = False,
    k: int | Sequence[int] | None = None,
    baseline: str | None = None,
    workers: int | None = None,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **rules: Unpack[RuleArguments],
) -> dict[str, Any]:
    """Read the sources again and replace the final models; return what `--format json` prints."""
    if rollback and (retune or source is not None):
        raise UsageError("A rollback reads and fits nothing; leave out source and retune.")
    scoring = {"k": k, "baseline": baseline}
    settings = _config(config, workdir, evaluate=scoring, tune={"workers": workers})
    settings, _ = name_models(settings, _listed(code))
    opened = open_dataset(settings, _names(dataset))
    if rollback:
        return refreshing.roll_back(opened, force).as_dict()
    paths, frame = _paths_or_frame(source)
    order = refreshing.Order(paths or (), frame, Request() if retune else None, force)
    (ruled,) = _ruled([opened], settings, rules)
    return refreshing.refresh(ruled, settings, order).as_dict()


class ItemOptions(RuleArguments, total=False):
    allow: Items | None
    deny: Items | None
    titles: Titles | None
    title_column: str | None


def paired_tests(
    models: Models = (),
    *,
    k: int | Sequence[int] | None = None,
    on: Literal["test", "valid"] | None = None,
    baseline: str | None = None,
    dataset: Names | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> Rows:
    """Score the fitted models, and return their rows of significance.csv."""
    settings = _config(config, workdir, evaluate={"k": k, "on": on, "baseline": baseline})
    settings, names = name_models(settings, _listed(models))
    rows = []
    for own in _ruled(open_to_score(settings, _names(dataset)), settings, {}):
        comparison, _ = evaluating.evaluate(own, settings, names)
        rows += evaluating.significance_rows(own, comparison, settings.evaluate.metric)
    return rows


def backtest(
    models: Models = (),
    *,
    horizon: str | None = None,
    folds: int | None = None,
    stale: int | None = None,
    cuts: Names | None = None,
    grid: Names = (),
    values: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    metric: str | None = None,
    search: Literal["grid", "tpe"] | None = None,
    trials: int | None = None,
    periods: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    k: int | Sequence[int] | None = None,
    baseline: str | None = None,
    save_lists: bool | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    dataset: Names | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **rules: Unpack[RuleArguments],
) -> dict[str, Rows]:
    """Run a backtest, and return its rows: `periods`, the pooled `summary`, and paired `tests`."""
    how = {"metric": metric, "search": search, "trials": trials, "periods": periods}
    sections = {
        "tune": how | {"workers": workers, "scheduler": scheduler},
        "backtest": {"horizon": horizon, "folds": folds, "stale": stale, "cuts": cuts},
        "evaluate": {"k": k, "baseline": baseline, "save_lists": save_lists},
    }
    settings = _config(config, workdir, seed=seed, seeds=seeds, **sections)
    settings, names = name_models(settings, _listed(models), params or {})
    request = Request(names, _plain(params or {}), as_texts(grid), _axes(values), force)
    tables: dict[str, Rows] = {"periods": [], "summary": [], "tests": []}
    for own in _ruled(open_datasets(settings, _names(dataset)), settings, rules):
        result = backtesting.backtest(own, settings, request)
        named, columns = {"dataset": own.name} | rules_cell(own), columns_of(COLUMNS, result.rows)
        tables["periods"] += [{key: row[key] for key in columns} for row in result.rows]
        tables["summary"] += [
            named | row for row in (result.rolling.summary if result.rolling else ())
        ]
        tables["tests"] += [named | row for row in result.differences()]
    return tables


def report(
    models: Models = (),
    *,
    out: File | None = None,
    k: int | Sequence[int] | None = None,
    on: Literal["test", "valid"] | None = None,
    baseline: str | None = None,
    lists: Mapping[str, File] | None = None,
    dataset: Names | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **rules: Unpack[RuleArguments],
) -> Path:
    """Write the HTML report, and return its path."""
    options = {"k": k, "on": on, "baseline": baseline, "lists": lists}
    settings, names = name_models(_config(config, workdir, evaluate=options), _listed(models))
    datasets = _ruled(open_to_score(settings, _names(dataset)), settings, rules)
    # The report's commands must name them.
    settings = settings.model_copy(update={"rules": _rules(settings.rules, rules)[0]})
    return reporting.report(datasets, settings, names, Path(out) if out else None)[0]


class ListOptions(ItemOptions, total=False):
    history: History | None  # a file, a data frame, or each user's items
    cold: bool
    explain: bool
    mark_repeats: bool


class Model:
    """A fitted model in memory, from `load_model`."""

    def __init__(self, recommender: Recommender, rules: RuleOptions) -> None:
        self._recommender, self._rules = recommender, rules
        self.name: str = recommender.fit.name
        self.params: dict[str, Any] = dict(recommender.fit.params)
        self.final: bool = recommender.final

    def __repr__(self) -> str:
        users, items = len(self._recommender.user_ids), self._recommender.train.n_items
        basis = "final" if self.final else "evaluated"
        return f"<Model {self.name} ({basis}): {users:,} users, {items:,} items>"

    def recommend(
        self, users: Ids | None = None, k: int = 10, **options: Unpack[ListOptions]
    ) -> Rows:
        """Rows of user, rank, item and score."""
        query = self._query(k, users, options)
        return _rows(self._recommender.recommend(query))

    def recommend_to_file(
        self,
        out: File,
        users: Ids | None = None,
        k: int = 10,
        *,
        raw: bool = False,
        **options: Unpack[ListOptions],
    ) -> int:
        """Stream the rows to a .csv, .jsonl or .parquet file, and return how many there were."""
        form = output_format(Path(out), None)
        query = self._query(k, users, options)
        return write_blocks(Path(out), self._recommender.recommend(query), form, raw)

    def similar(self, item: Id, k: int = 10, **options: Unpack[ItemOptions]) -> Rows:
        """Rows of item, rank, similar and score."""
        query = self._query(k, None, options)
        texts = as_known(item, self._recommender.item_index)
        return _rows([self._recommender.similar(texts[0] if len(texts) == 1 else str(item), query)])

    def _query(self, k: int, users: Ids | None, options: Mapping[str, Any]) -> Query:
        given = {key: own for key, own in options.items() if key in RuleOptions.model_fields}
        others = {key: own for key, own in options.items() if key not in given}
        rules, catalog = _rules(self._rules, given)
        return make_query(self._recommender, k, users, rules=rules, catalog=catalog, **others)


def load_model(
    model: File | Definition | None = None,
    *,
    code: Models = (),
    workers: int | None = None,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> Model:
    """Load a model by its name in the work directory, or from a saved model's folder.

    `code` names the own models whose custom scorers it may run.
    """
    name = str(Path(model).absolute()) if isinstance(model, PathLike) else model
    settings = _config(config, workdir, tune={"workers": workers})
    name_models(settings, _listed(code))
    settings, labels = name_models(settings, [] if name is None else [name])
    recommender = open_recommender(settings, _names(dataset), labels[0] if labels else None)
    return Model(recommender, settings.rules)


def recommend(
    model: File | Definition | None = None,
    users: Ids | None = None,
    k: int = 10,
    *,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **options: Unpack[ListOptions],
) -> Rows:
    """`load_model(...).recommend(...)` in one call."""
    loaded = load_model(model, dataset=dataset, workdir=workdir, config=config)
    return loaded.recommend(users, k, **options)


def _names(given: Names | None) -> list[str]:
    return [] if given is None else as_texts(given)


def _paths_or_frame(source: Any) -> tuple[list[str] | None, object | None]:
    sources = [source] if isinstance(source, str | PathLike) else source
    if isinstance(sources, list | tuple) and all(isinstance(s, str | PathLike) for s in sources):
        return list(map(fspath, sources)), None
    return None, source


def _rules(configured: RuleOptions, given: Mapping[str, Any]) -> tuple[RuleOptions, Any]:
    """The arguments on top of the config's rules; and the catalogue, if it is a frame."""
    catalog = given.get("catalog")
    frame = None if isinstance(catalog, str | PathLike) else catalog
    changes = {key: own for key, own in given.items() if own is not None and own is not frame}
    merged = configured.model_dump() | _plain(changes)
    return validated(RuleOptions, merged, "Bad argument"), frame


def _ruled(datasets: list[Dataset], settings: Config, given: Mapping[str, Any]) -> list[Dataset]:
    rules, catalog = _rules(settings.rules, given)
    return [under_rules(dataset, rules, catalog) for dataset in datasets]


def _axes(values: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    return {
        axis: _plain(list(own) if isinstance(own, Iterable) and type(own) is not str else [own])
        for axis, own in (values or {}).items()
    }


def _listed(models: Models) -> list[str | Definition]:
    given = list(models) if isinstance(models, Iterable) and type(models) is not str else [models]
    return [each if isinstance(each, Definition) else str(each) for each in given]


def _described(fits: list[Fit]) -> dict[str, dict[str, Any]]:
    return {
        fit.name: {"params": fit.params, "seeds": fit.seeds, "valid_score": fit.valid_score}
        for fit in fits
    }


def _config(path: File | None, workdir: File | None, **flags: Any) -> Config:
    given = _plain({"workdir": workdir, **flags})
    settings = load_config(Path(path) if path else None, given)
    if given.get("tune", {}).get("trials") and settings.tune.search != "tpe":
        raise UsageError('trials applies only to search="tpe"; add that, or leave it out.')
    return settings


def _plain(value: Any) -> Any:
    """The config is strict about types, and notebooks are full of paths and NumPy numbers."""
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(each) for each in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _rows(blocks: Iterable[Columns]) -> Rows:
    return [
        dict(zip(block, row, strict=True))
        for block in blocks
        for row in zip(*(column.tolist() for column in block.values()), strict=True)
    ]
