"""Fully connected layers, embeddings, and layers that apply a plain function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ngraph as ng
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, make_axes
from ngraph.frontends.graph.checks import checked_flag, checked_int
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import invert, rename_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.activations import Transform, as_transform
from ngraph.frontends.neon.arguments import checked_callable
from ngraph.frontends.neon.initializers import check_not_activation, initial_values
from ngraph.frontends.neon.layer import Layer, channels_or_features, feature_axis
from ngraph.frontends.neon.normalization import BatchNorm
from ngraph.support.dtypes import Array


class Linear(Layer):
    """A product with a weight matrix, which contracts every axis but N and REC.

    init: the weights' initialiser.
    nout: the number of outputs, which lie along a fresh axis.
    axes: the outputs' axes, in place of `nout`.
    """

    def __init__(
        self, init: Any, nout: int | None = None, axes: AxesLike | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(name)
        if nout is None and axes is None:
            raise user_error("give nout, the number of outputs, or axes, which names them")
        self.init = init
        if axes is None:
            axes = feature_axis(checked_int(nout, "nout"))
        self.axes = make_axes(axes).feature_axes()
        """The outputs' axes: those that were given, without N and REC, or else a fresh one of `nout`."""
        if nout is not None and self.axes.size not in (None, nout):
            raise user_error(f"nout is {nout}, but the axes are {self.axes}; give only one of them")

    def __call__(self, x: Op) -> Op:
        """Return the product of the weights and x. It has the outputs' axes, and then x's N and REC."""
        return self._project("weight", as_operand(x), self.axes, self.init)


class Bias(Layer):
    """A trainable offset for each feature.

    init: the offsets' initialiser. With None, the layer does nothing.
    shared: whether an input that has the axis C gets just one offset for each channel.
    """

    def __init__(self, init: Any, shared: bool = True, *, name: str | None = None) -> None:
        super().__init__(name)
        self.init = init
        self.shared = checked_flag(shared, "shared")

    def __call__(self, x: Op) -> Op:
        """Return x plus the offsets, with x's axes."""
        x = as_operand(x)
        if self.init is None:
            return x
        features = channels_or_features(x) if self.shared else x.axes.feature_axes()
        # The bias has the first call's axes, so it is renamed to those of this input.
        _, renames = self._match_first_call(x, features)
        bias = rename_axes(self._tensor("bias", features, self.init), invert(renames))
        return ng.axes_with_order(x + bias, x.axes)


class Activation(Layer):
    """A layer that applies `transform`, which is an activation or any function of an op."""

    def __init__(self, transform: Transform | None, *, name: str | None = None) -> None:
        super().__init__(name)
        self.transform = as_transform(transform)
        """The function to apply. It is an `Identity` if None was given."""

    def __call__(self, x: Op) -> Op:
        """Return `transform(x)`."""
        return self.transform(as_operand(x))


class Preprocess(Layer):
    """A layer that applies `functor`, which is any function of the layer's input."""

    def __init__(self, functor: Callable[[Any], Any], *, name: str | None = None) -> None:
        super().__init__(name)
        self.functor = checked_callable(functor, "functor")

    def __call__(self, x: Any) -> Any:
        """Return `functor(x)`."""
        return self.functor(x)


class AffineBase(Layer):
    """The base of layers that apply a linear map, then a bias or a batch norm, then an activation."""

    def __init__(self, bias: Bias, activation: Transform | None, batch_norm: bool, name: str | None) -> None:
        super().__init__(name)
        check_not_activation(bias.init, "bias_init")
        # A batch norm has an offset of its own, which would make a bias redundant.
        self._shift: Transform
        if checked_flag(batch_norm, "batch_norm"):
            self._shift = self._sublayer(BatchNorm())
        else:
            self._shift = self._sublayer(bias)
        self.activation = as_transform(activation)
        """The function that is applied last. It is an `Identity` if None was given."""

    def _linear(self, x: Op) -> Op:
        raise NotImplementedError

    def __call__(self, x: Op) -> Op:
        """Return the layer's output for x. The first call makes the weights, and later ones share them."""
        return self.activation(self._shift(self._linear(as_operand(x))))


class Affine(AffineBase):
    """A fully connected layer: a `Linear`, then a bias or a batch norm, then an activation.

    weight_init: the weights' initialiser.
    nout, axes: the number of outputs, or their axes, as `Linear` takes them.
    bias_init: the initialiser of a bias for each output, or None for no bias.
    batch_norm: whether to apply a `BatchNorm` in place of the bias.
    """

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
        self._dense = self._sublayer(Linear(weight_init, nout, axes))

    def _linear(self, x: Op) -> Op:
        return self._dense(x)


class LookupTable(Layer):
    """An embedding, which gives a vector for each index, along a fresh first axis.

    vocab_size, embed_dim: the number of the table's rows, and their length.
    init: the table's initialiser.
    update: whether the table is trained.
    pad_idx: the index of a row that is zero, and gets no gradient.
    """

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
        self._rows = Axis(checked_int(vocab_size, "vocab_size"))
        self._features = feature_axis(checked_int(embed_dim, "embed_dim"))
        if pad_idx is not None and checked_int(pad_idx, "pad_idx", least=-vocab_size) >= vocab_size:
            raise user_error(f"pad_idx must be below vocab_size, {vocab_size}, not {pad_idx}")
        self.init = init
        self.update = checked_flag(update, "update")
        self.pad_idx = pad_idx

    def _initial_table(self, axes: Axes) -> Array:
        rows = initial_values(self.init, axes, (axes[:1], axes[1:])).copy()
        if self.pad_idx is not None:
            rows[self.pad_idx] = 0
        return rows

    def __call__(self, x: Op) -> Op:
        """Return the table's row for each index in x. The result has the row's axis, and then x's axes."""
        x = as_operand(x)
        # Even with no gradient, weight decay would change a variable.
        make = ng.variable if self.update else ng.persistent_tensor
        table = self._tensor("weight", Axes([self._rows, self._features]), self._initial_table, make=make)
        return ng.lookuptable(table, x, self._features + x.axes, self.update, self.pad_idx)
