"""An axes-level function with its weights: what every front end makes and every device takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import place
from ngraph.dialects.functions import CALL, argument_names, functions, result_names, updates
from ngraph.dialects.symbolic.lengths import Length, as_variable, names
from ngraph.dialects.text.io import to_text
from ngraph.runtime.memory import bytes_of
from ngraph.runtime.shape_guards import ShapeGuards
from ngraph.runtime.signature import TensorSpec
from ngraph.support.dtypes import Array
from ngraph.support.hashing import digest_of, digest_of_value


@dataclass(frozen=True)
class Program:
    module: ModuleOp
    """Holds one function, and is never changed: a device lowers a clone."""
    weights: Mapping[str, Array]
    state: Sequence[Array] = ()
    """The memory of the last arguments, which are variables. The last results update some of them."""
    nesting: Sequence[int | bool] | None = None
    """Unless all outputs are tensors: for each, a sequence's length, or whether there is a tensor."""
    is_narrowed: bool = False
    """Whether it has fixed lengths where its model leaves them free."""
    fallback: Program | None = None
    """The same, with the same weights and state, for inputs that do not have those lengths."""

    @property
    def function(self) -> func.FuncOp:
        (function,) = functions(self.module)
        return function

    @property
    def counts_calls(self) -> bool:
        """Whether the argument after its inputs is the call's number, which makes random numbers fresh."""
        return any(CALL in marks.data for marks in self.function.arg_attrs or ())

    @property
    def input_types(self) -> list[axes.TensorType]:
        count = len(self.function.args) - len(self.state) - self.counts_calls
        return [axes.type_of(arg) for arg in self.function.args[:count]]

    @property
    def output_types(self) -> list[axes.TensorType]:
        types = self.function.function_type.outputs.data[: updates(self.function).count(None)]
        return [type for type in types if isinstance(type, axes.TensorType)]

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(TensorSpec._of, argument_names(self.function), self.input_types))

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(TensorSpec._of, result_names(self.function), self.output_types))

    def shape_guards(self) -> ShapeGuards:
        sources: dict[str, tuple[int, int]] = {}
        checks: list[tuple[int, int, Length]] = []
        for position, type in enumerate(self.input_types):
            for axis, length in enumerate(type.shape):
                name = as_variable(length)
                if name and name not in sources:
                    sources[name] = position, axis
                elif self.is_narrowed or self.fallback or not isinstance(length, int):
                    checks.append((position, axis, length))
        body = self.function.body
        gates = axes.unproven_requirements(body) if sources else {}
        requirements = [
            (gate is body, slack, place(op) + message)
            for gate, unproven in gates.items()
            for slack, (op, message) in unproven.items()
            if names(slack).issubset(sources)
        ]
        return ShapeGuards(self.inputs, sources, checks, requirements)

    def digest(self) -> str:
        """Of all that its code and its prepared weights come from. Places end up in messages."""
        places = [place(op) for op in self.module.walk()]
        weights = [(key, values.dtype.name, values.shape) for key, values in self.weights.items()]
        values = digest_of(map(bytes_of, self.weights.values()))
        return digest_of_value((to_text(self.module), places, weights, len(self.state), values))
