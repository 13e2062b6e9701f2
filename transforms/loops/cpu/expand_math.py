"""Writes f32 exp, log, tanh and erf as polynomials, which run in vector lanes. Loops level in and out.

Each is written once for each width, as a function that the back end inlines.

The coefficients are minimax fits of the relative error, on the intervals stated. Other types and
functions are left for the back end, which calls libm.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, func
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import ModuleOp, f32, i32
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ngraph.dialects.functions import functions_by_name
from ngraph.dialects.loops import element_of, width_of
from ngraph.transforms.loops.values import Operand, Values
from ngraph.transforms.rewriting import LOOPS, Pass, rewrite

# ln 2 in two parts, the first so short that its product with an exponent is exact.
LN2_HIGH = 355 / 512
LN2_LOW = math.log(2) - LN2_HIGH
MANTISSA_BITS = 23
BIAS = 127
ROUNDER = 1.5 * 2**MANTISSA_BITS
"""Adding it rounds a small number to an integer, which is then in the low bits."""


class _Expansion(Values):
    def __init__(self, block: Block) -> None:
        super().__init__()
        self._block = block

    def insert(self, op: Operation, *, constant: bool = False) -> None:
        self._block.add_op(op)

    def fma(self, a: Operand, b: Operand, c: Operand) -> SSAValue:
        return self.apply(math_ops.FmaOp, a, b, c)

    def mul(self, a: Operand, b: Operand) -> SSAValue:
        return self.apply(arith.MulfOp, a, b)

    def polynomial(self, x: SSAValue, coefficients: Sequence[float]) -> SSAValue:
        """Coefficients are in rising order."""
        *lower, second, highest = coefficients
        total = self.fma(x, highest, second)
        for coefficient in reversed(lower):
            total = self.fma(total, x, coefficient)
        return total

    def exp(self, x: SSAValue) -> SSAValue:
        """2**n * exp(r), with |r| <= ln(2) / 2."""
        # Masked scores are hugely negative. Letting them underflow would cost a microcode trap on some CPUs.
        vanishes = self.compare("olt", x, -104)
        x = self.apply(arith.MinimumfOp, self.select(vanishes, 0, x), 89)
        shifted = self.fma(x, 1 / math.log(2), ROUNDER + 2 * BIAS)
        n = self.apply(arith.SubfOp, shifted, ROUNDER + 2 * BIAS)
        r = self.fma(n, -LN2_LOW, self.fma(n, -LN2_HIGH, x))
        # Its terms go in pairs, so that fewer steps wait for each other.
        square = self.mul(r, r)
        high = self.fma(square, 0.0013814559, self.fma(r, 0.008368735, 0.04166839))
        excess = self.fma(square, self.fma(square, high, self.fma(r, 0.16666521, 0.49999994)), r)
        # 2**n may be out of range where the result is not, so it goes on in two halves, each with its bias.
        both, half = (self.apply(arith.ShLIOp, self.bitcast(shifted, i32), MANTISSA_BITS - i) for i in (0, 1))
        half = self.apply(arith.AndIOp, half, -1 << MANTISSA_BITS)
        first, second = (self.bitcast(part, f32) for part in (half, self.apply(arith.SubiOp, both, half)))
        return self.select(vanishes, 0, self.mul(self.fma(excess, first, first), second))

    def log(self, x: SSAValue) -> SSAValue:
        """n * ln(2) + log(1 + m), with 1 + m between sqrt(1/2) and sqrt(2)."""
        subnormal = self.compare("olt", x, 2.0**-126)
        bits = self.bitcast(self.select(subnormal, self.mul(x, 2.0**MANTISSA_BITS), x), i32)
        exponent = self.apply(arith.ShRSIOp, self.apply(arith.SubiOp, bits, 0x3F3504F3), MANTISSA_BITS)
        mantissa = self.apply(arith.SubiOp, bits, self.apply(arith.ShLIOp, exponent, MANTISSA_BITS))
        m = self.apply(arith.SubfOp, self.bitcast(mantissa, f32), 1)
        n = self.convert(exponent, f32)
        n = self.select(subnormal, self.apply(arith.SubfOp, n, MANTISSA_BITS), n)
        tail = [
            -0.49999988,
            0.33333325,
            -0.25001583,
            0.20001975,
            -0.16609082,
            0.14181814,
            -0.13242985,
            0.12904494,
            -0.07621856,
        ]
        value = self.fma(
            n, LN2_HIGH, self.fma(n, LN2_LOW, self.fma(self.mul(m, m), self.polynomial(m, tail), m))
        )
        value = self.select(self.compare("olt", x, math.inf), value, x)
        value = self.select(self.compare("oeq", x, 0), -math.inf, value)
        return self.select(self.compare("olt", x, 0), math.nan, value)

    def tanh(self, x: SSAValue) -> SSAValue:
        """u / (u + 1) for u = expm1(2x) / 2, as a small correction to u or to 1, which it cannot pass."""
        size = self.apply(arith.MinimumfOp, self.apply(math_ops.AbsFOp, x), 10)
        # Rounding down leaves r positive, so that nothing cancels in 2**n * (exp(2r) - 1) + 2**n - 1.
        n = self.apply(math_ops.FloorOp, self.mul(size, 2 / math.log(2)))
        r = self.fma(n, -math.log(2) / 2, size)
        tail = self.polynomial(r, [0.99999994, 0.6666698, 0.3332747, 0.13383842, 0.042275544, 0.017147036])
        biased = self.bitcast(self.apply(arith.AddfOp, n, ROUNDER + BIAS), i32)
        scale = self.bitcast(self.apply(arith.ShLIOp, biased, MANTISSA_BITS), f32)
        u = self.fma(scale, self.fma(self.mul(r, r), tail, r), self.fma(scale, 0.5, -0.5))
        inverse = self.apply(arith.DivfOp, 1, self.apply(arith.AddfOp, u, 1))
        near = self.fma(self.apply(arith.NegfOp, self.mul(u, u)), inverse, u)
        far = self.apply(arith.SubfOp, 1, inverse)
        return self.apply(math_ops.CopySignOp, self.select(self.compare("olt", u, 1), near, far), x)

    def erf(self, x: SSAValue) -> SSAValue:
        """A ratio of polynomials up to 3.92, beyond which the nearest f32 is 1."""
        size = self.apply(math_ops.AbsFOp, x)
        square = self.mul(size, size)
        above = self.polynomial(
            square, [1.1283791, 0.19040701, 0.0527488, 0.0037656415, 0.00028488357, 2.0500868e-06]
        )
        below = self.polynomial(square, [1, 0.50207657, 0.11410934, 0.014969265, 0.001162542, 3.8091755e-05])
        ratio = self.apply(arith.MinimumfOp, self.apply(arith.DivfOp, self.mul(size, above), below), 1)
        return self.apply(math_ops.CopySignOp, self.select(self.compare("ogt", size, 3.92), 1, ratio), x)


_EXPANSIONS: dict[type[Operation], Callable[[_Expansion, SSAValue], SSAValue]] = {
    math_ops.ExpOp: _Expansion.exp,
    math_ops.LogOp: _Expansion.log,
    math_ops.TanhOp: _Expansion.tanh,
    math_ops.ErfOp: _Expansion.erf,
}


class ExpandFunction(RewritePattern):
    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._defined = set(functions_by_name(module))

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        expand = _EXPANSIONS.get(type(op))
        if expand is None or element_of(kind := op.results[0].type) != f32:
            return
        name = f"{op.name.removeprefix('math.')}_{width_of(kind)}xf32"
        if name not in self._defined:
            self._defined.add(name)
            function = func.FuncOp(name, ([kind], [kind]), visibility="private")
            block = function.body.block
            block.add_op(func.ReturnOp(expand(_Expansion(block), block.args[0])))
            self._module.body.block.add_op(function)
        rewriter.replace(op, func.CallOp(name, op.operands, [kind]))


@dataclass(frozen=True)
class ExpandMath(Pass):
    name = "expand-math"
    level = LOOPS

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [ExpandFunction(module)], repeat=False)
