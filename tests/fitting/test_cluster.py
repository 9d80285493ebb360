"""Trials on a real Dask scheduler and worker processes, all on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from commands import ROOT, SMALL_DEMO
from distributed import Client
from fitting.observing import epochs, finish, logged, manifest, products, wait_for
from signal_logs import browsing, write_log

from toccf_cli.fitting import runner

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SEARCH = (
    "tune -m icf-cosine -m bpr -m tsl --values alpha=0.01,0.1 --values T=3,6 "
    "--values neighbors=5,20 --seeds 2"
)
ENDLESS = "tune -m tsl --values T=2,1000000"


@contextmanager
def dask(folder, *words):
    folder.mkdir()
    paths = [str(Path(__file__).parent.parent), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *map(str, words), *LOOPBACK],
            cwd=folder,
            env=environment | {"DASK_TEMPORARY_DIRECTORY": str(folder)},
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Site:
    """A scheduler, and the workers that a test adds."""

    def __init__(self, stack, folder):
        self.stack, self.folder = stack, folder
        file = folder / "scheduler.json"
        words = ["scheduler", "--port", 0, "--scheduler-file", file]
        self.scheduler = stack.enter_context(dask(folder / "scheduler", *words))
        wait_for(
            lambda: file.exists() and file.read_text().rstrip().endswith("\n}"), self.scheduler
        )
        self.address = json.loads(file.read_text())["address"]
        assert self.address.startswith("tcp://127.0.0.1:")

    def add_worker(self, name, preload="fitting.watched_worker"):
        words = ["worker", self.address, "--no-nanny", "--nthreads", 1, "--preload", preload]
        return self.stack.enter_context(dask(self.folder / name, *words))

    def wait_for_workers(self, *workers):
        with Client(self.address, set_as_default=False) as client:
            wait_for(lambda: len(client.nthreads()) == len(workers), *workers)

    def plugins(self):
        with Client(self.address, set_as_default=False) as client:
            (names,) = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        return [name for name in names if name.startswith("toccf")]

    def log(self, worker, key):
        return [entry for entry in logged(self.folder / worker / "log") if key in entry]


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(stack, tmp_path)


def test_two_workers_of_which_one_is_killed_midway_give_the_local_result(
    demo, twin, site, work, monkeypatch
):
    lasting, doomed = site.add_worker("lasting"), site.add_worker("doomed")
    (site.folder / "doomed" / "doomed").touch()
    for toccf in (demo, twin):
        toccf(f"{SMALL_DEMO} --split chronological")  # winners are refitted, on other data
    twin(SEARCH)
    local = epochs(work)
    work.clear()
    site.wait_for_workers(lasting, doomed)
    monkeypatch.setattr(runner, "SEGMENT_SECONDS", 0)

    demo(f"{SEARCH} --scheduler {site.address}")

    assert work == []
    assert doomed.wait() == -signal.SIGKILL
    assert site.log("doomed", "died")
    assert epochs(site.log("doomed", "to")) > 0
    assert epochs(site.log("lasting", "to") + site.log("doomed", "to")) >= local
    for toccf in (demo, twin):
        toccf("evaluate -m icf-cosine -m bpr -m tsl")
    assert products(demo) == products(twin)
    assert site.log("lasting", "received") == [{"received": "FitData"}] * 2
    assert not site.log("lasting", "opened")
    assert site.plugins() == []
    fit = manifest(demo, "tsl")
    assert fit["remote_machines"] == [{"versions": fit["versions"], "cpu": fit["cpu"]}]


def test_signals_reach_the_workers(demo, twin, site, work, tmp_path):
    site.wait_for_workers(site.add_worker("only"))
    log = write_log(tmp_path, browsing())
    backtest = "backtest --folds 1 --stale 1 --periods 1 -m recently-seen -m bpr --set T=2"
    for toccf, flags in ((demo, f"--scheduler {site.address}"), (twin, "")):
        toccf("prepare shop --target action=buy --horizon 7d --from", log)
        toccf(f"{backtest} --set alpha=0.01 --set signal_weight=0.5 {flags}")
        assert (work == []) == bool(flags)
    name = "backtest-summary.csv"
    assert demo.results(name, "shop") == twin.results(name, "shop")


def test_a_rolling_backtest_of_a_composite_gives_the_local_files(demo, twin, site, work):
    site.wait_for_workers(site.add_worker("only"))
    backtest = "backtest --horizon 20d --folds 2 --stale 1 --periods 2 -m blend -m bpr"
    flags = "--set components=rp3beta --set T=2"
    demo(f"{backtest} {flags} --scheduler {site.address}")
    assert work == []
    assert site.plugins() == []
    twin(f"{backtest} {flags}")
    for name in ("backtest.csv", "backtest-summary.csv"):
        assert demo.results(name) == twin.results(name)


def test_a_late_worker_a_killed_command_and_a_lost_scheduler(demo, site, start):
    killed = start(f"{ENDLESS} --scheduler {site.address}")
    assert any("has no workers" in line for line in killed.stderr)
    worker = site.add_worker("late")
    wait_for(lambda: list(demo.workdir.glob("demo/trials/[!.]*")), killed, worker)
    killed.kill()
    killed.wait()
    (left_behind,) = site.plugins()

    resumed = start(f"{ENDLESS} --scheduler {site.address}")
    wait_for(lambda: len(site.log("late", "received")) == 2, resumed, worker)
    assert left_behind not in site.plugins()
    site.scheduler.kill()
    code, errors = finish(resumed)
    assert code == 1
    assert "The Dask scheduler went away" in errors
    assert len([entry for entry in site.log("late", "scored") if entry["scored"]]) == 1


def test_a_worker_with_another_toccf_or_none_is_refused(demo, site):
    for name, preload, error in (
        ("old", "import toccf_cli.version as v; v.__version__ = '0.0.1'", "toccf version 0.0.1"),
        ("bare", "import sys; sys.modules['toccf_cli'] = None", "no toccf"),
    ):
        script = site.folder / f"{name}.py"
        script.write_text(preload)
        worker = site.add_worker(name, script)
        site.wait_for_workers(worker)
        notes = demo(f"{SEARCH} --scheduler {site.address}", code=1).stderr
        assert f"has {error}; install version" in notes
        assert "Worker tcp://127.0.0.1:" in notes
        worker.kill()
        site.wait_for_workers()
    assert not list(demo.workdir.glob("demo/trials/*"))


def test_a_worker_whose_toccf_has_the_same_number_but_was_edited_is_refused(demo, site):
    copy = shutil.copytree(
        ROOT / "toccf_cli",
        site.folder / "edited-source" / "toccf_cli",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    with (copy / "models" / "pop.py").open("a") as file:
        file.write("EDITED = True\n")
    script = site.folder / "edited.py"
    script.write_text(f"import sys; sys.path.insert(0, {str(copy.parent)!r})\nimport toccf_cli")
    site.wait_for_workers(site.add_worker("edited", script))
    assert "source differs" in demo(f"{SEARCH} --scheduler {site.address}", code=1).stderr
    assert not list(demo.workdir.glob("demo/trials/*"))


def test_a_worker_with_another_lightgbm_is_refused_a_ranker(demo, site):
    script = site.folder / "other.py"
    script.write_text(
        "from toccf_cli.models.ranker import boosting; boosting.lightgbm_version = lambda: '0.9'"
    )
    site.wait_for_workers(site.add_worker("other", script))
    notes = demo(f"train -m ranker --scheduler {site.address}", code=1).stderr
    assert "LightGBM 0.9' on a worker" in notes


@pytest.mark.parametrize(("protocol", "listens"), [("tcp", False), ("tcp", True), ("tls", False)])
def test_an_unreachable_scheduler_is_an_error(demo, monkeypatch, protocol, listens):
    monkeypatch.setattr("toccf_cli.fitting.cluster.CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"{protocol}://127.0.0.1:{silent.getsockname()[1]}"
        notes = demo(f"{SEARCH} --scheduler {address}", code=1).stderr
    assert f"No Dask scheduler answers at {address}" in notes


@pytest.mark.parametrize("form", ["htp://127.0.0.1:{}", "127.0.0.1:{}x"])
def test_a_malformed_address_is_bad_usage(demo, form):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = form.format(silent.getsockname()[1])
        assert "tcp://HOST:PORT" in demo(f"{SEARCH} --scheduler {address}", code=2).stderr


def test_a_missing_extra_is_named(demo, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "toccf_cli.fitting.cluster", raising=False)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        notes = demo(f"{SEARCH} --scheduler 127.0.0.1:{silent.getsockname()[1]}", code=1).stderr
    assert "needs the dask extra" in notes
