"""What the back ends ask of the C library and of the dynamic loader."""

import ctypes
import os
import sys
import time

MONOTONIC_CLOCK = getattr(time, "CLOCK_MONOTONIC", 0)
"""The number by which generated code asks `clock_gettime` for a clock that never goes back."""


def allocate_aligned(size: int, alignment: int) -> int:
    """Return the address of `size` bytes of uninitialised memory, which Python never frees."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("PyMem_RawMalloc", ctypes.pythonapi))
    address: int | None = allocate(size + alignment)
    if address is None:
        raise MemoryError
    return address + -address % alignment


def has_symbol(name: str) -> bool:
    """Tell whether this process has a global symbol, such as a function of libc. Windows has none."""
    return sys.platform != "win32" and hasattr(ctypes.CDLL(None), name)


def symbol_address(name: str) -> int | None:
    """Return the address of a global symbol of this process, or None if it has loaded none of that name."""
    return ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value if has_symbol(name) else None


def environment_without_preloads() -> dict[str, str]:
    """Return the environment for a child process that must not load the libraries preloaded into this one."""
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
