"""The CUDA device, which compiles a program for a GPU and keeps its weights, variables and arenas there."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from ngraph.backends.cuda.driver import DeviceArray, Driver, dense
from ngraph.dialects import kernels
from ngraph.dialects.functions import entry_functions
from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.text.io import to_text
from ngraph.runtime.cuda.entry import Entry, Library, upload
from ngraph.runtime.devices import Options, Stats
from ngraph.runtime.entry_info import footprint_of, sizes_of
from ngraph.runtime.program import Program
from ngraph.support.dtypes import U8, Array, DType
from ngraph.support.platform.interrupts import interrupts_deferred
from ngraph.support.settings import Debug, debug
from ngraph.transforms import pipeline


class CudaDevice:
    """The `Device` for a GPU or for the emulator, whichever the driver serves."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def compile(self, program: Program, options: Options) -> CudaRunner:
        return CudaRunner(program, options, self.driver)

    def adopt(self, value: object) -> DeviceArray | None:
        with self.driver.active():
            return self.driver.adopt(value)

    def allocate(self, shape: Sequence[int], dtype: DType) -> DeviceArray:
        with self.driver.active():
            return self.driver.empty(shape, dtype)

    def write(self, memory: DeviceArray, values: Array) -> None:
        row_major = np.require(np.broadcast_to(values, memory.shape), memory.dtype, "C")
        with self.driver.active():
            self.driver.write(self.driver.address(memory), row_major)
            self.driver.finish()

    def read(self, memory: DeviceArray) -> Array:
        values = np.empty(memory.shape, memory.dtype)
        with self.driver.active():
            self.driver.read(self.driver.address(memory), values)
        return values


class _BufferPool:
    """Device buffers that keep their addresses until they must grow, since CUDA graphs hold the addresses."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._buffers: dict[Hashable, DeviceArray] = {}

    def reserve_arena(self, number: int, size: int) -> int:
        """Return the address of a numbered arena, grown to at least `size` bytes."""
        return self._reserve(("arena", number), size)

    def arena_address(self, number: int) -> int:
        return self._driver.address(self._buffers["arena", number])

    def reserve_staging(self, position: int, size: int) -> int:
        """Return the address of the buffer through which a host's input or output is copied."""
        return self._reserve(("staging", position), size)

    def _reserve(self, key: Hashable, size: int) -> int:
        if key not in self._buffers or self._buffers[key].nbytes < size:
            self._buffers.pop(key, None)  # The old buffer is freed first, to make room.
            self._buffers[key] = self._driver.empty([size], U8)
        return self._driver.address(self._buffers[key])


