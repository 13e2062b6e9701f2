"""`ng.quantize`, which checks its arguments, and rewrites each of a model's programs."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from ngraph.loading import load
from ngraph.model import Model
from ngraph.options import as_list
from ngraph.quantizing.calibration import calibrate, converted_samples
from ngraph.quantizing.report import QuantizationReport, output_errors, weight_bytes
from ngraph.quantizing.rewriting import Quantizer
from ngraph.quantizing.sites import find_sites
from ngraph.runtime.program import Program
from ngraph.sources import Source
from ngraph.support.arguments import is_among
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.platform.forks import forks_deferred

_BITS = {"int8": 8, "int4": 4}


def quantize(
    source: Source, to: str, *, calibration: Iterable[Any] | None = None, skip: str | Iterable[str] = ()
) -> Model:
    """Return a model whose weights are small integers, and whose products are computed on integers.

    source: a `Model`, or a source that `load` takes with no other argument.
    to: "int8", with a scale for each output channel; or "int4", with one for each 32 weights of a channel.
    calibration: inputs like the real ones, each an array, a tuple of arrays, or a dict by name. Activations
        then get fixed scales. Without it they are scaled in each call, row by row.
    skip: the names of weights to leave as they are, or shell patterns such as `"classifier.*"`.

    The result's `quantization` tells how much smaller it is, and what it lost.
    """
    if not is_among(to, _BITS):
        raise ArgumentError(f"cannot quantize to {to!r}; choose from {', '.join(_BITS)}")
    with forks_deferred():
        model = load(source)._runtime_model
        samples = [] if calibration is None else converted_samples(model, calibration)
        first = model.program_for(samples[0])[0] if samples else model.program()
        quantizer = Quantizer(
            _BITS[to], _skipped(first, [] if skip is None else as_list(skip)), calibrate(model, samples)
        )
        changed = model.with_programs(quantizer.rewrite)
        new_first = changed.program_for(samples[0])[0] if samples else changed.program()
        if not quantizer.weight_errors:
            raise NGraphError(
                "the model has no weights to quantize: all are skipped, small, in f64 or quantized already"
            )
        result = Model(changed)
        result.quantization = QuantizationReport(
            bytes_before=weight_bytes(first),
            bytes_after=weight_bytes(new_first),
            weight_errors=quantizer.weight_errors,
            output_errors=output_errors(model, changed, samples),
        )
        return result


def _skipped(program: Program, patterns: list[Any]) -> set[str]:
    """Return the weights that some names or patterns match. Each must match one, lest a typo go unseen."""
    names = sorted({site.name for site in find_sites(program.module, program.weights)})
    skipped: set[str] = set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise ArgumentError(f"skip takes the names of weights, or patterns, not {pattern!r}")
        matches = {pattern} & program.weights.keys() or {
            x for x in program.weights if fnmatchcase(x, pattern)
        }
        if not matches:
            examples = ", ".join(map(repr, names[:3])) or "none"
            raise ArgumentError(f"skip: {pattern!r} matches no weight. The model has {examples} and so on")
        skipped |= matches
    return skipped
