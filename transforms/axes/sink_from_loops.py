"""Moves after a scan the dots that it only adds up, as one dot over every step. Axes level in and out.

    total = 0                                            as, bs = scan { ... yield a, b }
    scan { ... total += dot(a, b) over [N] }   becomes   total = dot(as, bs) over [T, N]

That is the gradient of a recurrent weight. In the loop, each step would read and write the whole total
for the sake of a short sum.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.control import stack_of
from ngraph.dialects.tensors import measured_in
from ngraph.transforms.rewriting import AXES, Pass, rewrite

MAX_GROWTH = 2
"""Operands that are together larger than this, beside their dot, make a sum that is long enough as it is."""


def _is_sum(op: object) -> bool:
    return isinstance(op, axes.ElementwiseOp) and op.function == "add"


def _is_linear(op: axes.AxesOp) -> bool:
    """Whether the sum of its results is its result for the sums of its operands."""
    if isinstance(op, axes.PadOp):
        return op.adds_zeros
    return _is_sum(op) or isinstance(op, axes.ViewOp | axes.ConcatOp)


def _behind(term: SSAValue, scan: axes.ScanOp) -> list[axes.AxesOp] | None:
    """The ops that make a value, in order, if they are dots worth moving and linear ops on those alone."""
    found, pending = [], [term]
    while pending:
        op = (value := pending.pop()).owner
        if not isinstance(op, axes.AxesOp) or op.parent_op() is not scan or not value.has_one_use():
            return None
        if _is_linear(op):
            pending += op.operands
        elif not isinstance(op, axes.DotOp) or not _is_worth_moving(op, scan):
            return None
        found.append(op)
    return found[::-1]


def _is_worth_moving(dot: axes.DotOp, scan: axes.ScanOp) -> bool:
    read = sum(size_hint(type.size) for type in dot.input_types)
    return all(scan.is_ancestor(x.owner) for x in dot.operands) and read <= MAX_GROWTH * size_hint(
        dot.type.size
    )


def _totals(scan: axes.ScanOp) -> Iterator[tuple[int, axes.AxesOp, list[axes.AxesOp]]]:
    """Each carried value that is only added to: its position, the addition, and the ops behind its term."""
    for position, following in enumerate(axes.yielded(scan.body)[: len(scan.carried)]):
        taken, add = scan.body.block.args[position], following.owner
        if isinstance(add, axes.AxesOp) and _is_sum(add) and taken in add.operands:
            is_alone = taken.has_one_use() and following.has_one_use()
            if is_alone and (ops := _behind(add.operands[add.operands[0] is taken], scan)):
                yield position, add, ops


def _over_all_steps(build: AxesBuilder, scan: axes.ScanOp, value: SSAValue, step: str) -> SSAValue:
    """Every step's value, along an axis named `step`. A rename is made afterwards, and not stacked."""
    rename, names = value.owner, {name: name for name in type_of(value).names}
    if isinstance(rename, axes.RenameOp) and scan.is_ancestor(rename.x.owner) and rename.needs_no_check:
        value, names = rename.x, rename.mapping
    whole, own = stack_of(scan, value)
    return build.rename(whole, {own[old]: new for old, new in names.items()} | {scan.steps.data.name: step})


class SinkDots(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ScanOp, rewriter: PatternRewriter) -> None:
        if measured_in(op) or not op.needs_no_check:
            return
        for position, add, ops in list(_totals(op)):
            if not all(inner.needs_no_check for inner in (add, *ops)):
                continue
            made: list[axes.AxesOp] = []
            build, sums = AxesBuilder(made.append), dict[SSAValue, SSAValue]()  # type: ignore[arg-type]
            sums[op.body.block.args[position]] = op.carried[position]
            for inner in (*ops, add):
                build.location = inner.location
                if isinstance(inner, axes.DotOp):
                    step = fresh_name(op.steps.data.name, [n for t in inner.input_types for n in t.names])
                    x, y = (_over_all_steps(build, op, each, step) for each in inner.operands)
                    sums[inner.result] = build.dot(x, y, [step, *inner.over.data])
                else:
                    operands = [sums[x] for x in inner.operands]
                    sums[inner.result] = build.make(type(inner), operands, inner.type, **inner.properties)
            rewriter.insert(made, InsertPoint.after(op))
            rewriter.replace_all_uses_with(op.results[position], sums[add.result])


@dataclass(frozen=True)
class SinkFromLoops(Pass):
    """It leaves the carried total unused, for `canonicalize` to remove."""

    name = "sink-from-loops"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        if any(isinstance(op, axes.ScanOp) for op in module.walk()):
            rewrite(module, [SinkDots()], repeat=False, inner_first=True)
