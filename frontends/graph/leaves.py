"""Constants, and the tensors that can be written: placeholders, variables and the like."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ngraph.dialects.symbolic.lengths import MAX_ELEMENTS
from ngraph.frontends.graph.axes import Axes, AxesLike, fresh_axis, lengths_lock, make_axes
from ngraph.frontends.graph.checks import as_dtype, check_function, type_with
from ngraph.frontends.graph.locations import axes_error, user_error
from ngraph.frontends.graph.nodes import Op, Steps
from ngraph.support.dtypes import Array, DType, extremes, kind_of
from ngraph.support.errors import ArgumentError
from ngraph.support.platform.memory_limit import allocating

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture


def _array(value: Any, dtype: DType) -> Array:
    """A private copy, so that what the caller does with theirs changes nothing."""
    try:
        given = np.asarray(value.const if isinstance(value, Constant) else value)
        if given.dtype.kind not in "fiub" and kind_of(given.dtype) != "f":
            given = (
                np.asarray(float(value)) if isinstance(value, int) else given.astype(float, casting="safe")
            )
    except (TypeError, ValueError, OverflowError):
        raise user_error(
            f"expected a number or an array of numbers, but got a {type(value).__name__}"
        ) from None
    with allocating(given.size * dtype.itemsize, "to copy the array", user_error), np.errstate(over="ignore"):
        if kind_of(dtype) in "iu" and given.size:
            low, high = extremes(dtype)
            for extreme in (given.min().item(), given.max().item()):
                if not low <= extreme <= high:
                    raise user_error(
                        f"{extreme} does not fit in {dtype.name}; pass a wider dtype, or use ng.cast"
                    )
        return np.array(given, dtype, order="C")


def _fits(values: Array, axes: Axes) -> bool:
    pairs = zip(axes.lengths, values.shape, strict=False)
    return not values.ndim or (values.ndim == len(axes) and all(n in (None, have) for n, have in pairs))


class Constant(Op):
    _is_leaf = True

    def __init__(self, values: Array, axes: Axes) -> None:
        super().__init__("constant", (), axes, values.dtype)
        self.const = values
        """One number, which fills the axes, or an array of their shape."""

    def _steps(self, capture: Capture) -> Steps:
        yield from ()
        if not self.const.ndim:
            return capture.builder_for(self).full(self.const.item(), type_with(self.axes, self.dtype))
        if not _fits(self.const, self.axes):
            raise ArgumentError(
                f"{self._described()} has the shape {self.const.shape}, but its axes are now {self.axes}"
            )
        return capture.constant(self, self.const, self.axes.names)


class Tensor(Op):
    """A leaf that can be written. Each use reads it afresh."""

    _is_leaf = True
    _needs_assignment = False
    """Whether it has no first value, so that a read is an error until something is written to it."""

    def __init__(self, kind: str, axes: AxesLike | None, dtype: Any, initial_value: Any) -> None:
        super().__init__(kind, (), make_axes(axes), as_dtype(dtype))
        self._initializer = initial_value if callable(initial_value) else None
        if self._initializer:
            check_function(initial_value, "an initialiser", 1)
        self._initial = (
            None if initial_value is None or self._initializer else _array(initial_value, self.dtype)
        )
        self._initialize()
        if self._initial is not None and not _fits(self._initial, self.axes):
            raise axes_error(
                f"an initial value of shape {self._initial.shape} does not fit the axes {self.axes}"
            )

    def _initialize(self) -> None:
        """If a function gives the initial value, and each axis has its length."""
        if self._initializer and (size := self.axes.size) is not None:
            with allocating(size * self.dtype.itemsize, f"for a {self._kind} of {self.axes}", user_error):
                self._initial = _array(self._initializer(self.axes), self.dtype)

    @property
    def _is_kept(self) -> bool:
        """Whether a transformer keeps its value between calls."""
        has_default = self._initial is not None or self._initializer is not None
        return self._kind in ("variable", "persistent_tensor") or (
            self._kind == "placeholder" and has_default
        )

    def _first_value(self) -> Array:
        """The same for every transformer."""
        shape = [length for length in self.axes.lengths if length is not None]
        if len(shape) != len(self.axes):
            raise ArgumentError(
                f"{self._described()} is kept between calls, so each of its axes {self.axes} needs a length"
            )
        with lengths_lock:  # Or transformers on two threads could each draw their own.
            if self._initial is None or not _fits(self._initial, self.axes):
                self._initialize()
        if self._initial is not None and not _fits(self._initial, self.axes):
            raise ArgumentError(
                f"{self._described()} starts with the shape {self._initial.shape}, "
                f"but has the axes {self.axes}"
            )
        if math.prod(filter(None, shape)) > MAX_ELEMENTS:
            raise ArgumentError(f"{self._described()} has over {MAX_ELEMENTS:,} elements")
        return np.broadcast_to(np.zeros((), self.dtype) if self._initial is None else self._initial, shape)


def constant(const: Any, axes: AxesLike | None = None, dtype: Any = None) -> Op:
    """A number fills the axes. An array without axes gets fresh ones."""
    values = _array(const, as_dtype(dtype))
    chosen = Axes(map(fresh_axis, values.shape)) if axes is None else make_axes(axes)
    if not _fits(values, chosen):
        raise axes_error(
            f"an array of shape {values.shape} does not fit the axes {chosen}; give one for each length"
        )
    return Constant(values, chosen)


def as_op(x: Any) -> Op:
    """x if it is an op, or else a constant."""
    return x if isinstance(x, Op) else constant(x)


def operand(x: Any) -> Op:
    op = as_op(x)
    if not op._has_value:
        raise user_error(
            f"{op._described()} has no value; to use one after it, write ng.sequential([it, value])"
        )
    return op


def placeholder(axes: AxesLike, dtype: Any = None, initial_value: Any = None) -> Op:
    """An input. One with an initial value need not be a parameter of the computations that use it."""
    return Tensor("placeholder", axes, dtype, initial_value)


def persistent_tensor(axes: AxesLike, dtype: Any = None, initial_value: Any = None) -> Op:
    """State that is kept between calls, but not trained."""
    return Tensor("persistent_tensor", axes, dtype, initial_value)


def variable(axes: AxesLike, dtype: Any = None, initial_value: Any = None) -> Op:
    """Trainable state. The initial value is a number, an array, a constant, or a function of the axes."""
    return Tensor("variable", axes, dtype, initial_value)


def temporary(axes: AxesLike, dtype: Any = None) -> Op:
    """State that starts each call as zeros."""
    return Tensor("temporary", axes, dtype, None)
