"""The ops of an entry function at the layout level: what surrounds the kernels."""

from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, result_def, traits_def, var_operand_def
from xdsl.traits import Pure, SymbolTable
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr, LiteralAttr
from ngraph.dialects.kernels.body import BodyOp, Scope
from ngraph.dialects.kernels.control import RepeatOp
from ngraph.dialects.kernels.types import BufferType, TensorType, dtype_of, type_of
from ngraph.dialects.syntax import Op, syntax
from ngraph.dialects.tensors import NamedTensorType, check_length, check_literal
from ngraph.support.lengths import Length, symbols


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
    complaint = prop_def(StringAttr)
    assembly_format = "$slack `at_least_zero` `else` $complaint attr-dict"

    def verify_(self) -> None:
        check_length(self.slack.data)


@irdl_op_definition
class AllocOp(Op):
    """`kernels.alloc at 4096 : ...`: memory for a tensor. Once planned, it is a byte offset in the arena."""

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
    """The symbols that a function or a kernel depends on, sorted."""
    lengths: list[Length] = []
    counters = set()
    for op in root.walk():
        values = [
            *op.results,
            *(arg for region in op.regions for block in region.blocks for arg in block.args),
        ]
        lengths += [
            n for value in values if isinstance(value.type, NamedTensorType) for n in value.type.shape
        ]
        if isinstance(op, BodyOp):
            lengths += op.indices()
        if isinstance(op, Scope):
            lengths += op.lengths.values()
        lengths += [value.data for value in op.properties.values() if isinstance(value, LengthAttr)]
        if isinstance(op, RepeatOp):
            counters.add(op.symbol)
    return [name for name in symbols(lengths) if name not in counters]
