"""Keeps one function of each set of identical kernels, so that a repeated layer is compiled once.

    kernels.launch @tanh_0(%x, %a)      becomes      kernels.launch @tanh_0(%x, %a)
    kernels.launch @tanh_1(%a, %b)                   kernels.launch @tanh_0(%a, %b)

The names of axes are ignored. The input and the output are at the layout level, after `outline-kernels`.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.functions import is_entry
from ngraph.transforms.kernels.analysis.equivalence import structural_key
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite


@dataclass
class EraseDuplicate(RewritePattern):
    """Erase a kernel's function if an earlier one is identical."""

    first_by_key: dict[Hashable, str] = field(default_factory=dict)
    """The name of the first function with each structure."""
    replacements: dict[str, str] = field(default_factory=dict)
    """The name of the function that replaces each erased one."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        if is_entry(op):
            return
        name = op.sym_name.data
        first = self.first_by_key.setdefault((op.function_type, structural_key(op)), name)
        if first != name:
            self.replacements[name] = first
            rewriter.erase(op)


@dataclass
class RedirectLaunch(RewritePattern):
    """Point the launch of an erased function at the function that replaces it."""

    replacements: dict[str, str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.LaunchOp, rewriter: PatternRewriter) -> None:
        if replacement := self.replacements.get(op.callee.string_value()):
            op.callee = SymbolRefAttr(replacement)
            rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class MergeKernels(Pass):
    """The `merge-kernels` pass."""

    name = "merge-kernels"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        erase_duplicate = EraseDuplicate()
        rewrite(module, [erase_duplicate], repeat=False)
        rewrite(module, [RedirectLaunch(erase_duplicate.replacements)], repeat=False)
