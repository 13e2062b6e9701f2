"""What the operating system knows of the host's processor, and of this process's share of it."""

import os
import platform
import time
from pathlib import Path

_L2_SIZE_FILE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")


def allowed_cores() -> set[int]:
    """Return the numbers of the cores that this process may run on: all, where there is no affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def yield_core() -> None:
    """Let any other process that is waiting for this core run first."""
    if hasattr(os, "sched_yield"):
        os.sched_yield()
    else:
        time.sleep(0)


def architecture() -> str:
    """Return the system's name for this kind of processor, such as "x86_64"."""
    return platform.machine()


def is_arm64() -> bool:
    return platform.machine().lower() in ("aarch64", "arm64")


def l2_cache_bytes() -> int | None:
    """Return the size of the first core's L2 cache, or None if the system does not say."""
    try:
        kibibytes = int(_L2_SIZE_FILE.read_text().strip("K\n"))
    except (OSError, ValueError):
        return None
    return kibibytes * 1024
