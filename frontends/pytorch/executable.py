"""A compiled module, which holds each call to what its export assumed."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ngraph.frontends.pytorch.assumptions import Assumptions
from ngraph.frontends.pytorch.exporting import Export, quietly
from ngraph.frontends.pytorch.flattening import FlatModule, summary, to_tensor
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
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.platform.forks import forks_deferred
from ngraph.support.settings import Debug, debug

MAX_EXPORTS = 8
"""Beside the first. Each holds its own weights."""
MAX_CACHED_SHAPES = 4096

Key = tuple[tuple[int, ...], ...]
"""The shape of each of the module's inputs."""


@dataclass
class _Variant:
    executable: Executable
    assumptions: Assumptions
    shapes: Sequence[Sequence[int | str]]
    agrees: dict[object, bool] = field(default_factory=dict)
    """Whether it matched PyTorch where it assumed too much, by which lengths were 0 or 1."""


class ModuleExecutable(Executable):
    """Lengths at which the module takes another path get another export, at their first call.

    Every export is an executable of its own, so this one only chooses among them.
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
        self._wanted, self._fixed, self._settings = outputs, shapes, (device, options)
        named = dict(zip(flat.input_names, flat.examples, strict=True))
        check_shapes(shapes, [TensorSpec(name, None, tuple(x.shape)) for name, x in named.items()])
        self._examples = [_resized(x, shapes.get(name, x.shape)) for name, x in named.items()]
        try:
            with quietly():
                results = flat.run(self._examples)
        except Exception as error:
            raise ArgumentError(f"{flat.label} fails on example_inputs: {summary(error)}") from error
        if not results:
            raise NGraphError(f"{flat.label} returns no tensor")
        export = self._general_export(list(results))
        self._exports: list[_Variant] = []
        self._chosen: dict[Key, Executable] = {}
        self._choosing, self._dropped_compilations, self._checksum = threading.Lock(), 0, flat.checksum()
        self._used = first = self._add(export)
        self.inputs, self.outputs = first.inputs, first.outputs
        # Now, since the module may be trained further before the first call.
        if self._executable_for(self._feed(self._examples)) is first:
            self._check_export(first, self._examples, results)

    def _call(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        values = map(from_torch_tensor, match_inputs(self.inputs, positional, named))
        feed = dict(zip((spec.name for spec in self.inputs), values, strict=True))
        self._used = executable = self._executable_for(feed)
        return executable(**feed)

    def _example_inputs(self) -> dict[str, Any]:
        return self._feed(self._examples)

    def _reset_variables(self) -> None:
        """A module has no variables."""

    @property
    def stats(self) -> Stats:
        compilations = sum(variant.executable.stats.compilations for variant in self._exports)
        return replace(self._used.stats, compilations=compilations + self._dropped_compilations)

    def _general_export(self, outputs: list[str]) -> Export:
        """The exporter is apt to fix a length of 0 or 1, so it is shown 2 wherever the module takes that."""
        examples = tensors = self._examples
        small = [[axis for axis, length in enumerate(x.shape) if length < 2] for x in examples]
        for axis in (None, *sorted(set().union(*small))):  # All at once, and failing that, one at a time.
            wider = [
                _resized(x, [2 if i in own and axis in (None, i) else n for i, n in enumerate(x.shape)])
                for x, own in zip(tensors, small, strict=True)
            ]
            if _key(wider) != _key(tensors):
                with suppress(Exception), quietly():
                    tensors = wider if list(self._flat.run(wider)) == outputs else tensors
        if tensors is not examples:
            with suppress(NGraphError):
                export = Export(self._flat, tensors, outputs, self._fixed)
                if export.assumptions.fit(_key(examples)):
                    return export
        return Export(self._flat, examples, outputs, self._fixed)

    def _add(self, export: Export) -> Executable:
        executable = Executable(export.load(self._wanted, self._fixed), *self._settings)
        self._exports = [*self._exports, _Variant(executable, export.assumptions, export.shapes)]
        if len(self._exports) > 1 + MAX_EXPORTS:
            self._dropped_compilations += self._exports.pop(1).executable.stats.compilations
            self._chosen.clear()
        return executable

    def _executable_for(self, feed: Mapping[str, Any]) -> Executable:
        """`outputs=` may leave an input unused, and then its example stands in."""
        first = self._exports[0].executable
        try:
            key = tuple(
                tuple(np.shape(feed.get(name, example)))
                for name, example in zip(self._flat.input_names, self._examples, strict=True)
            )
        except ValueError:  # It is no array, as any executable will explain.
            return first
        if chosen := self._chosen.get(key):
            return chosen
        for name, shape, example in zip(self._flat.input_names, key, self._examples, strict=True):
            fixed = zip(self._fixed.get(name, ()), shape, strict=False)
            if len(shape) != example.ndim or any(isinstance(want, int) and want != n for want, n in fixed):
                return first  # Likewise.
        with forks_deferred(), self._choosing:
            chosen = self._find(key, feed)
            if len(self._chosen) >= MAX_CACHED_SHAPES:
                self._chosen.clear()
            self._chosen[key] = chosen
        return chosen

    def _find(self, key: Key, feed: Mapping[str, Any]) -> Executable:
        for variant in self._exports:
            if variant.assumptions.hold(key):
                return variant.executable
        # PyTorch's own operators ask whether a length is 1, though only to choose strides. That cannot be
        # told from the module asking, so the results are compared, once.
        small = tuple(tuple(min(n, 2) for n in shape) for shape in key)
        for variant in self._exports:
            pairs = (zip(*each, strict=True) for each in zip(variant.shapes, key, strict=True))
            if variant.assumptions.hold(
                [[max(n, 2) if isinstance(d, str) else n for d, n in p] for p in pairs]
            ):
                if small not in variant.agrees:
                    variant.agrees[small] = self._agrees(variant.executable, self._tensors(feed))
                if variant.agrees[small]:
                    return variant.executable
        tensors = self._tensors(feed)
        outputs = list(results := self._run_module(tensors))
        if not self._wanted and outputs != [spec.name for spec in self.outputs]:
            raise ArgumentError(f"{self._flat.label} returns other outputs for {self._shown(key)}")
        debug(
            Debug.TIMES, lambda: f"exporting again, as the module takes another path for {self._shown(key)}"
        )
        executable = self._add(Export(self._flat, tensors, outputs, self._fixed))
        self._check_export(executable, tensors, results)
        return executable

    def _check_export(
        self, executable: Executable, tensors: Sequence[torch.Tensor], wanted: Mapping[str, torch.Tensor]
    ) -> None:
        """Refuse an export that differs from its module, since the exporter mistranslates some options."""
        for spec, y in zip(executable.outputs, executable(**self._feed(tensors)), strict=True):
            if spec.name not in wanted or _close(to_tensor(y), wanted[spec.name].cpu(), is_strict=False):
                continue
            is_random = not _close(self._run_module(tensors)[spec.name], wanted[spec.name], is_strict=False)
            if not is_random:
                self._exports = [each for each in self._exports if each.executable is not executable]
                raise ArgumentError(
                    f"the output '{spec.name}' differs from {self._flat.label}'s own for "
                    f"{self._shown(_key(tensors))}: PyTorch's ONNX exporter has probably mistranslated one "
                    "of its operations"
                )

    def _tensors(self, feed: Mapping[str, Any]) -> list[torch.Tensor]:
        """A call's inputs as the module takes them."""
        on_host = {name: from_torch_tensor(x.cpu()) if torch.is_tensor(x) else x for name, x in feed.items()}
        on_host = {
            name: x.get() if hasattr(x, "__cuda_array_interface__") else x for name, x in on_host.items()
        }
        arrays = convert_inputs([replace(spec, shape=None) for spec in self.inputs], (), on_host)
        given = dict(zip(feed, arrays, strict=True))
        return [
            to_tensor(given.get(name, example)).to(example.device)
            for name, example in zip(self._flat.input_names, self._examples, strict=True)
        ]

    def _run_module(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        flat, key = self._flat, _key(tensors)
        try:
            with quietly():
                results = flat.run(tensors)
        except Exception as error:
            convert_inputs(
                self.inputs, (), self._feed(tensors)
            )  # The plainer message, if a fixed length is wrong.
            raise ArgumentError(f"{flat.label} cannot take {self._shown(key)}: {summary(error)}") from error
        if flat.checksum() != self._checksum:
            raise NGraphError(
                f"{flat.label} is needed again for {self._shown(key)}, but its weights have changed since it "
                "was compiled; compile it again"
            )
        return results

    def _agrees(self, executable: Executable, tensors: Sequence[torch.Tensor]) -> bool:
        """With noise on the floats, since a first call is often all zeros, at which most paths agree."""
        seeded = torch.Generator().manual_seed(0)
        noisy = [
            x + torch.rand(x.shape, generator=seeded).to(x) if x.is_floating_point() else x for x in tensors
        ]
        try:
            wanted, results = self._run_module(noisy), executable(**self._feed(noisy))
        except NGraphError:
            return False
        pairs = zip(self.outputs, results, strict=True)
        return all(spec.name in wanted and _close(to_tensor(y), wanted[spec.name].cpu()) for spec, y in pairs)

    def _feed(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        named = dict(zip(self._flat.input_names, tensors, strict=True))
        return {spec.name: from_torch_tensor(named[spec.name].cpu()) for spec in self.inputs}

    def _shown(self, key: Key) -> str:
        return ", ".join(
            f"{name} of shape {shape}" for name, shape in zip(self._flat.input_names, key, strict=True)
        )


def _key(tensors: Sequence[torch.Tensor]) -> Key:
    return tuple(tuple(x.shape) for x in tensors)


def _resized(tensor: torch.Tensor, shape: Sequence[int | str | None]) -> torch.Tensor:
    """By repeating its values, which keeps ids and masks valid. Only numbers in `shape` count."""
    lengths = [new if isinstance(new, int) else old for new, old in zip(shape, tensor.shape, strict=True)]
    if not tensor.numel():
        return tensor.new_zeros(lengths)
    for axis, length in enumerate(lengths):
        if length != tensor.shape[axis]:
            tensor = tensor.index_select(
                axis, torch.arange(length, device=tensor.device) % tensor.shape[axis]
            )
    return tensor


def _close(got: torch.Tensor, want: torch.Tensor, is_strict: bool = True) -> bool:
    """Strictly, it is evidence that they agree, which a NaN is not. Otherwise it is no evidence against."""
    if got.shape != want.shape or not want.is_floating_point() or not want.numel():
        return bool(torch.equal(got, want))
    tolerance = max(1e-4, 4 * torch.finfo(want.dtype).eps) * want.nan_to_num(0, 0, 0).abs().max().item()
    slack = 1 if is_strict else 10
    return bool(
        torch.allclose(got.double(), want.double(), rtol=0, atol=slack * tolerance, equal_nan=not is_strict)
    )
