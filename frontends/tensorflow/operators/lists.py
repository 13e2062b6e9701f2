"""TensorFlow 2's tensor lists, and TensorFlow 1's TensorArrays and stacks, which hold such a list."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.positional import Integer, Invalid, dtype_of, shape_of
from ngraph.frontends.positional.partial_evaluator import MAX_SYMBOLIC
from ngraph.frontends.tensorflow.items import (
    as_tensor,
    is_every_place,
    items_at,
    joined,
    listed,
    popped,
    pushed,
    resized,
    rows_of,
    with_items,
)
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.values import Items, Resource, Value
from ngraph.support.dtypes import F32, I32, I64


def _divided(node: Node, x: SSAValue) -> Items:
    """By the lengths in input 2."""
    build, empty = node.build, Items(dtype_of(x), 0)
    if (
        (count := product(shape_of(node.indices(2)))) != 0
        and isinstance(count, int)
        and count <= MAX_SYMBOLIC
    ):
        return listed(build, empty, build.split(x, 0, node.integer_inputs(2)))
    each = rows_of(x) // build.evaluator.maximum(count, 1)
    is_even = build.apply("equal", build.named.cast(node[2], I64), build.evaluator.tensor(each))
    build.evaluator.check(is_even, "here the items of a list must have one shape")
    return empty.holding(build.reshape(x, [count, each, *shape_of(x)[1:]]))


# Tensor lists.


def _list(node: Node, position: int = 0) -> Items:
    return node.input(position, Items, "a list")


def _item_shape(node: Node, position: int) -> list[Length] | None:
    """If an input tells all of it. -1 stands for a length that is unknown, and alone for the rank."""
    if position >= len(node.inputs) or not shape_of(node[position]):
        return None
    lengths = [n for n in node.integer_inputs(position) if not isinstance(n, SSAValue) and n != -1]
    return lengths if (len(lengths),) == shape_of(node[position]) else None


def _empty(node: Node, count: Integer, shape: Sequence[Length] | None, dtype: str = "element_dtype") -> Items:
    items = resized(node.build, Items(node.dtype(dtype), 0), count)
    return items if shape is None else items.holding(items.tensor(node.build, shape))


@translates("TensorListReserve", "EmptyTensorList")
def reserve(node: Node) -> Items:
    if node.op == "EmptyTensorList":
        return replace(_empty(node, 0, _item_shape(node, 0)), vectors=frozenset())
    return _empty(node, node.integer_input(1), _item_shape(node, 0))


@translates("TensorListFromTensor")
def from_tensor(node: Node) -> Items:
    return Items(dtype_of(node[0]), rows_of(node[0]), node[0])


@translates("TensorListStack")
def stack(node: Node) -> SSAValue:
    if (count := node.integer("num_elements", -1)) >= 0:
        node.build.evaluator.require_equal(_list(node).count, count, f"the list must have {count} items")
    return as_tensor(node.build, _list(node), _item_shape(node, 1))


@translates("TensorListGetItem", "TensorListGather")
def get(node: Node) -> SSAValue:
    return items_at(node.build, _list(node), node.indices(1), _item_shape(node, 2))


@translates("TensorListSetItem")
def set_item(node: Node) -> Items:
    items = replace(_list(node), grows=node.flag("resize_if_index_out_of_bounds"))
    return with_items(node.build, items, node.indices(1), node[2])


@translates("TensorListScatterIntoExistingList")
def scatter_into(node: Node) -> Items:
    return with_items(node.build, replace(_list(node), grows=True), node.indices(2), node[1])


@translates("TensorListScatter", "TensorListScatterV2")
def scatter_anew(node: Node) -> Items:
    count = maximum(node.build.evaluator.expr(node.integer_input(3)), 0).value if node.op.endswith("2") else 0
    return with_items(node.build, replace(_empty(node, count, None), grows=True), node.indices(1), node[0])


@translates("TensorListPushBack")
def push_back(node: Node) -> Items:
    return pushed(node.build, _list(node), node[1])


@translates("TensorListPopBack", outputs="output_handle tensor")
def pop_back(node: Node) -> Sequence[Value]:
    return popped(node.build, _list(node), _item_shape(node, 1))


@translates("TensorListLength")
def length(node: Node) -> SSAValue:
    return node.build.evaluator.tensor(_list(node).count, I32)


@translates("TensorListResize")
def resize(node: Node) -> Items:
    return resized(node.build, _list(node), node.integer_input(1))


@translates("TensorListElementShape")
def element_shape(node: Node) -> SSAValue:
    build, table = node.build, _list(node).stacked
    shape = build.vector(shape_of(table)[1:]) if table else build.evaluator.tensor(-1)
    return build.named.cast(shape, node.dtype("shape_type"))


@translates("TensorListConcat", "TensorListConcatV2", outputs="tensor lengths")
def concat(node: Node) -> Sequence[Value]:
    return joined(node.build, _list(node), _item_shape(node, 1))


@translates("TensorListSplit")
def split(node: Node) -> Items:
    return _divided(node, node[0])


# TensorArrays. Their flow is a number that only orders reads after writes.


def _versions(*kinds: str) -> list[str]:
    """The older ones differ only in the type of the handle, and in giving no flow with it."""
    return [f"TensorArray{kind}{version}" for kind in kinds for version in ("", "V2", "V3")]


def _held(node: Node) -> Items:
    if not isinstance(items := node.scope.content(node.resource(0)), Items):
        raise Invalid("input 0 must be a TensorArray or a stack, not a variable")
    return items


def _made(node: Node, items: Items) -> Resource:
    node.scope.state[handle := Resource("/".join([*node.scope.path, node.definition.name]))] = items
    return handle


def _declared(node: Node) -> list[Length] | None:
    shape = node.attribute("element_shape", object, ())
    return shape if isinstance(shape, list) and None not in shape else None


def _written(node: Node, indices: SSAValue, x: SSAValue) -> SSAValue:
    handle = node.resource(0)
    node.scope.write(
        handle, with_items(node.build, _held(node), indices, x, "sum" if handle.primal else "last")
    )
    return node[-1]


@translates(*_versions(""), outputs="handle flow")
def array(node: Node) -> Sequence[Value]:
    items = replace(
        _empty(node, node.integer_input(0), _declared(node), "dtype"), grows=node.flag("dynamic_size")
    )
    return [_made(node, items), node.build.named.scalar(0, F32)]


@translates(*_versions("Grad"), outputs="grad_handle flow_out")
def array_gradient(node: Node) -> Sequence[Value]:
    return [Resource(f"{node.resource(0).name}@{node.text('source')}", primal=node.resource(0)), node[1]]


@translates(*_versions("Write", "Scatter"))
def array_write(node: Node) -> SSAValue:
    return _written(node, node.indices(1), node[2])


@translates(*_versions("Split"))
def array_split(node: Node) -> SSAValue:
    items, handle = _divided(node, node[1]), node.resource(0)
    if items.stacked or handle.primal:
        return _written(node, node.build.arange(items.count, I64), as_tensor(node.build, items, None))
    node.scope.write(handle, replace(items, grows=_held(node).grows))
    return node[-1]


@translates(*_versions("Read", "Gather"))
def array_read(node: Node) -> SSAValue:
    items = _held(node)
    if is_every_place(node.build, node.indices(1), items.count):
        return as_tensor(node.build, items, _declared(node))
    return items_at(node.build, items, node.indices(1), _declared(node))


@translates(*_versions("Concat"), outputs="value lengths")
def array_concat(node: Node) -> Sequence[Value]:
    return joined(node.build, _held(node), None)


@translates(*_versions("Size"))
def array_size(node: Node) -> SSAValue:
    return node.build.evaluator.tensor(_held(node).count, I32)


@translates(*_versions("Close"), "StackClose", "StackCloseV2")
def close(node: Node) -> Sequence[Value]:
    return []


# Stacks, on which a TensorFlow 1 loop leaves values for its gradient.


@translates("StackV2", "Stack")
def new_stack(node: Node) -> Resource:
    return _made(node, Items(node.dtype("elem_type"), 0, vectors=frozenset()))


@translates("StackPushV2", "StackPush")
def push(node: Node) -> SSAValue:
    node.scope.write(node.resource(0), pushed(node.build, _held(node), node[1]))
    return node[1]


@translates("StackPopV2", "StackPop")
def pop(node: Node) -> SSAValue:
    rest, last = popped(node.build, _held(node), None)
    node.scope.write(node.resource(0), rest)
    return last
