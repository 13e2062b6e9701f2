"""An axes-level function with its weights: what every front end makes and every device takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import CALL, argument_names, functions, result_names, updates
from ngraph.runtime.signature import TensorSpec
from ngraph.support.dtypes import Array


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

    @property
    def function(self) -> func.FuncOp:
        (function,) = functions(self.module)
        return function

    @property
    def counts_calls(self) -> bool:
        """Whether its last argument is the call's number, which makes its random numbers fresh."""
        marks = self.function.arg_attrs
        return bool(marks and CALL in marks.data[-1].data)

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
        return tuple(map(TensorSpec.of, argument_names(self.function), self.input_types))

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(TensorSpec.of, result_names(self.function), self.output_types))
