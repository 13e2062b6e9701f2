"""Ops for GPUs: a grid of threads, and what the threads of a block or of a warp do together."""

from xdsl.dialects.builtin import IndexType, MemRefType, UnitAttr, VectorType, f32, i32
from xdsl.irdl import (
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
from ngraph.support.third_party.xdsl_ops import op_definition

UNROLL = "loops.unroll"
"""The attribute that forces an `scf.for` of a fixed count to unroll, so that arrays can be in registers."""
TENSOR_CORE_TYPES = ("f16", "bf16", "tf32")


@op_definition
class GridOp(Op):
    """A GPU launch grid, which runs its body once on each thread of each block.

    Example: `loops.grid %blocks of 256 { ^bb0(%block: index, %thread: index): ... }`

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
        """The number of threads in each block. Reading it verifies `threads`."""
        threads = self.threads.data
        if not isinstance(threads, int) or threads not in range(WARP, MAX_BLOCK_THREADS + 1, WARP):
            raise VerifyException(f"a block has whole warps, and at most {MAX_BLOCK_THREADS} threads")
        return threads

    def verify_(self) -> None:
        _ = self.block_size  # Reading this property verifies it.
        if self.body.block.arg_types != (IndexType(), IndexType()):
            raise VerifyException("its body must take the block's number and the thread's, both indices")


@op_definition
class SharedOp(Op):
    """An array in a GPU's shared memory. Each block has its own, which all of its threads see.

    Example: `loops.shared : memref<1024xf32>`
    """

    name = "loops.shared"
    result = result_def(MemRefType)
    assembly_format = "attr-dict `:` type($result)"


@op_definition
class BarrierOp(Op):
    """A barrier for the threads of a block, which also makes their writes visible to one another.

    Example: `loops.barrier warp`

    With `warp`, only the threads of one warp wait for each other.
    """

    name = "loops.barrier"
    warp = opt_prop_def(UnitAttr)
    assembly_format = "(`warp` $warp^)? attr-dict"


@op_definition
class ShuffleOp(Op):
    """A butterfly shuffle, which gives each lane of a warp the scalar of another lane.

    Example: `loops.shuffle %x xor 16 : f32`

    The other lane's number is this lane's, xor the given bits.
    """

    name = "loops.shuffle"
    value = operand_def()
    bits = prop_def(LengthAttr)
    result = result_def()
    assembly_format = syntax("%value `xor` $bits attr-dict `:` type($result)")

    def verify_(self) -> None:
        if self.value.type != self.result.type or self.bits.data not in range(WARP):
            raise VerifyException("it keeps the type, and stays within a warp")


@op_definition
class RoundTf32Op(Op):
    """An f32 rounded to tf32, which has the ten bits of fraction that a tensor core reads.

    Example: `loops.round_tf32 %x : f32`
    """

    name = "loops.round_tf32"
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = syntax("%value attr-dict `:` type($result)")


@op_definition
class LoadMatricesOp(Op):
    """A warp's load of four 8 x 8 matrices from shared memory, as by PTX's `ldmatrix`.

    Example: `loops.load_matrices %shared[%row] : i32, i32, i32, i32`

    Lane `8*m + r` gives the offset of row r of matrix m. Each lane gets two 16-bit elements of each matrix:
    columns `2 * (lane mod 4)` and the next, of row `lane floordiv 4`. `transposed` swaps rows and columns.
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


@op_definition
class MmaOp(Op):
    """A warp's matrix multiply-accumulate of a 16 x 8 tile on tensor cores, as by PTX's `mma.sync`.

    Example: `loops.mma bf16 (%a0, %a1, %a2, %a3, %b0, %b1) onto %c`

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
