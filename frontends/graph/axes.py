"""`Axis` and `Axes`: the named dimensions by which tensors are matched.

A user may set an axis's length after building a graph with it, or never, which makes it a dynamic dimension.
So an axis gets its length in one of three ways:

- A plain axis has the length that was set, or else a symbol of its own name.
- A derived axis, such as a convolution's output, has an expression in other axes' lengths.
- A renamed axis follows other axes, and has the length of the first of them that has one.
"""

from __future__ import annotations

import numbers
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import Any, NamedTuple, Self, TypeAlias, overload
from weakref import WeakValueDictionary

import numpy as np
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.symbolic.lengths import Length, product, substitute, symbol
from ngraph.frontends.graph.locations import axes_error, user_error
from ngraph.support.arguments import is_among
from ngraph.support.platform.forks import forks_deferred, take_at_fork

BATCH = "N"
RECURRENT = "REC"
CHANNEL = "C"

lengths_lock = threading.RLock()
"""The lock for reading or setting a length, so that no thread sees one that another has unset for a while."""
# A child process must not inherit the lock while another thread holds it. So a fork takes it first, and
# `forks_deferred` makes other threads' forks wait for the end of a block.
take_at_fork(lengths_lock)

_last_number = -1
_derived_axes: WeakValueDictionary[int, Axis] = WeakValueDictionary()
"""Every derived axis, in the order of creation, so that each comes after those that it depends on."""


def _next_number(at_least: int = 0) -> int:
    """Return a number higher than any so far, for a default name or for a key of `_derived_axes`."""
    global _last_number
    with forks_deferred(), lengths_lock:
        _last_number = max(_last_number + 1, at_least)
        return _last_number


class Fresh(Enum):
    """The kinds of fresh axis: one that ngraph made and nobody named. `matching` pairs them with others."""

    ANY = auto()
    """An axis that may stand for any other, such as an array's."""
    FEATURE = auto()
    """An axis that may stand for any but N and REC, such as a layer's outputs."""


class _Derivation(NamedTuple):
    """The record of how a derived axis's length was computed."""

    inputs: Sequence[Axis]
    input_lengths: list[Length]
    """The lengths that the inputs had at the time."""
    recompute: Callable[[], Length]


