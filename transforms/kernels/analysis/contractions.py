"""Matches contractions: matmul, batched matmul and convolution, which all sum the products of two reads.

kernel [N, H] {
  total = stage [F] sum { x[N, F] * w[F, H] }      the left operand is x, and the right one is w
  out[N, H] = relu(total + bias[H])                the epilogue
}

The operands may be narrower than the sum: bytes for i32, or 16-bit floats for f32. One may be decoded from
narrow weights. Where blocks of the sum have scales of their own, a second stage adds up the scaled blocks:

  total = stage [B] sum { scale[N, B] * scale[B, H] * stage [F] sum { x[N, B, F] * w[B, F, H] } }
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Axis, Bound
from ngraph.dialects.symbolic.lengths import Length, names, product, stride, substitute
from ngraph.dialects.symbolic.ranges import simplify
from ngraph.support.dtypes import BYTES, F32, HALVES, I32, DType
from ngraph.transforms.kernels.analysis.axes import axes_in, non_unit_axes

MAX_PACKED_BYTES = 2**19
"""The scratch memory that one CPU task may use for its packed copies of the operands."""
MAX_TILE_ROWS = 8
"""The most rows in a register tile. Each needs a general register for its pointer, or a lane when packed."""
SLAB_TERMS = 1024
"""The most terms of a panel that are decoded at a time, for a block of many rows."""
MAX_SLAB_ROWS = 256
"""The most rows in a block that shares its slabs. All their sums are in scratch memory."""
SMALL_GROUP_SIZES = (2, 4, 8)
"""The numbers of channels at which several groups of a convolution share one vector."""
MIN_SLAB_TILES = 3
"""The fewest tiles that repay storing a decoded slab, beside each decoding it in registers."""


def is_formula(ops: Iterable[Operation]) -> bool:
    """Tell whether some ops only read and compute, with no bounds, lookups or loops."""
    kinds = kernels.ReadOp | kernels.ApplyOp | kernels.ScalarOp | kernels.IndexOp | kernels.YieldOp
    return all(isinstance(op, kinds) for op in ops)


def axes_used(op: kernels.BodyOp) -> frozenset[str]:
    """Return the variables in the indices of an op, and of any ops inside it."""
    ops = [op, *kernels.ops_within(op)]
    return frozenset(name for each in ops for index in each.indices() for name in names(index))


@dataclass(frozen=True)
class Operand:
    """A factor of a contraction: one read, perhaps under guards that pad it, or else a decoding."""

    read: kernels.ReadOp
    """The read. Of a decoding's reads it is that of the codes, which varies along the most axes."""
    bounds: tuple[Bound, ...]
    """The conditions of all the guards around the read."""
    root: kernels.BodyOp
    """The outermost guard or the decoding, or else the read itself."""
    fill: int = 0
    """The value out of bounds. It is 0 for a float, and may be a zero point for a byte."""

    @staticmethod
    def match(value: SSAValue) -> Operand | None:
        """Return the operand that gives a value, or None if the value has another form."""
        op = value.owner
        if isinstance(op, kernels.ReadOp):
            return Operand(op, bounds=(), root=op)
        if isinstance(op, kernels.DecodeOp):
            return Operand._match_decoding(op)
        if not isinstance(op, kernels.GuardOp) or len(op.body.ops) != 2:  # The second op is the yield.
            return None
        dtype = kernels.dtype_of(value)
        fill = op.otherwise.data.array(dtype)
        if fill != 0 and dtype not in BYTES:
            return None
        inner = Operand.match(kernels.yielded(op)[0])
        if inner is None or inner.root.parent_op() is not op or inner.decoding:
            return None
        if inner.bounds and inner.fill != fill:
            return None
        return Operand(inner.read, op.bounds.data + inner.bounds, op, int(fill))

    @staticmethod
    def _match_decoding(op: kernels.DecodeOp) -> Operand | None:
        reads = [inner for inner in op.body.ops if isinstance(inner, kernels.ReadOp)]
        if not reads or not is_formula(op.body.ops):
            return None
        return Operand(max(reads, key=lambda read: len(axes_used(read))), bounds=(), root=op)

    @property
    def decoding(self) -> kernels.DecodeOp | None:
        return self.root if isinstance(self.root, kernels.DecodeOp) else None

    @property
    def dtype(self) -> DType:
        """The type in which the operand reaches the multiplication, before any widening cast."""
        return kernels.dtype_of(self.root.results[0])

    @property
    def guarded_axes(self) -> frozenset[str]:
        """The iteration axes on which the bounds depend."""
        return frozenset(name for bound in self.bounds for name in names(bound.position))

    @property
    def axes(self) -> frozenset[str]:
        """The iteration axes on which the operand's value depends."""
        return axes_used(self.root)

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

    In a tiled contraction the microkernel loads `left` one element or group at a time, for the rows, and
    `right` a vector at a time, for the columns.
    """

    stage: kernels.StageOp
    multiply: kernels.ApplyOp
    left: Operand
    right: Operand
    block_sum: kernels.StageOp | None = None
    """The stage around `stage` that scales each block's sum and adds them up, if there is one."""

    @staticmethod
    def match(kernel: kernels.KernelOp) -> Contraction | None:
        """Return the contraction that all of a kernel's stages form, or None if it has another form."""
        match kernel.stages():
            case [stage] if stage.parent_op() is kernel:
                return Contraction.of(stage)
            case [block_sum, stage] if block_sum.parent_op() is kernel and stage.parent_op() is block_sum:
                inner = Contraction.of(stage)
                if inner is not None and inner.can_be_summed_by(block_sum):
                    return replace(inner, block_sum=block_sum)
        return None

    @staticmethod
    def of(stage: kernels.StageOp) -> Contraction | None:
        """Return a stage as a contraction, or None unless it only sums products of floats or of bytes."""
        if stage.kinds.data != ("sum",):
            return None
        multiply = kernels.yielded(stage)[0].owner
        if not isinstance(multiply, kernels.ApplyOp) or multiply.function.data != "mul":
            return None
        left, right = (Operand.match(_before_widening(factor)) for factor in multiply.inputs)
        if left is None or right is None or left.root is right.root:
            return None
        *body, _yield = stage.body.ops
        factor_ops = {factor.owner for factor in multiply.inputs}  # These are the casts, if there are any.
        if set(body) != {left.root, right.root, multiply} | factor_ops:
            return None
        contraction = Contraction(stage, multiply, left, right)
        is_of_floats = contraction.dtype.kind == "f" and left.dtype == right.dtype
        is_of_bytes = contraction.dtype == I32 and left.dtype in BYTES and right.dtype in BYTES
        return contraction if is_of_floats or is_of_bytes else None

    def can_be_summed_by(self, block_sum: kernels.StageOp) -> bool:
        """Tell whether a stage around this sum of bytes only scales it by rows and by columns."""
        others = [op for op in kernels.ops_within(block_sum) if not self.stage.is_ancestor(op)]
        if self.dtype != I32 or block_sum.kinds.data != ("sum",) or not is_formula(others):
            return False
        inside = set(kernels.ops_within(block_sum))
        if any(
            x.owner not in inside for op in others if not isinstance(op, kernels.ReadOp) for x in op.operands
        ):
            return False
        _, rows, columns = self.axis_groups()
        return all(axes_used(op).isdisjoint(rows) or axes_used(op).isdisjoint(columns) for op in others)

    @property
    def dtype(self) -> DType:
        """The type in which the products are computed and summed."""
        return kernels.dtype_of(self.multiply.result)

    @property
    def outer_stage(self) -> kernels.StageOp:
        """The stage whose result the epilogue reads."""
        return self.block_sum or self.stage

    @property
    def summed_axes(self) -> dict[str, Length]:
        return self.outer_stage.lengths | self.stage.lengths

    @property
    def depth(self) -> Length:
        """The number of terms in the whole sum."""
        return product(self.summed_axes.values())

    @property
    def is_plain(self) -> bool:
        """Whether both operands lie in memory in the type in which they are summed."""
        return self.group == 1 and not self.left.decoding and not self.right.decoding

    @property
    def group(self) -> int:
        """The number of narrow terms that a CPU multiplies in one lane, or 1 for operands of full width."""
        return self.dtype.itemsize // self.left.dtype.itemsize

    @property
    def groupable_axes(self) -> list[str]:
        """The summed axes that can be cut into groups, since both operands run along them in whole groups."""
        shared = (self.left.axes & self.right.axes) - self.left.guarded_axes
        return [name for name, length in self.stage.axes.data if name in shared and length % self.group == 0]

    @property
    def loop_axes(self) -> tuple[Axis, ...]:
        """The axes of the stage's loops on a CPU. After `assign-layouts`, a last axis runs within a group."""
        axes = self.stage.axes.data
        return axes if self.group == 1 else axes[:-1]

    @property
    def slab_steps(self) -> int:
        """The steps of the sum's outermost axis in a slab of decoded terms, or 0 if one is too long."""
        terms = product(axis.length for axis in self.loop_axes[1:])
        return SLAB_TERMS // terms if isinstance(terms, int) and terms > 0 else 0

    @property
    def has_windows(self) -> bool:
        """Whether an index of the left operand adds a summed axis to another, as a convolution's does."""
        summed = self.stage.lengths.keys()
        indices = [set(axes_in([index])) for index in self.left.read.at.data]
        return any(axes & summed and axes - summed - self.right.axes for axes in indices)

    @property
    def small_groups(self) -> tuple[str, str] | None:
        """The axes of the groups and of their channels, in a convolution that has few channels in each."""
        lengths = non_unit_axes(self.stage.kernel)
        batch, _, columns = ([name for name in axes if name in lengths] for axes in self.axis_groups())
        if len(batch) != 1 or len(columns) != 1 or lengths[columns[0]] not in SMALL_GROUP_SIZES:
            return None
        return (batch[0], columns[0]) if self.is_plain and self.has_windows else None

    def fits_scratch(self, lines: int) -> bool:
        """Tell whether a task has room to pack this many rows and columns, each as long as the sum."""
        depth = self.stage.volume
        return isinstance(depth, int) and lines * depth * self.dtype.itemsize <= MAX_PACKED_BYTES

    def swapped(self) -> Contraction:
        """Return the same contraction with its operands, and so its rows and columns, exchanged."""
        return replace(self, left=self.right, right=self.left)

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
    """Return the 16-bit float that was cast to f32, or the byte that was cast to i32, or else the value."""
    op = value.owner
    if not isinstance(op, kernels.ApplyOp) or op.function.data != "cast":
        return value
    source = op.operands[0]
    narrow_types = {F32: HALVES, I32: BYTES}.get(kernels.dtype_of(value), ())
    return source if kernels.dtype_of(source) in narrow_types else value
