"""Running one program on a device and on the reference, and measuring how far apart the results are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import func
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.support.dtypes import BF16, F16, Array, kind_of
from ngraph.support.errors import CheckFailed

TOLERANCE = 1e-4
HALF_TOLERANCES = {F16: 1e-2, BF16: 5e-2}
"""Several units in the last place, since one result that rounds the other way is off by a whole unit."""


@dataclass(frozen=True)
class Gap:
    """Between a device's array and the reference's."""

    got: Array
    want: Array
    tolerance: float
    error: float
    """max|got - want| / max|want|. Infinite where a NaN or an infinity is in one array alone."""
    worst: tuple[int, ...]
    """The index of the element with that error."""

    @staticmethod
    def of(got: Array, want: Array, tolerance: float) -> Gap:
        if got.shape != want.shape:  # They have measured different lengths.
            return Gap(got, want, tolerance, np.inf, ())
        with np.errstate(all="ignore"):
            a, b = got.astype(np.float64), want.astype(np.float64)
            distance = np.abs(a - b)
            if kind_of(want.dtype) != "f":  # Unequal 64-bit integers may round to one float.
                distance, tolerance = np.maximum(distance, 1), 0
            same = (got == want) | (np.isnan(a) & np.isnan(b))
            distance = np.where(same, 0, np.where(np.isnan(distance), np.inf, distance))
            error = distance.max(initial=0) / (np.abs(b[np.isfinite(b)]).max(initial=0) or 1)
        worst = np.unravel_index(distance.argmax(), distance.shape) if distance.size else ()
        return Gap(got, want, tolerance, float(error), tuple(map(int, worst)))

    @property
    def differs(self) -> bool:
        return self.error > self.tolerance


@dataclass(frozen=True)
class Outcome:
    """A gap for each result, unless a run-time check failed."""

    gaps: Sequence[Gap] = ()
    device_failure: CheckFailed | None = None
    reference_failure: CheckFailed | None = None

    @property
    def differs(self) -> bool:
        one_failed = (self.device_failure is None) != (self.reference_failure is None)
        return one_failed or any(gap.differs for gap in self.gaps)


@dataclass(frozen=True)
class Comparison:
    compile: Callable[[Model], Executable]
    """For the device under test."""
    inputs: Sequence[Array]
    tolerance: float | None = None
    strict: bool = False
    """Whether the device rounds after each op, which the reference must then do too."""

    @property
    def reference_options(self) -> Options:
        return Options(threads=1, strict=self.strict)

    def run(self, program: Program) -> Outcome:
        model = Model(program)
        got, device_failure = self._call(self.compile(model))
        want, reference_failure = self._call(Executable(model, "reference", self.reference_options))
        if device_failure or reference_failure:
            return Outcome((), device_failure, reference_failure)
        tolerances = (t if self.tolerance is None else self.tolerance for t in _tolerances(program.function))
        return Outcome(list(map(Gap.of, got, want, tolerances)))

    def _call(self, executable: Executable) -> tuple[Sequence[Array], CheckFailed | None]:
        try:
            return executable(*self.inputs), None
        except CheckFailed as failure:
            return (), failure


def _tolerances(function: func.FuncOp) -> list[float]:
    """A result is only as exact as the coarsest type that it was computed in, whatever its own type."""
    found: dict[SSAValue, float] = {}
    *ops, last = function.body.ops
    for op in ops:
        rounding = (each for each in op.walk() if each.operands and not isinstance(each, axes.ViewOp))
        own = (HALF_TOLERANCES.get(axes.type_of(y).dtype, 0) for each in rounding for y in each.results)
        inherited = (found.get(x, 0) for x in (*op.operands, *axes.captured(op)))
        found |= dict.fromkeys(op.results, max([TOLERANCE, *own, *inherited]))
    return [found.get(x, TOLERANCE) for x in last.operands]
