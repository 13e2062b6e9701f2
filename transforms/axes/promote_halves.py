"""Keeps the values between 16-bit float ops in f32, as ONNX Runtime's CPU does. Axes level in and out.

    %square = mul %x, %x : f16                  %wide = cast %x : f32
    %y = sqrt %square : f16          becomes    %y = cast (sqrt (mul %wide, %wide)) : f16

Each 16-bit value that an op computes gets an unrounded f32 twin, which later arithmetic reads in its place.
Arguments, results, variables and weights stay in 16 bits, and so does data that is only moved. A GPU still
rounds the operands of a contraction, for its tensor cores. `strict` skips this pass, so each op then rounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LiteralAttr
from ngraph.dialects.functions import functions
from ngraph.dialects.tensor_axes import AxesBuilder, halves, type_of
from ngraph.support.dtypes import F16, F32, HALVES, widened
from ngraph.support.targets import find_target
from ngraph.transforms.axes.analysis.constants import splat
from ngraph.transforms.axes.editing import builder_at
from ngraph.transforms.axes.narrow_operands import narrow_operands
from ngraph.transforms.rewriting import AXES, Pass, remove_dead_ops


class _Promoter:
    """Walks a function in program order, and builds the f32 twin of each 16-bit value that is computed."""

    def __init__(self, has_tensor_cores: bool) -> None:
        self._has_tensor_cores = has_tensor_cores
        self._twins: dict[SSAValue, SSAValue] = {}
        """The f32 value that stands in for each 16-bit value that has one."""
        self._explicitly_rounded: set[SSAValue] = set()
        """The results of the program's own casts to f16, and the values that only move those."""

    def promote_block(self, block: Block) -> None:
        for op in list(block.ops):
            if isinstance(op, axes.ControlOp):
                self._promote_control(op)
            elif isinstance(op, axes.AxesOp) and halves.has_halves(op):
                self._promote(op, builder_at(InsertPoint.after(op), op))

    def _twin_or_widened(self, x: SSAValue, build: AxesBuilder) -> SSAValue:
        """Return x's twin if it has one. Otherwise widen a 16-bit x to f32, and leave any other as it is."""
        return self._twins[x] if x in self._twins else build.widen(x)

    def _promote(self, op: axes.AxesOp, build: AxesBuilder) -> None:
        if isinstance(op, axes.CastOp):
            self._promote_cast(op, build)
        elif halves.moves_data(op):
            self._promote_move(op, build)
        elif halves.is_arithmetic(op):
            self._promote_arithmetic(op, build)

    def _promote_arithmetic(self, op: axes.AxesOp, build: AxesBuilder) -> None:
        """Compute an op in f32, from its operands' twins unless it has to see their rounded values."""
        uses_tensor_cores = self._has_tensor_cores and isinstance(op, axes.DotOp | axes.ConvOp)
        if uses_tensor_cores or _tests_for_overflow(op):
            operands = [build.widen(x) for x in op.operands]
        else:
            operands = [self._twin_or_widened(x, build) for x in op.operands]
        twin = halves.rebuild(build, op, operands, widened(op.type.dtype))
        self._replace_with_rounded_twin(op, twin, build)

    def _replace_with_rounded_twin(self, op: axes.AxesOp, twin: SSAValue, build: AxesBuilder) -> None:
        """Replace an op's result with a rounding of its twin. That is dead unless a user needs 16 bits."""
        rounded = build.convert(twin, op.type.dtype)
        if twin.name_hint is None:
            twin.name_hint = op.result.name_hint
        self._twins[rounded] = twin
        op.result.replace_all_uses_with(rounded)

    def _promote_move(self, op: axes.AxesOp, build: AxesBuilder) -> None:
        """Repeat an op that only moves data on its operands' twins, if any operand has one."""
        twinned = [x for x in op.operands if type_of(x).dtype in HALVES and x in self._twins]
        # What is written into a tensor of 16 bits is rounded. A twin would be a copy of the whole of it.
        if not twinned or (halves.overwrites(op) and op.operands[0] not in twinned):
            return
        operands = [self._twin_or_widened(x, build) for x in op.operands]
        twin = halves.rebuild(build, op, operands, F32)
        # The twin pads with the same number as the op, which is the fill rounded to 16 bits.
        if isinstance(op, axes.PadOp) and isinstance(twin.owner, axes.PadOp):
            twin.owner.fill = LiteralAttr.of(op.fill.data.array(op.type.dtype), F32)
        self._twins[op.result] = twin
        if self._explicitly_rounded.issuperset(twinned):
            self._explicitly_rounded.add(op.result)

    def _promote_cast(self, op: axes.CastOp, build: AxesBuilder) -> None:
        """Bypass an implicit cast, which an operator added for its own sake, and keep the program's own."""
        (operand,) = op.inputs
        # Two explicit casts in a row are there to round, so the second must read the 16-bit value.
        must_read_rounded = not op.implicit and operand in self._explicitly_rounded
        source = operand if must_read_rounded else self._twins.get(operand, operand)

        if op.implicit or type_of(operand).dtype == op.type.dtype:
            wide = build.cast(source, widened(op.type.dtype))
            self._replace_with_rounded_twin(op, build.reorder(wide, op.type.names), build)
            return

        op.operands = [source]
        # Every value of a one-byte type is exact in f16, so a cast from one needs no twin.
        if op.type.dtype == F16 and type_of(source).dtype.itemsize > 1:
            self._twins[op.result] = _round_within_f16_range(build, source, op.result)
            self._explicitly_rounded.add(op.result)

    def _promote_control(self, op: axes.ControlOp) -> None:
        """Pass f32 into and out of a loop or a branch, and round on the far side of each boundary."""
        self._widen_operands(op)
        for region in op.regions:
            self._retype_as_twins(region.block.args, builder_at(InsertPoint.at_start(region.block), op))
            self.promote_block(region.block)
            assert region.block.last_op is not None
            self._widen_operands(region.block.last_op)
        self._retype_as_twins(op.results, builder_at(InsertPoint.after(op), op))

    def _widen_operands(self, op: Operation) -> None:
        build = builder_at(InsertPoint.before(op), op)
        op.operands = [self._twin_or_widened(x, build) for x in op.operands]

    def _retype_as_twins(self, values: Sequence[SSAValue], build: AxesBuilder) -> None:
        """Change 16-bit block arguments or results to f32, and give their users a rounding in their place."""
        narrow_values = [x for x in values if type_of(x).dtype in HALVES]
        for value in narrow_values:
            old_type = type_of(value)
            twin = Rewriter.replace_value_with_new_type(value, axes.TensorType.of(old_type.lengths, F32))
            uses = list(twin.uses)
            rounded = build.convert(twin, old_type.dtype)
            self._twins[rounded] = twin
            for use in uses:
                use.operation.operands[use.index] = rounded


