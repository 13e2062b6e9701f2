"""The CPU device: compiles a program, prepares its weights, and makes one native call for each run."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ngraph.backends.llvm.context import OUT_OF_MEMORY, Context
from ngraph.backends.llvm.emitter import emit, symbol_name
from ngraph.backends.llvm.machine import Library, to_assembly, to_object
from ngraph.dialects import kernels
from ngraph.dialects.functions import PREPARE, entries
from ngraph.dialects.text import to_text
from ngraph.runtime.devices import Options, Stats
from ngraph.runtime.footprint import Footprint, Sizes
from ngraph.runtime.memory import aligned_empty
from ngraph.runtime.program import Program
from ngraph.support.dtypes import I64, U8, Array, DType
from ngraph.support.errors import CheckFailed
from ngraph.support.lengths import evaluate
from ngraph.support.settings import Debug, debug
from ngraph.support.targets import CACHE_LINE, find_target
from ngraph.transforms import pipeline

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


class CpuRunner:
    def __init__(self, program: Program, options: Options) -> None:
        module, target = program.module.clone(), options.target or "host"
        pipeline.run(pipeline.CPU_SCHEDULE, module, target, options.disabled, weights=program.weights)
        debug(Debug.SCHEDULES, lambda: to_text(module))
        main, *prepare = map(kernels.Interface.of, entries(module))
        self._footprint = Footprint.of(entries(module)[0])
        pipeline.run(pipeline.CPU_LOOPS, module, target, options.disabled)
        library, complaints = _load(module)

        weights = dict(program.weights)
        for interface in prepare:
            assert interface.name == PREPARE
            prepared = _allocate_together(list(interface.results.values()))
            _Entry(library, complaints, interface, weights, (), options.threads).call((), (), prepared, None)
            weights |= zip(interface.results, prepared, strict=True)
        self._symbols = main.symbols
        self._measured = dict.fromkeys(main.measured, 0)
        self._sizes = Sizes(program, main)
        self._entry = _Entry(library, complaints, main, weights, program.state, options.threads)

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


def _load(module: ModuleOp) -> tuple[Library, list[str]]:
    host, start = find_target("host"), time.perf_counter()
    emitted = emit(module, host)
    debug(Debug.TIMES, lambda: f"{'LLVM IR':20} {time.perf_counter() - start:8.3f} s")
    start = time.perf_counter()
    code = to_object(emitted.source, host)
    debug(Debug.TIMES, lambda: f"{'machine code':20} {time.perf_counter() - start:8.3f} s")
    debug(Debug.ASSEMBLY, lambda: to_assembly(emitted.source, host))
    return Library(code, [symbol_name(entry.sym_name.data) for entry in entries(module)]), emitted.complaints


def _allocate_together(types: Sequence[kernels.TensorType]) -> list[Array]:
    """Each on a cache line, in one block, which NumPy puts on huge pages if it is large."""
    sizes = [evaluate(type.nbytes, {}) for type in types]
    *starts, total = accumulate((-(-size // CACHE_LINE) * CACHE_LINE for size in sizes), initial=0)
    block = aligned_empty([total], U8)
    return [block[start : start + size] for start, size in zip(starts, sizes, strict=True)]


def _address(array: Array) -> int:
    try:  # Several times faster than `array.ctypes`, which is most of the cost of a tiny call.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # Read-only, empty, or of a type that buffers cannot describe.
        return array.ctypes.data


class _Entry:
    """A native entry function, bound to its variables and its weights."""

    def __init__(
        self,
        library: Library,
        complaints: list[str],
        interface: kernels.Interface,
        weights: Mapping[str, Array],
        state: Sequence[Array],
        threads: int,
    ) -> None:
        self._library, self._complaints, self._threads = library, complaints, threads
        self._function = _ENTRY(library.address(symbol_name(interface.name)))
        self._state = state
        self._weights = [np.require(weights[key], requirements=["C", "A"]) for key in interface.weights]
        self._measured = interface.measured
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
                np.zeros(len(self._measured), I64),
            )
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
        self._idle.append(ready)
        if status == OUT_OF_MEMORY:
            raise MemoryError
        if status:
            raise CheckFailed(self._complaints[status - 1])
