"""The cores and memory that this process may use.

A container or a scheduler may allow far less than the machine has. The libraries that report such limits read
only the root cgroup, but SLURM and systemd set theirs in nested cgroups.
"""

import math
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil
import pyarrow

from jaxvec.core.errors import InputError

MEMORY_REDUCTION_HINT = "Lower --dim, --max-vocab, --workers or --batch-size, or raise --min-count."
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")


def count_usable_cores() -> int:
    """Return the minimum of the core count, the CPU affinity, any CPU quota and `OMP_NUM_THREADS`."""
    process = psutil.Process()
    affinity_count = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    limits = [affinity_count, pyarrow.cpu_count()]  # Arrow's count is OMP_NUM_THREADS, if that is set.
    for directory in _iterate_cgroup_directories("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def get_usable_memory() -> int:
    """Return the minimum in bytes of the machine's memory, any cgroup limit and the unused `ulimit -v`."""
    limits = [psutil.virtual_memory().total]
    for directory in _iterate_cgroup_directories("memory"):
        limits += _read_integers(directory, "memory.max", "memory.limit_in_bytes")
    if sys.platform == "linux":
        process = psutil.Process()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            limits.append(max(address_space - process.memory_info().vms, 0))
    return min(limits)


def check_memory(required_bytes: float, limit: int | None = None, location_text: str = "") -> None:
    """Raise `InputError` if `required_bytes` exceeds `limit`, by default this process's usable memory."""
    if required_bytes > (limit := limit or get_usable_memory()):
        raise InputError(
            f"training needs about {required_bytes / 1e9:,.1f} GB{location_text} "
            f"and may use {limit / 1e9:,.1f} GB. " + MEMORY_REDUCTION_HINT
        )


def _iterate_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and its ancestors, whose limits all apply."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        # Version 1 has a tree for each set of controllers. Version 2 has one tree, and names no controller.
        if not controllers or controller in controllers.split(","):
            cgroup_path = PurePosixPath(path.lstrip("/"))
            yield from (_CGROUPS / controllers / group for group in (cgroup_path, *cgroup_path.parents))


def _read_integers(directory: Path, *names: str) -> list[int]:
    """Read the integers from the files in `names` that exist. `max` and -1 mean no limit, and are skipped."""
    tokens = (
        token
        for name in names
        if (directory / name).exists()
        for token in (directory / name).read_text().split()
    )
    return [int(token) for token in tokens if token.isdecimal()]
