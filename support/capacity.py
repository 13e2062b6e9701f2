"""The memory that this process may use. Linux grants more than it has, and then kills whoever touches it."""

import os
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

from ngraph.support.cgroups import cgroup_bytes
from ngraph.support.errors import NGraphError
from ngraph.support.units import amount


def memory_limit() -> int:
    """Memory and swap, or less if a cgroup or `ulimit -v` says so."""
    addressable, _ = resource.getrlimit(resource.RLIMIT_AS)
    return _installed() if addressable == resource.RLIM_INFINITY else min(addressable, _installed())


def require_memory(size: int, hint: str = "") -> None:
    if size > (limit := memory_limit()):
        raise MemoryError(
            f"{amount(size, 'B')} is needed, and this process may use {amount(limit, 'B')}{hint}"
        )


def shortage(purpose: str, error: MemoryError) -> NGraphError:
    return NGraphError(f"there is not enough memory {purpose}" + (f": {error}" if str(error) else ""))


@cache
def _installed() -> int:
    memory, swap = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 0
    with suppress(OSError):
        swap = 1024 * sum(int(line.split()[2]) for line in Path("/proc/swaps").read_text().splitlines()[1:])
    return min(memory, cgroup_bytes() or memory) + swap
