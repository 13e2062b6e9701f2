"""Batch, layer, RMS and group normalisation, and dropout."""

from __future__ import annotations

from typing import Any

import ngraph as ng
from ngraph.frontends.graph.axes import Axes, Axis
from ngraph.frontends.graph.checks import axes_mismatch, checked_int
from ngraph.frontends.graph.elementwise import widen
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.matching import invert, rename_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.arguments import fraction, not_negative, up_to_one
from ngraph.frontends.neon.layer import Layer, apply_to_parts, channels_or_features, group_length
from ngraph.support.dtypes import F32


class Normalization(Layer):
    """The base of layers that compute `(x - mean) / sqrt(variance + eps) * gamma + beta`."""

    def __init__(self, eps: float, init_gamma: Any, init_beta: Any, name: str | None) -> None:
        super().__init__(name)
        self.eps = not_negative(eps, "eps")
        self.init_gamma = init_gamma
        self.init_beta = init_beta

    def _normalize(self, x: Op, mean: Op, variance: Op, features: Axes) -> Op:
        return self._scale_and_offset(self._standardize(x, mean, variance), features)

    def _standardize(self, x: Op, mean: Op, variance: Op) -> Op:
        return (x - mean) * (1 / ng.sqrt(variance + self.eps))

    def _scale_and_offset(self, x: Op, features: Axes) -> Op:
        gamma = self._tensor("gamma", features, self.init_gamma)
        beta = self._tensor("beta", features, self.init_beta)
        return x * gamma + beta


def _mean_and_variance(x: Op, over: Axes) -> tuple[Op, Op]:
    mean = ng.mean(x, over)
    return mean, ng.mean(ng.square(x - mean), over)


class BatchNorm(Normalization):
    """Batch normalisation of each channel C, or else of each feature, over all the other axes.

    rho: the decay of the running mean and variance, which inference uses.
    eps: a number that is added to the variance.
    init_gamma, init_beta: the initialisers of the trainable scale and offset.
    """

    def __init__(
        self,
        rho: float = 0.9,
        eps: float = 1e-3,
        init_gamma: Any = 1,
        init_beta: Any = 0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(eps, init_gamma, init_beta, name)
        self.rho = fraction(rho, "rho")

    def __call__(self, x: Op) -> Op:
        """Return x normalised by its own statistics, which also update the running ones.

        In inference mode the running statistics are used instead, and are not updated.
        """
        x = widen(as_operand(x))
        # The tensors have the first call's features. x is renamed to those, and the output is renamed back.
        x, renames = self._match_first_call(x, channels_or_features(x))
        features = self._first_axes["input"]
        running_mean = self._tensor("mean", features, 0, make=ng.persistent_tensor)
        running_variance = self._tensor("variance", features, 1, make=ng.persistent_tensor)
        if Layer.inference_mode:
            y = self._normalize(x, running_mean, running_variance, features)
            return rename_axes(y, invert(renames))
        if not x.axes - features:
            raise axes_mismatch("BatchNorm has no axis to take statistics over", {"input": x}, "Give it N.")
        mean, variance = _mean_and_variance(x, x.axes - features)
        updates = [
            ng.assign(running, self.rho * running + (1 - self.rho) * now)
            for running, now in ((running_mean, mean), (running_variance, variance))
        ]
        y = ng.sequential([*updates, self._normalize(x, mean, variance, features)])
        return rename_axes(y, invert(renames))


class LayerNorm(Normalization):
    """Layer normalisation of each sample, at each step, over all axes but N and REC.

    eps: a number that is added to the variance.
    init_gamma, init_beta: the initialisers of the trainable scale and offset.
    """

    def __init__(
        self, eps: float = 1e-5, init_gamma: Any = 1, init_beta: Any = 0, *, name: str | None = None
    ) -> None:
        super().__init__(eps, init_gamma, init_beta, name)

    def __call__(self, x: Op) -> Op:
        """Return x normalised, scaled and offset. Training and inference compute the same."""
        x = widen(as_operand(x))
        x, renames = self._match_first_call(x, x.axes.feature_axes())
        features = x.axes.feature_axes()
        mean, variance = _mean_and_variance(x, features)
        return rename_axes(self._normalize(x, mean, variance, features), invert(renames))


class RMSNorm(Layer):
    """Division of each sample, at each step, by its root mean square over all axes but N and REC.

    eps: a number that is added to the mean square. As in PyTorch, the default is float32's epsilon.
    init_gamma: the initialiser of the trainable scale.
    """

    def __init__(self, eps: float = 2**-23, init_gamma: Any = 1, *, name: str | None = None) -> None:
        super().__init__(name)
        self.eps = not_negative(eps, "eps")
        self.init_gamma = init_gamma

    def __call__(self, x: Op) -> Op:
        """Return x normalised and scaled. Training and inference compute the same."""
        x = widen(as_operand(x))
        x, renames = self._match_first_call(x, x.axes.feature_axes())
        features = x.axes.feature_axes()
        mean_square = ng.mean(ng.square(x), features)
        gamma = self._tensor("gamma", features, self.init_gamma)
        y = x * (1 / ng.sqrt(mean_square + self.eps)) * gamma
        return rename_axes(ng.axes_with_order(y, x.axes), invert(renames))


class GroupNorm(Normalization):
    """Group normalisation of each sample, at each step, over each group of channels and the other features.

    groups: the number of equal groups into which the axis C, or else the only feature axis, divides.
    eps: a number that is added to the variance.
    init_gamma, init_beta: the initialisers of each channel's trainable scale and offset.
    """

    def __init__(
        self,
        groups: int,
        eps: float = 1e-5,
        init_gamma: Any = 1,
        init_beta: Any = 0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(eps, init_gamma, init_beta, name)
        self.groups = checked_int(groups, "groups")

    def __call__(self, x: Op) -> Op:
        """Return x normalised, scaled and offset. Training and inference compute the same."""
        x = widen(as_operand(x))
        if len(channels_or_features(x)) != 1:
            remedy = "Name its channels so with ng.map_roles."
            raise axes_mismatch("the input has no axis 'C'", {"input": x}, remedy)
        x, renames = self._match_first_call(x, channels_or_features(x))
        channels = channels_or_features(x)
        group = Axis(self.groups)
        member = Axis(group_length(x, channels, self.groups))

        def standardize(grouped: Op) -> Op:
            mean, variance = _mean_and_variance(grouped, grouped.axes.feature_axes() - group)
            return self._standardize(grouped, mean, variance)

        y = apply_to_parts(standardize, x, channels[0], Axes([group, member]))
        y = self._scale_and_offset(y, channels)
        return rename_axes(ng.axes_with_order(y, x.axes), invert(renames))


class Dropout(Layer):
    """Dropout, which keeps each element with probability `keep` and divides it by that.

    In inference mode the layer does nothing.
    """

    def __init__(self, keep: float = 0.5, *, name: str | None = None) -> None:
        super().__init__(name)
        self.keep = up_to_one(keep, "keep")

    def __call__(self, x: Op) -> Op:
        """Return x with elements zeroed at random. Each call of a computation draws a new mask."""
        x = as_operand(x)
        if Layer.inference_mode or self.keep == 1:
            return x
        # Draws in a narrower type would round the probability.
        is_kept = ng.uniform(ng.cast(x, F32)) < self.keep
        is_kept.metadata["dropout"] = self  # By this, loop_eval knows a graph that was built for training.
        return ng.where(is_kept, x * (1 / self.keep), 0)
