"""A compiled model."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import Device, Options, Runner, Stats
from ngraph.runtime.shape_guards import ShapeGuards
from ngraph.runtime.signature import TensorSpec, arrange
from ngraph.runtime.specialization import SpecializationKey, Specializer, tensors
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError, CheckFailed, NeedsInputs, NGraphError
from ngraph.support.gc_pause import collection_paused
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.memory_limit import shortage
from ngraph.support.progress import showing_progress
from ngraph.support.settings import Debug, debug

if TYPE_CHECKING:
    from ngraph.runtime.model import Model
    from ngraph.runtime.program import Program

MAX_SPECIALIZATIONS = 8
"""Each holds its own prepared weights."""


@dataclass
class Variant:
    """A program. It is compiled once inputs come that fit it, and then its IR and weights are let go."""

    guards: ShapeGuards
    nesting: Sequence[int | bool] | None
    counts_calls: bool
    code: Runner | None = None
    program: Program | None = None

    @staticmethod
    def of(program: Program) -> Variant:
        return Variant(program.shape_guards(), program.nesting, program.counts_calls, program=program)


@dataclass(frozen=True)
class Restored:
    """What stands in for a model whose general program comes compiled from the cache."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    general: Variant
    specializer: Specializer | None
    variables: Sequence[Array] = ()
    calls: int = 0


