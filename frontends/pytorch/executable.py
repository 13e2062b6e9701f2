"""A compiled PyTorch module, which checks each call against the shape guards of its exports.

A call's shapes choose an export in three steps:

    1. an export whose guards hold
    2. an export whose guards fail only because a length is 0 or 1, if it gives the module's results there
    3. a new export, traced at this call's inputs
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import torch

from ngraph.frontends.pytorch.assumptions import Assumptions
from ngraph.frontends.pytorch.exporting import MIN_DYNAMIC_LENGTH, Export, general_export, quietly, resized
from ngraph.frontends.pytorch.flattening import FlatModule, error_summary, to_tensor
from ngraph.runtime.devices import Device, Options, Stats
from ngraph.runtime.executable import Executable
from ngraph.runtime.signature import (
    Shapes,
    TensorSpec,
    check_shapes,
    convert_inputs,
    from_torch_tensor,
    match_inputs,
)
from ngraph.runtime.specialization import MAX_SPECIALIZATIONS, SpecializationCache
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.settings import Debug, debug

MAX_CACHED_SHAPES = 4096
"""The most sets of input shapes whose choice of export is remembered."""
_MIN_TOLERANCE = 1e-4
"""The share of a result's largest magnitude within which it agrees. A 16-bit float gets more."""
_DISAGREEMENT_FACTOR = 10
"""The multiple of the tolerance beyond which a result is wrong."""

InputShapes: TypeAlias = tuple[tuple[int, ...], ...]
"""The shape of each of the module's inputs."""


@dataclass
class _CompiledExport:
    """One export of the module, compiled, with what is needed to tell which calls it serves."""

    executable: Executable
    assumptions: Assumptions
    declared_shapes: Sequence[Sequence[int | str]]
    key: InputShapes
    """The shapes that it was made for, under which it is cached."""
    agrees_when_short: dict[InputShapes, bool] = field(default_factory=dict)
    """Whether it matched PyTorch with some lengths at 0 or 1. In a key, 2 stands for any greater length."""

    def holds_if_lengthened(self, shapes: InputShapes) -> bool:
        """Tell whether the guards would hold if each dynamic dimension of 0 or 1 were 2."""
        lengthened = []
        for declared, shape in zip(self.declared_shapes, shapes, strict=True):
            pairs = zip(declared, shape, strict=True)
            lengthened.append([max(n, MIN_DYNAMIC_LENGTH) if isinstance(dim, str) else n for dim, n in pairs])
        return self.assumptions.hold_for(lengthened)


