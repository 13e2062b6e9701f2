"""One TensorFlow node as its translation sees it, and the table of translations."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
from ngraph.dialects.tensor_axes.halves import round_result
from ngraph.frontends.common.registry import TENSORFLOW_OPS
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    NeedsSpecialization,
    PositionalBuilder,
    dtype_of,
    shape_of,
)
from ngraph.frontends.positional.checking import expect_scalar, one_of
from ngraph.frontends.positional.partial_evaluator import MAX_LISTED
from ngraph.frontends.positional.values import unwrap_results
from ngraph.frontends.tensorflow.graphs import Definition
from ngraph.frontends.tensorflow.messages import read_attribute
from ngraph.frontends.tensorflow.values import Resource, Value, described
from ngraph.support.dtypes import Array, DType, kind_of

if TYPE_CHECKING:
    from ngraph.frontends.tensorflow.scope import Scope

_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class Node:
    """A file may leave out an attribute that has its default value, so each translation gives that."""

    definition: Definition
    inputs: Sequence[Value]
    scope: Scope
    widens: bool = False
    """Whether its 16-bit floats are read as f32, and rounded when they are written to a variable."""

    @property
    def op(self) -> str:
        return self.definition.op

    @property
    def build(self) -> PositionalBuilder:
        return self.scope.build

    # Tensors.

    def value(self, position: int) -> Value:
        """An input of any kind. A TensorFlow 1 variable is read."""
        if not -len(self.inputs) <= position < len(self.inputs):
            raise Invalid(f"input {position} is missing")
        value = self.scope.read_through(self.inputs[position])
        return self._widened(value) if isinstance(value, SSAValue) else value

    def _widened(self, x: SSAValue) -> SSAValue:
        return self.build.named.widen(x) if self.widens else x

    def input(self, position: int, kind: type[_Kind], what: str) -> _Kind:
        if not isinstance(value := self.value(position), kind):
            raise Invalid(f"input {position} must be {what}, but is {described(value)}")
        return value

    def __getitem__(self, position: int) -> SSAValue:
        return self.input(position, SSAValue, "a tensor of numbers")  # type: ignore[type-abstract]

    def expr(self, position: int) -> Expr:
        """Return an input with operators, which broadcast as in NumPy."""
        return self.build.expr(self[position])

    @property
    def tensors(self) -> list[SSAValue]:
        """All its inputs, of which there is at least one."""
        return [self[position] for position in range(max(len(self.inputs), 1))]

    def scalar(self, position: int) -> SSAValue:
        return expect_scalar(self.build, self[position], f"input {position}")

    def indices(self, position: int) -> SSAValue:
        if kind_of(dtype := dtype_of(self[position])) not in "iu":
            raise Invalid(f"input {position} must hold integers, not {dtype}")
        return self[position]

    # Inputs that give lengths and positions. They may change from call to call.

    def integer_inputs(self, position: int) -> list[Integer]:
        return self.build.evaluator.integers(self.indices(position))

    def integer_input(self, position: int) -> Integer:
        self.scalar(position)
        return self.integer_inputs(position)[0]

    # Inputs that decide a rank or a choice of axes. The model is compiled for each of their values.

    def known(self, position: int) -> Array:
        if (values := self.build.evaluator.value_of(self[position])) is None:
            name = self.definition.inputs[position].node
            raise NeedsSpecialization(f"it needs to know the values of '{name}'", self[position])
        return values

    def listed(self, position: int) -> list[int]:
        if 0 in shape_of(self.indices(position)):
            return []
        if (values := self.known(position)).size > MAX_LISTED:
            raise Invalid(f"input {position} holds at most {MAX_LISTED:,} numbers, not {values.size:,}")
        return [*map(int, values.flat)]

    def axis(self, position: int) -> int:
        self.scalar(position)
        return self.listed(position)[0]

    # Variables.

    def resource(self, position: int) -> Resource:
        """A variable of either generation, or a TensorArray. `read` and `write` take it."""
        if position >= len(self.inputs) or not isinstance(found := self.inputs[position], Resource):
            raise Invalid(f"input {position} must be a variable or a handle")
        return found

    def read(self, variable: Resource) -> SSAValue:
        return self._widened(self.scope.read(variable))

    def write(self, variable: Resource, value: SSAValue) -> None:
        if self.widens:
            value = round_result(self.build.named, value, dtype_of(self.scope.read(variable)))
        self.scope.write(variable, value)

    # Attributes.

    def has(self, name: str) -> bool:
        return name in self.definition.attributes

    def attribute(self, name: str, kind: type[_Kind], default: _Kind | None = None) -> _Kind:
        if not self.has(name):
            if default is None:
                raise Invalid(f"the attribute '{name}' is missing")
            return default
        if not isinstance(value := read_attribute(self.definition.attributes[name]), kind):
            raise Invalid(f"the attribute '{name}' cannot be {reprlib.repr(value)}")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return self.attribute(name, int, default)

    def count(self, name: str) -> int:
        """Of its outputs."""
        if not 0 <= (count := self.integer(name)) <= MAX_LISTED:
            raise Invalid(f"{name} is {count:,}, but a node has from 0 to {MAX_LISTED:,} outputs")
        return count

    def flag(self, name: str, default: bool = False) -> bool:
        return self.attribute(name, bool, default)

    def number(self, name: str, default: float | None = None) -> float:
        return self.attribute(name, float, default)

    def text(self, name: str, default: str | None = None) -> str:
        return self.attribute(name, str, default)

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        values = self.attribute(name, list, None if default is None else list(default))
        if not all(isinstance(value, int) for value in values):
            raise Invalid(f"the attribute '{name}' must list integers, but is {values}")
        return values

    def choice(self, name: str, *supported: str) -> str:
        """A string attribute, whose default is the first of those supported."""
        return one_of(supported, self.text(name, supported[0]), name)

    def dtype(self, name: str, default: DType | None = None) -> DType:
        if self.has(name) and isinstance(found := self.attribute(name, object), str):
            raise Invalid(f"tensors of {found} are not supported")
        return self.attribute(name, np.dtype, default)

    def random_key(self) -> SSAValue:
        """For `axes.random`. It depends on the seeds or else the node, the call, and each loop's step."""
        return self.scope.random_key(self)


