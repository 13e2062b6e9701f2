"""Lowers each primitive to a kernel of its own, in the plainest layout. Axes level in, layout level out.

Expects composites to be decomposed. Views become copies here, and `fuse-kernels` takes them out again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import singledispatch

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels, scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Bound, BoundsAttr, LiteralAttr
from ngraph.dialects.diagnostics import check_tensor_function, error_at, place
from ngraph.dialects.functions import functions
from ngraph.dialects.tensor_axes.base import union, without
from ngraph.dialects.tensor_axes.indexing import out_of_range
from ngraph.support.lengths import Length, variable
from ngraph.transforms.kernel_tools.building import Body, copy_of, fresh_name, kernel_of
from ngraph.transforms.rewriting import AXES, Pass, rewrite


def _laid_out(type: axes.TensorType) -> kernels.TensorType:
    return kernels.TensorType(type.data)


def _read(body: Body, tensor: SSAValue, moved: Mapping[str, Length] = {}) -> SSAValue:
    """Read by name: each axis is at the iteration axis of its name, unless `moved` says otherwise."""
    return body.read(tensor, [moved.get(name, variable(name)) for name in axes.type_of(tensor).names])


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
    return body.reduce("sum", over, lambda b: b.apply("mul", [_read(b, op.x), _read(b, op.y)], op.type.dtype))


def _under_windows(op: axes.SlidingOp) -> dict[str, Length]:
    return {
        w.along: variable(w.along) * w.stride + variable(w.taps.name) * w.dilation - w.before
        for w in op.windows.data
    }


@element.register
def _conv(op: axes.ConvOp, body: Body) -> SSAValue:
    over = {name: n for name, n in axes.type_of(op.filter).data.axes if name in op.over.data + op.taps}

    def term(inner: Body) -> SSAValue:
        return inner.apply(
            "mul", [_read(inner, op.x, _under_windows(op)), _read(inner, op.filter)], op.type.dtype
        )

    return body.reduce("sum", over, term)


@element.register
def _pool(op: axes.PoolOp, body: Body) -> SSAValue:
    moved, lengths, dtype = _under_windows(op), axes.type_of(op.x).lengths, op.type.dtype
    inside = [Bound(moved[w.along], lengths[w.along]) for w in op.windows.data if w.before or w.after]
    identity = LiteralAttr.of(scalars.REDUCTIONS[op.kind.data].identity(dtype), dtype)
    taps = dict(window.taps for window in op.windows.data)
    return body.reduce(
        op.kind.data, taps, lambda b: b.guard(inside, identity, lambda g: _read(g, op.x, moved))
    )


@element.register
def _gather(op: axes.GatherOp, body: Body) -> SSAValue:
    table, along = axes.type_of(op.table).lengths, op.along.data
    found: dict[str, str] = {}
    for name in along:
        found[name] = fresh_name(name, [*op.type.names, *found.values()])
    return body.lookup(
        [_read(body, index) for index in op.indices],
        {found[name]: table[name] for name in along},
        [f"{place(op)}{out_of_range(name, table[name])}" for name in along],
        lambda inner: _read(inner, op.table, {name: variable(found[name]) for name in along}),
    )


def _concat(op: axes.ConcatOp) -> kernels.KernelOp:
    """One stage for each operand, which copies it to its place."""
    along = op.along.data
    kernel = kernels.KernelOp.of(without(op.type.lengths, [along]), [_laid_out(op.type)])
    out = kernel.body.block.args[0]
    out.name_hint = "out"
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


def _requirements(function: func.FuncOp) -> list[Operation]:
    checks: dict[Bound, str] = {}
    for op in function.body.ops:
        for check in op.all_requirements() if isinstance(op, axes.AxesOp) else ():
            if not check.is_proven:
                checks.setdefault(check.bound, f"{place(op)}{check.complaint}")
    return [
        kernels.RequireOp.create(
            properties={"bounds": BoundsAttr((bound,)), "complaint": StringAttr(complaint)}
        )
        for bound, complaint in checks.items()
    ]


class OwnResults(RewritePattern):
    """Each result is written by a kernel, and once: a returned argument, constant or repeat is copied."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.ReturnOp, rewriter: PatternRewriter) -> None:
        for position, value in enumerate(op.operands):
            if not isinstance(value.owner, kernels.KernelOp) or value in op.operands[:position]:
                op.operands[position] = rewriter.insert(copy_of(value, kernels.type_of(value).names)).results[
                    0
                ]


@dataclass(frozen=True)
class AxesToKernels(Pass):
    name = "axes-to-kernels"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        for function in functions(module):
            check_tensor_function(function)
            Rewriter.insert_op(_requirements(function), InsertPoint.at_start(function.body.block))
        rewrite(module, [SeparatePadding()], repeat=False)
        rewrite(module, [LowerOp()], repeat=False, reverse=True)
        for function in functions(module):
            for arg in function.args:
                Rewriter.replace_value_with_new_type(arg, _laid_out(axes.type_of(arg)))
        rewrite(module, [OwnResults()], repeat=False)
        for function in functions(module):
            function.update_function_type()
