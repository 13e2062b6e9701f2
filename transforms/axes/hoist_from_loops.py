"""Hoists out of a loop the work that does not depend on its carried values. Axes level in and out.

    scan [T] reading (%xs) { (%h, %x):                 %v = axes.exp %u
      %v = axes.exp %u                      becomes    %ds = axes.dot %xs, %w
      %d = axes.dot %x, %w                             scan [T] reading (%xs, %ds) { (%h, %x, %d):
      ...                                                ...
    }                                                  }

A loop-invariant op, such as `%v`, runs once ahead of the loop. A dot of a scan's slice with a loop-invariant
value, such as a recurrent cell's input projection `%d`, is batched into one dot of the whole sequence, which
reads the weights once.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import size_hint, symbols
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.axes.editing import is_defined_inside
from ngraph.transforms.rewriting import AXES, Pass, remove_dead_ops, rewrite

MAX_STEP_ELEMENTS = 2**16
"""The largest result of one step's dot that is batched.

A larger dot runs well enough by itself, and the scan may be there to save memory.
"""
MAX_BATCHED_ELEMENTS = 2**24
"""The largest result of a batched op, over all the steps."""


class HoistLoopInvariants(RewritePattern):
    """Moves a loop's invariant ops ahead of it. One that can fail stays, since the loop may take no steps."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp | axes.WhileOp, rewriter: PatternRewriter) -> None:
        measured = measured_in(op)
        for inner in list(op.body.ops):
            # `can_fail` is about values, such as a bad index. A run-time shape check is no obstacle: those of
            # a loop's body are made whether or not it takes any steps.
            if not isinstance(inner, axes.AxesOp) or inner.can_fail:
                continue
            # A data-dependent dimension that the body measures may differ in each step.
            if measured and not measured.isdisjoint(symbols(inner.lengths_used())):
                continue
            if not any(is_defined_inside(x, op) for x in inner.operands):
                rewriter.insert(op.body.block.detach_op(inner))


def _find_batchable_ops(scan: axes.ScanOp) -> tuple[list[axes.AxesOp], list[axes.DotOp]]:
    """Return the ops of a scan's body that can be computed for all steps at once, in two lists.

    The first has the elementwise ops and views that depend only on slices and on loop-invariant values. The
    second has the dots between one of those values, or a slice, and a loop-invariant value.
    """
    block = scan.body.block
    scan_axis, step_count = scan.steps.data
    measured = measured_in(scan)
    batchable_values: set[SSAValue] = set(block.args[len(scan.carried) :])
    producers: list[axes.AxesOp] = []
    dots: list[axes.DotOp] = []
    for op in block.ops:
        if not isinstance(op, axes.ElementwiseOp | axes.ViewOp | axes.DotOp) or not op.needs_no_check:
            continue
        if not measured.isdisjoint(symbols(op.lengths_used())):
            continue
        varying = [x for x in op.operands if is_defined_inside(x, scan)]
        if not varying or not batchable_values.issuperset(varying):
            continue
        size = size_hint(op.type.size)
        if size * size_hint(step_count) > MAX_BATCHED_ELEMENTS:
            continue
        if not isinstance(op, axes.DotOp):
            producers.append(op)
            batchable_values.add(op.result)
        # The batched result is read along the scan's axis, so it must have no other axis of that name.
        elif len(varying) == 1 and size <= MAX_STEP_ELEMENTS and scan_axis not in op.type.names:
            dots.append(op)
    return producers, dots


def _unused_axis_name(scan: axes.ScanOp) -> str:
    """Return a name for the axis of steps that no value in the scan's body has. It may be the scan's own."""
    block = scan.body.block
    values: list[SSAValue] = list(block.args[len(scan.carried) :])
    for op in block.walk():
        values += [*op.operands, *op.results]
    taken = {name for x in values for name in type_of(x).names}
    return fresh_name(scan.steps.data.name, taken)


class BatchSliceDots(RewritePattern):
    """Computes a scan's dots of a slice with a loop-invariant value up front, for the scan to read."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp, rewriter: PatternRewriter) -> None:
        producers, dots = _find_batchable_ops(op)
        if not dots or not op.needs_no_check:
            return
        build = AxesBuilder(rewriter.insert)
        block = op.body.block
        scan_axis, step_count = op.steps.data
        step_axis = _unused_axis_name(op)

        # This maps a value of the body to a tensor that holds it for every step.
        batched: dict[SSAValue, SSAValue] = {}
        # `op.read` holds the sequences, of which each step gets one slice.
        for argument, sequence in zip(block.args[len(op.carried) :], op.read, strict=True):
            batched[argument] = build.rename(sequence, {scan_axis: step_axis})
        # A batched producer that no dot needs is dead, and is removed at the end of the pass.
        for inner in [*producers, *dots]:
            build.location = inner.location
            result_type = axes.TensorType.of({step_axis: step_count} | inner.type.lengths, inner.type.dtype)
            operands = [batched.get(x, x) for x in inner.operands]
            batched[inner.result] = build.make(type(inner), operands, result_type, **inner.properties)

        dot_sequences = [build.rename(batched[dot.result], {step_axis: scan_axis}) for dot in dots]
        for dot in dots:
            new_argument = block.insert_arg(dot.type, len(block.args))
            rewriter.replace(dot, [], [new_argument])
        sequences = [*op.read, *dot_sequences]
        body = op.detach_region(0)
        rewriter.replace(op, axes.ScanOp.of(op.steps.data, op.carried, sequences, body, bool(op.reverse)))


@dataclass(frozen=True)
class HoistFromLoops(Pass):
    """The `hoist-from-loops` pass."""

    name = "hoist-from-loops"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        if not any(isinstance(op, axes.ScanOp | axes.WhileOp) for op in module.walk()):
            return
        rewrite(module, [HoistLoopInvariants()], repeat=False, inner_first=True)
        rewrite(module, [BatchSliceDots()], repeat=False, inner_first=True)
        remove_dead_ops(module)
