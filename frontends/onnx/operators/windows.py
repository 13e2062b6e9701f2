"""ONNX's convolutions and pools."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, Window, type_of
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.operators.normalization import per_channel
from ngraph.frontends.positional import Invalid, dtype_of, names_of, shape_of, shown
from ngraph.frontends.positional.interpolation import Filter, interpolated, within
from ngraph.support.dtypes import BOOL, I64, widened
from ngraph.support.lengths import Length, ceildiv, maximum, minimum, product


def _spatial_names(rank: int) -> list[tuple[str, str]]:
    """Of each spatial axis and of its window's taps."""
    usual = list(zip("DHW", "TRS", strict=True))
    return [(f"X{i}", f"T{i}") for i in range(rank - 3)] + usual[max(3 - rank, 0) :]


def _channels_first(node: Node, x: SSAValue) -> SSAValue:
    if (rank := len(shape_of(x)) - 2) < 1:
        raise Invalid(f"takes a batch, channels and spatial axes, but got the shape {shown(shape_of(x))}")
    return node.build.call(x, ["N", "C", *(along for along, _ in _spatial_names(rank))])


def _auto_pad(node: Node) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _declared(node: Node, rank: int, sizes: Sequence[Length]) -> list[Window]:
    """The windows with the padding that `pads` gives."""
    strides, dilations = (node.integers(name, []) or [1] * rank for name in ("strides", "dilations"))
    pads = node.integers("pads", []) or [0] * 2 * rank
    if (
        not len(sizes) == len(strides) == len(dilations) == len(pads) / 2 == rank > 0
        or min(strides + dilations) < 1
        or min(pads) < 0
    ):
        raise Invalid(f"its window, strides, dilations and pads do not fit {rank} spatial axes")
    for size in sizes:
        node.build.known.require(size - 1, f"the window {shown(sizes)} is empty")
    pads = pads if _auto_pad(node) == "NOTSET" else [0] * 2 * rank
    return [
        Window(Axis(taps, sizes[i]), along, strides[i], dilations[i], pads[i], pads[rank + i])
        for i, (along, taps) in enumerate(_spatial_names(rank))
    ]


def _padded_by(node: Node, window: Window, total: Length) -> Window:
    before = total // 2 if _auto_pad(node) == "SAME_UPPER" else total - total // 2
    return replace(window, before=before, after=total - before)


def windows_of(node: Node, x: SSAValue, sizes: Sequence[Length]) -> list[Window]:
    lengths = shape_of(x)[2:]
    windows = _declared(node, len(lengths), sizes)
    if not _auto_pad(node).startswith("SAME"):
        return windows
    return [
        _padded_by(node, window, maximum(window.span - 1 - (length - 1) % window.stride, 0))
        for window, length in zip(windows, lengths, strict=True)
    ]


def _filter_sizes(node: Node, filter: SSAValue) -> Sequence[Length]:
    sizes = shape_of(filter)[2:]
    if declared := node.integers("kernel_shape", []):
        complaint = f"kernel_shape is {declared}, but the filter's is {list(sizes)}"
        if len(declared) != len(sizes):
            raise Invalid(complaint)
        for size, wanted in zip(sizes, declared, strict=True):
            node.build.known.same(size, wanted, complaint)
    return sizes


def _places(named: AxesBuilder, window: Window, count: Length) -> SSAValue:
    """What each tap reads at each of the window's positions. Padding is outside the axis."""
    f = named.apply
    starts = f("mul", named.iota(Axis(window.along, count), I64), window.stride)
    offsets = f(
        "sub", f("mul", named.iota(window.taps, I64), window.dilation), named.length(window.before, I64)
    )
    return f("add", starts, offsets)


def _positions(node: Node, window: Window, length: Length) -> Length:
    room = length + window.before + window.after - window.span
    node.build.known.require(room, f"the window '{window}' does not fit in a length of {length}")
    return window.positions(length)


def _reach(window: Window, count: Length) -> Length:
    """The length, with its padding, that so many positions of a window cover."""
    return (count - 1) * window.stride + window.span


def _biased(node: Node, position: int, y: SSAValue) -> SSAValue:
    return (
        y if node.optional(position) is None else node.build.apply("add", y, per_channel(node, position, y))
    )


def _with_shape(node: Node, position: int, shape: Sequence[Length], what: str) -> SSAValue:
    complaint = f"{what} must have the shape {shown(shape)}, not {shown(shape_of(node[position]))}"
    if len(shape_of(node[position])) != len(shape):
        raise Invalid(complaint)
    return node.build.fit(node[position], shape, complaint)


