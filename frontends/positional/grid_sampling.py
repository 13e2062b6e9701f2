"""Reading an image at the points of a grid, as ONNX's GridSample and PyTorch's `grid_sample` do.

A grid's last axis, A, lists a point's coordinates. They run from -1 to 1, and come in the reverse order of
the image's axes: x before y. Expressions in this file match axes by name.

A `Filter` is linear unless it is given a cubic's coefficient. Its *taps* are the pixels that a point reads,
with their weights.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, rint, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.interpolation import (
    Filter,
    clamp_to_axis,
    gather_index,
    in_range,
    interpolate,
    saturating_cast,
    working_type,
)
from ngraph.frontends.positional.shapes import (
    Invalid,
    dtype_of,
    format_shape,
    fresh_names,
    names_of,
    shape_of,
)
from ngraph.support.dtypes import F64, kind_of


def sampled_image(build: PositionalBuilder, x: SSAValue, spatial: Sequence[str]) -> SSAValue:
    """Check that x is an image that has pixels, and name its axes N, C and `spatial`."""
    shape = shape_of(x)
    if len(shape) != len(spatial) + 2 or not spatial:
        raise Invalid(
            f"takes a batch, channels and {len(spatial) or 'some'} spatial axes, not {format_shape(shape)}"
        )
    for length in shape[2:]:
        build.evaluator.require(length - 1, f"cannot sample the empty image {format_shape(shape)}")
    return build.rename(x, ["N", "C", *spatial])


@dataclass(frozen=True)
class GridSampler:
    """The settings of one sampling op."""

    build: PositionalBuilder
    mode: str
    """The interpolation: "nearest", "linear" or "cubic"."""
    padding: str
    """What lies outside the image: "zeros", its "border" or its "reflection"."""
    aligns_corners: bool
    """Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges."""

    def sample(self, image: SSAValue, grid: SSAValue) -> SSAValue:
        x = sampled_image(self.build, image, fresh_names(max(len(shape_of(image)) - 2, 0)))
        points = self._read_grid(x, grid)
        y = self._sample_nearest(x, points) if self.mode == "nearest" else self._sample_filtered(x, points)
        return self.build.named.reorder(y.value, names_of(x))

    def _read_grid(self, x: SSAValue, grid: SSAValue) -> dict[str, Expr]:
        """Check the grid against the image x, and return its coordinates in pixels along each axis."""
        build = self.build
        named = build.named
        spatial = names_of(x)[2:]
        shape = shape_of(grid)
        message = f"a grid of {format_shape(shape)} does not fit an image of {format_shape(shape_of(x))}"
        if len(shape) != len(shape_of(x)):
            raise Invalid(message)
        grid = build.fit(grid, [shape_of(x)[0], *shape[1:-1], len(spatial)], message)
        grid = build.rename(grid, ["N", *spatial, "A"])
        # The weights are computed in the grid's type, which must not be coarser than the image's.
        if dtype_of(x) == F64:
            grid = named.cast(grid, F64)
        points = {}
        for i, along in enumerate(reversed(spatial)):
            points[along] = self._to_pixels(named.expr(named.item(grid, "A", i)), type_of(x).lengths[along])
        return points

    def _to_pixels(self, at: Expr, length: Length) -> Expr:
        named = self.build.named
        if self.aligns_corners:
            return (at + 1) * 0.5 * named.length(length - 1, at.dtype)
        return ((at + 1) * named.length(length, at.dtype) - 1) * 0.5

    def _apply_padding(self, at: Expr, length: Length) -> Expr:
        """Clamp or reflect coordinates into the image. With "zeros" they may stay outside."""
        if self.padding == "zeros":
            return at
        if self.padding == "reflection":
            # The two mirrors are `span` apart, and the first is `margin` ahead of pixel 0.
            margin, span = (0.0, length - 1) if self.aligns_corners else (0.5, length)
            period = at.wrap(self.build.named.length(2 * span, at.dtype))
            from_mirror = at + margin
            whole_periods = rint(from_mirror / maximum(period, 1)) * period
            at = abs(from_mirror - whole_periods) - margin
        return clamp_to_axis(at, length)

    def _sample_nearest(self, x: SSAValue, points: Mapping[str, Expr]) -> Expr:
        named = self.build.named
        lengths = dict(type_of(x).data.axes[2:])
        pixels = {
            along: rint(self._apply_padding(points[along], length)) for along, length in lengths.items()
        }
        indices = {along: gather_index(pixels[along], length).value for along, length in lengths.items()}
        y = named.expr(named.gather(x, indices))
        if self.padding != "zeros":
            return y
        within_axes = (in_range(pixels[along], 0, length - 1) for along, length in lengths.items())
        is_inside: Expr = reduce(operator.and_, within_axes)
        return where(is_inside, y, 0)

    def _sample_filtered(self, x: SSAValue, points: Mapping[str, Expr]) -> Expr:
        named = self.build.named
        dtype = dtype_of(x)
        if kind_of(dtype) not in "fiu":
            raise Invalid(f"mode '{self.mode}' needs numbers, not {dtype}")
        taps_by_axis = {}
        for along, length in type_of(x).data.axes[2:]:
            if self.mode == "linear":
                taps = Filter().taps(self._apply_padding(points[along], length), f"{along}_tap")
            else:  # A cubic reaches over the edge from inside, so the padding applies to each of its taps.
                taps = Filter(cubic=-0.75).taps(points[along], f"{along}_tap")
                taps = replace(taps, coordinates=self._apply_padding(taps.coordinates, length))
            # A tap that is still outside has the weight 0, which must not meet an infinity at the edge.
            taps_by_axis[along] = taps.zero_padded(length)
        y = interpolate(named, named.cast(x, working_type(dtype)), taps_by_axis)
        return saturating_cast(named.expr(y), dtype)
