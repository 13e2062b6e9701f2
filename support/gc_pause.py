"""Holding off Python's cycle collector, which would walk the live IR again and again during a compile."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from ngraph.support.platform.forks import forks_deferred


@contextmanager
def collection_paused() -> Iterator[None]:
    """Where pauses overlap, the first one's end is the end of all."""
    with forks_deferred():  # A child would never end the pause.
        if not gc.isenabled():  # Disabling it again could come just after another thread's end, and last.
            yield
            return
        try:
            gc.disable()
            yield
        finally:
            gc.enable()
