"""The energy that a device has used, where its counters can be read."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

POWERCAP = Path("/sys/class/powercap")


class Meter(NamedTuple):
    name: str
    read: Callable[[], list[float]]
    """Each counter's joules."""
    ranges: list[float]
    """Where each starts again from zero."""

    def since(self, earlier: list[float]) -> float:
        return sum(
            (now - then) % limit for now, then, limit in zip(self.read(), earlier, self.ranges, strict=True)
        )


def rapl() -> Meter | None:
    """The packages and their DRAM. Linux lets only root read them, unless it is told otherwise."""

    def joules(zone: Path, counter: str) -> float:
        return int((zone / counter).read_text()) / 1e6

    try:
        # Cores and graphics are within a package, and `psys` holds them all.
        zones = [
            z
            for z in sorted(POWERCAP.glob("intel-rapl:*"))
            if (z / "name").read_text().startswith(("package", "dram"))
        ]
        meter = Meter(
            "RAPL",
            lambda: [joules(z, "energy_uj") for z in zones],
            [joules(z, "max_energy_range_uj") for z in zones],
        )
        return meter if meter.read() and all(meter.ranges) else None
    except (OSError, ValueError):
        return None


def nvml() -> Meter | None:
    """For cupy's current GPU."""
    try:
        import cupy
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device().pci_bus_id)
        meter = Meter("NVML", lambda: [pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3], [2.0**64])
        meter.read()
    except pynvml.NVMLError:
        return None
    return meter
