"""The lock that makes a fork, or the interpreter's exit, wait for threads that are inside LLVM."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ngraph.support.platform.forks import take_at_fork
from ngraph.support.third_party.llvmlite import global_lock

_lock = threading.RLock()
# A fork waits for llvmlite's lock too, because a finaliser that drops a library takes only that one.
take_at_fork(_lock, global_lock())
_exiting = threading.Event()


@atexit.register
def _wait_for_daemons() -> None:
    """Wait for daemon threads to leave LLVM. Exiting destroys its tables, which would crash them."""
    _exiting.set()
    with _lock:
        pass


@contextmanager
def using_llvm() -> Iterator[None]:
    """Hold the lock around some use of LLVM. Once the interpreter is exiting, only the main thread may."""
    with _lock:
        if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
            raise SystemExit  # This ends the thread without a traceback.
        yield
