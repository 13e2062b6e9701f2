"""The limits on cores and memory that Linux's control groups (cgroups), version 1 or 2, set on a process.

Each function takes the process's folder in /proc, so that a test can supply its own.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_THIS_PROCESS = Path("/proc/self")
_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
"""The files that hold a CPU quota and then its period, in version 2 and in version 1."""
USUAL_FILES = {
    "MEMBERSHIPS_FILE": "/proc/self/cgroup",
    "QUOTA_AND_PERIOD_FILE": "/sys/fs/cgroup%s/cpu.max",
    "QUOTA_FILE": "/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us",
    "PERIOD_FILE": "/sys/fs/cgroup/cpu%s/cpu.cfs_period_us",
}
"""The files in which an exported library looks for a CPU quota, with %s for a group. See cores.ll."""


def cgroup_cores(process: Path = _THIS_PROCESS) -> int | None:
    """Return the tightest CPU quota, rounded up to whole cores, or None if there is no quota."""
    cores = []
    for folder in _group_folders("cpu", process):
        for files in _QUOTA_FILES:
            try:
                text = " ".join((folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
            except (OSError, ValueError):  # The files belong to the other version, or the quota is "max".
                continue
            if quota > 0:  # Version 1 writes -1 for no quota.
                cores.append(math.ceil(quota / period))
    return min(cores, default=None)


def cgroup_bytes(process: Path = _THIS_PROCESS) -> int | None:
    """Return the tightest limit on memory, not counting swap, or None if there is no limit."""
    return _tightest_memory_limit(process, "memory.max", "memory.limit_in_bytes")


def cgroup_bytes_with_swap(memory: int, swap: int, process: Path = _THIS_PROCESS) -> int:
    """Return how many bytes of a host's memory and swap, together, the process's groups let it use."""
    memory_limit = cgroup_bytes(process)
    if memory_limit is not None and memory_limit < memory:
        memory = memory_limit
        if _is_swapping_off(process):
            return memory
    swap_limit = _tightest_memory_limit(process, "memory.swap.max")  # Version 2 limits swap alone.
    if swap_limit is not None:
        swap = min(swap, swap_limit)
    total_limit = _tightest_memory_limit(process, "memory.memsw.limit_in_bytes")  # Version 1 limits the sum.
    return memory + swap if total_limit is None else min(memory + swap, total_limit)


def _is_swapping_off(process: Path) -> bool:
    """Tell whether a version 1 group has swappiness 0. It is then killed at its limit, with swap to spare."""
    # The process's own group comes first, and the nearest one that has the file decides.
    for folder in _group_folders("memory", process):
        with suppress(OSError, ValueError):
            return int((folder / "memory.swappiness").read_text()) == 0
    return False


def _tightest_memory_limit(process: Path, *files: str) -> int | None:
    """Return the least number in these files of the memory controller, over all the process's groups."""
    limits = []
    for folder in _group_folders("memory", process):
        for file in files:
            with suppress(OSError, ValueError):  # The file belongs to the other version, or holds "max".
                limits.append(int((folder / file).read_text()))
    return min(limits, default=None)


def _group_folders(controller: str, process: Path) -> Iterator[Path]:
    """Yield the folder of the process's own group, and of each visible ancestor, whose limits bind it too."""
    try:
        memberships = os.fsdecode((process / "cgroup").read_bytes())
        mounts = os.fsdecode((process / "mountinfo").read_bytes())
    except OSError:
        return
    groups = _own_groups(controller, memberships)
    for line in mounts.split("\n"):
        if " - cgroup" not in line:
            continue
        _, _, _, root, mount_point, *_, file_system, _, options = line.split(" ")
        has_controller = file_system == "cgroup2" or controller in options.split(",")
        if file_system not in groups or not has_controller:
            continue
        # A container mounts only the part of the hierarchy that lies under `root`.
        group = groups[file_system]
        relative = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
        for folder in (relative, *relative.parents):
            # A group outside the process's cgroup namespace has `..` in its path, and is not in the mount.
            if ".." not in folder.parts:
                yield Path(mount_point, folder)


def _own_groups(controller: str, memberships: str) -> dict[str, PurePosixPath]:
    """Parse /proc/PID/cgroup into the process's group for a controller, by the type of file system."""
    groups = {}
    for line in memberships.split("\n"):
        if not line:
            continue
        _, controllers, group = line.split(":", 2)
        if not controllers:  # Version 2 has one hierarchy for all controllers.
            groups["cgroup2"] = PurePosixPath(group)
        elif controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(group)
    return groups
