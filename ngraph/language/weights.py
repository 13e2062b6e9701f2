"""A model's weights as ops of a graph. A quantized matrix stays so, and is multiplied as integers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.ir import SSAValue

import ngraph as ng
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import AxesBuilder, DequantizeOp, Expr, type_of
from ngraph.frontends.graph.axes import Axes, Axis
from ngraph.frontends.graph.leaves import Constant
from ngraph.frontends.graph.nodes import Computed, Op
from ngraph.frontends.positional.quantization import round_symmetrically
from ngraph.language.blocks import HIGH_BYTES, Blocks, Matrix, join_rows
from ngraph.support.dtypes import F32, I32, U8, Array
from ngraph.support.errors import NGraphError

_ROW = "row"


@dataclass
class Weights:
    """The tensors that a decoder has yet to use, by their GGUF names. A matrix has a row for each output."""

    tensors: dict[str, Matrix]
    source: str
    prefix: str = ""

    def of_layer(self, number: int) -> "Weights":
        return replace(self, prefix=f"blk.{number}.")

    def vector(self, name: str, axis: Axis) -> Op:
        return Constant(self._floats(f"{name}.weight", _size([axis])), Axes([axis]))

    def embed(self, ids: Op, vocabulary: Axis, width: Axis) -> Op:
        """Return the embeddings of some tokens. The table also stands in for a missing output matrix."""
        table = self._take("token_embd.weight", (_size([vocabulary]), _size([width])))
        self.tensors.setdefault("output.weight", table)

        def emit(build: AxesBuilder, positions: SSAValue, *parts: SSAValue) -> SSAValue:
            rows = [build.gather(part, {_ROW: positions}) for part in parts]
            if not isinstance(table, Blocks):
                return build.rename(build.cast(rows[0], F32), {"column": width.name})
            return _BlockFormulas(build, table, rows).decoded(width.name)

        return Computed("embed", [ids, *_constants(table)], ids.axes + width, F32, emit)

    def project(self, x: Op, inputs: Sequence[Axis], **outputs: Sequence[Axis]) -> list[Op]:
        """Multiply x by some matrices, over the axes `inputs`, and add their biases, if they have any.

        Each keyword names a matrix, and gives the axes of its result. Those of one type become one product.
        """
        matrices = {
            name: self._take(f"{name}.weight", (_size(axes), _size(inputs))) for name, axes in outputs.items()
        }
        results = {}
        for dtype in dict.fromkeys(matrix.dtype for matrix in matrices.values()):
            names = [name for name, matrix in matrices.items() if matrix.dtype == dtype]
            joined = _product(x, Axes(inputs), join_rows([matrices[name] for name in names]))
            start = 0
            for name in names:
                results[name] = _rows_as_axes(joined, start, Axes(outputs[name]))
                start += _size(outputs[name])

        for name, axes in outputs.items():
            if f"{self.prefix}{name}.bias" in self.tensors:
                bias = self._floats(f"{name}.bias", _size(axes))
                results[name] += Constant(bias.reshape([_size([axis]) for axis in axes]), Axes(axes))
        return [results[name] for name in outputs]

    def check_all_used(self) -> None:
        """Refuse a model with further tensors, since leaving them out would change its results."""
        if self.tensors:
            raise NGraphError(
                f"{self.source} has the tensor '{min(self.tensors)}', which its architecture does not use"
            )

    def _take(self, name: str, shape: tuple[int, ...]) -> Matrix:
        name = self.prefix + name
        if name not in self.tensors:
            raise NGraphError(f"{self.source} lacks the tensor '{name}'")
        tensor = self.tensors.pop(name)
        if tensor.shape != shape:
            raise NGraphError(
                f"{self.source}: '{name}' has the shape {tensor.shape}, but its settings need {shape}"
            )
        return tensor

    def _floats(self, name: str, size: int) -> Array:
        return np.asarray(self._take(name, (size,)), F32)


def _size(axes: Sequence[Axis]) -> int:
    return math.prod(axis.length or 0 for axis in axes)


def _constants(matrix: Matrix) -> list[Op]:
    """Return the constants of a matrix, which share its memory. `_BlockFormulas` says what their axes are."""
    if not isinstance(matrix, Blocks):
        return [_constant(matrix, [_ROW, "column"])]
    constants = []
    for part, values in matrix.parts.items():
        names = [_ROW, "run", "block", "byte"][: values.ndim]
        if part == "codes" and "high_bits" in matrix.parts:
            values = values.reshape(*values.shape[:3], -1, HIGH_BYTES)
            names.insert(-1, "word")
        if values.ndim > 2 and "sub_scales" not in matrix.parts:  # Each run is one block.
            values = values.squeeze(names.index("block"))
            names.remove("block")
        constants.append(_constant(values, names))
    return constants


def _constant(values: Array, names: Sequence[str]) -> Op:
    return Constant(values, Axes(map(ng.make_axis, values.shape, names)))


def _product(x: Op, inputs: Axes, matrix: Matrix) -> Op:
    def emit(build: AxesBuilder, value: SSAValue, *parts: SSAValue) -> SSAValue:
        columns = build.merge(value, inputs.names, "column")
        if isinstance(matrix, Blocks):
            return _BlockFormulas(build, matrix, parts).product(columns)
        return build.dot(columns, build.cast(parts[0], F32), ["column"])

    axes = x.axes - inputs + ng.make_axis(matrix.shape[0], _ROW)
    return Computed("project", [x, *_constants(matrix)], axes, F32, emit)


def _rows_as_axes(joined: Op, start: int, axes: Axes) -> Op:
    """Return the part of a product's results that comes from one of its matrices."""

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        rows = build.slice(value, _ROW, start, _size(list(axes)))
        return (
            build.split(rows, _ROW, axes._resolved())
            if len(axes) > 1
            else build.rename(rows, {_ROW: axes[0].name})
        )

    return Computed("rows", [joined], joined.axes[:-1] + axes, F32, emit)


