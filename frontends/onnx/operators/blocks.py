"""ONNX's operators that move blocks of pixels between an image's spatial axes and its channels.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from functools import partial, reduce

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import AxesBuilder, Window
from ngraph.dialects.tensor_axes.unfolding import fold
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.windows import declared_windows
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, rearranging, shape_of
from ngraph.frontends.positional.shapes import as_static
from ngraph.frontends.positional.windows import output_length
from ngraph.support.dtypes import BOOL, I32

_CHANNEL_ORDERS = {"DCR": "RSC", "CRD": "CRS"}
"""The order within the deep tensor's channels, for each mode. R and S are a block's row and column."""

MAX_SHIFTED_TAPS = 8


@translates_in_f32("Col2Im")
def col2im(node: Node) -> SSAValue:
    """Undo im2col: add each column's block into its window of a padded image, and crop the padding.

    The input's axes are the batch N, the channels C merged with a block's taps, and the blocks L.
    """
    build = node.build
    named = build.named
    columns = node[0]
    image_shape = [build.evaluator.length(n) for n in node.integer_inputs(1)]
    block_shape = [build.evaluator.length(n) for n in node.integer_inputs(2)]
    if len(shape_of(columns)) != 3:
        raise Invalid(
            f"takes a batch, columns and blocks, but got the shape {format_shape(shape_of(columns))}"
        )
    _, depth, block_count = shape_of(columns)
    windows = declared_windows(node, len(image_shape), block_shape)
    spatial = list(zip(windows, image_shape, strict=True))

    # Give a block's taps, and later the blocks' positions, an axis for each spatial axis.
    positions = {window.along: output_length(build, window, length) for window, length in spatial}
    message = f"columns of {depth} do not hold blocks of {format_shape(block_shape)}"
    channels = rearranging.divide_exactly(build, depth, product(block_shape), message)
    grid = list(positions.values())
    message = (
        f"it has {block_count} blocks, but {format_shape(grid)} fit an image of {format_shape(image_shape)}"
    )
    build.evaluator.require_equal(block_count, product(grid), message)
    taps = {window.taps.name: window.taps.length for window in windows}
    blocks = named.split(build.rename(columns, ["N", "C", "L"]), "C", {"C": channels, **taps})

    # Bools cannot be added, so overlapping blocks are counted, and any count above 0 is true.
    is_bool = dtype_of(columns) == BOOL
    image = named.split(named.cast(blocks, I32) if is_bool else blocks, "L", positions)
    for window, length in spatial:
        build.evaluator.require(length, f"an image cannot have the shape {format_shape(image_shape)}")
        image = _add_taps(named, image, window, length)
    return named.reorder(named.cast(image, dtype_of(columns)), ["N", "C", *positions])


def _add_taps(named: AxesBuilder, x: SSAValue, window: Window, length: Length) -> SSAValue:
    """Fold a window's taps into an axis of some length. A few are simply shifted and added, which fuses."""
    taps, count = window.taps
    if count not in range(1, MAX_SHIFTED_TAPS + 1):
        return fold(named, x, window, length)
    padded = window.before + length + window.after
    shifted = [
        named.unslice(named.item(x, taps, tap), window.along, tap * window.dilation, window.stride, padded)
        for tap in range(as_static(count))
    ]
    return named.slice(reduce(partial(named.apply, "add"), shifted), window.along, window.before, length)


@translates("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> SSAValue:
    move = rearranging.depth_to_space if node.proto.op_type == "DepthToSpace" else rearranging.space_to_depth
    channel_order = _CHANNEL_ORDERS[node.choice("mode", *_CHANNEL_ORDERS)]
    return move(node.build, node[0], node.integer("blocksize"), "NCHW", channel_order)
