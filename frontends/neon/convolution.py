"""Layers that slide a window along the axes named D, H and W."""

from __future__ import annotations

from typing import Any

import ngraph as ng
from ngraph.dialects.attributes import fresh_name
from ngraph.frontends.graph.axes import Axes, Axis
from ngraph.frontends.graph.checks import axes_mismatch, checked_int
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import rename_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.activations import Transform
from ngraph.frontends.neon.dense import AffineBase, Bias
from ngraph.frontends.neon.layer import Layer, group_length
from ngraph.frontends.neon.windows import Window, check_fit, checked_sizes, make_windows, windows_by_axis
from ngraph.support.arguments import is_among

C = Axis(name="C")
K = Axis(name="K")
SPACE = Axes(Axis(name=name) for name in "DHW")


def _with_channels(x: Op) -> Op:
    """Return x with an axis C: its own, its one fresh feature axis renamed, or a new one of length 1."""
    others = x.axes.feature_axes() - SPACE
    if C in others:
        return x
    if not others:
        return ng.expand_dims(x, Axis(1, "C"), 0)
    if len(others) == 1 and others[0]._fresh:
        return rename_axes(x, {others[0]: C})
    raise axes_mismatch("the input has no axis 'C'", {"input": x}, "Name its channels so with ng.map_roles.")


