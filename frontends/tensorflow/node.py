"""A TensorFlow node as its translation sees it, and the table of translations.

A translation is a function from a `Node` to its results, which a decorator registers for some ops:

    @translates("ExpandDims")
    def expand_dims(node: Node) -> SSAValue:
        return node.build.unsqueeze(node[0], [node.axis(1)])
"""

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
from ngraph.frontends.tensorflow.graphs import NodeDef
from ngraph.frontends.tensorflow.protos import read_attribute
from ngraph.frontends.tensorflow.values import Resource, Value, describe_kind
from ngraph.support.dtypes import Array, DType, kind_of

if TYPE_CHECKING:
    from ngraph.frontends.tensorflow.scope import Scope

_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class Node:
    """A node and the values of its inputs. Its methods read and check an input or an attribute.

    Inputs are taken by position, and attributes by name. A file may leave out an attribute that has its
    default value, so each translation supplies the default. An attribute without one is required.
    """

    definition: NodeDef
    inputs: Sequence[Value]
    scope: Scope
    widens: bool = False
    """Whether 16-bit floats are read as f32, and rounded again when they are written to a variable."""

    @property
    def op(self) -> str:
        return self.definition.op

    @property
    def build(self) -> PositionalBuilder:
        return self.scope.build

    # Inputs.

    def value(self, position: int) -> Value:
        """Return an input of any kind. A TensorFlow 1 variable gives its content."""
        if not -len(self.inputs) <= position < len(self.inputs):
            raise Invalid(f"input {position} is missing")
        value = self.scope.dereference(self.inputs[position])
        return self._widen(value) if isinstance(value, SSAValue) else value

    def _widen(self, x: SSAValue) -> SSAValue:
        return self.build.named.widen(x) if self.widens else x

    def input_of_kind(self, position: int, kind: type[_Kind], what: str) -> _Kind:
        """Return an input that must be an instance of `kind`, which an error message calls `what`."""
        value = self.value(position)
        if not isinstance(value, kind):
            raise Invalid(f"input {position} must be {what}, but is {describe_kind(value)}")
        return value

    def __getitem__(self, position: int) -> SSAValue:
        """Return an input that must be a tensor."""
        return self.input_of_kind(position, SSAValue, "a tensor of numbers")  # type: ignore[type-abstract]

    def expr(self, position: int) -> Expr:
        """Return an input with operators, which broadcast as in NumPy."""
        return self.build.expr(self[position])

    @property
    def tensors(self) -> list[SSAValue]:
        """All the inputs, which must be one or more tensors."""
        if not self.inputs:
            raise Invalid("input 0 is missing")
        return [self[position] for position in range(len(self.inputs))]

    def scalar(self, position: int) -> SSAValue:
        """Return an input that must have one element, as a scalar."""
        return expect_scalar(self.build, self[position], f"input {position}")

    def indices(self, position: int) -> SSAValue:
        """Return an input that must be a tensor of integers."""
        x = self[position]
        if kind_of(dtype_of(x)) not in "iu":
            raise Invalid(f"input {position} must hold integers, not {dtype_of(x)}")
        return x

    # Inputs that give lengths and positions, which may change from call to call.

    def integer_inputs(self, position: int) -> list[Integer]:
        """Return the elements of an integer input, each as a constant, a symbolic length or an i64 scalar."""
        return self.build.evaluator.integers(self.indices(position))

    def integer_input(self, position: int) -> Integer:
        """Return the only element of an integer input, as a constant, a symbolic length or an i64 scalar."""
        self.scalar(position)  # This checks that there is one element.
        return self.integer_inputs(position)[0]

    # Inputs that decide a rank or a choice of axes, and so must be constant.

    def static_input(self, position: int) -> Array:
        """Return an input's elements. If they are not constant, ask for the model to be specialized.

        To specialize is to import the model again once a call has shown the values.
        """
        values = self.build.evaluator.value_of(self[position])
        if values is None:
            name = self.definition.inputs[position].node
            raise NeedsSpecialization(f"it needs to know the values of '{name}'", self[position])
        return values

    def static_integers(self, position: int) -> list[int]:
        """Return the elements of a constant integer input, as a flat list."""
        # An empty input has no elements to know, so it need not be constant.
        if 0 in shape_of(self.indices(position)):
            return []
        values = self.static_input(position)
        if values.size > MAX_LISTED:
            raise Invalid(f"input {position} holds at most {MAX_LISTED:,} numbers, not {values.size:,}")
        return [int(value) for value in values.flat]

    def axis(self, position: int) -> int:
        """Return the only element of a constant integer input. As an axis, it may count from the end."""
        self.scalar(position)  # This checks that there is one element.
        return self.static_integers(position)[0]

    # Variables.

    def resource(self, position: int) -> Resource:
        """Return an input that must be a variable, a TensorArray or a stack, without reading it."""
        value = self.inputs[position] if position < len(self.inputs) else None
        if not isinstance(value, Resource):
            raise Invalid(f"input {position} must be a variable or a handle")
        return value

    def read(self, variable: Resource) -> SSAValue:
        """Return a variable's present value, widened as the inputs are."""
        return self._widen(self.scope.read(variable))

    def write(self, variable: Resource, value: SSAValue) -> None:
        """Assign a value to a variable. If the node widens, the value is rounded to the variable's type."""
        if self.widens:
            value = round_result(self.build.named, value, dtype_of(self.scope.read(variable)))
        self.scope.write(variable, value)

    # Attributes.

    def has_attribute(self, name: str) -> bool:
        """Tell whether the node has an attribute."""
        return name in self.definition.attributes

    def attribute(self, name: str, kind: type[_Kind], default: _Kind | None = None) -> _Kind:
        """Return an attribute, which must be an instance of `kind`."""
        if not self.has_attribute(name):
            if default is None:
                raise Invalid(f"the attribute '{name}' is missing")
            return default
        value = read_attribute(self.definition.attributes[name])
        if not isinstance(value, kind):
            raise Invalid(f"the attribute '{name}' cannot be {reprlib.repr(value)}")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return self.attribute(name, int, default)

    def result_count(self, name: str) -> int:
        """Return an attribute that gives the number of the node's results."""
        count = self.integer(name)
        if not 0 <= count <= MAX_LISTED:
            raise Invalid(f"{name} is {count:,}, but a node has from 0 to {MAX_LISTED:,} outputs")
        return count

    def flag(self, name: str, default: bool = False) -> bool:
        return self.attribute(name, bool, default)

    def number(self, name: str, default: float | None = None) -> float:
        return self.attribute(name, float, default)

    def text(self, name: str, default: str | None = None) -> str:
        """Return an attribute that is a string, or the name of one that is a function."""
        return self.attribute(name, str, default)

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        values = self.attribute(name, list, None if default is None else list(default))
        if not all(isinstance(value, int) for value in values):
            raise Invalid(f"the attribute '{name}' must list integers, but is {values}")
        return values

    def choice(self, name: str, *supported: str) -> str:
        """Return a string attribute that must be one of those supported. The first is its default."""
        return one_of(supported, self.text(name, supported[0]), name)

    def dtype(self, name: str, default: DType | None = None) -> DType:
        """Return an attribute that must be a numeric element type."""
        if self.has_attribute(name):
            value = self.attribute(name, object)
            if isinstance(value, str):  # Any other type is read as its name.
                raise Invalid(f"tensors of {value} are not supported")
        return self.attribute(name, np.dtype, default)

    # Random numbers.

    def random_key(self) -> SSAValue:
        """Return this node's key for `axes.random`, which differs in each call and each step of a loop."""
        return self.scope.random_key(self)


