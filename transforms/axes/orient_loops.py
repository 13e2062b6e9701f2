"""Puts the batch axis first in the tensors that a recurrent scan carries and stacks. Axes level in and out.

                                                   %h0 = axes.reorder %h : <N, H>
    %y = scan carrying (%h : <H, N>)    becomes    %y0 = scan carrying (%h0 : <N, H>)
                                                   %y = axes.reorder %y0 : <H, N>

Those tensors lie in memory in the order in which their types list the axes. A step's dot with a weight
computes each sample's features in vector lanes, so with the batch last every step would transpose.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.builder import Values
from ngraph.transforms.axes.editing import is_defined_inside
from ngraph.transforms.rewriting import AXES, Pass, rewrite


def _batch_axes(scan: axes.ScanOp) -> set[str]:
    """Infer the batch axes from the body's dots of an activation with a loop-invariant weight.

    A batch axis is one that such a dot's result takes from the activation, and that none takes from a weight.
    """
    from_activations: set[str] = set()
    from_weights: set[str] = set()
    for op in scan.body.ops:
        if not isinstance(op, axes.DotOp):
            continue
        varying = [x for x in op.operands if is_defined_inside(x, scan)]
        if len(varying) != 1:
            continue
        activation_axes = set(type_of(varying[0]).names)
        from_activations |= set(op.type.names) & activation_axes
        from_weights |= set(op.type.names) - activation_axes
    return from_activations - from_weights


def _batch_first_order(x: SSAValue, batch_axes: set[str]) -> tuple[str, ...]:
    """Return the names of x's axes, with the batch axes moved to the front."""
    names = type_of(x).names
    batch = [name for name in names if name in batch_axes]
    others = [name for name in names if name not in batch_axes]
    return (*batch, *others)


class PutBatchFirst(RewritePattern):
    """Rebuilds a scan with batch-first carried values and results, and with reorders at its boundaries.

    `canonicalize` later removes the reorders inside the body.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp, rewriter: PatternRewriter) -> None:
        batch_axes = _batch_axes(op)
        if all(_batch_first_order(y, batch_axes) == type_of(y).names for y in axes.yielded(op.body)):
            return
        build = AxesBuilder(rewriter.insert)
        old_block = op.body.block

        def put_batch_first(values: Values) -> Values:
            return [build.reorder(x, _batch_first_order(x, batch_axes)) for x in values]

        def move_body(carried: Values, slices: Values) -> Values:
            for old_argument, argument in zip(old_block.args, (*carried, *slices), strict=True):
                old_argument.replace_all_uses_with(build.reorder(argument, type_of(old_argument).names))
            *ops, terminator = old_block.ops
            for inner in ops:
                build.location = inner.location
                build.insert_any(old_block.detach_op(inner))
            build.location = op.location
            return put_batch_first(terminator.operands)

        initial = put_batch_first(op.carried)
        new_results = build.scan(op.steps.data, initial, op.read, move_body, bool(op.reverse))
        restored = [
            build.reorder(new, type_of(old).names) for new, old in zip(new_results, op.results, strict=True)
        ]
        rewriter.replace(op, [], restored)


@dataclass(frozen=True)
class OrientLoops(Pass):
    """The `orient-loops` pass."""

    name = "orient-loops"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        if any(isinstance(op, axes.ScanOp) for op in module.walk()):
            rewrite(module, [PutBatchFirst()], repeat=False, inner_first=True)
