"""Finds softmax, layer norm and GELU where an exporter has spelled them out. Axes level in and out.

It expects `fold-constants`, `canonicalize` and `cse` to have run. Each then lowers as the op does, however it
was written: a layer norm divides once for each row. That rounds differently, so `strict` skips this pass.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import F32, F64, Array
from ngraph.transforms.axes.analysis.constants import splat
from ngraph.transforms.axes.editing import applied, replace
from ngraph.transforms.rewriting import AXES, Pass, rewrite

DEPTH = 5
"""Of the arithmetic on either side of GELU's erf or tanh."""


def _number(value: SSAValue) -> float | None:
    number = splat(value)
    return None if number is None or type_of(value).names else float(number)


def _is_near(numbers: object, wanted: object, like: SSAValue) -> bool:
    """As near as f32 constants are that were written with six digits."""
    return np.allclose(numbers, wanted, rtol=32 * np.finfo(type_of(like).dtype).eps, atol=0)  # type: ignore[arg-type]


def _either_way(operands: Sequence[SSAValue]) -> list[Sequence[SSAValue]]:
    return [operands, operands[::-1]] if operands else []


def _quotients(value: SSAValue) -> Iterator[Sequence[SSAValue]]:
    """The ways in which a value is `a / b` or `a * (1 / b)`."""
    if operands := applied(value, "div"):
        yield operands
    for a, factor in _either_way(applied(value, "mul")):
        if (operands := applied(factor, "div")) and _number(operands[0]) == 1:
            yield a, operands[1]


def _reduced(value: SSAValue, kind: str) -> tuple[SSAValue, set[str]] | None:
    op = value.owner
    if isinstance(op, axes.ReduceOp) and op.kind.data == kind and op.needs_no_check:
        return op.x, set(op.over.data)
    return None


def _averaged(value: SSAValue) -> tuple[SSAValue, set[str]] | None:
    for total, factor in [*_either_way(applied(value, "mul")), *filter(None, [applied(value, "div")])]:
        if found := _reduced(total, "sum"):
            count = product(type_of(found[0]).lengths[name] for name in found[1])
            power = 1 if applied(value, "div") else -1
            if isinstance(length := factor.owner, axes.LengthOp):
                return found if (power, length.value.data, length.type.names) == (1, count, ()) else None
            if isinstance(count, int) and count and (number := _number(factor)):
                return found if _is_near(number, count**power, value) else None
    return None


def _in_order(over: set[str], x: SSAValue) -> NamesAttr:
    return NamesAttr(tuple(name for name in type_of(x).names if name in over))


class _Recognizing(RewritePattern):
    """16-bit floats are left as written, since they are rounded at each step."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.function in ("mul", "div") and op.type.dtype in (F32, F64) and (whole := self.find(op.result)):
            replace(op, AxesBuilder(rewriter.insert).insert(whole), rewriter)

    def find(self, value: SSAValue) -> axes.CompositeOp | None:
        raise NotImplementedError


class RecognizeSoftmax(_Recognizing):
    """`e / sum(e)`, where `e = exp(x - max(x))`. Without the max it overflows, which a softmax does not."""

    def find(self, value: SSAValue) -> axes.CompositeOp | None:
        for powers, total in _quotients(value):
            summed, exponent = _reduced(total, "sum"), applied(powers, "exp")
            if summed and summed[0] is powers and exponent and (shifted := applied(exponent[0], "sub")):
                x, largest = shifted
                if _reduced(largest, "max") == (x, summed[1]):
                    return axes.SoftmaxOp.make([x], over=_in_order(summed[1], x))
        return None


def _over_root(value: SSAValue, depth: int = 3) -> tuple[list[SSAValue], list[SSAValue]]:
    """A product's factors, and the values by whose square roots it is divided."""
    if depth and (operands := applied(value, "mul")):
        (a, below_a), (b, below_b) = (_over_root(x, depth - 1) for x in operands)
        return a + b, below_a + below_b
    if (operands := applied(value, "pow")) and _number(operands[1]) == -0.5:
        return [], [operands[0]]
    if depth and (operands := applied(value, "div")):
        power = applied(operands[1], "pow")
        if root := applied(operands[1], "sqrt") or (power if power and _number(power[1]) == 0.5 else ()):
            factors, below = _over_root(operands[0], depth - 1)
            return factors, [*below, root[0]]
    return [] if _number(value) == 1 else [value], []


def _is_variance(value: SSAValue, x: SSAValue, mean: SSAValue, over: set[str]) -> bool:
    """`mean((x - mean)**2)`, or `mean(x**2) - mean**2`, which some keep from going below zero."""

    def squared(value: SSAValue) -> SSAValue | None:
        operands = applied(value, "mul")
        return operands[0] if operands and operands[0] is operands[1] else None

    def averaged_square(value: SSAValue) -> SSAValue | None:
        found = _averaged(value)
        return squared(found[0]) if found and found[1] == over else None

    if centred := averaged_square(value):
        return tuple(applied(centred, "sub")) == (x, mean)
    clipped = [a for a, floor in _either_way(applied(value, "max")) if _number(floor) == 0]
    terms = applied(next(iter([*clipped, *applied(value, "relu")]), value), "sub")
    return bool(terms) and (averaged_square(terms[0]), squared(terms[1])) == (x, mean)


