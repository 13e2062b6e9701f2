"""Shows the progress of a long compile as one line on the terminal."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ngraph.support.settings import Debug, is_debugging

DELAY_SECONDS = 1.0
"""The time that a compile must have taken before its progress is shown."""
REFRESH_SECONDS = 0.1

_steps: ContextVar[list[str] | None] = ContextVar("steps", default=None)
"""The names of the steps begun so far, or None if no progress is being shown."""


def begin_step(name: str) -> None:
    """Name the step that the progress line shows from now on, if there is such a line."""
    steps = _steps.get()
    if steps is not None:
        steps.append(name)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show a progress line during the block. A thread redraws it, since one step may take seconds."""
    # An enclosing block may be showing the line already, and debug output goes to the same stream.
    if _steps.get() is not None or not _on_terminal() or is_debugging(Debug.TIMES):
        yield
        return
    steps = ["reading"]
    done = threading.Event()
    drawing = threading.Thread(target=_draw, args=(steps, done), daemon=True)
    with suppress(RuntimeError):  # No thread can be started.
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
    except (AttributeError, ValueError):  # sys.stderr is None, is not a file, or is closed.
        return False


def _draw(steps: list[str], done: threading.Event) -> None:
    """Redraw the line until `done` is set, and then erase it."""
    start = time.perf_counter()
    if done.wait(DELAY_SECONDS):
        return
    from tqdm import tqdm  # It is imported late, so that a short compile does not pay for that.

    with tqdm(bar_format="{desc}", leave=False) as line:
        while not done.is_set():
            seconds = time.perf_counter() - start
            line.set_description_str(f"Compiling, {seconds:.0f} s: step {len(steps)}, {steps[-1]}")
            done.wait(REFRESH_SECONDS)
