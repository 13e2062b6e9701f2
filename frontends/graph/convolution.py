"""Convolution and pooling: `conv` and `pool` go by axis name, and Nervana Graph's forms go by position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import Axis as TypedAxis
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import Length, exact_quotient
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, Window, type_of
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, lengths_conflict, make_axes, name_of
from ngraph.frontends.graph.checks import (
    axes_mismatch,
    checked_int,
    checked_mapping,
    checked_padding,
    find_axes,
    unify_axes,
)
from ngraph.frontends.graph.inference import infer_op, with_axes
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_for_contraction
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.promotion import float_type_for, promote_operands
from ngraph.frontends.graph.shapes import cast_axes
from ngraph.support.arguments import is_among
from ngraph.support.dtypes import widened

_SPATIAL = slice(1, 4)
"""The positions of the three spatial axes, in the positional forms' inputs and filters."""


class _Geometry(NamedTuple):
    """The way in which a window moves along one axis."""

    stride: int
    dilation: int
    before: int
    after: int


def _per_axis(setting: Any, axes: Axes, default: int, what: str) -> list[Any]:
    """Return a setting for each axis, given one for all, a list, or a mapping from axes or their names."""
    if isinstance(setting, Mapping):
        by_name = {name_of(key): value for key, value in setting.items()}
        if by_name.keys() <= set(axes.names):
            return [by_name.get(name, default) for name in axes.names]
    elif not isinstance(setting, Sequence):
        return [setting] * len(axes)
    elif len(setting) == len(axes):
        return list(setting)
    raise user_error(f"{what} must be one number, or one for each of the axes {axes}, not {setting!r}")


def _geometries(along: Axes, strides: Any, dilation: Any, padding: Any) -> list[_Geometry]:
    """Check the user's settings, and return the geometry of each spatial axis."""
    settings = zip(
        _per_axis(strides, along, 1, "strides"),
        _per_axis(dilation, along, 1, "dilation"),
        _per_axis(padding, along, 0, "padding"),
        strict=True,
    )
    return [
        _Geometry(checked_int(stride, "a stride"), checked_int(gap, "a dilation"), *checked_padding(pad))
        for stride, gap, pad in settings
    ]


def _windows(along: Axes, taps: Sequence[TypedAxis], geometries: Sequence[_Geometry]) -> list[Window]:
    """Return the IR's window for each spatial axis. `taps` are the axes of the window's own elements."""
    return [
        Window(tap, axis.name, *geometry) for axis, tap, geometry in zip(along, taps, geometries, strict=True)
    ]


def _check_groups(x: Op, filter: Op, in_channels: Axes, out_channels: Axes, groups: int) -> None:
    problem = f"cannot divide the channels into {groups} groups"
    operands = {"input": x, "filter": filter}
    if len(in_channels) != 1 or len(out_channels) != 1:
        remedy = "Give the filter one axis that it shares with the input, and one of its own."
        raise axes_mismatch(problem, operands, remedy)
    total = in_channels.size
    per_group = (filter.axes & in_channels).size
    if total is not None and per_group is not None and total != per_group * groups:
        remedy = f"Give the filter's axis '{in_channels[0].name}' the length of one group."
        raise axes_mismatch(problem, operands, remedy)


