"""The base class of layers. A layer makes its tensors at its first call, and reuses them at later ones."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ClassVar, TypeVar

import numpy as np

import ngraph as ng
from ngraph.frontends.graph.axes import Axes, Axis, FlattenedAxis, Fresh, fresh_axis, lengths_conflict
from ngraph.frontends.graph.checks import axes_mismatch
from ngraph.frontends.graph.locations import user_error, user_location
from ngraph.frontends.graph.matching import Pairs, pair_axes, rename_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.initializers import initial_values
from ngraph.frontends.neon.settings import Configured
from ngraph.support.dtypes import Array

_Sublayer = TypeVar("_Sublayer", bound="Layer")

call_observer: ContextVar[Callable[..., Any] | None] = ContextVar("call_observer", default=None)
"""A function that makes each call of a layer, given the method, the layer and the call's arguments."""


def _observed(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a layer's `__call__` so that it goes through the observer, if there is one."""

    @wraps(call)
    def wrapper(*positional: Any, **named: Any) -> Any:
        observer = call_observer.get()
        return call(*positional, **named) if observer is None else observer(call, *positional, **named)

    return wrapper


class Layer(Configured):
    """A function of an op that may have weights. A layer of your own defines `__call__`.

    name: the layer's name in checkpoints, profiles and messages.
    """

    inference_mode: ClassVar[bool] = False
    """Whether layers are being called inside `inference_mode_on`."""
    name: str | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # This covers a user's layers too, so that a summary lists them.
        if inspect.isfunction(call := vars(cls).get("__call__")):
            cls.__call__ = _observed(call)  # type: ignore[method-assign]

    def __init__(self, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise user_error(f"a layer's name is a string or None, not {name!r}")
        self.name = name
        """The layer's name in checkpoints, profiles and messages, or None to go by its class."""
        self.tensors: dict[str, Op] = {}
        """The layer's weights and other persistent tensors by name, once it has been called."""
        self._owner = self
        """The layer that the user made, which is another one if this is a sublayer."""
        self._made_at = user_location()
        self._first_axes: dict[str, Axes] = {}
        """The feature axes that each input had at the first call, by the input's role."""

    @staticmethod
    @contextmanager
    def inference_mode_on() -> Iterator[None]:
        """Build for inference inside a `with` block: no dropout, and batch norms use running statistics."""
        before = Layer.inference_mode
        Layer.inference_mode = True
        try:
            yield
        finally:
            Layer.inference_mode = before

    @property
    def _class_and_name(self) -> str:
        """The layer's class and any name, for messages."""
        class_name = type(self._owner).__name__
        return f"{class_name} '{self._owner.name}'" if self._owner.name else class_name

    @property
    def _label(self) -> str:
        """The label that `user_location` gives the layer's ops, for profiles and for errors at run time."""
        return f"{self._class_and_name} ({os.path.basename(str(self._owner._made_at))})"

    def _sublayer(self, layer: _Sublayer) -> _Sublayer:
        """Adopt a layer, so that its tensors count as this one's, and return it."""
        layer._owner = self
        layer.tensors = self.tensors
        return layer

    def _tensor(
        self,
        name: str,
        axes: Axes,
        init: Any,
        fans: tuple[Axes, Axes] | None = None,
        make: Callable[..., Op] = ng.variable,
    ) -> Op:
        """Return the layer's tensor of that name, making it if this is its first use.

        `fans` are the axes that count its fan-in and its fan-out, for an initialiser that scales by those.
        """
        if name not in self.tensors:
            tensor = make(axes, initial_value=lambda axes: initial_values(init, axes, fans))
            # A checkpoint names the tensor after this layer.
            tensor.metadata["layer"] = self._owner
            self.tensors[name] = tensor.named(name)
        return self.tensors[name]

    def _match_first_call(self, x: Op, features: Axes, role: str = "input") -> tuple[Op, dict[Axis, Axis]]:
        """Rename x's features to those of the first call, which the weights have. Return the renames too."""
        first = self._first_axes.setdefault(role, features)
        renames = exact_renames(features, first)
        if renames is None:
            raise axes_mismatch(
                f"this {self._class_and_name} made its weights for other axes than its input now has",
                {"input": x, "first call": first},
                "Use a new layer, or rename the input's axes with ng.cast_axes.",
            )
        return rename_axes(x, renames), renames

    def _project(self, name: str, x: Op, outputs: Axes, init: Any, gates: Axis | None = None) -> Op:
        """Contract x's features with the weight `name`, whose axes are ([gates,] outputs, features)."""
        x, _ = self._match_first_call(x, x.axes.feature_axes(), role=name)
        x = _with_primes(x, outputs)
        inputs = x.axes.feature_axes()
        fans = (inputs, outputs)

        def init_each_gate(axes: Axes) -> Array:
            """Initialise each gate's matrix separately, unless `init` is an array that covers all gates."""
            if not callable(init) and len(ng.as_op(init).axes) == len(axes):
                return initial_values(init, axes)
            gate_count = axes[0].length or 0
            return np.stack([initial_values(init, axes[1:], fans) for _ in range(gate_count)])

        if gates is None:
            weight = self._tensor(name, outputs + inputs, init, fans)
        else:
            weight = self._tensor(name, gates + outputs + inputs, init_each_gate)
        return ng.dot(weight, x, inputs)


def feature_axis(length: int | None = None) -> Axis:
    """Make the axis of a layer's outputs. It is fresh: it may match another axis whatever that is named."""
    return fresh_axis(length, Fresh.FEATURE)


def exact_renames(given: Axes, wanted: Axes) -> Pairs | None:
    """Return the renames that turn the given axes into exactly the wanted ones, or None if none do."""
    renames = pair_axes(given, wanted)
    if renames is None or not wanted.is_equal_set(renames.get(axis, axis) for axis in given):
        return None
    shared = given & wanted
    if any(map(lengths_conflict, shared, wanted._select(shared))):
        return None
    return renames


def _with_primes(x: Op, axes: Axes) -> Op:
    """Put a prime on each of the axes that x has, so that a weight can map an axis to itself."""
    return rename_axes(
        x, {axis: Axis(name=f"{axis.name}'")._mark_fresh(axis._fresh) for axis in x.axes & axes}
    )


def group_length(x: Op, channels: Axes, groups: int) -> int:
    """Return the number of x's channels in each group. It is an error if they do not divide evenly."""
    if not channels.size or channels.size % groups:
        remedy = "Give them a length that is a multiple of groups."
        raise axes_mismatch(f"cannot divide the channels into {groups} groups", {"input": x}, remedy)
    return channels.size // groups


def apply_to_parts(function: Callable[[Op], Op], x: Op, axis: Axis, parts: Axes) -> Op:
    """Apply a function to a view of x in which one axis is split into parts. The result has x's axes."""
    merged = rename_axes(x, {axis: FlattenedAxis(parts)})
    y = function(ng.unflatten(merged))
    return ng.cast_axes(ng.flatten(y, merged.axes), x.axes)


def channels_or_features(x: Op) -> Axes:
    """Return x's axis C if it has one, or else all its axes but N and REC."""
    return x.axes.find_by_name("C") or x.axes.feature_axes()
