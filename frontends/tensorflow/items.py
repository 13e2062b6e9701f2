"""Reading and writing the items of a list of tensors. Each write returns a new list.

A parameter `item_shape` is the shape that the op declares for the items, or None if it declares none. It is
used only if the list does not know its items' shape yet.

A list keeps its items in `stacked`, as one tensor, if they have one shape, and otherwise in `apart`. It has
neither until their shape is known. `holding` returns a list like it with another stacked tensor.
"""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    PositionalBuilder,
    as_static,
    dtype_of,
    format_shape,
    fresh_names,
    names_of,
    shape_of,
)
from ngraph.frontends.positional.partial_evaluator import MAX_SYMBOLIC
from ngraph.frontends.positional.scattering import scatter
from ngraph.frontends.tensorflow.values import ANY_VALUE, TensorList
from ngraph.support.dtypes import I32, I64

# Whole lists.


def first_length(x: SSAValue) -> Length:
    """Return the length of a tensor's first axis, along which it is divided into items."""
    if not shape_of(x):
        raise Invalid("a scalar cannot be divided into items")
    return shape_of(x)[0]


def stack_items(build: PositionalBuilder, items: TensorList, item_shape: Sequence[Length] | None) -> SSAValue:
    """Return a list's items, stacked along a new first axis."""
    if items.stacked is None and not items.apart and item_shape is None:
        raise Invalid("it reads a list before anything has told the shape of its items")
    return items.stacked_or_zeros(build, item_shape or ())


def replace_items(build: PositionalBuilder, items: TensorList, tensors: Sequence[SSAValue]) -> TensorList:
    """Return a list like `items` that holds some tensors. They are stacked, unless their shapes differ."""
    if _seem_to_share_shape(build, tensors):
        return replace(items, count=len(tensors), stacked=build.stack(tensors, 0), apart=())
    return replace(items, count=len(tensors), stacked=None, apart=tuple(tensors))


def _seem_to_share_shape(build: PositionalBuilder, tensors: Sequence[SSAValue]) -> bool:
    """Tell whether there are tensors, and their shapes are likely to be equal in every call.

    This decides whether a list stacks them. Two formulas for one length may differ in form, so they are
    compared at sample lengths. A wrong guess fails the check that stacking makes of the shapes.
    """
    shapes = [shape_of(x) for x in tensors]
    ranks = {len(shape) for shape in shapes}
    if len(ranks) != 1:
        return False
    for first, *others in zip(*shapes, strict=True):
        if not all(build.evaluator.likely_equal(first, other) for other in others):
            return False
    return True


def resize_list(build: PositionalBuilder, items: TensorList, count: Integer) -> TensorList:
    """Return a list cut to `count` items, or padded to that many with zeros."""
    length = build.evaluator.length(count)
    build.evaluator.require(length, "a list cannot have a negative length")
    if items.apart and length != items.count:
        new_count = as_static(length)
        kept = items.apart[:new_count]
        zeros = build.full(shape_of(items.apart[-1]), 0, items.dtype)
        padding = [zeros] * (new_count - len(kept))
        return replace_items(build, items, [*kept, *padding])
    if items.stacked is None:
        # Any new items are zeros, so the record of the values that were pushed no longer covers the list.
        return replace(items, count=length, possible_values=ANY_VALUE)
    # `embed` cuts the axis to the length, or pads it with zeros.
    return items.holding(build.named.embed(items.stacked, names_of(items.stacked)[0], 0, length))


def concat_items(
    build: PositionalBuilder, items: TensorList, item_shape: Sequence[Length] | None
) -> tuple[SSAValue, SSAValue]:
    """Return the items concatenated along their first axes, and a vector of those axes' lengths."""
    if items.apart:
        joined = build.concat(items.apart, 0)
        return joined, build.vector([first_length(item) for item in items.apart])
    stacked = stack_items(build, items, item_shape)
    if len(shape_of(stacked)) == 1:
        raise Invalid("scalars cannot be joined")
    count, rows, *other_lengths = shape_of(stacked)
    joined = build.reshape(stacked, [count * rows, *other_lengths])
    return joined, build.expand(build.evaluator.tensor(rows), [count])


# Access by index.


def selects_all_in_order(build: PositionalBuilder, indices: SSAValue, count: Length) -> bool:
    """Tell whether some indices are the constant vector 0, 1, ..., count - 1."""
    if shape_of(indices) != (count,):
        return False
    values = build.evaluator.value_of(indices)
    return values is not None and values.tolist() == list(range(len(values)))


def _without_wraparound(build: PositionalBuilder, indices: SSAValue, count: Length) -> SSAValue:
    """Replace each negative index by `count`, so that it is out of range and does not count from the end."""
    wide = build.expr(indices).cast(I64)
    return where(wide < 0, build.evaluator.tensor(count), wide).value


def _constant_index(build: PositionalBuilder, items: TensorList, index: SSAValue) -> int | None:
    """Return an index as a number, or None unless it is a constant scalar that is known to be in range."""
    if shape_of(index):
        return None
    value = build.evaluator.value_of(index)
    if value is None or not isinstance(items.count, int) or not 0 <= value < items.count:
        return None
    return int(value)


