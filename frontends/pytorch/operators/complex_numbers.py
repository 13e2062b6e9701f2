"""Complex tensors, as pairs of real ones, and the Fourier transforms."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.operators import cos, sin, sqrt, where
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Integer, dtype_of, names_of, shape_of
from ngraph.frontends.positional.formulas import atan2
from ngraph.frontends.positional.fourier import PART, dft
from ngraph.frontends.pytorch.call import (
    COMPLEX_TRANSLATIONS,
    TRANSLATIONS,
    Call,
    Complex,
    Function,
    Operands,
    register,
)
from ngraph.frontends.pytorch.operators import creation, indexing, reductions, scatters, shapes  # noqa: F401
from ngraph.frontends.pytorch.operators.elementwise import hypot
from ngraph.support.dtypes import I64

_LINEAR = [
    "alias",
    "clone",
    "contiguous",
    "lift_fresh_copy",
    "resolve_conj",
    "resolve_neg",
    "detach",
    "view",
    "_unsafe_view",
    "reshape",
    "view_as",
    "flatten.using_ints",
    "unflatten.int",
    "unsqueeze",
    "squeeze",
    "permute",
    "transpose.int",
    "t",
    "expand",
    "repeat",
    "flip",
    "roll",
    "slice.Tensor",
    "narrow.default",
    "select.int",
    "index.Tensor",
    "index_select.default",
    "gather.default",
    "unfold",
    "sum",
    "mean",
    "cumsum",
    "split.Tensor",
    "split_with_sizes",
    "chunk",
    "unbind.int",
    "zeros",
    "zeros_like",
    "new_zeros",
    "empty.memory_format",
    "prims.broadcast_in_dim",
    "prims.squeeze",
    "prims.transpose",
    "prims.view_of",
]
"""The operators that treat the two parts alike, and so are translated once for each."""


def translates_complex(*names: str) -> Callable[[Function], Function]:
    return register(names, Operands.AS_GIVEN, COMPLEX_TRANSLATIONS)


def _parts(op: Call, value: Any) -> tuple[Expr, Expr]:
    """Return the parts of any tensor or number, in the result's precision."""
    if isinstance(value, Complex | complex):
        return op.expr(value.real), op.expr(value.imag)
    real = op.expr(value)
    return real, real.wrap(op.build.full(shape_of(real.value), 0, real.dtype))


def _joined(op: Call, real: Expr | SSAValue, imag: Expr | SSAValue) -> Complex:
    parts = [part.value if isinstance(part, Expr) else part for part in (real, imag)]
    shape = op.build.broadcast_shapes([shape_of(part) for part in parts])
    return Complex(*(op.build.expand(part, shape) for part in parts))


@translates_complex(*_LINEAR)
def on_each_part(op: Call, *arguments: Any, **options: Any) -> Any:
    overload = str(op.node.target).removeprefix("aten.")
    function, _ = TRANSLATIONS.get(overload) or TRANSLATIONS[overload.rpartition(".")[0]]
    real, imag = (
        function(op, *(x[part] if isinstance(x, Complex) else x for x in arguments), **options)
        for part in (0, 1)
    )
    if isinstance(real, list):
        return [Complex(*pair) for pair in zip(real, imag, strict=True)]
    return _joined(op, real, imag)


@translates_complex("cat", "stack")
def join(op: Call, tensors: Sequence[Any], dim: int) -> Complex:
    function, _ = TRANSLATIONS[op.name]
    return Complex(*(function(op, [_parts(op, x)[part].value for x in tensors], dim) for part in (0, 1)))


@translates_complex("constant_pad_nd")
def pad(op: Call, z: Complex, amounts: Sequence[Integer], value: complex) -> Complex:
    fills = value.real, value.imag
    return Complex(
        *(shapes.constant_pad(op, part, amounts, fill) for part, fill in zip(z, fills, strict=True))
    )


@translates_complex("sym_size.int", "sym_numel", "_assert_tensor_metadata")
def of_real_part(op: Call, z: Complex, *arguments: Any, **options: Any) -> Any:
    name = "sym_size.int" if op.name == "sym_size" else op.name
    return TRANSLATIONS[name].function(op, z.real, *arguments, **options)


@translates_complex("to", "_to_copy", "type_as", "prims.convert_element_type")
def convert(op: Call, value: Any, *others: Any, **options: Any) -> Any:
    real, imag = _parts(op, value)
    if op.node.meta["val"].is_complex():
        return _joined(op, real, imag)
    return real | imag if real.dtype.kind == "b" else real


@translates_complex("view_as_complex")
def view_as_complex(op: Call, x: SSAValue) -> Complex:
    return Complex(*op.build.unstack(x, -1, 2))


@translates_complex("view_as_real")
def view_as_real(op: Call, z: Complex) -> SSAValue:
    return op.build.stack(list(z), -1)