class Convolution(AffineBase):
    """A convolution along the axes D, H and W, then a bias or a batch norm, then an activation.

    filter_shape: the filter's sizes, ([[D,] H,] W, K), or a dict by those names. K is the number of output
        channels, which the result calls C. The filter has the input's C and then these axes.
    filter_init: the filter's initialiser.
    strides, dilation: one number, a tuple for the filter's spatial axes, or a dict by their names.
    padding: the zeros to add, given in the same ways. Each is a number, a pair (before, after), "same",
        "valid", "causal" or "full".
    bias_init: the initialiser of a bias for each channel, or None for no bias.
    batch_norm: whether to apply a `BatchNorm` in place of the bias.
    groups: the number of equal groups into which both the input and the output channels divide. An output
        sees only its own group's inputs, so the filter's C is as long as one group.
    """

    _takes_groups = True

    def __init__(
        self,
        filter_shape: Any,
        filter_init: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        bias_init: Any = None,
        activation: Transform | None = None,
        batch_norm: bool = False,
        *,
        groups: int = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(Bias(bias_init), activation, batch_norm, name)
        sizes = checked_sizes(filter_shape, "DHWK", "filter_shape")
        if "K" not in sizes or len(sizes) < 2:
            raise user_error(
                f"filter_shape is ([[D,] H,] W, K), with K output channels, not {filter_shape!r}"
            )
        self._axes = Axes(Axis(size, name) for name, size in sizes.items())
        self.groups = checked_int(groups, "groups")
        if self.groups > 1 and not self._takes_groups:
            raise user_error("a Deconvolution has no groups; use an Upsample and a grouped Convolution")
        if sizes["K"] % self.groups:
            raise user_error(f"cannot divide {sizes['K']} output channels into {groups} groups")
        del sizes["K"]
        self._windows = make_windows(sizes, strides, padding, dilation)
        self.filter_init = filter_init

    def _linear(self, x: Op) -> Op:
        x = _with_channels(x)
        windows = windows_by_axis(x, self._windows)
        channels = x.axes.find_by_name("C")
        # This refuses a number of channels other than the one that the filter was made for.
        self._match_first_call(x, channels)
        if self.groups > 1:
            channels = Axes(Axis(group_length(x, channels, self.groups), "C"))
        axes = channels + self._axes
        fan_in = axes - K
        fan_out = axes - C
        filter = self._tensor("weight", axes, self.filter_init, (fan_in, fan_out))
        # The input may lack a spatial axis along which the filter has length 1.
        for unused in self._axes - K - windows:
            filter = ng.slice_along_axis(filter, unused, 0)
        return self._convolve(x, filter, windows)

    def _convolve(self, x: Op, filter: Op, windows: dict[Axis, Window]) -> Op:
        check_fit(x, windows)
        outputs = Axis(name=fresh_name("K", x.axes.names))  # The input may have a K of its own.
        y = ng.conv(
            x,
            filter if outputs == K else rename_axes(filter, {K: outputs}),
            {axis: axis for axis in windows},
            strides=[w.stride for w in windows.values()],
            padding=[w.amounts for w in windows.values()],
            dilation=[w.dilation for w in windows.values()],
            groups=self.groups,
        )
        return rename_axes(y, {outputs: C})


def _with_order(x: Op, axes: Axes) -> Op:
    """Return x with these axes in this order, adding any that it lacks with length 1."""
    own = {axis.name: axis for axis in x.axes}
    return ng.broadcast(x, [own[name] if name in own else Axis(1, name) for name in axes.names])


def _cropping(window: Window) -> tuple[int, int]:
    """Return how much to cut from each end of a deconvolution. A negative amount means zeros to add."""
    before, after = window.amounts
    if window.padding == "causal":  # Cutting the end keeps each output from depending on a later input.
        before, after = after, before
    if window.padding in ("same", "causal"):
        after -= window.stride - 1  # This makes the length exactly the input's times the stride.
    return before, after


class Deconvolution(Convolution):
    """The transpose of a `Convolution`, with the same arguments, except that `groups` must be 1.

    With "same" or "causal" padding, each spatial length is multiplied by its stride.
    """

    _takes_groups = False

    def _convolve(self, x: Op, filter: Op, windows: dict[Axis, Window]) -> Op:
        params: dict[str, Any] = {}
        trailing_zeros = {}
        for axis, window in windows.items():
            letter = axis.name.lower()
            before, after = _cropping(window)
            params[f"str_{letter}"] = window.stride
            params[f"dil_{letter}"] = window.dilation
            params[f"pad_{letter}"] = (before, max(after, 0))
            trailing_zeros[axis] = max(-after, 0)

        # The op takes exactly (C, D, H, W, N), so all the other axes travel as one.
        rest = (x.axes - SPACE - C) or Axes(Axis(1))
        image = _with_order(x, C + SPACE + rest)
        if len(rest) > 1:
            image = ng.flatten(image, [*image.axes[:4], rest])
        axes = Axes(Axis(name=name) for name in "CDHW") + image.axes[4:]
        y = ng.deconvolution(params, image, _with_order(filter, K + SPACE + C), axes)
        if len(rest) > 1:
            y = ng.unflatten(y)

        # Drop the axes of length 1 that were added for the op.
        y = y[tuple(slice(None) if axis in x.axes else 0 for axis in y.axes)]
        if any(trailing_zeros.values()):
            y = ng.pad(y, [(0, trailing_zeros.get(axis, 0)) for axis in y.axes])
        return _with_order(y, x.axes)


class Pooling(Layer):
    """Max or average pooling along the axes C, D, H and W. Padding counts towards neither.

    pool_shape: the window's sizes, ([[[C,] D,] H,] W), or a dict by those names.
    strides, padding: the same settings as `Convolution` takes.
    pool_type: "max" or "avg".
    """

    def __init__(
        self,
        pool_shape: Any,
        strides: Any = 1,
        padding: Any = 0,
        pool_type: str = "max",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if not is_among(pool_type, ("max", "avg")):
            raise user_error(f"pool_type is 'max' or 'avg', not {pool_type!r}")
        self._windows = make_windows(checked_sizes(pool_shape, "CDHW", "pool_shape"), strides, padding)
        self.pool_type = pool_type

    def __call__(self, x: Op) -> Op:
        x = as_operand(x)
        windows = windows_by_axis(x, self._windows)
        check_fit(x, windows)
        return ng.pool(
            x,
            {axis: w.size for axis, w in windows.items()},
            self.pool_type,
            strides=[w.stride for w in windows.values()],
            padding=[w.amounts for w in windows.values()],
        )
