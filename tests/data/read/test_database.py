"""DuckDB keeps within what the process may use."""

import pytest

from toccf_cli import machine
from toccf_cli.data.read.database import session


def settings():
    with session() as (db, _):
        query = "SELECT current_setting('threads'), current_setting('memory_limit')"
        return db.execute(query).fetchone()


@pytest.mark.parametrize(
    ("free", "expected"),
    [(2**40, (8, "1.3 GiB")), (800 << 20, (2, "400.0 MiB")), (0, (1, "178.8 MiB"))],
)
def test_threads_and_memory_follow_a_memory_limit(monkeypatch, free, expected):
    monkeypatch.setattr(machine, "usable_cores", lambda: 64)
    monkeypatch.setattr(machine, "usable_memory", lambda: free)
    assert settings() == expected


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/", "cpu.max": "50000 100000"},
        {"membership": "0::/job/step", "job/step/cpu.max": "max 100000", "job/cpu.max": "9 9"},
        {
            "membership": "3:cpuset:/\n2:cpu,cpuacct:/job",
            "cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
            "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_threads_follow_a_cpu_quota(monkeypatch, tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    assert machine.cgroup_quotas(tmp_path / "membership", tmp_path) == [1]
    assert machine.usable_cores() == settings()[0] == 1
