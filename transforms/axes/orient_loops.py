"""Puts the batch first in what a recurrent loop carries and stacks. Axes level in and out.

Those tensors lie in memory as their types list the axes. A step's dot with a weight gives each sample's
features in vector lanes, so with the batch last every step would transpose.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.builder import Values
from ngraph.transforms.rewriting import AXES, Pass, rewrite


def _batch_names(scan: axes.ScanOp) -> set[str]:
    """The axes that a step's dots keep from a changing operand, where the other never changes."""
    batch, features = set[str](), set[str]()
    for dot in (op for op in scan.body.ops if isinstance(op, axes.DotOp)):
        fixed, changing = sorted(dot.operands, key=lambda x: scan.is_ancestor(x.owner))
        if scan.is_ancestor(changing.owner) and not scan.is_ancestor(fixed.owner):
            batch |= set(type_of(changing).names) & set(dot.type.names)
            features |= set(dot.type.names) - set(type_of(changing).names)
    return batch - features


class PutBatchFirst(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp, rewriter: PatternRewriter) -> None:
        batch, count = _batch_names(op), len(op.carried)

        def order(x: SSAValue) -> tuple[str, ...]:
            return tuple(sorted(type_of(x).names, key=lambda name: name not in batch))

        if all(order(y) == type_of(y).names for y in axes.yielded(op.body)):
            return
        build, old = AxesBuilder(rewriter.insert), op.body.block

        def step(carried: Values, read: Values) -> Values:
            for taken, x in zip(old.args, (*carried, *read), strict=True):
                taken.replace_all_uses_with(build.reorder(x, type_of(taken).names))
            *ops, last = old.ops
            for inner in ops:
                build.location = inner.location
                build.insert_any(old.detach_op(inner))
            build.location = op.location
            return [build.reorder(y, order(y)) for y in last.operands]

        start = [build.reorder(x, order(x)) for x in op.operands[:count]]
        results = build.scan(op.steps.data, start, op.read, step, bool(op.reverse))
        pairs = zip(results, op.results, strict=True)
        rewriter.replace(op, [], [build.reorder(new, type_of(result).names) for new, result in pairs])


@dataclass(frozen=True)
class OrientLoops(Pass):
    name = "orient-loops"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        if any(isinstance(op, axes.ScanOp) for op in module.walk()):
            rewrite(module, [PutBatchFirst()], repeat=False, inner_first=True)
