"""A cost model of the CPU's matmul microkernel, which chooses the shape of its register tile.

The microkernel keeps a tile of `rows x vectors` accumulators in registers. For each term of the sum, it loads
`vectors` vectors of the right operand, broadcasts one element of the left operand for each row, and does a
fused multiply-add (FMA) into each accumulator.
"""

from typing import NamedTuple

from ngraph.dialects.symbolic.lengths import ceildiv
from ngraph.support.targets import Target
from ngraph.transforms.kernels.analysis.contractions import MAX_TILE_ROWS

TILE_VECTORS = (1, 2, 4, 8)
"""The widths that a register tile may have, in vectors."""
FMAS_PER_CYCLE = 2
LOADS_PER_CYCLE = 2
FMA_LATENCY = 4
"""The cycles that must pass between two FMAs into the same accumulator."""
LOADS_PER_PENALTY_CYCLE = 20
"""The loads that cost one extra cycle, which favours the tile with fewer loads when FMAs are the limit."""


class RegisterTile(NamedTuple):
    """The shape of a register tile, with its estimated cost. Tiles compare by cost first."""

    cycles: float
    rows: int
    columns: int


def max_tile_rows(vectors: int, target: Target) -> int:
    """Return the most rows that fit in registers for a tile of this many vectors, which may be 0."""
    operand_registers = vectors + 1  # They hold the right operand's vectors and one broadcast element.
    return min((target.vector_registers - operand_registers) // vectors, MAX_TILE_ROWS)


def best_register_tile(rows: int, columns: int, lanes: int, target: Target) -> RegisterTile:
    """Return the fastest tile for a `rows x columns` result, with the cycles for each term of the sum."""
    candidates = []
    for vectors in TILE_VECTORS:
        max_rows = max_tile_rows(vectors, target)
        if not max_rows:
            continue
        tile_columns = vectors * lanes
        tiles_down = ceildiv(rows, max_rows)
        tiles_across = ceildiv(columns, tile_columns)
        # The rows are shared evenly between the tiles, so that the last is not nearly empty.
        cycles = tiles_down * tiles_across * _cycles_per_term(rows / tiles_down, vectors)
        candidates.append(RegisterTile(cycles, ceildiv(rows, tiles_down), tile_columns))
    return min(candidates)


def _cycles_per_term(rows: float, vectors: int) -> float:
    """Return the cycles that one tile takes for one term: it is limited by FMAs, by loads or by latency."""
    fmas = rows * vectors
    loads = rows + vectors
    bottleneck = max(fmas / FMAS_PER_CYCLE, loads / LOADS_PER_CYCLE, FMA_LATENCY)
    return bottleneck + loads / LOADS_PER_PENALTY_CYCLE
