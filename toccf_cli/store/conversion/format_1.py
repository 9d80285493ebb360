"""Adds the fields that format 1 of the work directory lacked.

A result that a bug of that format affected gets no valid key. It is then stale, and is not reused.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import get_args

import numpy as np
import yaml

from toccf_cli import atomic
from toccf_cli.data import assignment
from toccf_cli.data.events import PARTS, UNSCORED, Events, pair_keys
from toccf_cli.data.interactions import Array
from toccf_cli.data.options import DataOptions
from toccf_cli.data.timeline import HeldOut, Stage
from toccf_cli.data.view import content_key
from toccf_cli.store import encoding
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged, read_arrays, read_json, write_arrays, write_json
from toccf_cli.store.prepared_data import REMEDY, events_from
from toccf_cli.store.saved_models import HISTORY, MANIFEST, SavedModel, saved_models
from toccf_cli.store.source_paths import SOURCES, sources_of
from toccf_cli.store.table_files import as_arrays
from toccf_cli.store.workdir import visible


def add_parts_to_events(dataset: Dataset) -> None:
    """Stores with each event the part of the split that it belongs to."""
    if dataset.manifest.format_version > 1:
        return
    folder = dataset.folder / "data"
    arrays = read_arrays(folder / "events.npz", REMEDY)
    arrays["parts"] = np.zeros_like(arrays["users"], np.int8)
    events = events_from(arrays, folder, dataset.options.seed)
    if dataset.options.given_parts:
        arrays["parts"] = _given_parts(events, dataset)
    else:
        arrays["parts"] = assignment.assign(events, dataset.options)
    write_arrays(folder / "events.npz", arrays)


def _given_parts(events: Events, dataset: Dataset) -> Array:
    """Returns each event's part, for a split that the user gave as files.

    Format 1 stored each part as pairs, with a count and a last time. A pair with a count of n takes
    its n latest unassigned events up to that time.
    """
    parts = np.full(len(events), UNSCORED, np.int8)
    keys = pair_keys(events.users, events.items)
    for name in dataset.manifest.parts:
        pairs = read_arrays(dataset.folder / "data" / f"{name}.npz", REMEDY)
        part_keys = pair_keys(pairs["users"], pairs["items"])
        pair = np.minimum(np.searchsorted(part_keys, keys), len(part_keys) - 1)
        matches = (part_keys[pair] == keys) & (events.times <= pairs["times"][pair])
        rows = np.flatnonzero(matches & (parts == UNSCORED))
        from_end = np.searchsorted(pair[rows], pair[rows], "right") - np.arange(len(rows))
        parts[rows[from_end <= pairs["counts"][pair[rows]]]] = PARTS.index(name)
    return parts


def add_views_to_models(dataset: Dataset) -> None:
    """Adds its views' keys and its full history to each model that saw the right events."""
    for model in (*saved_models(dataset).values(), *saved_models(dataset, final=True).values()):
        stage = model.record["basis"]  # the stage of the split that it was fitted at
        stages: list[Stage] = [stage] if model.is_final else ["train", stage]
        if model.record["views"] is None and _saw_right_events(model, dataset, stages):
            with atomic.scratch_folder(model.folder) as scratch:
                shutil.copytree(model.folder, scratch, dirs_exist_ok=True)
                write_arrays(scratch / HISTORY, as_arrays(dataset.view(stage)))
                record = read_json(scratch / MANIFEST) | {"data": model.record["data"]}
                record["views"] = {name: dataset.view(name).key for name in stages}
                record["files"][HISTORY] = encoding.file_digest(scratch / HISTORY)
                write_json(scratch / MANIFEST, record)
                atomic.swap_in(scratch, model.folder)


def _saw_right_events(model: SavedModel, dataset: Dataset, stages: list[Stage]) -> bool:
    """Tells whether a model was fitted on the events that it would be given now."""
    if model.record["fingerprint"] != dataset.fingerprint:
        return False
    # Under a filter, a final fit may have come from a checkpoint of other events.
    if (model.is_final and dataset.options.filters) or any(
        dataset.view(stage).outliers for stage in stages
    ):
        return False
    with suppress(Damaged):
        return content_key(model.history()) == content_key(dataset.view(stages[-1]))
    return False


def add_tasks_to_results(dataset: Dataset) -> None:
    """Adds its task's key to each model's stored scores, and to each file of outside lists.

    Outside lists are those that another tool made. The key is "" if format 1 built that task
    differently, which marks the result as stale.
    """
    stored = dataset.folder / "results" / "stored"
    with suppress(Damaged):
        content = read_json(stored / "metrics.json")
        if blocks := [block for block in content["blocks"] if "task" not in block]:
            for block in blocks:
                on = block["split"]
                same_data = content["fingerprint"] == dataset.fingerprint
                same_task = same_data and _had_right_view(dataset, dataset.stage_for(on))
                block["task"] = dataset.task(on).key if same_task else ""
            write_json(stored / "metrics.json", content)
    for on in get_args(HeldOut):
        for path in visible(stored / f"lists-{on}"):
            with suppress(Damaged):
                if "task" not in (arrays := read_arrays(path)):
                    # With a filter, the refit's items have changed, so the stored codes are wrong.
                    recoded = dataset.options.filters and dataset.stage_for(on) == "refit"
                    same_task = str(arrays["fingerprint"]) == dataset.fingerprint and not recoded
                    write_arrays(path, arrays | {"task": dataset.task(on).key if same_task else ""})


def add_source_paths(dataset: Dataset) -> None:
    """Takes the sources' full paths from a saved model's config, the only place that had them."""
    note, typed = dataset.folder / "data" / SOURCES, sources_of(dataset.options)
    for config in () if note.exists() else sorted(dataset.folder.glob("*/*/config.yaml")):
        with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
            options = yaml.safe_load(config.read_text(encoding="utf-8"))["data"]
            full = sources_of(DataOptions.model_validate(options))
            if len(full) == len(typed) and all(map(_ends_with, full, typed)):
                # It is not known whether the files ended with a line break. Listing them as
                # `unended` keeps the next refresh from checking that.
                write_json(note, {"sources": full, "nearby": typed, "unended": full})
                return


def _ends_with(full: str, typed: str) -> bool:
    ending = Path(typed).parts
    return Path(full).is_absolute() and Path(full).parts[-len(ending) :] == ending


def names_of_views(dataset: Dataset) -> dict[str, list[str]]:
    """Maps each view's key to the values that identified the view in format 1's trial keys.

    It leaves out the views that format 1 built differently.
    """
    prefix = dataset.fingerprint[:8]
    if not any(dataset.folder.glob(f"*/{prefix}-*")):
        return {}
    stages = {"train", dataset.stage_for("test")}
    return {
        dataset.view(stage).key: [dataset.fingerprint, "", stage]
        for stage in ("train", "refit")
        if stage in stages and _had_right_view(dataset, stage)
    }


def _had_right_view(dataset: Dataset, stage: Stage) -> bool:
    """Tells whether format 1 gave its fits at that stage the events that they get now.

    It let outlier times move `now`, applied the window and the core to `train` alone, and refitted
    without the repeats that `valid` had dropped.
    """
    view, parts = dataset.view(stage), dataset.manifest.parts
    if view.outliers or stage == "train":
        return not view.outliers
    stored = sum(part.events for name, part in parts.items() if name != "test")
    return not dataset.options.filters and int(view.counts.sum()) == stored
