"""Checking a node against its operator's schema or its function, so that translations see only legal nodes.

A *formal* is the declaration of an input, an output or an attribute in a schema.
"""

from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from ngraph.frontends.onnx.declarations import DECLARATIONS, Declaration
from ngraph.frontends.positional import Invalid, dtype_of
from ngraph.frontends.positional.values import TensorSequence, Value
from ngraph.support.dtypes import DType
from ngraph.support.errors import NGraphError

OLDEST_OPSET = 7
"""The oldest opset that is fully supported."""
NEWEST_OPSET = 29
"""The newest supported opset. A later one may give an operator a new meaning."""
ML_DOMAIN = "ai.onnx.ml"
OTHER_DOMAINS = {ML_DOMAIN: 5, "com.microsoft": 1}
"""The newest supported version of each other domain. An operator means the same in all of its versions."""

_STANDARD_DOMAINS = ("", "ai.onnx")
_ATTRIBUTE_TYPE_OF_FIELD = {
    "f": onnx.AttributeProto.FLOAT,
    "i": onnx.AttributeProto.INT,
    "s": onnx.AttributeProto.STRING,
    "t": onnx.AttributeProto.TENSOR,
    "g": onnx.AttributeProto.GRAPH,
    "floats": onnx.AttributeProto.FLOATS,
    "ints": onnx.AttributeProto.INTS,
    "strings": onnx.AttributeProto.STRINGS,
}


# Opsets and schemas.


def opset_of(imports: Sequence[onnx.OperatorSetIdProto], default: int = 0) -> int:
    """Return the version of the standard domain that a model or a function imports."""
    return max((entry.version for entry in imports if entry.domain in _STANDARD_DOMAINS), default=default)


def qualified_operator(node: onnx.NodeProto) -> str:
    """Return the name of a node's operator, prefixed with its domain unless that is the standard one."""
    if node.domain in _STANDARD_DOMAINS:
        return str(node.op_type)
    return f"{node.domain}.{node.op_type}"


def is_standard(operator: str) -> bool:
    """Tell whether a qualified name is that of an operator whose meaning depends on the standard opset."""
    return "." not in operator and operator not in DECLARATIONS


def check_domain_versions(imports: Sequence[onnx.OperatorSetIdProto], used: Container[str]) -> None:
    """Refuse a version of another domain that is too new, if that domain is among the `used` ones."""
    for entry in imports:
        newest = OTHER_DOMAINS.get(entry.domain)
        if newest is not None and entry.version > newest and entry.domain in used:
            raise Invalid(
                f"it uses version {entry.version} of {entry.domain}, but the newest supported is {newest}"
            )


def _check_onnx_version() -> None:
    """Refuse an old onnx, which gives a new opset an old meaning, and has wrong bodies for Attention."""
    newest_known = onnx.defs.onnx_opset_version()
    if newest_known < NEWEST_OPSET:
        raise NGraphError(
            f"onnx {onnx.__version__} is too old: it defines operators up to opset {newest_known}, "
            f"and ngraph needs those of opset {NEWEST_OPSET}. Run: pip install --upgrade onnx"
        )


def find_schema(operator: str, opset: int) -> OpSchema | None:
    """Return the schema of an operator, given its qualified name and the standard opset, or else None."""
    if operator in DECLARATIONS:
        return DECLARATIONS[operator].schema
    return _find_onnx_schema(operator, opset)


@cache
def _find_onnx_schema(operator: str, opset: int) -> OpSchema | None:
    """Return onnx's schema for an operator in an opset, or in the first later one that has it, or else None.

    Graph optimisers emit some operators, such as LayerNormalization, in opsets that predate them.
    """
    _check_onnx_version()
    domain, _, name = operator.rpartition(".")
    if domain == ML_DOMAIN and onnx.defs.has(name, OTHER_DOMAINS[domain], domain):
        return onnx.defs.get_schema(name, OTHER_DOMAINS[domain], domain)
    for version in range(max(opset, 1), NEWEST_OPSET + 1):
        if onnx.defs.has(operator, version):
            return onnx.defs.get_schema(operator, version)
    return None


def schema_of(operator: str, opset: int) -> OpSchema:
    """Return the schema that `find_schema` finds, and refuse an operator that has none."""
    schema = find_schema(operator, opset)
    if schema is None:
        raise Invalid(f"there is no such operator in opset {opset}")
    return schema


def is_opset_supported(operator: str, opset: int) -> bool:
    """Tell whether the importer knows what an operator means in an opset.

    An opset before `OLDEST_OPSET` is accepted for the operators that have not changed between the two.
    """
    if not 0 < opset <= NEWEST_OPSET:
        return False
    if opset >= OLDEST_OPSET:
        return True
    old = find_schema(operator, opset)
    supported = find_schema(operator, OLDEST_OPSET)
    return old is not None and supported is not None and old.since_version == supported.since_version


def formal_at(formals: Sequence[OpSchema.FormalParameter], position: int) -> OpSchema.FormalParameter:
    """Return the formal of the input or output at a position. The last formal may be variadic."""
    return formals[min(position, len(formals) - 1)]


# Checks.


