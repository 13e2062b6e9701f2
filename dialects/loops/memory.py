"""Ops on flat memrefs, and the microkernel of a CPU's matmuls and convolutions."""

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, IndexType, MemRefType, VectorType
from xdsl.irdl import (
    SameVariadicOperandSize,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NamesAttr
from ngraph.dialects.loops.lanes import check_narrow_operands, element_of
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.support.third_party.xdsl_ops import op_definition


@op_definition
class ViewOp(Op):
    """A view of memory from one element onwards, with any element type.

    Example: `loops.view %arena[%offset] : memref<?xf32>`
    """

    name = "loops.view"
    source = operand_def(MemRefType)
    offset = operand_def(IndexType)
    result = result_def(MemRefType)
    traits = traits_def(Pure())
    assembly_format = syntax("%source `[` $offset `]` attr-dict `:` type($result)")


@op_definition
class DataOp(Op):
    """A read-only array that is compiled into the code.

    Example: `loops.data dense<0.0> : tensor<64xf32> as memref<?xf32>`
    """

    name = "loops.data"
    value = prop_def(DenseIntOrFPElementsAttr)
    result = result_def(MemRefType)
    traits = traits_def(Pure())
    assembly_format = "$value `as` type($result) attr-dict"

    def verify_(self) -> None:
        if self.value.get_element_type() != element_of(self.result.type):
            raise VerifyException("the data and the memref must have one element type")


@op_definition
class PrefetchOp(Op):
    """A hint that an element will soon be needed. The offset may be out of bounds.

    Example: `loops.prefetch %x[%offset]`
    """

    name = "loops.prefetch"
    memory = operand_def(MemRefType)
    offset = operand_def(IndexType)
    assembly_format = syntax("%memory `[` $offset `]` attr-dict")


@op_definition
class ContractOp(Op):
    """The microkernel of a matmul or a convolution, which accumulates one register tile.

    Example, with two rows:

        loops.contract %count rows(%row0, %row1) step %row_step panel %panel step %panel_step
            prefetch %ahead step %ahead_step onto(%sum0, %sum1) : vector<8xf32>, vector<8xf32>

    For each `k` below `count`, and each row `r`, it computes

        sums[r] += rows[r][k * row_step] * panel[k * panel_step ...]

    and its results are the final sums. The panel is the tile's columns of the right operand: one vector for
    each `k`, which all the rows share. For every four vectors that the op reads, it prefetches one, at
    `ahead[k / 4 * ahead_step ...]`. The emitter unrolls the loop.

    `loops.contract narrow [u8, i8] ...` names the types of narrow operands. Each term is then a `loops.dot`
    of a group of consecutive elements in each row, and of one such group for each column.
    """

    name = "loops.contract"
    narrow = opt_prop_def(NamesAttr)
    count = operand_def(IndexType)
    row_step = operand_def(IndexType)
    panel = operand_def(MemRefType)
    panel_step = operand_def(IndexType)
    ahead = operand_def(MemRefType)
    ahead_step = operand_def(IndexType)
    rows = var_operand_def(MemRefType)
    sums = var_operand_def(VectorType)
    totals = var_result_def(VectorType)
    irdl_options = (SameVariadicOperandSize(),)
    assembly_format = syntax(
        "(`narrow` $narrow^)? $count `rows` `(` %rows `)` `step` $row_step `panel` %panel `step` $panel_step "
        "`prefetch` %ahead `step` $ahead_step `onto` `(` %sums `)` attr-dict `:` type($totals)"
    )

    def verify_(self) -> None:
        if len({*self.sums.types, *self.totals.types}) != 1 or len(self.sums) != len(self.totals):
            raise VerifyException("needs one sum and one result for each row, all of one vector type")
        if self.narrow:
            check_narrow_operands(self.narrow, [self.panel, *self.rows], self.sums[0])
        elif len({element_of(x.type) for x in (self.panel, *self.rows, *self.sums)}) != 1:
            raise VerifyException("the rows, the panel and the sums must have one element type")
