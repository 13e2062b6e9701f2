"""What layers share: the mode, and tensors that are made at the first call and reused after."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np

import ngraph as ng
from ngraph.frontends.graph.axes import Axes, Axis, Fresh, fresh_axis
from ngraph.frontends.graph.checks import unmatched
from ngraph.frontends.graph.locations import here, user_error
from ngraph.frontends.graph.matching import Pairs, pairing, renamed
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.initializers import first_values
from ngraph.frontends.neon.settings import Configured
from ngraph.support.dtypes import Array

Part = TypeVar("Part", bound="Layer")


class Layer(Configured):
    """A function of an op. A layer of your own defines `__call__`, and may read `Layer.inference_mode`."""

    inference_mode: ClassVar[bool] = False
    name: str | None = None

    def __init__(self, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise user_error(f"a layer's name is a string or None, not {name!r}")
        self.name = name
        self.tensors: dict[str, Op] = {}
        """Its weights and other kept tensors by name, once it has been called."""
        self._owner, self._made = self, here()
        self._first_axes: dict[str, Axes] = {}

    @staticmethod
    @contextmanager
    def inference_mode_on() -> Iterator[None]:
        """Layers called inside drop nothing, and normalise by their running statistics."""
        before, Layer.inference_mode = Layer.inference_mode, True
        try:
            yield
        finally:
            Layer.inference_mode = before

    @property
    def _called(self) -> str:
        return type(self._owner).__name__ + (f" '{self._owner.name}'" if self._owner.name else "")

    @property
    def _label(self) -> str:
        """Its ops carry this, for profiles and for errors at run time."""
        return f"{self._called} ({os.path.basename(str(self._owner._made))})"

    def _part(self, layer: Part) -> Part:
        """A layer whose tensors count as this one's."""
        layer._owner, layer.tensors = self, self.tensors
        return layer

    def _tensor(
        self,
        name: str,
        axes: Axes,
        init: Any,
        fans: tuple[Axes, Axes] | None = None,
        make: Callable[..., Op] = ng.variable,
    ) -> Op:
        if name not in self.tensors:
            tensor = make(axes, initial_value=lambda axes: first_values(init, axes, fans))
            tensor.metadata["layer"] = self._owner
            self.tensors[name] = tensor.named(name)
        return self.tensors[name]

    def _as_at_first(self, x: Op, features: Axes, role: str = "input") -> tuple[Op, dict[Axis, Axis]]:
        """x with the names that those axes had at the first call, and the renames that it took."""
        first = self._first_axes.setdefault(role, features)
        if (renames := one_to_one(features, first)) is None:
            raise unmatched(
                f"this {self._called} made its weights for other axes than its input now has",
                {"input": x, "first call": first},
                "Use a new layer, or rename the input's axes with ng.cast_axes.",
            )
        return renamed(x, renames), renames

    def _project(self, name: str, x: Op, outputs: Axes, init: Any, gates: Axis | None = None) -> Op:
        """x's features times a weight of ([gates,] outputs, features)."""
        x = _primed(self._as_at_first(x, x.axes.feature_axes(), name)[0], outputs)
        inputs = x.axes.feature_axes()

        def stacked(axes: Axes) -> Array:
            if not callable(init) and len(ng.as_op(init).axes) == len(axes):
                return first_values(init, axes)
            each = range(axes[0].length or 0)
            return np.stack([first_values(init, axes[1:], (inputs, outputs)) for _ in each])

        if gates is None:
            return ng.dot(self._tensor(name, outputs + inputs, init, (inputs, outputs)), x, inputs)
        return ng.dot(self._tensor(name, gates + outputs + inputs, stacked), x, inputs)


def feature_axis(length: int | None = None) -> Axis:
    """Make the fresh axis of a layer's outputs."""
    return fresh_axis(length, Fresh.FEATURE)


def one_to_one(given: Axes, wanted: Axes) -> Pairs | None:
    """Find what to rename to turn the given axes into the wanted ones. Give None if they do not match."""
    renames = pairing(given, wanted)
    if renames is None or not wanted.is_equal_set(renames.get(axis, axis) for axis in given):
        return None
    lengths = [{axis.length, wanted[wanted.index(axis)].length} - {None} for axis in given & wanted]
    return renames if all(len(each) < 2 for each in lengths) else None


def _primed(x: Op, axes: Axes) -> Op:
    """Put a prime on each of the axes that x has, so that a weight can map an axis to itself."""
    return renamed(x, {axis: Axis(name=f"{axis.name}'")._marked(axis._fresh) for axis in x.axes & axes})


def channels_or_features(x: Op) -> Axes:
    return x.axes.find_by_name("C") or x.axes.feature_axes()
