"""Lowers each primitive to a kernel of its own, in the plainest layout. Axes level in, layout level out.

Expects composites to be decomposed. Views become copies here, and `fuse-kernels` takes them out again.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LengthAttr, fresh_name
from ngraph.dialects.diagnostics import check_tensor_function, place
from ngraph.dialects.functions import functions
from ngraph.dialects.symbolic.lengths import variable
from ngraph.dialects.tensors import measured_in
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import find_target
from ngraph.transforms.axes.analysis.exactness import ahead_of_discontinuities
from ngraph.transforms.axes.analysis.tensor_cores import narrow_contraction_operands
from ngraph.transforms.conversion.axes_to_kernels.collectives import KeepAtHome, LowerCollective, SharesFirst
from ngraph.transforms.conversion.axes_to_kernels.primitives import laid_out, lowered, read_named
from ngraph.transforms.kernels.builder import copy_of, kernel_of
from ngraph.transforms.rewriting import AXES, Pass, rewrite


class SeparatePadding(RewritePattern):
    """A convolution's padding becomes a view, so that fusion can choose between testing bounds and a copy."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConvOp, rewriter: PatternRewriter) -> None:
        if not any(window.before or window.after for window in op.windows.data):
            return
        build, x = axes.AxesBuilder(rewriter.insert), op.x
        for window in op.windows.data:
            x = build.pad(x, window.along, window.before, window.after, 0)
        windows = axes.WindowsAttr(tuple(replace(window, before=0, after=0) for window in op.windows.data))
        rewriter.replace(op, axes.ConvOp.make([x, op.filter], op.type, over=op.over, windows=windows))


@dataclass
class LowerOp(RewritePattern):
    """Walks from the last op to the first, so that an op's operands still have their axes-level types."""

    exact: set[SSAValue]
    """A convolution among these must be computed directly, and not by Winograd's method."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        kernel = lowered(op)
        if isinstance(op, axes.ConvOp) and op.result in self.exact:
            (stage,) = ops_of(kernels.StageOp, kernel)
            stage.direct = UnitAttr()
        rewriter.replace(op, kernel)


class LowerHostOp(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: axes.MeasureOp | axes.RequireOp | axes.PrintOp, rewriter: PatternRewriter
    ) -> None:
        if isinstance(op, axes.RequireOp):  # It is among the checks at its gate.
            rewriter.erase(op)
        else:
            kind = kernels.PrintOp if isinstance(op, axes.PrintOp) else kernels.MeasureOp
            rewriter.replace(op, kind.create(operands=op.operands, properties=op.properties))


class LowerControl(RewritePattern):
    """By now the ops in its bodies are kernels. A scan reads its slices at a counter, which is a symbol."""

    def __init__(self, taken: Collection[str]) -> None:
        self._taken = set(taken)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ControlOp, rewriter: PatternRewriter) -> None:
        for block in (region.block for region in op.regions):
            _retype_arguments(block)
            assert block.last_op is not None
            rewriter.replace(block.last_op, kernels.NextOp.create(operands=block.last_op.operands))
        operands, properties = list(op.operands), {}
        kind: type[kernels.ControlOp] = kernels.IfOp if isinstance(op, axes.IfOp) else kernels.WhileOp
        if isinstance(op, axes.ScanOp):
            kind, operands, properties = kernels.RepeatOp, list(op.carried), self._count_steps(op, rewriter)
        if kind is not kernels.IfOp:  # A loop writes over its first values, so they must be its own.
            operands = [rewriter.insert(copy_of(x)).results[0] for x in operands]
        types = [laid_out(axes.type_of(result)) for result in op.results]
        regions = [op.detach_region(region) for region in op.regions]
        rewriter.replace(
            op, kind.create(operands=operands, result_types=types, properties=properties, regions=regions)
        )

    def _count_steps(self, op: axes.ScanOp, rewriter: PatternRewriter) -> dict[str, Attribute]:
        (along, count), block = op.steps.data, op.body.block
        self._taken.add(name := fresh_name("?step", self._taken))
        for whole, piece in zip(op.read, block.args[len(op.carried) :], strict=True):
            kernel = kernel_of(
                kernels.type_of(piece), partial(read_named, tensor=whole, moved={along: variable(name)})
            )
            piece.replace_all_uses_with(rewriter.insert(kernel, InsertPoint.at_start(block)).results[0])
            block.erase_arg(piece)
        order = {"reverse": op.reverse} if op.reverse else {}
        return {"counter": LengthAttr(variable(name)), "count": LengthAttr(count), **order}


def _retype_arguments(block: Block) -> None:
    for arg in block.args:
        Rewriter.replace_value_with_new_type(arg, laid_out(axes.type_of(arg)))


def _insert_requirements(function: func.FuncOp) -> None:
    for gate, checks in axes.unproven_requirements(function.body).items():
        ops = [
            kernels.RequireOp.create(
                properties={"slack": LengthAttr(slack), "message": StringAttr(place(op) + message)}
            )
            for slack, (op, message) in checks.items()
        ]
        Rewriter.insert_op(
            ops, InsertPoint.at_start(gate.block) if isinstance(gate, Region) else InsertPoint.after(gate)
        )


class OwnResults(RewritePattern):
    """Each value that ends a body is written by a kernel in that body, and once. Any other is copied."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.ReturnOp | kernels.NextOp, rewriter: PatternRewriter) -> None:
        passed: set[SSAValue] = set()
        for position, value in enumerate(op.operands):
            is_own = isinstance(value.owner, kernels.KernelOp) and value.owner.parent is op.parent
            if not is_own or value in passed:
                op.operands[position] = rewriter.insert(copy_of(value)).results[0]
            passed.add(value)


@dataclass(frozen=True)
class AxesToKernels(Pass):
    name = "axes-to-kernels"
    level = AXES
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        for function in functions(module):
            check_tensor_function(function)
            _insert_requirements(function)
        rewrite(module, [SeparatePadding(), SharesFirst(), KeepAtHome()], repeat=False)
        if find_target(self.target).multiprocessors:
            narrow_contraction_operands(module)
        lower_op = LowerOp(ahead_of_discontinuities(module) if ops_of(axes.ConvOp, module) else set())
        rewrite(module, [lower_op, LowerHostOp(), LowerCollective()], repeat=False, reverse=True)
        for function in functions(module):
            _retype_arguments(function.body.block)
        rewrite(module, [LowerControl({*kernels.symbols_in(module), *measured_in(module)})], repeat=False)
        rewrite(module, [OwnResults()], repeat=False)
        for function in functions(module):
            function.update_function_type()
