"""The arrays of a prepared data folder. They are NumPy archives: no pickle, and a checksum each.

`ids.npz` lists the IDs; `train.npz`, `valid.npz`, `test.npz` and `events.npz` hold codes into it.
"""

import json
import zipfile
from pathlib import Path
from typing import Literal

import numpy as np

from toccf_cli.data.events import (
    Events,
    Pairs,
    interactions,
    merge_runs,
    pair_keys,
    positions,
    run_starts,
    used_codes,
)
from toccf_cli.data.interactions import Array, Interactions, Task
from toccf_cli.data.manifest import damaged, read_manifest
from toccf_cli.errors import ToccfError

PAIR_ARRAYS = ("users", "items", "times", "counts")


def save_arrays(folder: Path, events: Events, parts: dict[str, Pairs]) -> None:
    users, items = (
        np.frombuffer(json.dumps(ids.tolist()).encode(), np.uint8)
        for ids in (events.user_ids, events.item_ids)
    )
    np.savez(folder / "ids.npz", users=users, items=items)
    np.savez(folder / "events.npz", users=events.users, items=events.items, times=events.times)
    for name, pairs in parts.items():
        np.savez(folder / f"{name}.npz", **{array: getattr(pairs, array) for array in PAIR_ARRAYS})


def _read(folder: Path, name: str, *arrays: str) -> list[Array]:
    path = folder / f"{name}.npz"
    try:
        with zipfile.ZipFile(path) as archive:
            return [np.lib.format.read_array(archive.open(f"{array}.npy")) for array in arrays]
    except MemoryError:
        raise
    except Exception:  # zipfile and NumPy's header parser fail in many ways
        raise damaged(path) from None


def _ids(folder: Path) -> tuple[Array, Array]:
    users, items = _read(folder, "ids", "users", "items")
    return np.array(json.loads(bytes(users)), object), np.array(json.loads(bytes(items)), object)


def _training_pairs(folder: Path, with_valid: bool) -> Pairs:
    train = _read(folder, "train", *PAIR_ARRAYS)
    if not with_valid:
        return Pairs(*train)
    valid = _read(folder, "valid", *PAIR_ARRAYS)
    both = Pairs(*map(np.concatenate, zip(train, valid, strict=True)))
    return merge_runs(both.select(np.argsort(pair_keys(both.users, both.items), kind="stable")))


def load_train(folder: Path, refit: bool = False) -> Interactions:
    """`train`; with `refit`, merged with `valid` where there is one."""
    manifest = read_manifest(folder)
    return interactions(_training_pairs(folder, refit and manifest.has_valid), *_ids(folder))


def load_task(folder: Path, on: Literal["valid", "test"]) -> Task:
    manifest = read_manifest(folder)
    if on not in manifest.parts:
        raise ToccfError(
            f"{manifest.source} has no {on} part; prepare it again with --valid, --valid-from or "
            "three --shares."
        )
    user_ids, item_ids = _ids(folder)
    train = _training_pairs(folder, on == "test" and manifest.refits)
    truth = Pairs(*_read(folder, on, *PAIR_ARRAYS))
    seen = used_codes(train.items, len(item_ids))
    unseen = np.setdiff1d(used_codes(truth.items, len(item_ids)), seen)
    rows = positions(train.users[run_starts(train.users)], len(user_ids))
    return Task(
        train=interactions(train, user_ids, item_ids),
        truth=interactions(truth, user_ids, item_ids, np.concatenate((seen, unseen))),
        train_rows=rows[truth.users[run_starts(truth.users)]],
        keep_repeats=manifest.options.repeats == "keep",
    )


def load_events(folder: Path) -> Events:
    read_manifest(folder)
    users, items, times = _read(folder, "events", "users", "items", "times")
    return Events(users, items, times, np.zeros(len(users), np.int8), *_ids(folder))


def load_everything(folder: Path) -> Interactions:
    """Every positive event, including those that the split's filters dropped."""
    events = load_events(folder)
    return interactions(events.pairs(), events.user_ids, events.item_ids)


def event_times(folder: Path) -> Array:
    read_manifest(folder)
    return np.sort(_read(folder, "events", "times")[0])
