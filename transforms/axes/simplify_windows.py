"""Folds pads into the convolutions and pools that read them, and turns trivial convolutions into dots.

    conv(pad(x, H by (1, 1)), w) sliding [R:3 along H]   becomes   conv(x, w) sliding [R:3 along H pad (1, 1)]
    conv(x, w) over [C] sliding [R:1 along H]            becomes   dot(x, w) over [C]

Axes level in and out. `merge-siblings` can then merge such a dot with others that read the same input.
"""

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.transforms.axes.editing import replace_op
from ngraph.transforms.rewriting import AXES, Pass, rewrite


def _pads_with_identity(pad: axes.PadOp, op: axes.ConvOp | axes.PoolOp) -> bool:
    """Tell whether a pad's fill is what the op's own padding stands for: the identity of its reduction.

    That is zero for a convolution or a sum, but the lowest number for a max.
    """
    dtype = op.type.dtype
    kind = op.kind.data if isinstance(op, axes.PoolOp) else "sum"
    fill = LiteralAttr.of(pad.fill.data.array(dtype), dtype)
    identity = LiteralAttr.of(scalars.REDUCTIONS[kind].identity(dtype), dtype)
    return fill == identity


class FoldPadding(RewritePattern):
    """Adds a pad to the padding of the window that slides along the padded axis."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConvOp | axes.PoolOp, rewriter: PatternRewriter) -> None:
        # Importers put a rename between the pad and the op, so look through one.
        producer = op.x.owner
        renaming: dict[str, str] = {}
        if isinstance(producer, axes.RenameOp) and producer.needs_no_check:
            renaming = producer.mapping
            producer = producer.x.owner
        pad = producer
        if not isinstance(pad, axes.PadOp) or not pad.needs_no_check or not _pads_with_identity(pad, op):
            return

        padded_axis = renaming.get(pad.along.data, pad.along.data)
        windows = []
        for window in op.windows.data:
            if window.along == padded_axis:
                before = window.before + pad.before.data
                after = window.after + pad.after.data
                window = replace(window, before=before, after=after)
            windows.append(window)
        # No window slides along the padded axis, or the pad adds nothing.
        if tuple(windows) == op.windows.data:
            return

        build = axes.AxesBuilder(rewriter.insert)
        properties = op.properties | {"windows": axes.WindowsAttr(tuple(windows))}
        operands = [build.rename(pad.x, renaming), *op.operands[1:]]
        replace_op(op, build.make(type(op), operands, op.type, **properties), rewriter)


class ConvolutionAsDot(RewritePattern):
    """Rewrites an unpadded convolution to a dot, if each window has one tap or covers its whole axis.

    A window of one tap is a strided slice of the image. One that covers its axis is a contracted axis.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConvOp, rewriter: PatternRewriter) -> None:
        image_lengths = op.input_types[0].lengths
        pointwise: list[axes.Window] = []
        covering: list[axes.Window] = []
        for window in op.windows.data:
            if window.before or window.after:
                return
            if window.taps.length == 1:
                pointwise.append(window)
            # `span` includes the gaps of any dilation, so this window is dense as well as whole.
            elif window.taps.length == window.span == image_lengths[window.along]:
                covering.append(window)
            else:
                return
        if not op.needs_no_check:
            return

        build = axes.AxesBuilder(rewriter.insert)
        image = op.x
        weights = op.filter
        for window in pointwise:
            image = build.slice(image, window.along, 0, op.type.lengths[window.along], window.stride)
            # A split into no parts drops the axis of the one tap.
            weights = build.split(weights, window.taps.name, {})
        # A dot contracts by name, so each covered axis takes the name of the filter's axis of taps.
        covered_axes = {window.along: window.taps.name for window in covering}
        image = build.rename(image, covered_axes)
        result_axes = [name for name in op.type.names if name not in covered_axes]
        over = NamesAttr((*op.over.data, *covered_axes.values()))
        replace_op(op, build.make(axes.DotOp, [image, weights], result_axes, over=over), rewriter)


@dataclass(frozen=True)
class SimplifyWindows(Pass):
    """The `simplify-windows` pass."""

    name = "simplify-windows"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [FoldPadding(), ConvolutionAsDot()])
