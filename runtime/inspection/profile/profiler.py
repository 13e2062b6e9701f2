"""Running a program many times, and making a profile of its log."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ngraph.backends.cuda.cupy_driver import CupyDriver
from ngraph.dialects.tensors import Measuring, named_type
from ngraph.runtime.devices import Device
from ngraph.runtime.executable import Executable
from ngraph.runtime.inspection.profile import meters
from ngraph.runtime.inspection.profile.compile_trace import Step
from ngraph.runtime.inspection.profile.hardware import Hardware
from ngraph.runtime.inspection.profile.report import Event, KernelProfile, Profile
from ngraph.runtime.inspection.profile.roofline import Roofline, cpu_roofline, gpu_roofline
from ngraph.runtime.inspection.profile.timing import TimedDevice, TimedRunner
from ngraph.runtime.inspection.profile.work import Launch, launches
from ngraph.runtime.mpi.job import job
from ngraph.support.dtypes import Array
from ngraph.transforms.kernels.time_kernels import LOG_ENTRIES, START

MOST_CALLS = 10_000


class Profiler:
    runner: TimedRunner | None = None
    """Of the program that was last compiled or run."""
    rank, ranks = 0, 1

    def __init__(
        self, build: Callable[[Device], Executable], device: Device, name: str, keeps_text: bool = False
    ) -> None:
        """`build` compiles the model for a device that stands in for the one given."""

        def timed(device: Device, name: str) -> Device:
            return TimedDevice(device, name, keeps_text, lambda runner: setattr(self, "runner", runner))

        if name == "hetr":
            from ngraph.runtime.mpi.device import MpiDevice

            assert isinstance(device, MpiDevice)
            self.rank, self.ranks = job().rank, job().size
            self.executable = build(MpiDevice(device.default, timed))
        else:
            self.executable = build(timed(device, name))

    def profile(
        self,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        hardware: Sequence[Hardware],
        seconds: float,
        threads: int,
    ) -> Profile:
        def call() -> float:
            self.executable._rewind()
            start = time.perf_counter()
            self.executable(*positional, **named)
            return time.perf_counter() - start

        call()  # It may compile, and it faults the arena in.
        runner = self.runner
        assert runner is not None
        runner.take_log()
        gpu = driver if isinstance(driver := runner.device.driver, CupyDriver) else None
        roofline = gpu_roofline(gpu) if gpu else cpu_roofline(threads)
        times, log = [call()], runner.take_log()
        count = min(int(seconds / times[0]), LOG_ENTRIES // len(log), MOST_CALLS)
        count = min(job().world.allgather(count)) if self.ranks > 1 else count
        meter, measured = meters.nvml() if gpu else meters.rapl(), {}
        if count > 1:
            before = meter.read() if meter else []
            times = [call() for _ in range(count)]
            measured = {meter.name: used / count} if meter and (used := meter.since(before)) else {}
            log = runner.take_log()
        steps = runner.inspection.steps
        typical, events = _typical_calls(log, len(steps))
        done = launches(steps, events[:, :2].tolist(), runner.lengths)
        everything = _working_set(done)
        rows = {
            number: _kernel(step, done[step], typical[number], hardware, roofline, everything)
            for number, step in enumerate(steps)
            if step in done and not isinstance(step.op, Measuring)
        }
        trace = [
            Event(rows[n], start / 1e9, length / 1e9) for n, _, start, length in events.tolist() if n in rows
        ]
        ops = ((steps[number].op, value) for number, value in events[:, :2].tolist())
        measures = {op.symbol: value for op, value in ops if isinstance(op, Measuring)}
        sources = {each.name: each.source for each in hardware}
        return Profile(
            list(rows.values()),
            float(np.median(times)),
            len(times),
            runner.device.name,
            threads,
            roofline,
            sources,
            measured,
            trace,
            {**runner.lengths, **measures},
        )


def _typical_calls(log: Array, steps: int) -> tuple[Array, Array]:
    """Each step's seconds, as a mean over the middle half of the calls by time, and the median call's events.

    An event is a step's number, its value, its start and its nanoseconds.
    """
    calls = sorted(
        np.split(log, np.flatnonzero(log[:, 0] == START)[1:]), key=lambda call: call[-1, 2] - call[0, 2]
    )
    cost = np.median([call[1, 2] - call[0, 2] for call in calls])

    def events(call: Array) -> Array:
        lengths = np.maximum(np.diff(call[1:, 2]) - int(cost), 1)
        return np.column_stack([call[2:, :2], call[1:-1, 2] - call[1, 2], lengths])

    middle = [events(call) for call in calls[len(calls) // 4 : len(calls) - len(calls) // 4]]
    totals = np.mean([np.bincount(each[:, 0], each[:, 3], steps) for each in middle], axis=0)
    return totals / 1e9, middle[len(middle) // 2]


def _working_set(done: Mapping[Step, Counter[Launch]]) -> int:
    """Calls repeat, so nothing comes from further than a cache of this size."""
    touches = (touch for each in done.values() for launch in each for touch in launch.work.touches)
    return sum({touch.memory: touch.whole_bytes for touch in touches}.values())


def _kernel(
    step: Step,
    done: Counter[Launch],
    seconds: float,
    hardware: Sequence[Hardware],
    roofline: Roofline,
    working_set: int,
) -> KernelProfile:
    def total(figure: Callable[[Launch], float]) -> float:
        return sum(count * figure(launch) for launch, count in done.items())

    def moving(launch: Launch) -> float:
        pairs = zip(launch.work.touches, launch.distances, strict=True)
        return sum(touch.bytes / roofline._bandwidth(min(distance, working_set)) for touch, distance in pairs)

    def computing(launch: Launch) -> float:
        """A vector holds half as many of a 64-bit type."""
        counts = launch.work.arithmetic.items()
        return (
            sum(n * (2 if type.endswith("64") else 1) for (_, type), n in counts) / roofline.flops_per_second
        )

    least = {"compute": total(computing), "memory": total(moving)}
    has_roofline = seconds > 0 and not (step.kernel and step.kernel.mma)
    written = [touch.memory for touch in next(iter(done)).work.touches if touch.is_write]
    return KernelProfile(
        name=step.name,
        sources=step.sources,
        results=tuple(named_type(x).brief() for x in written),
        launches=done.total(),
        seconds=float(seconds),
        flops=int(total(lambda launch: launch.work.flops)),
        executed_flops=int(total(lambda launch: launch.work.arithmetic.total())),
        bytes=int(total(lambda launch: sum(touch.bytes for touch in launch.work.touches))),
        roofline=max(least.values()) / float(seconds) if has_roofline else None,
        bound=max(least, key=least.__getitem__),
        estimates={each.name: each.estimate(done) for each in hardware},
    )
