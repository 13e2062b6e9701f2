"""A wrapper around a device, whose programs log the time at which each step ends."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ngraph.backends.cuda.driver import Driver
from ngraph.dialects.tensors import MeasureOpBase
from ngraph.runtime.cuda.device import CudaDevice
from ngraph.runtime.devices import Device, Options, Runner, Stats
from ngraph.runtime.inspection.profile.compile_trace import CompileTrace
from ngraph.runtime.program import Program
from ngraph.runtime.reference import ReferenceRunner
from ngraph.support.dtypes import I64, Array, DType
from ngraph.support.errors import NGraphError
from ngraph.transforms.kernels.memory.plan_arena import PlanArena
from ngraph.transforms.kernels.time_kernels import (
    ENTRY_FIELDS,
    LOG_ENTRIES,
    LOG_IS_FULL,
    READY_MARK,
    START_MARK,
    TimeKernels,
)


@dataclass
class TimedDevice:
    """A device that compiles programs with timers, and leaves all else to the device that it wraps."""

    inner: Device
    name: str
    keeps_text: bool
    """Whether to keep the IR after each pass."""
    on_use: Callable[[TimedRunner], None]
    """A callback that gets the runner at each compilation and each call. A model may have several."""

    @property
    def driver(self) -> Driver | None:
        """The CUDA driver, or None if the device is no GPU."""
        return self.inner.driver if isinstance(self.inner, CudaDevice) else None

    def compile(self, program: Program, options: Options) -> Runner:
        runner_type = _InterpretedRunner if self.name == "reference" else _CompiledRunner
        runner = runner_type(self, program, options)
        self.on_use(runner)
        return runner

    def adopt(self, value: object) -> Array | None:
        return self.inner.adopt(value)

    def allocate(self, shape: Sequence[int], dtype: DType) -> Array:
        return self.inner.allocate(shape, dtype)

    def write(self, memory: Array, values: Array) -> None:
        self.inner.write(memory, values)

    def read(self, memory: Array) -> Array:
        return self.inner.read(memory)


class TimedRunner:
    """A runner that keeps a log of its steps' times, and a record of its compilation."""

    _runner: Runner
    lengths: Mapping[str, int]
    """The values of the dynamic dimensions in the latest call."""

    def __init__(self, device: TimedDevice, program: Program) -> None:
        self.device = device
        self.compile_trace = CompileTrace(device.keeps_text)
        self.input_count = len(program.input_types)
        """The number of the program's inputs."""
        self.lengths = {}

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        self.lengths = lengths
        self.device.on_use(self)
        return self._runner.run(inputs, lengths)

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        return self._runner.stats(lengths)

    def take_log(self) -> Array:
        """Return the log and clear it. Its rows are (step number, value, clock), as in `time-kernels`."""
        raise NotImplementedError


class _CompiledRunner(TimedRunner):
    """A runner for a CPU or a GPU, on which the generated code writes the log."""

    def __init__(self, device: TimedDevice, program: Program, options: Options) -> None:
        super().__init__(device, program)
        self._row_count = device.allocate((), I64)
        self._log = device.allocate((LOG_ENTRIES, ENTRY_FIELDS), I64)
        device.write(self._row_count, np.zeros((), I64))
        device.write(self._log, np.zeros((), I64))  # Otherwise its page faults would count as kernel time.

        # `time-kernels` gives the function two more arguments, after its variables.
        timed_program = replace(program, state=[*program.state, self._row_count, self._log])
        self._runner = device.inner.compile(timed_program, replace(options, watch=self._watch))

    @contextmanager
    def _watch(self, pass_type: type[ModulePass], module: ModuleOp) -> Iterator[None]:
        """Record each pass, and add the timers once memory is planned."""
        with self.compile_trace.watch(pass_type, module):
            yield
        if pass_type is PlanArena:
            driver = self.device.driver
            TimeKernels(driver.target if driver else "host").run(module)

    def take_log(self) -> Array:
        row_count = int(self.device.read(self._row_count))
        self.device.write(self._row_count, np.zeros((), I64))
        return self.device.read(self._log[:row_count])


class _InterpretedRunner(TimedRunner):
    """A runner for the reference device, whose interpreter calls back after each op."""

    def __init__(self, device: TimedDevice, program: Program, options: Options) -> None:
        super().__init__(device, program)
        runner = ReferenceRunner(program, replace(options, watch=self.compile_trace.watch))
        runner.interpreter.after_op = self._log_op
        self._runner = runner
        self._step_numbers = self.compile_trace.record_interpreted_steps()
        self._log: list[tuple[int, int, int]] = []

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        # As in compiled code, a call starts with two rows, whose distance is the cost of writing one.
        self._log.append((START_MARK, 0, time.monotonic_ns()))
        self._log.append((READY_MARK, 0, time.monotonic_ns()))
        return super().run(inputs, lengths)

    def _log_op(self, op: Operation, lengths: Mapping[str, int]) -> None:
        if op not in self._step_numbers:
            return
        if len(self._log) >= LOG_ENTRIES:  # A loop may never end on random inputs.
            raise NGraphError(LOG_IS_FULL)
        # Only an op that sets a data-dependent dimension has a value to log.
        value = lengths[op.symbol] if isinstance(op, MeasureOpBase) else 0
        self._log.append((self._step_numbers[op], value, time.monotonic_ns()))

    def take_log(self) -> Array:
        log = np.array(self._log, I64)
        self._log = []
        return log
