"""Moves the kernels that read only constants into `@ng.prepare`, a function that runs once.

    @main:  %w = weight "w"                    @ng.prepare:  %w = weight "w"
            %p = kernel pack(%w)     becomes                 return kernel pack(%w) as "ng.prepare.0"
            %y = kernel dot(%x, %p)            @main:        %p = weight "ng.prepare.0"
                                                             %y = kernel dot(%x, %p)

So weights are folded and packed by generated code, ahead of the first call. The time and the memory that
`@ng.prepare` may take are bounded by the size of the weights, and a kernel that does not fit stays in the
call. The input and the output are at the layout level.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.functions import PREPARE, functions, name_attrs
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.dialects.walking import ops_of
from ngraph.support.third_party.xdsl_ops import clone_op
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.costs import op_cost
from ngraph.transforms.rewriting import LAYOUT, Pass, remove_dead_ops, rewrite

SPARE_BYTES = 2**27
"""The memory that `@ng.prepare` may use, however small the weights are."""
BYTES_PER_BYTE = 16
"""The further memory for each byte of weights. 8-bit weights grow this much as f32 under Winograd."""
SPARE_WORK = 2**32
"""The scalar instructions that `@ng.prepare` may run, even with no weights: a few seconds' worth."""
WORK_PER_ELEMENT = 2**10
"""The further instructions for each element of the weights."""

_LEAF_OPS = (kernels.WeightOp, kernels.ConstantOp)


def _total_bytes(tensors: Iterable[SSAValue]) -> int:
    return sum(size_hint(kernels.type_of(tensor).nbytes) for tensor in tensors)


class _Budget:
    """The memory and the work that `@ng.prepare` may still take."""

    def __init__(self, module: ModuleOp) -> None:
        # Several ops may name one weight, which must count once.
        weights_by_key = {op.key: op.result for op in ops_of(kernels.WeightOp, module)}
        weights = weights_by_key.values()
        elements = sum(size_hint(kernels.type_of(weight).size) for weight in weights)
        self._bytes = SPARE_BYTES + BYTES_PER_BYTE * _total_bytes(weights)
        self._work = SPARE_WORK + WORK_PER_ELEMENT * elements

    def try_reserve(self, kernel: kernels.KernelOp) -> bool:
        """Deduct a kernel's bytes and work from the budget if both fit, and tell whether they did."""
        size = _total_bytes(kernel.results)
        work = sum(max(op_cost(op), 1) * size_hint(op.trip_count()) for op in kernel.body_ops())
        if size > self._bytes or work > self._work:
            return False
        self._bytes -= size
        self._work -= work
        return True

    def release(self, tensors: Iterable[SSAValue]) -> None:
        """Give back the bytes of intermediate tensors that are no longer live."""
        self._bytes += _total_bytes(tensors)


@dataclass
class HoistKernel(RewritePattern):
    """Move a constant kernel into `@ng.prepare`, and leave a weight in place of each of its results."""

    constants: Constants
    budget: _Budget
    prepare: func.FuncOp
    in_prepare: dict[SSAValue, SSAValue] = field(default_factory=dict)
    """The value in `@ng.prepare` that equals each weight or constant of the entry function."""
    new_weights: dict[SSAValue, str] = field(default_factory=dict)
    """The weights that stand for hoisted results, with their keys."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not self._can_hoist(op) or not self.budget.try_reserve(op):
            return
        inputs = op.inputs()
        hoisted = clone_op(op, {tensor: self._import(tensor) for tensor in inputs})
        self.prepare.body.block.add_op(hoisted)
        weights = [self._new_weight(result, rewriter) for result in hoisted.results]
        rewriter.replace(op, [], weights)
        # An earlier hoisted result that the call no longer reads is only a temporary of `@ng.prepare`.
        self.budget.release(tensor for tensor in inputs if tensor in self.new_weights and not tensor.uses)

    def _can_hoist(self, kernel: kernels.KernelOp) -> bool:
        if kernel not in self.constants:
            return False
        # A hoisted producer has become a weight by now, so any other producer has stayed in the call.
        if not all(isinstance(tensor.owner, _LEAF_OPS) for tensor in kernel.inputs()):
            return False
        # A weight can stand in only for a tensor that kernels read, and not for one that is returned, carried
        # or joined.
        if not all(kernels.is_only_read(result) for result in kernel.results):
            return False
        # A kernel in a loop or a branch might never run, so it must not get the chance to fail.
        always_runs = isinstance(kernel.parent_op(), func.FuncOp)
        return always_runs or not kernel.can_fail

    def _import(self, tensor: SSAValue) -> SSAValue:
        """Return the value in `@ng.prepare` of a weight or a constant, cloning its op there if need be."""
        if tensor not in self.in_prepare:
            assert isinstance(tensor.owner, _LEAF_OPS)
            clone = clone_op(tensor.owner, {})
            self.prepare.body.block.add_op(clone)
            self.in_prepare[tensor] = clone.result
        return self.in_prepare[tensor]

    def _new_weight(self, hoisted: SSAValue, rewriter: PatternRewriter) -> SSAValue:
        """Insert and return the weight through which the entry function reads a hoisted result."""
        key = f"{PREPARE}.{len(self.new_weights)}"
        weight = kernels.WeightOp.create(result_types=[hoisted.type], properties={"key": StringAttr(key)})
        rewriter.insert(weight)
        self.in_prepare[weight.result] = hoisted
        self.new_weights[weight.result] = key
        return weight.result


@dataclass(frozen=True)
class HoistConstants(Pass):
    """The `hoist-constants` pass."""

    name = "hoist-constants"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        # The pass has run already, and a module can have only one such function.
        if any(function.sym_name.data == PREPARE for function in functions(module)):
            return
        prepare = func.FuncOp(PREPARE, ((), ()))
        pattern = HoistKernel(Constants(module), _Budget(module), prepare)
        rewrite(module, [pattern], repeat=False)
        remove_dead_ops(module)  # This drops the weights that only hoisted kernels read.

        needed = [weight for weight in pattern.new_weights if weight.uses]
        if not needed:
            return
        results = [pattern.in_prepare[weight] for weight in needed]
        prepare.body.block.add_op(func.ReturnOp(*results))
        prepare.update_function_type()
        # Each result is named by the key of the weight through which the entry function reads it.
        prepare.res_attrs = name_attrs([pattern.new_weights[weight] for weight in needed])
        module.body.block.add_op(prepare)
