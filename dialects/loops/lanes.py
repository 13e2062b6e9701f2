"""Ops on scalars and vectors alike. xDSL's comparisons, select and conversions verify only on scalars."""

from xdsl.dialects.arith import floatingPointLike
from xdsl.dialects.builtin import AnyFloat, IndexType, MemRefType, UnitAttr, VectorType, i1
from xdsl.ir import Attribute
from xdsl.irdl import (
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.text.syntax import Op, syntax

FLOAT_PREDICATES = ("oeq", "une", "olt", "ole", "ogt", "oge")
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FLOATS = VarConstraint("T", floatingPointLike)


def element_of(type: Attribute) -> Attribute:
    return type.element_type if isinstance(type, VectorType | MemRefType) else type


def width_of(type: Attribute) -> int:
    return type.element_count() if isinstance(type, VectorType) else 1


def _check_lanes(type: Attribute, element: Attribute, like: Attribute, what: str) -> None:
    if element_of(type) != element or width_of(type) != width_of(like):
        raise VerifyException(f"{what} must have one {element} for each lane of {like}")


@irdl_op_definition
class CompareOp(Op):
    """`loops.compare olt %a, %b : vector<8xi1>`, with the predicates of `arith`."""

    name = "loops.compare"
    predicate = prop_def(NameAttr)
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = syntax("$predicate %lhs `,` %rhs attr-dict `:` type($result)")

    @property
    def relation(self) -> str:
        """As C writes it, whatever the predicate says of signs and of NaN."""
        return _RELATIONS[self.predicate.data[-2:]]

    def verify_(self) -> None:
        known = FLOAT_PREDICATES if isinstance(element_of(self.lhs.type), AnyFloat) else INTEGER_PREDICATES
        if self.lhs.type != self.rhs.type or self.predicate.data not in known:
            raise VerifyException(
                f"cannot compare {self.lhs.type} and {self.rhs.type} by {self.predicate.data}"
            )
        _check_lanes(self.result.type, i1, self.lhs.type, "the result")


@irdl_op_definition
class SelectOp(Op):
    """`loops.select %condition, %a, %b : vector<8xf32>`: `%a` where the condition holds, else `%b`."""

    name = "loops.select"
    condition = operand_def()
    if_true = operand_def()
    if_false = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = syntax("%condition `,` %if_true `,` %if_false attr-dict `:` type($result)")

    def verify_(self) -> None:
        _check_lanes(self.condition.type, i1, self.result.type, "the condition")
        if not self.if_true.type == self.if_false.type == self.result.type:
            raise VerifyException("both choices must have the result's type")


@irdl_op_definition
class ConvertOp(Op):
    """`loops.convert %x : vector<8xi32>`. Floats saturate on the way to integers, and NaN gives 0.

    With `unsigned`, the integer operand, or else the integer result, has no sign.
    """

    name = "loops.convert"
    unsigned = opt_prop_def(UnitAttr)
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = syntax("(`unsigned` $unsigned^)? %value attr-dict `:` type($result)")

    def verify_(self) -> None:
        _check_lanes(self.result.type, element_of(self.result.type), self.value.type, "the result")


@irdl_op_definition
class RemainderOp(Op):
    """`loops.remainder %a, %b : f32`: C's fmod, which xDSL's `arith` lacks."""

    name = "loops.remainder"
    lhs = operand_def(_FLOATS)
    rhs = operand_def(_FLOATS)
    result = result_def(_FLOATS)
    traits = traits_def(Pure())
    assembly_format = syntax("%lhs `,` %rhs attr-dict `:` type($result)")


def _check_scattered(memory: Attribute, offsets: Attribute, mask: Attribute, values: Attribute) -> None:
    _check_lanes(mask, i1, values, "the mask")
    _check_lanes(offsets, IndexType(), values, "the offsets")
    _check_lanes(values, element_of(memory), offsets, "the values")


@irdl_op_definition
class GatherOp(Op):
    """`loops.gather %x[%offsets] where %mask : vector<8xf32>`. Lanes that are off give zero."""

    name = "loops.gather"
    memory = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    result = result_def(VectorType)
    assembly_format = syntax("%memory `[` %offsets `]` `where` %mask attr-dict `:` type($result)")

    def verify_(self) -> None:
        _check_scattered(self.memory.type, self.offsets.type, self.mask.type, self.result.type)


@irdl_op_definition
class ScatterOp(Op):
    """`loops.scatter %values to %x[%offsets] where %mask`"""

    name = "loops.scatter"
    memory = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    values = operand_def(VectorType)
    assembly_format = syntax("%values `to` %memory `[` %offsets `]` `where` %mask attr-dict")

    def verify_(self) -> None:
        _check_scattered(*self.operand_types)
