"""The context that every generated function takes as its first argument, and this process's thread pool."""

import ctypes
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Template

import numpy as np

from ngraph.backends.llvm.jit import Library
from ngraph.backends.llvm.machine import to_object
from ngraph.support.cache.store import fetch_entry, store_entry
from ngraph.support.cache.versions import compiler_version
from ngraph.support.platform import libc
from ngraph.support.platform.forks import call_in_forked_child, forks_deferred, may_be_forked_child
from ngraph.support.platform.memory_limit import memory_limit
from ngraph.support.settings import MAX_THREADS
from ngraph.support.targets import CACHE_LINE, Target, find_target

_SEAT_BYTES = 256
"""The size of one thread's record in pool.ll, and also of the header before those records."""
POOL_BYTES = _SEAT_BYTES * (1 + MAX_THREADS)
SCRATCH_BYTES = 3 * 2**18
"""The size of each thread's scratch memory, which holds the arrays that are too large for a small stack."""

# A call's status is 0 for success, the number of a failed check, or one of these.
OUT_OF_MEMORY = -1
RAISED = -2

_RUNTIME_FUNCTIONS = ("parallel", "reserve", "poll", "ask")
"""The fields of a context that point to a function of the runtime. Field `x` points to `ngraph_x`."""
_restore_exception = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))
_runtime_lock = threading.RLock()
"""The lock around starting the runtime. It is reentrant because a signal's handler may make a call."""


class Arena(ctypes.Structure):
    """A block of working memory, which `ngraph_reserve` in arenas.ll grows as calls need."""

    _fields_ = [("start", ctypes.c_void_p), ("bytes", ctypes.c_int64)]


class Context(ctypes.Structure):
    """The state of one call at a time: its memory, its status, and its way to the runtime and the pool.

    The fields match `%Context` in arenas.ll.
    """

    _fields_ = [
        ("parallel", ctypes.c_void_p),  # The function that runs tasks on the pool.
        ("reserve", ctypes.c_void_p),  # The function that grows an arena.
        ("pool", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("arenas", ctypes.POINTER(Arena)),
        ("scratch", ctypes.c_void_p),  # The calling thread's scratch memory.
        ("status", ctypes.c_int32),
        ("poll", ctypes.c_void_p),  # The function that runs Python's signal handlers.
        ("limit", ctypes.c_int64),  # The most bytes that the arenas may take together.
        ("due", ctypes.c_int64),  # The time of the next poll: 0 before the first, and -1 for never.
        ("ask", ctypes.c_void_p),  # The function that calls either of the next two Python callbacks.
        ("transfer", ctypes.py_object),
        ("print", ctypes.py_object),
        ("raised", ctypes.c_void_p * 3),  # The type, value and traceback of an exception from Python.
    ]

    def __init__(self, threads: int, arenas: int) -> None:
        self._arenas = (Arena * arenas)()
        with forks_deferred(), _runtime_lock:
            library, pool = _runtime()
        self._scratch = np.empty(SCRATCH_BYTES + CACHE_LINE, np.uint8)
        scratch = self._scratch.ctypes.data
        scratch += -scratch % CACHE_LINE
        super().__init__(
            **{name: library.address(f"ngraph_{name}") for name in _RUNTIME_FUNCTIONS},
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
        """Raise the Python exception that ended the call, if any. The context must not be used after that."""
        # `PyErr_Restore` takes over the three references, and ctypes then raises the error that it has set.
        # The fields keep the stale pointers, which is why the context cannot be used again.
        if self.raised[0]:
            _restore_exception(*self.raised)

    def __del__(self) -> None:
        for arena in self._arenas:
            if arena.start:
                self._release(self._address_of(arena))


def link(objects: Sequence[bytes], exports: Sequence[str]) -> Library:
    """Link generated code into this process, with the runtime's functions that it may call by name."""
    with forks_deferred(), _runtime_lock:
        runtime, _ = _runtime()
    return Library(objects, exports, {"ngraph_clock": runtime.address("ngraph_clock")})


def borrow_openmp_team(size: int) -> None:
    """Run the calls that use `size` threads on the OpenMP threads of this process, if it has loaded OpenMP.

    The child of a fork goes back to threads of its own, since OpenMP's would hang there.
    """
    functions = [libc.symbol_address(name) for name in ("GOMP_parallel", "omp_get_thread_num")]
    if not all(functions) or may_be_forked_child():
        return
    with forks_deferred(), _runtime_lock:
        library, pool = _runtime()
    borrow = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)(library.address("ngraph_borrow"))
    borrow(pool, *functions, size)


def read_llvm_sources(parts: Sequence[str], target: Target, **values: object) -> str:
    """Return some of the .ll files in this folder as one source, with each `$NAME` in them filled in."""
    is_x86 = target.triple.startswith("x86")
    spin_hint = "@llvm.x86.sse2.pause()" if is_x86 else "@llvm.aarch64.hint(i32 1)"
    text = "".join(Path(__file__).with_name(f"{part}.ll").read_text(encoding="utf-8") for part in parts)
    return Template(text).substitute(
        values, SPIN_HINT=spin_hint, SCRATCH_BYTES=SCRATCH_BYTES, POOL_BYTES=POOL_BYTES, RAISED=RAISED
    )


def _runtime_object() -> bytes:
    """Return the runtime's object code for this machine, from the cache if it is there."""
    target = find_target("host")
    key = "runtime", compiler_version(), repr(target)
    if stored := fetch_entry(key, ".o"):
        return stored[:]
    system = "windows" if target.is_windows else "libc"
    source = read_llvm_sources(
        [system, "arenas", "pool", "python"], target, MONOTONIC_CLOCK=libc.MONOTONIC_CLOCK
    )
    code = to_object(source, target)
    store_entry(key, ".o", [code])
    return code


@cache
def _runtime() -> tuple[Library, int]:
    """Return the runtime's code and the pool's address. Neither is ever freed, as workers outlive Python."""
    exports = [
        f"ngraph_{name}" for name in (*_RUNTIME_FUNCTIONS, "release", "borrow", "clock", "main_thread")
    ]
    library = Library([_runtime_object()], exports)
    library.keep_forever()
    pool = libc.allocate_aligned(POOL_BYTES, alignment=_SEAT_BYTES)
    main_thread = ctypes.c_uint64.from_address(library.address("ngraph_main_thread"))

    def reset() -> None:
        """Make the pool idle and without workers, and record which thread runs signal handlers."""
        ctypes.memset(pool, 0, POOL_BYTES)
        main_thread.value = threading.main_thread().ident or 0

    reset()
    call_in_forked_child(reset)
    return library, pool
