"""Running a program many times with timers in it, and turning its log into a `Profile`."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ngraph.backends.cuda.cupy_driver import CupyDriver
from ngraph.dialects.tensors import MeasureOpBase, named_type
from ngraph.runtime.devices import Device
from ngraph.runtime.executable import Executable
from ngraph.runtime.inspection.profile import meters
from ngraph.runtime.inspection.profile.compile_trace import Step
from ngraph.runtime.inspection.profile.hardware import Hardware
from ngraph.runtime.inspection.profile.report import Event, KernelProfile, Profile
from ngraph.runtime.inspection.profile.roofline import Roofline, cpu_roofline, gpu_roofline
from ngraph.runtime.inspection.profile.timing import TimedDevice, TimedRunner
from ngraph.runtime.inspection.profile.work import Launch, count_launches
from ngraph.runtime.mpi.job import job
from ngraph.support.dtypes import Array
from ngraph.transforms.kernels.time_kernels import LOG_ENTRIES, START_MARK

MOST_CALLS = 10_000
"""The most calls that are timed, however fast the model is."""
_NANOSECONDS_PER_SECOND = 1e9
_STEP, _VALUE, _CLOCK = range(3)
"""The columns of the log that the `time-kernels` pass writes. Each row is written as a step ends."""


class Profiler:
    """A model that is compiled with timers, and that can be run to give a profile."""

    runner: TimedRunner | None = None
    """The runner of the program that was last compiled or run. It is None until there has been one."""
    rank = 0
    ranks = 1

    def __init__(
        self, build: Callable[[Device], Executable], device: Device, name: str, keeps_text: bool = False
    ) -> None:
        """Compile the model, by calling `build` with a timed version of `device`, whose name is `name`.

        With `keeps_text`, the IR after each pass is kept too.
        """

        def with_timers(device: Device, name: str) -> Device:
            return TimedDevice(device, name, keeps_text, self._set_runner)

        # This device runs over MPI ranks. The timers go on each rank's local device, which does the work.
        if name == "hetr":
            from ngraph.runtime.mpi.device import MpiDevice

            assert isinstance(device, MpiDevice)
            self.rank = job().rank
            self.ranks = job().size
            self.executable = build(MpiDevice(device.default, with_timers))
        else:
            self.executable = build(with_timers(device, name))

    def _set_runner(self, runner: TimedRunner) -> None:
        self.runner = runner

    def profile(
        self,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        hardware: Sequence[Hardware],
        seconds: float,
        threads: int,
    ) -> Profile:
        """Call the model on the given inputs for about `seconds`, and return its profile."""

        def time_call() -> float:
            # Every timed call starts from the same variables, and so does the same work.
            self.executable._reset_variables()
            start = time.perf_counter()
            self.executable(*positional, **named)
            return time.perf_counter() - start

        time_call()  # The first call is a warm-up: it may compile, and it faults the arena in.
        runner = self.runner
        assert runner is not None
        runner.take_log()  # This discards the warm-up's rows.

        driver = runner.device.driver
        if isinstance(driver, CupyDriver):
            roofline = gpu_roofline(driver)
            meter = meters.nvml()
        else:
            roofline = cpu_roofline(threads)
            meter = meters.rapl()

        # One trial call tells how many calls fit in the time and in the log.
        call_times = [time_call()]
        log = runner.take_log()
        call_count = min(int(seconds / call_times[0]), LOG_ENTRIES // len(log), MOST_CALLS)
        if self.ranks > 1:  # All ranks must make the same number of calls.
            call_count = min(job().world.allgather(call_count))
        measured_joules = {}
        # If no more than one call fits, the trial call is the whole measurement.
        if call_count > 1:
            reading = meter.read() if meter else []
            call_times = [time_call() for _ in range(call_count)]
            if meter and (joules := meter.since(reading)):
                measured_joules[meter.name] = joules / call_count
            log = runner.take_log()

        steps = runner.compile_trace.steps
        step_seconds, median_call = _typical_times(log, len(steps))
        kernels = _kernel_profiles(runner, step_seconds, median_call, hardware, roofline)
        events = []
        lengths = dict(runner.lengths)
        for run in median_call:
            op = steps[run.step].op
            if isinstance(op, MeasureOpBase):  # The step reads a data-dependent dimension, and is no kernel.
                lengths[op.symbol] = run.value
            else:
                start = run.start_ns / _NANOSECONDS_PER_SECOND
                events.append(Event(kernels[run.step], start, run.duration_ns / _NANOSECONDS_PER_SECOND))
        return Profile(
            kernels=list(kernels.values()),
            call_seconds=float(np.median(call_times)),
            calls=len(call_times),
            device=runner.device.name,
            threads=threads,
            roofline=roofline,
            hardware={chip.name: chip.source for chip in hardware},
            measured_joules=measured_joules,
            _events=events,
            _lengths=lengths,
        )


class _StepRun(NamedTuple):
    """One execution of a step, within a call."""

    step: int
    value: int
    """The length that was read, if the step reads a data-dependent dimension."""
    start_ns: int
    duration_ns: int


def _typical_times(log: Array, step_count: int) -> tuple[Array, list[_StepRun]]:
    """Return each step's typical seconds in one call, and the steps that the median call ran.

    The typical time is the mean over the middle half of the calls, when they are sorted by duration.
    """
    call_starts = np.flatnonzero(log[:, _STEP] == START_MARK)
    calls = np.split(log, call_starts[1:])
    calls.sort(key=lambda call: call[-1, _CLOCK] - call[0, _CLOCK])
    # A call's first two rows have no work between them, so their distance is the cost of writing a row.
    overhead_ns = int(np.median([call[1, _CLOCK] - call[0, _CLOCK] for call in calls]))

    def durations(call: Array) -> Array:
        intervals: Array = np.diff(call[1:, _CLOCK]) - overhead_ns
        # The overhead is only typical, so a short step could come out at zero or below.
        return intervals.clip(min=1)

    quarter = len(calls) // 4
    middle_calls = calls[quarter : len(calls) - quarter]
    totals = [np.bincount(call[2:, _STEP], durations(call), step_count) for call in middle_calls]
    step_seconds = np.mean(totals, axis=0) / _NANOSECONDS_PER_SECOND

    median = middle_calls[len(middle_calls) // 2]
    starts = median[1:-1, _CLOCK] - median[1, _CLOCK]
    rows = np.column_stack([median[2:, _STEP], median[2:, _VALUE], starts, durations(median)])
    return step_seconds, [_StepRun(*row) for row in rows.tolist()]


def _kernel_profiles(
    runner: TimedRunner,
    step_seconds: Array,
    call: Sequence[_StepRun],
    hardware: Sequence[Hardware],
    roofline: Roofline,
) -> dict[int, KernelProfile]:
    """Return the profile of each kernel or exchange that ran in a call, by step number."""
    steps = runner.compile_trace.steps
    launches = count_launches(steps, [(run.step, run.value) for run in call], runner.lengths)
    working_set = _working_set_bytes(launches)
    profiles = {}
    for number, step in enumerate(steps):
        if step in launches and not isinstance(step.op, MeasureOpBase):
            seconds = float(step_seconds[number])
            profiles[number] = _kernel_profile(step, launches[step], seconds, hardware, roofline, working_set)
    return profiles


def _working_set_bytes(launches: Mapping[Step, Counter[Launch]]) -> int:
    """Return the size of all the buffers that a call touches."""
    sizes = {}
    for step_launches in launches.values():
        for launch in step_launches:
            for use in launch.work.buffer_uses:
                sizes[use.buffer] = use.buffer_bytes
    return sum(sizes.values())


def _compute_seconds(launch: Launch, roofline: Roofline) -> float:
    """Return the least time that a launch's arithmetic could take."""
    f32_operations = 0
    for (_, type), count in launch.work.arithmetic.items():
        f32_operations += 2 * count if type.endswith("64") else count  # A vector holds half as many of these.
    return f32_operations / roofline.flops_per_second


