"""ONNX's DequantizePacked, for the quantized block formats of GGUF files.

A block is a fixed number of bytes that holds a fixed number of elements. An element is a code of a few bits,
which is multiplied by a scale that the block also holds. The k-quants, such as `q4_k`, cut a block into
groups, each with a small integer scale of its own. Formats that need a large codebook are not supported.

Each format's decoder reads a block's fields in their stored order. It decodes all blocks at once, so every
tensor here is a matrix with one row for each block.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import Expr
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

_U32 = BY_NAME["u32"]
_I8 = BY_NAME["i8"]
_E4M3 = STORAGE_TYPES["f8e4m3fn"]
_IQ4_CODEBOOK = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
"""The value of each 4-bit code in `iq4_nl` and `iq4_xs`."""
_FP4_CODEBOOK = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
"""Twice the value of each 4-bit float (e2m1). The formats that use it halve their scales."""


def _reinterpret(bits: Expr, dtype: DType) -> Expr:
    """Return as f32 the numbers of type `dtype` that have these bit patterns."""
    unsigned = np.dtype(f"u{dtype.itemsize}")
    return storage_types.convert(bits.cast(unsigned).bitcast(dtype), F32)


def _join_bits(low: Expr, high: Expr, low_bits: int = 4) -> Expr:
    """Join the two parts of codes whose low and high bits are stored apart."""
    return low | (high * (1 << low_bits))


def _to_float(codes: Expr, zero_point: int = 0) -> Expr:
    return codes.cast(I32).cast(F32) - zero_point


@dataclass
class _Blocks:
    """A reader that advances through all blocks together, with the steps of decoding that need a builder."""

    build: PositionalBuilder
    payload: SSAValue
    """The bytes, with one row for each block."""
    offset: int = 0
    """The position in a block of the next byte to read."""

    def read_bytes(self, count: int) -> Expr:
        """Read `count` bytes, each as a u32."""
        field = self.build.named.slice(self.payload, names_of(self.payload)[1], self.offset, count)
        self.offset += count
        return self.build.expr(field).cast(_U32)

    def read_float(self, dtype: DType = F16) -> Expr:
        """Read one little-endian float, as an f32."""
        shifted_bytes = [self.read_bytes(1) * 256**i for i in range(dtype.itemsize)]
        return _reinterpret(reduce(operator.or_, shifted_bytes), dtype)

    def read_codes(self, count: int, bits: int, run: int) -> Expr:
        """Read `count` codes of `bits` bits each, which are interleaved in runs of `run` bytes.

        A run gives the lowest bits of each of its bytes, then the next lowest of each, and so on.
        """
        build = self.build
        rows = shape_of(self.payload)[0]
        codes_per_byte = 8 // bits
        byte_count = count // codes_per_byte
        runs = build.reshape(self.read_bytes(byte_count).value, [rows, byte_count // run, 1, run])
        shifts = build.expr(build.arange(codes_per_byte, _U32)) * bits
        codes = (build.expr(runs) >> build.unsqueeze(shifts.value, [1])) & (2**bits - 1)
        return build.expr(build.reshape(codes.value, [rows, count]))

    def read_ternary_codes(self, byte_count: int, codes_per_byte: int) -> Expr:
        """Read codes from 0 to 2. They are the base-3 digits of a byte, taken as a fraction of 256."""
        build = self.build
        powers = build.constant(np.array([[3**i] for i in range(codes_per_byte)], _U32), "powers")
        packed = build.expr(build.unsqueeze(self.read_bytes(byte_count).value, [1]))
        fractions = (packed * powers) & 0xFF  # This drops the digits ahead of the wanted one.
        digits = (fractions * 3) >> 8
        return build.expr(build.reshape(digits.value, [-1, codes_per_byte * byte_count]))

    def halves(self, x: Expr) -> list[Expr]:
        """Return the first and the second half of each row."""
        half = as_static(shape_of(x.value)[1]) // 2
        return [x.wrap(part) for part in self.build.split(x.value, 1, [half, half])]

    def concat(self, *parts: Expr) -> Expr:
        return self.build.expr(self.build.concat([part.value for part in parts], 1))

    def look_up(self, codes: Expr, codebook: tuple[int, ...]) -> Expr:
        values = self.build.constant(np.array(codebook, F32), "codebook")
        return codes.wrap(self.build.gather(values, [codes.cast(I32).value], 0))

    def per_group(self, function: Callable[[Expr, SSAValue], Expr], x: Expr, operands: Expr) -> Expr:
        """Cut each row of x into equal groups, and combine each group with its own column of `operands`."""
        build = self.build
        rows, groups = shape_of(operands.value)
        group_size = as_static(shape_of(x.value)[1]) // as_static(groups)
        grouped = build.expr(build.reshape(x.value, [rows, groups, group_size]))
        result = function(grouped, build.unsqueeze(operands.value, [2]))
        return build.expr(build.reshape(result.value, shape_of(x.value)))

    def scale(self, x: Expr, scales: Expr) -> Expr:
        """Multiply each group of x by its scale. With one column of scales, the block is one group."""
        return self.per_group(operator.mul, x, scales)


# Formats with one scale for a whole block.


def _q4_or_q5(blocks: _Blocks, bits: int, has_minimum: bool) -> Expr:
    """Decode `q4_0` and `q5_0`, which are symmetric, or `q4_1` and `q5_1`, which add a minimum."""
    scale = blocks.read_float()
    minimum = blocks.read_float() if has_minimum else None
    high = blocks.read_codes(32, bits=1, run=1) if bits == 5 else None
    codes = blocks.read_codes(32, bits=4, run=16)
    if high is not None:
        codes = _join_bits(codes, high)
    if minimum is None:
        return blocks.scale(_to_float(codes, zero_point=2 ** (bits - 1)), scale)
    return blocks.per_group(operator.add, blocks.scale(_to_float(codes), scale), minimum)


def _q8(blocks: _Blocks, count: int, scale_type: DType = F16, skipped_bytes: int = 0) -> Expr:
    """Decode `count` signed bytes. `q8_1` and `q8_k` also store sums of them, which are not needed."""
    scale = blocks.read_float(scale_type)
    blocks.offset += skipped_bytes
    return blocks.scale(_reinterpret(blocks.read_bytes(count), _I8), scale)


def _q1_0(blocks: _Blocks) -> Expr:
    scale = blocks.read_float()
    signs = _to_float(blocks.read_codes(128, bits=1, run=1) * 2, zero_point=1)
    return blocks.scale(signs, scale)


def _q2_0(blocks: _Blocks) -> Expr:
    scale = blocks.read_float()
    codes = blocks.read_codes(64, bits=2, run=1)
    return blocks.scale(_to_float(codes, zero_point=1), scale)


def _tq1_0(blocks: _Blocks) -> Expr:
    codes = blocks.concat(
        blocks.read_ternary_codes(32, codes_per_byte=5),
        blocks.read_ternary_codes(16, codes_per_byte=5),
        blocks.read_ternary_codes(4, codes_per_byte=4),
    )
    values = _to_float(codes, zero_point=1)
    return blocks.scale(values, blocks.read_float())


def _tq2_0(blocks: _Blocks) -> Expr:
    values = _to_float(blocks.read_codes(256, bits=2, run=32), zero_point=1)
    return blocks.scale(values, blocks.read_float())


# The k-quants. A group's scale is a code too, which the block's scale multiplies. So is its minimum.


def _q2_k(blocks: _Blocks) -> Expr:
    group_scales, group_minima = blocks.halves(blocks.read_codes(32, bits=4, run=16))
    codes = blocks.read_codes(256, bits=2, run=32)
    scale = blocks.read_float()
    minimum_scale = blocks.read_float()
    y = blocks.scale(_to_float(codes), scale * _to_float(group_scales))
    return blocks.per_group(operator.sub, y, minimum_scale * _to_float(group_minima))


def _q3_k(blocks: _Blocks) -> Expr:
    high = blocks.read_codes(256, bits=1, run=32)
    low = blocks.read_codes(256, bits=2, run=32)
    scales_low = blocks.read_codes(16, bits=4, run=8)
    scales_high = blocks.read_codes(16, bits=2, run=4)
    group_scales = _join_bits(scales_low, scales_high)
    values = _to_float(_join_bits(low, high, low_bits=2), zero_point=4)
    scale = blocks.read_float()
    return blocks.scale(values, scale * _to_float(group_scales, zero_point=32))


def _q4_k_or_q5_k(blocks: _Blocks, bits: int) -> Expr:
    scale = blocks.read_float()
    minimum_scale = blocks.read_float()
    group_scales, group_minima = _read_scales_and_minima(blocks)
    high = blocks.read_codes(256, bits=1, run=32) if bits == 5 else None
    codes = blocks.read_codes(256, bits=4, run=32)
    if high is not None:
        codes = _join_bits(codes, high)
    y = blocks.scale(_to_float(codes), scale * _to_float(group_scales))
    return blocks.per_group(operator.sub, y, minimum_scale * _to_float(group_minima))


def _read_scales_and_minima(blocks: _Blocks) -> tuple[Expr, Expr]:
    """Read the 6-bit scales and minima of eight groups, which take 12 bytes.

    Of each eight, the first four are the low 6 bits of a byte. The other four are a nibble, joined to the top
    2 bits of one of those bytes.
    """
    scale_bytes = blocks.read_bytes(4)
    minimum_bytes = blocks.read_bytes(4)
    scale_nibbles, minimum_nibbles = blocks.halves(blocks.read_codes(8, bits=4, run=4))

    def unpack(whole_bytes: Expr, nibbles: Expr) -> Expr:
        return blocks.concat(whole_bytes & 0x3F, _join_bits(nibbles, whole_bytes >> 6))

    return unpack(scale_bytes, scale_nibbles), unpack(minimum_bytes, minimum_nibbles)


def _q6_k(blocks: _Blocks) -> Expr:
    low = blocks.read_codes(256, bits=4, run=64)
    high = blocks.read_codes(256, bits=2, run=32)
    codes = _join_bits(low, high)
    group_scales = _reinterpret(blocks.read_bytes(16), _I8)
    values = _to_float(codes, zero_point=32)
    scale = blocks.read_float()
    return blocks.scale(values, scale * group_scales)


# Formats whose codes index a codebook of 16 values.


def _iq4_nl(blocks: _Blocks) -> Expr:
    scale = blocks.read_float()
    values = blocks.look_up(blocks.read_codes(32, bits=4, run=16), _IQ4_CODEBOOK)
    return blocks.scale(values, scale)


def _iq4_xs(blocks: _Blocks) -> Expr:
    scale = blocks.read_float()
    scales_high = blocks.read_codes(8, bits=2, run=1)
    scales_low = blocks.read_codes(8, bits=4, run=1)
    values = blocks.look_up(blocks.read_codes(256, bits=4, run=16), _IQ4_CODEBOOK)
    group_scales = _to_float(_join_bits(scales_low, scales_high), zero_point=32)
    return blocks.scale(values, scale * group_scales)


def _mxfp4(blocks: _Blocks) -> Expr:
    """Decode 4-bit floats with an e8m0 scale. GGUF reads that type's NaN, 0xFF, as the next power of two."""
    exponent = blocks.read_bytes(1)
    half_scale = where(exponent == 0xFF, 2.0**127, _reinterpret(exponent, storage_types.E8M0) * 0.5)
    values = blocks.look_up(blocks.read_codes(32, bits=4, run=16), _FP4_CODEBOOK)
    return blocks.scale(values, half_scale)


