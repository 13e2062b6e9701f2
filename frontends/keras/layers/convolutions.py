"""Convolutions and pools. Those with a window move the channels to axis 1, as the shared builders expect."""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, maximum
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.keras.call import Call, known_mask, translates_in_f32
from ngraph.frontends.keras.layers.activations import apply_activation
from ngraph.frontends.positional import convolution as shared
from ngraph.frontends.positional import dtype_of, shape_of
from ngraph.frontends.positional.normalization import along_axis
from ngraph.frontends.positional.windows import Padding


def _channels_first_input(call: Call) -> tuple[SSAValue, int]:
    """Return the input with its channels first, and the number of its spatial axes."""
    x = call.float_input()
    rank = call.spatial_rank(x)
    if call.has_channels_last:
        x = shared.from_channels_last(call.build, x)
    return x, rank


def _to_data_format(call: Call, y: SSAValue) -> SSAValue:
    """Move a channels-first result's channels to where the layer's input has them."""
    return shared.to_channels_last(call.build, y) if call.has_channels_last else y


def _epilogue(call: Call, y: SSAValue) -> SSAValue:
    """Add any bias to a channels-first result, restore the data format, and apply the activation."""
    build = call.build
    if call.has_weight("bias"):
        bias = along_axis(build, call.weight("bias", dtype_of(y)), y, 1, "the bias")
        y = (build.expr(y) + bias).value
    return apply_activation(call, _to_data_format(call, y))


def _geometry(call: Call, filter: SSAValue, rank: int) -> tuple[list[int], list[int], Padding]:
    """Return a convolution's strides, dilations and padding."""
    layer = call.layer
    strides = layer.per_axis("strides", rank, default=1)
    dilations = layer.per_axis("dilation_rate", rank, default=1)
    supported = ("valid", "same", "causal") if rank == 1 else ("valid", "same")
    padding = layer.choice("padding", *supported)
    if padding != "causal":
        return strides, dilations, padding.upper()
    # Causal padding is all at the start, so that no output sees a later step.
    before = (shape_of(filter)[0] - 1) * dilations[0]
    return strides, dilations, [(before, 0)]


@translates_in_f32("Conv#")
def convolution(call: Call) -> SSAValue:
    x, rank = _channels_first_input(call)
    filter = call.weight("kernel", dtype_of(x), rank + 2)
    groups = call.layer.integer("groups", 1)
    y = shared.convolution(call.build, x, filter, *_geometry(call, filter, rank), groups)
    return _epilogue(call, y)


@translates_in_f32("DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D")
def depthwise_convolution(call: Call) -> SSAValue:
    """Convolve each channel by itself. A separable convolution then mixes the channels pointwise."""
    x, rank = _channels_first_input(call)
    # A depthwise layer's filter has the role "kernel", and a separable layer's "depthwise_kernel".
    role = "kernel" if call.has_weight("kernel") else "depthwise_kernel"
    filter = call.weight(role, dtype_of(x), rank + 2)
    y = shared.depthwise_convolution(call.build, x, filter, *_geometry(call, filter, rank))
    if call.has_weight("pointwise_kernel"):
        pointwise = call.weight("pointwise_kernel", dtype_of(x), rank + 2)
        ones = [1] * rank
        y = shared.convolution(call.build, y, pointwise, strides=ones, dilations=ones, padding="VALID")
    return _epilogue(call, y)


@translates_in_f32("Conv#Transpose")
def transposed_convolution(call: Call) -> SSAValue:
    layer = call.layer
    x, rank = _channels_first_input(call)
    filter = call.weight("kernel", dtype_of(x), rank + 2)
    is_same = layer.choice("padding", "valid", "same") == "same"
    strides, dilations, padding = _geometry(call, filter, rank)

    def output_length(axis: int) -> Length:
        """Return the length that Keras gives one of the result's spatial axes."""
        input_length = shape_of(x)[2 + axis]
        stride = strides[axis]
        span = (shape_of(filter)[axis] - 1) * dilations[axis] + 1
        if not layer.has("output_padding"):
            overhang = 0 if is_same else maximum(span - stride, 0)
            return input_length * stride + overhang
        # "same" trims `span // 2` from each end.
        trimmed_span = span % 2 if is_same else span
        output_padding = layer.per_axis("output_padding", rank, least=0)[axis]
        return (input_length - 1) * stride + trimmed_span + output_padding

    lengths = [output_length(axis) for axis in range(rank)]
    y = shared.transposed_convolution(call.build, x, filter, lengths, strides, dilations, padding)
    return _epilogue(call, y)


@translates_in_f32("MaxPooling#", "AveragePooling#")
def pool(call: Call) -> SSAValue:
    layer = call.layer
    x, rank = _channels_first_input(call)
    sizes = layer.per_axis("pool_size", rank, default=2)
    padding = layer.choice("padding", "valid", "same").upper()
    strides = layer.per_axis("strides", rank, default=sizes)
    kind = "max" if "Max" in layer.builtin_class else "mean"
    return _to_data_format(call, shared.pool(call.build, kind, x, sizes, strides, padding))


@translates_in_f32("GlobalMaxPooling#", "GlobalAveragePooling#")
def global_pool(call: Call) -> SSAValue | Expr:
    """Reduce all spatial axes. Only the average over a sequence heeds a mask."""
    build = call.build
    x = call.float_input()
    keep = call.layer.flag("keepdims")
    axes = call.spatial_axes(x)
    if "Max" in call.layer.builtin_class:
        return build.reduce("max", x, axes, keep)
    mask = known_mask(call.masks[0]) if len(axes) == 1 else None
    if mask is None:
        return build.reduce("mean", x, axes, keep)

    channel_axis = 2 if call.has_channels_last else 1
    is_counted = build.expr(build.unsqueeze(mask, [channel_axis]))
    terms = where(is_counted, x, 0)
    ones = is_counted.cast(dtype_of(x))
    total = build.reduce("sum", terms.value, axes, keep)
    count = build.reduce("sum", ones.value, axes, keep)
    return build.expr(total) / count
