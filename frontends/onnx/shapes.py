"""ONNX's operators that make constants, and that move elements without computing."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import NamesAttr
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.positional import Invalid, dtype_of, fixed, mint, names_of, position, shape_of
from ngraph.support.dtypes import F32, I64, Array
from ngraph.support.lengths import Length, product


@translates("Constant")
def constant(node: Node) -> SSAValue:
    readers: dict[str, Callable[[str], Array]] = {
        "value": node.tensor,
        "value_float": lambda name: np.array(node.number(name), F32),
        "value_floats": lambda name: np.array(node.numbers(name), F32),
        "value_int": lambda name: np.array(node.integer(name), I64),
        "value_ints": lambda name: np.array(node.integers(name), I64),
    }
    name = next(filter(node.has, readers), None)
    if sum(map(node.has, readers)) > 1:
        raise Invalid("it has more than one value")
    if name is None:
        raise Invalid("only dense constants of numbers are supported")
    return node.build.constant(readers[name](name), node.proto.output[0])


@translates("ConstantOfShape")
def constant_of_shape(node: Node) -> SSAValue:
    value = node.tensor("value") if node.has("value") else np.zeros(1, F32)
    if value.size != 1:
        raise Invalid("its value must be one number")
    return node.build.full(node.listed(0), value.item(), value.dtype)


@translates("Range")
def range_(node: Node) -> SSAValue:
    start, limit, step = map(node.known_scalar, range(3))
    if step == 0 or not math.isfinite((limit - start) / step):
        raise Invalid(f"there is no range from {start} to {limit} in steps of {step}")
    count = -((start - limit) // step) if isinstance(step, int) else math.ceil((limit - start) / step)
    steps = node.build.arange(max(count, 0), dtype_of(node[0]))
    return node.build.apply("add", node.build.apply("mul", steps, step), start)


@translates("Shape")
def shape(node: Node) -> SSAValue:
    lengths = shape_of(node[0])[node.integer("start", 0) : node.integer("end", len(shape_of(node[0])))]
    return node.build.constant(np.array([*map(fixed, lengths)], I64), node.proto.output[0])


@translates("Size")
def size(node: Node) -> SSAValue:
    return node.build.named.length(product(shape_of(node[0])), I64)


@translates("Reshape")
def reshape(node: Node) -> SSAValue:
    old, new = shape_of(node[0]), node.listed(1)
    copies = [length == 0 and not node.flag("allowzero") for length in new]
    if any(copies[len(old) :]):
        raise Invalid(f"the shape {new} copies a length from an axis that the input lacks")
    return node.build.reshape(node[0], [old[i] if copies[i] else length for i, length in enumerate(new)])


@translates("Flatten")
def flatten(node: Node) -> SSAValue:
    lengths, axis = shape_of(node[0]), node.integer("axis", 1)
    axis = axis if axis == len(lengths) else position(axis, len(lengths))
    return node.build.reshape(node[0], [product(lengths[:axis]), product(lengths[axis:])])


@translates("Squeeze")
def squeeze(node: Node) -> SSAValue:
    x = node[0]
    positions = node.listed(1, "axes", []) or [
        i for i, length in enumerate(shape_of(x)) if fixed(length) == 1
    ]
    for name in dict.fromkeys(node.build.axes_at(x, positions)):
        x = node.build.named.split(x, name, {})
    return x


@translates("Unsqueeze")
def unsqueeze(node: Node) -> SSAValue:
    return node.build.unsqueeze(node[0], node.listed(1, "axes"))


@translates("Transpose")
def transpose(node: Node) -> SSAValue:
    return node.build.transpose(node[0], node.integers("perm", range(len(shape_of(node[0])))[::-1]))


@translates("Expand")
def expand(node: Node) -> SSAValue:
    return node.build.expand(node[0], node.listed(1))


@translates("Tile")
def tile(node: Node) -> SSAValue:
    x, named = node[0], node.build.named
    (copies,) = mint(1, names_of(x))
    for name, repeats in zip(names_of(x), _one_each(node.listed(1), names_of(x), "repeats"), strict=True):
        if repeats != 1:
            repeated = named.broadcast(x, axes.type_of(x).lengths | {copies: repeats})
            x = named.reorder(named.merge(repeated, [copies, name], name), names_of(x))
    return x


def _one_each(values: list[int], names: Sequence[str], what: str, times: int = 1) -> list[int]:
    if len(values) != times * len(names):
        raise Invalid(f"expected {times * len(names)} {what}, but got {values}")
    return values


@translates("Concat")
def concat(node: Node) -> SSAValue:
    return node.build.concat(node.all_inputs, node.integer("axis"))


@translates("Split")
def split(node: Node) -> list[SSAValue]:
    x, count = node[0], len(node.proto.output)
    (name,) = node.build.axes_at(x, [node.integer("axis", 0)])
    length = fixed(axes.type_of(x).lengths[name])
    if node.integer("num_outputs", count) != count:
        raise Invalid(f"num_outputs is {node.integer('num_outputs')}, but it has {count} outputs")
    even = -(-length // count) if node.opset >= 18 else length // count
    sizes = node.listed(1, "split", []) or [min(even, length - even * i) for i in range(count)]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise Invalid(f"cannot split a length of {length} into {count} parts of {sizes}")
    starts = accumulate(sizes, initial=0)
    return [node.build.named.slice(x, name, start, size) for start, size in zip(starts, sizes, strict=False)]


@translates("Slice")
def slice_(node: Node) -> SSAValue:
    x, starts = node[0], node.listed(1, "starts")
    names = node.build.distinct_axes_at(x, node.listed(3, "axes", range(len(starts))))
    lists = {
        "starts": starts,
        "ends": node.listed(2, "ends"),
        "steps": node.listed(4, default=[1] * len(starts)),
    }
    for name, start, end, step in zip(
        names, *(_one_each(v, names, what) for what, v in lists.items()), strict=True
    ):
        if step == 0:
            raise Invalid("a step cannot be 0")
        length = fixed(axes.type_of(x).lengths[name])
        # As in Python, except that a start before the first element is the first, even going backwards.
        taken = range(length)[max(start, -length) : end : step]
        x = node.build.named.slice(
            x, name, taken.start if taken else 0, len(taken), step if len(taken) > 1 else 1
        )
    return x


@translates("Pad")
def pad(node: Node) -> SSAValue:
    node.choice("mode", "constant")
    x, named = node[0], node.build.named
    names = node.build.distinct_axes_at(x, node.listed(3, default=range(len(names_of(x)))))
    amounts = _one_each(node.listed(1, "pads"), names, "pads", times=2)
    fill = node.number("value", 0) if node.optional(2) is None else node.known_scalar(2)
    for name, before, after in zip(names, amounts, amounts[len(names) :], strict=False):
        length: Length = axes.type_of(x).lengths[name] + before + after
        x = named.slice(
            named.pad(x, name, max(before, 0), max(after, 0), fill), name, max(-before, 0), length
        )
    return x


@translates("Gather")
def gather(node: Node) -> SSAValue:
    return node.build.gather(node[0], [node[1]], position(node.integer("axis", 0), len(names_of(node[0]))))


@translates("GatherElements")
def gather_elements(node: Node) -> SSAValue:
    table, named = node[0], node.build.named
    names = names_of(table)
    if len(names_of(node[1])) != len(names):
        raise Invalid("the data and the indices must have the same number of axes")
    indices, (along,) = node.build.call(node[1], names), node.build.axes_at(table, [node.integer("axis", 0)])
    for name, length in axes.type_of(indices).data.axes:
        table = table if name == along else named.slice(table, name, 0, length)
    return named.make(axes.GatherOp, [table, indices], names, along=NamesAttr((along,)))


@translates("GatherND")
def gather_nd(node: Node) -> SSAValue:
    table, indices, batch, named = node[0], node[1], node.integer("batch_dims", 0), node.build.named
    if (
        not 0 <= batch < len(names_of(indices))
        or not 0 < fixed(shape_of(indices)[-1]) <= len(names_of(table)) - batch
    ):
        raise Invalid(
            f"indices of shape {list(shape_of(indices))} do not fit data of shape {list(shape_of(table))}"
        )
    last, count = axes.type_of(indices).data.axes[-1]
    columns = [named.split(named.slice(indices, last, i, 1), last, {}) for i in range(fixed(count))]
    return node.build.gather(table, columns, batch, batch)


@translates("Trilu")
def trilu(node: Node) -> SSAValue:
    build, x = node.build, node[0]
    if len(shape_of(x)) < 2:
        raise Invalid("needs at least two axes")
    rows, columns = (build.arange(length, I64) for length in shape_of(x)[-2:])
    diagonal = build.apply("sub", columns, build.unsqueeze(rows, [1]))
    offset = 0 if node.optional(1) is None else node.scalar(1)
    kept = build.apply("greater_equal" if node.flag("upper", True) else "less_equal", diagonal, offset)
    return build.apply("where", kept, x, 0)