def get_items(
    build: PositionalBuilder, items: TensorList, indices: SSAValue, item_shape: Sequence[Length] | None
) -> SSAValue:
    """Return the items at some indices. The result has the indices' axes, and then an item's."""
    if items.apart:
        index = _constant_index(build, items, indices)
        if index is not None:
            return items.apart[index]
    stacked = stack_items(build, items, item_shape)
    return build.gather(stacked, [_without_wraparound(build, indices, items.count)], 0)


def set_items(
    build: PositionalBuilder,
    items: TensorList,
    indices: SSAValue,
    updates: SSAValue,
    accumulate: bool = False,
) -> TensorList:
    """Return a list with the items at some indices replaced by `updates`, or added to if `accumulate`."""
    if items.can_grow:
        items = _grow_to_include(build, items, indices)

    # An item of a new shape can be set only at a constant index, and the items are then kept apart.
    has_other_shape = items.stacked is not None and shape_of(items.stacked)[1:] != shape_of(updates)
    if (items.apart or has_other_shape) and not accumulate:
        index = _constant_index(build, items, indices)
        if index is not None:
            tensors = _separate_items(build, items)
            tensors[index] = updates
            return replace_items(build, items, tensors)

    stacked, updates = _match_item_type(build, items, updates, shape_of(indices))
    # Writing the whole list needs no scatter.
    if selects_all_in_order(build, indices, items.count):
        if accumulate:
            return items.holding((build.expr(stacked) + updates).value)
        return items.holding(updates)

    list_axis, *item_axes = names_of(stacked)
    index_axes = fresh_names(len(shape_of(indices)), names_of(stacked))
    indices = build.rename(_without_wraparound(build, indices, items.count), index_axes)
    updates = build.rename(updates, [*index_axes, *item_axes])
    kind = "sum" if accumulate else "last"
    return items.holding(scatter(build.named, kind, stacked, updates, {list_axis: indices}))


def _grow_to_include(build: PositionalBuilder, items: TensorList, indices: SSAValue) -> TensorList:
    """Return a list padded with zeros, as far as is needed for some indices to be in range."""
    evaluator = build.evaluator
    all_axes = range(len(shape_of(indices)))
    (largest,) = evaluator.integers(build.reduce("max", indices, all_axes, keep=False))
    return resize_list(build, items, maximum(evaluator.expr(largest) + 1, items.count).value)


def _separate_items(build: PositionalBuilder, items: TensorList) -> list[SSAValue]:
    """Return a tensor for each item of a list whose count is constant."""
    if items.stacked is None:
        return list(items.apart)
    list_axis = names_of(items.stacked)[0]
    return [build.named.item(items.stacked, list_axis, i) for i in range(as_static(items.count))]


def _match_item_type(
    build: PositionalBuilder, items: TensorList, updates: SSAValue, leading_shape: Sequence[Length]
) -> tuple[SSAValue, SSAValue]:
    """Return a list's stacked items, and `updates` fitted to `leading_shape` followed by an item's shape."""
    new_item_shape = shape_of(updates)[len(leading_shape) :]
    stacked = items.stacked_or_zeros(build, new_item_shape)
    item_shape = shape_of(stacked)[1:]
    message = (
        f"the items of a list must have one shape, "
        f"not {format_shape(item_shape)} and {format_shape(new_item_shape)}"
    )
    expected = [*leading_shape, *item_shape]
    if len(expected) != len(shape_of(updates)):
        raise Invalid(message)
    if dtype_of(updates) != items.dtype:
        raise Invalid(f"a list of {items.dtype} cannot hold {dtype_of(updates)}")
    return stacked, build.fit(updates, expected, message)


# Access at the end.


def push_item(build: PositionalBuilder, items: TensorList, x: SSAValue) -> TensorList:
    """Return a list with one more item at its end."""
    stacked, row = _match_item_type(build, items, build.unsqueeze(x, [0]), [1])
    longer = build.concat([stacked, row], 0)
    # `possible_values` records what has been pushed, for `pop_item`. None stands for an unknown tensor.
    return items.holding(longer, items.possible_values | {_as_known_lengths(build, x)})


def _as_known_lengths(build: PositionalBuilder, x: SSAValue) -> tuple[Length, ...] | None:
    """Return the elements of a short vector of constants and symbolic lengths, or None for another tensor."""
    if dtype_of(x) not in (I32, I64) or len(shape_of(x)) != 1:
        return None
    (count,) = shape_of(x)
    # The partial evaluator follows the elements of only a short vector.
    if not isinstance(count, int) or count >= MAX_SYMBOLIC:
        return None
    lengths = tuple(n for n in build.evaluator.integers(x) if not isinstance(n, SSAValue))
    return lengths if len(lengths) == count else None


def pop_item(
    build: PositionalBuilder, items: TensorList, item_shape: Sequence[Length] | None
) -> tuple[TensorList, SSAValue]:
    """Return a list without its last item, and that item."""
    build.evaluator.require(items.count - 1, "cannot take an item from an empty list")
    rest, last = build.split(stack_items(build, items, item_shape), 0, [items.count - 1, 1])
    only_value = next(iter(items.possible_values)) if len(items.possible_values) == 1 else None
    if only_value is None:
        item = build.squeeze(last, [0])
    else:
        # Every item is this vector of lengths. Building it afresh keeps it known to the partial evaluator.
        item = build.named.cast(build.vector(only_value), items.dtype)
    return items.holding(rest, items.possible_values), item
