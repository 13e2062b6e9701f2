"""What the environment decides: the thread count, where the cache is, and how much to check and to print."""

import os
import sys
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path

from ngraph.support.errors import ArgumentError
from ngraph.support.platform.cgroups import cgroup_cores

MAX_THREADS = 256


class Debug(IntEnum):
    """Grades of NGRAPH_DEBUG. Each includes those below it."""

    TIMES = 1
    SCHEDULES = 2
    IR = 3
    ASSEMBLY = 4


def debug(grade: Debug, message: Callable[[], str]) -> None:
    """Print to standard error if NGRAPH_DEBUG asks for it. The message is only made then."""
    if debugs(grade):
        print(message(), file=sys.stderr)


def debugs(grade: Debug) -> bool:
    return (_integer("NGRAPH_DEBUG", least=0) or 0) >= grade


def verifies_each_pass() -> bool:
    """NGRAPH_VERIFY=1 checks the IR after every pass, as the tests do. It slows compiling."""
    return bool(_integer("NGRAPH_VERIFY", least=0))


def default_threads(sharers: int = 1) -> int:
    """NGRAPH_NUM_THREADS, else our share of the cores that affinity and the cgroup's quota leave us."""
    if chosen := _integer("NGRAPH_NUM_THREADS", least=1):
        return chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, cgroup_cores() or cores) // sharers, 1)


def cache_folder() -> Path:
    if chosen := os.environ.get("NGRAPH_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    shared = os.environ.get("XDG_CACHE_HOME", "")
    return Path(shared if os.path.isabs(shared) else os.path.expanduser("~/.cache"), "ngraph")


def cache_bytes() -> int:
    """The most that the cache may hold. NGRAPH_CACHE_MB=0 switches it off."""
    megabytes = _integer("NGRAPH_CACHE_MB", least=0)
    return 2**20 * (4096 if megabytes is None else megabytes)


def reuses_programs() -> bool:
    """Not if the passes are to be checked or watched, for which they must run."""
    return cache_bytes() > 0 and not verifies_each_pass() and not debugs(Debug.SCHEDULES)


def emulator_options() -> set[str]:
    """NGRAPH_EMULATOR may hold `reverse`, for the other order of threads, and `sanitize`."""
    words = set(os.environ.get("NGRAPH_EMULATOR", "").replace(",", " ").split())
    if unknown := words - {"reverse", "sanitize"}:
        raise ArgumentError(f"NGRAPH_EMULATOR may hold reverse and sanitize, but not {min(unknown)!r}")
    return words


def _integer(variable: str, least: int) -> int | None:
    text = os.environ.get(variable, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < least:
        raise ArgumentError(f"{variable} must be a whole number of at least {least}, but is {text!r}")
    return int(text)
