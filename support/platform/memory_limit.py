"""Refuses allocations that exceed the memory that this process may use.

Linux overcommits: it grants more memory than it has, and kills the process that then touches it. So a large
allocation is checked beforehand, to give an error instead.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ngraph.support.errors import NGraphError
from ngraph.support.platform.cgroups import cgroup_bytes_with_swap
from ngraph.support.units import format_si

if sys.platform == "win32":
    from ngraph.support.platform.windows import commit_limit
else:
    import resource

UNCHECKED_BYTES = 2**20
"""The size in bytes up to which an allocation is taken to fit, and is not worth the time to check."""


def memory_limit() -> int:
    """Return the bytes that this process may use: memory and swap, or less under a cgroup or `ulimit -v`."""
    if sys.platform == "win32":
        return commit_limit()
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space == resource.RLIM_INFINITY:
        return _memory_and_swap()
    return min(address_space, _memory_and_swap())


def require_memory(size: int, hint: str = "") -> None:
    """Raise MemoryError if `size` bytes exceed the limit. `hint` is appended to the message."""
    if size <= UNCHECKED_BYTES:
        return
    limit = memory_limit()
    if size > limit:
        raise MemoryError(
            f"{format_si(size, 'B')} is needed, and this process may use {format_si(limit, 'B')}{hint}"
        )


def out_of_memory(purpose: str, error: MemoryError) -> NGraphError:
    """Return the error that users see for a MemoryError. `purpose` is a phrase like "to copy the inputs"."""
    message = f"there is not enough memory {purpose.rstrip(',')}"
    return NGraphError(f"{message}: {error}" if str(error) else message)


@contextmanager
def allocating(
    size: int, purpose: str, refusal: Callable[[str], NGraphError] = NGraphError
) -> Iterator[None]:
    """Check that `size` bytes fit, and then run a block that needs at least so many.

    A MemoryError from the check or from the block is raised as `refusal(message)`.
    """
    try:
        require_memory(size)
        yield
    except MemoryError as error:
        raise refusal(str(out_of_memory(purpose, error))) from None


@cache
def _memory_and_swap(proc: Path = Path("/proc")) -> int:
    """Return the bytes of the host's memory and swap, as far as this process's cgroups let it use them."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    swap = 0
    with suppress(OSError):
        # After a heading, each line describes a swap area. The third column is its size in KiB.
        areas = (proc / "swaps").read_text().splitlines()[1:]
        swap = 1024 * sum(int(area.split()[2]) for area in areas)
    return cgroup_bytes_with_swap(memory, swap, proc / "self")