class Axis:
    """A named dimension of a tensor. Axes are equal, and hash, by name alone.

    An axis with no length is dynamic: it takes its length from each call's inputs.
    """

    _allows_short_batch = False
    """Whether a call may have fewer elements along the axis than its length, as a last batch does."""
    _fresh: Fresh | None = None
    """The kind of fresh axis, or None for one that the user made, which matches by name alone."""

    def __init__(self, length: int | None = None, name: str | None = None) -> None:
        self.named(f"axis_{_next_number()}" if name is None else name)
        self._length: Length | None = None
        self.length = length

    def __setstate__(self, state: dict[str, object]) -> None:
        """Unpickle the axis. If it is unnamed, keep this process from giving its number to a new axis."""
        vars(self).update(state)
        if number := re.fullmatch(r"axis_(\d{1,18})", self.name):
            _next_number(at_least=int(number[1]))

    def named(self, name: str) -> Self:
        """Rename the axis in place, and return it."""
        # A leading ? marks a symbol: `?N` is the length of the dynamic axis N.
        if not isinstance(name, str) or not name or name.startswith("?"):
            raise user_error(f"an axis's name is a string that does not start with ?, not {name!r}")
        self.name = name
        """The name by which the axis matches others. It is unique by default, and `named` sets it."""
        # An axis that has been given a name matches by that name alone.
        self._fresh = None
        return self

    def _mark_fresh(self, fresh: Fresh | None) -> Self:
        """Set the axis's kind of freshness in place, and return the axis."""
        self._fresh = fresh
        return self

    def _copy_without_length(self) -> Axis:
        return Axis(None, self.name)._mark_fresh(self._fresh)

    @property
    def length(self) -> int | None:
        """The number of elements, or None until it is set. It may be set more than once."""
        length = self._resolved()
        return length if isinstance(length, int) else None

    @length.setter
    def length(self, length: int | None) -> None:
        if length is not None and not (isinstance(length, numbers.Integral) and length >= 0):
            raise user_error(
                f"the length of axis '{self.name}' must be a whole number or None, not {length!r}"
            )
        with forks_deferred(), lengths_lock:
            self._set_length(None if length is None else int(length))

    @contextmanager
    def _made_dynamic(self) -> Iterator[None]:
        """Unset the length for the duration of a block. Meanwhile other threads wait to read any length.

        A computation uses this to capture its graph again with a dynamic batch, to serve a short last batch.
        """
        with lengths_lock:
            length = self.length
            try:
                self._set_length(None)
                yield
            finally:
                self._set_length(length)

    def _set_length(self, length: int | None) -> None:
        """Make this a plain axis of the given length, and update the axes that are derived from it."""
        # A first length needs no update, since derived lengths hold its symbol, which `_resolved` fills in.
        is_change = self._length not in (None, length)
        self._length = length
        self._sources: Mapping[str, Axis] = {}
        """The axis that each symbol in a derived length stands for."""
        self._follows: tuple[Axis, ...] = ()
        """The axes that a renamed axis takes its length from, in order of preference."""
        self._derivation: _Derivation | None = None
        if not is_change:
            return
        for reference in _derived_axes.valuerefs():  # This is a copy, since other threads may be adding axes.
            if (axis := reference()) is not None:
                axis._update_derived_length()

    @staticmethod
    def _make_derived(
        name: str, length: Length, inputs: Sequence[Axis], recompute: Callable[[], Length]
    ) -> Axis:
        """Make an axis whose length is computed from those of the `inputs`.

        An input that has no length yet is a symbol in `length`. If one that has a length is given another,
        `recompute` is called for the new result.
        """
        axis = Axis(None, name)
        _derived_axes[_next_number()] = axis
        axis._set_derived_length(length, inputs, recompute)
        # An axis that keeps an input's name, as a convolution's H does, is as fresh as that input.
        namesake = next((each for each in inputs if each == axis), None)
        return axis._mark_fresh(namesake._fresh if namesake else None)

    def _set_derived_length(
        self, length: Length, inputs: Sequence[Axis], recompute: Callable[[], Length]
    ) -> None:
        with lengths_lock:
            self._sources = _dynamic_sources_of(inputs)
            self._length = length
            self._derivation = _Derivation(inputs, [axis._resolved() for axis in inputs], recompute)

    def _update_derived_length(self) -> None:
        """Recompute a derived length, if any of its inputs' lengths has changed."""
        if self._derivation is None:
            return
        inputs, old_lengths, recompute = self._derivation
        if old_lengths == [axis._resolved() for axis in inputs]:
            return
        # If the op's operands no longer fit, a computation that uses the op will report it.
        with suppress(VerifyException):
            self._set_derived_length(recompute(), inputs, recompute)

    def _renamed_to(self, new: Axis) -> Axis:
        """Return an axis with the name of `new`. It has the length of `new` if that is set, or else ours."""
        if new is self:
            return new
        # Our length is already that of the dynamic axis `new`, as when a rename is being undone.
        if self._dynamic_sources().get(f"?{new.name}") is new and self._resolved() == new._resolved():
            return new
        axis = new._copy_without_length()
        # If we are a renamed axis too, `_follows` ends with the first rename's target and the original axis.
        # Following those two, and none of the renames since, keeps repeated renames from forming a chain.
        origin = self._follows[-2:] or (self,)
        axis._follows = (new, *origin)
        return axis

    def _followed(self) -> Axis:
        """Return the axis that a renamed axis takes its length from at present."""
        return next((axis for axis in self._follows if axis.length is not None), self._follows[-1])

    def _dynamic_sources(self) -> Mapping[str, Axis]:
        """Return the plain axes without a length that this one's length depends on, by their symbols."""
        with lengths_lock:
            if self._follows:
                return self._followed()._dynamic_sources()
            if self._length is None:
                return {f"?{self.name}": self}
            return _dynamic_sources_of(self._sources.values())

    def _resolved(self) -> Length:
        """Return the present length: an integer, or an expression in the symbols of dynamic axes."""
        with lengths_lock:
            if self._follows:
                return self._followed()._resolved()
            if self._length is None:
                return symbol(self.name)
            if not self._sources:
                return self._length
            return substitute(self._length, {name: axis._resolved() for name, axis in self._sources.items()})

    @property
    def is_batch(self) -> bool:
        """Whether this is the batch axis, whose name is N."""
        return self.name == BATCH

    @property
    def is_recurrent(self) -> bool:
        """Whether this is the time axis, whose name is REC."""
        return self.name == RECURRENT

    @property
    def is_channel(self) -> bool:
        """Whether this is the channel axis, whose name is C."""
        return self.name == CHANNEL

    @property
    def is_flattened(self) -> bool:
        """Whether this axis stands for several, as the result of `flatten` does."""
        return isinstance(self, FlattenedAxis)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{self.name}: {'?' if self.length is None else self.length}"


