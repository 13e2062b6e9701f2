"""Meters for the energy that a device really uses: RAPL on a CPU, and NVML on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ngraph.support.platform.rapl import energy_counters

_NVML_RANGE = 2.0**64
"""The range of NVML's 64-bit counter, which in practice never wraps around."""


class Meter(NamedTuple):
    """A set of counters that together measure one device's energy."""

    name: str
    read: Callable[[], list[float]]
    """A function that returns each counter's joules."""
    ranges: list[float]
    """The value at which each counter wraps around to zero."""

    def since(self, earlier: list[float]) -> float:
        """Return the joules that have been used since an earlier reading."""
        return sum(
            (now - then) % limit for now, then, limit in zip(self.read(), earlier, self.ranges, strict=True)
        )


def rapl() -> Meter | None:
    """Return the meter of the CPU's packages and their DRAM, or None if it cannot be read."""
    try:
        counters = energy_counters()
        ranges = [counter.range_joules() for counter in counters]
        meter = Meter("RAPL", lambda: [counter.joules() for counter in counters], ranges)
        meter.read()  # The counters may exist and yet be unreadable.
    except (OSError, ValueError):
        return None
    return meter if counters and all(ranges) else None


def nvml() -> Meter | None:
    """Return the meter of cupy's current GPU, or None if it cannot be read."""
    try:
        import cupy
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device().pci_bus_id)

        def read_joules() -> list[float]:
            millijoules = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
            return [millijoules / 1e3]

        meter = Meter("NVML", read_joules, [_NVML_RANGE])
        meter.read()
    except pynvml.NVMLError:
        return None
    return meter
