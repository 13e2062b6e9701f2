"""Lowers each primitive to a kernel of its own, in the plainest layout. Axes level in, layout level out.

Expects composites to be decomposed. Views become copies here, and `fuse-kernels` takes them out again.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, singledispatch

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels, scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Bound, LengthAttr, LiteralAttr, fresh_name
from ngraph.dialects.diagnostics import check_tensor_function, error_at, place
from ngraph.dialects.functions import functions
from ngraph.dialects.tensor_axes.base import union, without
from ngraph.dialects.tensor_axes.indexing import out_of_range
from ngraph.dialects.tensors import measured_in, named_type
from ngraph.support.dtypes import widened
from ngraph.support.lengths import Length, variable
from ngraph.transforms.kernel_tools.building import Body, copy_of, empty_kernel, kernel_of
from ngraph.transforms.kernel_tools.exchanging import KeepAtHome, LowerCollective, SharesFirst
from ngraph.transforms.rewriting import AXES, Pass, rewrite


def _laid_out(type: axes.TensorType) -> kernels.TensorType:
    return kernels.TensorType(type.data)


def _read(body: Body, tensor: SSAValue, moved: Mapping[str, Length] = {}) -> SSAValue:
    """Read by name: each axis is at the iteration axis of its name, unless `moved` says otherwise."""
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
    return body.apply(op.function, [_read(body, x) for x in op.inputs], op.type.dtype)


@element.register
def _bitcast(op: axes.BitcastOp, body: Body) -> SSAValue:
    return body.apply("bitcast", [_read(body, op.x)], op.type.dtype)


@element.register
def _view(op: axes.ViewOp, body: Body) -> SSAValue:
    return _read(body, op.x, op.moved())


@element.register
def _pad(op: axes.PadOp, body: Body) -> SSAValue:
    inside = Bound(op.moved()[op.along.data], op.source.lengths[op.along.data])
    return body.guard([inside], op.fill, lambda inner: _read(inner, op.x, op.moved()))


@element.register
def _reduce(op: axes.ReduceOp, body: Body) -> SSAValue:
    over = {name: length for name, length in axes.type_of(op.x).data.axes if name in op.over.data}
    return body.reduce(op.kind.data, over, lambda inner: _read(inner, op.x))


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
            "mul", [inner.cast(_read(inner, x, moved), wide), inner.cast(_read(inner, y), wide)], wide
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
        op.kind.data, taps, lambda b: b.guard(inside, identity, lambda g: _read(g, op.x, moved))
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
        [_read(body, index) for index in op.chosen.values()],
        {found[name]: table[name] for name in found},
        [f"{place(op)}{out_of_range(name, table[name])}" for name in found],
        lambda inner: use(inner, {name: variable(found[name]) for name in found}),
    )


@element.register
def _gather(op: axes.GatherOp, body: Body) -> SSAValue:
    return _looked_up(op, body, op.type.names, lambda inner, moved: _read(inner, op.table, moved))


def _scatter(op: axes.ScatteringOp) -> kernels.KernelOp:
    """Along the table's other axes no two points meet. At each, copy the table and update it in order."""
    shared, updates = without(op.type.lengths, op.along.data), axes.type_of(op.updates).lengths
    kernel, out = empty_kernel(shared, _laid_out(op.type))

    def at(moved: Mapping[str, Length]) -> list[Length]:
        return [moved.get(name, variable(name)) for name in op.type.names]

    def update(inner: Body, moved: Mapping[str, Length]) -> SSAValue:
        old = [inner.read(out, at(moved))] if op.reduction else []
        total = _read(inner, op.updates)
        if op.reduction:
            total = inner.apply(op.reduction.function, [*old, total], op.type.dtype)
        inner.write(total, out, at(moved))
        return total

    copying = Body(kernel.body.block).stage(without(op.type.lengths, list(shared)))
    copying.write(_read(copying, op.table), out, at({}))
    copying.end()
    adding = Body(kernel.body.block).stage(without(updates, list(shared)), serial=True)
    _looked_up(op, adding, list(updates), update)
    adding.end()
    return kernel


def _cumsum(op: axes.CumsumOp) -> kernels.KernelOp:
    along, dtype = op.along.data, op.type.dtype
    kernel, out = empty_kernel(without(op.type.lengths, [along]), _laid_out(op.type))
    stage = Body(kernel.body.block).stage({along: op.type.lengths[along]}, serial=True)
    previous = Bound(variable(along) - 1, op.type.lengths[along])
    before = stage.guard(
        [previous], LiteralAttr.of(-0.0, dtype), lambda inner: _read(inner, out, {along: previous.position})
    )
    stage.write(stage.apply("add", [before, _read(stage, op.x)], dtype), out, [*map(variable, op.type.names)])
    stage.end()
    return kernel


def _concat(op: axes.ConcatOp) -> kernels.KernelOp:
    """One stage for each operand, which copies it to its place."""
    along = op.along.data
    kernel, out = empty_kernel(without(op.type.lengths, [along]), _laid_out(op.type))
    start: Length = 0
    for x in op.inputs:
        length = axes.type_of(x).lengths[along]
        stage = Body(kernel.body.block).stage({along: length})
        stage.write(
            _read(stage, x), out, [variable(name) + (start if name == along else 0) for name in op.type.names]
        )
        stage.end()
        start = start + length
    return kernel


