"""What this process may use of its machine, and what a fit records about it."""

import os
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from toccf_cli.version import __version__

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Within the process's affinity, and the CPU quota that a container or a batch job sets."""
    # joblib.cpu_count misses a batch job's group, and takes a tenth of a second to import.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *cgroup_quotas(MEMBERSHIP, CGROUPS)])


def usable_memory() -> int:
    """Free bytes, within the limit that a container or a batch job sets."""
    process = psutil.Process().memory_info().rss
    limits = cgroup_limits(MEMBERSHIP, CGROUPS)
    return min([psutil.virtual_memory().available, *(limit - process for limit in limits)])


def cgroup_limits(membership: Path, mount: Path) -> list[int]:
    """The memory limits of the process's control group and of those above it."""
    settings = _settings(membership, mount, "memory", "memory.max", ["memory.limit_in_bytes"])
    return [limit for (limit,) in settings]


def cgroup_quotas(membership: Path, mount: Path) -> list[int]:
    """Their CPU quotas, in whole cores."""
    old_files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    settings = _settings(membership, mount, "cpu", "cpu.max", old_files)
    return [-(-quota // period) for quota, period in settings if quota > 0]


def _settings(
    membership: Path, mount: Path, controller: str, file: str, old_files: list[str]
) -> list[list[int]]:
    """The numbers in each group's `file`, or in its `old_files` under the first cgroup version."""
    settings = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own, names = Path(group.lstrip("/")), old_files if controllers else [file]
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                texts = [(mount / controllers / folder / name).read_text() for name in names]
                settings.append([int(word) for word in " ".join(texts).split()])
    return settings


def describe() -> dict[str, Any]:
    libraries = {name: version(name) for name in ("numpy", "numba", "scipy", "duckdb")}
    versions = {"python": platform.python_version(), "toccf": __version__, **libraries}
    return {"versions": versions, "cpu": _cpu_name()}


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
