"""The discrete Fourier transform, as dots. The axis `PART` holds a real part, and any imaginary one."""

from math import isqrt, pi

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of, names_of
from ngraph.support.dtypes import F64, I64, DType

PART = "part"
DENSE = 1024
"""The longest transform that is one matrix."""


def transformed(
    build: PositionalBuilder, x: SSAValue, along: str, size: Length, kept: Length, parts: int, sign: int
) -> SSAValue:
    """The first `kept` sums of `x[j] * exp(sign * 2πi * j * k / size)`, and of each the first `parts`.

    x is cut off at `size`, or padded with zeros.
    """
    named = build.named
    x = named.slice(x, along, 0, minimum(type_of(x).lengths[along], size))
    if isinstance(size, int) and size <= DENSE:
        y = _dense(named, x, along, size, kept, parts, sign)
    elif isinstance(size, int) and (rows := _middle_factor(size)) * DENSE >= size:
        y = _in_two_steps(named, x, along, rows, size // rows, sign)
    else:
        y = named.cast(_by_chirp(build, named.cast(x, F64), along, size, sign), dtype_of(x))
    return named.reorder(named.slice(named.slice(y, along, 0, kept), PART, 0, parts), names_of(x))


def _middle_factor(size: int) -> int:
    return next(factor for factor in range(min(isqrt(size), DENSE), 0, -1) if size % factor == 0)


def cosine(named: AxesBuilder, steps: SSAValue, period: Length, quarters: SSAValue | int = 0) -> SSAValue:
    """Of `steps / period` of a turn, plus some quarters. Integers reduce the angle, so zeros are exact."""
    f, quarter = named.apply, named.length(period, I64)
    angle = f("add", f("mul", steps, 4), f("mul", quarter, quarters))
    angle = f("mod", angle, f("max", f("mul", quarter, 4), 1))  # A period of 0 gives NaN, and no error.
    from_zero = f("sub", f("abs", f("sub", angle, f("mul", quarter, 2))), quarter)
    return f("sin", f("mul", f("div", named.cast(from_zero, F64), named.cast(quarter, F64)), pi / 2))


def _rotations(
    named: AxesBuilder, steps: SSAValue, period: Length, sign: int, given: int, parts: int, dtype: DType
) -> SSAValue:
    """Matrices from `PART` to "new_part" that multiply by `exp(sign * 2πi * steps / period)`."""
    f = named.apply
    quarters = f("sub", named.iota(Axis(PART, given), I64), named.iota(Axis("new_part", parts), I64))
    table = cosine(named, f("mul", named.iota(Axis("step", period), I64), sign), period, quarters)
    return named.gather(named.cast(table, dtype), {"step": f("mod", steps, named.length(period, I64))})


def _parts(x: SSAValue) -> int:
    return 1 if type_of(x).lengths[PART] == 1 else 2


def _rotated(named: AxesBuilder, x: SSAValue, steps: SSAValue, period: Length, sign: int) -> SSAValue:
    matrices = _rotations(named, steps, period, sign, _parts(x), 2, dtype_of(x))
    terms = [
        named.apply("mul", named.item(x, PART, i), named.item(matrices, PART, i)) for i in range(_parts(x))
    ]
    return named.rename(named.apply("add", *terms) if len(terms) == 2 else terms[0], {"new_part": PART})


def _dense(
    named: AxesBuilder, x: SSAValue, along: str, size: Length, kept: Length, parts: int, sign: int
) -> SSAValue:
    times, bins = named.iota(Axis(along, type_of(x).lengths[along]), I64), named.iota(Axis("bin", kept), I64)
    matrix = _rotations(named, named.apply("mul", times, bins), size, sign, _parts(x), parts, dtype_of(x))
    matrix = named.reorder(matrix, [along, PART, "bin", "new_part"])
    return named.rename(named.dot(x, matrix, [along, PART]), {"bin": along, "new_part": PART})


def _in_two_steps(
    named: AxesBuilder, x: SSAValue, along: str, rows: Length, columns: Length, sign: int
) -> SSAValue:
    """Cooley and Tukey's: transform the columns of a grid, rotate, and transform its rows."""
    size = rows * columns
    x = named.pad(x, along, 0, size - type_of(x).lengths[along], 0)
    x = _dense(named, named.split(x, along, {"row": rows, "column": columns}), "row", rows, rows, 2, sign)
    steps = named.apply("mul", named.iota(Axis("row", rows), I64), named.iota(Axis("column", columns), I64))
    x = _dense(named, _rotated(named, x, steps, size, sign), "column", columns, columns, 2, sign)
    return named.merge(x, ["column", "row"], along)


def _by_chirp(build: PositionalBuilder, x: SSAValue, along: str, size: Length, sign: int) -> SSAValue:
    """Bluestein's, for any length. Since `2jk = j² + k² - (k - j)²`, the transform is a convolution.

    That takes three longer transforms, whose errors would add up in f32.
    """
    named, f = build.named, build.named.apply
    root = named.cast(f("ceil", f("sqrt", named.length(2 * size, F64))), I64)
    rows = build.evaluator.length(root)
    columns = build.evaluator.length(
        named.length(ceildiv(2 * size, rows), I64), anew=not isinstance(rows, int)
    )
    whole = rows * columns

    def squares(count: Length) -> SSAValue:
        return f("mul", *[named.iota(Axis(along, count), I64)] * 2)

    at = named.iota(Axis(along, whole), I64)
    lag = f("min", at, f("sub", named.length(whole, I64), at))
    one = named.broadcast(named.scalar(1, F64), {PART: 1})
    chirp = _in_two_steps(
        named, _rotated(named, one, f("mul", lag, lag), 2 * size, -sign), along, rows, columns, -1
    )
    x = _rotated(named, x, squares(type_of(x).lengths[along]), 2 * size, sign)
    x = _in_two_steps(named, x, along, rows, columns, -1)
    chirp = f("div", chirp, named.length(whole, F64))
    turned = f("mul", named.flip(chirp, PART), f("sub", f("mul", named.iota(Axis(PART, 2), F64), 2), 1))
    x = f("add", f("mul", named.item(x, PART, 0), chirp), f("mul", named.item(x, PART, 1), turned))
    x = named.slice(_in_two_steps(named, x, along, rows, columns, 1), along, 0, size)
    return _rotated(named, x, squares(size), 2 * size, sign)
