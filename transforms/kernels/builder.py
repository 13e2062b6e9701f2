"""A builder for kernels and for the scalar ops of their bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import (
    AxesAttr,
    Bound,
    BoundsAttr,
    IndicesAttr,
    LengthAttr,
    LiteralAttr,
    NamesAttr,
    as_axes,
)
from ngraph.dialects.symbolic.lengths import Length, variable
from ngraph.dialects.symbolic.ranges import Ranges
from ngraph.support.dtypes import Array, DType
from ngraph.support.third_party.xdsl_ops import append_op


class BodyBuilder:
    """A builder that appends ops to one block of a kernel. Most methods return the new op's result."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def add(self, op: Operation) -> SSAValue:
        append_op(self.block, op)
        return op.results[0]

    def read(self, tensor: SSAValue, indices: Sequence[Length]) -> SSAValue:
        return self.add(kernels.ReadOp.of(tensor, indices))

    def read_own_axes(self, tensor: SSAValue) -> SSAValue:
        """Read a tensor at the iteration axes that have the same names as its own axes."""
        return self.read(tensor, identity_indices(kernels.type_of(tensor).names))

    def write(self, value: SSAValue, tensor: SSAValue, indices: Sequence[Length]) -> None:
        append_op(self.block, kernels.WriteOp.of(value, tensor, indices))

    def apply(self, function: str, operands: Sequence[SSAValue], dtype: DType) -> SSAValue:
        """Apply a scalar function, such as `add` or `exp`, whose result has type `dtype`."""
        return self.add(kernels.ApplyOp.of(function, operands, dtype))

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        return value if kernels.dtype_of(value) == dtype else self.apply("cast", [value], dtype)

    def scalar(self, value: LiteralAttr, dtype: DType) -> SSAValue:
        """Add a scalar constant."""
        return self._add_leaf(kernels.ScalarOp, value, dtype)

    def index(self, value: Length, dtype: DType) -> SSAValue:
        """Add the value of an index expression, as a scalar."""
        return self._add_leaf(kernels.IndexOp, LengthAttr(value), dtype)

    def reduce(self, kind: str, lengths: Ranges, fill: Fill) -> SSAValue:
        """Add a stage that reduces `fill`'s value over new axes. `kind` is `sum`, `max` or the like."""
        axes = AxesAttr(as_axes(lengths))
        return self._add_with_body(kernels.StageOp, [], fill, axes=axes, kinds=NamesAttr((kind,)))

    def guard(self, bounds: Sequence[Bound], otherwise: LiteralAttr, fill: Fill) -> SSAValue:
        """Compute `fill`'s value where all the bounds hold, and give `otherwise` elsewhere."""
        if not bounds:
            return fill(self)
        return self._add_with_body(
            kernels.GuardOp, [], fill, bounds=BoundsAttr(tuple(bounds)), otherwise=otherwise
        )

    def fallback(self, condition: SSAValue, usual: SSAValue, fill: Fill) -> SSAValue:
        """Compute `fill`'s value where a rare condition holds, and give `usual` elsewhere."""
        return self._add_with_body(kernels.FallbackOp, [condition, usual], fill)

    def lookup(
        self, positions: Sequence[SSAValue], lengths: Ranges, messages: Sequence[str], fill: Fill
    ) -> SSAValue:
        """Compute `fill`'s value with each new axis bound to a run-time position, as a gather does.

        A position that is out of range fails the call, with the message for its axis.
        """
        axes = AxesAttr(as_axes(lengths))
        return self._add_with_body(
            kernels.LookupOp, positions, fill, axes=axes, messages=NamesAttr(tuple(messages))
        )

    def mix(self, lengths: Ranges, matrices: Sequence[Array], fill: Fill) -> SSAValue:
        """Add a linear transform of `fill`'s values over new axes, with one matrix for each axis."""
        axes = AxesAttr(as_axes(lengths))
        return self._add_with_body(kernels.MixOp, [], fill, axes=axes, by=kernels.matrices_attr(matrices))

    def pick(self, mixed: SSAValue, position: Length) -> SSAValue:
        """Select one of the values of a mix or a softmax."""
        return self.add(kernels.PickOp.of(mixed, position))

    def softmax(
        self, lengths: Ranges, visible: Sequence[Length], flags: Sequence[str], fill: Fill
    ) -> SSAValue:
        """Add the softmax of `fill`'s values along a new axis. `flags` may list "lenient" or "safe".

        The result stands for all of the weights, and `pick` selects from it.
        """
        properties: dict[str, Attribute] = dict.fromkeys(flags, UnitAttr())
        if visible:
            properties["visible"] = IndicesAttr(tuple(visible))
        return self._add_with_body(kernels.SoftmaxOp, [], fill, axes=AxesAttr(as_axes(lengths)), **properties)

    def stage(self, lengths: Ranges, serial: bool = False) -> BodyBuilder:
        """Add a stage without results, and return a builder for its body. Finish that body with `end`.

        A stage is an inner loop. A `serial` one runs its iterations in order, so they may depend on each
        other.
        """
        properties: dict[str, Attribute] = {"axes": AxesAttr(as_axes(lengths))}
        if serial:
            properties["serial"] = UnitAttr()
        block = Block()
        append_op(self.block, kernels.StageOp.create(properties=properties, regions=[Region(block)]))
        return BodyBuilder(block)

    def sort(self, lengths: Ranges, keep: Length) -> BodyBuilder:
        """Add a sort, and return a builder for its body. Finish that body with a write and `end`."""
        properties: dict[str, Attribute] = {"axes": AxesAttr(as_axes(lengths)), "keep": LengthAttr(keep)}
        block = Block()
        append_op(self.block, kernels.SortOp.create(properties=properties, regions=[Region(block)]))
        return BodyBuilder(block)

    def end(self, *values: SSAValue) -> None:
        """End the block by yielding some values."""
        append_op(self.block, kernels.YieldOp.create(operands=values))

    def _add_leaf(self, kind: type[Operation], value: Attribute, dtype: DType) -> SSAValue:
        return self.add(kind.create(result_types=[kernels.SCALAR_TYPES[dtype]], properties={"value": value}))

    def _add_with_body(
        self, kind: type[Operation], operands: Sequence[SSAValue], fill: Fill, **properties: Attribute
    ) -> SSAValue:
        inner = BodyBuilder(Block())
        value = fill(inner)
        inner.end(value)
        regions = [Region(inner.block)]
        op = kind.create(operands=operands, result_types=[value.type], properties=properties, regions=regions)
        return self.add(op)


Fill = Callable[[BodyBuilder], SSAValue]
"""A callback that builds the ops of a body, and returns the value that the body computes."""


def identity_indices(axes: Iterable[str]) -> list[Length]:
    """Return the indices that are just the axes themselves, as in `x[N, C]`."""
    return [variable(name) for name in axes]


def empty_kernel(lengths: Ranges, result: kernels.TensorType) -> tuple[kernels.KernelOp, SSAValue]:
    """Return a kernel with an empty body, and the block argument through which it writes its result."""
    kernel = kernels.KernelOp.of(lengths, [result])
    (out,) = kernel.body.block.args
    out.name_hint = "out"
    return kernel, out


def kernel_of(result: kernels.TensorType, fill: Fill) -> kernels.KernelOp:
    """Return a kernel that iterates over its result's axes, and writes `fill`'s value at each point."""
    kernel, out = empty_kernel(result.lengths, result)
    body = BodyBuilder(kernel.body.block)
    body.write(fill(body), out, identity_indices(result.names))
    return kernel


def copy_of(tensor: SSAValue) -> kernels.KernelOp:
    """Return a kernel that copies a tensor, in the same layout."""
    return kernel_of(kernels.type_of(tensor), lambda body: body.read_own_axes(tensor))
