"""Chooses the tile of each contraction that one block of a GPU's threads computes. Layout level in and out.

    kernel [N:1, K:64, H:56, W:56]   becomes   kernel [row:3136, column:64] tile [32, 32] block [1, 1]

As in `tile`, the axes become batch axes, rows and columns. Operands of 16 bits go to the tensor cores, and
with `precision=tf32` so do those of f32. A contraction with too few rows or columns is left to `map-threads`.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import NameAttr
from ngraph.dialects.symbolic.lengths import ceildiv, product, size_hint, stride, symbols
from ngraph.support.dtypes import F32, F64, HALVES, NAMES
from ngraph.support.errors import ArgumentError
from ngraph.support.targets import Target, find_gpu
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.cpu.tile import set_tile
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

SHARE_OF_PEAK = {(128, 128): 1, (128, 64): 0.85, (64, 64): 0.65, (64, 32): 0.5, (32, 64): 0.5, (32, 32): 0.35}
"""For each tile, a guess from how many multiplications it makes of each element that it loads."""
LEAST_SIDE = 8
FREE_LENGTH_WEIGHT = 16
"""Those who free a length on a GPU mean it to be larger than is typical on a CPU."""


def _extents(contraction: Contraction) -> list[int]:
    """Of the batch, the rows and the columns."""
    lengths = contraction.stage.kernel.lengths
    volumes = [product(lengths[name] for name in group) for group in contraction.axis_groups()]
    return [size_hint(volume) * (FREE_LENGTH_WEIGHT if symbols([volume]) else 1) for volume in volumes]


def is_worth_tiling(contraction: Contraction) -> bool:
    batch, rows, columns = _extents(contraction)
    return batch > 0 and min(rows, columns) >= LEAST_SIDE and size_hint(contraction.stage.volume) >= 4


@dataclass
class TileContraction(RewritePattern):
    target: Target
    uses_tf32: bool
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        found = Contraction.match(op)
        if found is None or not op.results or op.block or not is_worth_tiling(found):
            return
        contraction = max((found, found.swapped()), key=self._merit)
        batch, rows, columns = _extents(contraction)

        def time(tile: tuple[int, int]) -> float:
            blocks = batch * ceildiv(rows, tile[0]) * ceildiv(columns, tile[1])
            return ceildiv(blocks, self.target.multiprocessors) * tile[0] * tile[1] / SHARE_OF_PEAK[tile]

        # A larger tile of f64 would not fit in registers.
        tile = min((tile for tile in SHARE_OF_PEAK if contraction.dtype != F64 or max(tile) <= 64), key=time)
        stored = kernels.dtype_of(contraction.left.read.tensor)
        if stored in HALVES or (stored == F32 and self.uses_tf32):
            op.mma = NameAttr("tf32" if stored == F32 else NAMES[stored])
        set_tile(contraction, tile, (1, 1))
        rewriter.notify_op_modified(op)

    def _merit(self, contraction: Contraction) -> tuple[bool, bool, bool]:
        """Threads store along columns, so those should adjoin in a result whose layout is fixed."""
        kernel, (_, _, columns) = contraction.stage.kernel, contraction.axis_groups()
        pinned = [
            out
            for out, result in zip(kernel.body.block.args, kernel.results, strict=True)
            if kernels.is_pinned(result)
        ]
        adjoin = all(
            any(stride(w.offset, name) == 1 for name in columns)
            for w in kernel.writes()
            if w.tensor in pinned
        )
        return adjoin, contraction.right.read.tensor in self.constants, not contraction.right.bounds


@dataclass(frozen=True)
class TileBlocks(Pass):
    name = "tile-blocks"
    level = LAYOUT
    target: str = "sm_90"
    precision: str = "f32"

    def run(self, module: ModuleOp) -> None:
        if self.precision not in ("f32", "tf32"):
            raise ArgumentError(f"there is no precision {self.precision!r}; choose from f32, tf32")
        pattern = TileContraction(find_gpu(self.target), self.precision == "tf32", Constants(module))
        rewrite(module, [pattern], repeat=False)
