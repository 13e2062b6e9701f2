"""The context that every generated function takes first, and this process's one thread pool."""

import ctypes
import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Template

import numpy as np

from ngraph.backends.llvm.machine import Library, to_object
from ngraph.support.cache import fetch, keep
from ngraph.support.targets import CACHE_LINE, Target, find_target
from ngraph.support.versions import compiler_version

MAX_THREADS = 256
POOL_BYTES = 256 * (1 + MAX_THREADS)
SCRATCH_BYTES = 3 * 2**18
"""For each thread, in place of large arrays on its stack, which may be small."""
OUT_OF_MEMORY, HOST_FAILED = -1, -2
"""Statuses. 0 is success, and a positive one numbers a failed check."""
HOST_CALL = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64)
)
"""It takes the context, a request's text, and a tensor's address and sizes. It gives 0 unless it fails."""


class Arena(ctypes.Structure):
    _fields_ = [("start", ctypes.c_void_p), ("bytes", ctypes.c_int64)]


class Context(ctypes.Structure):
    """What one call at a time needs: the runtime's functions, the pool, and its own memory and status."""

    _fields_ = [
        ("parallel", ctypes.c_void_p),
        ("reserve", ctypes.c_void_p),
        ("pool", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("arenas", ctypes.POINTER(Arena)),
        ("scratch", ctypes.c_void_p),
        ("status", ctypes.c_int32),
        ("transfer", HOST_CALL),
        ("print", HOST_CALL),
    ]

    def __init__(self, threads: int, arenas: int) -> None:
        self._arenas = (Arena * arenas)()
        with _starting:
            library, pool = _runtime()
        functions = map(library.address, ("ngraph_parallel", "ngraph_reserve"))
        self._scratch = np.empty(SCRATCH_BYTES + CACHE_LINE, np.uint8)
        scratch = -(-self._scratch.ctypes.data // CACHE_LINE) * CACHE_LINE
        super().__init__(*functions, pool, min(threads, MAX_THREADS), self._arenas, scratch)
        self._release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("ngraph_release"))
        self._address_of = ctypes.addressof  # The module may be gone by the time of `__del__`.
        self.address = ctypes.addressof(self)

    def __del__(self) -> None:
        for arena in self._arenas:
            if arena.start:
                self._release(self._address_of(arena))


_starting = threading.Lock()


def written_code(parts: Sequence[str], target: Target, **values: object) -> str:
    """Some of the .ll files beside this one, as one source with its `$` names filled in."""
    hint = "@llvm.x86.sse2.pause()" if target.triple.startswith("x86") else "@llvm.aarch64.hint(i32 1)"
    text = "".join(Path(__file__).with_name(f"{part}.ll").read_text(encoding="utf-8") for part in parts)
    return Template(text).substitute(
        values, SPIN_HINT=hint, SCRATCH_BYTES=SCRATCH_BYTES, POOL_BYTES=POOL_BYTES
    )


def _runtime_code() -> bytes:
    target = find_target("host")
    key = "runtime", compiler_version(), repr(target)
    if kept := fetch(key, ".o"):
        return kept[:]
    keep(key, ".o", [code := to_object(written_code(["libc", "arenas", "pool"], target), target)])
    return code


@cache
def _runtime() -> tuple[Library, int]:
    """The runtime's code and the pool's address. Neither is ever freed, since workers outlive Python."""
    library = Library([_runtime_code()], ["ngraph_parallel", "ngraph_reserve", "ngraph_release"])
    library.keep_forever()
    pool = ctypes.c_void_p()
    if ctypes.CDLL(None).posix_memalign(
        ctypes.byref(pool), ctypes.c_size_t(256), ctypes.c_size_t(POOL_BYTES)
    ):
        raise MemoryError

    def reset() -> None:
        ctypes.memset(pool, 0, POOL_BYTES)

    reset()
    os.register_at_fork(after_in_child=reset)
    return library, pool.value or 0
