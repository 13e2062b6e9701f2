"""Compiling a program for a GPU, and keeping its weights, its variables and its arena there."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from ngraph.backends.cuda.driver import DeviceArray, Driver, dense
from ngraph.dialects import kernels
from ngraph.dialects.functions import entries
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
        dense = np.require(np.broadcast_to(values, memory.shape), memory.dtype, "C")
        with self.driver.active():
            self.driver.write(self.driver.address(memory), dense)
            self.driver.finish()

    def read(self, memory: DeviceArray) -> Array:
        values = np.empty(memory.shape, memory.dtype)
        with self.driver.active():
            self.driver.read(self.driver.address(memory), values)
        return values


class _BufferPool:
    """Memory that stays where it is until it must grow, since a graph holds its addresses."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.blocks: dict[object, DeviceArray] = {}

    def reserve(self, purpose: object, size: int) -> int:
        if purpose not in self.blocks or self.blocks[purpose].nbytes < size:
            self.blocks.pop(purpose, None)
            self.blocks[purpose] = self._driver.empty([size], U8)
        return self._driver.address(self.blocks[purpose])


class CudaRunner:
    """Calls take turns, since they share one arena."""

    def __init__(self, program: Program, options: Options, driver: Driver) -> None:
        module, target = program.module.clone(), options.target or driver.target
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
        main, *prepare = map(kernels.Interface.of, entries(module))
        self._footprint = footprint_of(entries(module)[0])
        self._sizes = replace(sizes_of(program, main), is_on_host=False)
        pipeline.run(pipeline.GPU_LOOPS, module, target, watch=options.watch)
        self._driver, self._main, self._lock = driver, main, threading.Lock()
        self._room, self._measured = _BufferPool(driver), dict.fromkeys(main.measured, 0)
        with driver.active():
            self._library = Library(module, driver)
            prepared: dict[str, DeviceArray] = {}
            for interface in prepare:
                prepared |= self._prepare(interface, program.weights)
            weights = [
                prepared[key] if key in prepared else upload(driver, program.weights[key])
                for key in main.weights
            ]
            self._entry = self._entry_for(main)
            driver.finish()
        self._resident = program.state, weights
        self._state, self._weights = ([*map(driver.address, arrays)] for arrays in self._resident)

    def _entry_for(self, interface: kernels.Interface) -> Entry:
        room = self._room
        return Entry(self._library, interface, lambda number, size: room.reserve(("arena", number), size))

    def _prepare(self, interface: kernels.Interface, weights: Mapping[str, Array]) -> dict[str, DeviceArray]:
        """What it reads and works in is freed afterwards."""
        driver = self._driver
        results = {
            key: driver.empty([evaluate(n, {}) for n in type.shape], type.dtype)
            for key, type in interface.results.items()
        }
        given = [upload(driver, weights[key]) for key in interface.weights]
        arena, entry = (
            driver.empty([evaluate(interface.arena_bytes or 0, {})], U8),
            self._entry_for(interface),
        )
        entry.call((), [*map(driver.address, (*results.values(), *given))], driver.address(arena))
        self._library.check()
        driver.finish()
        return results

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        """If any input is on the GPU, the results stay there."""
        driver, values = self._driver, tuple(map(lengths.__getitem__, self._main.symbols))
        shapes, arena_bytes = self._sizes.at(values)
        stays = not all(type(x) is np.ndarray for x in inputs)
        with self._lock, driver.active(), ExitStack() as rest:
            inputs = [x if type(x) is np.ndarray else dense(x, driver) for x in inputs]
            outputs = list(map(driver.empty if stays else np.empty, shapes, self._sizes.dtypes))
            places = [
                self._room.reserve(position, x.nbytes) if type(x) is np.ndarray else driver.address(x)
                for position, x in enumerate((*inputs, *outputs))
            ]
            given, made = places[: len(inputs)], places[len(inputs) :]
            for x, address in zip(inputs, given, strict=True):
                if type(x) is np.ndarray:
                    driver.write(address, x)
            try:
                self._entry.call(
                    values,
                    [*given, *self._state, *made, *self._weights],
                    self._room.reserve(("arena", 0), arena_bytes),
                    commit=lambda: rest.enter_context(interrupts_deferred()) if self._state else None,
                )
            finally:
                self._library.check()
                driver.finish()
            for y, address in zip(outputs, made, strict=True) if not stays else ():
                driver.read(address, y)
            self._measured = self._entry.measured
            self._sizes.add_kept(outputs, {**lengths, **self._measured}, partial(self._fetch, stays))
        return outputs

    def _fetch(self, stays: bool, arena: int, offset: int, shape: list[int], dtype: DType) -> Array:
        """By way of the host, even for a result that stays on the GPU."""
        values = np.empty(shape, dtype)
        if values.size:
            self._driver.read(self._driver.address(self._room.blocks["arena", arena]) + offset, values)
        if not stays:
            return values
        copy: Array = upload(self._driver, values)
        self._driver.finish()
        return copy

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        return self._footprint.stats({**lengths, **self._measured})
