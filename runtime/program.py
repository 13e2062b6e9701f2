"""An axes-level function with its weights: what every front end makes and every device takes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at, location_prefix
from ngraph.dialects.digest import ir_digest
from ngraph.dialects.functions import (
    CALL,
    WrittenInput,
    argument_names,
    functions,
    result_names,
    updated_arguments,
    written_inputs,
)
from ngraph.dialects.symbolic.lengths import Length, as_variable, names
from ngraph.dialects.walking import nested_ops
from ngraph.runtime.memory import bytes_of
from ngraph.runtime.shape_guards import Constraint, ShapeGuards
from ngraph.runtime.signature import TensorSpec
from ngraph.support.dtypes import Array
from ngraph.support.hashing import digest_of, digest_of_value


@dataclass(frozen=True)
class Program:
    """A model at the axes level.

    Its function takes the inputs, perhaps the call's number, and then the variables. It returns the outputs,
    and then the new values of the variables that it updates.
    """

    module: ModuleOp
    """The IR, which holds one function. It is never changed: a device lowers a clone."""
    weights: Mapping[str, Array]
    state: Sequence[Array] = ()
    """The memory of the variables."""
    nesting: Sequence[int | bool] | None = None
    """The grouping of the results into the model's outputs, or None if each output is one tensor.

    An output's entry is True for a tensor, False for an absent optional, or the length of a sequence.
    """
    is_narrowed: bool = False
    """Whether the program fixes some dimensions that its model declares dynamic."""
    fallback: Program | None = None
    """A more general program, with the same weights and state, for inputs that a narrowed one rejects."""
    origin: str | None = None
    """A digest of the files that the program came from, if it was loaded only to be compiled once.

    Nothing else can then see its weights, so the compiler may free them, or store them after it has returned.
    """

    def take_weights(self) -> dict[str, Array]:
        """Return the weights in a new dict. A program that has an `origin` lets go of them."""
        weights = dict(self.weights)
        if self.origin and isinstance(self.weights, dict):
            self.weights.clear()
        return weights

    @property
    def function(self) -> func.FuncOp:
        (function,) = functions(self.module)
        return function

    @property
    def takes_call_number(self) -> bool:
        """Whether the argument after the inputs is the call's number, which makes random numbers fresh."""
        return any(CALL in marks.data for marks in self.function.arg_attrs or ())

    @property
    def written_inputs(self) -> list[WrittenInput]:
        """The inputs whose new values are the last outputs."""
        written = written_inputs(self.function)
        if any(each.position not in range(len(self.input_types)) for each in written):
            raise error_at(self.function, "ng.writes must hold the position of an input")
        return written

    @property
    def input_types(self) -> list[axes.TensorType]:
        count = len(self.function.args) - len(self.state)
        if self.takes_call_number:
            count -= 1
        return [axes.type_of(arg) for arg in self.function.args[:count]]

    @property
    def output_types(self) -> list[axes.TensorType]:
        count = updated_arguments(self.function).count(None)
        types = self.function.function_type.outputs.data[:count]
        return [type for type in types if isinstance(type, axes.TensorType)]

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(TensorSpec._of, argument_names(self.function), self.input_types))

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(TensorSpec._of, result_names(self.function), self.output_types))

    def shape_guards(self) -> ShapeGuards:
        """Return the conditions that the shapes of a call's inputs must meet."""
        # Static lengths are checked against the model's signature, unless this program is narrower than that.
        checks_static_lengths = self.is_narrowed or self.fallback is not None
        sources: dict[str, tuple[int, int]] = {}
        expected_lengths: list[tuple[int, int, Length]] = []
        for position, type in enumerate(self.input_types):
            for axis, length in enumerate(type.shape):
                symbol = as_variable(length)
                # The first axis whose length is a bare symbol gives that symbol its value.
                if symbol and symbol not in sources:
                    sources[symbol] = position, axis
                elif checks_static_lengths or not isinstance(length, int):
                    expected_lengths.append((position, axis, length))
        return ShapeGuards(self.inputs, sources, expected_lengths, self._constraints(sources))

    def _constraints(self, symbols: Collection[str]) -> list[Constraint]:
        """Return the function's run-time checks that depend on nothing but these symbols."""
        if not symbols:
            return []
        body = self.function.body
        constraints = []
        # The checks are grouped by the point at which they run, which is `body` for the start of the call.
        # Each has a slack: an expression that must not be negative.
        for checked_at, requirements in axes.unproven_requirements(body).items():
            for slack, (op, message) in requirements.items():
                if names(slack).issubset(symbols):
                    constraints.append(Constraint(slack, location_prefix(op) + message, checked_at is body))
        return constraints

    def digest(self) -> str:
        """Return a hash of all that decides the program's code and its prepared weights."""
        if self.origin:
            return self.origin
        # The ops' locations count, since they end up in the code's error messages.
        locations = [location_prefix(op) for op in nested_ops(self.module)]
        weight_types = [(key, values.dtype.name, values.shape) for key, values in self.weights.items()]
        weights_digest = digest_of(map(bytes_of, self.weights.values()))
        return digest_of_value(
            (ir_digest(self.module), locations, weight_types, len(self.state), weights_digest)
        )
