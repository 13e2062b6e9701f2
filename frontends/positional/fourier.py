"""The discrete Fourier transform, written as dots.

A short transform is one matrix. A longer one is two steps of Cooley-Tukey if its size has suitable factors,
and otherwise uses Bluestein's algorithm. `sign` is the exponent's: -1 for the forward transform.
"""

import operator
from functools import reduce
from math import isqrt, pi

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import ceil, maximum, minimum, sin, sqrt, where
from ngraph.dialects.symbolic import lengths
from ngraph.dialects.symbolic.lengths import Length, ceildiv
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.control import branch
from ngraph.frontends.positional.shapes import dtype_of, names_of
from ngraph.support.dtypes import F64, I64, DType

PART = "part"
"""The axis that holds a complex number's real and imaginary parts. A real signal has only the first."""
_NEW_PART = "new_part"
MAX_DENSE_SIZE = 1024
"""The longest transform that is computed as one matrix."""
MAX_DYNAMIC_FACTOR = 256
"""The same for a dynamic size, whose matrices must be made anew in each call."""


def dft(
    build: PositionalBuilder, x: SSAValue, along: str, size: Length, bins: Length, parts: int, sign: int
) -> SSAValue:
    """Return the sum over j of `x[j] * exp(sign * 2πi * j * k / size)`, for the first `bins` values of k.

    x is cut off at `size`, or padded with zeros. With `parts` of 1, only the real part is returned.
    """
    named = build.named
    x = named.slice(x, along, 0, lengths.minimum(type_of(x).lengths[along], size))
    if isinstance(size, int) and size <= MAX_DENSE_SIZE:
        y = _dense_dft(named, x, along, size, bins, parts, sign)
    elif isinstance(size, int) and size // _middle_factor(size) <= MAX_DENSE_SIZE:
        rows = _middle_factor(size)
        y = _cooley_tukey(named, x, along, rows, size // rows, sign)
    elif isinstance(size, int):
        y = _bluestein(build, x, along, size, sign)
    else:
        y = _dynamic_dft(build, x, along, size, sign)
    y = named.slice(y, along, 0, bins)
    y = named.slice(y, PART, 0, parts)
    return named.reorder(y, names_of(x))


def _dynamic_dft(build: PositionalBuilder, x: SSAValue, along: str, size: Length, sign: int) -> SSAValue:
    """Transform x by Cooley-Tukey if the size that a call brings has small factors, and else by Bluestein."""
    named = build.named
    count = named.expr(named.length(size, I64))
    candidates = _iota(named, "factor", MAX_DYNAMIC_FACTOR) + 1
    is_factor = (count % candidates == 0) & (candidates * candidates <= count)
    factor = named.expr(named.reduce("max", where(is_factor, candidates, 1).value, ["factor"]))
    shape = [*(size if name == along else 2 if name == PART else n for name, n in type_of(x).data.axes)]

    def as_result(y: SSAValue) -> list[SSAValue]:
        return [build.fit(named.reorder(y, names_of(x)), shape)]

    def by_factors() -> list[SSAValue]:
        rows, columns = (build.evaluator.length(n.value) for n in (factor, count / factor))
        return as_result(_cooley_tukey(named, x, along, rows, columns, sign))

    has_factors = (count / factor <= MAX_DYNAMIC_FACTOR) & (count > 0)
    (y,) = branch(
        build, has_factors.value, by_factors, lambda: as_result(_bluestein(build, x, along, size, sign))
    )
    return build.rename(y, names_of(x))


def _middle_factor(size: int) -> int:
    """Return the largest factor of a size that exceeds neither its square root nor `MAX_DENSE_SIZE`."""
    limit = min(isqrt(size), MAX_DENSE_SIZE)
    return next(factor for factor in range(limit, 0, -1) if size % factor == 0)


def _iota(named: AxesBuilder, name: str, length: Length) -> Expr:
    return named.expr(named.iota(Axis(name, length), I64))


def cosine(steps: Expr, period: Length, quarter_turns: Expr | int = 0) -> Expr:
    """Return `cos(2π * (steps / period + quarter_turns / 4))` in f64, for i64 operands.

    The angle is reduced in integers, in units of a turn over `4 * period`, so that zeros are exact.
    """
    right_angle = steps.wrap(steps.build.length(period, I64))
    angle = steps * 4 + right_angle * quarter_turns
    angle = angle % maximum(right_angle * 4, 1)  # A period of 0 then gives NaN, and no error.
    # On one turn, cos(a) = sin(|a - π| - π / 2), whose argument is within a right angle of zero.
    reduced = abs(angle - right_angle * 2) - right_angle
    return sin(reduced.cast(F64) / right_angle.cast(F64) * (pi / 2))


def _twiddle_matrices(
    named: AxesBuilder,
    steps: Expr,
    period: Length,
    sign: int,
    input_parts: int,
    output_parts: int,
    dtype: DType,
) -> SSAValue:
    """Return matrices from `PART` to `_NEW_PART` that multiply by `exp(sign * 2πi * steps / period)`."""
    # The entries of a rotation matrix are one cosine, shifted by -1, 0 or 1 quarter turns.
    quarter_turns = _iota(named, PART, input_parts) - _iota(named, _NEW_PART, output_parts)
    table = cosine(_iota(named, "step", period) * sign, period, quarter_turns).cast(dtype)
    index = steps % named.length(period, I64)
    return named.gather(table.value, {"step": index.value})


def _part_count(x: SSAValue) -> int:
    return 1 if type_of(x).lengths[PART] == 1 else 2


def _twiddle(named: AxesBuilder, x: SSAValue, steps: Expr, period: Length, sign: int) -> SSAValue:
    """Multiply x, element by element, by `exp(sign * 2πi * steps / period)`."""
    matrices = _twiddle_matrices(
        named, steps, period, sign, _part_count(x), output_parts=2, dtype=dtype_of(x)
    )
    terms = [
        named.expr(named.item(x, PART, i)) * named.item(matrices, PART, i) for i in range(_part_count(x))
    ]
    return named.rename(reduce(operator.add, terms).value, {_NEW_PART: PART})


def _dense_dft(
    named: AxesBuilder, x: SSAValue, along: str, size: Length, bins: Length, parts: int, sign: int
) -> SSAValue:
    """Transform x by one dot with the DFT matrix."""
    steps = _iota(named, along, type_of(x).lengths[along]) * _iota(named, "bin", bins)
    matrix = _twiddle_matrices(named, steps, size, sign, _part_count(x), parts, dtype_of(x))
    matrix = named.reorder(matrix, [along, PART, "bin", _NEW_PART])
    return named.rename(named.dot(x, matrix, [along, PART]), {"bin": along, _NEW_PART: PART})


def _cooley_tukey(
    named: AxesBuilder, x: SSAValue, along: str, rows: Length, columns: Length, sign: int
) -> SSAValue:
    """Transform x as a grid: transform each column, multiply by twiddle factors, and transform each row."""
    size = rows * columns
    x = named.pad(x, along, 0, size - type_of(x).lengths[along], 0)
    x = named.split(x, along, {"row": rows, "column": columns})
    x = _dense_dft(named, x, "row", size=rows, bins=rows, parts=2, sign=sign)
    x = _twiddle(named, x, _iota(named, "row", rows) * _iota(named, "column", columns), size, sign)
    x = _dense_dft(named, x, "column", size=columns, bins=columns, parts=2, sign=sign)
    return named.merge(x, ["column", "row"], along)


def _complex_product(named: AxesBuilder, a: SSAValue, b: Expr) -> Expr:
    """Return `re(a) * b + im(a) * (i * b)`."""
    swapped = named.expr(named.flip(b.value, PART))
    signs = named.expr(named.iota(Axis(PART, 2), F64)) * 2 - 1
    i_times_b = swapped * signs
    return named.expr(named.item(a, PART, 0)) * b + named.expr(named.item(a, PART, 1)) * i_times_b


def _bluestein(build: PositionalBuilder, x: SSAValue, along: str, size: Length, sign: int) -> SSAValue:
    """Transform a signal of any size by Bluestein's algorithm, in f64, since its errors would add up in f32.

    Since `2jk = j² + k² - (k - j)²`, the transform is a convolution with a chirp, between two multiplications
    by its conjugate. The convolution is a product of Cooley-Tukey transforms, on a grid of twice the size.
    """
    named = build.named
    chirp_period = 2 * size
    # The grid is nearly square, which keeps both of its dense transforms small.
    root = ceil(sqrt(named.expr(named.length(2 * size, F64))))
    rows = build.evaluator.length(root.cast(I64).value)
    column_count = named.length(ceildiv(2 * size, rows), I64)
    # With a dynamic size, measuring gives the long expression for the columns a symbol of its own.
    columns = build.evaluator.length(column_count, force_measure=not isinstance(rows, int))
    grid_size = rows * columns

    def times_conjugate_chirp(signal: SSAValue) -> SSAValue:
        index = _iota(named, along, type_of(signal).lengths[along])
        return _twiddle(named, signal, index * index, chirp_period, sign)

    # The convolution is circular, so the chirp's negative lags wrap around to the end.
    position = _iota(named, along, grid_size)
    lag = minimum(position, named.expr(named.length(grid_size, I64)) - position)
    one = named.broadcast(named.scalar(1, F64), {PART: 1})
    chirp = _twiddle(named, one, lag * lag, chirp_period, -sign)

    chirp_spectrum = named.expr(_cooley_tukey(named, chirp, along, rows, columns, sign=-1))
    spectrum = _cooley_tukey(named, times_conjugate_chirp(named.cast(x, F64)), along, rows, columns, sign=-1)
    product = _complex_product(named, spectrum, chirp_spectrum / named.length(grid_size, F64))
    convolved = _cooley_tukey(named, product.value, along, rows, columns, sign=1)
    return named.cast(times_conjugate_chirp(named.slice(convolved, along, 0, size)), dtype_of(x))