def _lowered(op: axes.AxesOp) -> Operation:
    result = _laid_out(op.type)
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


class SeparatePadding(RewritePattern):
    """A convolution's padding becomes a view, so that fusion can choose between testing bounds and a copy."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConvOp, rewriter: PatternRewriter) -> None:
        if not any(window.before or window.after for window in op.windows.data):
            return
        build, x = axes.AxesBuilder(rewriter.insert), op.x
        for window in op.windows.data:
            x = build.pad(x, window.along, window.before, window.after, 0)
        windows = axes.WindowsAttr(tuple(replace(window, before=0, after=0) for window in op.windows.data))
        rewriter.replace(op, axes.ConvOp.make([x, op.filter], op.type, over=op.over, windows=windows))


class LowerOp(RewritePattern):
    """Walks from the last op to the first, so that an op's operands still have their axes-level types."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        rewriter.replace(op, _lowered(op))


class LowerHostOp(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: axes.MeasureOp | axes.RequireOp | axes.PrintOp, rewriter: PatternRewriter
    ) -> None:
        if isinstance(op, axes.RequireOp):  # It is among the checks at its gate.
            rewriter.erase(op)
        else:
            kind = kernels.PrintOp if isinstance(op, axes.PrintOp) else kernels.MeasureOp
            rewriter.replace(op, kind.create(operands=op.operands, properties=op.properties))


class LowerControl(RewritePattern):
    """By now the ops in its bodies are kernels. A scan reads its slices at a counter, which is a symbol."""

    def __init__(self, taken: Collection[str]) -> None:
        self._taken = set(taken)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ControlOp, rewriter: PatternRewriter) -> None:
        for block in (region.block for region in op.regions):
            _retype_arguments(block)
            assert block.last_op is not None
            rewriter.replace(block.last_op, kernels.NextOp.create(operands=block.last_op.operands))
        operands, properties = list(op.operands), {}
        kind: type[kernels.ControlOp] = kernels.IfOp if isinstance(op, axes.IfOp) else kernels.WhileOp
        if isinstance(op, axes.ScanOp):
            kind, operands, properties = kernels.RepeatOp, list(op.carried), self._count_steps(op, rewriter)
        if kind is not kernels.IfOp:  # A loop writes over its first values, so they must be its own.
            operands = [rewriter.insert(copy_of(x)).results[0] for x in operands]
        types = [_laid_out(axes.type_of(result)) for result in op.results]
        regions = [op.detach_region(region) for region in op.regions]
        rewriter.replace(
            op, kind.create(operands=operands, result_types=types, properties=properties, regions=regions)
        )

    def _count_steps(self, op: axes.ScanOp, rewriter: PatternRewriter) -> dict[str, Attribute]:
        (along, count), block = op.steps.data, op.body.block
        self._taken.add(name := fresh_name("?step", self._taken))
        for whole, piece in zip(op.read, block.args[len(op.carried) :], strict=True):
            kernel = kernel_of(
                kernels.type_of(piece), partial(_read, tensor=whole, moved={along: variable(name)})
            )
            piece.replace_all_uses_with(rewriter.insert(kernel, InsertPoint.at_start(block)).results[0])
            block.erase_arg(piece)
        order = {"reverse": op.reverse} if op.reverse else {}
        return {"counter": LengthAttr(variable(name)), "count": LengthAttr(count), **order}


def _retype_arguments(block: Block) -> None:
    for arg in block.args:
        Rewriter.replace_value_with_new_type(arg, _laid_out(axes.type_of(arg)))


def _insert_requirements(function: func.FuncOp) -> None:
    for gate, checks in axes.unproven_requirements(function.body).items():
        ops = [
            kernels.RequireOp.create(
                properties={"slack": LengthAttr(slack), "complaint": StringAttr(place(op) + complaint)}
            )
            for slack, (op, complaint) in checks.items()
        ]
        Rewriter.insert_op(
            ops, InsertPoint.at_start(gate.block) if isinstance(gate, Region) else InsertPoint.after(gate)
        )


class OwnResults(RewritePattern):
    """Each value that ends a body is written by a kernel in that body, and once. Any other is copied."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.ReturnOp | kernels.NextOp, rewriter: PatternRewriter) -> None:
        passed: set[SSAValue] = set()
        for position, value in enumerate(op.operands):
            is_own = isinstance(value.owner, kernels.KernelOp) and value.owner.parent is op.parent
            if not is_own or value in passed:
                op.operands[position] = rewriter.insert(copy_of(value)).results[0]
            passed.add(value)


@dataclass(frozen=True)
class AxesToKernels(Pass):
    name = "axes-to-kernels"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        for function in functions(module):
            check_tensor_function(function)
            _insert_requirements(function)
        rewrite(module, [SeparatePadding(), SharesFirst(), KeepAtHome()], repeat=False)
        rewrite(module, [LowerOp(), LowerHostOp(), LowerCollective()], repeat=False, reverse=True)
        for function in functions(module):
            _retype_arguments(function.body.block)
        rewrite(module, [LowerControl({*kernels.symbols_in(module), *measured_in(module)})], repeat=False)
        rewrite(module, [OwnResults()], repeat=False)
        for function in functions(module):
            function.update_function_type()
