"""Activation functions as objects. Wherever a layer takes one, any function of an op will do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import ngraph as ng
from ngraph.frontends.graph.elementwise import elu, leaky_relu
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.arguments import checked_callable, finite, positive
from ngraph.frontends.neon.settings import Configured

Transform: TypeAlias = Callable[[Op], Op]


class Identity:
    """The activation that returns its input."""

    def __call__(self, x: Op) -> Op:
        """Return x."""
        return x


class Rectlin(Configured):
    """The rectified linear unit (ReLU): x above 0, and `slope * x` below."""

    def __init__(self, slope: float = 0) -> None:
        self.slope = finite(slope, "slope")

    def __call__(self, x: Op) -> Op:
        """Return x where it is positive, and `slope * x` elsewhere."""
        return leaky_relu(x, self.slope)


class Rectlinclip(Rectlin):
    """A `Rectlin` whose result is never above `cutoff`."""

    def __init__(self, slope: float = 0, cutoff: float = 20) -> None:
        super().__init__(slope)
        self.cutoff = positive(cutoff, "cutoff")

    def __call__(self, x: Op) -> Op:
        """Return the lesser of `cutoff` and the rectified x."""
        return ng.minimum(super().__call__(x), self.cutoff)


class Explin(Configured):
    """The exponential linear unit (ELU): x above 0, and `alpha * (exp(x) - 1)` below."""

    def __init__(self, alpha: float = 1) -> None:
        self.alpha = finite(alpha, "alpha")

    def __call__(self, x: Op) -> Op:
        """Return the ELU of each element."""
        return elu(x, self.alpha)


class Softmax:
    """The softmax over all axes but N and REC. An image, which has C with D, H or W, gets it over C alone."""

    def __call__(self, x: Op) -> Op:
        """Return probabilities with the axes of the logits x."""
        x = as_operand(x)
        is_image = any(name in ("D", "H", "W") for name in x.axes.names)
        return ng.softmax(x, x.axes.channel_axis() if is_image else None)


class Tanh:
    """The hyperbolic tangent."""

    def __call__(self, x: Op) -> Op:
        """Return the hyperbolic tangent of each element."""
        return ng.tanh(x)


class Logistic:
    """The logistic sigmoid, `1 / (1 + exp(-x))`."""

    def __call__(self, x: Op) -> Op:
        """Return the sigmoid of each element."""
        return ng.sigmoid(x)


def as_transform(activation: Any, default: Callable[[], Transform] = Identity) -> Transform:
    """Return the function for a layer's `activation` argument, or a new `default` if that is None."""
    if activation is None:
        return default()
    if activation is ng.softmax:
        return Softmax()  # The bare function would normalise over a whole image.
    return checked_callable(activation, "the activation")