Translate: TypeAlias = Callable[[Node], Expr | Value | Sequence[Expr | Value]]
_Translate = TypeVar("_Translate", bound=Translate)


@dataclass(frozen=True)
class Translation:
    translate: Translate
    outputs: Sequence[str]
    """TensorFlow's names for its outputs, if it has several. Functions refer to them so."""
    writes: bool
    """Whether it writes to a variable, which is then its first input."""
    computes: bool = False
    """Whether it gets its 16-bit floats as f32, and its results are then rounded once."""
    is_mixed: bool = False
    """Whether it takes f32 beside its type T. Only its first result then has that type."""

    def results(self, node: Node) -> Sequence[Value]:
        return unwrap_results(self.translate(node))


TRANSLATIONS: dict[str, Translation] = {}


def translates(*ops: str, outputs: str = "", writes: bool = False) -> Callable[[_Translate], _Translate]:
    """`outputs` is as in "values indices". One list of outputs, as Split has, needs no name."""
    return _registering(ops, outputs=outputs.split(), writes=writes)


def computes(
    *ops: str, outputs: str = "", writes: bool = False, is_mixed: bool = False
) -> Callable[[_Translate], _Translate]:
    """Register a translation that gets its 16-bit floats as f32, and whose results are then rounded once."""
    return _registering(ops, outputs=outputs.split(), writes=writes, computes=True, is_mixed=is_mixed)


def _registering(ops: Sequence[str], **fields: Any) -> Callable[[_Translate], _Translate]:
    def register(translate: _Translate) -> _Translate:
        TRANSLATIONS.update(dict.fromkeys(ops, Translation(translate, **fields)))
        return translate

    return register


def is_supported(op: str) -> bool:
    return op in TENSORFLOW_OPS or op in TRANSLATIONS


def translation_of(node: Definition) -> Translation:
    if node.op not in TENSORFLOW_OPS:
        return TRANSLATIONS[node.op]
    converter, outputs = TENSORFLOW_OPS[node.op]

    def translate(node: Node) -> Sequence[Value]:
        attributes = {name: node.attribute(name, object) for name in node.definition.attributes}
        results = converter(node.build, node.tensors if node.inputs else [], attributes, None)
        if len(results) != max(len(outputs), 1):
            raise Invalid(f"its converter gave {len(results)} results; name them with outputs=")
        return results

    return Translation(translate, outputs, False)


def writes_variable(node: Definition) -> bool:
    return is_supported(node.op) and translation_of(node).writes
