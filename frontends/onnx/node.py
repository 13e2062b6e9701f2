"""One ONNX node as its translation sees it, and the table of translations."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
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

_KINDS = onnx.AttributeProto


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    inputs: Sequence[Value]
    used: Container[str]
    scope: Scope

    @property
    def opset(self) -> int:
        return self.scope.opset

    @property
    def build(self) -> PositionalBuilder:
        return self.scope.build

    def wants(self, position: int) -> bool:
        """Whether anything uses an output."""
        return position < len(self.proto.output) and self.proto.output[position] in self.used

    # Tensors.

    def __getitem__(self, position: int) -> SSAValue:
        if (value := self.optional(position)) is None:
            raise Invalid(f"input {position} is missing")
        return value

    def expr(self, position: int) -> Expr:
        """Return an input with operators, which broadcast as in NumPy."""
        return self.build.expr(self[position])

    def optional(self, position: int) -> SSAValue | None:
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, TensorSequence):
            raise Invalid(f"input {position} must be a tensor, not a sequence")
        return value

    @property
    def all_inputs(self) -> list[SSAValue]:
        return [self[position] for position in range(max(len(self.inputs), 1))]

    def scalar(self, position: int) -> SSAValue:
        return expect_scalar(self.build, self[position], f"input {position}")

    # Inputs that give lengths and positions. They may change from call to call.

    def integer_input(self, position: int) -> Integer:
        return self.build.evaluator.integers(self.scalar(position))[0]

    def integer_inputs(
        self, position: int, attribute: str = "", default: Sequence[Integer] | None = None
    ) -> list[Integer]:
        """In earlier opsets they may be an attribute."""
        if self.has(attribute):
            return list(self.integers(attribute))
        if self.optional(position) is None and default is not None:
            return list(default)
        return self.build.evaluator.integers(self[position])

    # Inputs that decide a rank or a choice of axes. The model is compiled for each of their values.

    def known(self, position: int) -> Array:
        if (values := self.build.evaluator.value_of(self[position])) is None:
            raise NeedsSpecialization(
                f"it needs to know the values of '{self.proto.input[position]}'", self[position]
            )
        return values

    def known_scalar(self, position: int) -> Any:
        self.scalar(position)
        return self.known(position).item()

    def listed(self, position: int, attribute: str = "", default: Sequence[int] | None = None) -> list[int]:
        if self.has(attribute) or self.optional(position) is None or shape_of(self[position]) == (0,):
            return [*map(as_static, self.integer_inputs(position, attribute, default))]
        numbers = self.integer_inputs(position)
        self.known(position)  # Its message names the input.
        return [*map(as_static, numbers)]

    # Attributes.

    def has(self, name: str) -> bool:
        return any(attribute.name == name for attribute in self.proto.attribute)

    def _attribute(self, name: str, kind: int, default: Any) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                if attribute.type != kind:
                    raise Invalid(
                        f"the attribute '{name}' must be of type {_KINDS.AttributeType.Name(kind).lower()}"
                    )
                return onnx.helper.get_attribute_value(attribute)
        if default is None:
            raise Invalid(f"the attribute '{name}' is missing")
        return default

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._attribute(name, _KINDS.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := self.integer(name, default)) not in (0, 1):
            raise Invalid(f"the attribute '{name}' must be 0 or 1, but is {value}")
        return bool(value)

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return list(self._attribute(name, _KINDS.INTS, default))

    def number(self, name: str, default: float | None = None) -> float:
        return float(self._attribute(name, _KINDS.FLOAT, default))

    def numbers(self, name: str, default: Sequence[float] | None = None) -> list[float]:
        return list(self._attribute(name, _KINDS.FLOATS, default))

    def text(self, name: str, default: str | None = None) -> str:
        value = self._attribute(name, _KINDS.STRING, None if default is None else default.encode())
        return bytes(value).decode(errors="replace")

    def texts(self, name: str) -> list[str]:
        return [bytes(value).decode(errors="replace") for value in self._attribute(name, _KINDS.STRINGS, [])]

    def choice(self, name: str, *supported: str) -> str:
        """A string attribute, whose default is the first of those supported."""
        return one_of(supported, self.text(name, "") or supported[0], name)

    def tensor(self, name: str) -> Array:
        return read_tensor(self._attribute(name, _KINDS.TENSOR, None))

    def sparse_tensor(self, name: str) -> Array:
        return read_sparse(self._attribute(name, _KINDS.SPARSE_TENSOR, None))

    def graph(self, name: str) -> onnx.GraphProto:
        graph: onnx.GraphProto = self._attribute(name, _KINDS.GRAPH, None)
        return graph

    def run(self, name: str, inputs: Sequence[Value], step: SSAValue | None = None) -> list[Value]:
        """Translate a subgraph here. `step` is the count of the loop whose body it is."""
        return self.scope.run_graph(name, self, inputs, step)

    def random_key(self) -> SSAValue:
        """For `axes.random`. It depends on the seed or else the node, the call, and each loop's step."""
        kinds = {attribute.name: attribute.type for attribute in self.proto.attribute}
        seed = self.scope.draw(self)
        if "seed" in kinds:
            given = self.integer("seed") if kinds["seed"] == _KINDS.INT else self.number("seed")
            seed = int(np.float64(given).view(U64))
        return key_for(self.build, seed, (self.scope.call_number(), *self.scope.steps))


Translation: TypeAlias = Callable[[Node], Expr | SSAValue | TensorSequence | Sequence[Expr | Value]]
TRANSLATIONS: dict[str, Translation] = {}


def translates(*operators: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(operators, translation))
        return translation

    return register


ARITHMETIC: set[str] = set()


def computes(*operators: str) -> Callable[[Translation], Translation]:
    """Register a translation that gets its 16-bit floats as f32, and whose results are then rounded once."""
    ARITHMETIC.update(operators)
    return translates(*operators)
