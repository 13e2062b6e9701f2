"""Gives each kernel a function of its own, over flat buffers, and each tensor its memory.

Layout level in and out. An entry function is left with allocations, launches and bare loops. Its
results become trailing arguments that the caller provides, or update its variables in place.

    %y = kernels.kernel ... read %x[N, F] ...       %y = kernels.alloc
                                            becomes  kernels.launch @map_tanh_0(%x, %y)
"""

from dataclasses import dataclass
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.functions import functions_by_name
from ngraph.dialects.symbolic.ranges import simplify
from ngraph.transforms.kernels.memory.destinations import ControlInPlace, ProtectOldValues, ResultsInPlace
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


def _describe(kernel: kernels.KernelOp) -> str:
    """A name that says what a kernel does, for IR dumps and profilers."""
    if any(isinstance(op, kernels.SoftmaxOp) for op in kernel.body.ops):
        return "attend"
    usual = [op for op in kernel.body_ops() if not op.is_rare]
    outside = [op for op in usual if not (kernel.tile and op.parent_op() is not kernel)]
    stages = [op for op in usual if isinstance(op, kernels.StageOp)]
    kinds = ["contract"] if kernel.tile else [kind for stage in stages for kind in stage.kinds.data]
    kinds += ["mix" for op in outside if isinstance(op, kernels.MixOp)]
    words = kinds + [op.function.data for op in outside if isinstance(op, kernels.ApplyOp)]
    return "_".join(list(dict.fromkeys(words))[:4]) or "copy"


class Outline(RewritePattern):
    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._taken = set(functions_by_name(module))
        self._numbers = count()
        self._memory: dict[SSAValue, SSAValue] = {}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.results:
            return
        inputs = op.inputs()
        tensors: list[SSAValue] = [*inputs, *op.body.block.args]
        name = next(
            name for number in self._numbers if (name := f"{_describe(op)}_{number}") not in self._taken
        )
        function = func.FuncOp(
            name, ([kernels.BufferType(kernels.dtype_of(x)) for x in tensors], []), visibility="private"
        )
        buffers = dict(zip(tensors, function.args, strict=True))
        for position, buffer in enumerate(function.args):
            buffer.name_hint = "in" if position < len(inputs) else "out"
        for access in op.body_ops():
            if isinstance(access, kernels.AccessOp):
                access.at = IndicesAttr((simplify(access.offset, access.ranges()),))
                access.operands[len(access.operands) - 1] = buffers[access.tensor]
        kernel = kernels.KernelOp.of({}, [])
        kernel.properties, kernel.location = op.properties, op.location
        kernel.body.block.add_ops([op.body.block.detach_op(inner) for inner in list(op.body.ops)])
        function.body.block.add_ops([kernel, func.ReturnOp()])
        self._module.body.block.add_op(function)

        for result in op.results:
            if result not in self._memory:  # The first piece of a joined tensor allocates it for all.
                alloc = rewriter.insert(kernels.AllocOp.create(result_types=[result.type]))
                self._memory |= dict.fromkeys(kernels.sharing(result), alloc.result)
        outputs = [self._memory[result] for result in op.results]
        launch = kernels.LaunchOp.create(
            operands=[*inputs, *outputs], properties={"callee": SymbolRefAttr(name)}
        )
        rewriter.replace(op, launch, outputs)


class CollectInPlace(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.CollectOp, rewriter: PatternRewriter) -> None:
        if op.results:
            memory = [
                rewriter.insert(kernels.AllocOp.create(result_types=[t])).result for t in op.result_types
            ]
            rewriter.replace(op, op.create(operands=memory, properties=op.properties), memory)


class DropJoin(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.JoinOp, rewriter: PatternRewriter) -> None:
        rewriter.replace(op, [], op.operands[:1])


@dataclass(frozen=True)
class OutlineKernels(Pass):
    name = "outline-kernels"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [ProtectOldValues()], repeat=False)
        rewrite(module, [Outline(module), CollectInPlace(), DropJoin()], repeat=False)
        rewrite(module, [ControlInPlace(), ResultsInPlace()], repeat=False)
