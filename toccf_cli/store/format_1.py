"""What format 1 left unsaid, and which of its fits and trials are still right."""

from pathlib import Path

import numpy as np

from toccf_cli.data import assignment
from toccf_cli.data.events import PARTS, UNSCORED, Events, pair_keys
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import Manifest
from toccf_cli.data.timeline import Stage
from toccf_cli.data.view import View
from toccf_cli.store.encoding import read_arrays


def parts_of(events: Events, manifest: Manifest, folder: Path) -> Array:
    """Each event's part, which format 1 did not store."""
    if not manifest.options.given_parts:
        return assignment.assign(events, manifest.options)
    # Only the parts' pairs tell of given files. Each pair claims its number of events, the latest.
    parts = np.full(len(events), UNSCORED, np.int8)
    keys = pair_keys(events.users, events.items)
    for name in manifest.parts:
        pairs = read_arrays(folder / f"{name}.npz")
        own = pair_keys(pairs["users"], pairs["items"])
        pair = np.minimum(np.searchsorted(own, keys), len(own) - 1)
        free = (parts == UNSCORED) & (own[pair] == keys) & (events.times <= pairs["times"][pair])
        rows = np.flatnonzero(free)
        from_end = np.searchsorted(pair[rows], pair[rows], "right") - np.arange(len(rows))
        parts[rows[from_end <= pairs["counts"][pair[rows]]]] = PARTS.index(name)
    return parts


def had_right_data(manifest: Manifest, stage: Stage, view: View) -> bool:
    """Whether format 1 gave its fits at that stage just this view.

    It let stray times move `now`, applied the window and the core to `train` alone, and refitted
    without the repeats that `valid` had dropped.
    """
    options = manifest.options
    if view.strays or stage == "train":
        return not view.strays
    if options.window is not None or options.k_core > 1:
        return False
    stored = sum(part.events for name, part in manifest.parts.items() if name != "test")
    return stage == "everything" or int(view.counts.sum()) == stored
