"""The processor's RAPL energy counters, which Linux shows as files. By default only root may read them."""

from dataclasses import dataclass
from pathlib import Path

POWERCAP = Path("/sys/class/powercap")
_MICROJOULES_IN_A_JOULE = 1e6


@dataclass(frozen=True)
class EnergyCounter:
    """The counter of one RAPL zone. Reading it may raise OSError or ValueError."""

    zone: Path

    def joules(self) -> float:
        return self._read("energy_uj")

    def range_joules(self) -> float:
        """Return the value at which the counter wraps around to zero."""
        return self._read("max_energy_range_uj")

    def _read(self, file: str) -> float:
        return int((self.zone / file).read_text()) / _MICROJOULES_IN_A_JOULE


def energy_counters() -> list[EnergyCounter]:
    """Return the counters of the processor packages and their DRAM.

    Other zones would count energy twice: cores and graphics lie within a package, and `psys` holds them all.
    """
    zones = sorted(POWERCAP.glob("intel-rapl:*"))
    return [
        EnergyCounter(zone) for zone in zones if (zone / "name").read_text().startswith(("package", "dram"))
    ]
