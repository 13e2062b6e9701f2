"""Running one program on a device and on the reference, and measuring how far apart the results are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.support.dtypes import BF16, F16, Array, kind_of
from ngraph.support.errors import CheckFailed

TOLERANCE = 1e-4
HALF_TOLERANCES = {F16: 1e-2, BF16: 5e-2}
"""The tolerances for 16-bit floats: several ulps, since one value that rounds the other way is off by one."""
PRECISION_TOLERANCES: dict[str | None, float] = {"tf32": HALF_TOLERANCES[F16], "bf16": HALF_TOLERANCES[BF16]}


@dataclass(frozen=True)
class ResultComparison:
    """One result as the device computed it (`got`) and as the reference did (`want`), with the error."""

    got: Array
    want: Array
    tolerance: float
    error: float
    """The relative error, max|got - want| / max|want|. A NaN or an infinity on one side makes it inf."""
    worst: tuple[int, ...]
    """The index of the element with the largest error."""

    @staticmethod
    def of(got: Array, want: Array, tolerance: float) -> ResultComparison:
        """Compare two arrays. Integers and bools must be equal, whatever the tolerance."""
        if got.shape != want.shape:  # The two runs disagree on a data-dependent dimension.
            return ResultComparison(got, want, tolerance, np.inf, ())
        with np.errstate(all="ignore"):
            got_f64 = got.astype(np.float64)
            want_f64 = want.astype(np.float64)
            distance = np.abs(got_f64 - want_f64)
            if kind_of(want.dtype) != "f":
                distance = np.maximum(distance, 1)  # Unequal 64-bit integers may round to the same float.
                tolerance = 0
            is_equal = (got == want) | (np.isnan(got_f64) & np.isnan(want_f64))
            distance = np.where(np.isnan(distance), np.inf, distance)
            distance = np.where(is_equal, 0, distance)
            largest_finite = np.abs(want_f64[np.isfinite(want_f64)]).max(initial=0)
            error = distance.max(initial=0) / (largest_finite or 1)
        worst = np.unravel_index(distance.argmax(), distance.shape) if distance.size else ()
        return ResultComparison(got, want, tolerance, float(error), tuple(map(int, worst)))

    @property
    def differs(self) -> bool:
        return self.error > self.tolerance


@dataclass(frozen=True)
class Outcome:
    """What came of running one program on both devices."""

    results: Sequence[ResultComparison] = ()
    """A comparison for each of the program's results, or none if a run-time check failed."""
    device_failure: CheckFailed | None = None
    reference_failure: CheckFailed | None = None

    @property
    def differs(self) -> bool:
        only_one_failed = (self.device_failure is None) != (self.reference_failure is None)
        return only_one_failed or any(result.differs for result in self.results)


@dataclass(frozen=True)
class Comparison:
    """The settings and the inputs with which programs are compared against the reference."""

    compile: Callable[[Model], Executable]
    """The function that compiles a model for the device under test."""
    inputs: Sequence[Array]
    tolerance: float | None = None
    """The largest relative error that counts as agreement. With None, it depends on each result's types."""
    strict: bool = False
    """Whether the device rounds after each op, which the reference must then do too."""
    precision: str | None = None
    """The precision of the device's products. The reference's are exact."""

    @property
    def reference_options(self) -> Options:
        return Options(threads=1, strict=self.strict)

    def run(self, program: Program) -> Outcome:
        """Run a program on the device under test and on the reference, and compare the results."""
        model = Model(program)
        got, device_failure = self._call(self.compile(model))
        want, reference_failure = self._call(Executable(model, "reference", self.reference_options))
        if device_failure or reference_failure:
            return Outcome((), device_failure, reference_failure)
        if self.tolerance is None:
            least = PRECISION_TOLERANCES.get(self.precision, 0)
            tolerances = [max(each, least) for each in _default_tolerances(program.function)]
        else:
            tolerances = [self.tolerance] * len(want)
        return Outcome(list(map(ResultComparison.of, got, want, tolerances)))

    def _call(self, executable: Executable) -> tuple[Sequence[Array], CheckFailed | None]:
        """Return the results and None, or no results and the run-time check that failed."""
        try:
            return executable(*self.inputs), None
        except CheckFailed as failure:
            return (), failure


def _default_tolerances(function: func.FuncOp) -> list[float]:
    """Return each result's tolerance: that of the coarsest type in which any step towards it was rounded."""
    tolerances: dict[SSAValue, float] = {}
    *ops, return_op = function.body.ops
    for op in ops:
        inherited = [tolerances.get(value, 0) for value in (*op.operands, *axes.captured_values(op))]
        tolerance = max([_rounding_tolerance(op), *inherited])
        tolerances |= dict.fromkeys(op.results, tolerance)
    return [tolerances.get(value, TOLERANCE) for value in return_op.operands]


def _rounding_tolerance(op: Operation) -> float:
    """Return the tolerance for the rounding that an op does itself, or that the ops in its regions do."""
    tolerance = TOLERANCE
    for inner in op.walk():
        if not inner.operands or isinstance(inner, axes.ViewOp):
            continue  # Constants and views round nothing.
        for result in inner.results:
            tolerance = max(tolerance, HALF_TOLERANCES.get(axes.type_of(result).dtype, 0))
    return tolerance
