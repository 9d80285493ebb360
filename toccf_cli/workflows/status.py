"""What a work directory holds, and what in it is stale."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from toccf_cli import atomic
from toccf_cli.config.choices import table_order
from toccf_cli.store import result_store as results
from toccf_cli.store.encoding import read_arrays, read_json
from toccf_cli.store.saved_models import SavedModel, saved_models
from toccf_cli.store.trial_store import size_and_time
from toccf_cli.store.workdir import Dataset, visible

# What is written along with each stored table, below the data set's folder.
COMPANIONS = {
    "metrics": [
        "results/metrics.csv",
        "results/significance*.csv",
        "results/users*",
    ],
    "tuning": ["results/tuning.csv"],
    "backtest": ["results/backtest.csv", "backtest"],
}


@dataclass(frozen=True)
class ModelStatus:
    name: str
    fit: str
    final: str
    finished: int
    missing: int
    results: str
    size: int


def model_statuses(dataset: Dataset) -> list[ModelStatus]:
    saved, finals = saved_models(dataset), saved_models(dataset, final=True)
    finished = {path.stem for path in visible(dataset.folder / "trials")}
    plans = {path.stem: read_json(path) for path in _plan_files(dataset)}
    planned = {
        n: set(p["trials"]) for n, p in plans.items() if p["fingerprint"] == dataset.fingerprint
    }
    blocks = results.read_blocks(dataset, "metrics")
    kinds: dict[str, str] = {b["model"]: b["kind"] for b in blocks} | {
        n: m.fit.kind for n, m in (finals | saved).items()
    }
    statuses = []
    for name in sorted({*kinds, *planned}, key=lambda n: table_order(n, kinds.get(n) or n)):
        model, final, trials = saved.get(name), finals.get(name), planned.get(name, set())
        scored = [_scored(block, model, dataset) for block in blocks if block["model"] == name]
        statuses.append(
            ModelStatus(
                name=name,
                fit=_state(model, dataset, "tuned" if model and model.fit.search else "trained"),
                final=_state(final, dataset, "yes"),
                finished=len(trials & finished),
                missing=len(trials - finished),
                results=", ".join(scored) or "-",
                size=size_of(each.folder for each in (model, final) if each),
            )
        )
    return statuses


def _state(model: SavedModel | None, dataset: Dataset, if_current: str) -> str:
    return "-" if model is None else if_current if model.is_current(dataset) else "stale"


def _scored(block: results.Row, model: SavedModel | None, dataset: Dataset) -> str:
    scored = block["fit"]
    refitted = (
        model is not None
        and model.is_current(dataset)
        and (scored["params"] != model.fit.params or scored["seeds"] not in ([], model.fit.seeds))
    )
    return f"{block['split']} (stale)" if refitted else str(block["split"])


def _plan_files(dataset: Dataset) -> list[Path]:
    return [path for path in visible(dataset.folder / "searches") if path.is_file()]


def stale_paths(dataset: Dataset) -> list[Path]:
    """What belongs to another version of the data."""
    folder, version = dataset.folder, dataset.fingerprint
    models = [*saved_models(dataset).values(), *saved_models(dataset, final=True).values()]
    stale = [model.folder for model in models if not model.is_current(dataset)]
    for cache in ("trials", "checkpoints", "searches/tpe"):
        stale += [path for path in visible(folder / cache) if not path.name.startswith(version[:8])]
    stale += [path for path in _plan_files(dataset) if read_json(path)["fingerprint"] != version]
    for table, patterns in COMPANIONS.items():
        path = results.store_path(dataset, table)
        if path.exists() and read_json(path)["fingerprint"] != version:
            stale += [*(found for pattern in patterns for found in folder.glob(pattern)), path]
    outside = [path for part in dataset.results.glob("stored/lists-*") for path in visible(part)]
    return stale + [path for path in outside if str(read_arrays(path)["fingerprint"]) != version]


def prune(dataset: Dataset) -> int:
    """Delete what is stale, and return its size."""
    with dataset.unchanged():
        paths = stale_paths(dataset)
        size = size_of(paths)
        for path in paths:
            atomic.delete(path)
    return size


def size_of(paths: Iterable[Path]) -> int:
    size = 0
    for path in paths:
        # Unlike a glob, a walk passes over folders that a running command deletes meanwhile.
        below = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
        size += sum(size_and_time(file)[0] for file in (below if path.is_dir() else [path]))
    return size
