"""Telling that files have not changed, without reading them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

SECOND = 10**9
FINE_TICK, COARSE_TICK = SECOND // 20, 3 * SECOND
"""Longer than a file system's clock stands still, if it keeps fractions of a second and if not."""


@dataclass
class Stamps:
    """Some paths, each with what was there just before it was read or looked for."""

    files: dict[str, str] = field(default_factory=dict)
    are_settled: bool = True
    """False if one was written so lately that another write might leave its times as they are."""

    def still_hold(self) -> bool:
        return all(_stamp(path)[0] == stamp for path, stamp in self.files.items())


_taking: ContextVar[Stamps | None] = ContextVar("stamps", default=None)


@contextmanager
def stamping() -> Iterator[Stamps]:
    """Collects the files that the block `depends_on`."""
    token = _taking.set(stamps := Stamps())
    try:
        yield stamps
    finally:
        _taking.reset(token)


def depends_on(path: Path) -> None:
    """A model's reader calls this before it opens a file, or looks whether there is one."""
    if (stamps := _taking.get()) and (name := str(path.absolute())) not in stamps.files:
        stamps.files[name], is_settled = _stamp(name)
        stamps.are_settled &= is_settled


def _stamp(path: str) -> tuple[str, bool]:
    now = time.time_ns()
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return "absent", True
    times = status.st_mtime_ns, status.st_ctime_ns
    is_settled = all(abs(now - then) > (FINE_TICK if then % SECOND else COARSE_TICK) for then in times)
    stamp = repr((os.path.realpath(path), status.st_dev, status.st_ino, status.st_size, *times))
    return stamp, is_settled and os.path.isfile(path)
