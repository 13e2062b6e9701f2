"""Showing on a terminal how a long compile is getting on."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ngraph.support.settings import Debug, debugs

PATIENCE_SECONDS = 1.0
REFRESH_SECONDS = 0.1

_steps: ContextVar[list[str] | None] = ContextVar("steps", default=None)


def begin_step(name: str) -> None:
    if (steps := _steps.get()) is not None:
        steps.append(name)


@contextmanager
def showing_progress() -> Iterator[None]:
    """A thread draws the line, since one step may take seconds. It is erased at the end."""
    if _steps.get() is not None or not _on_terminal() or debugs(Debug.TIMES):
        yield
        return
    steps, done = ["reading"], threading.Event()
    drawing = threading.Thread(target=_draw, args=(steps, done), daemon=True)
    with suppress(RuntimeError):  # There is no thread to be had.
        drawing.start()
    token = _steps.set(steps)
    try:
        yield
    finally:
        _steps.reset(token)
        done.set()
        if drawing.is_alive():
            drawing.join()


def _on_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # It is None, a stand-in, or closed.
        return False


def _draw(steps: list[str], done: threading.Event) -> None:
    start = time.perf_counter()
    if done.wait(PATIENCE_SECONDS):
        return
    from tqdm import tqdm

    with tqdm(bar_format="{desc}", leave=False) as line:
        while not done.is_set():
            seconds = time.perf_counter() - start
            line.set_description_str(f"Compiling, {seconds:.0f} s: step {len(steps)}, {steps[-1]}")
            done.wait(REFRESH_SECONDS)
