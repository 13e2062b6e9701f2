"""TensorFlow's pools and their gradient ops.

Each translation moves an image's channels first, and puts its result back in the node's own data format.
Unless its docstring says otherwise, a gradient op takes the pool's input, its result and a cotangent.
"""

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Window, type_of
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.convolution import average_pool, max_pool_indices, reduce_windows
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.windows import patches, windows_over
from ngraph.frontends.tensorflow.layouts import Layout, shape_input
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.support.dtypes import I64

_TIE_TOLERANCE = 1e-5
"""The distance from a window's maximum within which MaxPool3DGrad counts an element as tied with it."""


def _pool_windows(node: Node, x: SSAValue) -> list[Window]:
    """Return the node's windows over a channels-first image.

    MaxPool and MaxPoolV2 may pool disjoint runs of channels instead of pixels.
    """
    layout = Layout.of(node)
    if node.op.endswith("V2"):  # These ops take as their last inputs what the others have as attributes.
        given_sizes = node.static_integers(-2)
        given_strides = node.static_integers(-1)
    else:
        given_sizes = node.integers("ksize")
        given_strides = node.integers("strides")
    sizes = layout.in_channels_first_order(given_sizes, "ksize")
    strides = layout.in_channels_first_order(given_strides, "strides")
    _, channels, *lengths = shape_of(x)
    ones = [1] * layout.rank
    windows = windows_over(node.build, lengths, sizes[2:], strides[2:], ones, layout.padding())
    # The first two entries are for the batch and the channels, which an ordinary pool leaves alone.
    if sizes[:2] == strides[:2] == [1, 1]:
        return windows

    run = sizes[1]
    pools_only_channels = run >= 1 and sizes == strides == [1, run, *ones]
    if node.op not in ("MaxPool", "MaxPoolV2") or not pools_only_channels:
        raise Invalid(
            f"ksize {given_sizes} with strides {given_strides} is not supported on the batch or the channels"
        )
    message = f"cannot divide {channels} channels into runs of {run}"
    node.build.evaluator.require_equal(channels % run, 0, message)
    return [Window(Axis("run", run), "C", stride=run), *windows]


def _pool(node: Node, x: SSAValue) -> SSAValue:
    """Apply the max pool or the average pool that the node, or its forward op, is named for."""
    layout = Layout.of(node)
    x = layout.to_channels_first(x)
    windows = _pool_windows(node, x)
    if node.op.startswith("Max"):
        return layout.to_data_format(reduce_windows(node.build, "max", x, windows))
    return layout.to_data_format(average_pool(node.build, x, windows))


@translates_in_f32("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(node: Node) -> SSAValue:
    return _pool(node, node[0])


@translates_in_f32("MaxPoolGrad", "MaxPoolGradV2")
def max_pool_gradient(node: Node) -> SSAValue:
    return vjp(node.build, lambda x: _pool(node, x), node[0], cotangent=node[2])


@translates_in_f32("MaxPool3DGrad")
def max_pool_3d_gradient(node: Node) -> SSAValue:
    """Give a window's cotangent to every element that ties for its maximum, as TensorFlow's 3D kernel does.

    That is the gradient of the sum of the tied elements. In 2D, only the first of them gets the cotangent.
    """
    named = node.build.named
    layout = Layout.of(node)

    def sum_of_ties(x: SSAValue) -> SSAValue:
        x = layout.to_channels_first(x)
        windows = _pool_windows(node, x)
        elements = named.expr(patches(named, x, windows))
        maxima = reduce_windows(node.build, "max", x, windows)
        ties = where(abs(elements - maxima) < _TIE_TOLERANCE, elements, 0)
        total = named.reduce("sum", ties.value, [window.taps.name for window in windows])
        return layout.to_data_format(named.reorder(total, names_of(x)))

    return vjp(node.build, sum_of_ties, node[0], cotangent=node[2])


@translates_in_f32("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_gradient(node: Node) -> SSAValue:
    """Differentiate an average pool. The inputs are the image's shape and the cotangent."""
    # The pool is linear, so the gradient is the same at any image.
    zeros = node.build.full(shape_input(node, 0), 0, dtype_of(node[1]))
    return vjp(node.build, lambda x: _pool(node, x), zeros, cotangent=node[1])


def _maxima_and_pixels(node: Node, x: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Max-pool a channels-first image. Also return the row-major index of the pixel that has each maximum."""
    windows = _pool_windows(node, x)
    maxima = reduce_windows(node.build, "max", x, windows)
    return maxima, max_pool_indices(node.build, x, maxima, windows)


@translates("MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad")
def max_pool_second_gradient(node: Node) -> SSAValue:
    """Read a cotangent, which has the image's shape, at the pixel that has each window's maximum."""
    named = node.build.named
    layout = Layout.of(node)
    x = layout.to_channels_first(node[0])
    cotangent = expect_axes(
        node.build, layout.to_channels_first(node[2]), "the gradient", type_of(x).data.axes
    )
    flat_cotangent = named.merge(cotangent, names_of(x)[2:], "plane")
    _, pixels = _maxima_and_pixels(node, x)
    # The gather goes by name, so each batch item and channel reads from its own plane.
    y = named.gather(flat_cotangent, {"plane": pixels})
    return layout.to_data_format(named.reorder(y, names_of(x)))


@translates("MaxPoolWithArgmax", outputs="output argmax")
def max_pool_with_argmax(node: Node) -> list[SSAValue]:
    """Return the maxima, and their row-major indices in one channels-last image, or in the whole batch."""
    named = node.build.named
    layout = Layout.of(node)
    x = layout.to_channels_first(node[0])
    batch, channels, *_ = type_of(x).data.axes
    maxima, pixels = _maxima_and_pixels(node, x)
    argmax = named.expr(pixels) * named.length(channels.length, I64) + named.iota(channels, I64)
    if node.flag("include_batch_in_index"):
        image_size = product(shape_of(x)[1:])
        argmax = argmax + named.expr(named.iota(batch, I64)) * named.length(image_size, I64)
    return [
        layout.to_data_format(maxima),
        layout.to_data_format(argmax.cast(node.dtype("Targmax", I64)).value),
    ]


@translates("MaxPoolGradWithArgmax")
def max_pool_gradient_with_argmax(node: Node) -> SSAValue:
    """Add each cotangent at its maximum's index. The inputs are the image, the cotangent and the argmax."""
    build = node.build
    named = build.named
    layout = Layout.of(node)
    shape = shape_of(node[0])
    cotangent = layout.to_channels_first(node[1])
    argmax = expect_axes(
        build, layout.to_channels_first(node.indices(2)), "argmax", type_of(cotangent).data.axes
    )
    build.evaluator.check((named.expr(argmax) >= 0).value, "argmax cannot be negative")
    if len(shape) != 4:
        raise Invalid(f"the input must have 4 axes, but has the shape {format_shape(shape)}")
    batch = shape_of(cotangent)[0]
    build.evaluator.require_equal(shape[0], batch, "the input and the gradient have different batches")

    if node.flag("include_batch_in_index"):
        flat_axes = {"flat": product(shape)}
    else:
        flat_axes = {"N": batch, "flat": product(shape[1:])}
    zeros = named.broadcast(named.scalar(0, dtype_of(cotangent)), flat_axes)
    return build.reshape(named.scatter_add(zeros, cotangent, {"flat": argmax}), shape)
