"""Rewriting a program to read its weights as codes, and to round its activations to bytes before a product.

    dot(x, w)    becomes    dot(dequantize(quantize(x)), dequantize(codes))

With calibration, a dot's channels are first evened out, as in SmoothQuant: each channel of x is divided by a
factor, and its weights are multiplied by it, so that both have the same range. One outlying channel then does
not take all of the codes from the others.
"""

from collections.abc import Collection, Mapping, Set
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import Length, ceildiv, product, size_hint, symbols
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import Requirement
from ngraph.dialects.tensor_axes.halves import rebuild
from ngraph.dialects.tensors import measured_in
from ngraph.dialects.walking import ops_of
from ngraph.frontends.positional.quantization import pack, round_asymmetrically, round_symmetrically
from ngraph.quantizing import rounding
from ngraph.quantizing.calibration import Range, SiteId, channel_axes
from ngraph.quantizing.rounding import BLOCK_SIZE
from ngraph.quantizing.sites import Site, find_sites
from ngraph.runtime.program import Program
from ngraph.runtime.weights import Roles
from ngraph.support.arrays import are_identical
from ngraph.support.dtypes import F32, F64, I8, I64, STORAGE_DTYPES, U8, Array, extremes
from ngraph.support.errors import NGraphError
from ngraph.transforms import pipeline
from ngraph.transforms.axes.analysis.products import is_matrix_product
from ngraph.transforms.axes.differentiate import Differentiate
from ngraph.transforms.axes.editing import builder_at, is_float
from ngraph.transforms.rewriting import remove_dead_ops

QUIET_SHARE = 1 / 4
"""The least range of a channel, as a share of the median's. One that was quiet in calibration so has room."""


class Quantizer:
    """A rewriter of a model's programs, which all share the codes of each weight."""

    def __init__(self, bits: int, skipped: Set[str], ranges: Mapping[SiteId, Range]) -> None:
        self._bits = bits
        self._skipped = skipped
        self._ranges = ranges
        self._arrays: dict[str, Array] = {}
        """The codes, scales and zero points that have been made, by their keys."""
        self.weight_errors: dict[str, float] = {}
        """The root mean square error of each weight that was rounded, as a share of its own."""

    def rewrite(self, program: Program) -> Program:
        module = program.module.clone()
        pipeline.run([Differentiate], module, "host")  # A gradient would not pass a rounding.
        sites = [site for site in find_sites(module, program.weights) if self._skipped.isdisjoint(site.keys)]
        tables = {site.name for site in sites if isinstance(site.op, axes.GatherOp)}
        for site in sites:
            self._rewrite_site(site, program.weights, is_table=site.name in tables)
        if self._ranges:
            _refuse_nans(replace(program, module=module))
        remove_dead_ops(module)

        arrays = {**program.weights, **self._arrays}
        weights = {op.key.data: arrays[op.key.data] for op in ops_of(axes.WeightOp, module)}
        fallback = self.rewrite(program.fallback) if program.fallback else None
        quantized = replace(program, module=module, weights=weights, fallback=fallback)
        # The scales are no parameters, and the weights no longer fit the source's `state_dict`.
        roles = Roles.of(quantized.function)
        frozen = roles.frozen | (weights.keys() & self._arrays.keys())
        transposed = {key: name for key, name in roles.transposed.items() if key in weights}
        for attribute in ("ng.state_dict", "ng.transposed"):
            quantized.function.attributes.pop(attribute, None)
        replace(roles, frozen=frozen, transposed=transposed, state_dict=None).mark(quantized.function)
        return quantized

    def _rewrite_site(self, site: Site, weights: Mapping[str, Array], is_table: bool) -> None:
        """Round one site. A product with a tied table takes its codes, so that they are stored once."""
        op = site.op
        values = site.evaluate(weights).astype(F32)
        if not np.isfinite(values).all():
            raise NGraphError(f"'{site.name}' holds an infinity or a NaN, and cannot be quantized; skip it")
        writer = _SiteWriter(site, builder_at(InsertPoint.before(op), op), self._arrays, weights.keys())
        known_range = self._ranges.get((site.name, site.occurrence))
        is_own_matrix = isinstance(op, axes.DotOp) and not is_table
        matrix = writer.as_matrix(values)
        smoothing = _smoothing(known_range, matrix) if is_own_matrix and known_range else np.ones((), F32)
        matrix = matrix * smoothing.reshape(-1)

        if is_own_matrix and self._bits == 4 and matrix.shape[-1] >= BLOCK_SIZE:
            padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[-1] % BLOCK_SIZE)])
            exact = padded.reshape(len(matrix), -1, BLOCK_SIZE)
            rounded = rounding.to_nibbles(exact)
            result = writer.dot_in_blocks(rounded, known_range, smoothing)
        else:
            exact = matrix
            rounded = rounding.to_bytes(exact)
            result = writer.op_on_bytes(rounded, known_range, smoothing)
        error = np.linalg.norm((rounded.values() - exact).astype(float)) / (
            np.linalg.norm(exact.astype(float)) or 1
        )
        self.weight_errors[site.name] = float(error)
        build = writer.build
        op.result.replace_all_uses_with(
            build.broadcast(build.convert(result, op.type.dtype), op.type.lengths)
        )


