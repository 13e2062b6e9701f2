"""A compiled model, which checks a call's inputs, picks the program that fits them, and runs it."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import Cached, Device, Options, Runner, Stats
from ngraph.runtime.results import Results
from ngraph.runtime.shape_guards import ShapeGuards
from ngraph.runtime.signature import CallingConvention, TensorSpec, mark_written, writable_view
from ngraph.runtime.specialization import (
    MAX_SPECIALIZATIONS,
    SpecializationCache,
    SpecializationKey,
    Specializer,
    flatten_inputs,
)
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError, CheckFailed, NeedsInputs, NGraphError
from ngraph.support.gc_pause import collection_paused
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.memory_limit import out_of_memory
from ngraph.support.progress import showing_progress
from ngraph.support.settings import Debug, debug

if TYPE_CHECKING:
    from ngraph.dialects.functions import WrittenInput
    from ngraph.runtime.model import Model
    from ngraph.runtime.program import Program


@dataclass
class Variant:
    """One of an executable's programs, general or specialized, with all that is needed to call it.

    The general program serves the inputs as the model declares them. A specialized one assumes more of them,
    such as their lengths.

    It is compiled when inputs first fit it. Then `code` is set, and `program` is dropped to free its IR and
    its weights.
    """

    guards: ShapeGuards
    nesting: Sequence[int | bool] | None
    """The grouping of the program's results into the model's outputs, or None if each is one tensor."""
    takes_call_number: bool
    """Whether the program takes the call's number after its inputs, to seed its random numbers."""
    code: Runner | None = None
    program: Program | None = None

    @staticmethod
    def of(program: Program) -> Variant:
        return Variant(program.shape_guards(), program.nesting, program.takes_call_number, program=program)


