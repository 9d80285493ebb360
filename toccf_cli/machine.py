"""Reports the cores and memory that this process may use, and its versions and processor."""

import hashlib
import os
import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from toccf_cli.version import __version__

# The list of this process's Linux control groups, and the folder that holds their settings. The
# functions below take these as `membership` and `mount`.
MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Counts the cores within the process's affinity, and a container's or batch job's quota."""
    # joblib.cpu_count reads only the root control group, so it misses the quota of a Slurm job or
    # a systemd service. It is also slow to import.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *cgroup_quotas(MEMBERSHIP, CGROUPS)])


def usable_memory() -> int:
    """Returns the free bytes, within the limit that a container or a batch job sets."""
    used = psutil.Process().memory_info().rss
    limits = cgroup_limits(MEMBERSHIP, CGROUPS)
    return min([psutil.virtual_memory().available, *(limit - used for limit in limits)])


def cgroup_limits(membership: Path, mount: Path) -> list[int]:
    """Returns the memory limits of the process's control group and of those above it."""
    settings = _settings(membership, mount, "memory", "memory.max", ["memory.limit_in_bytes"])
    return [limit for (limit,) in settings]


def cgroup_quotas(membership: Path, mount: Path) -> list[int]:
    """Returns the CPU quotas of the process's control group and of those above it, in cores."""
    v1_files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    settings = _settings(membership, mount, "cpu", "cpu.max", v1_files)
    return [-(-quota // period) for quota, period in settings if quota > 0]


def _settings(
    membership: Path, mount: Path, controller: str, file: str, v1_files: list[str]
) -> list[list[int]]:
    """Reads the numbers in each group's `file`, or in its `v1_files` under cgroups version 1."""
    settings = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        innermost, names = Path(group.lstrip("/")), v1_files if controllers else [file]
        for folder in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                texts = [(mount / controllers / folder / name).read_text() for name in names]
                settings.append([int(word) for word in " ".join(texts).split()])
    return settings


def describe() -> dict[str, Any]:
    """Returns the versions and the processor that a saved model records."""
    libraries = {name: version(name) for name in ("numpy", "numba", "scipy", "duckdb")}
    versions = {"python": platform.python_version(), **code_versions(), **libraries}
    return {"versions": versions, "cpu": _cpu_name()}


@cache  # the code in memory stays as it is when the files are upgraded
def code_versions() -> dict[str, str]:
    """Returns toccf's release number, and a hash of its source that any edit changes."""
    package, digest = Path(__file__).parent, hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("[!.]*.py")):
        digest.update(name.encode() + (package / name).read_text(encoding="utf-8").encode())
    return {"toccf": __version__, "toccf_source": digest.hexdigest()[:12]}


def _cpu_name() -> str:
    """Returns the processor's model name, or else its architecture."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
