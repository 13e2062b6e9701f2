"""The context that every generated function takes first, and this process's one thread pool."""

import ctypes
import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Template

import numpy as np

from ngraph.backends.llvm.jit import Library
from ngraph.backends.llvm.machine import to_object
from ngraph.support.cache.store import fetch, keep
from ngraph.support.cache.versions import compiler_version
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.memory_limit import memory_limit
from ngraph.support.settings import MAX_THREADS
from ngraph.support.targets import CACHE_LINE, Target, find_target

POOL_BYTES = 256 * (1 + MAX_THREADS)
SCRATCH_BYTES = 3 * 2**18
"""For each thread, in place of large arrays on its stack, which may be small."""
OUT_OF_MEMORY, RAISED = -1, -2
"""Statuses. 0 is success, and a positive one numbers a failed check."""
_FUNCTIONS = ("parallel", "reserve", "poll", "ask")
_restore_exception = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))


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
        ("poll", ctypes.c_void_p),
        ("limit", ctypes.c_int64),
        ("due", ctypes.c_int64),
        ("ask", ctypes.c_void_p),
        ("transfer", ctypes.py_object),
        ("print", ctypes.py_object),
        ("raised", ctypes.c_void_p * 3),
    ]

    def __init__(self, threads: int, arenas: int) -> None:
        self._arenas = (Arena * arenas)()
        with forks_deferred(), _starting:
            library, pool = _runtime()
        self._scratch = np.empty(SCRATCH_BYTES + CACHE_LINE, np.uint8)
        scratch = -(-self._scratch.ctypes.data // CACHE_LINE) * CACHE_LINE
        super().__init__(
            **{name: library.address(f"ngraph_{name}") for name in _FUNCTIONS},
            pool=pool,
            threads=min(threads, MAX_THREADS),
            arenas=self._arenas,
            scratch=scratch,
            limit=memory_limit(),
        )
        self._release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("ngraph_release"))
        self._address_of = ctypes.addressof  # The module may be gone by the time of `__del__`.
        self.address = ctypes.addressof(self)

    def reraise(self) -> None:
        """The exception that ended the call, if one did. The context is then of no more use."""
        if self.raised[0]:
            _restore_exception(*self.raised)

    def __del__(self) -> None:
        for arena in self._arenas:
            if arena.start:
                self._release(self._address_of(arena))


_starting = threading.RLock()
"""A signal's handler may make a call while this thread holds it."""


def written_code(parts: Sequence[str], target: Target, **values: object) -> str:
    """Some of the .ll files beside this one, as one source with its `$` names filled in."""
    hint = "@llvm.x86.sse2.pause()" if target.triple.startswith("x86") else "@llvm.aarch64.hint(i32 1)"
    text = "".join(Path(__file__).with_name(f"{part}.ll").read_text(encoding="utf-8") for part in parts)
    return Template(text).substitute(
        values, SPIN_HINT=hint, SCRATCH_BYTES=SCRATCH_BYTES, POOL_BYTES=POOL_BYTES, RAISED=RAISED
    )


def _runtime_code() -> bytes:
    target = find_target("host")
    key = "runtime", compiler_version(), repr(target)
    if kept := fetch(key, ".o"):
        return kept[:]
    keep(key, ".o", [code := to_object(written_code(["libc", "arenas", "pool", "python"], target), target)])
    return code


@cache
def _runtime() -> tuple[Library, int]:
    """The runtime's code and the pool's address. Neither is ever freed, since workers outlive Python."""
    library = Library(
        [_runtime_code()], [f"ngraph_{name}" for name in (*_FUNCTIONS, "release", "main_thread")]
    )
    library.keep_forever()
    pool = ctypes.c_void_p()
    if ctypes.CDLL(None).posix_memalign(
        ctypes.byref(pool), ctypes.c_size_t(256), ctypes.c_size_t(POOL_BYTES)
    ):
        raise MemoryError

    def reset() -> None:
        ctypes.memset(pool, 0, POOL_BYTES)
        ctypes.c_uint64.from_address(library.address("ngraph_main_thread")).value = (
            threading.main_thread().ident or 0
        )

    reset()
    os.register_at_fork(after_in_child=reset)
    return library, pool.value or 0
