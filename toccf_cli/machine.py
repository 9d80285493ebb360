"""What this process may use of its machine, and what a fit records about it."""

import os
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from toccf_cli.version import __version__


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_memory() -> int:
    """Free bytes, within the limit that a container or a batch job sets."""
    process = psutil.Process().memory_info().rss
    limits = cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return min([psutil.virtual_memory().available, *(limit - process for limit in limits)])


def cgroup_limits(membership: Path, mount: Path) -> list[int]:
    """The memory limits of the process's control group and of those above it."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents) if name else ():
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                limits.append(int((mount / controller / folder / str(name)).read_text()))
    return limits


def describe() -> dict[str, Any]:
    libraries = {name: version(name) for name in ("numpy", "numba", "scipy", "duckdb")}
    versions = {"python": platform.python_version(), "toccf": __version__, **libraries}
    return {"versions": versions, "cpu": _cpu_name()}


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
