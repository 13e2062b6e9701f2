"""ONNX's sequences and optionals, which exist only while importing."""

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import ceildiv
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.positional import Integer, Invalid, as_static, dtype_of, normalize_axis, shape_of
from ngraph.frontends.positional.values import TensorSequence, Value
from ngraph.support.dtypes import BOOL, I64

MAX_ITEMS = 4096


def _items(node: Node, at: int = 0) -> list[SSAValue]:
    if not isinstance(sequence := node.inputs[at], TensorSequence):
        raise Invalid(f"input {at} must be a sequence")
    return list(sequence.items)


def _check_count(count: int) -> None:
    if count > MAX_ITEMS:
        raise Invalid(f"a sequence holds at most {MAX_ITEMS} tensors, but this one would hold {count}")


def _sequence(items: list[SSAValue]) -> TensorSequence:
    _check_count(len(items))
    if len(set(map(dtype_of, items))) > 1:
        raise Invalid("the items of a sequence must have one type")
    return TensorSequence(tuple(items))


def _place(number: Integer, count: int, last: int) -> int:
    if not -count <= (place := as_static(number)) <= last:
        raise Invalid(f"position {place} is out of range for a sequence of {count}")
    return place + count if place < 0 else place


@translates("SequenceEmpty", "SequenceConstruct")
def construct(node: Node) -> TensorSequence:
    return _sequence([node[i] for i in range(len(node.inputs))])


@translates("SequenceLength")
def length(node: Node) -> SSAValue:
    return node.build.named.scalar(len(_items(node)), I64)


@translates("SequenceAt")
def at(node: Node) -> SSAValue:
    items, place = _items(node), node.integer_input(1)
    if not isinstance(place, int) and len(set(map(shape_of, items))) == 1:
        return node.build.gather(node.build.stack(items, 0), [node.build.evaluator.tensor(place)], 0)
    return items[_place(place, len(items), len(items) - 1)]


@translates("SequenceInsert")
def insert(node: Node) -> TensorSequence:
    count = len(items := _items(node))
    items.insert(count if node.optional(2) is None else _place(node.integer_input(2), count, count), node[1])
    return _sequence(items)


@translates("SequenceErase")
def erase(node: Node) -> TensorSequence:
    count = len(items := _items(node))
    del items[_place(-1 if node.optional(1) is None else node.integer_input(1), count, count - 1)]
    return _sequence(items)


@translates("SequenceMap")
def map_(node: Node) -> list[TensorSequence]:
    count = len(_items(node))
    columns = [
        _items(node, i) if isinstance(x, TensorSequence) else [node[i]] * count
        for i, x in enumerate(node.inputs)
    ]
    if any(len(column) != count for column in columns):
        raise Invalid("its sequences must have one length")
    rows = [
        node.run("body", row, node.build.named.scalar(i, I64))
        for i, row in enumerate(zip(*columns, strict=True))
    ]
    results = [[row[k] for row in rows] for k in range(len(node.graph("body").output))]
    if not all(isinstance(y, SSAValue) for column in results for y in column):
        raise Invalid("its body must give tensors")
    return [_sequence([y for y in column if isinstance(y, SSAValue)]) for column in results]


@translates("ConcatFromSequence")
def concat(node: Node) -> SSAValue:
    if not (items := _items(node)):
        raise Invalid("the sequence is empty")
    return (node.build.stack if node.flag("new_axis") else node.build.concat)(items, node.integer("axis"))


@translates("SplitToSequence")
def split(node: Node) -> TensorSequence:
    build, x, given = node.build, node[0], node.optional(1)
    axis = normalize_axis(node.integer("axis", 0), len(shape_of(x)))
    if given is not None and shape_of(given):
        return _sequence(build.split(x, axis, node.integer_inputs(1)))
    whole, size = shape_of(x)[axis], 1 if given is None else build.evaluator.length(node.integer_input(1))
    build.evaluator.require(size - 1, "a part cannot be empty")
    _check_count(count := as_static(ceildiv(whole, size)))
    parts = build.split(x, axis, [size] * (count - 1) + [whole - size * (count - 1)] if count else [])
    # The specification ignores keepdims once a size is given, but PyTorch's `unbind` relies on it.
    drops_axis = not node.flag("keepdims", True) and as_static(size) == 1
    return _sequence([build.squeeze(y, [axis]) for y in parts] if drops_axis else parts)


@translates("Optional")
def optional(node: Node) -> list[Value]:
    return [node.inputs[0] if node.inputs else None]


@translates("OptionalHasElement")
def has_element(node: Node) -> SSAValue:
    return node.build.named.scalar(any(x is not None for x in node.inputs), BOOL)


@translates("OptionalGetElement")
def get_element(node: Node) -> list[Value]:
    if node.inputs[0] is None:
        raise Invalid("the optional is empty")
    return [node.inputs[0]]