@dataclass(frozen=True)
class RestoredModel:
    """A stand-in for a `Model`, with the same fields, whose general program comes compiled from the cache."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    general: Variant
    specializer: Specializer | None
    variables: Sequence[Array] = ()
    calls: int = 0
    written_inputs: Sequence[WrittenInput] = ()

    @property
    def convention(self) -> CallingConvention:
        return CallingConvention(self.inputs)


class Executable:
    """A compiled model. Call it with arrays, by position or by name, and it returns a tuple of new arrays.

    `ng.compile` makes one. Many threads may call it at once.
    """

    inputs: tuple[TensorSpec, ...]
    """The name, dtype and shape of each input, in the order in which a call takes them."""
    outputs: tuple[TensorSpec, ...]
    """The name, dtype and shape of each output, in the order in which a call returns them."""
    _model: Model | None = None
    """The model, which is kept only if it has variables, to be saved with their later values."""
    _variables: Sequence[Array] = ()
    """The memory of the variables, on the device."""

    def __init__(self, model: Model | RestoredModel, device: str | Device, options: Options) -> None:
        self.inputs = model.inputs
        self.outputs = model.outputs[: len(model.outputs) - len(model.written_inputs)]
        self._output_positions = {spec.name: position for position, spec in enumerate(self.outputs)}
        self._written_inputs = model.written_inputs
        self._convention = model.convention
        self._device = DEVICES[device]() if isinstance(device, str) else device
        self._options = options
        self._specializer = model.specializer
        self._specialized = SpecializationCache[SpecializationKey, Variant](MAX_SPECIALIZATIONS)
        self._lock = threading.RLock()
        self._compilations = 0

        # A program that draws random numbers takes the call's number as an argument.
        self._call_numbers = count(model.calls)
        self._unused_calls: deque[int] = deque()
        """Call numbers that were taken and given back, which later calls use first."""

        if model.variables and not isinstance(model, RestoredModel):
            self._model = model
        self._is_on_ranks = device == "hetr"
        """Whether every rank of an MPI job runs this executable. If so, only the first writes files."""
        self._initial_values = model.variables
        self._variables = [self._device.allocate(value.shape, value.dtype) for value in model.variables]
        self._reset_variables()

        self._general: Variant | None = None
        self._latest_call: tuple[Runner, Mapping[str, int]] | None = None
        """The runner and the lengths that `stats` describes."""
        general = model.general
        # The model cannot be imported until more is known of its inputs, so it has no general program.
        if isinstance(general, NeedsInputs):
            debug(Debug.TIMES, lambda: f"compiling at the first call, because {general}")
            return
        if isinstance(general, Variant):
            self._general = general
            self._compilations = 1  # An executable from the cache has the same stats as a new one.
        else:
            self._general = Variant.of(general)
        runner = self._compile(self._general)
        # Until there has been a call, `stats` takes each dynamic dimension to be 1.
        self._latest_call = runner, dict.fromkeys(self._general.guards.sources, 1)

    def __call__(self, /, *positional: Any, **named: Any) -> Results:
        """Run the model on inputs given by position, by name or in one dict, and return its outputs."""
        if not self._variables:
            return Results._of(self._call(positional, named), self._output_positions)
        with forks_deferred(), self._lock:  # Calls that share variables take turns.
            return Results._of(self._call(positional, named), self._output_positions)

    def _call(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """Run the model, and copy the new value of any input that it writes into the caller's array."""
        adopt = self._device.adopt
        given = self._convention.match(positional, named)
        inputs = self._convention.convert(given, adopt)
        if not self._written_inputs:
            return self._run(inputs)
        targets = [writable_view(self.inputs, given, *written, adopt) for written in self._written_inputs]
        results = self._run(inputs)
        for written, target, values in zip(
            self._written_inputs, targets, results[len(self.outputs) :], strict=True
        ):
            target[...] = values
            mark_written(given[written.position])
        return results[: len(self.outputs)]

    def _run(self, inputs: list[Any]) -> tuple[Any, ...]:
        """Run the most general program that accepts the inputs, or raise the last program's mismatch."""
        outcome = self._try_run(self._general, inputs) if self._general else None
        if isinstance(outcome, tuple):
            return outcome
        for variant in self._specialized_variants(inputs, outcome):
            outcome = self._try_run(variant, flatten_inputs(inputs))
            if isinstance(outcome, tuple):
                return outcome
        assert outcome is not None
        try:
            raise outcome
        finally:
            del outcome  # The error's traceback holds this frame, and that cycle would hold the inputs.

    def _reset_variables(self) -> None:
        """Reset the variables to their initial values."""
        for memory, value in zip(self._variables, self._initial_values, strict=True):
            self._device.write(memory, value)

    @property
    def stats(self) -> Stats:
        """The kernels, memory and compilations. Before the first call, a dynamic dimension counts as 1."""
        if self._latest_call is None:
            return Stats(compilations=self._compilations)
        runner, lengths = self._latest_call
        return replace(runner.stats(lengths), compilations=self._compilations)

    @property
    def _cached(self) -> Cached:
        """What the cache supplied of the latest call's program."""
        return getattr(self._latest_call[0], "cached", "nothing") if self._latest_call else "nothing"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model that has variables to a `.ngraph` file, as its calls have left them."""
        model = self._model
        if model is None:
            raise NGraphError(
                "this executable has no variables, and has let go of its IR; save its model with "
                "ng.load(source).save(path)"
            )
        with forks_deferred(), self._lock:
            values = [self._device.read(memory) for memory in self._variables]
            # The next call's number can be read only by taking it, so it is given straight back.
            next_call = self._take_call_number()
            self._unused_calls.append(next_call)
        if self._is_on_ranks:
            from ngraph.runtime.mpi.job import job

            job().run_on_first_rank("saves a model", lambda: model.save_with_state(path, values, next_call))
        else:
            model.save_with_state(path, values, next_call)

    def __reduce__(self) -> NoReturn:
        raise NGraphError(
            "an executable cannot be pickled or copied. Give each process the model's path to ng.compile, "
            "which the cache makes quick; or compile before a fork, and keep the executable in a global"
        )

    def __repr__(self) -> str:
        return f"<Executable ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"

    def _try_run(self, variant: Variant, arrays: list[Any]) -> tuple[Any, ...] | ArgumentError:
        """Return a variant's results, or return an error if its shape guards reject the inputs.

        Any other error is raised, since no other variant would fare better.
        """
        try:
            lengths = variant.guards.bind(arrays)
            runner = variant.code
            if runner is None:
                variant.guards.check(lengths)
                runner = self._compile(variant)
        except ArgumentError as mismatch:
            # The traceback's frames would keep the inputs alive.
            return mismatch.with_traceback(None)
        try:
            if variant.takes_call_number:
                results = self._run_with_call_number(runner, arrays, lengths)
            else:
                results = runner.run(arrays, lengths)
        except CheckFailed as error:
            # If the inputs' shapes are at fault, and not their values, another variant may accept them.
            if variant.guards.are_violated(lengths):
                return variant.guards.explained(str(error), lengths)
            raise variant.guards.explained(str(error), lengths) from None
        except MemoryError as error:
            raise out_of_memory("to run the model on inputs of this size", error) from None
        self._latest_call = runner, lengths
        return tuple(results) if variant.nesting is None else _regroup(results, variant.nesting)

    def _run_with_call_number(
        self, runner: Runner, arrays: list[Any], lengths: Mapping[str, int]
    ) -> Sequence[Any]:
        number = self._take_call_number()
        try:
            return runner.run([*arrays, np.array(number, np.uint64)], lengths)
        except BaseException:
            self._unused_calls.append(number)  # A failed call leaves the random series where it was.
            raise

    def _take_call_number(self) -> int:
        try:
            return self._unused_calls.pop()
        except IndexError:
            return next(self._call_numbers)

    def _specialized_variants(
        self, inputs: Sequence[Any], mismatch: ArgumentError | None
    ) -> Iterator[Variant]:
        """Yield ever more specialized variants for some inputs, importing those that are not cached.

        `mismatch` is the reason why the general program rejected the inputs, or None if there is no such
        program.
        """
        if self._specializer is None:
            return
        cache = self._specialized
        programs = self._specializer.programs(inputs, cache.__contains__, skip_declared=mismatch is not None)
        while True:
            # The locks are released before each yield, so that calls can run side by side.
            with forks_deferred(), self._lock, self._specializer.lock:
                found = next(programs, None)
                if found is None:
                    return
                key, program = found
                if program is not None:
                    if mismatch:
                        debug(Debug.TIMES, lambda: f"specialising, because {mismatch}")
                    cache.add(key, Variant.of(program))
                variant = cache.get(key)
            assert variant is not None
            yield variant

    def _compile(self, variant: Variant) -> Runner:
        """Return a variant's runner, compiling it unless that has been done."""
        with forks_deferred(), self._lock:
            if variant.code is None:
                assert variant.program is not None
                # A model's variables were allocated by this executable. If it has none, the program keeps any
                # memory that it came with.
                program = replace(variant.program, state=self._variables or variant.program.state)
                try:
                    with collection_paused(), showing_progress():
                        variant.code = self._device.compile(program, self._options)
                except MemoryError as error:
                    raise out_of_memory("to prepare the model's constants", error) from None
                variant.program = None
                self._compilations += 1
            return variant.code


def _regroup(results: Sequence[Any], nesting: Sequence[int | bool]) -> tuple[Any, ...]:
    """Group a program's flat results into the model's outputs, as `Program.nesting` describes them."""
    remaining = iter(results)
    outputs = []
    for entry in nesting:
        if isinstance(entry, bool):
            outputs.append(next(remaining) if entry else None)
        else:
            outputs.append([next(remaining) for _ in range(entry)])
    return tuple(outputs)
