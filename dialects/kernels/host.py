"""The ops that surround the kernels in an entry function: weights, checks, memory and launches."""

from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure, SymbolTable
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import AxesAttr, LengthAttr, LiteralAttr
from ngraph.dialects.kernels.body import BodyOp, Scope
from ngraph.dialects.kernels.control import RepeatOp
from ngraph.dialects.kernels.types import BufferType, TensorType, dtype_of, type_of
from ngraph.dialects.symbolic.lengths import MAX_SYMBOL, Length, as_variable, symbols, variable
from ngraph.dialects.tensors import MeasureOpBase, NamedTensorType, PrintOpBase, check_length, check_literal
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import I64
from ngraph.support.third_party.xdsl import ops_in
from ngraph.support.third_party.xdsl_ops import op_definition


@op_definition
class WeightOp(Op):
    """A tensor that is looked up by its key: a weight of the model, or a result of `@ng.prepare`.

    Example: `kernels.weight "fc.weight" : !kernels.tensor<F:784, H:100, f32>`
    """

    name = "kernels.weight"
    key = prop_def(StringAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    assembly_format = "$key attr-dict `:` type($result)"


@op_definition
class ConstantOp(Op):
    """A small constant tensor, which is compiled into the code.

    Example: `kernels.constant [1.0, 2.0] : !kernels.tensor<F:2, f32>`
    """

    name = "kernels.constant"
    value = prop_def(LiteralAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($result)"

    def verify_(self) -> None:
        # Every element must be written out: one number may not stand for them all.
        check_literal(self.value.data, type_of(self.result), splat=False)


@op_definition
class RequireOp(Op):
    """A shape guard, which fails the call with a message if an expression of lengths is negative.

    Example: `kernels.require ?N - 2 at_least_zero else "N must be at least 2"`
    """

    name = "kernels.require"
    slack = prop_def(LengthAttr)
    message = prop_def(StringAttr)
    assembly_format = "$slack `at_least_zero` `else` $message attr-dict"

    def verify_(self) -> None:
        check_length(self.slack.data)


@op_definition
class MeasureOp(MeasureOpBase):
    """The definition of a data-dependent dimension, which sets a symbol to an i64 for the rest of its block.

    Example: `kernels.measure ?K = %count arena 64*?K`

    Once memory is planned, it also reserves an arena of that many bytes, for the tensors whose sizes depend
    on the symbol.
    """

    name = "kernels.measure"
    x = operand_def(TensorType)
    arena = opt_prop_def(LengthAttr)
    assembly_format = syntax("$length `=` %x (`arena` $arena^)? attr-dict")

    def verify_(self) -> None:
        _ = self.symbol  # Reading this property verifies it.
        if self.x.type != TensorType.of({}, I64):
            raise VerifyException(f"takes one i64, not {type_of(self.x).brief()}")


@op_definition
class KeepOp(Op):
    """A named result of data-dependent size, which stays in its arena for the caller to read.

    Example: `kernels.keep %y as "name"`

    The caller cannot allocate such a result, since its size is not known when the call starts.
    """

    name = "kernels.keep"
    x = operand_def(TensorType)
    key = prop_def(StringAttr)
    assembly_format = syntax("%x `as` $key attr-dict")

    def verify_(self) -> None:
        if not isinstance(self.x.owner, AllocOp):
            raise VerifyException("keeps only what kernels.alloc gave")


@op_definition
class PrintOp(PrintOpBase):
    """A request that the host print a tensor, whose layout must therefore be row-major.

    Example: `kernels.print %x as "label"`

    With `of i4` and the like, each byte of a u8 tensor is printed as an element of that storage type.
    """

    name = "kernels.print"
    x = operand_def(TensorType)
    assembly_format = syntax("%x `as` $label (`of` $stored^)? attr-dict")

    def verify_(self) -> None:
        _ = self.dtype  # Reading this property verifies it.


@op_definition
class CommitOp(Op):
    """The point of no return in a call, which comes just before the first write to a variable.

    Example: `kernels.commit`

    Nothing after it can fail or be interrupted, so a call updates either all of its variables or none.
    """

    name = "kernels.commit"
    assembly_format = "attr-dict"


@op_definition
class AllocOp(Op):
    """The memory for one tensor.

    Example: `kernels.alloc at 4096 : !kernels.tensor<N:8, f32>`

    `at` is its byte offset in an arena, which `plan-arena` fills in.
    """

    name = "kernels.alloc"
    offset = opt_prop_def(LengthAttr)
    result = result_def(TensorType)
    assembly_format = "(`at` $offset^)? attr-dict `:` type($result)"

    def verify_(self) -> None:
        if self.offset:
            check_length(self.offset.data)
            if isinstance(self.offset.data, int) and self.offset.data < 0:
                raise VerifyException("its offset is negative")


@op_definition
class LaunchOp(Op):
    """A call of an outlined kernel, with the tensors that it reads and writes.

    Example: `kernels.launch @dot_add(%x, %w, %out)`

    `with [size:3]` gives the kernel's symbol `?size` a value, for this launch.
    """

    name = "kernels.launch"
    callee = prop_def(SymbolRefAttr)
    tensors = var_operand_def(TensorType)
    parameters = opt_prop_def(AxesAttr)
    assembly_format = syntax("$callee `(` %tensors `)` (`with` $parameters^)? attr-dict")

    def value_of(self, name: str) -> Length:
        """Return the value that one of the kernel's symbols has in this launch."""
        given = dict(self.parameters.data if self.parameters else ())
        return given.get(name[1:], variable(name))

    def verify_(self) -> None:
        callee = SymbolTable.lookup_symbol(self, self.callee)
        if not isinstance(callee, func.FuncOp):
            raise VerifyException(f"there is no function {self.callee}")
        if callee.function_type.inputs.data != tuple(BufferType(dtype_of(x)) for x in self.tensors):
            raise VerifyException(f"{self.callee} does not take one buffer for each of these tensors")
        for name, value in self.parameters.data if self.parameters else ():
            check_length(value)
            if not as_variable(value) and not (isinstance(value, int) and 0 <= value <= MAX_SYMBOL):
                raise VerifyException(f"the parameter '{name}' must be a symbol, or a number from 0 to 2**48")


def host_ops(root: Operation) -> list[Operation]:
    """Return the ops at any depth inside `root` that are outside every kernel, in the order of their text."""
    found = []
    for region in root.regions:
        for block in region.blocks:
            for op in ops_in(block):
                found.append(op)
                if op.regions and not isinstance(op, Scope):
                    found += host_ops(op)
    return found


def symbols_in(root: Operation) -> list[str]:
    """Return the symbols that a function or a kernel depends on and does not set itself, sorted."""
    lengths: list[Length] = []
    set_inside = set()
    for op in (root, *nested_ops(root)):
        if isinstance(op, Scope):
            lengths += [axis.length for axis in op.axes.data]
        if isinstance(op, BodyOp):  # Its values are scalars.
            lengths += op.indices()
            continue
        lengths += _lengths_of(op)
        if isinstance(op, RepeatOp | MeasureOp):
            set_inside.add(op.symbol)
    return [name for name in symbols(lengths) if name not in set_inside]


def _lengths_of(op: Operation) -> list[Length]:
    """Return the lengths in a host op's properties, and in the types of the values that it defines."""
    lengths = [value.data for value in op.properties.values() if isinstance(value, LengthAttr)]
    if isinstance(op, LaunchOp) and op.parameters:
        lengths += [value for _, value in op.parameters.data]
    values: list[SSAValue] = list(op.results)
    for region in op.regions:
        values += [arg for block in region.blocks for arg in block.args]
    for value in values:
        if isinstance(value.type, NamedTensorType):
            lengths += value.type.shape
    return lengths
