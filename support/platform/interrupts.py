"""Holds Ctrl-C back during a series of writes, such as a call's updates, so that all or none are made."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Deliver any SIGINT that arrives during the block only when the block ends."""
    # Only the main thread is ever interrupted, and only a handler that Python set can be put back.
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    arrived: list[int] = []
    old_handler = signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, old_handler)
        if arrived:
            signal.raise_signal(signal.SIGINT)
