"""Reading and writing the items of a list."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum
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
from ngraph.frontends.tensorflow.values import UNKNOWN, Items
from ngraph.support.dtypes import I32, I64


def rows_of(x: SSAValue) -> Length:
    if not shape_of(x):
        raise Invalid("a scalar cannot be divided into items")
    return shape_of(x)[0]


def _places(build: PositionalBuilder, indices: SSAValue, count: Length) -> SSAValue:
    """A negative one is made one that is out of range, or it would count from the end."""
    places = build.named.cast(indices, I64)
    return build.apply("where", build.apply("less", places, 0), build.evaluator.tensor(count), places)


def as_tensor(build: PositionalBuilder, items: Items, shape: Sequence[Length] | None) -> SSAValue:
    if items.stacked is None and shape is None and not items.apart:
        raise Invalid("it reads a list before anything has told the shape of its items")
    return items.tensor(build, shape or ())


def _fixed_place(build: PositionalBuilder, items: Items, index: SSAValue) -> int | None:
    place = None if shape_of(index) else build.evaluator.value_of(index)
    return (
        int(place)
        if place is not None and isinstance(items.count, int) and 0 <= place < items.count
        else None
    )


def items_at(
    build: PositionalBuilder, items: Items, indices: SSAValue, shape: Sequence[Length] | None
) -> SSAValue:
    if items.apart and (place := _fixed_place(build, items, indices)) is not None:
        return items.apart[place]
    return build.gather(as_tensor(build, items, shape), [_places(build, indices, items.count)], 0)


def _matching(
    build: PositionalBuilder, items: Items, x: SSAValue, leading: Sequence[Length]
) -> tuple[SSAValue, SSAValue]:
    """The items as one tensor, and x, which has some leading axes and then the shape of an item."""
    own = shape_of(x)[len(leading) :]
    table = items.tensor(build, own)
    shape = [*leading, *shape_of(table)[1:]]
    message = (
        f"the items of a list must have one shape, "
        f"not {format_shape(shape_of(table)[1:])} and {format_shape(own)}"
    )
    if len(shape) != len(shape_of(x)):
        raise Invalid(message)
    if dtype_of(x) != items.dtype:
        raise Invalid(f"a list of {items.dtype} cannot hold {dtype_of(x)}")
    return table, build.fit(x, shape, message)


def resized(build: PositionalBuilder, items: Items, count: Integer) -> Items:
    length = build.evaluator.length(count)
    build.evaluator.require(length, "a list cannot have a negative length")
    if items.apart and length != items.count:
        zeros = build.full(shape_of(items.apart[-1]), 0, items.dtype)
        return listed(build, items, [*items.apart, *[zeros] * as_static(length)][: as_static(length)])
    if items.stacked is None:
        return replace(items, count=length, vectors=UNKNOWN)
    return items.holding(build.named.embed(items.stacked, names_of(items.stacked)[0], 0, length))


def listed(build: PositionalBuilder, like: Items, tensors: Sequence[SSAValue]) -> Items:
    """Stacked, unless their shapes are seen to differ."""
    shapes = [*map(shape_of, tensors)]
    alike = len(set(map(len, shapes))) == 1 and all(
        build.evaluator.likely_equal(lengths[0], n) for lengths in zip(*shapes, strict=True) for n in lengths
    )
    stacked = build.stack(tensors, 0) if alike else None
    return replace(like, count=len(tensors), stacked=stacked, apart=() if alike else tuple(tensors))


def with_items(
    build: PositionalBuilder, items: Items, indices: SSAValue, x: SSAValue, kind: str = "last"
) -> Items:
    if items.grows:
        (last,) = build.evaluator.integers(
            build.reduce("max", indices, range(len(shape_of(indices))), keep=False)
        )
        items = resized(build, items, maximum(build.evaluator.expr(last) + 1, items.count).value)
    differs = items.apart or (items.stacked and shape_of(items.stacked)[1:] != shape_of(x))
    if differs and kind == "last" and (place := _fixed_place(build, items, indices)) is not None:
        table = items.stacked
        apart = (
            [build.named.item(table, names_of(table)[0], i) for i in range(as_static(items.count))]
            if table
            else [*items.apart]
        )
        apart[place] = x
        return listed(build, items, apart)
    table, x = _matching(build, items, x, shape_of(indices))
    along, *rest = names_of(table)
    if is_every_place(build, indices, items.count):
        return items.holding(x if kind == "last" else build.apply("add", table, x))
    own = fresh_names(len(shape_of(indices)), names_of(table))
    places = build.rename(_places(build, indices, items.count), own)
    return items.holding(scatter(build.named, kind, table, build.rename(x, [*own, *rest]), {along: places}))


def is_every_place(build: PositionalBuilder, indices: SSAValue, count: Length) -> bool:
    known = build.evaluator.value_of(indices) if shape_of(indices) == (count,) else None
    return known is not None and known.tolist() == list(range(len(known)))


def pushed(build: PositionalBuilder, items: Items, x: SSAValue) -> Items:
    table = build.concat(_matching(build, items, build.unsqueeze(x, [0]), [1]), 0)
    return items.holding(table, items.vectors | {_vector(build, x)})


def _vector(build: PositionalBuilder, x: SSAValue) -> tuple[Length, ...] | None:
    if dtype_of(x) not in (I32, I64) or shape_of(x) not in [(rank,) for rank in range(MAX_SYMBOLIC)]:
        return None
    lengths = tuple(n for n in build.evaluator.integers(x) if not isinstance(n, SSAValue))
    return lengths if (len(lengths),) == shape_of(x) else None


def popped(build: PositionalBuilder, items: Items, shape: Sequence[Length] | None) -> tuple[Items, SSAValue]:
    build.evaluator.require(items.count - 1, "cannot take an item from an empty list")
    rest, last = build.split(as_tensor(build, items, shape), 0, [items.count - 1, 1])
    vector = next(iter(items.vectors)) if len(items.vectors) == 1 else None
    item = build.squeeze(last, [0]) if vector is None else build.named.cast(build.vector(vector), items.dtype)
    return items.holding(rest, items.vectors), item


def joined(build: PositionalBuilder, items: Items, shape: Sequence[Length] | None) -> list[SSAValue]:
    """The items end to end, and the length of each."""
    if items.apart:
        return [build.concat(items.apart, 0), build.vector([*map(rows_of, items.apart)])]
    count, *item = shape_of(table := as_tensor(build, items, shape))
    if not item:
        raise Invalid("scalars cannot be joined")
    return [
        build.reshape(table, [count * item[0], *item[1:]]),
        build.expand(build.evaluator.tensor(item[0]), [count]),
    ]