def _share(node: Node, length: Length, parts: Length, complaint: str) -> Length:
    node.build.known.require(parts - 1, complaint)
    node.build.known.same(length % parts, 0, complaint)
    return length // parts


# Convolutions.


def convolved(node: Node, x: SSAValue, filter: SSAValue) -> SSAValue:
    """By the node's attributes."""
    x = _channels_first(node, x)
    windows = windows_of(node, x, _filter_sizes(node, filter))
    return node.build.conv(x, filter, windows, node.integer("group", 1))


@translates("Conv")
def conv(node: Node) -> SSAValue:
    return _biased(node, 2, convolved(node, node[0], node[1]))


def _transposed_windows(node: Node, counts: Sequence[Length]) -> tuple[list[Window], list[Length]]:
    """Those of the convolution that a ConvTranspose undoes, and the lengths of its input."""
    rank = len(counts)
    windows, lengths = _declared(node, rank, _filter_sizes(node, node[1])), []
    extras, asked = node.integers("output_padding", []) or [0] * rank, node.integers("output_shape", [])
    asked = asked[2:] if len(asked) == rank + 2 else asked  # Some exporters list the batch and channels.
    if len(extras) != rank or min(extras) < 0 or len(asked) not in (0, rank):
        raise Invalid(f"its output_padding and output_shape do not fit {rank} spatial axes")
    for i, (window, count) in enumerate(zip(windows, counts, strict=True)):
        full = _reach(window, count) + extras[i]
        length = full - window.before - window.after
        if asked or _auto_pad(node).startswith("SAME"):
            length = asked[i] if asked else count * window.stride
            windows[i] = _padded_by(node, window, maximum(full - length, 0))
        node.build.known.require(length - 1, f"its result would have a length of {length}")
        lengths.append(length)
    return windows, lengths


@translates("ConvTranspose")
def conv_transpose(node: Node) -> SSAValue:
    build, named, groups = node.build, node.build.named, node.integer("group", 1)
    x = named.rename(_channels_first(node, node[0]), {"C": "K"})
    batch, _, *counts = shape_of(x)
    windows, lengths = _transposed_windows(node, counts)
    filter = build.call(node[1], ["K", "C", *(window.taps.name for window in windows)])
    complaint = f"filter {shown(shape_of(filter))} in {groups} groups does not fit {shown(shape_of(x))}"
    inputs = _share(node, shape_of(filter)[0], groups, complaint)
    x = build.fit(x, [batch, shape_of(filter)[0], *counts], complaint)
    channels = {"G": groups} if groups > 1 else dict[str, Length]()
    if groups > 1:
        x, filter = (named.split(each, "K", {"G": groups, "K": inputs}) for each in (x, filter))
    channels["C"] = type_of(filter).lengths["C"]
    spatial = {window.along: length for window, length in zip(windows, lengths, strict=True)}
    y = named.transposed_conv(x, filter, windows, {"N": batch, **channels, **spatial})
    return _biased(node, 2, named.reorder(named.merge(y, list(channels), "C"), ["N", "C", *spatial]))


@translates("DeformConv")
def deform_conv(node: Node) -> SSAValue:
    """A dot of the filter with the windows, each tap of which is interpolated at its own offset."""
    build, named, dtype = node.build, node.build.named, widened(dtype_of(node[0]))
    x = named.cast(_channels_first(node, node[0]), dtype)
    batch, channels, *lengths = shape_of(x)
    windows = windows_of(node, x, _filter_sizes(node, node[1]))
    counts = {w.along: _positions(node, w, length) for w, length in zip(windows, lengths, strict=True)}
    taps, groups, sets = (
        dict(w.taps for w in windows),
        node.integer("group", 1),
        node.integer("offset_group", 1),
    )
    in_set = _share(node, channels, sets, f"cannot divide {channels} channels into {sets} offset groups")
    complaint = f"filter {shown(shape_of(node[1]))} in {groups} groups does not fit {shown(shape_of(x))}"
    outputs, inputs = _share(node, shape_of(node[1])[0], groups, complaint), shape_of(node[1])[1]
    build.known.same(inputs * groups, channels, complaint)

    def for_each_tap(position: int, what: str, **inner: int) -> SSAValue:
        parts = {"O": sets, **taps, **inner}
        given = _with_shape(node, position, [batch, product(parts.values()), *counts.values()], what)
        return named.split(build.call(named.cast(given, dtype), names_of(x)), "C", parts)

    offsets, around = for_each_tap(2, "the offsets", A=len(windows)), {}
    for i, (w, length) in enumerate(zip(windows, lengths, strict=True)):
        offset = named.split(named.slice(offsets, "A", i, 1), "A", {})
        at = named.apply("add", offset, named.cast(_places(named, w, counts[w.along]), dtype))
        around[w.along] = Filter().taps(named, at, f"{w.along}_tap").inside(named, length)
    columns = interpolated(named, named.split(x, "C", {"O": sets, "C": in_set}), around)
    if node.optional(4) is not None:
        columns = named.apply("mul", columns, for_each_tap(4, "the mask"))
    columns = named.split(named.merge(columns, ["O", "C"], "C"), "C", {"G": groups, "C": inputs})
    filter = named.split(build.call(node[1], ["K", "C", *taps]), "K", {"G": groups, "K": outputs})
    y = named.merge(named.dot(columns, named.cast(filter, dtype), ["C", *taps]), ["G", "K"], "C")
    return _biased(node, 3, named.cast(named.reorder(y, names_of(x)), dtype_of(node[0])))


