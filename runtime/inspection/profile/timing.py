"""A device whose programs log the time of each step."""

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
from ngraph.dialects.tensors import Measuring
from ngraph.runtime.cuda.device import CudaDevice
from ngraph.runtime.devices import Device, Options, Runner, Stats
from ngraph.runtime.inspection.profile.compile_trace import Inspection
from ngraph.runtime.program import Program
from ngraph.runtime.reference import ReferenceRunner
from ngraph.support.dtypes import I64, Array, DType
from ngraph.support.errors import NGraphError
from ngraph.transforms.kernels.memory.plan_arena import PlanArena
from ngraph.transforms.kernels.time_kernels import (
    ENTRY_FIELDS,
    LOG_ENTRIES,
    LOG_IS_FULL,
    READY,
    START,
    TimeKernels,
)


@dataclass
class TimedDevice:
    inner: Device
    name: str
    keeps_text: bool
    on_use: Callable[[TimedRunner], None]
    """Told of each compile and call, since a model may have several programs."""

    @property
    def driver(self) -> Driver | None:
        return self.inner.driver if isinstance(self.inner, CudaDevice) else None

    def compile(self, program: Program, options: Options) -> Runner:
        runner = (_Interpreted if self.name == "reference" else _Compiled)(self, program, options)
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
    _runner: Runner
    lengths: Mapping[str, int]
    """Of the latest call."""

    def __init__(self, device: TimedDevice, program: Program) -> None:
        self.device, self.inspection = device, Inspection(device.keeps_text)
        self.inputs, self.lengths = len(program.input_types), {}

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        self.lengths = lengths
        self.device.on_use(self)
        return self._runner.run(inputs, lengths)

    def stats(self, lengths: Mapping[str, int]) -> Stats:
        return self._runner.stats(lengths)

    def take_log(self) -> Array:
        """Since it was last taken, as `time-kernels` writes it."""
        raise NotImplementedError


class _Compiled(TimedRunner):
    def __init__(self, device: TimedDevice, program: Program, options: Options) -> None:
        super().__init__(device, program)
        self._count, self._log = device.allocate((), I64), device.allocate((LOG_ENTRIES, ENTRY_FIELDS), I64)
        for memory in (self._count, self._log):  # The log too, or its first use of each page would be timed.
            device.write(memory, np.zeros((), I64))
        state = [*program.state, self._count, self._log]  # For the arguments that `time-kernels` adds.
        self._runner = device.inner.compile(
            replace(program, state=state), replace(options, watch=self._watch)
        )

    @contextmanager
    def _watch(self, kind: type[ModulePass], module: ModuleOp) -> Iterator[None]:
        with self.inspection.watch(kind, module):
            yield
        if kind is PlanArena:
            TimeKernels(self.device.driver.target if self.device.driver else "host").run(module)

    def take_log(self) -> Array:
        count = int(self.device.read(self._count))
        self.device.write(self._count, np.zeros((), I64))
        return self.device.read(self._log[:count])


class _Interpreted(TimedRunner):
    def __init__(self, device: TimedDevice, program: Program, options: Options) -> None:
        super().__init__(device, program)
        self._runner = runner = ReferenceRunner(program, replace(options, watch=self.inspection.watch))
        self._numbers, self._log = self.inspection.describe_interpreted(), list[tuple[int, int, int]]()
        runner.interpreter.after_op = self._mark

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        self._log += [(number, 0, time.monotonic_ns()) for number in (START, READY)]
        return super().run(inputs, lengths)

    def _mark(self, op: Operation, lengths: Mapping[str, int]) -> None:
        if op in self._numbers:
            if len(self._log) >= LOG_ENTRIES:  # A loop may never end on random inputs.
                raise NGraphError(LOG_IS_FULL)
            self._log.append(
                (
                    self._numbers[op],
                    lengths[op.symbol] if isinstance(op, Measuring) else 0,
                    time.monotonic_ns(),
                )
            )

    def take_log(self) -> Array:
        log, self._log = np.array(self._log, I64), []
        return log
