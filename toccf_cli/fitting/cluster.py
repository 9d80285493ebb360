"""Runs segments of fits on Dask distributed. Workers need toccf, but no shared file system."""

import asyncio
import logging
import time
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from threading import Event, Lock
from typing import Any

from distributed import Client, KilledWorker, Security, WorkerPlugin, get_worker, rpc
from distributed.comm.addressing import get_address_host_port
from threadpoolctl import threadpool_limits

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import FitData
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.fitting.remote_job import RemoteJob, from_remote_job, to_remote_job
from toccf_cli.fitting.segments import Progress, Segment, advance
from toccf_cli.machine import code_versions
from toccf_cli.models.base import Cache
from toccf_cli.store.encoding import canonical

log = logging.getLogger(__name__)

CONNECT_SECONDS = 5
DELIVERY_SECONDS = 600  # how long a worker waits for a fit's data
CACHE_BYTES = 2**29  # on each worker
PREFIX = "toccf-data"  # the data's Dask plugin is named PREFIX/client/number


class _DataPlugin(WorkerPlugin):
    """Carries a fit's data to the workers.

    Unlike scattered data, a plugin reaches workers that join later, and survives a worker's death.
    """

    def __init__(self, data: FitData) -> None:
        self.data = data


class _WorkerCache(Cache):
    """Keeps arrays in a worker's memory, and drops the oldest when they pass a limit."""

    def __init__(self) -> None:
        self.entries: dict[str, dict[str, Array]] = {}
        self.lock = Lock()

    def recall(self, key: str) -> dict[str, Array] | None:
        arrays = self.entries.get(key)
        return None if arrays is None else dict(arrays)

    def keep(self, key: str, arrays: Mapping[str, Array]) -> None:
        with self.lock:
            self.entries[key] = dict(arrays)
            while self._bytes() > CACHE_BYTES:
                del self.entries[next(iter(self.entries))]

    def _bytes(self) -> int:
        return sum(array.nbytes for arrays in self.entries.values() for array in arrays.values())


_cache = _WorkerCache()


def _advance_on_worker(
    job: RemoteJob, data_name: str, client_versions: Mapping[str, str]
) -> list[Progress]:
    worker = get_worker()
    _check_code(f"Worker {worker.address}", code_versions(), client_versions)
    # If another worker died as the data went out, the client did not wait for this one to get it.
    deadline = time.monotonic() + DELIVERY_SECONDS
    while data_name not in worker.plugins:
        if time.monotonic() > deadline:
            raise ToccfError(f"Worker {worker.address} never got the data; run the command again.")
        time.sleep(0.1)
    plugin: Any = worker.plugins[data_name]
    threadpool_limits(1)  # never restored, as that would change the rounding in other threads' fits
    return advance(replace(from_remote_job(job), cache=_cache), plugin.data, Event())


def _check_code(who: str, versions: Mapping[str, str], client_versions: Mapping[str, str]) -> None:
    """Refuses a process whose toccf differs from the client's, since its results could differ."""
    if versions.get("toccf") != client_versions["toccf"]:
        has = f"toccf version {versions['toccf']}" if "toccf" in versions else "no toccf"
        raise ToccfError(
            f"{who} has {has}; install version {client_versions['toccf']} on the scheduler and "
            "on every worker."
        )
    if versions.get("toccf_source") != client_versions["toccf_source"]:
        raise ToccfError(
            f"{who} has a toccf whose source differs from this one's; install toccf from the same "
            "wheel or commit on the scheduler and on every worker, and restart them."
        )


def _probe() -> Any:
    """Returns a function that describes the machine it runs on.

    Being nested, it is pickled with its code, and so runs even where toccf is missing.
    """

    def installed() -> dict[str, Any]:
        try:
            from toccf_cli.machine import describe
        except ImportError:
            return {"versions": {}}
        return describe()

    return installed


