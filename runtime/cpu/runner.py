"""The CPU device: loads a program's code, and makes one native call for each run."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ngraph.backends.llvm.context import OUT_OF_MEMORY, Context
from ngraph.backends.llvm.jit import Library
from ngraph.dialects.ranks import Transfer
from ngraph.runtime.devices import Stats
from ngraph.runtime.footprint import Footprint, Sizes
from ngraph.support.arrays import Array, DType
from ngraph.support.errors import CheckFailed
from ngraph.support.printing import Printout

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class Function:
    """An entry function in object code."""

    symbol: str
    measured: list[str]
    messages: list[str]

    def call_once(
        self, code: list[bytes], weights: Sequence[Array], outputs: Sequence[Array], threads: int
    ) -> None:
        _Entry(code, self, weights, (), threads).call((), (), outputs, None)


@dataclass(frozen=True)
class Plan:
    """All that a runner knows of its program."""

    function: Function
    footprint: Footprint
    sizes: Sizes
    weight_bytes: list[int]
    object_bytes: list[int]


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    code: list[bytes]
    weights: list[Array]
    """Prepared, and in the function's order."""


class CpuRunner:
    def __init__(self, compiled: Compiled, state: Sequence[Array], threads: int, digest: str | None) -> None:
        """`digest` is the program's, if the cache has it."""
        plan, self.digest = compiled.plan, digest
        self._footprint, self._sizes, self._symbols = plan.footprint, plan.sizes, plan.sizes.symbols
        self._measured = dict.fromkeys(plan.function.measured, 0)
        self._entry = _Entry(compiled.code, plan.function, compiled.weights, state, threads)

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        values = tuple(map(lengths.__getitem__, self._symbols))
        outputs = list(map(np.empty, self._sizes.at(values)[0], self._sizes.dtypes))
        collect = partial(self._collect, outputs, lengths) if self._measured else None
        self._entry.call(values, inputs, outputs, collect)
        return outputs

    def _collect(
        self, outputs: list[Array], lengths: Mapping[str, int], context: Context, measured: dict[str, int]
    ) -> None:
        def fetch(arena: int, offset: int, shape: list[int], dtype: DType) -> Array:
            values = np.empty(shape, dtype)
            if values.size:
                ctypes.memmove(values.ctypes.data, context.arenas[arena].start + offset, values.nbytes)
            return values

        self._measured = measured
        self._sizes.add_kept(outputs, {**lengths, **measured}, fetch)

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        return self._footprint.stats({**lengths, **self._measured})


def _address(array: Array) -> int:
    try:  # Several times faster than `array.ctypes`, which is most of the cost of a tiny call.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # Read-only, empty, or of a type that buffers cannot describe.
        return array.ctypes.data


def _sizes_at(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def _transfer(request: bytes, address: int, sizes: int) -> None:
    from ngraph.runtime.mpi.exchange import transfer

    size, rows = _sizes_at(sizes, 2)
    transfer(Transfer.parse(request), address, size, rows)


def _print(request: bytes, address: int, sizes: int) -> None:
    asked = Printout.parse(request)
    asked.show(_sizes_at(sizes, len(asked.axes)), lambda x: ctypes.memmove(x.ctypes.data, address, x.nbytes))


class _Entry:
    """A native entry function, bound to its variables and its weights."""

    def __init__(
        self,
        code: list[bytes],
        function: Function,
        weights: Sequence[Array],
        state: Sequence[Array],
        threads: int,
    ) -> None:
        self._library = Library(code, [function.symbol])
        self._function = _ENTRY(self._library.address(function.symbol))
        self._messages, self._measured = function.messages, function.measured
        self._weights, self._state, self._threads = weights, state, threads
        self._idle: list[tuple[Context, Any, Array]] = []

    def call(
        self,
        lengths: Sequence[int],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        collect: Callable[[Context, dict[str, int]], None] | None,
    ) -> None:
        """Calls that overlap each take a context of their own. `collect` sees it before the next can."""
        try:
            context, slots, notes = ready = self._idle.pop()
        except IndexError:
            context, notes = (
                Context(self._threads, 1 + len(self._measured)),
                np.zeros(len(self._measured), np.int64),
            )
            context.transfer, context.print = _transfer, _print
            values = [*lengths, *map(_address, (*inputs, *self._state, *outputs, *self._weights, notes))]
            ready = context, (slots := (ctypes.c_int64 * len(values))(*values)), notes
        given = len(lengths) + len(inputs)
        slots[:given] = (*lengths, *map(_address, inputs))
        first = given + len(self._state)
        slots[first : first + len(outputs)] = tuple(map(_address, outputs))
        status = self._function(context.address, slots)
        if collect:
            if not status:
                collect(context, dict(zip(self._measured, notes.tolist(), strict=True)))
            notes.fill(0)  # The next call may skip a measure, and this one may have refused its value.
        if status:
            context.reraise()
        self._idle.append(ready)
        if status == OUT_OF_MEMORY:
            raise MemoryError
        if status:
            raise CheckFailed(self._messages[status - 1])
