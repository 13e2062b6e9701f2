"""The result of profiling, as Python objects, as JSON and as a Chrome trace."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ngraph.runtime.inspection.profile.hardware import Estimate
from ngraph.runtime.inspection.profile.roofline import Roofline
from ngraph.support.files import write_text

ENERGY_CAVEAT = (
    "Energy is an estimate, from counts of arithmetic and of traffic. It leaves out leakage and idle "
    "power, clocks, control and registers, index arithmetic, partly used cache lines, and moves between "
    "cores or devices."
)


@dataclass(frozen=True)
class KernelProfile:
    """The totals over all the launches of one kernel in one call."""

    name: str
    """The name of the kernel, as the profile's table shows it."""
    sources: tuple[str, ...]
    """The model's nodes, or the Python lines, that the kernel comes from."""
    results: tuple[str, ...]
    """The types of the tensors that the kernel writes, as they are laid out."""
    launches: int
    """The number of times that the kernel runs in one call."""
    seconds: float
    """The typical time that the kernel takes in one call, over all its launches."""
    flops: int
    """The number of operations, as the graph defines its ops. A multiply-add counts as two."""
    executed_flops: int
    """The number of operations that the kernel executes, which under Winograd is fewer than `flops`."""
    bytes: int
    """The number of distinct bytes that each launch reads and writes, summed over the launches."""
    roofline: float | None
    """The least time that the machine could take, as a share of `seconds`. None for tensor cores."""
    bound: str
    """The limit that sets the roofline's time: "compute" or "memory"."""
    estimates: dict[str, Estimate]
    """The estimated energy, by hardware profile."""

    @property
    def joules(self) -> float:
        """The estimated energy on the first hardware profile."""
        return next(iter(self.estimates.values())).joules


class Event(NamedTuple):
    """One launch in the median call, with its start and its duration in seconds."""

    kernel: KernelProfile
    start: float
    seconds: float


@dataclass(frozen=True)
class Profile:
    """The result of `ng.profile`. Print it for a table."""

    kernels: list[KernelProfile] = field(repr=False)
    """The profile of each kernel that ran, in the program's order."""
    call_seconds: float
    """The median time of a whole call, which also checks its inputs and allocates its results."""
    calls: int
    """The number of calls that were timed."""
    device: str
    """The name of the device that ran the kernels, such as "cpu"."""
    threads: int
    """The number of CPU threads that the model was compiled to use."""
    roofline: Roofline = field(repr=False)
    """The machine's measured peak arithmetic rate and memory bandwidth."""
    hardware: dict[str, str] = field(repr=False)
    """The source of each hardware profile's figures, by the profile's name."""
    measured_joules: dict[str, float]
    """The device's whole energy use during one call, by meter ("RAPL" or "NVML"), if one can be read."""
    _events: list[Event] = field(repr=False)
    _lengths: dict[str, int] = field(repr=False)
    """The last value of each dynamic or data-dependent dimension, by its symbol."""

    @property
    def seconds(self) -> float:
        """The kernels' total time."""
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def flops(self) -> int:
        """The kernels' total number of operations."""
        return sum(kernel.flops for kernel in self.kernels)

    @property
    def bytes(self) -> int:
        """The kernels' total number of bytes read and written."""
        return sum(kernel.bytes for kernel in self.kernels)

    @property
    def joules(self) -> float:
        """The kernels' total energy, estimated on the first hardware profile."""
        return next(iter(self.estimates.values())).joules

    @property
    def estimates(self) -> dict[str, Estimate]:
        """The kernels' total energy, by hardware profile."""
        return {
            name: _sum_estimates([kernel.estimates[name] for kernel in self.kernels])
            for name in self.hardware
        }

    def __str__(self) -> str:
        from ngraph.runtime.inspection.profile.table import format_profile

        return format_profile(self)

    def to_json(self) -> str:
        """Return the JSON that `ngraph profile --json` prints."""
        report = {
            "device": self.device,
            "threads": self.threads,
            "roofline": asdict(self.roofline),
            "calls": self.calls,
            "call_seconds": self.call_seconds,
            "measured_joules": self.measured_joules,
            **_json_totals(self),
            "hardware": self.hardware,
            "note": ENERGY_CAVEAT,
            "kernels": [asdict(kernel) | _json_totals(kernel) for kernel in self.kernels],
        }
        return json.dumps(report, indent=2)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the median call as JSON for Perfetto or chrome://tracing, with an event for each launch."""
        # In this format, the phase "M" is metadata and "X" is a span. Times are in microseconds.
        title = {"name": "process_name", "ph": "M", "pid": 0, "args": {"name": f"ngraph on {self.device}"}}
        spans = [
            {
                "name": kernel.name,
                "ph": "X",
                "ts": start * 1e6,
                "dur": seconds * 1e6,
                "pid": 0,
                "tid": 0,
                "args": {"sources": kernel.sources, "results": kernel.results},
            }
            for kernel, start, seconds in self._events
        ]
        write_text(path, json.dumps({"traceEvents": [title, *spans]}))


def flops_per_joule(flops: int, joules: float) -> float:
    return flops / joules if joules else 0.0


def _json_totals(profile: Profile | KernelProfile) -> dict[str, Any]:
    """Return the JSON fields that a kernel and the whole program have in common."""

    def energy(joules: float) -> dict[str, float]:
        return {"joules": joules, "flops_per_joule": flops_per_joule(profile.flops, joules)}

    estimates = {
        name: energy(estimate.joules) | asdict(estimate) for name, estimate in profile.estimates.items()
    }
    return {
        "seconds": profile.seconds,
        "flops": profile.flops,
        "bytes": profile.bytes,
        **energy(profile.joules),
        "estimates": estimates,
    }


def _sum_estimates(estimates: list[Estimate]) -> Estimate:
    """Add up estimates that are all for the same hardware profile."""
    levels = estimates[0].traffic.keys() if estimates else ()
    return Estimate(
        arithmetic_joules=sum(each.arithmetic_joules for each in estimates),
        memory_joules={level: sum(each.memory_joules[level] for each in estimates) for level in levels},
        traffic={level: sum(each.traffic[level] for each in estimates) for level in levels},
    )
