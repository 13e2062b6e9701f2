"""Tensors that share one memory, as the pieces of a concat do."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue
from xdsl.irdl import result_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.kernels.accesses import AccessOp
from ngraph.dialects.kernels.kernel import KernelOp
from ngraph.dialects.kernels.types import TensorType
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.support.third_party.xdsl_ops import op_definition


@op_definition
class JoinOp(Op):
    """A tensor that several kernels have each written a part of, such as a concat.

    Example: `kernels.join %a, %b : !kernels.tensor<C:64, f32>`

    It copies nothing. Each operand has the type of the whole tensor, and aliases its memory from the start.
    """

    name = "kernels.join"
    pieces = var_operand_def(TensorType)
    result = result_def(TensorType)
    assembly_format = syntax("%pieces attr-dict `:` type($result)")

    @staticmethod
    def of(pieces: Sequence[SSAValue]) -> JoinOp:
        return JoinOp.create(operands=pieces, result_types=[pieces[0].type])

    def verify_(self) -> None:
        if not self.pieces or not all(self._is_valid_piece(piece) for piece in self.pieces):
            raise VerifyException("its pieces must have its type, and come from kernels or joins beside it")

    def _is_valid_piece(self, piece: SSAValue) -> bool:
        producer = piece.owner
        is_sibling = isinstance(producer, KernelOp | JoinOp) and producer.parent is self.parent
        return is_sibling and piece.type == self.result.type


def aliases_of(tensor: SSAValue) -> list[SSAValue]:
    """Return a tensor, followed by every other value that joins make an alias of it."""
    aliases = {tensor: None}  # The dict serves as an ordered set.
    worklist = [tensor]
    visited_joins = set()
    while worklist:
        value = worklist.pop()
        users = [use.operation for use in value.uses]
        for op in (value.owner, *users):
            if not isinstance(op, JoinOp) or op in visited_joins:
                continue
            visited_joins.add(op)
            new_aliases = [alias for alias in (*op.pieces, op.result) if alias not in aliases]
            aliases |= dict.fromkeys(new_aliases)
            worklist += new_aliases
    return list(aliases)


def is_pinned(tensor: SSAValue) -> bool:
    """Tell whether a tensor's layout and memory are fixed, because it or an alias is passed on whole.

    A return, a loop and a print all do that, whereas a kernel can adapt to any layout.
    """
    users = (use.operation for alias in aliases_of(tensor) for use in alias.uses)
    return not all(isinstance(user, AccessOp | JoinOp) for user in users)


def is_only_read(tensor: SSAValue) -> bool:
    """Tell whether only kernels' accesses use a tensor, so that it can be made anywhere ahead of them."""
    # These accesses are all reads, since a kernel writes a result through its body's argument instead.
    return all(isinstance(use.operation, AccessOp) for use in tensor.uses)
