"""Memory in which generated code faults if it strays, and finds poison if it reads what it never wrote."""

import ctypes
import math
import mmap
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from ngraph.backends.cuda.emulator import EmulatedArray, Emulator
from ngraph.backends.llvm.context import Arena, Context
from ngraph.runtime.cpu import runner

POISON = np.array([0xFF, 0x7F], np.uint8)
"""Repeated, it is NaN in every float type, an unlikely integer, and no bool."""

_NO_ACCESS = 0
_RESERVE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(values, at_end, writable=True):
    """A copy whose end, or else whose start, touches an inaccessible page."""
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    memory = mmap.mmap(-1, room + 2 * page, flags=mmap.MAP_PRIVATE)
    block = np.frombuffer(memory, np.uint8)
    block[page:-page] = poison(room)
    start = page + (room - values.nbytes if at_end else 0)
    copy = np.ndarray(values.shape, values.dtype, memory, start)
    copy[...] = values
    copy.flags.writeable = writable
    access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    assert _mprotect(block.ctypes.data, block.size, _NO_ACCESS) == 0
    assert _mprotect(block.ctypes.data + page, room, access) == 0
    return copy


def poison(count):
    return np.tile(POISON, count // 2 + 1)[:count]


@contextmanager
def guarding(at_end):
    """What is compiled and called inside has its inputs, outputs, weights and arena guarded.

    Variables are their owner's to guard. Prepared weights are one entry's outputs and the other's weights.
    """

    def read_only(arrays):
        return [guarded(x, at_end, writable=False) for x in arrays]

    class GuardedContext(Context):
        def __init__(self, threads, arenas):
            super().__init__(threads, arenas)
            self.arenas, latest = (table := (Arena * arenas)()), {}  # One that is never released.

            def reserve(_, number, count):
                latest[number] = guarded(poison(count), at_end)
                table[number].start = latest[number].ctypes.data
                return table[number].start

            self._reserve = _RESERVE(reserve)
            self.reserve = ctypes.cast(self._reserve, ctypes.c_void_p)

    class GuardedEntry(runner._Entry):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self._weights = read_only(self._weights)

        def call(self, lengths, inputs, outputs, collect):
            given = list(outputs)
            written = [guarded(poison(y.nbytes).view(y.dtype).reshape(y.shape), at_end) for y in given]
            super().call(lengths, read_only(inputs), written, collect)
            for y, values in zip(given, written, strict=True):
                y[...] = values

    def empty(_, shape, dtype):
        """The emulator's memory starts at a multiple of 16 bytes, so its guard may be up to 15 further on."""
        size = math.prod(shape) * dtype.itemsize
        return (
            guarded(poison(-(-size // 16) * 16), at_end)[:size].view(dtype).reshape(shape).view(EmulatedArray)
        )

    with (
        patch.multiple(runner, Context=GuardedContext, _Entry=GuardedEntry),
        patch.object(Emulator, "empty", empty),
    ):
        yield