def _smoothing(seen: Range, matrix: Array) -> Array:
    """Return the factor by which each channel's activations are divided, and its weights multiplied."""
    activations = np.maximum(-seen.lowest, seen.highest).astype(F64)
    weights = np.abs(matrix).max(0).reshape(activations.shape).astype(F64)
    activations = np.maximum(activations, QUIET_SHARE * np.median(activations[activations > 0]))
    # A channel whose weights are next to nothing must not get a factor that overflows.
    weights = np.maximum(weights, (weights.max() or 1) * np.finfo(F32).eps)
    factors = np.sqrt(activations / weights)
    return np.asarray(factors / np.median(factors), F32)


def _refuse_nans(program: Program) -> None:
    """Make a call fail if an input holds a NaN. No code stands for one, so a fixed scale would hide it."""
    function = program.function
    checks: list[Operation] = []
    build = AxesBuilder(checks.append)
    taken = {*measured_in(function), *(name for type in program.input_types for name in symbols(type.shape))}
    for argument, spec in zip(function.args, program.inputs, strict=False):
        if is_float(argument) and type_of(argument).dtype not in STORAGE_DTYPES:
            x = build.expr(argument)
            # The rows come first, since threads can share those.
            rows = build.reduce("max", (x != x).cast(U8).value, type_of(argument).names[-1:])
            has_nan = build.cast(build.reduce("max", rows, type_of(rows).names), I64)
            taken.add(name := fresh_name("?has_nan", taken))
            message = f"'{spec.name}' holds a NaN, which a calibrated model cannot take"
            build.require(Requirement.at_most(build.measure(has_nan, name.removeprefix("?")), 0, message))
    Rewriter.insert_op(checks, InsertPoint.at_start(function.body.block))


