"""Keeps one function of each set of identical kernels, so that a repeated layer is compiled once.

Layout level in and out; it finds kernels that `outline-kernels` has outlined. Axis names are ignored.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.functions import is_entry
from ngraph.support.lengths import Length, substitute, variable
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

_HOLD_NAMES = ("axes", "at", "bounds")


def _structure(function: func.FuncOp) -> Hashable:
    """All that decides what a function does, with values and axes numbered in order of appearance."""
    numbers: dict[SSAValue, int] = {arg: arg.index for arg in function.args}
    axes: dict[str, Length] = {}
    parts: list[Hashable] = [function.function_type]
    for position, op in enumerate(function.body.walk()):
        numbers |= {result: len(numbers) + result.index for result in op.results}
        if isinstance(op, kernels.Scope):
            axes |= {name: variable(f"{position}.{i}") for i, name in enumerate(op.lengths)}
            parts.append(tuple(op.lengths.values()))
        if isinstance(op, kernels.BodyOp):
            parts.append(tuple(substitute(index, axes) for index in op.indices()))
        named = ("value",) if isinstance(op, kernels.IndexOp) else _HOLD_NAMES
        properties = frozenset(item for item in op.properties.items() if item[0] not in named)
        parts.append((op.name, properties, tuple(numbers[x] for x in op.operands), op.result_types))
    return tuple(parts)


@dataclass
class DropDuplicate(RewritePattern):
    first: dict[Hashable, str]
    kept: dict[str, str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        name = op.sym_name.data
        if not is_entry(op) and (twin := self.first.setdefault(_structure(op), name)) != name:
            self.kept[name] = twin
            rewriter.erase(op)


@dataclass
class Relaunch(RewritePattern):
    kept: dict[str, str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.LaunchOp, rewriter: PatternRewriter) -> None:
        if twin := self.kept.get(op.callee.string_value()):
            op.callee = SymbolRefAttr(twin)
            rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class MergeKernels(Pass):
    name = "merge-kernels"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        kept: dict[str, str] = {}
        rewrite(module, [DropDuplicate({}, kept)], repeat=False)
        rewrite(module, [Relaunch(kept)], repeat=False)
