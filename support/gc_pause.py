"""Pauses Python's cycle collector, which would walk the live IR again and again during a compile."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ngraph.support.platform.forks import forks_deferred


@contextmanager
def collection_paused() -> Iterator[None]:
    """Disable the cycle collector for the block. Where pauses overlap, all end when the first one does."""
    with forks_deferred():  # A child that was forked meanwhile would never end the pause.
        if not gc.isenabled():
            # Another pause is on. It may end at any moment, and a `disable` just after that would last.
            yield
            return
        try:
            gc.disable()
            yield
        finally:
            _skip_first_collection()
            gc.enable()


@cache
def _skip_first_collection() -> None:
    """Move all objects to the oldest generation, once. Most are the compiler's modules, which live on."""
    if not gc.get_freeze_count():  # What the program itself has frozen must stay so.
        gc.freeze()
        gc.unfreeze()
