"""The report of what quantizing a model saved, and what it lost."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from ngraph.options import checked_options
from ngraph.quantizing.calibration import Sample
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.support.dtypes import F64, kind_of
from ngraph.support.terminal import printable

LISTED_WEIGHTS = 3
"""The number of weights whose errors the report's text gives."""


@dataclass(frozen=True)
class QuantizationReport:
    """The size of a model before and after `ng.quantize`, and its errors. `str` gives them as text.

    An error is the root mean square of a difference, as a share of that of the original values. For an output
    of integers or bools, it is the share of the elements that differ.
    """

    bytes_before: int
    """The size of the original weights."""
    bytes_after: int
    """The size of the new ones, with their scales."""
    weight_errors: Mapping[str, float]
    """The error of each weight that was quantized, by its name."""
    output_errors: Mapping[str, float]
    """The error of each output over the calibration samples, by its name. It is empty if there were none."""

    def __str__(self) -> str:
        worst = sorted(self.weight_errors.items(), key=lambda item: -item[1])[:LISTED_WEIGHTS]
        sizes = f"{self.bytes_before:,} bytes before, {self.bytes_after:,} after"
        lines = [f"{len(self.weight_errors)} weights quantized: {sizes}"]
        lines += [f"weight {printable(name)}: error {error:.2%}" for name, error in worst]
        lines += [
            f"output {printable(name)}: error {error:.2%}" for name, error in self.output_errors.items()
        ]
        return "\n".join(lines)


def weight_bytes(program: Program) -> int:
    return sum(values.nbytes for values in program.weights.values())


def output_errors(original: Model, quantized: Model, samples: Sequence[Sample]) -> dict[str, float]:
    """Run both models on some samples, and return each output's error."""
    if not samples:
        return {}
    before, after = (Executable(model, "cpu", checked_options("cpu")) for model in (original, quantized))
    totals = {spec.name: np.zeros(2) for spec in before.outputs}
    for sample in samples:
        pairs = zip(before(*deepcopy(sample)), after(*deepcopy(sample)), strict=True)
        for total, (want, got) in zip(totals.values(), pairs, strict=True):
            total += _error_and_size(want, got)
    is_float = {spec.name: spec.dtype is None or kind_of(spec.dtype) == "f" for spec in before.outputs}
    shares = {
        name: float(error / size) if size else float(error > 0) for name, (error, size) in totals.items()
    }
    return {name: share**0.5 if is_float[name] else share for name, share in shares.items()}


def _error_and_size(want: object, got: object) -> tuple[float, float]:
    """Return the sums of squared differences and of squares, or the counts of changed and of all integers."""
    if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):  # It is a sequence, or is absent.
        pairs = zip(want, got, strict=False) if isinstance(want, list) and isinstance(got, list) else ()
        errors = [_error_and_size(*pair) for pair in pairs]
        return sum(error for error, _ in errors), sum(size for _, size in errors)
    if kind_of(want.dtype) != "f":
        return (int(np.count_nonzero(want != got)) if want.shape == got.shape else want.size), want.size
    exact = want.astype(F64)
    size = float(np.square(exact[np.isfinite(exact)]).sum())
    if want.shape != got.shape:  # A data-dependent length has changed, so all of it counts as wrong.
        return size, size
    is_same = (want == got) | (np.isnan(exact) & (got != got))
    return float(np.square(exact[~is_same] - got.astype(F64)[~is_same]).sum()), size
