"""The most that this machine can compute and move, measured by two probes that do nothing else."""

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

SIZES = [2**power for power in range(15, 30, 2)]
"""Of the working sets whose bandwidth is measured."""
TRIAL_SECONDS, TRIALS = 0.008, 5
GPU_THREADS, GPU_CHAINS = 256, 16

Probe = Callable[[int], float]
"""Works for so many rounds, and gives the operations or the bytes that it got through."""


@dataclass(frozen=True)
class Roofline:
    """The most that a machine was measured to compute and to move."""

    flops_per_second: float
    """In f32, with a multiply-add as two."""
    bytes_per_second: dict[int, float]
    """By the size of the working set."""

    def _bandwidth(self, size: float) -> float:
        """In bytes a second, for a working set of so many bytes."""
        sizes, rates = zip(*self.bytes_per_second.items(), strict=True)
        return float(np.interp(math.log(max(size, 1)), np.log(sizes), rates))


def _best_rate(probe: Probe, seconds: float) -> float:
    rounds, rates = 1, list[float]()
    while len(rates) < TRIALS:
        start = time.perf_counter()
        done = probe(rounds)
        if (elapsed := time.perf_counter() - start) < seconds:
            rounds = math.ceil(rounds * min(1.5 * seconds / elapsed, 16))
        else:
            rates.append(done / elapsed)
    return max(rates)


def _measured(spin: Probe, stream: Callable[[int], Probe], sizes: Sequence[int], seconds: float) -> Roofline:
    """A smaller set is never slower to go through. It may only be harder to time."""
    rates = np.maximum.accumulate([_best_rate(stream(size), seconds) for size in sizes][::-1])[::-1]
    return Roofline(_best_rate(spin, 4 * seconds), dict(zip(sizes, rates.tolist(), strict=True)))


class CpuProbes:
    def __init__(self, threads: int) -> None:
        from ngraph.backends.llvm.context import written_code
        from ngraph.backends.llvm.jit import Library
        from ngraph.backends.llvm.machine import to_object

        host = find_target("host")
        quarter = host.lanes(F32) * host.vector_registers // 4
        self.lanes = 3 * quarter
        source = written_code(
            ["probes"], host, HALF=f"<{2 * quarter} x float>", QUARTER=f"<{quarter} x float>"
        )
        self._library = Library([to_object(source, host)], ["spin", "stream"])
        self._threads, self.pool = threads, ThreadPoolExecutor(threads)

    def run(self, name: str, memory: Array, rounds: int) -> None:
        """Each thread takes a row."""
        kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        function = kind(self._library.address(name))
        list(self.pool.map(lambda row: function(row.ctypes.data, row.size, rounds), memory))

    def spin(self, rounds: int) -> float:
        self.run("spin", np.zeros((self._threads, self.lanes), F32), rounds)
        return 2 * self.lanes * rounds * self._threads

    def stream(self, size: int) -> Probe:
        memory = aligned_empty((self._threads, max(size // F32.itemsize // self._threads // 64, 1) * 64), F32)
        memory.fill(0)

        def probe(rounds: int) -> float:
            self.run("stream", memory, rounds)
            return 2 * memory.nbytes * rounds

        return probe


@cache
def cpu_roofline(threads: int) -> Roofline:
    probes = CpuProbes(threads)
    with probes.pool:
        return _measured(probes.spin, probes.stream, SIZES, TRIAL_SECONDS)


def gpu_roofline(driver: Driver, sizes: Sequence[int] = SIZES[4:], blocks: int = 4096) -> Roofline:
    """Smaller sets would not fill a GPU."""
    with driver.active():
        source = files("ngraph.backends.cuda").joinpath("probes.cuh").read_text(encoding="utf-8")
        loaded, memory = (
            driver.load(source, ["spin", "stream"]),
            driver.empty([max(sizes) // F32.itemsize], F32),
        )

        def run(name: str, blocks: int, rounds: int) -> int:
            loaded[name](blocks, GPU_THREADS, [driver.address(memory), rounds])
            driver.finish()
            return blocks * GPU_THREADS * rounds

        def stream(size: int) -> Probe:
            def probe(rounds: int) -> float:
                for _ in range(rounds - 1):  # Or each thread's own elements would stay in its nearest cache.
                    loaded["stream"](size // 16 // GPU_THREADS, GPU_THREADS, [driver.address(memory), 1])
                return 2 * 16 * rounds * run("stream", size // 16 // GPU_THREADS, 1)

            return probe

        return _measured(
            lambda rounds: 2 * GPU_CHAINS * run("spin", blocks, rounds), stream, sizes, TRIAL_SECONDS
        )