def _memory_seconds(launch: Launch, roofline: Roofline, working_set: int) -> float:
    """Return the least time that a launch's loads and stores could take."""
    # The call is repeated, so no reuse distance is longer than its whole working set.
    return sum(
        use.bytes / roofline._bandwidth(min(distance, working_set))
        for use, distance in zip(launch.work.buffer_uses, launch.reuse_distances, strict=True)
    )


def _kernel_profile(
    step: Step,
    launches: Counter[Launch],
    seconds: float,
    hardware: Sequence[Hardware],
    roofline: Roofline,
    working_set: int,
) -> KernelProfile:
    def total(figure: Callable[[Launch], float]) -> float:
        return sum(count * figure(launch) for launch, count in launches.items())

    compute_seconds = total(lambda launch: _compute_seconds(launch, roofline))
    memory_seconds = total(lambda launch: _memory_seconds(launch, roofline, working_set))
    uses_tensor_cores = step.kernel is not None and step.kernel.mma is not None
    has_roofline = seconds > 0 and not uses_tensor_cores  # The probes do not measure tensor cores.
    first_launch = next(iter(launches))
    written = [use.buffer for use in first_launch.work.buffer_uses if use.is_write]
    return KernelProfile(
        name=step.name,
        sources=step.sources,
        results=tuple(named_type(buffer).brief() for buffer in written),
        launches=launches.total(),
        seconds=seconds,
        flops=int(total(lambda launch: launch.work.flops)),
        executed_flops=int(total(lambda launch: launch.work.arithmetic.total())),
        bytes=int(total(lambda launch: sum(use.bytes for use in launch.work.buffer_uses))),
        roofline=max(compute_seconds, memory_seconds) / seconds if has_roofline else None,
        bound="compute" if compute_seconds >= memory_seconds else "memory",
        estimates={chip.name: chip.estimate(launches) for chip in hardware},
    )
