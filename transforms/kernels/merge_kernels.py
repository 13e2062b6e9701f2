"""Keeps one function of each set of identical kernels, so that a repeated layer is compiled once.

Layout level in and out; it finds kernels that `outline-kernels` has outlined. Axis names are ignored.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.functions import is_entry
from ngraph.transforms.kernels.analysis.equivalence import structure
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


@dataclass
class DropDuplicate(RewritePattern):
    first: dict[Hashable, str]
    kept: dict[str, str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        name = op.sym_name.data
        if (
            not is_entry(op)
            and (twin := self.first.setdefault((op.function_type, structure(op)), name)) != name
        ):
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