def conv(
    x: Any,
    filter: Any,
    window: Mapping[Axis, Axis],
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Op:
    """Return the convolution of x with a filter, whose axes are chosen by name.

    window: a dict from each spatial axis of x to the filter's axis that slides along it.
    strides, dilation: one number for all the spatial axes, a list, or a dict by axis.
    padding: the zeros to add, given in the same ways. Each may also be a pair (before, after).
    groups: the number of groups that the channels divide into. With more than one, the filter has one axis
        of output channels and one of input channels, which is as long as one group.

    The other axes that x and the filter share are the input channels, and are summed. The filter's own
    axes are the output channels, and take their place. The spatial axes keep their names.
    """
    (x, filter), dtype = promote_operands([x, filter])
    window = checked_mapping(window, "from the input's axes to the filter's")
    along = find_axes("slide along", x, window.keys())
    taps = find_axes("slide", filter, window.values())
    # If the operands share no channel axis, an unnamed axis is renamed to the one that it stands for.
    x, filter = match_for_contraction("convolve", x, filter, excluded=along | taps | x.axes.batch_axes())
    in_channels = (x.axes - along) & (filter.axes - taps)
    out_channels = filter.axes - taps - x.axes
    geometries = _geometries(along, strides, dilation, padding)
    groups = checked_int(groups, "groups")
    if groups == 1:
        unify_axes("convolve", {"input": x, "filter": filter}, may_differ=along | taps)
    else:
        _check_groups(x, filter, in_channels, out_channels, groups)
    position = x.axes.index(in_channels[0]) if in_channels else len(x.axes)
    order = (x.axes[:position] - in_channels) + out_channels + (x.axes[position:] - in_channels)

    def emit(build: AxesBuilder, image: SSAValue, weights: SSAValue) -> SSAValue:
        # A filter's axis may be named like the one that it slides along, but the IR needs them distinct.
        image_names = type_of(image).names
        taken = [*image_names, *type_of(weights).names]
        renames = {name: fresh_name(f"{name}'", taken) for name in taps.names if name in image_names}
        image = build.convert(image, dtype)
        weights = build.rename(build.convert(weights, dtype), renames)
        lengths = type_of(weights).lengths
        tap_names = [renames.get(name, name) for name in taps.names]
        windows = _windows(along, [TypedAxis(name, lengths[name]) for name in tap_names], geometries)
        if groups == 1:
            return build.reorder(build.conv(image, weights, in_channels.names, windows), order.names)

        # The group is split off both kinds of channel, and so is a batch axis of the convolution.
        group = fresh_name("group", taken)
        (in_name,) = in_channels.names
        (out_name,) = out_channels.names
        outputs_per_group = exact_quotient(lengths[out_name], groups)
        if outputs_per_group is None:
            raise VerifyException(f"{lengths[out_name]} output channels do not divide into {groups} groups")
        image = build.split(image, in_name, {group: groups, in_name: lengths[in_name]})
        weights = build.split(weights, out_name, {group: groups, out_name: outputs_per_group})
        y = build.conv(image, weights, [in_name], windows)
        return build.reorder(build.merge(y, [group, out_name], out_name), order.names)

    return infer_op("conv", [x, filter], emit)


def pool(
    x: Any, window: Mapping[Axis, int], op: str = "max", strides: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Op:
    """Return the maximum or the mean of each window of x. Padding counts towards neither.

    window: a dict from each axis to pool along to the window's size.
    op: "max" or "avg".
    strides, padding, dilation: the same settings as `conv` takes.
    """
    if not is_among(op, ("max", "avg")):
        raise user_error(f"a pool is 'max' or 'avg', not {op!r}")
    x = as_operand(x)
    window = checked_mapping(window, "from axes to the window's sizes")
    along = find_axes("pool along", x, window.keys())
    sizes = [checked_int(size, "a window") for size in window.values()]
    geometries = _geometries(along, strides, dilation, padding)

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        lengths = type_of(value).lengths
        taps = [
            TypedAxis(fresh_name(f"{name}'", lengths), size)
            for name, size in zip(along.names, sizes, strict=True)
        ]
        windows = _windows(along, taps, geometries)
        if op == "max":
            return build.pool("max", value, windows)
        # Pooling ones counts the elements of each window that are not padding.
        result_type = float_type_for(x.dtype)
        compute_type = widened(result_type)
        ones = build.full(1, TensorType.of({name: lengths[name] for name in along.names}, compute_type))
        totals = build.pool("sum", build.convert(value, compute_type), windows)
        counts = build.pool("sum", ones, windows)
        return build.convert(build.apply("div", totals, counts), result_type)

    return infer_op("pool", [x], emit)


# Nervana Graph's positional forms.


def _with_roles(x: Op, roles: str, what: str) -> Op:
    """Rename x's axes by position, each to one letter of `roles`."""
    if len(x.axes) != len(roles):
        remedy = f"Put them in the order {', '.join(roles)}."
        raise axes_mismatch(f"the {what} must have {len(roles)} axes", {what: x}, remedy)
    axes = [axis._renamed_to(Axis(None, role)) for role, axis in zip(roles, x.axes, strict=True)]
    return cast_axes(x, axes)


def _input_and_filter(inputs: Op, filters: Op, filter_roles: str) -> tuple[Op, Op]:
    """Rename both operands' axes to their roles, and check that they agree on the channels C."""
    x = _with_roles(inputs, "CDHWN", "input")
    filter = _with_roles(filters, filter_roles, "filter")
    if lengths_conflict(x.axes[0], filter.axes[filter_roles.index("C")]):
        raise axes_mismatch(
            "the input and the filter have different numbers of channels",
            {"input": inputs, "filter": filters},
            f"Order their axes as C, D, H, W, N and {', '.join(filter_roles)}, with one length for C.",
        )
    return x, filter


def _window_settings(params: Mapping[str, Any], letters: str) -> dict[str, Any]:
    """Turn settings such as `str_h` into the keyword arguments of `conv`, for the axes with these letters."""
    params = checked_mapping(params, "of settings such as pad_h and str_w")
    return {
        "strides": [params.get(f"str_{letter}", 1) for letter in letters],
        "padding": [params.get(f"pad_{letter}", 0) for letter in letters],
        "dilation": [params.get(f"dil_{letter}", 1) for letter in letters],
    }


def convolution(params: Mapping[str, Any], inputs: Any, filters: Any, axes: AxesLike) -> Op:
    """Return a three-dimensional convolution whose operands' axes go by position.

    params: the padding, stride and dilation of each spatial axis, as `pad_d`, `str_h`, `dil_w` and so on.
    inputs: a tensor of (C, D, H, W, N).
    filters: a tensor of (C, T, R, S, K), where T, R and S slide along D, H and W.
    axes: the result's axes, in the order (K, M, P, Q, N).
    """
    inputs = as_operand(inputs)
    filters = as_operand(filters)
    x, filter = _input_and_filter(inputs, filters, "CTRSK")
    window = dict(zip(x.axes[_SPATIAL], filter.axes[_SPATIAL], strict=True))
    y = conv(x, filter, window, **_window_settings(params, "dhw"))
    return with_axes("convolution", y, axes, {"input": inputs, "filter": filters})


def deconvolution(params: Mapping[str, Any], inputs: Any, filters: Any, axes: AxesLike) -> Op:
    """Return the transpose of a `convolution`, whose operands' axes go by position.

    params: the settings of that convolution.
    inputs: a tensor of (C, D, H, W, N).
    filters: a tensor of (K, T, R, S, C).
    axes: the result's axes, in the order (K, M, P, Q, N). Under a stride, several lengths convolve to the
        input's. An axis may have any of those, and by default gets the least.
    """
    inputs = as_operand(inputs)
    filters = as_operand(filters)
    (x, filter), dtype = promote_operands(_input_and_filter(inputs, filters, "KTRSC"))
    along = x.axes[_SPATIAL]
    wanted = make_axes(axes)
    geometries = _geometries(along, **_window_settings(params, "dhw"))

    def emit(build: AxesBuilder, y: SSAValue, weights: SSAValue) -> SSAValue:
        windows = _windows(along, type_of(weights).data.axes[_SPATIAL], geometries)
        # If `axes` has too few, that is reported below, once the result's axes are known.
        requested = dict(zip(along.names, wanted.lengths[_SPATIAL], strict=False))
        lengths = {
            window.along: _transposed_length(window, type_of(y).lengths[window.along], requested)
            for window in windows
        }
        result = build.transposed_conv(
            build.convert(y, dtype), build.convert(weights, dtype), windows, lengths
        )
        return build.reorder(result, list("KDHWN"))

    y = infer_op("deconvolution", [x, filter], emit)
    return with_axes("deconvolution", y, wanted, {"input": inputs, "filter": filters})


def _transposed_length(window: Window, input_length: Length, requested: Mapping[str, int | None]) -> Length:
    """Return a length that convolves to `input_length`: the requested one if it does, or else the least."""
    length = requested.get(window.along)
    if length is not None and window.positions(length) == input_length:
        return length
    return (input_length - 1) * window.stride + window.span - window.before - window.after


def pooling(params: Mapping[str, Any], inputs: Any, axes: AxesLike) -> Op:
    """Return the pooling of a tensor whose axes go by position.

    params: `op`, which is "max" or "avg"; the window's sizes `J`, `T`, `R` and `S` along C, D, H and W; and
        each axis's padding and stride, as `pad_c`, `str_h` and so on.
    inputs: a tensor of (C, D, H, W, N).
    axes: the result's axes, in the same order.
    """
    inputs = as_operand(inputs)
    x = _with_roles(inputs, "CDHWN", "input")
    settings = _window_settings(params, "cdhw")
    window = {axis: params.get(size, 1) for axis, size in zip(x.axes[:-1], "JTRS", strict=True)}
    y = pool(x, window, params.get("op", "max"), **settings)
    return with_axes("pooling", y, axes, {"input": inputs})
