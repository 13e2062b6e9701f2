"""Printing, and what keeps an op that has an effect from being dropped or merged."""

from xdsl.ir import Operation
from xdsl.irdl import irdl_op_definition, operand_def
from xdsl.rewriter import Rewriter
from xdsl.traits import EffectInstance, MemoryEffect

from ngraph.dialects.tensor_axes.base import TensorOp, TensorType
from ngraph.dialects.tensors import Effect, Printing
from ngraph.dialects.text.syntax import syntax
from ngraph.dialects.walking import ops_of


@irdl_op_definition
class PrintOp(TensorOp, Printing):
    """`axes.print %x as "label"` prints a tensor each time that it is reached, in order with other prints."""

    name = "axes.print"
    x = operand_def(TensorType)
    assembly_format = syntax("%x `as` $label (`of` $stored^)? attr-dict")

    def check_types(self) -> None:
        _ = self.dtype


def prints(op: Operation) -> bool:
    return bool(ops_of(PrintOp, op))


def remove_prints(root: Operation) -> None:
    for op in ops_of(PrintOp, root):
        Rewriter.erase_op(op)


def has_effect(op: Operation) -> bool:
    return bool(ops_of(Effect, op))


class PureUnlessEffect(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance] | None:
        return None if has_effect(op) else set()
