"""Layers that are made of layers. Each part may also be any function of an op, or a list of parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import ngraph as ng
from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.checks import axes_mismatch, label_operands
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import rename_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.arguments import checked_callable
from ngraph.frontends.neon.layer import Layer, exact_renames, feature_axis
from ngraph.support.arguments import is_among


def _as_layer(layer: Any, what: str) -> Callable[[Any], Any]:
    return Sequential(layer) if isinstance(layer, list | tuple) else checked_callable(layer, what)


def _as_layers(layers: Any, what: str) -> list[Callable[[Any], Any]]:
    if not np.iterable(layers):
        raise user_error(f"{what} must be a list of layers, not {layers!r}")
    return [_as_layer(layer, f"item {i} of {what}") for i, layer in enumerate(layers)]


def add_branches(a: Op, b: Op) -> Op:
    """Return the sum of two branches, without broadcasting. An axis that the user named keeps its name."""
    renames = exact_renames(b.axes, a.axes)
    if renames is None:
        remedy = "Give them the same lengths, and rename axes that should match with ng.cast_axes."
        raise axes_mismatch("cannot add branches that have different axes", label_operands([a, b]), remedy)
    # Only b's fresh axes, which nobody named, are renamed here. The addition matches any of a's.
    return rename_axes(b, {old: new for old, new in renames.items() if old._fresh}) + a


def concat_branches(branches: Sequence[Op], fresh: Axis) -> Op:
    """Concatenate branches along their features.

    If each has exactly one feature axis that not all have, those are joined, and renamed to `fresh`.
    Otherwise the axis is C, or the one feature axis that they share.
    """
    shared = branches[0].axes.feature_axes()
    for x in branches:
        shared &= x.axes
    own = [x.axes.feature_axes() - shared for x in branches]
    if all(len(axes) == 1 for axes in own):
        alike = [rename_axes(x, {axes[0]: fresh}) for x, axes in zip(branches, own, strict=True)]
        return ng.concat_along_axis(alike, fresh)
    along = shared.find_by_name("C") or shared
    if len(along) != 1:
        remedy = "Give each an axis named C, or one feature axis."
        raise axes_mismatch(
            "cannot tell which axis to join the branches along", label_operands(branches), remedy
        )
    return ng.concat_along_axis(branches, along[0])


class Sequential(Layer):
    """A chain of layers, each applied to the result of the one before. Any function of an op will do."""

    def __init__(self, layers: Iterable[Any], *, name: str | None = None) -> None:
        super().__init__(name)
        self.layers = _as_layers(layers, "layers")
        """The list of the layers, in which any nested list has become a `Sequential`."""

    def __call__(self, x: Any) -> Any:
        """Return the last layer's output, or x if there are no layers."""
        for layer in self.layers:
            x = layer(x)
        return x


class Parallel(Layer):
    """Several branches that each take the same input.

    mode: "concat" to join the branches' outputs along their features, or None to return them as a list.
    """

    def __init__(
        self, branches: Iterable[Any], mode: str | None = "concat", *, name: str | None = None
    ) -> None:
        super().__init__(name)
        if not is_among(mode, ("concat", None)):
            raise user_error(f"mode is 'concat' or None, not {mode!r}")
        self.branches = _as_layers(branches, "branches")
        """The list of the branches, in which any nested list has become a `Sequential`."""
        self.mode = mode
        self._axis = feature_axis()
        if not self.branches:
            raise user_error("Parallel needs at least one branch")

    def __call__(self, x: Any) -> Any:
        """Apply each branch to x, and return the outputs as `mode` says."""
        outputs = [branch(x) for branch in self.branches]
        return concat_branches([as_operand(y) for y in outputs], self._axis) if self.mode else outputs


class ResidualModule(Layer):
    """A residual block, `main_path(x) + side_path(x)`, where the side path is by default x itself."""

    def __init__(self, main_path: Any, side_path: Any = None, *, name: str | None = None) -> None:
        super().__init__(name)
        self.main_path = _as_layer(main_path, "main_path")
        """The main path. A list of layers has become a `Sequential`."""
        self.side_path = None if side_path is None else _as_layer(side_path, "side_path")
        """The side path, or None for x itself. A list of layers has become a `Sequential`."""

    def __call__(self, x: Op) -> Op:
        """Return the sum of the two paths' outputs, whose axes must match without broadcasting."""
        main = as_operand(self.main_path(x))
        side = as_operand(x if self.side_path is None else self.side_path(x))
        return add_branches(side, main)
