"""Sharing out work so that the result does not depend on the number of threads.

The pieces are cut without regard to that number, and each writes only its own part of the output.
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
    """Do every piece. After an exception, Ctrl-C included, no thread begins another."""
    waiting: SimpleQueue[Piece] = SimpleQueue()
    for piece in pieces:
        waiting.put(piece)
    leaving = Event()

    def drain() -> None:
        try:
            while not leaving.is_set():
                check_stop()
                work(waiting.get_nowait())
        except Empty:
            pass
        finally:
            leaving.set()

    with ThreadPoolExecutor(max(threads - 1, 1)) as pool:
        try:
            others = [pool.submit(drain) for _ in range(min(threads, len(pieces)) - 1)]
            drain()
        finally:
            leaving.set()
        for other in others:
            other.result()


def even_slices(length: int, size: int, start: int = 0) -> list[slice]:
    return [slice(first, min(first + size, length)) for first in range(start, length, size)]


def slices_by_cost(costs: Array, budget: float) -> list[slice]:
    """Runs of consecutive rows that cost about `budget` each."""
    spent = (np.cumsum(costs) - costs) // budget
    cuts = [0, *(np.flatnonzero(np.diff(spent)) + 1).tolist(), len(costs)]
    return [slice(first, stop) for first, stop in pairwise(cuts)]


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """Hold BLAS at one thread, as it rounds differently with more."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
