"""Layers that treat all of a sample's features alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ngraph as ng
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, make_axes
from ngraph.frontends.graph.checks import flag, whole
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import inverse, renamed
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.activations import Transform, as_transform
from ngraph.frontends.neon.arguments import function
from ngraph.frontends.neon.initializers import first_values, not_an_activation
from ngraph.frontends.neon.layer import Layer, channels_or_features, feature_axis
from ngraph.frontends.neon.normalization import BatchNorm
from ngraph.support.dtypes import Array


class Linear(Layer):
    """Contracts every axis but N and REC. The output has a fresh axis of length `nout`, or else `axes`."""

    def __init__(
        self, init: Any, nout: int | None = None, axes: AxesLike | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(name)
        if nout is None and axes is None:
            raise user_error("give nout, the number of outputs, or axes, which names them")
        self.init = init
        self.axes = make_axes(feature_axis(whole(nout, "nout")) if axes is None else axes).feature_axes()
        if nout is not None and self.axes.size not in (None, nout):
            raise user_error(f"nout is {nout}, but the axes are {self.axes}; give only one of them")

    def __call__(self, x: Op) -> Op:
        return self._project("weight", operand(x), self.axes, self.init)


class Bias(Layer):
    """One for each feature. With `shared`, an input that has C gets one for each channel."""

    def __init__(self, init: Any, shared: bool = True, *, name: str | None = None) -> None:
        super().__init__(name)
        self.init, self.shared = init, flag(shared, "shared")

    def __call__(self, x: Op) -> Op:
        x = operand(x)
        if self.init is None:
            return x
        features = channels_or_features(x) if self.shared else x.axes.feature_axes()
        _, renames = self._as_at_first(x, features)
        bias = renamed(self._tensor("bias", features, self.init), inverse(renames))
        return ng.axes_with_order(x + bias, x.axes)


class Activation(Layer):
    """Applies `transform`, which is any function of an op."""

    def __init__(self, transform: Transform | None, *, name: str | None = None) -> None:
        super().__init__(name)
        self.transform = as_transform(transform)

    def __call__(self, x: Op) -> Op:
        return self.transform(operand(x))


class Preprocess(Layer):
    """Applies `functor`, which is any function of an op."""

    def __init__(self, functor: Callable[[Any], Any], *, name: str | None = None) -> None:
        super().__init__(name)
        self.functor = function(functor, "functor")

    def __call__(self, x: Any) -> Any:
        return self.functor(x)


class Activated(Layer):
    """A linear map, then a bias or a batch norm, whose beta makes a bias pointless, then an activation."""

    def __init__(self, bias: Bias, activation: Transform | None, batch_norm: bool, name: str | None) -> None:
        super().__init__(name)
        not_an_activation(bias.init, "bias_init")
        self._shift: Transform = (
            self._part(BatchNorm()) if flag(batch_norm, "batch_norm") else self._part(bias)
        )
        self.activation = as_transform(activation)

    def _linear(self, x: Op) -> Op:
        raise NotImplementedError

    def __call__(self, x: Op) -> Op:
        return self.activation(self._shift(self._linear(operand(x))))


class Affine(Activated):
    """`Linear`, a bias or a batch norm, and an activation."""

    def __init__(
        self,
        weight_init: Any,
        nout: int | None = None,
        bias_init: Any = None,
        activation: Transform | None = None,
        batch_norm: bool = False,
        axes: AxesLike | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(Bias(bias_init, shared=False), activation, batch_norm, name)
        self._dense = self._part(Linear(weight_init, nout, axes))

    def _linear(self, x: Op) -> Op:
        return self._dense(x)


class LookupTable(Layer):
    """A vector for each index, along a fresh first axis. Row `pad_idx` is zero, and gets no gradient."""

    def __init__(
        self,
        vocab_size: int,
        embed_dim: int,
        init: Any,
        update: bool = True,
        pad_idx: int | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self._axes = Axes(
            [Axis(whole(vocab_size, "vocab_size")), feature_axis(whole(embed_dim, "embed_dim"))]
        )
        if pad_idx is not None and whole(pad_idx, "pad_idx", -vocab_size) >= vocab_size:
            raise user_error(f"pad_idx must be below vocab_size, {vocab_size}, not {pad_idx}")
        self.init, self.update, self.pad_idx = init, flag(update, "update"), pad_idx

    def _first_rows(self, axes: Axes) -> Array:
        rows = first_values(self.init, axes, (axes[:1], axes[1:])).copy()
        if self.pad_idx is not None:
            rows[self.pad_idx] = 0
        return rows

    def __call__(self, x: Op) -> Op:
        x = operand(x)
        # Even with no gradient, weight decay would change a variable.
        make = ng.variable if self.update else ng.persistent_tensor
        table = self._tensor("weight", self._axes, self._first_rows, make=make)
        return ng.lookuptable(table, x, self._axes[1:] + x.axes, self.update, self.pad_idx)
