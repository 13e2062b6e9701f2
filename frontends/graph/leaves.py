"""The leaves of a graph: constants, and writable tensors such as placeholders and variables."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ngraph.dialects.symbolic.lengths import MAX_ELEMENTS
from ngraph.frontends.graph.axes import Axes, AxesLike, fresh_axis, lengths_lock, make_axes
from ngraph.frontends.graph.checks import as_dtype, check_function
from ngraph.frontends.graph.inference import tensor_type
from ngraph.frontends.graph.locations import axes_error, user_error
from ngraph.frontends.graph.nodes import Op, Steps
from ngraph.support.dtypes import Array, DType, extremes, kind_of
from ngraph.support.errors import ArgumentError
from ngraph.support.platform.memory_limit import allocating

if TYPE_CHECKING:
    from ngraph.frontends.graph.capture import Capture


def as_numeric_array(value: Any) -> Array:
    try:
        array = np.asarray(value.const if isinstance(value, Constant) else value)
        if array.dtype.kind in "fiub" or kind_of(array.dtype) == "f":
            return array
        if isinstance(value, int):  # It is too large for any of NumPy's integers.
            return np.asarray(float(value))
        return array.astype(float, casting="safe")
    except (TypeError, ValueError, OverflowError):
        raise user_error(
            f"expected a number or an array of numbers, but got a {type(value).__name__}"
        ) from None


def _copy_as_array(value: Any, dtype: DType) -> Array:
    """Copy a number, an array or a constant, so that the caller's later changes do not reach the graph."""
    array = as_numeric_array(value)
    with allocating(array.size * dtype.itemsize, "to copy the array", user_error), np.errstate(over="ignore"):
        if kind_of(dtype) in "iu" and array.size:
            low, high = extremes(dtype)
            for extreme in (array.min().item(), array.max().item()):
                if not low <= extreme <= high:
                    raise user_error(
                        f"{extreme} does not fit in {dtype.name}; pass a wider dtype, or use ng.cast"
                    )
        return np.array(array, dtype, order="C")


def _fits(values: Array, axes: Axes) -> bool:
    """Tell whether an array is a scalar, or has the lengths of those axes that have any."""
    if values.ndim == 0:
        return True
    if values.ndim != len(axes):
        return False
    return all(wanted in (None, actual) for wanted, actual in zip(axes.lengths, values.shape, strict=True))


class Constant(Op):
    """A leaf whose value is fixed when the graph is built."""

    _is_leaf = True

    def __init__(self, values: Array, axes: Axes) -> None:
        super().__init__("constant", (), axes, values.dtype)
        self.const = values
        """One number, which fills the axes, or an array of their shape."""

    def _steps(self, capture: Capture) -> Steps:
        yield from ()  # A constant needs no other op, but this must be a generator.
        if not self.const.ndim:
            return capture.builder_for(self).full(self.const.item(), tensor_type(self.axes, self.dtype))
        if not _fits(self.const, self.axes):
            raise ArgumentError(
                f"{self._described()} has the shape {self.const.shape}, but its axes are now {self.axes}"
            )
        return capture.constant(self, self.const, self.axes.names)


