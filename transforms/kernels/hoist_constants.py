"""Moves the kernels that read only constants into a function that runs once. Layout level in and out.

That is how weights are folded and packed: by generated code, ahead of the first call. The new
function's results are named, and the entry function reads each as a weight of that name.

That function's time and memory are bounded by the size of the weights. What does not fit stays in the call.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.functions import PREPARE, functions, naming
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.dialects.walking import ops_of
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.costs import op_cost
from ngraph.transforms.rewriting import LAYOUT, Pass, remove_dead_ops, rewrite

SPARE_BYTES, BYTES_PER_BYTE = 2**27, 16
"""Weights of 8 bits grow this much as f32 under Winograd."""
SPARE_WORK, WORK_PER_ELEMENT = 2**32, 2**10
"""In scalar instructions, of which a few seconds run the first."""


def _bytes(tensors: Iterable[SSAValue]) -> int:
    return sum(size_hint(kernels.type_of(x).nbytes) for x in tensors)


class _Budget:
    """What preparing may yet take. A tensor is held until the last kernel that reads it is hoisted."""

    def __init__(self, module: ModuleOp) -> None:
        given = {op.key: op.result for op in ops_of(kernels.WeightOp, module)}.values()
        self._bytes = SPARE_BYTES + BYTES_PER_BYTE * _bytes(given)
        self._work = SPARE_WORK + WORK_PER_ELEMENT * sum(size_hint(kernels.type_of(x).size) for x in given)

    def try_reserve(self, kernel: kernels.KernelOp) -> bool:
        """If so, it has been paid for."""
        size = _bytes(kernel.results)
        work = sum(max(op_cost(op), 1) * size_hint(op.trips()) for op in kernel.body_ops())
        if is_granted := size <= self._bytes and work <= self._work:
            self._bytes, self._work = self._bytes - size, self._work - work
        return is_granted

    def release(self, tensors: Iterable[SSAValue]) -> None:
        self._bytes += _bytes(tensors)


@dataclass
class HoistKernel(RewritePattern):
    constants: Constants
    budget: _Budget
    prepare: func.FuncOp
    originals: dict[SSAValue, SSAValue]
    """For each weight that stands in for a hoisted result, that result."""
    keys: dict[SSAValue, str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if op not in self.constants:
            return
        inputs = op.inputs()
        if not all(isinstance(x.owner, _SOURCES) for x in inputs):
            return
        if not all(map(kernels.is_only_read, op.results)) or (
            op.can_fail and not isinstance(op.parent_op(), func.FuncOp)
        ):
            return
        if not self.budget.try_reserve(op):
            return
        block = self.prepare.body.block
        for x in inputs:
            if x not in self.originals and isinstance(x.owner, _SOURCES):
                block.add_op(source := x.owner.clone())
                self.originals[x] = source.results[0]
        block.add_op(hoisted := op.clone({x: self.originals[x] for x in inputs}))
        stand_ins = []
        for result in hoisted.results:
            key = StringAttr(f"{PREPARE}.{len(self.keys)}")
            weight = rewriter.insert(
                kernels.WeightOp.create(result_types=[result.type], properties={"key": key})
            )
            self.originals[weight.result], self.keys[weight.result] = result, key.data
            stand_ins.append(weight.result)
        rewriter.replace(op, [], stand_ins)
        self.budget.release(x for x in inputs if x in self.keys and not x.uses)


_SOURCES = (kernels.WeightOp, kernels.ConstantOp)


@dataclass(frozen=True)
class HoistConstants(Pass):
    name = "hoist-constants"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        if any(function.sym_name.data == PREPARE for function in functions(module)):
            return
        prepare = func.FuncOp(PREPARE, ((), ()))
        hoisting = HoistKernel(Constants(module), _Budget(module), prepare, {}, {})
        rewrite(module, [hoisting], repeat=False)
        remove_dead_ops(module)  # The weights that only hoisted kernels read.
        if needed := [weight for weight in hoisting.keys if weight.uses]:
            prepare.body.block.add_op(func.ReturnOp(*(hoisting.originals[weight] for weight in needed)))
            prepare.update_function_type()
            prepare.res_attrs = naming([hoisting.keys[weight] for weight in needed])
            module.body.block.add_op(prepare)
