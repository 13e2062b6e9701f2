"""Measuring a machine's roofline: its peak arithmetic rate, and its bandwidth for each size of working set.

There are two probes: `spin` repeats multiply-adds in registers, and `stream` negates an array in place.
Their code is in backends/llvm/probes.ll and backends/cuda/probes.cuh.
"""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from ngraph.backends.cuda.driver import Driver
from ngraph.runtime.memory import aligned_empty
from ngraph.support.dtypes import F32, Array
from ngraph.support.targets import find_target

_CPU_WORKING_SETS = [2**power for power in range(15, 30, 2)]
"""The sizes in bytes at which bandwidth is measured, from 32 KB to 512 MB."""
_GPU_WORKING_SETS = [size for size in _CPU_WORKING_SETS if size >= 2**23]
"""The same sizes, without those that are too small to keep a whole GPU busy."""

_TRIALS = 5
_STREAM_TRIAL_SECONDS = 0.008
_SPIN_TRIAL_SECONDS = 0.032
_MAX_ROUNDS_GROWTH = 16
"""The largest factor by which a trial that was too short is lengthened."""

# These must agree with the probes' code.
_CPU_STREAM_FLOATS = 64  # The floats that one step of the loop negates.
_GPU_BLOCK_THREADS = 256
_GPU_SPIN_CHAINS = 16  # The multiply-adds of one thread in one round.
_GPU_STREAM_BYTES = 16  # The bytes that one thread negates.

Probe = Callable[[int], float]
"""A function that runs a number of rounds, and returns how many operations or bytes they came to."""


@dataclass(frozen=True)
class Roofline:
    """A machine's peak arithmetic rate and memory bandwidth, as measured."""

    flops_per_second: float
    """The rate of f32 operations, with a multiply-add counted as two."""
    bytes_per_second: dict[int, float]
    """The bandwidth, by the working set's size in bytes."""

    def _bandwidth(self, size: float) -> float:
        """Return the bytes per second for a working set of `size` bytes, interpolated on a log scale."""
        sizes, rates = zip(*self.bytes_per_second.items(), strict=True)
        return float(np.interp(math.log(max(size, 1)), np.log(sizes), rates))


def _best_rate(probe: Probe, trial_seconds: float) -> float:
    """Return a probe's best rate over several trials, each with enough rounds to last `trial_seconds`."""
    rounds = 1
    rates: list[float] = []
    while len(rates) < _TRIALS:
        start = time.perf_counter()
        work = probe(rounds)
        elapsed = time.perf_counter() - start
        if elapsed >= trial_seconds:
            rates.append(work / elapsed)
        else:  # Aim half as long again, so that noise does not make the next trial too short too.
            rounds = math.ceil(rounds * min(1.5 * trial_seconds / elapsed, _MAX_ROUNDS_GROWTH))
    return max(rates)


def _measure(spin: Probe, stream_probe: Callable[[int], Probe], sizes: Sequence[int]) -> Roofline:
    """Run the probes. `stream_probe` returns one for a working set of a given size. `sizes` must ascend."""
    rates = [_best_rate(stream_probe(size), _STREAM_TRIAL_SECONDS) for size in sizes]
    # A smaller working set is never really slower than a larger one, only harder to time.
    bandwidths = {size: max(rates[i:]) for i, size in enumerate(sizes)}
    return Roofline(_best_rate(spin, _SPIN_TRIAL_SECONDS), bandwidths)


class CpuProbes:
    """The probes, compiled for this CPU, with a pool of threads to run them."""

    def __init__(self, threads: int) -> None:
        from ngraph.backends.llvm.context import read_llvm_sources
        from ngraph.backends.llvm.jit import Library
        from ngraph.backends.llvm.machine import to_object

        host = find_target("host")
        # `spin` keeps its sums in a half and a quarter of the vector registers, and leaves the rest free.
        quarter = host.lanes(F32) * host.vector_registers // 4
        self.lanes = 3 * quarter
        source = read_llvm_sources(
            ["probes"], host, HALF=f"<{2 * quarter} x float>", QUARTER=f"<{quarter} x float>"
        )
        self._library = Library([to_object(source, host)], ["spin", "stream"])
        self._threads = threads
        self.pool = ThreadPoolExecutor(threads)

    def run(self, name: str, memory: Array, rounds: int) -> None:
        """Run the named probe on all threads at once, each on its own row of `memory`."""
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        function = signature(self._library.address(name))
        list(self.pool.map(lambda row: function(row.ctypes.data, row.size, rounds), memory))

    def spin(self, rounds: int) -> float:
        """Run rounds of multiply-adds, and return the number of operations."""
        self.run("spin", np.zeros((self._threads, self.lanes), F32), rounds)
        return 2 * self.lanes * rounds * self._threads

    def stream_probe(self, size: int) -> Probe:
        """Return a probe that reads and writes a working set of about `size` bytes in each round."""
        floats_per_thread = size // F32.itemsize // self._threads
        steps = max(floats_per_thread // _CPU_STREAM_FLOATS, 1)
        memory = aligned_empty((self._threads, steps * _CPU_STREAM_FLOATS), F32)
        memory.fill(0)

        def probe(rounds: int) -> float:
            self.run("stream", memory, rounds)
            # Each byte is read and then written.
            return 2 * memory.nbytes * rounds

        return probe


@cache
def cpu_roofline(threads: int) -> Roofline:
    probes = CpuProbes(threads)
    with probes.pool:
        return _measure(probes.spin, probes.stream_probe, _CPU_WORKING_SETS)


def gpu_roofline(driver: Driver, sizes: Sequence[int] = _GPU_WORKING_SETS, blocks: int = 4096) -> Roofline:
    """Measure a GPU's bandwidth at each of `sizes`, and its arithmetic rate on `blocks` thread blocks."""
    with driver.active():
        source = files("ngraph.backends.cuda").joinpath("probes.cuh").read_text(encoding="utf-8")
        launchers = driver.load(source, ["spin", "stream"])
        memory = driver.empty([max(sizes) // F32.itemsize], F32)

        def spin(rounds: int) -> float:
            launchers["spin"](blocks, _GPU_BLOCK_THREADS, [driver.address(memory), rounds])
            driver.finish()
            return 2 * _GPU_SPIN_CHAINS * blocks * _GPU_BLOCK_THREADS * rounds

        def stream_probe(size: int) -> Probe:
            block_bytes = _GPU_STREAM_BYTES * _GPU_BLOCK_THREADS
            stream_blocks = size // block_bytes

            def probe(rounds: int) -> float:
                # Each round is a launch. In a loop, a thread's elements would stay in its nearest cache.
                for _ in range(rounds):
                    launchers["stream"](stream_blocks, _GPU_BLOCK_THREADS, [driver.address(memory), 1])
                driver.finish()
                return 2 * stream_blocks * block_bytes * rounds

            return probe

        return _measure(spin, stream_probe, sizes)
