"""Cuts `@ng.prepare` into stages, so that the runtime can free each weight once it has been packed.

    @ng.prepare: return pack(%a), pack(%b)     becomes     @ng.prepare:   return pack(%a)
                                                           @ng.prepare_1: return pack(%b)

A model's weights and their packed copies then never fill memory together. A tensor that several stages need
is computed in each. The input and the output are at the layout level, after `hoist-constants`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.functions import PREPARE, functions_by_name, name_attrs, result_names
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.support.third_party.xdsl_ops import clone_op
from ngraph.transforms.rewriting import LAYOUT, Pass

STAGE_BYTES = 2**26
"""The size of the results at which a stage ends."""

_NamedResult = tuple[str, SSAValue]


def _in_stages(results: Sequence[_NamedResult]) -> Iterator[list[_NamedResult]]:
    stage: list[_NamedResult] = []
    size = 0
    for name, tensor in results:
        if size >= STAGE_BYTES:
            yield stage
            stage = []
            size = 0
        stage.append((name, tensor))
        size += size_hint(kernels.type_of(tensor).nbytes)
    yield stage


def _function_for(name: str, results: Sequence[_NamedResult], ops: Sequence[Operation]) -> func.FuncOp:
    """Return a function that computes some results, with copies of those of `ops` that they need."""
    names, tensors = zip(*results, strict=True)
    needed = {tensor.owner for tensor in tensors}
    for op in reversed(ops):
        if op in needed and isinstance(op, kernels.KernelOp):
            needed.update(tensor.owner for tensor in op.inputs())
    clones: dict[SSAValue, SSAValue] = {}
    function = func.FuncOp(name, ((), [tensor.type for tensor in tensors]))
    function.body.block.add_ops(clone_op(op, clones) for op in ops if op in needed)
    function.body.block.add_op(func.ReturnOp(*(clones[tensor] for tensor in tensors)))
    function.res_attrs = name_attrs(names)
    return function


@dataclass(frozen=True)
class SplitPreparation(Pass):
    """The `split-preparation` pass."""

    name = "split-preparation"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        prepare = functions_by_name(module).get(PREPARE)
        if prepare is None:
            return
        *ops, terminator = prepare.body.ops
        stages = list(_in_stages(list(zip(result_names(prepare), terminator.operands, strict=True))))
        if len(stages) == 1:
            return
        for number, results in enumerate(stages):
            module.body.block.add_op(
                _function_for(f"{PREPARE}_{number}" if number else PREPARE, results, ops)
            )
        Rewriter.erase_op(prepare)
