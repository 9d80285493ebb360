"""Side-by-side timing: contenders take turns, so that noise falls on all of them alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    ours: float  # seconds
    peer: float  # seconds
    peer_name: str
    accuracy: str = ""


def alternate(repeats: int, *contenders: Callable[[], object]) -> list[float]:
    """Each contender's median wall time in seconds."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(repeats):
        for contender, own in zip(contenders, times, strict=True):
            start = time.perf_counter()
            contender()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]
