"""Describes what a work directory holds, and finds and prunes what is stale.

Something is stale if it was made on another version of the data or of a model's code, or if a
later run has replaced it. A final fit is one on every event, and an evaluated fit is one that
`evaluate` scores. Outside lists are those that other tools made.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from toccf_cli import atomic
from toccf_cli.models.registry import table_order
from toccf_cli.models.settings import with_defaults
from toccf_cli.store import generations, result_store
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged, read_json
from toccf_cli.store.outside_lists import outside_folder, read_outside
from toccf_cli.store.saved_models import SavedModel, saved_models
from toccf_cli.store.trial_store import PREFIX, SHARED, TrialStore
from toccf_cli.store.workdir import size_and_time, visible
from toccf_cli.workflows.superseded import backtest_views, outside_names, superseded_paths


@dataclass(frozen=True)
class ModelStatus:
    """Holds one row of the table that `toccf status` prints."""

    name: str
    fit: str  # the evaluated fit: "tuned", "trained", "stale" or "-"
    final: str  # the final fit: "yes", "stale" or "-"
    finished: int  # how many of its search's trials are done
    missing: int  # how many are still to run
    results: str  # the parts that it was scored on
    size: int  # in bytes


def describe(dataset: Dataset) -> dict[str, Any]:
    """Describes a data set's folder as plain data, with sizes in bytes."""
    manifest, folder = dataset.manifest, dataset.folder
    with dataset.lock_if_unchanged():
        models, stale = model_statuses(dataset), stale_paths(dataset)
    return {
        "dataset": dataset.name,
        "split": manifest.options.split or "given",
        "synthetic": manifest.synthetic,
        "fingerprint": dataset.fingerprint,
        "pairs": {name: part.pairs for name, part in manifest.parts.items()},
        "models": [asdict(model) for model in models],
        "outside_lists": outside_names(dataset),
        "can_roll_back": (folder / generations.PREVIOUS).is_dir(),
        "size": size_of([folder]),
        "checkpoints_size": size_of([folder / "checkpoints"]),
        "stale": len(stale),
        "stale_size": size_of(stale),
    }


def model_statuses(dataset: Dataset) -> list[ModelStatus]:
    """Describes each model that has a fit, a search or a score."""
    saved, finals = saved_models(dataset), saved_models(dataset, final=True)
    finished = {path.stem for path in visible(dataset.folder / "trials")}
    plans = {path.stem: plan for path, plan in _plans(dataset).items()}
    planned = {
        n: set(p["trials"]) for n, p in plans.items() if p.get("fingerprint") == dataset.fingerprint
    }
    blocks = result_store.read_blocks(dataset, "metrics")
    kinds: dict[str, str] = {b["model"]: b["kind"] for b in blocks} | {
        n: m.choice.kind for n, m in (finals | saved).items()
    }
    statuses = []
    for name in sorted({*kinds, *planned}, key=lambda n: table_order(n, kinds.get(n) or n)):
        model, final, trials = saved.get(name), finals.get(name), planned.get(name, set())
        scored = [_scored_part(block, model, dataset) for block in blocks if block["model"] == name]
        statuses.append(
            ModelStatus(
                name=name,
                fit=_state(model, dataset, "tuned" if model and model.choice.search else "trained"),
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


def _scored_part(block: result_store.Row, model: SavedModel | None, dataset: Dataset) -> str:
    """Returns the part that a model's `block` of metrics.csv is for, marked if it is stale."""
    scored_fit = block["fit"]
    refitted = (
        model is not None
        and model.is_current(dataset)
        and (
            with_defaults(model.choice.kind, scored_fit["params"]) != model.choice.params
            or scored_fit["seeds"] not in ([], model.choice.seeds)
        )
    )
    edited = model is not None and model.is_edited()
    stale = refitted or edited or result_store.task_has_changed(block, dataset)
    return f"{block['split']} (stale)" if stale else str(block["split"])


def _plans(dataset: Dataset) -> dict[Path, dict[str, Any]]:
    """Reads the trials that each search planned. A damaged plan is empty."""
    plans: dict[Path, dict[str, Any]] = {}
    for path in filter(Path.is_file, visible(dataset.folder / "searches")):
        plans[path] = {}
        with suppress(Damaged):
            plans[path] = read_json(path)
    return plans


def _unused_cache_paths(dataset: Dataset, plans: Iterable[dict[str, Any]]) -> list[Path]:
    """Finds the trials and checkpoints whose view no part, search or backtest uses any more."""
    # A cached file's name starts with its view's key, or with SHARED if it has no single view.
    keys = [SHARED, *(key for plan in plans for key in plan["trials"])]
    keys += backtest_views(dataset)
    caches = ("trials", "checkpoints", "searches/tpe")
    paths = [path for cache in caches for path in visible(dataset.folder / cache)]
    paths, store = _without(paths, keys), TrialStore(dataset.folder, dataset.fingerprint)
    for stage in ("train", dataset.stage_for("test"), "everything"):
        if paths:  # a view takes a moment to make
            paths = _without(paths, store.prefixes(dataset.view(stage).key))
    return paths


def _without(paths: list[Path], keys: list[str]) -> list[Path]:
    """Leaves out the paths whose names start with the prefix of any of the keys."""
    prefixes = tuple({key[:PREFIX] for key in keys})
    return [path for path in paths if not path.name.startswith(prefixes)]


def stale_paths(dataset: Dataset) -> list[Path]:
    """Finds what belongs to another version of the data, or to a run that was replaced."""
    version = dataset.fingerprint
    models = [*saved_models(dataset).values(), *saved_models(dataset, final=True).values()]
    stale = [model.folder for model in models if not model.is_current(dataset)]
    plans = _plans(dataset)
    stale += [path for path, plan in plans.items() if plan.get("fingerprint") != version]
    stale += _unused_cache_paths(
        dataset, (plan for path, plan in plans.items() if path not in stale)
    )
    stale += superseded_paths(dataset)
    for on in ("valid", "test"):
        lists = visible(outside_folder(dataset, on))
        stale += [path for path in lists if not read_outside(path, dataset, on)]
    return stale


def prune(dataset: Dataset) -> int:
    """Deletes what is stale, and returns its size."""
    with dataset.lock_if_unchanged():
        paths = stale_paths(dataset)
        size = size_of(paths)
        for path in paths:
            atomic.delete(path)
    return size


def size_of(paths: Iterable[Path]) -> int:
    """Returns the total size in bytes of these files and folders."""
    size = 0
    for path in paths:
        # Unlike a glob, a walk passes over folders that a running command deletes meanwhile.
        below = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
        size += sum(size_and_time(file)[0] for file in (below if path.is_dir() else [path]))
    return size
