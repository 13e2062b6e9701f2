"""ONNX's Fourier transforms, and the windows and filter banks that go with them."""

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import (
    Invalid,
    as_static,
    dtype_of,
    format_shape,
    fresh_names,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional.fourier import PART, cosine, dft
from ngraph.support.dtypes import F64, I64, DType, kind_of

_COSINE_TERMS = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


def _signal(node: Node, x: SSAValue) -> SSAValue:
    shape = shape_of(x)
    if len(shape) < 2 or as_static(shape[-1]) not in (1, 2):
        raise Invalid(
            f"a signal ends with an axis of 1 for real or 2 for complex, but this is {format_shape(shape)}"
        )
    return node.build.rename(x, [*fresh_names(len(shape) - 1), PART])


def _count(node: Node, position: int, what: str, default: Length | None = None, least: int = 1) -> Length:
    evaluator = node.build.evaluator
    is_given = default is None or node.optional(position) is not None
    count = evaluator.length(node.integer_input(position)) if is_given else default or 0
    evaluator.require(count - least, f"{what} must be at least {least}")
    return count


def _forward(node: Node, x: SSAValue, along: str, size: Length, is_onesided: bool) -> SSAValue:
    if is_onesided and shape_of(x)[-1] == 2:
        raise Invalid("the spectrum of a complex signal cannot be one-sided; set onesided=0")
    return dft(node.build, x, along, size, size // 2 + 1 if is_onesided else size, 2, -1)


@computes("DFT")
def fourier_transform(node: Node) -> SSAValue:
    named, f, x = node.build.named, node.build.named.apply, _signal(node, node[0])
    axis = (
        node.integer("axis", 1 if node.opset < 20 else -2)
        if node.optional(2) is None
        else node.known_scalar(2)
    )
    if (along := names_of(x)[axis := normalize_axis(axis, len(names_of(x)))]) == PART:
        raise Invalid("cannot transform the last axis, which holds the real and imaginary parts")
    length, is_onesided, is_inverse = shape_of(x)[axis], node.flag("onesided"), node.flag("inverse")
    size = _count(node, 1, "dft_length", 2 * (length - 1) if is_onesided and is_inverse else length)
    if not is_inverse:
        return _forward(node, x, along, size, is_onesided)
    if is_onesided:
        if shape_of(x)[-1] != 2:
            raise Invalid("a one-sided spectrum must be complex")
        # Each bin stands for its mirror image too, unless it is its own.
        x = named.slice(x, along, 0, length := node.build.evaluator.minimum(length, size // 2 + 1))
        twice = f("mul", named.iota(Axis(along, length), I64), 2)
        x = f(
            "where",
            f("equal", f("mod", twice, named.length(size, I64)), 0),
            x,
            f("add", x, x),
            order=names_of(x),
        )
    y = dft(node.build, x, along, size, size, 1 if is_onesided else 2, 1)
    return f("div", y, named.length(size, dtype_of(y)))


@computes("STFT")
def stft(node: Node) -> SSAValue:
    build, named, f = node.build, node.build.named, node.build.named.apply
    # PyTorch leaves out a real signal's last axis.
    x = _signal(node, build.unsqueeze(node[0], [2]) if len(shape_of(node[0])) == 2 else node[0])
    window = node.optional(2)
    if len(shape_of(x)) != 3:
        raise Invalid(
            f"takes a batch, samples and their parts, but got the shape {format_shape(shape_of(x))}"
        )
    if window is not None and len(shape_of(window)) != 1:
        raise Invalid(f"the window must have one axis, but has the shape {format_shape(shape_of(window))}")
    length, step = shape_of(x)[1], _count(node, 1, "frame_step")
    size = _count(node, 3, "frame_length", length if window is None else shape_of(window)[0])
    if window is not None:
        message = f"frame_length is {size}, but the window has {shape_of(window)[0]} elements"
        size = build.evaluator.require_equal(size, shape_of(window)[0], message)
        window = build.rename(build.fit(window, [size]), ["T"])
    build.evaluator.require(length - size, f"a frame of {size} does not fit in a signal of {length}")
    starts = f("mul", named.iota(Axis("F", (length - size) // step + 1), I64), named.length(step, I64))
    x = named.gather(
        build.rename(x, ["N", "L", PART]), {"L": f("add", starts, named.iota(Axis("T", size), I64))}
    )
    x = named.reorder(x if window is None else f("mul", x, window), ["N", "F", "T", PART])
    return _forward(node, x, "T", size, node.flag("onesided", True))


def _output_type(node: Node) -> DType:
    if kind_of(dtype := element_type(node.integer("output_datatype", 1))) not in "fiu":
        raise Invalid(f"output_datatype must be a number, not {dtype}")
    return dtype


@translates(*_COSINE_TERMS)
def window(node: Node) -> SSAValue:
    """The bodies work in f32 whatever the result's type, and hide its length in a Range of floats."""
    named, f, size = node.build.named, node.build.named.apply, _count(node, 0, "size", least=0)
    at, period = named.iota(Axis("d0", size), I64), size if node.flag("periodic", True) else size - 1
    first, *others = _COSINE_TERMS[node.proto.op_type]
    if node.proto.op_type == "HammingWindow" and node.opset >= 29:
        first, others = node.number("alpha", 0.54), [-node.number("beta", 0.46)]
    y = named.scalar(first, F64)
    for harmonic, weight in enumerate(others, 1):
        y = f("add", y, f("mul", cosine(named.expr(f("mul", at, harmonic)), period).value, weight))
    return named.cast(y, _output_type(node))


@translates("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> SSAValue:
    """The text leaves out how the triangles' corners fall on bins. This follows the standard's tests."""
    named, f = node.build.named, node.build.named.apply
    bands, size = _count(node, 0, "num_mel_bins", least=0), _count(node, 1, "dft_length")
    rate, low, high = (named.cast(node.scalar(i), F64) for i in (2, 3, 4))

    def bin_of(hertz: SSAValue) -> SSAValue:
        return f("floor", f("div", f("mul", hertz, named.length(size + 1, F64)), rate))

    is_ordered = f(
        "and", f("greater", rate, 0), f("and", f("greater_equal", low, 0), f("less_equal", low, high))
    )
    node.build.evaluator.check(
        f("and", is_ordered, f("less_equal", bin_of(high), named.length(size // 2 + 1, F64))),
        "the edges must rise from 0 or more to at most half the sample rate",
    )
    # Even steps in mels are even ratios of `700 + hertz`.
    base, band = f("add", low, 700), named.iota(Axis("band", bands), F64)
    step = f("div", f("log", f("div", f("add", high, 700), base)), named.length(bands + 2, F64))
    left, peak, right = (
        bin_of(f("sub", f("mul", base, f("exp", f("mul", f("add", band, i), step))), 700)) for i in range(3)
    )
    bin = named.iota(Axis("bin", size // 2 + 1), F64)
    foot = f("where", f("less", bin, peak), left, right)
    slope = f("div", f("abs", f("sub", bin, peak)), f("max", f("abs", f("sub", foot, peak)), 1))
    return named.cast(named.reorder(f("relu", f("sub", 1, slope)), ["bin", "band"]), _output_type(node))