Translate: TypeAlias = Callable[[Node], Expr | Value | Sequence[Expr | Value]]
"""A function that emits the IR for a node, and returns its result or its results."""
_Translate = TypeVar("_Translate", bound=Translate)


@dataclass(frozen=True)
class Translation:
    """The function that translates an op, and the facts about the op that the importer needs."""

    translate: Translate
    outputs: Sequence[str]
    """TensorFlow's names for the op's outputs, if it has several. Nodes in functions use these names."""
    writes: bool = False
    """Whether the op writes to a variable, which is then its first input."""
    is_in_f32: bool = False
    """Whether the function gets its 16-bit floats as f32, and its results are then rounded once."""
    is_mixed: bool = False
    """Whether the op takes f32 inputs beside those of its type T. Only its first result then has type T.

    An example is FusedBatchNorm, whose parameters and statistics are f32 even if its image has 16 bits.
    """

    def apply(self, node: Node) -> Sequence[Value]:
        """Translate a node, and return the list of its results."""
        return unwrap_results(self.translate(node))


TRANSLATIONS: dict[str, Translation] = {}
"""The built-in translation of each op. Importing the `operators` package fills it."""


def translates(*ops: str, outputs: str = "", writes: bool = False) -> Callable[[_Translate], _Translate]:
    """Return a decorator that registers a translation for some ops. `Translation` describes the options.

    `outputs` has names between spaces, as in "values indices". A single list of outputs, as Split has, needs
    no name.
    """
    return _registering_decorator(ops, outputs=outputs.split(), writes=writes)


def translates_in_f32(
    *ops: str, outputs: str = "", writes: bool = False, is_mixed: bool = False
) -> Callable[[_Translate], _Translate]:
    """Return a decorator like that of `translates`, for a translation that works on 16-bit floats in f32."""
    return _registering_decorator(
        ops, outputs=outputs.split(), writes=writes, is_in_f32=True, is_mixed=is_mixed
    )


def _registering_decorator(ops: Sequence[str], **fields: Any) -> Callable[[_Translate], _Translate]:
    def register(translate: _Translate) -> _Translate:
        TRANSLATIONS.update(dict.fromkeys(ops, Translation(translate, **fields)))
        return translate

    return register


def is_supported(op: str) -> bool:
    """Tell whether an op has a user's converter or a built-in translation."""
    return op in TENSORFLOW_OPS or op in TRANSLATIONS


def translation_of(definition: NodeDef) -> Translation:
    """Return the translation of a supported node. A user's converter comes before a built-in one."""
    if definition.op not in TENSORFLOW_OPS:
        return TRANSLATIONS[definition.op]
    converter, outputs = TENSORFLOW_OPS[definition.op]

    def run_converter(node: Node) -> Sequence[Value]:
        attributes = {name: node.attribute(name, object) for name in node.definition.attributes}
        inputs = node.tensors if node.inputs else []
        # The last argument is for a Keras layer's weights, of which an op has none.
        results = converter(node.build, inputs, attributes, None)
        if len(results) != max(len(outputs), 1):
            raise Invalid(f"its converter gave {len(results)} results; name them with outputs=")
        return results

    return Translation(run_converter, outputs)


def writes_variable(node: NodeDef) -> bool:
    """Tell whether a node's op is a supported one that writes to a variable."""
    return is_supported(node.op) and translation_of(node).writes
