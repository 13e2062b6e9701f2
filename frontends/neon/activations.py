"""Activations. Wherever one is wanted, any function of an op will do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import ngraph as ng
from ngraph.frontends.graph.elementwise import as_float, widen
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.arguments import finite, function, positive
from ngraph.frontends.neon.settings import Configured

Transform: TypeAlias = Callable[[Op], Op]


class Identity:
    """`x`"""

    def __call__(self, x: Op) -> Op:
        return x


class Rectlin(Configured):
    """x above 0, and `slope * x` below."""

    def __init__(self, slope: float = 0) -> None:
        self.slope = finite(slope, "slope")

    def __call__(self, x: Op) -> Op:
        return ng.where(x > 0, x, self.slope * x) if self.slope else ng.relu(x)


class Rectlinclip(Rectlin):
    """`Rectlin`, but never above `cutoff`."""

    def __init__(self, slope: float = 0, cutoff: float = 20) -> None:
        super().__init__(slope)
        self.cutoff = positive(cutoff, "cutoff")

    def __call__(self, x: Op) -> Op:
        return ng.minimum(super().__call__(x), self.cutoff)


class Explin(Configured):
    """x above 0, and `alpha * (exp(x) - 1)` below."""

    def __init__(self, alpha: float = 1) -> None:
        self.alpha = finite(alpha, "alpha")

    def __call__(self, x: Op) -> Op:
        x = operand(x)
        # Were the side that is not taken to overflow, the gradient would be NaN.
        below = widen(ng.where(x > 0, 0, x))
        return ng.where(x > 0, x, self.alpha * (ng.exp(below) - 1), as_float(x.dtype))


class Softmax:
    """Over each pixel's channels, if there is C with D, H or W. Otherwise over all axes but N and REC."""

    def __call__(self, x: Op) -> Op:
        x = operand(x)
        is_image = any(name in ("D", "H", "W") for name in x.axes.names)
        return ng.softmax(x, x.axes.channel_axis() if is_image else None)


class Tanh:
    """`tanh(x)`"""

    def __call__(self, x: Op) -> Op:
        return ng.tanh(x)


class Logistic:
    """`1 / (1 + exp(-x))`"""

    def __call__(self, x: Op) -> Op:
        return ng.sigmoid(x)


def as_transform(activation: Any, default: Callable[[], Transform] = Identity) -> Transform:
    if activation is ng.softmax:
        return Softmax()  # The function alone would normalise over a whole image.
    return default() if activation is None else function(activation, "the activation")