def _dynamic_sources_of(axes: Iterable[Axis]) -> dict[str, Axis]:
    sources: dict[str, Axis] = {}
    for axis in axes:
        sources.update(axis._dynamic_sources())
    return sources


class FlattenedAxis(Axis):
    """Several axes merged into one, with the last varying fastest."""

    def __init__(self, axes: Axes) -> None:
        super().__init__(None, f"({'*'.join(axes.names)})")
        self.axes = axes
        self._fresh = next((part._fresh for part in axes if part._fresh), None)

    def _dynamic_sources(self) -> Mapping[str, Axis]:
        return _dynamic_sources_of(self.axes)

    def _resolved(self) -> Length:
        return product(axis._resolved() for axis in self.axes)


AxesLike: TypeAlias = "Axis | Iterable[Axis | Iterable[Any]]"


def _as_iterable(axes: Any) -> Iterable[Any]:
    if isinstance(axes, Axis):
        return (axes,)
    if isinstance(axes, str) or not np.iterable(axes):
        raise user_error(f"expected an axis or several, but got {axes!r}; make one with ng.make_axis")
    return axes


def _as_axis(item: Any) -> Axis:
    return item if isinstance(item, Axis) else FlattenedAxis(Axes(_as_iterable(item)))


class Axes(Sequence[Axis]):
    """An ordered sequence of distinct axes. A nested list among them makes a flattened axis.

    `+` concatenates, `-` removes, `&` intersects and `|` unites. Each keeps the left operand's order.
    """

    def __init__(self, axes: AxesLike | None = ()) -> None:
        items = () if axes is None else _as_iterable(axes)
        self._axes: tuple[Axis, ...] = tuple(map(_as_axis, items))
        if len(set(self._axes)) != len(self._axes):
            repeated = max(self.names, key=self.names.count)
            raise axes_error(f"axis '{repeated}' appears twice in {self}; give one of them another name")

    @overload
    def __getitem__(self, item: int) -> Axis: ...
    @overload
    def __getitem__(self, item: slice) -> Axes: ...
    def __getitem__(self, item: int | slice) -> Axis | Axes:
        return Axes(self._axes[item]) if isinstance(item, slice) else self._axes[item]

    def __len__(self) -> int:
        return len(self._axes)

    def __iter__(self) -> Iterator[Axis]:
        return iter(self._axes)

    def __contains__(self, axis: object) -> bool:
        return axis in self._axes

    def __eq__(self, other: object) -> bool:
        return self._axes == tuple(other) if isinstance(other, Axes | list | tuple) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._axes)

    def __repr__(self) -> str:
        return f"({', '.join(map(repr, self._axes))})"

    def __add__(self, other: AxesLike) -> Axes:
        return Axes((*self, *make_axes(other)))

    def __radd__(self, other: AxesLike) -> Axes:
        return make_axes(other) + self

    def __sub__(self, other: AxesLike) -> Axes:
        removed = make_axes(other)
        return Axes(axis for axis in self if axis not in removed)

    def __and__(self, other: AxesLike) -> Axes:
        return self - (self - other)

    def __or__(self, other: AxesLike) -> Axes:
        return self + (make_axes(other) - self)

    def index(self, axis: Any, *limits: int) -> int:
        """Return the position of an axis, or raise `UnmatchedAxesError` if it is absent."""
        if axis not in self:
            raise axes_error(f"{self} has no axis ({axis!r})")
        return self._axes.index(axis, *limits)

    def _select(self, wanted: Iterable[Axis]) -> Axes:
        """Return our own axes of the wanted names, in the wanted order. They carry our lengths."""
        return Axes(self[self.index(axis)] for axis in wanted)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each axis."""
        return tuple(axis.name for axis in self._axes)

    @property
    def lengths(self) -> tuple[int | None, ...]:
        """The length of each axis, or None where it has none yet."""
        return tuple(axis.length for axis in self._axes)

    @property
    def full_lengths(self) -> tuple[Any, ...]:
        """The length of each axis, with a nested tuple for each flattened axis."""
        return tuple(a.axes.full_lengths if isinstance(a, FlattenedAxis) else a.length for a in self._axes)

    @property
    def size(self) -> int | None:
        """The product of the lengths, or None while one is not set."""
        size = product(self._resolved().values())
        return size if isinstance(size, int) else None

    def _resolved(self) -> dict[str, Length]:
        """Return each axis's present length, which may be symbolic, by its name."""
        return {axis.name: axis._resolved() for axis in self._axes}

    def find_by_name(self, name: str) -> Axes:
        """Return `Axes` that hold the axis of that name, or no axes if there is none."""
        return Axes(axis for axis in self if is_among(name, [axis.name]))

    def batch_axes(self) -> Axes:
        """Return `Axes` that hold the batch axis N, or no axes if there is none."""
        return self.find_by_name(BATCH)

    def batch_axis(self) -> Axis | None:
        """Return the batch axis N, or None if there is none."""
        return next(iter(self.batch_axes()), None)

    def recurrent_axis(self) -> Axis | None:
        """Return the time axis REC, or None if there is none."""
        return next(iter(self.find_by_name(RECURRENT)), None)

    def channel_axis(self) -> Axis | None:
        """Return the channel axis C, or None if there is none."""
        return next(iter(self.find_by_name(CHANNEL)), None)

    def sample_axes(self) -> Axes:
        """Return all the axes but N."""
        return self - self.batch_axes()

    def feature_axes(self) -> Axes:
        """Return all the axes but N and REC."""
        return self.sample_axes() - self.find_by_name(RECURRENT)

    def is_sub_set(self, other: AxesLike) -> bool:
        """Tell whether `other` has all of these axes, in any order."""
        return set(self) <= set(make_axes(other))

    def is_super_set(self, other: AxesLike) -> bool:
        """Tell whether these axes include all of `other`, in any order."""
        return set(self) >= set(make_axes(other))

    def is_equal_set(self, other: AxesLike) -> bool:
        """Tell whether `other` has the same axes, in any order."""
        return set(self) == set(make_axes(other))


def make_axis(length: int | None = None, name: str | None = None) -> Axis:
    """Return a new axis.

    length: the number of elements. With None, set `length` later, or let each call's inputs decide it.
    name: the name by which axes match, by default a unique one. `N` is the batch, `REC` is time, and `C`
        is the channels.
    """
    return Axis(length, name)


def fresh_axis(length: int | None = None, fresh: Fresh = Fresh.ANY, name: str | None = None) -> Axis:
    """Make an axis on the user's behalf. It is matched with another axis, and forms no outer product."""
    return Axis(length, name)._mark_fresh(fresh)


def make_axes(axes: AxesLike | None = ()) -> Axes:
    """Return `Axes` made from one axis or an iterable of them. A nested list becomes a flattened axis."""
    return axes if isinstance(axes, Axes) else Axes(axes)


def name_of(axis_or_name: Any) -> Any:
    """Return an axis's name. Anything else is returned as it is, for callers that take axes or names."""
    return getattr(axis_or_name, "name", axis_or_name)


def lengths_conflict(a: Axis, b: Axis) -> bool:
    """Tell whether both axes have lengths, and those differ."""
    return a.length is not None and b.length is not None and a.length != b.length
