"""Several commands on one work directory, and one command's share of the machine."""

import os
import subprocess
import sys
import threading
import time

import pytest
from commands import SMALL_DEMO
from fitting.observing import finish, products, scratch_files, wait_for
from threadpoolctl import threadpool_info, threadpool_limits

from toccf_cli import atomic, machine
from toccf_cli.fitting import workers

GRID = "--values alpha=0.01,0.1 --values T=5,20"


def test_concurrent_commands_agree_with_serial_ones(demo, twin, start):
    models = ["bpr", "fism", "tsl", "tsl"]  # two of them want the very same trials
    processes = [start(f"tune -m {model} {GRID}") for model in models]
    while any(process.poll() is None for process in processes):
        demo(SMALL_DEMO)
        demo("status --prune")
        demo("evaluate -m pop")
        time.sleep(0.3)  # leaves the cores to the searches
    assert [finish(process)[0] for process in processes] == [0] * 4
    for model in models:
        twin(f"tune -m {model} {GRID}")
    for toccf in (demo, twin):
        toccf("evaluate -m pop -m bpr -m fism -m tsl")
    assert len(demo.results("tuning.csv")) == 12
    assert products(demo) == products(twin)
    assert not scratch_files(demo)


def test_a_prepare_of_other_data_stops_a_search_and_mixes_nothing(
    demo, twin, start, work, tmp_path
):
    process = start("tune -m tsl --values T=3,1000000", tmp_path / "log")
    wait_for(lambda: list(demo.workdir.glob("demo/trials/[!.]*")), process)
    demo(f"{SMALL_DEMO} --seed 1")
    code, errors = finish(process)
    assert code == 1
    assert "was prepared again with other data" in errors

    twin(f"{SMALL_DEMO} --seed 1")
    for toccf in (demo, twin):
        toccf("tune -m tsl --values T=3")
    assert products(demo) == products(twin)
    work.clear()
    demo(SMALL_DEMO)
    demo("tune -m tsl --values T=3")
    assert not any(entry["scored"] for entry in work)  # the first data's trial was not lost


def test_a_fit_is_never_saved_under_data_that_came_after_it(demo, start, monkeypatch):
    advance = workers.advance

    def overtaken(*arguments):
        assert finish(start(f"{SMALL_DEMO} --seed 1"))[0] == 0
        return advance(*arguments)

    monkeypatch.setattr(workers, "advance", overtaken)
    assert "was prepared again" in demo("train -m pop", code=1).stderr
    assert not list(demo.workdir.glob("demo/models/*"))


def test_a_sweep_spares_the_scratch_files_of_running_commands(tmp_path):
    program = "import pathlib, sys, toccf_cli.atomic as a; a.scratch_beside(pathlib.Path(sys.argv[1])).touch()"  # noqa: E501
    subprocess.run([sys.executable, "-c", program, tmp_path / "ended"], check=True)
    running = atomic.scratch_beside(tmp_path / "running")
    recent, old = (tmp_path / f".tmp-otherhost-99999999-{name}" for name in ("recent", "old"))
    for path in (running, recent, old):
        path.touch()
    os.utime(old, (0, 0))
    assert len(list(tmp_path.iterdir())) == 4
    atomic.sweep(tmp_path)
    assert set(tmp_path.iterdir()) == {running, recent}


@pytest.mark.parametrize("count", [1, 3])
def test_threads_do_not_multiply(demo, monkeypatch, count):
    advance, lock, running, totals, pools = workers.advance, threading.Lock(), [], [], set()

    def counted(segment, data, stop):
        with lock:
            running.append(segment.threads)
            totals.append(sum(running))
            # Other tests load peers, whose OpenMP pools toccf never enters.
            pools.update(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas")
        try:
            return advance(segment, data, stop)
        finally:
            with lock:
                running.remove(segment.threads)

    monkeypatch.setattr(workers, "advance", counted)
    with threadpool_limits(4):
        demo(f"tune -m ease -m ials -m tsl --set T=2 --workers {count}")
        demo(f"train -m ials --set T=3 --workers {count}")  # alone, a fit takes every thread
    assert max(totals) == count
    assert pools == {1}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity on this system")
def test_the_default_worker_count_respects_affinity():
    allowed = os.sched_getaffinity(0)
    assert workers.core_count() == len(allowed)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert workers.core_count() == 1
        assert workers.core_count(3) == 3
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("memory", "flags", "at_once"), [(2**40, "", 4), (1, "", 1), (1, "--workers 4", 4)]
)
def test_the_default_worker_count_respects_memory(demo, monkeypatch, memory, flags, at_once):
    monkeypatch.setattr(machine, "usable_cores", lambda: 4)
    monkeypatch.setattr(machine, "usable_memory", lambda: memory)
    events = []
    for name in ("submit", "result"):
        method = getattr(workers.Threads, name)
        spy = lambda *args, name=name, method=method: events.append(name) or method(*args)  # noqa: E731
        monkeypatch.setattr(workers.Threads, name, spy)
    demo(f"tune -m icf-cosine --values neighbors=1,2,3,4,5,6 {flags}")
    assert events.index("result") == at_once


@pytest.mark.parametrize(("gigabytes", "at_once"), [(4, 4), (5, 3), (9, 1), (99, 1)])
def test_a_large_fit_gets_several_cores_however_much_memory_is_free(
    monkeypatch, gigabytes, at_once
):
    monkeypatch.setattr(machine, "usable_cores", lambda: 4)
    monkeypatch.setattr(machine, "usable_memory", lambda: 2**40)
    assert workers.Threads(None).slots(gigabytes * 10**9) == at_once


@pytest.mark.parametrize(("memory", "freed"), [(2**40, False), (1000, True)])
def test_where_memory_is_short_a_view_keeps_no_order_after_its_fits(
    demo, monkeypatch, memory, freed
):
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    monkeypatch.setattr(machine, "usable_memory", lambda: memory)
    views, submit = set(), workers.Threads.submit
    monkeypatch.setattr(
        workers.Threads, "submit", lambda *args: views.add(args[2].view) or submit(*args)
    )
    demo("train -m markov")
    assert {vars(view).keys().isdisjoint({"events", "sequences"}) for view in views} == {freed}


def test_memory_limits_of_containers_and_batch_jobs_are_found(tmp_path):
    files = {
        "job/step/memory.max": "max",
        "job/memory.max": "8000",
        "memory/old/memory.limit_in_bytes": "5000",
        "membership": "5:cpu:/other\n4:memory:/old\n0::/job/step",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.cgroup_limits(tmp_path / "membership", tmp_path) == [5000, 8000]
    assert machine.cgroup_limits(tmp_path / "absent", tmp_path) == []
