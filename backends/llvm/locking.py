"""Keeping forks and the interpreter's exit away from threads that are inside LLVM."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite.binding import ffi

from ngraph.support.platform.forks import take_at_fork

_lock = threading.RLock()
# A fork must not catch LLVM in mid-call on another thread, which may only be dropping a library.
take_at_fork(_lock, ffi.lib._lock)
_exiting = threading.Event()


@atexit.register
def _wait_for_daemons() -> None:
    """Exiting destroys LLVM's tables, which would crash a thread that is still inside it."""
    _exiting.set()
    with _lock:
        pass


@contextmanager
def using_llvm() -> Iterator[None]:
    with _lock:
        if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
            raise SystemExit  # Which ends a thread quietly.
        yield
