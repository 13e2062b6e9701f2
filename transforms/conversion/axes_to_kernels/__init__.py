"""Lowers each primitive to a kernel of its own, in row-major layout. Axes level in, layout level out.

                                                   %y = kernels.kernel [N:4, F:8] {
                                                     %0 = kernels.read %x[N, F]
    %y = axes.add %x, %b : <N:4, F:8>    becomes     %1 = kernels.read %b[F]
                                                     %2 = kernels.apply add %0, %1
                                                     kernels.write %2 to %out[N, F]
                                                   }

It expects `decompose` to have run. A view that only renames, reorders, repeats or splits axes becomes an
index in its readers. Other views become copies, which `fuse-kernels` removes where it can. The run-time shape
checks that the ops imply become explicit `kernels.require` ops.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LengthAttr, fresh_name
from ngraph.dialects.diagnostics import check_tensor_function, location_prefix
from ngraph.dialects.functions import functions
from ngraph.dialects.symbolic.lengths import variable
from ngraph.dialects.tensors import measured_in
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import BF16, BYTES, F32, HALVES
from ngraph.support.targets import find_target
from ngraph.transforms.axes.analysis.exactness import values_feeding_discontinuities
from ngraph.transforms.axes.narrow_operands import narrow_operands
from ngraph.transforms.conversion.axes_to_kernels.collectives import (
    ComputeSenderResultLocally,
    GatherAlongOutermostAxis,
    LowerCollective,
)
from ngraph.transforms.conversion.axes_to_kernels.primitives import (
    attention_kernels,
    lower_primitive,
    read_by_name,
    row_major_type,
    sort_kernels,
)
from ngraph.transforms.kernels.analysis.batches import mark_batches
from ngraph.transforms.kernels.builder import copy_of, kernel_of
from ngraph.transforms.rewriting import AXES, Pass, rewrite


class SeparatePadding(RewritePattern):
    """Moves a convolution's padding into pad ops, so that fusion can choose bounds tests or a copy."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ConvOp, rewriter: PatternRewriter) -> None:
        if not any(window.before or window.after for window in op.windows.data):
            return
        build = axes.AxesBuilder(rewriter.insert)
        padded = op.x
        for window in op.windows.data:
            padded = build.pad(padded, window.along, window.before, window.after, 0)
        windows = axes.WindowsAttr(tuple(replace(window, before=0, after=0) for window in op.windows.data))
        rewriter.replace(op, axes.ConvOp.make([padded, op.filter], op.type, over=op.over, windows=windows))


@dataclass
class LowerPrimitive(RewritePattern):
    """Replaces a primitive with its kernel.

    The walk must go from the last op to the first, so that an op's operands still have axes-level types.
    """

    exact: set[SSAValue]
    """The values that feed a discontinuity. A convolution among them must not use Winograd's method.

    A discontinuity is a comparison, a rounding, a sort or a cast to an integer, where a tiny rounding error
    can change the result. The `direct` attribute of a stage is what rules the method out.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.AxesOp, rewriter: PatternRewriter) -> None:
        if isinstance(op, axes.AttentionOp) and op.type.dtype == F32 and op.factors is None:
            rewriter.replace(op, attention_kernels(op))
            return
        if isinstance(op, axes.SortOp):
            rewriter.replace(op, sort_kernels(op))
            return
        kernel = lower_primitive(op)
        if isinstance(op, axes.ConvOp) and op.result in self.exact:
            (stage,) = ops_of(kernels.StageOp, kernel)
            stage.direct = UnitAttr()
        rewriter.replace(op, kernel, kernel.results[:1])


class LowerHostOp(RewritePattern):
    """Lowers the ops that the host program runs between kernels: measures, shape checks and prints."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: axes.MeasureOp | axes.RequireOp | axes.PrintOp, rewriter: PatternRewriter
    ) -> None:
        if isinstance(op, axes.RequireOp):  # `_insert_shape_checks` has already emitted its check.
            rewriter.erase(op)
            return
        op_class = kernels.PrintOp if isinstance(op, axes.PrintOp) else kernels.MeasureOp
        rewriter.replace(op, op_class.create(operands=op.operands, properties=op.properties))


