"""Looking at the op behind a value, and putting other ops in its place."""

from collections.abc import Mapping, Sequence

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of


def builder_at(point: InsertPoint, origin: Operation) -> AxesBuilder:
    """Return a builder that inserts at a point, and gives its ops the location and placement of `origin`."""
    build = AxesBuilder(lambda op: Rewriter.insert_op(op, point))
    build.follow(origin)
    return build


def applied(value: SSAValue, function: str) -> Sequence[SSAValue]:
    """The operands of the elementwise op behind a value, if it is this function and checks no lengths."""
    op = value.owner
    return op.operands if type(op) is axes.ELEMENTWISE[function] and op.needs_no_check else ()


def replace(op: axes.AxesOp, value: SSAValue, rewriter: PatternRewriter) -> None:
    """With a value broadcast to the op's type. What only the op used goes too, so that uses stay true."""
    pending = [x.owner for x in op.operands]
    rewriter.replace(op, [], [AxesBuilder(rewriter.insert).broadcast(value, op.type.lengths)])
    while pending:
        unused = pending.pop()
        if isinstance(unused, axes.AxesOp) and unused.parent and not unused.result.first_use:
            pending += [x.owner for x in unused.operands]
            rewriter.erase(unused)


def copy(op: Operation, changed: Mapping[SSAValue, SSAValue], build: AxesBuilder) -> SSAValue:
    """An op again, on other operands, and with its own location. They have the same axes, in any order."""
    clone = op.clone(dict(changed))
    build.insert_any(clone)
    clone.location = op.location
    return clone.results[0]


def rename_those_of(x: SSAValue, mapping: Mapping[str, str], build: AxesBuilder) -> SSAValue:
    """Rename whichever of these axes x has."""
    return build.rename(x, {name: mapping.get(name, name) for name in type_of(x).names})


def long_axes(x: SSAValue) -> set[str]:
    return {name for name, length in type_of(x).data.axes if length != 1}


def squeezed(x: SSAValue, build: AxesBuilder) -> SSAValue:
    """Without its axes of length 1."""
    for name, length in type_of(x).data.axes:
        x = build.split(x, name, {}) if length == 1 else x
    return x
