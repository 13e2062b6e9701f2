"""Chooses the tile of each contraction that one of a GPU's thread blocks computes.

    kernel [N:1, K:64, H:56, W:56]   becomes   kernel [row:3136, column:64] tile [64, 32] block [1, 1]

The kernel's axes become its batch axes, then all its rows as one axis, then all its columns. Operands of
16 bits go to the tensor cores, and with `precision=tf32` so do those of f32. A contraction with too few rows
or columns is left to `map-threads`. The input and the output are at the layout level.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import NameAttr
from ngraph.support.dtypes import F32, HALVES, NAMES
from ngraph.support.errors import ArgumentError
from ngraph.support.targets import Target, find_gpu
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.gpu.tile_sizes import best_block_tile, is_worth_tiling
from ngraph.transforms.kernels.tiling import is_contiguous_along, set_tile
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


@dataclass
class TileContraction(RewritePattern):
    """Tile a contraction, with whichever operand is better as the columns, and choose tensor cores for it."""

    target: Target
    uses_tf32: bool
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        found = Contraction.match(op)
        # A kernel with no results is already outlined, and one with `block` sizes is already scheduled.
        if found is None or not op.results or op.block or not is_worth_tiling(found):
            return
        contraction = max((found, found.swapped()), key=self._rank_operand_order)
        # `mma` asks for tensor cores, and names the type in which they multiply the operands.
        stored_dtype = kernels.dtype_of(contraction.left.read.tensor)
        if stored_dtype in HALVES:
            op.mma = NameAttr(NAMES[stored_dtype])
        elif stored_dtype == F32 and self.uses_tf32:
            op.mma = NameAttr("tf32")
        # `block` counts the tiles, down and across, in one unit of work, and a thread block takes just one.
        set_tile(contraction, best_block_tile(contraction, self.target), block=(1, 1))
        rewriter.notify_op_modified(op)

    def _rank_operand_order(self, contraction: Contraction) -> tuple[bool, bool, bool]:
        """Return the merits of one choice of left and right operands, the most important first."""
        kernel = contraction.stage.kernel
        columns = contraction.axis_groups().columns
        # Neighbouring threads store neighbouring columns. A result can be laid out to suit, unless it is
        # pinned: passed on whole, as to a return or a loop.
        outputs = zip(kernel.body.block.args, kernel.results, strict=True)
        pinned = [out for out, result in outputs if kernels.is_pinned(result)]
        pinned_writes = [write for write in kernel.writes() if write.tensor in pinned]
        stores_coalesce = all(is_contiguous_along(write, columns) for write in pinned_writes)
        can_pack_right_once = contraction.right.read.tensor in self.constants
        is_right_unpadded = not contraction.right.bounds
        return stores_coalesce, can_pack_right_once, is_right_unpadded


@dataclass(frozen=True)
class TileBlocks(Pass):
    """The `tile-blocks` pass."""

    name = "tile-blocks"
    level = LAYOUT
    target: str = "sm_90"
    precision: str = "f32"

    def run(self, module: ModuleOp) -> None:
        if self.precision not in ("f32", "tf32", "bf16"):
            raise ArgumentError(f"there is no precision {self.precision!r}; choose from f32, tf32, bf16")
        pattern = TileContraction(find_gpu(self.target), self.precision == "tf32", Constants(module))
        rewrite(module, [pattern], repeat=False)
