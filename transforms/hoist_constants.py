"""Moves the kernels that read only constants into a function that runs once. Layout level in and out.

That is how weights are folded and packed: by generated code, ahead of the first call. The new
function's results are named, and the entry function reads each as a weight of that name.
"""

from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.functions import PREPARE, functions, naming
from ngraph.transforms.kernel_tools.constants import Constants
from ngraph.transforms.rewriting import LAYOUT, Pass, remove_dead_ops, rewrite


@dataclass
class HoistKernel(RewritePattern):
    constants: Constants
    prepare: func.FuncOp
    originals: dict[SSAValue, SSAValue]
    """For each weight that stands in for a hoisted result, that result."""
    keys: dict[SSAValue, str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if op not in self.constants or not all(isinstance(x.owner, _SOURCES) for x in op.inputs()):
            return
        if not all(map(kernels.is_only_read, op.results)) or (
            op.can_fail and not isinstance(op.parent_op(), func.FuncOp)
        ):
            return
        block = self.prepare.body.block
        for x in op.inputs():
            if x not in self.originals and isinstance(x.owner, _SOURCES):
                block.add_op(source := x.owner.clone())
                self.originals[x] = source.results[0]
        block.add_op(hoisted := op.clone({x: self.originals[x] for x in op.inputs()}))
        stand_ins = []
        for result in hoisted.results:
            key = StringAttr(f"{PREPARE}.{len(self.keys)}")
            weight = rewriter.insert(
                kernels.WeightOp.create(result_types=[result.type], properties={"key": key})
            )
            self.originals[weight.result], self.keys[weight.result] = result, key.data
            stand_ins.append(weight.result)
        rewriter.replace(op, [], stand_ins)


_SOURCES = (kernels.WeightOp, kernels.ConstantOp)


@dataclass(frozen=True)
class HoistConstants(Pass):
    name = "hoist-constants"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        if any(function.sym_name.data == PREPARE for function in functions(module)):
            return
        prepare = func.FuncOp(PREPARE, ((), ()))
        hoisting = HoistKernel(Constants(module), prepare, {}, {})
        rewrite(module, [hoisting], repeat=False)
        remove_dead_ops(module)  # The weights that only hoisted kernels read.
        if needed := [weight for weight in hoisting.keys if weight.uses]:
            prepare.body.block.add_op(func.ReturnOp(*(hoisting.originals[weight] for weight in needed)))
            prepare.update_function_type()
            prepare.res_attrs = naming([hoisting.keys[weight] for weight in needed])
            module.body.block.add_op(prepare)
