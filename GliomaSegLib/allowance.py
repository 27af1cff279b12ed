"""The CPUs and memory that this process may use, which a container or a SLURM job sets below the host's."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from GliomaSegLib.libraries import require

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def get_cpu_count() -> int:
    """Return the least of the affinity mask's size, the cgroup quotas and the SLURM allocation."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for directory in _list_cgroup_directories("cpu"):
        quota = _read_integers(directory, "cpu.max") or _read_integers(
            directory, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if len(quota) == 2 and quota[0] > 0:
            counts.append(math.ceil(quota[0] / quota[1]))
    return min(*counts, _get_environment_integer("SLURM_CPUS_ON_NODE") or counts[0])


def get_thread_count() -> int:
    """Return the threads for one computation: the CPU count, or fewer if OMP_NUM_THREADS or SLURM's task says so."""
    requests = map(_get_environment_integer, ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"))
    return min([get_cpu_count(), *filter(None, requests)])


def get_memory_bytes() -> int:
    """Return the least of the physical memory, the cgroup limits and the SLURM allocation."""
    limits = [require("psutil").virtual_memory().total]
    for directory in _list_cgroup_directories("memory"):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            limits += _read_integers(directory, name)
    limits.append(_get_environment_integer("SLURM_MEM_PER_NODE") << 20)
    limits.append(_get_environment_integer("SLURM_MEM_PER_CPU") * get_cpu_count() << 20)
    return min(limit for limit in limits if limit > 0)


def _get_environment_integer(name: str) -> int:
    """Return the variable's leading integer, or 0. OpenMP lists one for each nesting level, as in `2,1`."""
    match = re.match(r"\s*([0-9]{1,15})", os.environ.get(name, ""))
    return int(match[1]) if match else 0


def _list_cgroup_directories(controller: str) -> list[Path]:
    """Return this process's cgroup (version 1 or 2) and its ancestors, as a limit on any of them applies."""
    directories = []
    with suppress(OSError):
        for line in CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, group_name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(group_name.lstrip("/"))
                directories += [CGROUP_ROOT / controllers / ancestor for ancestor in (group, *group.parents)]
    return directories


def _read_integers(directory: Path, *names: str) -> list[int]:
    """Return the integers in the files, or none if a file is absent or says `max`."""
    try:
        return [int(word) for name in names for word in (directory / name).read_text().split()]
    except (OSError, ValueError):
        return []
