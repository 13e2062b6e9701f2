"""Telling whether some arrays have changed, by hashing them on the thread pool. hashing.ll has the code."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ngraph.backends.llvm.context import Context, read_llvm_sources
from ngraph.backends.llvm.jit import Library
from ngraph.backends.llvm.machine import to_object
from ngraph.support.arrays import Array
from ngraph.support.targets import find_target

PIECE_BYTES = 2**18
"""The most bytes that one task hashes."""


@cache
def _hash_function() -> Callable[[int, int, int], None]:
    target = find_target("host")
    library = Library([to_object(read_llvm_sources(["hashing"], target), target)], ["ngraph_hash"])
    library.keep_forever()
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(
        library.address("ngraph_hash")
    )


class MemoryHash:
    """The hash of some arrays as they are now. Each must be dense, with its axes in any order."""

    def __init__(self, arrays: Sequence[Array], threads: int) -> None:
        self._arrays = arrays  # This keeps the memory alive.
        self._threads = threads
        self._idle_contexts: list[Context] = []
        pieces = [
            (array.ctypes.data + start, min(array.nbytes - start, PIECE_BYTES), 0)
            for array in arrays
            for start in range(0, array.nbytes, PIECE_BYTES)
        ]
        self._pieces = self._hashed(np.array(pieces, np.uint64))

    def is_current(self) -> bool:
        """Tell whether the arrays still hold the same bytes. Many threads may ask at once."""
        return np.array_equal(self._hashed(self._pieces.copy()), self._pieces)

    def _hashed(self, pieces: Array) -> Array:
        try:
            context = self._idle_contexts.pop()
        except IndexError:
            context = Context(self._threads, arenas=0)
        _hash_function()(context.address, pieces.ctypes.data, len(pieces))
        context.reraise()
        self._idle_contexts.append(context)
        return pieces
