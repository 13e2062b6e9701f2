"""A profile, as data: for Python, as JSON and as a Chrome trace."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ngraph.runtime.inspection.profile.hardware import Estimate
from ngraph.runtime.inspection.profile.roofline import Roofline
from ngraph.support.files import write_text

LEFT_OUT = (
    "Energy is an estimate, from counts of arithmetic and of traffic. It leaves out leakage and idle "
    "power, clocks, control and registers, index arithmetic, partly used cache lines, and moves between "
    "cores or devices."
)


@dataclass(frozen=True)
class KernelProfile:
    """All the launches of one kernel in one call."""

    name: str
    sources: tuple[str, ...]
    """The model's nodes, or the Python lines, that it comes from."""
    results: tuple[str, ...]
    """The tensors that it writes, as they are laid out."""
    launches: int
    seconds: float
    flops: int
    """As the graph defines its ops, with a multiply-add as two."""
    executed_flops: int
    """As it carries them out, which under Winograd is fewer."""
    bytes: int
    """The distinct ones that each launch reads and writes."""
    roofline: float | None
    """The least time that the machine could take, as a share of `seconds`. None for tensor cores."""
    bound: str
    """What sets that least time: "compute" or "memory"."""
    estimates: dict[str, Estimate]
    """By hardware profile."""

    @property
    def joules(self) -> float:
        """Estimated, on the first hardware profile."""
        return next(iter(self.estimates.values())).joules


class Event(NamedTuple):
    kernel: KernelProfile
    start: float
    seconds: float


@dataclass(frozen=True)
class Profile:
    """What `ng.profile` gives. `print` it for a table."""

    kernels: list[KernelProfile] = field(repr=False)
    """In the program's order."""
    call_seconds: float
    """Of a whole call, which also checks its inputs and makes its results."""
    calls: int
    device: str
    threads: int
    roofline: Roofline = field(repr=False)
    hardware: dict[str, str] = field(repr=False)
    """Each profile's name, and where its figures come from."""
    measured_joules: dict[str, float]
    """For one call, by "RAPL" or "NVML", where that can be read. It includes whatever else the device did."""
    _events: list[Event] = field(repr=False)
    _lengths: dict[str, int] = field(repr=False)
    """The last value of each symbol."""

    @property
    def seconds(self) -> float:
        """The kernels' total."""
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def flops(self) -> int:
        """The kernels' total."""
        return sum(kernel.flops for kernel in self.kernels)

    @property
    def bytes(self) -> int:
        """The kernels' total."""
        return sum(kernel.bytes for kernel in self.kernels)

    @property
    def joules(self) -> float:
        """The kernels' total, estimated on the first hardware profile."""
        return next(iter(self.estimates.values())).joules

    @property
    def estimates(self) -> dict[str, Estimate]:
        """The kernels' total, by hardware profile."""
        return {name: _sum([kernel.estimates[name] for kernel in self.kernels]) for name in self.hardware}

    def __str__(self) -> str:
        from ngraph.runtime.inspection.profile.table import table

        return table(self)

    def to_json(self) -> str:
        """What `ngraph profile --json` prints."""
        machine = {"device": self.device, "threads": self.threads, "roofline": asdict(self.roofline)}
        call = {
            "calls": self.calls,
            "call_seconds": self.call_seconds,
            "measured_joules": self.measured_joules,
        }
        notes = {"hardware": self.hardware, "note": LEFT_OUT}
        kernels = [asdict(kernel) | _figures(kernel) for kernel in self.kernels]
        return json.dumps(machine | call | _figures(self) | notes | {"kernels": kernels}, indent=2)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the median call as JSON for Perfetto or chrome://tracing, with an event for each launch."""
        events = [
            {"name": kernel.name, "ph": "X", "ts": start * 1e6, "dur": seconds * 1e6, "pid": 0, "tid": 0}
            | {"args": {"sources": kernel.sources, "results": kernel.results}}
            for kernel, start, seconds in self._events
        ]
        title = {"name": "process_name", "ph": "M", "pid": 0, "args": {"name": f"ngraph on {self.device}"}}
        write_text(path, json.dumps({"traceEvents": [title, *events]}))


def per_joule(flops: int, joules: float) -> float:
    return flops / joules if joules else 0.0


def _figures(of: Profile | KernelProfile) -> dict[str, Any]:
    def energy(joules: float) -> dict[str, float]:
        return {"joules": joules, "flops_per_joule": per_joule(of.flops, joules)}

    estimates = {name: energy(each.joules) | asdict(each) for name, each in of.estimates.items()}
    return {
        "seconds": of.seconds,
        "flops": of.flops,
        "bytes": of.bytes,
        **energy(of.joules),
        "estimates": estimates,
    }


def _sum(estimates: list[Estimate]) -> Estimate:
    def by_level(parts: Iterable[dict[str, float]]) -> dict[str, float]:
        parts = list(parts)
        return {level: sum(part[level] for part in parts) for level in (parts[0] if parts else ())}

    return Estimate(
        sum(each.arithmetic_joules for each in estimates),
        by_level(each.memory_joules for each in estimates),
        by_level(each.traffic for each in estimates),
    )
