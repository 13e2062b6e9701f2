"""The memory that this process may use. Linux grants more than it has, and then kills whoever touches it."""

import os
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ngraph.support.errors import NGraphError
from ngraph.support.platform.cgroups import cgroup_bytes_with_swap
from ngraph.support.units import amount

SMALL = 2**20
"""So many bytes always fit, and are not worth the time to check."""


def memory_limit() -> int:
    """Memory and swap, or less if a cgroup or `ulimit -v` says so."""
    addressable, _ = resource.getrlimit(resource.RLIMIT_AS)
    return _installed() if addressable == resource.RLIM_INFINITY else min(addressable, _installed())


def require_memory(size: int, hint: str = "") -> None:
    if size > SMALL and size > (limit := memory_limit()):
        raise MemoryError(
            f"{amount(size, 'B')} is needed, and this process may use {amount(limit, 'B')}{hint}"
        )


def shortage(purpose: str, error: MemoryError) -> NGraphError:
    return NGraphError(
        f"there is not enough memory {purpose.rstrip(',')}" + (f": {error}" if str(error) else "")
    )


@contextmanager
def allocating(
    size: int, purpose: str, refusal: Callable[[str], NGraphError] = NGraphError
) -> Iterator[None]:
    """Around work that needs at least `size` bytes. Should it run short of more, that is reported alike."""
    try:
        require_memory(size)
        yield
    except MemoryError as error:
        raise refusal(str(shortage(purpose, error))) from None


@cache
def _installed(proc: Path = Path("/proc")) -> int:
    """The host's memory and swap, as far as this process's cgroups let it use them."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    swap = 0
    with suppress(OSError):
        areas = (proc / "swaps").read_text().splitlines()[1:]
        swap = 1024 * sum(int(area.split()[2]) for area in areas)
    return cgroup_bytes_with_swap(memory, swap, proc / "self")
