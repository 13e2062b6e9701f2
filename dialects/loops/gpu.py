"""Ops for GPUs: a grid of threads, and what the threads of a block or of a warp do together."""

from xdsl.dialects.builtin import IndexType, MemRefType, UnitAttr, VectorType, f32, i32
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import NoTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import LengthAttr, NameAttr
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.support.targets import MAX_BLOCK_THREADS, WARP

UNROLL = "loops.unroll"
"""On an `scf.for` of a fixed count: it must be unrolled, so that what it indexes can be registers."""
TENSOR_CORE_TYPES = ("f16", "bf16", "tf32")


@irdl_op_definition
class GridOp(Op):
    """`loops.grid %blocks of 256 { ^bb0(%block: index, %thread: index): ... }` runs its body on each thread.

    With `narrow`, every index in its function fits in 32 bits. A `vector.load` or a `vector.store` inside
    must be aligned to its own size, or to 16 bytes if that is less.
    """

    name = "loops.grid"
    blocks = operand_def(IndexType)
    threads = prop_def(LengthAttr)
    narrow = opt_prop_def(UnitAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = "$blocks `of` $threads (`narrow` $narrow^)? $body attr-dict"

    @property
    def block_size(self) -> int:
        threads = self.threads.data
        if not isinstance(threads, int) or threads not in range(WARP, MAX_BLOCK_THREADS + 1, WARP):
            raise VerifyException(f"a block has whole warps, and at most {MAX_BLOCK_THREADS} threads")
        return threads

    def verify_(self) -> None:
        _ = self.block_size
        if self.body.block.arg_types != (IndexType(), IndexType()):
            raise VerifyException("its body must take the block's number and the thread's, both indices")


@irdl_op_definition
class SharedOp(Op):
    """`loops.shared : memref<1024xf32>`: memory for each block, which all its threads see."""

    name = "loops.shared"
    result = result_def(MemRefType)
    assembly_format = "attr-dict `:` type($result)"


@irdl_op_definition
class BarrierOp(Op):
    """`loops.barrier` waits for the block, or with `warp` for the warp, and makes their writes visible."""

    name = "loops.barrier"
    warp = opt_prop_def(UnitAttr)
    assembly_format = "(`warp` $warp^)? attr-dict"


@irdl_op_definition
class ShuffleOp(Op):
    """`loops.shuffle %x xor 16 : f32`: the scalar of the lane whose number differs in these bits."""

    name = "loops.shuffle"
    value = operand_def()
    bits = prop_def(LengthAttr)
    result = result_def()
    assembly_format = syntax("%value `xor` $bits attr-dict `:` type($result)")

    def verify_(self) -> None:
        if self.value.type != self.result.type or self.bits.data not in range(WARP):
            raise VerifyException("it keeps the type, and stays within a warp")


@irdl_op_definition
class RoundTf32Op(Op):
    """`loops.round_tf32 %x : f32` keeps the ten bits of fraction that a tensor core reads."""

    name = "loops.round_tf32"
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = syntax("%value attr-dict `:` type($result)")


@irdl_op_definition
class LoadMatricesOp(Op):
    """`loops.load_matrices %shared[%row] : i32, i32, i32, i32` is PTX's `ldmatrix`, of four 8 x 8 matrices.

    Lane `8*m + r` gives the place of row r of matrix m. Each lane gets two 16-bit elements of each matrix:
    columns `2 * (lane mod 4)` and the next of row `lane floordiv 4`, or with `transposed` the reverse.
    """

    name = "loops.load_matrices"
    transposed = opt_prop_def(UnitAttr)
    memory = operand_def(MemRefType)
    offset = operand_def(IndexType)
    pairs = var_result_def(i32)
    assembly_format = syntax(
        "(`transposed` $transposed^)? %memory `[` $offset `]` attr-dict `:` type($pairs)"
    )

    def verify_(self) -> None:
        if len(self.pairs) != 4:
            raise VerifyException("it has a result for each of four matrices")


@irdl_op_definition
class MmaOp(Op):
    """`loops.mma bf16 (%a0, %a1, %a2, %a3, %b0, %b1) onto %c` is PTX's `mma.sync`, for a 16 x 8 tile.

    It sums over 16 elements of 16 bits, or over 8 of tf32. Each lane holds its fragments in 32-bit words.
    """

    name = "loops.mma"
    element = prop_def(NameAttr)
    words = var_operand_def(i32)
    sums = operand_def(VectorType(f32, [4]))
    result = result_def(VectorType(f32, [4]))
    assembly_format = "$element ` ` `(` $words `)` `onto` $sums attr-dict"

    def verify_(self) -> None:
        if self.element.data not in TENSOR_CORE_TYPES or len(self.words) != 6:
            raise VerifyException("it takes four words of A and two of B, which hold f16, bf16 or tf32")
