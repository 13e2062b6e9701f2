"""A cost model of a GPU's tiled contractions: which are worth tiling, and with what size of tile."""

from ngraph.dialects.symbolic.lengths import ceildiv, size_hint, symbols
from ngraph.support.dtypes import F64
from ngraph.support.targets import Target
from ngraph.transforms.kernels.analysis.axes import volume_of
from ngraph.transforms.kernels.analysis.contractions import Contraction

LARGE_SIDE = 128
"""The most rows or columns in a tile."""
MEDIUM_SIDE = 64
"""The most rows or columns in a tile when registers are short."""
SHARE_OF_PEAK = {(128, 128): 1, (128, 64): 0.85, (64, 64): 0.65, (64, 32): 0.5, (32, 64): 0.5, (32, 32): 0.35}
"""A guess at each tile's share of peak speed, from how many products it makes of each element it loads."""
MIN_SIDE = 8
"""The fewest rows and columns that are worth tiling."""
MIN_DEPTH = 4
"""The fewest terms in a sum that is worth tiling."""
DYNAMIC_SIZE_FACTOR = 16
"""How many times larger than its size hint a dynamic dimension is taken to be, as GPUs get larger batches."""


def _estimate_shape(contraction: Contraction) -> list[int]:
    """Return the expected size of a contraction's batch, and its expected numbers of rows and columns."""
    shape = []
    for axes in contraction.axis_groups():
        volume = volume_of(contraction.stage.kernel, axes)
        factor = DYNAMIC_SIZE_FACTOR if symbols([volume]) else 1
        shape.append(size_hint(volume) * factor)
    return shape


def is_worth_tiling(contraction: Contraction) -> bool:
    # Past the end of the sum a tile reads padding, whose products must be 0.
    if contraction.block_sum or (contraction.left.fill and contraction.right.fill):
        return False
    if contraction.left.decoding or contraction.right.decoding:
        return False
    batch, rows, columns = _estimate_shape(contraction)
    # The depth needs no `DYNAMIC_SIZE_FACTOR`: it is only compared with `MIN_DEPTH`, which a dynamic
    # dimension's size hint of 64 already exceeds.
    depth = size_hint(contraction.stage.volume)
    return batch > 0 and min(rows, columns) >= MIN_SIDE and depth >= MIN_DEPTH


def best_block_tile(contraction: Contraction, target: Target) -> tuple[int, int]:
    """Return the rows and the columns of the tile with which a contraction should finish soonest."""
    batch, rows, columns = _estimate_shape(contraction)

    def time(tile: tuple[int, int]) -> float:
        """Return the number of waves of blocks, times the time of one block."""
        tile_rows, tile_columns = tile
        blocks = batch * ceildiv(rows, tile_rows) * ceildiv(columns, tile_columns)
        waves = ceildiv(blocks, target.multiprocessors)
        return waves * tile_rows * tile_columns / SHARE_OF_PEAK[tile]

    # A large tile of f64 would not fit in registers.
    max_side = MEDIUM_SIDE if contraction.dtype == F64 else LARGE_SIDE
    return min((tile for tile in SHARE_OF_PEAK if max(tile) <= max_side), key=time)
