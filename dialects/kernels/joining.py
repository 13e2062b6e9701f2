"""Tensors that share one memory, as the pieces of a concat do."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, result_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.kernels.body import AccessOp, KernelOp
from ngraph.dialects.kernels.types import TensorType
from ngraph.dialects.text.syntax import Op, syntax


@irdl_op_definition
class JoinOp(Op):
    """`kernels.join %a, %b : ...`: the whole of a tensor, of which each operand's kernel wrote a part.

    It moves nothing. The operands have the type of the whole, and are in its memory from the start.
    """

    name = "kernels.join"
    pieces = var_operand_def(TensorType)
    result = result_def(TensorType)
    assembly_format = syntax("%pieces attr-dict `:` type($result)")

    @staticmethod
    def of(pieces: Sequence[SSAValue]) -> JoinOp:
        return JoinOp.create(operands=pieces, result_types=[pieces[0].type])

    def verify_(self) -> None:
        if not self.pieces or not all(
            x.type == self.result.type
            and isinstance(x.owner, KernelOp | JoinOp)
            and x.owner.parent is self.parent
            for x in self.pieces
        ):
            raise VerifyException("its pieces must have its type, and come from kernels or joins beside it")


def sharing(tensor: SSAValue) -> list[SSAValue]:
    """The values in the same memory as a tensor, itself first."""
    found, pending, joins = {tensor: None}, [tensor], set()
    while pending:
        value = pending.pop()
        for op in (value.owner, *(use.operation for use in value.uses)):
            if isinstance(op, JoinOp) and op not in joins:
                joins.add(op)
                pending += (new := [x for x in (*op.pieces, op.result) if x not in found])
                found |= dict.fromkeys(new)
    return list(found)


def is_pinned(tensor: SSAValue) -> bool:
    """Whether a tensor is passed on whole, by a function or a loop, which fixes its layout and its place."""
    return not all(isinstance(use.operation, AccessOp | JoinOp) for x in sharing(tensor) for use in x.uses)


def is_only_read(tensor: SSAValue) -> bool:
    """Whether it is neither pinned nor joined, so that it can be made anywhere ahead of its readers."""
    return all(isinstance(use.operation, AccessOp) for use in tensor.uses)