# Pools.


def _rounded_up(window: Window, length: Length) -> Window:
    """With padding for one more window over what is left, unless it would start beyond the input."""
    last = ceildiv(length + window.before + window.after - window.span, window.stride)
    last = maximum(minimum(last, (length + window.before - 1) // window.stride), last - 1)
    return replace(window, after=maximum(last * window.stride + window.span - length - window.before, 0))


def _pooling_windows(node: Node, x: SSAValue) -> list[Window]:
    windows = windows_of(node, x, node.integers("kernel_shape"))
    return list(map(_rounded_up, windows, shape_of(x)[2:])) if node.flag("ceil_mode") else windows


@translates("MaxPool")
def max_pool(node: Node) -> list[SSAValue]:
    x = _channels_first(node, node[0])
    windows = _pooling_windows(node, x)
    y = node.build.pool("max", x, windows)
    return [y, _origins(node, x, y, windows)] if node.wants(1) else [y]


def _origins(node: Node, x: SSAValue, y: SSAValue, windows: Sequence[Window]) -> SSAValue:
    """The flat position in x of the first element of each window that is its max, or NaN."""
    named, f, lengths = node.build.named, node.build.named.apply, type_of(x).lengths
    flat, found, places = named.scalar(0, I64), [], {}
    for w in windows:
        at, length = _places(named, w, type_of(y).lengths[w.along]), lengths[w.along]
        found.append(within(named, at, 0, length - 1))
        places[w.along] = f("min", f("max", at, 0), named.length(length - 1, I64))
        flat = f("add", f("mul", flat, named.length(length, I64)), places[w.along])
    seen = named.gather(x, places)
    found.append(f("or", f("equal", seen, y), f("not_equal", seen, seen)))
    area = product(shape_of(x)[2:])
    candidates = f("where", reduce(partial(f, "and"), found), flat, named.length(area - 1, I64))
    first = named.reduce("min", candidates, [w.taps.name for w in windows])
    if node.flag("storage_order"):  # Only the spatial axes are reversed.
        rest, first = first, named.scalar(0, I64)
        for size in (named.length(length, I64) for length in reversed(shape_of(x)[2:])):
            first, rest = f("add", f("mul", first, size), f("mod", rest, size)), f("floor_div", rest, size)
    plane = named.position({"N": lengths["N"], "C": lengths["C"]}, I64)
    return f("add", f("mul", plane, named.length(area, I64)), first, order=names_of(y))


@translates("MaxUnpool")
def max_unpool(node: Node) -> SSAValue:
    """The indices count through the result, as those of the MaxPool that had an input of its shape do."""
    build, x = node.build, _channels_first(node, node[0])
    batch, channels, *counts = shape_of(x)
    windows = _declared(node, len(counts), node.integers("kernel_shape"))
    usual = [_reach(w, count) - w.before - w.after for w, count in zip(windows, counts, strict=True)]
    shape = [*map(build.known.length, node.integer_inputs(2, default=[batch, channels, *usual]))]
    if len(shape) != len(shape_of(x)):
        raise Invalid(f"output_shape must have {len(shape_of(x))} lengths, but is {shown(shape)}")
    for length in shape:
        build.known.require(length, f"its result cannot have the shape {shown(shape)}")
    indices = build.call(_with_shape(node, 1, shape_of(x), "the indices"), names_of(x))
    zeros = build.call(build.full([product(shape)], 0, dtype_of(x)), ["flat"])
    return build.reshape(build.named.scatter("last", zeros, x, {"flat": indices}), shape)


@translates("AveragePool")
def average_pool(node: Node) -> SSAValue:
    build, x = node.build, _channels_first(node, node[0])
    windows, declared = _pooling_windows(node, x), windows_of(node, x, node.integers("kernel_shape"))
    # The divisor is the same pool over ones. Padding that rounding up added never counts.
    counted = build.call(build.full(shape_of(x)[2:], 1, dtype_of(x)), names_of(x)[2:])
    over_ones = windows
    if node.flag("count_include_pad"):
        for window, given in zip(windows, declared, strict=True):
            counted = build.named.pad(
                counted, window.along, window.before, minimum(window.after, given.after), 1
            )
        over_ones = [
            replace(w, before=0, after=maximum(w.after - d.after, 0))
            for w, d in zip(windows, declared, strict=True)
        ]
    return build.apply("div", build.pool("sum", x, windows), build.pool("sum", counted, over_ones))


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> SSAValue:
    kind = "max" if node.proto.op_type == "GlobalMaxPool" else "mean"
    return node.build.reduce(kind, node[0], range(2, len(shape_of(node[0]))), keep=True)


@translates("LpPool", "GlobalLpPool")
def lp_pool(node: Node) -> SSAValue:
    build, f, p = node.build, node.build.apply, node.integer("p", 2)
    if p < 1:
        raise Invalid(f"p must be at least 1, but is {p}")
    x = build.named.cast(_channels_first(node, node[0]), widened(dtype_of(node[0])))
    powers = reduce(partial(f, "mul"), [f("abs", x)] * p) if p <= 4 else f("pow", f("abs", x), p)
    if node.proto.op_type == "LpPool":
        total = build.pool("sum", powers, _pooling_windows(node, x))
    else:
        total = build.reduce("sum", powers, range(2, len(shape_of(x))), keep=True)
    root = total if p == 1 else f("sqrt", total) if p == 2 else f("pow", total, 1 / p)
    return build.named.cast(root, dtype_of(node[0]))


# Blocks.


@translates("Col2Im")
def col2im(node: Node) -> SSAValue:
    build, named, dtype = node.build, node.build.named, dtype_of(node[0])
    lengths, sizes = ([*map(build.known.length, node.integer_inputs(i))] for i in (1, 2))
    if len(shape_of(node[0])) != 3:
        raise Invalid(f"takes a batch, columns and blocks, but got the shape {shown(shape_of(node[0]))}")
    windows, (batch, depth, blocks) = _declared(node, len(lengths), sizes), shape_of(node[0])
    counts = {w.along: _positions(node, w, length) for w, length in zip(windows, lengths, strict=True)}
    channels = _share(node, depth, product(sizes), f"columns of {depth} do not hold blocks of {shown(sizes)}")
    complaint = f"it has {blocks} blocks, but {shown([*counts.values()])} fit an image of {shown(lengths)}"
    build.known.same(blocks, product(counts.values()), complaint)
    x = named.split(
        build.call(node[0], ["N", "C", "L"]), "C", {"C": channels, **dict(w.taps for w in windows)}
    )
    padded = {w.along: w.before + length + w.after for w, length in zip(windows, lengths, strict=True)}
    image = named.full(0, TensorType.of({"N": batch, "C": channels, **padded}, dtype))
    places = {w.along: _places(named, replace(w, before=0), counts[w.along]) for w in windows}
    image = named.scatter("max" if dtype == BOOL else "sum", image, named.split(x, "L", counts), places)
    for w, length in zip(windows, lengths, strict=True):
        build.known.require(length, f"an image cannot have the shape {shown(lengths)}")
        image = named.slice(image, w.along, w.before, length)
    return image


@translates("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> SSAValue:
    named, size, shape = node.build.named, node.integer("blocksize"), shape_of(node[0])
    if len(shape) != 4:
        raise Invalid(f"takes a batch, channels, a height and a width, but got the shape {shown(shape)}")
    complaint = f"the shape {shown(shape)} does not divide into blocks of {size} by {size}"
    node.build.known.require(size - 1, complaint)
    x, depth = _channels_first(node, node[0]), "RSC" if node.choice("mode", "DCR", "CRD") == "DCR" else "CRS"
    if node.proto.op_type == "DepthToSpace":
        channels = _share(node, shape[1], size * size, complaint)
        x = named.split(x, "C", {name: channels if name == "C" else size for name in depth})
        return named.reorder(named.merge(named.merge(x, "HR", "H"), "WS", "W"), "NCHW")
    for along, inner, length in zip("HW", "RS", shape[2:], strict=True):
        x = named.split(x, along, {along: _share(node, length, size, complaint), inner: size})
    return named.reorder(named.merge(x, depth, "C"), "NCHW")
