"""The builder of the ops that NumPy-like formats share, on axes that are identified by position.

A *dynamic* dimension follows from the inputs' shapes, so it is *known at entry*, and a model can be
*specialized* on it: imported again for its value. A *data-dependent*, or *measured*, one is read from a
tensor in mid-call. `evaluator.require(n, message)` requires that n is at least 0.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.functions import NAME
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, maximum, minimum, product
from ngraph.dialects.symbolic.lengths import names as names_in
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, TensorType, type_of
from ngraph.frontends.positional.partial_evaluator import PartialEvaluator
from ngraph.frontends.positional.reshaping import resolve_shape, shortest_match
from ngraph.frontends.positional.shapes import (
    Integer,
    Invalid,
    as_static,
    format_shape,
    fresh_axes,
    fresh_names,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional.slicing import resolve_slice
from ngraph.support.dtypes import I64, NAMES, STORAGE_DTYPES, U8, U64, Array, DType, kind_of

MAX_MEASURED_PARTS = 3
"""The most data-dependent dimensions in a concat's length.

A longer sum gets a symbol of its own, since buffer sizes are products of such sums and would grow too long.
"""


class PositionalBuilder:
    """A builder of axes-level ops that follow NumPy's rules for broadcasting and for axis positions."""

    def __init__(self, entry: Block, min_length: int = 1, prefix: str = "measured") -> None:
        """Prepare to append ops to `entry`, a function's body.

        `min_length` is the shortest that a dynamic dimension is assumed to be. The names of data-dependent
        dimensions start with `prefix`.
        """
        self.named = AxesBuilder(entry.add_op)
        """The builder beneath this one, which matches axes by name."""
        self.evaluator = PartialEvaluator(self.named, entry, min_length, prefix)
        self.weights: dict[str, Array] = {}
        """The array behind each weight's key. Arrays are told apart by identity, and not by contents."""
        self._inline_parameters: dict[str, tuple[TensorType, bytes]] = {}
        """The type and contents of each named inline constant, to tell apart two that ask for one name."""

    # Constants.

    def constant(
        self, values: Array, key: str, is_parameter: bool = False, is_named: bool = False
    ) -> SSAValue:
        """Return an array as an inline constant if it is small, and otherwise as a weight named `key`.

        An inline constant keeps its name if `is_named`, or if it is a parameter that can be trained. Primes
        are added to a key that is taken.
        """
        if values.dtype not in NAMES:
            raise Invalid(f"the element type {values.dtype} is not supported")
        if values.dtype in STORAGE_DTYPES:  # A storage type, such as an 8-bit float, is held as its bytes.
            return self.named.bitcast(self.constant(values.view(U8), key), values.dtype)
        type = TensorType.of(fresh_axes(values.shape), values.dtype)
        if values.size <= axes.INLINE_ELEMENTS:
            op = axes.ConstantOp.of(values, type)
            value = self.named.insert(op)
            if is_named or (is_parameter and kind_of(values.dtype) == "f"):
                content = type, values.tobytes()
                while key in self.weights or self._inline_parameters.setdefault(key, content) != content:
                    key += "'"
                op.attributes[NAME] = StringAttr(key)
        else:
            while self.weights.get(key, values) is not values or key in self._inline_parameters:
                key += "'"
            self.weights[key] = values
            value = self.named.make(axes.WeightOp, [], type, key=StringAttr(key))
        self.evaluator.record(value, values)
        return value

    def full(self, shape: Sequence[Length], value: float, dtype: DType) -> SSAValue:
        if dtype in STORAGE_DTYPES:
            byte = np.array(value, dtype).view(U8).item()
            return self.named.bitcast(self.full(shape, byte, U8), dtype)
        return self.named.insert(axes.ConstantOp.of(value, TensorType.of(fresh_axes(shape), dtype)))

    def arange(self, count: Length, dtype: DType) -> SSAValue:
        return self.named.iota(Axis("d0", count), dtype)

    def vector(self, numbers: Sequence[Integer]) -> SSAValue:
        """Return some integers as an i64 vector."""
        if all(isinstance(n, int) for n in numbers):
            return self.constant(np.array(numbers, I64), "shape")
        return self.stack([self.evaluator.tensor(n) for n in numbers], 0)

    # Axis names and lengths.

    def rename(self, x: SSAValue, names: Sequence[str]) -> SSAValue:
        """Give all of x's axes new names, in order."""
        return self.named.rename(x, dict(zip(names_of(x), names, strict=True)))

    def axes_at(self, x: SSAValue, positions: Sequence[int]) -> list[str]:
        """Return the names of x's axes at some positions, which may be negative."""
        names = names_of(x)
        return [names[normalize_axis(axis, len(names))] for axis in positions]

    def distinct_axes_at(self, x: SSAValue, positions: Sequence[int]) -> list[str]:
        """Return the names that `axes_at` does, but refuse an axis that is listed twice."""
        names = self.axes_at(x, positions)
        if len(set(names)) != len(names):
            raise Invalid(f"the axes {list(positions)} repeat one")
        return names

    def fit(self, x: SSAValue, shape: Sequence[Length], message: str = "") -> SSAValue:
        """Require that x has a shape, and return it with exactly those expressions in its type."""
        if tuple(shape) == shape_of(x):
            return x
        message = message or f"expected the shape {format_shape(shape)}, not {format_shape(shape_of(x))}"
        if len(shape) != len(shape_of(x)):
            raise Invalid(message)
        for (name, length), wanted in zip(type_of(x).data.axes, shape, strict=True):
            if length != wanted:
                self.evaluator.require_equal(length, wanted, message)
                x = self.named.split(x, name, {name: wanted})  # A split into one part changes only the type.
        return x

    # Broadcasting and elementwise ops.

    def broadcast_shapes(self, shapes: Sequence[Sequence[Length]]) -> list[Length]:
        """Return the shape that some shapes broadcast to, and require that they do."""
        rank = max(map(len, shapes))
        result: list[Length] = []
        for axis in range(-rank, 0):
            lengths = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
            length, *others = dict.fromkeys(lengths or [1])
            for other in others:
                message = f"the shapes {' and '.join(map(format_shape, shapes))} do not broadcast"
                length = self._broadcast_lengths(length, other, message)
            result.append(length)
        return result

    def _broadcast_lengths(self, a: Length, b: Length, message: str) -> Length:
        """Return the length that two different expressions broadcast to. Neither is the constant 1."""
        evaluator = self.evaluator
        if evaluator.is_known_at_entry(a, b):
            # Assume that a dynamic dimension does not stretch. A call in which it does is specialized.
            if axes.Requirement.equal(a, b, message).is_refuted:
                # They are never equal, so one must be 1. `as_static` asks to specialize on a dynamic one.
                as_static(a)
                as_static(b)
            return evaluator.require_equal(a, b, message)

        # A data-dependent dimension cannot be specialized on, so all three cases are allowed for.
        # Each of these is 0 if its case holds, and negative otherwise.
        are_equal = minimum(a - b, b - a)
        a_is_one = minimum(a - 1, 1 - a)
        b_is_one = minimum(b - 1, 1 - b)
        evaluator.require(maximum(are_equal, maximum(a_is_one, b_is_one)), message)
        # A constant here is not 1, so it is the result whether or not the other length stretches.
        if isinstance(a, int):
            return a
        if isinstance(b, int):
            return b
        a_stretches = evaluator.expr(evaluator.tensor(a)) == 1
        # `force_measure` gives the result a symbol of its own, instead of a long expression in a and b.
        return where(a_stretches, b, a).to_length(force_measure=True)

    def _align(self, x: SSAValue, lengths: Mapping[str, Length], trailing: Sequence[str] = ()) -> SSAValue:
        """Prepare x to broadcast by name to `lengths`, followed by the `trailing` axes, which do not stretch.

        Its axes take the last of those names. An axis of length 1 that must stretch is dropped. `lengths`
        must come from `broadcast_shapes`, which has required that x's lengths broadcast to them.
        """
        names = [*lengths, *trailing]
        new_names = dict(zip(names_of(x), names[len(names) - len(names_of(x)) :], strict=True))
        # A bias is often given axes of length 1 only so that they stretch, and is simply read without them.
        if isinstance(x.owner, axes.BroadcastOp) and x.owner.needs_no_check:
            added = [axis for axis in type_of(x).data.axes if axis.name not in x.owner.source.names]
            if all(length == 1 != lengths.get(new_names[name], 1) for name, length in added):
                kept = [name for name in names_of(x) if name in x.owner.source.names]
                x = self.named.reorder(x.owner.x, kept)
        x = self.rename(x, [new_names[name] for name in names_of(x)])
        for name, length in type_of(x).data.axes:
            wanted = lengths.get(name, length)
            if wanted == length:
                continue
            if length == 1:
                x = self.named.split(x, name, {})  # A split into no parts drops the axis.
            elif isinstance(length, int) or self.evaluator.is_known_at_entry(length, wanted):
                # The two were required to be equal, so only the expression in the type changes.
                x = self.named.split(x, name, {name: wanted})
            else:
                # Only the call can tell whether the axis stretches. If it does, its length is 1 and this
                # step is 0, so the slice repeats the one element.
                step = minimum(maximum(length - 1, 0), 1)
                x = self.named.slice(x, name, 0, wanted, step)
        return x

    def apply(self, function: str, *operands: SSAValue | float) -> SSAValue:
        """Insert an elementwise op. Its result has the axis names of the operand with the highest rank."""
        tensors = [x for x in operands if isinstance(x, SSAValue)]
        names = max(map(names_of, tensors), key=len)
        shape = self.broadcast_shapes([shape_of(x) for x in tensors])
        lengths = dict(zip(names, shape, strict=True))
        aligned = [self._align(x, lengths) if isinstance(x, SSAValue) else x for x in operands]
        return self.named.apply(function, *aligned, order=list(lengths))

    def expr(self, x: SSAValue) -> Expr:
        """Wrap a value so that Python's operators build ops on it, which broadcast as in NumPy."""
        return Expr(x, self.named, self.apply)

    def expand(self, x: SSAValue, wanted: Sequence[Integer]) -> SSAValue:
        """Broadcast x against a shape. Where the shape has a 1, x keeps its own length."""
        shape = self.broadcast_shapes([shape_of(x), [self.evaluator.length(n) for n in wanted]])
        new_names = fresh_names(len(shape) - len(names_of(x)), names_of(x))
        lengths = dict(zip([*new_names, *names_of(x)], shape, strict=True))
        return self.named.broadcast(self._align(x, lengths), lengths)

    def fit_to_broadcast(self, x: SSAValue, target: SSAValue) -> SSAValue:
        """Require that x broadcasts to the target's shape. Return it with each length the target's, or 1."""
        shape = shape_of(x)
        target_shape = shape_of(target)
        message = f"the shape {format_shape(shape)} does not broadcast to {format_shape(target_shape)}"
        if len(shape) > len(target_shape):
            raise Invalid(message)
        trailing = target_shape[len(target_shape) - len(shape) :]
        for length, wanted in zip(self.broadcast_shapes([shape, trailing]), trailing, strict=True):
            self.evaluator.require_equal(length, wanted, message)
        fitted = [1 if length == 1 else wanted for length, wanted in zip(shape, trailing, strict=True)]
        return self.fit(self.expand(x, fitted), fitted)

    # Views and data movement.

    def transpose(self, x: SSAValue, order: Sequence[int]) -> SSAValue:
        names = self.axes_at(x, order)
        if sorted(names) != sorted(names_of(x)):
            raise Invalid(f"{list(order)} is not a permutation of {len(names_of(x))} axes")
        return self.named.reorder(x, names)

    def unsqueeze(self, x: SSAValue, positions: Sequence[int]) -> SSAValue:
        """Insert axes of length 1, which have the given positions in the result."""
        rank = len(names_of(x)) + len(positions)
        inserted = sorted({normalize_axis(axis, rank) for axis in positions})
        if len(inserted) != len(positions):
            raise Invalid(f"the axes {list(positions)} repeat one")
        result_axes = list(type_of(x).data.axes)
        for position, name in zip(inserted, fresh_names(len(inserted), names_of(x)), strict=True):
            result_axes.insert(position, Axis(name, 1))
        return self.named.broadcast(x, dict(result_axes))

    def squeeze(self, x: SSAValue, positions: Sequence[int]) -> SSAValue:
        """Drop some axes, which must have length 1."""
        for name in dict.fromkeys(self.axes_at(x, positions)):
            length = type_of(x).lengths[name]
            self.evaluator.require_equal(length, 1, f"cannot drop an axis whose length is {length}")
            x = self.named.split(x, name, {})
        return x

    def move_axis(self, x: SSAValue, source: int, destination: int) -> SSAValue:
        rank = len(names_of(x))
        destination = normalize_axis(destination, rank)
        order = list(range(rank))
        moved = order.pop(normalize_axis(source, rank))
        order.insert(destination, moved)
        return self.transpose(x, order)

    def split(self, x: SSAValue, axis: int, sizes: Sequence[Integer]) -> list[SSAValue]:
        """Cut an axis into consecutive slices, whose sizes must add up to its length."""
        (name,) = self.axes_at(x, [axis])
        total = type_of(x).lengths[name]
        lengths = [self.evaluator.length(size) for size in sizes]
        message = f"cannot split a length of {total} into {len(lengths)} parts of {format_shape(sizes)}"
        for length in lengths:
            self.evaluator.require(length, message)
        self.evaluator.require_equal(total, sum(lengths), message)
        parts = []
        start: Length = 0
        for length in lengths:
            parts.append(self.named.slice(x, name, start, length))
            start += length
        return parts

    def unstack(self, x: SSAValue, axis: int, count: int) -> list[SSAValue]:
        """Return the slices of x along an axis, without that axis, whose length must be `count`."""
        return [self.squeeze(part, [axis]) for part in self.split(x, axis, [1] * count)]

    def stack(self, operands: Sequence[SSAValue], axis: int) -> SSAValue:
        return self.concat([self.unsqueeze(x, [axis]) for x in operands], axis)

    def reshape(self, x: SSAValue, shape: Sequence[Integer]) -> SSAValue:
        """Reshape x by merging each run of axes that changes and then splitting it. One length may be -1."""
        old = list(type_of(x).data.axes)
        new = resolve_shape(self.evaluator, shape_of(x), shape)
        if len(new) > len(old) and new == [*shape_of(x), *[1] * (len(new) - len(old))]:
            return self.unsqueeze(x, range(len(old), len(new)))
        # This is enough names for a merged axis in each run, and for each new axis.
        fresh = iter(fresh_names(2 * len(new) + len(old) + 1, names_of(x)))
        result_names: list[str] = []
        while old or new:
            old_count, new_count = shortest_match([axis.length for axis in old], new)
            run = [axis.name for axis in old[:old_count]]
            merged = run[0] if old_count == 1 else next(fresh)
            x = self.named.merge(x, run, merged)

            part_lengths = new[:new_count]
            part_names = [merged] if new_count == 1 else [next(fresh) for _ in part_lengths]
            if part_lengths != [type_of(x).lengths[merged]]:
                x = self.named.split(x, merged, dict(zip(part_names, part_lengths, strict=True)))
            result_names += part_names
            old = old[old_count:]
            new = new[new_count:]
        return self.named.reorder(x, result_names)

    def slice(self, x: SSAValue, axis: int, start: Integer, end: Integer, step: Integer = 1) -> SSAValue:
        """Take `[start:end:step]` along an axis, by the rules of `resolve_slice`."""
        (name,) = self.axes_at(x, [axis])
        first, count, stride = resolve_slice(self.evaluator, type_of(x).lengths[name], start, end, step)
        return self.named.slice(x, name, first, count, stride)

    def concat(self, operands: Sequence[SSAValue], axis: int) -> SSAValue:
        names = names_of(operands[0])
        distinct_shapes = dict.fromkeys(format_shape(shape_of(x)) for x in operands)
        message = f"cannot join the shapes {' and '.join(distinct_shapes)}"
        if any(len(names_of(x)) != len(names) for x in operands):
            raise Invalid(message)
        axis = normalize_axis(axis, len(names))

        # The other axes must agree, and each takes the simplest of the operands' expressions.
        shape = list(shape_of(operands[0]))
        for x in operands:
            for position, length in enumerate(shape_of(x)):
                if position != axis:
                    shape[position] = self.evaluator.require_equal(shape[position], length, message)

        def fit_with_length(x: SSAValue, length: Length) -> SSAValue:
            return self.fit(x, [*shape[:axis], length, *shape[axis + 1 :]])

        pieces = [self.rename(fit_with_length(x, shape_of(x)[axis]), names) for x in operands]
        y = self.named.concat(pieces, names[axis])
        total = shape_of(y)[axis]
        if len(names_in(total) & self.evaluator.measured) > MAX_MEASURED_PARTS:
            return fit_with_length(y, self.evaluator.length(total, force_measure=True))
        return y

    def gather(self, table: SSAValue, indices: Sequence[SSAValue], first: int, batch: int = 0) -> SSAValue:
        """Index consecutive axes of a table, from position `first`, with one index tensor for each.

        The indices all have one shape. Their leading `batch` axes are the table's, and their other axes take
        the place of the indexed ones in the result.
        """
        names = names_of(table)
        end = first + len(indices)
        index_names = fresh_names(len(names_of(indices[0])) - batch, names)
        renamed = [self.rename(index, [*names[:batch], *index_names]) for index in indices]
        order = [*names[:first], *index_names, *names[end:]]
        return self.named.make(axes.GatherOp, [table, *renamed], order, along=NamesAttr(names[first:end]))

    # Reductions and contractions.

    def reduce(self, kind: str, x: SSAValue, positions: Sequence[int], keep: bool) -> SSAValue:
        """Reduce some axes by "sum", "prod", "max", "min" or "mean". With `keep` they stay, with length 1."""
        over = list(dict.fromkeys(self.axes_at(x, positions)))
        result = self._mean(x, over) if kind == "mean" else self.named.reduce(kind, x, over)
        if not keep:
            return result
        return self.named.broadcast(result, type_of(x).lengths | dict.fromkeys(over, 1))

    def _mean(self, x: SSAValue, over: Sequence[str]) -> SSAValue:
        """Take a mean. Integers are summed in 64 bits, and the mean of no integers is 0."""
        named = self.named
        dtype = type_of(x).dtype
        if kind_of(dtype) not in "iu":
            return named.mean(x, over)
        wide = I64 if kind_of(dtype) == "i" else U64
        total = named.expr(named.reduce("sum", named.cast(x, wide), over))
        count = maximum(product(type_of(x).lengths[name] for name in over), 1)
        return (total / named.length(count, wide)).cast(dtype).value

    def matmul(self, a: SSAValue, b: SSAValue) -> SSAValue:
        """Multiply as NumPy's `matmul` does: batch axes broadcast, and either operand may be a vector."""
        operands, result_axes = self._matmul_operands(a, b)
        return self.named.make(axes.DotOp, operands, result_axes, over=NamesAttr(("K",)))

    def attention(
        self,
        scores: SSAValue,
        values: SSAValue,
        lowest: Length | None = None,
        highest: Length | None = None,
        is_safe: bool = False,
        factors: SSAValue | None = None,
    ) -> SSAValue:
        """Return `matmul(softmax(scores) * factors, values)`. Query i sees key j if `j - i` is in bounds."""
        if factors is not None:
            (factors, _), _ = self._matmul_operands(factors, values)
        (scores, values), result_axes = self._matmul_operands(scores, values)
        y = self.named.attention(scores, values, "K", axes.Band("M", lowest, highest), is_safe, factors)
        return self.named.reorder(y, result_axes)

    def _matmul_operands(self, a: SSAValue, b: SSAValue) -> tuple[list[SSAValue], list[str]]:
        """Name the axes of a matrix product's operands [..., M, K] and [..., K, N], and list its result's."""
        a_shape = shape_of(a)
        b_shape = shape_of(b)
        if not (a_shape and b_shape):
            raise Invalid("cannot multiply by a scalar")
        rows = ["M"] if len(a_shape) > 1 else []
        columns = ["N"] if len(b_shape) > 1 else []
        b_depth_axis = max(len(b_shape) - 2, 0)

        message = f"cannot multiply the shapes {format_shape(a_shape)} and {format_shape(b_shape)}"
        depth = self.evaluator.require_equal(a_shape[-1], b_shape[b_depth_axis], message)
        a = self.fit(a, [*a_shape[:-1], depth])
        b = self.fit(b, [*b_shape[:b_depth_axis], depth, *b_shape[b_depth_axis + 1 :]])
        batch = fresh_axes(self.broadcast_shapes([a_shape[:-2], b_shape[:-2]]))
        operands = [self._align(a, batch, [*rows, "K"]), self._align(b, batch, ["K", *columns])]
        return operands, [*batch, *rows, *columns]
