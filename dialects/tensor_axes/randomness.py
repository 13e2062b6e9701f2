"""Counter-based random numbers: a pure function of a key and of each element's position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.symbolic.lengths import evaluate
from ngraph.dialects.tensor_axes.base import Named, TensorType, tensor_syntax
from ngraph.dialects.tensor_axes.composites import CompositeOp
from ngraph.support.dtypes import F32, F64, I32, I64, U64
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder

# The constants of SplitMix64 (Steele, Lea and Flood, 2014), with Stafford's mixer.
_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
"""The shift and the multiplier of each round of the mixer. The last round only shifts, hence its 1."""
_MANTISSA_BITS = {F32: 24, F64: 53}
"""How many random bits each float type holds exactly."""


def derive_key(build: AxesBuilder, key: SSAValue, number: SSAValue | int) -> SSAValue:
    """Build output `number`, counting from 1, of the SplitMix64 generator that `key` seeds.

    The u64 result serves as random bits, or as a key of its own.
    """
    counter = build.expr(number if isinstance(number, SSAValue) else build.scalar(number, U64))
    bits = build.expr(key) + counter * _GAMMA
    for shift, factor in _ROUNDS:
        bits = (bits ^ (bits >> shift)) * factor
    return bits.value


@op_definition
class RandomOp(CompositeOp):
    """Uniform random numbers in [0, 1), computed from a key that is a u64 scalar.

    Example: `axes.random %key : !axes.tensor<N:?, F:8, f32>`

    Each element depends on the key and on its row-major position in the result's type, and on nothing else.
    """

    name = "axes.random"
    assembly_format = tensor_syntax("%x")

    def infer(self) -> TensorType:
        if self.x.type != TensorType.of({}, U64) or self.type.dtype not in _MANTISSA_BITS:
            raise VerifyException("takes a key of type <u64>, and gives f32 or f64")
        return self.type

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        counters = np.arange(1, evaluate(self.type.size, lengths) + 1, dtype=U64)
        bits = inputs[0].values + counters * np.uint64(_GAMMA)
        for shift, factor in _ROUNDS:
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        kept = _MANTISSA_BITS[self.type.dtype]
        values = (bits >> np.uint64(64 - kept)) * 2.0**-kept
        return Named(values.reshape([evaluate(n, lengths) for n in self.type.shape]), self.type.names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        counters = build.expr(build.position(self.type.lengths, U64)) + 1
        bits = build.expr(derive_key(build, self.x, counters.value))
        kept = _MANTISSA_BITS[self.type.dtype]
        # The top bits go through the narrowest signed type, which vector units convert to floats directly.
        integers = (bits >> (64 - kept)).cast(I32 if kept < 32 else I64)
        return (integers.cast(self.type.dtype) * 2.0**-kept).value
