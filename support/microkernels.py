"""The microkernels: the ways in which a CPU multiplies two vectors and adds the products to a third.

A lane of sums is as wide as a *group* of narrow operands: four bytes, or two bf16. One step multiplies a
group of the left operand by a group of the right one in each lane, and adds all those products to the lane.
Sums of bytes are exact in every microkernel.
"""

from itertools import product
from typing import NamedTuple


class Microkernel(NamedTuple):
    """The instruction for one pair of operand types, which have their names in the IR."""

    left: str
    right: str
    instruction: str
    """A key of the LLVM back end's table of steps."""
    cost: int = 1
    """The instructions in one step, for each vector of sums."""
    operand_registers: int = 1
    """The registers that one vector of an operand takes, once it is ready to be multiplied."""


AVX_VNNI = (Microkernel("u8", "i8", "vpdpbusd"), Microkernel("i8", "u8", "vpdpbusd"))
AVX512_BF16 = (Microkernel("bf16", "bf16", "vdpbf16ps"),)
NEON_DOT_PRODUCT = (Microkernel("i8", "i8", "sdot"),)
# These widen the bytes to 16 bits first. x86's `pmaddubsw` would take them as they are, but it saturates.
PAIRWISE = tuple(
    Microkernel(left, right, "pmaddwd", cost=3, operand_registers=2)
    for left, right in product(["u8", "i8"], repeat=2)
)


def portable(left: str, right: str) -> Microkernel:
    """Return the microkernel that needs no special instruction, and so takes a group's terms one by one."""
    if left in ("f32", "f64"):
        return Microkernel(left, right, "fma")
    terms = 2 if left == "bf16" else 4
    return Microkernel(left, right, "portable", cost=terms, operand_registers=2)