translates_complex("complex")(_joined)
translates_complex("real")(lambda op, z: z.real)
translates_complex("imag")(lambda op, z: z.imag)
translates_complex("abs")(lambda op, z: hypot(*_parts(op, z)))
translates_complex("angle")(lambda op, z: atan2(*_parts(op, z)[::-1]))
translates_complex("neg")(lambda op, z: _joined(op, *(-part for part in _parts(op, z))))
translates_complex("_conj", "conj", "conj_physical", "_conj_physical", "prims.conj")(
    lambda op, z: _joined(op, z.real, -op.expr(z.imag))
)


@translates_complex("polar")
def polar(op: Call, radius: SSAValue, angle: SSAValue) -> Complex:
    return _joined(op, cos(op.expr(angle)) * radius, sin(op.expr(angle)) * radius)


@translates_complex("exp")
def exponential(op: Call, z: Complex) -> Complex:
    return polar(op, op.build.apply("exp", z.real), z.imag)


@translates_complex("mul")
def multiply(op: Call, left: Any, right: Any) -> Complex:
    a, b = _parts(op, left)
    c, d = _parts(op, right)
    return _joined(op, a * c - b * d, a * d + b * c)


@translates_complex("div.Tensor", "div.Scalar")
def divide(op: Call, left: Any, right: Any) -> Complex:
    """Divide by Smith's method, which scales by the divisor's larger part so as not to overflow."""
    a, b = _parts(op, left)
    c, d = _parts(op, right)
    is_flat = abs(c) >= abs(d)
    large = where(is_flat, c, d)
    small = where(is_flat, d, c)
    ratio = where(small == 0, 0, small / large)
    divisor = large + small * ratio
    real = where(is_flat, a + b * ratio, a * ratio + b)
    imag = where(is_flat, b - a * ratio, b * ratio - a)
    return _joined(op, real / divisor, imag / divisor)


@translates_complex("add", "sub")
def add_or_subtract(op: Call, left: Any, right: Any, alpha: Any = 1) -> Complex:
    scaled = right if alpha == 1 else multiply(op, right, alpha)
    pairs = zip(_parts(op, left), _parts(op, scaled), strict=True)
    return _joined(op, *(a.apply(op.name, a, b) for a, b in pairs))


# Fourier transforms.


def _transform(op: Call, x: Sequence[SSAValue], dim: int, size: Length, bins: Length, sign: int) -> Complex:
    """Transform one axis of a signal, which is given as its real part and perhaps its imaginary part."""
    build = op.build
    names = [*names_of(x[0]), PART]
    y = dft(build, build.rename(build.stack(x, -1), names), names[:-1][dim], size, bins, 2, sign)
    return view_as_complex(op, build.named.reorder(y, names))


def _normalized(op: Call, x: SSAValue, normalization: int, size: Length) -> SSAValue:
    """Divide by 1, by the root of the size, or by the size, for the codes 0, 1 and 2."""
    if normalization == 0:
        return x
    count = op.expr(size, dtype_of(x))
    return (op.build.expr(x) / (sqrt(count) if normalization == 1 else count)).value


@translates_complex("_fft_c2c", "_fft_r2c")
def fourier_transform(op: Call, x: Any, dims: Sequence[int], normalization: int, flag: bool) -> Complex:
    """Transform some axes. The flag asks for half a real x's spectrum, or else for the forward direction."""
    is_real = op.name == "_fft_r2c"
    parts = [x] if is_real else list(x)
    sizes = [shape_of(parts[0])[dim] for dim in dims]
    for dim, size in reversed(list(zip(dims, sizes, strict=True))):
        is_halved = is_real and flag and dim == dims[-1]
        parts = list(
            _transform(
                op, parts, dim, size, size // 2 + 1 if is_halved else size, -1 if is_real or flag else 1
            )
        )
    return Complex(*(_normalized(op, part, normalization, product(sizes)) for part in parts))


@translates_complex("_fft_c2r")
def inverse_real_transform(
    op: Call, z: Complex, dims: Sequence[int], normalization: int, length: Integer
) -> SSAValue:
    """Invert a half spectrum. Each bin but the first and the middle one also stands for its mirror image."""
    build = op.build
    *others, last = dims
    size = op.length(length)
    total = size * product(shape_of(z.real)[dim] for dim in others)
    for dim in others:
        z = _transform(op, z, dim, shape_of(z.real)[dim], shape_of(z.real)[dim], 1)
    real, imag = (
        build.expr(build.move_axis(build.slice(part, last, 0, size // 2 + 1), last, -1)) for part in z
    )
    bins = build.expr(build.arange(shape_of(real.value)[-1], I64))
    is_mirrored = (bins > 0) & (bins * 2 < op.tensor(size, I64))
    doubled = [where(is_mirrored, real * 2, real).value, where(is_mirrored, imag * 2, 0).value]
    y = build.move_axis(_transform(op, doubled, -1, size, size, 1).real, -1, last)
    return _normalized(op, y, normalization, total)
