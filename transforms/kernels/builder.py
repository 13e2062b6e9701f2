"""Writing a kernel's body from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import (
    AxesAttr,
    Bound,
    BoundsAttr,
    LengthAttr,
    LiteralAttr,
    NamesAttr,
    as_axes,
)
from ngraph.dialects.symbolic.lengths import Length, variable
from ngraph.dialects.symbolic.ranges import Ranges
from ngraph.support.dtypes import F32, Array, DType

Fill = Callable[["Body"], SSAValue]


class Body:
    """Appends ops to a block. A nested body is given as a function that fills it and returns its value."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    def read(self, tensor: SSAValue, indices: Sequence[Length]) -> SSAValue:
        return self.add(kernels.ReadOp.of(tensor, indices))

    def write(self, value: SSAValue, tensor: SSAValue, indices: Sequence[Length]) -> None:
        self.block.add_op(kernels.WriteOp.of(value, tensor, indices))

    def apply(self, function: str, operands: Sequence[SSAValue], dtype: DType) -> SSAValue:
        return self.add(kernels.ApplyOp.of(function, operands, dtype))

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        return value if kernels.dtype_of(value) == dtype else self.apply("cast", [value], dtype)

    def scalar(self, value: LiteralAttr, dtype: DType) -> SSAValue:
        return self._leaf(kernels.ScalarOp, value, dtype)

    def index(self, value: Length, dtype: DType) -> SSAValue:
        return self._leaf(kernels.IndexOp, LengthAttr(value), dtype)

    def reduce(self, kind: str, lengths: Ranges, fill: Fill) -> SSAValue:
        return self._nested(
            kernels.StageOp, [], fill, axes=AxesAttr(as_axes(lengths)), kinds=NamesAttr((kind,))
        )

    def guard(self, bounds: Sequence[Bound], otherwise: LiteralAttr, fill: Fill) -> SSAValue:
        if not bounds:
            return fill(self)
        return self._nested(kernels.GuardOp, [], fill, bounds=BoundsAttr(tuple(bounds)), otherwise=otherwise)

    def fallback(self, condition: SSAValue, usual: SSAValue, fill: Fill) -> SSAValue:
        return self._nested(kernels.FallbackOp, [condition, usual], fill)

    def lookup(
        self, positions: Sequence[SSAValue], lengths: Ranges, messages: Sequence[str], fill: Fill
    ) -> SSAValue:
        axes = AxesAttr(as_axes(lengths))
        return self._nested(kernels.LookupOp, positions, fill, axes=axes, messages=NamesAttr(tuple(messages)))

    def mix(self, lengths: Ranges, matrices: Sequence[Array], fill: Fill) -> SSAValue:
        axes = AxesAttr(as_axes(lengths))
        return self._nested(kernels.MixOp, [], fill, axes=axes, by=kernels.matrices_attr(matrices))

    def pick(self, mixed: SSAValue, position: Length) -> SSAValue:
        return self.add(kernels.PickOp.of(mixed, position))

    def softmax(self, lengths: Ranges, rows: int, is_lenient: bool) -> kernels.SoftmaxOp:
        """Its body is left empty."""
        properties: dict[str, Attribute] = {"axes": AxesAttr(as_axes(lengths)), "rows": LengthAttr(rows)}
        op = kernels.SoftmaxOp.create(
            result_types=[kernels.SCALAR_TYPES[F32]],
            properties={**properties, "lenient": UnitAttr()} if is_lenient else properties,
            regions=[Region(Block())],
        )
        self.block.add_op(op)
        return op

    def stage(self, lengths: Ranges, serial: bool = False) -> Body:
        """A stage that only writes. Finish the body that this returns with `end`."""
        block = Block()
        properties = {"axes": AxesAttr(as_axes(lengths)), **({"serial": UnitAttr()} if serial else {})}
        self.block.add_op(kernels.StageOp.create(properties=properties, regions=[Region(block)]))
        return Body(block)

    def end(self, *values: SSAValue) -> None:
        self.block.add_op(kernels.YieldOp.create(operands=values))

    def _leaf(self, kind: type[Operation], value: Attribute, dtype: DType) -> SSAValue:
        return self.add(kind.create(result_types=[kernels.SCALAR_TYPES[dtype]], properties={"value": value}))

    def _nested(
        self, kind: type[Operation], operands: Sequence[SSAValue], fill: Fill, **properties: Attribute
    ) -> SSAValue:
        inner = Body(Block())
        value = fill(inner)
        inner.end(value)
        regions = [Region(inner.block)]
        return self.add(
            kind.create(operands=operands, result_types=[value.type], properties=properties, regions=regions)
        )


def empty_kernel(lengths: Ranges, result: kernels.TensorType) -> tuple[kernels.KernelOp, SSAValue]:
    """A kernel with no body yet, and the tensor that its body is to write."""
    kernel = kernels.KernelOp.of(lengths, [result])
    kernel.body.block.args[0].name_hint = "out"
    return kernel, kernel.body.block.args[0]


def kernel_of(result: kernels.TensorType, fill: Fill) -> kernels.KernelOp:
    """A kernel over the result's own axes, which writes what `fill` gives at each point."""
    kernel, out = empty_kernel(result.lengths, result)
    body = Body(kernel.body.block)
    body.write(fill(body), out, [variable(name) for name in result.names])
    return kernel


def copy_of(tensor: SSAValue) -> kernels.KernelOp:
    """A kernel that copies a tensor, in the same layout."""
    type = kernels.type_of(tensor)
    return kernel_of(type, lambda body: body.read(tensor, [variable(name) for name in type.names]))