def _nvfp4(blocks: _Blocks) -> Expr:
    """Decode 4-bit floats in four groups, each with an e4m3 scale whose sign is ignored.

    GGUF reads that type's two NaNs as numbers: 0x7F is 0, and 0xFF is 480.
    """
    scale_bytes = blocks.read_bytes(4)
    scales = where(scale_bytes == 0xFF, 480, _reinterpret(scale_bytes & 0x7F, _E4M3))
    half_scales = where(scale_bytes == 0x7F, 0, scales * 0.5)
    values = blocks.look_up(blocks.read_codes(64, bits=4, run=8), _FP4_CODEBOOK)
    return blocks.scale(values, half_scales)


class _Format(NamedTuple):
    """The size of a format's blocks, and its decoder."""

    block_elements: int
    block_bytes: int
    decode: Callable[[_Blocks], Expr]


_FORMATS = {
    "gguf:q4_0": _Format(32, 18, partial(_q4_or_q5, bits=4, has_minimum=False)),
    "gguf:q4_1": _Format(32, 20, partial(_q4_or_q5, bits=4, has_minimum=True)),
    "gguf:q5_0": _Format(32, 22, partial(_q4_or_q5, bits=5, has_minimum=False)),
    "gguf:q5_1": _Format(32, 24, partial(_q4_or_q5, bits=5, has_minimum=True)),
    "gguf:q8_0": _Format(32, 34, partial(_q8, count=32)),
    "gguf:q8_1": _Format(32, 36, partial(_q8, count=32, skipped_bytes=2)),
    "gguf:q2_k": _Format(256, 84, _q2_k),
    "gguf:q3_k": _Format(256, 110, _q3_k),
    "gguf:q4_k": _Format(256, 144, partial(_q4_k_or_q5_k, bits=4)),
    "gguf:q5_k": _Format(256, 176, partial(_q4_k_or_q5_k, bits=5)),
    "gguf:q6_k": _Format(256, 210, _q6_k),
    "gguf:q8_k": _Format(256, 292, partial(_q8, count=256, scale_type=F32)),
    "gguf:iq4_nl": _Format(32, 18, _iq4_nl),
    "gguf:iq4_xs": _Format(256, 136, _iq4_xs),
    "gguf:tq1_0": _Format(256, 54, _tq1_0),
    "gguf:tq2_0": _Format(256, 66, _tq2_0),
    "gguf:mxfp4": _Format(32, 17, _mxfp4),
    "gguf:nvfp4": _Format(64, 36, _nvfp4),
    "gguf:q1_0": _Format(128, 18, _q1_0),
    "gguf:q2_0": _Format(64, 18, _q2_0),
}


@translates("DequantizePacked")
def dequantize_packed(node: Node) -> SSAValue:
    build = node.build
    shape = node.integers("shape")
    dtype = element_type(node.integer("output_dtype", 1))  # 1 is ONNX's code for f32.
    format = node.text("format")
    if format not in _FORMATS:
        raise Invalid(f"format '{format}' is not supported, only {', '.join(_FORMATS)}")
    block_elements, block_bytes, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % block_elements:
        raise Invalid(f"the rows of the shape {shape} are not whole blocks of {block_elements}")
    if kind_of(dtype) != "f":
        raise Invalid(f"output_dtype must be a float type, not {NAMES[dtype]}")

    block_count = math.prod(shape) // block_elements
    byte_count = block_count * block_bytes
    message = f"the shape {shape} takes a vector of {byte_count} bytes, not {format_shape(shape_of(node[0]))}"
    payload = build.fit(node[0], [byte_count], message)
    if block_count == 0:
        return build.full(shape, 0, dtype)
    elements = decode(_Blocks(build, build.reshape(payload, [block_count, block_bytes])))
    return build.named.convert(build.reshape(elements.value, shape), dtype)
