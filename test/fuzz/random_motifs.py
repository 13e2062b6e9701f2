"""The patterns that rewrites look for, which single steps would seldom make, and their near misses.

Some misses come from the builder: `leak` gives a value another use, and `constant` may not be constant.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import random_steps as steps
from random_builder import is_float, largest, only, others, require

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.support.dtypes import F32, I32, extremes, kind_of

# Constants.


def scalar_chain(g, x):
    for _ in range(g.pick([2, 3, 4, 5])):
        function = g.pick(["mul", "mul", "div", "add", "sub", "neg"])
        number = g.number(x.type.dtype)
        if function == "neg":
            x = g.apply("neg", x)
        elif function == "div" and g.chance(0.85):
            x = g.leak(g.apply("div", x, number or 4))
        else:
            x = g.either_way(function, x, number)
    return x


def regrouped_constants(g, x):
    functions = ["add", "mul", "max", "min"]
    if g.chance(0.25) and is_float(x):
        x = g.cast(g.apply("mul", x, 20), I32)
    if not is_float(x):
        functions += ["and", "or", "xor"] * 2
    function = g.pick(functions)
    for _ in range(g.pick([2, 3, 4])):
        other = g.constant(only(x, g.some(x.type.names)[:2]), x.type.dtype)
        x = g.either_way(function if g.chance(0.85) else g.pick(functions), x, other)
    return x


def _affine(g, y, channels):
    """Apply a scale, a bias or a batch norm, along the channels or a wrong axis, perhaps through a view."""
    if g.chance(0.25):
        y = g.pick([steps.reorder, steps.slice, steps.pad])(g, g.leak(y))
    if g.chance(0.1):
        channels = g.some(y.type.names)[:2]
    dtype = y.type.dtype
    lengths = only(y, channels)
    for function in g.pick([["mul"], ["add"], ["add", "mul"], ["mul", "add"], ["sub", "div", "mul", "add"]]):
        other = g.constant(lengths, dtype, g.fill(dtype, positive=function == "div"))
        if function == "div" and is_float(y):
            other = g.apply("sqrt", g.apply("add", other, 1e-3))
        elif function == "div":
            other = g.nonzero(other)
        if g.chance(0.1):
            other = g.broadcast(other, y.type.lengths)
        y = g.apply(function, g.leak(y), other) if function == "div" else g.either_way(function, y, other)
    return y


# Images: channels C, rows H and columns W.


def _image(g, x, channels=(1, 3, 4, 8, 16, 17, 24, 32), sides=(3, 4, 5, 7, 8, 9, 14)):
    """Return x if it is an image, or else a new input that is."""
    if {"C", "H", "W"} <= set(x.type.names) <= {"A", "C", "H", "W"} and isinstance(x.type.lengths["C"], int):
        return x
    lengths = {"C": g.pick(channels), "H": g.maybe_dynamic(g.pick(sides), "N", 0.1), "W": g.pick(sides)}
    if g.chance(0.5):
        lengths["A"] = g.maybe_dynamic(g.pick([1, 1, 2, 3]), "N", 0.15)
    return g.argument(lengths, x.type.dtype)


def _windows(g, size=None):
    """Return two windows that keep the image's size, with `size` taps, or for None two of any kind."""
    if size:
        return [axes.Window(Axis(r, size), h, 1, 1, size // 2, size // 2) for r, h in ("RH", "SW")]
    return [g.window("R", "H"), g.window("S", "W")]


def _filter(g, x, windows, width):
    return g.filter(only(x, "C") | dict(w.taps for w in windows), {"K": width}, x.type.dtype)


def _conv(g, x, windows, width=None, filter=None):
    filter = filter or _filter(g, x, windows, width or g.pick([1, 4, 8, 16, 19, 32]))
    return g.rename(g.leak(g.conv(x, filter, ["C"], windows)), {"K": "C"})


def scaled_conv(g, x):
    x = _image(g, x)
    windows = _windows(g, g.pick([None, 1, 3]))
    filter = _filter(g, x, windows, g.pick([x.type.lengths["C"], 8, 16, 21]))
    y = _affine(g, _conv(g, x, windows, filter=filter), "C")
    if g.chance(0.3):
        twin = _conv(g, g.pick([x, g.flip(x, "W")]), windows, filter=filter)
        g.leaked.append(_affine(g, twin, "C") if g.chance(0.5) else twin)
    return g.activation(y)


def uneven_conv(g, x):
    """Convolve an image with what Winograd's patches must not spread: zeros, outliers, infinities and NaN."""
    x = _image(g, g.cast(x, F32), channels=(1, 4, 16, 17), sides=(7, 9, 14, 19))

    def gains(shape):
        rare = g.random.choice([1e-8, 1e6, np.inf, np.nan], shape, p=[0.3, 0.5, 0.1, 0.1])
        values = np.where(g.random.random(shape) < 0.015, rare, 1).astype(F32)
        values[tuple(slice(n // 3, n // 3 + 4) for n in shape)] = 0
        return values

    x = g.apply("mul", x, g.argument(only(x, "HW"), F32, gains))
    return _conv(g, x, _windows(g, g.pick([3, 3, 5])))


def grouped_conv(g, x):
    x = _image(g, x)
    windows = _windows(g, g.pick([None, 3]))
    channels = x.type.lengths["C"]
    dtype = x.type.dtype
    taps = dict(w.taps for w in windows)
    if g.chance(0.3):
        return _affine(g, g.conv(x, g.filter(taps, {"C": channels}, dtype), [], windows), "C")
    groups = g.pick(n for n in range(1, channels + 1) if channels % n == 0)
    x = g.split(x, "C", {"G": groups, "C": channels // groups})
    filter = g.filter(only(x, "C") | taps, {"G": groups, "K": g.pick([1, 2, 4, 16])}, dtype)
    y = g.conv(x, filter, ["C"], windows)
    if g.chance(0.3):
        y = _affine(g, y, g.some("GK", 1))
    return _affine(g, g.merge(y, g.pick(["GK", "GK", "KG"]), "C"), "C")


def transposed_conv(g, x):
    y = _image(g, x, sides=(2, 3, 4, 5))
    windows = [replace(w, stride=g.pick([1, 2, 2, 3])) for w in _windows(g)]
    lengths = others(y, "C") | {"K": g.pick([y.type.lengths["C"], 3, 16])}
    for w in windows:
        reach = (lengths[w.along] - 1) * w.stride + w.span + g.pick(range(w.stride))
        lengths[w.along] = reach - w.before - w.after
        require(isinstance(lengths[w.along], int) and lengths[w.along] > 0)
    x = g.transposed_conv(y, _filter(g, y, windows, lengths["K"]), windows, lengths)
    return _affine(g, g.rename(x, {"K": "C"}), "C")


def padded_window(g, x):
    x = _image(g, x)
    kind = g.pick(["conv", "conv", "max", "max", "sum", "min"])
    lowest, highest = extremes(x.type.dtype)
    neutral = {"max": lowest, "min": highest}.get(kind, 0)
    for along in g.pick(["HW", "HW", "H", "WW", "CH"]):
        fill = neutral if g.chance(0.7) else g.pick([0, 1])
        x = g.leak(g.pad(x, along, g.pick([0, 1, 2]), g.pick([0, 1, 2]), fill))
    return _conv(g, x, _windows(g)) if kind == "conv" else g.pool(kind, x, _windows(g))


def degenerate_conv(g, x):
    """Use a 1x1 or whole-image window, which is a dot unless it also strides or pads."""
    x = _image(g, x, sides=(1, 2, 3, 5, 7))
    whole = g.chance(0.5)
    windows = []
    for taps, along in ("RH", "SW"):
        length = x.type.lengths[along]
        size = 1
        if whole and isinstance(length, int):
            size = max(length - 1 if g.chance(0.1) else length, 1)
        stride = g.pick([1, 1, 1, 2])
        before = int(g.chance(0.1))
        after = int(g.chance(0.1))
        windows.append(axes.Window(Axis(taps, size), along, stride, 1, before, after))
    if whole and g.chance(0.25):
        return g.pool(g.pick(["sum", "max"]), x, windows)
    return _conv(g, x, windows)


def conv_chain(g, x):
    """Chain convolutions wide enough for register tiles and blocked channels, with a residual if it fits."""
    x = _image(g, x, channels=(3, 16, 24, 32, 64), sides=(3, 4, 6, 7))
    y = x
    widths = [g.pick([16, 32, 40, 48, 64, 128]) for _ in range(g.pick([1, 1, 2]))]
    for width in [*widths, x.type.lengths["C"]]:
        y = _conv(g, y, _windows(g, g.pick([1, 1, 3, 3, None])), width)
        y = g.activation(_affine(g, y, "C") if g.chance(0.4) else y)
        if g.chance(0.15):
            y = g.pool(g.pick(["max", "sum"]), y, _windows(g, 3))
    return g.activation(g.either_way("add", x, y)) if x.type.lengths == y.type.lengths else y


def dense_block(g, x):
    x = _image(g, x, sides=(3, 4, 6))
    growth = g.pick([4, 8, 16, 32])
    parts = [x]
    nested = g.chance(0.5)
    for _ in range(g.pick([2, 3])):
        y = g.apply("relu", g.apply("mul", x, g.constant(only(x, "C"), x.type.dtype))) if g.chance(0.6) else x
        parts.append(_conv(g, y, _windows(g, g.pick([1, 1, 3])), growth))
        x = g.leak(g.concat([x, parts[-1]] if nested else parts, "C"))
    return x


# Dots.


def _rows(g, x):
    """Return x if it is a sequence T of features F, or else a new input that is."""
    if {"T", "F"} <= set(x.type.names) <= {"A", "T", "F"} and isinstance(x.type.lengths["F"], int):
        return x
    lengths = {"T": g.maybe_dynamic(g.pick([1, 3, 6, 7, 13]), "N"), "F": g.pick([4, 8, 16, 17, 32, 48])}
    if g.chance(0.4):
        lengths["A"] = g.pick([1, 2, 5])
    return g.argument(lengths, x.type.dtype)


def _dense(g, x, over, width, biased=True):
    """Apply a dense layer, whose result has the axis K."""
    y = g.dot(*g.shuffled([x, g.filter(only(x, [over]), {"K": width}, x.type.dtype)]), [over])
    return g.either_way("add", g.leak(y), g.constant({"K": width}, x.type.dtype)) if biased else y


def scaled_dot(g, x):
    over = g.axis(x)
    filter = g.filter(dict([over]), {"K": g.pick([over.length, 8, 16, 21])}, x.type.dtype)
    if g.chance(0.3):
        g.leaked.append(g.dot(g.activation(x), filter, [over.name]))
    if g.chance(0.3):
        x = _affine(g, x, [over.name])
    return g.rename(_affine(g, g.dot(*g.shuffled([x, filter]), [over.name]), "K"), {"K": over.name})


def computed_dot(g, x):
    over = g.axis(x)
    ((name, width),) = g.fresh(1, x.type.names).items()
    if g.chance(0.4):
        other = g.rename(x, {g.pick(others(x, [over.name])): name})
    else:
        other = g.filter(dict([over]), {name: width}, x.type.dtype)
    return g.dot(x, g.leak(g.pick([steps.activation, scalar_chain])(g, other)), [over.name])


def sibling_dots(g, x):
    x = x if x.type.names and "K" not in x.type.names and g.chance(0.5) else _rows(g, x)
    over = g.axis(x).name
    width = g.pick([4, 8, 16, 20])
    is_even = g.chance(0.6)
    biased = g.chance(0.6)
    results = []
    for _ in range(g.pick([2, 3, 4])):
        along = over if g.chance(0.9) else g.axis(x).name
        y = _dense(g, x, along, width if is_even else g.pick([1, 5, 16, 32]), biased != g.chance(0.15))
        results.append(g.rename(g.activation(y), {"K": along}))
    if all(y.type.lengths == results[0].type.lengths for y in results) and g.chance(0.5):
        g.leaked += results[2:]
        return g.apply("mul", *results[:2])
    if g.chance(0.6):
        return g.concat(results, over)
    g.leaked += results[1:]
    return results[0]


def attention(g, x):
    x = g.floating(_rows(g, x))
    heads = g.pick([1, 2, 3])
    depth = g.pick([4, 8, 16])
    biased = g.chance(0.5)
    q, k, v = (
        g.split(_dense(g, x, "F", heads * depth, biased), "K", {"H": heads, "D": depth}) for _ in "qkv"
    )
    k, v = (g.rename(y, {"T": "U"}) for y in (k, v))
    scores = g.apply("mul", g.leak(g.dot(q, k, ["D"])), depth**-0.5)
    if g.chance(0.4):
        rows, columns = (g.iota(Axis(name, x.type.lengths["T"]), I32) for name in "TU")
        scores = g.apply("where", g.apply("less_equal", columns, rows), scores, g.pick([-math.inf, -1e4]))
    over = ["U" if g.chance(0.9) else "T"]
    if g.chance(0.6):
        shares = g.make(axes.SoftmaxOp, [scores], over=NamesAttr(tuple(over)))
    else:
        shares = written_softmax(g, scores, over)
    return g.merge(g.dot(g.leak(shares), v, ["U"]), ["H", "D"], "F")


def residual(g, x):
    over = g.axis(x)
    y = g.rename(g.activation(_dense(g, x, over.name, g.pick([8, 16, 33]))), {"K": over.name})
    return g.either_way("add", x, g.rename(_dense(g, y, over.name, over.length), {"K": over.name}))


def recurrence(g, x):
    """Scan a gated cell with outer weights, loop-invariant work, and a carried value that nothing needs."""
    x = g.floating(_rows(g, x))
    width = g.pick([4, 8, 16, 19])
    dtype = x.type.dtype
    steps_axis = Axis("T", x.type.lengths["T"])
    require(largest(steps_axis.length) <= 18)
    # A small gain, or else the bounds on the error would grow with every step.
    gates = [
        (
            g.filter(only(x, "F"), {"K": width}, dtype),
            g.filter({"F": width}, {"K": width}, dtype, gain=0.2),
            g.constant({"K": width}, dtype),
        )
        for _ in range(g.pick([1, 2, 3, 4]))
    ]
    start = g.operand(others(x, "TF") | {"F": width}, dtype)
    outer = g.argument({"K": width}, dtype)

    def step(carried, read):
        hidden, spare = carried
        activated = []
        now = g.activation(read[0]) if g.chance(0.3) else read[0]
        for forward, backward, bias in gates:
            if g.chance(0.2):
                backward = g.apply("mul", backward, 0.5)
            if g.chance(0.3):
                bias = g.apply("mul", bias, g.apply("tanh", outer))
            total = g.apply("add", g.dot(now, forward, ["F"]), g.dot(hidden, backward, ["F"]))
            activated.append(g.apply(g.pick(["sigmoid", "tanh"]), g.apply("add", total, bias)))
        new = activated[0]
        for gate in activated[1:]:
            new = g.apply("mul", new, gate)
        new = g.rename(new, {"K": "F"})
        return [new, g.pick([spare, hidden, g.apply("add", spare, new)]), g.pick([new, new, hidden, start])]

    last, spare, stack = g.scan(steps_axis, [start, start], [x], step, g.chance(0.3))
    g.leak(spare)
    return g.pick([last, stack, stack])


# Views.


def view_chain(g, x):
    along = g.axis(x).name
    for _ in range(g.pick([1, 2, 3])):
        x = g.leak(g.pick([steps.slice, steps.pad, steps.concat])(g, x, along))
        along = along if g.chance(0.85) else g.axis(x).name
    return steps.slice(g, x, along)


def undone_view(g, x):
    """Apply a view and then its inverse, or nearly that."""
    along, length = g.axis(x)
    is_near_miss = g.chance(0.25)
    shift = 1 if is_near_miss else 0
    direction = -1 if is_near_miss else 1
    match g.pick(["pad", "concat", "split", "merge"]):
        case "pad":
            return g.slice(g.leak(g.pad(x, along, 2, 1, g.pick([0, 1]))), along, 2 - shift, length)
        case "concat":
            other = g.operand(x.type.lengths | {along: 3}, x.type.dtype)
            return g.slice(g.leak(g.concat([other, x, other], along)), along, 3 + shift, length)
        case "split":
            y = g.leak(steps.split(g, x))
            parts = y.owner.parts.data
            return g.merge(g.activation(y) if g.chance(0.3) else y, parts[::direction], y.owner.axis.data)
    parts = g.some(x.type.names, 2)
    return g.split(g.leak(g.merge(x, parts, "K")), "K", only(x, parts[::direction]))


def nested_concat(g, x):
    along = g.axis(x).name
    inner = g.leak(steps.concat(g, g.activation(x), along if g.chance(0.8) else None))
    return g.concat(
        g.shuffled([inner, g.pick([inner, steps.concat(g, inner, along), g.activation(inner)])]), along
    )


def concat_of_slices(g, x):
    along, length = g.pick(
        axis for axis in x.type.data.axes if isinstance(axis.length, int) and axis.length > 2
    )
    cuts = [0, *sorted(g.shuffled(range(1, length))[: g.pick([1, 2])]), length]
    parts = [g.leak(g.slice(x, along, start, end - start)) for start, end in pairwise(cuts)]
    return g.concat(g.pick([parts, parts, parts[1:], parts[::-1], list(map(g.activation, parts))]), along)


# Composites, written out as exporters do.


def _reduced(g, kind, x, over, keeps):
    """Reduce x. With `keeps` the axes come back with a length of 1, as ONNX's `keepdims` has it."""
    y = g.leak(g.mean(x, over) if kind == "mean" else g.reduce(kind, x, over))
    for name in over if keeps else ():
        y = g.merge(y, [], name)
    return y


def _squeezed(g, y, over, keeps):
    """Drop the axes of length 1 that `_reduced` kept, so that the result broadcasts."""
    for name in over if keeps else ():
        y = g.split(y, name, {})
    return y


def written_softmax(g, x, over=None):
    x = g.floating(x)
    over = over or g.some(x.type.names, 1)[:2]
    keeps = g.chance(0.4)

    def reduced(kind, y):
        names = over if g.chance(0.9) else [g.axis(y).name]
        return _squeezed(g, _reduced(g, kind, y, names, keeps), names, keeps)

    powers = g.leak(g.apply("exp", g.leak(g.apply("sub", x, reduced("max", x))) if g.chance(0.85) else x))
    if g.chance(0.2):
        return g.apply("mul", powers, g.apply("div", 1, reduced("sum", powers)))
    return g.apply("div", powers, reduced("sum", powers))


def written_layer_norm(g, x):
    x = g.floating(x)
    over = g.some(x.type.names, 1)[:2]
    keeps = g.chance(0.5)
    centred = g.leak(g.apply("sub", x, _squeezed(g, _reduced(g, "mean", x, over, keeps), over, keeps)))
    spread = centred if g.chance(0.9) else x
    squares = g.apply("mul", spread, spread) if g.chance(0.5) else g.apply("pow", spread, 2)
    over = over if g.chance(0.9) else [g.axis(x).name]
    variance = _reduced(g, "mean" if g.chance(0.9) else "sum", squares, over, keeps)
    deviation = _squeezed(g, g.apply("sqrt", g.either_way("add", variance, g.pick([1e-3, 0.5]))), over, keeps)
    if g.chance(0.3):
        return _affine(g, g.apply("mul", centred, g.apply("div", 1, deviation)), over)
    y = g.apply("div", centred, deviation)
    return _affine(g, y, over) if g.chance(0.6) else y


def written_gelu(g, x):
    x = g.floating(x)
    commuted = g.either_way

    def near(number):
        return number if g.chance(0.93) else number * 1.05

    if g.chance(0.5):
        scaled = g.apply("div", x, near(2**0.5)) if g.chance(0.5) else commuted("mul", x, near(0.5**0.5))
        curve = g.apply("erf", scaled)
    else:
        cube = g.apply("pow", x, 3) if g.chance(0.5) else commuted("mul", commuted("mul", x, x), x)
        inner = commuted("add", x, commuted("mul", cube, near(0.044715)))
        curve = g.apply("tanh", commuted("mul", inner, near(math.sqrt(2 / math.pi))))
    factors = [x if g.chance(0.93) else g.apply("abs", x), commuted("add", curve, near(1))]
    a, b, c = g.shuffled([*factors, g.scalar(near(0.5), x.type.dtype)])
    return commuted("mul", commuted("mul", a, b), c)


def siblings(g, x):
    """Apply reductions and elementwise ops that could share one pass over x."""
    over = g.some(x.type.names, 1)
    results = []
    kinds = ["max", "min"]
    if kind_of(x.type.dtype) != "b":
        kinds += ["sum", "sum"]
    for _ in range(g.pick([2, 3, 4])):
        y = g.pick([x, x, g.apply("mul", x, x), g.activation(x)])
        if g.chance(0.7):
            y = g.reduce(g.pick(kinds), y, over if g.chance(0.85) else g.some(x.type.names, 1))
        results.append(y)
    g.leaked += results[2:]
    if g.chance(0.5):
        return g.apply("sub", *results[:2])
    g.leaked.append(results[1])
    return results[0]


def turned_square(g, x):
    """Centre a square and then transpose it. Its shape allows working in place, but the order does not."""
    side = g.pick([3, 8, 17])
    square = g.apply("neg", g.operand({"A": 2, "B": side, "C": side}, x.type.dtype))
    kept = g.dot(square, g.operand({"A": 2, "D": 3}, x.type.dtype), "A")
    shifted = g.apply("sub", kept, g.reduce("max", kept, "BC"))
    turned = g.rename(shifted, {"B": "C", "C": "B"})
    return g.dot(turned, g.operand({"C": side, "E": 5}, x.type.dtype), "C")


MOTIFS = [
    *(scalar_chain, regrouped_constants),
    *(scaled_conv, grouped_conv, transposed_conv, padded_window, degenerate_conv, conv_chain, dense_block),
    uneven_conv,
    *(scaled_dot, computed_dot, sibling_dots, attention, residual, recurrence),
    *(view_chain, undone_view, nested_concat, concat_of_slices),
    *(written_softmax, written_layer_norm, written_gelu, siblings, turned_square),
]
