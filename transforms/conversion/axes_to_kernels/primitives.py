"""The kernel that computes each primitive."""

from collections.abc import Callable, Mapping, Sequence
from functools import singledispatch

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels, scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Bound, LiteralAttr, fresh_name
from ngraph.dialects.diagnostics import error_at, place
from ngraph.dialects.symbolic.lengths import Length, variable
from ngraph.dialects.tensor_axes.base import union, without
from ngraph.dialects.tensor_axes.indexing import out_of_range
from ngraph.dialects.tensors import named_type
from ngraph.support.dtypes import BOOL, U8, widened
from ngraph.transforms.kernels.builder import Body, empty_kernel, kernel_of


def laid_out(type: axes.TensorType) -> kernels.TensorType:
    return kernels.TensorType(type.data)


def read_named(body: Body, tensor: SSAValue, moved: Mapping[str, Length] = {}) -> SSAValue:
    """Each axis is at the iteration axis of its name, unless `moved` says otherwise."""
    return body.read(tensor, [moved.get(name, variable(name)) for name in named_type(tensor).names])


@singledispatch
def element(op: axes.AxesOp, body: Body) -> SSAValue:
    """Compute one element of an op's result, where the iteration axes are named like the result's."""
    raise error_at(op, "is a composite; run the decompose pass first")


@element.register
def _constant(op: axes.ConstantOp, body: Body) -> SSAValue:
    return body.scalar(op.value, op.type.dtype)


@element.register
def _iota(op: axes.IotaOp, body: Body) -> SSAValue:
    return body.index(variable(op.along.data), op.type.dtype)


@element.register
def _length(op: axes.LengthOp, body: Body) -> SSAValue:
    return body.index(op.value.data, op.type.dtype)


@element.register
def _elementwise(op: axes.ElementwiseOp, body: Body) -> SSAValue:
    operands = [read_named(body, x) for x in op.inputs]

    def apply(inner: Body) -> SSAValue:
        return inner.apply(op.function, operands, op.type.dtype)

    if not op.can_fail:
        return apply(body)
    # The divisor is checked as an index is: `divisor == 0` must be 0, the only position on an axis of one.
    zero = body.scalar(LiteralAttr.of(0, op.type.dtype), op.type.dtype)
    if op.function == "pow":
        base, exponent = operands
        tests = [body.apply("equal", [base, zero], BOOL), body.apply("less", [exponent, zero], BOOL)]
        divides_by_zero = body.apply("and", tests, BOOL)
    else:
        divides_by_zero = body.apply("equal", [operands[1], zero], BOOL)
    is_zero = body.cast(divides_by_zero, U8)
    axis = fresh_name("nonzero", op.type.names)
    return body.lookup([is_zero], {axis: 1}, [place(op) + scalars.DIVIDED_BY_ZERO], apply)


@element.register
def _bitcast(op: axes.BitcastOp, body: Body) -> SSAValue:
    return body.apply("bitcast", [read_named(body, op.x)], op.type.dtype)


@element.register
def _view(op: axes.ViewOp, body: Body) -> SSAValue:
    return read_named(body, op.x, op.moved())


@element.register
def _pad(op: axes.PadOp, body: Body) -> SSAValue:
    inside = Bound(op.moved()[op.along.data], op.source.lengths[op.along.data])
    return body.guard([inside], op.fill, lambda inner: read_named(inner, op.x, op.moved()))


@element.register
def _reduce(op: axes.ReduceOp, body: Body) -> SSAValue:
    over = {name: length for name, length in axes.type_of(op.x).data.axes if name in op.over.data}
    return body.reduce(op.kind.data, over, lambda inner: read_named(inner, op.x))


@element.register
def _dot(op: axes.DotOp, body: Body) -> SSAValue:
    over = {name: length for name, length in union(op.input_types).items() if name in op.over.data}
    return _sum_of_products(op, body, over, {})


def _sum_of_products(
    op: axes.AxesOp, body: Body, over: Mapping[str, Length], moved: Mapping[str, Length]
) -> SSAValue:
    """`moved` is for the first operand. 16-bit floats are multiplied and summed in f32."""
    (x, y), wide = op.operands, widened(op.type.dtype)

    def term(inner: Body) -> SSAValue:
        return inner.apply(
            "mul",
            [inner.cast(read_named(inner, x, moved), wide), inner.cast(read_named(inner, y), wide)],
            wide,
        )

    return body.cast(body.reduce("sum", over, term), op.type.dtype)


def _under_windows(op: axes.SlidingOp) -> dict[str, Length]:
    return {
        w.along: variable(w.along) * w.stride + variable(w.taps.name) * w.dilation - w.before
        for w in op.windows.data
    }