def check_node(node: onnx.NodeProto, opset: int, inputs: Sequence[Value]) -> None:
    """Check a node's numbers of inputs and outputs, its attributes and its input types against its schema."""
    operator = qualified_operator(node)
    schema = schema_of(operator, opset)
    # Messages name whatever defines the operator.
    authority = f"opset {opset}" if is_standard(operator) else operator
    for what, count, limit in (
        ("inputs", len(node.input), schema.max_input),
        ("outputs", len(node.output), schema.max_output),
    ):
        if count > limit:
            raise Invalid(f"it has {count} {what}, but {authority} allows at most {limit}")

    formals: Mapping[str, Any] = schema.attributes
    check_attributes(node, formals, f"in {authority}")
    given = {attribute.name: attribute for attribute in node.attribute}
    for name, formal in formals.items():
        if name not in given and formal.required:
            raise Invalid(f"the attribute '{name}' is missing")
        if name in given and given[name].type != int(formal.type):
            raise Invalid(f"the attribute '{name}' must be of type {formal.type.name.lower()}")
    if operator in DECLARATIONS:
        _refuse_unsupported_parts(node, DECLARATIONS[operator])
    _check_inputs(schema, authority, inputs)


def _refuse_unsupported_parts(node: onnx.NodeProto, declaration: Declaration) -> None:
    """Refuse the inputs, outputs and attributes that a declared operator's translation does not implement."""
    schema = declaration.schema
    for what, formals, names in (
        ("input", schema.inputs, node.input),
        ("output", schema.outputs, node.output),
    ):
        for formal, name in zip(formals, names, strict=False):
            if name and formal.name in declaration.unsupported:
                raise Invalid(f"the {what} '{formal.name}' is not supported")
    for attribute in node.attribute:
        if attribute.name in declaration.unsupported:
            raise Invalid(f"the attribute '{attribute.name}' is not supported")
        if attribute.name not in declaration.fixed:
            continue
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        only = declaration.fixed[attribute.name]
        if value != only:
            raise Invalid(f"{attribute.name} {value!r} is not supported, only {only!r}")


def check_call(node: onnx.NodeProto, function: onnx.FunctionProto) -> None:
    """Check a call's inputs and attributes against the model's function that it calls."""
    if len(node.input) > len(function.input):
        raise Invalid(f"it has {len(node.input)} inputs, but its function takes {len(function.input)}")
    with_defaults = [attribute.name for attribute in function.attribute_proto]
    check_attributes(node, {*function.attribute, *with_defaults}, "in its function")


def check_attributes(node: onnx.NodeProto, declared: Container[str], where: str) -> None:
    """Check that each attribute is declared, is given once, and holds a value of the type that it states."""
    seen: set[str] = set()
    for attribute in node.attribute:
        name = attribute.name
        # ONNX lets tools add attributes of their own, whose names start with two underscores.
        if name not in declared and not name.startswith("__"):
            raise Invalid(f"there is no attribute '{name}' {where}")
        if attribute.ref_attr_name or name in seen:
            raise Invalid(f"the attribute '{name}' must have one value")
        seen.add(name)
        # A value in another type's field would be read as 0, or as an empty list.
        for field, _ in attribute.ListFields():
            field_type = _ATTRIBUTE_TYPE_OF_FIELD.get(field.name)
            if field_type is not None and field_type != attribute.type:
                raise Invalid(f"the attribute '{name}' holds a value that is not of its own type")


def _check_inputs(schema: OpSchema, authority: str, inputs: Sequence[Value]) -> None:
    """Check that each input has a type that its formal allows, and that each type parameter has one type."""
    formals = schema.inputs
    # Each type parameter, such as T, is bound by the first input that has it.
    bindings: dict[str, tuple[int, DType]] = {}
    for position in range(max(len(inputs), schema.min_input)):
        formal = formal_at(formals, position)
        # Operators of other domains have up to twenty inputs, which are hard to count.
        label = f"input {position} ({formal.name})" if schema.domain else f"input {position}"
        is_listed = position < len(inputs)
        value = inputs[position] if is_listed else None
        if value is None:
            may_be_omitted = formal.option == OpSchema.FormalParameterOption.Optional
            is_empty_optional = is_listed and any("optional(" in allowed for allowed in formal.types)
            if not may_be_omitted and not is_empty_optional:
                raise Invalid(f"{label} is missing")
            continue
        if isinstance(value, TensorSequence):
            if not any("seq(" in allowed for allowed in formal.types):
                raise Invalid(f"{label} cannot be a sequence in {authority}")
            continue

        dtype = dtype_of(value)
        if not _allows_tensor(formal, dtype):
            raise Invalid(f"{label} cannot be {dtype} in {authority}")
        if not formal.is_homogeneous:
            continue
        first, expected = bindings.setdefault(formal.type_str, (position, dtype))
        if dtype != expected:
            raise Invalid(f"inputs {first} and {position} must have one type, but are {expected} and {dtype}")


def _allows_tensor(formal: OpSchema.FormalParameter, dtype: DType) -> bool:
    """Tell whether a formal takes a tensor of this element type. It lists types as in `tensor(float)`."""
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    tensor_type = f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"
    allowed = formal.types
    return tensor_type in allowed or f"optional({tensor_type})" in allowed
