"""An `ngraph_function`: a computation or a model, called with the caller's buffers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ngraph.c_api import tensors
from ngraph.c_api.tensors import Tensor
from ngraph.runtime.signature import TensorSpec, convert_inputs
from ngraph.support.arrays import Array
from ngraph.support.errors import ArgumentError, NGraphError


@dataclass
class Function:
    """Compiled code, with what C needs to know of it."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    run: Callable[..., Sequence[Any]]
    save: Callable[[Path], None]
    output_shapes: Callable[[Sequence[Array]], list[list[int]]] | None
    """For a function that writes variables, the way to find its outputs' shapes without calling it."""

    def __post_init__(self) -> None:
        for spec in (*self.inputs, *self.outputs):
            if spec.kind != "tensor":
                raise NGraphError(f"the C API passes only tensors, but the model has {spec}")

    @cached_property
    def encoded_names(self) -> dict[str, bytes]:
        """The names for C, which may point to them for as long as the function lives."""
        return {spec.name: spec.name.encode(errors="replace") for spec in (*self.inputs, *self.outputs)}

    def call(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        for role, given, specs in (("inputs", inputs, self.inputs), ("outputs", outputs, self.outputs)):
            if len(given) != len(specs):
                raise ArgumentError(f"{len(given)} {role} came, but the function has {len(specs)}")
        arrays = [x.read(f"input '{spec.name}'") for x, spec in zip(inputs, self.inputs, strict=True)]
        names = [f"output '{spec.name}'" for spec in self.outputs]
        if self.output_shapes:
            # A short buffer must be found before the variables change.
            arrays = convert_inputs(self.inputs, arrays, {})
            shapes = self.output_shapes(arrays)
            types = [(spec.dtype, shape) for spec, shape in zip(self.outputs, shapes, strict=True)]
            tensors.destinations(outputs, types, names)
        tensors.write(outputs, [result for result in self.run(*arrays) if result is not None], names)
