"""What a running program asks to have printed, and who gets it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple, TextIO

import numpy as np

from ngraph.support.arrays import Array, dtype_named


class Printout(NamedTuple):
    """All that is known of a print before the call. Native code passes it as text."""

    label: str
    axes: tuple[str, ...]
    dtype: str

    def text(self) -> bytes:
        return json.dumps(self).encode()

    @staticmethod
    @lru_cache(1024)
    def parse(text: bytes) -> Printout:
        label, axes, dtype = json.loads(text)
        return Printout(label, tuple(axes), dtype)

    def show(self, lengths: Sequence[int], fill: Callable[[Array], object]) -> None:
        """`fill` copies the values from the device into a row-major array."""
        values = np.empty(lengths, dtype_named(self.dtype))
        if values.size:
            fill(values)
        listener.get()(self.label, self.axes, values)


def write(label: str, axes: Sequence[str], values: Array, file: TextIO | None = None) -> None:
    """In one piece, so that threads do not mix their lines, and at once, so that a crash loses none."""
    lengths = ", ".join(f"{name}: {length}" for name, length in zip(axes, values.shape, strict=True))
    text = str(values)
    gap = "\n" if "\n" in text else " "
    print(f"{label} ({lengths}) {values.dtype.name} ={gap}{text}\n", end="", file=file, flush=True)


Listener = Callable[[str, Sequence[str], Array], None]
"""It takes a print's label, the names of the axes, and the values."""
listener: ContextVar[Listener] = ContextVar("listener", default=write)
"""Every device prints on the thread that calls it."""