@element.register
def _conv(op: axes.ConvOp, body: Body) -> SSAValue:
    over = {name: n for name, n in axes.type_of(op.filter).data.axes if name in op.over.data + op.taps}
    return _sum_of_products(op, body, over, _under_windows(op))


@element.register
def _pool(op: axes.PoolOp, body: Body) -> SSAValue:
    moved, lengths, dtype = _under_windows(op), axes.type_of(op.x).lengths, op.type.dtype
    inside = [Bound(moved[w.along], lengths[w.along]) for w in op.windows.data if w.before or w.after]
    identity = LiteralAttr.of(scalars.REDUCTIONS[op.kind.data].identity(dtype), dtype)
    taps = dict(window.taps for window in op.windows.data)
    return body.reduce(
        op.kind.data, taps, lambda b: b.guard(inside, identity, lambda g: read_named(g, op.x, moved))
    )


def _looked_up(
    op: axes.IndexedOp,
    body: Body,
    taken: Sequence[str],
    use: Callable[[Body, Mapping[str, Length]], SSAValue],
) -> SSAValue:
    """Read the indices, and call `use` with where they move the table's axes."""
    table = op.input_types[0].lengths
    found: dict[str, str] = {}
    for name in op.chosen:
        found[name] = fresh_name(name, [*taken, *found.values()])
    return body.lookup(
        [read_named(body, index) for index in op.chosen.values()],
        {found[name]: table[name] for name in found},
        [f"{place(op)}{out_of_range(name, table[name])}" for name in found],
        lambda inner: use(inner, {name: variable(found[name]) for name in found}),
    )


@element.register
def _gather(op: axes.GatherOp, body: Body) -> SSAValue:
    return _looked_up(op, body, op.type.names, lambda inner, moved: read_named(inner, op.table, moved))


def _scatter(op: axes.ScatteringOp) -> kernels.KernelOp:
    """Along the table's other axes no two points meet. At each, copy the table and update it in order."""
    shared, updates = without(op.type.lengths, op.along.data), axes.type_of(op.updates).lengths
    kernel, out = empty_kernel(shared, laid_out(op.type))

    def at(moved: Mapping[str, Length]) -> list[Length]:
        return [moved.get(name, variable(name)) for name in op.type.names]

    def update(inner: Body, moved: Mapping[str, Length]) -> SSAValue:
        old = [inner.read(out, at(moved))] if op.reduction else []
        total = read_named(inner, op.updates)
        if op.reduction:
            total = inner.apply(op.reduction.function, [*old, total], op.type.dtype)
        inner.write(total, out, at(moved))
        return total

    copying = Body(kernel.body.block).stage(without(op.type.lengths, list(shared)))
    copying.write(read_named(copying, op.table), out, at({}))
    copying.end()
    adding = Body(kernel.body.block).stage(without(updates, list(shared)), serial=True)
    _looked_up(op, adding, list(updates), update)
    adding.end()
    return kernel


def _cumsum(op: axes.CumsumOp) -> kernels.KernelOp:
    along, dtype = op.along.data, op.type.dtype
    kernel, out = empty_kernel(without(op.type.lengths, [along]), laid_out(op.type))
    stage = Body(kernel.body.block).stage({along: op.type.lengths[along]}, serial=True)
    previous = Bound(variable(along) - 1, op.type.lengths[along])
    before = stage.guard(
        [previous],
        LiteralAttr.of(-0.0, dtype),
        lambda inner: read_named(inner, out, {along: previous.position}),
    )
    stage.write(
        stage.apply("add", [before, read_named(stage, op.x)], dtype), out, [*map(variable, op.type.names)]
    )
    stage.end()
    return kernel


def _concat(op: axes.ConcatOp) -> kernels.KernelOp:
    """One stage for each operand, which copies it to its place."""
    along = op.along.data
    kernel, out = empty_kernel(without(op.type.lengths, [along]), laid_out(op.type))
    start: Length = 0
    for x in op.inputs:
        length = axes.type_of(x).lengths[along]
        stage = Body(kernel.body.block).stage({along: length})
        stage.write(
            read_named(stage, x),
            out,
            [variable(name) + (start if name == along else 0) for name in op.type.names],
        )
        stage.end()
        start = start + length
    return kernel


def lowered(op: axes.AxesOp) -> Operation:
    result = laid_out(op.type)
    if isinstance(op, axes.WeightOp):
        return kernels.WeightOp.create(result_types=[result], properties={"key": op.key})
    if isinstance(op, axes.ConstantOp) and not op.is_splat:
        return kernels.ConstantOp.create(result_types=[result], properties={"value": op.value})
    if isinstance(op, axes.ConcatOp):
        return _concat(op)
    if isinstance(op, axes.ScatteringOp):
        return _scatter(op)
    if isinstance(op, axes.CumsumOp):
        return _cumsum(op)
    return kernel_of(result, lambda body: element(op, body))
