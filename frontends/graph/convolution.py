"""Convolution and pooling: by axis name, and in Nervana Graph's positional forms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import Axis as Taps
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import Length, exact_quotient
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, Window, type_of
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, make_axes
from ngraph.frontends.graph.checks import among, as_mapping, inferred, merged, unmatched, whole, with_axes
from ngraph.frontends.graph.elementwise import as_float, operands
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import matched_for_product
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.shapes import amounts, cast_axes
from ngraph.support.arguments import is_among
from ngraph.support.dtypes import widened


def _for_each(setting: Any, axes: Axes, default: int, what: str) -> list[Any]:
    """A setting for each axis, from one for all, a list, or a mapping from axes or their names."""
    if isinstance(setting, Mapping):
        given = {getattr(key, "name", key): value for key, value in setting.items()}
        if given.keys() <= set(axes.names):
            return [given.get(name, default) for name in axes.names]
    elif not isinstance(setting, Sequence):
        return [setting] * len(axes)
    elif len(setting) == len(axes):
        return list(setting)
    raise user_error(f"{what} must be one number, or one for each of the axes {axes}, not {setting!r}")


def _settings(along: Axes, strides: Any, dilation: Any, padding: Any) -> list[tuple[int, int, int, int]]:
    """Each window's stride, dilation, and padding before and after."""
    each = zip(
        _for_each(strides, along, 1, "strides"),
        _for_each(dilation, along, 1, "dilation"),
        _for_each(padding, along, 0, "padding"),
        strict=True,
    )
    return [(whole(stride, "a stride"), whole(gap, "a dilation"), *amounts(pad)) for stride, gap, pad in each]


def _windows(
    along: Axes, taps: Sequence[Taps], settings: Sequence[tuple[int, int, int, int]]
) -> list[Window]:
    return [Window(t, axis.name, *setting) for axis, t, setting in zip(along, taps, settings, strict=True)]


def _check_groups(x: Op, filter: Op, inputs: Axes, outputs: Axes, groups: int) -> None:
    problem, given = f"cannot divide the channels into {groups} groups", {"input": x, "filter": filter}
    if (len(inputs), len(outputs)) != (1, 1):
        remedy = "Give the filter one axis that it shares with the input, and one of its own."
        raise unmatched(problem, given, remedy)
    total, each = inputs.size, (filter.axes & inputs).size
    if total is not None and each is not None and total != each * groups:
        raise unmatched(problem, given, f"Give the filter's axis '{inputs[0].name}' the length of one group.")


