"""The settings that come from environment variables: threads, the cache, verification and debug output."""

import os
import sys
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path

from ngraph.support.errors import ArgumentError
from ngraph.support.platform.cgroups import cgroup_cores
from ngraph.support.platform.filesystem import user_cache_folder
from ngraph.support.platform.processor import allowed_cores

MAX_THREADS = 256
"""The most threads that compiled code runs on. Its thread pool has a fixed size."""
_DEFAULT_CACHE_MB = 4096
_DEFAULT_HOST_TIMEOUT = 300


class Debug(IntEnum):
    """The levels of NGRAPH_DEBUG. Each includes those below it."""

    TIMES = 1
    SCHEDULES = 2
    IR = 3
    ASSEMBLY = 4


def debug(level: Debug, message: Callable[[], str]) -> None:
    """Print to standard error if NGRAPH_DEBUG asks for it. The message is only made then."""
    if is_debugging(level):
        print(message(), file=sys.stderr)


def is_debugging(level: Debug) -> bool:
    """Tell whether NGRAPH_DEBUG is at least `level`."""
    return (_integer("NGRAPH_DEBUG", least=0) or 0) >= level


def verifies_each_pass() -> bool:
    """Tell whether NGRAPH_VERIFY asks to verify the IR after every pass, as the tests do. That is slow."""
    return bool(_integer("NGRAPH_VERIFY", least=0))


def default_threads(sharers: int = 1) -> int:
    """Return NGRAPH_NUM_THREADS, or else this process's share of the cores that it may use.

    The affinity mask and the cgroup's quota limit the cores, and `sharers` processes divide them.
    """
    if chosen := _integer("NGRAPH_NUM_THREADS", least=1):
        return chosen
    cores = len(allowed_cores())
    if quota := cgroup_cores():
        cores = min(cores, quota)
    return max(cores // sharers, 1)


def host_timeout() -> int:
    """Return the seconds for which a job's other hosts may be silent. NGRAPH_HOST_TIMEOUT=0 sets no limit."""
    seconds = _integer("NGRAPH_HOST_TIMEOUT", least=0)
    return _DEFAULT_HOST_TIMEOUT if seconds is None else seconds


def cache_folder() -> Path:
    """Return NGRAPH_CACHE_DIR, or else ngraph's folder among the user's caches."""
    if chosen := os.environ.get("NGRAPH_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return user_cache_folder() / "ngraph"


def cache_bytes() -> int:
    """Return the most bytes that the cache may hold. NGRAPH_CACHE_MB=0 switches it off."""
    megabytes = _integer("NGRAPH_CACHE_MB", least=0)
    return 2**20 * (_DEFAULT_CACHE_MB if megabytes is None else megabytes)


def reuses_programs() -> bool:
    """Tell whether compiled programs may come from the cache. To verify or print passes, they must run."""
    return cache_bytes() > 0 and not shows_passes()


def shows_passes() -> bool:
    """Tell whether the IR that passes leave is to be verified or printed."""
    return verifies_each_pass() or is_debugging(Debug.SCHEDULES)


def emulator_options() -> set[str]:
    """Return the words in NGRAPH_EMULATOR: `reverse`, for the other order of threads, and `sanitize`.

    They add checks to the CUDA emulator, which runs a GPU's kernels on the CPU: the first exposes missing
    barriers, and the second bad accesses.
    """
    words = set(os.environ.get("NGRAPH_EMULATOR", "").replace(",", " ").split())
    if unknown := words - {"reverse", "sanitize"}:
        raise ArgumentError(f"NGRAPH_EMULATOR may hold reverse and sanitize, but not {min(unknown)!r}")
    return words


def _integer(variable: str, least: int) -> int | None:
    """Return the value of an environment variable, which must be at least `least`, or None if it is unset."""
    text = os.environ.get(variable, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < least:
        raise ArgumentError(f"{variable} must be a whole number of at least {least}, but is {text!r}")
    return int(text)