def _tests_for_overflow(op: axes.AxesOp) -> bool:
    """Tell whether an op compares with an infinity, which asks if a value is finite in 16 bits."""
    if not isinstance(op, axes.ElementwiseOp) or not scalars.FUNCTIONS[op.function].is_comparison:
        return False
    limits = [splat(x) for x in op.inputs]
    return any(limit is not None and np.isinf(limit) for limit in limits)


def _round_within_f16_range(build: AxesBuilder, x: SSAValue, rounded: SSAValue) -> SSAValue:
    """Return `rounded`, which is x in f16, as f32. Where f16 overflows or underflows, keep x itself.

    Converters put such casts around the ops that they keep in f32, and do not mean them to lose range. A cast
    to bf16 needs none of this, since bf16 has f32's range.
    """
    limits = np.finfo(F16)
    x = build.cast(x, F32)
    magnitude = abs(build.expr(x))
    is_outside = (magnitude > float(limits.max)) | (magnitude < float(limits.smallest_normal))
    return build.apply("where", is_outside.value, x, build.widen(rounded), order=type_of(rounded).names)


@dataclass(frozen=True)
class PromoteHalves(Pass):
    """The `promote-halves` pass."""

    name = "promote-halves"
    level = AXES
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        if not any(halves.has_halves(op) for op in axes.tensor_ops(module)):
            return
        has_tensor_cores = bool(find_target(self.target).multiprocessors)  # The count is 0 for a CPU.
        if has_tensor_cores:
            # An f32 contraction of widened 16-bit tensors can use tensor cores only while those stay rounded.
            # This makes it read them directly, so that the promoter does not give it their twins.
            narrow_operands(module, HALVES)
        for function in functions(module):
            _Promoter(has_tensor_cores).promote_block(function.body.block)
        remove_dead_ops(module)