class Tensor(Op):
    """A writable leaf: a placeholder, variable, persistent tensor or temporary. Each use reads it afresh."""

    _is_leaf = True
    _needs_assignment = False
    """Whether the tensor has no initial value, so that a read is an error until something is written.

    The TensorFlow importer sets this for such a variable, and the transformer enforces it.
    """

    def __init__(self, kind: str, axes: AxesLike | None, dtype: Any, initial_value: Any) -> None:
        super().__init__(kind, (), make_axes(axes), as_dtype(dtype))
        self._initializer = initial_value if callable(initial_value) else None
        self._initial: Array | None = None
        if self._initializer:
            check_function(initial_value, "an initialiser", 1)
            self._run_initializer()
        elif initial_value is not None:
            self._initial = _copy_as_array(initial_value, self.dtype)
        if self._initial is not None and not _fits(self._initial, self.axes):
            raise axes_error(
                f"an initial value of shape {self._initial.shape} does not fit the axes {self.axes}"
            )

    def _run_initializer(self) -> None:
        """Compute the initial value, if a function gives it and every axis has a length by now."""
        if self._initializer and (size := self.axes.size) is not None:
            with allocating(size * self.dtype.itemsize, f"for a {self._kind} of {self.axes}", user_error):
                self._initial = _copy_as_array(self._initializer(self.axes), self.dtype)

    @property
    def _is_persistent(self) -> bool:
        """Whether a transformer keeps the tensor's value between calls."""
        if self._kind == "placeholder":
            return self._initial is not None or self._initializer is not None
        return self._kind in ("variable", "persistent_tensor")

    def _initial_array(self) -> Array:
        """Return the initial value at the axes' present lengths. Every transformer gets the same one."""
        shape = [length for length in self.axes.lengths if length is not None]
        if len(shape) != len(self.axes):
            raise ArgumentError(
                f"{self._described()} is kept between calls, so each of its axes {self.axes} needs a length"
            )
        # Without the lock, transformers on two threads could each draw their own random values.
        with lengths_lock:
            if self._initial is None or not _fits(self._initial, self.axes):
                self._run_initializer()
        if self._initial is not None and not _fits(self._initial, self.axes):
            raise ArgumentError(
                f"{self._described()} starts with the shape {self._initial.shape}, "
                f"but has the axes {self.axes}"
            )
        # Zero lengths are left out, so the limit also applies to the other axes of an empty tensor.
        if math.prod(length for length in shape if length) > MAX_ELEMENTS:
            raise ArgumentError(f"{self._described()} has over {MAX_ELEMENTS:,} elements")
        initial = np.zeros((), self.dtype) if self._initial is None else self._initial
        return np.broadcast_to(initial, shape)


def constant(const: Any, axes: AxesLike | None = None, dtype: Any = None) -> Op:
    """Return an op that holds a copy of a number or an array.

    const: a number, which fills the axes, or an array of their shape.
    axes: the constant's axes. By default an array gets fresh ones, which match others by their lengths.
    dtype: the element type, by default float32.
    """
    values = _copy_as_array(const, as_dtype(dtype))
    own_axes = Axes(map(fresh_axis, values.shape)) if axes is None else make_axes(axes)
    if not _fits(values, own_axes):
        raise axes_error(
            f"an array of shape {values.shape} does not fit the axes {own_axes}; give one for each length"
        )
    return Constant(values, own_axes)


def as_op(x: Any) -> Op:
    """Return x if it is an op, or else a float32 constant that holds it."""
    return x if isinstance(x, Op) else constant(x)


def as_operand(x: Any) -> Op:
    """Return x as an op, and refuse one that has no value, such as an assignment."""
    op = as_op(x)
    if not op._has_value:
        raise user_error(
            f"{op._described()} has no value; to use one after it, write ng.sequential([it, value])"
        )
    return op


def placeholder(axes: AxesLike, dtype: Any = None, initial_value: Any = None) -> Op:
    """Return an input, which each call of a computation gives a value.

    dtype: the element type, by default float32.
    initial_value: a default, in any form that `variable` takes. A placeholder that has one need not be a
        parameter of the computations that use it.
    """
    return Tensor("placeholder", axes, dtype, initial_value)


def persistent_tensor(axes: AxesLike, dtype: Any = None, initial_value: Any = None) -> Op:
    """Return a tensor that keeps its value between calls, but is not trained.

    The arguments are those of `variable`.
    """
    return Tensor("persistent_tensor", axes, dtype, initial_value)


def variable(axes: AxesLike, dtype: Any = None, initial_value: Any = None) -> Op:
    """Return a trainable tensor, which keeps its value between calls.

    dtype: the element type, by default float32.
    initial_value: a number, an array, a constant, or a function of the axes that returns one of those.
        The default is zeros.
    """
    return Tensor("variable", axes, dtype, initial_value)


def temporary(axes: AxesLike, dtype: Any = None) -> Op:
    """Return a writable tensor that starts each call as zeros. Gradients pass through writes to it."""
    return Tensor("temporary", axes, dtype, None)
