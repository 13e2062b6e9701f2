"""ONNX's operators that make constants, and that move elements without computing."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import ceildiv, maximum, product
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    dtype_of,
    format_shape,
    names_of,
    normalize_axis,
    padding,
    patterns,
    rearranging,
    shape_of,
)
from ngraph.support.dtypes import F32, I64, STORAGE_DTYPES, U8, Array


@translates("Constant")
def constant(node: Node) -> SSAValue:
    readers: dict[str, Callable[[str], Array]] = {
        "value": node.tensor,
        "sparse_value": node.sparse_tensor,
        "value_float": lambda name: np.array(node.number(name), F32),
        "value_floats": lambda name: np.array(node.numbers(name), F32),
        "value_int": lambda name: np.array(node.integer(name), I64),
        "value_ints": lambda name: np.array(node.integers(name), I64),
    }
    name = next(filter(node.has, readers), None)
    if sum(map(node.has, [*readers, "value_string", "value_strings"])) > 1:
        raise Invalid("it has more than one value")
    if name is None:
        raise Invalid("only constants of numbers are supported")
    key = node.proto.output[0]
    return node.build.constant(node.scope.held_once(key, readers[name](name)), key)


@translates("ConstantOfShape")
def constant_of_shape(node: Node) -> SSAValue:
    value = node.tensor("value") if node.has("value") else np.zeros(1, F32)
    if value.size != 1:
        raise Invalid("its value must be one number")
    return node.build.full(
        [*map(node.build.evaluator.length, node.integer_inputs(0))], value.item(), value.dtype
    )


@computes("Range")
def range_(node: Node) -> SSAValue:
    return patterns.progression(node.build, node.scalar(0), node.scalar(1), node.scalar(2))


@translates("Shape")
def shape(node: Node) -> SSAValue:
    lengths = shape_of(node[0])
    return node.build.vector(lengths[node.integer("start", 0) : node.integer("end", len(lengths))])


@translates("Size")
def size(node: Node) -> SSAValue:
    return node.build.named.length(product(shape_of(node[0])), I64)


@translates("Reshape")
def reshape(node: Node) -> SSAValue:
    old, new, evaluator = shape_of(node[0]), node.integer_inputs(1), node.build.evaluator
    if node.flag("allowzero"):
        return node.build.reshape(node[0], new)
    if 0 in new[len(old) :]:
        raise Invalid(f"the shape {format_shape(new)} copies a length from an axis that the input lacks")
    for i, (length, wanted) in enumerate(zip(old, new, strict=False)):
        if isinstance(wanted, int | SSAValue):
            new[i] = where(evaluator.expr(wanted) == 0, length, wanted).value
        elif wanted != length and not evaluator.is_known_at_entry(length, wanted):
            new[i] = where(evaluator.expr(wanted) == 0, length, wanted).to_length(force_measure=True)
        elif wanted != length:
            evaluator.require(
                maximum(wanted - 1, -length), f"a 0 in the shape {format_shape(new)} would copy a length"
            )
    return node.build.reshape(node[0], new)


@translates("Flatten")
def flatten(node: Node) -> SSAValue:
    lengths, axis = shape_of(node[0]), node.integer("axis", 1)
    axis = axis if axis == len(lengths) else normalize_axis(axis, len(lengths))
    return node.build.reshape(node[0], [product(lengths[:axis]), product(lengths[axis:])])


@translates("Squeeze")
def squeeze(node: Node) -> SSAValue:
    build, x = node.build, node[0]
    return build.squeeze(x, node.listed(1, "axes", []) or rearranging.unit_axes(build, x))


@translates("Unsqueeze")
def unsqueeze(node: Node) -> SSAValue:
    return node.build.unsqueeze(node[0], node.listed(1, "axes"))


@translates("Transpose")
def transpose(node: Node) -> SSAValue:
    return node.build.transpose(node[0], node.integers("perm", range(len(shape_of(node[0])))[::-1]))


@translates("Expand")
def expand(node: Node) -> SSAValue:
    return node.build.expand(node[0], node.integer_inputs(1))


@translates("Tile")
def tile(node: Node) -> SSAValue:
    return rearranging.tile(node.build, node[0], node.integer_inputs(1))


def _one_each(values: list[Integer], names: Sequence[str], what: str, times: int = 1) -> list[Integer]:
    if len(values) != times * len(names):
        raise Invalid(f"expected {times * len(names)} {what}, but got {format_shape(values)}")
    return values


@translates("Concat")
def concat(node: Node) -> SSAValue:
    return node.build.concat(node.all_inputs, node.integer("axis"))


@translates("Split")
def split(node: Node) -> list[SSAValue]:
    x, count = node[0], len(node.proto.output)
    axis = normalize_axis(node.integer("axis", 0), len(shape_of(x)))
    if node.integer("num_outputs", count) != count:
        raise Invalid(f"num_outputs is {node.integer('num_outputs')}, but it has {count} outputs")
    if not (sizes := node.integer_inputs(1, "split", [])):
        length = shape_of(x)[axis]
        even = ceildiv(length, count) if node.opset >= 18 else length // count
        sizes = [*[even] * (count - 1), length - even * (count - 1) if node.opset >= 18 else even]
    if len(sizes) != count:
        raise Invalid(
            f"cannot split a length of {shape_of(x)[axis]} into {count} parts of {format_shape(sizes)}"
        )
    return node.build.split(x, axis, sizes)


@translates("Slice")
def slice_(node: Node) -> SSAValue:
    x, starts = node[0], node.integer_inputs(1, "starts")
    chosen = node.listed(3, "axes", range(len(starts)))
    names = node.build.distinct_axes_at(x, chosen)
    lists = {
        "starts": starts,
        "ends": node.integer_inputs(2, "ends"),
        "steps": node.integer_inputs(4, default=[1] * len(starts)),
    }
    for axis, *bounds in zip(chosen, *(_one_each(v, names, what) for what, v in lists.items()), strict=True):
        x = node.build.slice(x, axis, *bounds)
    return x


@translates("Pad")
def pad(node: Node) -> SSAValue:
    build, dtype = node.build, dtype_of(node[0])
    mode = node.choice("mode", "constant", "reflect", "edge", *["wrap"] * (node.opset >= 19))
    names = build.distinct_axes_at(node[0], node.listed(3, default=range(len(names_of(node[0])))))
    amounts = _one_each(node.integer_inputs(1, "pads"), names, "pads", times=2)
    fill = build.full([], node.number("value", 0), dtype) if node.optional(2) is None else node.scalar(2)
    x, fill = (
        build.named.bitcast(each, U8 if dtype in STORAGE_DTYPES else dtype) for each in (node[0], fill)
    )
    for name, before, after in zip(names, amounts, amounts[len(names) :], strict=False):
        if mode == "constant":
            x = padding.pad_constant(build, x, name, before, after, fill)
        else:
            x = padding.pad_by_mode(build, x, name, before, after, mode)
    return build.named.bitcast(x, dtype)
