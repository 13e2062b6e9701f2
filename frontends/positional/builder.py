"""The ops that NumPy-like formats share, on axes that are known by position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.functions import NAME
from ngraph.dialects.symbolic.lengths import Length, maximum, minimum, product
from ngraph.dialects.symbolic.lengths import names as names_in
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, TensorType, Window, type_of
from ngraph.frontends.positional.partial_evaluator import PartialEvaluator
from ngraph.frontends.positional.reshaping import completed, shortest_match
from ngraph.frontends.positional.shapes import (
    Integer,
    Invalid,
    fixed,
    fresh_axes,
    fresh_names,
    names_of,
    position,
    shape_of,
    shown,
)
from ngraph.support.dtypes import CODED, I64, NAMES, U8, U64, Array, DType, kind_of

FAR = 2**60
"""Beyond any length, and small enough to add to one."""
MAX_MEASURED_PARTS = 3
"""A sum of more gets a symbol of its own, since sizes are products of such sums."""


def spatial_names(rank: int) -> list[tuple[str, str]]:
    """Of each spatial axis and of its window's taps."""
    usual = list(zip("DHW", "TRS", strict=True))
    return [(f"X{i}", f"T{i}") for i in range(rank - 3)] + usual[max(3 - rank, 0) :]


class PositionalBuilder:
    def __init__(self, entry: Block, least: int = 1, prefix: str = "measured") -> None:
        """It appends to a function's body. `least` is the shortest that a free length usually is.

        The names of the lengths that it measures start with `prefix`.
        """
        self.named = AxesBuilder(entry.add_op)
        self.evaluator = PartialEvaluator(self.named, entry, least, prefix)
        self.weights: dict[str, Array] = {}
        self._inline: dict[str, tuple[TensorType, bytes]] = {}
        """Named constants. Two bodies may each have their own of one name."""

    # Constants.

    def constant(self, values: Array, key: str, is_parameter: bool = False) -> SSAValue:
        """Inline if it is small, else a weight under `key`. An inline parameter is named, for training."""
        if values.dtype not in NAMES:
            raise Invalid(f"the element type {values.dtype} is not supported")
        if values.dtype in CODED:
            return self.named.bitcast(self.constant(values.view(U8), key), values.dtype)
        type = TensorType.of(fresh_axes(values.shape), values.dtype)
        if values.size <= axes.INLINE_ELEMENTS:
            value = self.named.insert(op := axes.ConstantOp.of(values, type))
            if is_parameter and kind_of(values.dtype) == "f":
                content = type, values.tobytes()
                while key in self.weights or self._inline.setdefault(key, content) != content:
                    key += "'"
                op.attributes[NAME] = StringAttr(key)
        else:
            while self.weights.get(key, values) is not values or key in self._inline:
                key += "'"
            self.weights[key] = values
            value = self.named.make(axes.WeightOp, [], type, key=StringAttr(key))
        self.evaluator.tell(value, values)
        return value

    def full(self, shape: Sequence[Length], value: float, dtype: DType) -> SSAValue:
        if dtype in CODED:
            return self.named.bitcast(self.full(shape, np.array(value, dtype).view(U8).item(), U8), dtype)
        return self.named.insert(axes.ConstantOp.of(value, TensorType.of(fresh_axes(shape), dtype)))

    def arange(self, count: Length, dtype: DType) -> SSAValue:
        return self.named.iota(Axis("d0", count), dtype)

    def vector(self, numbers: Sequence[Integer]) -> SSAValue:
        """Of i64."""
        if len(whole := [n for n in numbers if isinstance(n, int)]) == len(numbers):
            return self.constant(np.array(whole, I64), "shape")
        return self.stack([*map(self.evaluator.tensor, numbers)], 0)

    # Names.

    def rename(self, x: SSAValue, names: Sequence[str]) -> SSAValue:
        return self.named.rename(x, dict(zip(names_of(x), names, strict=True)))

    def axes_at(self, x: SSAValue, positions: Sequence[int]) -> list[str]:
        return [names_of(x)[position(axis, len(names_of(x)))] for axis in positions]

    def distinct_axes_at(self, x: SSAValue, positions: Sequence[int]) -> list[str]:
        names = self.axes_at(x, positions)
        if len(set(names)) != len(names):
            raise Invalid(f"the axes {list(positions)} repeat one")
        return names

    def fit(self, x: SSAValue, shape: Sequence[Length], message: str = "") -> SSAValue:
        """x, which must have this shape, with its lengths spelled so."""
        if tuple(shape) == shape_of(x):
            return x
        message = message or f"expected the shape {shown(shape)}, not {shown(shape_of(x))}"
        if len(shape) != len(shape_of(x)):
            raise Invalid(message)
        for (name, length), wanted in zip(type_of(x).data.axes, shape, strict=True):
            if length != wanted:
                self.evaluator.same(length, wanted, message)
                x = self.named.split(x, name, {name: wanted})
        return x

    def _stretch(self, x: SSAValue, lengths: Mapping[str, Length], keep: Sequence[str] = ()) -> SSAValue:
        """Name x's axes after the last of `lengths` and `keep`, and drop those that must stretch."""
        names = [*lengths, *keep]
        x = self.rename(x, names[len(names) - len(names_of(x)) :])
        for name, length in type_of(x).data.axes:
            if (wanted := lengths.get(name, length)) == length:
                continue
            if isinstance(length, int) or self.evaluator.is_free(length, wanted):
                x = self.named.split(x, name, {} if length == 1 else {name: wanted})
            else:  # Only the call can tell whether it stretches.
                x = self.named.slice(x, name, 0, wanted, minimum(maximum(length - 1, 0), 1))
        return x

    # Elementwise.

    def broadcast_shapes(self, shapes: Sequence[Sequence[Length]]) -> list[Length]:
        result: list[Length] = []
        for back in range(max(map(len, shapes)), 0, -1):
            found = dict.fromkeys(s[-back] for s in shapes if len(s) >= back and s[-back] != 1)
            length, *others = found or [1]
            for other in others:
                length = self._common(
                    length, other, f"the shapes {' and '.join(map(shown, shapes))} do not broadcast"
                )
            result.append(length)
        return result

    def _common(self, a: Length, b: Length, message: str) -> Length:
        """A free length is taken not to stretch. A call in which one does gets a program of its own."""
        known = self.evaluator
        if known.is_free(a, b):
            if axes.Requirement.equal(a, b, message).is_refuted:  # One of them must be 1.
                fixed(a), fixed(b)
            return known.same(a, b, message)
        known.require(
            maximum(minimum(a - b, b - a), maximum(minimum(a - 1, 1 - a), minimum(b - 1, 1 - b))), message
        )
        if isinstance(a, int) or isinstance(b, int):
            return a if isinstance(a, int) else b
        return known.length(
            known.compute("where", known.compute("equal", known.tensor(a), 1), b, a), anew=True
        )

    def apply(self, function: str, *operands: SSAValue | float) -> SSAValue:
        tensors = [x for x in operands if isinstance(x, SSAValue)]
        widest = max(tensors, key=lambda x: len(names_of(x)))
        lengths = dict(zip(names_of(widest), self.broadcast_shapes([*map(shape_of, tensors)]), strict=True))
        stretched = [self._stretch(x, lengths) if isinstance(x, SSAValue) else x for x in operands]
        return self.named.apply(function, *stretched, order=list(lengths))

    def expr(self, x: SSAValue) -> Expr:
        """Wrap a value so that Python's operators build ops on it, which broadcast as in NumPy."""
        return Expr(x, self.named, self.apply)

    def expand(self, x: SSAValue, wanted: Sequence[Integer]) -> SSAValue:
        shape = self.broadcast_shapes([shape_of(x), [*map(self.evaluator.length, wanted)]])
        names = [*fresh_names(len(shape) - len(names_of(x)), names_of(x)), *names_of(x)]
        lengths = dict(zip(names, shape, strict=True))
        return self.named.broadcast(self._stretch(x, lengths), lengths)

    def onto(self, x: SSAValue, target: SSAValue) -> SSAValue:
        """x with the target's lengths, or 1, since it must broadcast to that shape and leave it as it is."""
        shape, own = shape_of(target), shape_of(x)
        message = f"the shape {shown(own)} does not broadcast to {shown(shape)}"
        if len(own) > len(shape):
            raise Invalid(message)
        last = shape[len(shape) - len(own) :]
        for length, wanted in zip(self.broadcast_shapes([own, last]), last, strict=True):
            self.evaluator.same(length, wanted, message)
        return self.fit(
            self.expand(x, ends := [1 if n == 1 else m for n, m in zip(own, last, strict=True)]), ends
        )

    # Views.

    def transpose(self, x: SSAValue, order: Sequence[int]) -> SSAValue:
        names = self.axes_at(x, order)
        if sorted(names) != sorted(names_of(x)):
            raise Invalid(f"{list(order)} is not a permutation of {len(names_of(x))} axes")
        return self.named.reorder(x, names)

    def unsqueeze(self, x: SSAValue, positions: Sequence[int]) -> SSAValue:
        """`positions` are those of the new axes in the result."""
        rank = len(names_of(x)) + len(positions)
        new = {position(axis, rank) for axis in positions}
        if len(new) != len(positions):
            raise Invalid(f"the axes {list(positions)} repeat one")
        kept, fresh = iter(type_of(x).data.axes), iter(fresh_names(len(new), names_of(x)))
        return self.named.broadcast(
            x, dict(Axis(next(fresh), 1) if i in new else next(kept) for i in range(rank))
        )

    def squeeze(self, x: SSAValue, positions: Sequence[int]) -> SSAValue:
        for name in dict.fromkeys(self.axes_at(x, positions)):
            self.evaluator.same(
                length := type_of(x).lengths[name], 1, f"cannot drop an axis whose length is {length}"
            )
            x = self.named.split(x, name, {})
        return x

    def move_axis(self, x: SSAValue, source: int, destination: int) -> SSAValue:
        order = list(range(rank := len(names_of(x))))
        order.insert(position(destination, rank), order.pop(position(source, rank)))
        return self.transpose(x, order)

    def split(self, x: SSAValue, axis: int, sizes: Sequence[Integer]) -> list[SSAValue]:
        (name,), parts = self.axes_at(x, [axis]), [*map(self.evaluator.length, sizes)]
        message = (
            f"cannot split a length of {type_of(x).lengths[name]} into {len(parts)} parts of {shown(sizes)}"
        )
        for length in parts:
            self.evaluator.require(length, message)
        self.evaluator.same(type_of(x).lengths[name], sum(parts), message)
        starts = accumulate(parts, initial=0)
        return [self.named.slice(x, name, start, n) for start, n in zip(starts, parts, strict=False)]

    def unstack(self, x: SSAValue, axis: int, count: int) -> list[SSAValue]:
        """The slices along an axis, which must be so long."""
        return [self.squeeze(part, [axis]) for part in self.split(x, axis, [1] * count)]

    def stack(self, operands: Sequence[SSAValue], axis: int) -> SSAValue:
        return self.concat([self.unsqueeze(x, [axis]) for x in operands], axis)

    def reshape(self, x: SSAValue, shape: Sequence[Integer]) -> SSAValue:
        """One length may be -1. Each run of axes that changes is merged and split again."""
        old, new = list(type_of(x).data.axes), completed(self.evaluator, shape_of(x), shape)
        names: list[str] = []
        fresh = iter(fresh_names(2 * len(new) + len(old) + 1, names_of(x)))
        while old or new:
            take, give = shortest_match([axis.length for axis in old], new)
            run, parts, old, new = [axis.name for axis in old[:take]], new[:give], old[take:], new[give:]
            whole = run[0] if take == 1 else next(fresh)
            x = self.named.merge(x, run, whole)
            names += (made := [whole] if give == 1 else [next(fresh) for _ in parts])
            if [type_of(x).lengths[whole]] != parts:
                x = self.named.split(x, whole, dict(zip(made, parts, strict=True)))
        return self.named.reorder(x, names)

    def slice(self, x: SSAValue, axis: int, start: Integer, end: Integer, step: Integer = 1) -> SSAValue:
        """As in Python, except that a start before the first element is the first, even going backwards."""
        known, f, (name,) = self.evaluator, self.evaluator.compute, self.axes_at(x, [axis])
        length = type_of(x).lengths[name]
        start, end, step = (
            n if not isinstance(n, int | SSAValue) else f("max", f("min", n, FAR), -FAR)
            for n in (start, end, step)
        )
        start, end = (f("where", f("less", n, 0), f("add", n, length), n) for n in (start, end))
        backwards, size = f("less", step, 0), f("abs", step)
        start = f("min", f("max", start, 0), f("sub", length, backwards))
        end = f("min", f("max", end, f("neg", backwards)), f("sub", length, backwards))
        distance = f("max", f("where", backwards, f("sub", start, end), f("sub", end, start)), 0)
        stride = known.length(f("min", size, f("max", distance, 1)) if isinstance(size, SSAValue) else size)
        known.require(stride - 1, "a step cannot be 0")
        count = known.length(f("floor_div", f("add", distance, stride - 1), stride))
        if isinstance(count, int) and count <= 1:
            return self.named.slice(x, name, known.length(start) if count else 0, count)
        return self.named.slice(
            x,
            name,
            known.length(f("max", start, 0) if backwards != 0 else start),
            count,
            stride * (1 - 2 * known.length(backwards)),
        )

    def concat(self, operands: Sequence[SSAValue], axis: int) -> SSAValue:
        names, shape = names_of(operands[0]), list(shape_of(operands[0]))
        message = (
            f"cannot join the shapes {' and '.join(dict.fromkeys(shown(shape_of(x)) for x in operands))}"
        )
        if any(len(names_of(x)) != len(names) for x in operands):
            raise Invalid(message)
        axis = position(axis, len(names))
        for x in operands:
            shape = [
                n if i == axis else self.evaluator.same(n, shape_of(x)[i], message)
                for i, n in enumerate(shape)
            ]
        fitted = (self.fit(x, [*shape[:axis], shape_of(x)[axis], *shape[axis + 1 :]]) for x in operands)
        y = self.named.concat([self.rename(x, names) for x in fitted], names[axis])
        if len(names_in(total := shape_of(y)[axis]) & self.evaluator.measured) > MAX_MEASURED_PARTS:
            return self.fit(y, [*shape[:axis], self.evaluator.length(total, anew=True), *shape[axis + 1 :]])
        return y

    def gather(self, table: SSAValue, indices: Sequence[SSAValue], first: int, batch: int = 0) -> SSAValue:
        """Index consecutive axes from `first`. The indices' leading `batch` axes are the table's."""
        names = names_of(table)
        own = fresh_names(len(names_of(indices[0])) - batch, names)
        along = names[first : first + len(indices)]
        operands = [table, *(self.rename(index, [*names[:batch], *own]) for index in indices)]
        order = [*names[:first], *own, *names[first + len(indices) :]]
        return self.named.make(axes.GatherOp, operands, order, along=NamesAttr(along))

    # Reductions and contractions.

    def reduce(self, kind: str, x: SSAValue, positions: Sequence[int], keep: bool) -> SSAValue:
        """`kind` may also be mean. With `keep`, the axes stay, with length 1."""
        over = list(dict.fromkeys(self.axes_at(x, positions)))
        result = self._mean(x, over) if kind == "mean" else self.named.reduce(kind, x, over)
        return self.named.broadcast(result, type_of(x).lengths | dict.fromkeys(over, 1)) if keep else result

    def _mean(self, x: SSAValue, over: Sequence[str]) -> SSAValue:
        """Take a mean. Integers are summed in 64 bits, and the mean of none is 0."""
        named, dtype = self.named, type_of(x).dtype
        if kind_of(dtype) not in "iu":
            return named.mean(x, over)
        wide = I64 if kind_of(dtype) == "i" else U64
        total = named.reduce("sum", named.cast(x, wide), over)
        count = maximum(product(type_of(x).lengths[name] for name in over), 1)
        return named.cast(named.apply("div", total, named.length(count, wide)), dtype)

    def matmul(self, a: SSAValue, b: SSAValue) -> SSAValue:
        if not (names_of(a) and names_of(b)):
            raise Invalid("cannot multiply by a scalar")
        rows, columns = (["M"] if len(names_of(a)) > 1 else []), (["N"] if len(names_of(b)) > 1 else [])
        message = f"cannot multiply the shapes {shown(shape_of(a))} and {shown(shape_of(b))}"
        depth = self.evaluator.same(shape_of(a)[-1], shape_of(b)[-1 - len(columns)], message)
        a = self.fit(a, [*shape_of(a)[:-1], depth])
        b = self.fit(b, [*shape_of(b)[:-2], depth, *shape_of(b)[len(names_of(b)) - len(columns) :]])
        batch = fresh_axes(self.broadcast_shapes([shape_of(a)[:-2], shape_of(b)[:-2]]))
        operands = [self._stretch(a, batch, [*rows, "K"]), self._stretch(b, batch, ["K", *columns])]
        return self.named.make(axes.DotOp, operands, [*batch, *rows, *columns], over=NamesAttr(("K",)))

    def channels_first(self, x: SSAValue) -> SSAValue:
        """With the axes called N, C and then by `spatial_names`."""
        if (rank := len(names_of(x)) - 2) < 1:
            raise Invalid(f"takes a batch, channels and spatial axes, but got the shape {shown(shape_of(x))}")
        return self.rename(x, ["N", "C", *(along for along, _ in spatial_names(rank))])

    def conv(self, x: SSAValue, filter: SSAValue, windows: Sequence[Window], groups: int) -> SSAValue:
        """x is `channels_first`; the filter is outputs, inputs in a group, then the windows' axes."""
        filter = self.rename(filter, ["K", "C", *(window.taps.name for window in windows)])
        (outputs, inputs, *_), order = shape_of(filter), ["N", "K", *names_of(x)[2:]]
        message = f"filter {shown(shape_of(filter))} in {groups} groups does not fit {shown(shape_of(x))}"
        if groups < 1 or fixed(outputs % groups):
            raise Invalid(message)
        x = self.fit(x, [shape_of(x)[0], inputs * groups, *shape_of(x)[2:]], message)
        if groups > 1:
            x = self.named.split(x, "C", {"G": groups, "C": inputs})
            filter = self.named.split(filter, "K", {"G": groups, "K": outputs // groups})
            order.insert(1, "G")
        y = self.named.make(
            axes.ConvOp, [x, filter], order, over=NamesAttr(("C",)), windows=axes.WindowsAttr(tuple(windows))
        )
        self._rely_on(y)
        return self.named.merge(y, ["G", "K"] if groups > 1 else ["K"], "C")

    def pool(self, kind: str, x: SSAValue, windows: Sequence[Window]) -> SSAValue:
        return self._rely_on(self.named.pool(kind, x, windows))

    def _rely_on(self, y: SSAValue) -> SSAValue:
        """A window fits at least once."""
        assert isinstance(y.owner, axes.SlidingOp)
        for requirement in y.owner.requirements():
            self.evaluator.rely_on(requirement.slack)
        return y