class LowerControl(RewritePattern):
    """Lowers a scan, a while or an if, once the ops in its bodies have become kernels.

    A scan becomes a counted loop. Its counter is a symbol, which must differ from all in `taken_symbols`.
    """

    def __init__(self, taken_symbols: Collection[str]) -> None:
        self._taken_symbols = set(taken_symbols)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ControlOp, rewriter: PatternRewriter) -> None:
        for region in op.regions:
            _retype_arguments(region.block)
            terminator = region.block.last_op
            assert terminator is not None
            rewriter.replace(terminator, kernels.NextOp.create(operands=terminator.operands))

        # A loop overwrites its carried values in place, so it starts from copies.
        op_class: type[kernels.ControlOp]
        properties: dict[str, Attribute] = {}
        if isinstance(op, axes.ScanOp):
            op_class = kernels.RepeatOp
            properties = self._read_slices_at_counter(op, rewriter)
            operands = [_insert_copy(x, rewriter) for x in op.carried]
        elif isinstance(op, axes.WhileOp):
            op_class = kernels.WhileOp
            operands = [_insert_copy(x, rewriter) for x in op.operands]
        else:
            op_class = kernels.IfOp
            operands = list(op.operands)

        types = [row_major_type(axes.type_of(result)) for result in op.results]
        regions = [op.detach_region(region) for region in op.regions]
        lowered = op_class.create(
            operands=operands, result_types=types, properties=properties, regions=regions
        )
        rewriter.replace(op, lowered)

    def _read_slices_at_counter(self, op: axes.ScanOp, rewriter: PatternRewriter) -> dict[str, Attribute]:
        """Replace each slice argument of a scan's body with a kernel that copies it from its sequence.

        Return the properties of the `kernels.repeat` that defines the counter which those kernels read.
        """
        block = op.body.block
        scan_axis, step_count = op.steps.data
        counter_name = fresh_name("?step", self._taken_symbols)
        self._taken_symbols.add(counter_name)
        counter = variable(counter_name)

        for sequence, argument in zip(op.read, block.args[len(op.carried) :], strict=True):
            read_slice = partial(read_by_name, tensor=sequence, indices={scan_axis: counter})
            kernel = kernel_of(kernels.type_of(argument), read_slice)
            rewriter.insert(kernel, InsertPoint.at_start(block))
            argument.replace_all_uses_with(kernel.results[0])
            block.erase_arg(argument)

        properties: dict[str, Attribute] = {"counter": LengthAttr(counter), "count": LengthAttr(step_count)}
        if op.reverse:
            properties["reverse"] = op.reverse
        return properties


class CopyAliasedResults(RewritePattern):
    """Gives each value that a body returns or yields a buffer of its own, written by a kernel in that body.

    So an argument, a weight, a value from an outer block or a repeat of an earlier result is copied.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.ReturnOp | kernels.NextOp, rewriter: PatternRewriter) -> None:
        seen: set[SSAValue] = set()
        for position, value in enumerate(op.operands):
            is_written_here = isinstance(value.owner, kernels.KernelOp) and value.owner.parent is op.parent
            if not is_written_here or value in seen:
                op.operands[position] = _insert_copy(value, rewriter)
            seen.add(value)


def _insert_copy(value: SSAValue, rewriter: PatternRewriter) -> SSAValue:
    return rewriter.insert(copy_of(value)).results[0]


def _retype_arguments(block: Block) -> None:
    """Change a block's arguments from axes-level tensors to layout-level ones."""
    for argument in block.args:
        Rewriter.replace_value_with_new_type(argument, row_major_type(axes.type_of(argument)))


def _insert_shape_checks(function: func.FuncOp) -> None:
    """Emit a `kernels.require` for each condition on lengths that cannot be proved at compile time.

    Each goes as early as it can: at the start of the function or the branch that needs it, or just after the
    measure that defines its last data-dependent dimension. That place is its `gate`, and the condition is
    that its `slack` is not negative.
    """
    for gate, checks in axes.unproven_requirements(function.body).items():
        require_ops: list[Operation] = []
        for slack, (op, message) in checks.items():
            properties = {"slack": LengthAttr(slack), "message": StringAttr(location_prefix(op) + message)}
            require_ops.append(kernels.RequireOp.create(properties=properties))
        point = InsertPoint.at_start(gate.block) if isinstance(gate, Region) else InsertPoint.after(gate)
        Rewriter.insert_op(require_ops, point)


@dataclass(frozen=True)
class AxesToKernels(Pass):
    """The `axes-to-kernels` pass."""

    name = "axes-to-kernels"
    level = AXES
    target: str = "host"
    precision: str = "f32"

    def run(self, module: ModuleOp) -> None:
        # First come the preparations that are easier at the axes level.
        for function in functions(module):
            check_tensor_function(function)
            _insert_shape_checks(function)
        mark_batches(module)
        preparations = [SeparatePadding(), GatherAlongOutermostAxis(), ComputeSenderResultLocally()]
        rewrite(module, preparations, repeat=False)
        is_gpu = bool(find_target(self.target).multiprocessors)
        # A CPU's bf16 instruction flushes subnormal numbers to zero, so it is used only if it is asked for.
        cpu_halves = (BF16,) if self.precision == "bf16" else ()
        narrow_operands(module, BYTES + (HALVES if is_gpu else cpu_halves), in_groups=not is_gpu)

        # The ops without regions are lowered next. Only convolutions need the exactness analysis.
        exact = values_feeding_discontinuities(module) if ops_of(axes.ConvOp, module) else set()
        rewrite(module, [LowerPrimitive(exact), LowerHostOp(), LowerCollective()], repeat=False, reverse=True)

        # That leaves the loops and branches, and the functions' own arguments and results.
        for function in functions(module):
            _retype_arguments(function.body.block)
        taken_symbols = {*kernels.symbols_in(module), *measured_in(module)}
        rewrite(module, [LowerControl(taken_symbols)], repeat=False)
        rewrite(module, [CopyAliasedResults()], repeat=False)
        for function in functions(module):
            function.update_function_type()
