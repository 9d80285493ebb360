"""Finds the results and lists that newer data or later runs have made obsolete.

A stored table of results is current if it was made on the present version of the data.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toccf_cli import atomic
from toccf_cli.errors import UsageError
from toccf_cli.store import result_store
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import read_json
from toccf_cli.store.export_stamps import read_stamps, stamp_of
from toccf_cli.store.outside_lists import outside_folder
from toccf_cli.store.trial_store import PREFIX
from toccf_cli.store.workdir import check_name, visible

# Patterns of the files that are written along with each stored table, in its folder of results.
COMPANIONS = {
    "metrics": ["metrics.csv", "significance*.csv"],
    "tuning": ["tuning.csv"],
    "backtest": ["backtest*"],
}
SUFFIXES = {"test": "", "valid": "-valid"}  # of the folders that hold each part's exported files


def result_folders(dataset: Dataset) -> list[Path]:
    """Returns the folder of results without list rules, and then one for each set of rules."""
    root = dataset.folder / "results"
    return [root, *filter(Path.is_dir, visible(root / "rules"))]


def _current_table(dataset: Dataset, folder: Path, table: str) -> dict[str, Any]:
    """Returns a stored table's content, or {} if it is missing or was made on other data."""
    path = folder / "stored" / f"{table}.json"
    content = read_json(path) if path.exists() else {}
    return content if content.get("fingerprint") == dataset.fingerprint else {}


def backtest_views(dataset: Dataset) -> list[str]:
    """Returns the keys of the views that the current backtests were fitted on."""
    records = (_current_table(dataset, folder, "backtest") for folder in result_folders(dataset))
    return [key for record in records for key in record.get("views", ())]


def superseded_paths(dataset: Dataset) -> list[Path]:
    """Finds the results that later data or later runs have replaced."""
    without_rules, *rule_folders = result_folders(dataset)
    paths = [*_superseded_in(dataset, without_rules), *_superseded_backtest_lists(dataset)]
    for folder in rule_folders:
        if any(_current_table(dataset, folder, table) for table in COMPANIONS):
            paths += _superseded_in(dataset, folder)
        else:
            paths.append(folder)
    return list(dict.fromkeys(paths))


def _superseded_in(dataset: Dataset, folder: Path) -> Iterator[Path]:
    """Yields the obsolete tables and exported files in one folder of results."""
    for table, patterns in COMPANIONS.items():
        path = folder / "stored" / f"{table}.json"
        if path.exists() and not _current_table(dataset, folder, table):
            yield from (*(file for pattern in patterns for file in folder.glob(pattern)), path)
    if record := _current_table(dataset, folder, "backtest"):
        models = record["models"]
        yield from (path for path in visible(folder / "backtest-lists") if path.stem not in models)
    # A block is one model's rows of metrics.csv, for one part.
    blocks, stamps = (
        _current_table(dataset, folder, "metrics").get("blocks", ()),
        read_stamps(folder),
    )
    for split, suffix in SUFFIXES.items():
        scored = {b["model"]: stamp_of(dataset, b) for b in blocks if b["split"] == split}
        for export in (f"{kind}{suffix}" for kind in ("users", "lists", "trec")):
            # A stamp hashes the data and the fit behind a file. A file without one is kept for as
            # long as its model has scores.
            kept = {
                name
                for name, stamp in scored.items()
                if stamps.get(f"{export}/{name}", stamp) == stamp
            }
            yield from _files_of_other_models(folder / export, kept)


def _files_of_other_models(export: Path, models: set[str]) -> list[Path]:
    """Finds the exported files of models not in `models`, or the folder if it has only those."""
    files = [path for end in ("csv", "run", "parquet") for path in export.rglob(f"[!.]*.{end}")]
    others = [path for path in files if path.stem not in models]
    return [export] if others and others == files else others


def _superseded_backtest_lists(dataset: Dataset) -> list[Path]:
    """Finds the cached lists whose view no current backtest was fitted on."""
    records = [_current_table(dataset, folder, "backtest") for folder in result_folders(dataset)]
    root, view_prefixes = (
        dataset.folder / "backtest",
        tuple(key[:PREFIX] for key in backtest_views(dataset)),
    )
    if not any(records):
        return [root] if root.exists() else []
    return [path for path in visible(root / "lists") if not path.name.startswith(view_prefixes)]


def outside_names(dataset: Dataset) -> list[str]:
    """Returns the names under which other tools' lists are stored."""
    folders = (outside_folder(dataset, on) for on in ("valid", "test"))
    return sorted({path.stem for folder in folders for path in visible(folder)})


def drop_outside(datasets: list[Dataset], names: list[str], raw: bool) -> None:
    """Deletes other tools' stored lists, and their scores in the results without list rules.

    With `raw`, cells that look like formulas are not escaped when metrics.csv is rewritten.
    """
    stored = {name for dataset in datasets for name in outside_names(dataset)}
    for name in (name for name in names if check_name(name, "list") not in stored):
        raise UsageError(
            f"--drop-lists: no lists are stored as {name!r}; "
            + (f"choose from {', '.join(sorted(stored))}." if stored else "leave it out.")
        )
    for dataset in datasets:
        with dataset.lock_if_unchanged():
            for name in set(names).intersection(outside_names(dataset)):
                result_store.drop_outside_scores(dataset, name, raw)
                for on in ("valid", "test"):
                    atomic.delete(outside_folder(dataset, on) / f"{name}.npz")
