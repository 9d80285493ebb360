"""Find the model to recommend with, and write its lists."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from toccf_cli import atomic
from toccf_cli.data.options import DataOptions
from toccf_cli.data.side_files import read_events, read_ids, read_titles, write_parquet
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.experiment.config import Config
from toccf_cli.experiment.recommender import Columns, Events, Query, Recommender
from toccf_cli.experiment.saved import MANIFEST, SavedModel, current_models, saved_models
from toccf_cli.experiment.selection import choose
from toccf_cli.experiment.workdir import Dataset, open_dataset
from toccf_cli.experiment.workers import core_count
from toccf_cli.spreadsheet import write_csv

log = logging.getLogger(__name__)

File = str | PathLike[str]

FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
FITTED_ON = {
    "everything": "the final model, fitted on every event",
    "refit": "the evaluated model, fitted on train and valid; `train --final` adds the rest",
    "train": "the evaluated model, fitted on train only; `train --final` adds the rest",
}


def open_recommender(config: Config, dataset_name: str | None, model: str | None) -> Recommender:
    """`model` is a name in the work directory or, with a slash in it, a saved model's folder."""
    if model is not None and Path(model).name != model:
        if not (Path(model) / MANIFEST).exists():
            raise ToccfError(f"{model} has no {MANIFEST}; give the folder of a saved model.")
        return _load(SavedModel.open(Path(model)), config)
    dataset = open_dataset(config, dataset_name)
    with dataset.unchanged():
        evaluated, finals = current_models(dataset), current_models(dataset, final=True)
        name = model or _best_name(finals or evaluated)
        if (
            name in finals
            and name in evaluated
            and finals[name].fit.params != evaluated[name].fit.params
        ):
            log.warning("The final %s has other parameters than its latest fit.", name)
        if saved := finals.get(name) or evaluated.get(name):
            return _load(saved, config)
    return _baseline(dataset, config, name)


def _best_name(models: dict[str, SavedModel]) -> str:
    if not models:
        raise ToccfError("No model is fitted yet; run `toccf tune` or `toccf train` first.")
    tuned = [model.fit for model in models.values() if model.fit.valid_score is not None]
    if len(models) == 1:
        return next(iter(models))
    if len({fit.search["metric"] for fit in tuned}) != 1:
        raise UsageError(f"There are several fitted models ({', '.join(models)}); choose with -m.")
    best = max(tuned, key=lambda fit: fit.valid_score or 0)
    log.info("Of the tuned models, %s has the best %s on valid.", best.name, best.search["metric"])
    return best.name


def _load(saved: SavedModel, config: Config) -> Recommender:
    fit, record = saved.fit, saved.record
    scorer, history = saved.scorer(fit.seeds[0]).for_serving(), saved.history()
    synthetic = " (synthetic data)" if record.get("synthetic") else ""
    log.info("Using %s%s: %s.", fit.name, synthetic, FITTED_ON[record["basis"]])
    keep_seen = record["data"].get("repeats") == "keep"
    return Recommender(
        fit.name, scorer, history, keep_seen, record["data"], core_count(config.tune)
    )


def _baseline(dataset: Dataset, config: Config, name: str) -> Recommender:
    from toccf_cli.experiment.scoring import fit_baselines  # seldom needed, and slow to import

    saved = saved_models(dataset) | saved_models(dataset, final=True)
    choice = choose(name, config, {known: model.fit.kind for known, model in saved.items()})
    if not choice.quick:
        why = "fitted on another version of the data" if name in saved else "not fitted yet"
        raise ToccfError(f"{name} was {why}; run `toccf tune -m {name}` or `toccf train` first.")
    ((_, (scorer,)),) = fit_baselines(dataset, config, [choice], "everything")
    log.info("Using %s: fitted just now on every event.", name)
    options = dataset.manifest.options.model_dump(by_alias=True, exclude_defaults=True)
    events, threads = dataset.events("everything"), core_count(config.tune)
    return Recommender(name, scorer.for_serving(), events, dataset.keeps_repeats, options, threads)


def make_query(
    recommender: Recommender,
    *,
    k: int,
    users: Sequence[str] | None = None,
    history: File | Mapping[str, Iterable[str]] | None = None,
    cold: bool = False,
    allow: File | Iterable[str] | None = None,
    deny: File | Iterable[str] | None = None,
    titles: File | Mapping[str, str] | None = None,
    explain: bool = False,
) -> Query:
    """Reads whichever arguments are files."""
    if k < 1:
        raise UsageError(f"k is {k}; ask for at least one item.")
    if cold and (users is not None or history is not None):
        raise UsageError("--cold is for a user with no history; leave out --user and --history.")
    return Query(
        k=k,
        users=users,
        history=None if history is None else _events(history, recommender),
        cold=cold,
        allow=None if allow is None else _ids(allow),
        deny=() if deny is None else _ids(deny),
        titles=read_titles(fspath(titles)) if isinstance(titles, str | PathLike) else titles,
        explain=explain,
    )


def _events(history: File | Mapping[str, Iterable[str]], recommender: Recommender) -> Events:
    if isinstance(history, str | PathLike):
        like = DataOptions.model_validate(recommender.data_options)
        return Events(*read_events([fspath(history)], like))
    pairs = [(str(user), str(item)) for user, items in history.items() for item in items]
    users, items = np.array(pairs, object).reshape(-1, 2).T
    return Events(users, items, None)


def _ids(items: File | Iterable[str]) -> list[str]:
    return read_ids(fspath(items)) if isinstance(items, str | PathLike) else [*map(str, items)]


def output_format(out: Path | None, asked: str | None) -> str:
    if out is None and asked == "parquet":
        raise UsageError("Parquet cannot go to standard output; give --out FILE.")
    if out is not None and asked is None and out.suffix.lower() not in FORMATS:
        raise UsageError(f"--out {out} should end in {', '.join(FORMATS)}; or give --format.")
    return asked or (FORMATS[out.suffix.lower()] if out else "csv")


def write_file(path: Path, blocks: Iterable[Columns], form: str, raw: bool) -> None:
    with atomic.replacing(path) as scratch:
        if form == "parquet":
            write_parquet(scratch, blocks)
        else:
            with scratch.open("w", encoding="utf-8", newline="") as file:
                write_stream(file, blocks, form, raw)


def write_stream(out: TextIO, blocks: Iterable[Columns], form: str, raw: bool) -> None:
    blocks = iter(blocks)
    first = next(blocks)
    rows = chain.from_iterable(map(rows_of, chain([first], blocks)))
    if form == "csv":
        write_csv(out, list(first), rows, raw)
    else:
        for row in rows:
            out.write(json.dumps(dict(zip(first, row, strict=True)), ensure_ascii=False) + "\n")


def rows_of(block: Columns) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.tolist() for column in block.values()), strict=True)
