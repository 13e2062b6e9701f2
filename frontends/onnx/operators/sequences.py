"""ONNX's operators on sequences and optionals.

The IR has neither. A sequence is a Python tuple of tensors while importing, and an empty optional is None.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, ceildiv
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.positional import Integer, Invalid, as_static, dtype_of, normalize_axis, shape_of
from ngraph.frontends.positional.values import TensorSequence, Value
from ngraph.support.dtypes import BOOL, I64

MAX_ITEMS = 4096
"""The most tensors in a sequence. Each has ops of its own in the IR."""


def _sequence_input(node: Node, position: int = 0) -> list[SSAValue]:
    """Return the items of an input that must be a sequence, as a new list."""
    sequence = node.inputs[position]
    if not isinstance(sequence, TensorSequence):
        raise Invalid(f"input {position} must be a sequence")
    return list(sequence.items)


def _check_count(count: int) -> None:
    if count > MAX_ITEMS:
        raise Invalid(f"a sequence holds at most {MAX_ITEMS} tensors, but this one would hold {count}")


def _make_sequence(items: list[SSAValue]) -> TensorSequence:
    _check_count(len(items))
    if len({dtype_of(item) for item in items}) > 1:
        raise Invalid("the items of a sequence must have one type")
    return TensorSequence(tuple(items))


def _static_index(position: Integer, count: int, may_be_end: bool = False) -> int:
    """Return a position among `count` items as a constant index. A negative position counts from the end."""
    index = as_static(position)
    last = count if may_be_end else count - 1
    if not -count <= index <= last:
        raise Invalid(f"position {index} is out of range for a sequence of {count}")
    return index + count if index < 0 else index


@translates("SequenceEmpty", "SequenceConstruct")
def sequence_construct(node: Node) -> TensorSequence:
    return _make_sequence([node[position] for position in range(len(node.inputs))])


@translates("SequenceLength")
def sequence_length(node: Node) -> SSAValue:
    return node.build.named.scalar(len(_sequence_input(node)), I64)


@translates("SequenceAt")
def sequence_at(node: Node) -> SSAValue:
    """Pick an item. A dynamic position needs no specialization if all the items have one shape."""
    build = node.build
    items = _sequence_input(node)
    position = node.integer_input(1)
    if not isinstance(position, int) and len({shape_of(item) for item in items}) == 1:
        return build.gather(build.stack(items, 0), [build.evaluator.tensor(position)], 0)
    return items[_static_index(position, len(items))]


@translates("SequenceInsert")
def sequence_insert(node: Node) -> TensorSequence:
    items = _sequence_input(node)
    position = len(items) if node.optional(2) is None else node.integer_input(2)
    items.insert(_static_index(position, len(items), may_be_end=True), node[1])
    return _make_sequence(items)


@translates("SequenceErase")
def sequence_erase(node: Node) -> TensorSequence:
    items = _sequence_input(node)
    position = -1 if node.optional(1) is None else node.integer_input(1)
    del items[_static_index(position, len(items))]
    return _make_sequence(items)


@translates("SequenceMap")
def sequence_map(node: Node) -> list[TensorSequence]:
    """Translate the body once for each item. An input that is a tensor goes to every step unchanged."""
    count = len(_sequence_input(node))
    items_by_input = [
        _sequence_input(node, position) if isinstance(x, TensorSequence) else [node[position]] * count
        for position, x in enumerate(node.inputs)
    ]
    if any(len(items) != count for items in items_by_input):
        raise Invalid("its sequences must have one length")

    items_by_output: list[list[SSAValue]] = [[] for _ in node.graph("body").output]
    for step, arguments in enumerate(zip(*items_by_input, strict=True)):
        results = node.translate("body", arguments, node.build.named.scalar(step, I64))
        for items, result in zip(items_by_output, results, strict=True):
            if not isinstance(result, SSAValue):
                raise Invalid("its body must give tensors")
            items.append(result)
    return [_make_sequence(items) for items in items_by_output]


@translates("ConcatFromSequence")
def concat_from_sequence(node: Node) -> SSAValue:
    items = _sequence_input(node)
    if not items:
        raise Invalid("the sequence is empty")
    join = node.build.stack if node.flag("new_axis") else node.build.concat
    return join(items, node.integer("axis"))


@translates("SplitToSequence")
def split_to_sequence(node: Node) -> TensorSequence:
    """Split an axis. Input 1 lists the parts' sizes, or is one size, by default 1, for all but the last."""
    build = node.build
    x = node[0]
    split = node.optional(1)
    axis = normalize_axis(node.integer("axis", 0), len(shape_of(x)))
    if split is not None and len(shape_of(split)) > 0:
        return _make_sequence(build.split(x, axis, node.integer_inputs(1)))

    length = shape_of(x)[axis]
    size = 1 if split is None else build.evaluator.length(node.integer_input(1))
    build.evaluator.require(size - 1, "a part cannot be empty")
    count = as_static(ceildiv(length, size))
    _check_count(count)
    sizes: list[Length] = [size] * count
    if sizes:
        sizes[-1] = length - size * (count - 1)
    parts = build.split(x, axis, sizes)
    # The specification ignores keepdims once a size is given, but PyTorch's `unbind` relies on it.
    if not node.flag("keepdims", True) and as_static(size) == 1:
        parts = [build.squeeze(part, [axis]) for part in parts]
    return _make_sequence(parts)


@translates("Optional")
def optional(node: Node) -> list[Value]:
    return [node.inputs[0] if node.inputs else None]


@translates("OptionalHasElement")
def optional_has_element(node: Node) -> SSAValue:
    has_element = bool(node.inputs) and node.inputs[0] is not None
    return node.build.named.scalar(has_element, BOOL)


@translates("OptionalGetElement")
def optional_get_element(node: Node) -> list[Value]:
    if node.inputs[0] is None:
        raise Invalid("the optional is empty")
    return [node.inputs[0]]
