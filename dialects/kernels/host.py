"""The ops of an entry function at the layout level: what surrounds the kernels."""

from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure, SymbolTable
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr, LiteralAttr
from ngraph.dialects.kernels.body import BodyOp, Scope
from ngraph.dialects.kernels.control import RepeatOp
from ngraph.dialects.kernels.types import BufferType, TensorType, dtype_of, type_of
from ngraph.dialects.symbolic.lengths import Length, symbols
from ngraph.dialects.tensors import Measuring, NamedTensorType, Printing, check_length, check_literal
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import I64


@irdl_op_definition
class WeightOp(Op):
    """`kernels.weight "fc.weight" : ...`: a model's weight, or a result of `@prepare`."""

    name = "kernels.weight"
    key = prop_def(StringAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    assembly_format = "$key attr-dict `:` type($result)"


@irdl_op_definition
class ConstantOp(Op):
    """`kernels.constant [1.0, 2.0] : ...`: a small tensor that is compiled into the code."""

    name = "kernels.constant"
    value = prop_def(LiteralAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($result)"

    def verify_(self) -> None:
        check_literal(self.value.data, type_of(self.result), splat=False)


@irdl_op_definition
class RequireOp(Op):
    """`kernels.require ?N - 2 at_least_zero else "..."` fails the call unless its lengths satisfy that."""

    name = "kernels.require"
    slack = prop_def(LengthAttr)
    message = prop_def(StringAttr)
    assembly_format = "$slack `at_least_zero` `else` $message attr-dict"

    def verify_(self) -> None:
        check_length(self.slack.data)


@irdl_op_definition
class MeasureOp(Measuring):
    """`kernels.measure ?K = %count arena 64*?K` sets a symbol, for the rest of its block.

    Once planned, it also reserves an arena, for the tensors whose sizes were waiting for it.
    """

    name = "kernels.measure"
    x = operand_def(TensorType)
    arena = opt_prop_def(LengthAttr)
    assembly_format = syntax("$length `=` %x (`arena` $arena^)? attr-dict")

    def verify_(self) -> None:
        _ = self.symbol
        if self.x.type != TensorType.of({}, I64):
            raise VerifyException(f"takes one i64, not {type_of(self.x).brief()}")


@irdl_op_definition
class KeepOp(Op):
    """`kernels.keep %y as "name"`: a result that the caller could not size, and finds in its arena."""

    name = "kernels.keep"
    x = operand_def(TensorType)
    key = prop_def(StringAttr)
    assembly_format = syntax("%x `as` $key attr-dict")

    def verify_(self) -> None:
        if not isinstance(self.x.owner, AllocOp):
            raise VerifyException("keeps only what kernels.alloc gave")


@irdl_op_definition
class PrintOp(Printing):
    """`kernels.print %x as "label"` hands a tensor to the host, which pins it in row-major order."""

    name = "kernels.print"
    x = operand_def(TensorType)
    assembly_format = syntax("%x `as` $label (`of` $stored^)? attr-dict")

    def verify_(self) -> None:
        _ = self.dtype


@irdl_op_definition
class CommitOp(Op):
    """`kernels.commit` precedes the first write to a variable. From here nothing fails or is interrupted."""

    name = "kernels.commit"
    assembly_format = "attr-dict"


@irdl_op_definition
class AllocOp(Op):
    """`kernels.alloc at 4096 : ...`: memory for a tensor. Once planned, it is a byte offset in an arena."""

    name = "kernels.alloc"
    offset = opt_prop_def(LengthAttr)
    result = result_def(TensorType)
    assembly_format = "(`at` $offset^)? attr-dict `:` type($result)"

    def verify_(self) -> None:
        if self.offset:
            check_length(self.offset.data)
            if isinstance(self.offset.data, int) and self.offset.data < 0:
                raise VerifyException("its offset is negative")


@irdl_op_definition
class LaunchOp(Op):
    """`kernels.launch @dot_add(%x, %w, %out)` runs an outlined kernel on its inputs and outputs."""

    name = "kernels.launch"
    callee = prop_def(SymbolRefAttr)
    tensors = var_operand_def(TensorType)
    assembly_format = syntax("$callee `(` %tensors `)` attr-dict")

    def verify_(self) -> None:
        callee = SymbolTable.lookup_symbol(self, self.callee)
        if not isinstance(callee, func.FuncOp):
            raise VerifyException(f"there is no function {self.callee}")
        if callee.function_type.inputs.data != tuple(BufferType(dtype_of(x)) for x in self.tensors):
            raise VerifyException(f"{self.callee} does not take one buffer for each of these tensors")


def symbols_in(root: Operation) -> list[str]:
    """The symbols that a function or a kernel depends on and does not set itself, sorted."""
    lengths: list[Length] = []
    counters = set()
    for op in (root, *nested_ops(root)):
        values: list[SSAValue] = [*op.results]
        for region in op.regions:
            values += [arg for block in region.blocks for arg in block.args]
        for value in values:
            if isinstance(value.type, NamedTensorType):
                lengths += value.type.shape
        if isinstance(op, BodyOp):
            lengths += op.indices()
        if isinstance(op, Scope):
            lengths += op.lengths.values()
        lengths += [value.data for value in op.properties.values() if isinstance(value, LengthAttr)]
        if isinstance(op, RepeatOp | MeasureOp):
            counters.add(op.symbol)
    return [name for name in symbols(set(lengths)) if name not in counters]
