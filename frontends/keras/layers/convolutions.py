"""Convolutions and pools."""

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, maximum
from ngraph.frontends.keras.call import Call, computes, usable
from ngraph.frontends.keras.layers.activations import activated
from ngraph.frontends.positional import convolution as shared
from ngraph.frontends.positional import dtype_of, shape_of
from ngraph.frontends.positional.normalization import along_axis
from ngraph.frontends.positional.windows import Padding


def _image(call: Call) -> tuple[SSAValue, int]:
    """With its channels first, and the number of its spatial axes."""
    rank = call.spatial_rank(x := call.x)
    return shared.from_channels_last(call.build, x) if call.has_channels_last else x, rank


def _finished(call: Call, y: SSAValue) -> SSAValue:
    build = call.build
    if call.has("bias"):
        y = build.apply("add", y, along_axis(build, call.weight("bias", dtype_of(y)), y, 1, "the bias"))
    return activated(call, shared.to_channels_last(build, y) if call.has_channels_last else y)


def _geometry(call: Call, filter: SSAValue, rank: int) -> tuple[list[int], list[int], Padding]:
    strides, dilations = (call.layer.per_axis(name, rank, 1) for name in ("strides", "dilation_rate"))
    if (padding := call.layer.choice("padding", "valid", "same", *["causal"] * (rank == 1))) != "causal":
        return strides, dilations, padding.upper()
    return strides, dilations, [((n - 1) * d, 0) for n, d in zip(shape_of(filter), dilations, strict=False)]


@computes("Conv#")
def convolution(call: Call) -> SSAValue:
    x, rank = _image(call)
    filter, groups = call.weight("kernel", dtype_of(x), rank + 2), call.layer.integer("groups", 1)
    return _finished(call, shared.convolution(call.build, x, filter, *_geometry(call, filter, rank), groups))


@computes("DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D")
def depthwise(call: Call) -> SSAValue:
    x, rank = _image(call)
    filter = call.weight("kernel" if call.has("kernel") else "depthwise_kernel", dtype_of(x), rank + 2)
    y = shared.depthwise_convolution(call.build, x, filter, *_geometry(call, filter, rank))
    if call.has("pointwise_kernel"):
        filter = call.weight("pointwise_kernel", dtype_of(x), rank + 2)
        y = shared.convolution(call.build, y, filter, [1] * rank, [1] * rank, "VALID")
    return _finished(call, y)


@computes("Conv#Transpose")
def transposed(call: Call) -> SSAValue:
    x, rank = _image(call)
    layer, filter = call.layer, call.weight("kernel", dtype_of(x), rank + 2)
    is_same = layer.choice("padding", "valid", "same") == "same"
    strides, dilations, padding = _geometry(call, filter, rank)

    def length(axis: int) -> Length:
        count, stride = shape_of(x)[2 + axis], strides[axis]
        span = (shape_of(filter)[axis] - 1) * dilations[axis] + 1
        if not layer.has("output_padding"):
            return count * stride + (0 if is_same else maximum(span - stride, 0))
        extra = layer.per_axis("output_padding", rank, least=0)[axis]
        return (count - 1) * stride + (span % 2 if is_same else span) + extra

    lengths = [*map(length, range(rank))]
    y = shared.transposed_convolution(call.build, x, filter, lengths, strides, dilations, padding)
    return _finished(call, y)


@computes("MaxPooling#", "AveragePooling#")
def pool(call: Call) -> SSAValue:
    (x, rank), layer = _image(call), call.layer
    sizes, padding = layer.per_axis("pool_size", rank, 2), layer.choice("padding", "valid", "same").upper()
    kind = "max" if "Max" in layer.kind else "mean"
    y = shared.pool(call.build, kind, x, sizes, layer.per_axis("strides", rank, sizes), padding)
    return shared.to_channels_last(call.build, y) if call.has_channels_last else y


@computes("GlobalMaxPooling#", "GlobalAveragePooling#")
def global_pool(call: Call) -> SSAValue:
    build, x, keep = call.build, call.x, call.layer.flag("keepdims")
    over = [axis + (1 if call.has_channels_last else 2) for axis in range(call.spatial_rank(x))]
    if "Max" in call.layer.kind:
        return build.reduce("max", x, over, keep)
    if len(over) > 1 or (mask := usable(call.masks[0])) is None:
        return build.reduce("mean", x, over, keep)
    mask = build.unsqueeze(mask, [2 if call.has_channels_last else 1])
    terms = build.apply("where", mask, x, 0), build.named.cast(mask, dtype_of(x))
    return build.apply("div", *(build.reduce("sum", t, over, keep) for t in terms))
