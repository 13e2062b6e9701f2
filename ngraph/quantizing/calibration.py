"""Calibration: running a model on samples, to find the range of each product's activations."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import type_of
from ngraph.options import checked_options
from ngraph.quantizing.sites import Site, find_sites
from ngraph.runtime.executable import Executable
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.specialization import flatten_inputs
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.transforms.axes.editing import builder_at

Sample = list[Any]
SiteId = tuple[str, int]
"""A site's name and occurrence, which are the same in each of a model's programs."""


class Range(NamedTuple):
    """The least and the greatest activation in each channel that a product sums over."""

    lowest: Array
    highest: Array


def converted_samples(model: Model, calibration: Iterable[Any]) -> list[Sample]:
    """Return each sample as the model's inputs, in order."""
    if isinstance(calibration, str | bytes | Mapping) or not np.iterable(calibration):
        kind = type(calibration).__name__
        raise ArgumentError(f"calibration must be an iterable of inputs, not a {kind}; put one in a list")
    samples = []
    for number, sample in enumerate(calibration):
        is_several = isinstance(sample, tuple) or _lists_inputs(sample, model)
        positional = [] if isinstance(sample, Mapping) else list(sample) if is_several else [sample]
        named = sample if isinstance(sample, Mapping) else {}
        try:
            inputs = model.convention.convert(model.convention.match(positional, named), lambda _: None)
        except NGraphError as error:
            raise ArgumentError(f"calibration sample {number}: {error}") from None
        samples.append(deepcopy(inputs))  # A generator may fill one buffer again and again.
    if not samples:
        raise ArgumentError("calibration has no samples")
    return samples


def _lists_inputs(sample: object, model: Model) -> bool:
    """Tell whether a sample is a list of inputs, as a `DataLoader` gives, and not one input as a list."""
    if not isinstance(sample, list) or len(model.inputs) != 1:
        return isinstance(sample, list)
    shape = model.inputs[0].shape
    return shape is not None and len(sample) == 1 and getattr(sample[0], "ndim", None) == len(shape)


def channel_axes(site: Site) -> list[str]:
    """Return the summed axes that a product's activations have, in the order of its weights."""
    return [name for name in site.inner_axes if name in type_of(site.activations).names]


def calibrate(model: Model, samples: Sequence[Sample]) -> dict[SiteId, Range]:
    """Return the ranges over all samples. A product in a loop or a branch, or of only zeros, has none."""
    ranges: dict[SiteId, Range] = {}
    probes: list[tuple[Program, Executable, list[SiteId]]] = []
    for number, sample in enumerate(samples):
        program, _ = model.program_for(sample)
        if not any(known is program for known, *_ in probes):
            probed, ids = _with_probes(program)
            executable = Executable(Model(probed, variables=model.variables), "cpu", checked_options("cpu"))
            probes.append((program, executable, ids))
        _, executable, ids = next(probe for probe in probes if probe[0] is program)
        results = iter(executable(*deepcopy(flatten_inputs(sample))))
        for site_id in ids:
            seen = Range(np.minimum(next(results), 0), np.maximum(next(results), 0))
            if not np.isfinite(seen).all():
                raise ArgumentError(
                    f"calibration sample {number} gives an infinity or a NaN where '{site_id[0]}' is used"
                )
            earlier = ranges.get(site_id, seen)
            ranges[site_id] = Range(
                np.minimum(earlier.lowest, seen.lowest), np.maximum(earlier.highest, seen.highest)
            )
    return {site_id: seen for site_id, seen in ranges.items() if np.any(seen)}


def _with_probes(program: Program) -> tuple[Program, list[SiteId]]:
    """Return a program whose first results are each site's extreme activations, and those sites."""
    probed = replace(program, module=program.module.clone(), nesting=None, fallback=None)
    function = probed.function
    end = function.body.block.last_op
    assert isinstance(end, func.ReturnOp)
    build = builder_at(InsertPoint.before(end), end)
    ids = []
    extremes = []
    for site in find_sites(probed.module, program.weights):
        if isinstance(site.op, axes.GatherOp) or site.op.parent_op() is not function:
            continue
        channels = channel_axes(site)
        x = build.widen(site.activations)
        others = [name for name in type_of(x).names if name not in channels]
        extremes += [build.reorder(build.reduce(kind, x, others), channels) for kind in ("min", "max")]
        ids.append((site.name, site.occurrence))
    if function.res_attrs:
        function.res_attrs = ArrayAttr([DictionaryAttr({})] * len(extremes) + list(function.res_attrs))
    end.operands = [*extremes, *end.operands]
    function.update_function_type()
    return probed, ids
