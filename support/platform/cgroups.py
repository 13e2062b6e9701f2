"""The limits that Linux's control groups set on this process, in either version."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])


def cgroup_cores(process: Path = Path("/proc/self")) -> int | None:
    """The tightest quota, rounded up."""
    cores = []
    for folder in _folders("cpu", process):
        for files in _QUOTA_FILES:
            try:
                quota, period = (int(word) for file in files for word in (folder / file).read_text().split())
            except (OSError, ValueError):  # The other version's, or "max".
                continue
            if quota > 0:
                cores.append(math.ceil(quota / period))
    return min(cores, default=None)


def cgroup_bytes(process: Path = Path("/proc/self")) -> int | None:
    """The tightest limit on memory, without swap."""
    return _tightest(process, "memory.max", "memory.limit_in_bytes")


def cgroup_bytes_with_swap(memory: int, swap: int, process: Path = Path("/proc/self")) -> int:
    """How much of a host's memory and swap, together, the process's groups let it use."""
    memory_limit = cgroup_bytes(process)
    if memory_limit is not None and memory_limit < memory:
        memory = memory_limit
        if _is_swapping_off(process):
            return memory
    swap_limit = _tightest(process, "memory.swap.max")  # Version 2 limits swap alone.
    total = memory + (swap if swap_limit is None else min(swap, swap_limit))
    total_limit = _tightest(process, "memory.memsw.limit_in_bytes")  # Version 1 limits the sum.
    return total if total_limit is None else min(total, total_limit)


def _is_swapping_off(process: Path) -> bool:
    """A version 1 group whose swappiness is 0 is killed at its limit, though there is swap to spare."""
    for folder in _folders("memory", process):
        with suppress(OSError, ValueError):
            return int((folder / "memory.swappiness").read_text()) == 0
    return False


def _tightest(process: Path, *files: str) -> int | None:
    """The least number in these files of the memory controller, over the groups that bind the process."""
    limits = []
    for folder in _folders("memory", process):
        for file in files:
            with suppress(OSError, ValueError):  # The other version's, or "max".
                limits.append(int((folder / file).read_text()))
    return min(limits, default=None)


def _folders(controller: str, process: Path) -> Iterator[Path]:
    """The process's own group and each that it can see above it, whose limits bind it too."""
    try:
        groups, mounts = (os.fsdecode((process / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    own = {}
    for _, controllers, group in (line.split(":", 2) for line in groups.split("\n") if line):
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in (line for line in mounts.split("\n") if " - cgroup" in line):
        _, _, _, root, point, *_, kind, _, options = line.split(" ")
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            # A container's mount starts part of the way down.
            inner = own[kind].relative_to(root) if own[kind].is_relative_to(root) else PurePosixPath()
            yield from (Path(point, each) for each in (inner, *inner.parents) if ".." not in each.parts)