class CudaRunner:
    """A GPU's `Runner`. Its calls take turns, since they share one set of arenas."""

    def __init__(self, program: Program, options: Options, driver: Driver) -> None:
        module = program.module.clone()
        target = options.target or driver.target
        pipeline.run(
            pipeline.GPU_SCHEDULE,
            module,
            target,
            options.skipped,
            options.precision,
            program.weights,
            options.watch,
        )
        debug(Debug.SCHEDULES, lambda: to_text(module))
        # The main function comes first. Any other entry function runs once, to prepare the weights.
        main, *preparers = map(kernels.Interface.of, entry_functions(module))
        self._footprint = footprint_of(entry_functions(module)[0])
        self._sizes = replace(sizes_of(program, main), is_arena_on_host=False)
        # This stage has no optional pass, so there is nothing for `options.skipped` to skip.
        pipeline.run(pipeline.GPU_LOOPS, module, target, watch=options.watch)

        self._driver = driver
        self._lock = threading.Lock()
        self._pool = _BufferPool(driver)
        self._measured = dict.fromkeys(main.measured, 0)
        """The data-dependent dimensions of the latest call."""
        with driver.active():
            self._library = Library(module, driver)
            prepared: dict[str, DeviceArray] = {}
            for interface in preparers:
                prepared |= self._prepare_weights(interface, program.weights)
            weights = [
                prepared[key] if key in prepared else upload(driver, program.weights[key])
                for key in main.weights
            ]
            self._entry = Entry(self._library, main, self._pool.reserve_arena)
            driver.finish()
        # Calls use only the addresses of these arrays, which would not keep them from being freed.
        self._kept_alive = program.state, weights
        self._state_addresses = [driver.address(variable) for variable in program.state]
        self._weight_addresses = [driver.address(weight) for weight in weights]

    def _prepare_weights(
        self, interface: kernels.Interface, weights: Mapping[str, Array]
    ) -> dict[str, DeviceArray]:
        """Run the function that prepares weights, and return its results. Its inputs and arena are freed."""
        driver = self._driver
        results = {
            key: driver.empty([evaluate(length, {}) for length in type.shape], type.dtype)
            for key, type in interface.results.items()
        }
        raw_weights = [upload(driver, weights[key]) for key in interface.weights]
        arena = driver.empty([evaluate(interface.arena_bytes or 0, {})], U8)
        entry = Entry(self._library, interface, self._pool.reserve_arena)
        addresses = [driver.address(array) for array in (*results.values(), *raw_weights)]
        entry.call((), addresses, driver.address(arena))
        self._library.check()
        driver.finish()
        return results

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        """Run the program. If any input is on the GPU, the results stay there."""
        driver = self._driver
        symbol_values = tuple(lengths[symbol] for symbol in self._sizes.symbols)
        shapes, arena_bytes = self._sizes.at(symbol_values)
        stay_on_gpu = not all(map(_is_on_host, inputs))
        with self._lock, driver.active(), ExitStack() as until_return:

            def defer_interrupts() -> None:
                """Hold back Ctrl-C until the call returns, so that it updates all variables or none."""
                if self._state_addresses:
                    until_return.enter_context(interrupts_deferred())

            # Kernels need row-major, aligned memory, so `dense` copies any GPU array that is not so.
            inputs = [array if _is_on_host(array) else dense(array, driver) for array in inputs]
            allocate = driver.empty if stay_on_gpu else np.empty
            outputs = list(map(allocate, shapes, self._sizes.dtypes))
            addresses = self._device_addresses([*inputs, *outputs])
            input_addresses = addresses[: len(inputs)]
            output_addresses = addresses[len(inputs) :]
            for array, address in zip(inputs, input_addresses, strict=True):
                if _is_on_host(array):
                    driver.write(address, array)
            parameters = [
                *input_addresses,
                *self._state_addresses,
                *output_addresses,
                *self._weight_addresses,
            ]
            try:
                arena = self._pool.reserve_arena(0, arena_bytes)
                # The entry calls `before_commit` before its first write to a variable.
                self._entry.call(symbol_values, parameters, arena, before_commit=defer_interrupts)
            finally:
                # Even if the host has raised, a kernel's failure must not be left for the next call to find.
                self._library.check()
                driver.finish()
            if not stay_on_gpu:
                for array, address in zip(outputs, output_addresses, strict=True):
                    driver.read(address, array)
            self._measured = self._entry.measured
            read_arena = partial(self._read_arena, stay_on_gpu)
            self._sizes.insert_arena_results(outputs, {**lengths, **self._measured}, read_arena)
        return outputs

    def _device_addresses(self, arrays: Sequence[Array]) -> list[int]:
        """Return each array's address on the GPU, which for a host's array is that of a staging buffer."""
        return [
            self._pool.reserve_staging(position, array.nbytes)
            if _is_on_host(array)
            else self._driver.address(array)
            for position, array in enumerate(arrays)
        ]

    def _read_arena(
        self, stay_on_gpu: bool, arena: int, offset: int, shape: list[int], dtype: DType
    ) -> Array:
        """Copy a result out of an arena. It goes by way of the host, even if it is to stay on the GPU."""
        values = np.empty(shape, dtype)
        if values.size:
            self._driver.read(self._pool.arena_address(arena) + offset, values)
        if not stay_on_gpu:
            return values
        copy: Array = upload(self._driver, values)
        self._driver.finish()
        return copy

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        return self._footprint.stats({**lengths, **self._measured})


def _is_on_host(array: Array) -> bool:
    return type(array) is np.ndarray  # The emulator's device arrays are of a subclass.