class RecognizeNormalize(RewritePattern):
    """`(x - mean) / sqrt(variance + epsilon)`, with any other factors among them, or multiplied out."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.function not in ("mul", "div", "add") or op.type.dtype not in (F32, F64):
            return
        for x, mean, factors, below, shift in self._readings(op.result):
            average = _averaged(mean)
            if len(below) != 1 or not average or average[0] is not x:
                continue
            for variance, small in _either_way(applied(below[0], "add")):
                if (epsilon := _number(small)) is not None and _is_variance(variance, x, mean, average[1]):
                    build, literal = AxesBuilder(rewriter.insert), LiteralAttr.of(epsilon, op.type.dtype)
                    y = build.make(axes.NormalizeOp, [x], over=_in_order(average[1], x), epsilon=literal)
                    for factor in factors:
                        y = build.apply("mul", y, factor)
                    replace(op, build.apply("add", y, shift) if shift else y, rewriter)
                    return

    @staticmethod
    def _readings(
        value: SSAValue,
    ) -> Iterator[tuple[SSAValue, SSAValue, list[SSAValue], list[SSAValue], SSAValue | None]]:
        """Each way to take it as `(x - mean) * factors / sqrt(below) + shift`."""
        factors, below = _over_root(value)
        for position, factor in enumerate(factors if below else ()):
            if centred := applied(factor, "sub"):
                yield centred[0], centred[1], factors[:position] + factors[position + 1 :], below, None
        # Keras writes x * gain + (shift - mean * gain).
        for scaled, offset in _either_way(applied(value, "add")):
            for x, gain in _either_way(applied(scaled, "mul")) if (terms := applied(offset, "sub")) else ():
                for mean, same in _either_way(applied(terms[1], "mul")):
                    if same is gain:
                        yield x, mean, *_over_root(gain), terms[0]


def _arithmetic(value: SSAValue) -> Sequence[SSAValue]:
    return applied(value, "mul") or applied(value, "add") or applied(value, "div")


def _behind(value: SSAValue, depth: int = DEPTH) -> Iterator[SSAValue]:
    """A value's operands, and theirs, for as long as they are arithmetic that nothing else uses."""
    for x in _arithmetic(value) if depth else ():
        yield x
        if x.has_one_use():
            yield from _behind(x, depth - 1)


def _coefficients(
    value: SSAValue, known: Mapping[SSAValue, Sequence[float]], depth: int = DEPTH
) -> Array | None:
    """Of a value as a polynomial in one variable, given some values that are such polynomials."""
    if value in known:
        return np.array(known[value])
    if (number := _number(value)) is not None:
        return np.array([number])
    operands = [_coefficients(x, known, depth - 1) for x in (_arithmetic(value) if depth else ())]
    if not operands or operands[0] is None or operands[1] is None:
        return None
    with np.errstate(all="ignore"):
        if applied(value, "div"):
            return operands[0] / operands[1] if len(operands[1]) == 1 else None
        return (polynomial.polymul if applied(value, "mul") else polynomial.polyadd)(operands[0], operands[1])


class RecognizeGelu(_Recognizing):
    """`x * (1 + f(p(x))) / 2`, however it is grouped, where f and the polynomial p are of either form."""

    _FORMS = {
        "erf": [0, math.sqrt(0.5)],
        "tanh": [0, axes.GeluOp.SLOPE, 0, axes.GeluOp.SLOPE * axes.GeluOp.CUBIC],
    }

    def find(self, value: SSAValue) -> axes.CompositeOp | None:
        near = list(dict.fromkeys(_behind(value)))
        for function, form in self._FORMS.items():
            for step in (y for y in near if applied(y, function) and y.has_one_use()):
                for x in near:
                    # With t for x and t**8 for the step, the two cannot be mistaken for each other.
                    outer = _coefficients(value, {x: [0, 1], step: [0] * 8 + [1]})
                    inner = _coefficients(applied(step, function)[0], {x: [0, 1]})
                    pairs = (outer, [0, 0.5, *[0] * 7, 0.5]), (inner, form)
                    if all(a is not None and len(a) == len(b) and _is_near(a, b, value) for a, b in pairs):
                        return axes.GeluOp.make(
                            [x], **({"approximate": UnitAttr()} if function == "tanh" else {})
                        )
        return None


@dataclass(frozen=True)
class RecognizeComposites(Pass):
    name = "recognize-composites"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [RecognizeSoftmax(), RecognizeNormalize(), RecognizeGelu()], repeat=False)
