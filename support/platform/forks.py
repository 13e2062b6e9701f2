"""Making `fork` wait for other threads' work that a child could not inherit half done.

A child gets no thread but the one that forked. Another's locks would stay taken there, Python's for imports
among them, and the variables that it was writing would be neither old nor new.
"""

# A fork takes its lock, which imports need. Of two hooks the later runs first, so ours must be later.
import logging  # noqa: F401
import os
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Any
from weakref import WeakSet

_fork_lock = threading.RLock()
"""A fork that waits keeps it shut, or busy threads would keep it waiting for ever."""
_workers: WeakSet[threading.RLock] = WeakSet()
_innermost: list[AbstractContextManager[Any]] = []


class _Thread(threading.local):
    working: Any = None
    taken: ExitStack | None = None


_this = _Thread()


def forks_deferred() -> AbstractContextManager[Any]:
    """Enter it before any other lock. It is this thread's own plain lock, which Ctrl-C cannot leave taken."""
    if not _is_working():
        with _fork_lock:
            if _this.working is None:
                _workers.add(working := threading.RLock())
                _this.working = working
    lock: threading.RLock = _this.working
    return lock


def take_at_fork(*locks: AbstractContextManager[Any]) -> None:
    """For locks that are also taken outside `forks_deferred`, as by a finaliser, and never around it."""
    _innermost.extend(locks)


def _is_working() -> bool:
    return _this.working is not None and _this.working._is_owned()


def _before() -> None:
    _this.taken = taken = ExitStack()
    if not _is_working():  # A user's callback may fork, while other threads wait for what this one holds.
        taken.enter_context(_fork_lock)
        for lock in _workers:
            taken.enter_context(lock)
    for inner in _innermost:
        taken.enter_context(inner)


def _after() -> None:
    if _this.taken:  # Not if this module was imported while the fork began.
        _this.taken.close()


os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