class ModuleExecutable(Executable):
    """A compiled `torch.nn.Module`. Shapes at which it takes another path get another export, when called.

    Every export is an executable of its own, so this one only chooses among them. It has no model itself,
    and so does not call `Executable.__init__`.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        examples: Any,
        outputs: Sequence[str] | None,
        shapes: Shapes,
        device: str | Device,
        options: Options,
    ) -> None:
        self._flat = flat = FlatModule(module, examples)
        self._wanted_outputs = outputs
        self._fixed_shapes = shapes
        self._export_device = device
        self._options = options

        named = dict(zip(flat.input_names, flat.examples, strict=True))
        check_shapes(shapes, [TensorSpec(name, None, tuple(x.shape)) for name, x in named.items()])
        self._examples = [resized(x, shapes.get(name, x.shape)) for name, x in named.items()]
        try:
            with quietly():
                results = flat.run(self._examples)
        except Exception as error:
            raise ArgumentError(f"{flat.label} fails on example_inputs: {error_summary(error)}") from error
        if not results:
            raise NGraphError(f"{flat.label} returns no tensor")

        export = general_export(flat, self._examples, list(results), shapes)
        self._checksum = flat.checksum()
        """The checksum of the weights now. Later exports and comparisons need the module to have the same."""
        self._first_export = first = self._compile_export(export, _shapes_of(self._examples))
        self._later_exports = SpecializationCache[InputShapes, _CompiledExport](MAX_SPECIALIZATIONS)
        self._choices = SpecializationCache[InputShapes, _CompiledExport](MAX_CACHED_SHAPES)
        self._choice_lock = threading.Lock()
        self._evicted_compilations = 0
        self._last_used = first.executable
        self.inputs = first.executable.inputs
        self.outputs = first.executable.outputs

        # The examples' export is chosen and checked now, since the module may be trained before any call.
        # If that takes a new export, `_export_again` has checked it.
        if self._export_for(self._as_feed(self._examples)) is first:
            self._check_translation(first.executable, self._examples, results)

    def _call(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        values = match_inputs(self.inputs, positional, named)
        feed = {spec.name: from_torch_tensor(x) for spec, x in zip(self.inputs, values, strict=True)}
        executable = self._export_for(feed).executable
        self._last_used = executable
        return executable(**feed)

    def _example_inputs(self) -> dict[str, Any]:
        """Return the examples, which the profiler uses if it is given no inputs."""
        return self._as_feed(self._examples)

    def _reset_variables(self) -> None:
        """Do nothing, since a module has no variables for the profiler to reset between its calls."""

    @property
    def stats(self) -> Stats:
        compilations = sum(export.executable.stats.compilations for export in self._exports())
        return replace(self._last_used.stats, compilations=compilations + self._evicted_compilations)

    # Choosing an export.

    def _exports(self) -> list[_CompiledExport]:
        return [self._first_export, *self._later_exports.values()]

    def _export_for(self, feed: Mapping[str, Any]) -> _CompiledExport:
        """Return the export that serves a call. Invalid inputs get the first, which explains the mistake."""
        try:
            shapes = self._feed_shapes(feed)
        except ValueError:  # An input is ragged.
            return self._first_export
        chosen = self._choices.get(shapes)
        if chosen is None:
            if not self._match_declaration(shapes):
                return self._first_export
            # Other threads' forks wait, so that no child process inherits the lock while it is held.
            with forks_deferred(), self._choice_lock:
                chosen = self._find_export(shapes, feed) or self._export_again(shapes, feed)
                self._choices.add(shapes, chosen)
        self._later_exports.get(chosen.key)  # This marks the export as just used.
        return chosen

    def _feed_shapes(self, feed: Mapping[str, Any]) -> InputShapes:
        """Return a call's shapes. `outputs=` may leave an input unused, and then its example stands in."""
        pairs = zip(self._flat.input_names, self._examples, strict=True)
        return tuple(tuple(np.shape(feed.get(name, example))) for name, example in pairs)

    def _match_declaration(self, shapes: InputShapes) -> bool:
        """Tell whether the shapes have the examples' ranks, and each length that `shapes=` fixed."""
        for name, shape, example in zip(self._flat.input_names, shapes, self._examples, strict=True):
            if len(shape) != example.ndim:
                return False
            pairs = zip(self._fixed_shapes.get(name, ()), shape, strict=False)
            if any(isinstance(fixed, int) and fixed != length for fixed, length in pairs):
                return False
        return True

    def _find_export(self, shapes: InputShapes, feed: Mapping[str, Any]) -> _CompiledExport | None:
        """Return an existing export that serves these shapes, or None if a new one is needed."""
        exports = self._exports()
        for export in exports:
            if export.assumptions.hold_for(shapes):
                return export
        # PyTorch's own operators ask whether a length is 1, though only to choose strides. That cannot be
        # told from the module asking, so the results are compared, once for each pattern of short lengths.
        pattern = tuple(tuple(min(n, MIN_DYNAMIC_LENGTH) for n in shape) for shape in shapes)
        for export in exports:
            if not export.holds_if_lengthened(shapes):
                continue
            if pattern not in export.agrees_when_short:
                tensors = self._as_tensors(feed)
                export.agrees_when_short[pattern] = self._agrees_with_module(export.executable, tensors)
            if export.agrees_when_short[pattern]:
                return export
        return None

    def _export_again(self, shapes: InputShapes, feed: Mapping[str, Any]) -> _CompiledExport:
        """Trace the module at a call's inputs, then compile, check and cache that export."""
        tensors = self._as_tensors(feed)
        results = self._run_module(tensors)
        outputs = list(results)
        described = self._describe(shapes)
        # With `outputs=`, only the chosen outputs matter, and loading the export checks for those.
        if not self._wanted_outputs and outputs != [spec.name for spec in self.outputs]:
            raise ArgumentError(f"{self._flat.label} returns other outputs for {described}")
        debug(Debug.TIMES, lambda: f"exporting again, as the module takes another path for {described}")
        export = self._compile_export(Export(self._flat, tensors, outputs, self._fixed_shapes), shapes)
        self._check_translation(export.executable, tensors, results)

        evicted = self._later_exports.add(shapes, export)
        if evicted is not None:
            self._evicted_compilations += evicted.executable.stats.compilations
            self._choices.clear()  # A remembered choice would keep the evicted export's weights alive.
        return export

    def _compile_export(self, export: Export, key: InputShapes) -> _CompiledExport:
        model = export.load(self._wanted_outputs, self._fixed_shapes)
        executable = Executable(model, self._export_device, self._options)
        return _CompiledExport(executable, export.assumptions, export.shapes, key)

    # Comparing an export with the module.

    def _check_translation(
        self, executable: Executable, tensors: Sequence[torch.Tensor], wanted: Mapping[str, torch.Tensor]
    ) -> None:
        """Raise if an export differs from the module's results: the exporter mistranslates some options."""
        results = executable(**self._as_feed(tensors))
        for spec, result in zip(executable.outputs, results, strict=True):
            if spec.name not in wanted or not _disagree(to_tensor(result), wanted[spec.name].cpu()):
                continue
            # A module that does not even agree with itself draws random numbers, so a difference proves
            # nothing.
            second_run = self._run_module(tensors)
            is_random = _disagree(second_run[spec.name], wanted[spec.name])
            if not is_random:
                raise ArgumentError(
                    f"the output '{spec.name}' differs from {self._flat.label}'s own for "
                    f"{self._describe(_shapes_of(tensors))}: PyTorch's ONNX exporter has probably "
                    "mistranslated one of its operations"
                )

    def _agrees_with_module(self, executable: Executable, tensors: Sequence[torch.Tensor]) -> bool:
        """Tell whether an export gives the module's results on some inputs, with noise added to the floats.

        The noise matters because a first call is often all zeros, at which most paths agree.
        """
        generator = torch.Generator().manual_seed(0)
        noisy = []
        for x in tensors:
            if x.is_floating_point():
                x = x + torch.rand(x.shape, generator=generator).to(x)
            noisy.append(x)
        try:
            wanted = self._run_module(noisy)
            results = executable(**self._as_feed(noisy))
        except NGraphError:
            return False
        return all(
            spec.name in wanted and _agree(to_tensor(result), wanted[spec.name].cpu())
            for spec, result in zip(self.outputs, results, strict=True)
        )

    def _run_module(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return PyTorch's own results. Raise if the module fails, or no longer has the compiled weights."""
        flat = self._flat
        described = self._describe(_shapes_of(tensors))
        try:
            with quietly():
                results = flat.run(tensors)
        except Exception as error:
            # If a fixed length is wrong, this raises a plainer error than PyTorch's.
            convert_inputs(self.inputs, (), self._as_feed(tensors))
            raise ArgumentError(f"{flat.label} cannot take {described}: {error_summary(error)}") from error
        if flat.checksum() != self._checksum:
            raise NGraphError(
                f"{flat.label} is needed again for {described}, but its weights have changed since it "
                "was compiled; compile it again"
            )
        return results

    # Converting between the module's inputs and an executable's.

    def _as_tensors(self, feed: Mapping[str, Any]) -> list[torch.Tensor]:
        """Return a call's inputs as the module takes them: tensors on the examples' devices."""
        # Only the element types are enforced, since the first export's fixed lengths need not hold here.
        any_shape = [replace(spec, shape=None) for spec in self.inputs]
        arrays = convert_inputs(any_shape, (), {name: _on_host(x) for name, x in feed.items()})
        given = dict(zip(feed, arrays, strict=True))
        return [
            to_tensor(given.get(name, example)).to(example.device)
            for name, example in zip(self._flat.input_names, self._examples, strict=True)
        ]

    def _as_feed(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        """Return the module's inputs as an executable takes them: arrays by name, without any unused."""
        named = dict(zip(self._flat.input_names, tensors, strict=True))
        return {spec.name: from_torch_tensor(named[spec.name].cpu()) for spec in self.inputs}

    def _describe(self, shapes: InputShapes) -> str:
        pairs = zip(self._flat.input_names, shapes, strict=True)
        return ", ".join(f"{name} of shape {shape}" for name, shape in pairs)


def _shapes_of(tensors: Sequence[torch.Tensor]) -> InputShapes:
    return tuple(tuple(x.shape) for x in tensors)


def _on_host(value: Any) -> Any:
    """Return an input in the host's memory, copying it if it is a tensor or a cupy array on a GPU."""
    if torch.is_tensor(value):
        return from_torch_tensor(value.cpu())
    return value.get() if hasattr(value, "__cuda_array_interface__") else value


def _agree(got: torch.Tensor, want: torch.Tensor) -> bool:
    """Tell whether two results are evidence of the same computation, which a NaN is not."""
    return _is_close(got, want, tolerances=1, equal_nan=False)


def _disagree(got: torch.Tensor, want: torch.Tensor) -> bool:
    """Tell whether two results differ by clearly more than rounding explains."""
    return not _is_close(got, want, tolerances=_DISAGREEMENT_FACTOR, equal_nan=True)


def _is_close(got: torch.Tensor, want: torch.Tensor, tolerances: int, equal_nan: bool) -> bool:
    """Tell whether floats are within so many tolerances of each other. Other types must be equal."""
    if got.shape != want.shape or not want.is_floating_point() or not want.numel():
        return bool(torch.equal(got, want))
    largest_finite = want.nan_to_num(0, 0, 0).abs().max().item()
    tolerance = max(_MIN_TOLERANCE, 4 * torch.finfo(want.dtype).eps) * largest_finite
    limit = tolerances * tolerance
    return bool(torch.allclose(got.double(), want.double(), rtol=0, atol=limit, equal_nan=equal_nan))
