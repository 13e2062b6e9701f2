"""Memory in which generated code faults if it strays, and finds poison if it reads what it never wrote."""

import ctypes
import math
import mmap
import sys
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from ngraph.backends.cuda.emulator import EmulatedArray, Emulator
from ngraph.backends.llvm.context import Arena, Context
from ngraph.runtime.cpu import runner

POISON = np.array([0xFF, 0x7F], np.uint8)
"""Two bytes that, repeated, are NaN in every float type, an unlikely integer, and not a valid bool."""

_EMULATOR_ALIGNMENT = 16
_RESERVE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

if sys.platform == "win32":
    _NO_ACCESS, _READ_ONLY, _READ_WRITE = 1, 2, 4
    _PRIVATE = {}

    def _protect(address, size, access):
        old = ctypes.byref(ctypes.c_uint32())
        protect = ctypes.windll.kernel32.VirtualProtect
        assert not size or protect(ctypes.c_void_p(address), ctypes.c_size_t(size), access, old)
else:
    _NO_ACCESS, _READ_ONLY, _READ_WRITE = 0, mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE
    _PRIVATE = {"flags": mmap.MAP_PRIVATE}
    _mprotect = ctypes.CDLL(None).mprotect

    def _protect(address, size, access):
        assert _mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), access) == 0


def _round_up(size, multiple):
    return size + -size % multiple


def guarded(values, at_end, writable=True):
    """Return a copy of an array whose end, or else whose start, touches an inaccessible page."""
    page = mmap.PAGESIZE
    room = _round_up(values.nbytes, page)
    memory = mmap.mmap(-1, room + 2 * page, **_PRIVATE)
    block = np.frombuffer(memory, np.uint8)
    block[page:-page] = poison(room)
    start = page + (room - values.nbytes if at_end else 0)
    copy = np.ndarray(values.shape, values.dtype, memory, start)
    copy[...] = values
    copy.flags.writeable = writable
    _protect(block.ctypes.data, block.size, _NO_ACCESS)
    _protect(block.ctypes.data + page, room, _READ_WRITE if writable else _READ_ONLY)
    return copy


def poison(count):
    """Return `count` bytes of poison."""
    return np.tile(POISON, count // 2 + 1)[:count]


@contextmanager
def guarding(at_end):
    """Guard the inputs, outputs, weights and arenas of whatever is compiled and called in the block.

    The caller must guard any variables. Prepared weights are guarded both when written and when read.
    """

    def read_only(arrays):
        return [guarded(x, at_end, writable=False) for x in arrays]

    class GuardedContext(Context):
        """A context whose arenas are new, guarded and poisoned at every call."""

        def __init__(self, threads, arenas):
            super().__init__(threads, arenas)
            # The base class frees the arenas in its own table, so these go in another.
            table = (Arena * arenas)()
            self.arenas = table
            latest = {}

            def reserve(_, number, count):
                latest[number] = guarded(poison(count), at_end)
                table[number].start = latest[number].ctypes.data
                return table[number].start

            self._reserve = _RESERVE(reserve)
            self.reserve = ctypes.cast(self._reserve, ctypes.c_void_p)

    class GuardedEntry(runner._LinkedEntry):
        """An entry function that is called on guarded copies of its arrays."""

        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            self._weights = read_only(self._weights)

        def call(self, lengths, inputs, outputs, collect):
            given = list(outputs)
            written = [guarded(poison(y.nbytes).view(y.dtype).reshape(y.shape), at_end) for y in given]
            super().call(lengths, read_only(inputs), written, collect)
            for y, values in zip(given, written, strict=True):
                y[...] = values

    def empty(_, shape, dtype):
        """Allocate guarded memory for the emulator. Alignment may leave up to 15 bytes before the guard."""
        size = math.prod(shape) * dtype.itemsize
        block = guarded(poison(_round_up(size, _EMULATOR_ALIGNMENT)), at_end)
        return block[:size].view(dtype).reshape(shape).view(EmulatedArray)

    with (
        patch.multiple(runner, Context=GuardedContext, _LinkedEntry=GuardedEntry),
        patch.object(Emulator, "empty", empty),
    ):
        yield
