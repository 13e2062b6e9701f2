"""Builds the kernels that find, at run time, the patches that Winograd's method would compute badly.

A transform mixes all the inputs of a patch, so each output's error follows the largest of them, and one NaN
spoils them all. A patch is safe if each of its outputs has an input nearly that large in its own window:

    scales[channel]   = max over the taps and the output channels of |filter|
    pixels[position]  = max over the channels of |image| * scales
    peaks[position]   = max over the taps of pixels                     one for each output's window
    unsafe[patch]     = not (max of its peaks <= MAX_RATIO * min of its peaks)

The scales keep a large channel that has small weights from hiding an outlier in another channel.
A window of zeros is safe only in a patch of zeros, where the transforms are exact.

`pixels` and `peaks` hold their magnitudes as the bits of an f32. As integers those are ordered as the numbers
are, with NaN above infinity, and an integer maximum is a single instruction.
"""

from collections.abc import Callable, Mapping, Sequence

from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LiteralAttr
from ngraph.dialects.symbolic.lengths import Length, ceildiv, minimum, names, variable
from ngraph.dialects.symbolic.ranges import Ranges
from ngraph.support.dtypes import BOOL, F32, I32
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand
from ngraph.transforms.kernels.builder import BodyBuilder, kernel_of
from ngraph.transforms.kernels.cpu.winograd.selection import Window

MAX_RATIO = 16
"""How many times larger a patch's largest input may be than the largest in any one of its windows."""
MAX_MAGNITUDE = 2.0**64
"""The scaled magnitude above which a transform could overflow where the plain sum does not."""
MIN_SCALE = 2.0**-40
"""The least scale of a channel. One whose weights are zero is still transformed, and must not overflow."""


def find_unsafe_patches(
    contraction: Contraction, windows: Sequence[Window], insert: Callable[[kernels.KernelOp], SSAValue]
) -> SSAValue:
    """Pass the four kernels to `insert`, and return the tensor that has a bool for each patch."""
    image = contraction.left
    filter = contraction.right
    lengths = contraction.stage.kernel.lengths
    summed = contraction.stage.lengths
    batch, rows, columns = contraction.axis_groups()

    taps = {window.tap: summed[window.tap] for window in windows}
    channels = {name: length for name, length in summed.items() if name not in taps}
    groups = {name: lengths[name] for name in batch if name in filter.axes}
    output_channels = {name: lengths[name] for name in columns}
    positions = {name: lengths[name] for name in (*batch, *rows)}
    padded_positions = dict(positions)
    for window in windows:
        padded_positions[window.position] += taps[window.tap] - 1

    scales = insert(_scales_kernel(filter, groups | channels, taps | output_channels))
    pixels = insert(_pixels_kernel(image, scales, padded_positions, taps, channels))
    peaks = insert(_peaks_kernel(pixels, positions, taps, windows))
    return insert(_unsafe_kernel(peaks, windows))


def _scales_kernel(filter: Operand, axes: Ranges, reduced: Ranges) -> kernels.KernelOp:
    """Return the kernel that finds the largest magnitude among the weights of each input channel."""
    zero = LiteralAttr.of(0, F32)

    def magnitude(body: BodyBuilder) -> SSAValue:
        weight = body.read(filter.read.tensor, filter.read.at.data)
        return body.apply("abs", [weight], F32)

    def scale(body: BodyBuilder) -> SSAValue:
        largest = body.reduce("max", reduced, lambda inner: inner.guard(filter.bounds, zero, magnitude))
        return body.apply("max", [largest, _constant(body, MIN_SCALE)], F32)

    return kernel_of(kernels.TensorType.of(axes, F32), scale)


def _pixels_kernel(
    image: Operand, scales: SSAValue, padded_positions: Ranges, taps: Ranges, channels: Ranges
) -> kernels.KernelOp:
    """Return the kernel that finds each pixel's largest scaled magnitude, which is zero in the padding."""
    # The image is indexed by `position + tap`, so at tap 0 the padded positions reach every pixel.
    first_tap = dict.fromkeys(taps, 0)
    bounds = image.bounds_at(first_tap)
    pixel_bounds = [bound for bound in bounds if names(bound.position).isdisjoint(channels)]
    channel_bounds = [bound for bound in bounds if bound not in pixel_bounds]
    zero = LiteralAttr.of(0, I32)

    def magnitude_bits(body: BodyBuilder) -> SSAValue:
        scale = body.read_own_axes(scales)
        element = body.read(image.read.tensor, image.indices_at(first_tap))
        scaled = body.apply("mul", [element, scale], F32)
        magnitude = body.apply("abs", [scaled], F32)
        return body.apply("bitcast", [magnitude], I32)

    def largest(body: BodyBuilder) -> SSAValue:
        return body.reduce("max", channels, lambda inner: inner.guard(channel_bounds, zero, magnitude_bits))

    type = kernels.TensorType.of(padded_positions, I32)
    return kernel_of(type, lambda body: body.guard(pixel_bounds, zero, largest))


def _peaks_kernel(
    pixels: SSAValue, positions: Ranges, taps: Ranges, windows: Sequence[Window]
) -> kernels.KernelOp:
    """Return the kernel that finds the largest pixel in each output's window, as a max pool does."""
    in_window = {window.position: variable(window.position) + variable(window.tap) for window in windows}
    type = kernels.TensorType.of(positions, I32)
    return kernel_of(type, lambda body: _pool(body, "max", pixels, taps, in_window))


def _unsafe_kernel(peaks: SSAValue, windows: Sequence[Window]) -> kernels.KernelOp:
    """Return the kernel that tells whether each patch is unsafe."""
    positions = kernels.type_of(peaks).lengths
    patches = dict(positions)
    outputs: dict[str, Length] = {}  # The tap axes are reused to run over a patch's outputs.
    in_patch: dict[str, Length] = {}
    for window in windows:
        length = positions[window.position]
        patches[window.position] = ceildiv(length, window.outputs)
        outputs[window.tap] = window.outputs
        # A patch that overhangs the image counts the last window again.
        position = variable(window.position) * window.outputs + variable(window.tap)
        in_patch[window.position] = minimum(position, length - 1)

    def is_unsafe(body: BodyBuilder) -> SSAValue:
        largest = body.apply("bitcast", [_pool(body, "max", peaks, outputs, in_patch)], F32)
        least = body.apply("bitcast", [_pool(body, "min", peaks, outputs, in_patch)], F32)
        limit = body.apply("mul", [least, _constant(body, MAX_RATIO)], F32)
        limit = body.apply("min", [limit, _constant(body, MAX_MAGNITUDE)], F32)
        is_safe = body.apply("less_equal", [largest, limit], BOOL)  # This is false for NaN.
        return body.apply("not", [is_safe], BOOL)

    return kernel_of(kernels.TensorType.of(patches, BOOL), is_unsafe)


def _pool(
    body: BodyBuilder, kind: str, tensor: SSAValue, axes: Ranges, indices: Mapping[str, Length]
) -> SSAValue:
    """Reduce a tensor over new axes. `indices` has the index for each of its axes that they move along."""
    at = [indices.get(name, variable(name)) for name in kernels.type_of(tensor).names]
    return body.reduce(kind, axes, lambda inner: inner.read(tensor, at))


def _constant(body: BodyBuilder, value: float) -> SSAValue:
    return body.scalar(LiteralAttr.of(value, F32), F32)
