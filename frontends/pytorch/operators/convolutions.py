"""ATen's convolutions, of any rank, and their gradients."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from ngraph.frontends.positional import Integer, as_static, convolution, dtype_of, shape_of
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.normalization import along_axis
from ngraph.frontends.positional.windows import covered_length, padded_windows, with_total_padding
from ngraph.frontends.pytorch.call import Call, per_axis, translates_in_f32

Sizes = Sequence[Integer]


@translates_in_f32("convolution", "_convolution")
def convolve(
    op: Call,
    x: SSAValue,
    weight: SSAValue,
    bias: SSAValue | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: Integer,
    *backend_flags: bool,
) -> SSAValue:
    build = op.build
    _, _, *sizes = shape_of(weight)
    rank = len(sizes)
    is_batched = len(shape_of(x)) == rank + 2
    images = convolution.name_image_axes(build, x if is_batched else build.unsqueeze(x, [0]))
    strides, dilations = ([as_static(n) for n in per_axis(each, rank)] for each in (stride, dilation))
    pads = [0] * rank if isinstance(padding, str) else op.shape(per_axis(padding, rank))
    windows = padded_windows(build, rank, sizes, strides, dilations, [(pad, pad) for pad in pads])
    if padding == "same":
        windows = [with_total_padding(window, window.span - 1) for window in windows]

    if is_transposed:
        extras = op.shape(per_axis(output_padding, rank))
        lengths = [
            covered_length(window, count) - window.before - window.after + extra
            for window, count, extra in zip(windows, shape_of(images)[2:], extras, strict=True)
        ]
        y = convolution.conv_transpose(build, images, weight, windows, lengths, as_static(groups))
    else:
        y = convolution.conv(build, images, weight, windows, as_static(groups))
    if bias is not None:
        y = build.apply("add", y, along_axis(build, bias, y, 1, "the bias"))
    return y if is_batched else build.squeeze(y, [0])


@translates_in_f32("conv1d", "conv2d", "conv3d")
def conv(op: Call, *arguments: Any) -> SSAValue:
    x, weight, bias, stride, padding, dilation, groups = arguments
    return convolve(op, x, weight, bias, stride, padding, dilation, False, [0], groups)


@translates_in_f32("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(op: Call, *arguments: Any) -> SSAValue:
    x, weight, bias, stride, padding, output_padding, groups, dilation = arguments
    return convolve(op, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


@translates_in_f32("convolution_backward")
def convolution_backward(
    op: Call, grad: SSAValue, x: SSAValue, weight: SSAValue, bias_shape: Any, *settings: Any
) -> list[SSAValue | None]:
    """Return the gradients of the input, the weight and the bias, if the last setting asks for them."""
    build = op.build
    *geometry, (wants_input, wants_weight, wants_bias) = settings
    gradients: list[SSAValue | None] = [None, None, None]
    if wants_input:
        # The convolution is linear, so zeros serve as well as x, which then need not be read.
        zeros = build.full(shape_of(x), 0, dtype_of(x))
        gradients[0] = vjp(build, lambda value: convolve(op, value, weight, None, *geometry), zeros, grad)
    if wants_weight:
        gradients[1] = vjp(build, lambda value: convolve(op, x, value, None, *geometry), weight, grad)
    if wants_bias:
        gradients[2] = build.reduce("sum", grad, [0, *range(2, len(shape_of(grad)))], False)
    return gradients
