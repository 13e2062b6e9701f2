"""Python's arithmetic on a graph's numbers: lengths, values from `item`, and the assertions about them.

An integer or a bool stays a symbolic length wherever it can. A float that is not constant is an f64 scalar.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.positional import Integer, Invalid, PositionalBuilder, dtype_of, shape_of
from ngraph.frontends.pytorch.call import Call, Scalar, traced, translates
from ngraph.frontends.pytorch.tensors import dtype_of_value
from ngraph.support.dtypes import BOOL, F64, I64, kind_of

FUNCTIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "operator.add": ("add", operator.add),
    "operator.sub": ("sub", operator.sub),
    "operator.mul": ("mul", operator.mul),
    "operator.truediv": ("div", operator.truediv),
    "operator.floordiv": ("floor_div", operator.floordiv),
    "operator.mod": ("mod", operator.mod),
    "operator.pow": ("pow", operator.pow),
    "operator.neg": ("neg", operator.neg),
    "operator.abs": ("abs", operator.abs),
    "operator.eq": ("equal", operator.eq),
    "operator.ne": ("not_equal", operator.ne),
    "operator.lt": ("less", operator.lt),
    "operator.le": ("less_equal", operator.le),
    "operator.gt": ("greater", operator.gt),
    "operator.ge": ("greater_equal", operator.ge),
    "operator.and_": ("and", operator.and_),
    "operator.or_": ("or", operator.or_),
    "torch.sym_not": ("not", operator.not_),
    "torch.sym_max": ("max", max),
    "torch.sym_min": ("min", min),
    "torch.sym_ite": ("where", lambda condition, a, b: a if condition else b),
    "torch.sym_float": ("stop_gradient", float),
    "torch._sym_sqrt": ("sqrt", math.sqrt),
    "torch.sym_sqrt": ("sqrt", math.sqrt),
    "math.sqrt": ("sqrt", math.sqrt),
    "math.floor": ("floor", math.floor),
    "math.ceil": ("ceil", math.ceil),
    "math.trunc": ("cast", math.trunc),
    "torch.sym_int": ("cast", math.trunc),
    "builtins.round": ("round", round),
}
"""Each function's elementwise op in the IR, and its meaning on constants."""
_FLOAT_RESULTS = ("div", "sqrt", "stop_gradient")
_ROUNDINGS = ("floor", "ceil", "cast", "round")
_MAX_EXACT_DENOMINATOR = 2**16
"""The largest denominator of a factor whose product with any length is exact in f64."""


def _is_float(number: Scalar) -> bool:
    return isinstance(number, float) or (isinstance(number, SSAValue) and kind_of(dtype_of(number)) == "f")


def compute(build: PositionalBuilder | None, name: str, *operands: Any) -> Any:
    """Apply one of `FUNCTIONS` to some numbers. Only constants can do without a builder."""
    function, meaning = FUNCTIONS[name]
    if all(isinstance(number, int | float) for number in operands):
        result = meaning(*operands)
        return int(result) if isinstance(result, bool) else result
    assert build is not None
    evaluator = build.evaluator
    if function not in _FLOAT_RESULTS and not any(map(_is_float, operands)):
        if function == "pow" and isinstance(operands[1], int) and not isinstance(operands[0], SSAValue):
            return product([operands[0]] * operands[1])
        return operands[0] if function in _ROUNDINGS else evaluator.compute(function, *operands)

    floats = [
        build.named.scalar(n, F64) if isinstance(n, float) else evaluator.tensor(n, F64) for n in operands
    ]
    if function in _ROUNDINGS:
        return _rounded(build, function, floats[0])
    if function == "where":
        floats[0] = build.named.cast(floats[0], BOOL)
    result = build.apply(function, *floats)
    return evaluator.integers(result)[0] if dtype_of(result) == BOOL else result


def _rounded(build: PositionalBuilder, function: str, x: SSAValue) -> Integer:
    """Round a float to an integer. A multiple of a length, as in `ceil(n / 4)`, stays symbolic."""
    evaluator = build.evaluator
    fraction = _as_fraction(build, x)
    if fraction is None or function == "round":
        return evaluator.integers(x if function == "cast" else build.apply(function, x))[0]
    numerator, denominator = fraction
    if function == "cast":
        return evaluator.compute("div", numerator, denominator)
    return numerator // denominator if function == "floor" else -(-numerator // denominator)


def _as_fraction(build: PositionalBuilder, x: SSAValue) -> tuple[Length, int] | None:
    """Return a float as a length over a positive constant, if it is a length times or over a constant."""
    op = x.owner
    if not isinstance(op, axes.ElementwiseOp) or op.function not in ("mul", "div"):
        return None
    number, factor = op.inputs
    if op.function == "mul" and build.evaluator.value_of(factor) is None:
        number, factor = factor, number
    constant = build.evaluator.value_of(factor)
    (length,) = build.evaluator.integers(number)
    if constant is None or not 0 < constant < math.inf or isinstance(length, int | SSAValue):
        return None
    ratio = Fraction(float(constant))
    if ratio.denominator > _MAX_EXACT_DENOMINATOR:
        return None
    ratio = ratio if op.function == "mul" else 1 / ratio
    return length * ratio.numerator, ratio.denominator


def _translate(name: str, op: Call, *operands: Any) -> Any:
    # On lengths these two are logical, so the bits of integers are left to the program.
    if name in ("operator.and_", "operator.or_") and dtype_of_value(traced(op.node)) != BOOL:
        operands = tuple(op.build.evaluator.tensor(n) for n in operands)
    try:
        return compute(op.build, name, *operands)
    except (ArithmeticError, ValueError) as error:
        raise Invalid(str(error)) from None


for _name in FUNCTIONS:
    translates(_name)(partial(_translate, _name))


@translates("torch.sym_sum")
def sym_sum(op: Call, *terms: Any) -> Integer:
    total = op.build.evaluator.expr(0)
    for term in terms[0] if isinstance(terms[0], list | tuple) else terms:
        total = total + term
    return total.value


@translates("sym_size.int")
def sym_size(op: Call, x: SSAValue, dim: int) -> Length:
    return shape_of(x)[dim]


@translates("sym_numel")
def sym_numel(op: Call, x: SSAValue) -> Length:
    return product(shape_of(x))


@translates("item", "_local_scalar_dense")
def item(op: Call, x: SSAValue) -> Scalar:
    named = op.build.named
    scalar = op.build.reshape(x, [])
    if kind_of(dtype_of(x)) == "f":
        return named.apply("stop_gradient", named.cast(scalar, F64))
    return op.build.evaluator.integers(named.cast(scalar, I64))[0]


@translates("_assert_scalar", "_assert_async")
def assert_true(op: Call, condition: Integer, message: str = "an assertion fails") -> None:
    if isinstance(condition, SSAValue):
        op.build.evaluator.check(op.build.named.cast(condition, BOOL), message)
    else:
        op.build.evaluator.require(condition - 1, message)


@translates("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(op: Call, number: Integer, *, min: int | None, max: int | None) -> None:
    n = op.build.evaluator.expr(number)
    if min is not None:
        assert_true(op, (n >= min).value, f"a number that the model computes must be at least {min}")
    if max is not None:
        assert_true(op, (n <= max).value, f"a number that the model computes must be at most {max}")


@translates("_assert_tensor_metadata")
def assert_metadata(op: Call, *arguments: Any, **options: Any) -> None:
    """Do nothing, since a program's dtypes are fixed, and its results do not depend on strides."""
