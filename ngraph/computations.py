"""Computations: what is asked of a transformer, and what it gives back to be called."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ngraph.dialects.functions import updates
from ngraph.dialects.text.io import to_text
from ngraph.frontends.graph.assertions import reworded
from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.leaves import Tensor, as_op
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.printing import Prints, PrintValues
from ngraph.frontends.graph.randomness import Seed
from ngraph.runtime.devices import Stats
from ngraph.runtime.executable import Executable
from ngraph.runtime.program import Program
from ngraph.runtime.snapshots import snapshot
from ngraph.support.dtypes import Array
from ngraph.support.errors import CheckFailed, NGraphError
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.platform.memory_limit import allocating
from ngraph.support.printing import listener

if TYPE_CHECKING:
    from ngraph.transformers import Transformer


class Computation:
    """Results, and the parameters that a call gives values to. No device is chosen yet."""

    def __init__(self, results: Any, parameters: Iterable[Op]) -> None:
        self.returns, self.parameters = results, tuple(parameters)
        seen: set[Op] = set()
        for p in self.parameters:
            if not isinstance(p, Tensor) or p._kind == "temporary":
                raise user_error(
                    f"a parameter is a placeholder, a variable or a persistent tensor, not {p!r}"
                )
            if p in seen:
                raise user_error(f"{p._described()} is a parameter twice")
            seen.add(p)
        if isinstance(results, Mapping):
            raise user_error("results are an op, or a sequence or a set of ops; a set gives a dict")
        if isinstance(results, Set):
            listed = sorted(map(as_op, results), key=lambda op: op._number)
        else:
            is_sequence = isinstance(results, Iterable) and not isinstance(results, np.ndarray)
            listed = [op if op is None else as_op(op) for op in (results if is_sequence else [results])]  # type: ignore[misc]
        self._listed: list[Op | None] = list(listed)
        self._form = dict if isinstance(results, Set) else tuple if is_sequence else None
        for op in self._listed:
            if op is not None:
                op._check_visible()

    def _packaged(self, arrays: tuple[Array, ...]) -> Any:
        if self._form is None:
            return arrays[0] if arrays else None
        if len(arrays) != len(self._listed):
            given = iter(arrays)
            arrays = tuple(next(given) if op is not None and op._has_value else None for op in self._listed)  # type: ignore[misc]
        return arrays if self._form is tuple else dict(zip(self._listed, arrays, strict=True))


def computation(results: Any, *parameters: Op) -> Computation:
    """For `Transformer.add_computation`."""
    return Computation(results, parameters)


class ShortBatch:
    """A computation with its batch length left free. It is compiled when a short batch first comes.

    It is captured at once, since the graph's axes may be given other lengths later.
    """

    def __init__(
        self, transformer: Transformer, source: Computation, prints: Prints | None, batch: Axis
    ) -> None:
        self._transformer, self._usual = transformer, batch.length or 0
        self._places = [p.axes.index(batch) if batch in p.axes else None for p in source.parameters]
        self._code: Program | Executable | NGraphError
        try:
            with transformer._lock, batch._freed():  # In this order, since the first's holders read lengths.
                self._code, _ = transformer._capture(source, prints)
        except NGraphError as obstacle:
            self._code = obstacle
        self._program = self._code if isinstance(self._code, Program) else None

    def program(self) -> Program | None:
        """As it would run, if it can."""
        if self._program and self._transformer._rewrites:
            self.executable()  # Which applies the user's passes to it, once.
        return self._program

    def came(self, values: tuple[Any, ...]) -> bool:
        pairs = zip(values, self._places, strict=False)
        for value, place in ((value, place) for value, place in pairs if place is not None):
            with suppress(ValueError, IndexError):  # It is no array of that rank.
                return bool(np.shape(value)[place] < self._usual)
        return False

    def executable(self) -> Executable:
        with forks_deferred(), self._transformer._lock:
            if isinstance(self._code, NGraphError):
                raise user_error(f"this computation needs whole batches of {self._usual}: {self._code}")
            if isinstance(self._code, Program):
                self._code = self._transformer._executable(self._code)
            return self._code


class Compiled:
    """Call it with a value for each parameter, by position or in `feed_dict`. `str()` gives its IR."""

    def __init__(self, transformer: Transformer, source: Computation) -> None:
        self._transformer, self._source = transformer, source
        choosers = [each for each in transformer._passes if isinstance(each, PrintValues)]
        self._prints = prints = Prints(choosers) if choosers else None
        program, self._is_random = transformer._capture(source, prints)
        batch = next((a for p in source.parameters for a in p.axes if a._may_fall_short), None)
        self._short = ShortBatch(transformer, source, prints, batch) if batch and batch.length else None
        self._program = program
        self._code: Executable | Stats = transformer._executable(program, is_viewed=True)
        """Once its transformer is closed, only the figures are left."""

    def __call__(self, *values: Any, feed_dict: Mapping[Op, Any] | None = None) -> Any:
        transformer = self._transformer
        if feed_dict is not None:
            values = self._fed(values, feed_dict)
        if not self._program.state:
            return self._run(values)
        with forks_deferred(), transformer._lock:
            if self._is_random and transformer._seed is not Seed.current:
                transformer._reseed()
            transformer._unassigned.check_reads_of(self._program)
            results = self._run(values)
            transformer._unassigned.mark_writes_of(self._program)
            return results

    def _run(self, values: tuple[Any, ...]) -> Any:
        short, executable = self._short, self._code
        if isinstance(executable, Stats):
            raise user_error("this computation's transformer is closed")
        if short and short.came(values):
            executable = short.executable()
        if self._prints is None:
            return self._results(executable, values)
        self._prints.warn_of_unmatched()
        outer = listener.set(self._prints.write)
        try:
            return self._results(executable, values)
        finally:
            listener.reset(outer)

    def _results(self, executable: Executable, values: tuple[Any, ...]) -> Any:
        try:
            return self._source._packaged(executable._call(values, {}))
        except CheckFailed as failure:
            failure.args = (reworded(str(failure)),)
            raise

    def _fed(self, values: tuple[Any, ...], feed_dict: Mapping[Op, Any]) -> tuple[Any, ...]:
        if not isinstance(feed_dict, Mapping):
            raise user_error(
                f"feed_dict must be a dict from parameters to values, not a {type(feed_dict).__name__}"
            )
        rest = self._source.parameters[len(values) :]
        for position, parameter in enumerate(self._source.parameters):
            is_due = position >= len(values)
            if (parameter in feed_dict) != is_due:
                problem = (
                    "has no value in feed_dict" if is_due else "is given both by position and in feed_dict"
                )
                raise user_error(f"the parameter {parameter._described()} {problem}")
        return (*values, *(feed_dict[parameter] for parameter in rest))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.ngraph` file, with the variables' present values, from which `ng.compile` goes on."""
        source = self._source
        self._save(path, _names(source.parameters, "input"), _names(source._listed, "output"))

    def _save(self, path: str | os.PathLike[str], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        transformer, program = self._transformer, self._program
        if transformer._is_closed:
            raise user_error("this computation's transformer is closed, and its state is gone")
        with forks_deferred(), transformer._lock, allocating(0, f"to write {path}"):
            if self._is_random and transformer._seed is not Seed.current:
                transformer._reseed()  # As the next call would.
            transformer._unassigned.check_reads_of(program)
            values = list(map(transformer._device.read, program.state))  # Every rank gives its part.
            trainable = {id(memory) for op, memory in transformer._memory.items() if op._kind == "variable"}
        written = [program.state[i - len(inputs)] for i in updates(program.function) if i is not None]
        trains = not trainable.isdisjoint(map(id, written))
        free = self._short.program() if self._short else None
        have_values = [op is not None and op._has_value for op in self._source._listed]
        results = list(zip(outputs, have_values, strict=True))
        transformer._from_first_rank(
            "saves a computation", lambda: snapshot(program, free, values, inputs, results, trains).save(path)
        )

    @property
    def stats(self) -> Stats:
        """What one call costs."""
        return code if isinstance(code := self._code, Stats) else code.stats

    def _release(self) -> None:
        self._code, self._short, self._program = (
            self.stats,
            None,
            replace(self._program, state=(), weights={}),
        )

    def __repr__(self) -> str:
        return "<a compiled computation>"

    def __str__(self) -> str:
        return to_text(self._program.module)


def _names(ops: Iterable[Op | None], prefix: str) -> list[str]:
    """The number in an unnamed op's name depends on what else the process has built."""
    return [
        f"{prefix}{position}" if op is None or not op._is_named else str(op.name)
        for position, op in enumerate(ops)
    ]
