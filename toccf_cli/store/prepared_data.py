"""The files of a prepared data folder.

toccf reads `events.npz`, whose codes are places in `ids.npz`. The parts' files are for other tools.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from toccf_cli.data.events import Events, Pairs
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import Manifest
from toccf_cli.data.tasks import Task
from toccf_cli.data.timeline import HeldOut, Stage, Timeline
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.store import format_1
from toccf_cli.store.encoding import (
    FORMAT_VERSION,
    Damaged,
    ids_as_array,
    ids_from_array,
    read_arrays,
    read_json,
    write_arrays,
    write_json,
)

REMEDY = "run `toccf prepare` again to rebuild it"


def write_manifest(folder: Path, manifest: Manifest) -> None:
    manifest.format_version = FORMAT_VERSION
    write_json(folder / "manifest.json", manifest.model_dump(mode="json", by_alias=True))


def read_manifest(folder: Path) -> Manifest:
    path = folder / "manifest.json"
    try:
        return Manifest.model_validate(read_json(path, REMEDY))
    except ValueError:
        raise Damaged(path, REMEDY) from None


def write_events(folder: Path, events: Events, parts: dict[str, Pairs]) -> None:
    ids = {"users": ids_as_array(events.user_ids), "items": ids_as_array(events.item_ids)}
    write_arrays(folder / "ids.npz", ids)
    write_arrays(folder / "events.npz", events.arrays())
    for name, pairs in parts.items():
        write_arrays(folder / f"{name}.npz", vars(pairs))


def read_item_ids(folder: Path) -> Array:
    try:
        return ids_from_array(read_arrays(folder / "ids.npz", REMEDY)["items"])
    except (KeyError, ValueError):
        raise Damaged(folder / "ids.npz", REMEDY) from None


def read_timeline(folder: Path) -> Timeline:
    manifest = read_manifest(folder)
    ids, arrays = (read_arrays(folder / f"{name}.npz", REMEDY) for name in ("ids", "events"))
    try:
        users, items, times = (arrays[name] for name in ("users", "items", "times"))
        parts = arrays["parts"] if manifest.format_version > 1 else np.zeros_like(users, np.int8)
        user_ids, item_ids = ids_from_array(ids["users"]), ids_from_array(ids["items"])
    except (KeyError, ValueError):
        raise Damaged(folder / "events.npz", REMEDY) from None
    seed, places = manifest.options.seed, arrays.get("places")
    events = Events(users, items, times, parts, user_ids, item_ids, seed, places)
    if manifest.format_version == 1:
        events = replace(events, parts=format_1.parts_of(events, manifest, folder))
    return Timeline(events, manifest.options)


def load_view(folder: Path, stage: Stage = "train") -> View:
    return read_timeline(folder).at(stage).view


def load_task(folder: Path, on: HeldOut) -> Task:
    require_part(read_manifest(folder), on)
    return read_timeline(folder).split_task(on)


def require_part(manifest: Manifest, on: HeldOut) -> None:
    if on not in manifest.parts:
        raise ToccfError(
            f"{manifest.options.stored_name!r} has no `valid` part to choose or score "
            "on; prepare it with --valid, --valid-from or three --shares, or use `toccf train` and "
            "score on `test`."
        )
