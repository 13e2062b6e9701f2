"""Axes: the names by which tensors are matched."""

from __future__ import annotations

import numbers
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import Any, Self, TypeAlias, overload
from weakref import WeakValueDictionary

import numpy as np
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.symbolic.lengths import Length, product, substitute, symbol
from ngraph.frontends.graph.locations import axes_error, user_error
from ngraph.support.arguments import is_among
from ngraph.support.platform.forks import forks_deferred, take_at_fork

BATCH, RECURRENT, CHANNEL = "N", "REC", "C"
_last_number = -1
_derived_axes: WeakValueDictionary[int, Axis] = WeakValueDictionary()
"""In the order made, so each comes after those that it depends on."""
lengths_lock = threading.RLock()
"""Held to read or set a length, so that no thread sees one that another has freed for a while."""
take_at_fork(lengths_lock)


def _next_number(at_least: int = 0) -> int:
    global _last_number
    with forks_deferred(), lengths_lock:
        _last_number = max(_last_number + 1, at_least)
        return _last_number


class Fresh(Enum):
    """What an axis that ngraph made, and nobody named, may stand for."""

    ANY = auto()
    FEATURE = auto()
    """Any axis but N and REC, as a layer's outputs may."""


class Axis:
    """Axes are equal, and hash, by name alone. One with no length is sized by each call."""

    _may_fall_short = False
    """Whether a call may have fewer elements along it than its length, as a last batch does."""
    _fresh: Fresh | None = None
    """None for an axis that the user made, which matches by name alone."""

    def __init__(self, length: int | None = None, name: str | None = None) -> None:
        self.named(f"axis_{_next_number()}" if name is None else name)
        self._length: Length | None = None
        self.length = length

    def __setstate__(self, state: dict[str, object]) -> None:
        """An unnamed axis from another process must differ from those that this one goes on to make."""
        vars(self).update(state)
        if number := re.fullmatch(r"axis_(\d{1,18})", self.name):
            _next_number(at_least=int(number[1]))

    def named(self, name: str) -> Self:
        """Rename it, and return it."""
        if not isinstance(name, str) or not name or name.startswith("?"):
            raise user_error(f"an axis's name is a string that does not start with ?, not {name!r}")
        self.name = name
        self._fresh = None
        return self

    def _marked(self, fresh: Fresh | None) -> Self:
        self._fresh = fresh
        return self

    def _namesake(self) -> Axis:
        """Make an axis that matches as this one does, but has no length."""
        return Axis(None, self.name)._marked(self._fresh)

    @property
    def length(self) -> int | None:
        """None until it is set. It may be set again."""
        length = self._resolved()
        return length if isinstance(length, int) else None

    @length.setter
    def length(self, length: int | None) -> None:
        if length is not None and not (isinstance(length, numbers.Integral) and length >= 0):
            raise user_error(
                f"the length of axis '{self.name}' must be a whole number or None, not {length!r}"
            )
        with forks_deferred(), lengths_lock:
            self._set(None if length is None else int(length))

    @contextmanager
    def _freed(self) -> Iterator[None]:
        """Inside, it has no length. Other threads wait to read any."""
        with lengths_lock:
            length = self.length
            try:
                self._set(None)
                yield
            finally:
                self._set(length)

    def _set(self, length: int | None) -> None:
        is_change = self._length not in (None, length)
        self._length = length
        self._sources: Mapping[str, Axis] = {}
        self._follows: tuple[Axis, ...] = ()
        self._derivation: tuple[Sequence[Axis], list[Length], Callable[[], Length]] | None = None
        for reference in _derived_axes.valuerefs() if is_change else ():  # Other threads may be adding some.
            if (axis := reference()) is not None:
                axis._derive_again()

    @staticmethod
    def _derived(name: str, length: Length, axes: Sequence[Axis], again: Callable[[], Length]) -> Axis:
        """An axis whose length comes from others'. Those not set yet are symbols in it, and `again` works it
        out anew if one that was set changes."""
        axis = _derived_axes[_next_number()] = Axis(None, name)
        axis._derive(length, axes, again)
        return axis._marked(next((each._fresh for each in axes if each == axis), None))

    def _derive(self, length: Length, axes: Sequence[Axis], again: Callable[[], Length]) -> None:
        with lengths_lock:
            self._length, self._sources = (
                length,
                {name: a for each in axes for name, a in each._unset().items()},
            )
            self._derivation = axes, [axis._resolved() for axis in axes], again

    def _derive_again(self) -> None:
        if self._derivation:
            axes, lengths, again = self._derivation
            if lengths != [axis._resolved() for axis in axes]:
                with suppress(
                    VerifyException
                ):  # The op no longer fits, as a computation that uses it will say.
                    self._derive(again(), axes, again)

    def _renamed(self, new: Axis) -> Axis:
        """An axis like `new`. For as long as that has no length, it has this one's."""
        source = self._unset().get(f"?{new.name}")
        if new is self or (source is new and self._resolved() == new._resolved()):
            return new
        axis = new._namesake()
        # The first rename and its source stand for all those since, so that chains stay short.
        axis._follows = (new, *(self._follows[-2:] or [self]))
        return axis

    def _unset(self) -> Mapping[str, Axis]:
        with lengths_lock:
            if self._follows:
                return self._followed()._unset()
            if self._length is None:
                return {f"?{self.name}": self}
            return {name: axis for source in self._sources.values() for name, axis in source._unset().items()}

    def _followed(self) -> Axis:
        return next((axis for axis in self._follows if axis.length is not None), self._follows[-1])

    def _resolved(self) -> Length:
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
        """Whether its name is N."""
        return self.name == BATCH

    @property
    def is_recurrent(self) -> bool:
        """Whether its name is REC."""
        return self.name == RECURRENT

    @property
    def is_channel(self) -> bool:
        """Whether its name is C."""
        return self.name == CHANNEL

    @property
    def is_flattened(self) -> bool:
        """Whether it stands for several axes."""
        return isinstance(self, FlattenedAxis)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{self.name}: {'?' if self.length is None else self.length}"


