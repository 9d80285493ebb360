"""The Python API: the same functions as the commands, with the flags as arguments."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

from toccf_cli.experiment import evaluate as evaluating
from toccf_cli.experiment import prepare as preparing
from toccf_cli.experiment import recommend as recommending
from toccf_cli.experiment import train as training
from toccf_cli.experiment import tune as tuning
from toccf_cli.experiment.config import Config, load_config
from toccf_cli.experiment.recommender import Columns, Recommender
from toccf_cli.experiment.selection import Request
from toccf_cli.experiment.workdir import open_dataset

File = str | PathLike[str]
Names = str | Sequence[str]
Rows = list[dict[str, Any]]


def prepare(
    name: str | None = None,
    source: object = None,
    *,
    workdir: File | None = None,
    config: File | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Prepare a data set, and return its manifest.

    `source` is a path, a list of paths, or a pandas or Polars frame. `options` are the config's
    `data` keys, with `as_` for `as`.
    """
    sources = [source] if isinstance(source, str | PathLike) else source
    frame = None if isinstance(sources, list | tuple) else sources
    data = {
        key.rstrip("_"): fspath(v) if isinstance(v, PathLike) else v for key, v in options.items()
    }
    if isinstance(sources, list | tuple):
        data["from"] = [fspath(path) for path in sources]
    dataset = preparing.prepare(_config(config, workdir, data={"name": name, **data}), frame)
    return dataset.manifest.model_dump(by_alias=True)


def train(
    models: Names = (),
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
    """Fit and save models, and return each one's parameters. `params` is `--set`."""
    settings = _config(config, workdir, seed=seed, seeds=seeds, tune={"workers": workers})
    request = Request(_names(models), params or {}, force=force)
    fits = training.train(open_dataset(settings, dataset), settings, request, final)
    return {fit.name: fit.params for fit in fits}


def tune(
    models: Names = (),
    *,
    grid: Names = (),
    values: Mapping[str, Iterable[Any]] | None = None,
    params: Mapping[str, Any] | None = None,
    metric: str | None = None,
    search: Literal["grid", "tpe"] | None = None,
    trials: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> dict[str, dict[str, Any]]:
    """Choose parameters on `valid`, save the winners, and return each one's parameters."""
    how = {"metric": metric, "search": search, "trials": trials}
    where = {"workers": workers, "scheduler": scheduler}
    settings = _config(config, workdir, seed=seed, seeds=seeds, tune=how | where)
    axes = {axis: list(own) for axis, own in (values or {}).items()}
    request = Request(_names(models), params or {}, _names(grid), axes, force)
    fits = tuning.tune(open_dataset(settings, dataset), settings, request)
    return {fit.name: fit.params for fit in fits}


def evaluate(
    models: Names = (),
    *,
    k: int | Sequence[int] | None = None,
    on: Literal["test", "valid"] | None = None,
    baseline: str | None = None,
    lists: Mapping[str, File] | None = None,
    save_lists: bool | None = None,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> Rows:
    """Score the fitted models, and return their rows of metrics.csv."""
    options = {
        "k": list(k) if isinstance(k, Sequence) else k,
        "on": on,
        "baseline": baseline,
        "lists": lists and {name: fspath(path) for name, path in lists.items()},
        "save_lists": save_lists,
    }
    settings = _config(config, workdir, evaluate=options)
    return evaluating.evaluate(open_dataset(settings, dataset), settings, _names(models))[1]


class Model:
    """A fitted model in memory, from `load_model`."""

    def __init__(self, recommender: Recommender) -> None:
        self._recommender = recommender
        self.name = recommender.name

    def recommend(
        self,
        users: Names | None = None,
        k: int = 10,
        *,
        history: File | Mapping[str, Iterable[str]] | None = None,
        cold: bool = False,
        allow: File | Iterable[str] | None = None,
        deny: File | Iterable[str] | None = None,
        titles: File | Mapping[str, str] | None = None,
        explain: bool = False,
    ) -> Rows:
        """Rows of user, rank, item and score. `history` is a file, or each user's items."""
        query = recommending.make_query(
            self._recommender,
            k=k,
            users=None if users is None else _names(users),
            history=history,
            cold=cold,
            allow=allow,
            deny=deny,
            titles=titles,
            explain=explain,
        )
        return _rows(self._recommender.recommend(query))

    def similar(
        self, item: str, k: int = 10, *, titles: File | Mapping[str, str] | None = None
    ) -> Rows:
        """Rows of item, rank, similar and score."""
        query = recommending.make_query(self._recommender, k=k, titles=titles)
        return _rows([self._recommender.similar(str(item), query)])


def load_model(
    model: File | None = None,
    *,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
) -> Model:
    """Load a model by its name in the work directory, or from a saved model's folder."""
    name = str(Path(model).absolute()) if isinstance(model, PathLike) else model
    return Model(recommending.open_recommender(_config(config, workdir), dataset, name))


def recommend(
    model: File | None = None,
    users: Names | None = None,
    k: int = 10,
    *,
    dataset: str | None = None,
    workdir: File | None = None,
    config: File | None = None,
    **options: Any,
) -> Rows:
    """`load_model(...).recommend(...)` in one call."""
    loaded = load_model(model, dataset=dataset, workdir=workdir, config=config)
    return loaded.recommend(users, k, **options)


def _config(path: File | None, workdir: File | None, **flags: Any) -> Config:
    return load_config(
        Path(path) if path else None, {"workdir": workdir and fspath(workdir), **flags}
    )


def _names(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]


def _rows(blocks: Iterable[Columns]) -> Rows:
    return [
        dict(zip(block, row, strict=True))
        for block in blocks
        for row in recommending.rows_of(block)
    ]
