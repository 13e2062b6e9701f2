"""The functions on single elements: their type rules and their NumPy meanings.

Each is an op of the axes dialect (`axes.add`) and a function of `kernels.apply`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.utils.exceptions import VerifyException

from ngraph.support.dtypes import ANY, BITS, BOOL, FLOATS, KIND_WORDS, NAMES, NUMBERS, Array, DType, extremes


@dataclass(frozen=True)
class Function:
    arity: int
    kinds: str
    meaning: Callable[..., Any]
    compares: bool = False
    cost: int = 1
    """Roughly, vector instructions."""


def _divide(a: Array, b: Array) -> Any:
    """Integers round toward zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    # NumPy takes some exponents by short cuts, such as sqrt for 0.5, that differ at -0 and -inf.
    return np.power(*(np.array(x) for x in np.broadcast_arrays(base, exponent)))


def _sigmoid(x: Array) -> Any:
    return np.exp(-np.logaddexp(0, -x.astype(np.float64)))


def erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


FUNCTIONS = {
    "add": Function(2, NUMBERS, np.add),
    "sub": Function(2, NUMBERS, np.subtract),
    "mul": Function(2, NUMBERS, np.multiply),
    "div": Function(2, NUMBERS, _divide, cost=8),
    "pow": Function(2, FLOATS, _power, cost=200),
    "max": Function(2, ANY, np.maximum),
    "min": Function(2, ANY, np.minimum),
    "and": Function(2, BITS, np.bitwise_and),
    "or": Function(2, BITS, np.bitwise_or),
    "xor": Function(2, BITS, np.bitwise_xor),
    "not": Function(1, BITS, np.invert),
    "equal": Function(2, ANY, np.equal, compares=True),
    "not_equal": Function(2, ANY, np.not_equal, compares=True),
    "less": Function(2, ANY, np.less, compares=True),
    "less_equal": Function(2, ANY, np.less_equal, compares=True),
    "greater": Function(2, ANY, np.greater, compares=True),
    "greater_equal": Function(2, ANY, np.greater_equal, compares=True),
    "neg": Function(1, NUMBERS, np.negative),
    "abs": Function(1, NUMBERS, np.abs),
    "relu": Function(1, NUMBERS, lambda x: np.maximum(x, 0)),
    "floor": Function(1, FLOATS, np.floor),
    "ceil": Function(1, FLOATS, np.ceil),
    "round": Function(1, FLOATS, np.rint),
    "sqrt": Function(1, FLOATS, np.sqrt, cost=8),
    "exp": Function(1, FLOATS, np.exp, cost=20),
    "log": Function(1, FLOATS, np.log, cost=30),
    "tanh": Function(1, FLOATS, np.tanh, cost=35),
    "sigmoid": Function(1, FLOATS, _sigmoid, cost=30),
    "erf": Function(1, FLOATS, erf, cost=25),
    "sin": Function(1, FLOATS, np.sin, cost=100),
    "cos": Function(1, FLOATS, np.cos, cost=100),
    "where": Function(3, ANY, np.where),
    "cast": Function(1, ANY, lambda x: x),  # `apply` converts every result.
}


def result_dtype(name: str, operands: Sequence[DType], declared: DType | None = None) -> DType:
    """The type rule. `declared` is the result's type as written, which only a cast is free to choose."""
    function = FUNCTIONS[name]
    if len(operands) != function.arity:
        raise VerifyException(f"takes {function.arity} operands, but has {len(operands)}")
    if name == "where":
        condition, *operands = operands
        if condition != BOOL:
            raise VerifyException(f"the condition must be bool, but is {NAMES[condition]}")
    dtype = common_dtype(operands, function.kinds)
    if name == "cast" and declared is not None:
        return declared
    return BOOL if function.compares else dtype


def common_dtype(operands: Sequence[DType], kinds: str) -> DType:
    """The one element type of some operands, which must be of the given kinds."""
    first = operands[0]
    for other in operands:
        if other != first:
            raise VerifyException(
                f"operands have different element types, {NAMES[first]} and {NAMES[other]}; "
                "convert one with axes.cast"
            )
    if first.kind not in kinds:
        raise VerifyException(f"works on {KIND_WORDS[kinds]}, not on {NAMES[first]}")
    return first


def apply(name: str, operands: Sequence[Array], dtype: DType) -> Array:
    values = np.asarray(FUNCTIONS[name].meaning(*operands))
    if values.dtype.kind != "f" or dtype.kind not in "iu":
        return values.astype(dtype)
    # NumPy leaves these conversions to the CPU. We define them: saturate, and NaN gives 0.
    low, high = (np.array(limit, dtype) for limit in extremes(dtype))
    inside = np.where((values > low) & (values < high), values, 0).astype(dtype)
    return np.where(values <= low, low, np.where(values >= high, high, inside))


@dataclass(frozen=True)
class Reduction:
    function: str
    ufunc: np.ufunc
    identity: Callable[[DType], float]


REDUCTIONS = {
    "sum": Reduction("add", np.add, lambda dtype: 0),
    "prod": Reduction("mul", np.multiply, lambda dtype: 1),
    "max": Reduction("max", np.maximum, lambda dtype: extremes(dtype)[0]),
    "min": Reduction("min", np.minimum, lambda dtype: extremes(dtype)[1]),
}


def check_reduction(kind: str, dtype: DType) -> None:
    if kind not in REDUCTIONS:
        raise VerifyException(f"'{kind}' is not a reduction; choose from {', '.join(REDUCTIONS)}")
    result_dtype(REDUCTIONS[kind].function, [dtype, dtype])


def reduce(kind: str, values: Array, axes: tuple[int, ...]) -> Array:
    """Floats accumulate in f64, so that the reference is more exact than what it judges."""
    wide = np.dtype(np.float64) if values.dtype.kind == "f" else values.dtype
    reduction = REDUCTIONS[kind]
    result = reduction.ufunc.reduce(values, axes, dtype=wide, initial=reduction.identity(wide))
    return np.asarray(result).astype(values.dtype)
