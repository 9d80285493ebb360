"""What a work directory holds, and what in it is stale."""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from toccf_cli.experiment import results
from toccf_cli.experiment.saved import SavedModel, saved_models
from toccf_cli.experiment.selection import table_order
from toccf_cli.experiment.stored import read_json
from toccf_cli.experiment.workdir import Dataset, visible

ABANDONED_SECONDS = 24 * 3600  # a younger scratch file may belong to a running command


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
    kinds = {b["model"]: b["kind"] for b in blocks} | {
        n: m.fit.kind for n, m in (finals | saved).items()
    }
    statuses = []
    for name in sorted({*kinds, *planned}, key=lambda n: table_order(n, kinds.get(n, n))):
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
    """What belongs to another version of the data, and what killed commands left long ago."""
    folder, version = dataset.folder, dataset.fingerprint
    models = [*saved_models(dataset).values(), *saved_models(dataset, final=True).values()]
    stale = [model.folder for model in models if not model.is_current(dataset)]
    for cache in ("trials", "checkpoints", "searches/tpe"):
        stale += [path for path in visible(folder / cache) if not path.name.startswith(version[:8])]
    stale += [path for path in _plan_files(dataset) if read_json(path)["fingerprint"] != version]
    for table, beside in (("metrics", []), ("tuning", []), ("backtest", [folder / "backtest"])):
        path = results.store_path(dataset, table)
        if path.exists() and read_json(path)["fingerprint"] != version:
            stale += [path, dataset.results / f"{table}.csv", *beside]
    abandoned = time.time() - ABANDONED_SECONDS
    return stale + [path for path in folder.rglob(".tmp-*") if _stat(path)[1] < abandoned]


def prune(dataset: Dataset) -> int:
    """Delete what is stale, and return its size."""
    with dataset.unchanged():
        paths = stale_paths(dataset)
        size = size_of(paths)
        for path in paths:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    return size


def size_of(paths: Iterable[Path]) -> int:
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sum(_stat(file)[0] for file in files if file.is_file())


def _stat(path: Path) -> tuple[int, float]:
    """Size and time of a file that a running command may delete at any moment."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return 0, time.time()
    return stat.st_size, stat.st_mtime
