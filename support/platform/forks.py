"""Makes `fork` wait until no other thread is in work that a child could not inherit half done.

A child gets only the thread that forked. Locks that other threads held, Python's import locks among them,
would stay locked in the child, and the variables that they were writing would be neither old nor new.

So each thread holds a lock of its own during such work, and a fork first takes every thread's lock.
"""

from __future__ import annotations

# `logging` has a fork hook that takes its lock, which the threads that we wait for may need. Our hook must
# run before that one, and hooks run in reverse order of registration, so `logging` is imported first.
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any
from weakref import WeakSet

from ngraph.support.third_party.python import is_held_by_this_thread

_FORKED_WITHOUT_EXEC = 0x40
"""Linux's process flag PF_FORKNOEXEC."""
_fork_lock = threading.RLock()
"""The lock by which a waiting fork stops threads from starting new work, so that they cannot starve it."""
_work_locks: WeakSet[threading.RLock] = WeakSet()
"""The work lock of every living thread that has one."""
_inner_locks: list[AbstractContextManager[Any]] = []
"""The locks that a fork takes after all the work locks."""


class _ThreadState(threading.local):
    """The locks of one thread."""

    work_lock: threading.RLock | None = None
    """The lock that the thread holds inside `forks_deferred`."""
    held_for_fork: ExitStack | None = None
    """The locks that the thread has taken in order to fork."""


_this_thread = _ThreadState()


def forks_deferred() -> AbstractContextManager[Any]:
    """Return a context in which other threads' forks wait. Enter it before taking any other lock.

    The context is a plain lock rather than Python code, so Ctrl-C cannot leave it held.
    """
    lock = _this_thread.work_lock
    # A nested entry must not wait for `_fork_lock`, since the fork that holds it is waiting for this thread.
    if lock is not None and is_held_by_this_thread(lock):
        return lock
    with _fork_lock:
        if lock is None:
            lock = threading.RLock()
            _work_locks.add(lock)
            _this_thread.work_lock = lock
    return lock


def take_at_fork(*locks: AbstractContextManager[Any]) -> None:
    """Make every fork take these locks too, after it has waited for `forks_deferred`.

    This is for locks that are also taken outside `forks_deferred`, as by a finaliser. A thread that holds
    one must not then enter `forks_deferred`.
    """
    _inner_locks.extend(locks)


def call_in_forked_child(callback: Callable[[], None]) -> None:
    """Have `callback` run in the child of every later fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


def may_be_forked_child() -> bool:
    """Tell whether this process is a copy of its parent, and so lacks its libraries' threads."""
    try:
        status = Path("/proc/self/stat").read_bytes()
    except OSError:
        return True
    flags = int(status.rpartition(b")")[2].split()[6])
    return bool(flags & _FORKED_WITHOUT_EXEC)


def _acquire_for_fork() -> None:
    held = _this_thread.held_for_fork = ExitStack()
    # A user's callback may fork from inside `forks_deferred`. Waiting for the other threads could then
    # deadlock, since they may be waiting for a lock that this thread holds.
    own_lock = _this_thread.work_lock
    if own_lock is None or not is_held_by_this_thread(own_lock):
        held.enter_context(_fork_lock)
        for work_lock in _work_locks:
            held.enter_context(work_lock)
    for inner_lock in _inner_locks:
        held.enter_context(inner_lock)


def _release_after_fork() -> None:
    if _this_thread.held_for_fork:  # It is None if this module was imported after the fork began.
        _this_thread.held_for_fork.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_for_fork, after_in_parent=_release_after_fork, after_in_child=_release_after_fork
    )