class Executable:
    """Call it with arrays, by position or by name. It returns a tuple of new arrays.

    `ng.compile` makes one. Many threads may call it at once.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    _model: Model | None = None
    """Kept only if it has variables, to be saved with their later values."""
    _variables: Sequence[Array] = ()

    def __init__(self, model: Model | Restored, device: str | Device, options: Options) -> None:
        self.inputs, self.outputs = model.inputs, model.outputs
        self._device = DEVICES[device]() if isinstance(device, str) else device
        self._options, self._specializer = options, model.specializer
        self._specialized: OrderedDict[SpecializationKey, Variant] = OrderedDict()
        self._lock = threading.RLock()
        self._compilations, self._calls = 0, count(model.calls)
        self._unused_calls: deque[int] = deque()
        if model.variables and not isinstance(model, Restored):
            self._model, self._is_on_ranks = model, device == "hetr"
        self._variables = [self._device.allocate(first.shape, first.dtype) for first in model.variables]
        self._first_values = model.variables
        self._rewind()
        self._general: Variant | None = None
        self._latest: tuple[Runner, Mapping[str, int]] | None = None
        if isinstance(general := model.general, NeedsInputs):
            debug(Debug.TIMES, lambda: f"compiling at the first call, because {general}")
            return
        if isinstance(general, Variant):
            self._general, self._compilations = general, 1
        else:
            self._general = Variant.of(general)
        self._latest = self._compile(self._general), dict.fromkeys(self._general.guards.sources, 1)

    def __call__(self, /, *positional: Any, **named: Any) -> tuple[Any, ...]:
        if not self._variables:
            return self._call(positional, named)
        with forks_deferred(), self._lock:
            return self._call(positional, named)

    def _call(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        inputs = arrange(self.inputs, positional, named, self._device.adopt)
        outcome = self._run(self._general, inputs) if self._general else None
        if isinstance(outcome, tuple):
            return outcome
        for variant in self._variants(inputs, outcome):
            if isinstance(outcome := self._run(variant, tensors(inputs)), tuple):
                return outcome
        assert outcome is not None
        try:
            raise outcome
        finally:
            del outcome  # Its traceback holds this frame, and the cycle would hold the inputs.

    def _rewind(self) -> None:
        for memory, first in zip(self._variables, self._first_values, strict=True):
            self._device.write(memory, first)

    def _example_inputs(self) -> dict[str, Any]:
        return {}

    @property
    def stats(self) -> Stats:
        """Kernels, memory and compilations. Before the first call, a free length counts as 1."""
        runner, lengths = self._latest or (None, {})
        return replace(runner.stats(lengths) if runner else Stats(), compilations=self._compilations)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model that has variables to a `.ngraph` file, as its calls have left them."""
        if (model := self._model) is None:
            raise NGraphError(
                "this executable has no variables, and has let go of its IR; save its model with "
                "ng.load(source).save(path)"
            )
        with forks_deferred(), self._lock:
            values = list(map(self._device.read, self._variables))
            self._unused_calls.append(calls := self._next_call())
        if self._is_on_ranks:
            from ngraph.runtime.mpi.job import job

            job().from_first("saves a model", lambda: model.save_with_state(path, values, calls))
        else:
            model.save_with_state(path, values, calls)

    def __reduce__(self) -> NoReturn:
        raise NGraphError(
            "an executable cannot be pickled or copied. Give each process the model's path to ng.compile, "
            "which the cache makes quick; or compile before a fork, and keep the executable in a global"
        )

    def __repr__(self) -> str:
        return f"<Executable ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"

    def _run(self, variant: Variant, arrays: list[Any]) -> tuple[Any, ...] | ArgumentError:
        """The results, or else why the program is not for inputs of these lengths."""
        try:
            lengths = variant.guards.bind(arrays)
            if (runner := variant.code) is None:
                variant.guards.check(lengths)
                runner = self._compile(variant)
        except ArgumentError as mismatch:
            return mismatch.with_traceback(None)
        try:
            results = (
                self._run_counted(runner, arrays, lengths)
                if variant.counts_calls
                else runner.run(arrays, lengths)
            )
        except CheckFailed as error:
            if variant.guards.is_at_fault(lengths):
                return variant.guards.explained(str(error), lengths)
            raise variant.guards.explained(str(error), lengths) from None
        except MemoryError as error:
            raise shortage("to run the model on inputs of this size", error) from None
        self._latest = runner, lengths
        return tuple(results) if variant.nesting is None else _nested(iter(results), variant.nesting)

    def _run_counted(self, runner: Runner, arrays: list[Any], lengths: Mapping[str, int]) -> Sequence[Any]:
        number = self._next_call()
        try:
            return runner.run([*arrays, np.array(number, np.uint64)], lengths)
        except BaseException:
            self._unused_calls.append(number)  # A failed call leaves the random series where it was.
            raise

    def _next_call(self) -> int:
        try:
            return self._unused_calls.pop()
        except IndexError:
            return next(self._calls)

    def _variants(self, inputs: Sequence[Any], mismatch: ArgumentError | None) -> Iterator[Variant]:
        if self._specializer is None:
            return
        cache = self._specialized
        programs = self._specializer.programs(inputs, cache.__contains__, skip_declared=mismatch is not None)
        while True:
            with forks_deferred(), self._lock, self._specializer.lock:
                if (found := next(programs, None)) is None:
                    return
                case, program = found
                if program is not None:
                    if mismatch:
                        debug(Debug.TIMES, lambda: f"specialising, because {mismatch}")
                    cache[case] = Variant.of(program)
                    if len(cache) > MAX_SPECIALIZATIONS:
                        cache.popitem(last=False)
                cache.move_to_end(case)
                variant = cache[case]
            yield variant

    def _compile(self, variant: Variant) -> Runner:
        with forks_deferred(), self._lock:
            if variant.code is None:
                assert variant.program is not None
                program = replace(variant.program, state=self._variables or variant.program.state)
                try:
                    with collection_paused(), showing_progress():
                        variant.code = self._device.compile(program, self._options)
                except MemoryError as error:
                    raise shortage("to prepare the model's constants", error) from None
                variant.program = None
                self._compilations += 1
            return variant.code


def _nested(results: Iterator[Any], nesting: Sequence[int | bool]) -> tuple[Any, ...]:
    return tuple(
        next(results) if n is True else None if n is False else [next(results) for _ in range(n)]
        for n in nesting
    )
