"""Finds the patches of an image that Winograd's method would compute badly.

A transform mixes all the inputs of a patch, so each output's error follows the largest of them, and one NaN
spoils them all. A patch is safe if every window in it holds an input nearly as large as that:

    scales[channel]   = max over the taps and the outputs of |filter|
    pixels[position]  = max over the channels of |image| * scales
    windows[position] = max over the taps of pixels
    unsafe[patch]     = not (max of its windows <= SPREAD * min of its windows)

The scales keep a large channel that has small weights from hiding an outlier in another.
A window of zeros is therefore safe only in a patch of zeros, where the transforms are exact.
"""

from collections.abc import Callable, Mapping, Sequence

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LiteralAttr
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum, names, substitute, variable
from ngraph.dialects.symbolic.ranges import Ranges
from ngraph.support.dtypes import BOOL, F32, I32
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.builder import Body, Fill, kernel_of
from ngraph.transforms.kernels.cpu.winograd.selection import Slide

SPREAD = 16
"""How many times larger a patch's largest input may be than that of one of its windows."""
LARGEST = 2.0**64
"""Above this, a transform could overflow where the plain sum does not."""
LEAST_SCALE = 2.0**-40
"""A channel whose weights are zero is still transformed, so its inputs must stay well inside f32's range."""


def unsafe_patches(
    contraction: Contraction, slides: Sequence[Slide], insert: Callable[[kernels.KernelOp], SSAValue]
) -> SSAValue:
    """Insert the four kernels, and return a tensor with a bool for each patch.

    Magnitudes are held as their bits. Those order as the numbers do, with NaN above infinity, and an integer
    maximum is a single instruction.
    """
    kernel, summed = contraction.stage.kernel, contraction.stage.lengths
    batch, rows, columns = contraction.axis_groups()
    positions = {name: kernel.lengths[name] for name in (*batch, *rows)}
    taps = {slide.tap: summed[slide.tap] for slide in slides}
    channels = {name: length for name, length in summed.items() if name not in taps}

    scaled = {name: kernel.lengths[name] for name in batch if name in contraction.right.axes} | channels
    outputs = {name: kernel.lengths[name] for name in columns}
    scales = insert(kernel_of(kernels.TensorType.of(scaled, F32), _scale(contraction, taps | outputs)))

    padded = positions | {s.position: positions[s.position] + taps[s.tap] - 1 for s in slides}
    pixels = insert(
        kernel_of(kernels.TensorType.of(padded, I32), _pixel(contraction, taps, channels, scales))
    )

    tapped = {s.position: variable(s.position) + variable(s.tap) for s in slides}
    windows = insert(kernel_of(kernels.TensorType.of(positions, I32), _extreme("max", pixels, taps, tapped)))

    patches = positions | {s.position: ceildiv(positions[s.position], s.outputs) for s in slides}
    return insert(kernel_of(kernels.TensorType.of(patches, BOOL), _verdict(windows, slides)))


def _scale(contraction: Contraction, over: Ranges) -> Fill:
    """Build the largest magnitude among the weights of one input channel."""
    filter = contraction.right

    def magnitude(body: Body) -> SSAValue:
        return body.apply("abs", [body.read(filter.read.tensor, filter.read.at.data)], F32)

    def fill(body: Body) -> SSAValue:
        zero = LiteralAttr.of(0, F32)
        largest = body.reduce("max", over, lambda inner: inner.guard(filter.bounds, zero, magnitude))
        return body.apply("max", [largest, body.scalar(LiteralAttr.of(LEAST_SCALE, F32), F32)], F32)

    return fill


def _pixel(contraction: Contraction, taps: Ranges, channels: Ranges, scales: SSAValue) -> Fill:
    """Build the largest scaled magnitude among a pixel's channels, which is zero in the padding."""
    image = contraction.left
    first_tap = dict.fromkeys(taps, 0)
    at = [substitute(index, first_tap) for index in image.read.at.data]
    bounds = [bound._replace(position=substitute(bound.position, first_tap)) for bound in image.bounds]
    per_pixel = [bound for bound in bounds if names(bound.position).isdisjoint(channels)]
    per_channel = [bound for bound in bounds if bound not in per_pixel]
    zero = LiteralAttr.of(0, I32)

    def magnitude(body: Body) -> SSAValue:
        scale = body.read(scales, [variable(name) for name in kernels.type_of(scales).names])
        scaled = body.apply("mul", [body.read(image.read.tensor, at), scale], F32)
        size = body.apply("abs", [scaled], F32)
        return body.apply("bitcast", [size], I32)

    def largest(body: Body) -> SSAValue:
        return body.reduce("max", channels, lambda inner: inner.guard(per_channel, zero, magnitude))

    return lambda body: body.guard(per_pixel, zero, largest)


def _extreme(kind: str, tensor: SSAValue, over: Ranges, moved: Mapping[str, Length]) -> Fill:
    """Build the max or the min of a tensor along some new axes, which move its own as `moved` says."""
    at = [moved.get(name, variable(name)) for name in kernels.type_of(tensor).names]
    return lambda body: body.reduce(kind, over, lambda inner: inner.read(tensor, at))


def _verdict(windows: SSAValue, slides: Sequence[Slide]) -> Fill:
    """Build whether a patch is unsafe. One that overhangs the image counts its last window again."""
    lengths = kernels.type_of(windows).lengths
    within = {s.tap: s.outputs for s in slides}
    places = {
        s.position: minimum(variable(s.position) * s.outputs + variable(s.tap), lengths[s.position] - 1)
        for s in slides
    }

    def fill(body: Body) -> SSAValue:
        largest = body.apply("bitcast", [_extreme("max", windows, within, places)(body)], F32)
        least = body.apply("bitcast", [_extreme("min", windows, within, places)(body)], F32)
        limit = body.apply("mul", [least, body.scalar(LiteralAttr.of(SPREAD, F32), F32)], F32)
        limit = body.apply("min", [limit, body.scalar(LiteralAttr.of(LARGEST, F32), F32)], F32)
        return body.apply("not", [body.apply("less_equal", [largest, limit], BOOL)], BOOL)

    return fill
