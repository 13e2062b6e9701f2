"""Tracing a NaN in a function's results back to the op that made it.

The function runs with a shadow array beside each float value. For every NaN and infinity in the value, the
shadow holds a mark, which is the number of its origin. Each element has its own mark, so a NaN that is
discarded on the way is never blamed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, Region, SSAValue

from ngraph.backends.reference.interpreter import Call, Interpreter
from ngraph.dialects import tensor_axes as axes
from ngraph.support.dtypes import Array, kind_of

_Test = Callable[[Array], Array]
"""Either `np.isnan` or `np.isinf`."""


class Origin(NamedTuple):
    """The place where a NaN or an infinity first appeared."""

    value: SSAValue
    """An input, or the result of an op that did not just pass the NaN or the infinity on."""
    infinity: Origin | None = None
    """The origin of the infinity that a NaN was made from, if it was."""


def find_nan_origin(
    interpreter: Interpreter, inputs: Sequence[Array], lengths: Mapping[str, int]
) -> Origin | None:
    """Return the earliest origin of any NaN that reaches a result, or None if no result has a NaN."""
    tracer = _Tracer(interpreter, lengths)
    body = interpreter.function.body
    with np.errstate(all="ignore"):
        shadows = [tracer.shadow_of(arg, x) for arg, x in zip(body.block.args, inputs, strict=True)]
        tracer.run_region(body, inputs, shadows)
        *_, terminator = body.ops
        marks = tracer.marks_in(terminator.operands, np.isnan)
    return tracer.origins[marks[0]] if marks else None


def _is_float(values: Array) -> bool:
    return kind_of(values.dtype) == "f"


def _marks(shadow: Array) -> Array:
    """Return a shadow's bits as integers. It has its value's dtype, so that a loop can carry and stack it."""
    return shadow.view(f"u{shadow.itemsize}")


class _Tracer:
    """One run of a function, with a shadow for each value."""

    def __init__(self, interpreter: Interpreter, lengths: Mapping[str, int]) -> None:
        self._call = Call(interpreter, lengths)
        self._dead_after = interpreter.dead_after
        self._values = self._call.values
        self._shadows: dict[SSAValue, Array] = {}
        self._known_marks: dict[tuple[Origin, _Test], int] = {}
        self.origins: list[Origin] = []
        """The origin that each mark stands for, in order of appearance."""

    def run_region(
        self, region: Region, arguments: Sequence[Array], shadows: Sequence[Array]
    ) -> Sequence[Array]:
        """Run a region, and return the shadows of its results."""
        self._define(region.block.args, arguments, shadows)
        *ops, terminator = region.ops
        for op in ops:
            operands = [self._values[x] for x in op.operands]
            if isinstance(op, axes.ControlOp):
                self._run_control(op, operands)
            else:
                results = self._call.results(op, operands)
                result_shadows = [self.shadow_of(x, y) for x, y in zip(op.results, results, strict=True)]
                self._define(op.results, results, result_shadows)
            for value in self._dead_after.get(op, ()):
                del self._values[value]
                del self._shadows[value]
        return [self._shadows[x] for x in terminator.operands]

    def _define(self, defined: Sequence[SSAValue], values: Sequence[Array], shadows: Sequence[Array]) -> None:
        self._values.update(zip(defined, values, strict=True))
        self._shadows.update(zip(defined, shadows, strict=True))

    def _run_control(self, op: axes.ControlOp, operands: Sequence[Array]) -> None:
        """Run a loop or a branch twice: on the values, recording each step, and then on the shadows."""
        recorded = []

        def record_step(region: Region, arguments: Sequence[Array]) -> Sequence[Array]:
            recorded.append(arguments)
            return self._call.run_region(region, arguments)

        results = op.run(operands, self._call.lengths, record_step)
        step_arguments = iter(recorded)

        def replay_step(region: Region, shadows: Sequence[Array]) -> Sequence[Array]:
            return self.run_region(region, next(step_arguments), shadows)

        operand_shadows = [self._shadows[x] for x in op.operands]
        self._define(op.results, results, op.run(operand_shadows, self._call.lengths, replay_step))

    def shadow_of(self, value: SSAValue, result: Array) -> Array:
        """Return the shadow of a value that has just been computed as `result`.

        Integers and bools are their own shadows, so conditions steer the shadows as they did the values.
        """
        if not _is_float(result):
            return result
        shadow = np.zeros(result.shape, result.dtype)
        for test in (np.isinf, np.isnan):
            self._assign_marks(value, result, test, _marks(shadow))
        return shadow

    def _assign_marks(self, value: SSAValue, result: Array, test: _Test, marks: Array) -> None:
        """Mark each element of `result` that `test` finds with its origin.

        The op is run again and again, each time with one more origin's elements of its operands made finite.
        The elements that then recover are blamed on that origin. Any that never do originate here.
        """
        unexplained = test(result)
        op = value.owner
        if unexplained.any() and isinstance(op, Operation):
            operands = [self._values[x] for x in op.operands]
            causes = (np.isnan, np.isinf) if test is np.isnan else (np.isinf,)
            for cause in causes:
                # The latest origin goes first, so an element with several recovers only at its earliest.
                for mark in reversed(self.marks_in(op.operands, cause)):
                    pairs = zip(op.operands, operands, strict=True)
                    operands = [self._make_finite(x, values, mark) for x, values in pairs]
                    recovered = unexplained & ~test(self._call.results(op, operands)[0])
                    if not recovered.any():
                        continue
                    if cause is test:  # The op only passed these on.
                        marks[recovered] = mark
                    else:  # The op made a NaN from an infinity.
                        marks[recovered] = self._mark_for(Origin(value, self.origins[mark]), test)
                    unexplained = unexplained & ~recovered
        if unexplained.any():
            marks[unexplained] = self._mark_for(Origin(value), test)

    def _make_finite(self, operand: SSAValue, values: Array, mark: int) -> Array:
        """Return an operand's values, with harmless numbers in place of the elements that have one mark."""
        if not _is_float(values):
            return values
        # They are positive and unequal, so that they make no NaN of their own.
        harmless = np.linspace(1, 2, values.size).reshape(values.shape).astype(values.dtype)
        is_marked = ~np.isfinite(values) & (_marks(self._shadows[operand]) == mark)
        return np.where(is_marked, harmless, values)

    def _mark_for(self, origin: Origin, test: _Test) -> int:
        """Return the mark of an origin's NaNs or of its infinities, which is the next number if it is new."""
        if (origin, test) not in self._known_marks:
            self._known_marks[origin, test] = len(self.origins)
            self.origins.append(origin)
        return self._known_marks[origin, test]

    def marks_in(self, values: Sequence[SSAValue], test: _Test) -> list[int]:
        """Return the distinct marks of the elements that `test` finds in some values, earliest first."""
        found: set[int] = set()
        for value in values:
            array = self._values[value]
            if _is_float(array):
                found.update(np.unique(_marks(self._shadows[value])[test(array)]).tolist())
        return sorted(found)
