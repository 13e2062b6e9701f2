"""What all passes share: a check of the level that they get, and a pattern walk that keeps locations."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Block, Operation, Region
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriterListener,
    PatternRewriteWalker,
    RewritePattern,
)
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.diagnostics import check_dialects, error_at
from ngraph.dialects.functions import functions
from ngraph.dialects.kernels import BufferType, KernelOp
from ngraph.dialects.tensor_axes import GradOp
from ngraph.dialects.tensors import NamedTensorType


class Level(NamedTuple):
    name: str
    dialects: tuple[str, ...]


AXES = Level("axes", ("axes",))
LAYOUT = Level("layout", ("kernels",))
LOOPS = Level("loops", ("loops", "func", "scf", "arith", "math", "memref", "vector"))


def check_level(module: ModuleOp, level: Level, user: str) -> None:
    for function in functions(module):
        if function.is_declaration:
            raise error_at(function, "has no body")
        for type in function.function_type.inputs if level is LAYOUT else ():
            if not isinstance(type, NamedTensorType | BufferType):
                raise error_at(function, f"takes only tensors and buffers at the layout level, not {type}")
    check_dialects(module, level.dialects, f"{user} works on the {level.name} level, which has no such op")


@dataclass(frozen=True)
class Pass(ModulePass):
    level: ClassVar[Level]
    takes_gradients: ClassVar[bool] = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_level(op, self.level, self.name)
        if self.level is AXES and not self.takes_gradients:
            for request in (inner for inner in op.walk() if isinstance(inner, GradOp)):
                raise error_at(request, f"{self.name} could change this gradient; run differentiate first")
        self.run(op)

    @abstractmethod
    def run(self, module: ModuleOp) -> None: ...


def rewrite(
    module: ModuleOp,
    patterns: Sequence[RewritePattern],
    *,
    repeat: bool = True,
    reverse: bool = False,
    inner_first: bool = False,
    into_kernels: bool = False,
) -> None:
    """Apply patterns, until none fires or in one walk. New ops take the matched op's location.

    The ops of kernels' bodies, which are most of the layout level, are visited only with `into_kernels`.
    """
    locating = _Locating(GreedyRewritePatternApplier(list(patterns)))
    listener = PatternRewriterListener(operation_insertion_handler=[locating.locate])
    walker = (PatternRewriteWalker if into_kernels else _AroundKernels)(
        locating,
        apply_recursively=repeat,
        walk_reverse=reverse,
        walk_regions_first=inner_first,
        listener=listener,
    )
    try:
        walker.rewrite_module(module)
    except Exception as error:
        error.__notes__ = []  # xDSL attaches the whole module to every error.
        raise


def remove_dead_ops(module: ModuleOp) -> None:
    rewrite(module, [], repeat=False, reverse=True)


class _AroundKernels(PatternRewriteWalker):
    def _populate_worklist(self, op: Operation | Region | Block) -> None:
        # The list is a stack, so the last to be visited goes on first.
        for block in op.blocks if isinstance(op, Region) else ():
            for inner in block.ops if self.walk_reverse else reversed(block.ops):
                if self.walk_regions_first:
                    self._worklist.push(inner)
                if inner.regions and not isinstance(inner, KernelOp):
                    for region in inner.regions if self.walk_reverse else reversed(inner.regions):
                        self._populate_worklist(region)
                if not self.walk_regions_first:
                    self._worklist.push(inner)


class _Locating(RewritePattern):
    def __init__(self, pattern: RewritePattern) -> None:
        self._pattern = pattern

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        self._location = op.location
        try:
            self._pattern.match_and_rewrite(op, rewriter)
        except VerifyException as error:  # What it lowers to is beyond a limit, such as a tensor's size.
            raise error_at(op, error) from None

    def locate(self, op: Operation) -> None:
        for inner in op.walk():
            if isinstance(inner.location, UnknownLoc):
                inner.location = self._location