class _BlockFormulas:
    """A builder of the ops that decode some `Blocks`, or multiply by them.

    A column is split into the axes [run, block, half, word, byte], less those that the type does not need.
    """

    def __init__(self, build: AxesBuilder, matrix: Blocks, parts: Sequence[SSAValue]) -> None:
        self.build = build
        self.matrix = matrix
        self.parts: Mapping[str, SSAValue] = dict(zip(matrix.parts, parts, strict=True))
        self.codes = self._codes()
        lengths = type_of(self.codes).lengths
        self.blocks: dict[str, Length] = {name: lengths[name] for name in ("run", "block") if name in lengths}
        self.within: dict[str, Length] = {
            name: lengths[name] for name in ("half", "word", "byte") if name in lengths
        }

    def _codes(self) -> SSAValue:
        build = self.build
        if self.matrix.bits == 8:
            return self.parts["codes"]
        low = build.unpack(self.parts["codes"], "half", 4)
        if self.matrix.bits == 4:
            return low
        fields = build.unpack(self.parts["high_bits"], "field", self.matrix.bits - 4)
        high = build.split(fields, "field", {"half": 2, "word": type_of(low).lengths["word"]})
        return build.apply("or", low, build.apply("mul", high, 16))

    def _factor(self, name: str) -> Expr:
        """Return each block's "scales" or "offsets"."""
        factor = self.build.expr(self.parts[name]).cast(F32)
        if f"sub_{name}" in self.parts:
            factor *= self.build.cast(self.parts[f"sub_{name}"], F32)
        return factor

    def _centred(self, one: SSAValue) -> SSAValue:
        return self.build.dequantize(self.codes, one, self.build.scalar(self.matrix.zero_point, U8))

    def decoded(self, column_axis: str) -> SSAValue:
        values = self.build.expr(self._centred(self._factor("scales").value))
        if "offsets" in self.parts:
            values += self._factor("offsets")
        return self.build.merge(values.value, [*self.blocks, *self.within], column_axis)

    def product(self, x: SSAValue) -> SSAValue:
        """Round each block of x's columns to bytes, multiply the integers, and scale each block's sum."""
        build = self.build
        within = list(self.within)
        rounded = round_symmetrically(
            build, build.split(x, "column", self.blocks | self.within), within
        ).owner
        assert isinstance(rounded, DequantizeOp)
        one = build.scalar(1, I32)
        sums = build.expr(
            build.dot(build.dequantize(rounded.x, one, rounded.zero_point), self._centred(one), within)
        )
        if "offsets" in self.parts:
            totals = build.cast(build.reduce("sum", build.cast(rounded.x, I32), within), F32)
            terms = (
                sums.cast(F32) * self._factor("scales") + self._factor("offsets") * totals
            ) * rounded.scale
        else:
            terms = sums.cast(F32) * (self._factor("scales") * rounded.scale)
        return build.reduce("sum", terms.value, list(self.blocks))
