"""Has a kernel write over an input that nothing needs afterwards, where it goes element by element.

    %y = kernels.alloc
    kernels.launch @relu(%x, %y)        becomes        kernels.launch @relu(%x, %x)

Layout level in and out; it works on the allocations that `outline-kernels` made.
"""

from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.functions import entries, functions_by_name
from ngraph.transforms.kernels.analysis.in_place import can_overwrite
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


class WriteOverInput(RewritePattern):
    def __init__(self, module: ModuleOp) -> None:
        self._functions = functions_by_name(module)
        self._times: dict[Operation, int] = {}
        self._spans: dict[SSAValue, tuple[int, int]] = {}
        for function in entries(module):
            self._times |= {op: time for time, op in enumerate(function.body.walk())}
            self._spans |= {alloc.result: (first, last) for alloc, first, last in kernels.lifetimes(function)}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.LaunchOp, rewriter: PatternRewriter) -> None:
        # Memory from outside a loop is needed again in the next step.
        own = [
            x
            for x in op.tensors
            if x in self._spans and x.owner.parent is op.parent and op.tensors.count(x) == 1
        ]
        born = [x for x in own if self._spans[x][0] == self._times[op]]
        dying = [x for x in own if self._spans[x][1] == self._times[op] and x not in born]
        callee = self._functions[op.callee.string_value()]
        kernel = _only_kernel(callee)
        if kernel is None:
            return
        buffers = dict(zip(op.tensors, callee.args, strict=True))
        written = {write.tensor for write in kernel.writes()}
        for new in born:
            for old in dying:
                is_free = buffers[old] not in written and _is_like(old, new)
                if is_free and can_overwrite(kernel, buffers[old], buffers[new]):
                    dying.remove(old)
                    self._spans[old] = self._spans[old][0], self._spans[new][1]
                    assert isinstance(new.owner, Operation)
                    rewriter.replace(new.owner, [], [old])
                    break


def _only_kernel(function: func.FuncOp) -> kernels.KernelOp | None:
    first = function.body.block.first_op
    return first if isinstance(first, kernels.KernelOp) and len(function.body.ops) == 2 else None


def _is_like(old: SSAValue, new: SSAValue) -> bool:
    """A launch takes any shape, but a loop or a branch takes its own."""
    a, b = kernels.type_of(old), kernels.type_of(new)
    is_flat = all(isinstance(use.operation, kernels.LaunchOp) for use in new.uses)
    return a == b or (is_flat and (a.dtype, a.size) == (b.dtype, b.size))


@dataclass(frozen=True)
class ReuseBuffers(Pass):
    name = "reuse-buffers"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [WriteOverInput(module)], repeat=False)
