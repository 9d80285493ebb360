"""Reads and writes the files of a prepared data folder.

toccf reads `events.npz` and `signals.npz`, whose codes are places in `ids.npz`. The files of the
split's parts, such as `train.npz`, are for other tools.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from toccf_cli.data.events import Events, Pairs
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import Manifest
from toccf_cli.data.timeline import Timeline
from toccf_cli.store.encoding import (
    FORMAT_VERSION,
    Damaged,
    read_arrays,
    read_json,
    write_arrays,
    write_json,
)
from toccf_cli.store.table_files import as_arrays, as_fields, decode_texts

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
    """Writes the events, their IDs, and each part's pairs."""
    arrays = as_arrays(events)
    del arrays["seed"]  # the manifest has it
    ids = {"users": arrays.pop("user_ids"), "items": arrays.pop("item_ids")}
    write_arrays(folder / "ids.npz", ids)
    write_arrays(folder / "events.npz", arrays)
    for name, pairs in parts.items():
        write_arrays(folder / f"{name}.npz", as_arrays(pairs))


def write_signals(folder: Path, signals: Events | None) -> None:
    if signals is not None:
        arrays = as_arrays(signals)
        del arrays["seed"], arrays["user_ids"], arrays["item_ids"]  # shared with events.npz
        write_arrays(folder / "signals.npz", arrays)


def read_item_ids(folder: Path) -> Array:
    return _read_ids(folder, "items")


def read_user_ids(folder: Path) -> Array:
    return _read_ids(folder, "users")


def _read_ids(folder: Path, which: str) -> Array:
    try:
        return decode_texts(read_arrays(folder / "ids.npz", REMEDY)[which])
    except (KeyError, ValueError):
        raise Damaged(folder / "ids.npz", REMEDY) from None


def read_timeline(folder: Path) -> Timeline:
    """Reads all of a prepared data set's events and signals."""
    manifest = read_manifest(folder)
    events = events_from(read_arrays(folder / "events.npz", REMEDY), folder, manifest.options.seed)
    if not manifest.has_signals:
        return Timeline(events, manifest.options)
    try:
        signals = replace(events, **as_fields(read_arrays(folder / "signals.npz", REMEDY)))
    except (TypeError, ValueError):
        raise Damaged(folder / "signals.npz", REMEDY) from None
    return Timeline(events, manifest.options, signals=signals)


def events_from(arrays: Mapping[str, Array], folder: Path, seed: int) -> Events:
    """Joins the arrays of `events.npz` to the IDs that are stored beside it.

    `seed` is the data set's --seed, which is stored in the manifest and not with the events.
    """
    ids = read_arrays(folder / "ids.npz", REMEDY)
    try:
        id_arrays = {"user_ids": ids["users"], "item_ids": ids["items"]}
        return Events(**as_fields({**arrays, **id_arrays}), seed=seed)
    except (KeyError, TypeError, ValueError):
        raise Damaged(folder / "events.npz", REMEDY) from None
