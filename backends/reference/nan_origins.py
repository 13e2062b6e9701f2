"""Finds where a NaN in a function's results was born.

The function runs with a shadow beside each float value, in which every NaN and infinity is marked with its
origin. The marks are for each element, so a NaN that is discarded on the way is never blamed.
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


class Origin(NamedTuple):
    value: SSAValue
    """An input, or the result of an op that did not just pass the NaN or the infinity on."""
    infinity: Origin | None = None
    """For a NaN that was made from an infinity, where that was born."""


def nan_origin(
    interpreter: Interpreter, inputs: Sequence[Array], lengths: Mapping[str, int]
) -> Origin | None:
    """Of the NaNs that reach a result, the one that was born first."""
    tracer, body = _Tracer(interpreter, lengths), interpreter.function.body
    with np.errstate(all="ignore"):
        shadows = [tracer.shadow(arg, x) for arg, x in zip(body.block.args, inputs, strict=True)]
        tracer.run_region(body, inputs, shadows)
        *_, last = body.ops
        marks = tracer.marks_in(last.operands, np.isnan)
    return tracer.origins[marks[0]] if marks else None


def _is_float(values: Array) -> bool:
    return kind_of(values.dtype) == "f"


def _marks(shadow: Array) -> Array:
    """A shadow has its value's type, so that a loop can carry, slice and stack it. Its bits are the marks."""
    return shadow.view(f"u{shadow.itemsize}")


class _Tracer:
    def __init__(self, interpreter: Interpreter, lengths: Mapping[str, int]) -> None:
        self._call, self._dying = Call(interpreter, lengths), interpreter.dying
        self._lengths = self._call.lengths
        self._values, self._shadows = self._call.values, dict[SSAValue, Array]()
        self._numbers: dict[tuple[Origin, _Test], int] = {}
        self.origins: list[Origin] = []
        """By mark, which is the order of birth."""

    def run_region(
        self, region: Region, arguments: Sequence[Array], shadows: Sequence[Array]
    ) -> Sequence[Array]:
        """Gives the shadows of the region's results."""
        self._define(region.block.args, arguments, shadows)
        *ops, last = region.ops
        for op in ops:
            operands = [self._values[x] for x in op.operands]
            if isinstance(op, axes.ControlOp):
                self._run_control(op, operands)
            else:
                results = self._call.results(op, operands)
                self._define(op.results, results, [*map(self.shadow, op.results, results)])
            for x in self._dying.get(op, ()):
                del self._values[x], self._shadows[x]
        return [self._shadows[x] for x in last.operands]

    def _define(self, defined: Sequence[SSAValue], values: Sequence[Array], shadows: Sequence[Array]) -> None:
        self._values.update(zip(defined, values, strict=True))
        self._shadows.update(zip(defined, shadows, strict=True))

    def _run_control(self, op: axes.ControlOp, operands: Sequence[Array]) -> None:
        """Once on the values, noting what each step is given, and then the same steps on the shadows."""
        steps = []

        def record(region: Region, arguments: Sequence[Array]) -> Sequence[Array]:
            steps.append(arguments)
            return self._call.run_region(region, arguments)

        results, replay = op.run(operands, self._lengths, record), iter(steps)
        shadows = op.run(
            [self._shadows[x] for x in op.operands],
            self._lengths,
            lambda region, given: self.run_region(region, next(replay), given),
        )
        self._define(op.results, results, shadows)

    def shadow(self, value: SSAValue, result: Array) -> Array:
        """What is not a float is its own shadow, so conditions steer the shadows as they did the values."""
        if not _is_float(result):
            return result
        shadow = np.zeros(result.shape, result.dtype)
        for test in (np.isinf, np.isnan):
            self._explain(value, result, test, _marks(shadow))
        return shadow

    def _explain(self, value: SSAValue, result: Array, test: _Test, marks: Array) -> None:
        """Heal the operands of one origin after another, and blame each for the elements that recover."""
        left = test(result)
        if left.any() and isinstance(op := value.owner, Operation):
            operands = [self._values[x] for x in op.operands]
            for cause in (np.isnan, np.isinf) if test is np.isnan else (np.isinf,):
                for mark in reversed(self.marks_in(op.operands, cause)):
                    operands = [self._heal(*pair, mark) for pair in zip(op.operands, operands, strict=True)]
                    recovered = left & ~test(self._call.results(op, operands)[0])
                    if recovered.any():
                        made_here = Origin(value, self.origins[mark])
                        marks[recovered] = mark if cause is test else self._mark(made_here, test)
                        left = left & ~recovered
        if left.any():
            marks[left] = self._mark(Origin(value), test)

    def _heal(self, operand: SSAValue, values: Array, mark: int) -> Array:
        if not _is_float(values):
            return values
        # Positive and unequal, so that they make no NaN of their own.
        harmless = np.linspace(1, 2, values.size).reshape(values.shape).astype(values.dtype)
        return np.where(~np.isfinite(values) & (_marks(self._shadows[operand]) == mark), harmless, values)

    def _mark(self, origin: Origin, test: _Test) -> int:
        mark = self._numbers.setdefault((origin, test), len(self.origins))
        if mark == len(self.origins):
            self.origins.append(origin)
        return mark

    def marks_in(self, values: Sequence[SSAValue], test: _Test) -> list[int]:
        floats = (x for x in values if _is_float(self._values[x]))
        found = (np.unique(_marks(self._shadows[x])[test(self._values[x])]) for x in floats)
        return sorted({int(mark) for marks in found for mark in marks})
