"""ONNX's DequantizePacked: the block formats of GGUF files, bar those that need a large codebook.

Every tensor here has one row for each block. A format's function reads its fields in their order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import (
    Invalid,
    PositionalBuilder,
    as_static,
    format_shape,
    names_of,
    shape_of,
    storage_types,
)
from ngraph.support.dtypes import BY_NAME, F16, F32, I32, NAMES, STORAGE_TYPES, DType, kind_of

_U32, _I8, _E4M3 = BY_NAME["u32"], BY_NAME["i8"], STORAGE_TYPES["f8e4m3fn"]
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _width(x: SSAValue) -> int:
    return as_static(shape_of(x)[1])


@dataclass
class _Blocks:
    build: PositionalBuilder
    payload: SSAValue
    offset: int = 0

    def bytes(self, count: int) -> SSAValue:
        """The next ones, as u32."""
        self.offset += count
        field = self.build.named.slice(self.payload, names_of(self.payload)[1], self.offset - count, count)
        return self.build.named.cast(field, _U32)

    def view(self, bits: SSAValue, dtype: DType) -> SSAValue:
        """As f32, the numbers that have these bits in a type."""
        named = self.build.named
        return storage_types.convert(
            named.expr(named.bitcast(named.cast(bits, np.dtype(f"u{dtype.itemsize}")), dtype)), F32
        ).value

    def number(self, dtype: DType = F16) -> SSAValue:
        f = self.build.apply
        digits = [f("mul", self.bytes(1), 256**i) for i in range(dtype.itemsize)]
        return self.view(reduce(partial(f, "or"), digits), dtype)

    def planes(self, count: int, bits: int, run: int) -> SSAValue:
        """The codes in the next bytes: of each run of them the lowest bits, then the next lowest."""
        build, f, rows = self.build, self.build.apply, shape_of(self.payload)[0]
        runs = build.reshape(self.bytes(count), [rows, count // run, 1, run])
        shifts = build.unsqueeze(f("mul", build.arange(8 // bits, _U32), bits), [1])
        return build.reshape(f("and", f("shift_right", runs, shifts), 2**bits - 1), [rows, count * 8 // bits])

    def joined(self, low: SSAValue, high: SSAValue, bits: int = 4) -> SSAValue:
        return self.build.apply("or", low, self.build.apply("mul", high, 2**bits))

    def less(self, code: SSAValue, bias: int = 0) -> SSAValue:
        return self.build.apply("sub", self.build.named.cast(self.build.named.cast(code, I32), F32), bias)

    def looked_up(self, code: SSAValue, table: tuple[int, ...]) -> SSAValue:
        values = self.build.constant(np.array(table, F32), "codebook")
        return self.build.gather(values, [self.build.named.cast(code, I32)], 0)

    def grouped(self, function: str, x: SSAValue, each: SSAValue) -> SSAValue:
        """A function of x, cut into equal groups, and of one number for each."""
        build, (rows, groups) = self.build, shape_of(each)
        cut = build.reshape(x, [rows, groups, _width(x) // _width(each)])
        return build.reshape(build.apply(function, cut, build.unsqueeze(each, [2])), shape_of(x))

    def scaled(self, x: SSAValue, *scales: SSAValue) -> SSAValue:
        return self.grouped("mul", x, reduce(partial(self.build.apply, "mul"), scales))

    def lowered(self, x: SSAValue, unit: SSAValue, minima: SSAValue) -> SSAValue:
        return self.grouped("sub", x, self.build.apply("mul", unit, self.less(minima)))


def _plain(b: _Blocks, bits: int, has_minimum: bool) -> SSAValue:
    scale, minimum = b.number(), b.number() if has_minimum else None
    high = b.planes(4, 1, 1) if bits == 5 else None
    code = b.planes(16, 4, 16) if high is None else b.joined(b.planes(16, 4, 16), high)
    if minimum is None:
        return b.scaled(b.less(code, 2 ** (bits - 1)), scale)
    return b.grouped("add", b.scaled(b.less(code), scale), minimum)


def _bytewise(b: _Blocks, count: int, scale_type: DType = F16, skipped: int = 0) -> SSAValue:
    scale = b.number(scale_type)
    b.offset += skipped
    return b.scaled(b.view(b.bytes(count), _I8), scale)


def _q2_k(b: _Blocks) -> SSAValue:
    scales, minima = b.build.split(b.planes(16, 4, 16), 1, [16, 16])
    code, scale, unit = b.planes(64, 2, 32), b.number(), b.number()
    return b.lowered(b.scaled(b.less(code), scale, b.less(scales)), unit, minima)


def _q3_k(b: _Blocks) -> SSAValue:
    high, low = b.planes(32, 1, 32), b.planes(64, 2, 32)
    scales = b.joined(b.planes(8, 4, 8), b.planes(4, 2, 4))
    return b.scaled(b.less(b.joined(low, high, 2), 4), b.number(), b.less(scales, 32))


def _q4_or_5_k(b: _Blocks, bits: int) -> SSAValue:
    f, scale, unit = b.build.apply, b.number(), b.number()
    # Of eight 6-bit scales and minima, four have a byte each, whose top bits belong to the other four.
    whole, nibbles = [b.bytes(4), b.bytes(4)], b.build.split(b.planes(4, 4, 4), 1, [4, 4])
    scales, minima = (
        b.build.concat([f("and", first, 63), b.joined(rest, f("shift_right", first, 6))], 1)
        for first, rest in zip(whole, nibbles, strict=True)
    )
    high = b.planes(32, 1, 32) if bits == 5 else None
    code = b.planes(128, 4, 32) if high is None else b.joined(b.planes(128, 4, 32), high)
    return b.lowered(b.scaled(b.less(code), scale, b.less(scales)), unit, minima)


def _q6_k(b: _Blocks) -> SSAValue:
    code, scales = b.joined(b.planes(128, 4, 64), b.planes(64, 2, 32)), b.view(b.bytes(16), _I8)
    return b.scaled(b.less(code, 32), b.number(), scales)


def _iq4_nl(b: _Blocks) -> SSAValue:
    scale = b.number()
    return b.scaled(b.looked_up(b.planes(16, 4, 16), _NONLINEAR), scale)


def _iq4_xs(b: _Blocks) -> SSAValue:
    scale, high, low = b.number(), b.planes(2, 2, 1), b.planes(4, 4, 1)
    return b.scaled(b.looked_up(b.planes(128, 4, 16), _NONLINEAR), scale, b.less(b.joined(low, high), 32))


def _tq1_0(b: _Blocks) -> SSAValue:
    """A byte is a fraction of 256, whose digits in base 3 are the codes."""
    build, f = b.build, b.build.apply

    def digits(count: int, places: int) -> SSAValue:
        powers = build.constant(np.array([[3**i] for i in range(places)], _U32), "powers")
        fractions = f("and", f("mul", build.unsqueeze(b.bytes(count), [1]), powers), 255)
        return build.reshape(f("shift_right", f("mul", fractions, 3), 8), [-1, places * count])

    return b.scaled(b.less(build.concat([digits(32, 5), digits(16, 5), digits(4, 4)], 1), 1), b.number())


def _tq2_0(b: _Blocks) -> SSAValue:
    return b.scaled(b.less(b.planes(64, 2, 32), 1), b.number())


def _mxfp4(b: _Blocks) -> SSAValue:
    """The scale is half an e8m0, whose last code is a number here."""
    f, exponent = b.build.apply, b.bytes(1)
    scale = f(
        "where", f("equal", exponent, 255), 2.0**127, f("mul", b.view(exponent, storage_types.E8M0), 0.5)
    )
    return b.scaled(b.looked_up(b.planes(16, 4, 16), _DOUBLED_E2M1), scale)


def _nvfp4(b: _Blocks) -> SSAValue:
    """The scales are half an unsigned e4m3. Of its two NaNs, one is 0 here and the other a number."""
    f, code = b.build.apply, b.bytes(4)
    scales = f("where", f("equal", code, 255), 480, b.view(f("and", code, 127), _E4M3))
    scales = f("where", f("equal", code, 127), 0, f("mul", scales, 0.5))
    return b.scaled(b.looked_up(b.planes(32, 4, 8), _DOUBLED_E2M1), scales)


def _q1_0(b: _Blocks) -> SSAValue:
    scale = b.number()
    return b.scaled(b.less(b.build.apply("mul", b.planes(16, 1, 1), 2), 1), scale)


def _q2_0(b: _Blocks) -> SSAValue:
    scale = b.number()
    return b.scaled(b.less(b.planes(16, 2, 1), 1), scale)


_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], SSAValue]]] = {
    "gguf:q4_0": (32, 18, partial(_plain, bits=4, has_minimum=False)),
    "gguf:q4_1": (32, 20, partial(_plain, bits=4, has_minimum=True)),
    "gguf:q5_0": (32, 22, partial(_plain, bits=5, has_minimum=False)),
    "gguf:q5_1": (32, 24, partial(_plain, bits=5, has_minimum=True)),
    "gguf:q8_0": (32, 34, partial(_bytewise, count=32)),
    "gguf:q8_1": (32, 36, partial(_bytewise, count=32, skipped=2)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, partial(_q4_or_5_k, bits=4)),
    "gguf:q5_k": (256, 176, partial(_q4_or_5_k, bits=5)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, partial(_bytewise, count=256, scale_type=F32)),
    "gguf:iq4_nl": (32, 18, _iq4_nl),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, _tq2_0),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
    "gguf:q1_0": (128, 18, _q1_0),
    "gguf:q2_0": (64, 18, _q2_0),
}
"""The elements and the bytes in a block, and how to read it."""


@translates("DequantizePacked")
def dequantize_packed(node: Node) -> SSAValue:
    build, shape, dtype = node.build, node.integers("shape"), element_type(node.integer("output_dtype", 1))
    if (format := node.text("format")) not in _FORMATS:
        raise Invalid(f"format '{format}' is not supported, only {', '.join(_FORMATS)}")
    elements, size, read = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise Invalid(f"the rows of the shape {shape} are not whole blocks of {elements}")
    if kind_of(dtype) != "f":
        raise Invalid(f"output_dtype must be a float type, not {NAMES[dtype]}")
    count = math.prod(shape) // elements
    message = (
        f"the shape {shape} takes a vector of {count * size} bytes, not {format_shape(shape_of(node[0]))}"
    )
    payload = build.fit(node[0], [count * size], message)
    if not count:
        return build.full(shape, 0, dtype)
    return build.named.convert(
        build.reshape(read(_Blocks(build, build.reshape(payload, [count, size]))), shape), dtype
    )
