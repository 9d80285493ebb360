"""Offers the commands that work on a data set as Python functions.

An argument means what the command's flag of the same name does, and overrides the `config` file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Unpack

from toccf_cli.api.arguments import (
    Metrics,
    Models,
    Names,
    Objective,
    Rows,
    RuleArguments,
    as_axes,
    as_metrics,
    as_models,
    as_names,
    checked,
    config_from,
    files_and_frames,
    paths_or_frame,
    plain,
    rules_of,
    with_list_rules,
)
from toccf_cli.config.loading import load_named_plugins
from toccf_cli.config.model_specs import Request
from toccf_cli.config.schema import RuleOptions
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.frames import Frame
from toccf_cli.data.read.side_tables import Source
from toccf_cli.errors import UsageError
from toccf_cli.garbage import fewer_collections
from toccf_cli.store.backtests import PERIOD_COLUMNS, backtest_rows
from toccf_cli.store.choices import Choice
from toccf_cli.store.result_store import METRIC_COLUMNS, columns_of
from toccf_cli.store.workdir import find_workdir
from toccf_cli.workflows import backtest as backtesting
from toccf_cli.workflows import evaluate as evaluating
from toccf_cli.workflows import forget as forgetting
from toccf_cli.workflows import prepare as preparing
from toccf_cli.workflows import refresh as refreshing
from toccf_cli.workflows import report as reporting
from toccf_cli.workflows import sweep as sweeping
from toccf_cli.workflows import train as training
from toccf_cli.workflows import tune as tuning
from toccf_cli.workflows.datasets import open_dataset, open_datasets, open_to_score
from toccf_cli.workflows.export import export_recbole
from toccf_cli.workflows.given_ids import File, Ids, as_texts


@checked([*DataOptions.model_fields, "as", "from"])
def prepare(
    name: str | None = None,
    source: File | Sequence[File] | Frame | None = None,
    *,
    workdir: File | None = None,
    config: File | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Prepares a data set, and returns its manifest.

    `source` is a path or URL, a list of them, or a pandas or Polars frame. `options` are the
    config's `data` keys, with `as_` for `as`. Among them, `catalog` may be a frame too.
    """
    paths, frame = paths_or_frame(source)
    data = {key.rstrip("_"): value for key, value in options.items()}
    if paths is not None:
        data["from"] = paths
    catalog = data.pop("catalog") if hasattr(data.get("catalog"), "columns") else None
    settings = config_from(config, workdir, data={"name": name, **data})
    if len(settings.data) > 1:
        raise UsageError("The config has several data sets; name the one to prepare.")
    dataset = preparing.prepare(settings.data[0], find_workdir(settings.workdir), frame, catalog)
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
    """Fits and saves models, and returns each one's parameters, seeds and score on `valid`.

    The result is keyed by the models' names. `params` fixes parameters, as `--set` does. `final`
    fits on every event, which makes the "final models" that `recommend` and `refresh` use.
    """
    settings = config_from(config, workdir, seed=seed, seeds=seeds, tune={"workers": workers})
    settings, names = load_named_plugins(settings, as_models(models), params or {})
    request = Request(names, plain(params or {}), force=force)
    choices = training.train(open_dataset(settings, as_names(dataset)), settings, request, final)
    return _describe_choices(choices)


