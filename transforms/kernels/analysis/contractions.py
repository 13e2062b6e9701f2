"""Matches contractions: matmul, batched matmul and convolution, which all sum the products of two reads.

kernel [N, H] {
  total = stage [F] sum { x[N, F] * w[F, H] }      the left operand is x, and the right one is w
  out[N, H] = relu(total + bias[H])                the epilogue
}
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Bound
from ngraph.dialects.symbolic.lengths import Length, names, stride, substitute
from ngraph.dialects.symbolic.ranges import simplify
from ngraph.support.dtypes import F32, HALVES, DType

MAX_PACKED_BYTES = 2**19
"""The scratch memory that one CPU task may use for its packed copies of the operands."""
MAX_TILE_ROWS = 8
"""The most rows in a register tile. Each needs a general register for its pointer, or a lane when packed."""


@dataclass(frozen=True)
class Operand:
    """A factor of a contraction: one read, perhaps under guards that give zero out of bounds (padding)."""

    read: kernels.ReadOp
    bounds: tuple[Bound, ...]
    """The conditions of all the guards around the read."""
    root: Operation
    """The outermost guard, or the read itself if there is no guard."""

    @staticmethod
    def match(value: SSAValue) -> Operand | None:
        """Return the operand that gives a value, or None if the value is not a zero-padded read."""
        op = value.owner
        if isinstance(op, kernels.ReadOp):
            return Operand(op, bounds=(), root=op)
        if not isinstance(op, kernels.GuardOp):
            return None
        # A guard gives its `otherwise` value out of bounds, and only zero counts as padding.
        holds_one_op = len(op.body.ops) == 2  # The other is the yield.
        if not holds_one_op or op.otherwise.data.array(kernels.dtype_of(value)) != 0:
            return None
        inner = Operand.match(kernels.yielded(op)[0])
        if inner is None or inner.root.parent_op() is not op:
            return None
        return Operand(inner.read, op.bounds.data + inner.bounds, op)

    @property
    def guarded_axes(self) -> frozenset[str]:
        """The iteration axes on which the bounds depend."""
        return frozenset(name for bound in self.bounds for name in names(bound.position))

    @property
    def axes(self) -> frozenset[str]:
        """The iteration axes on which the operand's value depends."""
        indexed = {name for index in self.read.at.data for name in names(index)}
        return self.guarded_axes | indexed

    def indices_at(self, values: Mapping[str, Length]) -> list[Length]:
        """Return the read's indices, with values substituted for some axes."""
        return [substitute(index, values) for index in self.read.at.data]

    def bounds_at(self, values: Mapping[str, Length]) -> list[Bound]:
        """Return the bounds, with values substituted for some axes."""
        return [Bound(substitute(position, values), length) for position, length in self.bounds]

    def step(self, axis: str) -> Length | None:
        """Return the stride along an axis, in elements, or None if it varies or a bound must be tested."""
        if axis in self.guarded_axes:
            return None
        offset = self.read.offset
        # If the offset shows no fixed stride, simplifying it by the axes' ranges may remove the divisions
        # that hide one.
        step = stride(offset, axis)
        if step is not None:
            return step
        return stride(simplify(offset, self.read.ranges()), axis)


class AxisGroups(NamedTuple):
    """A contraction's own axes, grouped as in a batched matrix product."""

    batch: list[str]
    """The axes that index both operands, or neither."""
    rows: list[str]
    """The axes that index only the left operand."""
    columns: list[str]
    """The axes that index only the right operand."""


@dataclass(frozen=True)
class Contraction:
    """A stage that sums `left * right`. The rest of its kernel's body is the epilogue.

    The operands may be 16-bit floats, each cast to f32. In a tiled contraction the microkernel loads `left`
    one element at a time, for the rows, and `right` a vector at a time, for the columns.
    """

    stage: kernels.StageOp
    multiply: kernels.ApplyOp
    left: Operand
    right: Operand

    @staticmethod
    def match(kernel: kernels.KernelOp) -> Contraction | None:
        """Return the contraction that is a kernel's only stage, or None if the kernel has another form."""
        stages = kernel.stages()
        if len(stages) != 1 or stages[0].parent_op() is not kernel:
            return None
        return Contraction.of(stages[0])

    @staticmethod
    def of(stage: kernels.StageOp) -> Contraction | None:
        """Return a stage as a contraction, or None unless it only sums products of two float operands."""
        if stage.kinds.data != ("sum",):
            return None
        multiply = kernels.yielded(stage)[0].owner
        if not isinstance(multiply, kernels.ApplyOp) or multiply.function.data != "mul":
            return None
        left, right = (Operand.match(_before_widening(factor)) for factor in multiply.inputs)
        if left is None or right is None:
            return None
        if left.root is right.root or left.read.result.type != right.read.result.type:
            return None
        *body, _yield = stage.body.ops
        factor_ops = {factor.owner for factor in multiply.inputs}  # These are the casts, if there are any.
        if set(body) != {left.root, right.root, multiply} | factor_ops:
            return None
        contraction = Contraction(stage, multiply, left, right)
        return contraction if contraction.dtype.kind == "f" else None

    @property
    def dtype(self) -> DType:
        """The type in which the products are computed and summed."""
        return kernels.dtype_of(self.multiply.result)

    @property
    def widens(self) -> bool:
        """Whether the operands are stored in 16 bits and cast to f32."""
        return kernels.dtype_of(self.left.read.tensor) != self.dtype

    def fits_scratch(self, lines: int) -> bool:
        """Tell whether a task has room to pack this many rows and columns, each as long as the sum."""
        depth = self.stage.volume
        return isinstance(depth, int) and lines * depth * self.dtype.itemsize <= MAX_PACKED_BYTES

    def swapped(self) -> Contraction:
        """Return the same contraction with its operands, and so its rows and columns, exchanged."""
        return Contraction(self.stage, self.multiply, self.right, self.left)

    def axis_groups(self) -> AxisGroups:
        """Return the kernel's axes, grouped as batch, rows and columns."""
        axes = self.stage.kernel.lengths
        left_only = self.left.axes - self.right.axes
        right_only = self.right.axes - self.left.axes
        rows = [name for name in axes if name in left_only]
        columns = [name for name in axes if name in right_only]
        batch = [name for name in axes if name not in rows + columns]
        return AxisGroups(batch, rows, columns)


def _before_widening(value: SSAValue) -> SSAValue:
    """Return the 16-bit float from which a value was cast to f32, or else the value itself."""
    op = value.owner
    if not isinstance(op, kernels.ApplyOp) or op.function.data != "cast":
        return value
    source = op.operands[0]
    is_widening = kernels.dtype_of(value) == F32 and kernels.dtype_of(source) in HALVES
    return source if is_widening else value
