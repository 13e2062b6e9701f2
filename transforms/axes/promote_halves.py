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
from ngraph.transforms.axes.analysis.tensor_cores import narrow_contraction_operands
from ngraph.transforms.axes.editing import builder_at
from ngraph.transforms.rewriting import AXES, Pass, remove_dead_ops


class _Promoter:
    def __init__(self, has_tensor_cores: bool) -> None:
        self._has_tensor_cores = has_tensor_cores
        self._twins: dict[SSAValue, SSAValue] = {}
        """The f32 value that stands in for each 16-bit value that has one."""
        self._converted: set[SSAValue] = set()
        """The results of the program's own casts to 16 bits, and their views."""

    def promote_block(self, block: Block) -> None:
        for op in list(block.ops):
            if isinstance(op, axes.ControlOp):
                self._promote_control(op)
            elif isinstance(op, axes.AxesOp) and halves.has_halves(op):
                self._promote(op, builder_at(InsertPoint.after(op), op))

    def _wide(self, x: SSAValue, build: AxesBuilder) -> SSAValue:
        return self._twins.get(x) or build.widen(x)

    def _promote(self, op: axes.AxesOp, build: AxesBuilder) -> None:
        if isinstance(op, axes.CastOp):
            self._promote_cast(op, build)
        elif halves.moves_data(op):
            self._promote_move(op, build)
        elif halves.is_arithmetic(op):
            is_contraction = isinstance(op, axes.DotOp | axes.ConvOp)
            takes_halves = (is_contraction and self._has_tensor_cores) or _tests_for_overflow(op)
            operands = [build.widen(x) if takes_halves else self._wide(x, build) for x in op.operands]
            self._replace(op, halves.rebuild(build, op, operands, widened(op.type.dtype)), build)

    def _replace(self, op: axes.AxesOp, wide: SSAValue, build: AxesBuilder) -> None:
        """Replace an op's result with a rounding of its twin, which is dead unless something stores it."""
        narrow = build.convert(wide, op.type.dtype)
        if wide.name_hint is None:
            wide.name_hint = op.result.name_hint
        self._twins[narrow] = wide
        op.result.replace_all_uses_with(narrow)

    def _promote_move(self, op: axes.AxesOp, build: AxesBuilder) -> None:
        """Move the twins too, if any operand has one."""
        sources = [x for x in op.operands if type_of(x).dtype in HALVES and x in self._twins]
        if not sources:
            return
        twin = halves.rebuild(build, op, [self._wide(x, build) for x in op.operands], F32)
        if isinstance(op, axes.PadOp) and isinstance(twin.owner, axes.PadOp):
            twin.owner.fill = LiteralAttr.of(op.fill.data.array(op.type.dtype), F32)
        self._twins[op.result] = twin
        if self._converted.issuperset(sources):
            self._converted.add(op.result)

    def _promote_cast(self, op: axes.CastOp, build: AxesBuilder) -> None:
        (x,) = op.inputs
        # Two casts of the program's own in a row are there to round, so the second reads 16 bits.
        if op.implicit or x not in self._converted:
            x = self._twins.get(x, x)
        if op.implicit or type_of(op.inputs[0]).dtype == op.type.dtype:
            wide = build.reorder(build.cast(x, widened(op.type.dtype)), op.type.names)
            self._replace(op, wide, build)
            return
        op.operands = [x]
        if op.type.dtype == F16 and type_of(x).dtype.itemsize > 1:
            self._twins[op.result] = _keep_range(build, x, op.result)
            self._converted.add(op.result)

    def _promote_control(self, op: axes.ControlOp) -> None:
        """Carry f32 through a loop or a branch, and round on the far side of each boundary."""
        self._widen_operands(op)
        for region in op.regions:
            self._retype(region.block.args, builder_at(InsertPoint.at_start(region.block), op))
            self.promote_block(region.block)
            assert region.block.last_op is not None
            self._widen_operands(region.block.last_op)
        self._retype(op.results, builder_at(InsertPoint.after(op), op))

    def _widen_operands(self, op: Operation) -> None:
        build = builder_at(InsertPoint.before(op), op)
        op.operands = [self._wide(x, build) for x in op.operands]

    def _retype(self, values: Sequence[SSAValue], build: AxesBuilder) -> None:
        for value in [x for x in values if type_of(x).dtype in HALVES]:
            old = type_of(value)
            wide = Rewriter.replace_value_with_new_type(value, axes.TensorType.of(old.lengths, F32))
            uses = list(wide.uses)
            narrow = build.convert(wide, old.dtype)
            self._twins[narrow] = wide
            for use in uses:
                use.operation.operands[use.index] = narrow


def _tests_for_overflow(op: axes.AxesOp) -> bool:
    """Return whether an op compares with an infinity, which asks if a value is finite in 16 bits."""
    if not isinstance(op, axes.ElementwiseOp) or not scalars.FUNCTIONS[op.function].compares:
        return False
    limits = [splat(x) for x in op.inputs]
    return any(limit is not None and np.isinf(limit) for limit in limits)


def _keep_range(build: AxesBuilder, x: SSAValue, rounded: SSAValue) -> SSAValue:
    """Return x as it was rounded to f16, except where that overflows or underflows."""
    limits = np.finfo(F16)
    x = build.cast(x, F32)
    size = build.apply("abs", x)
    is_large = build.apply("greater", size, float(limits.max))
    is_small = build.apply("less", size, float(limits.smallest_normal))
    is_outside = build.apply("or", is_large, is_small)
    return build.apply("where", is_outside, x, build.widen(rounded), order=type_of(rounded).names)


@dataclass(frozen=True)
class PromoteHalves(Pass):
    name = "promote-halves"
    level = AXES
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        if not any(map(halves.has_halves, axes.tensor_ops(module))):
            return
        has_tensor_cores = bool(find_target(self.target).multiprocessors)
        if has_tensor_cores:
            narrow_contraction_operands(module)
        for function in functions(module):
            _Promoter(has_tensor_cores).promote_block(function.body.block)
        remove_dead_ops(module)
