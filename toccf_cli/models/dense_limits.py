"""Limits the items of a model with a dense item-item matrix to what memory can hold."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.errors import ToccfError
from toccf_cli.machine import usable_memory

log = logging.getLogger(__name__)


def matrix_bytes(n_items: int) -> int:
    """Estimates the memory needed to fit a dense `n_items` x `n_items` matrix."""
    # The float32 matrix, a mask to check that it is finite, and working space to invert it.
    return 5 * n_items**2 + 2048 * n_items


def modelled_items(model: str, activity: Array, max_items: int) -> Array:
    """Returns the `max_items` most active items, in ascending order.

    `activity` is each item's popularity, and an item with none is never kept. It warns if the limit
    leaves any out, and raises an error if their matrix will not fit in memory. Both name `model`.
    """
    active = int(np.count_nonzero(activity))
    if active > max_items:
        gb_for_all = matrix_bytes(active) / 1e9
        log.warning(
            f"{model} models the {max_items:,} most active of {active:,} items and scores the "
            f"others 0; max_items={active} would cover all, in {gb_for_all:.1f} GB.",
            # A topic is warned about once, so it omits the item count, which varies in a backtest.
            extra={"topic": f"{model} {max_items}"},
        )
    count = min(active, max_items)
    needed, free = matrix_bytes(count), max(usable_memory(), 0)
    if needed > free:
        raise ToccfError(
            f"{model} needs {needed / 1e9:.1f} GB for {count:,} items, and {free / 1e9:.1f} GB is "
            f"free; keep only the most active, with --set max_items={int((free / 8) ** 0.5)}."
        )
    return np.sort(np.argsort(-activity, kind="stable")[:count]).astype(np.int32)


@contextmanager
def advising_max_items(model: str, n_items: int) -> Iterator[None]:
    """Turns a `MemoryError` into an error that advises lowering `max_items`.

    Memory can run out despite the check in `modelled_items`, as under a limit that is not reported.
    """
    try:
        yield
    except MemoryError:
        raise ToccfError(
            f"{model} ran out of memory with {n_items:,} items; keep only the most active, with "
            f"--set max_items={max(1, n_items // 2)}, or use fewer --workers."
        ) from None
