"""Activations. Wherever one is wanted, any function of an op will do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import ngraph as ng
from ngraph.frontends.neon.arguments import finite, function, positive
from ngraph.graph.leaves import operand
from ngraph.graph.nodes import Op

Transform: TypeAlias = Callable[[Op], Op]


class Identity:
    """`x`"""

    def __call__(self, x: Op) -> Op:
        return x


class Rectlin:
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


class Explin:
    """x above 0, and `alpha * (exp(x) - 1)` below."""

    def __init__(self, alpha: float = 1) -> None:
        self.alpha = finite(alpha, "alpha")

    def __call__(self, x: Op) -> Op:
        x = operand(x)
        # Were the side that is not taken to overflow, the gradient would be NaN.
        return ng.where(x > 0, x, self.alpha * (ng.exp(ng.where(x > 0, 0, x)) - 1))


class Softmax:
    """Over all axes but N and REC."""

    def __call__(self, x: Op) -> Op:
        return ng.softmax(x)


class Tanh:
    """`tanh(x)`"""

    def __call__(self, x: Op) -> Op:
        return ng.tanh(x)


class Logistic:
    """`1 / (1 + exp(-x))`"""

    def __call__(self, x: Op) -> Op:
        return ng.sigmoid(x)


def as_transform(activation: Any, default: Callable[[], Transform] = Identity) -> Transform:
    return default() if activation is None else function(activation, "the activation")
