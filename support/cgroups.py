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
    """The tightest limit on memory."""
    limits = []
    for folder in _folders("memory", process):
        for file in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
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
