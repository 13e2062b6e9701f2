"""TensorFlow's ops on lists of tensors.

TensorFlow 2's TensorList is an immutable value. TensorFlow 1's TensorArrays and stacks are resources, each of
which holds such a list. The operations on the list itself are in the module `items`.

A list keeps its items in `stacked`, as one tensor, if they have one shape, and otherwise in `apart`. It has
neither until their shape is known. Its `possible_values` records the vectors of lengths that have been
pushed, so that they are still symbolic when popped. A list that is to be pushed to starts with `NO_VALUES`.
"""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.positional import Integer, Invalid, dtype_of, shape_of
from ngraph.frontends.positional.partial_evaluator import MAX_SYMBOLIC
from ngraph.frontends.tensorflow.items import (
    concat_items,
    first_length,
    get_items,
    pop_item,
    push_item,
    replace_items,
    resize_list,
    selects_all_in_order,
    set_items,
    stack_items,
)
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.values import NO_VALUES, Resource, TensorList, Value
from ngraph.support.dtypes import F32, I32, I64


def _new_list(
    node: Node, count: Integer, item_shape: Sequence[Length] | None, dtype_attribute: str = "element_dtype"
) -> TensorList:
    """Return a list of `count` items that have not been set. Their shape is None if it is unknown."""
    items = resize_list(node.build, TensorList(node.dtype(dtype_attribute), 0), count)
    if item_shape is None:
        return items
    return items.holding(items.stacked_or_zeros(node.build, item_shape))


def _split_into_list(node: Node, x: SSAValue) -> TensorList:
    """Return a list of the pieces of x along its first axis, whose lengths are in the node's input 2."""
    build = node.build
    empty = TensorList(dtype_of(x), 0)
    count = product(shape_of(node.indices(2)))
    # The partial evaluator can follow up to `MAX_SYMBOLIC` lengths, so that many pieces may differ.
    if isinstance(count, int) and 0 < count <= MAX_SYMBOLIC:
        return replace_items(build, empty, build.split(x, 0, node.integer_inputs(2)))

    # Any other number of pieces can only be stacked, so they must be equally long.
    piece_length = first_length(x) // build.evaluator.maximum(count, 1)
    is_even = node.expr(2).cast(I64) == build.evaluator.tensor(piece_length)
    build.evaluator.check(is_even.value, "here the items of a list must have one shape")
    return empty.holding(build.reshape(x, [count, piece_length, *shape_of(x)[1:]]))


# TensorLists.


def _list_input(node: Node) -> TensorList:
    return node.input_of_kind(0, TensorList, "a list")


def _item_shape_input(node: Node, position: int) -> list[Length] | None:
    """Return the shape that an input declares for a list's items, or None unless all of it is known.

    In the input, -1 is an unknown length, and the scalar -1 is an unknown rank.
    """
    if position >= len(node.inputs) or not shape_of(node[position]):
        return None
    known = [n for n in node.integer_inputs(position) if not isinstance(n, SSAValue) and n != -1]
    return known if shape_of(node[position]) == (len(known),) else None


@translates("EmptyTensorList")
def empty_list(node: Node) -> TensorList:
    return replace(_new_list(node, 0, _item_shape_input(node, 0)), possible_values=NO_VALUES)


@translates("TensorListReserve")
def reserve(node: Node) -> TensorList:
    return _new_list(node, node.integer_input(1), _item_shape_input(node, 0))


@translates("TensorListFromTensor")
def from_tensor(node: Node) -> TensorList:
    x = node[0]
    return TensorList(dtype_of(x), first_length(x), stacked=x)


@translates("TensorListStack")
def stack(node: Node) -> SSAValue:
    items = _list_input(node)
    expected = node.integer("num_elements", -1)
    if expected >= 0:
        node.build.evaluator.require_equal(items.count, expected, f"the list must have {expected} items")
    return stack_items(node.build, items, _item_shape_input(node, 1))


@translates("TensorListGetItem", "TensorListGather")
def gather(node: Node) -> SSAValue:
    return get_items(node.build, _list_input(node), node.indices(1), _item_shape_input(node, 2))


@translates("TensorListSetItem")
def set_item(node: Node) -> TensorList:
    items = replace(_list_input(node), can_grow=node.flag("resize_if_index_out_of_bounds"))
    return set_items(node.build, items, node.indices(1), node[2])


@translates("TensorListScatterIntoExistingList")
def scatter_into_list(node: Node) -> TensorList:
    items = replace(_list_input(node), can_grow=True)
    return set_items(node.build, items, node.indices(2), node[1])


@translates("TensorListScatter", "TensorListScatterV2")
def scatter_into_new_list(node: Node) -> TensorList:
    """Return a list that is long enough for the indices. V2 also takes a least count, or -1 for none."""
    count: Integer = 0
    if node.op == "TensorListScatterV2":
        count = maximum(node.build.evaluator.expr(node.integer_input(3)), 0).value
    items = replace(_new_list(node, count, None), can_grow=True)
    return set_items(node.build, items, node.indices(1), node[0])


@translates("TensorListPushBack")
def push_back(node: Node) -> TensorList:
    return push_item(node.build, _list_input(node), node[1])


@translates("TensorListPopBack", outputs="output_handle tensor")
def pop_back(node: Node) -> Sequence[Value]:
    return pop_item(node.build, _list_input(node), _item_shape_input(node, 1))


@translates("TensorListLength")
def length(node: Node) -> SSAValue:
    return node.build.evaluator.tensor(_list_input(node).count, I32)


