"""Computations: a `Computation` says what a graph is to compute, and a `Compiled` is the callable result."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ngraph.dialects.text.io import to_text
from ngraph.frontends.graph.assertions import restore_assertion_message
from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.leaves import Tensor, as_op
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, in_creation_order
from ngraph.frontends.graph.printing import Printer
from ngraph.graph_passes import GraphPasses
from ngraph.runtime.devices import Stats
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.snapshots import snapshot
from ngraph.support.dtypes import Array
from ngraph.support.errors import CheckFailed, NGraphError
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.memory_limit import allocating
from ngraph.support.printing import listener
from ngraph.transformer_state import TransformerState, written_state


class Computation:
    """The results of a graph, and the parameters that a call gives values to. No device is chosen yet."""

    def __init__(self, results: Any, parameters: Iterable[Op]) -> None:
        self.returns = results
        """The results, as they were given."""
        self.parameters = _checked_parameters(parameters)
        """The tensors that a call gives values to, in order."""
        if isinstance(results, Mapping):
            raise user_error("results are an op, or a sequence or a set of ops; a set gives a dict")
        self._results: Sequence[Op | None]
        self._container: type | None
        """The type that a call returns its values in, or None for one bare value."""
        if isinstance(results, Set):
            self._results = in_creation_order(map(as_op, results))
            self._container = dict
        else:
            is_sequence = isinstance(results, Iterable) and not isinstance(results, np.ndarray)
            given = results if is_sequence else [results]
            self._results = [None if op is None else as_op(op) for op in given]
            self._container = tuple if is_sequence else None
        for op in self._roots:
            op._check_in_scope()

    @property
    def _roots(self) -> list[Op]:
        """The ops to run, which are the results other than None."""
        return [op for op in self._results if op is not None]

    def _package(self, arrays: Sequence[Array]) -> Any:
        """Arrange a call's arrays as the results were given, with None for each result without a value."""
        if self._container is None:
            return arrays[0] if arrays else None
        values: Sequence[Array | None] = arrays
        # The program returns no array for None, nor for an op without a value.
        if len(arrays) != len(self._results):
            remaining = iter(arrays)
            values = [next(remaining) if _has_value(op) else None for op in self._results]
        if self._container is dict:
            return dict(zip(self._results, values, strict=True))
        return tuple(values)


def _checked_parameters(parameters: Iterable[Op]) -> tuple[Tensor, ...]:
    checked: dict[Tensor, None] = {}
    for parameter in parameters:
        if not isinstance(parameter, Tensor) or parameter._kind == "temporary":
            raise user_error(
                f"a parameter is a placeholder, a variable or a persistent tensor, not {parameter!r}"
            )
        if parameter in checked:
            raise user_error(f"{parameter._described()} is a parameter twice")
        checked[parameter] = None
    return tuple(checked)


def _has_value(result: Op | None) -> bool:
    return result is not None and result._has_value


def computation(results: Any, *parameters: Op) -> Computation:
    """Return a `Computation` that any transformer can compile with `add_computation`.

    The arguments are those of `Transformer.computation`.
    """
    return Computation(results, parameters)


def _compile(
    state: TransformerState, passes: GraphPasses, program: Program, with_observers: bool
) -> Executable:
    """Run the user's passes on a program, and compile it. Observers are passes that only look at it."""
    passes.run(state, program, with_observers)
    return Executable(Model(program), state.device, state.options)


class ShortBatchVariant:
    """A computation's second program, whose batch is dynamic, for the short batch at the end of a dataset.

    It is captured at once, since the graph's axes may be given other lengths later. It is compiled when a
    short batch first comes. If the data is known to have one, it serves whole batches too.
    """

    def __init__(
        self,
        state: TransformerState,
        passes: GraphPasses,
        source: Computation,
        printer: Printer | None,
        batch: Axis,
    ) -> None:
        self._state = state
        self._passes = passes
        self._full_length = batch.length or 0
        self._batch_positions = [p.axes.index(batch) if batch in p.axes else None for p in source.parameters]
        """The position of the batch axis in each parameter that has it."""
        self._executable: Executable | None = None
        self._program: Program | NGraphError
        """The program, or the error that says why the graph needs a static batch."""
        try:
            # `_made_dynamic` unsets the batch's length, under a lock that any thread needs to read a length.
            # A holder of the state's lock may go on to read one, so the other order could deadlock.
            with state.lock, batch._made_dynamic():
                self._program = state.capture(source._roots, source.parameters, printer).program
        except NGraphError as error:
            self._program = error

    def is_needed_for(self, values: Sequence[Any]) -> bool:
        """Tell whether a call's values make a short batch, going by the first that has the batch axis."""
        for value, position in zip(values, self._batch_positions, strict=False):
            if position is not None:
                with suppress(ValueError, IndexError):  # The call itself reports a value of the wrong rank.
                    return bool(np.shape(value)[position] < self._full_length)
        return False

    @property
    def is_possible(self) -> bool:
        return not isinstance(self._program, NGraphError)

    def executable(self) -> Executable:
        with self._state.locked():
            if isinstance(self._program, NGraphError):
                raise user_error(
                    f"this computation needs whole batches of {self._full_length}: {self._program}"
                )
            if self._executable is None:
                # The observers have already seen this computation, as its program for whole batches.
                self._executable = _compile(self._state, self._passes, self._program, with_observers=False)
            return self._executable

    def final_program(self) -> Program | None:
        """Return the program as the user's passes leave it, or None if the graph needs a static batch."""
        if isinstance(self._program, NGraphError):
            return None
        if self._passes.has_rewrites:
            self.executable()  # Compiling applies the passes to the program in place, and only once.
        return self._program


