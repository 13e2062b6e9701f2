"""ONNX's Fourier transforms, and the windows and filter banks that go with them.

A signal's last axis, `PART`, holds its real and imaginary parts. Expressions in this file match axes by name.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import exp, floor, log, maximum, relu, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import (
    Invalid,
    as_static,
    dtype_of,
    format_shape,
    fresh_names,
    names_of,
    shape_of,
)
from ngraph.frontends.positional.fourier import PART, cosine, dft
from ngraph.support.dtypes import F64, I64, DType, kind_of

_COSINE_WEIGHTS = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}
"""The weights `a[k]` of each window, whose element n is the sum of `a[k] * cos(2π * k * n / period)`."""
_MEL_BREAK_HERTZ = 700
"""The constant in the mel scale, `2595 * log10(1 + hertz / 700)`."""


def _as_signal(node: Node, x: SSAValue) -> SSAValue:
    """Check that x is a real or a complex signal, and name its last axis `PART`."""
    shape = shape_of(x)
    if len(shape) < 2 or as_static(shape[-1]) not in (1, 2):
        raise Invalid(
            f"a signal ends with an axis of 1 for real or 2 for complex, but this is {format_shape(shape)}"
        )
    return node.build.rename(x, [*fresh_names(len(shape) - 1), PART])


def _is_complex(signal: SSAValue) -> bool:
    return shape_of(signal)[-1] == 2


def _length_input(
    node: Node, position: int, what: str, default: Length | None = None, at_least: int = 1
) -> Length:
    """Return a scalar input as a length, and require a minimum. With a default, the input is optional."""
    evaluator = node.build.evaluator
    if default is not None and node.optional(position) is None:
        length = default
    else:
        length = evaluator.length(node.integer_input(position))
    evaluator.require(length - at_least, f"{what} must be at least {at_least}")
    return length


def _iota(node: Node, name: str, length: Length, dtype: DType) -> Expr:
    return node.build.named.expr(node.build.named.iota(Axis(name, length), dtype))


# Transforms.


def _forward_dft(node: Node, x: SSAValue, along: str, size: Length, is_onesided: bool) -> SSAValue:
    if is_onesided and _is_complex(x):
        raise Invalid("the spectrum of a complex signal cannot be one-sided; set onesided=0")
    bins = size // 2 + 1 if is_onesided else size
    return dft(node.build, x, along, size, bins, parts=2, sign=-1)


def _inverse_dft(node: Node, x: SSAValue, along: str, size: Length, is_onesided: bool) -> Expr:
    """Return the signal whose spectrum is x. It is real if the spectrum is one-sided."""
    named = node.build.named
    if is_onesided:
        if not _is_complex(x):
            raise Invalid("a one-sided spectrum must be complex")
        bins = node.build.evaluator.minimum(type_of(x).lengths[along], size // 2 + 1)
        spectrum = named.expr(named.slice(x, along, 0, bins))
        # Each bin stands for its mirror image too, so it counts twice, unless it is its own mirror image.
        is_own_mirror = (_iota(node, along, bins, I64) * 2) % named.length(size, I64) == 0
        doubled = spectrum + spectrum
        x = named.apply("where", is_own_mirror.value, spectrum.value, doubled.value, order=names_of(x))
    y = dft(node.build, x, along, size, bins=size, parts=1 if is_onesided else 2, sign=1)
    return named.expr(y) / named.length(size, dtype_of(y))


@translates_in_f32("DFT")
def fourier_transform(node: Node) -> Expr | SSAValue:
    x = _as_signal(node, node[0])
    # The axis is an input from opset 20 on, and an attribute with another default before that.
    if node.optional(2) is not None:
        axis = node.static_scalar(2)
    else:
        axis = node.integer("axis", 1 if node.opset < 20 else -2)
    (along,) = node.build.axes_at(x, [axis])
    if along == PART:
        raise Invalid("cannot transform the last axis, which holds the real and imaginary parts")

    is_onesided = node.flag("onesided")
    is_inverse = node.flag("inverse")
    length = type_of(x).lengths[along]
    # A one-sided spectrum has `size // 2 + 1` bins, and by default is taken to be that of an even size.
    default_size = 2 * (length - 1) if is_onesided and is_inverse else length
    size = _length_input(node, 1, "dft_length", default_size)
    if is_inverse:
        return _inverse_dft(node, x, along, size, is_onesided)
    return _forward_dft(node, x, along, size, is_onesided)


@translates_in_f32("STFT")
def stft(node: Node) -> SSAValue:
    """Cut a signal into frames, multiply each by the optional window, and transform it.

    The axes are N for the batch, L for the signal's samples, F for the frames, and T for a frame's samples.
    """
    build = node.build
    named = build.named
    x = node[0]
    if len(shape_of(x)) == 2:  # PyTorch leaves out a real signal's last axis.
        x = build.unsqueeze(x, [2])
    x = _as_signal(node, x)
    window = node.optional(2)
    if len(shape_of(x)) != 3:
        raise Invalid(
            f"takes a batch, samples and their parts, but got the shape {format_shape(shape_of(x))}"
        )
    if window is not None and len(shape_of(window)) != 1:
        raise Invalid(f"the window must have one axis, but has the shape {format_shape(shape_of(window))}")

    length = shape_of(x)[1]
    step = _length_input(node, 1, "frame_step")
    size = _length_input(node, 3, "frame_length", length if window is None else shape_of(window)[0])
    if window is not None:
        message = f"frame_length is {size}, but the window has {shape_of(window)[0]} elements"
        size = build.evaluator.require_equal(size, shape_of(window)[0], message)
        window = build.rename(build.fit(window, [size]), ["T"])
    build.evaluator.require(length - size, f"a frame of {size} does not fit in a signal of {length}")

    frame_count = (length - size) // step + 1
    starts = _iota(node, "F", frame_count, I64) * named.length(step, I64)
    x = build.rename(x, ["N", "L", PART])
    indices = starts + _iota(node, "T", size, I64)
    frames = named.expr(named.gather(x, {"L": indices.value}))
    if window is not None:
        frames = frames * window
    ordered = named.reorder(frames.value, ["N", "F", "T", PART])
    return _forward_dft(node, ordered, "T", size, node.flag("onesided", True))


# Windows and filter banks.


def _output_type(node: Node) -> DType:
    dtype = element_type(node.integer("output_datatype", 1))  # 1 is ONNX's code for f32.
    if kind_of(dtype) not in "fiu":
        raise Invalid(f"output_datatype must be a number, not {dtype}")
    return dtype


@translates(*_COSINE_WEIGHTS)
def cosine_window(node: Node) -> Expr:
    """Return a window that is a sum of cosines, computed in f64.

    ONNX's function bodies are not inlined, because they work in f32 whatever the result's type. They also
    make the positions by a Range of floats, so the result's length would not simply be the `size` input.
    """
    named = node.build.named
    size = _length_input(node, 0, "size", at_least=0)
    position = _iota(node, "d0", size, I64)
    period = size if node.flag("periodic", True) else size - 1
    weights = _COSINE_WEIGHTS[node.proto.op_type]
    if node.proto.op_type == "HammingWindow" and node.opset >= 29:
        weights = (node.number("alpha", 0.54), -node.number("beta", 0.46))
    y = named.expr(named.scalar(weights[0], F64))
    for harmonic, weight in enumerate(weights[1:], start=1):
        y = y + cosine(position * harmonic, period) * weight
    return y.cast(_output_type(node))


@translates("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> SSAValue:
    """Return the weight of each DFT bin in each mel band, which is a triangle over the bins.

    The specification leaves out how the triangles' corners fall on bins, so this follows ONNX's tests.
    """
    named = node.build.named
    band_count = _length_input(node, 0, "num_mel_bins", at_least=0)
    size = _length_input(node, 1, "dft_length")
    bin_count = size // 2 + 1
    sample_rate, low, high = (named.expr(node.scalar(position)).cast(F64) for position in (2, 3, 4))

    def bin_of(hertz: Expr) -> Expr:
        return floor(hertz * named.length(size + 1, F64) / sample_rate)

    is_ordered = (sample_rate > 0) & ((low >= 0) & (low <= high))
    is_valid = is_ordered & (bin_of(high) <= named.length(bin_count, F64))
    message = "the edges must rise from 0 or more to at most half the sample rate"
    node.build.evaluator.check(is_valid.value, message)

    # Even steps in mels are even ratios of `hertz + 700`. A band's corners are three consecutive steps.
    base = low + _MEL_BREAK_HERTZ
    band = _iota(node, "band", band_count, F64)
    log_step = log((high + _MEL_BREAK_HERTZ) / base) / named.length(band_count + 2, F64)
    left, peak, right = (bin_of(base * exp((band + i) * log_step) - _MEL_BREAK_HERTZ) for i in range(3))

    bin = _iota(node, "bin", bin_count, F64)
    foot = where(bin < peak, left, right)
    relative_distance = abs(bin - peak) / maximum(abs(foot - peak), 1)
    weights = relu(1 - relative_distance)
    return named.cast(named.reorder(weights.value, ["bin", "band"]), _output_type(node))
