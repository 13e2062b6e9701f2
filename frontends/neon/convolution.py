"""Layers that slide a window along the axes named D, H and W."""

from __future__ import annotations

from typing import Any

import ngraph as ng
from ngraph.dialects.attributes import fresh_name
from ngraph.frontends.graph.axes import Axes, Axis
from ngraph.frontends.graph.checks import unmatched
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import renamed
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.activations import Transform
from ngraph.frontends.neon.dense import Activated, Bias
from ngraph.frontends.neon.layer import Layer
from ngraph.frontends.neon.windows import Window, check_fit, sizes_of, windows_of, windows_over
from ngraph.support.arguments import is_among

C, K = Axis(name="C"), Axis(name="K")
SPACE = Axes(Axis(name=name) for name in "DHW")


def _with_channels(x: Op) -> Op:
    """An input without C has one channel, or those of its one fresh axis."""
    others = x.axes.feature_axes() - SPACE
    if C in others:
        return x
    if not others:
        return ng.expand_dims(x, Axis(1, "C"), 0)
    if len(others) == 1 and others[0]._fresh:
        return renamed(x, {others[0]: C})
    raise unmatched("the input has no axis 'C'", {"input": x}, "Name its channels so with ng.map_roles.")


class Convolution(Activated):
    """`filter_shape` is ([[D,] H,] W, K). The filter has the axes (C, those), and the K outputs become C."""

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
        name: str | None = None,
    ) -> None:
        super().__init__(Bias(bias_init), activation, batch_norm, name)
        sizes = sizes_of(filter_shape, "DHWK", "filter_shape")
        if "K" not in sizes or len(sizes) < 2:
            raise user_error(
                f"filter_shape is ([[D,] H,] W, K), with K output channels, not {filter_shape!r}"
            )
        self._axes = Axes(Axis(size, name) for name, size in sizes.items())
        del sizes["K"]
        self._windows, self.filter_init = windows_of(sizes, strides, padding, dilation), filter_init

    def _linear(self, x: Op) -> Op:
        x = _with_channels(x)
        windows, channels = windows_over(x, self._windows), x.axes.find_by_name("C")
        self._as_at_first(x, channels)
        axes = channels + self._axes
        filter = self._tensor("weight", axes, self.filter_init, (axes[:-1], axes[1:]))
        for unused in self._axes[:-1] - windows:
            filter = ng.slice_along_axis(filter, unused, 0)
        return self._slide(x, filter, windows)

    def _slide(self, x: Op, filter: Op, windows: dict[Axis, Window]) -> Op:
        check_fit(x, windows)
        made = Axis(name=fresh_name("K", x.axes.names))
        y = ng.conv(
            x,
            filter if made == K else renamed(filter, {K: made}),
            {axis: axis for axis in windows},
            strides=[w.stride for w in windows.values()],
            padding=[w.amounts for w in windows.values()],
            dilation=[w.dilation for w in windows.values()],
        )
        return renamed(y, {made: C})


def _arranged(x: Op, axes: Axes) -> Op:
    """In that order, with length 1 for each axis that it lacks."""
    return ng.broadcast(x, [(x.axes.find_by_name(name) or [Axis(1, name)])[0] for name in axes.names])


def _cropping(window: Window) -> tuple[int, int]:
    """What to cut from each end of a deconvolution. A negative amount is for zeros to add."""
    before, after = window.amounts[:: -1 if window.padding == "causal" else 1]
    return before, after - (window.stride - 1 if window.padding in ("same", "causal") else 0)


class Deconvolution(Convolution):
    """The transpose of a convolution. With `same` or `causal` padding, a length grows by the stride."""

    def _slide(self, x: Op, filter: Op, windows: dict[Axis, Window]) -> Op:
        params: dict[str, Any] = {}
        zeros = {}
        for axis, window in windows.items():
            letter, (before, after) = axis.name.lower(), _cropping(window)
            params |= {f"str_{letter}": window.stride, f"dil_{letter}": window.dilation}
            params[f"pad_{letter}"], zeros[axis] = (before, max(after, 0)), max(-after, 0)

        # The op takes exactly (C, D, H, W, N), so all the other axes travel as one.
        rest = x.axes - SPACE - C or Axes(Axis(1))
        image = _arranged(x, C + SPACE + rest)
        image = ng.flatten(image, [*image.axes[:4], rest]) if len(rest) > 1 else image
        axes = Axes(Axis(name=name) for name in "CDHW") + image.axes[4:]
        y = ng.deconvolution(params, image, _arranged(filter, K + SPACE + C), axes)
        y = ng.unflatten(y) if len(rest) > 1 else y
        y = y[tuple(slice(None) if axis in x.axes else 0 for axis in y.axes)]
        if any(zeros.values()):
            y = ng.pad(y, [(0, zeros.get(axis, 0)) for axis in y.axes])
        return _arranged(y, x.axes)


class Pooling(Layer):
    """`pool_shape` is ([[[C,] D,] H,] W), or a dict by those names. Padding is left out of each window."""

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
        self._windows = windows_of(sizes_of(pool_shape, "CDHW", "pool_shape"), strides, padding)
        self.pool_type = pool_type

    def __call__(self, x: Op) -> Op:
        x = operand(x)
        windows = windows_over(x, self._windows)
        check_fit(x, windows)
        return ng.pool(
            x,
            {axis: w.size for axis, w in windows.items()},
            self.pool_type,
            strides=[w.stride for w in windows.values()],
            padding=[w.amounts for w in windows.values()],
        )