class FlattenedAxis(Axis):
    """Several axes as one, the last varying fastest."""

    def __init__(self, axes: Axes) -> None:
        super().__init__(None, f"({'*'.join(axes.names)})")
        self.axes = axes
        self._fresh = next((part._fresh for part in axes if part._fresh), None)

    def _unset(self) -> Mapping[str, Axis]:
        return {name: axis for part in self.axes for name, axis in part._unset().items()}

    def _resolved(self) -> Length:
        return product(axis._resolved() for axis in self.axes)


AxesLike: TypeAlias = "Axis | Iterable[Axis | Iterable[Any]]"


def _listed(axes: Any) -> Iterable[Any]:
    if isinstance(axes, Axis):
        return (axes,)
    if isinstance(axes, str) or not np.iterable(axes):
        raise user_error(f"expected an axis or several, but got {axes!r}; make one with ng.make_axis")
    return axes


class Axes(Sequence[Axis]):
    """An ordered sequence of different axes. A nested list among them makes a flattened axis."""

    def __init__(self, axes: AxesLike | None = ()) -> None:
        self._axes: tuple[Axis, ...] = tuple(
            a if isinstance(a, Axis) else FlattenedAxis(Axes(_listed(a)))
            for a in _listed(() if axes is None else axes)
        )
        if len(set(self._axes)) != len(self._axes):
            twice = max(self.names, key=self.names.count)
            raise axes_error(f"axis '{twice}' appears twice in {self}; give one of them another name")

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
        """The position of an axis."""
        if axis not in self:
            raise axes_error(f"{self} has no axis ({axis!r})")
        return self._axes.index(axis, *limits)

    @property
    def names(self) -> tuple[str, ...]:
        """Each axis's name."""
        return tuple(axis.name for axis in self._axes)

    @property
    def lengths(self) -> tuple[int | None, ...]:
        """Each axis's length, or None where it has none yet."""
        return tuple(axis.length for axis in self._axes)

    @property
    def full_lengths(self) -> tuple[Any, ...]:
        """Like `lengths`, with a tuple for each flattened axis."""
        return tuple(a.axes.full_lengths if isinstance(a, FlattenedAxis) else a.length for a in self._axes)

    @property
    def size(self) -> int | None:
        """The product of the lengths, or None while one is not set."""
        size = product(self._resolved().values())
        return size if isinstance(size, int) else None

    def _resolved(self) -> dict[str, Length]:
        return {axis.name: axis._resolved() for axis in self._axes}

    def find_by_name(self, name: str) -> Axes:
        """The axis of that name as `Axes`, which is empty if there is none."""
        return Axes(axis for axis in self if is_among(name, [axis.name]))

    def batch_axes(self) -> Axes:
        """N alone, or no axes."""
        return self.find_by_name(BATCH)

    def batch_axis(self) -> Axis | None:
        """N, or None."""
        return next(iter(self.batch_axes()), None)

    def recurrent_axis(self) -> Axis | None:
        """REC, or None."""
        return next(iter(self.find_by_name(RECURRENT)), None)

    def channel_axis(self) -> Axis | None:
        """C, or None."""
        return next(iter(self.find_by_name(CHANNEL)), None)

    def sample_axes(self) -> Axes:
        """All but N."""
        return self - self.batch_axes()

    def feature_axes(self) -> Axes:
        """All but N and REC."""
        return self.sample_axes() - self.find_by_name(RECURRENT)

    def is_sub_set(self, other: AxesLike) -> bool:
        """Whether the other has all of these, in any order."""
        return set(self) <= set(make_axes(other))

    def is_super_set(self, other: AxesLike) -> bool:
        """Whether these include all of the other's, in any order."""
        return set(self) >= set(make_axes(other))

    def is_equal_set(self, other: AxesLike) -> bool:
        """Whether both have the same axes, in any order."""
        return set(self) == set(make_axes(other))


def make_axis(length: int | None = None, name: str | None = None) -> Axis:
    """An unnamed axis gets a name of its own. `N` is the batch axis, `REC` time and `C` channels."""
    return Axis(length, name)


def fresh_axis(length: int | None = None, fresh: Fresh = Fresh.ANY, name: str | None = None) -> Axis:
    """Make an axis on the user's behalf. It is matched with another axis, and forms no outer product."""
    return Axis(length, name)._marked(fresh)


def make_axes(axes: AxesLike | None = ()) -> Axes:
    """`Axes` from one axis or any iterable, in which a nested list is a flattened axis."""
    return axes if isinstance(axes, Axes) else Axes(axes)
