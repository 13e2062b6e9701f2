"""A cost model of the CPU's matmul microkernel, which chooses the shape of its register tile.

The microkernel keeps a tile of `rows x vectors` accumulators in registers. For each term of the sum, it loads
`vectors` vectors of the right operand, broadcasts one element of the left operand for each row, and does a
fused multiply-add (FMA) into each accumulator.
"""

from __future__ import annotations

from typing import NamedTuple

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import ceildiv
from ngraph.support.dtypes import NAMES
from ngraph.support.targets import Target
from ngraph.transforms.kernels.analysis.axes import volume_hint
from ngraph.transforms.kernels.analysis.contractions import MAX_TILE_ROWS, MIN_SLAB_TILES, Contraction

TILE_VECTORS = (1, 2, 4, 8)
"""The widths that a register tile may have, in vectors."""
FMAS_PER_CYCLE = 2
LOADS_PER_CYCLE = 2
FMA_LATENCY = 4
"""The cycles that must pass between two FMAs into the same accumulator."""
DECODING_SHARE = 0.5
"""The share of a decoding's instructions that take the place of an FMA. The others use idle ports."""
TEMPORARY_REGISTERS = 2
"""The registers for masks and intermediate values, in a step of more than one instruction."""
LOADS_PER_PENALTY_CYCLE = 20
"""The loads that cost one extra cycle, which favours the tile with fewer loads when FMAs are the limit."""


class RegisterTile(NamedTuple):
    """The shape of a register tile, with its estimated cost. Tiles compare by cost first."""

    cycles: float
    rows: int
    columns: int


class StepCosts(NamedTuple):
    """What one step of a microkernel needs for each vector. The defaults are those of a plain FMA."""

    multiplications: int = 1
    """The instructions for each vector of sums."""
    decoding: int = 0
    """The instructions that decode each vector of the right operand."""
    operand_registers: int = 1
    sum_registers: int = 1

    @staticmethod
    def of(contraction: Contraction, target: Target) -> StepCosts:
        microkernel = target.microkernel(NAMES[contraction.left.dtype], NAMES[contraction.right.dtype])
        return StepCosts(
            multiplications=microkernel.cost,
            decoding=0 if shares_decoding(contraction) else _decoding_steps(contraction),
            operand_registers=microkernel.operand_registers,
            sum_registers=2 if contraction.block_sum else 1,
        )


def _decoding_steps(contraction: Contraction) -> int:
    decoding = contraction.right.decoding
    return sum(isinstance(op, kernels.ApplyOp) for op in kernels.ops_within(decoding)) if decoding else 0


def shares_decoding(contraction: Contraction) -> bool:
    """Tell whether a contraction has rows enough to decode its weights into slabs that its tiles share.

    A single cast costs next to nothing in registers, and neither does unpacking whole groups of bytes.
    """
    rows = volume_hint(contraction.stage.kernel, contraction.axis_groups().rows)
    return (
        contraction.group == 1 and _decoding_steps(contraction) > 1 and rows >= MIN_SLAB_TILES * MAX_TILE_ROWS
    )


PLAIN_FMA = StepCosts()


def max_tile_rows(vectors: int, target: Target, costs: StepCosts = PLAIN_FMA) -> int:
    """Return the most rows that fit in registers for a tile of this many vectors, which may be 0."""
    # These hold the right operand's vectors and one broadcast element.
    taken = (vectors + 1) * costs.operand_registers
    if costs.multiplications > 1 or costs.decoding > 1:
        taken += TEMPORARY_REGISTERS
    rows = (target.vector_registers - taken) // (vectors * costs.sum_registers)
    return min(max(rows, 0), MAX_TILE_ROWS)


def best_register_tile(
    rows: int, columns: int, lanes: int, target: Target, costs: StepCosts = PLAIN_FMA
) -> RegisterTile:
    """Return the fastest tile for a `rows x columns` result, with the cycles for each step of the sum."""
    candidates = []
    for vectors in TILE_VECTORS:
        max_rows = max_tile_rows(vectors, target, costs)
        if not max_rows:
            continue
        tile_columns = vectors * lanes
        tiles_down = ceildiv(rows, max_rows)
        tiles_across = ceildiv(columns, tile_columns)
        # The rows are shared evenly between the tiles, so that the last is not nearly empty.
        cycles = tiles_down * tiles_across * _cycles_per_step(rows / tiles_down, vectors, costs)
        candidates.append(RegisterTile(cycles, ceildiv(rows, tiles_down), tile_columns))
    return min(candidates)


def _cycles_per_step(rows: float, vectors: int, costs: StepCosts) -> float:
    """Return the cycles that one tile takes for one step: it is limited by FMAs, by loads or by latency."""
    fmas = vectors * (rows * costs.multiplications + costs.decoding * DECODING_SHARE)
    loads = rows + vectors
    bottleneck = max(fmas / FMAS_PER_CYCLE, loads / LOADS_PER_CYCLE, FMA_LATENCY)
    return bottleneck + loads / LOADS_PER_PENALTY_CYCLE
