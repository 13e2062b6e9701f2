"""Small helpers with which the passes of the axes level match and replace ops."""

from collections.abc import Mapping, Sequence

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import names, variable
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import kind_of


def operands_of(value: SSAValue, function: str) -> Sequence[SSAValue]:
    """Match a value against one elementwise function, such as "mul", and return the op's operands.

    The result is empty if another op defines the value, or if the op implies a run-time shape check, which
    a rewrite that looked through it would lose.
    """
    op = value.owner
    return op.operands if type(op) is axes.ELEMENTWISE[function] and op.needs_no_check else ()


def operands_and_captures(op: Operation) -> Sequence[SSAValue]:
    """Return an op's operands, followed by the values from outside that its regions use."""
    return [*op.operands, *axes.captured_values(op)] if op.regions else op.operands


def is_defined_inside(value: SSAValue, op: Operation) -> bool:
    """Tell whether a value is defined by an op or in its regions. For a loop, any other is invariant."""
    return op.is_ancestor(value.owner)


def is_float(value: SSAValue) -> bool:
    return kind_of(type_of(value).dtype) == "f"


def non_unit_axes(x: SSAValue) -> set[str]:
    """Return the names of x's axes, apart from those of length 1."""
    return {name for name, length in type_of(x).data.axes if length != 1}


def axis_before(view: axes.ViewOp, name: str) -> str | None:
    """Return the axis of a view's operand that is the given axis of its result, or None if none is."""
    index_map = view.index_map()
    indices = {source: index_map.get(source, variable(source)) for source in view.source.names}
    moved = [source for source, index in indices.items() if name in names(index)]
    is_kept = len(moved) == 1 and indices[moved[0]] == variable(name)
    return moved[0] if is_kept and view.source.lengths[moved[0]] == view.type.lengths[name] else None


def builder_at(point: InsertPoint, origin: Operation) -> AxesBuilder:
    """Return a builder that inserts at a point, and gives its ops the location and placement of `origin`."""
    build = AxesBuilder(lambda op: Rewriter.insert_op(op, point))
    build.inherit_origin(origin)
    return build


def replace_op(op: axes.AxesOp, value: SSAValue, rewriter: PatternRewriter) -> None:
    """Replace an op with a value, broadcast to the op's type, and erase the producers that this leaves dead.

    Erasing them at once keeps use counts accurate for the patterns that ask `has_one_use`.
    """
    worklist = [x.owner for x in op.operands]
    replacement = AxesBuilder(rewriter.insert).broadcast(value, op.type.lengths)
    rewriter.replace(op, [], [replacement])
    while worklist:
        producer = worklist.pop()
        if not isinstance(producer, axes.AxesOp):
            continue
        is_erased = producer.parent is None
        if not is_erased and producer.result.first_use is None:
            worklist += [x.owner for x in producer.operands]
            rewriter.erase(producer)


def clone_with(op: Operation, replacements: Mapping[SSAValue, SSAValue], build: AxesBuilder) -> SSAValue:
    """Insert a copy of an op with some operands replaced, and return its result. It keeps the op's location.

    Each new operand must have the axes of the old one, in any order.
    """
    clone = op.clone(dict(replacements))
    build.insert_any(clone)
    clone.location = op.location
    return clone.results[0]


def rename_present_axes(x: SSAValue, mapping: Mapping[str, str], build: AxesBuilder) -> SSAValue:
    """Rename x's axes by a mapping, which may also name axes that x does not have."""
    return build.rename(x, {name: mapping.get(name, name) for name in type_of(x).names})


def squeeze(x: SSAValue, build: AxesBuilder) -> SSAValue:
    """Return x without its axes of length 1."""
    for name, length in type_of(x).data.axes:
        if length == 1:
            # A split into no parts drops the axis.
            x = build.split(x, name, {})
    return x
