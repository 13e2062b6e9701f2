"""Building axes-level IR from formats that know axes by position, as NumPy does.

Every value keeps its axes in positional order. Names are minted as needed, and renames, which cost
nothing, line them up for each op.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.functions import NAME
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, Window, type_of
from ngraph.support.dtypes import NAMES, Array, DType, kind_of
from ngraph.support.errors import NeedsFixedLengths
from ngraph.support.lengths import Length, exact_quotient, product, symbols

MAX_EVALUATED = 2**24
"""Elements in a constant that importing needs the values of, such as a shape."""


class Invalid(VerifyException):
    """What is wrong with the op being imported. The importer adds its place."""


def shape_of(x: SSAValue) -> tuple[Length, ...]:
    return type_of(x).shape


def names_of(x: SSAValue) -> tuple[str, ...]:
    return type_of(x).names


def dtype_of(x: SSAValue) -> DType:
    return type_of(x).dtype


def fixed(length: Length) -> int:
    if not isinstance(length, int):
        raise NeedsFixedLengths(f"it needs to know the length {length}")
    return length


def check_equal(a: Length, b: Length, complaint: str) -> None:
    if a != b and fixed(a) != fixed(b):
        raise Invalid(complaint)


def position(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def mint(count: int, taken: Collection[str] = ()) -> list[str]:
    return [name for name in (f"d{i}" for i in range(count + len(taken))) if name not in taken][:count]


def _shown(shape: Sequence[Length]) -> str:
    return f"[{', '.join(map(str, shape))}]"


class PositionalBuilder:
    def __init__(self, named: AxesBuilder) -> None:
        self.named = named
        self.weights: dict[str, Array] = {}
        self._known: dict[SSAValue, Array] = {}

    # Constants.

    def constant(self, values: Array, key: str, is_parameter: bool = False) -> SSAValue:
        """Inline if it is small, else a weight under `key`. An inline parameter is named, for training."""
        if values.dtype not in NAMES:
            raise Invalid(f"the element type {values.dtype} is not supported")
        type = TensorType.of(dict(zip(mint(values.ndim), values.shape, strict=True)), values.dtype)
        if values.size <= axes.INLINE_ELEMENTS:
            value = self.named.insert(op := axes.ConstantOp.of(values, type))
            # Exporters store the scalars of formulas as parameters too.
            if is_parameter and values.ndim and kind_of(values.dtype) == "f":
                op.attributes[NAME] = StringAttr(key)
        else:
            while key in self.weights:
                key += "'"
            self.weights[key] = values
            value = self.named.make(axes.WeightOp, [], type, key=StringAttr(key))
        self._known[value] = values
        return value

    def full(self, shape: Sequence[Length], value: float, dtype: DType) -> SSAValue:
        type = TensorType.of(dict(zip(mint(len(shape)), shape, strict=True)), dtype)
        return self.named.insert(axes.ConstantOp.of(value, type))

    def arange(self, count: Length, dtype: DType) -> SSAValue:
        return self.named.iota(Axis("d0", count), dtype)

    def value_of(self, x: SSAValue) -> Array | None:
        """A tensor's elements, by the ops' NumPy meanings, unless they depend on an input's."""
        pending = [x]
        while pending:
            op = pending[-1].owner
            if pending[-1] in self._known:
                pending.pop()
            elif not isinstance(op, axes.AxesOp):
                return None
            elif unknown := [operand for operand in op.operands if operand not in self._known]:
                pending += unknown
            elif free := symbols(op.lengths_used()):
                raise NeedsFixedLengths(f"it needs to know the length {free[0]}")
            elif fixed(op.type.size) > MAX_EVALUATED:
                raise Invalid(f"it needs the values of a constant that is too large, {op.type.brief()}")
            else:
                try:
                    self._known[op.result] = op.evaluate(
                        [self._known[operand] for operand in op.operands], {}
                    )
                except IndexError as error:
                    raise Invalid(str(error)) from None
        return self._known[x]

    # Names.

    def call(self, x: SSAValue, names: Sequence[str]) -> SSAValue:
        return self.named.rename(x, dict(zip(names_of(x), names, strict=True)))

    def axes_at(self, x: SSAValue, positions: Sequence[int]) -> list[str]:
        return [names_of(x)[position(axis, len(names_of(x)))] for axis in positions]

    def distinct_axes_at(self, x: SSAValue, positions: Sequence[int]) -> list[str]:
        names = self.axes_at(x, positions)
        if len(set(names)) != len(names):
            raise Invalid(f"the axes {list(positions)} repeat one")
        return names

    def _stretch(self, x: SSAValue, lengths: Mapping[str, Length], keep: Sequence[str] = ()) -> SSAValue:
        """Name x's axes after the last of `lengths` and `keep`, and drop those that must stretch."""
        names = [*lengths, *keep]
        x = self.call(x, names[len(names) - len(names_of(x)) :])
        for name, length in type_of(x).data.axes:
            if name in lengths and length != lengths[name]:
                x = self.named.split(x, name, {})
        return x

    # Elementwise.

    @staticmethod
    def broadcast_shapes(shapes: Sequence[Sequence[Length]]) -> list[Length]:
        result: list[Length] = []
        for back in range(max(map(len, shapes)), 0, -1):
            first, *others = [s[-back] for s in shapes if len(s) >= back and s[-back] != 1] or [1]
            for other in others:
                check_equal(first, other, f"the shapes {' and '.join(map(_shown, shapes))} do not broadcast")
            result.append(first)
        return result

    def apply(self, function: str, *operands: SSAValue | float) -> SSAValue:
        tensors = [x for x in operands if isinstance(x, SSAValue)]
        widest = max(tensors, key=lambda x: len(names_of(x)))
        lengths = dict(zip(names_of(widest), self.broadcast_shapes([*map(shape_of, tensors)]), strict=True))
        stretched = [self._stretch(x, lengths) if isinstance(x, SSAValue) else x for x in operands]
        return self.named.apply(function, *stretched, order=list(lengths))

    def expand(self, x: SSAValue, shape: Sequence[Length]) -> SSAValue:
        shape = self.broadcast_shapes([shape_of(x), shape])
        names = [*mint(len(shape) - len(names_of(x)), names_of(x)), *names_of(x)]
        lengths = dict(zip(names, shape, strict=True))
        return self.named.broadcast(self._stretch(x, lengths), lengths)

    def onto(self, x: SSAValue, target: SSAValue) -> SSAValue:
        """x, once it is known to broadcast to the target's shape and leave that as it is."""
        shape = shape_of(target)
        if tuple(self.broadcast_shapes([shape_of(x), shape])) != shape:
            wanted = _shown([*map(fixed, shape)])
            raise Invalid(f"the shape {_shown([*map(fixed, shape_of(x))])} does not broadcast to {wanted}")
        return x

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
        kept, minted = iter(type_of(x).data.axes), iter(mint(len(new), names_of(x)))
        return self.named.broadcast(
            x, dict(Axis(next(minted), 1) if i in new else next(kept) for i in range(rank))
        )

    def reshape(self, x: SSAValue, shape: Sequence[Length]) -> SSAValue:
        """One length may be -1. Each run of axes that changes is merged and split again."""
        old, new = list(type_of(x).data.axes), self._complete(shape, x)
        names: list[str] = []
        minted = iter(mint(2 * len(new) + len(old) + 1, names_of(x)))
        while old or new:
            take, give = self._shortest_match([axis.length for axis in old], new)
            run, parts, old, new = [axis.name for axis in old[:take]], new[:give], old[take:], new[give:]
            whole = run[0] if take == 1 else next(minted)
            x = self.named.merge(x, run, whole)
            names += (made := [whole] if give == 1 else [next(minted) for _ in parts])
            if give != 1:
                x = self.named.split(x, whole, dict(zip(made, parts, strict=True)))
        return self.named.reorder(x, names)

    @staticmethod
    def _complete(shape: Sequence[Length], x: SSAValue) -> list[Length]:
        size, complaint = type_of(x).size, f"cannot reshape {_shown(shape_of(x))} to {_shown(shape)}"
        if any(isinstance(length, int) and length < -1 for length in shape) or list(shape).count(-1) > 1:
            raise Invalid(complaint)
        # An empty axis that stays in its place cancels, just as it does while its length is free.
        kept = {i for i, (old, new) in enumerate(zip(shape_of(x), shape, strict=False)) if old == new == 0}
        whole = product(length for i, length in enumerate(shape_of(x)) if i not in kept)
        known = product(length for i, length in enumerate(shape) if i not in kept and length != -1)
        if -1 in shape and known == 0:
            raise Invalid(complaint)
        rest = exact_quotient(whole, known) if -1 in shape else 1
        if rest is None:
            fixed(size)
            raise Invalid(complaint)
        lengths = [rest if length == -1 else length for length in shape]
        check_equal(size, product(lengths), complaint)
        return lengths

    @staticmethod
    def _shortest_match(old: Sequence[Length], new: Sequence[Length]) -> tuple[int, int]:
        """The fewest leading axes of each shape that hold the same number of elements."""
        if old and new and old[0] == new[0] != 0:
            return 1, 1
        counts = [(take, give) for take in range(len(old) + 1) for give in range(len(new) + 1) if take + give]
        return next(
            (take, give)
            for take, give in sorted(counts, key=sum)
            if product(old[:take]) == product(new[:give]) and product(old[take:]) == product(new[give:])
        )

    def concat(self, operands: Sequence[SSAValue], axis: int) -> SSAValue:
        names = names_of(operands[0])
        if any(len(names_of(x)) != len(names) for x in operands):
            raise Invalid(f"cannot join the shapes {' and '.join(_shown(shape_of(x)) for x in operands)}")
        along = names[position(axis, len(names))]
        return self.named.concat([self.call(x, names) for x in operands], along)

    def gather(self, table: SSAValue, indices: Sequence[SSAValue], first: int, batch: int = 0) -> SSAValue:
        """Index consecutive axes from `first`. The indices' leading `batch` axes are the table's."""
        names = names_of(table)
        own = mint(len(names_of(indices[0])) - batch, names)
        along = names[first : first + len(indices)]
        operands = [table, *(self.call(index, [*names[:batch], *own]) for index in indices)]
        order = [*names[:first], *own, *names[first + len(indices) :]]
        return self.named.make(axes.GatherOp, operands, order, along=NamesAttr(along))

    # Reductions and contractions.

    def reduce(self, kind: str, x: SSAValue, positions: Sequence[int], keep: bool) -> SSAValue:
        """`kind` may also be mean. With `keep`, the axes stay, with length 1."""
        over = list(dict.fromkeys(self.axes_at(x, positions)))
        result = self.named.mean(x, over) if kind == "mean" else self.named.reduce(kind, x, over)
        return self.named.broadcast(result, type_of(x).lengths | dict.fromkeys(over, 1)) if keep else result

    def matmul(self, a: SSAValue, b: SSAValue) -> SSAValue:
        if not (names_of(a) and names_of(b)):
            raise Invalid("cannot multiply by a scalar")
        rows, columns = (["M"] if len(names_of(a)) > 1 else []), (["N"] if len(names_of(b)) > 1 else [])
        complaint = f"cannot multiply the shapes {_shown(shape_of(a))} and {_shown(shape_of(b))}"
        check_equal(shape_of(a)[-1], shape_of(b)[-1 - len(columns)], complaint)
        shape = self.broadcast_shapes([shape_of(a)[:-2], shape_of(b)[:-2]])
        batch = dict(zip(mint(len(shape)), shape, strict=True))
        operands = [self._stretch(a, batch, [*rows, "K"]), self._stretch(b, batch, ["K", *columns])]
        return self.named.make(axes.DotOp, operands, [*batch, *rows, *columns], over=NamesAttr(("K",)))

    def channels_first(self, x: SSAValue) -> SSAValue:
        """With the axes called N, C and then the last of D, H, W."""
        spatial = len(names_of(x)) - 2
        if not 1 <= spatial <= 3:
            raise Invalid(
                f"takes a batch, channels and 1 to 3 spatial axes, but got the shape {_shown(shape_of(x))}"
            )
        return self.call(x, ["N", "C", *"DHW"[-spatial:]])

    @staticmethod
    def windows(sizes: Sequence[Length], strides: Sequence[int], dilations: Sequence[int]) -> list[Window]:
        """Unpadded windows for the spatial axes of `channels_first`."""
        names = zip("TRS"[-len(sizes) :], "DHW"[-len(sizes) :], sizes, strides, dilations, strict=True)
        return [
            Window(Axis(taps, size), along, stride, dilation) for taps, along, size, stride, dilation in names
        ]

    def conv(self, x: SSAValue, filter: SSAValue, windows: Sequence[Window], groups: int) -> SSAValue:
        """x is `channels_first`; the filter is outputs, inputs in a group, then the windows' axes."""
        filter = self.call(filter, ["K", "C", *(window.taps.name for window in windows)])
        (outputs, inputs, *_), order = shape_of(filter), ["N", "K", *names_of(x)[2:]]
        complaint = f"filter {_shown(shape_of(filter))} in {groups} groups does not fit {_shown(shape_of(x))}"
        if groups < 1 or fixed(outputs % groups):
            raise Invalid(complaint)
        check_equal(shape_of(x)[1], inputs * groups, complaint)
        if groups > 1:
            x = self.named.split(x, "C", {"G": groups, "C": inputs})
            filter = self.named.split(filter, "K", {"G": groups, "K": outputs // groups})
            order.insert(1, "G")
        y = self.named.make(
            axes.ConvOp, [x, filter], order, over=NamesAttr(("C",)), windows=axes.WindowsAttr(tuple(windows))
        )
        return self.named.merge(y, ["G", "K"] if groups > 1 else ["K"], "C")

    def pool(self, kind: str, x: SSAValue, windows: Sequence[Window]) -> SSAValue:
        return self.named.pool(kind, x, windows)
