"""Keeps Python's collector of reference cycles from running needlessly often."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

NEW_OBJECTS = 20_000  # between collections; Python's default is at most 2,000


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Makes collections rarer while the block runs.

    A full collection visits every object of Numba and the other libraries, and takes a tenth of a
    second. Importing those, or making a backtest's rows, would set off one after another.
    """
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, NEW_OBJECTS), *older)  # 0 means that it never collects
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
