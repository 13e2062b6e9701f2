"""The run-time side of a program's print ops: copying a tensor out and handing it to a listener."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple, TextIO

import numpy as np

from ngraph.support.arrays import Array, dtype_named


class PrintSpec(NamedTuple):
    """The part of a print op that is known at compile time. Native code passes it to Python as JSON."""

    label: str
    axes: tuple[str, ...]
    dtype: str

    def text(self) -> bytes:
        """Encode the spec as JSON, for `parse`."""
        return json.dumps(self).encode()

    @staticmethod
    @lru_cache(1024)
    def parse(text: bytes) -> PrintSpec:
        label, axes, dtype = json.loads(text)
        return PrintSpec(label, tuple(axes), dtype)

    def show(self, lengths: Sequence[int], fill: Callable[[Array], object]) -> None:
        """Hand the tensor to the listener. `fill` copies it from the device into a row-major array."""
        values = np.empty(lengths, dtype_named(self.dtype))
        if values.size:
            fill(values)
        listener.get()(self.label, self.axes, values)


def write(label: str, axes: Sequence[str], values: Array, file: TextIO | None = None) -> None:
    """Print a labelled tensor. This is the default listener.

    The text goes in one piece, so that threads do not mix lines, and is flushed, so that a crash loses none.
    """
    lengths = ", ".join(f"{name}: {length}" for name, length in zip(axes, values.shape, strict=True))
    text = str(values)
    gap = "\n" if "\n" in text else " "
    print(f"{label} ({lengths}) {values.dtype.name} ={gap}{text}\n", end="", file=file, flush=True)


Listener = Callable[[str, Sequence[str], Array], None]
"""A function that takes a print's label, the names of the axes, and the values."""
listener: ContextVar[Listener] = ContextVar("listener", default=write)
"""The current listener. A context variable suffices, since every device prints on the calling thread."""
