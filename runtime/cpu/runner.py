"""Runs a compiled program on the CPU: links its object code, and makes one native call for each run."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ngraph.backends.llvm.context import OUT_OF_MEMORY, Context, link
from ngraph.backends.llvm.jit import Library
from ngraph.dialects.ranks import Transfer
from ngraph.runtime.devices import Cached, Stats
from ngraph.runtime.footprint import Footprint, Sizes
from ngraph.support.arrays import Array, DType
from ngraph.support.errors import CheckFailed
from ngraph.support.printing import PrintSpec

_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
"""The C type of every entry function: `int32_t entry(Context *context, int64_t *arguments)`."""


@dataclass(frozen=True)
class Function:
    """An entry function in object code."""

    symbol: str
    measured: list[str]
    """The symbols of its data-dependent dimensions, each of which a measure op sets during the call."""
    messages: list[str]
    """The message of each run-time check. A call that fails the first returns the status 1, and so on."""

    def call_once(
        self, library: Library, weights: Sequence[Array], outputs: Sequence[Array], threads: int
    ) -> None:
        """Run a function that reads only weights, as the one that prepares them does."""
        entry = _LinkedEntry(library, self, weights, state=(), threads=threads)
        entry.call(lengths=(), inputs=(), outputs=outputs, collect=None)


@dataclass(frozen=True)
class Plan:
    """The plain data that describes a compiled program, which the disk cache stores beside its code."""

    function: Function
    footprint: Footprint
    sizes: Sizes
    weight_bytes: list[int]
    """The size of each prepared weight."""
    object_bytes: list[int]
    """The size of each object file."""


@dataclass(frozen=True)
class CompiledProgram:
    """A program's object files and weights, fresh from the compiler or from the disk cache."""

    plan: Plan
    code: list[bytes]
    weights: list[Array]
    """The prepared weights, in the order in which the entry function takes them."""
    cached: Cached


class CpuRunner:
    """The CPU's `Runner`. Many threads may run it at once."""

    def __init__(
        self, compiled: CompiledProgram, state: Sequence[Array], threads: int, digest: str | None
    ) -> None:
        plan = compiled.plan
        self.digest = digest
        """The digest under which the disk cache has the program, or None if the cache lacks it."""
        self.cached = compiled.cached
        self._footprint = plan.footprint
        self._sizes = plan.sizes
        self._measured = dict.fromkeys(plan.function.measured, 0)
        """The data-dependent dimensions of the latest call."""
        library = link(compiled.code, [plan.function.symbol])
        self._entry = _LinkedEntry(library, plan.function, compiled.weights, state, threads)

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        sizes = self._sizes
        symbol_values = tuple(map(lengths.__getitem__, sizes.symbols))
        shapes, _ = sizes.at(symbol_values)
        outputs = list(map(np.empty, shapes, sizes.dtypes))
        collect = partial(self._collect_arena_results, outputs, lengths) if self._measured else None
        self._entry.call(symbol_values, inputs, outputs, collect)
        return outputs

    def _collect_arena_results(
        self, outputs: list[Array], lengths: Mapping[str, int], context: Context, measured: dict[str, int]
    ) -> None:
        """Add to `outputs` the results with data-dependent shapes, which lie in the context's arenas."""

        def read_arena(arena: int, offset: int, shape: list[int], dtype: DType) -> Array:
            values = np.empty(shape, dtype)
            if values.size:
                ctypes.memmove(values.ctypes.data, context.arenas[arena].start + offset, values.nbytes)
            return values

        self._measured = measured
        self._sizes.insert_arena_results(outputs, {**lengths, **measured}, read_arena)

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        return self._footprint.stats({**lengths, **self._measured})


_Frame = tuple[Context, Any, Array]
"""The context, arguments and measurements of one call. Overlapping calls each have their own."""


class _LinkedEntry:
    """A native entry function, linked into this process and bound to its variables and its weights.

    The function takes one array of 64-bit arguments, of which all but the lengths are addresses:

        lengths..., inputs..., variables..., outputs..., weights..., measurements

    The last is an array into which it writes its data-dependent dimensions.
    """

    def __init__(
        self,
        library: Library,
        function: Function,
        weights: Sequence[Array],
        state: Sequence[Array],
        threads: int,
    ) -> None:
        self._library = library
        self._native_function = _ENTRY_TYPE(self._library.address(function.symbol))
        self._function = function
        self._weights = weights
        self._state = state
        self._threads = threads
        self._idle_frames: list[_Frame] = []

    def call(
        self,
        lengths: Sequence[int],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        collect: Callable[[Context, dict[str, int]], None] | None,
    ) -> None:
        """Run the function, and raise if it fails.

        `collect` gets the context and the data-dependent dimensions, before another call reuses the arenas.
        """
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = self._new_frame(lengths, inputs, outputs)
        context, arguments, measurements = frame
        # The addresses of the variables and the weights never change, so a frame has them already.
        inputs_end = len(lengths) + len(inputs)
        outputs_start = inputs_end + len(self._state)
        arguments[:inputs_end] = (*lengths, *map(_address, inputs))
        arguments[outputs_start : outputs_start + len(outputs)] = tuple(map(_address, outputs))
        status = self._native_function(context.address, arguments)
        if collect:
            if not status:
                collect(context, dict(zip(self._function.measured, measurements.tolist(), strict=True)))
            # The next call may skip a measure op, and must not report this call's value for it.
            measurements.fill(0)
        if status:
            context.reraise()  # If Python code raised during the call, the frame is not reused.
        self._idle_frames.append(frame)
        if status == OUT_OF_MEMORY:
            raise MemoryError
        if status:
            raise CheckFailed(self._function.messages[status - 1])

    def _new_frame(self, lengths: Sequence[int], inputs: Sequence[Array], outputs: Sequence[Array]) -> _Frame:
        """Make the context and the argument array for a call that finds no idle frame."""
        measures = len(self._function.measured)
        context = Context(self._threads, 1 + measures)  # Each measure op opens another arena.
        context.transfer = _transfer_callback
        context.print = _print_callback
        measurements = np.zeros(measures, np.int64)
        arrays = (*inputs, *self._state, *outputs, *self._weights, measurements)
        values = [*lengths, *map(_address, arrays)]
        arguments = (ctypes.c_int64 * len(values))(*values)
        return context, arguments, measurements


def _address(array: Array) -> int:
    """Return the address of an array's data. `array.ctypes` would be most of the cost of a tiny call."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # The array is read-only, empty, or of a type that buffers lack.
        return array.ctypes.data


def _read_integers(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def _transfer_callback(request: bytes, address: int, sizes_address: int) -> None:
    """Exchange a tensor with other ranks. Native code calls this for each `loops.transfer`."""
    from ngraph.runtime.mpi.exchange import transfer

    size, rows = _read_integers(sizes_address, 2)
    transfer(Transfer.parse(request), address, size, rows)


def _print_callback(request: bytes, address: int, shape_address: int) -> None:
    """Print a tensor. Native code calls this for each `loops.print`."""
    printout = PrintSpec.parse(request)
    shape = _read_integers(shape_address, len(printout.axes))
    printout.show(shape, lambda values: ctypes.memmove(values.ctypes.data, address, values.nbytes))
