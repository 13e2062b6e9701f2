"""The print op, and the trait that keeps ops with side effects from being dropped or merged."""

from xdsl.ir import Operation
from xdsl.irdl import operand_def
from xdsl.rewriter import Rewriter
from xdsl.traits import EffectInstance, MemoryEffect

from ngraph.dialects.tensor_axes.base import TensorOp, TensorType
from ngraph.dialects.tensors import PrintOpBase, SideEffectOp
from ngraph.dialects.text.syntax import syntax
from ngraph.dialects.walking import ops_of
from ngraph.support.third_party.xdsl_ops import op_definition


@op_definition
class PrintOp(TensorOp, PrintOpBase):
    """A request to print a tensor each time that the op is reached, in order with other prints.

    Example: `axes.print %x as "label"`

    With `of i4` and the like, each byte of a u8 tensor is printed as an element of that storage type.
    """

    name = "axes.print"
    x = operand_def(TensorType)
    assembly_format = syntax("%x `as` $label (`of` $stored^)? attr-dict")

    def check_types(self) -> None:
        _ = self.dtype  # Reading this property verifies it.


def contains_print(op: Operation) -> bool:
    """Tell whether an op is a print, or has one inside it."""
    return bool(ops_of(PrintOp, op))


def remove_prints(root: Operation) -> None:
    """Erase every print, as from a copy of forward ops that autodiff runs again, which must be silent."""
    for op in ops_of(PrintOp, root):
        Rewriter.erase_op(op)


def has_effect(op: Operation) -> bool:
    """Tell whether an op, or any op inside it, has a side effect."""
    return bool(ops_of(SideEffectOp, op))


class PureUnlessEffect(MemoryEffect):
    """The trait of an op with regions that is pure unless an op inside it has a side effect."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance] | None:
        # To xDSL, None means unknown effects, and an empty set means none.
        return None if has_effect(op) else set()
