"""Layers made of layers. Wherever one is wanted here, any function of an op will do, or a list of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import ngraph as ng
from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.checks import labelled, unmatched
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import renamed
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.arguments import function
from ngraph.frontends.neon.layer import Layer, feature_axis, one_to_one
from ngraph.support.arguments import is_among


def _path(layer: Any, what: str) -> Callable[[Any], Any]:
    return Sequential(layer) if isinstance(layer, list | tuple) else function(layer, what)


def _paths(layers: Any, what: str) -> list[Callable[[Any], Any]]:
    if not np.iterable(layers):
        raise user_error(f"{what} must be a list of layers, not {layers!r}")
    return [_path(layer, f"item {i} of {what}") for i, layer in enumerate(layers)]


def added(a: Op, b: Op) -> Op:
    """The sum of two branches, neither of which is broadcast. An axis that the user named keeps its name."""
    renames = one_to_one(b.axes, a.axes)
    if renames is None:
        remedy = "Give them the same lengths, and rename axes that should match with ng.cast_axes."
        raise unmatched("cannot add branches that have different axes", labelled([a, b]), remedy)
    return renamed(b, {old: new for old, new in renames.items() if old._fresh}) + a


def joined(branches: Sequence[Op], fresh: Axis) -> Op:
    """Along C, or else the one feature axis of each that not all have, which takes the fresh name."""
    shared = branches[0].axes.feature_axes()
    for x in branches:
        shared &= x.axes
    own = [x.axes.feature_axes() - shared for x in branches]
    if all(len(axes) == 1 for axes in own):
        alike = [renamed(x, {axes[0]: fresh}) for x, axes in zip(branches, own, strict=True)]
        return ng.concat_along_axis(alike, fresh)
    along = shared.find_by_name("C") or shared
    if len(along) != 1:
        remedy = "Give each an axis named C, or one feature axis."
        raise unmatched("cannot tell which axis to join the branches along", labelled(branches), remedy)
    return ng.concat_along_axis(branches, along[0])


class Sequential(Layer):
    """Applies layers in turn. Any function of an op serves as a layer."""

    def __init__(self, layers: Iterable[Any], *, name: str | None = None) -> None:
        super().__init__(name)
        self.layers = _paths(layers, "layers")

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


class Parallel(Layer):
    """Calls each branch on the input. `concat` joins their outputs, and None lists them."""

    def __init__(
        self, branches: Iterable[Any], mode: str | None = "concat", *, name: str | None = None
    ) -> None:
        super().__init__(name)
        if not is_among(mode, ("concat", None)):
            raise user_error(f"mode is 'concat' or None, not {mode!r}")
        self.branches, self.mode, self._axis = _paths(branches, "branches"), mode, feature_axis()
        if not self.branches:
            raise user_error("Parallel needs at least one branch")

    def __call__(self, x: Any) -> Any:
        outputs = [branch(x) for branch in self.branches]
        return joined([operand(y) for y in outputs], self._axis) if self.mode else outputs


class ResidualModule(Layer):
    """`main_path(x) + side_path(x)`, where the side path is by default x itself."""

    def __init__(self, main_path: Any, side_path: Any = None, *, name: str | None = None) -> None:
        super().__init__(name)
        self.main_path = _path(main_path, "main_path")
        self.side_path = None if side_path is None else _path(side_path, "side_path")

    def __call__(self, x: Op) -> Op:
        main = operand(self.main_path(x))
        return added(operand(x if self.side_path is None else self.side_path(x)), main)
