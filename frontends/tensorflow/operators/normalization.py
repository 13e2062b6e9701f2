"""TensorFlow's softmaxes and normalisations, and their gradients."""

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import maximum, product
from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of, normalization, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.tensorflow.layouts import channel_axis
from ngraph.frontends.tensorflow.node import Node, computes


@computes("Softmax", "LogSoftmax")
def softmax(node: Node) -> SSAValue:
    function = normalization.softmax if node.op == "Softmax" else normalization.log_softmax
    return function(node.build.named, node[0], node.build.axes_at(node[0], [-1]))


def _local_response(node: Node, x: SSAValue) -> SSAValue:
    if (radius := node.integer("depth_radius", 5)) < 0:
        raise Invalid(f"depth_radius cannot be {radius}")
    (along,) = node.build.axes_at(x, [-1])
    bias, alpha, beta = node.number("bias", 1), node.number("alpha", 1), node.number("beta", 0.5)
    return normalization.local_response(node.build.named, x, along, 2 * radius + 1, bias, alpha, beta)


@computes("LRN")
def local_response(node: Node) -> SSAValue:
    return _local_response(node, node[0])


@computes("LRNGrad")
def local_response_gradient(node: Node) -> SSAValue:
    return vjp(node.build, lambda x: _local_response(node, x), node[1], node[0])


# Batch normalisation. The parameters and statistics of a 16-bit image are f32.


def _image(node: Node, position: int) -> SSAValue:
    if len(shape := shape_of(node[position])) not in (4, 5):
        raise Invalid(f"takes an image of 4 or 5 axes, but got the shape {format_shape(shape)}")
    return node[position]


def _vector(node: Node, position: int, x: SSAValue) -> SSAValue:
    """An input with one value for each of x's channels, on that axis."""
    channels = type_of(x).data.axes[channel_axis(node)]
    return node.build.named.cast(
        expect_axes(node.build, node[position], f"input {position}", [channels]), dtype_of(x)
    )


def _all_but_channels(node: Node, x: SSAValue) -> list[str]:
    return [name for name in names_of(x) if name != names_of(x)[channel_axis(node)]]


def _by_stored(
    node: Node, x: SSAValue, stored: list[SSAValue], scale: SSAValue, offset: SSAValue, epsilon: float
) -> SSAValue:
    build, axis = node.build, channel_axis(node)
    measured = [build.apply("stop_gradient", each) for each in stored]
    mean, variance, scale, offset = (
        normalization.along_axis(build, each, x, axis, "a parameter") for each in (*measured, scale, offset)
    )
    return normalization.batch_norm(build, x, mean, variance, scale, offset, epsilon)


@computes("BatchNormWithGlobalNormalization")
def global_batch_norm(node: Node) -> SSAValue:
    x = _image(node, 0)
    mean, variance, offset, scale = (_vector(node, i, x) for i in (1, 2, 3, 4))
    scale = scale if node.flag("scale_after_normalization") else node.build.named.full(1, type_of(scale))
    return _by_stored(node, x, [mean, variance], scale, offset, node.number("variance_epsilon"))


_OUTPUTS = "y batch_mean batch_variance reserve_space_1 reserve_space_2"


@computes("FusedBatchNorm", "FusedBatchNormV2", outputs=_OUTPUTS, is_mixed=True)
def batch_norm(node: Node) -> list[SSAValue]:
    """The reserves hand the mean and the variance that were used to the gradient."""
    named, f, x = node.build.named, node.build.named.apply, _image(node, 0)
    epsilon = node.number("epsilon", 1e-4)
    scale, offset = _vector(node, 1, x), _vector(node, 2, x)
    if not node.flag("is_training", True):
        stored = [_vector(node, i, x) for i in (3, 4)]
        return [_by_stored(node, x, stored, scale, offset, epsilon), *stored, *stored]
    over = _all_but_channels(node, x)
    y = f("add", f("mul", normalization.normalize(named, x, over, epsilon), scale), offset)
    mean, variance = normalization.moments(named, x, over)
    count = product(type_of(x).lengths[name] for name in over)
    bessel = f("div", *(named.length(n, dtype_of(x)) for n in (count, maximum(count - 1, 1))))
    running = [mean, f("mul", variance, bessel)]
    if (factor := node.number("exponential_avg_factor", 1)) != 1:
        running = [
            f("add", f("mul", _vector(node, i, x), 1 - factor), f("mul", new, factor))
            for i, new in enumerate(running, 3)
        ]
    return [y, *running, mean, variance]


@computes("FusedBatchNormV3", outputs=f"{_OUTPUTS} reserve_space_3", is_mixed=True)
def batch_norm_v3(node: Node) -> list[SSAValue]:
    return [*batch_norm(node), node.build.full([], 0, dtype_of(node[1]))]


_GRADIENTS = "x_backprop scale_backprop offset_backprop"


@computes(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    outputs=f"{_GRADIENTS} reserve_space_3 reserve_space_4",
    is_mixed=True,
)
@computes("FusedBatchNormGradV3", outputs=f"{_GRADIENTS} reserve_space_4 reserve_space_5", is_mixed=True)
def batch_norm_gradient(node: Node) -> list[SSAValue]:
    build, named, f, x = node.build, node.build.named, node.build.named.apply, _image(node, 1)
    gradient = expect_axes(build, _image(node, 0), "the gradient", type_of(x).data.axes)
    over = _all_but_channels(node, x)
    scale, mean, variance = (_vector(node, i, x) for i in (2, 3, 4))
    gain = f("div", 1, f("sqrt", f("add", variance, node.number("epsilon", 1e-4))))
    unit = f("mul", f("sub", x, mean), gain)
    by_scale, by_offset = (named.reduce("sum", each, over) for each in (f("mul", gradient, unit), gradient))
    if node.flag("is_training", True):  # The moments depend on x too.
        count = named.length(product(type_of(x).lengths[name] for name in over), dtype_of(x))
        along = f("mul", unit, f("div", by_scale, count))
        gradient = f("sub", f("sub", gradient, f("div", by_offset, count)), along)
    by_x = f("mul", gradient, f("mul", scale, gain))
    return [by_x, by_scale, by_offset, *[build.full([0], 0, dtype_of(x))] * 2]