@translates("TensorListResize")
def resize(node: Node) -> TensorList:
    return resize_list(node.build, _list_input(node), node.integer_input(1))


@translates("TensorListElementShape")
def element_shape(node: Node) -> SSAValue:
    """Return the items' shape, or the scalar -1 if they have no one known shape."""
    build = node.build
    stacked = _list_input(node).stacked
    shape = build.evaluator.tensor(-1) if stacked is None else build.vector(shape_of(stacked)[1:])
    return build.named.cast(shape, node.dtype("shape_type"))


@translates("TensorListConcat", "TensorListConcatV2", outputs="tensor lengths")
def concat(node: Node) -> Sequence[Value]:
    return concat_items(node.build, _list_input(node), _item_shape_input(node, 1))


@translates("TensorListSplit")
def split(node: Node) -> TensorList:
    return _split_into_list(node, node[0])


# TensorArrays. Their ops take and return a "flow", a meaningless scalar that orders reads after writes.


def _array_ops(*kinds: str) -> list[str]:
    """Return all versions of some TensorArray ops. They differ only in their handles and flows."""
    return [f"TensorArray{kind}{version}" for kind in kinds for version in ("", "V2", "V3")]


def _content(node: Node) -> TensorList:
    """Return the list in the TensorArray or the stack that is a node's first input."""
    items = node.scope.content(node.resource(0))
    if not isinstance(items, TensorList):
        raise Invalid("input 0 must be a TensorArray or a stack, not a variable")
    return items


def _new_resource(node: Node, items: TensorList) -> Resource:
    """Return the handle of a new TensorArray or stack, which is named after its node and holds a list."""
    handle = Resource("/".join([*node.scope.call_stack, node.definition.name]))
    node.scope.state[handle] = items
    return handle


def _item_shape_attribute(node: Node) -> list[Length] | None:
    """Return the attribute `element_shape`, or None unless all of that shape is known."""
    shape = node.attribute("element_shape", object) if node.has_attribute("element_shape") else None
    return shape if isinstance(shape, list) and None not in shape else None


def _write_array(node: Node, indices: SSAValue, updates: SSAValue) -> None:
    """Set some items of a node's TensorArray. One that holds a gradient sums what is written to it."""
    handle = node.resource(0)
    is_gradient = handle.primal is not None
    node.scope.write(handle, set_items(node.build, _content(node), indices, updates, accumulate=is_gradient))


def _flow_input(node: Node) -> SSAValue:
    return node[-1]


@translates(*_array_ops(""), outputs="handle flow")
def new_array(node: Node) -> Sequence[Value]:
    items = _new_list(node, node.integer_input(0), _item_shape_attribute(node), "dtype")
    handle = _new_resource(node, replace(items, can_grow=node.flag("dynamic_size")))
    flow = node.build.named.scalar(0, F32)
    return [handle, flow]


@translates(*_array_ops("Grad"), outputs="grad_handle flow_out")
def array_gradient(node: Node) -> Sequence[Value]:
    """Return the TensorArray for another's gradient. Nodes with the same attribute `source` share one."""
    primal = node.resource(0)
    # Handles are equal if their fields are, so the name does the sharing. Nothing is stored yet: until it is
    # written, the scope reads such a handle as zeros of the shape of its `primal`.
    gradient = Resource(f"{primal.name}@{node.text('source')}", primal=primal)
    return [gradient, _flow_input(node)]


@translates(*_array_ops("Write", "Scatter"))
def array_write(node: Node) -> SSAValue:
    _write_array(node, node.indices(1), node[2])
    return _flow_input(node)


@translates(*_array_ops("Split"))
def array_split(node: Node) -> SSAValue:
    pieces = _split_into_list(node, node[1])
    handle = node.resource(0)
    if pieces.stacked is None and handle.primal is None:
        # Pieces of different shapes cannot be scattered, so they replace the whole content.
        node.scope.write(handle, replace(pieces, can_grow=_content(node).can_grow))
    else:
        _write_array(node, node.build.arange(pieces.count, I64), stack_items(node.build, pieces, None))
    return _flow_input(node)


@translates(*_array_ops("Read", "Gather"))
def array_read(node: Node) -> SSAValue:
    items = _content(node)
    indices = node.indices(1)
    # Reading the whole array needs no gather.
    if selects_all_in_order(node.build, indices, items.count):
        return stack_items(node.build, items, _item_shape_attribute(node))
    return get_items(node.build, items, indices, _item_shape_attribute(node))


@translates(*_array_ops("Concat"), outputs="value lengths")
def array_concat(node: Node) -> Sequence[Value]:
    return concat_items(node.build, _content(node), None)


@translates(*_array_ops("Size"))
def array_size(node: Node) -> SSAValue:
    return node.build.evaluator.tensor(_content(node).count, I32)


@translates(*_array_ops("Close"), "StackClose", "StackCloseV2")
def close(node: Node) -> Sequence[Value]:
    # A resource exists only while importing, so there is nothing to free.
    return []


# Stacks, on which a TensorFlow 1 loop saves values for its gradient.


@translates("StackV2", "Stack")
def new_stack(node: Node) -> Resource:
    return _new_resource(node, TensorList(node.dtype("elem_type"), 0, possible_values=NO_VALUES))


@translates("StackPushV2", "StackPush")
def push(node: Node) -> SSAValue:
    node.scope.write(node.resource(0), push_item(node.build, _content(node), node[1]))
    return node[1]


@translates("StackPopV2", "StackPop")
def pop(node: Node) -> SSAValue:
    rest, last = pop_item(node.build, _content(node), None)
    node.scope.write(node.resource(0), rest)
    return last
