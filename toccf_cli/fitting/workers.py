"""Provides the workers that train models: threads of this process, or a Dask cluster.

A worker runs one segment at a time, which is a few seconds of a fit.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from toccf_cli import machine
from toccf_cli.data.tasks import FitData
from toccf_cli.errors import needs_extra
from toccf_cli.fitting.segments import Progress, Segment, advance

# The memory budget for each core. Larger fits run fewer at a time, with several cores each.
BYTES_PER_CORE = 4 * 10**9


class Workers(Protocol):
    """Runs segments of fits in parallel."""

    def slots(self, trial_bytes: int) -> int:
        """Returns how many segments may run at once, if each needs `trial_bytes` of memory."""

    def threads(self) -> int:
        """Tells how many threads one segment may use if it runs alone."""

    def submit(self, segment: Segment, data: FitData) -> Future[list[Progress]]:
        """Starts training a segment on `data`."""

    def result(self, future: Future[list[Progress]]) -> list[Progress]:
        """Waits for a submitted segment, and returns how far each of its settings got."""

    def release_data(self, data: FitData) -> None:
        """Frees data that no more segments will need."""

    def remote_machines(self) -> list[dict[str, Any]]:
        """Describes the CPU and libraries of each kind of worker outside this process."""


def core_count(asked: int | None = None) -> int:
    """Returns the number of workers that the user `asked` for, or else of usable cores."""
    return asked or machine.usable_cores()


class Threads:
    """Runs segments on a pool of threads, which share one copy of the data.

    The kernels release the GIL, so the threads run in parallel. Memory limits the number of
    segments only if the user did not ask for a number of workers.
    """

    def __init__(self, asked: int | None) -> None:
        self.count = core_count(asked)
        self.memory = None if asked else min(machine.usable_memory(), BYTES_PER_CORE * self.count)
        self.pool = ThreadPoolExecutor(self.count)
        self.stop = Event()

    def slots(self, trial_bytes: int) -> int:
        if self.memory is None:
            return self.count
        return max(1, min(self.count, self.memory // max(trial_bytes, 1)))

    def threads(self) -> int:
        return self.count

    def submit(self, segment: Segment, data: FitData) -> Future[list[Progress]]:
        return self.pool.submit(advance, segment, data, self.stop)

    def result(self, future: Future[list[Progress]]) -> list[Progress]:
        return future.result()

    def release_data(self, data: FitData) -> None:
        pass

    def remote_machines(self) -> list[dict[str, Any]]:
        return []


@contextmanager
def open_workers(count: int | None, scheduler: str | None = None) -> Iterator[Workers]:
    """Opens a Dask cluster if a scheduler is given, and else a pool of `count` threads."""
    with threadpool_limits(1):
        if scheduler:
            with needs_extra("dask", "--scheduler"):
                from toccf_cli.fitting.cluster import connect
            with connect(scheduler) as cluster:
                yield cluster
        else:
            threads = Threads(count)
            try:
                yield threads
            finally:
                threads.stop.set()
                threads.pool.shutdown(wait=False, cancel_futures=True)
