"""The `Node` through which a translation reads its inputs and attributes, and the table of translations.

A *translation* is a function that builds the axes-level ops for one operator, and returns its results:

    @translates("Concat")
    def concat(node: Node) -> SSAValue:
        return node.build.concat(node.all_inputs, node.integer("axis"))

An operator of another domain has a qualified name, such as "com.microsoft.Gelu". If onnx has no schema for
it, it also needs one of the `declarations`.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, is_standard, qualified_operator, schema_of
from ngraph.frontends.onnx.tensors import read_sparse, read_tensor
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    NeedsSpecialization,
    PositionalBuilder,
    as_static,
    shape_of,
)
from ngraph.frontends.positional.checking import expect_scalar, one_of
from ngraph.frontends.positional.distributions import key_for
from ngraph.frontends.positional.values import TensorSequence, Value
from ngraph.support.dtypes import U64, Array

if TYPE_CHECKING:
    from ngraph.frontends.onnx.scope import Scope


@dataclass(frozen=True)
class Node:
    """An ONNX node whose inputs have been translated. Its accessors raise `Invalid` for a malformed node."""

    proto: onnx.NodeProto
    inputs: Sequence[Value]
    """The value of each input, with None for one that is omitted."""
    needed_tensors: Container[str]
    """The names of all the tensors in the node's graph that are needed."""
    scope: Scope

    @property
    def opset(self) -> int:
        """The standard opset. An operator of another domain that reuses a translation gets the newest."""
        return self.scope.opset if is_standard(self.operator) else NEWEST_OPSET

    @property
    def operator(self) -> str:
        """The operator's name, prefixed with its domain unless that is the standard one."""
        return qualified_operator(self.proto)

    @property
    def schema(self) -> OpSchema:
        return schema_of(self.operator, self.opset)

    @property
    def build(self) -> PositionalBuilder:
        return self.scope.build

    def is_output_used(self, position: int) -> bool:
        """Tell whether anything uses the output at a position."""
        return position < len(self.proto.output) and self.proto.output[position] in self.needed_tensors

    # Inputs as tensors. An input is identified by its position, or by its name in the schema.

    def __getitem__(self, position: int | str) -> SSAValue:
        """Return an input that is required, and that must be a tensor."""
        value = self.optional(position)
        if value is None:
            raise Invalid(f"input {position} is missing")
        return value

    def expr(self, position: int | str) -> Expr:
        """Return an input with operators, which broadcast as in NumPy."""
        return self.build.expr(self[position])

    def optional(self, position: int | str) -> SSAValue | None:
        """Return an input that must be a tensor, or None if it is omitted."""
        if isinstance(position, str):
            position = [formal.name for formal in self.schema.inputs].index(position)
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, TensorSequence):
            raise Invalid(f"input {position} must be a tensor, not a sequence")
        return value

    @property
    def all_inputs(self) -> list[SSAValue]:
        """The inputs of a variadic operator, of which there must be at least one."""
        return [self[position] for position in range(max(len(self.inputs), 1))]

    def scalar(self, position: int | str) -> SSAValue:
        """Return an input that must have one element, as a tensor with no axes."""
        return expect_scalar(self.build, self[position], f"input {position}")

    # Inputs that give lengths and positions. They may change from call to call.

    def integer_input(self, position: int | str) -> Integer:
        """Return a one-element input as an integer, which is constant or symbolic where possible."""
        return self.build.evaluator.integers(self.scalar(position))[0]

    def integer_inputs(
        self, position: int, attribute: str = "", default: Sequence[Integer] | None = None
    ) -> list[Integer]:
        """Return an input's elements as integers. Older opsets give the same list in `attribute` instead."""
        if self.has(attribute):
            return list(self.integers(attribute))
        if self.optional(position) is None and default is not None:
            return list(default)
        return self.build.evaluator.integers(self[position])

    # Inputs that decide a rank or a choice of axes. The model is specialized for each of their values.

    def static_input(self, position: int) -> Array:
        """Return the values of an input, and ask for specialization if they are not constant."""
        values = self.build.evaluator.value_of(self[position])
        if values is None:
            name = self.proto.input[position]
            raise NeedsSpecialization(f"it needs to know the values of '{name}'", self[position])
        return values

    def static_scalar(self, position: int) -> Any:
        """Return a one-element input as a Python number, and ask for specialization if it is not constant."""
        self.scalar(position)  # This checks its shape.
        return self.static_input(position).item()

    def static_integers(
        self, position: int, attribute: str = "", default: Sequence[int] | None = None
    ) -> list[int]:
        """Return what `integer_inputs` does, but as constants, and ask for specialization if need be."""
        numbers = self.integer_inputs(position, attribute, default)
        tensor = None if self.has(attribute) else self.optional(position)
        # An empty list has no values to specialize on.
        if tensor is not None and shape_of(tensor) != (0,):
            self.static_input(position)  # Unlike `as_static`, this names the input in its message.
        return [as_static(number) for number in numbers]

    # Attributes. One is required unless the accessor is given a default.

    def has(self, name: str) -> bool:
        """Tell whether the node has an attribute."""
        return self._find_attribute(name) is not None

    def _find_attribute(self, name: str) -> AttributeProto | None:
        return next((attribute for attribute in self.proto.attribute if attribute.name == name), None)

    def _attribute_value(self, name: str, expected_type: int, default: Any = None) -> Any:
        attribute = self._find_attribute(name)
        if attribute is None:
            if default is None:
                raise Invalid(f"the attribute '{name}' is missing")
            return default
        if attribute.type != expected_type:
            type_name = AttributeProto.AttributeType.Name(expected_type).lower()
            raise Invalid(f"the attribute '{name}' must be of type {type_name}")
        return onnx.helper.get_attribute_value(attribute)

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._attribute_value(name, AttributeProto.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        """Return an integer attribute that must be 0 or 1."""
        value = self.integer(name, default)
        if value not in (0, 1):
            raise Invalid(f"the attribute '{name}' must be 0 or 1, but is {value}")
        return bool(value)

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return list(self._attribute_value(name, AttributeProto.INTS, default))

    def number(self, name: str, default: float | None = None) -> float:
        return float(self._attribute_value(name, AttributeProto.FLOAT, default))

    def numbers(self, name: str, default: Sequence[float] | None = None) -> list[float]:
        return list(self._attribute_value(name, AttributeProto.FLOATS, default))

    def text(self, name: str, default: str | None = None) -> str:
        value = self._attribute_value(
            name, AttributeProto.STRING, None if default is None else default.encode()
        )
        return bytes(value).decode(errors="replace")

    def texts(self, name: str) -> list[str]:
        """Return a list of strings, which is empty if the attribute is absent."""
        values = self._attribute_value(name, AttributeProto.STRINGS, [])
        return [bytes(value).decode(errors="replace") for value in values]

    def choice(self, name: str, *supported: str) -> str:
        """Return a string attribute that must be one of those supported. The first is its default."""
        return one_of(supported, self.text(name, "") or supported[0], name)

    def tensor(self, name: str) -> Array:
        return read_tensor(self._attribute_value(name, AttributeProto.TENSOR))

    def sparse_tensor(self, name: str) -> Array:
        return read_sparse(self._attribute_value(name, AttributeProto.SPARSE_TENSOR))

    def graph(self, name: str) -> onnx.GraphProto:
        graph: onnx.GraphProto = self._attribute_value(name, AttributeProto.GRAPH)
        return graph

    # Subgraphs and random numbers.

    def translate(self, name: str, inputs: Sequence[Value], step: SSAValue | None = None) -> list[Value]:
        """Translate the subgraph in an attribute. `step` is the iteration number, if it is a loop's body."""
        return self.scope.translate_subgraph(name, self, inputs, step)

    def random_key(self) -> SSAValue:
        """Return a key for `axes.random`, which differs for each call and each iteration of a loop.

        The key comes from the node's `seed` attribute, or else from the node's place in the model.
        """
        # Even a seeded node is recorded, so that it is never merged with an identical one.
        seed = self.scope.register_random_node(self)
        attribute = self._find_attribute("seed")
        if attribute is not None:
            given = self.integer("seed") if attribute.type == AttributeProto.INT else self.number("seed")
            # A seed may have a fraction, so its bits are taken, and not its value.
            seed = int(np.float64(given).view(U64))
        return key_for(self.build, seed, (self.scope.call_number(), *self.scope.loop_counters))


Translation: TypeAlias = Callable[[Node], Expr | SSAValue | TensorSequence | Sequence[Expr | Value]]
"""A function that builds a node's ops, and returns its one output or a list of them."""
_Translation = TypeVar("_Translation", bound=Translation)
TRANSLATIONS: dict[str, Translation] = {}
"""The translation of each operator, by its qualified name."""
COMPUTED_IN_F32: set[str] = set()
"""The operators whose translations get their 16-bit floats as f32."""


def translates(*operators: str) -> Callable[[_Translation], _Translation]:
    """Register the decorated function as the translation of some operators."""

    def register(translation: _Translation) -> _Translation:
        TRANSLATIONS.update(dict.fromkeys(operators, translation))
        return translation

    return register


def translates_in_f32(*operators: str) -> Callable[[_Translation], _Translation]:
    """Register a translation that gets its 16-bit floats as f32, and whose results are then rounded once."""
    COMPUTED_IN_F32.update(operators)
    return translates(*operators)