def tune(
    models: Models = (),
    *,
    grid: Names = (),
    values: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    metric: Objective | None = None,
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
    """Chooses parameters on `valid`, saves the winners, and describes them as `train` does.

    `grid` names the parameters to search, `values` gives the values to try for some, and `params`
    fixes others. Under a horizon, `periods` is how many periods the scores are pooled over.
    """
    searching = {"metric": metric, "search": search, "trials": trials, "periods": periods}
    execution = {"workers": workers, "scheduler": scheduler}
    settings = config_from(config, workdir, seed=seed, seeds=seeds, tune=searching | execution)
    settings, names = load_named_plugins(settings, as_models(models), params or {})
    request = Request(names, plain(params or {}), as_texts(grid), as_axes(values), force)
    choices = tuning.tune(open_dataset(settings, as_names(dataset)), settings, request)
    return _describe_choices(choices)


@checked(RuleOptions.model_fields)
def evaluate(
    models: Models = (),
    *,
    k: int | Sequence[int] | None = None,
    on: Literal["test", "valid"] | None = None,
    metrics: Metrics = (),
    baseline: str | None = None,
    lists: Mapping[str, File | Frame] | None = None,
    save_lists: bool | None = None,
    dataset: Names | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **rules: Unpack[RuleArguments],
) -> Rows:
    """Scores the fitted models, and returns their rows of metrics.csv.

    `metrics` names what to measure besides the standard metrics, such as "new-recall". `on` is
    the part to score on, and `lists` holds other tools' lists by name.
    """
    files, frames = files_and_frames(lists)
    options = {
        "k": k,
        "on": on,
        "metric": as_metrics(metrics),
        "baseline": baseline,
        "lists": files,
        "save_lists": save_lists,
    }
    settings, names = load_named_plugins(
        config_from(config, workdir, evaluate=options), as_models(models)
    )
    datasets, settings = with_list_rules(
        open_to_score(settings, as_names(dataset)), settings, rules
    )
    scored = [evaluating.evaluate(opened, settings, names, frames=frames) for opened in datasets]
    rows = [row for _, dataset_rows in scored for row in dataset_rows]
    return [{column: row[column] for column in columns_of(METRIC_COLUMNS, rows)} for row in rows]


@checked(RuleOptions.model_fields)
def table(
    models: Models = (),
    *,
    format: Literal["table", "markdown", "latex"] = "markdown",
    k: int | Sequence[int] | None = None,
    on: Literal["test", "valid"] | None = None,
    metrics: Metrics = (),
    group: Names | None = None,
    baseline: str | None = None,
    lists: Mapping[str, File | Frame] | None = None,
    layout: Literal["long", "wide"] | None = None,
    gain_of: str | None = None,
    names: Mapping[str, str] | None = None,
    caption: str | None = None,
    label: str | None = None,
    dataset: Names | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **rules: Unpack[RuleArguments],
) -> str:
    """Scores the fitted models, and returns the text that `toccf evaluate --format` prints.

    The wide layout shows how much the model `gain_of` gains over the best of the others. `group`
    names the groups of users to show, `names` maps names to the text shown for them, and `label` is
    the table's label in LaTeX.
    """
    if format not in ("table", "markdown", "latex"):
        raise UsageError(f"format is {format!r}; choose from 'markdown', 'latex' and 'table'.")
    files, frames = files_and_frames(lists)
    scoring = {"k": k, "on": on, "metric": as_metrics(metrics), "baseline": baseline}
    shape = {"format": format, "group": group, "layout": layout, "gain_of": gain_of}
    wording = {"names": names, "caption": caption, "label": label}
    settings = config_from(config, workdir, evaluate=scoring | shape | wording | {"lists": files})
    if gain_of and settings.evaluate.layout != "wide":
        raise UsageError('gain_of applies only to layout="wide"; add that, or leave it out.')
    settings, labels = load_named_plugins(settings, as_models(models))
    datasets, settings = with_list_rules(
        open_to_score(settings, as_names(dataset)), settings, rules
    )
    scored = [
        evaluating.evaluate(opened, settings, labels, frames=frames)[0] for opened in datasets
    ]
    return evaluating.tables_text(scored, settings.evaluate)


def paired_tests(
    models: Models = (),
    *,
    k: int | Sequence[int] | None = None,
    on: Literal["test", "valid"] | None = None,
    metrics: Metrics = (),
    baseline: str | None = None,
    dataset: Names | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> Rows:
    """Scores the fitted models, and returns their rows of significance.csv."""
    options = {"k": k, "on": on, "metric": as_metrics(metrics), "baseline": baseline}
    settings = config_from(config, workdir, evaluate=options)
    settings, names = load_named_plugins(settings, as_models(models))
    rows = []
    datasets, settings = with_list_rules(open_to_score(settings, as_names(dataset)), settings, {})
    for opened in datasets:
        evaluation, _ = evaluating.evaluate(opened, settings, names)
        rows += evaluating.significance_rows(opened, evaluation)
    return rows


@checked(RuleOptions.model_fields)
@fewer_collections()
def backtest(
    models: Models = (),
    *,
    horizon: str | None = None,
    folds: int | None = None,
    stale: int | None = None,
    tune_until: str | None = None,
    cuts: Names | None = None,
    grid: Names = (),
    values: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    metric: Objective | None = None,
    search: Literal["grid", "tpe"] | None = None,
    trials: int | None = None,
    periods: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    k: int | Sequence[int] | None = None,
    metrics: Metrics = (),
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
    """Runs a backtest, and returns its rows: `periods`, the pooled `summary`, and paired `tests`.

    `metric` is the objective of tuning, and `metrics` names further ones to measure. `folds`
    periods are scored, and `periods` are tuned on. `stale=N` also scores fits 1 to N periods old.
    """
    schedule = {"horizon": horizon, "folds": folds, "stale": stale, "tune_until": tune_until}
    measured = {"k": k, "metric": as_metrics(metrics)}
    searching = {"metric": metric, "search": search, "trials": trials, "periods": periods}
    sections = {
        "tune": searching | {"workers": workers, "scheduler": scheduler},
        "backtest": schedule | {"cuts": cuts},
        "evaluate": measured | {"baseline": baseline, "save_lists": save_lists},
    }
    settings = config_from(config, workdir, seed=seed, seeds=seeds, **sections)
    settings, names = load_named_plugins(settings, as_models(models), params or {})
    request = Request(names, plain(params or {}), as_texts(grid), as_axes(values), force)
    tables: dict[str, Rows] = {"periods": [], "summary": [], "tests": []}
    datasets, settings = with_list_rules(
        open_datasets(settings, as_names(dataset)), settings, rules
    )
    for opened in datasets:
        rows = backtest_rows(opened, backtesting.backtest(opened, settings, request))
        columns = columns_of(PERIOD_COLUMNS, rows["periods"])
        rows["periods"] = [{key: row[key] for key in columns} for row in rows["periods"]]
        tables = {name: tables[name] + rows[name] for name in tables}
    return tables


def sweep(
    model: Models = (),
    values: Mapping[str, Any] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    on: Literal["valid", "test"] | None = None,
    k: int | Sequence[int] | None = None,
    metrics: Metrics = (),
    seed: int | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> Rows:
    """Scores a model at the `values` of one or two parameters, and returns its CSV file's rows."""
    sections = {
        "sweep": {"on": on},
        "evaluate": {"k": k, "metric": as_metrics(metrics)},
        "tune": {"workers": workers, "scheduler": scheduler},
    }
    settings = config_from(config, workdir, seed=seed, seeds=seeds, **sections)
    settings, names = load_named_plugins(settings, as_models(model), params or {})
    request = Request(names, plain(params or {}), values=as_axes(values), force=force)
    (opened,), settings = with_list_rules([open_dataset(settings, as_names(dataset))], settings, {})
    return sweeping.sweep_rows(opened, sweeping.sweep(opened, settings, request))


@checked(RuleOptions.model_fields)
def report(
    models: Models = (),
    *,
    out: File | None = None,
    title_column: str | None = None,
    k: int | Sequence[int] | None = None,
    on: Literal["test", "valid"] | None = None,
    metrics: Metrics = (),
    baseline: str | None = None,
    lists: Mapping[str, File | Frame] | None = None,
    dataset: Names | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **rules: Unpack[RuleArguments],
) -> Path:
    """Writes the HTML report, and returns its path."""
    files, frames = files_and_frames(lists)
    options = {
        "k": k,
        "on": on,
        "metric": as_metrics(metrics),
        "baseline": baseline,
        "lists": files,
    }
    settings, names = load_named_plugins(
        config_from(config, workdir, evaluate=options), as_models(models)
    )
    rule_arguments = {**rules, "title_column": title_column}
    datasets, settings = with_list_rules(
        open_to_score(settings, as_names(dataset)), settings, rule_arguments
    )
    path, catalog = Path(out) if out else None, rules_of(settings.rules, rules)[1].get("catalog")
    return reporting.report(datasets, settings, names, path, catalog, frames)[0]


@checked(RuleOptions.model_fields)
def refresh(
    source: File | Sequence[File] | Frame | None = None,
    *,
    code: Models = (),
    retune: bool = False,
    metric: Objective | None = None,
    rollback: bool = False,
    force: bool | Names = False,
    table: str | None = None,
    query: str | None = None,
    k: int | Sequence[int] | None = None,
    baseline: str | None = None,
    workers: int | None = None,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **rules: Unpack[RuleArguments],
) -> dict[str, Any]:
    """Reads the sources again and replaces the final models. Returns what `--format json` prints.

    `force` names the checks of the new data to override; True overrides them all. `code` names your
    own models, as in `load_model`. `table` or `query` selects the log in a database.
    """
    if rollback and (retune or source is not None or table or query):
        raise UsageError("A rollback reads and fits nothing; leave out source and retune.")
    scoring = {"k": k, "baseline": baseline}
    settings = config_from(
        config, workdir, evaluate=scoring, tune={"workers": workers, "metric": metric}
    )
    settings, _ = load_named_plugins(settings, as_models(code))
    opened = open_dataset(settings, as_names(dataset))
    if rollback:
        return refreshing.roll_back(opened, bool(force)).as_dict()
    paths, frame = paths_or_frame(source)
    checks = ",".join(["all"] if force is True else as_names(force or None))
    forced = [name.strip() for name in checks.split(",") if name]
    request = refreshing.RefreshRequest(paths or (), frame, Request() if retune else None, forced)
    (served,), settings = with_list_rules([opened], settings, rules)
    catalog: Source | None = rules.get("catalog")
    if isinstance(catalog, str | PathLike):
        catalog = settings.rules.catalog_source()
    request = replace(request, catalog=catalog, table=table, query=query)
    return refreshing.refresh(served, settings, request).as_dict()


def export(
    out: File,
    *,
    format: Literal["recbole"] = "recbole",
    max_history: int = 50,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> Path:
    """Writes the split for another library, and returns the folder of its files.

    Each row for a sequential model holds up to `max_history` earlier events.
    """
    if format != "recbole":
        raise UsageError(f"format is {format!r}, but the only one is 'recbole'.")
    opened = open_dataset(config_from(config, workdir), as_names(dataset))
    return export_recbole(opened, Path(out), plain(max_history))


def forget(
    users: Ids = (),
    *,
    file: File | Frame | None = None,
    encoding: str | None = None,
    code: Models = (),
    workers: int | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> dict[str, dict[str, Any]]:
    """Erases users from the work directory, and returns what was done to each data set.

    `users` is an ID or a collection of IDs. `file` holds more IDs, as with `--users`. `code` names
    your own models, so that their final fits can be made again.
    """
    if isinstance(users, PathLike):
        raise UsageError("users holds IDs; pass a file of them as file=.")
    settings = config_from(config, workdir, tune={"workers": workers}, rules={"encoding": encoding})
    settings, _ = load_named_plugins(settings, as_models(code))
    erased = forgetting.forget(settings, as_texts(users), file)
    return {
        name: vars(outcome) | {"refitted": [*outcome.refitted]} for name, outcome in erased.items()
    }


def _describe_choices(choices: list[Choice]) -> dict[str, dict[str, Any]]:
    return {
        choice.name: {
            "params": choice.params,
            "seeds": choice.seeds,
            "valid_score": choice.valid_score,
        }
        for choice in choices
    }
