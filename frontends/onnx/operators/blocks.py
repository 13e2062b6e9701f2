"""ONNX's operators that move blocks between an image and its channels."""

from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import TensorType
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.windows import (
    declared_windows,
    positions,
    share,
)
from ngraph.frontends.positional import Invalid, dtype_of, shape_of, shown
from ngraph.frontends.positional.windows import tap_places
from ngraph.support.dtypes import BOOL
from ngraph.support.lengths import product


@translates("Col2Im")
def col2im(node: Node) -> SSAValue:
    build, named, dtype = node.build, node.build.named, dtype_of(node[0])
    lengths, sizes = ([*map(build.known.length, node.integer_inputs(i))] for i in (1, 2))
    if len(shape_of(node[0])) != 3:
        raise Invalid(f"takes a batch, columns and blocks, but got the shape {shown(shape_of(node[0]))}")
    windows, (batch, depth, blocks) = declared_windows(node, len(lengths), sizes), shape_of(node[0])
    counts = {w.along: positions(node, w, length) for w, length in zip(windows, lengths, strict=True)}
    channels = share(node, depth, product(sizes), f"columns of {depth} do not hold blocks of {shown(sizes)}")
    complaint = f"it has {blocks} blocks, but {shown([*counts.values()])} fit an image of {shown(lengths)}"
    build.known.same(blocks, product(counts.values()), complaint)
    x = named.split(
        build.call(node[0], ["N", "C", "L"]), "C", {"C": channels, **dict(w.taps for w in windows)}
    )
    padded = {w.along: w.before + length + w.after for w, length in zip(windows, lengths, strict=True)}
    image = named.full(0, TensorType.of({"N": batch, "C": channels, **padded}, dtype))
    places = {w.along: tap_places(named, replace(w, before=0), counts[w.along]) for w in windows}
    image = named.scatter("max" if dtype == BOOL else "sum", image, named.split(x, "L", counts), places)
    for w, length in zip(windows, lengths, strict=True):
        build.known.require(length, f"an image cannot have the shape {shown(lengths)}")
        image = named.slice(image, w.along, w.before, length)
    return image


@translates("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> SSAValue:
    named, size, shape = node.build.named, node.integer("blocksize"), shape_of(node[0])
    if len(shape) != 4:
        raise Invalid(f"takes a batch, channels, a height and a width, but got the shape {shown(shape)}")
    complaint = f"the shape {shown(shape)} does not divide into blocks of {size} by {size}"
    node.build.known.require(size - 1, complaint)
    x, depth = (
        node.build.channels_first(node[0]),
        "RSC" if node.choice("mode", "DCR", "CRD") == "DCR" else "CRS",
    )
    if node.proto.op_type == "DepthToSpace":
        channels = share(node, shape[1], size * size, complaint)
        x = named.split(x, "C", {name: channels if name == "C" else size for name in depth})
        return named.reorder(named.merge(named.merge(x, "HR", "H"), "WS", "W"), "NCHW")
    for along, inner, length in zip("HW", "RS", shape[2:], strict=True):
        x = named.split(x, along, {along: share(node, length, size, complaint), inner: size})
    return named.reorder(named.merge(x, depth, "C"), "NCHW")
