"""Takes padding into the windows that slide over it, and windows out of convolutions that need none.

Axes level in and out. A convolution that is a dot can then be merged with its siblings.
"""

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.transforms.axes import editing
from ngraph.transforms.rewriting import AXES, Pass, rewrite


class FoldPadding(RewritePattern):
    """Only padding with what the windows would take it for: zeros are not nothing to a max."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConvOp | axes.PoolOp, rewriter: PatternRewriter) -> None:
        rename = op.x.owner if isinstance(op.x.owner, axes.RenameOp) and op.x.owner.needs_no_check else None
        pad = (rename or op).operands[0].owner
        dtype = op.type.dtype
        mapping = rename.mapping if rename else {}
        if not isinstance(pad, axes.PadOp) or not pad.needs_no_check:
            return
        kind = op.kind.data if isinstance(op, axes.PoolOp) else "sum"
        if LiteralAttr.of(pad.fill.data.array(dtype), dtype) != LiteralAttr.of(
            scalars.REDUCTIONS[kind].identity(dtype), dtype
        ):
            return
        windows = tuple(
            replace(w, before=w.before + pad.before.data, after=w.after + pad.after.data)
            if w.along == mapping.get(pad.along.data, pad.along.data)
            else w
            for w in op.windows.data
        )
        if windows != op.windows.data:
            build = axes.AxesBuilder(rewriter.insert)
            properties = op.properties | {"windows": axes.WindowsAttr(windows)}
            operands = [build.rename(pad.x, mapping), *op.operands[1:]]
            editing.replace(op, build.make(type(op), operands, op.type, **properties), rewriter)


class ConvolutionAsDot(RewritePattern):
    """A window of one tap is a slice of the image, and one as long as the image is a contracted axis."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConvOp, rewriter: PatternRewriter) -> None:
        lengths, windows = op.input_types[0].lengths, op.windows.data
        whole = [w for w in windows if 1 != w.taps.length == w.span == lengths[w.along]]
        if any(w.before or w.after or (w.taps.length != 1 and w not in whole) for w in windows):
            return
        if not op.needs_no_check:
            return
        build, x, filter = axes.AxesBuilder(rewriter.insert), op.x, op.filter
        for w in windows:
            if w not in whole:
                x = build.slice(x, w.along, 0, op.type.lengths[w.along], w.stride)
                filter = build.split(filter, w.taps.name, {})
        x = build.rename(x, {w.along: w.taps.name for w in whole})
        names = [name for name in op.type.names if all(name != w.along for w in whole)]
        over = NamesAttr((*op.over.data, *(w.taps.name for w in whole)))
        editing.replace(op, build.make(axes.DotOp, [x, filter], names, over=over), rewriter)


@dataclass(frozen=True)
class SimplifyWindows(Pass):
    name = "simplify-windows"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [FoldPadding(), ConvolutionAsDot()])
