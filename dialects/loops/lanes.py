"""Ops that work lane by lane, on scalars and vectors alike, and masked gathers and scatters.

xDSL's own comparisons, select and conversions verify only on scalars.
"""

from collections.abc import Sequence

from xdsl.dialects.arith import floatingPointLike
from xdsl.dialects.builtin import AnyFloat, IndexType, MemRefType, UnitAttr, VectorType, f32, i1, i8, i16, i32
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    VarConstraint,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NameAttr, NamesAttr
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.support.third_party.xdsl_ops import op_definition

FLOAT_PREDICATES = ("oeq", "une", "olt", "ole", "ogt", "oge")
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FLOATS = VarConstraint("T", floatingPointLike)


def element_of(type: Attribute) -> Attribute:
    """Return the element type of a vector or a memref. A scalar type is returned as it is."""
    return type.element_type if isinstance(type, VectorType | MemRefType) else type


def width_of(type: Attribute) -> int:
    """Return the number of lanes of a vector type, or 1 for any other type."""
    return type.element_count() if isinstance(type, VectorType) else 1


def _check_lanes(type: Attribute, element: Attribute, like: Attribute, what: str) -> None:
    """Check that `type` has this element type, and as many lanes as `like`. `what` names it in the error."""
    if element_of(type) != element or width_of(type) != width_of(like):
        raise VerifyException(f"{what} must have one {element} for each lane of {like}")


@op_definition
class CompareOp(Op):
    """A lane-by-lane comparison, with the predicates of `arith.cmpf` and `arith.cmpi`.

    Example: `loops.compare olt %a, %b : vector<8xi1>`
    """

    name = "loops.compare"
    predicate = prop_def(NameAttr)
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = syntax("$predicate %lhs `,` %rhs attr-dict `:` type($result)")

    @property
    def relation(self) -> str:
        """The predicate's operator in C, such as `<`, without what it says of signs and of NaN."""
        return _RELATIONS[self.predicate.data[-2:]]

    def verify_(self) -> None:
        known = FLOAT_PREDICATES if isinstance(element_of(self.lhs.type), AnyFloat) else INTEGER_PREDICATES
        if self.lhs.type != self.rhs.type or self.predicate.data not in known:
            raise VerifyException(
                f"cannot compare {self.lhs.type} and {self.rhs.type} by {self.predicate.data}"
            )
        _check_lanes(self.result.type, i1, self.lhs.type, "the result")


@op_definition
class SelectOp(Op):
    """A lane-by-lane choice: the first value where a condition holds, and the second elsewhere.

    Example: `loops.select %condition, %a, %b : vector<8xf32>`
    """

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


@op_definition
class ConvertOp(Op):
    """A lane-by-lane conversion to another element type.

    Example: `loops.convert %x : vector<8xi32>`

    Floats saturate on the way to integers, and NaN gives 0. `unsigned` applies to the operand if that is an
    integer, and otherwise to the result.
    """

    name = "loops.convert"
    unsigned = opt_prop_def(UnitAttr)
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = syntax("(`unsigned` $unsigned^)? %value attr-dict `:` type($result)")

    def verify_(self) -> None:
        _check_lanes(self.result.type, element_of(self.result.type), self.value.type, "the result")


@op_definition
class RemainderOp(Op):
    """The remainder of a division of floats, as by C's `fmod`, which xDSL's `arith` lacks.

    Example: `loops.remainder %a, %b : f32`
    """

    name = "loops.remainder"
    lhs = operand_def(_FLOATS)
    rhs = operand_def(_FLOATS)
    result = result_def(_FLOATS)
    traits = traits_def(Pure())
    assembly_format = syntax("%lhs `,` %rhs attr-dict `:` type($result)")


def check_narrow_operands(types: NamesAttr, operands: Sequence[SSAValue], sums: SSAValue) -> int:
    """Check the operands and the sums of a product of narrow types, and return the elements in a group."""
    is_bf16 = types.data == ("bf16", "bf16")
    if not is_bf16 and not (len(types.data) == 2 and set(types.data) <= {"u8", "i8"}):
        raise VerifyException("its two operands must be bytes, u8 or i8, or both bf16")
    element, accumulator, group = (i16, f32, 2) if is_bf16 else (i8, i32, 4)
    if any(element_of(x.type) != element for x in operands) or element_of(sums.type) != accumulator:
        raise VerifyException(f"its operands must be held as {element}, and its sums as {accumulator}")
    if width_of(sums.type) < 4 or width_of(sums.type).bit_count() != 1:
        raise VerifyException("a row of its sums must have 4 lanes, or a higher power of two")
    return group


@op_definition
class DotOp(Op):
    """A multiply-add of narrow types. Each lane of sums gains the dot product of `left` and its own group.

    Example: `loops.dot [u8, i8] %left, %right onto %sums : vector<8xi32>`

    A group is 4 bytes for sums of i32, or 2 bf16 for sums of f32. `left` is one group, and `right` has one
    for each lane.
    """

    name = "loops.dot"
    narrow = prop_def(NamesAttr)
    left = operand_def(VectorType)
    right = operand_def(VectorType)
    sums = operand_def(VectorType)
    result = result_def(VectorType)
    traits = traits_def(Pure())
    assembly_format = syntax("$narrow %left `,` %right `onto` %sums attr-dict `:` type($result)")

    def verify_(self) -> None:
        group = check_narrow_operands(self.narrow, [self.left, self.right], self.sums)
        widths = width_of(self.left.type), width_of(self.right.type)
        if widths != (group, group * width_of(self.sums.type)) or self.result.type != self.sums.type:
            raise VerifyException("it takes one group on the left, and one for each sum on the right")


def _check_masked_access(memory: Attribute, offsets: Attribute, mask: Attribute, values: Attribute) -> None:
    """Check that a gather or a scatter has one offset, one mask bit and one value for each lane."""
    _check_lanes(mask, i1, values, "the mask")
    _check_lanes(offsets, IndexType(), values, "the offsets")
    _check_lanes(values, element_of(memory), offsets, "the values")


@op_definition
class GatherOp(Op):
    """A masked load of a vector, with an offset for each lane. Lanes that are masked off give zero.

    Example: `loops.gather %x[%offsets] where %mask : vector<8xf32>`
    """

    name = "loops.gather"
    memory = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    result = result_def(VectorType)
    assembly_format = syntax("%memory `[` %offsets `]` `where` %mask attr-dict `:` type($result)")

    def verify_(self) -> None:
        _check_masked_access(self.memory.type, self.offsets.type, self.mask.type, self.result.type)


@op_definition
class ScatterOp(Op):
    """A masked store of a vector, with an offset for each lane. Lanes that are masked off write nothing.

    Example: `loops.scatter %values to %x[%offsets] where %mask`
    """

    name = "loops.scatter"
    memory = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    values = operand_def(VectorType)
    assembly_format = syntax("%values `to` %memory `[` %offsets `]` `where` %mask attr-dict")

    def verify_(self) -> None:
        _check_masked_access(self.memory.type, self.offsets.type, self.mask.type, self.values.type)
