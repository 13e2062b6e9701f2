"""Declaring the operators that the onnx package has no schemas for, such as those of ONNX Runtime.

A declaration becomes an `OpSchema`, so its nodes are checked as standard ones are:

    declare(
        "com.microsoft.FastGelu",
        inputs="X: T, bias: T?",
        outputs="Y: T",
        types={"T": FLOAT_TYPES},
    )

    @translates_in_f32("com.microsoft.FastGelu")
    def fast_gelu(node: Node) -> Expr:
        bias = node.optional("bias")
        ...

An input's or an output's type is a key of `types`, or an element type as ONNX spells it, such as `float` or
`int32`. An attribute's is `int`, `ints`, `float`, `floats`, `string`, `strings` or `tensor`. A `?` after any
type makes the item optional. A `*` makes the last input variadic, and lets its tensors differ in type.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnx.defs import OpSchema

FLOAT_TYPES = "float16 bfloat16 float double"
BYTE_TYPES = "int8 uint8"

_OPTIONS = {
    "": OpSchema.FormalParameterOption.Single,
    "?": OpSchema.FormalParameterOption.Optional,
    "*": OpSchema.FormalParameterOption.Variadic,
}


@dataclass(frozen=True)
class Declaration:
    """An operator's schema, and the parts of it that its translation does not implement."""

    schema: OpSchema
    unsupported: frozenset[str]
    fixed: Mapping[str, int | float | str]


DECLARATIONS: dict[str, Declaration] = {}
"""The declaration of each operator, by its qualified name."""


def declare(
    *operators: str,
    inputs: str,
    outputs: str,
    attributes: str = "",
    types: Mapping[str, str] | None = None,
    unsupported: str = "",
    fixed: Mapping[str, int | float | str] | None = None,
) -> None:
    """Declare some operators that have one signature, by their qualified names.

    types: the element types that each type parameter allows, separated by spaces.
    unsupported: the inputs, outputs and attributes that are refused if a node has them, separated by spaces.
    fixed: the attributes that are refused unless they have this one value, which is their default.
    """
    types = types or {}
    constraints = [(name, [f"tensor({each})" for each in types[name].split()], "") for name in types]
    for operator in operators:
        domain, _, name = operator.rpartition(".")
        schema = OpSchema(
            name,
            domain,
            since_version=1,
            inputs=_formals(inputs, types),
            outputs=_formals(outputs, types),
            type_constraints=constraints,
            attributes=_attributes(attributes),
        )
        DECLARATIONS[operator] = Declaration(schema, frozenset(unsupported.split()), fixed or {})


def _items(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the type and the final `?` or `*`, if any, of each item in a list."""
    for item in filter(None, text.split(",")):
        name, marked_type = map(str.strip, item.split(":"))
        type_name = marked_type.rstrip("?*")
        yield name, type_name, marked_type.removeprefix(type_name)


def _formals(text: str, types: Mapping[str, str]) -> list[OpSchema.FormalParameter]:
    formals = []
    for name, type_name, mark in _items(text):
        type_str = type_name if type_name in types else f"tensor({type_name})"
        formal = OpSchema.FormalParameter(
            name, type_str, param_option=_OPTIONS[mark], is_homogeneous=mark != "*"
        )
        formals.append(formal)
    return formals


def _attributes(text: str) -> list[OpSchema.Attribute]:
    return [
        OpSchema.Attribute(name, getattr(OpSchema.AttrType, type_name.upper()), required=not mark)
        for name, type_name, mark in _items(text)
    ]
