"""Recognising matmul, batched matmul and convolution in a kernel. All are a sum of products of two reads."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Bound
from ngraph.dialects.symbolic.lengths import Length, ceildiv, names, stride
from ngraph.dialects.symbolic.ranges import simplify
from ngraph.support.dtypes import F32, HALVES, DType

MAX_PACKED_BYTES = 2**19
"""Of scratch memory, for the operands that a task packs for itself."""
ROW_LANES = 8
"""The most rows in a tile. Each needs a pointer in a general register, or else a lane to be packed in."""


@dataclass(frozen=True)
class Operand:
    """One read, which gives zero outside its bounds."""

    read: kernels.ReadOp
    bounds: tuple[Bound, ...]
    root: Operation
    """The read, or the outermost guard around it."""

    @staticmethod
    def match(value: SSAValue) -> Operand | None:
        op = value.owner
        if isinstance(op, kernels.ReadOp):
            return Operand(op, (), op)
        if (
            not isinstance(op, kernels.GuardOp)
            or len(op.body.ops) != 2
            or op.otherwise.data.array(kernels.dtype_of(value))
        ):
            return None
        inner = Operand.match(kernels.yielded(op)[0])
        return (
            Operand(inner.read, op.bounds.data + inner.bounds, op)
            if inner and inner.root.parent_op() is op
            else None
        )

    @property
    def guarded_axes(self) -> frozenset[str]:
        return frozenset(name for bound in self.bounds for name in names(bound.position))

    @property
    def axes(self) -> frozenset[str]:
        return self.guarded_axes.union(*map(names, self.read.at.data))

    def step(self, axis: str) -> Length | None:
        """How far apart in memory its elements are along an axis, if a pointer can simply walk it."""
        if axis in self.guarded_axes:
            return None
        step = stride(offset := self.read.offset, axis)
        return stride(simplify(offset, self.read.ranges()), axis) if step is None else step


def _unwidened(value: SSAValue) -> SSAValue:
    op = value.owner
    if isinstance(op, kernels.ApplyOp) and op.function.data == "cast" and kernels.dtype_of(value) == F32:
        return op.operands[0] if kernels.dtype_of(op.operands[0]) in HALVES else value
    return value


@dataclass(frozen=True)
class Contraction:
    """A kernel whose one stage sums `left * right`. The rest of its body is the epilogue.

    The operands may be of 16 bits, each cast to f32.

    In a tiled contraction `left` gives the rows, one element at a time, and `right` gives the columns,
    a vector at a time.
    """

    stage: kernels.StageOp
    multiply: kernels.ApplyOp
    left: Operand
    right: Operand

    @staticmethod
    def match(kernel: kernels.KernelOp) -> Contraction | None:
        stages = kernel.stages()
        return Contraction.of(stages[0]) if len(stages) == 1 and stages[0].parent_op() is kernel else None

    @staticmethod
    def of(stage: kernels.StageOp) -> Contraction | None:
        if stage.kinds.data != ("sum",):
            return None
        multiply = kernels.yielded(stage)[0].owner
        if not isinstance(multiply, kernels.ApplyOp) or multiply.function.data != "mul":
            return None
        left, right = (Operand.match(_unwidened(x)) for x in multiply.inputs)
        if (
            not left
            or not right
            or left.root is right.root
            or left.read.result.type != right.read.result.type
        ):
            return None
        if set(list(stage.body.ops)[:-1]) != {
            left.root,
            right.root,
            multiply,
            *(x.owner for x in multiply.inputs),
        }:
            return None
        contraction = Contraction(stage, multiply, left, right)
        return contraction if contraction.dtype.kind == "f" else None

    @property
    def dtype(self) -> DType:
        return kernels.dtype_of(self.multiply.result)

    @property
    def widens(self) -> bool:
        return kernels.dtype_of(self.left.read.tensor) != self.dtype

    def fits_scratch(self, lines: int) -> bool:
        """Whether a task has room to pack so many rows and columns."""
        depth = self.stage.volume
        return isinstance(depth, int) and lines * depth * self.dtype.itemsize <= MAX_PACKED_BYTES

    def swapped(self) -> Contraction:
        return Contraction(self.stage, self.multiply, self.right, self.left)

    def axis_groups(self) -> tuple[list[str], list[str], list[str]]:
        """The kernel's axes as batch, rows and columns: rows move `left` alone, and columns `right` alone."""
        axes = self.stage.kernel.lengths
        rows = [name for name in axes if name in self.left.axes - self.right.axes]
        columns = [name for name in axes if name in self.right.axes - self.left.axes]
        return [name for name in axes if name not in rows + columns], rows, columns


def even_tiles(rows: Length, height: int, most: int) -> int:
    """How many tiles make blocks of one size, and of at most so many."""
    tiles = ceildiv(rows, height)
    return ceildiv(tiles, ceildiv(tiles, most)) if isinstance(tiles, int) else most
