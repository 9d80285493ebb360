"""Shares work among threads so that the result does not depend on how many there are.

The work is cut into the same pieces for any number of threads, and each piece writes only its own
part of the output.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import pairwise
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from toccf_cli.data.interactions import Array

Piece = TypeVar("Piece")


def run_pieces(
    work: Callable[[Piece], None],
    pieces: Sequence[Piece],
    threads: int,
    check_stop: Callable[[], None],
) -> None:
    """Calls `work` on every piece. After an exception or Ctrl-C, no thread begins another.

    `check_stop` is called before each piece, and raises an exception to cancel the work.
    """
    waiting: SimpleQueue[Piece] = SimpleQueue()
    for piece in pieces:
        waiting.put(piece)
    finished = Event()

    def drain() -> None:
        try:
            while not finished.is_set():
                check_stop()
                work(waiting.get_nowait())
        except Empty:
            pass
        finally:
            finished.set()

    with ThreadPoolExecutor(max(threads - 1, 1)) as pool:
        try:
            futures = [pool.submit(drain) for _ in range(min(threads, len(pieces)) - 1)]
            drain()
        finally:
            finished.set()
        for future in futures:
            future.result()


def even_slices(length: int, size: int) -> list[slice]:
    """Cuts the range from 0 to `length` into slices of `size`."""
    return [slice(first, min(first + size, length)) for first in range(0, length, size)]


def slices_by_cost(costs: Array, budget: float) -> list[slice]:
    """Cuts rows into slices that cost about `budget` each."""
    slice_numbers = (np.cumsum(costs) - costs) // budget
    cuts = [0, *(np.flatnonzero(np.diff(slice_numbers)) + 1).tolist(), len(costs)]
    return [slice(first, stop) for first, stop in pairwise(cuts)]


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """Holds BLAS at one thread, since it rounds differently with more."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