class Cluster:
    """Runs segments of fits on a Dask cluster, as the `Workers` protocol describes."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.executor = client.get_executor(pure=False)
        self.sent: dict[FitData, str] = {}  # the name that the workers hold the data under
        self.machines: dict[str, dict[str, Any]] = {}  # by address
        self.has_workers = True
        self.numbers = count()  # makes those names unique

    def slots(self, trial_bytes: int) -> int:
        """Returns how many segments may run at once: one per worker thread, whatever the memory."""
        with self.connected():
            threads: dict[str, int] = self.client.nthreads()
            self._check_workers([address for address in threads if address not in self.machines])
        if self.has_workers and not threads:
            log.warning("The scheduler has no workers; waiting for a `dask worker` to join.")
        self.has_workers = bool(threads)
        return max(1, sum(threads.values()))

    def threads(self) -> int:
        """Returns how many threads one segment may use."""
        return 1

    def submit(self, segment: Segment, data: FitData) -> Future[list[Progress]]:
        with self.connected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # it is the fit's state
            future: Future[list[Progress]] = self.executor.submit(
                _advance_on_worker,
                to_remote_job(replace(segment, cache=Cache())),
                self._send_data(data),
                code_versions(),
            )
        return future

    def result(self, future: Future[list[Progress]]) -> list[Progress]:
        with self.connected():
            return future.result()

    def release_data(self, data: FitData) -> None:
        """Removes from the workers the data that no more segments will need."""
        if name := self.sent.pop(data, None):
            with self.connected(), suppress(OSError):  # a worker may die meanwhile
                self.client.unregister_worker_plugin(name)

    def remote_machines(self) -> list[dict[str, Any]]:
        """Describes the CPU and libraries of each kind of worker."""
        distinct = {canonical(machine): machine for machine in self.machines.values()}
        return [distinct[key] for key in sorted(distinct)]

    def _send_data(self, data: FitData) -> str:
        """Sends the data to all workers, once, and returns the name that they hold it under."""
        if data not in self.sent:
            name = self.sent[data] = f"{PREFIX}/{self.client.id}/{next(self.numbers)}"
            with suppress(OSError):  # a worker that dies meanwhile is no reason to stop
                self.client.register_plugin(_DataPlugin(data), name=name)
        return self.sent[data]

    def _check_workers(self, addresses: list[str]) -> None:
        """Records the machines of new workers, and refuses one that runs other code."""
        if addresses:
            new_machines = self.client.run(_probe(), workers=addresses, on_error="ignore")
            for address, machine in new_machines.items():
                _check_code(f"Worker {address}", machine["versions"], code_versions())
            self.machines |= new_machines
            if new_machines and len({machine["cpu"] for machine in self.machines.values()}) > 1:
                log.warning("The workers' CPUs differ, so results may not repeat to the last bit.")

    def check_scheduler(self) -> None:
        """Refuses a scheduler that runs other code. It needs toccf too, as it unpickles tasks."""
        versions = self.client.run_on_scheduler(_probe())["versions"]
        _check_code("The scheduler", versions, code_versions())

    def drop_data(self, including_ours: bool) -> None:
        """Removes from the workers the data that killed commands left behind.

        With `including_ours`, it removes this command's data too.
        """
        plugins, clients = self.client.run_on_scheduler(
            lambda dask_scheduler: [
                *map(list, (dask_scheduler.worker_plugins, dask_scheduler.clients))
            ]
        )
        present = set(clients) - ({self.client.id} if including_ours else set())
        for name in plugins:
            if name.startswith(f"{PREFIX}/") and name.split("/")[1] not in present:
                with suppress(OSError, KeyError, ValueError):  # another command was quicker
                    self.client.unregister_worker_plugin(name)

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Turns Dask's errors for a lost scheduler or lost workers into ones with a remedy."""
        try:
            if self.client.status != "running":
                raise CancelledError
            yield
        except KilledWorker:
            raise ToccfError(
                "One trial ended several workers in turn; give them more memory and run again."
            ) from None
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise ToccfError(
                "The Dask scheduler went away; restart it, and the same command carries on."
            ) from None


async def _ping(address: str) -> None:
    """Asks the scheduler for a sign of life, with a timeout.

    A `Client` would wait for ever on a port that is open but silent, such as the dashboard's.
    """
    security = Security().get_connection_args("client")
    async with rpc(address, connection_args=security) as scheduler:
        await asyncio.wait_for(scheduler.identity(), CONNECT_SECONDS)


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Connects to the scheduler at `address`, and cleans up this command's data afterwards."""
    # Dask logs a traceback for each lost connection, which toccf reports in one sentence instead.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        get_address_host_port(address)
    except ValueError:
        raise UsageError(
            f"--scheduler {address!r} is not an address; write it as tcp://HOST:PORT."
        ) from None
    try:
        with ThreadPoolExecutor(1) as pool:  # the caller, if a notebook, has an event loop running
            pool.submit(asyncio.run, _ping(address)).result()
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception:  # the error varies with the protocol, and with what listens on the port
        raise ToccfError(
            f"No Dask scheduler answers at {address}; start `dask scheduler` and give "
            "--scheduler the address that it prints."
        ) from None
    cluster = Cluster(client)
    try:
        with cluster.connected():
            cluster.check_scheduler()
            cluster.drop_data(including_ours=False)
        cluster.slots(0)  # checks the workers' code, and warns if there are no workers
        yield cluster
    finally:
        with suppress(ToccfError), cluster.connected():
            cluster.drop_data(including_ours=True)
        with suppress(OSError):
            client.close(timeout=CONNECT_SECONDS)
