"""TensorFlow's pools and their gradients."""

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Window, type_of
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.convolution import average_pool, max_pool_indices, reduce_windows
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.windows import patches, windows_over
from ngraph.frontends.tensorflow.layouts import Layout, shape_input
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.support.dtypes import I64

_TIE = 1e-5


def _windows(node: Node, x: SSAValue) -> list[Window]:
    """Over x, which has its channels first. A plain max pool may instead take runs of channels."""
    layout, is_v2 = Layout.of(node), node.op.endswith("V2")
    ksize, steps = (node.listed(-2), node.listed(-1)) if is_v2 else map(node.integers, ("ksize", "strides"))
    sizes, strides = layout.ordered(ksize, "ksize"), layout.ordered(steps, "strides")
    ones = [1] * layout.rank
    windows = windows_over(node.build, shape_of(x)[2:], sizes[2:], strides[2:], ones, layout.padding())
    if sizes[:2] == strides[:2] == [1, 1]:
        return windows
    run = sizes[1]
    if node.op not in ("MaxPool", "MaxPoolV2") or run < 1 or not sizes == strides == [1, run, *ones]:
        raise Invalid(f"ksize {ksize} with strides {steps} is not supported on the batch or the channels")
    channels = shape_of(x)[1]
    node.build.evaluator.require_equal(
        channels % run, 0, f"cannot divide {channels} channels into runs of {run}"
    )
    return [Window(Axis("run", run), "C", run), *windows]


def _pooled(node: Node, x: SSAValue) -> SSAValue:
    build, layout = node.build, Layout.of(node)
    windows = _windows(node, x := layout.taken(x))
    is_max = node.op.startswith("Max")
    return layout.given(
        reduce_windows(build, "max", x, windows) if is_max else average_pool(build, x, windows)
    )


@computes("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(node: Node) -> SSAValue:
    return _pooled(node, node[0])


@computes("MaxPoolGrad", "MaxPoolGradV2")
def max_pool_gradient(node: Node) -> SSAValue:
    return vjp(node.build, lambda x: _pooled(node, x), node[0], node[2])


@computes("MaxPool3DGrad")
def max_pool_3d_gradient(node: Node) -> SSAValue:
    """In TensorFlow's own kernel, all that are near the max take its gradient. In 2D only the first does."""
    named, f, layout = node.build.named, node.build.named.apply, Layout.of(node)

    def sum_of_ties(x: SSAValue) -> SSAValue:
        windows = _windows(node, x := layout.taken(x))
        seen, y = patches(named, x, windows), reduce_windows(node.build, "max", x, windows)
        ties = f("where", f("less", f("abs", f("sub", seen, y)), _TIE), seen, 0)
        return layout.given(
            named.reorder(named.reduce("sum", ties, [w.taps.name for w in windows]), names_of(x))
        )

    return vjp(node.build, sum_of_ties, node[0], node[2])


@computes("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_gradient(node: Node) -> SSAValue:
    zeros = node.build.full(shape_input(node, 0), 0, dtype_of(node[1]))
    return vjp(node.build, lambda x: _pooled(node, x), zeros, node[1])


def _max_and_origins(node: Node, x: SSAValue) -> tuple[SSAValue, SSAValue]:
    y = reduce_windows(node.build, "max", x, windows := _windows(node, x))
    return y, max_pool_indices(node.build, x, y, windows)


@translates("MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad")
def max_pool_second_gradient(node: Node) -> SSAValue:
    named, layout = node.build.named, Layout.of(node)
    x = layout.taken(node[0])
    gradient = expect_axes(node.build, layout.taken(node[2]), "the gradient", type_of(x).data.axes)
    planes = named.merge(gradient, names_of(x)[2:], "plane")
    picked = named.gather(planes, {"plane": _max_and_origins(node, x)[1]})
    return layout.given(named.reorder(picked, names_of(x)))


@translates("MaxPoolWithArgmax", outputs="output argmax")
def max_pool_with_argmax(node: Node) -> list[SSAValue]:
    named, f, layout = node.build.named, node.build.named.apply, Layout.of(node)
    x = layout.taken(node[0])
    (batch, channels, *_), (y, origins) = type_of(x).data.axes, _max_and_origins(node, x)
    flat = f("add", f("mul", origins, named.length(channels.length, I64)), named.iota(channels, I64))
    if node.flag("include_batch_in_index"):
        flat = f("add", flat, f("mul", named.iota(batch, I64), named.length(product(shape_of(x)[1:]), I64)))
    return [layout.given(y), layout.given(named.cast(flat, node.dtype("Targmax", I64)))]


@translates("MaxPoolGradWithArgmax")
def max_pool_gradient_by_argmax(node: Node) -> SSAValue:
    build, named, shape = node.build, node.build.named, shape_of(node[0])
    gradient = Layout.of(node).taken(node[1])
    places = expect_axes(build, Layout.of(node).taken(node.indices(2)), "argmax", type_of(gradient).data.axes)
    build.evaluator.check(named.apply("greater_equal", places, 0), "argmax cannot be negative")
    if len(shape) != 4:
        raise Invalid(f"the input must have 4 axes, but has the shape {format_shape(shape)}")
    build.evaluator.require_equal(
        shape[0], shape_of(gradient)[0], "the input and the gradient have different batches"
    )
    table = {"flat": product(shape)}
    if not node.flag("include_batch_in_index"):
        table = {"N": shape_of(gradient)[0], "flat": product(shape[1:])}
    zeros = named.broadcast(named.scalar(0, dtype_of(gradient)), table)
    return build.reshape(named.scatter_add(zeros, gradient, {"flat": places}), shape)
