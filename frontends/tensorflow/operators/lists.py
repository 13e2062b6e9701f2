"""TensorFlow 2's tensor lists, and TensorFlow 1's TensorArrays and stacks, which hold such a list."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.frontends.positional import (
    Integer,
    Invalid,
    PositionalBuilder,
    dtype_of,
    mint,
    names_of,
    shape_of,
    shown,
)
from ngraph.frontends.positional.scattering import scatter
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.values import Items, Resource, Value
from ngraph.support.dtypes import F32, I32, I64
from ngraph.support.lengths import Length, product


def _rows(x: SSAValue) -> Length:
    if not shape_of(x):
        raise Invalid("a scalar cannot be divided into items")
    return shape_of(x)[0]


def _places(build: PositionalBuilder, indices: SSAValue, count: Length) -> SSAValue:
    """A negative one is made one that is out of range, or it would count from the end."""
    places = build.named.cast(indices, I64)
    return build.apply("where", build.apply("less", places, 0), build.known.tensor(count), places)


def _stacked(build: PositionalBuilder, items: Items, shape: Sequence[Length] | None) -> SSAValue:
    if items.stacked is None and shape is None:
        raise Invalid("it reads a list before anything has told the shape of its items")
    return items.tensor(build, shape or ())


def _get(
    build: PositionalBuilder, items: Items, indices: SSAValue, shape: Sequence[Length] | None
) -> SSAValue:
    return build.gather(_stacked(build, items, shape), [_places(build, indices, items.count)], 0)


def _matching(
    build: PositionalBuilder, items: Items, x: SSAValue, leading: Sequence[Length]
) -> tuple[SSAValue, SSAValue]:
    """The items as one tensor, and x, which has some leading axes and then the shape of an item."""
    own = shape_of(x)[len(leading) :]
    table = items.tensor(build, own)
    shape = [*leading, *shape_of(table)[1:]]
    complaint = f"the items of a list must have one shape, not {shown(shape_of(table)[1:])} and {shown(own)}"
    if len(shape) != len(shape_of(x)):
        raise Invalid(complaint)
    if dtype_of(x) != items.dtype:
        raise Invalid(f"a list of {items.dtype} cannot hold {dtype_of(x)}")
    return table, build.fit(x, shape, complaint)


def _resized(build: PositionalBuilder, items: Items, count: Integer) -> Items:
    length = build.known.length(count)
    build.known.require(length, "a list cannot have a negative length")
    if items.stacked is None:
        return replace(items, count=length)
    return items.holding(build.named.place(items.stacked, names_of(items.stacked)[0], 0, length))


def _set(build: PositionalBuilder, items: Items, indices: SSAValue, x: SSAValue, kind: str = "last") -> Items:
    f = build.known.compute
    if items.grows:
        (last,) = build.known.integers(
            build.reduce("max", indices, range(len(shape_of(indices))), keep=False)
        )
        items = _resized(build, items, f("max", f("add", last, 1), items.count))
    table, x = _matching(build, items, x, shape_of(indices))
    along, *rest = names_of(table)
    if _is_every_place(build, indices, items.count):
        return items.holding(x if kind == "last" else build.apply("add", table, x))
    own = mint(len(shape_of(indices)), names_of(table))
    places = build.call(_places(build, indices, items.count), own)
    return items.holding(scatter(build.named, kind, table, build.call(x, [*own, *rest]), {along: places}))


def _is_every_place(build: PositionalBuilder, indices: SSAValue, count: Length) -> bool:
    known = build.known.value_of(indices) if shape_of(indices) == (count,) else None
    return known is not None and known.tolist() == list(range(len(known)))


def _pushed(build: PositionalBuilder, items: Items, x: SSAValue) -> Items:
    return items.holding(build.concat(_matching(build, items, build.unsqueeze(x, [0]), [1]), 0))


def _popped(build: PositionalBuilder, items: Items, shape: Sequence[Length] | None) -> tuple[Items, SSAValue]:
    build.known.require(items.count - 1, "cannot take an item from an empty list")
    rest, last = build.split(_stacked(build, items, shape), 0, [items.count - 1, 1])
    return items.holding(rest), build.squeeze(last, [0])


def _joined(build: PositionalBuilder, items: Items, shape: Sequence[Length] | None) -> list[SSAValue]:
    """The items end to end, and the length of each."""
    count, *item = shape_of(table := _stacked(build, items, shape))
    if not item:
        raise Invalid("scalars cannot be joined")
    return [
        build.reshape(table, [count * item[0], *item[1:]]),
        build.expand(build.known.tensor(item[0]), [count]),
    ]


def _divided(build: PositionalBuilder, x: SSAValue, lengths: SSAValue) -> SSAValue:
    count = product(shape_of(lengths))
    each = _rows(x) // build.known.maximum(count, 1)
    is_even = build.apply("equal", build.named.cast(lengths, I64), build.known.tensor(each))
    build.known.check(is_even, "the items of a list must have one shape")
    return build.reshape(x, [count, each, *shape_of(x)[1:]])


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
    items = _resized(node.build, Items(node.dtype(dtype), 0), count)
    return items if shape is None else items.holding(items.tensor(node.build, shape))


@translates("TensorListReserve", "EmptyTensorList")
def reserve(node: Node) -> Items:
    return _empty(node, node.integer_input(1) if node.op == "TensorListReserve" else 0, _item_shape(node, 0))


@translates("TensorListFromTensor")
def from_tensor(node: Node) -> Items:
    return Items(dtype_of(node[0]), _rows(node[0]), node[0])


@translates("TensorListStack")
def stack(node: Node) -> SSAValue:
    if (count := node.integer("num_elements", -1)) >= 0:
        node.build.known.same(_list(node).count, count, f"the list must have {count} items")
    return _stacked(node.build, _list(node), _item_shape(node, 1))


@translates("TensorListGetItem", "TensorListGather")
def get(node: Node) -> SSAValue:
    return _get(node.build, _list(node), node.indices(1), _item_shape(node, 2))


@translates("TensorListSetItem")
def set_item(node: Node) -> Items:
    items = replace(_list(node), grows=node.flag("resize_if_index_out_of_bounds"))
    return _set(node.build, items, node.indices(1), node[2])


@translates("TensorListScatterIntoExistingList")
def scatter_into(node: Node) -> Items:
    return _set(node.build, replace(_list(node), grows=True), node.indices(2), node[1])


@translates("TensorListScatter", "TensorListScatterV2")
def scatter_anew(node: Node) -> Items:
    count = node.build.known.compute("max", node.integer_input(3), 0) if node.op.endswith("2") else 0
    return _set(node.build, replace(_empty(node, count, None), grows=True), node.indices(1), node[0])


@translates("TensorListPushBack")
def push_back(node: Node) -> Items:
    return _pushed(node.build, _list(node), node[1])


@translates("TensorListPopBack", outputs="output_handle tensor")
def pop_back(node: Node) -> Sequence[Value]:
    return _popped(node.build, _list(node), _item_shape(node, 1))


@translates("TensorListLength")
def length(node: Node) -> SSAValue:
    return node.build.known.tensor(_list(node).count, I32)


@translates("TensorListResize")
def resize(node: Node) -> Items:
    return _resized(node.build, _list(node), node.integer_input(1))


@translates("TensorListElementShape")
def element_shape(node: Node) -> SSAValue:
    build, table = node.build, _list(node).stacked
    shape = build.vector(shape_of(table)[1:]) if table else build.known.tensor(-1)
    return build.named.cast(shape, node.dtype("shape_type"))


@translates("TensorListConcat", "TensorListConcatV2", outputs="tensor lengths")
def concat(node: Node) -> Sequence[Value]:
    return _joined(node.build, _list(node), _item_shape(node, 1))


@translates("TensorListSplit")
def split(node: Node) -> Items:
    table = _divided(node.build, node[0], node.indices(2))
    return Items(dtype_of(table), _rows(table), table)


# TensorArrays. Their flow is a number that only orders reads after writes.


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
    node.scope.write(handle, _set(node.build, _held(node), indices, x, "sum" if handle.primal else "last"))
    return node[-1]


@translates("TensorArrayV3", outputs="handle flow")
def array(node: Node) -> Sequence[Value]:
    items = replace(
        _empty(node, node.integer_input(0), _declared(node), "dtype"), grows=node.flag("dynamic_size")
    )
    return [_made(node, items), node.build.named.scalar(0, F32)]


@translates("TensorArrayGradV3", outputs="grad_handle flow_out")
def array_gradient(node: Node) -> Sequence[Value]:
    return [Resource(f"{node.resource(0).name}@{node.text('source')}", primal=node.resource(0)), node[1]]


@translates("TensorArrayWriteV3", "TensorArrayScatterV3")
def array_write(node: Node) -> SSAValue:
    return _written(node, node.indices(1), node[2])


@translates("TensorArraySplitV3")
def array_split(node: Node) -> SSAValue:
    table = _divided(node.build, node[1], node.indices(2))
    return _written(node, node.build.arange(_rows(table), I64), table)


@translates("TensorArrayReadV3", "TensorArrayGatherV3")
def array_read(node: Node) -> SSAValue:
    items = _held(node)
    if _is_every_place(node.build, node.indices(1), items.count):
        return _stacked(node.build, items, _declared(node))
    return _get(node.build, items, node.indices(1), _declared(node))


@translates("TensorArrayConcatV3", outputs="value lengths")
def array_concat(node: Node) -> Sequence[Value]:
    return _joined(node.build, _held(node), None)


@translates("TensorArraySizeV3")
def array_size(node: Node) -> SSAValue:
    return node.build.known.tensor(_held(node).count, I32)


@translates("TensorArrayCloseV3", "StackCloseV2")
def close(node: Node) -> Sequence[Value]:
    return []


# Stacks, on which a TensorFlow 1 loop leaves values for its gradient.


@translates("StackV2", "Stack")
def new_stack(node: Node) -> Resource:
    return _made(node, Items(node.dtype("elem_type"), 0))


@translates("StackPushV2", "StackPush")
def push(node: Node) -> SSAValue:
    node.scope.write(node.resource(0), _pushed(node.build, _held(node), node[1]))
    return node[1]


@translates("StackPopV2", "StackPop")
def pop(node: Node) -> SSAValue:
    rest, last = _popped(node.build, _held(node), None)
    node.scope.write(node.resource(0), rest)
    return last
