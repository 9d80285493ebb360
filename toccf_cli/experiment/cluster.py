"""Segments on Dask distributed. Workers need toccf, but no shared file system."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from threading import Event
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits

from toccf_cli import version
from toccf_cli.data.interactions import Interactions, Task
from toccf_cli.errors import ToccfError
from toccf_cli.experiment.segments import Progress, Segment, advance

log = logging.getLogger(__name__)

CONNECT_SECONDS = 5


class _Data(WorkerPlugin):
    """Unlike scattered data, a plugin reaches late workers too and outlives lost ones."""

    def __init__(self, data: Interactions | Task) -> None:
        self.data = data


def _advance_on_worker(segment: Segment, plugin: str, client_version: str) -> list[Progress]:
    worker = get_worker()
    _check_version(worker.address, version.__version__, client_version)
    holder: Any = worker.plugins[plugin]
    with threadpool_limits(1):
        return advance(segment, holder.data, Event())


def _check_version(address: str, theirs: str | None, ours: str) -> None:
    if theirs != ours:
        has = f"toccf version {theirs}" if theirs else "no toccf"
        raise ToccfError(f"Worker {address} has {has}; install version {ours} on every worker.")


class Cluster:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.executor = client.get_executor(pure=False)
        self.sent: dict[Interactions | Task, str] = {}
        self.checked: set[str] = set()

    def slots(self, trial_bytes: int) -> int:
        with self._connected():
            threads: dict[str, int] = self.client.nthreads()
            self._check_versions([address for address in threads if address not in self.checked])
        return max(1, sum(threads.values()))

    def threads(self) -> int:
        return 1

    def submit(self, segment: Segment, data: Interactions | Task) -> Future[list[Progress]]:
        with self._connected():
            if data not in self.sent:
                self.sent[data] = f"toccf-{uuid4().hex}"
                # A worker that dies meanwhile is no reason to stop.
                with suppress(OSError):
                    self.client.register_plugin(_Data(data), name=self.sent[data])
            future: Future[list[Progress]] = self.executor.submit(
                _advance_on_worker, segment, self.sent[data], version.__version__
            )
        return future

    def result(self, future: Future[list[Progress]]) -> list[Progress]:
        with self._connected():
            return future.result()

    def _check_versions(self, addresses: list[str]) -> None:
        def installed() -> str | None:  # nested, so that it travels as code to any worker
            try:
                from toccf_cli.version import __version__
            except ImportError:
                return None
            return __version__

        if addresses:
            found = self.client.run(installed, workers=addresses, on_error="ignore")
            for address, theirs in found.items():
                _check_version(address, theirs, version.__version__)
            self.checked.update(found)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            if self.client.status != "running":
                raise CancelledError
            yield
        except KilledWorker:
            raise ToccfError(
                "One trial ended several workers in turn; give them more memory and run again."
            ) from None
        except (CancelledError, OSError):
            raise ToccfError(
                "The Dask scheduler went away; restart it, and the same command carries on."
            ) from None


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise ToccfError(
            f"No Dask scheduler answers at {address}; start `dask scheduler` and give "
            "--scheduler the address that it prints."
        ) from None
    cluster = Cluster(client)
    try:
        cluster.slots(0)
        if not cluster.checked:
            log.warning("The scheduler has no workers yet; waiting for `dask worker %s`.", address)
        yield cluster
    finally:
        for plugin in cluster.sent.values():
            if client.status == "running":
                with suppress(OSError, ValueError):
                    client.unregister_worker_plugin(plugin)
        client.close(timeout=CONNECT_SECONDS)
