"""TensorFlow's slices: reading them, writing them, and their gradients."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import SliceOp, type_of
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    PositionalBuilder,
    dtype_of,
    format_shape,
    names_of,
    shape_of,
)
from ngraph.frontends.positional.scattering import scatter
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.operands import alike, length_inputs
from ngraph.frontends.tensorflow.values import Resource
from ngraph.support.dtypes import I64


@translates("Slice")
def slice_(node: Node) -> SSAValue:
    """A size of -1 takes the rest."""
    evaluator = node.build.evaluator
    x = node[0]
    starts, sizes = length_inputs(node, 1), node.integer_inputs(2)
    message = (
        f"cannot take {format_shape(sizes)} from {format_shape(starts)} "
        f"of the shape {format_shape(shape_of(x))}"
    )
    if not len(starts) == len(sizes) == len(shape_of(x)):
        raise Invalid(message)
    for (name, length), start, size in zip(type_of(x).data.axes, starts, sizes, strict=True):
        count = where(evaluator.expr(size) == -1, length - start, size).to_length()
        evaluator.require(count, message)
        evaluator.require(length - start - count, message)
        x = node.build.named.slice(x, name, start, count)
    return x


class _Range(NamedTuple):
    """As Python's `slice`."""

    start: Integer | None
    end: Integer | None
    step: Integer


class _Subscript(NamedTuple):
    """What stands between the brackets, without its ellipsis."""

    parts: dict[str, _Range | Integer]
    """For the axes that are not taken whole."""
    new_axes: list[int]
    """Their positions in the result."""


def _subscript(node: Node, x: SSAValue) -> _Subscript:
    starts, ends, steps = map(node.integer_inputs, (1, 2, 3))
    if not len(starts) == len(ends) == len(steps):
        raise Invalid(f"it has {len(starts)} starts, {len(ends)} ends and {len(steps)} strides")
    ellipsis, new, shrunk, open_start, open_end = (
        {i for i in range(len(starts)) if node.integer(f"{name}_mask", 0) >> i & 1}
        for name in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    )
    if len(ellipsis) > 1:
        raise Invalid("it has more than one ellipsis")
    if (hidden := len(names_of(x)) - len(starts) + len(ellipsis | new)) < 0:
        raise Invalid(f"it has too many subscripts for the shape {format_shape(shape_of(x))}")
    found, names, rank = _Subscript({}, []), list(names_of(x)), 0
    for i, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        if i in ellipsis:
            names, rank = names[hidden:], rank + hidden
        elif i in new:
            found.new_axes.append(rank)
            rank += 1
        elif i in shrunk:
            found.parts[names.pop(0)] = start
        else:
            part = _Range(None if i in open_start else start, None if i in open_end else end, step)
            name, rank = names.pop(0), rank + 1
            if part != (None, None, 1):
                found.parts[name] = part
    return found


def _cut(build: PositionalBuilder, x: SSAValue, along: str, part: _Range | Integer) -> SSAValue:
    """A single index leaves an axis of length 1."""
    evaluator = build.evaluator
    length = type_of(x).lengths[along]
    if not isinstance(part, _Range):
        index = evaluator.expr(part)
        place = where(index < 0, index + length, index).to_length()
        for slack in (place, length - 1 - place):
            evaluator.require(
                slack, f"the index {format_shape([part])} is out of range for a length of {length}"
            )
        return build.named.slice(x, along, place, 1)
    backwards = evaluator.expr(part.step) < 0
    start = where(backwards, length, 0).value if part.start is None else part.start
    end = where(backwards, -length - 1, length).value if part.end is None else part.end
    if backwards.value != 0:  # Going backwards from before the first element gives nothing.
        end = where(backwards * (evaluator.expr(start) < -length), length, end).value
    return build.slice(x, names_of(x).index(along), start, end, part.step)


def _sliced(build: PositionalBuilder, x: SSAValue, subscript: _Subscript) -> SSAValue:
    for name, part in subscript.parts.items():
        if isinstance(part, SSAValue):  # A gather needs no length measured, as in each step of a loop.
            x = build.gather(x, [part], names_of(x).index(name))
        else:
            x = _cut(build, x, name, part)
            x = x if isinstance(part, _Range) else build.named.split(x, name, {})
    return build.unsqueeze(x, subscript.new_axes)


@translates("StridedSlice")
def strided_slice(node: Node) -> SSAValue:
    return _sliced(node.build, node[0], _subscript(node, node[0]))


def _as_result(build: PositionalBuilder, region: SSAValue, subscript: _Subscript) -> SSAValue:
    """A region that has all the axes that it was cut from, with those of the slice's result."""
    singles = [name for name, part in subscript.parts.items() if not isinstance(part, _Range)]
    return build.unsqueeze(build.squeeze(region, [*map(names_of(region).index, singles)]), subscript.new_axes)


def _as_region(build: PositionalBuilder, y: SSAValue, region: SSAValue) -> SSAValue:
    return build.rename(build.reshape(y, shape_of(region)), names_of(region))


@translates("StridedSliceGrad")
def strided_slice_gradient(node: Node) -> SSAValue:
    build, cuts = node.build, list[SliceOp]()
    region = build.full(length_inputs(node, 0), 0, dtype_of(node[4]))
    subscript = _subscript(node, region)
    for name, part in subscript.parts.items():
        whole, region = region, _cut(build, region, name, part)
        if region is not whole and isinstance(region.owner, SliceOp):
            cuts.append(region.owner)
    y = _as_region(build, alike(build, [_as_result(build, region, subscript), node[4]])[1], region)
    for cut in reversed(cuts):
        spread = cut.pull_back(build.named, y, 0)
        assert spread is not None
        y = build.fit(build.named.reorder(spread, cut.source.names), cut.source.shape)
    return y


@translates("TensorStridedSliceUpdate")
def with_slice(node: Node) -> SSAValue:
    return _updated(node, node[0])


@translates("StridedSliceAssign", "ResourceStridedSliceAssign", writes=True)
def assign_slice(node: Node) -> Resource:
    variable = node.resource(0)
    node.scope.write(variable, _updated(node, node.scope.read(variable)))
    return variable


def _updated(node: Node, x: SSAValue) -> SSAValue:
    build, named, lengths, subscript = node.build, node.build.named, type_of(x).lengths, _subscript(node, x)
    places = {
        name: _cut(build, named.iota(Axis(name, lengths[name]), I64), name, part)
        for name, part in subscript.parts.items()
    }
    taken = lengths | {name: shape_of(each)[0] for name, each in places.items()}
    region = named.broadcast(build.full([], 0, dtype_of(x)), taken)
    result = _as_result(build, region, subscript)
    updates = _as_region(
        build, build.expand(build.fit_to_broadcast(node[4], result), shape_of(result)), region
    )
    return scatter(named, "last", x, updates, places) if places else updates
