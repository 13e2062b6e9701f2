"""What the back ends ask of the C library and of the dynamic loader."""

import ctypes
import os
import time

MONOTONIC_CLOCK = time.CLOCK_MONOTONIC
"""The number by which generated code asks `clock_gettime` for a clock that never goes back."""


def allocate_aligned(size: int, alignment: int) -> int:
    """Return the address of `size` bytes of uninitialised memory, which Python never frees."""
    address = ctypes.c_void_p()
    posix_memalign = ctypes.CDLL(None).posix_memalign
    error = posix_memalign(ctypes.byref(address), ctypes.c_size_t(alignment), ctypes.c_size_t(size))
    if error or address.value is None:
        raise MemoryError
    return address.value


def has_symbol(name: str) -> bool:
    """Tell whether this process has loaded a global symbol, such as a function of the C library."""
    return hasattr(ctypes.CDLL(None), name)


def symbol_address(name: str) -> int | None:
    """Return the address of a global symbol of this process, or None if it has loaded none of that name."""
    return ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value if has_symbol(name) else None


def environment_without_preloads() -> dict[str, str]:
    """Return the environment for a child process that must not load the libraries preloaded into this one."""
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
