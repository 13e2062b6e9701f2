"""First values for weights. An initialiser is a function of the axes, so `ng.variable` takes one too."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ngraph.frontends.graph.axes import Axes, AxesLike, make_axes
from ngraph.frontends.graph.checks import check_function
from ngraph.frontends.graph.leaves import Constant, constant
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.randomness import generator
from ngraph.frontends.neon.activations import Identity
from ngraph.frontends.neon.arguments import finite, not_negative
from ngraph.support.dtypes import Array
from ngraph.support.platform.memory_limit import allocating


def _shape(axes: AxesLike) -> list[int]:
    axes = make_axes(axes)
    shape = [length for length in axes.lengths if length is not None]
    if len(shape) != len(axes):
        raise user_error(f"to draw first values, each of the axes {axes} needs a length")
    return shape


def _drawn(axes: AxesLike, draw: Callable[..., Array], *parameters: float) -> Array:
    shape = _shape(axes)
    with allocating(8 * math.prod(shape), f"to draw first values for {make_axes(axes)}", user_error):
        return draw(*parameters, shape)


class ConstantInit:
    """`val` in every element."""

    def __init__(self, val: Any = 0) -> None:
        self.val = val

    def __call__(self, axes: AxesLike) -> Any:
        return self.val


class GaussianInit:
    """Normal, with this mean and deviation."""

    def __init__(self, mean: float = 0, std: float = 0.01) -> None:
        self.mean, self.std = finite(mean, "mean"), not_negative(std, "std")

    def __call__(self, axes: AxesLike) -> Array:
        return _drawn(axes, generator().normal, self.mean, self.std)


class UniformInit:
    """Uniform between `low` and `high`."""

    def __init__(self, low: float = -0.01, high: float = 0.01) -> None:
        self.low, self.high = finite(low, "low"), finite(high, "high")
        if low > high:
            raise user_error(f"low must be at most high, but they are {low} and {high}")

    def __call__(self, axes: AxesLike) -> Array:
        return _drawn(axes, generator().uniform, self.low, self.high)


class ScaledInit:
    """Scaled by how many inputs feed each output, and how many outputs each input feeds."""

    def __call__(self, axes: AxesLike, fans: tuple[Axes, Axes] | None = None) -> Array:
        """`fans` are the axes that count each of the two. By default the first axis is the output."""
        axes = make_axes(axes)
        if fans is not None and not (isinstance(fans, tuple | list) and len(fans) == 2):
            raise user_error(f"fans are a pair, of the inputs' axes and the outputs', not {fans!r}")
        fan_in, fan_out = (max(math.prod(_shape(each)), 1) for each in fans or (axes[1:], axes[:1]))
        return _drawn(axes, self._draw, fan_in, fan_out)

    def _draw(self, fan_in: int, fan_out: int, shape: list[int]) -> Array:
        raise NotImplementedError


class GlorotInit(ScaledInit):
    """Uniform, with variance 2 / (fan_in + fan_out)."""

    def _draw(self, fan_in: int, fan_out: int, shape: list[int]) -> Array:
        return generator().uniform(-1, 1, shape) * math.sqrt(6 / (fan_in + fan_out))


class XavierInit(ScaledInit):
    """Uniform, with variance 1 / fan_in."""

    def _draw(self, fan_in: int, fan_out: int, shape: list[int]) -> Array:
        return generator().uniform(-1, 1, shape) * math.sqrt(3 / fan_in)


class KaimingInit(ScaledInit):
    """Normal, with variance 2 / fan_in."""

    def _draw(self, fan_in: int, fan_out: int, shape: list[int]) -> Array:
        return generator().normal(0, math.sqrt(2 / fan_in), shape)


def not_an_activation(init: Any, what: str) -> Any:
    """For an initialiser that comes just before `activation`, and so gets one that is given by position."""
    home = getattr(init, "__module__", None) or ""
    if callable(init) and home.startswith((Identity.__module__, "ngraph.frontends.graph.")):
        name = getattr(init, "__name__", type(init).__name__)
        raise user_error(
            f"{what} must be an initialiser, but is {name}; pass an activation as activation=..."
        )
    return init


def first_values(init: Any, axes: Axes, fans: tuple[Axes, Axes] | None = None) -> Array:
    """From an initialiser, any other function of the axes, a number or an array."""
    if isinstance(init, type):
        raise user_error(f"the initialiser is the class {init.__name__}; make one, as in {init.__name__}()")
    if callable(init):
        check_function(init, "an initialiser", 1)
    values = init(axes, fans) if isinstance(init, ScaledInit) else init(axes) if callable(init) else init
    checked = constant(values, axes)
    assert isinstance(checked, Constant)
    return np.broadcast_to(checked.const, _shape(axes))
