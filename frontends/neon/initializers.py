"""Initial values for weights. An initialiser is a function of the axes, so `ng.variable` takes one too."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ngraph.frontends.graph.axes import Axes, AxesLike, make_axes
from ngraph.frontends.graph.checks import check_function
from ngraph.frontends.graph.leaves import Constant, constant
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.randomness import host_generator
from ngraph.frontends.neon.activations import Identity
from ngraph.frontends.neon.arguments import finite, not_negative
from ngraph.support.dtypes import F64, Array
from ngraph.support.platform.memory_limit import allocating


def _static_shape(axes: AxesLike) -> list[int]:
    axes = make_axes(axes)
    shape = [length for length in axes.lengths if length is not None]
    if len(shape) != len(axes):
        raise user_error(f"to draw first values, each of the axes {axes} needs a length")
    return shape


def _draw_array(axes: AxesLike, draw: Callable[..., Array], *parameters: float) -> Array:
    """Call `draw(*parameters, shape)`, and report a lack of memory at the user's line."""
    shape = _static_shape(axes)
    with allocating(
        F64.itemsize * math.prod(shape), f"to draw first values for {make_axes(axes)}", user_error
    ):
        return draw(*parameters, shape)


class ConstantInit:
    """An initialiser that puts `val` in every element."""

    def __init__(self, val: Any = 0) -> None:
        self.val = val

    def __call__(self, axes: AxesLike) -> Any:
        """Return `val` itself, whatever the axes."""
        return self.val


class GaussianInit:
    """An initialiser that draws from a normal distribution with the given mean and standard deviation."""

    def __init__(self, mean: float = 0, std: float = 0.01) -> None:
        self.mean = finite(mean, "mean")
        self.std = not_negative(std, "std")

    def __call__(self, axes: AxesLike) -> Array:
        """Return a new random array of the axes' shape. The draws follow `ng.seed`."""
        return _draw_array(axes, host_generator().normal, self.mean, self.std)


class UniformInit:
    """An initialiser that draws uniformly between `low` and `high`."""

    def __init__(self, low: float = -0.01, high: float = 0.01) -> None:
        self.low = finite(low, "low")
        self.high = finite(high, "high")
        if low > high:
            raise user_error(f"low must be at most high, but they are {low} and {high}")

    def __call__(self, axes: AxesLike) -> Array:
        """Return a new random array of the axes' shape. The draws follow `ng.seed`."""
        return _draw_array(axes, host_generator().uniform, self.low, self.high)


class ScaledInit:
    """The base of initialisers that scale by a weight's fan-in and fan-out."""

    def __call__(self, axes: AxesLike, fans: tuple[Axes, Axes] | None = None) -> Array:
        """Return random values for a weight with these axes.

        fans: the axes that count the fan-in, and those that count the fan-out. By default the first axis
            counts the fan-out, and the others the fan-in.
        """
        axes = make_axes(axes)
        if fans is not None and not (isinstance(fans, tuple | list) and len(fans) == 2):
            raise user_error(f"fans are a pair, of the inputs' axes and the outputs', not {fans!r}")
        in_axes, out_axes = fans or (axes[1:], axes[:1])
        # The floor of 1 keeps an empty weight from causing a division by zero.
        fan_in = max(math.prod(_static_shape(in_axes)), 1)
        fan_out = max(math.prod(_static_shape(out_axes)), 1)
        return _draw_array(axes, self._draw, fan_in, fan_out)

    def _draw(self, fan_in: int, fan_out: int, shape: list[int]) -> Array:
        raise NotImplementedError


class GlorotInit(ScaledInit):
    """An initialiser that draws uniformly, with variance 2 / (fan_in + fan_out)."""

    def _draw(self, fan_in: int, fan_out: int, shape: list[int]) -> Array:
        return host_generator().uniform(-1, 1, shape) * math.sqrt(6 / (fan_in + fan_out))


class XavierInit(ScaledInit):
    """An initialiser that draws uniformly, with variance 1 / fan_in."""

    def _draw(self, fan_in: int, fan_out: int, shape: list[int]) -> Array:
        return host_generator().uniform(-1, 1, shape) * math.sqrt(3 / fan_in)


class KaimingInit(ScaledInit):
    """An initialiser that draws from a normal distribution, with variance 2 / fan_in."""

    def _draw(self, fan_in: int, fan_out: int, shape: list[int]) -> Array:
        return host_generator().normal(0, math.sqrt(2 / fan_in), shape)


def check_not_activation(init: Any, what: str) -> None:
    """Refuse an activation that was passed by position, and so landed in the initialiser before it."""
    module = getattr(init, "__module__", None) or ""
    is_activation_or_op = module.startswith((Identity.__module__, "ngraph.frontends.graph."))
    if callable(init) and is_activation_or_op:
        name = getattr(init, "__name__", type(init).__name__)
        raise user_error(
            f"{what} must be an initialiser, but is {name}; pass an activation as activation=..."
        )


def initial_values(init: Any, axes: Axes, fans: tuple[Axes, Axes] | None = None) -> Array:
    """Return an array for the axes, from an initialiser or other function of them, a number or an array."""
    if isinstance(init, type):
        raise user_error(f"the initialiser is the class {init.__name__}; make one, as in {init.__name__}()")
    if callable(init):
        check_function(init, "an initialiser", 1)
    if isinstance(init, ScaledInit):
        values = init(axes, fans)
    elif callable(init):
        values = init(axes)
    else:
        values = init
    # Making a constant checks the values against the axes, and converts them to float32.
    checked = constant(values, axes)
    assert isinstance(checked, Constant)
    return np.broadcast_to(checked.const, _static_shape(axes))