def conv(
    x: Any,
    filter: Any,
    window: Mapping[Axis, Axis],
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Op:
    """Slide a filter over x. `window` maps each axis of x to slide along to the filter's axis that does it.

    The other axes that the two share are the input channels, and are summed. The filter's own axes, the
    output channels, take their place. The slid axes keep their names. With `groups`, the filter has one
    axis of each kind, and its input channels are those of one group.
    """
    (x, filter), dtype = operands([x, filter])
    window = as_mapping(window, "from the input's axes to the filter's")
    along, taps = among("slide along", x, window.keys()), among("slide", filter, window.values())
    x, filter = matched_for_product("convolve", x, filter, but=along | taps | x.axes.batch_axes())
    inputs, outputs = (x.axes - along) & (filter.axes - taps), filter.axes - taps - x.axes
    settings, groups = _settings(along, strides, dilation, padding), whole(groups, "groups")
    if groups == 1:
        merged("convolve", {"input": x, "filter": filter}, but=along | taps)
    else:
        _check_groups(x, filter, inputs, outputs, groups)
    position = x.axes.index(inputs[0]) if inputs else len(x.axes)
    order = (x.axes[:position] - inputs) + outputs + (x.axes[position:] - inputs)

    def emit(build: AxesBuilder, image: SSAValue, weights: SSAValue) -> SSAValue:
        # A filter's axis may be named like the one that it slides along.
        names = [*type_of(image).names, *type_of(weights).names]
        renames = {name: fresh_name(f"{name}'", names) for name in taps.names if name in type_of(image).names}
        image, weights = build.convert(image, dtype), build.rename(build.convert(weights, dtype), renames)
        lengths, group = type_of(weights).lengths, fresh_name("group", names)
        windows = _windows(
            along, [Taps(n, lengths[n]) for n in (renames.get(t, t) for t in taps.names)], settings
        )
        if groups == 1:
            return build.reorder(build.conv(image, weights, inputs.names, windows), order.names)
        (channels,), (made,) = inputs.names, outputs.names
        if (each := exact_quotient(lengths[made], groups)) is None:
            raise VerifyException(f"{lengths[made]} output channels do not divide into {groups} groups")
        image = build.split(image, channels, {group: groups, channels: lengths[channels]})
        y = build.conv(image, build.split(weights, made, {group: groups, made: each}), [channels], windows)
        return build.reorder(build.merge(y, [group, made], made), order.names)

    return inferred("conv", [x, filter], emit)


def pool(
    x: Any, window: Mapping[Axis, int], op: str = "max", strides: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Op:
    """The `max` or `avg` of each window, leaving out its padding. `window` maps axes to sizes."""
    if not is_among(op, ("max", "avg")):
        raise user_error(f"a pool is 'max' or 'avg', not {op!r}")
    x, window = operand(x), as_mapping(window, "from axes to the window's sizes")
    along = among("pool along", x, window.keys())
    sizes, settings = (
        [whole(size, "a window") for size in window.values()],
        _settings(along, strides, dilation, padding),
    )

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        lengths = type_of(value).lengths
        windows = _windows(
            along,
            [Taps(fresh_name(f"{a}'", lengths), n) for a, n in zip(along.names, sizes, strict=True)],
            settings,
        )
        if op == "max":
            return build.pool("max", value, windows)
        wide = widened(as_float(x.dtype))
        ones = build.full(1, TensorType.of({name: lengths[name] for name in along.names}, wide))
        totals = (build.pool("sum", each, windows) for each in (build.convert(value, wide), ones))
        return build.convert(build.apply("div", *totals), as_float(x.dtype))

    return inferred("pool", [x], emit)


def _in_roles(x: Op, roles: str, what: str) -> Op:
    if len(x.axes) != len(roles):
        raise unmatched(
            f"the {what} must have {len(roles)} axes", {what: x}, f"Put them in the order {', '.join(roles)}."
        )
    return cast_axes(x, [a._renamed(Axis(None, role)) for role, a in zip(roles, x.axes, strict=True)])


def _input_and_filter(inputs: Op, filters: Op, filter_roles: str) -> tuple[Op, Op]:
    x, filter = _in_roles(inputs, "CDHWN", "input"), _in_roles(filters, filter_roles, "filter")
    counts = {x.axes[0].length, filter.axes[filter_roles.index("C")].length} - {None}
    if len(counts) > 1:
        raise unmatched(
            "the input and the filter have different numbers of channels",
            {"input": inputs, "filter": filters},
            f"Order their axes as C, D, H, W, N and {', '.join(filter_roles)}, with one length for C.",
        )
    return x, filter


def _listed(params: Mapping[str, Any], letters: str) -> dict[str, Any]:
    params = as_mapping(params, "of settings such as pad_h and str_w")
    defaults = {"strides": ("str", 1), "padding": ("pad", 0), "dilation": ("dil", 1)}
    return {
        name: [params.get(f"{key}_{letter}", n) for letter in letters] for name, (key, n) in defaults.items()
    }


def convolution(params: Mapping[str, Any], inputs: Any, filters: Any, axes: AxesLike) -> Op:
    """By position: (C, D, H, W, N) and (C, T, R, S, K) give (K, M, P, Q, N), which `axes` names.

    `params` holds `pad_d`, `str_h`, `dil_w` and so on.
    """
    inputs, filters = operand(inputs), operand(filters)
    x, filter = _input_and_filter(inputs, filters, "CTRSK")
    y = conv(x, filter, dict(zip(x.axes[1:4], filter.axes[1:4], strict=True)), **_listed(params, "dhw"))
    return with_axes("convolution", y, axes, {"input": inputs, "filter": filters})


def deconvolution(params: Mapping[str, Any], inputs: Any, filters: Any, axes: AxesLike) -> Op:
    """The transpose of `convolution`: (C, D, H, W, N) and (K, T, R, S, C) give (K, M, P, Q, N).

    Under a stride several lengths convolve to the input's. `axes` may choose one; the default is the least.
    """
    inputs, filters = operand(inputs), operand(filters)
    (x, filter), dtype = operands(_input_and_filter(inputs, filters, "KTRSC"))
    along, wanted, listed = x.axes[1:4], make_axes(axes), _listed(params, "dhw")
    settings = _settings(along, listed["strides"], listed["dilation"], listed["padding"])

    def emit(build: AxesBuilder, y: SSAValue, weights: SSAValue) -> SSAValue:
        given, windows = type_of(y).lengths, _windows(along, type_of(weights).data.axes[1:4], settings)
        lengths: dict[str, Length] = {}
        for w, chosen in zip(windows, (*wanted.lengths[1:], None, None, None), strict=False):
            least = (given[w.along] - 1) * w.stride + w.span - w.before - w.after
            lengths[w.along] = (
                chosen if chosen is not None and w.positions(chosen) == given[w.along] else least
            )
        spread = build.transposed_conv(
            build.convert(y, dtype), build.convert(weights, dtype), windows, lengths
        )
        return build.reorder(spread, list("KDHWN"))

    y = inferred("deconvolution", [x, filter], emit)
    return with_axes("deconvolution", y, wanted, {"input": inputs, "filter": filters})


def pooling(params: Mapping[str, Any], inputs: Any, axes: AxesLike) -> Op:
    """By position, over (C, D, H, W, N). `params` holds `op`, the window `J T R S`, `pad_*` and `str_*`."""
    inputs = operand(inputs)
    x, listed = _in_roles(inputs, "CDHWN", "input"), _listed(params, "cdhw")
    window = {axis: params.get(size, 1) for axis, size in zip(x.axes, "JTRS", strict=False)}
    y = pool(x, window, params.get("op", "max"), **listed)
    return with_axes("pooling", y, axes, {"input": inputs})
