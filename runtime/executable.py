"""A compiled model."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ngraph.runtime.choices import DEVICES
from ngraph.runtime.devices import Device, Options, Runner, Stats
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import LengthBinder, TensorSpec, arrange
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, CheckFailed, NGraphError
from ngraph.support.garbage import collection_paused
from ngraph.support.settings import Debug, debug

MAX_SPECIALIZATIONS = 8
"""Each holds its own prepared weights."""


class Executable:
    """Call it with arrays, by position or by name. It returns a tuple of new arrays.

    `ng.compile` makes one. Many threads may call it at once.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def __init__(self, model: Model, device: str | Device, options: Options) -> None:
        self.inputs, self.outputs = model.inputs, model.outputs
        self._device = DEVICES[device]() if isinstance(device, str) else device
        self._options, self._specialize = options, model._specialize
        self._specialized: OrderedDict[object, Runner] = OrderedDict()
        self._lock = threading.Lock()
        self._compilations = 0
        self._general: tuple[Runner, LengthBinder] | None = None
        self._latest: tuple[Runner, Mapping[str, int]] | None = None
        if isinstance(program := model._general, Program):
            self._general = self._compile(program), LengthBinder(self.inputs, program.input_types)
            self._latest = self._general[0], dict.fromkeys(self._general[1].symbols, 1)
        else:
            debug(Debug.TIMES, lambda: f"compiling once for each shape, because {program}")

    def __call__(self, /, *positional: Any, **named: Any) -> tuple[Array, ...]:
        return self._call(positional, named)

    def _call(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Array, ...]:
        arrays = arrange(self.inputs, positional, named, self._device.adopt)
        runner, lengths = self._choose(arrays)
        try:
            results = tuple(runner.run(arrays, lengths))
        except CheckFailed as error:
            where = ", ".join(f"{name} = {value}" for name, value in lengths.items() if name in str(error))
            raise CheckFailed(f"{error} (here {where})" if where else str(error)) from None
        except MemoryError:
            raise NGraphError("there is not enough memory to run the model on inputs of this size") from None
        self._latest = runner, lengths
        return results

    @property
    def stats(self) -> Stats:
        """Kernels, memory and compilations. Before the first call, a free length counts as 1."""
        runner, lengths = self._latest or (None, {})
        return replace(runner.stats(lengths) if runner else Stats(), compilations=self._compilations)

    def __repr__(self) -> str:
        return f"<Executable ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"

    def _choose(self, arrays: Sequence[Array]) -> tuple[Runner, Mapping[str, int]]:
        if self._general:
            runner, binder = self._general
            try:
                return runner, binder.bind(arrays)
            except ArgumentError:
                # An imported model may give one name to lengths that differ, and still be right.
                if self._specialize is None:
                    raise
        assert self._specialize is not None
        shapes = tuple(array.shape for array in arrays)
        with self._lock:
            if shapes not in self._specialized:
                self._specialized[shapes] = self._compile(self._specialize(shapes))
                if len(self._specialized) > MAX_SPECIALIZATIONS:
                    self._specialized.popitem(last=False)
            self._specialized.move_to_end(shapes)
            return self._specialized[shapes], {}

    def _compile(self, program: Program) -> Runner:
        try:
            with collection_paused():
                runner = self._device.compile(program, self._options)
        except MemoryError:
            raise NGraphError("there is not enough memory to prepare the model's constants") from None
        self._compilations += 1
        return runner