class Compiled:
    """A compiled computation. `str()` gives its IR."""

    def __init__(self, state: TransformerState, passes: GraphPasses, source: Computation) -> None:
        self._state = state
        self._source = source
        self._printer = passes.new_printer()
        captured = state.capture(source._roots, source.parameters, self._printer)
        self._program = captured.program
        self._is_random = captured.is_random
        self._short_batch: ShortBatchVariant | None = None
        parameter_axes = [axis for parameter in source.parameters for axis in parameter.axes]
        # Only neon's `ax.N` allows a short batch. If it has no length, the program takes any batch already.
        batch = next((axis for axis in parameter_axes if axis._allows_short_batch), None)
        if batch is not None and batch.length:
            self._short_batch = ShortBatchVariant(state, passes, source, self._printer, batch)
        self._code: Executable | Stats
        """The executable, or only its statistics once the transformer is closed."""
        gets_short_batches = any(parameter._gets_short_batches for parameter in source.parameters)
        if gets_short_batches and self._short_batch and self._short_batch.is_possible:
            passes.run(state, self._program, with_observers=True)
            self._code = self._short_batch.executable()
        else:
            self._code = _compile(state, passes, self._program, with_observers=True)

    def __call__(self, *values: Any, feed_dict: Mapping[Op, Any] | None = None) -> Any:
        """Run the computation, and return new arrays in the form in which its results were given.

        values: a value for each parameter, in order.
        feed_dict: the values of the remaining parameters, by op.
        """
        if feed_dict is not None:
            values = self._all_values(values, feed_dict)
        # A program without persistent tensors shares nothing, so its calls need no lock.
        if not self._program.state:
            return self._run(values)
        state = self._state
        with forks_deferred(), state.lock:
            self._prepare_state()
            results = self._run(values)
            # Some variables had no initial value. Those that this call has written may now be read.
            if state.unassigned:
                state.unassigned.mark_written(written_state(self._program))
            return results

    def _all_values(self, values: tuple[Any, ...], feed_dict: Mapping[Op, Any]) -> tuple[Any, ...]:
        """Return a value for each parameter: the positional ones, and then those in `feed_dict`."""
        if not isinstance(feed_dict, Mapping):
            raise user_error(
                f"feed_dict must be a dict from parameters to values, not a {type(feed_dict).__name__}"
            )
        for parameter in self._source.parameters[: len(values)]:
            if parameter in feed_dict:
                raise user_error(
                    f"the parameter {parameter._described()} is given both by position and in feed_dict"
                )
        remaining = self._source.parameters[len(values) :]
        for parameter in remaining:
            if parameter not in feed_dict:
                raise user_error(f"the parameter {parameter._described()} has no value in feed_dict")
        return (*values, *(feed_dict[parameter] for parameter in remaining))

    def _prepare_state(self) -> None:
        """Make the transformer's tensors ready for the next call. The caller holds the lock."""
        if self._is_random:
            # This restarts the random counter if `ng.seed` has been called.
            self._state.follow_seed()
        self._state.unassigned.check_reads_of(self._program)

    def _run(self, values: tuple[Any, ...]) -> Any:
        """Call the executable that fits the batch, with its prints routed to their passes."""
        # Each is read only once, since another thread may close the transformer.
        short_batch = self._short_batch
        executable = self._code
        if isinstance(executable, Stats):
            raise user_error("this computation's transformer is closed")
        if short_batch and short_batch.is_needed_for(values):
            executable = short_batch.executable()
        if self._printer is None:
            return self._execute(executable, values)
        self._printer.warn_of_unmatched()
        token = listener.set(self._printer.write)
        try:
            return self._execute(executable, values)
        finally:
            listener.reset(token)

    def _execute(self, executable: Executable, values: tuple[Any, ...]) -> Any:
        try:
            return self._source._package(executable._call(values, {}))
        except CheckFailed as failure:
            # A graph's assertions are compiled as bounds checks, whose wording would mislead.
            failure.args = (restore_assertion_message(str(failure)),)
            raise

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.ngraph` file with the variables' present values, from which `ng.compile` can go on."""
        input_names = _stable_names(self._source.parameters, "input")
        output_names = _stable_names(self._source._results, "output")
        self._save_with_names(path, input_names, output_names)

    def _save_with_names(
        self, path: str | os.PathLike[str], input_names: Sequence[str], output_names: Sequence[str]
    ) -> None:
        state = self._state
        program = self._program
        if state.is_closed:
            raise user_error("this computation's transformer is closed, and its state is gone")
        with state.locked(), allocating(0, f"to write {path}"):
            self._prepare_state()
            values = state.read_state_of(program)
            trains = any(tensor._kind == "variable" for tensor in state.tensors_written_by(program))
        dynamic_program = self._short_batch.final_program() if self._short_batch else None
        outputs = [
            (name, _has_value(op)) for name, op in zip(output_names, self._source._results, strict=True)
        ]

        def write() -> None:
            snapshot(program, dynamic_program, values, input_names, outputs, trains).save(path)

        state.on_first_rank("saves a computation", write)

    @property
    def stats(self) -> Stats:
        """The kernels and the memory that one call takes."""
        code = self._code
        return code if isinstance(code, Stats) else code.stats

    def _release(self) -> None:
        """Drop the code and the memory, when the transformer is closed. The IR and the statistics remain."""
        self._code = self.stats
        self._short_batch = None
        self._program = replace(self._program, state=(), weights={})

    def __repr__(self) -> str:
        return "<a compiled computation>"

    def __str__(self) -> str:
        return to_text(self._program.module)


def _stable_names(ops: Iterable[Op | None], prefix: str) -> list[str]:
    """Return the ops' names, with a numbered prefix in place of any default name, which varies by process."""
    return [
        str(op.name) if op is not None and op._is_named else f"{prefix}{position}"
        for position, op in enumerate(ops)
    ]