class _SiteWriter:
    """A builder of the ops that take one site's place."""

    def __init__(
        self, site: Site, build: AxesBuilder, arrays: dict[str, Array], taken: Collection[str]
    ) -> None:
        self.site = site
        self.build = build
        self._arrays = arrays
        self._taken_keys = taken
        lengths = type_of(site.weights).lengths
        self.inner = {name: lengths[name] for name in site.inner_axes}
        self.outer = {name: length for name, length in lengths.items() if name not in self.inner}

    def as_matrix(self, values: Array) -> Array:
        """Return the weights with a row for each output channel, or for each row of a table."""
        names = type_of(self.site.weights).names
        order = [names.index(name) for name in (*self.outer, *self.inner)]
        return values.transpose(order).reshape(-1, size_hint(product(self.inner.values())))

    def _stored(self, role: str, values: Array, lengths: Mapping[str, Length]) -> SSAValue:
        """Return an array as a constant with some axes. Sites that make equal arrays share one weight."""
        build = self.build
        if values.ndim == 0:
            return build.scalar(values, values.dtype)
        values = np.ascontiguousarray(values).reshape([size_hint(length) for length in lengths.values()])
        key = f"{self.site.name}.{role}"
        while key in self._taken_keys or not are_identical(self._arrays.setdefault(key, values), values):
            key += "'"
        return build.make(axes.WeightOp, [], axes.TensorType.of(lengths, values.dtype), key=StringAttr(key))

    def op_on_bytes(self, rounded: rounding.Rounded, seen: Range | None, smoothing: Array) -> SSAValue:
        """Build the op on weights of 8 bits."""
        build = self.build
        op = self.site.op
        codes = self._stored("codes", rounded.codes, self.outer | self.inner)
        scales = self._stored("scales", rounded.scales, self.outer)
        operands = list(op.operands)
        operands[self.site.position] = build.dequantize(codes, scales, build.scalar(0, I8))
        if not isinstance(op, axes.GatherOp):
            operands[1 - self.site.position] = self._activations_as_bytes(op, seen, smoothing)
        return rebuild(build, op, operands, F32)

    def _activations_as_bytes(
        self, op: axes.DotOp | axes.ConvOp, seen: Range | None, smoothing: Array
    ) -> SSAValue:
        build = self.build
        x = build.widen(self.site.activations)
        channels = channel_axes(self.site)
        if seen is None:
            # Finding the range would cost a depthwise convolution more than integers save it.
            if not is_matrix_product(op):
                return x
            slid = [window.along for window in op.windows.data] if isinstance(op, axes.ConvOp) else []
            return round_asymmetrically(build, x, [*channels, *slid])
        _, largest_code = extremes(U8)
        lowest = (seen.lowest / smoothing).min()
        highest = (seen.highest / smoothing).max()
        scale = F32.type(highest / largest_code - lowest / largest_code or 1)
        return self._with_fixed_scale(x, scale, smoothing, np.rint(-lowest / scale).astype(U8))

    def _with_fixed_scale(
        self, x: SSAValue, scale: np.float32, smoothing: Array, zero_point: Array
    ) -> SSAValue:
        """Return x divided by its smoothing, and rounded to the multiples of a scale."""
        build = self.build
        channels = {name: self.inner[name] for name in channel_axes(self.site)}
        zero = build.scalar(zero_point, zero_point.dtype)
        codes = build.quantize(x, self._stored("input_scales", np.asarray(scale * smoothing), channels), zero)
        return build.dequantize(codes, build.scalar(float(scale), F32), zero)

    def dot_in_blocks(self, rounded: rounding.Rounded, seen: Range | None, smoothing: Array) -> SSAValue:
        """Build a dot with weights of 4 bits. Its summed axes become blocks, bytes and fields."""
        build = self.build
        x = build.widen(self.site.activations)
        taken = [*type_of(x).names, *self.outer]
        term, block, byte, field = (fresh_name(name, taken) for name in ("term", "block", "byte", "field"))
        block_count = ceildiv(product(self.inner.values()), BLOCK_SIZE)
        blocks = self.outer | {block: block_count}
        codes = self._stored("codes", pack(rounded.codes, -1, 4), blocks | {byte: BLOCK_SIZE // 2})
        scales = build.cast(self._stored("scales", rounded.scales, blocks), F32)
        zero_points = self._stored("zero_points", rounded.zero_points, blocks)
        weights = build.dequantize(build.unpack(codes, field, 4), scales, zero_points)

        def in_blocks(x: SSAValue) -> SSAValue:
            # The first split checks that the activations have as many channels as the weights.
            for name, length in self.inner.items():
                x = build.split(x, name, {name: length}) if type_of(x).lengths[name] != length else x
            padded = build.embed(build.merge(x, list(self.inner), term), term, 0, block_count * BLOCK_SIZE)
            return build.split(padded, term, {block: block_count, byte: BLOCK_SIZE // 2, field: 2})

        if seen is None:
            x = round_symmetrically(build, in_blocks(x), [byte, field])
        else:
            _, largest_code = extremes(I8)
            scale = F32.type((np.maximum(-seen.lowest, seen.highest) / smoothing).max() / largest_code or 1)
            fixed = self._with_fixed_scale(x, scale, smoothing, np.zeros((), I8)).owner
            assert isinstance(fixed, axes.DequantizeOp)
            x = build.dequantize(in_blocks(fixed.x), fixed.scale, fixed.zero_point)
        return build.dot(x, weights, [block, byte, field])
